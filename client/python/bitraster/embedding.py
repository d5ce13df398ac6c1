"""The engine inside this process, behind the calls of a Transport."""

from __future__ import annotations

import importlib
from typing import Any

from bitraster import errors
from bitraster.transport import Stream, Transport, chunks_of, message_types, reply_parser


def load_engine() -> Any:
    try:
        return importlib.import_module("bitraster._engine")
    except ImportError as error:
        raise errors.UnavailableError(
            "this bitraster has no engine: install the platform wheel from `make package`, or run "
            f"`make build` in a checkout, or connect() to a server ({error})"
        ) from None


class _Pipe(Stream):
    def __init__(self, engine: Any, method: str) -> None:
        self.request_type, self._parse = message_types(method)[0], reply_parser(method)
        self.pipe = load_engine().Pipe(engine, method)

    def send(self, **fields: object) -> None:
        self.pipe.send(self.request_type(**fields).SerializeToString())

    def send_chunks(self, data: bytes) -> None:
        for chunk in chunks_of(data):
            self.send(chunk=chunk)

    def next_reply(self) -> Any:
        reply = self.pipe.receive()
        return None if reply is None else self._parse(reply)

    def finish(self) -> None:
        self.pipe.end_sending()
        self.next_reply()

    def close(self) -> None:
        self.pipe.cancel()


class EmbeddedTransport(Transport):
    retry_pauses = ()

    def __init__(self, device: str) -> None:
        super().__init__("this process")
        self._engine = load_engine().Engine.open(device)

    def close(self) -> None:
        self._engine = None

    def open_stream(self, method: str, *, timed: bool = False) -> _Pipe:
        if self._engine is None:
            raise ValueError("the renderer is closed")
        return _Pipe(self._engine, method)

    def unary(self, method: str, request: Any) -> Any:
        stream = self.open_stream(method)
        stream.pipe.send(request.SerializeToString())
        return stream.receive()
