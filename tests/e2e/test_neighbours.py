"""The k nearest neighbours and signed distances, against trying everything in float64."""

import numpy as np
import pytest

import bitraster as br
from tests.e2e import naive_distance
from tests.e2e.finite_differences import check_gradients
from tests.e2e.helpers import assert_pinned, noise, unweld


def distance_table(points, corners):
    points, corners = points.astype(np.float64)[:, None], corners.astype(np.float64)[None]
    weights = naive_distance.closest_weights(points, corners)
    return naive_distance.squared_distances(points, corners, weights)


@pytest.mark.parametrize("k", [1, 5, 32])
def test_neighbours_on_a_lattice_with_copies_tie_by_index(renderer, k):
    targets, points = np.round(4 * noise(1, 2500, 3)), np.round(8 * noise(2, 200, 3)) / 2
    found = br.distance.k_nearest(points, targets, k)
    results = renderer.evaluate(found.ids, found.distances)
    table = np.square(points[:, None] - targets).sum(-1)
    assert (results[found.ids] == table.argsort(1, kind="stable")[:, :k]).all()
    assert (results[found.distances] == np.sort(table, 1)[:, :k]).all()


def test_neighbours_in_a_batch_and_among_faces(renderer):
    clouds = [noise(1, 2, 3), noise(2, 0, 3), noise(3, 70, 3)]
    found = br.distance.k_nearest(
        br.distance.batch([noise(4, 1, 3)] * 3), br.distance.batch(clouds), 3
    )
    results = renderer.evaluate(found.ids, found.distances)
    ids = results[found.ids]
    assert (sorted(ids[0, :2]), ids[0, 2], ids[1].tolist()) == ([0, 1], -1, [-1] * 3)
    assert ids[2].min() >= 2
    assert ((results[found.distances] == 0) == (ids < 0)).all()

    mesh, points = br.shapes.blob(2), noise(5, 50, 3)
    distances = br.distance.k_nearest(points, mesh, 8).distances
    expected = np.sort(distance_table(points, mesh.vertices[mesh.faces]), 1)[:, :8]
    np.testing.assert_allclose(renderer.evaluate(distances)[distances], expected, atol=1e-6)


def winding_numbers(points, corners):
    """By solid angles (van Oosterom and Strackee 1983), which shares nothing with counting."""
    a, b, c = np.moveaxis(corners.astype(np.float64) - points[:, None, None], 2, 0)
    la, lb, lc = (np.linalg.norm(x, axis=-1) for x in (a, b, c))
    below = la * lb * lc + (a * b).sum(-1) * lc + (b * c).sum(-1) * la + (c * a).sum(-1) * lb
    return np.arctan2((a * np.cross(b, c)).sum(-1), below).sum(1) / (2 * np.pi)


def closed_meshes():
    blob = br.shapes.blob(3)
    yield "blob", blob
    yield "unwelded and inside out", unweld(br.Mesh(blob.vertices, blob.faces[:, ::-1]))
    cube = br.shapes.cube(1)
    vertices = np.concatenate(
        [cube.vertices, cube.vertices + np.float32(0.25), cube.vertices / 4 - 0.3]
    )
    faces = np.concatenate([cube.faces, cube.faces + 8, cube.faces[:, ::-1] + 16])
    yield "overlapping, with a cavity", br.Mesh(vertices, faces)


@pytest.mark.parametrize(("name", "mesh"), [*closed_meshes()])
def test_signed_distances(renderer, name, mesh):
    # The lines through many of these meet edges and vertices exactly.
    points = np.concatenate([noise(1, 200, 3), np.round(4 * noise(2, 200, 3)) / 4])
    points = np.concatenate([points, mesh.vertices[:100] * np.float32([0.5, 1, 1])])
    distances = br.distance.signed(points, mesh)
    results = renderer.evaluate(distances)
    corners = mesh.vertices[mesh.faces]
    signs = np.where(np.abs(winding_numbers(points, corners)) > 0.5, -1, 1)
    expected = signs * np.sqrt(distance_table(points, corners).min(1))
    assert (expected < -0.01).sum() > 30
    np.testing.assert_allclose(results[distances], expected, atol=1e-6)
    assert_pinned(renderer, f"signed distance {name}", results.fingerprint)


def test_signed_distances_have_gradients_on_both_sides_of_the_surface(renderer):
    mesh = br.shapes.blob(0)
    check_gradients(
        renderer,
        lambda points, vertices: [br.distance.signed(points, br.Mesh(vertices, mesh.faces))],
        {"points": noise(1, 12, 3) * np.float32(0.6), "vertices": mesh.vertices},
    )


def test_a_hole_is_passed_by_or_named(renderer):
    cube, points = br.shapes.cube(), [[5, 5, 5], [0.1, 0.2, 0.5]]
    one_side_open = br.distance.signed(points, cube.replace(faces=cube.faces[2:]))
    assert renderer.evaluate(one_side_open)[one_side_open][1] == -0.5
    corner = cube.replace(faces=cube.faces[[0, 1, 4, 5, 8, 9]])
    with pytest.raises(br.InvalidArgumentError, match=r"element \[1\] has no sign: .* holes"):
        renderer.evaluate(br.distance.signed(points, corner))
