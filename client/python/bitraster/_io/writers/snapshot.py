"""A mesh as checked NumPy arrays, whatever kinds of tensor and layouts it was made of."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import get_args

import numpy as np

from bitraster._graph.values import Data
from bitraster._io.writers.colors import as_floats
from bitraster._io.writers.omissions import Omissions
from bitraster._io.writers.rows import Rows, unit_vectors
from bitraster._mesh_arrays import read_floats, read_geometry, read_indices
from bitraster.assets import Asset, ColorSpace
from bitraster.errors import InvalidArgumentError
from bitraster.mesh import Attribute, Mesh, Texture
from bitraster.tensors import Array

_RANGE_TOLERANCE = 0.02
"""How far outside [0, 1] a colour may lie and be clamped without a warning."""

_POSITION_TOLERANCE = 1e-5
"""How much of a mesh's extent may be lost by rounding its float64 vertices to float32."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Snapshot:
    """What there is to save.

    Attributes:
        vertices: `[V, 3]` float32 positions, relative to `origin`.
        origin: `[3]` float64.
        faces: `[F, 3]` indices.
        color_space: The space of `colors` and `textures`.
        colors: RGB or RGBA, from 0 to 1. There are none if there are textures.
        uv: With v = 0 at the top.
        normals: Of unit length.
        textures: With `[H, W, 3 or 4]` NumPy texels, uint8 or from 0 to 1.
        face_textures: `[F]` indices of `textures`, all zero if there are none.
        asset: The mesh's asset, or an empty one.
    """

    vertices: Array
    origin: Array
    faces: Array
    color_space: ColorSpace
    colors: Rows | None
    uv: Rows | None
    normals: Rows | None
    textures: list[Texture]
    face_textures: Array
    asset: Asset

    def positions(self) -> Array:
        """The vertices in the file's coordinates: float32, or float64 if there is an origin."""
        return self.vertices + self.origin if self.origin.any() else self.vertices

    def rows(self, attribute: Attribute, name: str) -> Rows:
        """Checks one of the asset's attributes against the mesh."""
        return _read_rows(attribute, name, self.faces, len(self.vertices))


def take_snapshot(mesh: Mesh, color_space: ColorSpace | None, omissions: Omissions) -> Snapshot:
    """Checks a mesh that has no lazy values. Raises InvalidArgumentError if it is not valid."""
    asset = mesh.asset or Asset()
    color_space = asset.color_space if color_space is None else color_space
    if color_space not in get_args(ColorSpace):
        raise InvalidArgumentError(f"color_space is {color_space!r}, not 'display' or 'linear'")
    vertices, faces = read_geometry(mesh)
    vertices, origin = _round_to_float32(vertices, np.asarray(asset.origin, np.float64))

    def read(name: str) -> Rows | None:
        given = getattr(mesh, name)
        return None if given is None else _read_rows(given, name, faces, len(vertices))

    colors, uv, normals = read("attributes"), read("uv"), read("normals")
    if normals:
        _require_channels(normals, "normals", 3)
        normals = normals.with_values(unit_vectors(normals.values))

    textures, face_textures = _read_textures(mesh, len(faces), omissions)
    if uv and not textures and uv.values.shape[1] != 2:
        omissions.leave_out(f"UVs of {uv.values.shape[1]} channels")
        uv = None
    if uv:
        _require_channels(uv, "uv", 2)
        uv = uv.with_values(uv.values.astype(np.float32))
    if colors and textures:
        omissions.leave_out("the attributes of a mesh that also has textures")
        colors = None
    if colors:
        values = _as_colors(colors.values, "attributes", omissions)
        colors = None if values is None else colors.with_values(values)

    return Snapshot(
        vertices=vertices,
        origin=origin,
        faces=faces,
        color_space=color_space,
        colors=colors,
        uv=uv,
        normals=normals,
        textures=textures,
        face_textures=face_textures,
        asset=asset,
    )


def _round_to_float32(vertices: Array, origin: Array) -> tuple[Array, Array]:
    """Moves the origin to the middle of vertices that are too far from it for float32."""
    low, high = vertices.min(0).astype(np.float64), vertices.max(0).astype(np.float64)
    if np.abs(vertices.astype(np.float32) - vertices).max() > _POSITION_TOLERANCE * max(high - low):
        middle = (low + high) / 2
        vertices, origin = vertices - middle, origin + middle
    return vertices.astype(np.float32, copy=False), origin


def _read_rows(given: Attribute | Data, name: str, faces: Array, vertex_count: int) -> Rows:
    attribute = Attribute.of(given)
    layout, count = attribute.layout, len(faces)
    if attribute.indices is not None and layout != "vertex":
        raise InvalidArgumentError(f"{name} has indices, which only the vertex layout takes")
    if layout == "corner":
        return Rows.of_corners(as_floats(read_floats(attribute.values, name, (count, 3, "C"))))
    if layout == "face":
        return Rows.of_faces(as_floats(read_floats(attribute.values, name, (count, "C"))))
    if layout != "vertex":
        raise InvalidArgumentError(f"{name} has layout {layout!r}, not vertex, corner or face")
    if attribute.indices is None:
        return Rows(as_floats(read_floats(attribute.values, name, (vertex_count, "C"))), faces)
    values = as_floats(read_floats(attribute.values, name, ("N", "C")))
    return Rows(values, read_indices(attribute.indices, f"{name} indices", (count, 3), len(values)))


def _require_channels(rows: Rows, name: str, count: int) -> None:
    if rows.values.shape[1] != count:
        raise InvalidArgumentError(f"{name} has {rows.values.shape[1]} channels; expected {count}")


def _read_textures(
    mesh: Mesh, face_count: int, omissions: Omissions
) -> tuple[list[Texture], Array]:
    """The textures and each face's index of them. There are none if one is not an image."""
    face_textures = np.zeros(face_count, np.int64)
    given = [Texture.of(texture) for texture in mesh.textures]
    if given and mesh.uv is None:
        raise InvalidArgumentError("the mesh has textures and no uv: see bitraster.atlas.unwrap")
    if any(texture.boundary == "cube" for texture in given):
        omissions.leave_out("cube maps")
        return [], face_textures
    textures = []
    for i, texture in enumerate(given):
        texels = read_floats(texture.texels, f"textures[{i}]", ("H", "W", "C"))
        if (colors := _as_colors(texels, "textures", omissions)) is None:
            return [], face_textures
        textures.append(dataclasses.replace(texture, texels=colors))
    if textures and mesh.face_materials is not None:
        face_textures = read_indices(
            mesh.face_materials, "face_materials", (face_count,), len(textures)
        )
    elif len(textures) > 1:
        raise InvalidArgumentError("face_materials is required if there is more than one texture")
    return textures, face_textures


def _as_colors(values: Array, name: str, omissions: Omissions) -> Array | None:
    """RGB or RGBA values within [0, 1], or None if the channels cannot be read as colours."""
    channels = values.shape[-1]
    if channels == 2:
        omissions.leave_out(f"{name} of 2 channels")
        return None
    if channels > 4:
        omissions.leave_out(f"all but the first 3 of the {channels} channels of the {name}")
        values = values[..., :3]
    if values.dtype != np.uint8:
        low, high = values.min(), values.max()
        if low < -_RANGE_TOLERANCE or high > 1 + _RANGE_TOLERANCE:
            omissions.change(f"colours from {low:.3g} to {high:.3g} are clamped to [0, 1]")
        values = values.clip(0, 1)
    return np.repeat(values, 3, -1) if channels == 1 else values
