"""The built-in environment. It takes only exact arithmetic, so every machine gets the same bits."""

from __future__ import annotations

import functools

import numpy as np

from bitraster.tensors import Array

_SIDE = 128
_FLOOR, _HORIZON, _CEILING = np.array([[0.2, 0.19, 0.18], [0.42, 0.42, 0.43], [0.44, 0.45, 0.48]])
# Each has a direction, half its width and half its height at a distance of 1, and a radiance.
_SOFT_BOXES = (
    ((-0.65, 0.6, 0.7), 0.3, 0.24, (6.0, 5.8, 5.4)),
    ((0.95, 0.15, 0.4), 0.13, 0.5, (3.0, 3.2, 3.6)),
    ((0.1, 1.0, -0.35), 0.5, 0.16, (2.2, 2.2, 2.2)),
    ((-0.8, 0.25, -0.75), 0.12, 0.42, (4.0, 4.0, 4.2)),
)
_EDGE = 0.05  # The width of a box's fading border.


def _dot(a: Array, b: Array) -> Array:
    return np.asarray(a[..., 0] * b[..., 0] + a[..., 1] * b[..., 1] + a[..., 2] * b[..., 2])


def _unit(vectors: Array) -> Array:
    return np.asarray(vectors / np.sqrt(_dot(vectors, vectors))[..., None])


def _smoothstep(x: Array) -> Array:
    x = x.clip(0, 1)
    return np.asarray(x * x * (3 - 2 * x))[..., None]


def cube_directions(side: int) -> Array:
    """The `[6, side, side, 3]` unit directions of a cube map's texels."""
    u, v = np.meshgrid(*[(2 * np.arange(side) + 1) / side - 1] * 2)
    one = np.ones_like(u)
    sides = (one, -v, -u), (-one, -v, u), (u, one, v), (u, -one, -v), (u, -v, one), (-u, -v, -one)
    return _unit(np.moveaxis(np.array(sides), 1, -1))


@functools.cache
def _radiance() -> Array:
    directions = cube_directions(_SIDE)
    height = directions[..., 1]
    light = _FLOOR + (_HORIZON - _FLOOR) * _smoothstep(height * 5 + 0.7)
    light += (_CEILING - _HORIZON) * _smoothstep(height)
    for middle, half_width, half_height, radiance in _SOFT_BOXES:
        forward = _unit(np.array(middle))
        right = _unit(np.array([forward[2], 0, -forward[0]]))
        distance = np.maximum(_dot(directions, forward), 1e-3)
        x, y = (
            np.abs(_dot(directions, axis)) / distance for axis in (right, np.cross(forward, right))
        )
        light += (
            radiance
            * _smoothstep((half_width - x) / _EDGE)
            * _smoothstep((half_height - y) / _EDGE)
        )
    return np.asarray(light, np.float32)


def studio_cube_map() -> Array:
    return _radiance().copy()
