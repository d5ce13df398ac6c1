"""A Transport to the engine in this process."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, cast

from bitraster import errors
from bitraster._transport import forking, relay
from bitraster._transport.connection import Connection, Pipe, State
from bitraster._transport.targets import Targets
from bitraster._transport.transport import Transport

if TYPE_CHECKING:
    from bitraster import _engine

    OpenFit = Callable[[_engine.Engine], Pipe]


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


class EnginePipe(Pipe):
    def __init__(
        self, engine: _engine.Engine, method: str, ranks: _engine.Ranks | None = None
    ) -> None:
        forking.never_destroy_in_a_child(self)
        self._pipe: _engine.Pipe = load_engine().Pipe(engine, method, ranks)

    def send(self, messages: Iterable[bytes]) -> None:
        for message in messages:
            self._pipe.send(message)

    def end_sending(self) -> None:
        self._pipe.end_sending()

    def receive(self) -> bytes | None:
        return cast("bytes | None", self._pipe.receive())  # Only ranks get requests.

    def has_ended(self) -> bool:
        return False

    def cancel(self) -> None:
        self._pipe.cancel()


class _EngineConnection(Connection):
    def __init__(
        self, device: str, threads: int, memory_limit: int, open_fit: OpenFit | None
    ) -> None:
        forking.never_destroy_in_a_child(self)
        self._engine: _engine.Engine | None = load_engine().Engine.open(
            device, threads, memory_limit
        )
        self._open_fit = open_fit

    def state(self) -> State:
        return State.READY

    def wait(self, timeout: float) -> None:
        """It is always ready."""

    def open(self, method: str, timeout: float | None) -> Pipe:
        if self._engine is None:
            raise ValueError("the renderer is closed")
        if method == "Optimize" and self._open_fit is not None:
            return self._open_fit(self._engine)
        return EnginePipe(self._engine, method)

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

    def __init__(
        self, device: str, threads: int = 0, memory_limit: int = 0, open_fit: OpenFit | None = None
    ) -> None:
        """0 leaves a limit at its default. `open_fit` makes the stream of a distributed fit."""

        def connect(target: str) -> Connection:
            make = functools.partial(_EngineConnection, device, threads, memory_limit, open_fit)
            return relay.connect(forking.Library.ENGINE, make)

        address = "this process"
        super().__init__(address, Targets(address), connect, timeout=None, may_return=False)
