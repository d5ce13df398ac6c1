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
from bitraster._torch.passes import Binding, Call, Program, address_of, bind_plain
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
    program: Program, leaves: Sequence[Any], checks: _engine.Checks
) -> tuple[Sequence[Tensor], _engine.Pass]:
    """Runs a program, recorded for autograd. Returns its outputs, and the engine's recording."""
    recordings: list[_engine.Pass] = []
    if (binding := bind_plain(program, leaves, checks)) is not None:
        tensors = [leaf.contiguous() for leaf in leaves]
        if not torch.is_grad_enabled():
            return binding.forward(list(map(address_of, tensors)), [False] * len(tensors))
        apply = _Plain.apply if _is_transformed() else _apply_plain
        outputs = apply((binding, recordings), *tensors)
    else:
        tensors = []
        call = Call(program, leaves, checks, tensors)
        if not torch.is_grad_enabled():
            return call.forward(tensors, [False] * len(tensors))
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


def _record(
    context: Any,
    binding: Binding,
    recording: _engine.Pass,
    tensors: tuple[Tensor, ...],
    outputs: tuple[Tensor, ...],
) -> None:
    # The engine reads these again, so autograd must notice if one is changed in place.
    saved = tensors if binding.is_stage else tensors + outputs
    context.save_for_backward(*saved)
    context.set_materialize_grads(False)
    context.recording, context.addresses = recording, list(map(address_of, saved))


def _recall(context: Any) -> tuple[Sequence[Tensor], _engine.Pass | None]:
    """The inputs, and the recording if it can still be used."""
    if forking.depth():
        _check_not_inherited()
    saved = context.saved_tensors
    tensors = saved[: len(context.needs_input_grad) - 1]
    if list(map(address_of, saved)) == context.addresses:
        return tensors, context.recording
    # The recording points into them, and checkpointing or a hook has moved them.
    return [tensor.contiguous() for tensor in tensors], None


def _first_order(
    backward: Callable[..., tuple[Tensor | None, ...]],
) -> Callable[..., tuple[Tensor | None, ...]]:
    """As `once_differentiable`, which is slow even when no second derivative is asked for."""
    guarded = once_differentiable(backward)

    def choose(*arguments: Any) -> tuple[Tensor | None, ...]:
        return (guarded if torch.is_grad_enabled() else backward)(*arguments)

    return choose


class _Plain(torch.autograd.Function):
    """For a Binding from `bind_plain`."""

    @staticmethod
    def forward(
        context: Any, call: tuple[Binding, list[_engine.Pass]], *tensors: Tensor
    ) -> tuple[Tensor, ...]:
        binding, recordings = call
        outputs, recording = binding.forward(
            list(map(address_of, tensors)), context.needs_input_grad[1:]
        )
        recordings.append(recording)
        context.binding = binding
        _record(context, binding, recording, tensors, outputs)
        return outputs

    @staticmethod
    @_first_order
    def backward(context: Any, *upstream: Tensor | None) -> tuple[Tensor | None, ...]:
        tensors, recording = _recall(context)
        # Its memory is freed now, as autograd's own is. A second backward pass starts afresh.
        context.recording = None
        wants = context.needs_input_grad
        empty = [torch.empty_like(x) if wants[i] else None for i, x in enumerate(tensors, 1)]
        arguments = list(map(address_of, tensors)) if recording is None else []
        return None, *context.binding.backward(recording, arguments, upstream, empty, True)


class _General(torch.autograd.Function):
    """For a Call."""

    @staticmethod
    def forward(
        context: Any, call: tuple[Call, list[_engine.Pass]], *tensors: Tensor
    ) -> tuple[Tensor, ...]:
        context.call, recordings = call
        outputs, recording = call[0].forward(tensors, context.needs_input_grad[1:])
        recordings.append(recording)
        _record(context, call[0].binding, recording, tensors, outputs)
        return outputs

    @staticmethod
    @_first_order
    def backward(context: Any, *upstream: Tensor | None) -> tuple[Tensor | None, ...]:
        tensors, recording = _recall(context)
        wants = context.needs_input_grad[1:]
        return None, *context.call.backward(recording, tensors, upstream, wants)


# Function.apply takes as long as launching a kernel to prepare for torch.func's transforms. It is
# needed only to refuse them.
_is_transformed = torch._C._are_functorch_transforms_active
_apply_plain: Callable[..., tuple[Tensor, ...]] = super(torch.autograd.Function, _Plain).apply
