"""Turns a file's materials into those that a mesh is rendered with."""

from __future__ import annotations

import dataclasses

import numpy as np
from numpy.typing import ArrayLike

from bitraster._io.color_spaces import to_linear
from bitraster._io.readers.contents import Contents, Reading, at_corners, varies
from bitraster._io.readers.gltf_materials import SPECULAR_GLOSSINESS
from bitraster._io.readers.material_extensions import (
    TRANSMISSION,
    from_specular_glossiness,
    from_transmission,
)
from bitraster._io.readers.mtl_materials import MTL_ROLES, from_mtl
from bitraster._io.readers.vectors import face_normals, unit
from bitraster.assets import Asset, Material
from bitraster.materials import MAP_ROLES, PbrMaterial
from bitraster.mesh import Attribute, Mesh
from bitraster.tensors import Array

_EMISSIVE_STRENGTH = "KHR_materials_emissive_strength"
_DRAWN = (_EMISSIVE_STRENGTH, TRANSMISSION, SPECULAR_GLOSSINESS)


def with_materials(mesh: Mesh, asset: Asset, contents: Contents, reading: Reading) -> Mesh:
    """`mesh` with the materials, normals, tangents, UVs and colours of its file."""
    is_gltf = contents.colors_multiply
    sources, face_materials = asset.materials, asset.face_materials
    if not sources:
        sources = (Material() if asset.colors else reading.plain_material(),)
    colors = asset.colors
    if colors and not is_gltf:
        sources, colors = _choose_colors(sources, colors, contents, reading)
    materials = [_convert(source, asset, reading) for source in sources]
    if not is_gltf or not asset.materials:  # Only glTF's materials tell one side from two.
        materials = [material.replace(double_sided=True) for material in materials]
    if colors:
        colors = dataclasses.replace(colors, values=_linear(np.asarray(colors.values), reading))

    normals = asset.normals
    if normals is None and is_gltf:  # As its specification says.
        flat = unit(face_normals(contents.points, contents.faces))
        normals = Attribute(flat.astype(np.float32), "face")
    return mesh.replace(
        attributes=colors,
        uv=asset.uv_sets[0] if asset.uv_sets else None,
        more_uv=asset.uv_sets[1:],
        normals=normals,
        tangents=_whole_tangents(asset, materials, contents.faces),
        materials=materials,
        face_materials=None if face_materials is None else np.array(face_materials),
    )


def _linear(colors: ArrayLike, reading: Reading) -> Array:
    """RGB or RGBA of the reading's space, as a new float32 array."""
    values = np.array(colors, np.float64)
    if reading.color_space == "display":
        values[..., :3] = to_linear(values[..., :3])
    return values.astype(np.float32)


def _choose_colors(
    sources: tuple[Material, ...], colors: Attribute, contents: Contents, reading: Reading
) -> tuple[tuple[Material, ...], Attribute | None]:
    """For formats in which the colours of vertices or faces take the place of the materials'."""
    rgba = np.asarray(colors.values)
    if contents.uv_sets and any("base_color" in source.maps for source in sources):
        if varies(rgba):
            reading.warn("colours that a texture hides are only in mesh.asset.colors")
        return sources, None
    if rgba[..., 3].any() and (rgba[..., 3] < 1).any():  # Some scanners write zeros.
        reading.warn("the alpha of its colours is only in mesh.asset.colors")
    shown = contents.attributes or colors
    white = (dataclasses.replace(m, base_color=(1, 1, 1, m.base_color[3])) for m in sources)
    return tuple(white), dataclasses.replace(shown, values=np.asarray(shown.values)[..., :3])


def _convert(source: Material, asset: Asset, reading: Reading) -> PbrMaterial:
    maps = {}
    for role, image in source.maps.items():
        is_of_extension = role.endswith("Texture")
        if role not in MAP_ROLES and role.lower() not in MTL_ROLES and not is_of_extension:
            reading.warn("maps that are kept in mesh.asset, but not drawn", role)
        elif image.uv_set >= len(asset.uv_sets):
            reading.warn("maps that have no UVs are left out", f"{role} of {source.name!r}")
        else:
            maps[role] = image
    for name in source.extras:
        if name.startswith("KHR_materials_") and name not in _DRAWN:
            reading.warn("extensions that are kept in mesh.asset, but not drawn", name)

    boost = source.extras.get(_EMISSIVE_STRENGTH)
    strength = boost.get("emissiveStrength", 1) if isinstance(boost, dict) else 1
    emissive = _linear(source.emissive, reading) * np.float32(strength)
    material = PbrMaterial(
        base_color=_linear(source.base_color, reading),
        metallic=np.array(source.metallic, np.float32),
        roughness=np.array(source.roughness, np.float32),
        emissive=emissive if emissive.any() or "emissive" in maps else None,
        normal_scale=np.array(source.normal_scale, np.float32) if "normal" in maps else None,
        occlusion_strength=np.array(source.occlusion_strength, np.float32)
        if "occlusion" in maps
        else None,
        srgb_maps=reading.color_space == "display",
        alpha_mode=source.alpha_mode,
        alpha_cutoff=source.alpha_cutoff,
        double_sided=source.double_sided,
        unlit=source.unlit,
        name=source.name,
    )
    material = material.replace(**{f"{role}_map": maps.get(role) for role in MAP_ROLES})
    material = from_specular_glossiness(from_mtl(material, source, maps), source, maps)
    return from_transmission(material, source, maps, reading)


def _whole_tangents(asset: Asset, materials: list[PbrMaterial], faces: Array) -> Attribute | None:
    """The file's tangents, unless a face with a normal map has none. They are then all computed."""
    if asset.tangents is None or asset.face_materials is None:
        return None
    is_mapped = np.array([material.normal_map is not None for material in materials])
    corners = at_corners(asset.tangents, faces, is_mapped[asset.face_materials])
    is_whole = (
        len(corners)
        and np.isfinite(np.asarray(asset.tangents.values)).all()
        and corners[..., :3].any((1, 2)).all()
    )
    return asset.tangents if is_whole else None
