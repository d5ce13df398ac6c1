"""Input that tempts an operator to compare everything with everything.

At these sizes that would take minutes on one CPU thread, and each call has a generous timeout.
"""

import numpy as np
import pytest

import bitraster as br
from bitraster import distance, losses, ops
from tests.e2e import naive_distance
from tests.e2e.helpers import noise, pixel_camera, serving

COUNT = 200_000  # Enough pairs that a GPU also sorts crowded cells again.
CHECKED = (7, -9)  # The queries that the reference answers too.
TRIANGLE = np.float32([[1, 0, 0], [0, 1, 0], [0, 0, 1]])


@pytest.fixture
def client():
    """With a server of its own, so that a call that runs on delays no other test."""
    with serving("--threads=1", timeout=60) as (_, connected):
        yield connected


def soup(corners):
    """From [N, K, 3] corners."""
    corners = np.asarray(corners, np.float32)
    return br.Primitives(
        corners.reshape(-1, 3), np.arange(corners.size // 3).reshape(corners.shape[:2])
    )


def scattered(seed, corners=1):
    return noise(seed, COUNT, 1, 3) + (corners > 1) * np.float32(0.002) * noise(
        seed + 1, COUNT, corners, 3
    )


def with_outliers(corners, *distances):
    corners = corners.copy()
    corners[1 : 1 + len(distances)] += np.float32(distances)[:, None, None]
    return corners


def clusters(seed):
    """Two tight clusters, far apart, whose points alternate."""
    return np.float32(1e-3) * scattered(seed) + np.float32(100) * np.resize(
        TRIANGLE[:2], (COUNT, 1, 3)
    )


def repeated(*primitives):
    return np.resize(np.float32(primitives), (COUNT, *np.shape(primitives)[1:]))


def fan(count=COUNT):
    """A flat disc of radius 1 around vertex 0."""
    angles = np.arange(count) * (2 * np.pi / count)
    rim = np.column_stack([np.cos(angles), np.sin(angles), 0 * angles])
    spokes = np.arange(count)
    faces = np.column_stack([0 * spokes, 1 + spokes, 1 + (spokes + 1) % count])
    return br.Mesh(np.float32([[0, 0, 0], *rim]), faces)


def tilted_fan():
    disc = fan(COUNT)
    return (disc.vertices @ np.float32([[0.8, 0, 0.6], [0, 1, 0], [-0.6, 0, 0.8]]))[disc.faces]


SEARCHES = {
    "a far outlier": lambda: (scattered(1), with_outliers(scattered(3), 1e6)),
    "faces with outliers at several scales": lambda: (
        scattered(1),
        with_outliers(scattered(3, 3), 1e5, -1e10, 1e15, 3e38, -3e38),
    ),
    "edges ask of points with an outlier": lambda: (
        scattered(1, 2),
        with_outliers(scattered(3), -1e9),
    ),
    "tight clusters far apart": lambda: (clusters(1), clusters(3)),
    "identical points": lambda: (scattered(1), repeated(TRIANGLE[:1])),
    "nearly identical points": lambda: (scattered(1), np.float32(1e-12) * scattered(3)),
    "identical edges": lambda: (scattered(1), repeated(TRIANGLE[:2], TRIANGLE[1:])),
    "identical faces in each order": lambda: (
        scattered(1),
        repeated(*(np.roll(TRIANGLE, k, 0) for k in range(3)), TRIANGLE[::-1]),
    ),
    "queries on identical faces": lambda: (
        (np.abs(scattered(1)) / np.abs(scattered(1)).sum(-1, keepdims=True)),
        repeated(TRIANGLE),
    ),
    "a fan of slivers": lambda: (scattered(1)[: COUNT // 10], tilted_fan()),
    "the spokes of a fan": lambda: (scattered(1)[: COUNT // 10], tilted_fan()[:, :2]),
    "identical faces ask": lambda: (repeated(TRIANGLE), scattered(3)),
    "faces ask of identical points": lambda: (scattered(1, 3), repeated(2 * TRIANGLE[:1])),
    "faces ask of a tight cluster": lambda: (
        scattered(1, 3) + np.float32(0.02) * noise(5, COUNT, 3, 3),
        np.float32(2e-3) * scattered(3) + 2,
    ),
    "identical points ask from the centre of a sphere": lambda: (
        repeated([[0, 0, 0]]),
        scattered(3) / np.linalg.norm(scattered(3), axis=-1, keepdims=True),
    ),
}


def distances_to_all(query, targets):
    """In float64, from the corners of one primitive."""
    query, targets = query[None].astype(np.float64), targets.astype(np.float64)
    points, shapes = (query[:, 0], targets) if query.shape[1] == 1 else (targets[:, 0], query)
    return naive_distance.squared_distances(
        points, shapes, naive_distance.closest_weights(points, shapes)
    )


@pytest.mark.parametrize("name", SEARCHES)
def test_a_search_does_not_compare_every_pair(client, name):
    queries, targets = SEARCHES[name]()
    nearest = distance.nearest(soup(queries), soup(targets))
    found = client.evaluate(nearest.ids, nearest.distances)
    for i in CHECKED:
        expected, winner = distances_to_all(queries[i], targets), found[nearest.ids][i]
        actual = [found[nearest.distances][i], expected[winner]]
        np.testing.assert_allclose(actual, expected.min(), rtol=1e-5, atol=1e-12)
        assert not (targets[:winner] == targets[winner]).all((1, 2)).any()


@pytest.mark.parametrize("name", SEARCHES)
def test_pruning_changes_no_bit(cpu, name):
    """A batch with one pair in each element has no search. A CPU always sorts crowded cells."""
    queries, targets = (np.float32(x).clip(-1e18, 1e18) for x in SEARCHES[name]())
    queries, targets = queries[:40], targets[:1500]
    each = np.arange(len(queries) * len(targets))
    sides = soup(queries.repeat(len(targets), 0)), soup(np.tile(targets, (len(queries), 1, 1)))
    pairs = distance.nearest(*(br.Primitives(x.vertices, x.indices, each) for x in sides))
    nearest = distance.nearest(soup(queries), soup(targets))
    found = cpu.evaluate(pairs.distances, nearest.distances, nearest.ids)
    table = found[pairs.distances].reshape(len(queries), len(targets))
    np.testing.assert_array_equal(found[nearest.ids], table.argmin(1))
    np.testing.assert_array_equal(found[nearest.distances], table.min(1))


def test_the_lowest_index_wins_among_distinct_targets_that_tie(client):
    """The queries are so far away that every distance rounds to the same float."""
    ids = distance.nearest(soup(np.float32(1e12) * (2 + scattered(1))), soup(scattered(3))).ids
    assert not client.evaluate(ids)[ids].any()


def test_a_distance_loss_on_a_batch_of_collapsed_meshes(client):
    """Each element has its own face many times over, and points above its first corner."""
    faces = np.repeat([TRIANGLE, -TRIANGLE], COUNT // 2, 0)
    heights = np.abs(noise(1, COUNT, 1))
    points = faces[:, 0] * (1 + heights)
    first = [0, COUNT // 2]
    sides = (
        br.Primitives(points, first=first),
        br.Primitives(soup(faces).vertices, soup(faces).indices, first),
    )
    loss = distance.loss(*sides).per_item
    squares = np.square(np.abs(points[:, 0]).astype(np.float64) - 1).reshape(2, -1)
    np.testing.assert_allclose(
        client.evaluate(loss)[loss], squares.mean(1) + squares.min(1), rtol=1e-5
    )


def test_the_laplacian_at_a_vertex_of_high_degree(client):
    mesh = br.Mesh(noise(1, COUNT + 1, 3), fan().faces)
    total = losses.laplacian(mesh).total
    found = client.gradients({total: None}, [mesh.vertices], outputs=[total])
    hub, rim = mesh.vertices[0].astype(np.float64), mesh.vertices[1:].astype(np.float64)

    def beside(values):
        return np.roll(values, 1, 0) + np.roll(values, -1, 0)

    at_hub, at_rim = hub - rim.mean(0), rim - (hub + beside(rim)) / 3
    mean = (np.square(at_hub).sum() + np.square(at_rim).sum()) / (COUNT + 1)
    np.testing.assert_allclose(found.outputs[total], mean, rtol=1e-5)
    gradient = found[mesh.vertices] * (COUNT + 1) / 2
    np.testing.assert_allclose(gradient[0], at_hub - at_rim.sum(0) / 3, rtol=1e-3)
    np.testing.assert_allclose(
        gradient[1:], at_rim - beside(at_rim) / 3 - at_hub / COUNT, atol=1e-5
    )


def test_other_operators_at_a_vertex_of_high_degree(client):
    mesh = fan()
    normals = ops.normals(mesh).vertex
    stretch, creases = losses.edge_length(mesh).total, losses.normal_consistency(mesh).total
    on_screen = br.Mesh(mesh.vertices * np.float32(6) + np.float32([8, 8, 1]), mesh.faces)
    alpha = ops.render_mesh(on_screen, pixel_camera(16, 16)).alpha
    outputs = [normals, stretch, creases, alpha]
    found = client.gradients(
        dict.fromkeys(outputs), [mesh.vertices, on_screen.vertices], outputs=outputs
    )
    np.testing.assert_allclose(
        found.outputs[normals], np.resize([0, 0, 1], (COUNT + 1, 3)), atol=1e-6
    )
    np.testing.assert_allclose(
        [found.outputs[stretch], found.outputs[creases]], [0.5, 0], atol=1e-4
    )
    np.testing.assert_allclose(found.outputs[alpha].sum(), 36 * np.pi, rtol=0.05)


def test_many_faces_on_one_edge_have_no_neighbours(client):
    pages = np.arange(COUNT)
    book = br.Mesh(noise(1, COUNT + 2, 3), np.column_stack([0 * pages, 0 * pages + 1, pages + 2]))
    creases = losses.normal_consistency(book).total
    assert client.evaluate(creases)[creases] == 0


def test_seams_between_many_identical_faces(client):
    """Three copies of an edge already make it a silhouette."""
    corners = np.float32([[0.2, 0.3, 1], [3.7, 0.6, 1], [1.4, 3.8, 1]])
    many, few = (soup(np.resize(corners, (count, 3, 3))) for count in (COUNT, 3))
    alphas = [
        ops.render_mesh(br.Mesh(x.vertices, x.indices), pixel_camera(4, 4)).alpha
        for x in (many, few)
    ]
    found = client.evaluate(*alphas)
    assert 0 < found[alphas[0]].sum() < 16
    np.testing.assert_array_equal(found[alphas[0]], found[alphas[1]])


def test_sampling_among_faces_without_area(client):
    corners = repeated(np.zeros((3, 3)))
    corners[COUNT // 3] = TRIANGLE
    points = distance.sample_surface(soup(corners), COUNT).vertices
    assert np.isclose(client.evaluate(points)[points].sum(1), 1).mean() > 0.99


def test_tetrahedra_that_share_one_edge(client):
    """The tetrahedra fill a double cone, and the field is z - 1/2."""
    disc = fan()
    vertices = np.float32([[0, 0, -1], *disc.vertices[1:], [0, 0, 1]])
    tets = np.column_stack([disc.faces, np.full(COUNT, COUNT + 1)])
    field = br.Tets(vertices, tets, vertices[:, 2] - np.float32(0.5))
    surface = br.tets.surface(field, max_vertices=COUNT + 1, max_faces=COUNT)
    outputs = [surface.vertices, br.tets.normal_consistency(field).total]
    found = client.gradients(dict.fromkeys(outputs), [field.sdf], outputs=outputs)
    np.testing.assert_allclose(found.outputs[outputs[0]][:, 2], 0.5, atol=1e-6)
    assert found.outputs[outputs[1]] < 1e-3
