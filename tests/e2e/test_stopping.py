"""Work that is no longer wanted stops, even within a kernel, and so does a process.

Each job here would take a CPU many minutes. tests.benchmarks.stopping measures how soon they stop.
"""

import concurrent.futures
import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import grpc
import numpy as np
import pytest

import bitraster as br
from bitraster._graph.graph import Graph
from bitraster.server_process import LocalServer
from bitraster.v1 import service_pb2
from tests.e2e import raw
from tests.e2e.helpers import metric, serving, wait_until
from tests.e2e.long_jobs import LONG_JOBS, full_screen_faces

MESH = br.shapes.blob(2)
CAMERA = br.Camera.orbit(MESH, height=32, width=32)
PATIENCE = 30  # A limit in seconds, for waits that should take less than one.


def step(renderer):
    return renderer.backward(MESH, CAMERA, alpha=np.ones((1, 32, 32))).fingerprint


@pytest.fixture(scope="module")
def shared_server():
    with serving("--lanes=1", "--threads=2", timeout=PATIENCE) as started:
        yield started


@pytest.mark.parametrize("name", LONG_JOBS)
def test_a_deadline_stops_a_kernel_and_the_next_call_is_right(shared_server, name):
    server, client = shared_server
    expected = step(client)
    scale = 1 if client.info().devices[0].id == "cpu" else 20
    with (
        br.connect(server.address, timeout=1) as hasty,
        pytest.raises(br.UnavailableError, match="did not answer in time"),
    ):
        hasty.evaluate(LONG_JOBS[name](scale))
    assert step(client) == expected


def test_a_job_that_waits_to_run_alone_can_be_cancelled():
    large = br.Camera.orbit(MESH, height=1024, width=1024, views=2)
    with (
        concurrent.futures.ThreadPoolExecutor() as pool,
        serving("--device=cpu", "--threads=1", "--lanes=2", "--memory_limit_mb=64") as (
            server,
            client,
        ),
    ):
        pool.submit(client.evaluate, full_screen_faces())
        assert wait_until(lambda: client.info().devices[0].memory_in_use_bytes > 8 << 20)
        with br.connect(server.address, timeout=1) as hasty, pytest.raises(br.UnavailableError):
            hasty.render(MESH, large, outputs=["alpha"])
        assert wait_until(lambda: metric(server, "bitraster_open_calls") == 1)


def test_draining_ends_a_kernel_that_outlasts_it():
    with (
        concurrent.futures.ThreadPoolExecutor() as pool,
        serving("--device=cpu", "--drain_seconds=1") as (server, client),
        raw.open_channel(server) as channel,
    ):
        graph = Graph()
        request = service_pb2.RenderRequest(outputs=[{"name": graph.name(full_screen_faces())}])
        request.graph.operators.extend(graph.operators.values())
        request.graph.tensors.extend(t.describe(name, True) for name, t in graph.tensors.items())
        call = pool.submit(raw.call, channel, "Render", request)
        assert wait_until(lambda: client.info().devices[0].memory_in_use_bytes > 8 << 20)
        server.process.terminate()
        assert server.process.wait(PATIENCE) == 0
        assert call.exception().code() == grpc.StatusCode.UNAVAILABLE


def start_python(code):
    """`when_running()` prints a line once the process has computed for a while."""
    preamble = """
        import os, signal, sys, threading, time
        import bitraster as br
        from tests.e2e.long_jobs import full_screen_faces, repeated_face

        # A shell starts its background jobs with Ctrl-C ignored, and children inherit that.
        signal.signal(signal.SIGINT, signal.default_int_handler)

        def when_running():
            start = time.process_time()
            while time.process_time() < start + 0.5:
                time.sleep(0.01)
            print("running", flush=True)
    """
    return subprocess.Popen(
        [sys.executable, "-c", textwrap.dedent(preamble) + textwrap.dedent(code)],
        cwd=Path(__file__).parents[2],
        stdout=subprocess.PIPE,
        text=True,
    )


def outcome(process):
    try:
        return process.communicate(timeout=2 * PATIENCE)[0].split(), process.returncode
    finally:
        process.kill()


IN_PROCESS_CALLS = {
    "NumPy": "call = renderer.evaluate",
    "PyTorch": "import bitraster.torch; call = lambda x: bitraster.torch.evaluate(renderer, x)",
}


@pytest.mark.parametrize("way", IN_PROCESS_CALLS)
def test_ctrl_c_stops_a_kernel_in_this_process(way):
    process = start_python(f"""
        renderer = br.embedded("cpu")
        {IN_PROCESS_CALLS[way]}
        long, short = full_screen_faces(), br.ops.normalize([0.0, 3, 4])
        call(short)
        threading.Thread(target=when_running).start()
        try:
            call(long)
        except KeyboardInterrupt:
            call(short)
            print("stopped")
    """)
    assert process.stdout.readline() == "running\n"
    process.send_signal(signal.SIGINT)
    assert outcome(process) == (["stopped"], 0)


@pytest.mark.cuda_torch
@pytest.mark.usefixtures("cuda_torch")
@pytest.mark.parametrize("busy_cycles", [0, 10**8])
def test_ctrl_c_stops_a_kernel_on_the_callers_stream(busy_cycles):
    process = start_python(f"""
        import torch, bitraster.torch
        from tests.e2e.helpers import pixel_camera
        renderer = br.embedded()
        def cover(count):
            mesh = repeated_face([[-9, -9, 1], [9000, -9, 1], [-9, 9000, 1]], count)
            mesh = mesh.replace(vertices=torch.tensor(mesh.vertices, device="cuda"))
            face_id = br.ops.rasterize(mesh, pixel_camera(4096, 4096)).face_id
            torch.cuda._sleep({busy_cycles})
            return bitraster.torch.evaluate(renderer, face_id)[0]
        earlier = cover(9)
        threading.Thread(target=when_running).start()
        try:
            cover(3_000_000)
        except KeyboardInterrupt:
            print(earlier.abs().max().item(), cover(9).abs().max().item())
    """)
    assert process.stdout.readline() == "running\n"
    process.send_signal(signal.SIGINT)
    assert outcome(process) == (["0", "0"], 0)


def test_a_handler_that_raises_nothing_lets_the_call_finish_and_may_call_too():
    process = start_python("""
        import bitraster.torch
        from tests.e2e.helpers import pixel_camera
        renderer = br.embedded("cpu")
        call = lambda x: bitraster.torch.evaluate(renderer, x)[0]
        short = br.ops.normalize([0.0, 0, 2])
        signal.signal(signal.SIGINT, lambda *_: print(call(short)[2].item()))
        mesh = repeated_face([[-9, -9, 1], [5000, -9, 1], [-9, 5000, 1]], 3000)
        threading.Thread(target=when_running).start()
        print(call(br.ops.rasterize(mesh, pixel_camera(1024, 1024)).face_id).abs().max().item())
    """)
    assert process.stdout.readline() == "running\n"
    process.send_signal(signal.SIGINT)
    assert outcome(process) == (["1.0", "0"], 0)


# PyTorch itself aborts if Python exits while a daemon thread is in one of its own functions, even
# `torch.ones(3) + 1`. So with it, only a thread that stays in the engine can be tested.
@pytest.mark.parametrize(
    ("way", "job"),
    [
        ("NumPy", "br.ops.normalize([0.0, 3, 4])"),
        ("NumPy", "full_screen_faces()"),
        ("PyTorch", "full_screen_faces()"),
    ],
)
def test_python_exits_cleanly_while_a_daemon_thread_is_in_a_call(way, job):
    process = start_python(f"""
        renderer = br.embedded("cpu")
        {IN_PROCESS_CALLS[way]}
        def work():
            while True:
                call({job})
        threading.Thread(target=work, daemon=True).start()
        when_running()
        sys.exit(7)
    """)
    assert outcome(process) == (["running"], 7)


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


@pytest.mark.parametrize("forks", [False, True])
def test_a_private_server_ends_with_a_client_that_is_killed_in_a_long_call(forks):
    process = start_python(f"""
        from bitraster.server_process import LocalServer
        server = LocalServer("cpu", ["--drain_seconds=1000"])
        child = os.fork() if {forks} else os.getpid()
        if child == 0:
            time.sleep(200)
            os._exit(0)
        renderer = br.connect(server.address)
        threading.Thread(target=renderer.evaluate, args=[full_screen_faces()]).start()
        while renderer.info().devices[0].memory_in_use_bytes < 8 << 20:
            time.sleep(0.01)
        print(server.process.pid, child, flush=True)
    """)
    server, child = map(int, process.stdout.readline().split())
    process.kill()
    try:
        assert wait_until(lambda: not is_running(server))
    finally:
        for pid in filter(is_running, (server, child)):
            os.kill(pid, signal.SIGKILL)
        process.communicate()


def test_a_socket_in_use_is_left_alone_and_a_stale_one_is_taken():
    first = LocalServer("cpu")
    with pytest.raises(br.UnavailableError, match="another process listens there"):
        LocalServer("cpu", [f"--listen={first.address}"])
    with br.connect(first.address) as client:
        assert client.info().devices
    first.process.kill()
    first.process.wait()
    with br.local("cpu", flags=[f"--listen={first.address}"]) as second:
        assert second.info().devices
    first.stop()
