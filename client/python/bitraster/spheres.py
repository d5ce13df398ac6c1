"""Spheres that are blended by a softmax over depth, as in Pulsar (Lassner and Zollhöfer 2021).

spheres.proto gives the formulas.
"""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from bitraster._graph.bounds import bounding_sphere
from bitraster._graph.tracing import fields_of
from bitraster._graph.values import Data, Node, Value, shape_of
from bitraster._summaries import describe_fields
from bitraster.camera import Camera
from bitraster.mesh import grey
from bitraster.tensors import Array, to_numpy


@dataclass(frozen=True, eq=False)
class Spheres:
    """A scene of N spheres, such as a point cloud. Every field is differentiable.

    Its camera needs a far plane, which `Camera.orbit` sets when it frames the spheres.

    Attributes:
        positions: `[B?, N, 3]` centres, in world units.
        radii: `[B?, N]` radii in world units, which must not be negative.
        features: `[B?, N, C]` colours or other values. By default the spheres are grey.
        opacities: `[B?, N]` values from 0 to 1. They are ones by default.
        needs_far_plane: A class constant that tells `Camera.orbit` to set a far plane.

    Example:
        >>> ball = br.Spheres(positions=[[0, 0, 0]], radii=[1], features=[[1, 0, 0]])
        >>> frame = renderer.render(ball, br.Camera.orbit(ball, height=8, width=8))
        >>> print(frame.color[0, 4, 4], frame.alpha[0, 0, 0])
        [1. 0. 0.] 0.0
    """

    positions: Data
    radii: Data
    features: Data | None = None
    opacities: Data | None = None

    needs_far_plane: ClassVar[bool] = True

    __repr__ = describe_fields

    def replace(self, **changes: Any) -> Spheres:
        """Makes a copy with some fields changed.

        Args:
            **changes: New values, by field name.

        Returns:
            The new scene, which shares the other fields' arrays.
        """
        return dataclasses.replace(self, **changes)

    def bounding_sphere(self) -> tuple[Array, float]:
        """Finds a sphere that holds all the spheres, though it may not be the smallest.

        Returns:
            Its `[3]` centre and its radius, in world units.
        """
        centre, radius = bounding_sphere(self.positions, "positions")
        return centre, radius + float(np.nan_to_num(to_numpy(self.radii)).max(initial=0))


@dataclass(frozen=True, eq=False)
class SphereImages:
    """The outputs of `render`, as lazy values. Only those that you use are computed.

    Attributes:
        color: `[B, H, W, C]` weighted mean of the spheres' features and the background.
        alpha: `[B, H, W]` share of the weight that the spheres have.
        depth: `[B, H, W]` mean depth of the hits in world units, multiplied by `alpha`.
        sphere_id: `[B, H, W, nearest]` int32 indices of the nearest spheres in order, and then -1.
        hit_count: `[B, H, W]` int32 number of spheres that each pixel blended.
        pixel_count: `[B, N]` int32 number of pixels that blended each sphere.
        left_out: `[B, H, W]` upper bound on the share of the weight that `cutoff` left out.
    """

    color: Value
    alpha: Value
    depth: Value
    sphere_id: Value
    hit_count: Value
    pixel_count: Value
    left_out: Value


def render(
    spheres: Spheres,
    camera: Camera,
    *,
    background: Data | None = None,
    gamma: float = 0.01,
    background_depth: float = 0.0,
    cutoff: float = 0.0,
    average_gradients: bool = False,
    nearest: int = 1,
) -> SphereImages:
    """Renders spheres. This is the lazy form of `Renderer.render`.

    Each pixel is a weighted mean of the background and of all the spheres that its ray hits, in
    which nearer spheres weigh more. Gradients hold the set of hits fixed. A sphere smaller than a
    pixel covers only the pixels at its centre.

    Args:
        spheres: The scene.
        camera: The B views. It needs a far plane, because a sphere's weight depends on where it
            lies between `near` and `far`.

    Keyword Args:
        background: `[C]` or `[B?, H, W, C]` colours behind the spheres, zero by default. It is
            differentiable.
        gamma: The softness of the blend, from 1e-5, where the nearest sphere hides the rest, to 1.
            It is 0.01 by default. Silhouettes have a useful gradient only if the blend is soft.
        background_depth: Where the background competes with the spheres, from 0 at the far plane,
            which is the default, to 1 at the near plane.
        cutoff: A pixel stops once the next sphere could not weigh this share of its total so far.
            It is at most 1, and the default of 0 blends every sphere. The output `left_out` bounds
            the error.
        average_gradients: Whether to divide each sphere's gradients by its pixel count, as Pulsar
            does. The results are then not true derivatives. It is off by default.
        nearest: How many spheres the output `sphere_id` lists for each pixel, from 1, which is the
            default, to 64.

    Returns:
        Every output as a lazy value, such as `color` of shape `[B, H, W, C]`.

    Example:
        >>> pair = br.Spheres(positions=[[0, 0, -1], [0, 0, 1]], radii=[0.5, 0.5])
        >>> camera = br.Camera.look_at([0, 0, 5], height=9, width=9).replace(far=10)
        >>> ids = br.spheres.render(pair, camera, nearest=3).sphere_id
        >>> print(renderer.evaluate(ids)[ids][0, 4, 4])
        [ 1  0 -1]
    """
    features = grey(*shape_of(spheres.radii)[-1:]) if spheres.features is None else spheres.features
    node = Node(
        "render_spheres",
        **fields_of(spheres) | {"features": features},
        camera=camera.settings(),
        background=background,
        gamma=gamma,
        background_depth=background_depth,
        cutoff=cutoff,
        average_gradients=average_gradients,
        nearest=nearest,
    )
    return node.outputs(SphereImages)
