"""Autograd on the engine in this process."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from bitraster._graph.signature import Signature
from bitraster._graph.values import Value
from bitraster._torch.passes import Call, Program, prepare_in_place
from bitraster._transport import forking
from bitraster._transport.embedding import load_engine
from bitraster.results import Counts, Entry, Results
from bitraster.v1 import call_pb2, service_pb2

if TYPE_CHECKING:
    from bitraster import _engine


@functools.cache
def checks_for(is_stage: bool, waits: bool) -> _engine.Checks:
    """A stage that does not wait lets NaN and Inf through. Any other call reports them later."""
    checks: type[_engine.Checks] = load_engine().Checks
    if waits:
        return checks.IMMEDIATE
    return checks.INDICES_ONLY if is_stage else checks.DEFERRED


def run_forward(
    program: Program, leaves: list[Any], checks: _engine.Checks
) -> tuple[Sequence[Tensor], _engine.Pass]:
    """Runs a program, recorded for autograd. Returns its outputs, and the engine's recording."""
    if (prepared := prepare_in_place(program, leaves, checks)) is not None:
        recording: _engine.TensorPass = prepared[0]
        if not torch.is_grad_enabled():
            return recording.forward(prepared[1:], (False,) * len(leaves)), recording
        apply = _InPlace.apply if _is_transformed() else _apply_in_place
        return apply(program.is_stage, *prepared), recording
    tensors: list[Tensor] = []
    call = Call(program, leaves, checks, tensors)
    if not torch.is_grad_enabled():
        return call.forward(tensors, [False] * len(tensors))
    recordings: list[_engine.Pass] = []
    outputs = _General.apply((call, recordings), *tensors)  # type: ignore[no-untyped-call]
    return outputs, recordings[0]


class DirectCall:
    """Computes lazy values as PyTorch tensors, with the engine in this process.

    Attributes:
        tensors: The result for each value.
        operators: The graph's nodes, in the order to which `counts` refers.
        counts: The operators' statistics. They are empty unless the call waited for the device.
        read_results: Waits for the device, and returns the fingerprints and the report.
    """

    def __init__(
        self, values: Sequence[Value], options: call_pb2.CallOptions, is_stage: bool, waits: bool
    ) -> None:
        signature = Signature(values)
        program = Program.of(signature, values, options, is_stage)
        outputs, recording = run_forward(
            program, [data for data, _ in signature.leaves], checks_for(is_stage, waits)
        )
        self.tensors: dict[Value, Tensor] = dict(zip(values, outputs, strict=True))
        self.operators = signature.nodes
        self.counts: Counts = recording.counts()
        self.read_results = functools.partial(_read_results, recording, values)


def _check_not_inherited() -> None:
    if forking.is_inherited(forking.Library.ENGINE):
        raise forking.inherited_error("the result of a forward pass")


def _read_results(recording: _engine.Pass, values: Sequence[Value]) -> Results:
    _check_not_inherited()
    response = service_pb2.RenderResponse.FromString(recording.summarize())
    pairs = zip(values, response.outputs, strict=True)
    return Results(
        (Entry(value, None, result.fingerprint) for value, result in pairs), response.report
    )


class _InPlace(torch.autograd.Function):
    """For the result of `prepare_in_place`. A step makes many such calls, so it does little."""

    @staticmethod
    def forward(
        context: Any, is_stage: bool, recording: _engine.TensorPass, *tensors: Tensor
    ) -> tuple[Tensor, ...]:
        outputs = recording.forward(tensors, context.needs_input_grad[2:])
        # The engine reads these again, so autograd must notice if one is changed in place.
        context.save_for_backward(*(tensors if is_stage else tensors + outputs))
        context.set_materialize_grads(False)
        context.recording = recording
        return outputs

    @staticmethod
    def backward(context: Any, *upstream: Tensor | None) -> Any:
        if torch.is_grad_enabled():  # The wrapper turns that off. It is too slow to use always.
            return once_differentiable(_InPlace.backward)(context, *upstream)
        _check_not_inherited()
        return None, None, *context.recording.backward(context.saved_tensors, upstream)


class _General(torch.autograd.Function):
    """For a Call."""

    @staticmethod
    def forward(
        context: Any, call: tuple[Call, list[_engine.Pass]], *tensors: Tensor
    ) -> tuple[Tensor, ...]:
        context.call, recordings = call
        outputs, context.recording = call[0].forward(tensors, context.needs_input_grad[1:])
        recordings.append(context.recording)
        saved = tensors if call[0].is_stage else tensors + outputs
        context.save_for_backward(*saved)
        context.set_materialize_grads(False)
        context.addresses = [tensor.data_ptr() for tensor in saved]
        return outputs

    @staticmethod
    @once_differentiable
    def backward(context: Any, *upstream: Tensor | None) -> tuple[Tensor | None, ...]:
        _check_not_inherited()
        saved, wants = context.saved_tensors, context.needs_input_grad[1:]
        # The recording points into them, and checkpointing or a hook may have moved them.
        have_moved = [tensor.data_ptr() for tensor in saved] != context.addresses
        recording = None if have_moved else context.recording
        tensors = [tensor.contiguous() for tensor in saved[: len(wants)]]
        return None, *context.call.backward(recording, tensors, upstream, wants)


# Function.apply takes as long as launching a kernel to prepare for torch.func's transforms. It is
# needed only to refuse them.
_is_transformed = torch._C._are_functorch_transforms_active
_apply_in_place: Callable[..., tuple[Tensor, ...]] = super(torch.autograd.Function, _InPlace).apply
