"""Fits repeat bit for bit, whatever happens to them on the way."""

import concurrent.futures
import contextlib
import dataclasses
import struct
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import bitraster as br
from bitraster._transport.fit_session import describe
from bitraster.server_process import LocalServer
from tests.e2e.helpers import assert_pinned, metric, noise, pixel_camera, rectangle, wait_until

STEPS = 500
VERSION_1 = Path(__file__).with_name("version_1.checkpoint")


@pytest.fixture(scope="module")
def problem(cpu):
    """A shape, its colours, its pose and a light, with every optimiser and mini-batches."""
    azimuth, elevation = np.arange(6) * 60.0, np.tile([30.0, -30], 3)
    camera = br.Camera.orbit(azimuth=azimuth, elevation=elevation, distance=3, height=48, width=48)
    light = br.Lighting(ambient=[0.4] * 3, directions=[[1, 1, 1]], colors=[[0.6] * 3])
    target = cpu.render(br.shapes.blob(3), camera, lighting=light)
    ball = br.shapes.sphere(2, radius=0.5)
    mesh, rotation, ambient = (
        ball.replace(attributes=np.full(ball.vertices.shape, 0.5)),
        np.float32([1, 0, 0, 0]),
        np.full(3, 0.2),
    )
    images = br.ops.render_mesh(
        mesh.transformed(br.pose(rotation)),
        camera,
        lighting=dataclasses.replace(light, ambient=ambient),
    )
    terms = {
        "color": br.losses.huber(images.color, target.color, delta=0.1),
        "mask": br.losses.l2(images.alpha, target.alpha),
        "depth": br.losses.depth(images.depth, target.depth),
        "creases": br.losses.normal_consistency(mesh),
    }
    parameters = [
        br.LargeSteps(
            mesh.vertices,
            0.05,
            faces=mesh.faces,
            smoothing=2,
            schedule=br.Schedule(warmup_steps=10, decay_steps=400),
        ),
        br.Adam(mesh.attributes, 0.01, min=0, max=1),
        br.Adam(rotation, 0.001, unit_quaternions=True),
        br.Sgd(ambient, 0.1, momentum=0.9),
    ]
    batch = br.MiniBatch(
        [azimuth, elevation, target.color, target.alpha, target.depth], size=2, seed=5
    )
    return br.Problem(
        terms,
        parameters,
        weights={"color": 10, "creases": 0.01},
        batch=batch,
        previews=[images.color],
    )


def run(renderer, problem, steps=STEPS, **options):
    with renderer.optimize(problem, steps=steps, **options) as fit:
        return [(step.number, step.loss, step.fingerprint) for step in fit]


@pytest.fixture(scope="module")
def expected(cpu, problem):
    return run(cpu, problem)


def test_fit_converges_to_its_pinned_bits(cpu, expected):
    assert [number for number, _, _ in expected] == list(range(1, STEPS + 1))
    assert expected[-1][1] < expected[0][1] / 10
    assert_pinned(cpu, "fit", expected[-1][2])


def test_launch_shapes_change_no_bit_of_a_fit(renderer, problem, expected):
    assert (
        run(renderer, problem) == run(renderer.with_options(schedule_seed=3), problem) == expected
    )


def test_a_fit_that_moves_to_the_cpu_midway_keeps_its_bits(
    renderer, cpu, problem, expected, tmp_path
):
    file = tmp_path / "checkpoint"
    first_half = run(renderer, problem, STEPS // 2, checkpoint=file)
    with pytest.raises(br.InvalidArgumentError, match="exists: resume from it"):
        run(cpu, problem, checkpoint=file)
    assert first_half + run(cpu, problem, checkpoint=file, resume=True) == expected
    assert [path.name for path in tmp_path.iterdir()] == ["checkpoint"]


@contextlib.contextmanager
def restartable_server():
    """Gives a connection, and a function that kills its server and soon starts another."""
    servers = [LocalServer(flags=["--listen=127.0.0.1:0"])]
    address = servers[0].address

    def restart():
        servers[-1].process.kill()
        servers[-1].process.wait()
        threading.Timer(
            0.3, lambda: servers.append(LocalServer(flags=[f"--listen={address}"]))
        ).start()

    try:
        with br.connect(address) as connected:
            yield connected, restart
    finally:
        for server in servers:
            server.stop()


@pytest.mark.parametrize("checkpoint_seconds", [0, 1000])
def test_server_killed_midway_and_restarted(problem, expected, checkpoint_seconds):
    seen = []
    with (
        restartable_server() as (connected, restart),
        connected.optimize(problem, steps=STEPS, checkpoint_seconds=checkpoint_seconds) as fit,
    ):
        for step in fit:
            seen.append((step.number, step.loss, step.fingerprint))
            if step.number == 200:
                restart()
    assert seen == expected


def test_other_clients_change_no_bit_of_a_fit(renderer, problem, expected):
    finished = threading.Event()

    def load(size):
        mesh, calls = br.shapes.blob(3), 0
        while not finished.is_set() and calls < 2000:
            renderer.backward(
                mesh, br.Camera.orbit(mesh, height=size, width=size), alpha=np.ones((1, size, size))
            )
            calls += 1
        return calls

    with concurrent.futures.ThreadPoolExecutor() as pool:
        loads = [pool.submit(load, size) for size in (40, 64, 90)]
        fits = [pool.submit(run, renderer, problem) for _ in range(2)]
        concurrent.futures.wait(fits)
        finished.set()
    assert [fit.result() for fit in fits] == [expected, expected]
    assert min(load.result() for load in loads) > 0


def test_previews_change_no_bit_and_show_the_current_step(renderer, problem, expected):
    with renderer.optimize(problem, steps=80) as fit:
        for step in fit:
            assert step.fingerprint == expected[step.number - 1][2]
            if step.number in (5, 23, 24, 61):
                assert fit.parameters().fingerprint == step.fingerprint
                assert fit.preview(problem.previews[0])[problem.previews[0]].shape == (2, 48, 48, 3)
                assert run(renderer, problem, step.number + 1, resume=fit.checkpoint()) == [
                    expected[step.number]
                ]


def test_changes_survive_a_checkpoint_and_a_restart(problem, expected):
    colors, target = problem.parameters[1].tensor, problem.batch.tensors[2]

    def changed_fit(renderer, at_step_40):
        with renderer.optimize(problem, steps=60) as fit:
            for step in fit:
                if step.number == 21:
                    fit.set_learning_rate(colors, 0.05)
                    fit.set_weight("mask", 0.5)
                if step.number == 30:
                    fit.replace(target, 1 - target)
                    fit.step_with({problem.previews[0]: 1e-3 * noise(1, 2, 48, 48, 3)})
                if step.number == 40:
                    result = at_step_40(fit)
        return step.fingerprint, result

    with restartable_server() as (connected, restart):
        plain, checkpoint = changed_fit(connected, br.Fit.checkpoint)
        assert plain != expected[59][2]
        assert run(connected, problem, 60, resume=checkpoint)[-1][2] == plain
        assert changed_fit(connected, lambda fit: restart())[0] == plain


def small_problem(rate=0.1, target=0.75, **settings):
    mesh = rectangle(1.25, 1.25, 6.5, 5.5, attributes=np.full((4, 1), 0.25))
    color = br.ops.render_mesh(mesh, pixel_camera(8, 8)).color
    losses = {"color": br.losses.l2(color, np.full((1, 8, 8, 1), target))}
    parameters = [br.Adam(mesh.vertices, rate), br.Sgd(mesh.attributes, 0.5, momentum=0.5)]
    return br.Problem(
        **{"losses": losses, "parameters": parameters, "previews": [color]} | settings
    )


def test_weights_rates_and_targets_take_effect(renderer):
    x, target = np.zeros(1), np.ones(1)
    with renderer.optimize(
        br.Problem({"l1": br.losses.l1(x, target)}, [br.Sgd(x, 0.125)]), steps=9
    ) as fit:
        changes = [
            lambda: None,
            lambda: fit.set_weight("l1", 2),
            lambda: fit.set_learning_rate(x, 0.25),
            lambda: fit.replace(target, [-1]),
        ]
        positions = []
        for change in changes:
            change()
            next(iter(fit))
            positions.append(fit.parameters()[x].item())
    assert positions == [0.125, 0.375, 0.875, 0.375]


def test_gradients_from_the_client_equal_the_servers_own(renderer):
    problem = small_problem()
    color = problem.previews[0]
    with renderer.optimize(dataclasses.replace(problem, losses={})) as fit:
        steps = [
            fit.step_with({color: (fit.preview(color)[color] - np.float32(0.75)) / 32})
            for _ in range(20)
        ]
    assert [step.fingerprint for step in steps] == [
        fingerprint for _, _, fingerprint in run(renderer, problem, 20)
    ]


def test_version_1_checkpoint_still_opens(renderer):
    with renderer.optimize(small_problem(), steps=12, resume=VERSION_1.read_bytes()) as fit:
        assert (fit.step, fit.parameters().fingerprint) == (7, "e343a95ee51e0f41")
        assert list(fit)[-1].loss == pytest.approx(
            run(renderer, small_problem(), 12)[-1][1], rel=1e-4
        )


def resealed(data):
    crc = 0xFFFFFFFF
    for byte in data[:-4]:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    return data[:-4] + struct.pack("<I", crc ^ 0xFFFFFFFF)


def test_bad_checkpoints_are_refused_by_name(renderer):
    good = VERSION_1.read_bytes()
    cases = [
        (b"", small_problem(), "truncated"),
        (good[:-1], small_problem(), "truncated"),
        (good[:200] + bytes([good[200] ^ 1]) + good[201:], small_problem(), "damaged"),
        (b"PK" + good, small_problem(), "not a Bitraster checkpoint"),
        (
            resealed(good[:8] + struct.pack("<I", 3) + good[12:]),
            small_problem(),
            "newer .* format 3",
        ),
        (
            resealed(good.replace(b"first_moment/v", b"first_moment/x")),
            small_problem(),
            "damaged: entry .* is missing",
        ),
        (good, small_problem(rate=0.2), "mismatched: .* parameter groups"),
        (good, small_problem(target=0.5), "mismatched: .* tensor target"),
    ]
    for checkpoint, problem, message in cases:
        with pytest.raises(br.InvalidArgumentError, match=message):
            renderer.optimize(problem, resume=checkpoint)


def test_diverging_fit_stops_at_its_last_good_step(renderer, tmp_path):
    x = np.ones(1)
    problem = br.Problem(
        {"square": br.losses.l2(x, [0])}, [br.Sgd(x, 1.5)]
    )  # x doubles in each step.
    fit = renderer.optimize(problem, steps=1000, checkpoint=tmp_path / "last")
    with pytest.raises(br.OutOfRangeError, match='diverged at step 65: the loss "square"'):
        list(fit)
    assert (fit.step, fit.parameters()[x].item()) == (64, 2.0**64)
    assert renderer.optimize(problem, checkpoint=tmp_path / "last", resume=True).step == 64


def test_bounds_do_not_hide_a_bad_gradient(renderer):
    x = np.ones(1)
    problem = br.Problem(
        {"a": br.losses.l2(x, [0])}, [br.Sgd(x, 1, min=0, max=1)], weights={"a": 3e38}
    )
    with pytest.raises(br.OutOfRangeError, match="step 1: the gradient of"):
        run(renderer, problem)


def test_bad_problems_and_commands(renderer):
    problem = small_problem()
    vertices, color = problem.parameters[0].tensor, problem.previews[0]
    for changes, message in [
        ({"parameters": [br.Adam(vertices.copy(), 1)]}, "not a copy"),
        ({"parameters": [br.Adam(vertices, -1)]}, r"parameters\[0\]: learning_rate"),
        ({"parameters": [br.Adam(vertices, 1, beta2=1)]}, "beta2 must lie"),
        ({"parameters": [br.Adam(vertices, 1, unit_quaternions=True)]}, r"expected \[..., 4\]"),
        ({"parameters": [br.Adam(vertices, 1)] * 2}, "listed twice"),
        ({"parameters": [br.LargeSteps(vertices, 1, faces=[[0, 1, 4]])]}, "large_steps.faces"),
        ({"parameters": []}, "parameters: is empty"),
        ({"losses": {"image": color}}, "expected one number"),
        ({"losses": {}}, '"vertices" has no gradient'),
        ({"weights": {"colour": 1}}, "no loss named 'colour'"),
        ({"batch": br.MiniBatch([vertices], 5)}, "of at least 5"),
    ]:
        with pytest.raises(br.InvalidArgumentError, match=message):
            run(renderer, dataclasses.replace(problem, **changes))

    with renderer.optimize(problem, steps=3) as fit:
        for command, message in [
            (lambda: fit.set_learning_rate(vertices, np.nan), "learning_rate"),
            (lambda: fit.replace(vertices, vertices), "not parameters"),
            (lambda: fit.step_with({color: np.ones(3)}), "has shape"),
            (lambda: fit.step_with({color: np.full((1, 8, 8, 1), np.nan)}), "NaN"),
        ]:
            with pytest.raises(br.InvalidArgumentError, match=message):
                command()
        assert list(fit)[-1].fingerprint == run(renderer, problem, 3)[-1][2]


@contextlib.contextmanager
def raw_fit(renderer, problem=None):
    """The stream of a started fit."""
    graph, message = (problem or small_problem(rate=0)).compile()
    message.graph.tensors.extend(describe(graph.tensors))
    with contextlib.closing(renderer.caller.transport.open_stream("Optimize")) as stream:
        stream.send(start={"problem": message})
        stream.send_needed(graph.tensors)
        until_done(stream)
        yield stream


def until_done(stream):
    while not (reply := stream.receive()).HasField("done"):
        pass
    return reply.done


def test_a_run_that_is_sent_twice_is_taken_once(renderer):
    with raw_fit(renderer) as stream:
        for step, reached, code in [(0, 10, 0), (0, 10, 0), (10, 20, 0), (0, 20, 9), (21, 20, 9)]:
            stream.send(step=step, run={"steps": 10})
            done = until_done(stream)
            assert (done.step, done.error_code) == (reached, code)


def test_stop_ends_a_run_and_keeps_the_fit(renderer):
    with raw_fit(renderer) as stream:
        stream.send(run={"steps": 10**9})
        stream.receive()
        stream.send(stop={})
        reached = until_done(stream).step
        assert until_done(stream).step == reached < 10**9
        stream.send(run={"steps": 1})
        assert until_done(stream).step == reached + 1


def test_slow_reader_holds_the_run_up_and_a_vanished_client_frees_all():
    def kernel_launches():
        return metric(server, "bitraster_kernel_duration_seconds_count")

    def has_stalled():
        before = kernel_launches()
        time.sleep(0.5)
        return kernel_launches() == before

    server = LocalServer(
        flags=["--metrics_listen=127.0.0.1:0", "--profile_every=1", "--cache_mb=1"]
    )
    with br.connect(server.address) as connected:
        run(connected, small_problem(), 1)
        idle = connected.info().devices[0].memory_in_use_bytes
        x = np.zeros(1)
        terms = dict.fromkeys(map(str, range(2000)), br.losses.l2(x, [1]))  # For long records.
        with raw_fit(connected, br.Problem(terms, [br.Sgd(x, 0)])) as stream:
            stream.send(run={"steps": 10**9})
            stream.receive()
            assert wait_until(has_stalled)
        assert wait_until(lambda: connected.info().devices[0].memory_in_use_bytes <= idle)
    server.stop()
