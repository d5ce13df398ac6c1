"""Bounding spheres, from which cameras frame a scene."""

from __future__ import annotations

from typing import Protocol

import numpy as np

from bitraster._graph.values import Data, Value, unlifted
from bitraster.errors import InvalidArgumentError
from bitraster.tensors import Array, to_numpy


class Bounded(Protocol):
    """A scene that a camera can frame."""

    def bounding_sphere(self) -> tuple[Array, float]: ...


def _finite_points(data: Data, name: str) -> Array:
    data = unlifted(data)
    if isinstance(data, Value):
        raise InvalidArgumentError(f"lazy {name} have no bounds yet: give a target and a distance")
    points = to_numpy(data, name).astype(np.float64)
    if points.shape[-1:] != (3,):
        raise InvalidArgumentError(f"{name} has shape {list(points.shape)}; expected [V, 3]")
    return np.asarray(points[np.isfinite(points).all(-1)])  # The server reports the others.


def bounding_sphere(data: Data, name: str) -> tuple[Array, float]:
    """The centre of the points' bounding box, and the distance to the farthest, or 1 if it is 0."""
    points = _finite_points(data, name)
    if len(points) == 0:
        return np.zeros(3), 1.0
    centre = (points.min(0) + points.max(0)) / 2
    return centre, float(np.sqrt(np.square(points - centre).sum(-1).max())) or 1.0


def bulk_sphere(data: Data, name: str) -> tuple[Array, float]:
    """`bounding_sphere` without the points that lie twice as far out as nine in ten of them do."""
    points = _finite_points(data, name)
    if len(points) == 0:
        return bounding_sphere(points, name)
    distances = np.sqrt(np.square(points - np.median(points, 0)).sum(-1))
    is_near = distances <= 2 * np.quantile(distances, 0.9, method="higher")
    return bounding_sphere(points[is_near], name)
