"""What a client does after each kind of failure: try elsewhere, wait, or stop."""

import collections
import contextlib
import itertools
import threading
import time

import numpy as np
import pytest

import bitraster as br
from bitraster.server_process import LocalServer
from bitraster.v1 import error_pb2
from tests.e2e.helpers import metric, noise, serving, wait_until
from tests.e2e.proxies import EndCall, Proxy

MESH = br.shapes.blob(1)
CAMERA = br.Camera.orbit(MESH, height=8, width=8)
LARGE = br.Camera.orbit(MESH, height=200, width=200)
X, TARGET = np.zeros(4), noise(1, 4)
PROBLEM = br.Problem({"l2": br.losses.l2(X, TARGET)}, [br.Adam(X, 1e-2)])
STEPS = 40
REQUESTS = {
    "unary": lambda client: client.render(MESH, CAMERA),
    "stream": lambda client: client.render(MESH, LARGE),
    "backward": lambda client: client.backward(MESH, CAMERA, alpha=np.ones((1, 8, 8))),
    "check": lambda client: client.check(br.ops.normalize(MESH.vertices), runs=2),
    "fit": lambda client: client.optimize(PROBLEM).close(),
}
each_request = pytest.mark.parametrize("send", REQUESTS.values(), ids=REQUESTS)


@pytest.fixture(scope="module")
def backend():
    server = LocalServer("cpu", ["--listen=127.0.0.1:0", "--threads=1"])
    yield server
    server.stop()


@pytest.fixture
def replicas(backend):
    """Makes proxies that act as replicas, and a client that has reached all of them."""
    with contextlib.ExitStack() as stack:

        def make(count, on_request=lambda *arguments: None):
            proxies = [Proxy(backend.address) for _ in range(count)]
            for proxy in proxies:
                stack.callback(proxy.close)
            client = br.connect("ipv4:" + ",".join(proxy.address for proxy in proxies))
            stack.enter_context(client)
            while not all(proxy.calls for proxy in proxies):
                client.evaluate(br.ops.normalize([[1, 0, 0]]))
            for proxy in proxies:
                proxy.calls, proxy.on_request = [], on_request
            return proxies, client

        yield make


def run(client, on_step=lambda step: None, **options):
    """A fit with changes, which must be replayed after a break."""
    seen = []
    with client.optimize(PROBLEM, steps=STEPS, **options) as fit:
        for step in fit:
            seen.append((step.number, step.fingerprint))
            if step.number == 3:
                fit.set_learning_rate(X, 0.05)
            if step.number == 6:
                fit.replace(TARGET, -TARGET)
            on_step(step)
    return seen


@pytest.fixture(scope="module")
def expected(cpu):
    return run(cpu)


def ending(*arguments, times=None, when=lambda request: True):
    """A hook that ends the first few calls that `when` picks, or all of them."""
    counter = itertools.count()

    def hook(proxy, method, request):
        if when(request) and (times is None or next(counter) < times):
            raise EndCall(*arguments)

    return hook


def runs_step(number):
    return lambda request: request.step < number <= request.step + request.run.steps


def kill(proxy, how):
    if how == "fault":
        proxy.has_died = True
        raise EndCall("UNAVAILABLE", "DEVICE_FAULT")
    proxy.has_died = True
    proxy.wire.cut()


def deaths(proxies):
    return sum(hasattr(proxy, "has_died") for proxy in proxies)


@each_request
@pytest.mark.parametrize("how", ["crash", "fault"])
def test_a_request_that_kills_servers_stops_at_two(replicas, send, how):
    proxies, client = replicas(4, lambda proxy, *_: kill(proxy, how))
    with pytest.raises(br.UnavailableError, match=r"two servers died .* not sent to more"):
        send(client)
    assert deaths(proxies) == 2


@pytest.mark.parametrize("how", ["crash", "fault"])
def test_a_step_that_kills_servers_stops_at_two(replicas, how):
    proxies, client = replicas(4, lambda proxy, _, x: runs_step(25)(x) and kill(proxy, how))
    with pytest.raises(br.UnavailableError, match="two servers died"):
        run(client, patience=5)
    assert deaths(proxies) == 2


def test_a_short_run_does_not_reset_the_crash_count(replicas):
    """After the first death, a busy server takes the fit one step closer to the fatal one."""
    shortened = []

    def on_request(proxy, method, request):
        if runs_step(25)(request):
            if deaths(proxies) != 1 or shortened:
                return kill(proxy, "crash")
            shortened.append(request.step + 1)
            request.run.steps = 1
        return None

    def on_reply(reply):
        for record in reply.progress.steps:
            record.seconds = 0  # Otherwise, on a slow machine, the client asks for short runs.
        if shortened and reply.done.step == shortened[0]:
            reply.done.error_code, reply.done.error_reason = 8, error_pb2.ERROR_REASON_BUSY
            shortened[0] = -1

    proxies, client = replicas(4, on_request)
    for proxy in proxies:
        proxy.on_reply = on_reply
    with pytest.raises(br.UnavailableError, match="two servers died"):
        run(client, patience=5)
    assert (deaths(proxies), shortened) == (2, [-1])


def test_a_fit_survives_any_number_of_separate_deaths(replicas, expected):
    fatal = [2, 5, 9, STEPS]

    def on_request(proxy, method, request):
        if fatal and runs_step(fatal[0])(request):
            fatal.pop(0)
            kill(proxy, "crash")

    proxies, client = replicas(5, on_request)
    assert run(client) == expected
    assert deaths(proxies) == 4


@pytest.mark.parametrize("deaths_in_replay", [1, 3])
def test_one_crash_during_a_replay_is_not_counted(replicas, expected, deaths_in_replay):
    def on_request(proxy, method, request):
        is_replay = request.HasField("run") and not request.HasField("step")
        if (is_replay and deaths(proxies) <= deaths_in_replay) or (
            deaths(proxies) == 0 and runs_step(25)(request)
        ):
            kill(proxy, "crash")

    proxies, client = replicas(5, on_request)
    if deaths_in_replay == 1:
        assert (run(client), deaths(proxies)) == (expected, 2)
        return
    with pytest.raises(br.UnavailableError, match="servers died"):
        run(client, patience=5)
    assert deaths(proxies) == 3


def test_a_crash_while_a_fit_is_idle_is_not_blamed_on_it(replicas):
    proxies, client = replicas(3)
    with client.optimize(PROBLEM, steps=1) as fit:
        kill(next(proxy for proxy in proxies if proxy.calls), "crash")
        assert wait_until(fit._session._stream.has_ended)
        for proxy in proxies:
            proxy.on_request = lambda proxy, *_: deaths(proxies) == 1 and kill(proxy, "crash")
        assert len(list(fit)) == 1
    assert deaths(proxies) == 2


def test_connections_that_died_while_idle_do_not_count_as_crashes(replicas):
    proxies, client = replicas(5)
    for proxy in proxies[1:]:
        proxy.wire.cut()
    assert all(client.render(MESH, CAMERA).alpha.any() for _ in range(5))


@pytest.mark.parametrize("send", [REQUESTS["unary"], REQUESTS["fit"]], ids=["call", "fit"])
@pytest.mark.parametrize(
    "failure",
    [
        ("UNAVAILABLE", "SHUTTING_DOWN"),
        ("UNAVAILABLE", None, "the server is shutting down"),
        ("CANCELLED",),
    ],
)
def test_a_server_that_is_stopping_does_not_count_as_a_crash(replicas, send, failure):
    proxies, client = replicas(2, ending(*failure, times=3))
    send(client)
    assert sum(len(proxy.calls) for proxy in proxies) == 4


def test_calls_that_a_drain_cuts_off_do_not_count_as_crashes(monkeypatch):
    flags = ["--listen=127.0.0.1:0", "--metrics_listen=127.0.0.1:0", "--drain_seconds=0"]
    servers = [LocalServer("cpu", flags) for _ in range(3)]
    running = list(servers)

    def stop_two_then_send(data):
        if len(running) > 1:
            (holder,) = (x for x in running if metric(x, "bitraster_open_calls"))
            running.remove(holder)
            holder.stop()
        yield data

    with br.connect("ipv4:" + ",".join(server.address for server in servers)) as client:
        monkeypatch.setattr("bitraster._transport.transport._MAX_UNARY_SIZE", -1)
        monkeypatch.setattr("bitraster._transport.transport.chunks_of", stop_two_then_send)
        value = br.ops.normalize([[2, 0, 0]])
        assert client.evaluate(value)[value].tolist() == [[1, 0, 0]]
    assert len(running) == 1
    running[0].stop()


@each_request
def test_a_busy_replica_is_passed_over_and_each_is_tried_once(replicas, send):
    proxies, client = replicas(3, ending("RESOURCE_EXHAUSTED", "BUSY"))
    with pytest.raises(br.LimitError, match="nein"):
        send(client)
    assert [len(proxy.calls) for proxy in proxies] == [1, 1, 1]
    proxies[1].on_request = lambda *_: None
    for _ in range(3):
        send(client)


@each_request
def test_a_limit_without_a_reason_is_final(replicas, send):
    proxies, client = replicas(2, ending("RESOURCE_EXHAUSTED"))
    with pytest.raises(br.LimitError):
        send(client)
    assert sum(len(proxy.calls) for proxy in proxies) == 1


@pytest.mark.parametrize(
    "failure", [("NOT_FOUND", "DIGEST_NOT_CACHED"), ("RESOURCE_EXHAUSTED", "RESPONSE_TOO_LARGE")]
)
def test_a_reason_sends_a_call_to_the_same_replica_as_a_stream(replicas, failure):
    proxies, client = replicas(2, ending(*failure, times=1))
    assert client.render(MESH, CAMERA).alpha.any()
    assert sorted(proxy.calls for proxy in proxies) == [[], ["Render", "RenderStream"]]


def test_a_name_in_a_message_is_not_taken_for_a_reason(replicas):
    (proxy,), client = replicas(1, ending("INVALID_ARGUMENT", None, '"use the streaming call"'))
    with pytest.raises(br.InvalidArgumentError):
        client.render(MESH, CAMERA)
    assert proxy.calls == ["Render"]


def test_a_fit_that_reconnects_waits_for_a_full_server():
    with (
        serving("--listen=127.0.0.1:0", "--max_fits=1") as (server, other),
        contextlib.closing(Proxy(server.address)) as proxy,
        br.connect(proxy.address) as client,
    ):

        def lose_the_place():
            proxy.wire.drop_connections()
            assert wait_until(lambda: metric(server, "bitraster_open_fits") == 0)
            proxy.calls.clear()
            return other.optimize(PROBLEM)

        def leave_after_two_refusals(rival):
            wait_until(lambda: len(proxy.calls) > 2)
            rival.close()

        with client.optimize(PROBLEM, steps=5) as fit:
            threading.Thread(target=leave_after_two_refusals, args=[lose_the_place()]).start()
            assert len(list(fit)) == 5
        assert wait_until(lambda: metric(server, "bitraster_open_fits") == 0)
        with client.optimize(PROBLEM, steps=5, patience=1) as fit, lose_the_place():
            started = time.monotonic()
            with pytest.raises(br.LimitError, match="--max_fits"):
                list(fit)
            assert time.monotonic() - started >= 1


def refuse_some_commands(proxy, refuses):
    """Makes the server take only part of a command, and then say that it is busy."""
    refused = []

    def on_request(proxy, method, request):
        if request.WhichOneof("part") not in ("start", "chunk") and refuses(request):
            refused.append(request.WhichOneof("part"))
            if request.run.steps > 1:
                request.run.steps //= 2
            else:
                request.adjust.Clear()
                request.adjust.SetInParent()
            pending.append(True)

    def on_reply(reply):
        if pending and reply.HasField("done") and pending.pop():
            reply.done.error_code, reply.done.error_message = 8, "nein"
            reply.done.error_reason = error_pb2.ERROR_REASON_BUSY

    pending = []
    proxy.on_request, proxy.on_reply = on_request, on_reply
    return refused


def test_a_fit_waits_out_busy_commands_and_keeps_their_steps(replicas, expected):
    (proxy,), client = replicas(1)
    turns = collections.defaultdict(lambda: itertools.cycle([True, False]))
    refused = refuse_some_commands(proxy, lambda request: next(turns[request.WhichOneof("part")]))
    assert run(client, lambda step: step.number == 10 and proxy.wire.drop_connections()) == expected
    assert set(refused) == {"run", "adjust", "replace"}
    assert proxy.calls == ["Optimize"] * 2


def test_a_fit_that_runs_out_of_patience_is_saved(replicas, tmp_path):
    (proxy,), client = replicas(1)
    refuse_some_commands(proxy, lambda request: request.step >= 4 and request.HasField("run"))
    fit = client.optimize(PROBLEM, steps=STEPS, patience=0.2, checkpoint=tmp_path / "saved")
    with pytest.raises(br.LimitError):
        list(fit)
    assert client.optimize(PROBLEM, checkpoint=tmp_path / "saved", resume=True).step == fit.step > 3


@pytest.mark.parametrize("code", ["RESOURCE_EXHAUSTED", "DEADLINE_EXCEEDED", "CANCELLED"])
@pytest.mark.parametrize("is_private", [False, True])
def test_a_fit_outlives_a_stream_that_its_server_ends(
    backend, expected, monkeypatch, code, is_private
):
    with contextlib.closing(Proxy(backend.address)) as proxy:
        proxy.on_request = ending(code, times=3, when=runs_step(25))
        proxy.stop = lambda: None
        monkeypatch.setattr("bitraster.renderer.LocalServer", lambda *_: proxy)
        with br.local() if is_private else br.connect(proxy.address) as client:
            assert run(client) == expected
        assert proxy.calls == ["Optimize"] * 4


def test_a_fit_does_not_wait_for_a_private_server_that_has_died():
    with br.local("cpu") as client, pytest.raises(br.UnavailableError, match="no Bitraster server"):
        run(client, lambda step: step.number == 4 and client._server.process.kill(), patience=10**6)
