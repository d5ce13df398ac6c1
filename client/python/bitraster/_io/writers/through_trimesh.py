"""What trimesh writes: geometry alone, as in STL and OFF, and the PLY file of a fit."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from bitraster._io.writers.colors import as_bytes, convert
from bitraster._io.writers.file_normals import are_flat
from bitraster._io.writers.omissions import Omissions
from bitraster._io.writers.snapshot import Snapshot
from bitraster.errors import MeshFileError
from bitraster.mesh import Mesh
from bitraster.tensors import to_numpy

TRIMESH_SUFFIXES = (".stl", ".off", ".dae", ".3mf", ".drc")
"""trimesh needs more packages for the last three."""


def write_with_trimesh(path: Path, mesh: Snapshot, omissions: Omissions) -> dict[Path, bytes]:
    import trimesh  # Slow to import.

    kind = path.suffix[1:].lower()
    points, colors = mesh.positions(), None
    if kind == "dae" and mesh.colors and mesh.colors.is_per_vertex(mesh.faces, len(points)):
        colors = as_bytes(convert(mesh.colors.values, mesh.color_space, "display"))
    for name, is_lost in {
        "colours": mesh.colors and colors is None,
        "textures": mesh.textures,
        "UVs": mesh.uv,
        "normals": mesh.normals and not are_flat(mesh.normals, mesh.vertices, mesh.faces),
        "materials": mesh.asset.materials,
    }.items():
        if is_lost:
            omissions.leave_out(name)
    if kind != "off" and (error := np.abs(points.astype(np.float32) - points).max()):
        omissions.change(f"float32 moves vertices by up to {error:.2g}, so far from the origin")

    shape = trimesh.Trimesh(points, mesh.faces, vertex_colors=colors, process=False)
    try:
        data = shape.export(file_type=kind, **({"digits": 17} if kind == "off" else {}))
    except ImportError as missing:
        raise MeshFileError(f"{path}: trimesh needs a package for this format: {missing}") from None
    return {path: data.encode() if isinstance(data, str) else data}


def write_plain_ply(path: Path, mesh: Mesh) -> None:
    """Writes vertices, faces and any RGB vertex colours, with the same bytes in every release."""
    import trimesh

    colors = None if mesh.attributes is None else to_numpy(mesh.attributes)
    levels = None if colors is None else np.rint(255 * colors.clip(0, 1)).astype(np.uint8)
    points, faces = to_numpy(mesh.vertices), to_numpy(mesh.faces)
    trimesh.Trimesh(points, faces, vertex_colors=levels, process=False).export(path)
