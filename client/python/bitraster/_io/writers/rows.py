"""Attributes as checked arrays, and the splitting of vertices where their corners disagree."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bitraster._mesh_arrays import distinct_rows
from bitraster.tensors import Array


@dataclass(frozen=True, eq=False)
class Rows:
    """An attribute of any layout: `[N, C]` values, and the `[F, 3]` row of each face's corners."""

    values: Array
    indices: Array

    @staticmethod
    def of_corners(corners: Array) -> Rows:
        values = corners.reshape(-1, corners.shape[-1])
        return Rows(values, np.arange(len(values)).reshape(-1, 3))

    @staticmethod
    def of_faces(values: Array) -> Rows:
        return Rows(values, np.broadcast_to(np.arange(len(values))[:, None], (len(values), 3)))

    def corners(self) -> Array:
        """The `[F, 3, C]` values at each face's corners."""
        corners: Array = self.values[self.indices]
        return corners

    def with_values(self, values: Array) -> Rows:
        return Rows(values, self.indices)

    def is_per_vertex(self, faces: Array, vertex_count: int) -> bool:
        return len(self.values) == vertex_count and np.array_equal(self.indices, faces)

    def is_per_face(self) -> bool:
        return bool((self.indices == self.indices[:, :1]).all())


def split_vertices(
    vertices: Array, faces: Array, attributes: Sequence[Rows]
) -> tuple[Array, Array, list[Array]]:
    """Gives each attribute one row for each vertex, for formats that have a single index.

    Every vertex keeps its number, with the values of its first corner. A vertex whose other corners
    have other values gets copies, which follow all the original vertices.

    Returns:
        The new vertices, the new faces, and each attribute's values.
    """
    count = len(vertices)
    apart = [rows for rows in attributes if not rows.is_per_vertex(faces, count)]
    if not apart:
        return vertices, faces, [rows.values for rows in attributes]

    corner_vertex = faces.ravel()
    corner_values = np.hstack([rows.values[rows.indices.ravel()] for rows in apart])
    first_corner = np.zeros(count, np.int64)  # An unused vertex takes the values of corner 0.
    used, firsts = np.unique(corner_vertex, return_index=True)
    first_corner[used] = firsts
    moved = np.flatnonzero((corner_values != corner_values[first_corner[corner_vertex]]).any(1))

    new_faces, copies = corner_vertex.copy(), moved
    if len(moved):
        firsts, numbers = distinct_rows(
            np.column_stack([corner_vertex[moved], corner_values[moved]])
        )
        new_faces[moved], copies = count + numbers, moved[firsts]
    source_vertex = np.concatenate([np.arange(count), corner_vertex[copies]])
    source_corner = np.concatenate([first_corner, copies])
    values = [
        rows.values[rows.indices.ravel()[source_corner] if rows in apart else source_vertex]
        for rows in attributes
    ]
    return vertices[source_vertex], new_faces.reshape(-1, 3), values


def unit_vectors(vectors: Array) -> Array:
    """Float32 vectors of unit length. Those that are so keep their bits, and zero becomes +z."""
    lengths = np.sqrt(np.square(vectors, dtype=np.float64).sum(-1, keepdims=True))
    scaled = vectors / np.where((lengths == 0) | (np.abs(lengths - 1) < 1e-6), 1, lengths)
    return np.where(lengths == 0, [0, 0, 1], scaled).astype(np.float32)
