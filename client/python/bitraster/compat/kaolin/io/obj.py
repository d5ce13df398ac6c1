"""Reads Wavefront OBJ files."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from bitraster._io.obj_file import read_lines
from bitraster.compat.kaolin._checks import report_missing
from bitraster.compat.kaolin.io._mtl import read_mtl
from bitraster.compat.kaolin.io.materials import MaterialNotFoundError
from bitraster.compat.kaolin.io.utils import NonHomogeneousMeshError, mesh_handler_naive_triangulate
from bitraster.compat.kaolin.rep import SurfaceMesh
from bitraster.errors import MeshFileError

__all__ = ["default_error_handler", "ignore_error_handler", "import_mesh", "skip_error_handler"]
__getattr__ = report_missing(__name__)

_WIDTHS = {"v": 3, "vt": 2, "vn": 3}  # In the order of a corner's indices.


def default_error_handler(error: Exception, **kwargs: Any) -> None:
    """Raises a material's error.

    Args:
        error: The error.
        **kwargs: They are ignored.
    """
    raise error


def skip_error_handler(error: Exception, **kwargs: Any) -> None:
    """Turns a material's error into a warning.

    Args:
        error: The error.
        **kwargs: They are ignored.
    """
    warnings.warn(str(error), UserWarning, stacklevel=2)


def ignore_error_handler(error: Exception, **kwargs: Any) -> None:
    """Ignores a material's error.

    Args:
        error: The error.
        **kwargs: They are ignored.
    """


@dataclass
class _Contents:
    """An OBJ's statements. Indices count from 1, as in the file, and 0 stands for none."""

    rows: dict[str, list[list[float]]]
    """The wanted ones of v, vt and vn."""
    indices: dict[str, list[int]]
    """For each of those, an index for each corner of each face."""
    corner_counts: list[int] = field(default_factory=list)
    libraries: list[str] = field(default_factory=list)
    material_starts: list[tuple[str, int]] = field(default_factory=list)

    def add(self, keyword: str, words: list[str]) -> None:
        if keyword in self.rows:
            row = [float(word) for word in words[: _WIDTHS[keyword]]]
            if len(row) < _WIDTHS[keyword]:
                raise ValueError(f"{keyword} needs {_WIDTHS[keyword]} coordinates")
            self.rows[keyword].append(row)
        elif keyword == "f":
            self.corner_counts.append(len(words))
            for word in words:
                for kind, text in zip(_WIDTHS, [*word.split("/"), "", ""], strict=False):
                    if kind in self.rows:
                        self.indices[kind].append(self._index(kind, text))
        elif keyword == "mtllib":
            self.libraries += words[:1]
        elif keyword == "usemtl":
            self.material_starts.append((words[0] if words else "", len(self.corner_counts)))

    def _index(self, kind: str, text: str) -> int:
        index = int(text or 0)
        if index < -len(self.rows[kind]) or (index == 0 and kind == "v"):
            raise ValueError(f"there is no {kind} with the index {index}")
        return index if index >= 0 else len(self.rows[kind]) + 1 + index

    def table(self, kind: str) -> Tensor:
        return torch.tensor(self.rows[kind], dtype=torch.float32).view(-1, _WIDTHS[kind])

    def material_ranges(self) -> dict[str, Tensor]:
        """The `[N, 2]` ranges of the faces that use each material."""
        ranges: dict[str, list[tuple[int, int]]] = {}
        ends = [start for _, start in self.material_starts[1:]] + [len(self.corner_counts)]
        for (name, start), end in zip(self.material_starts, ends, strict=False):
            if name and start < end:
                ranges.setdefault(name, []).append((start, end))
        return {name: torch.tensor(pairs) for name, pairs in ranges.items()}


def _read(path: Path, kinds: list[str]) -> _Contents:
    contents = _Contents({kind: [] for kind in kinds}, {kind: [] for kind in kinds})
    for number, keyword, words in read_lines(path):
        try:
            contents.add(keyword, words)
        except ValueError as error:
            raise MeshFileError(f"{path}, line {number}: {error}") from None
    return contents


def _add_materials(
    mesh: SurfaceMesh,
    libraries: list[Path],
    ranges: dict[str, Tensor],
    error_handler: Callable[..., Any],
) -> None:
    materials: dict[str, dict[str, Any]] = {}
    for library in libraries:
        materials |= read_mtl(library, error_handler)
    for name in ranges:
        if name not in materials:
            error = MaterialNotFoundError(f"no material library defines {name}")
            if (substitute := error_handler(error)) is not None:
                materials[name] = {**substitute, "material_name": name}
    mesh.materials = [materials[name] for name in sorted(materials)]
    mesh.material_assignments = torch.full((len(mesh.faces),), -1, dtype=torch.int16)
    for number, name in enumerate(sorted(materials)):
        for start, end in ranges.get(name, ()):
            mesh.material_assignments[start:end] = number


def import_mesh(
    path: str | os.PathLike[str],
    with_materials: bool = False,
    with_normals: bool = False,
    error_handler: Callable[..., Any] | None = None,
    heterogeneous_mesh_handler: Callable[..., Any] | None = None,
    triangulate: bool = False,
    raw_materials: bool = True,
) -> SurfaceMesh | None:
    """Reads an OBJ file, and keeps the order of its vertices and faces.

    Args:
        path: The file.
        with_materials: Whether to read the texture coordinates and the materials. As in Kaolin
            0.18, each v becomes 1 - v. The materials are dictionaries, in order of name.
        with_normals: Whether to read the normals.
        error_handler: It is called with each material's error. By default the error is raised.
        heterogeneous_mesh_handler: It is called if the faces have different numbers of corners. See
            `io.utils`.
        triangulate: Whether to split the faces into triangles.
        raw_materials: It must be true.

    Returns:
        The mesh, on the CPU, or None if the handler returned None.

    Raises:
        MeshFileError: A statement cannot be read.
        NonHomogeneousMeshError: The faces need a handler or `triangulate`, and have neither.
        NotImplementedError: `raw_materials` is false.
    """
    if with_materials and not raw_materials:
        raise NotImplementedError("raw_materials=False: materials are read only as dictionaries")
    path = Path(path)
    contents = _read(path, ["v"] + ["vt"] * with_materials + ["vn"] * with_normals)
    vertices, counts = contents.table("v"), torch.tensor(contents.corner_counts, dtype=torch.int32)
    ranges = contents.material_ranges()
    indices: list[Any] = [contents.indices.get(kind) or None for kind in _WIDTHS]
    if len({*contents.corner_counts}) > 1 and (heterogeneous_mesh_handler or not triangulate):
        if heterogeneous_mesh_handler is None:
            raise NonHomogeneousMeshError(
                f"the faces of {path} have different numbers of corners: pass triangulate=True"
            )
        handled = heterogeneous_mesh_handler(vertices, counts, *indices, face_assignments=ranges)
        if handled is None:
            warnings.warn(f"skipping {path}, as its handler asked", stacklevel=2)
            return None
        vertices, counts, *indices, ranges = handled
    if triangulate and (counts != 3).any():
        flat = [None if x is None else torch.as_tensor(x).flatten() for x in indices]
        vertices, counts, *indices, ranges = mesh_handler_naive_triangulate(
            vertices, counts, *flat, face_assignments=ranges
        )
    shape = (len(counts), int(counts[0]) if len(counts) else 3)
    faces, uv_faces, normal_faces = (
        torch.full(shape, -1) if x is None else torch.as_tensor(x).long().reshape(shape) - 1
        for x in indices
    )
    mesh = SurfaceMesh(vertices, faces)
    if with_normals:
        mesh.normals, mesh.face_normals_idx = contents.table("vn"), normal_faces
    if with_materials:
        u, v = contents.table("vt").unbind(1)
        mesh.uvs, mesh.face_uvs_idx = torch.stack([u, 1 - v], 1), uv_faces
        libraries = [path.parent / name for name in contents.libraries]
        _add_materials(mesh, libraries, ranges, error_handler or default_error_handler)
    return mesh
