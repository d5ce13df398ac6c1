"""Meshes, materials and lights as the settings of operators."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from bitraster._graph import tracing
from bitraster._graph.tracing import fields_of
from bitraster._graph.values import Data
from bitraster.assets import Map
from bitraster.camera import Camera
from bitraster.errors import InvalidArgumentError
from bitraster.lights import DirectionalLight, Environment, Light, PointLight, Shadow, SpotLight
from bitraster.materials import PbrMaterial
from bitraster.mesh import Attribute, Mesh, Texture

_KINDS = (DirectionalLight, "directional"), (PointLight, "point"), (SpotLight, "spot")


def mesh_view(mesh: Mesh, camera: Camera) -> dict[str, Any]:
    if not isinstance(mesh, Mesh) or not isinstance(camera, Camera):
        raise TypeError(
            f"expected a Mesh and a Camera, not {type(mesh).__name__} and {type(camera).__name__}"
        )
    return {"vertices": mesh.vertices, "faces": mesh.faces, "camera": camera.settings()}


def attribute_settings(attribute: Attribute | Data | None) -> dict[str, Any] | None:
    return None if attribute is None else fields_of(Attribute.of(attribute))


def _map_settings(image: Map) -> dict[str, Any]:
    transform = None if image.transform is None else np.ravel(image.transform).tolist()
    return {**fields_of(Texture.of(image.texture)), "uv_set": image.uv_set, "transform": transform}


def _refuse_unscaled(data: Data | None, name: str) -> None:
    """Catches colours from 0 to 255 or 65535 in a type that is not scaled to [0, 1]."""
    if tracing.is_tracing():
        return
    if isinstance(data, list) and all(isinstance(number, int) for number in data):
        data = np.array(data)
    if not isinstance(data, np.ndarray) or data.dtype.kind not in "iu" or data.dtype == np.uint8:
        return
    if (largest := data.max(initial=0)) > 1:
        raise InvalidArgumentError(
            f"{name} holds the integer {largest}, but runs from 0 to 1: divide it, or make it uint8"
        )


def _material_settings(material: PbrMaterial) -> dict[str, Any]:
    if not isinstance(material, PbrMaterial):
        raise TypeError(
            f"Mesh.materials takes a list of PbrMaterial, not {type(material).__name__}"
        )
    for role, image in material.maps().items():
        texels = Texture.of(image.texture).texels
        if isinstance(texels, str | os.PathLike):
            raise TypeError(f"{role}_map takes an array, not a file's name: read the image first")
        _refuse_unscaled(texels if role != "emissive" else None, f"{role}_map")
    _refuse_unscaled(material.base_color, "base_color")
    maps = {f"{role}_map": _map_settings(image) for role, image in material.maps().items()}
    return {**fields_of(material), **maps, "name": None}


def appearance_settings(mesh: Mesh, flat_shading: bool | None = None) -> dict[str, Any]:
    if not mesh.materials:
        raise InvalidArgumentError(
            "the mesh has no materials: use load_mesh(path, pbr=True), or "
            "mesh.replace(materials=[PbrMaterial(...)])"
        )
    if mesh.textures:
        raise InvalidArgumentError(
            "a mesh takes materials or textures, not both: make each texture a material's "
            "base_color_map, and set textures=()"
        )
    if mesh.uv is None and mesh.more_uv:
        raise InvalidArgumentError("more_uv holds the sets after the first, so the mesh needs uv")
    materials = [_material_settings(material) for material in mesh.materials]
    if mesh.uv is None and any(material.maps() for material in mesh.materials):
        raise InvalidArgumentError("a material has maps, so the mesh needs uv: see atlas.unwrap")
    return {
        "materials": materials,
        "face_materials": mesh.face_materials,
        "uv_sets": []
        if mesh.uv is None
        else [attribute_settings(uv) for uv in (mesh.uv, *mesh.more_uv)],
        "colors": attribute_settings(mesh.attributes),
        "normals": attribute_settings(mesh.normals),
        "flat_shading": flat_shading,
        "tangents": attribute_settings(mesh.tangents),
    }


def light_settings(light: Light) -> dict[str, Any]:
    for kind, name in _KINDS:
        if isinstance(light, kind):
            shadow = getattr(light, "shadow", None)
            if shadow is not None and not isinstance(shadow, Shadow):
                raise TypeError(f"shadow takes a Shadow or None, not {shadow!r}")
            return {**fields_of(light), "kind": name, "shadow": shadow and fields_of(shadow)}
    raise TypeError(
        f"a light is a DirectionalLight, a PointLight or a SpotLight, not {type(light).__name__}"
    )


def lighting_settings(
    lights: Sequence[Light], environment: Environment | Data | None
) -> dict[str, Any]:
    if not isinstance(lights, list | tuple):
        raise TypeError("lights must be a list, even of one: lights=[light]")
    if isinstance(environment, str | os.PathLike):
        raise TypeError(
            "environment takes no name: give load_environment(path), or Environment.studio()"
        )
    surroundings = None if environment is None else fields_of(Environment.of(environment))
    if surroundings is not None and surroundings["prefiltered"] is not None:
        surroundings = {**surroundings, "texels": None, "cube": None, "size": None}
    return {"lights": [light_settings(light) for light in lights], "environment": surroundings}
