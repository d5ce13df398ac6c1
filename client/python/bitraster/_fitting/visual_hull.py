"""Carves the visual hull of silhouettes on a grid, as the start of a signed distance field."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from bitraster._fitting.backgrounds import border_of
from bitraster._fitting.views import region_in_view
from bitraster.camera import Camera, project
from bitraster.errors import InvalidArgumentError
from bitraster.renderer import Renderer
from bitraster.tensors import Array, to_numpy

_MOST_VIEWS = 48
_LEAST_COVERAGE = 64  # Of 255. Thin parts cover only some of a pixel.
_THIN_CELLS = 2.5  # What reaches this far from the blurred hull is a thin part, and not a ridge.
_SEARCH_CELLS = 48
_SEARCH_REACH = 1.6  # In radii of the region in view, since the object may overflow some images.
_VIEWS_PER_MISTAKE = 16  # One view in this many may miss a point of the hull, as bad masks do.


class Cube(NamedTuple):
    """A grid of `cells` cells along each axis, which reaches `bound` from its centre."""

    centre: Array
    bound: float
    cells: int

    @property
    def spacing(self) -> float:
        return 2 * self.bound / self.cells

    def points(self) -> Array:
        """The `[(cells + 1)**3, 3]` vertices, in the order of `tets.grid`."""
        steps = np.indices((self.cells + 1,) * 3).reshape(3, -1).T - self.cells / 2
        return np.asarray(steps * self.spacing + self.centre, np.float32)


def cube_around_hull(renderer: Renderer, camera: Camera, masks: Array, cells: int) -> Cube:
    """A grid that holds the hull, with some room around it."""
    centre, radius = region_in_view(camera)
    search = Cube(centre, _SEARCH_REACH * radius, _SEARCH_CELLS)
    inside = search.points()[carve(renderer, camera, masks, search).ravel()].astype(float)
    low, high = inside.min(0), inside.max(0)
    reach = float((high - low).max()) / 2 + search.spacing
    return Cube((low + high) / 2, reach * (1 + 3 / cells), cells)


def carve(renderer: Renderer, camera: Camera, masks: Array, cube: Cube) -> Array:
    """Flags the grid's vertices that half of the views see, nearly all of them on the object."""
    points = cube.points()
    count = min(len(masks), _MOST_VIEWS)
    seen, missed = np.zeros((2, len(points)), np.int32)
    # A view whose border is clear shows the whole object, unless most views are close-ups.
    is_whole = border_of(masks).max(1) < 128
    is_whole &= is_whole.mean() >= 0.5
    for view in np.arange(count) * len(masks) // count:
        pixels, is_visible = _project(renderer, camera[int(view)], points)
        is_visible &= ((pixels >= 0) & (pixels < [camera.width, camera.height])).all(1)
        columns, rows = pixels[is_visible].astype(np.int32).T
        seen += is_visible | is_whole[view]
        missed += ~is_visible & is_whole[view]
        missed[is_visible] += masks[view, rows, columns] < _LEAST_COVERAGE
    inside = (2 * seen >= count) & (missed <= seen // _VIEWS_PER_MISTAKE)
    if not inside.any():
        raise InvalidArgumentError(
            "no point lies within the silhouettes of the views: the masks must be white on the "
            "object, and the cameras must match the images"
        )
    return np.asarray(inside.reshape((cube.cells + 1,) * 3))


def _project(renderer: Renderer, camera: Camera, points: Array) -> tuple[Array, Array]:
    """The `[N, 2]` pixels of some points in one view, and which points lie ahead of its lens."""
    plain = project(points, camera.replace(distortion=None))
    found = renderer.evaluate(plain.pixels, plain.depth)
    pixels, is_ahead = found[plain.pixels][0], found[plain.depth][0] > 0
    if camera.distortion is None:
        return pixels, is_ahead
    # Far from the axis a lens's polynomial overflows, or turns back and folds points into view.
    centre = to_numpy(camera.intrinsics).ravel()[2:]
    offsets = pixels - centre
    is_ahead &= (np.abs(offsets) < 2 * max(camera.height, camera.width)).all(1)
    distorted = np.zeros_like(pixels)
    if is_ahead.any():
        through_lens = project(points[is_ahead], camera).pixels
        distorted[is_ahead] = renderer.evaluate(through_lens)[through_lens][0]
    offsets[~is_ahead] = 0
    return distorted, is_ahead & (((distorted - centre - offsets / 2) * offsets).sum(1) >= 0)


def signed_distances(inside: Array) -> Array:
    """The distance in cells from a surface that runs halfway between flagged and other vertices."""
    padded = np.pad(inside, 1)  # Whatever reaches the grid's side ends there.
    distances = np.where(padded, 0.5 - _distances_to(~padded), _distances_to(padded) - 0.5)
    return np.asarray(distances[1:-1, 1:-1, 1:-1])


def smoothed(distances: Array) -> Array:
    """Blurs a field by about a cell, except around thin parts that would vanish.

    A hull has ridges where the views' cones meet. A fit wears them down to spikes, and no further.
    """
    blurred = distances
    for _ in range(6):  # Twice along each axis.
        padded = np.pad(blurred, [(1, 1), (0, 0), (0, 0)], "edge")
        blurred = ((padded[:-2] + padded[2:]) / 4 + blurred / 2).transpose(1, 2, 0)
    is_lost = (distances < 0) & (_distances_to(blurred < 0) > _THIN_CELLS)
    return np.where(_distances_to(is_lost) <= _THIN_CELLS + 1, distances, blurred)


def _distances_to(flags: Array) -> Array:
    """The exact Euclidean distance transform, one axis at a time, in integers until the root."""
    squares = np.where(flags, 0, 3 * max(flags.shape) ** 2).astype(np.int32)
    for _ in range(3):
        least = squares.copy()
        for shift in range(1, len(squares)):
            np.minimum(least[shift:], squares[:-shift] + shift * shift, out=least[shift:])
            np.minimum(least[:-shift], squares[shift:] + shift * shift, out=least[:-shift])
        squares = np.ascontiguousarray(least.transpose(1, 2, 0))
    return np.asarray(np.sqrt(squares))
