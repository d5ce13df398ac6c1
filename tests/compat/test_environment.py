"""Today's client still obeys each environment variable that the release's manual names."""

import re

import bitraster as br
from bitraster.server_process import LocalServer

TESTED = {"ADDRESS", "SERVER", "TLS", "TLS_CA", "TLS_CERT", "TLS_KEY", "TOKEN"}
FOR_DEVELOPERS = {"PIN"}

# Were the variable ignored, the client would call whatever listens on the default port.
CONNECT = """
import grpc, bitraster as br

def secure_channel(target, *arguments, usual=grpc.secure_channel, **options):
    assert not target.endswith(":50051")
    return usual(target, *arguments, **options)

grpc.secure_channel, grpc.insecure_channel = secure_channel, None
print(br.connect().info().devices[0].memory_limit_bytes >> 20)
"""


def test_every_variable_is_tested(release):
    named = {*re.findall(r"BITRASTER_([A-Z_]+)", "".join(release.pages().values()))}
    assert named - FOR_DEVELOPERS <= TESTED


def test_address_and_credentials(current_client, keys):
    cert, key, tokens = (str(keys / name) for name in ("cert", "key", "tokens"))
    access = [f"--tls_cert={cert}", f"--tls_key={key}", f"--tls_client_ca={cert}"]
    server = LocalServer(
        "cpu", ["--listen=127.0.0.1:0", "--memory_limit_mb=77", f"--tokens={tokens}", *access]
    )
    variables = {
        "BITRASTER_ADDRESS": server.address,
        "BITRASTER_TLS_CA": cert,
        "BITRASTER_TLS_CERT": cert,
        "BITRASTER_TLS_KEY": key,
        "BITRASTER_TOKEN": (keys / "tokens").read_text(),
    }
    try:
        assert current_client.python("-c", CONNECT, variables=variables) == "77\n"
        assert ", 77 MiB" in current_client.run("bitraster", "info", variables=variables)
    finally:
        server.stop()


def test_tls(monkeypatch):
    for value, is_on in [("1", True), ("0", False), ("", False)]:
        monkeypatch.setenv("BITRASTER_TLS", value)
        assert br.Credentials.from_environment().tls is is_on


def test_server(current_client, tmp_path):
    wrapper = tmp_path / "wrapper"
    wrapper.write_text('#!/bin/sh\nexec bitraster-server "$@" --memory_limit_mb=77\n')
    wrapper.chmod(0o755)
    variables = {"BITRASTER_SERVER": str(wrapper)}
    assert ", 77 MiB" in current_client.run("bitraster", "info", variables=variables)
