"""A mesh as checked NumPy arrays, whatever kinds of tensor and layouts it was made of."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import get_args

import numpy as np

from bitraster._graph.values import Data
from bitraster._io.writers.colors import as_floats, clamped, is_opaque
from bitraster._io.writers.file_normals import are_flat, fit_surface
from bitraster._io.writers.omissions import Omissions
from bitraster._io.writers.rows import Rows, unit_vectors
from bitraster._mesh_arrays import read_floats, read_geometry, read_indices
from bitraster.assets import Asset, ColorSpace
from bitraster.errors import InvalidArgumentError
from bitraster.mesh import Attribute, Mesh, Texture
from bitraster.tensors import Array

_FILTERS = {"trilinear", "bilinear", "nearest", "one_level", "anisotropic"}
_BOUNDARIES = {"wrap", "mirror", "clamp", "zero"}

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
        textures: With `[H, W, 3 or 4]` NumPy texels, which are not yet clamped.
        face_textures: `[F]` indices of `textures`, all zero if there are none.
        asset: The mesh's asset, or an empty one.
        tangents: The asset's, if `normals` are its too.
        has_own_normals: False if `normals` are the asset's, and were not the mesh's.
        has_own_alpha: False if the alpha of `colors` is the asset's.
        shows_asset_materials: Whether the asset's materials are what the mesh shows, times
            `colors`.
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
    tangents: Rows | None = None
    has_own_normals: bool = True
    has_own_alpha: bool = True
    shows_asset_materials: bool = False

    def positions(self) -> Array:
        """The vertices in the file's coordinates: float32, or float64 if there is an origin."""
        return self.vertices + self.origin if self.origin.any() else self.vertices

    def rows(self, attribute: Attribute, name: str) -> Rows:
        """Checks one of the asset's attributes against the mesh."""
        return _read_rows(attribute, name, self.faces, len(self.vertices))

    def file_alpha(self) -> Rows | None:
        """The alpha of the asset's colours, unless it is all 1, or all 0 as some scanners write."""
        colors = self.asset.colors and self.rows(self.asset.colors, "asset.colors")
        if not colors or is_opaque(colors.values) or not colors.values[:, 3].any():
            return None
        return colors.with_values(colors.values[:, 3:].clip(0, 1))

    def spare_uv_sets(self) -> list[Rows]:
        """The asset's UV sets that no map uses, other than the one that `uv` stands for."""
        maps = [(role, m) for material in self.asset.materials for role, m in material.maps.items()]
        used = {image.uv_set for _, image in maps}
        if not any(role == "base_color" and image.uv_set for role, image in maps):
            used.add(0)
        sets = enumerate(self.asset.uv_sets)
        return [self.rows(uv, f"asset.uv_sets[{i}]") for i, uv in sets if i not in used]

    def note_extra_attributes(self, omissions: Omissions) -> None:
        """Notes what only glTF holds."""
        if self.tangents:
            omissions.leave_out("tangents")
        if self.spare_uv_sets():
            omissions.leave_out("further UV sets")

    def note_hidden_colors(self, omissions: Omissions) -> None:
        """Notes any of the asset's colours that an image hides, so that the mesh lacks them."""
        asset = self.asset
        if not (self.textures and asset.colors and asset.face_materials is not None):
            return
        corners = self.rows(asset.colors, "asset.colors").corners()
        for i, material in enumerate(asset.materials):
            own = corners[asset.face_materials == i].reshape(-1, corners.shape[-1])
            if "base_color" in material.maps and (own != own[:1]).any():
                omissions.leave_out("asset.colors where there is a texture")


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
        colors = None if values is None else colors.with_values(clamped(values, omissions))

    snapshot = Snapshot(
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
    for name, part in {"the skin": asset.skin, "morph targets": asset.morph_targets}.items():
        if part is not None:
            omissions.leave_out(name)
    snapshot.note_hidden_colors(omissions)
    return _with_file_alpha(_with_file_normals(snapshot, omissions))


def _with_file_normals(mesh: Snapshot, omissions: Omissions) -> Snapshot:
    asset, shape = mesh.asset, (mesh.vertices, mesh.faces)
    if asset.normals is None:
        return mesh
    normals = mesh.rows(asset.normals, "asset.normals")
    normals = normals.with_values(unit_vectors(normals.values))
    if mesh.normals is None:
        adds_vertices = not normals.is_per_vertex(mesh.faces, len(mesh.vertices))
        if adds_vertices and are_flat(normals, *shape):
            return mesh
        if not fit_surface(normals, *shape):
            omissions.leave_out("asset.normals, which do not fit the surface")
            return mesh
        mesh = dataclasses.replace(mesh, normals=normals, has_own_normals=False)
    elif not np.array_equal(mesh.normals.corners(), normals.corners()):
        return mesh
    tangents = mesh.rows(asset.tangents, "asset.tangents") if asset.tangents else None
    return dataclasses.replace(mesh, tangents=tangents)


def _with_file_alpha(mesh: Snapshot) -> Snapshot:
    """Puts back the alpha that `load_mesh` takes off vertex colours."""
    colors, alpha = mesh.colors, mesh.file_alpha()
    if not colors or not alpha or colors.values.shape[1] == 4:
        return mesh
    if len(alpha.values) == len(colors.values) and np.array_equal(alpha.indices, colors.indices):
        colors = colors.with_values(np.hstack([colors.values, alpha.values]))
    else:
        colors = Rows.of_corners(np.dstack([colors.corners(), alpha.corners()]))
    return dataclasses.replace(mesh, colors=colors, has_own_alpha=False)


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
        boundaries = {texture.boundary, texture.boundary_v or texture.boundary}
        if unknown := ({texture.filter} - _FILTERS) | (boundaries - _BOUNDARIES):
            raise InvalidArgumentError(f"textures[{i}]: {min(unknown)!r} is no filter or boundary")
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
    """RGB or RGBA values, or None if the channels cannot be read as colours."""
    channels = values.shape[-1]
    if channels == 2:
        omissions.leave_out(f"{name} of 2 channels")
        return None
    if channels > 4:
        omissions.leave_out(f"all but the first 3 of the {channels} channels of the {name}")
        values = values[..., :3]
    return np.repeat(values, 3, -1) if channels == 1 else values
