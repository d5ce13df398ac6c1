"""Exact distances from points to other points, edges or faces, as differentiable lazy values.

Wherever these functions take shapes, a `Mesh` stands for its faces, a `[V, 3]` array for points,
and `Primitives` for any kind. distance.proto gives the formulas.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from bitraster._graph.tracing import fields_of
from bitraster._graph.values import Data, Node, Value, shape_of
from bitraster._summaries import describe_fields
from bitraster.array._nodes import apply
from bitraster.losses import Loss
from bitraster.mesh import Mesh, concatenate, join_indices
from bitraster.tensors import to_numpy


@dataclass(frozen=True, eq=False)
class Primitives:
    """N points, edges or faces, which may be a packed batch of B separate elements.

    `distance.edges`, `distance.batch` and `distance.sample_surface` make these.

    Attributes:
        vertices: `[V, 3]` positions in world units, which are differentiable.
        indices: `[N, 2]` indices of vertices for edges, or `[N, 3]` for faces. By default each
            vertex is a point.
        first: The `[B]` index of each element's first primitive. They start at 0 and never fall. By
            default there is one element.
    """

    vertices: Data
    indices: Data | None = None
    first: Data | None = None

    __repr__ = describe_fields

    @staticmethod
    def of(shapes: Shapes) -> Primitives:
        """Converts any shapes to primitives.

        Args:
            shapes: A `Mesh`, `[V, 3]` points, or `Primitives`.

        Returns:
            The mesh's faces, the points, or the primitives as they are.
        """
        if isinstance(shapes, Mesh):
            return Primitives(shapes.vertices, shapes.faces)
        return shapes if isinstance(shapes, Primitives) else Primitives(shapes)


Shapes: TypeAlias = Primitives | Mesh | Data


@dataclass(frozen=True, eq=False)
class Nearest:
    """The result of `nearest`, as lazy values with a row for each of N queries.

    Where a query's element has no target, the id is -1 and the rest are 0.

    Attributes:
        distances: `[N]` squared distances.
        ids: `[N]` int32 indices of the nearest targets, counted from the start of the whole batch.
        closest: `[N, 3]` closest points on the edge or face of each pair, whichever side it is on.
            Between two sets of points, they are the target points.
        barycentrics: `[N, 1, 2 or 3]` weights of those points for the corners of their point, edge
            or face.
    """

    distances: Value
    ids: Value
    closest: Value
    barycentrics: Value


@dataclass(frozen=True, eq=False)
class Neighbours:
    """The result of `k_nearest`, as lazy values with a row for each of N points, nearest first.

    Where an element has fewer than K targets, the last ids are -1 and their distances 0.

    Attributes:
        distances: `[N, K]` squared distances.
        ids: `[N, K]` int32 indices of targets, counted from the start of the whole batch.
    """

    distances: Value
    ids: Value


def edges(mesh: Mesh) -> Primitives:
    """Lists a mesh's edges, each once.

    Args:
        mesh: A mesh with `[V, 3]` vertices, whose faces are an array and not a lazy value.

    Returns:
        Primitives on the mesh's own vertices, with `[N, 2]` indices in ascending order.
    """
    ends = np.sort(to_numpy(mesh.faces)[:, [[0, 1], [1, 2], [2, 0]]].reshape(-1, 2))
    return Primitives(mesh.vertices, np.unique(ends, axis=0))


def batch(elements: Sequence[Shapes]) -> Primitives:
    """Packs several sets of shapes into a batch, so that one call searches each separately.

    Args:
        elements: B sets of one kind, such as all meshes or all point clouds. Their sizes may
            differ.

    Returns:
        The packed primitives. Gradients reach each element's own vertices.
    """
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
    """Finds the nearest target to each query. One of the two sides must be points.

    The result is that of comparing every pair, and the lowest index wins a tie. Gradients hold the
    winner fixed.

    Args:
        queries: N points, edges or faces.
        targets: The points, edges or faces to search. In a batch, a query searches only the element
            with its own number.

    Returns:
        The `[N]` squared distances and ids, and the `[N, 3]` closest points.

    Example:
        >>> found = br.distance.nearest([[0.5, 0, 3]], br.shapes.cube())
        >>> results = renderer.evaluate(found.distances, found.closest)
        >>> print(results[found.distances], results[found.closest])
        [4.] [[0.5 0.  1. ]]
    """
    sides = {
        "queries": fields_of(Primitives.of(queries)),
        "targets": fields_of(Primitives.of(targets)),
    }
    return Node("nearest", **sides).outputs(Nearest)


def k_nearest(points: Shapes, targets: Shapes, k: int) -> Neighbours:
    """Finds the k nearest targets to each point.

    The result is that of comparing every pair, and lower indices come first in a tie. Gradients
    hold the winners fixed.

    Args:
        points: N points.
        targets: The points, edges or faces to search. If they are the same points, each finds
            itself too, so ask for one more and drop the first column.
        k: How many, from 1 to 32.

    Returns:
        The `[N, k]` squared distances and ids.

    Example:
        >>> cloud = [[0, 0, 0], [1, 0, 0], [3, 0, 0]]
        >>> others = br.distance.k_nearest(cloud, cloud, 3).ids[:, 1:]
        >>> print(renderer.evaluate(others)[others].tolist())
        [[1, 2], [0, 2], [1, 0]]
    """
    queries, targets_ = (fields_of(Primitives.of(x)) for x in (points, targets))
    ids = apply("k_nearest", "ids", queries=queries, targets=targets_, count=k)
    return ids.node.outputs(Neighbours)


def signed(points: Shapes, mesh: Shapes) -> Value:
    """Measures the distance from points to a closed mesh, which is negative inside it.

    The mesh need not be welded, may be inside out, and may have parts that overlap. The sign comes
    from a line through each point along x, y or z. If all three meet a hole, or faces whose corners
    go opposite ways, evaluating the result raises an error that names the point. A line that
    passes through two holes cannot be told from one that meets none, and may give a wrong sign.

    Args:
        points: N points.
        mesh: A mesh, or a batch of meshes.

    Returns:
        The lazy `[N]` distances in world units, which are not squared. They are differentiable with
        respect to both sides. On the surface, the gradient is 0.

    Example:
        >>> distances = br.distance.signed([[0.5, 0, 0], [0, 0, 3]], br.shapes.cube())
        >>> print(renderer.evaluate(distances)[distances])
        [-0.5  2. ]
    """
    queries, faces = (fields_of(Primitives.of(x)) for x in (points, mesh))
    return apply("signed_distance", "distances", queries=queries, mesh=faces)


def loss(a: Shapes, b: Shapes) -> Loss:
    """Measures how far two sets of shapes are from each other. One of them must be points.

    Between two point clouds this is the chamfer distance, and otherwise a point-to-mesh distance.

    Args:
        a: One side.
        b: The other side, with as many elements.

    Returns:
        The mean squared distance from each of `a` to the nearest of `b`, plus that from `b` to `a`.
        An element that is empty on either side costs 0.

    Example:
        >>> total = br.distance.loss([[0, 0, 0]], [[0, 0, 1], [0, 0, 3]]).total
        >>> print(renderer.evaluate(total)[total])  # 1 + (1 + 9) / 2
        6.0
    """
    return Node(
        "distance_loss", a=fields_of(Primitives.of(a)), b=fields_of(Primitives.of(b))
    ).outputs(Loss)


def sample_surface(mesh: Shapes, count: int, *, seed: int = 0) -> Primitives:
    """Draws random points on faces, uniformly by area and anew in each step of a fit.

    Args:
        mesh: A mesh or a batch of meshes, each with at least one face.
        count: How many points to draw on each element.
        seed: Chooses the points, together with the fit's step.

    Returns:
        A batch of lazy points, with `[B * count, 3]` vertices. Their gradients reach the mesh, with
        each point's face and barycentrics held fixed.
    """
    node = Node("sample_surface", mesh=fields_of(Primitives.of(mesh)), count=count, seed=seed)
    return Primitives(node.output("points"), first=node.output("first"))


def chamfer(mesh: Shapes, points: Shapes, *, samples: int, seed: int = 0) -> Loss:
    """Measures the chamfer distance between a point cloud and random samples of a mesh.

    Args:
        mesh: A mesh or a batch of meshes.
        points: `[N, 3]` points, or a batch with as many elements.
        samples: How many points to draw on each mesh, anew in each step of a fit.
        seed: Chooses the samples, together with the fit's step.

    Returns:
        The `loss` between the samples and the points.
    """
    return loss(sample_surface(mesh, samples, seed=seed), points)
