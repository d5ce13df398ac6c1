"""A smooth flight past the cameras of some photographs, and a good place to look from."""

from __future__ import annotations

import numpy as np

from bitraster._fitting.views import positions_of, region_in_view, thumbnail_view
from bitraster.camera import Camera
from bitraster.tensors import Array, to_numpy

_SMOOTHING = 0.04  # As a share of the path's length.
_LONGEST_HOP = 4  # In median hops. The last few views of a tour often lie across the scene.


def _tour(places: Array) -> list[int]:
    """Visits the nearest row that is left, from the one furthest out, until that is far away."""
    order = [int(np.argmax(np.linalg.norm(places - places.mean(0), axis=1)))]
    hops: list[float] = []
    while len(order) < len(places):
        distances = np.linalg.norm(places - places[order[-1]], axis=1)
        distances[order] = np.inf
        if 2 * len(order) > len(places) > 2 and distances.min() > _LONGEST_HOP * np.median(hops):
            break
        order.append(int(np.argmin(distances)))
        hops.append(distances.min())
    return order


def flythrough(camera: Camera, frames: int, side: int) -> Camera:
    """`frames` views at an even pace, with the first view's lens and at most `side` pixels."""
    eyes, rotations = positions_of(camera), to_numpy(camera.pose)[:, :3, :3].astype(float)
    places = np.hstack([eyes / (eyes.std(0).max() or 1), rotations[:, 2]])
    order = _tour(places)
    along = np.cumsum([0, *(np.linalg.norm(np.diff(places[order], axis=0), axis=1) + 1e-9)])
    times = np.linspace(0, 1, frames)
    table = np.hstack([eyes, rotations.reshape(-1, 9)])[order]
    path = np.stack([np.interp(times * along[-1], along, column) for column in table.T], 1)
    weights = np.exp(-0.5 * np.square((times[:, None] - times) / _SMOOTHING))
    path = weights @ path / weights.sum(1, keepdims=True)
    left, _, right = np.linalg.svd(path[:, 3:].reshape(-1, 3, 3))
    turned = left @ right
    pose = np.concatenate([turned, -turned @ path[:, :3, None]], axis=2)
    return thumbnail_view(camera, side).replace(pose=pose)


def central_view(camera: Camera) -> Array:
    """The eye, the target and the up vector of the view that is most like the others."""
    eyes, rotations = positions_of(camera), to_numpy(camera.pose)[:, :3, :3].astype(float)
    best = int(np.argmax(rotations[:, 2] @ rotations[:, 2].mean(0)))
    depth = np.linalg.norm(region_in_view(camera)[0] - eyes[best]) or 1.0
    return np.stack([eyes[best], eyes[best] + depth * rotations[best, 2], -rotations[:, 1].mean(0)])
