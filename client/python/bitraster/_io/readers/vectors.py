"""Vector and matrix arithmetic, term by term, since BLAS rounds differently on each machine.

Leading axes broadcast.
"""

from __future__ import annotations

import numpy as np

from bitraster.tensors import Array


def dot(a: Array, b: Array) -> Array:
    return np.asarray(sum(a[..., k] * b[..., k] for k in range(a.shape[-1])))


def unit(vectors: Array) -> Array:
    """The vectors at length 1, and zeros for those that have no direction."""
    length = np.sqrt(dot(vectors, vectors))[..., None]
    return np.where((length > 0) & np.isfinite(length), vectors / length, 0)


def product(a: Array, b: Array) -> Array:
    return np.asarray(sum(a[..., :, k, None] * b[..., None, k, :] for k in range(a.shape[-1])))


def move_points(matrix: Array, points: Array) -> Array:
    terms = (points[..., k, None] * matrix[..., :3, k] for k in range(3))
    return np.asarray(sum(terms, matrix[..., :3, 3]))


def move_vectors(matrix: Array, vectors: Array) -> Array:
    return np.asarray(sum(vectors[..., k, None] * matrix[..., :3, k] for k in range(3)))


def determinant(matrix: Array) -> Array:
    """That of the upper left 3 by 3."""
    return dot(matrix[..., 0, :3], np.cross(matrix[..., 1, :3], matrix[..., 2, :3]))


def normal_matrix(matrix: Array) -> Array:
    """The inverse transpose of the upper left 3 by 3, times a positive number."""
    cofactors = np.cross(matrix[..., [1, 2, 0], :3], matrix[..., [2, 0, 1], :3])
    return np.where(determinant(matrix)[..., None, None] < 0, -cofactors, cofactors)


def face_normals(points: Array, faces: Array) -> Array:
    """Each triangle's normal, as long as twice its area."""
    a, b, c = (points[faces[:, k]].astype(np.float64) for k in range(3))
    return np.cross(b - a, c - a)
