"""The materials to save: the asset's, with the base colours that the mesh has now."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from bitraster._io.color_spaces import to_display, to_linear
from bitraster._io.writers.baked_colors import baked_colors
from bitraster._io.writers.colors import as_bytes, as_floats, clamped, convert, is_opaque
from bitraster._io.writers.omissions import Omissions
from bitraster._io.writers.rows import Rows
from bitraster._io.writers.snapshot import Snapshot
from bitraster._mesh_arrays import distinct_rows, read_floats, read_indices
from bitraster.assets import Map, Material
from bitraster.mesh import GREY, Texture
from bitraster.tensors import Array, to_numpy

_PLAIN = Material(double_sided=True)  # `render` draws both sides.
_COLOR_MAPS = (
    "base_color",
    "emissive",
    "diffusetransmissioncolortexture",
    "sheencolortexture",
    "specularcolortexture",
    "map_ka",
    "map_ks",
    "refl",
)


@dataclass(frozen=True, eq=False)
class Picture:
    """An image as a file holds it.

    Attributes:
        pixels: `[H, W, C]` uint8, in display values if they are colours.
        sampler: The texture whose filter and boundaries apply.
        uv: The `[faces, 3, 2]` coordinates on the part's faces, or None if they are the mesh's UVs.
    """

    pixels: Array
    sampler: Texture
    uv: Array | None = None

    def boundaries(self) -> tuple[str, str]:
        return self.sampler.boundary, self.sampler.boundary_v or self.sampler.boundary


@dataclass(frozen=True, eq=False)
class Part:
    """The faces that share a material.

    Attributes:
        faces: Their indices, in order.
        material: Its colours are linear, and `pictures` stands for its maps.
        pictures: The images, by role.
    """

    faces: Array
    material: Material
    pictures: dict[str, Picture]


def split_by_material(
    mesh: Snapshot,
    omissions: Omissions,
    *,
    most_face_colors: int = 1,
    multiplies: bool = False,
) -> tuple[list[Part], Rows | None]:
    """Groups the faces by their texture and their material in the asset.

    Args:
        mesh: What is being saved.
        omissions: Gets what the parts do not hold.
        most_face_colors: Per-face colours become base colours if that takes no more parts than
            this, or than there are anyway.
        multiplies: Whether readers of the format multiply a map, a factor and vertex colours.

    Returns:
        The parts in the order of their first faces, and any vertex colours.
    """
    asset, colors = mesh.asset, mesh.colors
    face_materials = np.zeros(len(mesh.faces), np.int64)
    if asset.materials and asset.face_materials is not None:
        face_materials = read_indices(
            asset.face_materials, "asset.face_materials", (len(mesh.faces),), len(asset.materials)
        )
    if mesh.shows_asset_materials:
        used = dict.fromkeys(face_materials.tolist())
        return [
            _whole_part(mesh, np.flatnonzero(face_materials == i), asset.materials[i]) for i in used
        ], colors
    keys = np.column_stack([mesh.face_textures, face_materials])
    firsts, numbers = distinct_rows(keys)

    face_colors = None
    if colors and (colors.is_per_face() or asset.materials):
        corners = colors.corners()
        if (corners == corners[:, :1]).all():
            finer = distinct_rows(np.column_stack([keys, corners[:, 0]]))
            if len(finer[0]) <= max(len(firsts), most_face_colors):
                (firsts, numbers), face_colors, colors = finer, corners[:, 0], None

    parts, unbaked = [], []
    order = np.argsort(numbers, kind="stable")
    for faces in np.split(order, np.cumsum(np.bincount(numbers))[:-1]):
        first = faces[0]
        source = asset.materials[face_materials[first]] if asset.materials else _PLAIN
        base: Texture | Array = np.ones(3) if colors else np.full(3, GREY)
        if face_colors is not None:
            base = face_colors[first]
        elif mesh.textures and mesh.uv:
            base = texture = mesh.textures[mesh.face_textures[first]]
            if multiplies and asset.colors and "base_color" not in source.maps:
                found = baked_colors(texture, mesh.uv.values[mesh.uv.indices[faces]])
                if found is not None and found.shape[-1] == 3:
                    unbaked.append((faces, clamped(found, omissions)))
                    base = np.ones(3)
        part = _make_part(mesh, faces, source, base, omissions)
        parts.append(_factor_out(mesh, part, source) if multiplies else part)

    alpha = mesh.file_alpha() if mesh.textures else None
    if unbaked or (alpha and multiplies):
        corners = np.ones((len(mesh.faces), 3, 3), np.float32)
        for faces, found in unbaked:
            corners[faces] = found
        colors = Rows.of_corners(np.dstack([corners, alpha.corners()]) if alpha else corners)
    elif alpha:
        omissions.leave_out("the alpha of vertex colours")
    return parts, colors


def _whole_part(mesh: Snapshot, faces: Array, source: Material) -> Part:
    pictures = {role: _picture(mesh, faces, role, image) for role, image in source.maps.items()}
    changes: dict[str, Any] = {
        name: tuple(convert(getattr(source, name), mesh.asset.color_space, "linear").tolist())
        for name in ("base_color", "emissive")
    }
    return Part(
        faces,
        dataclasses.replace(source, **changes),
        {role: found for role, found in pictures.items() if found},
    )


def _make_part(
    mesh: Snapshot, faces: Array, source: Material, base: Texture | Array, omissions: Omissions
) -> Part:
    pictures = {}
    for role, image in source.maps.items():
        if picture := _picture(mesh, faces, role, image):
            pictures[role] = picture
        else:
            omissions.leave_out("maps that have no UVs", role)
    old = pictures.pop("base_color", None)
    color = clamped(to_numpy(base.texels), omissions) if isinstance(base, Texture) else base
    if old and (is_opaque(old.pixels) or color.shape[-1] == 4):
        old = None  # Only its alpha is wanted.

    factor = np.array([1.0, 1.0, 1.0, source.base_color[3]])
    if old and old.pixels.shape[:2] == (1, 1):
        factor[3], old = factor[3] * old.pixels[0, 0, 3] / 255, None
    if isinstance(base, Texture) and (color.shape[:2] != (1, 1) or old):
        pixels = as_bytes(convert(color, mesh.color_space, "display"))
        if old and old.uv is None:
            pixels, old = _with_alpha(pixels, old.pixels[..., 3]), None
        pictures = {"base_color": Picture(pixels, base)} | pictures
    else:
        linear = as_floats(convert(color, mesh.color_space, "linear")).ravel()
        factor[: len(linear)] *= linear
    if old and source.alpha_mode != "opaque":
        omissions.leave_out("the alpha of a base colour map that the mesh no longer shows")

    changes: dict[str, Any] = {
        "base_color": tuple(factor.tolist()),
        "emissive": tuple(convert(source.emissive, mesh.asset.color_space, "linear").tolist()),
    }
    is_solid = is_opaque(mesh.colors.values if mesh.colors else color)
    if source.alpha_mode == "opaque" and not is_solid and (mesh.has_own_alpha or source is _PLAIN):
        changes["alpha_mode"] = "blend"
    return Part(faces, dataclasses.replace(source, **changes), pictures)


def _with_alpha(pixels: Array, alpha: Array) -> Array:
    """Joins colours and alpha at the larger of their sizes."""
    height, width = np.maximum(pixels.shape[:2], alpha.shape).tolist()
    resized = (Image.fromarray(each).resize((width, height)) for each in (pixels, alpha))
    return np.dstack([np.asarray(image) for image in resized])


def _factor_out(mesh: Snapshot, part: Part, source: Material) -> Part:
    """Goes back to the file's base colour map and factor, if the part's map is their product."""
    new, factor = part.pictures.get("base_color"), source.base_color[:3]
    if not new or "base_color" not in source.maps or factor == (1, 1, 1):
        return part
    old = _pixels(mesh, "base_color", source.maps["base_color"])[..., :3]
    linear = convert(factor, mesh.asset.color_space, "linear")
    products = as_bytes(to_display(to_linear(np.arange(256)[:, None] / 255) * linear))
    if old.shape != new.pixels[..., :3].shape or any(
        np.abs(products[old[..., k], k].astype(np.int16) - new.pixels[..., k]).max() > 1
        for k in range(3)
    ):
        return part
    picture = Picture(np.dstack([old, new.pixels[..., 3:]]), new.sampler)
    color = (*linear.tolist(), part.material.base_color[3])
    material = dataclasses.replace(part.material, base_color=color)
    return Part(part.faces, material, part.pictures | {"base_color": picture})


def _pixels(mesh: Snapshot, role: str, image: Map) -> Array:
    texels = read_floats(image.texture.texels, f"the {role} map", ("H", "W", "C"))
    if role.lower() in _COLOR_MAPS:
        texels = convert(texels, mesh.asset.color_space, "display")
    return as_bytes(texels)


def _picture(mesh: Snapshot, faces: Array, role: str, image: Map) -> Picture | None:
    """A map on some faces, or None if its UV set is missing."""
    sets = mesh.asset.uv_sets
    if 0 <= image.uv_set < len(sets):
        rows = mesh.rows(sets[image.uv_set], f"asset.uv_sets[{image.uv_set}]")
    elif image.uv_set == 0 and mesh.uv:
        rows = mesh.uv
    else:
        return None
    uv = rows.values[rows.indices[faces]]
    if image.transform is not None:
        matrix = np.asarray(image.transform, np.float64)
        uv = uv[..., :1] * matrix[:, 0] + uv[..., 1:] * matrix[:, 1] + matrix[:, 2]
    is_shared = mesh.uv and same_uv(uv, mesh.uv.values[mesh.uv.indices[faces]])
    own_uv = None if is_shared else uv.astype(np.float32)
    return Picture(_pixels(mesh, role, image), image.texture, own_uv)


def same_uv(first: Array, second: Array) -> bool:
    """Whether coordinates differ by no more than rounding."""
    return np.allclose(first, second, rtol=1e-6, atol=1e-6)
