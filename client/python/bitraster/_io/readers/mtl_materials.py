"""Expresses an MTL material's shininess and separate maps in the terms of glTF's material."""

from __future__ import annotations

import numpy as np

from bitraster._io.readers.map_grid import MapGrid
from bitraster.assets import Map, Material
from bitraster.materials import PbrMaterial

MTL_ROLES = ("map_d", "map_pr", "map_pm")


def from_mtl(material: PbrMaterial, source: Material, maps: dict[str, Map]) -> PbrMaterial:
    """Leaves a material of any other format as it is."""
    opacity, rough, metal = map({k.lower(): v for k, v in maps.items()}.get, MTL_ROLES)
    extras = {keyword.lower(): setting for keyword, setting in source.extras.items()}
    exponent, specular = extras.get("ns"), extras.get("ks")
    is_shiny = isinstance(specular, float | tuple) and np.max(specular) > 0
    if is_shiny and isinstance(exponent, float) and source.roughness == 1 and rough is None:
        # The width of the lobe that is nearest to Blinn-Phong's (Walter et al. 2007), as a root.
        roughness = (2 / (max(exponent, 0) + 2)) ** 0.25
        material = material.replace(roughness=np.array(roughness, np.float32))
    if rough or metal:
        grid = MapGrid(rough, metal)
        green, blue = (grid.rgba(image)[..., 0] for image in (rough, metal))
        material = material.replace(
            metallic=np.array(1, np.float32) if metal else material.metallic,
            roughness=np.array(1, np.float32) if rough else material.roughness,
            metallic_roughness_map=grid.map_of(np.dstack([np.ones_like(green), green, blue])),
        )
    if opacity:
        grid = MapGrid(maps.get("base_color"), opacity)
        color, mask = grid.rgba(maps.get("base_color")), grid.rgba(opacity)
        # It is often the colour map again, for its alpha.
        color[..., 3] = mask[..., 3 if (mask[..., 3] < 1).any() else 0]
        material = material.replace(base_color_map=grid.map_of(color))
    return material
