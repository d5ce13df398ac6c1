"""The interface that carries serialized messages to one server: gRPC, the engine, or a relay."""

from __future__ import annotations

import abc
import enum
from collections.abc import Iterable


class State(enum.Enum):
    READY = enum.auto()
    CONNECTING = enum.auto()
    DOWN = enum.auto()
    """The last try to connect failed. More follow, and meanwhile calls fail at once."""


class Pipe(abc.ABC):
    """Both directions of one call."""

    @abc.abstractmethod
    def send(self, messages: Iterable[bytes]) -> None:
        """Queues the messages. A failure is raised by `receive`."""

    @abc.abstractmethod
    def end_sending(self) -> None: ...

    @abc.abstractmethod
    def receive(self) -> bytes | None:
        """The next reply, or None if the call has ended successfully."""

    @abc.abstractmethod
    def has_ended(self) -> bool:
        """Whether the server is known to have ended the call. Ask only when no reply is due."""

    @abc.abstractmethod
    def cancel(self) -> None: ...


class Connection(abc.ABC):
    """A thread-safe connection to one server. Timeouts are in seconds."""

    @abc.abstractmethod
    def state(self) -> State:
        """The current state. An idle connection also starts to connect."""

    @abc.abstractmethod
    def wait(self, timeout: float) -> None:
        """If the connection is not ready, waits up to `timeout` for its state to change."""

    @abc.abstractmethod
    def open(self, method: str, timeout: float | None) -> Pipe: ...

    @abc.abstractmethod
    def close(self) -> None: ...

    def unary(self, method: str, request: bytes, timeout: float | None) -> bytes:
        pipe = self.open(method, timeout)
        try:
            pipe.send([request])
            pipe.end_sending()
            return b"".join(iter(pipe.receive, None))
        finally:
            pipe.cancel()
