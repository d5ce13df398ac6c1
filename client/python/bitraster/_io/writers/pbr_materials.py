"""Turns the materials that a mesh is rendered with into those of a file."""

from __future__ import annotations

import dataclasses

import numpy as np

from bitraster import ops, pbr
from bitraster._io.writers.colors import as_floats, clamped, convert
from bitraster._io.writers.omissions import Omissions
from bitraster._io.writers.snapshot import Snapshot, take_snapshot
from bitraster._mesh_arrays import evaluated, read_floats, read_indices
from bitraster.assets import Asset, Material
from bitraster.errors import InvalidArgumentError
from bitraster.materials import PbrMaterial
from bitraster.mesh import Attribute, Mesh, Texture
from bitraster.renderer import Renderer
from bitraster.tensors import Array

# What loading has turned into settings of the materials.
_CONVERTED = {"KHR_materials_emissive_strength", "KHR_materials_pbrSpecularGlossiness"}


def snapshot_with_materials(
    mesh: Mesh, renderer: Renderer | None, omissions: Omissions
) -> Snapshot:
    """As `take_snapshot`, for a mesh that has materials and no lazy values.

    It has the normals and the tangents that rendering would compute, since viewers compute others.
    """
    if mesh.textures:
        raise InvalidArgumentError("a mesh takes materials or textures, not both")
    uv_sets = () if mesh.uv is None else tuple(map(Attribute.of, (mesh.uv, *mesh.more_uv)))
    old = mesh.asset or Asset()
    materials = [
        _file_material(m, f"materials[{i}]", len(uv_sets), omissions)
        for i, m in enumerate(mesh.materials)
    ]
    for extension in sorted(
        {name for material in old.materials for name in material.extras} - _CONVERTED
    ):
        omissions.leave_out("material settings", extension)
    plain = Mesh(mesh.vertices, mesh.faces, mesh.attributes, mesh.uv, normals=mesh.normals)
    asset = Asset(
        origin=old.origin,
        uv_sets=uv_sets,
        materials=tuple(materials),
        skin=old.skin,
        morph_targets=old.morph_targets,
    )
    snapshot = take_snapshot(plain.replace(asset=asset), "linear", omissions)

    count = len(snapshot.faces)
    if mesh.face_materials is None and len(materials) > 1:
        raise InvalidArgumentError("face_materials is required if there is more than one material")
    given = np.zeros(count, int) if mesh.face_materials is None else mesh.face_materials
    face_materials = read_indices(given, "face_materials", (count,), len(materials))
    snapshot = dataclasses.replace(
        snapshot, asset=dataclasses.replace(asset, face_materials=face_materials)
    )

    shape = Mesh(snapshot.vertices, snapshot.faces, normals=mesh.normals, tangents=mesh.tangents)
    if shape.normals is None:
        shape = shape.replace(normals=ops.normals(shape).vertex)
    if shape.tangents is None and any("normal" in material.maps for material in materials):
        shape = shape.replace(tangents=pbr.tangents(shape.replace(uv=_normal_map_uv(snapshot))))
    shape = evaluated(shape, renderer)
    tangents = (
        None if shape.tangents is None else snapshot.rows(Attribute.of(shape.tangents), "tangents")
    )
    if tangents and tangents.values.shape[1] != 4:
        raise InvalidArgumentError(f"tangents has {tangents.values.shape[1]} channels; expected 4")
    normals = snapshot.normals or take_snapshot(shape, "linear", omissions).normals
    return dataclasses.replace(
        snapshot, normals=normals, tangents=tangents, shows_asset_materials=True
    )


def _normal_map_uv(mesh: Snapshot) -> Attribute:
    corners = np.zeros((len(mesh.faces), 3, 2), np.float32)
    for i, material in enumerate(mesh.asset.materials):
        if image := material.maps.get("normal"):
            chosen = mesh.asset.face_materials == i
            uv = mesh.rows(mesh.asset.uv_sets[image.uv_set], "uv").corners()[chosen]
            u, v, offset = (
                np.eye(2, 3) if image.transform is None else np.asarray(image.transform)
            ).T
            corners[chosen] = uv[..., :1] * u + uv[..., 1:] * v + offset
    return Attribute(corners, "corner")


def _file_material(
    material: PbrMaterial, label: str, uv_set_count: int, omissions: Omissions
) -> Material:
    """In display values, with maps of bytes."""

    def factor(name: str, default: float, *shape: int | str) -> Array:
        given = getattr(material, name)
        if given is None:
            return np.full([3] * len(shape), float(default))
        return as_floats(read_floats(given, f"{label}.{name}", shape)).astype(np.float64)

    given = material.maps()
    color = factor("base_color", 1, "C")
    if len(color) not in (3, 4):
        raise InvalidArgumentError(f"{label}.base_color has {len(color)} channels; expected 3 or 4")
    emissive = factor("emissive", "emissive" in given, 3)
    maps = {}
    for role, image in given.items():
        if not 0 <= image.uv_set < uv_set_count:
            raise InvalidArgumentError(
                f"{label}.{role}_map needs UVs that the mesh lacks: see bitraster.atlas.unwrap"
            )
        texture = Texture.of(image.texture)
        texels = _rgb_or_rgba(
            read_floats(texture.texels, f"{label}.{role}_map", ("H", "W", "C")), label
        )
        if (
            role == "emissive"
            and (peak := float(as_floats(texels)[..., :3].max())) > 1
            and not material.srgb_maps
        ):
            texels, emissive = texels[..., :3] / peak, emissive * peak
        texels = clamped(texels, omissions)
        if role in ("base_color", "emissive") and not material.srgb_maps:
            texels = convert(texels, "linear", "display")
        maps[role] = dataclasses.replace(image, texture=dataclasses.replace(texture, texels=texels))

    strength = max(float(emissive.max()), 1)
    red, green, blue, alpha = convert(
        clamped(np.append(color, 1)[:4], omissions), "linear", "display"
    ).tolist()
    glow = convert(clamped(emissive / strength, omissions), "linear", "display").tolist()
    metallic, roughness, occlusion = clamped(
        np.array(
            [
                factor("metallic", "metallic_roughness" in given),
                factor("roughness", 1),
                factor("occlusion_strength", 1),
            ]
        ),
        omissions,
    ).tolist()
    return Material(
        name=material.name,
        base_color=(red, green, blue, alpha),
        metallic=metallic,
        roughness=roughness,
        emissive=(glow[0], glow[1], glow[2]),
        normal_scale=float(factor("normal_scale", 1)),
        occlusion_strength=occlusion,
        alpha_mode=material.alpha_mode,
        alpha_cutoff=material.alpha_cutoff,
        double_sided=material.double_sided,
        unlit=material.unlit,
        maps=maps,
        extras={"KHR_materials_emissive_strength": {"emissiveStrength": strength}}
        if strength > 1
        else {},
    )


def _rgb_or_rgba(texels: Array, label: str) -> Array:
    if texels.shape[-1] > 4:
        raise InvalidArgumentError(
            f"{label} has a map of {texels.shape[-1]} channels; expected 1 to 4"
        )
    return texels if texels.shape[-1] > 2 else texels[..., [0, 0, 0, 1][: texels.shape[-1] + 2]]
