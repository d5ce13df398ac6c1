"""Rays marched through a cube. volume.proto gives the formulas."""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass
from typing import Any, TypedDict, Unpack

import numpy as np

from bitraster._graph.graph import Data, Evaluator, Node, Value, shape_of
from bitraster.camera import Camera
from bitraster.tensors import Array


@dataclass(frozen=True, eq=False)
class Volume:
    """Voxels that fill the cube from -bound to bound, with the outer ones on its faces."""

    density: Data
    """[X, Y, Z], in 1 / world units. Below 0 it counts as 0."""
    features: Data | None = None
    """[X, Y, Z, C]: colours, or anything else. Grey by default."""
    bound: float = 1.0
    occupancy: Data | None = None
    """From `occupancy`. Rays skip the cells that it marks as empty."""

    def replace(self, **changes: Any) -> Volume:
        return dataclasses.replace(self, **changes)

    def bounding_sphere(self) -> tuple[Array, float]:
        return np.zeros(3), math.sqrt(3) * self.bound


@dataclass(frozen=True, eq=False)
class Rays:
    origins: Data
    """[..., 3]."""
    directions: Data
    """[..., 3], of length 1. A zero one misses everything."""
    depth_scales: Data | None = None
    """[...]: depth for each unit of distance. Ones by default."""


class Stepping(TypedDict, total=False):
    """Where a ray's samples lie."""

    max_steps: int
    """Steps across the diagonal of a cube of bound 1, and samples on one ray. 1024 by default."""
    step_growth: float
    """Steps grow to this share of the distance."""
    jitter: Data | None
    """[...], from 0 to 1: moves each ray's samples by that share of a step."""
    seed: int | None
    """Draws the jitter, anew in each step of a fit."""


@dataclass(frozen=True, eq=False)
class VolumeImages:
    """Premultiplied by alpha."""

    color: Value
    alpha: Value
    depth: Value


@dataclass(frozen=True, eq=False)
class Blended(VolumeImages):
    weights: Value


@dataclass(frozen=True, eq=False)
class Bounds:
    near: Value
    far: Value


@dataclass(frozen=True, eq=False)
class Samples:
    """The first five have an element for each ray, and the rest a row for each sample.

    `dataclasses.replace` can put an array in place of any value, such as one evaluated earlier.
    """

    needed: Value
    served: Value
    counts: Value
    offsets: Value
    starts: Value
    positions: Value
    directions: Value
    distances: Value
    steps: Value
    ray_ids: Value


def render(
    volume: Volume,
    view: Camera | Rays,
    *,
    background: Data | None = None,
    min_transmittance: float = 1e-4,
    **stepping: Unpack[Stepping],
) -> VolumeImages:
    """Marches, samples and blends in one operator, which stores no sample."""
    features = volume.features
    if features is None:
        features = np.full((*shape_of(volume.density), 3), 0.8, np.float16)
    node = Node(
        "render_volume",
        density=volume.density,
        features=features,
        bound=volume.bound,
        camera=view.settings() if isinstance(view, Camera) else None,
        rays=None if isinstance(view, Camera) else vars(view),
        marching={"occupancy": volume.occupancy, **stepping},
        min_transmittance=min_transmittance,
        background=background,
    )
    return node.outputs(VolumeImages)


def rays(camera: Camera) -> Rays:
    """Through each pixel's centre, [B, H, W, 3]."""
    return Node("camera_rays", camera=camera.settings()).outputs(Rays)


def bounds(
    rays: Rays, *, bound: float = 1.0, near: float = 0.0, far: float | None = None
) -> Bounds:
    """Where each ray enters and leaves the cube. Both are the largest float32 for a miss."""
    cube = {"bound": bound, "near": near, "far": far}
    return Node("ray_bounds", rays=vars(rays), cube=cube).outputs(Bounds)


def occupancy(grid: Data, threshold: float) -> Value:
    """Marks the cells of `grid`, [levels, G, G, G], that lie above `threshold`."""
    return Node("pack_occupancy", grid=grid, threshold=threshold).output("occupancy")


def occupancy_points(grid: Data, *, bound: float = 1.0, seed: int = 0) -> Value:
    """A random point in each cell of `grid`, drawn anew in each step of a fit."""
    levels, cells, *_ = *shape_of(grid), 0, 0
    return Node("occupancy_points", levels=levels, cells=cells, bound=bound, seed=seed).output(
        "points"
    )


def update_occupancy(grid: Data, densities: Data, decay: float = 0.95) -> Value:
    """The larger of the decayed grid and the densities at its points. See `bitraster.Update`."""
    return Node("update_occupancy", grid=grid, densities=densities, decay=decay).output("output")


def march(
    rays: Rays,
    occupancy: Data | None = None,
    *,
    max_samples: int | Evaluator,
    bound: float = 1.0,
    near: float = 0.0,
    far: float | None = None,
    **stepping: Unpack[Stepping],
) -> Samples:
    """Samples packed by ray, in `max_samples` rows. Rays that do not fit are not `served`.

    With a renderer in place of that number, it is asked how many rows all the rays need.
    """
    settings = {
        "rays": vars(rays),
        "cube": {"bound": bound, "near": near, "far": far},
        "marching": {"occupancy": occupancy, **stepping},
    }
    if isinstance(max_samples, Evaluator):
        needed = Node("march_rays", **settings).output("needed")
        max_samples = int(max_samples.evaluate(needed)[needed].sum(dtype=np.int64))
    return Node("march_rays", **settings, max_samples=max_samples).outputs(Samples)


def sample(voxels: Data, points: Data, bound: float = 1.0) -> Value:
    """Interpolates [X, Y, Z] or [X, Y, Z, C] voxels at [..., 3] points."""
    return Node("sample_voxels", voxels=voxels, points=points, bound=bound).output("values")


def composite(
    samples: Samples,
    densities: Data,
    features: Data | None = None,
    *,
    background: Data | None = None,
    min_transmittance: float = 1e-4,
) -> Blended:
    """Blends [M] densities and [M, C] features. The depth is the weighted sum of the distances."""
    node = Node(
        "composite_samples",
        counts=samples.counts,
        offsets=samples.offsets,
        steps=samples.steps,
        distances=samples.distances,
        densities=densities,
        features=features,
        background=background,
        min_transmittance=min_transmittance,
    )
    return node.outputs(Blended)
