import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import bitraster as br
import bitraster.torch
from bitraster import distance
from tests.e2e import naive_distance
from tests.e2e.finite_differences import check_gradients
from tests.e2e.helpers import noise, run_example

MESH = br.shapes.blob(2)
INDICES = {
    "points": np.arange(len(MESH.vertices))[:, None],
    "edges": distance.edges(MESH).indices,
    "faces": MESH.faces,
}


def results(renderer, queries, targets):
    values = list(vars(distance.nearest(queries, targets)).values())
    found = renderer.evaluate(*values)
    return distance.Nearest(*(found[value] for value in values))


@pytest.mark.parametrize("kind", INDICES)
@pytest.mark.parametrize("points_ask", [True, False])
@pytest.mark.parametrize("scale", [1e-3, 1, 1e3])
def test_both_back_ends_match_a_naive_loop(renderer, cpu, kind, points_ask, scale):
    points, vertices = noise(1, 200, 3) * np.float32(scale), MESH.vertices * np.float32(scale)
    sides = [points, br.Primitives(vertices, INDICES[kind])]
    distances = distance.nearest(*sides[:: 1 if points_ask else -1]).distances
    upstream = noise(2, 200 if points_ask else len(INDICES[kind]))
    ours, on_cpu = (
        r.gradients({distances: upstream}, [points, vertices], outputs=[distances])
        for r in (renderer, cpu)
    )
    assert (ours.fingerprint, ours.outputs.fingerprint) == (
        on_cpu.fingerprint,
        on_cpu.outputs.fingerprint,
    )
    expected = naive_distance.search(points, vertices, INDICES[kind], points_ask, upstream)
    np.testing.assert_allclose(
        ours.outputs[distances], expected[0], rtol=1e-5, atol=1e-8 * scale**2
    )
    np.testing.assert_allclose(ours[points], expected[1], atol=1e-5 * scale)
    np.testing.assert_allclose(ours[vertices], expected[2], atol=1e-5 * scale)


@given(
    seed=st.integers(0, 999),
    corners=st.integers(1, 3),
    count=st.sampled_from([1, 32, 33, 300, 1100]),
    on_lattice=st.booleans(),
)
def test_the_index_finds_what_comparing_every_pair_does(renderer, seed, corners, count, on_lattice):
    """A batch with one pair in each element has no search. On a lattice, ties abound."""
    points, vertices = (
        np.round(3 * x) if on_lattice else 1000 + x
        for x in (noise(seed, 40, 3), noise(seed + 1, 50, 3))
    )
    indices = (25 + 24.9 * noise(seed + 2, count, corners)).astype(np.int32)
    each = np.arange(40 * count)
    pairs = (
        br.Primitives(points.repeat(count, 0), first=each),
        br.Primitives(vertices, np.tile(indices, (40, 1)), each),
    )
    table = results(renderer, *pairs).distances.reshape(40, count)
    shapes = br.Primitives(vertices, indices)
    for axis, found in (
        (1, results(renderer, points, shapes)),
        (0, results(renderer, shapes, points)),
    ):
        assert (found.distances == table.min(axis)).all()
        assert (found.ids == table.argmin(axis)).all()


@pytest.mark.parametrize("scale", [2.0**-40, 2.0**40])
def test_the_unit_of_length_changes_no_bit(renderer, scale):
    points = noise(1, 300, 3)
    plain, scaled = (
        results(renderer, points * s, br.Mesh(MESH.vertices * s, MESH.faces)) for s in (1, scale)
    )
    assert (scaled.ids == plain.ids).all()
    assert (scaled.barycentrics == plain.barycentrics).all()
    assert (scaled.distances == plain.distances * scale**2).all()


@pytest.mark.parametrize("kind", INDICES)
@pytest.mark.parametrize("order", [1, -1])
def test_gradients_match_finite_differences(renderer, kind, order):
    indices = np.arange(60).reshape(-1, INDICES[kind].shape[1])

    def build(points, vertices):
        found = distance.nearest(*[points, br.Primitives(vertices, indices)][::order])
        return [found.distances, found.closest, found.barycentrics]

    check_gradients(renderer, build, {"points": noise(1, 50, 3), "vertices": noise(2, 60, 3)})


def test_each_element_of_a_batch_equals_its_solo_result(renderer):
    big = br.shapes.blob(6)
    meshes = [
        MESH.replace(faces=MESH.faces[:0]),
        MESH.replace(faces=MESH.faces[:1]),
        br.shapes.cube(),
        big,
        MESH,
    ]
    meshes = [mesh.replace(vertices=mesh.vertices.copy()) for mesh in meshes]
    clouds = [noise(i, count, 3) for i, count in enumerate([5, 1, 40, 300, 0])]

    def run(meshes, clouds):
        per_item = distance.loss(distance.batch(clouds), distance.batch(meshes)).per_item
        found = renderer.gradients(
            {per_item: None}, [*clouds, *(m.vertices for m in meshes)], outputs=[per_item]
        )
        return [
            (loss, found.fingerprint_of(points), found.fingerprint_of(mesh.vertices))
            for loss, points, mesh in zip(found.outputs[per_item], clouds, meshes, strict=True)
        ]

    solo = [run([mesh], [points])[0] for mesh, points in zip(meshes, clouds, strict=True)]
    assert run(meshes, clouds) == solo
    assert run(meshes[::-1], clouds[::-1]) == solo[::-1]
    assert solo[0][0] == solo[-1][0] == 0
    found = results(renderer, distance.batch(clouds), distance.batch(meshes))
    assert found.ids[:6].tolist() == [-1] * 5 + [0]
    assert not found.closest[:5].any()


def test_degenerate_primitives_have_stated_results(renderer):
    vertices, point = np.float32([[0, 0, 0], [0, 0, 0], [2, 0, 0], [1, 1e-12, 0]]), [[0.5, 0, 3]]
    edge = distance.nearest(point, br.Primitives(vertices, [[0, 1]]))
    found = renderer.gradients({edge.distances: None}, [vertices], outputs=[edge.barycentrics])
    assert found.outputs[edge.barycentrics].tolist() == [[0.5, 0.5]]
    assert found[vertices][:2].tolist() == [[-0.5, 0, -3]] * 2
    for face, expected in ([0, 1, 2], 9), ([0, 2, 3], 9), ([0, 0, 1], 9.25):
        assert results(renderer, point, br.Mesh(vertices, [face])).distances.tolist() == [expected]
    with pytest.raises(br.OutOfRangeError):
        results(renderer, [[3e38, 0, 0]], br.Mesh(vertices, [[0, 2, 3]]))


def test_a_tiny_gradient_survives_beside_a_huge_one(renderer):
    points, targets = np.float32([[0, 0, 1], [9, 0, 1]]), np.float32([[0, 0, 0], [9, 0, 0]])
    found = renderer.gradients(
        {distance.nearest(points, targets).distances: [1e-20, -1e20]}, [targets]
    )
    assert found[targets][:, 2].tolist() == np.float32([-2e-20, 2e20]).tolist()


def test_the_loss_is_the_sum_of_two_means(renderer):
    points = torch.tensor(noise(1, 70, 3), requires_grad=True)
    (total,) = bitraster.torch.evaluate(renderer, distance.loss(points, MESH.vertices).total)
    table = torch.cdist(points.double(), torch.tensor(MESH.vertices).double()).square()
    expected = table.min(0).values.mean() + table.min(1).values.mean()
    assert total.item() == pytest.approx(expected.item(), rel=1e-6)
    np.testing.assert_allclose(
        *(torch.autograd.grad(x, points)[0] for x in (total, expected)), atol=1e-7
    )


def test_surface_samples_are_even_seeded_and_differentiable(renderer):
    vertices = np.float32([[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1], [3, 0, 1], [0, 1, 1]])
    mesh = br.Mesh(vertices, [[0, 1, 2], [0, 0, 0], [3, 4, 5]])

    def sampled(shapes, seed):
        points = distance.sample_surface(shapes, 20_000, seed=seed).vertices
        return renderer.evaluate(points)[points]

    points = sampled(mesh, 1)
    np.testing.assert_allclose(points.mean(0), [1 / 12 + 3 / 4, 1 / 3, 3 / 4], atol=0.015)
    assert (sampled(distance.batch([MESH, mesh]), 1)[20_000:] == points).all()
    assert (sampled(mesh, 2) != points).any()
    check_gradients(
        renderer,
        lambda vertices: [distance.sample_surface(mesh.replace(vertices=vertices), 50).vertices],
        {"vertices": vertices},
    )


@pytest.mark.parametrize(
    ("queries", "message"),
    [
        (
            br.Primitives(MESH.vertices, first=[0, 9, 4]),
            r"queries\.first.*element \[2\] is out of order",
        ),
        (br.Primitives(MESH.vertices, first=[1, 4, 9]), r"element \[0\] is out of order"),
        (br.Primitives(MESH.vertices, first=[0, 4, 999]), r"element \[2\] is 999"),
        (br.Primitives(MESH.vertices), "as many elements"),
        (br.Primitives(MESH.vertices, [[0, 999]], [0, 0, 0]), r"element \[0, 1\] is 999"),
        (br.Primitives(MESH.vertices, [[0, 1]], [0, 0, 0]), "one side must hold points"),
        (br.Primitives([[0, np.nan, 0]], first=[0, 0, 0]), r"element \[0, 1\] is NaN"),
    ],
)
def test_bad_input_is_named(renderer, queries, message):
    with pytest.raises(br.InvalidArgumentError, match=message):
        results(renderer, queries, br.Primitives(MESH.vertices, MESH.faces, [0, 5, 5]))


def test_example_fits_a_mesh_to_a_point_cloud(tmp_path):
    output = run_example(
        "fit_points.py", "--points=2000", "--subdivisions=3", "--steps=150", folder=tmp_path
    )
    assert float(output.split()[-1]) < 0.005
