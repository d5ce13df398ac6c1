"""Simple generated meshes, to start a fit from or to test with.

They are computed without trigonometry, so they have the same bits on every machine.
"""

import numpy as np

from bitraster._edge_splits import split_edges
from bitraster.assets import Asset, MorphTargets, Skin
from bitraster.mesh import Mesh
from bitraster.tensors import Array, to_numpy


def _unit(points: Array) -> Array:
    x, y, z = points.T
    return np.asarray(points / np.sqrt(x * x + y * y + z * z)[:, None])


def subdivide(vertices: Array, faces: Array) -> tuple[Array, Array]:
    """Splits each triangle into four at the midpoints of its edges, without smoothing.

    Args:
        vertices: A `[V, C]` NumPy array of positions or other values.
        faces: An `[F, 3]` NumPy array of indices.

    Returns:
        The old vertices followed by one for each edge, and the `[4 * F, 3]` int32 faces. Face f
        becomes faces `4 * f` to `4 * f + 3`.
    """
    ends, quarters = split_edges(faces, len(vertices))
    return np.concatenate([vertices, (vertices[ends[:, 0]] + vertices[ends[:, 1]]) / 2]), quarters


def sphere(subdivisions: int = 3, radius: float = 1.0) -> Mesh:
    """Makes an icosphere around the origin.

    Args:
        subdivisions: How many times to subdivide the icosahedron.
        radius: The distance of the vertices from the origin.

    Returns:
        A mesh of `20 * 4**subdivisions` faces, without colours.

    Example:
        >>> mesh = br.shapes.sphere(1)
        >>> mesh.vertices.shape, mesh.faces.shape
        ((42, 3), (80, 3))
    """
    golden = (1 + np.sqrt(5)) / 2
    vertices = np.array(
        [np.roll([0, a, b * golden], k) for k in range(3) for a in (-1, 1) for b in (-1, 1)]
    )
    adjacent = np.isclose(np.square(vertices[:, None] - vertices).sum(-1), 4)
    triples = np.argwhere(adjacent[:, :, None] & adjacent[:, None] & adjacent)
    faces = triples[(triples[:, 0] == triples.min(1)) & (np.linalg.det(vertices[triples]) > 0)]
    for _ in range(subdivisions):
        vertices, faces = subdivide(_unit(vertices), faces)
    return Mesh((_unit(vertices) * radius).astype(np.float32), faces.astype(np.int32))


def cube(side: float = 2.0) -> Mesh:
    """Makes an axis-aligned cube around the origin.

    Args:
        side: The length of its edges.

    Returns:
        A mesh of 8 vertices and 12 faces, without colours.
    """
    corners = np.array([[i >> 2, i >> 1 & 1, i & 1] for i in range(8)]) - 0.5
    quads = np.array(
        [[0, 1, 3, 2], [4, 6, 7, 5], [0, 4, 5, 1], [2, 3, 7, 6], [0, 2, 6, 4], [1, 5, 7, 3]]
    )
    faces = np.stack([quads[:, :3], quads[:, [0, 2, 3]]], 1).reshape(-1, 3)
    return Mesh((corners * side).astype(np.float32), faces.astype(np.int32))


def blob(subdivisions: int = 4) -> Mesh:
    """Makes a coloured, asymmetric ball with four lobes, which lies within the unit sphere.

    Args:
        subdivisions: How many times to subdivide the icosahedron that it is made from.

    Returns:
        A mesh of `20 * 4**subdivisions` faces, with `[V, 3]` vertex colours.
    """
    ball = sphere(subdivisions)
    points = to_numpy(ball.vertices).astype(np.float64)
    x, y, z = points.T
    radius = 0.66 + 1.15 * x * y * z + 0.1 * x * x - 0.08 * y * y + 0.05 * z
    return ball.replace(
        vertices=(points * radius[:, None]).astype(np.float32),
        attributes=(0.55 + 0.4 * points).astype(np.float32),
    )


def arm(joints: int = 4, subdivisions: int = 4) -> Mesh:
    """Makes a limb with a skin and two blend shapes, for `skinning.pose`.

    Args:
        joints: How many joints there are, in a chain from y = -1 upward.
        subdivisions: How many times to subdivide the icosahedron that it is made from.

    Returns:
        A coloured mesh that reaches from y = -1 to 1. Its `asset` has the skin and the blend
        shapes.
    """
    ball = sphere(subdivisions)
    x, y, z = to_numpy(ball.vertices).astype(np.float64).T
    points = np.stack([0.26 * x, y, 0.16 * z], -1)
    # A vertex follows the two bones whose middles it lies between.
    place = np.clip((y + 1) / 2 * joints - 0.5, 0, joints - 1)
    lower = place.astype(np.int32)
    local, inverse_bind = np.tile(np.eye(4), (2, joints, 1, 1))
    local[:, 1, 3] = [-1] + [2 / joints] * (joints - 1)
    inverse_bind[:, 1, 3] = -np.cumsum(local[:, 1, 3])
    vertices = points.astype(np.float32)
    skin = Skin(
        vertices=vertices,
        joints=np.stack([lower, np.minimum(lower + 1, joints - 1)], -1),
        weights=np.stack([1 + lower - place, place - lower], -1).astype(np.float32),
        inverse_bind_matrices=inverse_bind,
        parents=np.arange(joints, dtype=np.int32) - 1,
        local_transforms=local,
        names=tuple(f"joint {i}" for i in range(joints)),
    )
    outward = points * [1, 0, 1]
    morphs = MorphTargets(
        vertices=vertices,
        offsets=np.stack([outward * (1 - y * y)[:, None], outward * y[:, None]]).astype(np.float32),
        weights=np.zeros(2, np.float32),
        names=("bulge", "taper"),
    )
    colors = (0.55 + 0.4 * np.stack([x, y, z], -1)).astype(np.float32)
    return Mesh(vertices, ball.faces, colors, asset=Asset(skin=skin, morph_targets=morphs))
