"""Determinism checks, overload, faults, shutdown and replicas."""

import concurrent.futures
import contextlib
import time

import grpc
import numpy as np
import pytest

import bitraster as br
from bitraster._cli.main import main
from bitraster.server_process import LocalServer
from bitraster.v1 import service_pb2
from tests.e2e import raw
from tests.e2e.helpers import metric, noise, serving, wait_until

MESH = br.shapes.blob(2)
CAMERA = br.Camera.orbit(MESH, height=32, width=32)
RASTER = br.ops.rasterize(MESH, CAMERA)
BLENDED = br.ops.antialias(RASTER, noise(1, 1, 32, 32, 3)).image


def test_check_finds_no_difference(renderer, capsys, tmp_path):
    result = renderer.check(
        BLENDED, upstream={BLENDED: None}, wrt=[MESH.vertices], against_cpu=True
    )
    assert (result.runs, result.HasField("difference")) == (11, False)
    assert result.output_fingerprint == renderer.evaluate(BLENDED).fingerprint
    assert main(["check", "--runs=3", "--against-cpu"]) == 0
    assert "4 runs agree" in capsys.readouterr().out
    tensor = '{"name": "v", "dtype": "DATA_TYPE_UINT8", "shape": [3], "data": "AAME"}'
    (tmp_path / "a.json").write_text(
        f'{{"graph": {{"tensors": [{tensor}]}}, "outputs": [{{"name": "v"}}]}}'
    )
    assert main(["check", str(tmp_path / "a.json")]) == 0


@pytest.mark.usefixtures("faulty")
def test_check_finds_an_injected_bit_flip(capsys):
    with serving("--flip_bit") as (server, client):
        found = client.check(br.losses.l2(BLENDED, np.zeros((1, 32, 32, 3))).total).difference
        assert (found.operator_index, found.tensor, list(found.element)) == (
            3,
            "output",
            [0, 0, 1, 2],
        )
        assert (found.ulps, found.element_count, found.is_gradient) == (1, 1, False)
        assert main(["check", "--server", server.address]) == 1
    assert "run 2, on cpu, differs first in operator" in capsys.readouterr().err


@pytest.mark.usefixtures("faulty")
def test_check_finds_a_fault_that_hides_when_steps_are_observed():
    with serving("--flip_bit", "--hide_when_observed") as (_, client):
        result = client.check(BLENDED)
    found = result.difference
    assert (result.runs, found.operator_index, found.tensor) == (2, 3, "output")
    assert (list(found.element), found.ulps, found.element_count) == ([0, 0, 1, 2], 1, 1)


@pytest.mark.usefixtures("faulty")
@pytest.mark.parametrize(
    ("flip", "result"), [("--noflip_bit", "match"), ("--flip_bit", "mismatch")]
)
def test_audits_repeat_their_share_and_count_mismatches(flip, result):
    with serving(flip, "--audit_fraction=0.25") as (server, client):
        for _ in range(12):
            client.evaluate(BLENDED)
        assert wait_until(lambda: metric(server, "bitraster_audits_total") == 3)
        assert metric(server, f'bitraster_audits_total{{result="{result}"}}') == 3


@pytest.mark.usefixtures("faulty")
def test_a_server_whose_sort_gives_zeros_refuses_to_start():
    with pytest.raises(br.UnavailableError, match="wrong answer to the known sort problem"):
        br.local(flags=["--sort_gives_zeros"])


def test_the_product_has_no_way_to_inject_a_fault():
    with pytest.raises(br.UnavailableError, match="Unknown command line flag 'flip_bit'"):
        br.local(flags=["--flip_bit"])


@contextlib.contextmanager
def stalled_call(client):
    """A call that holds its place while the server waits for its data."""
    tensor = {"name": "x", "dtype": "DATA_TYPE_FLOAT32", "shape": [1]}
    with contextlib.closing(client.caller.transport.open_stream("RenderStream")) as stream:
        stream.send(request={"graph": {"tensors": [tensor]}, "outputs": [{"name": "x"}]})
        stream.receive()
        yield stream


@pytest.mark.usefixtures("faulty")
def test_device_fault_fails_calls_in_flight_and_ends_the_process(tmp_path):
    with serving(f"--fail_if_exists={tmp_path / 'fault'}") as (server, client):
        with grpc.insecure_channel(server.address) as channel, stalled_call(client) as in_flight:
            health = channel.unary_stream("/grpc.health.v1.Health/Watch")(b"")
            assert next(health) == b"\x08\x01"  # SERVING
            (tmp_path / "fault").touch()
            with stalled_call(client) as first:
                for stream in (first, in_flight):
                    stream.send_chunks(bytes(4))
                    with pytest.raises(grpc.RpcError, match=r"(?s)UNAVAILABLE.*an injected fault"):
                        stream.receive()
            assert next(health) == b"\x08\x02"  # NOT_SERVING
        assert server.process.wait(timeout=60) == 1


def quadratic():
    x = np.zeros(4)
    return br.Problem({"l2": br.losses.l2(x, noise(1, 4))}, [br.Adam(x, 1e-4)])


def test_excess_is_refused_and_a_vanished_client_frees_its_place():
    with serving("--max_calls=2", "--max_fits=1") as (server, client):
        with stalled_call(client), stalled_call(client), client.optimize(quadratic()):
            with pytest.raises(br.LimitError, match=r"busy: .* 2 calls \(--max_calls\)"):
                client.render(MESH, CAMERA)
            with pytest.raises(br.LimitError, match="--max_fits"):
                client.optimize(quadratic())
            assert metric(server, "bitraster_open_") == 3
        assert wait_until(lambda: metric(server, "bitraster_open_") == 0)
        assert client.render(MESH, CAMERA).stats["covered_pixels"][0] > 0


def test_memory_is_flat_over_ten_thousand_calls():
    mesh = br.shapes.blob(0)
    color = br.ops.render_mesh(mesh, br.Camera.orbit(mesh, height=8, width=8)).color
    with serving("--audit_fraction=0.1") as (server, client):
        sizes = []
        for calls in (1000, 9000):
            for _ in range(calls):
                client.gradients({color: None}, [mesh.vertices])
            sizes.append(raw.process_status(server, "VmRSS") << 10)
        assert sizes[1] - sizes[0] < 4 << 20
        assert client.info().devices[0].memory_in_use_bytes < 1 << 16
        assert metric(server, 'bitraster_cache_lookups_total{result="hit"}') == 9999


def test_a_deadline_stops_the_work():
    """Unstopped, these runs would take the CPU many minutes."""
    ball = br.shapes.blob(5)
    alpha = br.ops.render_mesh(ball, br.Camera.orbit(ball, views=16, height=1024, width=1024)).alpha
    with serving("--device=cpu", timeout=0.5) as (server, client):
        with pytest.raises(br.UnavailableError, match="did not answer in time"):
            client.check(alpha, runs=1000)
        assert wait_until(lambda: metric(server, "bitraster_open_calls") == 0)


def test_calls_spread_over_several_devices():
    with serving("--device=cpu,cpu,cpu", "--threads=1") as (_, client):
        with (
            client.optimize(quadratic()),
            client.optimize(quadratic()),
            client.optimize(quadratic()),
        ):
            assert [device.memory_in_use_bytes > 0 for device in client.info().devices] == [
                True
            ] * 3
        with concurrent.futures.ThreadPoolExecutor(8) as pool:
            assert (
                len(set(pool.map(lambda _: client.render(MESH, CAMERA).fingerprint, range(100))))
                == 1
            )


def test_workers_share_one_cache_and_one_limit():
    """Three of the large jobs do not fit in the memory together."""
    large = br.Camera.orbit(MESH, height=1024, width=1024)

    def render(i):
        return client.render(MESH, large if i % 4 == 0 else CAMERA, outputs=["alpha"]).fingerprint

    with serving("--lanes=3", "--memory_limit_mb=36") as (server, client):
        assert client.render(MESH, large, outputs=["alpha"]).report.peak_memory_bytes > 12 << 20
        with concurrent.futures.ThreadPoolExecutor(8) as pool:
            assert len(set(pool.map(render, range(48)))) == 2
        assert metric(server, 'bitraster_cache_lookups_total{result="miss"}') == 1
        assert len(client.info().devices) == 1


def test_uploads_are_bounded_on_the_host():
    vectors = np.ones((200_000, 3), np.float32)
    with serving("--max_upload_mb=4") as (_, client):
        with pytest.raises(br.LimitError, match="--max_upload_mb"):
            client.evaluate(br.ops.normalize(np.tile(vectors, (2, 1))))
        for _ in range(3):
            assert client.evaluate(br.ops.normalize(vectors)).fingerprint


def test_a_device_borrows_a_tensor_that_another_has_cached():
    tensor = br.Resident(np.arange(256, dtype=np.uint8)).packed("x", False)

    def echo(with_data):
        request = service_pb2.RenderRequest(
            graph={"tensors": [tensor.describe("x", with_data)]}, outputs=[{"name": "x"}]
        )
        reply = channel.unary_unary("/bitraster.v1.RendererService/Render")(
            request.SerializeToString()
        )
        return service_pb2.RenderResponse.FromString(reply).fingerprint

    with (
        serving("--device=cpu,cpu") as (server, client),
        grpc.insecure_channel(server.address) as channel,
    ):
        sent = echo(with_data=True)
        with contextlib.ExitStack() as stack:
            for _ in range(3):  # These make the device that has the tensor too busy.
                stream = stack.enter_context(
                    contextlib.closing(client.caller.transport.open_stream("RenderStream"))
                )
                never_sent = {"name": "y", "dtype": "DATA_TYPE_FLOAT32"}
                stream.send(
                    request={
                        "graph": {"tensors": [tensor.describe("x", False), never_sent]},
                        "outputs": [{"name": "x"}],
                    }
                )
                assert stream.receive().needed.names == ["y"]
            assert echo(with_data=False) == sent
        assert [device.memory_in_use_bytes for device in client.info().devices] == [1024, 1024]


def test_sigterm_drains_calls_and_hands_a_fit_its_checkpoint():
    graph, problem = quadratic().compile()
    problem.graph.tensors.extend(t.describe(name, True) for name, t in graph.tensors.items())
    with serving() as (server, client):
        with (
            stalled_call(client) as call,
            contextlib.closing(client.caller.transport.open_stream("Optimize")) as fit,
        ):
            fit.send(start={"problem": problem})
            fit.send(run={"steps": 10**9})
            while not fit.receive().HasField("progress"):
                pass
            server.process.terminate()
            while not (reply := fit.receive()).HasField("done"):
                pass
            checkpoint = bytearray(reply.done.checkpoint_size)
            fit.receive_into(memoryview(checkpoint))
            call.send_chunks(bytes(4))
            assert call.receive().response.fingerprint
        assert server.process.wait(timeout=60) == 0
    with br.local() as other, other.optimize(quadratic(), resume=bytes(checkpoint)) as resumed:
        assert resumed.step == reply.done.step > 0


@pytest.mark.parametrize("stop", ["kill", "terminate"])
def test_losing_replicas_under_load_loses_no_call_and_no_fit(renderer, stop):
    def calls(client):
        results = set()
        for _ in range(150):
            results.add(client.backward(MESH, CAMERA, alpha=np.ones((1, 32, 32))).fingerprint)
        return results

    def fit(client, on_step=lambda step: None):
        with client.optimize(quadratic(), steps=3000) as running:
            return [on_step(step) or step.fingerprint for step in running]

    def stop_two(step):
        if step.number in (700, 1500):
            getattr(servers[step.number // 1000].process, stop)()
        time.sleep(2e-4)

    servers = [LocalServer(flags=["--listen=127.0.0.1:0"]) for _ in range(3)]
    address = "ipv4:" + ",".join(server.address for server in servers)
    with br.connect(address) as client, concurrent.futures.ThreadPoolExecutor(6) as pool:
        slow = [stop_two, *[lambda step: time.sleep(2e-4)] * 2]
        fits = [pool.submit(fit, client, on_step) for on_step in slow]
        loads = [pool.submit(calls, client) for _ in range(3)]
        assert [future.result() for future in fits] == [fit(renderer)] * 3
        assert [future.result() for future in loads] == [calls(renderer)] * 3
    for server in servers:
        server.stop()


def test_log_carries_the_request_id_and_keeps_client_text_on_one_line():
    with serving() as (server, client):
        with pytest.raises(br.InvalidArgumentError):
            client.optimize(
                br.Problem({"a\nW0101 forged\x1b[0m": RASTER.depth}, [br.Adam(MESH.vertices, 1)])
            )
        with grpc.insecure_channel(server.address) as channel, pytest.raises(grpc.RpcError):
            channel.unary_unary("/bitraster.v1.RendererService/Render")(
                b"", metadata=[("x-request-id", "mine-7")]
            )
        first, second = server.log_path.read_text().splitlines()[-2:]
    assert "Optimize INVALID_ARGUMENT" in first
    assert "forged" in first
    assert first.isprintable()
    assert 'request "mine-7" Render INVALID_ARGUMENT' in second
