"""Distances between points and points, edges or faces. distance.proto gives the formulas."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from bitraster._graph.graph import Data, Node, Value, shape_of
from bitraster.losses import Loss
from bitraster.mesh import Mesh, concatenate, join_indices
from bitraster.tensors import to_numpy


@dataclass(frozen=True, eq=False)
class Primitives:
    """Points, edges or faces. A Mesh stands for its faces, and a bare array for points."""

    vertices: Data
    """[V, 3]."""
    indices: Data | None = None
    """[N, 2] for edges, or [N, 3] for faces."""
    first: Data | None = None
    """[B]: where each element of a packed batch starts."""

    @staticmethod
    def of(shapes: Shapes) -> Primitives:
        if isinstance(shapes, Mesh):
            return Primitives(shapes.vertices, shapes.faces)
        return shapes if isinstance(shapes, Primitives) else Primitives(shapes)


Shapes: TypeAlias = Primitives | Mesh | Data


@dataclass(frozen=True, eq=False)
class Nearest:
    """A row for each query. Where there is nothing to search, the id is -1 and the rest are 0."""

    distances: Value
    """Squared."""
    ids: Value
    closest: Value
    """The point of the edge or the face, or else the target point."""
    barycentrics: Value


def edges(mesh: Mesh) -> Primitives:
    """Each edge once, in ascending order."""
    ends = np.sort(to_numpy(mesh.faces)[:, [[0, 1], [1, 2], [2, 0]]].reshape(-1, 2))
    return Primitives(mesh.vertices, np.unique(ends, axis=0))


def batch(elements: Sequence[Shapes]) -> Primitives:
    """Packs elements of one kind. Gradients reach each one's own vertices."""
    parts = [Primitives.of(element) for element in elements]
    vertex_counts = [shape_of(part.vertices)[0] for part in parts]
    given = [part.indices for part in parts if part.indices is not None]
    counts = [shape_of(indices)[0] for indices in given] or vertex_counts
    return Primitives(
        concatenate([part.vertices for part in parts]),
        join_indices(given, vertex_counts, "indices") if given else None,
        np.cumsum([0, *counts[:-1]]),
    )


def nearest(queries: Shapes, targets: Shapes) -> Nearest:
    """For each query, the nearest target of its element. One side must hold points."""
    sides = {"queries": vars(Primitives.of(queries)), "targets": vars(Primitives.of(targets))}
    return Node("nearest", **sides).outputs(Nearest)


def loss(a: Shapes, b: Shapes) -> Loss:
    """The mean squared distance each way, added: point-to-mesh, or for two clouds the chamfer."""
    return Node("distance_loss", a=vars(Primitives.of(a)), b=vars(Primitives.of(b))).outputs(Loss)


def sample_surface(mesh: Shapes, count: int, *, seed: int = 0) -> Primitives:
    """`count` points on each element's faces, even by area, drawn anew in each step of a fit."""
    node = Node("sample_surface", mesh=vars(Primitives.of(mesh)), count=count, seed=seed)
    return Primitives(node.output("points"), first=node.output("first"))


def chamfer(mesh: Shapes, points: Shapes, *, samples: int, seed: int = 0) -> Loss:
    """The chamfer distance between `points` and samples of `mesh`."""
    return loss(sample_surface(mesh, samples, seed=seed), points)
