"""A fit's Optimize stream, which is opened again whenever its connection breaks.

The session keeps a checkpoint and the changes made since. Steps are deterministic, so replaying
them brings any server to exactly the state that the last one had.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import grpc

from bitraster import errors
from bitraster._graph.calls import Caller
from bitraster._transport import reasons
from bitraster._transport.transport import Stream
from bitraster.tensors import Array, Packed
from bitraster.v1 import fit_pb2

_MIN_PAUSE_SECONDS = 0.1
_MAX_PAUSE_SECONDS = 1.0
_MAX_CHANGES = 16  # Beyond this many changes to replay, a new checkpoint is taken.


@dataclass(frozen=True)
class Command:
    """The fields of one OptimizeRequest, the step at which it applies, and its tensors."""

    step: int | None
    fields: Mapping[str, Any]
    tensors: Mapping[str, Packed] = field(default_factory=dict)

    @property
    def last_step(self) -> int:
        """The fit's step once the command has run."""
        return (self.step or 0) + int(self.fields.get("run", {}).get("steps", 0))


@dataclass
class Reply:
    """All that the server sent in answer to one command."""

    done: fit_pb2.Done
    records: list[fit_pb2.StepRecord]
    arrays: list[Array]
    checkpoint: bytes

    @property
    def error(self) -> errors.BitrasterError | None:
        done = self.done
        if not done.error_code:
            return None
        return errors.from_code(done.error_code, done.error_message, done.error_reason)

    def checked(self) -> Reply:
        """Returns this reply, or raises its error."""
        if self.error:
            raise self.error
        return self


def describe(tensors: Mapping[str, Packed]) -> list[Any]:
    """The tensors' messages without their data, which follows in chunks."""
    return [tensor.describe(name, with_data=False) for name, tensor in tensors.items()]


class Session:
    """One fit, on whichever server has it. The constructor starts it."""

    def __init__(
        self,
        caller: Caller,
        problem: fit_pb2.Problem,
        tensors: Mapping[str, Packed],
        checkpoint: bytes,
        patience: Callable[[], float],
    ) -> None:
        """`patience` gives the seconds for which to wait for a server that is gone or busy."""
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
        self._stream_is_idle = False  # Every reply has been read, so it can take a command.
        self._replayed: int | None = None  # Changes replayed to a new server; None once all are.
        self._handed_over: Reply | None = None  # A stopping server's reply, with its checkpoint.
        self._attempts = caller.transport.attempts(timed=False)
        self._death_step = 0  # A server's death counts until the fit gets this far.
        self._has_started = False
        self.done = fit_pb2.Done()
        """The Done message of the last reply."""
        self._retrying(None)
        self._has_started = True

    def close(self) -> None:
        """Frees the fit on the server. A later command restores it from the checkpoint."""
        if self._stream is not None:
            self._stream.close()
        self._stream, self._stream_is_idle = None, False

    def send(self, command: Command) -> Reply:
        """Runs a command that need not be replayed, since it changes nothing but the step."""
        if not self.is_open:
            self.close()  # A forked child lets go of its parent's stream, and opens a copy.
        reply = self._retrying(command)
        assert reply is not None
        return reply

    def change(self, command: Command) -> Reply:
        """Runs a command that changes the fit, and keeps it for replay."""
        reply = self.send(command).checked()
        self._changes.append(command)
        if len(self._changes) > _MAX_CHANGES:
            self.checkpoint(reply.done.step)
        return reply

    @property
    def is_open(self) -> bool:
        """Whether this process has the fit on a server."""
        return self._stream is not None and not self._stream.is_inherited

    @property
    def last_checkpoint(self) -> bytes:
        """The newest checkpoint received, or no bytes if the fit has been changed since."""
        if self._handed_over is not None and self._handed_over.checkpoint:
            return self._handed_over.checkpoint
        return b"" if self._changes else self._checkpoint

    def checkpoint(self, step: int) -> bytes:
        """Takes a checkpoint at `step`. Any later replay starts from it."""
        self._checkpoint = self.send(Command(step, {"checkpoint": {}})).checked().checkpoint
        self._changes = []
        return self._checkpoint

    def _retrying(self, command: Command | None) -> Reply | None:
        """Restores the fit on a server if none has it, and sends the command if there is one."""
        first_failed_at = None
        with self._caller.transport.translating_errors():
            while True:
                reply, was_open = None, self._stream is not None
                try:
                    self._open(0 if command is None else command.step or 0)
                    reply = None if command is None else self._run_at_its_step(command)
                    if reply is not None and reasons.is_busy(reply.error):
                        reply.checked()
                    if self.done.step >= self._death_step or not self._attempts.has_server_died:
                        self._attempts.reset()
                    return reply
                except BaseException as error:
                    self._note_failure(error, command)
                    is_refused = reasons.is_busy(error)
                    if is_refused and self._stream is None and self._attempts.has_untried_replica():
                        continue
                    first_failed_at = first_failed_at or time.monotonic()
                    waited = time.monotonic() - first_failed_at
                    if not self._is_transient(error, was_open) or waited >= self._patience():
                        if is_refused and reply is not None:
                            return reply  # The fit is intact, and its caller may want to save it.
                        raise
                time.sleep(min(_MIN_PAUSE_SECONDS + waited / 10, _MAX_PAUSE_SECONDS))

    def _note_failure(self, error: BaseException, command: Command | None) -> None:
        """Records a failure. Closes the stream, unless the server only refused the command."""
        is_full = reasons.code_of(error) == grpc.StatusCode.RESOURCE_EXHAUSTED
        if not (is_full and self._stream_is_idle):
            self.close()  # Even Ctrl-C leaves the stream at an unknown point.
        if not self._attempts.has_server_died:
            self._death_step = 0 if command is None else command.last_step
        self._attempts.note_failure(error)

    def _is_transient(self, error: BaseException, was_open: bool) -> bool:
        """Whether a later attempt may succeed. `was_open` says that the stream existed before."""
        if reasons.code_of(error) == grpc.StatusCode.RESOURCE_EXHAUSTED:
            # Besides BUSY, this is gRPC ending the stream for want of memory, or a refusal of work
            # that has fitted once. Any other limit comes back in a reply, and is not raised here.
            return self._has_started
        if not _is_interruption(error):
            return False
        if self._caller.transport.may_return:
            return True
        # A private server can drop a fit and live on. If it cannot be reached again, it is gone.
        return isinstance(error, grpc.RpcError) and (
            was_open or error.code() != grpc.StatusCode.UNAVAILABLE
        )

    def _open(self, step: int) -> None:
        """Makes sure that a server has the fit, with all its changes, at `step` or before."""
        if self._stream is not None:
            self._attempts.reached_server = not self._stream.has_ended()
        else:
            handed, self._handed_over = self._handed_over, None
            if handed is not None and handed.done.step <= step:
                self._checkpoint, self._changes = handed.checkpoint, []
            with self._attempts.next_replica() as replica:
                self._stream = Stream(replica, "Optimize", timeout=None)
            self._replayed = 0
            start = {
                "problem": self._problem,
                "checkpoint_size": len(self._checkpoint),
                "options": self._caller.options,
            }
            if error := self._exchange(Command(None, {"start": start}, self._tensors)).error:
                self.close()
                raise error
        if self._replayed is not None:
            for command in self._changes[self._replayed :]:
                self._run_at_its_step(command).checked()
                self._replayed += 1
            self._replayed = None

    def _run_at_its_step(self, command: Command) -> Reply:
        """Replays any steps that the server lacks, and then runs the command."""
        if command.step is not None and command.step > self.done.step:
            catch_up = Command(None, {"run": {"steps": command.step - self.done.step}})
            with self._attempts.replaying():
                self._exchange(catch_up).checked()
        return self._exchange(command)

    def _exchange(self, command: Command) -> Reply:
        """Sends one command with its tensors, and reads the whole reply."""
        stream = self._stream
        assert stream is not None
        self._stream_is_idle = False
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
        error = reply.error
        # The steps of an interrupted run are kept, and the next command goes on from there.
        is_short_run = bool(records) and command.step is not None
        if error is not None and _is_interruption(error):
            # A stopping server hands over a checkpoint, which lacks any change not yet replayed.
            is_restored = self._replayed is None
            self._handed_over = reply if is_restored and checkpoint else None
            self.close()
            if not (is_short_run and is_restored) or reasons.is_server_death(error):
                raise error
        else:
            self._stream_is_idle = True
            if not (is_short_run and reasons.is_busy(error)):
                return reply
        reply.done.error_code = 0
        return reply


def _is_interruption(error: BaseException) -> bool:
    """Whether the stream was cut off, so that the fit can go on in a new one.

    A fit sets no deadline, so DEADLINE_EXCEEDED means that the server dropped a stalled client.
    """
    return (
        reasons.is_broken_connection(error)
        or reasons.code_of(error) == grpc.StatusCode.DEADLINE_EXCEEDED
    )
