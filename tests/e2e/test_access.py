"""TLS, client certificates and tokens, on loopback."""

import shutil
import subprocess

import grpc
import pytest

import bitraster as br
from bitraster.server_process import LocalServer
from bitraster.v1 import service_pb2
from tests.e2e.helpers import noise

TOKENS = ["first-0123456789abcdef", "second-0123456789abcdef"]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    if not shutil.which("openssl"):
        pytest.skip("needs openssl")
    folder = tmp_path_factory.mktemp("access")
    for name in ("ca", "stranger", "server", "one", "two"):
        command = (
            f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name}"
        )
        command += f" -keyout {name}.key -out {name}.pem -addext subjectAltName=IP:127.0.0.1"
        if name not in ("ca", "stranger"):
            command += " -CA ca.pem -CAkey ca.key"
        subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    (folder / "tokens").write_bytes(
        f"\ufeff# Two users\r\n{TOKENS[0]}\r\n\r\n {TOKENS[1]}".encode()
    )
    return folder


def start(files, *flags):
    tls = [f"--tls_cert={files / 'server.pem'}", f"--tls_key={files / 'server.key'}"]
    return LocalServer("cpu", ["--listen=127.0.0.1:0", *tls, *flags])


def certificate(files, name):
    return br.Credentials(
        ca=files / "ca.pem", cert=files / f"{name}.pem", key=files / f"{name}.key"
    )


def assert_caches_are_apart(address, owner, other):
    def call(credentials, tensor):
        request = service_pb2.RenderRequest(graph={"tensors": [tensor]}, outputs=[{"name": "x"}])
        with credentials.open_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
            method = channel.unary_unary("/bitraster.v1.RendererService/Render")
            try:
                method(request.SerializeToString(), metadata=credentials.metadata())
            except grpc.RpcError as error:
                return error.code().name, error.details()
        return "OK", ""

    secret = br.Resident(noise(1, 2, 3)).packed("x", False)
    misshapen = secret.describe("x", False)
    misshapen.shape[:] = [6]
    probes = [secret.describe("x", False), misshapen]
    before = [call(other, probe) for probe in probes]
    assert call(owner, secret.describe("x", True)) == call(owner, probes[0]) == ("OK", "")
    assert [call(other, probe) for probe in probes] == before
    assert before[0][0] == "NOT_FOUND"


def test_tls_with_tokens(files, monkeypatch):
    server = start(files, f"--tokens={files / 'tokens'}")
    first, second = (br.Credentials(ca=files / "ca.pem", token=token) for token in TOKENS)
    assert_caches_are_apart(server.address, first, second)
    for token in (None, TOKENS[0][:-1], "# Two users"):
        with pytest.raises(br.AuthenticationError):
            br.connect(server.address, credentials=br.Credentials(ca=files / "ca.pem", token=token))
    for untrusting in (
        br.Credentials(token=TOKENS[0]),
        br.Credentials(ca=files / "stranger.pem", token=TOKENS[0]),
    ):
        with pytest.raises(br.UnavailableError, match="TLS"):
            br.connect(server.address, credentials=untrusting)

    monkeypatch.setenv("BITRASTER_TOKEN", TOKENS[1])
    monkeypatch.setenv("BITRASTER_TLS_CA", str(files / "ca.pem"))
    mesh = br.shapes.cube()
    with br.connect(server.address) as client:  # Large enough to stream.
        assert client.render(mesh, br.Camera.orbit(mesh, height=256, width=256)).alpha.any()
    assert not any(token in server.log_path.read_text() + repr(first) for token in TOKENS)


def test_mutual_tls(files):
    server = start(files, f"--tls_client_ca={files / 'ca.pem'}")
    assert_caches_are_apart(server.address, certificate(files, "one"), certificate(files, "two"))
    for credentials in (br.Credentials(ca=files / "ca.pem"), certificate(files, "stranger")):
        with pytest.raises(br.UnavailableError):
            br.connect(server.address, credentials=credentials)


@pytest.mark.parametrize("address", ["0.0.0.0:0", "[::]:0", ":0", "127.0.0.1.invalid:0"])
def test_listening_beyond_loopback_takes_authentication_or_a_flag(files, address):
    # No such device: were the guard to fail, the server would still stop before it listens.
    flags = [f"--listen={address}", "--device=none"]
    with pytest.raises(br.UnavailableError, match="--allow_unauthenticated"):
        start(files, *flags)
    for permission in ("--allow_unauthenticated", f"--tokens={files / 'tokens'}"):
        with pytest.raises(br.UnavailableError, match="unknown device"):
            start(files, *flags, permission)


@pytest.mark.parametrize(
    ("contents", "message"),
    [("", "missing, unreadable or empty"), ("# none\n", "holds no token"), ("\nshort", "line 2")],
)
def test_a_bad_token_file_never_means_open_access(tmp_path, contents, message):
    (tmp_path / "tokens").write_text(contents)
    with pytest.raises(br.UnavailableError, match=message):
        br.local("cpu", flags=[f"--tokens={tmp_path / 'tokens'}"])
