"""Signed distance fields on tetrahedra, rendered as in TeT-Splatting (Gu et al. 2024).

tets.proto gives the formulas.
"""

from __future__ import annotations

import dataclasses
import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from bitraster._graph.bounds import bounding_sphere
from bitraster._graph.values import Data, Evaluator, Node, Value, shape_of
from bitraster._summaries import describe_fields
from bitraster.camera import Camera
from bitraster.errors import InvalidArgumentError
from bitraster.losses import Loss
from bitraster.mesh import Mesh, grey
from bitraster.tensors import Array


@dataclass(frozen=True, eq=False)
class Tets:
    """A signed distance field that is negative inside, and linear within each of N tetrahedra.

    The vertices, the distances, the features and the sharpness are differentiable.

    Attributes:
        vertices: `[B?, V, 3]` positions, in world units. `tets.grid` makes a regular set.
        tets: `[N, 4]` indices of vertices, in either orientation.
        sdf: `[B?, V]` signed distances at the vertices, in world units.
        features: `[B?, N, C]` colours or other values, for each tetrahedron and not for each
            vertex. By default the field is grey.
        sharpness: `[B?]` positive numbers, in 1 / world units. The surface is about
            `10 / sharpness` thick. `bitraster.ramp` can raise it during a fit.
        alpha_threshold: A ray's hit on a tetrahedron is dropped if its alpha is less than this. It
            lies in [0, 1).

    Example:
        >>> vertices, indices = br.tets.grid(4)
        >>> ball = br.Tets(vertices, indices, sdf=np.linalg.norm(vertices, axis=1) - 0.7)
        >>> alpha = renderer.render(ball, br.Camera.orbit(ball, height=9, width=9)).alpha
        >>> print(alpha[0, 4, 4].round(2), alpha[0, 0, 0])
        1.0 0.0
    """

    vertices: Data
    tets: Data
    sdf: Data
    features: Data | None = None
    sharpness: Data = 20.0
    alpha_threshold: float = 1 / 255

    __repr__ = describe_fields

    def replace(self, **changes: Any) -> Tets:
        """Makes a copy with some fields changed.

        Args:
            **changes: New values, by field name.

        Returns:
            The new field, which shares the other arrays.
        """
        return dataclasses.replace(self, **changes)

    def bounding_sphere(self) -> tuple[Array, float]:
        """Finds a sphere that holds all the vertices, whatever the field's values are.

        Returns:
            Its `[3]` centre and its radius, in world units.
        """
        return bounding_sphere(self.vertices, "vertices")


@dataclass(frozen=True, eq=False)
class TetImages:
    """The outputs of `render`, as lazy values. The float ones are premultiplied by alpha.

    Attributes:
        color: `[B, H, W, C]` blended features, over the background.
        alpha: `[B, H, W]` opacity.
        depth: `[B, H, W]` blended depth of the middle of each hit, in world units.
        normal: `[B, H, W, 3]` blended unit gradients of the field, in world space.
        hit_count: `[B, H, W]` int32 number of tetrahedra that each pixel blended.
    """

    color: Value
    alpha: Value
    depth: Value
    normal: Value
    hit_count: Value


def grid(cells: int, bound: float = 1.0) -> tuple[Array, Array]:
    """Fills a cube around the origin with a regular grid of tetrahedra, six in each cell.

    Args:
        cells: The number of cells along each axis, at least 1.
        bound: The cube reaches from `-bound` to `bound` on each axis.

    Returns:
        The `[(cells + 1)**3, 3]` float32 vertices, and the `[6 * cells**3, 4]` int32 indices.
    """
    if cells < 1:
        raise InvalidArgumentError("cells must be positive")
    side = cells + 1
    vertices = (np.indices((side,) * 3).reshape(3, -1).T * 2 - cells) * (bound / cells)
    lowest = np.flatnonzero((np.indices((side,) * 3) < cells).all(0))
    # A tetrahedron's corners are a path from the cell's lowest corner to the opposite one, with one
    # step along each axis. The six orders of the axes give the six tetrahedra.
    paths = [(0, a, a + b, a + b + c) for a, b, c in itertools.permutations((side * side, side, 1))]
    tets = lowest.astype(np.int32)[:, None, None] + np.array(paths, np.int32)
    return vertices.astype(np.float32), tets.reshape(-1, 4)


def _grid(field: Tets) -> dict[str, Any]:
    return {"vertices": field.vertices, "tets": field.tets, "sdf": field.sdf}


def _opacity(field: Tets) -> dict[str, Any]:
    return {"sharpness": field.sharpness, "alpha_threshold": field.alpha_threshold}


def render(field: Tets, camera: Camera, *, background: Data | None = None) -> TetImages:
    """Renders a field. This is the lazy form of `Renderer.render`.

    Each pixel blends the tetrahedra along its ray in exact order of depth, until the transmittance
    falls below 1e-4. Gradients hold the hits and their order fixed.

    Args:
        field: The scene.
        camera: The B views, which must not be in clip space.

    Keyword Args:
        background: `[C]` or `[B?, H, W, C]` colours behind the scene, zero by default. It is
            differentiable.

    Returns:
        Every output as a lazy value, such as `color` of shape `[B, H, W, C]`.
    """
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
    """Finds the tetrahedra that a ray could find more opaque than the `alpha_threshold`.

    It ignores cameras and occlusion. `render` applies the same filter by itself.

    Args:
        field: The field to filter.

    Returns:
        `[B?, N]` int32 flags, which are 1 for those tetrahedra and 0 for the rest.
    """
    return Node("filter_tets", grid=_grid(field), opacity=_opacity(field)).output("kept")


def gradients(field: Tets) -> Value:
    """Computes the spatial gradient of the field within each tetrahedron, differentiably.

    Args:
        field: The field.

    Returns:
        `[B?, N, 3]` vectors. That of a flat tetrahedron is zero.
    """
    return Node("tet_gradients", grid=_grid(field)).output("gradients")


def eikonal(field: Tets) -> Loss:
    """Penalises a field whose gradient is not of unit length, as that of a true distance is.

    Args:
        field: The field to regularise.

    Returns:
        The mean of `(length - 1)**2` over the tetrahedra whose gradient is not zero.
    """
    return Node("eikonal_loss", grid=_grid(field)).outputs(Loss)


def normal_consistency(field: Tets) -> Loss:
    """Penalises a field whose normals differ between neighbouring tetrahedra.

    Args:
        field: The field to regularise.

    Returns:
        The mean of 1 minus the cosine between a tetrahedron's normal and each of its corners'. A
        vertex's normal is the mean of those around it.
    """
    return Node("tet_normal_loss", grid=_grid(field)).outputs(Loss)


def surface(
    field: Tets, *, max_vertices: int, max_faces: int, attributes: Data | None = None
) -> Mesh:
    """Extracts the surface where the field is 0 by marching tetrahedra, as a lazy mesh.

    The mesh is differentiable, so you can render or regularise it in a fit. Its size is fixed in
    advance, and evaluating a surface that does not fit raises a `LimitError`.

    Args:
        field: The field, without an axis for views.
        max_vertices: The number of rows for vertices.
        max_faces: The number of rows for faces.
        attributes: `[V, C]` values at the field's vertices, to interpolate onto the surface.

    Returns:
        A welded mesh that faces outward, with `[max_vertices, 3]` vertices and `[max_faces, 3]`
        faces. Spare rows are zeros, and draw nothing.
    """
    node = Node(
        "march_tets",
        grid=_grid(field),
        attributes=attributes,
        max_vertices=max_vertices,
        max_faces=max_faces,
    )
    return Mesh(
        node.output("mesh_vertices"),
        node.output("mesh_faces"),
        None if attributes is None else node.output("mesh_attributes"),
    )


def extract_mesh(renderer: Evaluator, field: Tets, attributes: Data | None = None) -> Mesh:
    """Extracts the surface where the field is 0, as a mesh of NumPy arrays without spare rows.

    Args:
        renderer: The `Renderer` to compute with. It takes two calls.
        field: The field, without an axis for views.
        attributes: `[V, C]` values at the field's vertices, to interpolate onto the surface.

    Returns:
        A welded mesh that faces outward.

    Example:
        >>> vertices, indices = br.tets.grid(2)
        >>> plane = br.Tets(vertices, indices, sdf=vertices[:, 2] - 0.5)
        >>> mesh = br.tets.extract_mesh(renderer, plane)
        >>> print(mesh.faces.shape, np.unique(mesh.vertices[:, 2]))
        (32, 3) [0.5]
    """
    counts = Node("march_tets", grid=_grid(field)).output("counts")
    vertex_count, face_count = renderer.evaluate(counts)[counts].tolist()
    mesh = surface(field, max_vertices=vertex_count, max_faces=face_count, attributes=attributes)
    values = {name: value for name, value in vars(mesh).items() if isinstance(value, Value)}
    found = renderer.evaluate(*values.values())
    return mesh.replace(**{name: found[value] for name, value in values.items()})
