"""A job that is cut between views has the bits, the counts and the errors of the uncut job."""

import grpc
import numpy as np
import pytest

import bitraster as br
import bitraster.array as xp
from bitraster._graph.graph import Graph
from bitraster._graph.values import float_leaves, unique
from bitraster.server_process import LocalServer
from tests.e2e import raw
from tests.e2e.helpers import noise
from tests.e2e.operator_cases import CASES
from tests.e2e.piece_scenes import SYSTEMS, cameras, gaussian_fit, mesh_fit, scored, textured
from tests.e2e.random_programs import Program
from tests.e2e.test_operators import add_noise_upstream

VIEWS = 5


@pytest.fixture(scope="module")
def channel():
    started = LocalServer(flags=["--threads=2"])
    with raw.open_channel(started) as opened:
        yield opened
    started.stop()


@pytest.fixture(scope="module")
def three_devices(renderer):
    """Each is the machine's one GPU, or its CPU."""
    device = renderer.info().devices[0].id
    with br.local(
        ",".join([device] * 3), flags=["--threads=1", "--memory_limit_mb=4000"]
    ) as started:
        yield started


def outcome(channel, request, **options):
    """All of a response that may not depend on the pieces, and their number."""
    request.options.CopyFrom(type(request.options)(**options))
    try:
        response = raw.compute(channel, request)
    except grpc.RpcError as error:
        return error.details(), 0
    pieces, counts = response.report.pieces, list(response.report.counts)
    response.ClearField("report")
    return (response, counts), pieces


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_every_operator_gives_its_bits_whichever_inputs_its_views_share(channel, case):
    """With 3 and 4 views, other first axes are as long as that of the views."""
    calls = [case.call(B=VIEWS, H=10, W=12)]
    calls += [case.random_call(seed, B=3 + seed % 3, H=10, W=12) for seed in range(6)]
    for call in calls:
        requests = [call.request_for(outputs=case.outputs)]
        forward, _ = outcome(channel, requests[0])
        if case.differentiable and not isinstance(forward, str):
            requests.append(call.request_for(case.outputs, case.differentiable.split()))
            add_noise_upstream(requests[1], forward[0].outputs)
        for request in requests:
            expected, _ = outcome(channel, request)
            for size in (1, 2):
                found, pieces = outcome(
                    channel, request, max_piece_views=size, schedule_seed=size - 1
                )
                assert found == expected
                if call is calls[0] and any("B" in x.shapes()[0] for x in case.inputs.values()):
                    assert pieces == -(-VIEWS // size)


@pytest.mark.parametrize("first", range(0, 300, 100))
def test_random_programs_of_array_functions(renderer, first):
    cut_count = 0
    for seed in range(first, first + 100):
        ends = [term.lazy for term in Program(seed, length=16).terms[-4::3]]
        upstream = {end: np.asarray(noise(i, *end.shape)) for i, end in enumerate(ends)}
        results = [
            differentiate(renderer.with_options(max_piece_views=n), upstream) for n in range(3)
        ]
        assert len({bits for bits, _ in results}) == 1, f"program {seed}"
        cut_count += results[1][1].pieces > 1
    assert cut_count > 60


def differentiate(renderer, upstream, outputs=()):
    leaves = unique(x for end in upstream for x in float_leaves(end))
    found = renderer.caller.backward(
        Graph(), upstream, leaves, outputs=[*upstream, *outputs], skip_missing=True
    )
    counts = tuple(count.SerializeToString() for count in found.report.counts)
    return (found.outputs.fingerprint, found.fingerprint, counts), found.report


@pytest.mark.parametrize("system", SYSTEMS)
@pytest.mark.parametrize("seed", [0, 10])
def test_every_system_cut_at_every_size_and_in_any_order(renderer, three_devices, system, seed):
    views = VIEWS + seed % 3
    loss, color = scored(system, seed, views)
    expected, report = differentiate(renderer, {loss: None}, [color])
    assert (report.pieces, report.devices, report.exchanged_bytes) == (1, 1, 0)
    for size in range(1, views):
        cut = renderer.with_options(max_piece_views=size, schedule_seed=seed * size)
        found, report = differentiate(cut, {loss: None}, [color])
        assert (found, report.pieces) == (expected, -(-views // size))
    for devices, size in ((2, 0), (3, 1)):
        shared = three_devices.with_options(devices=devices, max_piece_views=size)
        found, report = differentiate(shared, {loss: None}, [color])
        assert (found, report.devices) == (expected, devices)
        assert report.exchanged_bytes > 0


@pytest.mark.parametrize("system", SYSTEMS)
def test_adding_the_finished_gradients_of_pieces_would_be_caught(renderer, system):
    """Each view's gradient is as good as float32 allows, and they are added exactly."""
    camera, _ = cameras(VIEWS, 66, 70)
    color = SYSTEMS[system](0, camera)[0]
    upstream = noise(1, *color.shape)
    wrt = [x for x in unique(float_leaves(color)) if np.size(x) > 20]

    def gradient(renderer, upstream):
        found = renderer.caller.backward(Graph(), {color: upstream}, wrt, skip_missing=True)
        return np.concatenate([found[x].ravel() for x in wrt if x in found])

    alone = [gradient(renderer, upstream * x[:, None, None, None]) for x in np.eye(VIEWS)]
    merged, whole = np.sum(alone, 0, np.float64).astype(np.float32), gradient(renderer, upstream)
    np.testing.assert_allclose(merged, whole, atol=1e-5 * np.abs(whole).max())
    assert (merged != whole).any()
    assert (gradient(renderer.with_options(max_piece_views=1), upstream) == whole).all()


def test_totals_that_were_scaled_by_a_pieces_own_exponent_would_be_caught(renderer):
    """Beside 1, a term of 0.4 units of the last place is lost, and two together would not be."""
    terms = np.float32([[1, -1], [0.4 * 2**-31, 0.4 * 2**-31]])
    total = xp.sum(terms)
    cut = renderer.with_options(max_piece_views=1).evaluate(total)
    assert (cut.report.pieces, cut[total], renderer.evaluate(total)[total]) == (2, 0, 0)
    assert renderer.evaluate(rows := xp.sum(terms, axis=1))[rows][1] > 0


def test_an_error_names_the_element_of_the_whole_job(renderer, three_devices):
    values = np.ones((6, 4), np.float32)
    values[4, 1] = values[5, 0] = -1
    root = xp.sqrt(values)
    for client in (
        renderer.with_options(max_piece_views=2, schedule_seed=1),
        three_devices.with_options(devices=3),
    ):
        with pytest.raises(br.OutOfRangeError, match=r"element \[4, 1\] is NaN"):
            client.evaluate(root)
        with pytest.raises(br.OutOfRangeError, match=r"overflows float32 at element \[4, 1\]"):
            client.evaluate(big := 1 / (xp.asarray(values) + 1), dtypes={big: "uint8"})


@pytest.mark.parametrize("dtype", ["float32", "float16", "uint8"])
def test_images_come_whole_in_any_dtype(renderer, three_devices, dtype):
    mesh, (camera, _) = textured(), cameras(7)
    expected = renderer.render(mesh, camera, dtype=dtype)
    for client in (renderer.with_options(max_piece_views=3), three_devices.with_options(devices=3)):
        frame = client.render(mesh, camera, dtype=dtype)
        assert (frame.fingerprint, frame.stats, frame.report.pieces) == (
            expected.fingerprint,
            expected.stats,
            3,
        )
        for name in ("color", "alpha", "depth", "face_id"):
            assert np.array_equal(getattr(frame, name), getattr(expected, name))


def test_a_job_that_is_cut_can_be_checked(renderer):
    loss, color = scored("mesh", 0, VIEWS)
    wrt = list(float_leaves(color))[:1]
    options = {"upstream": {loss: None}, "wrt": wrt, "runs": 3, "against_cpu": True}
    whole = renderer.check(color, **options)
    cut = renderer.with_options(max_piece_views=2).check(color, **options)
    assert not cut.HasField("difference")
    assert cut.gradient_fingerprint == whole.gradient_fingerprint


def history(renderer, problem, steps):
    with renderer.optimize(problem, steps=steps) as fit:
        records = [(step.fingerprint, step.losses, step.rows) for step in fit]
        report = fit.report
        return (records, fit.preview(*problem.previews).fingerprint, fit.checkpoint()), report


@pytest.mark.parametrize("kind", ["batches", "all views", "mcmc", "clone_and_split"])
def test_a_fit_takes_the_same_steps_in_pieces_and_on_several_devices(renderer, three_devices, kind):
    problem = {
        "batches": lambda: mesh_fit(renderer),
        "all views": lambda: mesh_fit(renderer, 5, None),
    }.get(kind, lambda: gaussian_fit(renderer, kind, 30))()
    expected, _ = history(renderer, problem, 30)
    found, report = history(renderer.with_options(max_piece_views=2), problem, 30)
    assert (found, report.pieces > 1) == (expected, True)
    found, report = history(three_devices.with_options(devices=3), problem, 30)
    assert (found, report.devices) == (expected, 3)


def test_gradients_from_outside_and_changes_reach_a_fit_in_pieces(renderer):
    def run(client):
        problem = mesh_fit(renderer)
        (color,), target = problem.previews, problem.batch.tensors[-1]
        with client.optimize(problem, steps=3) as fit:
            fit.step_with({color: noise(1, 6, 24, 24, 3)})
            fit.replace(target, target[::-1])
            fit.set_weight("color", 2)
            return [step.fingerprint for step in fit]

    assert run(renderer.with_options(max_piece_views=4)) == run(renderer)


def test_a_fit_in_pieces_that_diverges_stays_at_its_last_good_step(renderer):
    x = np.full((4, 2), 2, np.float32)
    problem = br.Problem({"root": xp.sum(xp.sqrt(x))}, [br.Sgd(x, 3)])
    outcomes = []
    for client in (renderer, renderer.with_options(max_piece_views=1)):
        with client.optimize(problem, steps=9) as fit:
            with pytest.raises(br.OutOfRangeError, match="stopped at step 3") as caught:
                list(fit)
            outcomes.append((str(caught.value), fit.checkpoint()))
    assert outcomes[0] == outcomes[1]
