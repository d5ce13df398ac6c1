"""No client can take the host's memory or threads without bound, or keep what it holds."""

import asyncio
import concurrent.futures
import contextlib
import time

import grpc
import numpy as np
import pytest

import bitraster as br
from bitraster.v1 import fit_pb2, service_pb2
from tests.e2e import raw
from tests.e2e.helpers import metric, noise, serving, wait_until

MIB = 1 << 20
TOKEN = "a-token-0123456789abcdef"


def floats(name, count, data=None):
    return {"name": name, "dtype": "DATA_TYPE_FLOAT32", "shape": [count], "data": data}


def echo(count, times=1, with_data=True):
    tensor = floats("x", count, bytes(4 * count) if with_data else None)
    return service_pb2.RenderRequest(graph={"tensors": [tensor]}, outputs=[{"name": "x"}] * times)


def large_result(mebibytes):
    """A small request, of many copies of one row."""
    repeat = {"parts": [{"tensor": "x", "copies": mebibytes * 256}], "axis": -1, "output": "y"}
    graph = {"tensors": [floats("x", 1024, bytes(4096))], "operators": [{"concatenate": repeat}]}
    return service_pb2.RenderRequest(graph=graph, outputs=[{"name": "y"}])


def opening(request):
    return service_pb2.RenderStreamRequest(request=request)


def chunk(size):
    return service_pb2.RenderStreamRequest(chunk=bytes(size))


def chunk_bytes(replies):
    return sum(len(service_pb2.RenderStreamResponse.FromString(x).chunk) for x in replies)


def assert_serves(client, count=300_000):
    vectors = br.ops.normalize(np.ones((count, 3), np.float32))
    assert np.allclose(client.evaluate(vectors)[vectors], 3**-0.5)


@contextlib.contextmanager
def raw_serving(*flags, **options):
    with serving(*flags, **options) as (server, client), raw.open_channel(server) as channel:
        yield server, client, channel


def test_slow_readers_wait_for_the_hosts_memory_and_all_get_their_results():
    with (
        raw_serving("--memory_limit_mb=256") as (server, client, channel),
        contextlib.ExitStack() as stack,
    ):
        before = raw.peak_mebibytes(server)
        assert metric(server, "bitraster_host_memory_limit_bytes") == 1024 * MIB
        readers = [
            stack.enter_context(raw.stream(channel, "RenderStream", opening(large_result(200))))[0]
            for _ in range(10)
        ]
        assert wait_until(lambda: metric(server, "bitraster_host_memory_bytes") > 1000 * MIB)
        assert_serves(client, 10)
        with concurrent.futures.ThreadPoolExecutor(10) as pool:
            assert list(pool.map(chunk_bytes, readers)) == [200 * MIB] * 10
        # The calls' limit, the device's, and the blocks that are kept.
        assert raw.peak_mebibytes(server) - before < 1024 + 256 + 256
        assert wait_until(lambda: metric(server, "bitraster_host_memory_bytes") == 0)


@pytest.mark.parametrize("method", ["RenderStream", "Render"])
def test_a_reader_that_stalls_is_cut_off(method):
    request = large_result(60)
    with raw_serving("--stall_seconds=1") as (server, client, channel):
        with raw.stream(channel, method, request if method == "Render" else opening(request)):
            assert wait_until(lambda: metric(server, "bitraster_host_memory_bytes") >= 60 * MIB)
            assert wait_until(lambda: metric(server, "bitraster_host_memory_bytes") == 0)
        assert_serves(client)


def test_an_output_named_many_times_is_held_once_or_refused():
    with raw_serving("--memory_limit_mb=256") as (server, _, channel):
        before = raw.peak_mebibytes(server)
        request = echo(MIB, times=600)
        error = raw.failure(raw.call, channel, "Render", request)
        assert "use the streaming call" in error.details()
        assert raw.reason_of(error) == "RESPONSE_TOO_LARGE"
        with raw.stream(channel, "RenderStream", opening(request)) as (replies, _):
            assert chunk_bytes(replies) == 2400 * MIB
        assert raw.peak_mebibytes(server) - before < 200


def test_results_and_uploads_that_could_never_fit_name_the_flag():
    with raw_serving("--host_memory_mb=16") as (_, client, channel):
        for request in (large_result(17), echo(5 * MIB, with_data=False)):
            with raw.stream(channel, "RenderStream", opening(request)) as (replies, _):
                error = raw.failure(list, replies)
            assert "--host_memory_mb" in error.details()
            assert (error.code(), raw.reason_of(error)) == (
                grpc.StatusCode.RESOURCE_EXHAUSTED,
                None,
            )
        with pytest.raises(br.LimitError, match="--host_memory_mb"):
            client.check(br.ops.normalize(br.ops.gather(np.ones((1, 3)), np.zeros(900_000, int))))
        assert_serves(client)


@pytest.fixture
def guarded(tmp_path):
    (tmp_path / "tokens").write_text(TOKEN)
    flags = (f"--tokens={tmp_path / 'tokens'}", "--host_memory_mb=128")
    with raw_serving(*flags, credentials=br.Credentials(token=TOKEN)) as started:
        yield started


def send_eight(server, path, data, **options):
    def send(_):
        with raw.open_channel(server) as channel:
            return raw.failure(channel.unary_unary(path), data, **options).code()

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        return set(pool.map(send, range(8)))


@pytest.mark.parametrize("method", ["Render", "CheckDeterminism", "GetServerInfo", "RenderStream"])
def test_large_calls_with_no_token_are_not_read(guarded, method):
    server, client, _ = guarded
    before = raw.peak_mebibytes(server)
    codes = send_eight(server, raw.SERVICE + method, echo(25 * MIB).SerializeToString())
    assert codes == {grpc.StatusCode.UNAUTHENTICATED}
    assert raw.peak_mebibytes(server) - before < 100
    assert_serves(client)


def answers(client):
    with contextlib.suppress(br.UnavailableError, br.LimitError):
        return client.info()


def test_health_checks_need_no_token_and_so_have_a_quota(guarded):
    server, client, _ = guarded
    before = raw.peak_mebibytes(server)
    send_eight(server, "/grpc.health.v1.Health/Check", bytes(250 * MIB))
    assert raw.peak_mebibytes(server) - before < 1100
    assert wait_until(lambda: answers(client))
    assert_serves(client)


@pytest.mark.parametrize("method", ["Check", "Watch"])
def test_a_large_health_check_is_refused_unparsed(guarded, method):
    _, _, channel = guarded
    ask = channel.unary_stream(f"/grpc.health.v1.Health/{method}")
    unknown_field, serves = b"\x10\x00", b"\x08\x01"
    assert next(ask(unknown_field * 2048)) == serves
    assert "could not parse" in raw.failure(next, ask(unknown_field * 2049)).details()


def test_a_message_that_would_swell_in_memory_is_refused_before_it_is_parsed():
    empty_outputs = b"\x12\x00" * (10 * MIB)
    with raw_serving("--host_memory_mb=256") as (server, client, channel):
        before = raw.peak_mebibytes(server)
        assert (
            "--host_memory_mb" in raw.failure(raw.call, channel, "Render", empty_outputs).details()
        )
        assert raw.peak_mebibytes(server) - before < 100
        assert_serves(client)


@pytest.mark.parametrize("compression", [grpc.Compression.Gzip, grpc.Compression.Deflate])
def test_compressed_messages_are_read_but_inflate_only_to_the_limit(compression):
    with raw_serving() as (server, _, channel):
        plain, packed = (
            service_pb2.RenderResponse.FromString(
                raw.call(channel, "Render", echo(100_000), compression=chosen)
            ).outputs
            for chosen in (None, compression)
        )
        assert packed == plain
        before = raw.peak_mebibytes(server)
        options = {"request": bytes(300 * MIB), "compression": compression}
        assert "inflates to more" in raw.failure(raw.call, channel, "Render", **options).details()
        raw.failure(channel.unary_unary("/grpc.health.v1.Health/Check"), **options)
        assert raw.peak_mebibytes(server) - before < 50


@pytest.mark.parametrize("method", ["RenderStream", "BackwardStream", "Optimize", "Render"])
def test_a_call_that_sends_nothing_is_told_so(method):
    with raw_serving("--stall_seconds=1") as (_, _, channel), raw.stream(channel, method) as silent:
        error = raw.failure(list, silent[0])
    assert error.code() == grpc.StatusCode.DEADLINE_EXCEEDED
    assert "first message" in error.details()
    assert "--stall_seconds" in error.details()


def test_silent_streams_take_no_thread_and_the_oldest_give_way():
    async def flood(server, client):
        async with grpc.aio.insecure_channel(server.address) as channel:
            threads = raw.process_status(server, "Threads")
            calls = [channel.stream_stream(raw.SERVICE + "Optimize")() for _ in range(4200)]
            ends = [asyncio.ensure_future(call.details()) for call in calls]
            async with asyncio.timeout(120):
                while sum(end.done() for end in ends) < 104:
                    await asyncio.sleep(0.1)
            assert all("limit of 4096" in end.result() for end in ends if end.done())
            assert wait_until(lambda: metric(server, "bitraster_idle_calls") == 4096)
            assert raw.process_status(server, "Threads") < threads + 100
            assert_serves(client)
            for pending in ends:
                pending.cancel()

    with serving() as (server, client):
        asyncio.run(flood(server, client))
        assert wait_until(lambda: metric(server, "bitraster_idle_calls") == 0)


def test_an_upload_that_stalls_holds_only_what_it_sent():
    with raw_serving("--max_upload_mb=1025", "--stall_seconds=3") as (server, client, channel):
        announced = opening(echo(256 * MIB, with_data=False))
        with raw.stream(channel, "RenderStream", announced, chunk(MIB)) as (replies, _):
            next(replies)
            assert_serves(client)
            assert metric(server, "bitraster_host_memory_bytes") < 16 * MIB
            assert 'stalled in sending tensor "x"' in raw.failure(list, replies).details()
        assert wait_until(lambda: metric(server, "bitraster_open_calls") == 0)


def test_an_upload_that_is_too_slow_is_cut_off():
    with raw_serving("--stall_seconds=1") as (_, _, channel):
        announced = opening(echo(MIB, with_data=False))
        with raw.stream(channel, "RenderStream", announced) as (replies, send):
            next(replies)
            assert wait_until(lambda: send(chunk(4)) or replies.done())
            assert "--stall_seconds" in replies.details()


def test_uploads_that_wait_for_each_other_do_not_both_fail():
    request = opening(echo(3 * MIB // 4, with_data=False))
    with (
        raw_serving("--max_upload_mb=4") as (server, _, channel),
        raw.stream(channel, "RenderStream", request, chunk(2 * MIB)) as first,
        raw.stream(channel, "RenderStream", request, chunk(2 * MIB)) as second,
    ):
        assert wait_until(lambda: metric(server, "bitraster_host_memory_bytes") >= 6 * MIB)
        outcomes = set()
        for _, send in (first, second):
            send(chunk(MIB))
        for replies, _ in (first, second):
            try:
                outcomes.add(chunk_bytes(replies))
            except grpc.RpcError as error:
                outcomes.add(raw.reason_of(error))
        assert outcomes == {3 * MIB, "BUSY"}


def test_calls_whose_uploads_and_results_do_not_fit_together_take_turns():
    with (
        serving("--host_memory_mb=32") as (_, client),
        concurrent.futures.ThreadPoolExecutor(4) as pool,
    ):
        assert len(list(pool.map(lambda _: assert_serves(client, MIB), range(12)))) == 12


def test_a_fit_may_idle_between_commands_for_longer_than_the_stall_limit():
    x = np.zeros(4)
    graph, problem = br.Problem({"l2": br.losses.l2(x, noise(1, 4))}, [br.Sgd(x, 0.1)]).compile()
    problem.graph.tensors.extend(t.describe(name, True) for name, t in graph.tensors.items())
    start = fit_pb2.OptimizeRequest(start={"problem": problem})
    with (
        raw_serving("--stall_seconds=1") as (_, _, channel),
        raw.stream(channel, "Optimize", start) as (replies, send),
    ):
        time.sleep(2)
        send(fit_pb2.OptimizeRequest(run={"steps": 1}))
        dones = (
            m.done for m in map(fit_pb2.OptimizeResponse.FromString, replies) if m.done.ByteSize()
        )
        assert [next(dones).step for _ in range(2)] == [0, 1]


@pytest.mark.usefixtures("faulty")
def test_defaults_are_shares_of_the_control_groups_limit(monkeypatch, tmp_path):
    for path, text in {
        "proc/self/cgroup": "0::/pod/server\n",
        "sys/fs/cgroup/pod/memory.max": f"{800 * MIB}\n",
        "sys/fs/cgroup/pod/server/memory.max": "max\n",
    }.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text)
    monkeypatch.setenv("BITRASTER_TEST_ROOT", str(tmp_path))
    with serving() as (server, client):
        assert client.info().devices[0].memory_limit_bytes == 400 * MIB
        assert metric(server, "bitraster_host_memory_limit_bytes") == 200 * MIB
