"""Imitates KHR_materials_transmission by blending, so that a window is not drawn as a wall."""

from __future__ import annotations

import dataclasses

import numpy as np
from PIL import Image

from bitraster._io.readers.contents import Reading
from bitraster._io.readers.images import as_floats
from bitraster.assets import Map, Material
from bitraster.materials import PbrMaterial
from bitraster.mesh import Texture
from bitraster.tensors import Array

TRANSMISSION = "KHR_materials_transmission"
_CLEAREST = 0.75  # Blending fades reflections too, so the clearest glass keeps a quarter of itself.


def as_blended(
    material: PbrMaterial, source: Material, uv_set_count: int, reading: Reading
) -> PbrMaterial:
    """`material`, with the light that `source` transmits taken out of its alpha."""
    settings = source.extras.get(TRANSMISSION)
    if not isinstance(settings, dict) or not (factor := settings.get("transmissionFactor")):
        return material
    cause = f"{TRANSMISSION} is imitated by blending, without refraction, tint or blur"
    reading.warn(cause, repr(source.name))
    maps = material.maps()
    base, packed = maps.get("base_color"), maps.get("metallic_roughness")
    mask = source.maps.get("transmissionTexture")
    mask = mask if mask and mask.uv_set < uv_set_count else None
    guide = base or mask or packed

    def channel(image: Map | None, index: int) -> Array:
        """On the texels of `guide`. A map that is placed otherwise gives its mean."""
        if image is None or guide is None or (texels := _texels(image)).shape[-1] <= index:
            return np.ones(())
        if image.uv_set != guide.uv_set or not np.array_equal(image.transform, guide.transform):  # type: ignore[arg-type]
            return np.asarray(texels[..., index].mean())
        height, width = np.asarray(guide.texture.texels).shape[:2]
        plane = Image.fromarray(np.ascontiguousarray(texels[..., index]))
        return np.asarray(plane.resize((width, height), Image.Resampling.BILINEAR))

    alpha = source.base_color[3] * channel(base, 3)
    coverage = {"opaque": 1, "mask": alpha >= source.alpha_cutoff, "blend": alpha}[
        source.alpha_mode
    ]
    transmitted = factor * channel(mask, 0) * (1 - source.metallic * channel(packed, 2))
    opacity = coverage * (1 - _CLEAREST * transmitted)

    color = np.array(material.base_color)
    color[3] = 1 if opacity.ndim else opacity
    material = material.replace(base_color=color, alpha_mode="blend")
    if guide is None or (base is None and not opacity.ndim):
        return material
    texels = np.ones((*_texels(guide).shape[:2], 4), np.float32)
    texels[..., :3] = 1 if base is None else _texels(base)[..., :3]
    texels[..., 3] = opacity if opacity.ndim else 1
    texture: Texture = dataclasses.replace(guide.texture, texels=texels)
    return material.replace(base_color_map=dataclasses.replace(guide, texture=texture))


def _texels(image: Map) -> Array:
    return as_floats(np.asarray(image.texture.texels))
