"""Autograd on the engine in this process, with PyTorch's own memory and stream."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch.autograd.function import once_differentiable
from torch.utils.dlpack import from_dlpack, to_dlpack  # type: ignore[attr-defined]

from bitraster._graph.graph import Graph
from bitraster._graph.lru import LruCache
from bitraster._graph.signature import Signature
from bitraster._graph.values import Data, Value
from bitraster._transport import forking
from bitraster._transport.embedding import load_engine
from bitraster.results import Counts, Entry, Results
from bitraster.tensors import Resident, convert, to_numpy
from bitraster.v1 import call_pb2, service_pb2, tensor_pb2

if TYPE_CHECKING:
    from bitraster import _engine

_MAX_PROGRAMS = 256
_CHECKED = "_bitraster_checked"  # The attribute of a tensor whose indices need no range check.


class _GraphWithoutData(Graph):
    def _add_tensor(self, name: str, data: Data, indices: bool) -> None:
        """Takes no snapshot, since the engine reads each array where it is."""


@dataclass(frozen=True)
class Program:
    """What the engine needs to run all graphs that have one signature.

    Attributes:
        request: The graph without its tensors, as the engine has parsed it.
        is_stage: Whether callers may change its outputs in place. See `run` in torch.py.
        inputs: The name of each of the signature's leaves, and whether it holds indices.
    """

    request: _engine.Request
    is_stage: bool
    inputs: list[tuple[str, bool]]

    @staticmethod
    def of(
        signature: Signature, values: Sequence[Value], options: call_pb2.CallOptions, is_stage: bool
    ) -> Program:
        """The program that computes `values`, from the cache if it is there."""
        key = (signature.key, options.schedule_seed, options.profile, is_stage)
        if (program := _programs.get(key)) is not None:
            return program
        graph = _GraphWithoutData()
        outputs = [tensor_pb2.OutputRequest(name=graph.name(x)) for x in values]
        request = service_pb2.RenderRequest(outputs=outputs, options=options)
        request.graph.operators.extend(graph.operators.values())
        inputs = [(graph.name(x, indices=indices), indices) for x, indices in signature.leaves]
        parsed = load_engine().Request.parse(
            request.SerializeToString(), [name for name, _ in inputs], is_stage
        )
        program = Program(parsed, is_stage, inputs)
        _programs.put(key, program)
        return program


_programs = LruCache[Program](_MAX_PROGRAMS)
_residents: weakref.WeakKeyDictionary[Resident, dict[object, Any]] = weakref.WeakKeyDictionary()


@functools.cache
def _device(ordinal: int | None, stream: int) -> _engine.Device:
    """The engine's device for one CUDA stream of one GPU, or for the CPU if `ordinal` is None.

    All streams of a GPU share the memory and the start-up self-check of its default stream.
    """
    sibling = _device(ordinal, 0) if stream else None
    device: _engine.Device = load_engine().Device.open(ordinal, stream, sibling)
    return device


forking.never_destroy_in_a_child(_device)


def _check_not_inherited() -> None:
    if forking.is_inherited(forking.Library.ENGINE):
        raise forking.inherited_error("the result of a forward pass")


def _readable(tensor: torch.Tensor, name: str, indices: bool) -> torch.Tensor:
    """The tensor as contiguous float32 or int32. It is copied only if it is not that already."""
    if tensor.dtype is (torch.int32 if indices else torch.float32):
        return tensor.contiguous()
    if indices and tensor.dtype == torch.int64:  # The engine names any that is out of range.
        return tensor.clamp(-(2**31), 2**31 - 1).int().contiguous()
    if indices or tensor.dtype == torch.uint8 or tensor.is_complex():
        array = convert(to_numpy(tensor, name), name, indices)
        return torch.tensor(
            array if indices else array / np.float32(255), device=tensor.device
        ).contiguous()
    return tensor.float().contiguous()


def _host_input(device: _engine.Device, data: Data, name: str, indices: bool) -> Any:
    """What the engine takes for an input that is no PyTorch tensor. A Resident is uploaded once."""
    if not isinstance(data, Resident):
        return np.asarray(convert(to_numpy(data, name), name, indices), order="C")
    kept = _residents.setdefault(data, {})
    if (device, indices) not in kept:
        kept[device, indices] = device.keep(name, _host_input(device, data.array, name, indices))
    return kept[device, indices]


def _current_stream(ordinal: int) -> int:
    return int(torch.cuda.current_stream(ordinal).cuda_stream)


# The public way builds a Stream, which takes as long as launching two kernels.
_raw_stream = getattr(torch._C, "_cuda_getCurrentRawStream", _current_stream)


class ForwardPass:
    """One forward pass of a program, recorded for autograd. The constructor runs it.

    It runs on the device of the first CUDA tensor among `leaves`, or else on the CPU.

    Attributes:
        outputs: The results, in the order of the program's values.
        counts: The operators' statistics.
        recording: The engine's record of the pass, from which it computes gradients.
        tensors: The PyTorch tensors among the leaves, in a form that the engine can read.
        positions: Where each of those lies among the leaves.
    """

    def __init__(self, program: Program, leaves: Iterable[Any]) -> None:
        self.program = program
        self.counts: Counts = []
        self.recording: _engine.Pass
        self.leaves = list(leaves)
        self.tensors: list[torch.Tensor] = []
        self.positions: list[int] = []
        ordinal = None
        for i, leaf in enumerate(self.leaves):
            if isinstance(leaf, torch.Tensor):
                self.tensors.append(_readable(leaf, *program.inputs[i]))
                self.positions.append(i)
                if ordinal is None and leaf.is_cuda:
                    ordinal = leaf.get_device()
        self.outputs: tuple[torch.Tensor, ...]
        if ordinal is None or ordinal == torch.cuda.current_device():
            self._run(ordinal)
        else:
            with torch.cuda.device(ordinal):  # The engine changes the current device; restore it.
                self._run(ordinal)

    def _run(self, ordinal: int | None) -> None:
        self.device = _device(ordinal, 0 if ordinal is None else _raw_stream(ordinal))
        self.outputs = _Function.apply(self, *self.tensors)  # type: ignore[no-untyped-call]

    def start(self, wants_gradient: Sequence[bool]) -> tuple[torch.Tensor, ...]:
        """Queues the kernels. Autograd calls it, knowing which tensors want a gradient."""
        device, count = self.device, len(self.leaves)
        arrays: list[Any] = [None] * count
        wants = [False] * count
        for i, tensor, wanted in zip(self.positions, self.tensors, wants_gradient, strict=True):
            checked = tensor.__dict__.get(_CHECKED)
            arrays[i] = checked[1] if checked and checked[0] is device else to_dlpack(tensor)
            wants[i] = wanted
        if len(self.tensors) < count:
            for i, array in enumerate(arrays):
                if array is None:
                    arrays[i] = _host_input(device, self.leaves[i], *self.program.inputs[i])
        capsules, self.counts, self.recording = device.forward(self.program.request, arrays, wants)
        return tuple(map(from_dlpack, capsules))

    def mark_indices_checked(self, output: int) -> None:
        """Lets later calls skip the range check of an index output, which must never change."""
        setattr(self.outputs[output], _CHECKED, (self.device, self.recording.take_indices(output)))


class DirectCall:
    """Computes lazy values as PyTorch tensors, with the engine in this process.

    Attributes:
        tensors: The result for each value.
        operators: The graph's nodes, in the order to which `counts` refers.
        counts: The operators' statistics.
        read_results: Waits for the device, and returns the fingerprints and the report.
    """

    def __init__(
        self, values: Sequence[Value], options: call_pb2.CallOptions, is_stage: bool
    ) -> None:
        signature = Signature(values)
        program = Program.of(signature, values, options, is_stage)
        forward = ForwardPass(program, [data for data, _ in signature.leaves])
        self.tensors: dict[Value, torch.Tensor] = dict(zip(values, forward.outputs, strict=True))
        self.operators = signature.nodes
        self.counts = forward.counts
        self.read_results = functools.partial(_read_results, forward.recording, values)


def _read_results(recording: Any, values: Sequence[Value]) -> Results:
    _check_not_inherited()
    response = service_pb2.RenderResponse.FromString(recording.summarize())
    pairs = zip(values, response.outputs, strict=True)
    return Results(
        (Entry(value, None, result.fingerprint) for value, result in pairs), response.report
    )


def _differentiate(context: Any, *upstream: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
    _check_not_inherited()
    tensors = context.saved_tensors
    capsules = context.recording.backward(
        [None if x is None else to_dlpack(x.contiguous()) for x in upstream]
    )
    gradients: list[torch.Tensor | None] = [None] * (1 + len(context.positions))
    for k, i in enumerate(context.positions):
        if capsules[i] is not None:
            gradient = from_dlpack(capsules[i])
            gradients[k + 1] = gradient if tensors[k].is_cuda else gradient.cpu()
    return tuple(gradients)


class _Function(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, call: ForwardPass, *tensors: torch.Tensor
    ) -> tuple[torch.Tensor, ...]:
        outputs = call.start(context.needs_input_grad[1:])
        context.recording, context.positions = call.recording, call.positions
        context.set_materialize_grads(False)
        # The engine reads these again, so autograd must notice if one is changed in place.
        context.save_for_backward(*tensors, *(() if call.program.is_stage else outputs))
        return outputs

    @staticmethod
    def backward(context: Any, *upstream: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        differentiate = (
            once_differentiable(_differentiate) if torch.is_grad_enabled() else _differentiate
        )
        return differentiate(context, *upstream)
