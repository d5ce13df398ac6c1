"""What a failed call carries: its reason, and its request id."""

import socket
import struct

import grpc
import pytest

from bitraster.v1 import fit_pb2, service_pb2
from tests.e2e import raw
from tests.e2e.helpers import metric, serving, wait_until

ECHO = {
    "graph": {"tensors": [{"name": "x", "dtype": "DATA_TYPE_UINT8"}]},
    "outputs": [{"name": "x"}],
}


def trailers_of_empty_call(address, headers):
    """Speaks HTTP/2 by hand, since gRPC's clients refuse to send such headers.

    Returns the bytes of the server's last header block.
    """

    def frame(kind, flags, stream, payload):
        return (
            struct.pack(">I", len(payload))[1:] + struct.pack(">BBI", kind, flags, stream) + payload
        )

    def literal(text):
        length, rest = min(len(text), 127), len(text) - 127
        encoded = bytes([length])
        while length == 127 and rest >= 0:
            encoded += bytes([rest % 128 + (128 if rest >= 128 else 0)])
            rest = rest // 128 or -1
        return encoded + text

    data, headers_kind, settings, end_stream, end_headers = 0, 1, 4, 1, 4
    fields = {
        b":method": b"POST",
        b":scheme": b"http",
        b":path": raw.SERVICE.encode() + b"Render",
        b":authority": b"localhost",
        b"content-type": b"application/grpc",
        b"te": b"trailers",
    } | headers
    block = b"".join(b"\0" + literal(name) + literal(value) for name, value in fields.items())
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(60)
        connection.connect(address.removeprefix("unix:"))
        connection.sendall(
            b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
            + frame(settings, 0, 0, b"")
            + frame(headers_kind, end_headers, 1, block)
            + frame(data, end_stream, 1, bytes(5))
        )
        replies = connection.makefile("rb")
        while head := replies.read(9):
            payload = replies.read(int.from_bytes(head[:3]))
            if head[3] == headers_kind and head[4] & end_stream:
                return payload
    raise AssertionError("the server closed the connection")


@pytest.mark.parametrize(
    ("given", "echoed"),
    [
        (b"plain 100%", b"plain 100%"),
        ("grün".encode(), b"gr%C3%BCn"),
        (b"a\tb", b"a%09b"),
        (b"\xff\x7f\x01", b"%FF%7F%01"),
        (b"\xfc" * 3000, b"%FC" * 342),
    ],
    ids=["ASCII", "UTF-8", "tab", "bytes", "long"],
)
def test_any_request_id_is_echoed_and_logged_as_text(given, echoed):
    with serving() as (server, client):
        trailers = trailers_of_empty_call(server.address, {b"x-request-id": given})
        assert echoed in trailers
        assert echoed + b"%" not in trailers
        assert client.info().devices
        assert f'request "{echoed[:80].decode()}' in server.log_path.read_text()


def test_reasons_say_what_to_do_next():
    missing = service_pb2.RenderRequest(**ECHO)
    missing.graph.tensors[0].digest = "sha256:" + 64 * "0"
    waiting = service_pb2.RenderStreamRequest(request=ECHO)
    with serving("--max_calls=1") as (server, _), raw.open_channel(server) as channel:
        assert raw.reason_of(raw.failure(raw.call, channel, "Render", b"")) is None
        error = raw.failure(raw.call, channel, "Render", missing)
        assert raw.reason_of(error) == "DIGEST_NOT_CACHED"
        assert "use the streaming call" in error.details()
        with raw.stream(channel, "RenderStream", waiting) as (replies, _):
            next(replies)
            assert raw.reason_of(raw.failure(raw.call, channel, "Render", b"")) == "BUSY"
            with raw.stream(channel, "Optimize") as (late, send):
                assert wait_until(lambda: metric(server, "bitraster_idle_calls") == 1)
                server.process.terminate()
                assert wait_until(
                    lambda: (
                        raw.failure(raw.call, channel, "Render", b"").code()
                        == grpc.StatusCode.UNAVAILABLE
                    )
                )
                send(fit_pb2.OptimizeRequest(start={}))
                assert raw.reason_of(raw.failure(list, late)) == "SHUTTING_DOWN"


@pytest.mark.usefixtures("faulty")
def test_only_the_call_that_met_a_device_fault_is_blamed_for_it(tmp_path):
    waiting = service_pb2.RenderStreamRequest(request=ECHO)
    with (
        serving(f"--fail_if_exists={tmp_path / 'fault'}") as (server, _),
        raw.open_channel(server) as channel,
        raw.stream(channel, "RenderStream", waiting) as first,
        raw.stream(channel, "RenderStream", waiting) as second,
    ):
        next(first[0]), next(second[0])
        (tmp_path / "fault").touch()
        for (replies, send), reason in ((first, "DEVICE_FAULT"), (second, "SHUTTING_DOWN")):
            send(service_pb2.RenderStreamRequest(chunk=b"1"))
            assert raw.reason_of(raw.failure(list, replies)) == reason


def test_bytes_that_are_no_message_are_named():
    with serving() as (server, _), raw.open_channel(server) as channel:
        for damaged in (b"\x0a\x7f", b"\x12\x03\x0a\x01\xff"):
            error = raw.failure(raw.call, channel, "Render", damaged)
            assert error.code() == grpc.StatusCode.INVALID_ARGUMENT
            assert "not a valid RenderRequest" in error.details()
