"""Spheres, blended by a softmax over depth. spheres.proto gives the formulas."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from bitraster._graph.bounds import bounding_sphere
from bitraster._graph.graph import Data, Node, Value, shape_of
from bitraster.camera import Camera
from bitraster.mesh import grey
from bitraster.tensors import Array, to_numpy


@dataclass(frozen=True, eq=False)
class Spheres:
    positions: Data
    """[B?, N, 3]."""
    radii: Data
    """[B?, N]."""
    features: Data | None = None
    """[B?, N, C]: colours, or anything else. Grey by default."""
    opacities: Data | None = None
    """[B?, N], from 0 to 1. Ones by default."""

    needs_far_plane: ClassVar[bool] = True

    def replace(self, **changes: Any) -> Spheres:
        return dataclasses.replace(self, **changes)

    def bounding_sphere(self) -> tuple[Array, float]:
        centre, radius = bounding_sphere(self.positions, "positions")
        return centre, radius + float(np.nan_to_num(to_numpy(self.radii)).max(initial=0))


@dataclass(frozen=True, eq=False)
class SphereImages:
    """Every output of the renderer. Only those that are used get computed."""

    color: Value
    alpha: Value
    depth: Value
    """Times alpha."""
    sphere_id: Value
    """[B, H, W, nearest]: the nearest hits in order, and then -1."""
    hit_count: Value
    pixel_count: Value
    """[B, N]."""
    left_out: Value
    """At most this share of each pixel's weight was left out by `cutoff`."""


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
    """The camera needs a far plane.

    `gamma` runs from 1e-5, where the nearest sphere hides the rest, to 1. With `cutoff`, a pixel
    stops once the next sphere could not weigh that share of its total. `average_gradients` divides
    each sphere's gradients by its pixel count, as Pulsar does; they are then no derivatives.
    """
    features = grey(*shape_of(spheres.radii)[-1:]) if spheres.features is None else spheres.features
    node = Node(
        "render_spheres",
        **vars(spheres) | {"features": features},
        camera=camera.settings(),
        background=background,
        gamma=gamma,
        background_depth=background_depth,
        cutoff=cutoff,
        average_gradients=average_gradients,
        nearest=nearest,
    )
    return node.outputs(SphereImages)
