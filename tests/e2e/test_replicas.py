"""Finding replicas, sharing calls among them, and losing no call as they come and go."""

import concurrent.futures
import contextlib
import shutil
import signal
import socket
import subprocess
import threading
import time

import numpy as np
import pytest

import bitraster as br
from bitraster.server_process import LocalServer
from tests.e2e.helpers import metric, noise, wait_until
from tests.e2e.proxies import Proxy, Wire
from tests.skips import skip_for_hardware

NAME = "replicas.test"
BLOB = br.shapes.blob(1)
MESH = br.Mesh(*map(br.Resident, (BLOB.vertices, BLOB.faces, BLOB.attributes)))
CAMERA = br.Camera.orbit(BLOB, height=8, width=8)


class Cluster:
    """Servers on 127.0.0.x with one port, and a name that resolves to those that are listed."""

    def __init__(self):
        self.servers, self.listed, self.port = {}, [], 0
        self.lookups, self.on_lookup = 0, lambda: None

    @property
    def address(self):
        return f"{NAME}:{self.port}"

    def start(self, *numbers, flags=()):
        for number in numbers:
            listen = [f"--listen=127.0.0.{number}:{self.port}", "--metrics_listen=127.0.0.1:0"]
            self.servers[number] = LocalServer("cpu", ["--threads=1", *listen, *flags])
            self.port = int(self.servers[number].address.rpartition(":")[2])
            self.listed = [*self.listed, number]

    def unlist(self, number):
        self.listed = [other for other in self.listed if other != number]

    def look_up(self, host, *arguments, **options):
        if host != NAME:
            return self.real_look_up(host, *arguments, **options)
        self.lookups += 1
        self.on_lookup()
        return [(socket.AF_INET, 1, 6, "", (f"127.0.0.{x}", 0)) for x in self.listed]

    def served(self, code="OK"):
        """Renders, by each listed server."""
        counts = [
            sum(
                metric(self.servers[x], f'bitraster_calls_total{{method="{m}",status="{code}"}}')
                for m in ("Render", "RenderStream")
            )
            for x in self.listed
        ]
        return np.array(counts, int)

    def shares(self, client, calls):
        before = self.served()
        for _ in range(calls):
            client.render(MESH, CAMERA)
        return (self.served() - before).tolist()


@pytest.fixture
def cluster(monkeypatch):
    cluster = Cluster()
    cluster.real_look_up = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", cluster.look_up)
    yield cluster
    for server in cluster.servers.values():
        server.stop()


@pytest.fixture
def frequent_lookups(monkeypatch):
    monkeypatch.setattr("bitraster._transport.replicas.LOOKUP_SECONDS", 0.1)


def quadratic():
    x = np.zeros(4)
    return br.Problem({"l2": br.losses.l2(x, noise(1, 4))}, [br.Adam(x, 1e-4)])


def wait_for_all(cluster, client):
    assert wait_until(lambda: all(cluster.shares(client, 2 * len(cluster.listed))))


def test_two_replicas_share_calls_on_resident_tensors(cluster):
    cluster.start(1, 2)
    with br.connect("ipv4:" + ",".join(s.address for s in cluster.servers.values())) as client:
        assert min(cluster.shares(client, 100)) >= 40
        assert cluster.shares(client, 100) == [50, 50]
    assert cluster.served("NOT_FOUND").tolist() == [0, 0]


@pytest.mark.usefixtures("frequent_lookups")
def test_a_fourth_replica_gets_its_share(cluster):
    cluster.start(1, 2, 3)
    with br.connect(cluster.address) as client:
        wait_for_all(cluster, client)
        assert cluster.shares(client, 60) == [20] * 3
        cluster.start(4)
        wait_for_all(cluster, client)
        assert cluster.shares(client, 60) == [15] * 4


def test_a_miss_is_repeated_on_the_same_replica(cluster):
    cluster.start(1, 2)
    with br.connect(cluster.address) as client:
        wait_for_all(cluster, client)
        cluster.servers[2].stop()
        cluster.unlist(2)
        cluster.start(2)
        wait_for_all(cluster, client)
        assert cluster.shares(client, 20) == [10, 10]
        assert cluster.served("NOT_FOUND").tolist() == [0, 1]


@pytest.mark.parametrize("count", [2, 3, 4])
def test_servers_behind_a_proxy_all_get_the_data(cluster, count):
    cluster.start(*range(1, count + 1))
    proxy = Proxy(*(server.address for server in cluster.servers.values()))
    with contextlib.closing(proxy), br.connect(proxy.address) as client:
        cluster.shares(client, 24)
        assert cluster.shares(client, 12) == [12 // count] * count


@pytest.mark.parametrize("lookup_seconds", [0.1, 1000])
def test_rolling_updates_fail_no_call_and_no_fit(cluster, cpu, monkeypatch, lookup_seconds):
    """With rare lookups, the client learns of new addresses only when every old one has gone."""
    monkeypatch.setattr(
        "bitraster._transport.replicas.LOOKUP_SECONDS", lookup_seconds, raising=False
    )
    finished = threading.Event()

    def calls(camera):
        results = set()
        while not finished.wait(0.002):
            results.add(client.render(MESH, camera).fingerprint)
        return results

    def fit():
        with client.optimize(quadratic(), steps=10**6) as running:
            for step in running:
                assert running.parameters().fingerprint == step.fingerprint
                if finished.wait(0.002):
                    break
        return step

    cameras = [CAMERA, br.Camera.orbit(BLOB, height=200, width=200)]  # The second one streams.
    cluster.start(1, 2, 3)
    with br.connect(cluster.address) as client, concurrent.futures.ThreadPoolExecutor() as pool:
        loads, fitted = [pool.submit(calls, camera) for camera in cameras], pool.submit(fit)
        try:
            for old in range(1, 7):
                cluster.start(old + 3)
                cluster.unlist(old)
                cluster.servers[old].stop()
            assert wait_until(lambda: cluster.served().any() or any(x.done() for x in loads))
        finally:
            finished.set()
        assert [x.result() for x in loads] == [{cpu.render(MESH, c).fingerprint} for c in cameras]
        last = fitted.result()
    assert list(cpu.optimize(quadratic(), steps=last.number))[-1].fingerprint == last.fingerprint


@pytest.mark.usefixtures("frequent_lookups")
def test_an_unlisted_replica_finishes_its_fit_and_is_then_let_go(cluster):
    cluster.start(1)
    wire = Wire(cluster.servers[1].address, "127.0.0.2", cluster.port)
    cluster.listed = [2]

    def look_up_twice():
        wanted = cluster.lookups + 2
        assert wait_until(lambda: client.info() and cluster.lookups > wanted)

    with br.connect(cluster.address) as client:
        with client.optimize(quadratic(), steps=5, patience=0) as fit:
            cluster.listed = []
            cluster.start(3)
            look_up_twice()
            assert cluster.shares(client, 10) == [10]
            assert len(list(fit)) == 5
            assert wire.connections == 1
        assert wait_until(lambda: client.info() and wire.connections == 0)
    wire.cut()


@pytest.mark.usefixtures("frequent_lookups")
def test_a_lookup_that_fails_or_hangs_holds_no_call_up(cluster):
    def fail():
        raise socket.gaierror(socket.EAI_AGAIN, "Temporary failure in name resolution")

    cluster.start(1)
    answered = threading.Event()
    with br.connect(cluster.address) as client:
        for trouble in (fail, answered.wait):
            cluster.on_lookup, before = trouble, cluster.lookups
            assert wait_until(lambda before=before: client.info() and cluster.lookups > before)
            assert cluster.shares(client, 10) == [10]
        answered.set()
    cluster.on_lookup = fail
    with pytest.raises(br.UnavailableError, match=f"cannot look up {NAME}.*Temporary failure"):
        br.connect(cluster.address)


def test_replicas_that_are_down_or_silent_get_no_calls(cluster):
    """A call that waited for the silent one would pass its timeout."""
    cluster.start(1)
    with socket.create_server(("127.0.0.2", cluster.port)):
        cluster.listed = [1, 2, 3]
        with br.connect(cluster.address, timeout=10) as client:
            cluster.listed = [1]
            assert cluster.shares(client, 30) == [30]
        with pytest.raises(br.UnavailableError, match="did not answer in time"):
            br.connect(f"127.0.0.2:{cluster.port}", timeout=0.1)


def test_a_replica_that_falls_silent_costs_one_timeout(cluster):
    cluster.start(1, 2)
    with br.connect(cluster.address, timeout=3) as client:
        wait_for_all(cluster, client)
        cluster.servers[2].process.send_signal(signal.SIGSTOP)
        timeouts = 0
        try:
            for _ in range(8):
                try:
                    client.render(MESH, CAMERA)
                except br.UnavailableError:
                    timeouts += 1
        finally:
            cluster.servers[2].process.send_signal(signal.SIGCONT)
    assert timeouts == 1


def test_lookups_are_rate_limited_while_no_replica_is_ready(cluster):
    cluster.start(1)
    with br.connect(cluster.address) as client:
        cluster.servers[1].stop()
        started = time.monotonic()
        for _ in range(10):
            with pytest.raises(br.UnavailableError, match="no Bitraster server answers"):
                client.info()
        assert 2 <= cluster.lookups <= 3 + (time.monotonic() - started) * 4


def test_each_form_of_address(cluster, tmp_path):
    cluster.start(1)
    port = cluster.port
    forms = [f"{x}{host}:{port}" for x in ("", "dns:", "dns:///") for host in (NAME, "127.0.0.1")]
    forms += [f"localhost:{port}", f"ipv4:127.0.0.1:{port}"]
    forms += [f"ipv4:127.0.0.2:{port},127.0.0.1:{port}", f"ipv4:///127.0.0.1:{port},127.0.0.2:1"]
    cluster.servers["unix"] = LocalServer("cpu", [f"--listen=unix:{tmp_path}/a"])
    forms += [f"unix:{tmp_path}/a", f"unix://{tmp_path}/a", f"unix://{tmp_path}/b,{tmp_path}/a"]
    for address in forms:
        with br.connect(address) as client:
            assert all(client.render(MESH, CAMERA).alpha.any() for _ in range(3))


def test_ipv6_addresses():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        skip_for_hardware("needs a loopback interface with IPv6")
    server = LocalServer("cpu", ["--listen=[::1]:0"])
    port = server.address.rpartition(":")[2]
    for host in ("[::1]", "dns:///[::1]", "ipv6:[::1]", "ipv6:[::1]:1,[::1]", "localhost"):
        with br.connect(f"{host}:{port}") as client:
            assert client.render(MESH, CAMERA).alpha.any()
    server.stop()


def test_tls_verifies_the_name_and_not_its_addresses(cluster, tmp_path):
    if not shutil.which("openssl"):
        pytest.skip("needs openssl")

    def start(number, subject):
        key, cert = tmp_path / f"{number}.key", tmp_path / f"{number}.pem"
        command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=x"
        command += f" -keyout {key} -out {cert} -addext subjectAltName={subject}"
        subprocess.run(command.split(), check=True, capture_output=True)
        cluster.listed = []
        cluster.start(number, flags=[f"--tls_cert={cert}", f"--tls_key={key}"])
        return br.Credentials(ca=cert)

    credentials = start(1, f"DNS:{NAME}")
    with br.connect(cluster.address, credentials=credentials) as client:
        assert cluster.shares(client, 2) == [2]
    credentials = start(2, "IP:127.0.0.2")
    with pytest.raises(br.UnavailableError, match="TLS"):
        br.connect(cluster.address, credentials=credentials)
