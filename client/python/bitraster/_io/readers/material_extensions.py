"""Expresses two of glTF's extensions in the terms of its core material."""

from __future__ import annotations

import numpy as np

from bitraster._io.color_spaces import to_display, to_linear
from bitraster._io.readers.contents import Reading
from bitraster._io.readers.gltf_document import numbers
from bitraster._io.readers.gltf_materials import SPECULAR_GLOSSINESS
from bitraster._io.readers.map_grid import MapGrid
from bitraster.assets import Map, Material
from bitraster.materials import PbrMaterial
from bitraster.tensors import Array

TRANSMISSION = "KHR_materials_transmission"
_CLEAREST = 0.75  # Blending fades reflections too, so the clearest glass keeps a quarter of itself.
_DIELECTRIC = 0.04
_LEAST = 1e-6


def _brightness(color: Array) -> Array:
    red, green, blue = np.square(np.moveaxis(color, -1, 0))
    return np.asarray(np.sqrt(0.299 * red + 0.587 * green + 0.114 * blue))[..., None]


def from_specular_glossiness(
    material: PbrMaterial, source: Material, maps: dict[str, Map]
) -> PbrMaterial:
    """Solves for the metalness at which the diffuse and specular colours have one base colour."""
    settings = source.extras.get(SPECULAR_GLOSSINESS)
    if not isinstance(settings, dict):
        return material
    grid = MapGrid(maps.get("base_color"), maps.get("specularGlossinessTexture"))
    base, shine = (
        grid.rgba(maps.get(role)) for role in ("base_color", "specularGlossinessTexture")
    )
    decode = to_linear if material.srgb_maps else np.asarray
    factor = np.asarray(material.base_color)
    specular = decode(shine[..., :3]) * numbers(settings, "specularFactor", 1, 1, 1)
    diffuse = (
        decode(base[..., :3])
        * factor[:3]
        * (1 - specular.max(-1, keepdims=True))
        / (1 - _DIELECTRIC)
    )

    b = _brightness(diffuse) + _brightness(specular) - 2 * _DIELECTRIC
    excess = np.maximum(_brightness(specular) - _DIELECTRIC, 0)
    root = (np.sqrt(b * b + 4 * _DIELECTRIC * excess) - b) / (2 * _DIELECTRIC)
    metallic = np.where(excess > 0, root.clip(0, 1), 0)
    as_dielectric = diffuse / np.maximum(1 - metallic, _LEAST)
    as_metal = (specular - _DIELECTRIC * (1 - metallic)) / np.maximum(metallic, _LEAST)
    color = (as_dielectric + (as_metal - as_dielectric) * metallic**2).clip(0, 1)
    roughness = 1 - shine[..., 3:] * numbers(settings, "glossinessFactor", 1)

    packed = grid.map_of(np.dstack([np.ones_like(metallic), roughness, metallic]))
    shown = grid.map_of(
        np.dstack([to_display(color) if material.srgb_maps else color, base[..., 3:]])
    )
    return material.replace(
        base_color=np.append(np.ones(3) if shown else color, factor[3]).astype(np.float32),
        metallic=np.array(1 if packed else metallic.item(), np.float32),
        roughness=np.array(1 if packed else roughness.item(), np.float32),
        base_color_map=shown,
        metallic_roughness_map=packed,
    )


def from_transmission(
    material: PbrMaterial, source: Material, maps: dict[str, Map], reading: Reading
) -> PbrMaterial:
    """Takes the light that glass transmits out of its alpha, so that a window is no wall."""
    settings = source.extras.get(TRANSMISSION)
    if not isinstance(settings, dict) or not (
        factor := numbers(settings, "transmissionFactor", 0).item()
    ):
        return material
    cause = f"{TRANSMISSION} is imitated by blending, without refraction, tint or blur"
    reading.warn(cause, repr(source.name))
    own = material.maps()
    images = own.get("base_color"), maps.get("transmissionTexture"), own.get("metallic_roughness")
    grid = MapGrid(*images)
    base, clear, packed = map(grid.rgba, images)

    color = np.array(material.base_color)
    alpha = color[3] * base[..., 3]
    coverage = {"opaque": 1, "mask": alpha >= source.alpha_cutoff, "blend": alpha}[
        source.alpha_mode
    ]
    transmitted = factor * clear[..., 0] * (1 - np.asarray(material.metallic) * packed[..., 2])
    base[..., 3] = coverage * (1 - _CLEAREST * transmitted)
    shown = grid.map_of(base)
    color[3] = 1 if shown else base[0, 0, 3]
    return material.replace(base_color=color, base_color_map=shown, alpha_mode="blend")
