"""Reads Wavefront MTL files into dictionaries."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from bitraster._io.obj_file import read_lines
from bitraster.compat.kaolin.io.materials import MaterialFileError, MaterialLoadError

_COLORS = {"ka", "kd", "ks"}
_MAPS = {"bump", "disp", *(f"map_{x}" for x in ("bump", "d", "ka", "kd", "ks", "ns", "refl"))}


def _read_map(folder: Path, words: list[str]) -> Tensor:
    """The `[height, width, 3 or 1]` bytes of an image. Of the options, only -imfchan counts."""
    with Image.open(folder / words[-1]) as image:
        texels = torch.from_numpy(np.array(image.convert("RGB")))
    if "-imfchan" in words and (channel := words[words.index("-imfchan") + 1]) in ("r", "g", "b"):
        return texels[..., "rgb".index(channel), None]
    return texels


def read_mtl(path: Path, error_handler: Callable[..., Any]) -> dict[str, dict[str, Any]]:
    """Each material's colours and images, under the keywords that the file uses."""
    materials: dict[str, dict[str, Any]] = {}
    try:
        lines = list(read_lines(path))
    except OSError as cause:
        lines = []
        error = MaterialFileError(f"cannot read {path}: {cause}")
        error_handler(error, mtl_path=str(path), mtl_data=materials)
    material: dict[str, Any] = {}
    for number, keyword, words in lines:
        try:
            if keyword == "newmtl":
                material = materials[words[0]] = {"material_name": words[0]}
            elif keyword.lower() in _COLORS:
                material[keyword] = torch.tensor([float(word) for word in words])
            elif keyword.lower() in _MAPS:
                material[keyword] = _read_map(path.parent, words)
        except (IndexError, OSError, ValueError) as cause:
            failure = MaterialLoadError(f"{path}, line {number}: {cause}")
            error_handler(failure, data=[keyword, *words], mtl_data=materials)
    return materials
