"""Each loss against NumPy in float64, and its gradient against finite differences."""

import numpy as np
import pytest

import bitraster as br
from bitraster import losses
from tests.e2e.helpers import noise, open_hat

A, B, MASK = (0.4 + 0.6 * noise(seed, 3, 19, 23, 3).astype(np.float64) for seed in range(3))
HAT = open_hat()


def mean(array):
    return array.reshape(len(array), -1).mean(1)


def huber(d, delta):
    return np.where(abs(d) < delta, d * d / 2, delta * (abs(d) - delta / 2))


COMPARISONS = {
    "l2": (losses.l2, lambda a, b, m: mean(m * (a - b) ** 2)),
    "l1": (losses.l1, lambda a, b, m: mean(m * abs(a - b))),
    "huber": (lambda *x: losses.huber(*x, delta=0.3), lambda a, b, m: mean(m * huber(a - b, 0.3))),
    "iou": (losses.iou, lambda a, b, m: 1 - mean(m * a * b) / mean(m * (a + b - a * b))),
    "depth": (
        lambda *x: losses.depth(*x, penalty="l1"),
        lambda a, b, m: mean(m * (a > 0) * (b > 0) * abs(a - b)) / mean(m * (a > 0) * (b > 0)),
    ),
}


def assert_loss(renderer, loss, per_item):
    found = renderer.evaluate(*loss)
    np.testing.assert_allclose(found[loss.per_item], per_item, rtol=1e-5)
    np.testing.assert_allclose(found[loss.total], np.mean(per_item), rtol=1e-5)


def assert_gradient(renderer, loss, array, reference):
    """`reference` gives the items' losses in float64, from a changed `array`."""
    weights = noise(7, len(reference(array)))
    gradient = renderer.gradients({loss.total: 2.0, loss.per_item: weights}, [array])[array]
    step = 1e-7 * noise(8, *array.shape).astype(np.float64)
    change = (reference(array + step) - reference(array - step)) / 2
    assert (gradient * step).sum() == pytest.approx(
        2 * change.mean() + change @ weights, rel=1e-3, abs=0
    )


@pytest.mark.parametrize("name", COMPARISONS)
@pytest.mark.parametrize(
    "mask", [None, MASK, MASK[..., 0], MASK[:1, ..., 0]], ids=["none", "full", "pixels", "shared"]
)
def test_comparisons(renderer, name, mask):
    ours, reference = COMPARISONS[name]
    weights = 1 if mask is None else mask.reshape(*mask.shape[:3], -1)
    assert_loss(renderer, ours(A, B, mask), reference(A, B, weights))
    assert_loss(renderer, ours(A, B[:1], mask), reference(A, B[:1], weights))
    assert_gradient(renderer, ours(A, B, mask), A, lambda a: reference(a, B, weights))
    assert_gradient(renderer, ours(A, B, mask), B, lambda b: reference(A, b, weights))


def test_total_variation(renderer):
    def reference(a):
        return sum(abs(np.diff(a, axis=axis)).sum((1, 2, 3)) for axis in (1, 2)) / a[0].size

    assert_loss(renderer, losses.total_variation(A), reference(A))
    assert_gradient(renderer, losses.total_variation(A), A, reference)


def mesh_references(faces):
    edges = {}
    for f, face in enumerate(faces.tolist()):
        for k in range(3):
            edges.setdefault(tuple(sorted((face[k], face[k - 1]))), []).append(f)
    ends, pairs = np.array(list(edges)), np.array([p for p in edges.values() if len(p) == 2])
    adjacency = np.zeros((len(HAT.vertices),) * 2)
    adjacency[ends[:, 0], ends[:, 1]] = adjacency[ends[:, 1], ends[:, 0]] = 1
    used = adjacency.any(1)

    def laplacian(v):
        return (
            np.square(v[:, used] - adjacency[used] @ v / adjacency[used].sum(1, keepdims=True))
            .sum(-1)
            .mean(1)
        )

    def edge_length(v):
        return np.square(np.linalg.norm(v[:, ends[:, 0]] - v[:, ends[:, 1]], axis=-1) - 0.1).mean(1)

    def normal_consistency(v):
        n = np.cross(v[:, faces[:, 1]] - v[:, faces[:, 0]], v[:, faces[:, 2]] - v[:, faces[:, 0]])
        n /= np.linalg.norm(n, axis=-1, keepdims=True)
        return 1 - (n[:, pairs[:, 0]] * n[:, pairs[:, 1]]).sum(-1).mean(1)

    return {
        "laplacian": laplacian,
        "edge_length": edge_length,
        "normal_consistency": normal_consistency,
    }


@pytest.mark.parametrize(
    ("name", "arguments"), [("laplacian", ()), ("edge_length", (0.1,)), ("normal_consistency", ())]
)
def test_regularisers_on_an_open_mesh_with_unused_vertices(renderer, name, arguments):
    vertices = (HAT.vertices + 0.03 * noise(1, 2, *HAT.vertices.shape)).astype(np.float64)
    loss, reference = (
        getattr(losses, name)(br.Mesh(vertices, HAT.faces), *arguments),
        mesh_references(HAT.faces)[name],
    )
    assert_loss(renderer, loss, reference(vertices))
    assert_gradient(renderer, loss, vertices, reference)


def test_loss_of_a_render_in_one_call(renderer):
    ball = br.shapes.blob(1)
    camera = br.Camera.orbit(ball, height=20, width=20)
    target = noise(1, 1, 20, 20, 3)
    loss = losses.l2(br.ops.render_mesh(ball, camera).color, target).total
    d_color = 2 * (renderer.render(ball, camera).color - target) / target.size
    np.testing.assert_allclose(
        renderer.gradients({loss: None}, [ball.vertices])[ball.vertices],
        renderer.backward(ball, camera, color=d_color).vertices,
        atol=1e-6,
    )


def test_nothing_to_average_gives_zero(renderer):
    zeros, no_faces = np.zeros((2, 4, 4)), br.Mesh(np.ones((3, 3)), np.zeros((0, 3), int))
    terms = [
        losses.iou(zeros, zeros),
        losses.depth(zeros, zeros + 1),
        losses.l2(np.zeros((0, 3)), np.zeros((0, 3))),
    ]
    terms += [
        losses.laplacian(no_faces),
        losses.edge_length(no_faces),
        losses.normal_consistency(no_faces),
    ]
    totals = [term.total for term in terms]
    found = renderer.gradients(dict.fromkeys(totals), [zeros, no_faces.vertices], outputs=totals)
    assert [found.outputs[total] for total in totals] == [0] * 6
    assert not found[zeros].any()
    assert not found[no_faces.vertices].any()


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (losses.l2(A, B[0]), r"target: has shape \[19, 23, 3\], but the values have \[3, 19"),
        (losses.l2(A, B, MASK[:2]), "mask: has shape"),
        (losses.l2(1.0, 2.0), "values: "),
        (losses.huber(A, B, delta=0), "delta: must be positive"),
        (losses.edge_length(HAT, -1), "length: must be finite and not negative"),
        (losses.laplacian(HAT, np.ones((3, 2))), r"faces: .* outside \[0, 3\)"),
    ],
)
def test_bad_losses(renderer, loss, message):
    with pytest.raises(br.InvalidArgumentError, match=message):
        renderer.evaluate(loss.total)


def test_a_result_of_several_values_is_refused_with_advice(renderer):
    values = np.float32([[1, 3]])
    loss = losses.l2(values, [[0, 0]])
    images = br.ops.render_mesh(HAT, br.Camera.orbit(HAT, height=8, width=8))
    with pytest.raises(br.InvalidArgumentError, match=r"such as `\.total`"):
        renderer.evaluate(loss)
    with pytest.raises(br.InvalidArgumentError, match=r"such as `\.color`"):
        renderer.evaluate(losses.l2(images, values).total)
    with pytest.raises(br.InvalidArgumentError, match="upstream must be a dictionary"):
        renderer.gradients(loss.total, [values])
    with pytest.raises(br.InvalidArgumentError, match="losses must be a dictionary"):
        renderer.optimize(br.Problem(loss, [br.Adam(values, 0.1)]), steps=1)
    with renderer.optimize(br.Problem({"l2": loss}, [br.Adam(values, 0.1)]), steps=1) as fit:
        with pytest.raises(br.InvalidArgumentError, match=r"such as `\.total`"):
            fit.preview(loss)
        with pytest.raises(br.InvalidArgumentError, match="list it among its previews"):
            fit.preview(2 * loss.total)
        assert fit.preview(loss.total)[loss.total] == 5
