"""Calls the service without the Python client: serialized messages and gRPC statuses."""

import contextlib
import queue
import re
from pathlib import Path

import grpc
import pytest

from bitraster.v1 import error_pb2, service_pb2

SERVICE = "/bitraster.v1.RendererService/"


def open_channel(server):
    options = [
        ("grpc.enable_http_proxy", 0),
        ("grpc.max_receive_message_length", -1),
        ("grpc.use_local_subchannel_pool", 1),
    ]
    return grpc.insecure_channel(server.address, options)


def serialized(message):
    return message if isinstance(message, bytes) else message.SerializeToString()


def call(channel, method, request, **options):
    return channel.unary_unary(SERVICE + method)(serialized(request), **options)


def compute(channel, request):
    """The response to a RenderRequest or a BackwardRequest."""
    method = request.DESCRIPTOR.name.removesuffix("Request")
    return getattr(service_pb2, f"{method}Response").FromString(call(channel, method, request))


def failure(action, *arguments, **options):
    with pytest.raises(grpc.RpcError) as caught:
        action(*arguments, **options)
    return caught.value


def reason_of(error):
    """The name of the error's reason without its prefix, or None."""
    trailer = dict(error.trailing_metadata()).get("grpc-status-details-bin")
    if trailer is None:
        return None
    status, detail = error_pb2.ErrorStatus.FromString(trailer), error_pb2.ErrorDetail()
    assert (status.code, status.message) == (error.code().value[0], error.details())
    assert status.details[0].Unpack(detail)
    return error_pb2.ErrorReason.Name(detail.reason).removeprefix("ERROR_REASON_")


@contextlib.contextmanager
def stream(channel, method, *messages):
    """Yields the replies, and a function that sends more. It reads nothing by itself."""
    outbox = queue.SimpleQueue()
    for message in messages:
        outbox.put(message)
    replies = channel.stream_stream(SERVICE + method)(map(serialized, iter(outbox.get, None)))
    try:
        yield replies, outbox.put
    finally:
        replies.cancel()
        outbox.put(None)


def process_status(server, field):
    """A number from /proc, such as Threads, or VmHWM: the most memory so far, in KiB."""
    text = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.search(rf"^{field}:\s+(\d+)", text, re.MULTILINE)[1])


def peak_mebibytes(server):
    return process_status(server, "VmHWM") >> 10
