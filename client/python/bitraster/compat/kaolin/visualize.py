"""Records a mesh as it is fitted, for any USD viewer."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

import torch
from PIL import Image
from torch import Tensor

from bitraster.compat.kaolin._checks import missing, report_missing
from bitraster.compat.kaolin._usd import MaterialHistory, MeshHistory
from bitraster.compat.kaolin.render.materials import PBRMaterial

__all__ = ["Timelapse"]
__getattr__ = report_missing(__name__)


def _by_name(materials: Any) -> Mapping[str, PBRMaterial]:
    if isinstance(materials, Mapping):
        return materials
    listed = [materials] if isinstance(materials, PBRMaterial) else materials or []
    return {str(number): material for number, material in enumerate(listed)}


def _save_texture(texels: Tensor, path: Path) -> None:
    if len(texels) == 3 and texels.shape[-1] != 3:
        texels = texels.permute(1, 2, 0)
    path.parent.mkdir(exist_ok=True)
    Image.fromarray((texels.detach() * 255).clamp(0, 255).to("cpu", torch.uint8).numpy()).save(path)


class Timelapse:
    """Writes each mesh's history to `<log_dir>/<category>/mesh_<number>.usd`.

    A file that an earlier run left there is replaced.

    Args:
        log_dir: The folder.
        up_axis: "Y" or "Z".

    Attributes:
        logdir: The folder.
    """

    def __init__(self, log_dir: str | os.PathLike[str], up_axis: str = "Y") -> None:
        self.logdir = log_dir
        self._up_axis = up_axis
        self._meshes: dict[Path, MeshHistory] = {}

    def __getattr__(self, name: str) -> NoReturn:
        raise missing("kaolin.visualize.Timelapse", name)

    def add_mesh_batch(
        self,
        iteration: int = 0,
        category: str = "",
        vertices_list: Sequence[Tensor] | None = None,
        faces_list: Sequence[Tensor] | None = None,
        uvs_list: Sequence[Tensor] | None = None,
        face_uvs_idx_list: Sequence[Tensor] | None = None,
        face_normals_list: Sequence[Tensor] | None = None,
        materials_list: Sequence[Any] | None = None,
    ) -> None:
        """Records some meshes at one time. What is left out stays as it was.

        Args:
            iteration: The time.
            category: The name of the meshes' subfolder.
            vertices_list: Each mesh's `[V, 3]` positions.
            faces_list: Each mesh's `[F, K]` indices of vertices.
            uvs_list: Each mesh's `[U, 2]` texture coordinates, as `import_mesh` gives them.
            face_uvs_idx_list: Each mesh's `[F, K]` indices of those.
            face_normals_list: Each mesh's `[F, K, 3]` normals.
            materials_list: Each mesh's `PBRMaterial`, or a list or dictionary of alternatives.
        """
        lists: list[Sequence[Any] | None] = [
            vertices_list,
            faces_list,
            uvs_list,
            face_uvs_idx_list,
            face_normals_list,
            materials_list,
        ]
        lengths = {len(items) for items in lists if items is not None}
        if len(lengths) != 1:
            raise ValueError(f"expected lists of one length, but got the lengths {sorted(lengths)}")
        folder = Path(self.logdir, category)
        folder.mkdir(parents=True, exist_ok=True)
        for number in range(lengths.pop()):
            *tensors, materials = (None if items is None else items[number] for items in lists)
            path = folder / f"mesh_{number}.usd"
            mesh = self._meshes.setdefault(path, MeshHistory(path.stem))
            mesh.add(iteration, *tensors)
            for name, material in _by_name(materials).items():
                file = None
                if material.diffuse_texture is not None:
                    file = f"textures/{path.stem}_{name}_{iteration}_diffuse.png"
                    _save_texture(material.diffuse_texture, folder / file)
                history = mesh.materials.setdefault(name, MaterialHistory())
                history.add(iteration, material.diffuse_color, file)
            path.write_text(mesh.text(self._up_axis), encoding="utf-8")
