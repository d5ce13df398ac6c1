"""The material that `Timelapse` records."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor

from bitraster.compat.kaolin._checks import missing, report_missing

__all__ = ["PBRMaterial"]
__getattr__ = report_missing(__name__)


class PBRMaterial:
    """A diffuse material.

    Args:
        diffuse_color: Its red, green and blue, from 0 to 1.
        diffuse_texture: `[3, height, width]` or `[height, width, 3]` texels, from 0 to 1.
        material_name: Its name.
        **others: Kaolin's other properties, which must be None.

    Attributes:
        diffuse_color: The `[3]` colour, or None.
        diffuse_texture: The texels, or None.
        material_name: The name.
    """

    def __init__(
        self,
        diffuse_color: Tensor | Sequence[float] | None = None,
        *,
        diffuse_texture: Tensor | None = None,
        material_name: str = "",
        **others: Any,
    ) -> None:
        if given := [name for name, value in others.items() if value is not None]:
            raise NotImplementedError(f"Bitraster's PBRMaterial has no {', '.join(given)}")
        self.diffuse_color = None if diffuse_color is None else torch.as_tensor(diffuse_color)
        self.diffuse_texture = diffuse_texture
        self.material_name = material_name

    def __getattr__(self, name: str) -> NoReturn:
        raise missing("kaolin.render.materials.PBRMaterial", name)
