"""Making a mesh fit for smooth shading, if its faces are doubled or wound against each other.

A vertex's normal is a sum over its faces, so faces that point opposite ways cancel. The remedy is
two consistent copies of the surface, one for each side, of which culling shows the nearer.

Corner `3 * f + k` is corner k of face f. It also names the half-edge from there to the next corner.
"""

from __future__ import annotations

import numpy as np

from bitraster._graph.values import Data
from bitraster._mesh_arrays import distinct_rows, evaluated, face_normals, read_geometry
from bitraster.errors import InvalidArgumentError
from bitraster.mesh import Attribute, Mesh
from bitraster.renderer import Renderer
from bitraster.tensors import Array, to_numpy

_FOLDED = -0.9
"""Neighbours whose normals have a lower cosine are taken to be two sides of one surface."""

_FOLDED_FLAT = -0.9999


def front_and_back(renderer: Renderer, mesh: Mesh) -> Mesh | None:
    """A mesh to draw with `cull="back"` in place of this one, or None if this one shades well."""
    if mesh.normals is not None:
        return None
    shape = evaluated(Mesh(mesh.vertices, mesh.faces), renderer)
    try:
        views = to_numpy(shape.vertices, "vertices")
        first_view = views[:1] if views.ndim == 3 else views
        vertices, faces = read_geometry(shape.replace(vertices=first_view))
    except InvalidArgumentError:
        return None  # The server draws it as it is, or says what is wrong.
    vertices = vertices.astype(np.float64)
    kept, twins, has_copies = _distinct_faces(vertices, faces)
    if len(kept) == 0:
        return None
    surface = faces[kept]
    normals = face_normals(vertices, surface)
    normals /= np.maximum(np.sqrt(np.square(normals).sum(1, keepdims=True)), 1e-300)
    pairs, fours = _shared_edges(surface)
    disagree = _disagree(surface, pairs)
    is_backed = _in_doubled_polygons(normals, pairs[~disagree], fours)
    if not (has_copies or is_backed.any() or disagree.any()):
        return None

    flipped, fans = _orient(surface, _links(surface, normals, pairs, fours))
    _, firsts, new_faces = np.unique(fans, return_index=True, return_inverse=True)
    points = views[..., surface.ravel()[firsts], :]
    sides = np.concatenate([new_faces.reshape(-1, 3), new_faces.reshape(-1, 3) + len(firsts)])

    # Each side takes its colours from the face that points its way, if there is one.
    is_reversed = np.concatenate([flipped, ~flipped])
    order = np.where(is_reversed[:, None], [0, 2, 1], [0, 1, 2])
    own = np.tile(3 * kept[:, None] + np.arange(3), (2, 1))
    sources = np.where(is_reversed[:, None], np.tile(twins, (2, 1)), own)
    is_needed = ~(is_reversed & np.tile(is_backed, 2))
    sides, sources = (np.take_along_axis(each, order, 1)[is_needed] for each in (sides, sources))

    mesh = evaluated(mesh.replace(vertices=shape.vertices, faces=shape.faces), renderer)
    materials = mesh.face_materials
    try:
        return Mesh(
            np.concatenate([points, points], -2),
            sides,
            attributes=_gather(mesh.attributes, faces, sources),
            uv=_gather(mesh.uv, faces, sources) if mesh.textures else None,
            textures=mesh.textures,
            face_materials=None if materials is None else to_numpy(materials)[sources[:, 0] // 3],
        )
    except (IndexError, ValueError):
        return None  # The server names the tensor that has the wrong shape.


def _next(corners: Array) -> Array:
    return np.asarray(corners - corners % 3 + (corners + 1) % 3)


def _distinct_faces(vertices: Array, faces: Array) -> tuple[Array, Array, bool]:
    """Finds faces that have their corners at the same three points.

    Returns:
        The first face of each such set. For each of those, the `[3]` matching corners of the first
        face that is wound the other way, or else its own. And whether any set has several faces.
    """
    proper = np.flatnonzero((faces != np.roll(faces, 1, 1)).all(1))
    if len(proper) == 0:
        return proper, proper, False
    points = distinct_rows(vertices)[1][faces[proper]]
    is_thin = (points == np.roll(points, 1, 1)).any(1)  # These only join their neighbours.
    keys = np.where(is_thin[:, None], -1 - proper[:, None], np.sort(points, 1))
    firsts, sets = distinct_rows(keys)
    ascents = (points < np.roll(points, -1, 1)).sum(1)  # 1 or 2, by the winding.
    opposite = np.flatnonzero(ascents != ascents[firsts[sets]])
    twinned, earliest = np.unique(sets[opposite], return_index=True)
    others = opposite[earliest]
    twins = 3 * proper[firsts, None] + np.arange(3)
    matches = points[firsts[twinned], :, None] == points[others, None, :]
    twins[twinned] = 3 * proper[others, None] + matches.argmax(2)
    return proper[firsts], twins, len(firsts) < len(proper)


def _shared_edges(faces: Array) -> tuple[Array, Array]:
    """The half-edges of each edge that has two faces, and of each that has two in each direction.

    Returns:
        `[N, 2]` and `[M, 4]` half-edges. The latter's first two run against its last two.
    """
    starts, ends = faces.ravel(), np.roll(faces, -1, 1).ravel()
    edges = np.minimum(starts, ends) * (faces.max() + 1) + np.maximum(starts, ends)
    order = np.argsort(2 * edges + (starts < ends), kind="stable")
    firsts = np.flatnonzero(np.diff(edges[order], prepend=-1))
    counts = np.diff(firsts, append=len(order))
    pairs, fours = (order[firsts[counts == n, None] + np.arange(n)] for n in (2, 4))
    return pairs, fours[((starts < ends)[fours] == [False, False, True, True]).all(1)]


def _disagree(faces: Array, pairs: Array) -> Array:
    """Whether the two half-edges run the same way, so that their faces are wound differently."""
    return np.asarray(faces.ravel()[pairs[:, 0]] == faces.ravel()[pairs[:, 1]])


def _cosines(normals: Array, first: Array, second: Array) -> Array:
    return np.asarray((normals[first // 3] * normals[second // 3]).sum(-1))


def _in_doubled_polygons(normals: Array, pairs: Array, fours: Array) -> Array:
    """Whether each face is part of a polygon whose other side is cut into different triangles.

    An edge between two such polygons has four faces, each of which is folded onto another. A
    polygon without neighbours has faces that are folded flat along two edges.
    """
    flat = pairs[_cosines(normals, pairs[:, 0], pairs[:, 1]) < _FOLDED_FLAT]
    found = np.bincount(flat.ravel() // 3, minlength=len(normals)) >= 2
    folded = _cosines(normals, fours[:, :2, None], fours[:, None, 2:]) < _FOLDED
    found[fours[(folded.any(1) & folded.any(2)).all(1)] // 3] = True
    return found


def _links(faces: Array, normals: Array, pairs: Array, fours: Array) -> Array:
    """The `[N, 2]` half-edges across which one side of the surface continues."""
    cosines = _cosines(normals, fours[:, :2, None], fours[:, None, 2:])
    is_crossed = cosines[:, 0, 1] + cosines[:, 1, 0] > cosines[:, 0, 0] + cosines[:, 1, 1]
    matched = np.where(is_crossed[:, None], fours[:, [0, 3, 1, 2]], fours[:, [0, 2, 1, 3]])
    links = np.concatenate([pairs, matched.reshape(-1, 2)])
    signs = np.where(_disagree(faces, links), -1, 1)
    return np.asarray(links[signs * _cosines(normals, links[:, 0], links[:, 1]) >= _FOLDED])


def _orient(faces: Array, links: Array) -> tuple[Array, Array]:
    """Winds linked faces the same way.

    Returns:
        Whether to flip each face, and a label for each corner. Corners with the same label are at
        one vertex and on one side of the surface, so they share a normal.
    """
    first, second = links.T
    disagree = _disagree(faces, links)
    # Node 2f is face f as it is, and node 2f + 1 is its reverse.
    one, other = 2 * (first // 3), 2 * (second // 3) + disagree
    sides = _components(2 * len(faces), np.append(one, one ^ 1), np.append(other, other ^ 1))
    flipped = sides[1::2] < sides[::2]

    joins = disagree == (flipped[first // 3] != flipped[second // 3])  # All, but on a Möbius strip.
    at_start = np.where(disagree, second, _next(second))[joins]
    at_end = np.where(disagree, _next(second), second)[joins]
    corners = np.append(first[joins], _next(first[joins]))
    return flipped, _components(faces.size, corners, np.append(at_start, at_end))


def _components(count: int, first: Array, second: Array) -> Array:
    """Labels each node of a graph with the lowest node that it is connected to."""
    labels = np.arange(count)
    while (apart := labels[first] != labels[second]).any():
        first, second = labels[first[apart]], labels[second[apart]]
        np.minimum.at(labels, np.maximum(first, second), np.minimum(first, second))
        while not np.array_equal(labels, parents := labels[labels]):
            labels = parents
    return labels


def _gather(given: Attribute | Data | None, faces: Array, corners: Array) -> Attribute | None:
    """An attribute for new faces, whose corners are the given ones of the old faces."""
    if given is None:
        return None
    attribute = Attribute.of(given)
    if attribute.layout == "face":
        return Attribute(to_numpy(attribute.values)[..., corners[:, 0] // 3, :], "face")
    if attribute.layout == "corner":
        return Attribute(to_numpy(attribute.values)[..., corners // 3, corners % 3, :], "corner")
    indices = faces if attribute.indices is None else to_numpy(attribute.indices)
    return Attribute(attribute.values, attribute.layout, indices.ravel()[corners])
