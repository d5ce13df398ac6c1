"""A signed distance field on tetrahedra. tets.proto gives the formulas."""

from __future__ import annotations

import dataclasses
import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from bitraster._graph.bounds import bounding_sphere
from bitraster._graph.graph import Data, Evaluator, Node, Value, shape_of
from bitraster.camera import Camera
from bitraster.errors import InvalidArgumentError
from bitraster.losses import Loss
from bitraster.mesh import Mesh, grey
from bitraster.tensors import Array


@dataclass(frozen=True, eq=False)
class Tets:
    """A field that is negative inside, and linear within each tetrahedron."""

    vertices: Data
    """[B?, V, 3]."""
    tets: Data
    """[N, 4], in either orientation."""
    sdf: Data
    """[B?, V]."""
    features: Data | None = None
    """[B?, N, C]: colours, or anything else. Grey by default."""
    sharpness: Data = 20.0
    """The surface is about 10 / sharpness thick. `bitraster.ramp` raises it during a fit."""
    alpha_threshold: float = 1 / 255

    def replace(self, **changes: Any) -> Tets:
        return dataclasses.replace(self, **changes)

    def bounding_sphere(self) -> tuple[Array, float]:
        return bounding_sphere(self.vertices, "vertices")


@dataclass(frozen=True, eq=False)
class TetImages:
    """Every output of the renderer, premultiplied by alpha."""

    color: Value
    alpha: Value
    depth: Value
    normal: Value
    hit_count: Value


def grid(cells: int, bound: float = 1.0) -> tuple[Array, Array]:
    """The vertices and tetrahedra of a cube from -bound to bound, six to each of cells^3."""
    if cells < 1:
        raise InvalidArgumentError("cells must be positive")
    side = cells + 1
    vertices = (np.indices((side,) * 3).reshape(3, -1).T * 2 - cells) * (bound / cells)
    lowest = np.flatnonzero((np.indices((side,) * 3) < cells).all(0))
    # Each walks along the three axes, in one of their orders, to the opposite corner.
    walks = [(0, a, a + b, a + b + c) for a, b, c in itertools.permutations((side * side, side, 1))]
    tets = lowest.astype(np.int32)[:, None, None] + np.array(walks, np.int32)
    return vertices.astype(np.float32), tets.reshape(-1, 4)


def _grid(field: Tets) -> dict[str, Any]:
    return {"vertices": field.vertices, "tets": field.tets, "sdf": field.sdf}


def _opacity(field: Tets) -> dict[str, Any]:
    return {"sharpness": field.sharpness, "alpha_threshold": field.alpha_threshold}


def render(field: Tets, camera: Camera, *, background: Data | None = None) -> TetImages:
    """Blends each pixel's tetrahedra in exact order of depth."""
    features = grey(*shape_of(field.tets)[:1]) if field.features is None else field.features
    node = Node(
        "render_tets",
        grid=_grid(field),
        opacity=_opacity(field),
        features=features,
        camera=camera.settings(),
        background=background,
    )
    return node.outputs(TetImages)


def visible(field: Tets) -> Value:
    """[B?, N]: 1 for each tetrahedron that a ray could see, and 0 for the rest."""
    return Node("filter_tets", grid=_grid(field), opacity=_opacity(field)).output("kept")


def gradients(field: Tets) -> Value:
    """[B?, N, 3]: the field's gradient in each tetrahedron."""
    return Node("tet_gradients", grid=_grid(field)).output("gradients")


def eikonal(field: Tets) -> Loss:
    """The mean squared difference of the gradients' lengths from 1."""
    return Node("eikonal_loss", grid=_grid(field)).outputs(Loss)


def normal_consistency(field: Tets) -> Loss:
    """The mean of 1 - the cosine between a tetrahedron's normal and those of its corners."""
    return Node("tet_normal_loss", grid=_grid(field)).outputs(Loss)


def surface(
    field: Tets, *, max_vertices: int, max_faces: int, attributes: Data | None = None
) -> Mesh:
    """Marching tetrahedra, as a lazy mesh to render or to regularise. It is differentiable.

    Spare rows are zeros, and draw nothing. `attributes`, [V, C], are carried onto it.
    """
    node = Node(
        "march_tets",
        grid=_grid(field),
        attributes=attributes,
        max_vertices=max_vertices,
        max_faces=max_faces,
    )
    return Mesh(
        node.output("mesh_vertices", shape=(max_vertices, 3)),
        node.output("mesh_faces", shape=(max_faces, 3)),
        None if attributes is None else node.output("mesh_attributes"),
    )


def extract_mesh(renderer: Evaluator, field: Tets, attributes: Data | None = None) -> Mesh:
    """The same surface as arrays, without spare rows."""
    counts = Node("march_tets", grid=_grid(field)).output("counts")
    vertex_count, face_count = renderer.evaluate(counts)[counts].tolist()
    mesh = surface(field, max_vertices=vertex_count, max_faces=face_count, attributes=attributes)
    values = {name: value for name, value in vars(mesh).items() if isinstance(value, Value)}
    found = renderer.evaluate(*values.values())
    return mesh.replace(**{name: found[value] for name, value in values.items()})
