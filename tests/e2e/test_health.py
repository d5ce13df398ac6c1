"""`--health_listen`, and the program that the container's health check runs."""

import signal
import subprocess
from pathlib import Path

import grpc
import pytest

import bitraster as br
from bitraster.server_process import LocalServer, find_server
from tests.e2e.helpers import wait_until
from tests.e2e.test_access import files, start  # noqa: F401
from tests.e2e.test_operations import stalled_call


@pytest.fixture
def address(tmp_path):
    return f"unix:{tmp_path}/health"


def probe(address):
    program = Path(find_server()).resolve().with_name("bitraster-health")
    result = subprocess.run([program, address], capture_output=True, text=True, timeout=60)
    return result.returncode, result.stdout.splitlines()[0]


def test_it_needs_no_certificate_and_offers_no_other_call(files, address):  # noqa: F811
    server = start(files, f"--tls_client_ca={files / 'ca.pem'}", f"--health_listen={address}")
    assert probe(address) == (0, "SERVING")
    assert probe(server.address)[0] == 1
    with pytest.raises(br.BitrasterError, match=r"UNIMPLEMENTED: .* --listen"):
        br.connect(address)
    with grpc.insecure_channel(address) as channel:
        # A client that watches must not keep the server from exiting.
        watching = channel.unary_stream("/grpc.health.v1.Health/Watch")(b"")
        assert next(watching) == b"\x08\x01"
        server.stop()
    assert server.process.returncode == 0


def test_a_server_that_hangs_drains_or_is_gone_is_unhealthy(address):
    server = LocalServer("cpu", [f"--health_listen={address}"])
    assert probe(server.address) == (0, "SERVING")
    server.process.send_signal(signal.SIGSTOP)
    try:
        assert probe(address) == (1, f"no answer from {address}: Deadline Exceeded")
    finally:
        server.process.send_signal(signal.SIGCONT)
    with br.connect(server.address) as client, stalled_call(client):
        server.process.terminate()
        assert wait_until(lambda: probe(address) == (1, "NOT_SERVING"))
    assert server.process.wait(timeout=60) == 0
    assert probe(address)[0] == 1


def test_an_address_that_is_taken_is_refused(address):
    with pytest.raises(br.UnavailableError, match="must differ from --listen"):
        LocalServer("cpu", [f"--listen={address}", f"--health_listen={address}"])
    server = LocalServer("cpu")
    with pytest.raises(br.UnavailableError, match="a free address with --health_listen"):
        LocalServer("cpu", [f"--health_listen={server.address}"])
    server.stop()
