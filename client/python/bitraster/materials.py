"""Physically based materials, in glTF's metallic-roughness model."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any, Literal

from bitraster._graph.values import Data, separate_literals
from bitraster._summaries import describe_fields
from bitraster.assets import Map
from bitraster.mesh import Texture

FACTORS = ("base_color", "metallic", "roughness", "emissive", "normal_scale", "occlusion_strength")
MAP_ROLES = ("base_color", "metallic_roughness", "normal", "occlusion", "emissive")


@dataclass(frozen=True, eq=False, kw_only=True)
class PbrMaterial:
    """A material of glTF 2.0's metallic-roughness model, for `Mesh.materials`.

    Each factor multiplies its map, and both are differentiable. A factor that is not given is 1,
    except that `metallic` and `emissive` are 0 if their map is not given either. Colours are
    linear. A factor that is given as a number or a tuple becomes an array, which a fit can change.

    A map is a `[B?, height, width, C]` array of grey, grey and alpha, RGB or RGBA, placed by the
    mesh's `uv`. Wrap it in a `Texture` to choose a filter or a boundary, and that in an
    `assets.Map` to choose another set of UVs or a transform.

    Attributes:
        base_color: `[B?, 3]`, or `[B?, 4]` with alpha. The mesh's `attributes` multiply it too.
        metallic: `[B?]`, from 0 for a dielectric to 1 for a metal.
        roughness: `[B?]`, from 0 for a mirror to 1. Beyond their ranges, it and `metallic` are
            clamped and have no gradient, so give their optimisers a `min` and a `max`.
        emissive: `[B?, 3]` radiance that the surface gives off. It lights nothing else.
        normal_scale: `[B?]` factor of the normal map's x and y.
        occlusion_strength: `[B?]`, from 0, which ignores the occlusion map, to 1.
        base_color_map: Colour, and any alpha.
        metallic_roughness_map: Roughness in green, and metalness in blue.
        normal_map: Normals `n` as `(n + 1) / 2`, with x to the right and y up in the image. A flat
            map is (0.5, 0.5, 1).
        occlusion_map: In red, the share of the environment's light that arrives.
        emissive_map: Colour.
        srgb_maps: Whether the colours of `base_color_map` and `emissive_map` are sRGB, as those of
            an image file are. They are then decoded before they are filtered.
        alpha_mode: `"opaque"` ignores alpha. `"mask"` cuts the surface away where alpha is below
            `alpha_cutoff`. `"blend"` lets what lies behind show through, and gives alpha a
            gradient.
        alpha_cutoff: The least alpha that `"mask"` draws.
        double_sided: Whether back faces are drawn, with their normals reversed.
        unlit: Whether the base colour is shown as it is, whatever the light.
        name: What a saved file calls it.

    Example:
        >>> gold = br.PbrMaterial(base_color=[1.0, 0.77, 0.34], metallic=1.0, roughness=0.3)
        >>> mesh = br.shapes.sphere().replace(materials=[gold])
        >>> camera = br.Camera.orbit(mesh, height=16, width=16)
        >>> frame = renderer.render(mesh, camera, environment=br.Environment.studio())
        >>> frame.color.shape
        (1, 16, 16, 3)
    """

    base_color: Data | None = None
    metallic: Data | None = None
    roughness: Data | None = None
    emissive: Data | None = None
    normal_scale: Data | None = None
    occlusion_strength: Data | None = None
    base_color_map: Map | Texture | Data | None = None
    metallic_roughness_map: Map | Texture | Data | None = None
    normal_map: Map | Texture | Data | None = None
    occlusion_map: Map | Texture | Data | None = None
    emissive_map: Map | Texture | Data | None = None
    srgb_maps: bool = False
    alpha_mode: Literal["opaque", "mask", "blend"] = "opaque"
    alpha_cutoff: float = 0.5
    double_sided: bool = False
    unlit: bool = False
    name: str = ""

    __repr__ = describe_fields

    def __post_init__(self) -> None:
        separate_literals(self, FACTORS)

    def replace(self, **changes: Any) -> PbrMaterial:
        """Makes a material that differs from this one in some fields.

        Args:
            **changes: New values, by the name of their field.

        Returns:
            A new material, which shares its other tensors with this one.
        """
        return dataclasses.replace(self, **changes)

    def maps(self) -> dict[str, Map]:
        """Lists the maps that are given, in one form.

        Returns:
            Each as an `assets.Map`, by the name of its field without `_map`.
        """
        given = {role: getattr(self, f"{role}_map") for role in MAP_ROLES}
        return {
            role: image if isinstance(image, Map) else Map(texture=Texture.of(image))
            for role, image in given.items()
            if image is not None
        }

    def tensors(self) -> list[Data]:
        """Lists what can have a gradient.

        Returns:
            The factors that are given, and then the texels of the maps.
        """
        factors = [getattr(self, name) for name in FACTORS]
        texels = [Texture.of(image.texture).texels for image in self.maps().values()]
        return [factor for factor in factors if factor is not None] + texels
