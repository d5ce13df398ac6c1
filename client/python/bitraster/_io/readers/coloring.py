"""Turns a file's colours and materials into a mesh's attributes, or into its UVs and textures."""

from __future__ import annotations

import dataclasses
import math

import numpy as np

from bitraster._io.readers.contents import Contents, ReadError, Reading, at_corners, varies
from bitraster._io.readers.images import BYTE_VALUES, as_floats
from bitraster.assets import Map, Material
from bitraster.mesh import Attribute, Mesh, Texture
from bitraster.tensors import Array

# Each material has its own copy of an image, so a small file could ask for any amount of memory.
_MOST_TEXELS = 1 << 30


def paint(mesh: Mesh, contents: Contents, reading: Reading) -> Mesh:
    """`mesh` with the colours of `contents`."""
    groups = _faces_by_material(contents)
    _warn_of_transparency(contents, groups, reading)
    colors = contents.attributes
    if colors is None and contents.colors is not None:
        rgb = np.array(np.asarray(contents.colors.values)[..., :3])
        colors = dataclasses.replace(contents.colors, values=rgb)
    uv = _place_uv(contents, groups)
    sizes = [_texel_count(material) for material in contents.materials]
    if uv is None or max(sizes, default=1) == 1:
        return mesh.replace(attributes=_bare(colors), uv=_bare(uv))
    if sum(sizes) > _MOST_TEXELS:
        raise ReadError(
            f"its materials have {sum(sizes)} texels in all; the limit is {_MOST_TEXELS}"
        )

    textures: list[Texture | Array] = []
    baked: list[tuple[Array, Array]] = []
    for material, chosen, size in zip(contents.materials, groups, sizes, strict=True):
        tint = _tint(contents, chosen)
        if tint is None and size == 1 and colors is not None:
            texture, corners = _bake(at_corners(colors, contents.faces, chosen))
            textures.append(texture)
            baked.append((chosen, corners))
            continue
        if tint is None:
            reading.warn(
                "vertex colours and face colours cannot be shown with a texture, and are only in "
                "mesh.asset.colors",
                _label(material, len(textures)),
            )
        textures.append(_with_sampler(_base_texels(material, reading, tint), material))
    return mesh.replace(
        uv=_bare(_override(uv, contents.faces, baked)),
        textures=textures,
        face_materials=np.array(contents.face_materials),
    )


def _base_texels(material: Material, reading: Reading, tint: Array | None = None) -> Array:
    """A material's base colour as a new `[height, width, 3]` float32 array."""
    factor = np.array(material.base_color[:3])
    if tint is not None and (tint != 1).any():
        factor = reading.multiply(factor, tint)
    if "base_color" not in material.maps:
        return factor.astype(np.float32).reshape(1, 1, 3)
    texels = np.asarray(material.maps["base_color"].texture.texels)[..., :3]
    if (factor.astype(np.float32) == 1).all():
        return as_floats(texels)
    if texels.dtype == np.uint8:
        table = reading.multiply(BYTE_VALUES[:, None], factor).astype(np.float32)
        return np.stack([table[texels[..., k], k] for k in range(3)], -1)
    return reading.multiply(texels, factor).astype(np.float32)


def plain_colors(contents: Contents, reading: Reading) -> Array:
    """Each material's colour where it shows no image. Without UVs, that is the image's mean."""
    colors = np.ones((len(contents.materials), 3), np.float32)
    for color, material in zip(colors, contents.materials, strict=True):
        if not contents.uv_sets or _texel_count(material) == 1:
            color[:] = _base_texels(material, reading).mean((0, 1))
    return colors


def _texel_count(material: Material) -> int:
    base = material.maps.get("base_color")
    return 1 if base is None else math.prod(np.asarray(base.texture.texels).shape[:2])


def _label(material: Material, number: int) -> str:
    return f"material {material.name or number!r}"


def _bare(attribute: Attribute | None) -> Attribute | Array | None:
    if attribute is not None and attribute.layout == "vertex" and attribute.indices is None:
        return np.asarray(attribute.values)
    return attribute


def _with_sampler(texels: Array, material: Material) -> Texture | Array:
    if "base_color" in material.maps:
        texture = material.maps["base_color"].texture
        if (texture.filter, texture.boundary, texture.boundary_v) != ("trilinear", "wrap", None):
            return dataclasses.replace(texture, texels=texels)
    return texels


def _faces_by_material(contents: Contents) -> list[Array]:
    if contents.face_materials is None:
        return []
    counts = np.bincount(contents.face_materials, minlength=len(contents.materials))
    return np.split(np.argsort(contents.face_materials, kind="stable"), np.cumsum(counts)[:-1])


def _tint(contents: Contents, chosen: Array) -> Array | None:
    """The one colour that multiplies the chosen faces' material, or None if there is no such."""
    if contents.colors is None or len(chosen) == 0:
        return np.ones(3)
    corners = at_corners(contents.colors, contents.faces, chosen)[..., :3]
    first: Array = corners[0, 0]
    if varies(corners):
        return None
    if contents.colors_multiply:
        return first
    return np.ones(3) if first.min() == first.max() else None  # A plain grey is a placeholder.


def _bake(corners: Array) -> tuple[Texture, Array]:
    """A texture that shows `[n, 3, 3]` corner colours, and the corners' UVs in it.

    Each triangle gets 2 by 2 texels, three of them at its corners. The fourth completes the
    parallelogram, which makes bilinear filtering equal to interpolation across the triangle.
    """
    side = math.isqrt(len(corners) - 1) + 1
    blocks = np.zeros((side * side, 4, 3), np.float32)
    blocks[: len(corners), :3] = corners
    blocks[:, 3] = blocks[:, 1] + blocks[:, 2] - blocks[:, 0]
    texels = blocks.reshape(side, side, 2, 2, 3).swapaxes(1, 2).reshape(2 * side, 2 * side, 3)
    row, column = np.divmod(np.arange(len(corners)), side)
    centres = 2 * np.stack([column, row], 1)[:, None] + [[0.5, 0.5], [1.5, 0.5], [0.5, 1.5]]
    return Texture(texels, filter="bilinear", boundary="clamp"), centres / (2 * side)


def _transformed(uv: Array, base: Map) -> Array:
    if base.transform is None:
        return uv
    u, v, offset = base.transform.T
    return np.asarray(uv[..., :1] * u + uv[..., 1:] * v + offset)


def _place_uv(contents: Contents, groups: list[Array]) -> Attribute | None:
    """The UVs at which each face shows its base colour's image."""
    if not contents.uv_sets:
        return None
    changes = []
    for material, chosen in zip(contents.materials, groups, strict=True):
        base = material.maps.get("base_color")
        if base is None or base.uv_set >= len(contents.uv_sets):
            continue
        if base.uv_set or base.transform is not None:
            corners = at_corners(contents.uv_sets[base.uv_set], contents.faces, chosen)
            changes.append((chosen, _transformed(corners, base)))
    return _override(contents.uv or contents.uv_sets[0], contents.faces, changes)


def _override(uv: Attribute, faces: Array, changes: list[tuple[Array, Array]]) -> Attribute:
    """A copy of `uv` in which some faces have other corners. Rows are added only where needed."""
    values = np.array(uv.values)
    if not changes:
        return dataclasses.replace(uv, values=values)
    corners = np.array(at_corners(uv, faces))
    for chosen, changed in changes:
        corners[chosen] = changed
    if uv.layout == "corner":
        return Attribute(corners, "corner")
    rows = np.array(faces if uv.indices is None else uv.indices)
    # A row takes the value of its first corner. Corners that disagree with it get new rows.
    used, first = np.unique(rows, return_index=True)
    values[used] = corners.reshape(-1, 2)[first]
    disagrees = (values[rows] != corners).any(-1)
    if not disagrees.any():
        return dataclasses.replace(uv, values=values)
    added, numbers = np.unique(corners[disagrees].view(np.uint64).ravel(), return_inverse=True)
    rows[disagrees] = len(values) + numbers
    return Attribute(np.vstack([values, added.view(np.float32).reshape(-1, 2)]), indices=rows)


def _warn_of_transparency(contents: Contents, groups: list[Array], reading: Reading) -> None:
    cause = (
        "transparency (alpha) is kept in mesh.asset, but the mesh is drawn opaque without pbr=True"
    )
    if contents.colors is not None and not contents.colors_multiply:
        alpha = np.asarray(contents.colors.values)[..., 3]
        if alpha.any() and (alpha < 1).any():  # Some scanners write zeros.
            reading.warn(cause, "its colours")
    for number, (material, chosen) in enumerate(zip(contents.materials, groups, strict=True)):
        least = material.base_color[3]
        if material.alpha_mode != "opaque":
            if base := material.maps.get("base_color"):
                least *= float(as_floats(np.asarray(base.texture.texels)[..., 3:]).min(initial=1))
            if contents.colors is not None:
                corners = at_corners(contents.colors, contents.faces, chosen)
                least *= float(corners[..., 3].min(initial=1))
        threshold = {"opaque": -math.inf, "mask": material.alpha_cutoff, "blend": 1}
        glass = material.extras.get("KHR_materials_transmission")
        if (
            least < threshold[material.alpha_mode]
            or any(role.lower() == "map_d" for role in material.maps)
            or (isinstance(glass, dict) and glass.get("transmissionFactor"))
        ):
            reading.warn(cause, _label(material, number))
