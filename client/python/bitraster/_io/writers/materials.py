"""The materials to save: the asset's, with the base colours that the mesh has now."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from bitraster._io.writers.colors import as_bytes, as_floats, convert, is_opaque
from bitraster._io.writers.omissions import Omissions
from bitraster._io.writers.rows import Rows
from bitraster._io.writers.snapshot import Snapshot
from bitraster._mesh_arrays import distinct_rows, read_floats, read_indices
from bitraster.assets import Map, Material
from bitraster.errors import InvalidArgumentError
from bitraster.mesh import GREY, Texture
from bitraster.tensors import Array, to_numpy

_COLOR_MAPS = frozenset(
    [
        "base_color",
        "emissive",
        "diffuseTexture",
        "diffuseTransmissionColorTexture",
        "sheenColorTexture",
        "specularColorTexture",
        "map_Ka",
        "map_Ks",
    ]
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
    mesh: Snapshot, omissions: Omissions, face_colors_as_materials: int = 1
) -> tuple[list[Part], Rows | None]:
    """Groups the faces by their texture and their material in the asset.

    Args:
        mesh: What is being saved.
        omissions: Gets what the parts do not hold.
        face_colors_as_materials: Per-face colours become base colours if that takes no more parts
            than this, or than there are anyway.

    Returns:
        The parts in the order of their first faces, and any colours that multiply theirs.
    """
    asset, colors = mesh.asset, mesh.colors
    materials, face_materials = (Material(),), np.zeros(len(mesh.faces), np.int64)
    if asset.materials and asset.face_materials is not None:
        face_materials = read_indices(
            asset.face_materials, "asset.face_materials", (len(mesh.faces),), len(asset.materials)
        )
    keys = np.column_stack([mesh.face_textures, face_materials])
    firsts, numbers = distinct_rows(keys)

    face_colors = None
    if colors and (colors.is_per_face() or asset.materials):
        corners = colors.corners()
        if (corners == corners[:, :1]).all():
            finer = distinct_rows(np.column_stack([keys, corners[:, 0]]))
            if len(finer[0]) <= max(len(firsts), face_colors_as_materials):
                (firsts, numbers), face_colors, colors = finer, corners[:, 0], None

    parts = []
    order = np.argsort(numbers, kind="stable")
    for faces in np.split(order, np.cumsum(np.bincount(numbers))[:-1]):
        first = faces[0]
        source = (asset.materials or materials)[face_materials[first]]
        base: Texture | Array = np.full(3, GREY)
        if mesh.textures:
            base = mesh.textures[mesh.face_textures[first]]
        elif face_colors is not None:
            base = face_colors[first]
        elif colors:
            base = np.ones(3)
        parts.append(_make_part(mesh, faces, source, base, omissions))
    return parts, colors


def _make_part(
    mesh: Snapshot, faces: Array, source: Material, base: Texture | Array, omissions: Omissions
) -> Part:
    pictures = {role: _picture(mesh, faces, role, image) for role, image in source.maps.items()}
    old = pictures.pop("base_color", None)
    old_alpha = old if old and not is_opaque(old.pixels) else None
    color = to_numpy(base.texels) if isinstance(base, Texture) else base
    has_alpha = color.shape[-1] == 4

    factor = np.ones(4)
    if isinstance(base, Texture) and (color.shape[:2] != (1, 1) or old_alpha):
        pixels = as_bytes(convert(color, mesh.color_space, "display"))
        if old_alpha and old_alpha.uv is None and not has_alpha:
            alpha = Image.fromarray(old_alpha.pixels[..., 3])
            pixels = np.dstack(
                [pixels, np.asarray(alpha.resize(pixels.shape[1::-1], Image.Resampling.BOX))]
            )
            old_alpha = None
        pictures = {"base_color": Picture(pixels, base)} | pictures
    else:
        linear = as_floats(convert(color, mesh.color_space, "linear")).ravel()
        factor[: len(linear)] = linear
    if not has_alpha:
        factor[3] = source.base_color[3]
        if old_alpha and source.alpha_mode != "opaque":
            omissions.leave_out("the alpha of a base colour map whose UVs the mesh no longer has")

    changes: dict[str, Any] = {
        "base_color": tuple(factor.tolist()),
        "emissive": tuple(convert(source.emissive, mesh.asset.color_space, "linear").tolist()),
    }
    if source.alpha_mode == "opaque" and not is_opaque(
        mesh.colors.values if mesh.colors else color
    ):
        changes["alpha_mode"] = "blend"
    return Part(faces, dataclasses.replace(source, **changes), pictures)


def _picture(mesh: Snapshot, faces: Array, role: str, image: Map) -> Picture:
    texels = read_floats(image.texture.texels, f"the {role} map", ("H", "W", "C"))
    if role in _COLOR_MAPS:
        texels = convert(texels, mesh.asset.color_space, "display")
    return Picture(as_bytes(texels), image.texture, _own_uv(mesh, faces, role, image))


def _own_uv(mesh: Snapshot, faces: Array, role: str, image: Map) -> Array | None:
    """Where a map lies on some faces, or None if that is where the mesh's UVs put it."""
    sets = mesh.asset.uv_sets
    if 0 <= image.uv_set < len(sets):
        rows = mesh.rows(sets[image.uv_set], f"asset.uv_sets[{image.uv_set}]")
    elif image.uv_set == 0 and mesh.uv:
        rows = mesh.uv
    else:
        raise InvalidArgumentError(f"the {role} map needs UV set {image.uv_set}, which is missing")
    uv = rows.values[rows.indices[faces]]
    if image.transform is not None:
        matrix = np.asarray(image.transform, np.float64)
        uv = uv[..., :1] * matrix[:, 0] + uv[..., 1:] * matrix[:, 1] + matrix[:, 2]
    if mesh.uv and same_uv(uv, mesh.uv.values[mesh.uv.indices[faces]]):
        return None
    return np.asarray(uv, np.float32)


def same_uv(first: Array, second: Array) -> bool:
    """Whether coordinates differ by no more than rounding."""
    return np.allclose(first, second, rtol=1e-6, atol=1e-6)
