"""Turns normals and tangents by the matrices that move a mesh."""

from __future__ import annotations

from bitraster import array as xp
from bitraster._graph.values import Data, Node, Value


def turn_normals(normals: Data, matrix: Data, instanced: bool) -> Value:
    """`[B?, N, 3]` normals, turned by the matrix's cofactors, as computed normals would be."""
    x, y, z = (xp.asarray(matrix)[..., :3, k] for k in range(3))
    cross = xp.linalg.cross
    return _turn(normals, xp.stack([cross(y, z), cross(z, x), cross(x, y)], axis=-1), instanced)


def turn_tangents(tangents: Data, matrix: Data, instanced: bool) -> Value:
    """`[B?, N, 4]` tangents, which keep the signs of their bitangents."""
    tangents, linear = xp.asarray(tangents), xp.asarray(matrix)[..., :3, :3]
    along = _turn(tangents[..., :3], linear, instanced)
    signs = xp.concat([tangents[..., 3:]] * (linear.shape[-3] if instanced else 1), axis=-2)
    return xp.concat([along, xp.broadcast_to(signs, (*along.shape[:-1], 1))], axis=-1)


def _turn(vectors: Data, linear: Value, instanced: bool) -> Value:
    matrix = xp.pad(linear, [(0, 0)] * (len(linear.shape) - 1) + [(0, 1)])
    turned = Node("transform", points=vectors, matrix=matrix, instanced=instanced).output("output")
    return Node("normalize", vectors=turned).output("output")
