"""A Transport over gRPC."""

from __future__ import annotations

import functools
import queue
import time
from collections.abc import Iterable
from typing import Any

import grpc

from bitraster._transport import forking, relay
from bitraster._transport.connection import Connection, Pipe, State
from bitraster._transport.targets import Targets
from bitraster._transport.transport import SERVICE, Transport
from bitraster.credentials import Credentials, Tls, open_channel

_OPTIONS: list[tuple[str, Any]] = [
    ("grpc.max_receive_message_length", -1),
    ("grpc.http2.lookahead_bytes", 16 << 20),
    ("grpc.http2.max_frame_size", 4 << 20),
    ("grpc.enable_http_proxy", 0),
    ("grpc.lb_policy_name", "round_robin"),  # For a target that gRPC resolves by itself.
    ("grpc.keepalive_time_ms", 30_000),  # Notices a server that vanishes in mid-call.
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 2000),
]
_STATES = {
    grpc.ChannelConnectivity.READY.value[0]: State.READY,
    grpc.ChannelConnectivity.IDLE.value[0]: State.CONNECTING,
    grpc.ChannelConnectivity.CONNECTING.value[0]: State.CONNECTING,
}


class _GrpcPipe(Pipe):
    def __init__(self, stub: Any, **call_options: object) -> None:
        forking.never_destroy_in_a_child(self)
        self._outbox: queue.SimpleQueue[Iterable[bytes] | None] = queue.SimpleQueue()
        messages = (message for batch in iter(self._outbox.get, None) for message in batch)
        self._call = stub(messages, **call_options)
        forking.never_destroy_in_a_child(self._call)  # As an exception, it can outlive the pipe.

    def send(self, messages: Iterable[bytes]) -> None:
        self._outbox.put(messages)

    def end_sending(self) -> None:
        self._outbox.put(None)

    def receive(self) -> bytes | None:
        return next(self._call, None)

    def has_ended(self) -> bool:
        return bool(self._call.done())

    def cancel(self) -> None:
        self.end_sending()
        self._call.cancel()


class _GrpcConnection(Connection):
    def __init__(
        self, target: str, name: str | None, tls: Tls | None, metadata: list[tuple[str, str]]
    ) -> None:
        forking.never_destroy_in_a_child(self)
        authority = [] if name is None else [("grpc.default_authority", name)]
        self._channel = open_channel(target, tls, _OPTIONS + authority)
        self._metadata = metadata
        self._unary_stubs = {
            method.name: self._channel.unary_unary(f"/{SERVICE.full_name}/{method.name}")
            for method in SERVICE.methods
            if not method.server_streaming
        }
        # The public way to a channel's state takes a thread, lags, and slows `close` by 0.2 s.
        self._core = self._channel._channel
        self.state()

    def state(self) -> State:
        return _STATES.get(self._core.check_connectivity_state(True), State.DOWN)

    def wait(self, timeout: float) -> None:
        state = self._core.check_connectivity_state(True)
        if _STATES.get(state) is not State.READY:
            self._core.watch_connectivity_state(state, time.time() + timeout)

    def open(self, method: str, timeout: float | None) -> Pipe:
        stub = self._channel.stream_stream(f"/{SERVICE.full_name}/{method}")
        return _GrpcPipe(stub, timeout=timeout, metadata=self._metadata)

    def unary(self, method: str, request: bytes, timeout: float | None) -> bytes:
        reply: bytes = self._unary_stubs[method](request, timeout=timeout, metadata=self._metadata)
        return reply

    def close(self) -> None:
        self._channel.close()


class GrpcTransport(Transport):
    def __init__(
        self,
        address: str,
        timeout: float | None,
        credentials: Credentials,
        *,
        may_return: bool = True,
    ) -> None:
        targets, metadata, tls = Targets(address), credentials.metadata(), credentials.read_tls()

        def connect(target: str) -> Connection:
            make = functools.partial(_GrpcConnection, target, targets.name, tls, metadata)
            return relay.connect(forking.Library.GRPC, make)

        super().__init__(address, targets, connect, timeout=timeout, may_return=may_return)
