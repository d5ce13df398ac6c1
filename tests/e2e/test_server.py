"""The service as a gRPC client and an operator see it."""

import concurrent.futures
import json
import re
import shutil
import subprocess

import grpc
import numpy as np
import pytest

import bitraster as br
from bitraster.server_process import LocalServer
from bitraster.tensors import Packed
from bitraster.v1 import service_pb2
from tests.e2e.helpers import noise, scrape

MESH = br.shapes.blob(2)
CAMERA = br.Camera.orbit(MESH, height=32, width=32)


@pytest.fixture(scope="module")
def server():
    flags = [
        "--listen=127.0.0.1:0",
        "--metrics_listen=127.0.0.1:0",
        "--profile_every=1",
        "--cache_mb=1",
        "--memory_limit_mb=64",
    ]
    started = LocalServer(flags=flags)
    yield started
    started.stop()


@pytest.fixture
def client(server):
    with br.connect(server.address) as connected:
        yield connected


@pytest.fixture
def channel(server):
    with grpc.insecure_channel(server.address, [("grpc.enable_http_proxy", 0)]) as opened:
        yield opened


def echo(*tensors):
    return service_pb2.RenderRequest(
        graph={"tensors": tensors}, outputs=[{"name": tensors[0].name}]
    )


def render(channel, request):
    data = request if isinstance(request, bytes) else request.SerializeToString()
    return service_pb2.RenderResponse.FromString(
        channel.unary_unary("/bitraster.v1.RendererService/Render")(data)
    )


def refusal(call, *arguments):
    with pytest.raises(grpc.RpcError) as caught:
        call(*arguments)
    return f"{caught.value.code().name}: {caught.value.details()}"


def test_cached_tensor_is_used_by_digest_until_it_is_evicted(channel):
    first, second = (br.Resident(noise(seed, 150_000)).packed("x", False) for seed in (1, 2))
    assert refusal(render, channel, echo(first.describe("x", False))).startswith("NOT_FOUND")
    sent = render(channel, echo(first.describe("x", True)))
    assert render(channel, echo(first.describe("x", False))).outputs == sent.outputs
    render(channel, echo(second.describe("x", True)))
    assert refusal(render, channel, echo(first.describe("x", False))).startswith("NOT_FOUND")


def test_client_sends_an_evicted_tensor_again(client):
    values = [br.concatenate([br.Resident(noise(seed, 500, 300))]) for seed in (1, 2)]
    results = [client.evaluate(value).fingerprint for value in values * 2]
    assert results[:2] == results[2:]


def test_malformed_tensors_and_requests(channel):
    def changed(**fields):
        tensor = Packed.of([[1, 2, 3]], "x", indices=True).describe("x", True)
        for name in fields:
            tensor.ClearField(name)
        tensor.MergeFrom(type(tensor)(**fields))
        return echo(tensor)

    render(channel, changed())
    assert "digest does not match" in refusal(render, channel, changed(data=bytes(12)))
    assert "another dtype or shape" in refusal(render, channel, changed(shape=[3, 1], data=b""))
    assert "has 5 bytes" in refusal(render, channel, changed(data=bytes(5), digest=""))
    assert "negative size" in refusal(render, channel, changed(shape=[-1]))
    assert "limit of 2147483647" in refusal(render, channel, changed(shape=[2**40, 2**40]))
    assert "not start with #" in refusal(render, channel, changed(name="#0"))
    assert "dtype: this server does not know the value 77" in refusal(
        render, channel, changed(dtype=77)
    )
    assert "does not know field 15" in refusal(
        render, channel, changed().SerializeToString() + b"\x78\x01"
    )
    assert "given twice" in refusal(render, channel, echo(*list(changed().graph.tensors) * 2))
    request = changed()
    request.graph.operators.add()
    assert "operators[0]: has no kind" in refusal(render, channel, request)


@pytest.mark.parametrize("chunks", [[], [bytes(4)], [bytes(9)], [b""]])
def test_stream_that_breaks_off_or_runs_over(channel, chunks):
    messages = [
        {"request": echo(Packed.of([1.0, 2], "x", False).describe("x", False))},
        *({"chunk": c} for c in chunks),
    ]
    call = channel.stream_stream(
        "/bitraster.v1.RendererService/RenderStream",
        service_pb2.RenderStreamRequest.SerializeToString,
    )
    replies = call(service_pb2.RenderStreamRequest(**message) for message in messages)
    assert 'INVALID_ARGUMENT: tensor "x": expected chunks of 8 bytes' in refusal(list, replies)


def test_unary_and_streaming_calls_agree(renderer, monkeypatch):
    def both():
        frame, gradients = (
            renderer.render(MESH, CAMERA),
            renderer.backward(MESH, CAMERA, color=noise(1, 1, 32, 32, 3)),
        )
        return (
            frame.fingerprint,
            frame.color.tobytes(),
            gradients.fingerprint,
            gradients.vertices.tobytes(),
        )

    unary = both()
    monkeypatch.setattr("bitraster._transport.transport._MAX_UNARY_SIZE", -1)
    monkeypatch.setattr("bitraster._transport.transport.CHUNK_SIZE", 1001)
    assert both() == unary


def test_results_beyond_the_unary_limit_arrive(renderer):
    rows = noise(1, 1024, 64)
    value = br.concatenate([rows] * 1100)
    result = renderer.evaluate(value)[value]
    assert result.nbytes > 256 << 20
    np.testing.assert_array_equal(result[-1024:], rows)


def test_the_clients_fingerprint_is_the_servers(channel, client):
    array = noise(1, 2, 3)
    value = br.concatenate([array])
    assert (
        client.evaluate(value).fingerprint
        == render(channel, echo(Packed.of(array, "x", False).describe("x", True))).fingerprint
    )


def test_job_over_the_memory_limit_is_refused_and_the_next_works(client):
    with pytest.raises(
        br.LimitError, match=r"needs \d+ more bytes .* and \d+ of its limit of 67108864 are free"
    ):
        client.render(MESH, br.Camera.orbit(MESH, height=2048, width=2048))
    assert client.render(MESH, CAMERA).stats["covered_pixels"][0] > 0
    assert client.info().devices[0].memory_in_use_bytes <= 1 << 20


def test_pinned_numerics_version(server, client):
    version = client.render(MESH, CAMERA).report.numerics_version
    with br.connect(server.address, numerics_version=version) as same:
        same.render(MESH, CAMERA)
    with (
        br.connect(server.address, numerics_version=version + 1) as other,
        pytest.raises(br.VersionError),
    ):
        other.render(MESH, CAMERA)


def test_concurrent_calls_give_their_solo_results(client):
    def work(size):
        return client.render(MESH, br.Camera.orbit(MESH, height=size, width=size)).fingerprint

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(20, 60))) == list(map(work, range(20, 60)))


def test_metrics_have_calls_and_kernel_timings(server, client):
    client.backward(MESH, CAMERA, alpha=np.ones((1, 32, 32)))
    with pytest.raises(br.InvalidArgumentError):
        client.render(MESH.replace(faces=[[0, 1, -1]]), CAMERA)
    text = scrape(server)
    assert re.search(r'bitraster_kernel_duration_seconds_count{kernel="raster_small"} [1-9]', text)
    assert re.search(
        r'bitraster_calls_total{method="Render",status="INVALID_ARGUMENT"} [1-9]', text
    )


def test_profile_lists_kernels_only_when_asked(client):
    assert not client.render(MESH, CAMERA).report.kernels
    assert "raster_small" in {
        k.name for k in client.with_options(profile=True).render(MESH, CAMERA).report.kernels
    }


def test_health(channel):
    serving = b"\x08\x01"  # Field 1, the status, is 1.
    assert channel.unary_unary("/grpc.health.v1.Health/Check")(b"") == serving


@pytest.mark.skipif(not shutil.which("grpcurl"), reason="needs grpcurl")
def test_reflection_lets_grpcurl_make_a_call(server):
    command = [
        "grpcurl",
        "-plaintext",
        server.address,
        "bitraster.v1.RendererService/GetServerInfo",
    ]
    assert "render_mesh" in json.loads(subprocess.check_output(command))["operators"]


@pytest.mark.parametrize(
    ("device", "flags", "message"),
    [
        ("cuda:99", [], r"cannot use cuda:99: .*driver: .*architectures built: \d"),
        ("tpu", [], "use auto, cpu or cuda:N"),
        ("cpu", ["--listen={address}"], "cannot listen on"),
        ("cpu", ["--listen=127.0.0.1:99999"], "a port is at most 65535"),
        ("cpu", ["--metrics_listen={address}"], "cannot serve metrics on"),
    ],
)
def test_server_that_cannot_start_says_why(server, device, flags, message):
    with pytest.raises(br.UnavailableError, match=message):
        br.local(device, flags=[flag.format(address=server.address) for flag in flags])


def test_server_ends_with_its_parent_and_the_client_says_so():
    server = LocalServer("cpu")
    with br.connect(server.address) as client:
        server.process.stdin.close()
        server.process.stdin = None
        assert server.process.wait(timeout=60) == 0
        with pytest.raises(br.UnavailableError, match="no Bitraster server answers"):
            client.info()
