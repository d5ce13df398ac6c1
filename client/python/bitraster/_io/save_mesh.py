"""Saving meshes."""

from __future__ import annotations

import os
from pathlib import Path

import numpy as np

from bitraster.mesh import Attribute, Mesh
from bitraster.tensors import to_numpy


def save_mesh(path: str | os.PathLike[str], mesh: Mesh) -> None:
    """Writes a mesh's geometry and any RGB vertex colours to a file.

    Colours are clamped to [0, 1] and rounded to 8 bits. Textures, UVs and other attributes are left
    out.

    Args:
        path: A file whose name ends in .ply, .obj or .glb. It is replaced if it exists.
        mesh: A mesh with `[V, 3]` vertices. Evaluate any lazy values first.
    """
    import trimesh

    colors = None
    attribute = None if mesh.attributes is None else Attribute.of(mesh.attributes)
    if attribute and attribute.layout == "vertex" and attribute.indices is None:
        values = to_numpy(attribute.values)
        if values.shape == to_numpy(mesh.vertices).shape:
            colors = (
                values
                if values.dtype == np.uint8
                else np.rint(255 * values.clip(0, 1)).astype(np.uint8)
            )
    trimesh.Trimesh(
        to_numpy(mesh.vertices), to_numpy(mesh.faces), vertex_colors=colors, process=False
    ).export(Path(path))
