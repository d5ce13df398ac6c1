"""An optimisation loop that runs on the server, and the record of each of its steps."""

from __future__ import annotations

import collections
import contextlib
import functools
import threading
import time
import warnings
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from numpy.typing import DTypeLike
from typing_extensions import Self

from bitraster._fitting.subdivision import Subdivision
from bitraster._graph.calls import Caller, counts_of, warn_of_omissions
from bitraster._graph.values import Data, Value, unlifted
from bitraster._io.checkpoints import checkpoint_to_resume, step_of, write_checkpoint
from bitraster._io.files import remove_partial_files
from bitraster._transport.fit_session import Command, Session, describe
from bitraster.errors import BitrasterError, InvalidArgumentError, UnavailableError
from bitraster.mesh import Mesh
from bitraster.problem import LargeSteps, Problem, Resize
from bitraster.results import Entry, Results
from bitraster.tensors import Packed, advise_on_fields, to_data_type
from bitraster.v1 import call_pb2, fit_pb2

if TYPE_CHECKING:
    from bitraster._transport.ranks import Rank

# The server runs at most this many seconds ahead of the caller's loop.
_RUN_SECONDS = 0.25


@dataclass(frozen=True)
class Step:
    """The record of one step of a fit.

    Attributes:
        number: How many steps have been taken, including this one. The first is 1.
        loss: The weighted sum of the terms, before this step's update.
        losses: Each term by name, without its weight.
        fingerprint: A hash of all the parameters after the update, as 16 hex digits.
        seconds: The step's time on the device, averaged over the steps that ran with it.
        rows: The rows that its `MiniBatch` drew, in order. Empty without one, or if it draws more
            than 4096.
    """

    number: int
    loss: float
    losses: dict[str, float]
    fingerprint: str
    seconds: float
    rows: tuple[int, ...] = field(default=(), repr=False)


class Fit:
    """An optimisation that runs on the server, from `Renderer.optimize`. Iterate to take steps.

    The server runs ahead of your loop, but every method acts at the step that the loop last gave. A
    fit is not thread-safe. At the end of a `with` block, it writes any checkpoint file and closes.

    Attributes:
        steps: The step at which iteration ends. Raise it and iterate again to go on.
        step: How many steps have been taken.

    Example:
        >>> x = np.zeros((1, 1))
        >>> problem = br.Problem({"error": br.losses.l2(x, [[8]])}, [br.Sgd(x, 0.25)])
        >>> with renderer.optimize(problem, steps=3) as fit:
        ...     for step in fit:
        ...         print(step.number, step.loss, fit.parameters()[x])
        ...         if step.number == 2:
        ...             fit.set_learning_rate(x, 0.5)
        1 64.0 [[4.]]
        2 16.0 [[6.]]
        3 4.0 [[8.]]
    """

    _writes_checkpoints = True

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
        rank: Rank | None = None,
    ) -> None:
        self.steps = steps
        self._problem, self._checkpoint_seconds = problem, checkpoint_seconds
        is_writer = self._writes_checkpoints and (rank is None or rank.group.index == 0)
        self._path = checkpoint.absolute() if checkpoint is not None and is_writer else None
        # An event, so that the session does not refer to the fit and keep it alive.
        self._unwinding = unwinding = threading.Event()
        self._graph, message = problem.compile()
        find_checkpoint = functools.partial(checkpoint_to_resume, checkpoint, resume)
        self._session = Session(
            caller,
            message,
            self._graph.tensors,
            rank.join(message, self._graph.tensors, find_checkpoint) if rank else find_checkpoint(),
            lambda: 0 if unwinding.is_set() else patience(),
        )
        weakref.finalize(self, self._session.close)
        self.step = self._session.done.step
        self._ahead: collections.deque[fit_pb2.StepRecord | BitrasterError] = collections.deque()
        self._last_command_step, self._command_period = self.step, 0
        self._max_steps_ahead = 1
        # A rank that ran ahead would have to replay steps, which the others would not join.
        self._run_seconds = _RUN_SECONDS if rank is None else 0
        self._checkpointed_at = time.monotonic()
        self._checkpointed_step = self.step
        self._write_failure: str | None = None  # The cause last warned of, until a write succeeds.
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
        """The counters, memory and any profile from the server's last turn on the device."""
        return self._session.done.report

    def close(self) -> None:
        """Frees the fit's memory on the server, without writing a checkpoint."""
        self._session.close()

    def __iter__(self) -> Iterator[Step]:
        """Takes steps until `step` reaches `steps`, and then writes any checkpoint file.

        Yields:
            The record of each step.

        Raises:
            OutOfRangeError: The fit diverged. It stays at its last good step, which you can still
                fetch or checkpoint.
            UnavailableError: The server was gone for longer than `patience`.
        """
        while self.step < self.steps:
            if not self._ahead:
                try:
                    self._run_ahead()
                except UnavailableError:
                    self._save_shutdown_checkpoint()
                    raise
            record = self._ahead.popleft()
            if isinstance(record, BitrasterError):
                if self._path is not None:
                    self._record_command()
                    self._write_or_warn(self._take_checkpoint())
                raise record
            yield self._advance_to(record)
        if self._path is not None:
            self.checkpoint()

    def step_with(self, upstream: Mapping[Value, Data]) -> Step:
        """Takes one step that adds the gradients of a loss that you computed yourself.

        Fetch values with `preview`, and with a mini-batch their targets too. Differentiate your
        loss with respect to the values, and pass the gradients here. They add to those of the
        problem's own losses, of which there may be none.

        Args:
            upstream: For some of the problem's `previews`, your loss's gradient in that value's
                shape.

        Returns:
            The step's record. Its `loss` does not include yours.

        Example:
            >>> x = np.array([[1.0], [2.0]])
            >>> first = br.ops.gather(x, [0])
            >>> with renderer.optimize(br.Problem({}, [br.Sgd(x, 0.5)], previews=[first])) as fit:
            ...     step = fit.step_with({first: [[1.0]]})
            ...     print(fit.parameters()[x].ravel())
            [0.5 2. ]
        """
        tensors = {
            self._name(value): Packed.of(d, "upstream", indices=False)
            for value, d in upstream.items()
        }
        self._checkpoint_if_due()
        command = self._command({"run": {"steps": 1, "upstream": describe(tensors)}}, tensors)
        return self._advance_to(self._session.change(command).records[0])

    def parameters(self) -> Results:
        """Fetches the current values of all the parameters. Your starting arrays never change.

        Returns:
            The values, which you look up by starting array, as in `fit.parameters()[vertices]`.
        """
        return self.preview(*(parameter.tensor for parameter in self._problem.parameters))

    def preview(
        self, *values: Data, dtype: DTypeLike | None = None, batched: bool = False
    ) -> Results:
        """Fetches tensors of the problem, as the next step will compute them.

        Args:
            *values: Input arrays, the problem's `previews`, or values that its losses are computed
                from. Computed values cover only the next mini-batch.
            dtype: "float16" or "uint8", in place of float32.
            batched: Whether the arrays of the `MiniBatch` also come with only the next step's rows,
                so that targets match the computed values. By default they come whole.

        Returns:
            The NumPy arrays, which you look up as `results[value]`.

        Raises:
            InvalidArgumentError: A value is not part of the problem. List it in `previews`.
        """
        data_type = None if dtype is None else to_data_type(dtype)
        outputs = [{"name": self._name(value), "dtype": data_type} for value in values]
        reply = self._session.send(
            self._command({"fetch": {"outputs": outputs, "batched": batched}})
        ).checked()
        fingerprints = [result.fingerprint for result in reply.done.outputs]
        return Results(map(Entry, values, reply.arrays, fingerprints), reply.done.report)

    def set_learning_rate(self, tensor: Data, rate: float) -> None:
        """Changes one parameter's learning rate, from the next step on.

        Args:
            tensor: The parameter's starting array. Pass the very object, not a copy.
            rate: The new rate. The parameter's `Schedule` still multiplies it.
        """
        chosen = [unlifted(p.tensor) is unlifted(tensor) for p in self._problem.parameters]
        self._adjust("learning_rates", chosen, rate, "that array is not a parameter")

    def set_weight(self, loss: str, weight: float) -> None:
        """Changes the weight of one term of the loss, from the next step on.

        Args:
            loss: The term's name in the problem's `losses`.
            weight: The new weight.
        """
        self._adjust(
            "weights",
            [name == loss for name in self._problem.losses],
            weight,
            f"there is no loss named {loss!r}",
        )

    def replace(self, original: Data, new: Data) -> None:
        """Replaces a target, or any other float input that is not a parameter, from the next step.

        Args:
            original: The array that the problem was built with, even if it has been replaced
                before.
            new: The new values, in the same shape. For another, use `resize`.
        """
        tensors = {self._name(original): Packed.of(new, "the new array", indices=False)}
        self._session.change(self._command({"replace": {"tensors": describe(tensors)}}, tensors))

    def resize(self, *changes: Resize) -> None:
        """Gives parameters, indices or other inputs new sizes, all at once, from the next step on.

        The problem's operators stay, and must accept the new shapes. Lazy values keep the `shape`
        that they had at the start. Checkpoints hold the new sizes, and resume the original problem.

        Args:
            *changes: One for each array that changes. Several `sources` for one array, such as for
                a texture's rows and then its columns, apply in order.

        Raises:
            InvalidArgumentError: The new shapes do not fit together. The fit is then unchanged.

        Example:
            >>> x = np.array([0.0, 4.0])
            >>> problem = br.Problem({"size": br.array.sum(br.array.square(x))}, [br.Adam(x, 0.1)])
            >>> with renderer.optimize(problem, steps=1) as fit:
            ...     fit.resize(br.Resize(x, sources=[[0, 0], [0, 1], [1, 1]]))
            ...     print(fit.parameters()[x])
            [0. 2. 4.]
        """
        tensors: dict[str, Packed] = {}
        rows = []
        for i, change in enumerate(changes):
            if not isinstance(change, Resize):
                raise TypeError(f"each argument must be a Resize, not {type(change).__name__}")
            name = self._graph.input_name(change.tensor, f"changes[{i}].tensor")
            if (change.values is None and change.sources is None) or name in tensors:
                raise InvalidArgumentError(
                    f"changes[{i}] needs values or sources, and none may follow an array's values"
                )
            if change.values is not None:
                indices = self._graph.reads_as_indices(change.tensor)
                tensors[name] = Packed.of(change.values, f"changes[{i}].values", indices)
            if change.sources is not None:
                sources = f"sources of changes[{i}]"
                tensors[sources] = Packed.of(change.sources, f"changes[{i}].sources", indices=True)
                rows.append({"tensor": name, "axis": change.axis, "sources": sources})
        resize = {"tensors": describe(tensors), "rows": rows}
        self._session.change(self._command({"resize": resize}, tensors))

    def subdivide(self, mesh: Mesh, also: Sequence[Data] = ()) -> None:
        """Splits each of a mesh's triangles into four, which leaves its shape and look unchanged.

        It resizes the faces, the vertices, the attributes, the UVs, the normals and the faces'
        materials. For a lazy field, it resizes the `[..., V, C]` arrays that the field is computed
        from. A new vertex takes the mean of its edge's ends, and of their moments. On a mesh from
        `skinning.pose`, it follows the joints of both ends. Values at the corners of faces, and a
        skin's weights, start their moments again. Get the result with
        `fit.preview(mesh.vertices, mesh.faces)`.

        Args:
            mesh: The mesh that the problem was built with, even if it has been subdivided before.
            also: Other `[..., V, C]` arrays with a row for each vertex, such as a rest shape.
        """
        subdivision = Subdivision(lambda x: self.preview(x)[x], self._graph.has_input)
        changes = subdivision.changes(mesh, also)
        changed = {id(unlifted(change.tensor)) for change in changes}
        for p in self._problem.parameters:
            is_stale = isinstance(p, LargeSteps) and id(unlifted(p.faces)) not in changed
            if is_stale and id(unlifted(p.tensor)) in changed:
                raise InvalidArgumentError("LargeSteps needs the mesh's very faces, not a copy")
        self.resize(*changes)

    def checkpoint(self) -> bytes:
        """Takes a checkpoint, and writes it to the fit's file if there is one.

        Returns:
            Everything that the next step depends on, for the `resume` of `Renderer.optimize`. It
            resumes the same problem on any device, to the same bits.

        Raises:
            OSError: The file cannot be written. It keeps what it held and the fit is unharmed. The
                error's `checkpoint` attribute holds the bytes, to be saved elsewhere.
        """
        self._record_command()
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
        """Writes an automatic checkpoint. A failure gives one warning until its cause changes."""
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
        self._record_command()
        self._unwinding.set()
        try:
            with contextlib.suppress(BitrasterError):
                self._write_or_warn(self._session.checkpoint(self.step - 1))
        finally:
            self._unwinding.clear()

    def _save_shutdown_checkpoint(self) -> None:
        """Saves the checkpoint that a server sent as it shut down."""
        data = self._session.last_checkpoint
        if data and step_of(data) == self.step:
            self._write_or_warn(data)

    def _checkpoint_if_due(self) -> None:
        if time.monotonic() - self._checkpointed_at >= self._checkpoint_seconds:
            self._write_or_warn(self._take_checkpoint())

    def _name(self, data: Data) -> str:
        if self._graph.has_input(data) and unlifted(data) not in self._graph:
            return self._graph.input_name(data, "that")  # Indices.
        data = unlifted(data)
        if data not in self._graph:
            raise InvalidArgumentError(
                "that is not part of the problem"
                + (advise_on_fields(data) or ": list it among its previews")
            )
        return self._graph.name(data)

    def _adjust(self, setting: str, chosen: list[bool], value: float, error_message: str) -> None:
        if not any(chosen):
            raise InvalidArgumentError(error_message)
        old = self._session.send(self._command({"adjust": {}})).checked().done
        values = [
            value if is_chosen else kept
            for is_chosen, kept in zip(chosen, getattr(old, setting), strict=True)
        ]
        self._session.change(self._command({"adjust": {setting: values}}))

    def _command(
        self, fields: Mapping[str, object], tensors: Mapping[str, Packed] | None = None
    ) -> Command:
        self._record_command()
        return Command(self.step, fields, tensors or {})

    def _record_command(self) -> None:
        """Drops the steps that ran ahead, and notes the interval since the last command."""
        self._ahead.clear()  # The server undoes the steps that ran ahead.
        if self.step > self._last_command_step:
            self._last_command_step, self._command_period = (
                self.step,
                self.step - self._last_command_step,
            )

    def _run_ahead(self) -> None:
        """Asks the server for the next steps, and queues their records.

        A command such as `preview` undoes any steps past it. So this runs only up to where the next
        command is expected, and in doubling lengths if it does not come.
        """
        self._checkpoint_if_due()
        overdue = self.step - self._last_command_step - self._command_period
        steps = min(abs(overdue) or 1, self._max_steps_ahead, self.steps - self.step)
        reply = self._session.send(Command(self.step, {"run": {"steps": steps}}))
        if self.step == 0:
            warn_of_omissions(counts_of(reply.done.report), self._graph.operators)
        self._ahead.extend(reply.records)
        if reply.error:
            self._ahead.append(reply.error)
        else:
            self._max_steps_ahead = 1 + int(
                self._run_seconds / max(reply.records[-1].seconds, 1e-5)
            )

    def _advance_to(self, record: fit_pb2.StepRecord) -> Step:
        self.step = record.step
        losses = dict(zip(self._problem.losses, record.losses, strict=True))
        return Step(
            record.step, record.loss, losses, record.fingerprint, record.seconds, (*record.rows,)
        )
