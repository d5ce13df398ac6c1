"""Rotation matrices from the forms that suit fitting, as differentiable lazy values."""

from __future__ import annotations

import numpy as np

from bitraster import array as xp
from bitraster._graph.values import Data, Value, shape_of
from bitraster.errors import InvalidArgumentError

# A vector times these is its cross-product matrix, row by row.
_CROSS_PRODUCT = np.cross(np.eye(3), np.eye(3)[:, None]).reshape(3, 9)
_IDENTITY = np.eye(3)
_LAST_CORNER = np.diag([0.0, 0, 0, 1])


def _ending_in(shape: tuple[int, ...], data: Data, name: str) -> Value:
    if shape_of(data, name)[-len(shape) :] != shape:
        expected = ", ".join(map(str, shape))
        raise InvalidArgumentError(
            f"{name} has shape {list(shape_of(data))}; expected [..., {expected}]"
        )
    return xp.asarray(data)


def from_axis_angle(vectors: Data) -> Value:
    """Turns rotation vectors into matrices, by Rodrigues's formula. It is smooth at zero.

    Args:
        vectors: `[..., 3]` axes, each as long as its angle in radians. They follow the right-hand
            rule, as OpenCV's and SciPy's do.

    Returns:
        `[..., 3, 3]` matrices, which multiply column vectors.

    Example:
        >>> turned = br.rotations.from_axis_angle([0, 0, np.pi / 2]) @ [1, 0, 0]
        >>> print(renderer.evaluate(turned)[turned].round(6) + 0)
        [0. 1. 0.]
    """
    vectors = _ending_in((3,), vectors, "vectors")
    cross = (vectors @ _CROSS_PRODUCT).reshape(*vectors.shape, 3)
    # Below this floor, sin(x) / x rounds to 1.
    half = xp.sqrt(xp.maximum(xp.vecdot(vectors, vectors)[..., None, None], 1e-12)) / 2
    ratio = xp.sin(half) / half
    return _IDENTITY + ratio * xp.cos(half) * cross + ratio * ratio / 2 * (cross @ cross)


def from_6d(vectors: Data) -> Value:
    """Turns two free vectors into a rotation (Zhou et al. 2019), which has no jumps at any angle.

    Args:
        vectors: `[..., 6]` numbers: the first two rows of the matrix, as in PyTorch3D. They are
            made orthogonal and of unit length, so they must not be parallel. `[1, 0, 0, 0, 1, 0]`
            is no rotation.

    Returns:
        `[..., 3, 3]` matrices, which multiply column vectors.
    """
    vectors = _ending_in((6,), vectors, "vectors")
    first, second = vectors[..., :3], vectors[..., 3:]
    first = first / xp.linalg.vector_norm(first, axis=-1, keepdims=True)
    second = second - xp.vecdot(first, second)[..., None] * first
    second = second / xp.linalg.vector_norm(second, axis=-1, keepdims=True)
    return xp.stack([first, second, xp.linalg.cross(first, second)], axis=-2)


def rigid(rotations: Data, translations: Data | None = None) -> Value:
    """Makes the matrices that rotate and then translate, as for `Mesh.transformed` or a pose.

    Args:
        rotations: `[..., 3, 3]` matrices.
        translations: `[..., 3]` vectors, whose leading axes are broadcast with those. Zero by
            default.

    Returns:
        `[..., 4, 4]` matrices.
    """
    rotations = _ending_in((3, 3), rotations, "rotations")
    matrices = xp.pad(rotations, [(0, 0)] * (rotations.ndim - 2) + [(0, 1), (0, 1)]) + _LAST_CORNER
    if translations is None:
        return matrices
    column = _ending_in((3,), translations, "translations")[..., None]
    return matrices + xp.pad(column, [(0, 0)] * (column.ndim - 2) + [(0, 1), (3, 0)])
