"""The usual recipe for fitting Gaussians to photographs, which `bitraster fit --gaussians` runs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np

from bitraster import array as xp
from bitraster import distance, gaussians, losses
from bitraster._fitting.backgrounds import is_cut_out, plain_background
from bitraster._fitting.views import per_view_arrays, positions_of, region_in_view, thumbnail_view
from bitraster._graph.values import Data, Value, shape_of
from bitraster.densification import CloneAndSplit, Densification, Mcmc
from bitraster.errors import InvalidArgumentError
from bitraster.gaussians import FIRST_HARMONIC, GaussianModel
from bitraster.photographs import Photographs
from bitraster.problem import Adam, MiniBatch, Problem, Schedule
from bitraster.renderer import Renderer
from bitraster.results import Results
from bitraster.tensors import Array, to_numpy

_RATES = {
    "rotations": 1e-3,
    "log_scales": 5e-3,
    "logit_opacities": 5e-2,
    "base_harmonics": 2.5e-3,
    "higher_harmonics": 1.25e-4,
}
# These four are shares of the scene's extent.
_MEANS_RATE, _NEAR, _SPLIT_SCALE, _MAX_SCALE = 1.6e-4, 0.01, 0.01, 0.1
_EPSILON = 1e-15
_NEIGHBOURS = 3
_RANDOM_POINTS = 100_000
_SSIM_WINDOW = 11
_PICTURE_SIDE = 256


@dataclass(frozen=True)
class GaussianFit:
    """A problem that fits Gaussians, and what is needed to read its result.

    Attributes:
        problem: What to pass to `Renderer.optimize`.
        start: The model that it starts from, whose arrays are its parameters.
        picture: A small `[1, H, W, 3]` image of the current Gaussians, for `Fit.preview`.
        near: The near plane that it renders with. Render the result with it too.
        background: The `[3]` colour to show behind the result. It is the photographs' own if that
            is plain, white if they have silhouettes, and otherwise black.
    """

    problem: Problem
    start: GaussianModel
    picture: Value
    near: float
    background: Array

    def model(self, parameters: Results) -> GaussianModel:
        """Builds the fitted model.

        Args:
            parameters: The result of `Fit.parameters`.

        Returns:
            The Gaussians, as NumPy arrays.
        """
        return GaussianModel(*(parameters[array] for array in self.start.arrays()))


def model_from_points(
    renderer: Renderer,
    points: Data,
    colors: Data,
    *,
    opacity: float = 0.5,
    size: float = 0.1,
    degree: int = 3,
) -> GaussianModel:
    """Puts a round Gaussian at each point. The defaults suit `Mcmc`.

    Args:
        renderer: Finds the points' neighbours.
        points: `[N, 3]` positions, of which at least two differ.
        colors: `[N, C]` colours from 0 to 1, or uint8.
        opacity: Between 0 and 1. For `CloneAndSplit`, 0.1 is usual.
        size: Each one's scale, as a share of the distance to its three nearest neighbours. For
            `CloneAndSplit`, 1 is usual.
        degree: That of the harmonics, from 0 to 4.

    Returns:
        A model of NumPy arrays, which has the same bits on every machine.

    Raises:
        InvalidArgumentError: The points are all in one place, or a setting is out of range.
    """
    if not (0 < opacity < 1 and size > 0 and degree in range(5)):
        raise InvalidArgumentError("opacity must lie in (0, 1), degree in [0, 4], and size above 0")
    means = to_numpy(points, "points").astype(np.float32)
    if (
        means.ndim != 2
        or len(means) != shape_of(colors, "colors")[0]
        or not (means != means[:1]).any()
    ):
        raise InvalidArgumentError("points must be [N, 3], not all in one place, with N colors")
    # Points that coincide would get no size.
    distinct, rows = np.unique(means + 0, axis=0, return_inverse=True)
    nearest = distance.k_nearest(distinct, distinct, min(_NEIGHBOURS + 1, len(distinct)))
    lazy = (
        xp.log(size * xp.sqrt(nearest.distances[:, 1:].mean(axis=1))),
        xp.log(opacity / (1 - xp.asarray(opacity))),
        (xp.asarray(colors) - 0.5) / FIRST_HARMONIC,
    )
    log_scales, logit, base = map(renderer.evaluate(*lazy).__getitem__, lazy)
    count, higher = len(means), (degree + 1) ** 2 - 1
    return GaussianModel(
        means,
        1 - np.random.default_rng(0).random((count, 4), np.float32),
        log_scales[rows.ravel(), None].repeat(3, 1),
        np.full(count, logit, np.float32),
        np.array(base[:, None]),
        np.zeros((count, higher, base.shape[1]), np.float32) if higher else None,
    )


def fit_gaussians(
    renderer: Renderer,
    photos: Photographs,
    *,
    steps: int,
    strategy: Literal["mcmc", "clone_and_split"] = "mcmc",
    max_count: int = 1_000_000,
    start: GaussianModel | None = None,
    extent: float | None = None,
    antialiased: bool = False,
    seed: int = 0,
    batch_size: int = 1,
) -> GaussianFit:
    """Describes a fit of Gaussians to photographs.

    The loss is 0.8 of the mean absolute error and 0.2 of `losses.ssim`. The learning rates are
    those of gsplat's trainer. Photographs with an alpha get a random background in each step, so
    that empty space stays empty. If their masks cover most of the border, they only hide pixels.
    A plain background is drawn as one, and not made of Gaussians.

    Args:
        renderer: Computes the start.
        photos: The views to fit, each at least 11 pixels on a side.
        steps: How many steps the schedules are for. 7000 give a good result, and 30000 a fine one.
        strategy: `Mcmc` or `CloneAndSplit`.
        max_count: The most Gaussians that there may be.
        start: The first Gaussians. By default there is one at each of the photographs' points. If
            they have none, 100,000 lie at random, or a third of `max_count` if that is fewer.
        extent: The scene's size, in world units, which scales the settings that are lengths. By
            default it comes from the cameras' positions.
        antialiased: As in `gaussians.render`.
        seed: Chooses the start, the order of the views and the densification's random numbers.
        batch_size: How many views each step sees. Several devices or ranks can share only these.

    Returns:
        The problem, and the means to read its result.

    Raises:
        InvalidArgumentError: A setting is out of range, or the photographs are too small.
    """
    _check(photos, strategy, start, steps, max_count)
    if not 1 <= batch_size <= len(photos):
        raise InvalidArgumentError(f"batch_size must lie between 1 and the {len(photos)} views")
    camera = photos.camera
    is_mcmc = strategy == "mcmc"
    centre, distance_to_it, spread = _layout(photos)
    extent = extent or max(distance_to_it, spread) or 1.0
    plain = plain_background(photos.color) if photos.alpha is None else None
    background = np.full(3, float(is_cut_out(photos))) if plain is None else plain / 255
    if start is None:
        is_object = plain is not None or is_cut_out(photos)
        reach = region_in_view(photos.camera)[1] if is_object else distance_to_it or 1.0
        points, colors = _first_points(photos, centre, reach, max_count, seed)
        opacity, size = (0.5, 0.1) if is_mcmc else (0.1, 1.0)
        start = model_from_points(renderer, points, colors, opacity=opacity, size=size)

    scene, camera = start.activated(), camera.replace(near=_NEAR * extent)
    images = gaussians.render(
        scene,
        camera,
        background=None if plain is None else background,
        antialiased=antialiased,
        steps_per_degree=min(1000, 1 + steps // 7),
        screen_offsets=None if is_mcmc else np.zeros((1, shape_of(start.means)[0], 2), np.float32),
    )
    image, target = _comparable(images, photos, seed)
    terms = {"l1": losses.l1(image, target).total, "ssim": losses.ssim(image, target).total}
    weights = {"l1": 0.8, "ssim": 0.2}
    first, every = min(500, steps // 10), min(100, 1 + steps // 50)
    densification: Densification
    if is_mcmc:
        terms |= {"opacity": xp.mean(scene.opacities), "scale": xp.mean(scene.scales)}
        weights |= {"opacity": 0.01, "scale": 0.01 / extent}
        densification = Mcmc(
            start,
            start=first,
            stop=max(steps * 5 // 6, 1),
            every=every,
            max_count=max_count,
            seed=seed,
            extent=extent,
        )
    else:
        densification = CloneAndSplit(
            start,
            start=first,
            stop=max(steps // 2, 1),
            every=every,
            max_count=max_count,
            seed=seed,
            images=images,
            split_scale=_SPLIT_SCALE * extent,
            max_scale=_MAX_SCALE * extent,
        )

    decay = Schedule(decay_steps=steps, final_factor=0.01)
    parameters = [Adam(start.means, _MEANS_RATE * extent, schedule=decay, epsilon=_EPSILON)]
    parameters += [
        Adam(tensor, rate, epsilon=_EPSILON)
        for name, rate in _RATES.items()
        if (tensor := getattr(start, name)) is not None
    ]
    pixels = [x for x in (photos.color, photos.alpha) if x is not None]
    small = thumbnail_view(camera, _PICTURE_SIDE)
    picture = gaussians.render(scene, small, background=background, antialiased=antialiased).color
    problem = Problem(
        terms,
        parameters,
        weights=weights,
        batch=MiniBatch([*per_view_arrays(camera), *pixels], batch_size, seed, keep_bytes=True),
        previews=[picture],
        densification=densification,
    )
    return GaussianFit(problem, start, picture, camera.near, background)


def _check(photos: Photographs, strategy: str, start: object, steps: int, max_count: int) -> None:
    if strategy not in ("mcmc", "clone_and_split"):
        raise InvalidArgumentError(f'strategy is "mcmc" or "clone_and_split", not {strategy!r}')
    if not isinstance(start, GaussianModel | None):
        raise InvalidArgumentError(f"start must be a GaussianModel, not {type(start).__name__}")
    if steps < 1 or max_count < 2:
        raise InvalidArgumentError("steps must be at least 1, and max_count at least 2")
    camera = photos.camera
    if any(isinstance(x, Value) for x in vars(camera).values()) or to_numpy(camera.pose).ndim != 3:
        raise InvalidArgumentError("the camera must hold arrays, with a pose for each view")
    if photos.color.shape != (expected := (len(camera), camera.height, camera.width, 3)):
        raise InvalidArgumentError(
            f"color has shape {list(photos.color.shape)}, but the camera needs {list(expected)}"
        )
    if photos.color.dtype != np.uint8:
        raise InvalidArgumentError(f"color must hold uint8, not {photos.color.dtype}")
    if min(camera.height, camera.width) < _SSIM_WINDOW:
        raise InvalidArgumentError(
            f"the images are {camera.width} by {camera.height}, but need at least {_SSIM_WINDOW} "
            "pixels on each side"
        )


def _layout(photos: Photographs) -> tuple[Array, float, float]:
    """The scene's centre, the cameras' median distance from it, and how far they spread."""
    eyes = positions_of(photos.camera)
    centre = (
        region_in_view(photos.camera)[0] if photos.points is None else np.median(photos.points, 0)
    )
    away, apart = (np.sqrt(np.square(eyes - point).sum(1)) for point in (centre, eyes.mean(0)))
    # Rounded, so that the problem is the same on every machine.
    return centre, float(f"{np.median(away):.3g}"), float(f"{1.1 * apart.max():.3g}")


def _first_points(
    photos: Photographs, centre: Array, reach: float, max_count: int, seed: int
) -> tuple[Array, Array]:
    random = np.random.default_rng(seed)
    if photos.points is None or len(photos.points) <= _NEIGHBOURS:
        count = max(min(_RANDOM_POINTS, max_count // 3), 2)
        return centre + reach * (2 * random.random((count, 3)) - 1), random.random((count, 3))
    rows = np.sort(np.argsort(random.random(len(photos.points)), kind="stable")[:max_count])
    grey = np.full((len(rows), 3), 0.5)
    return photos.points[rows], grey if photos.point_colors is None else photos.point_colors[rows]


def _comparable(
    images: gaussians.GaussianImages, photos: Photographs, seed: int
) -> tuple[Data, Data]:
    """The render and the photographs, with the same background or the same mask."""
    if photos.alpha is None:
        return images.color, photos.color
    coverage = xp.asarray(photos.alpha)[..., None]
    if not is_cut_out(photos):
        return images.color * coverage, photos.color
    behind = xp.uniform((3,), seed=seed)
    image = images.color + (1 - images.alpha[..., None]) * behind
    return image, (1 - coverage) * behind + photos.color
