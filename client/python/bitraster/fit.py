"""A fit that runs on the server."""

from __future__ import annotations

import collections
import contextlib
import threading
import time
import warnings
import weakref
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from numpy.typing import DTypeLike

from bitraster._graph.calls import Caller, counts_of, warn_of_omissions
from bitraster._graph.graph import Data, Value
from bitraster._io.checkpoints import checkpoint_to_resume, step_of, write_checkpoint
from bitraster._io.files import remove_partial_files
from bitraster._transport.fit_session import Command, Session, describe
from bitraster.errors import BitrasterError, InvalidArgumentError, UnavailableError
from bitraster.problem import Problem
from bitraster.results import Entry, Results
from bitraster.tensors import Packed, to_data_type
from bitraster.v1 import call_pb2, fit_pb2

# The server runs at most this far ahead of the loop.
_RUN_SECONDS = 0.25


@dataclass(frozen=True)
class Step:
    number: int
    """How many steps have been taken, with this one."""
    loss: float
    """The weighted sum of the terms, before this step's update."""
    losses: dict[str, float]
    """Each term, without its weight."""
    fingerprint: str
    """Of the parameters, after the update."""
    seconds: float
    """On the device."""


class Fit:
    """Iterate over it to take steps. It is a context manager, and not thread-safe.

    The server runs ahead of the loop, but every method acts at the step that the loop last gave.
    """

    def __init__(
        self,
        caller: Caller,
        problem: Problem,
        *,
        steps: int,
        checkpoint: Path | None,
        resume: bool | bytes,
        checkpoint_seconds: float,
        patience: Callable[[], float],
    ) -> None:
        self.steps = steps
        """Iteration ends at this step. Raise it to go on."""
        self._problem, self._checkpoint_seconds = problem, checkpoint_seconds
        self._path = None if checkpoint is None else checkpoint.absolute()
        # An event, so that the session does not refer to the fit and keep it alive.
        self._unwinding = unwinding = threading.Event()
        self._graph, message = problem.compile()
        self._session = Session(
            caller,
            message,
            self._graph.tensors,
            checkpoint_to_resume(checkpoint, resume),
            lambda: 0 if unwinding.is_set() else patience(),
        )
        weakref.finalize(self, self._session.close)
        self.step = self._session.done.step
        """How many steps have been taken."""
        self._ahead: collections.deque[fit_pb2.StepRecord | BitrasterError] = collections.deque()
        self._last_command, self._command_period = self.step, 0
        self._affordable_steps = 1
        self._checkpointed_at = time.monotonic()
        self._checkpointed_step = self.step
        self._write_failure: str | None = None  # The last one warned of, until a write succeeds.
        if self._path is not None:
            remove_partial_files(self._path)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        try:
            if kind is None and self._path is not None:
                self.checkpoint()
            elif self._path is not None:
                self._save_before_interrupted_step()
        finally:
            self.close()

    @property
    def report(self) -> call_pb2.Report:
        """Counts, memory and any profile, from the server's last turn on the device."""
        return self._session.done.report

    def close(self) -> None:
        """Frees the fit on the server."""
        self._session.close()

    def __iter__(self) -> Iterator[Step]:
        while self.step < self.steps:
            if not self._ahead:
                try:
                    self._run_ahead()
                except UnavailableError:
                    self._save_handed_over()
                    raise
            record = self._ahead.popleft()
            if isinstance(record, BitrasterError):
                if self._path is not None:
                    self._note_command()
                    self._write_or_warn(self._take_checkpoint())
                raise record
            yield self._taken(record)
        if self._path is not None:
            self.checkpoint()

    def step_with(self, upstream: Mapping[Value, Data]) -> Step:
        """Takes one step, adding your own loss's gradients with respect to some previews."""
        tensors = {
            self._name(value): Packed.of(d, "upstream", indices=False)
            for value, d in upstream.items()
        }
        self._checkpoint_if_due()
        command = self._command({"run": {"steps": 1, "upstream": describe(tensors)}}, tensors)
        return self._taken(self._session.change(command).records[0])

    def parameters(self) -> Results:
        """The fitted arrays, by the arrays that they started as: `fit.parameters()[vertices]`."""
        return self.preview(*(parameter.tensor for parameter in self._problem.parameters))

    def preview(self, *values: Data, dtype: DTypeLike | None = None) -> Results:
        """Values of the problem, as the next step will compute them."""
        data_type = None if dtype is None else to_data_type(dtype)
        outputs = [{"name": self._name(value), "dtype": data_type} for value in values]
        reply = self._session.send(self._command({"fetch": {"outputs": outputs}})).checked()
        fingerprints = [result.fingerprint for result in reply.done.outputs]
        return Results(map(Entry, values, reply.arrays, fingerprints), reply.done.report)

    def set_learning_rate(self, tensor: Data, rate: float) -> None:
        """The parameter's schedule goes on applying to it."""
        chosen = [parameter.tensor is tensor for parameter in self._problem.parameters]
        self._adjust("learning_rates", chosen, rate, "that array is not a parameter")

    def set_weight(self, loss: str, weight: float) -> None:
        self._adjust(
            "weights",
            [name == loss for name in self._problem.losses],
            weight,
            f"there is no loss named {loss!r}",
        )

    def replace(self, original: Data, new: Data) -> None:
        """Puts `new` in place of a target, or any other float array of the problem."""
        tensors = {self._name(original): Packed.of(new, "the new array", indices=False)}
        self._session.change(self._command({"replace": {"tensors": describe(tensors)}}, tensors))

    def checkpoint(self) -> bytes:
        """All that the next step depends on. It also goes to the fit's file, if there is one.

        Raises:
            OSError: The file cannot be written. It keeps what it held and the fit is unharmed. The
                error's `checkpoint` attribute holds the bytes, to be saved elsewhere.
        """
        self._note_command()
        data = self._take_checkpoint()
        self._write(data)
        return data

    def _take_checkpoint(self) -> bytes:
        data = self._session.checkpoint(self.step)
        self._checkpointed_at, self._checkpointed_step = time.monotonic(), self.step
        return data

    def _write(self, data: bytes) -> None:
        if self._path is not None:
            write_checkpoint(self._path, data)
            self._checkpointed_at = time.monotonic()
            self._write_failure = None

    def _write_or_warn(self, data: bytes) -> None:
        """For checkpoints that the caller did not ask for. Warns once of a failure that lasts."""
        try:
            self._write(data)
        except OSError as error:
            if error.strerror != self._write_failure:
                self._write_failure = error.strerror
                message = f"the checkpoint of step {step_of(data)} is not saved: {error}"
                warnings.warn(message, RuntimeWarning, stacklevel=2)

    def _save_before_interrupted_step(self) -> None:
        """Saves the step before this one, if that needs no new connection.

        An exception may have kept the loop's body from making its changes for this step, so a
        resumed loop must be given the step again. The server refuses to go back past a change, and
        the file then stays as it is.
        """
        if self.step - 1 <= self._checkpointed_step or not self._session.is_open:
            return
        self._note_command()
        self._unwinding.set()
        try:
            with contextlib.suppress(BitrasterError):
                self._write_or_warn(self._session.checkpoint(self.step - 1))
        finally:
            self._unwinding.clear()

    def _save_handed_over(self) -> None:
        """Saves the checkpoint that a server sent as it shut down."""
        data = self._session.last_checkpoint
        if data and step_of(data) == self.step:
            self._write_or_warn(data)

    def _checkpoint_if_due(self) -> None:
        if time.monotonic() - self._checkpointed_at >= self._checkpoint_seconds:
            self._write_or_warn(self._take_checkpoint())

    def _name(self, data: Data) -> str:
        if data not in self._graph:
            raise InvalidArgumentError(
                "that is not part of the problem: list it among its previews"
            )
        return self._graph.name(data)

    def _adjust(self, setting: str, chosen: list[bool], value: float, complaint: str) -> None:
        if not any(chosen):
            raise InvalidArgumentError(complaint)
        old = self._session.send(self._command({"adjust": {}})).checked().done
        values = [
            value if is_chosen else kept
            for is_chosen, kept in zip(chosen, getattr(old, setting), strict=True)
        ]
        self._session.change(self._command({"adjust": {setting: values}}))

    def _command(
        self, fields: Mapping[str, object], tensors: Mapping[str, Packed] | None = None
    ) -> Command:
        self._note_command()
        return Command(self.step, fields, tensors or {})

    def _note_command(self) -> None:
        self._ahead.clear()  # The server undoes those steps.
        if self.step > self._last_command:
            self._last_command, self._command_period = self.step, self.step - self._last_command

    def _run_ahead(self) -> None:
        """Runs up to where the next command is expected, and past that in doubling lengths."""
        self._checkpoint_if_due()
        overdue = self.step - self._last_command - self._command_period
        steps = min(abs(overdue) or 1, self._affordable_steps, self.steps - self.step)
        reply = self._session.send(Command(self.step, {"run": {"steps": steps}}))
        if self.step == 0:
            warn_of_omissions(counts_of(reply.done.report), self._graph.operators)
        self._ahead.extend(reply.records)
        if reply.error:
            self._ahead.append(reply.error)
        else:
            self._affordable_steps = 1 + int(_RUN_SECONDS / max(reply.records[-1].seconds, 1e-5))

    def _taken(self, record: fit_pb2.StepRecord) -> Step:
        self.step = record.step
        losses = dict(zip(self._problem.losses, record.losses, strict=True))
        return Step(record.step, record.loss, losses, record.fingerprint, record.seconds)
