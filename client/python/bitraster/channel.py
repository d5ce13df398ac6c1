"""A Transport over gRPC."""

from __future__ import annotations

import queue
from collections.abc import Iterable
from typing import Any

import grpc

from bitraster.credentials import Credentials
from bitraster.transport import SERVICE, Stream, Transport, chunks_of, message_types, reply_parser


def _stub(kind: Any, method: str) -> Any:
    request = message_types(method)[0]
    return kind(
        f"/{SERVICE.full_name}/{method}",
        request_serializer=request.SerializeToString,
        response_deserializer=reply_parser(method),
    )


class _GrpcStream(Stream):
    def __init__(self, channel: grpc.Channel, method: str, **call_options: object) -> None:
        self.request_type = message_types(method)[0]
        self._outbox: queue.SimpleQueue[Iterable[Any] | None] = queue.SimpleQueue()
        messages = (message for batch in iter(self._outbox.get, None) for message in batch)
        self._call = _stub(channel.stream_stream, method)(messages, **call_options)

    def send(self, **fields: object) -> None:
        self._outbox.put([self.request_type(**fields)])

    def send_chunks(self, data: bytes) -> None:
        self._outbox.put(self.request_type(chunk=chunk) for chunk in chunks_of(data))

    def next_reply(self) -> Any:
        return next(self._call, None)

    def finish(self) -> None:
        self._outbox.put(None)
        self.next_reply()

    def close(self) -> None:
        self._outbox.put(None)
        self._call.cancel()


class GrpcTransport(Transport):
    def __init__(self, address: str, timeout: float | None, credentials: Credentials) -> None:
        super().__init__(address)
        self._timeout = timeout
        self._metadata = credentials.metadata()
        options = [
            ("grpc.max_receive_message_length", -1),
            ("grpc.http2.lookahead_bytes", 16 << 20),
            ("grpc.http2.max_frame_size", 4 << 20),
            ("grpc.enable_http_proxy", 0),
            ("grpc.lb_policy_name", "round_robin"),
            ("grpc.keepalive_time_ms", 30_000),  # Notices a server that vanishes in mid-call.
            ("grpc.http2.max_pings_without_data", 0),
            ("grpc.initial_reconnect_backoff_ms", 100),
            ("grpc.max_reconnect_backoff_ms", 2000),
        ]
        self._channel = credentials.open_channel(address, options)
        self._unary_stubs = {
            m.name: _stub(self._channel.unary_unary, m.name)
            for m in SERVICE.methods
            if not m.server_streaming
        }

    def close(self) -> None:
        self._channel.close()

    def open_stream(self, method: str, *, timed: bool = False) -> Stream:
        timeout = self._timeout if timed else None
        return _GrpcStream(self._channel, method, timeout=timeout, metadata=self._metadata)

    def unary(self, method: str, request: Any) -> Any:
        return self._unary_stubs[method](request, timeout=self._timeout, metadata=self._metadata)
