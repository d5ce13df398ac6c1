"""Volumes that are rendered by marching rays through a cube, as in Instant NGP.

`render` draws a grid of voxels in one operator. For a field of your own, such as a network, `march`
places the samples and `composite` blends the values that you compute there. Rays may have any
leading axes, written `R...`, such as `[B, H, W]`. volume.proto gives the formulas.
"""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass
from typing import Any, TypedDict

import numpy as np
from typing_extensions import Unpack

from bitraster._graph.tracing import fields_of
from bitraster._graph.values import Data, Evaluator, Node, Value, shape_of
from bitraster._keywords import descriptions_in, inherits_attributes, lists_options, reject_unknown
from bitraster._summaries import describe_fields
from bitraster.camera import Camera
from bitraster.tensors import Array


@dataclass(frozen=True, eq=False)
class Volume:
    """A grid of voxels that fills a cube around the origin, and is interpolated trilinearly.

    The outer voxels lie on the cube's faces, so there are at least 2 along each axis. The density
    and the features are differentiable.

    Attributes:
        density: `[X, Y, Z]` densities, in 1 / world units. Where the interpolated density is
            negative, it counts as 0.
        features: `[X, Y, Z, C]` colours or other values. By default the volume is grey.
        bound: The cube reaches from `-bound` to `bound` on each axis.
        occupancy: The result of `volume.occupancy`. Rays skip the cells that it marks as empty.

    Example:
        >>> fog = br.Volume(density=np.full((2, 2, 2), 0.5))
        >>> alpha = renderer.render(fog, br.Camera.look_at([0, 0, 5], height=3, width=3)).alpha
        >>> print(alpha[0, 1, 1].round(2))  # 1 - exp(-0.5 * 2)
        0.63
    """

    density: Data
    features: Data | None = None
    bound: float = 1.0
    occupancy: Data | None = None

    __repr__ = describe_fields

    def replace(self, **changes: Any) -> Volume:
        """Makes a copy with some fields changed.

        Args:
            **changes: New values, by field name.

        Returns:
            The new volume, which shares the other fields' arrays.
        """
        return dataclasses.replace(self, **changes)

    def bounding_sphere(self) -> tuple[Array, float]:
        """Finds the sphere through the cube's corners.

        Returns:
            Its `[3]` centre, which is the origin, and its radius in world units.
        """
        return np.zeros(3), math.sqrt(3) * self.bound


@dataclass(frozen=True, eq=False)
class Rays:
    """Rays in world space, whose points are `origin + t * direction`.

    Attributes:
        origins: `[R..., 3]` starting points.
        directions: `[R..., 3]` directions, of length 1 to within 1%. A ray whose direction is zero
            misses everything.
        depth_scales: `[R...]` positive factors that turn t into depth. They are ones by default.
    """

    origins: Data
    directions: Data
    depth_scales: Data | None = None

    __repr__ = describe_fields


class Stepping(TypedDict, total=False):
    """The keyword options of `render` and `march` that say where a ray's samples lie.

    Attributes:
        max_steps: The most samples on one ray, from 1 to 65536, and 1024 by default. The shortest
            step is `2 * sqrt(3) / max_steps`, whatever the cube's bound, so rays through a larger
            cube may stop early unless steps grow.
        step_growth: Steps lengthen to this share of the distance along the ray. It is 0, which is
            the default, or from 1e-6 to 1.
        jitter: A number from 0 to 1 for each ray, which moves its samples by that share of a step.
            It has the rays' leading axes, which are `[B, H, W]` for a camera. It is zero by
            default.
        seed: In place of `jitter`, draws it at random, and anew in each step of a fit. A ray's
            jitter depends on its index, and so on the order of the views.
    """

    max_steps: int
    step_growth: float
    jitter: Data | None
    seed: int | None


@inherits_attributes(Stepping)
class _RenderStepping(Stepping, total=False):
    """What `render` passes on to the marching.

    Attributes:
        occupancy: An occupancy grid to use in place of the volume's own.
    """

    occupancy: Data | None


@dataclass(frozen=True, eq=False)
class VolumeImages:
    """The outputs of `render`, as lazy values that are premultiplied by alpha.

    Attributes:
        color: `[R..., C]` blended features, over the background.
        alpha: `[R...]` opacity, which is the sum of the samples' weights.
        depth: `[R...]` weighted sum of the samples' depths, in world units.
    """

    color: Value
    alpha: Value
    depth: Value


@inherits_attributes(VolumeImages)
@dataclass(frozen=True, eq=False)
class Blended(VolumeImages):
    """The outputs of `composite`, as lazy values that are premultiplied by alpha.

    Here a sample's depth is its distance along the ray, not its camera z.

    Attributes:
        weights: `[M]` weights, one for each sample.
    """

    weights: Value


@dataclass(frozen=True, eq=False)
class Bounds:
    """The stretch of each ray that lies in a cube, as lazy values.

    For a ray that misses, both ends are the largest float32. If the cube lies before the least
    depth, `near` is greater than `far`.

    Attributes:
        near: `[R...]` distances at which the rays enter.
        far: `[R...]` distances at which they leave.
    """

    near: Value
    far: Value


@dataclass(frozen=True, eq=False)
class Samples:
    """The result of `march`, which is M samples packed by ray, and within a ray by distance.

    Rows past the last sample are zeros. `dataclasses.replace` can put an array in place of any
    value, such as one evaluated earlier.

    Attributes:
        needed: `[R...]` int32 number of samples on each ray, whatever the budget.
        served: `[R...]` int32 flags, which are 1 for the rays that fit in the budget.
        counts: `[R...]` int32, as `needed`, but 0 for a ray that is not served.
        offsets: `[R...]` int32 row of each ray's first sample.
        starts: `[R...]` distance of each ray's first point, whether or not it is occupied.
        positions: `[M, 3]` world positions. They are differentiable with respect to the rays, with
            the distances held fixed.
        directions: `[M, 3]` direction of each sample's ray, which is differentiable too.
        distances: `[M]` distances along the rays, in world units.
        steps: `[M]` step lengths, in world units.
        ray_ids: `[M]` int32 flat index of each sample's ray, and -1 past the last sample.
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


@lists_options(descriptions_in(_RenderStepping))
def render(
    volume: Volume,
    view: Camera | Rays,
    *,
    background: Data | None = None,
    min_transmittance: float = 1e-4,
    **stepping: Unpack[_RenderStepping],
) -> VolumeImages:
    """Renders a volume. This is the lazy form of `Renderer.render`, and it also takes rays.

    It marches, samples and blends in one operator that stores no samples, so it needs no budget.
    The gradients of a camera or of rays hold each sample's distance fixed.

    Args:
        volume: The scene.
        view: A camera, for which `R...` is `[B, H, W]`, or any rays.
        **stepping: Any of `Stepping`, or `occupancy`.

    Keyword Args:
        background: `[C]` or `[R..., C]` colours behind the volume, zero by default. It is
            differentiable.
        min_transmittance: A ray stops once less than this share of its light gets through. It is
            1e-4 by default.

    Returns:
        The `[R..., C]` colour and the `[R...]` alpha and depth, as lazy values.

    Raises:
        TypeError: An option is unknown.
    """
    reject_unknown(
        stepping, _RenderStepping.__optional_keys__ | {"background", "min_transmittance"}
    )
    features = volume.features
    if features is None:
        features = np.full((*shape_of(volume.density), 3), 0.8, np.float16)
    node = Node(
        "render_volume",
        density=volume.density,
        features=features,
        bound=volume.bound,
        camera=view.settings() if isinstance(view, Camera) else None,
        rays=None if isinstance(view, Camera) else fields_of(view),
        marching={"occupancy": volume.occupancy, **stepping},
        min_transmittance=min_transmittance,
        background=background,
    )
    return node.outputs(VolumeImages)


def rays(camera: Camera) -> Rays:
    """Makes the ray through each pixel's centre, differentiably with respect to the camera.

    Args:
        camera: The B views, which must not be in clip space. Its `near` and `far` are not used, so
            give those to `march`.

    Returns:
        Lazy rays with `[B, H, W, 3]` origins and directions, whose `depth_scales` turn a distance
        into camera z.
    """
    return Node("camera_rays", camera=camera.settings()).outputs(Rays)


def bounds(
    rays: Rays, *, bound: float = 1.0, near: float = 0.0, far: float | None = None
) -> Bounds:
    """Finds where each ray enters and leaves a cube around the origin.

    Args:
        rays: The rays.
        bound: The cube reaches from `-bound` to `bound` on each axis.
        near: The least depth, in world units.
        far: The greatest depth. By default there is no limit.

    Returns:
        The `[R...]` distances `near` and `far` along the rays.
    """
    cube = {"bound": bound, "near": near, "far": far}
    return Node("ray_bounds", rays=fields_of(rays), cube=cube).outputs(Bounds)


def occupancy(grid: Data, threshold: float) -> Value:
    """Packs a cascaded grid of densities into the bits that let rays skip empty space.

    Args:
        grid: `[L, G, G, G]` values by level, x, y and z. L is at most 16, and G is a power of two
            from 4 to 1024. Level l covers the cube whose bound is `2**l`, or the scene's cube if
            that is smaller.
        threshold: A cell is occupied if its value is above this.

    Returns:
        `[L, G**3 / 32]` int32 words, for `Volume.occupancy` or for `march`.
    """
    return Node("pack_occupancy", grid=grid, threshold=threshold).output("occupancy")


def occupancy_points(grid: Data, *, bound: float = 1.0, seed: int = 0) -> Value:
    """Draws a random point in each cell of an occupancy grid, anew in each step of a fit.

    Args:
        grid: The `[L, G, G, G]` grid, of which only the shape is used.
        bound: The bound of the scene's cube.
        seed: Chooses the points, together with the fit's step.

    Returns:
        `[L, G, G, G, 3]` world positions, at which to sample densities for `update_occupancy`.
    """
    levels, cells, *_ = *shape_of(grid), 0, 0
    return Node("occupancy_points", levels=levels, cells=cells, bound=bound, seed=seed).output(
        "points"
    )


def update_occupancy(grid: Data, densities: Data, decay: float = 0.95) -> Value:
    """Computes an occupancy grid's next values, which `bitraster.Update` applies during a fit.

    Args:
        grid: The `[L, G, G, G]` grid.
        densities: `[L, G, G, G]` densities, such as those at `occupancy_points`.
        decay: How much of its old value a cell keeps, from 0 to 1.

    Returns:
        `maximum(decay * grid, densities)`, which has no gradient.
    """
    return Node("update_occupancy", grid=grid, densities=densities, decay=decay).output("output")


@lists_options(descriptions_in(Stepping))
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
    """Places samples along rays through a cube, and packs them into a fixed number of rows.

    Rays are served whole and in order, up to the first that does not fit. If any is left out,
    evaluating the samples gives a `SampleBudgetWarning`, and a fit raises a `LimitError`.

    Args:
        rays: The rays, such as those from `rays`.
        occupancy: The result of `occupancy`. By default all of the cube is sampled.
        max_samples: The number of rows, M. With a `Renderer` in its place, one call is made at once
            to find how many rows all the rays need.
        bound: The cube reaches from `-bound` to `bound` on each axis.
        near: The least depth, in world units.
        far: The greatest depth. By default there is no limit.
        **stepping: Any of `Stepping`.

    Returns:
        The samples as lazy values, such as `positions` of shape `[M, 3]`.

    Raises:
        TypeError: An option is unknown.

    Example:
        >>> ray = br.Rays(origins=[[0, 0, -3]], directions=[[0, 0, 1]])
        >>> samples = br.volume.march(ray, max_samples=renderer, max_steps=8)
        >>> print(renderer.evaluate(samples.distances)[samples.distances].round(2))
        [2.   2.43 2.87 3.3  3.73]
    """
    reject_unknown(stepping, Stepping.__optional_keys__ | {"bound", "near", "far"})
    settings = {
        "rays": fields_of(rays),
        "cube": {"bound": bound, "near": near, "far": far},
        "marching": {"occupancy": occupancy, **stepping},
    }
    if isinstance(max_samples, Evaluator):
        needed = Node("march_rays", **settings).output("needed")
        max_samples = int(max_samples.evaluate(needed)[needed].sum(dtype=np.int64))
    return Node("march_rays", **settings, max_samples=max_samples).outputs(Samples)


def sample(voxels: Data, points: Data, bound: float = 1.0) -> Value:
    """Interpolates a grid of voxels trilinearly. The voxels and the points are differentiable.

    Args:
        voxels: `[X, Y, Z]` or `[X, Y, Z, C]` values, whose outer ones lie on the cube's faces.
        points: `[..., 3]` world positions. One outside the cube takes the value of the nearest
            point inside.
        bound: The cube reaches from `-bound` to `bound` on each axis.

    Returns:
        `[...]` or `[..., C]` values.
    """
    return Node("sample_voxels", voxels=voxels, points=points, bound=bound).output("values")


def composite(
    samples: Samples,
    densities: Data,
    features: Data | None = None,
    *,
    background: Data | None = None,
    min_transmittance: float = 1e-4,
) -> Blended:
    """Blends each ray's samples from front to back. Every float input is differentiable.

    A sample's weight is `T * (1 - exp(-density * step))`, where T is the transmittance up to it.

    Args:
        samples: The result of `march`.
        densities: `[M]` densities in 1 / world units, which must not be negative.
        features: `[M, C]` colours or other values. The output `color` needs them.
        background: `[C]` or `[R..., C]` colours behind the samples, zero by default.
        min_transmittance: A sample whose T is less than this has no weight and no gradient.

    Returns:
        The `[R..., C]` colour, the `[R...]` alpha and depth, and the `[M]` weights.

    Example:
        >>> ray = br.Rays(origins=[[0, 0, -3]], directions=[[0, 0, 1]])
        >>> samples = br.volume.march(ray, max_samples=1024)
        >>> alpha = br.volume.composite(samples, densities=np.full(1024, 0.5)).alpha
        >>> print(renderer.evaluate(alpha)[alpha].round(2))  # 1 - exp(-0.5 * 2)
        [0.63]
    """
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
