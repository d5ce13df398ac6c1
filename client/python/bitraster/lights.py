"""Lights and environments for meshes with materials. Colours are linear RGB, in world space."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any, TypeAlias

from bitraster._graph.values import Data, Node, Value, separate_literals
from bitraster._studio import studio_cube_map
from bitraster._summaries import describe_fields


@dataclass(frozen=True, eq=False, kw_only=True)
class Shadow:
    """How a light casts shadows: through a filtered depth map, which gives their edges a gradient.

    Both sides of opaque and masked faces cast shadows. Blended faces cast none.

    Attributes:
        size: The map's side, in texels.
        blur: The radius of its filter, from 0 to 64 texels. A wider one gives softer shadows, whose
            gradient reaches further.
        bias: How far behind an occluder its shadow has half its strength, as a share of the
            diameter of `bounds`. Raise it if lit surfaces show stripes.
        bounds: `[B?, 4]` centre and radius of a sphere that holds the shadows. A directional
            light's map spans it. By default it holds the whole mesh, so give a smaller one if that
            has a wide floor.
    """

    size: int = 1024
    blur: int = 2
    bias: float = 0.002
    bounds: Data | None = None

    __repr__ = describe_fields


@dataclass(frozen=True, eq=False)
class DirectionalLight:
    """A light that is infinitely far away, such as the sun. Its tensors are differentiable.

    Attributes:
        to_light: `[B?, 3]` direction towards the light, of any length but zero.
        color: `[B?, 3]` irradiance of a surface that faces it. With π, a white matt one is about 1.
        shadow: A `Shadow`, to make it cast shadows.
        visibility: `[B, H, W]` factor on the light at each pixel, such as `pbr.shadow` gives.

    Example:
        >>> mesh = br.shapes.blob().replace(materials=[br.PbrMaterial(roughness=0.5)])
        >>> sun = br.DirectionalLight([1, 2, 1], [3, 3, 3], shadow=br.Shadow(size=128))
        >>> frame = renderer.render(mesh, br.Camera.orbit(mesh, height=8, width=8), lights=[sun])
    """

    to_light: Data
    color: Data
    _: dataclasses.KW_ONLY
    shadow: Shadow | None = None
    visibility: Data | None = None

    __repr__ = describe_fields

    def __post_init__(self) -> None:
        separate_literals(self, ("to_light", "color"))


@dataclass(frozen=True, eq=False)
class PointLight:
    """A light that shines from a point in all directions. Its tensors are differentiable.

    It casts no shadows. A `SpotLight` can.

    Attributes:
        position: `[B?, 3]`.
        color: `[B?, 3]` irradiance at a distance of 1, which falls with the distance squared.
        range: The distance at which it has faded to nothing. 0 means no limit.
        visibility: `[B, H, W]` factor on the light at each pixel.
    """

    position: Data
    color: Data
    _: dataclasses.KW_ONLY
    range: float = 0.0
    visibility: Data | None = None

    __repr__ = describe_fields

    def __post_init__(self) -> None:
        separate_literals(self, ("position", "color"))


@dataclass(frozen=True, eq=False)
class SpotLight:
    """A point light within a cone. Its tensors are differentiable.

    Attributes:
        position: `[B?, 3]`.
        target: `[B?, 3]` point that it is aimed at.
        color: `[B?, 3]` irradiance at a distance of 1, which falls with the distance squared.
        inner_angle: The angle from its axis at which it starts to fade, in degrees.
        outer_angle: The larger angle at which it ends. It is at most 90, or 80 with a shadow.
        range: The distance at which it has faded to nothing. 0 means no limit.
        shadow: A `Shadow`, to make it cast shadows.
        visibility: `[B, H, W]` factor on the light at each pixel, such as `pbr.shadow` gives.
    """

    position: Data
    target: Data
    color: Data
    _: dataclasses.KW_ONLY
    inner_angle: float = 0.0
    outer_angle: float = 45.0
    range: float = 0.0
    shadow: Shadow | None = None
    visibility: Data | None = None

    __repr__ = describe_fields

    def __post_init__(self) -> None:
        separate_literals(self, ("position", "target", "color"))


Light: TypeAlias = DirectionalLight | PointLight | SpotLight


@dataclass(frozen=True, eq=False, kw_only=True)
class Environment:
    """Light from all around. It casts no shadows, and is not drawn behind the mesh.

    Wherever an environment is expected, a bare array stands for `Environment(array)`.

    Attributes:
        texels: Radiance, as a `[B?, height, width, 3]` panorama such as `load_environment` gives.
            Row 0 looks up along +y, the middle column along +x, and the columns after it turn
            towards +z. Differentiable.
        cube: Whether the texels are a `[B?, 6, n, n, 3]` cube map, as in `Texture`.
        size: The side of the sharpest cube map that it is resampled to: a power of two from 16 to
            1024. By default it is the least that holds the texels' detail, up to 256.
        rotation: `[B?, 3, 3]` matrix from directions in the world to those of the texels.
            Differentiable.
        multiple_scattering: Whether to give back the light that glTF's model loses between the
            facets of a rough surface, as most viewers do. Rough metals are darker without it.
        prefiltered: The result of `prefilter`, which is then used in place of the texels. They get
            no gradient unless it is still lazy.

    Example:
        >>> sky = np.linspace([0.5, 0.7, 1.0], [0.1, 0.1, 0.1], 8)[:, None]  # [8, 1, 3].
        >>> mesh = br.shapes.sphere().replace(materials=[br.PbrMaterial()])
        >>> camera = br.Camera.orbit(mesh, height=8, width=8)
        >>> frame = renderer.render(mesh, camera, environment=br.Environment(sky))
    """

    texels: Data = dataclasses.field(kw_only=False)
    cube: bool = False
    size: int | None = None
    rotation: Data | None = None
    multiple_scattering: bool = False
    prefiltered: Data | None = None

    __repr__ = describe_fields

    @staticmethod
    def of(environment: Environment | Data) -> Environment:
        """Wraps a bare array as an environment with the default settings.

        Args:
            environment: An `Environment`, or a `[B?, height, width, 3]` panorama.

        Returns:
            `environment` itself if it is an `Environment`, and otherwise
            `Environment(environment)`.
        """
        return environment if isinstance(environment, Environment) else Environment(environment)

    @staticmethod
    def studio() -> Environment:
        """Makes the grey room with soft boxes that `bitraster render` uses.

        Returns:
            A cube map whose main lights face a camera on the +z axis, with multiple scattering.
        """
        return Environment(studio_cube_map(), cube=True, multiple_scattering=True)

    def replace(self, **changes: Any) -> Environment:
        """Makes an environment that differs from this one in some fields.

        Args:
            **changes: New values, by the name of their field.

        Returns:
            A new environment. With new `texels`, `cube` or `size`, it is no longer `prefiltered`.
        """
        if not changes.keys().isdisjoint(("texels", "cube", "size")):
            changes = {"prefiltered": None, **changes}
        return dataclasses.replace(self, **changes)

    def prefilter(self) -> Value:
        """Blurs the texels for every roughness, which rendering otherwise does in every call.

        For an environment that does not change, evaluate this once, and put it in `prefiltered`.

        Returns:
            The lazy `[B?, T, 3]` texels of several cube maps. Differentiable.

        Example:
            >>> studio = br.Environment.studio()
            >>> levels = studio.prefilter()
            >>> studio = studio.replace(prefiltered=br.Resident(renderer.evaluate(levels)[levels]))
        """
        node = Node("prefilter_environment", texels=self.texels, cube=self.cube, size=self.size)
        return node.output("prefiltered")
