"""An Optimize stream that outlives its connection.

It keeps a checkpoint and the changes made since. Steps give the same bits again, so after a break
any server can be brought to exactly where the last one was.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from bitraster import errors
from bitraster.calls import Caller
from bitraster.tensors import Array, Packed
from bitraster.transport import Stream
from bitraster.v1 import fit_pb2

_RETRY_SECONDS = 0.1
_MAX_CHANGES = 16


@dataclass(frozen=True)
class Command:
    step: int | None
    fields: Mapping[str, Any]
    tensors: Mapping[str, Packed] = field(default_factory=dict)


@dataclass
class Reply:
    done: fit_pb2.Done
    records: list[fit_pb2.StepRecord]
    arrays: list[Array]
    checkpoint: bytes

    @property
    def error(self) -> errors.BitrasterError | None:
        return (
            errors.from_code(self.done.error_code, self.done.error_message)
            if self.done.error_code
            else None
        )

    def checked(self) -> Reply:
        if self.error:
            raise self.error
        return self


def describe(tensors: Mapping[str, Packed]) -> list[Any]:
    return [tensor.describe(name, with_data=False) for name, tensor in tensors.items()]


class Session:
    def __init__(
        self,
        caller: Caller,
        problem: fit_pb2.Problem,
        tensors: Mapping[str, Packed],
        checkpoint: bytes,
        patience: Callable[[], float],
    ) -> None:
        """`patience` gives the seconds for which to wait for a server to come back."""
        problem.graph.tensors.extend(describe(tensors))
        self._caller, self._problem, self._tensors, self._patience = (
            caller,
            problem,
            tensors,
            patience,
        )
        self._checkpoint = checkpoint
        self._changes: list[Command] = []
        self._stream: Stream | None = None
        self._opening = False
        self._handed_over: Reply | None = None
        self.done = fit_pb2.Done()
        """The last reply's."""
        self._retrying(0, lambda: None)

    def close(self) -> None:
        """Frees the fit on the server. Another command would bring it back."""
        if self._stream is not None:
            self._stream.close()
        self._stream = None

    def send(self, command: Command) -> Reply:
        """For a command that changes nothing but the step."""
        reply: Reply = self._retrying(command.step or 0, lambda: self._at_its_step(command))
        return reply

    def change(self, command: Command) -> Reply:
        reply = self.send(command).checked()
        self._changes.append(command)
        if len(self._changes) > _MAX_CHANGES:
            self.checkpoint(reply.done.step)
        return reply

    @property
    def is_open(self) -> bool:
        return self._stream is not None

    @property
    def last_checkpoint(self) -> bytes:
        """The newest one received, perhaps from a draining server. Empty if it lacks a change."""
        if self._handed_over is not None and self._handed_over.checkpoint:
            return self._handed_over.checkpoint
        return b"" if self._changes else self._checkpoint

    def checkpoint(self, step: int) -> bytes:
        self._checkpoint = self.send(Command(step, {"checkpoint": {}})).checked().checkpoint
        self._changes = []
        return self._checkpoint

    def _retrying(self, step: int, action: Callable[[], Reply | None]) -> Any:
        broken_at = None
        with self._caller.transport.translating_errors():
            while True:
                try:
                    self._open(step)
                    return action()
                except BaseException as error:
                    self.close()  # Even Ctrl-C leaves the stream at an unknown point.
                    broken_at = broken_at or time.monotonic()
                    waited = time.monotonic() - broken_at
                    if not errors.is_broken_connection(error) or waited >= self._patience():
                        raise
                time.sleep(_RETRY_SECONDS)

    def _open(self, step: int) -> None:
        """Brings a server to `step` at the latest."""
        if self._stream is not None:
            return
        handed, self._handed_over = self._handed_over, None
        if handed is not None and handed.done.step <= step:
            self._checkpoint, self._changes = handed.checkpoint, []
        self._stream = self._caller.transport.open_stream("Optimize")
        self._opening = True
        start = {
            "problem": self._problem,
            "checkpoint_size": len(self._checkpoint),
            "options": self._caller.options,
        }
        self._exchange(Command(None, {"start": start}, self._tensors)).checked()
        for command in self._changes:
            self._at_its_step(command).checked()
        self._opening = False

    def _at_its_step(self, command: Command) -> Reply:
        if command.step is not None and command.step > self.done.step:
            self._exchange(
                Command(None, {"run": {"steps": command.step - self.done.step}})
            ).checked()
        return self._exchange(command)

    def _exchange(self, command: Command) -> Reply:
        stream = self._stream
        assert stream is not None
        stream.send(step=command.step, **command.fields)
        records: list[fit_pb2.StepRecord] = []
        while not (message := stream.receive()).HasField("done"):
            records += message.progress.steps
            for name in message.needed.names:
                stream.send_chunks(command.tensors[name].data)
            if message.HasField("needed") and "start" in command.fields:
                stream.send_chunks(self._checkpoint)
        self.done = message.done
        checkpoint = bytearray(self.done.checkpoint_size)
        stream.receive_into(memoryview(checkpoint))
        arrays = [stream.receive_array(result) for result in self.done.outputs]
        reply = Reply(self.done, records, arrays, bytes(checkpoint))
        if not isinstance(reply.error, errors.UnavailableError):
            return reply
        # The server is shutting down. Its checkpoint lacks any change that is still being replayed.
        self._handed_over = None if self._opening else reply
        self.close()
        if not records or command.step is None:
            raise reply.error
        reply.done.error_code = 0  # A short run. The next command will move the fit.
        return reply
