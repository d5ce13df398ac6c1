"""Reads OFF files."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from bitraster._io.obj_file import read_lines
from bitraster.compat.kaolin._checks import report_missing
from bitraster.errors import MeshFileError

__all__ = ["import_mesh"]
__getattr__ = report_missing(__name__)


class _Mesh(NamedTuple):
    vertices: Tensor
    faces: Tensor
    face_colors: Tensor | None


def _parse(lines: list[list[str]], with_face_colors: bool) -> _Mesh:
    lines[0][0] = lines[0][0].removeprefix("OFF")  # The counts may follow it, even with no space.
    header, *rows = (words for line in lines if (words := [word for word in line if word]))
    vertex_count, face_count = int(header[0]), int(header[1])
    if len(rows) < vertex_count + face_count:
        raise ValueError(f"it ends before its {vertex_count} vertices and {face_count} faces")
    vertices = [[float(row[axis]) for axis in range(3)] for row in rows[:vertex_count]]
    faces, colors = [], []
    for size, *words in rows[vertex_count : vertex_count + face_count]:
        faces.append([int(words[corner]) for corner in range(int(size))])
        if with_face_colors:
            colors.append([int(word) for word in words[int(size) :][:3]])
    return _Mesh(
        torch.tensor(vertices, dtype=torch.float32),
        torch.tensor(faces, dtype=torch.int64),
        torch.tensor(colors, dtype=torch.int64) if with_face_colors else None,
    )


def import_mesh(
    path: str | os.PathLike[str], with_face_colors: bool = False
) -> tuple[Tensor, Tensor, Tensor | None]:
    """Reads an OFF file whose faces all have the same number of corners.

    Args:
        path: The file.
        with_face_colors: Whether to read the faces' colours.

    Returns:
        A named tuple of the `[V, 3]` `vertices`, the `[F, K]` `faces`, and `face_colors`, which are
        `[F, 3]` integers or None.

    Raises:
        MeshFileError: The file is malformed.
    """
    lines = [[first, *rest] for _, first, rest in read_lines(Path(path))]
    try:
        return _parse(lines, with_face_colors)
    except (IndexError, ValueError) as error:
        raise MeshFileError(f"{path} cannot be read as an OFF file: {error}") from None
