"""A Transport to the engine in this process."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from bitraster import errors
from bitraster._transport import forking, relay
from bitraster._transport.connection import Connection, Pipe, State
from bitraster._transport.targets import Targets
from bitraster._transport.transport import Transport

if TYPE_CHECKING:
    from bitraster import _engine


def load_engine() -> Any:
    """Imports the extension module, or raises UnavailableError if it is not installed."""
    forking.note_use(forking.Library.ENGINE)
    try:
        return importlib.import_module("bitraster._engine")
    except ImportError as error:
        raise errors.UnavailableError(
            "this bitraster has no engine: install the platform wheel from `make package`, or run "
            f"`make build` in a checkout, or connect() to a server ({error})"
        ) from None


class _EnginePipe(Pipe):
    def __init__(self, engine: _engine.Engine, method: str) -> None:
        forking.never_destroy_in_a_child(self)
        self._pipe: _engine.Pipe = load_engine().Pipe(engine, method)

    def send(self, messages: Iterable[bytes]) -> None:
        for message in messages:
            self._pipe.send(message)

    def end_sending(self) -> None:
        self._pipe.end_sending()

    def receive(self) -> bytes | None:
        return self._pipe.receive()

    def has_ended(self) -> bool:
        return False

    def cancel(self) -> None:
        self._pipe.cancel()


class _EngineConnection(Connection):
    def __init__(self, device: str) -> None:
        forking.never_destroy_in_a_child(self)
        self._engine: _engine.Engine | None = load_engine().Engine.open(device)

    def state(self) -> State:
        return State.READY

    def wait(self, timeout: float) -> None:
        """It is always ready."""

    def open(self, method: str, timeout: float | None) -> Pipe:
        if self._engine is None:
            raise ValueError("the renderer is closed")
        return _EnginePipe(self._engine, method)

    def unary(self, method: str, request: bytes, timeout: float | None) -> bytes:
        """The engine replies only if the call succeeds, so there is no status to wait for."""
        pipe = self.open(method, timeout)
        try:
            pipe.send([request])
            return pipe.receive() or b""
        finally:
            pipe.cancel()

    def close(self) -> None:
        self._engine = None


class EmbeddedTransport(Transport):
    retry_pauses = ()

    def __init__(self, device: str) -> None:
        def connect(target: str) -> Connection:
            make = functools.partial(_EngineConnection, device)
            return relay.connect(forking.Library.ENGINE, make)

        address = "this process"
        super().__init__(address, Targets(address), connect, timeout=None, may_return=False)
