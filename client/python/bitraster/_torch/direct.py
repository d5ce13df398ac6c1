"""Autograd on the engine in this process, with PyTorch's own memory and stream."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.autograd.function import once_differentiable
from torch.utils.dlpack import from_dlpack, to_dlpack  # type: ignore[attr-defined]

from bitraster._graph.graph import Data, Graph, Node, Value
from bitraster._graph.outline import Outline
from bitraster._transport import forking
from bitraster._transport.embedding import load_engine
from bitraster.results import Counts, Entry, Results
from bitraster.tensors import Resident, convert, to_numpy
from bitraster.v1 import call_pb2, service_pb2, tensor_pb2

_MAX_PROGRAMS = 256
_CHECKED = "_bitraster_checked"


class _Names(Graph):
    def _add_tensor(self, name: str, data: Data, indices: bool) -> None:
        """The arrays stay where they are."""


@dataclass(frozen=True)
class Program:
    """Compiled once for all graphs of one outline. `run` in torch.py explains `is_stage`."""

    compiled: Any
    is_stage: bool
    inputs: list[tuple[str, bool]]
    """Each leaf's name, and whether it holds indices."""
    operators: list[int]
    """The number of each one's node in the outline."""

    @staticmethod
    def of(
        outline: Outline, values: Sequence[Value], options: call_pb2.CallOptions, is_stage: bool
    ) -> Program:
        key = (outline.key, options.schedule_seed, options.profile, is_stage)
        if (program := _programs.get(key)) is not None:
            return program
        graph = _Names()
        outputs = [tensor_pb2.OutputRequest(name=graph.name(x)) for x in values]
        request = service_pb2.RenderRequest(outputs=outputs, options=options)
        request.graph.operators.extend(graph.operators.values())
        inputs = [(graph.name(data, indices=indices), indices) for data, indices in outline.leaves]
        compiled = load_engine().Program.compile(
            request.SerializeToString(), [name for name, _ in inputs], is_stage
        )
        if len(_programs) >= _MAX_PROGRAMS:
            _programs.clear()
        program = _programs[key] = Program(
            compiled, is_stage, inputs, [outline.nodes[node] for node in graph.operators]
        )
        return program

    def nodes_in(self, outline: Outline) -> list[Node]:
        nodes = list(outline.nodes)
        return [nodes[number] for number in self.operators]


_programs: dict[object, Program] = {}
_residents: weakref.WeakKeyDictionary[Resident, dict[object, Any]] = weakref.WeakKeyDictionary()


@functools.cache
def _place(ordinal: int | None, stream: int) -> Any:
    """The streams of one GPU share its memory, and its check of known answers."""
    return load_engine().Place.open(ordinal, stream, _place(ordinal, 0) if stream else None)


forking.never_destroy_in_a_child(_place)


def _check_not_inherited() -> None:
    if forking.is_inherited(forking.Library.ENGINE):
        raise forking.inherited_error("the result of a forward pass")


def _readable(tensor: torch.Tensor, name: str, indices: bool) -> torch.Tensor:
    """The tensor itself, if the engine can read it as it is."""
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


def _on_host(place: Any, data: Data, name: str, indices: bool) -> Any:
    if not isinstance(data, Resident):
        return np.asarray(convert(to_numpy(data, name), name, indices), order="C")
    kept = _residents.setdefault(data, {})
    if (place, indices) not in kept:
        kept[place, indices] = place.keep(name, _on_host(place, data.array, name, indices))
    return kept[place, indices]


def _current_stream(ordinal: int) -> int:
    return int(torch.cuda.current_stream(ordinal).cuda_stream)


# The public way builds a Stream, which takes as long as launching two kernels.
_raw_stream = getattr(torch._C, "_cuda_getCurrentRawStream", _current_stream)


class Pass:
    """Runs a program where the first CUDA tensor lies, or else on the CPU."""

    def __init__(self, program: Program, leaves: Iterable[Any]) -> None:
        self.program = program
        self.counts: Counts = []
        self.recording: Any = None
        self.leaves = list(leaves)
        self.given: list[torch.Tensor] = []
        self.places: list[int] = []
        """Of the given tensors among the leaves."""
        ordinal = None
        for i, leaf in enumerate(self.leaves):
            if isinstance(leaf, torch.Tensor):
                self.given.append(_readable(leaf, *program.inputs[i]))
                self.places.append(i)
                if ordinal is None and leaf.is_cuda:
                    ordinal = leaf.get_device()
        self.outputs: tuple[torch.Tensor, ...]
        if ordinal is None or ordinal == torch.cuda.current_device():
            self._run(ordinal)
        else:
            with torch.cuda.device(ordinal):  # The engine selects it, and this selects the old one.
                self._run(ordinal)

    def _run(self, ordinal: int | None) -> None:
        self.place = _place(ordinal, 0 if ordinal is None else _raw_stream(ordinal))
        self.outputs = _Function.apply(self, *self.given)  # type: ignore[no-untyped-call]

    def start(self, wants_gradient: Sequence[bool]) -> tuple[torch.Tensor, ...]:
        place, count = self.place, len(self.leaves)
        arrays: list[Any] = [None] * count
        wants = [False] * count
        for i, tensor, wanted in zip(self.places, self.given, wants_gradient, strict=True):
            checked = tensor.__dict__.get(_CHECKED)
            arrays[i] = checked[1] if checked and checked[0] is place else to_dlpack(tensor)
            wants[i] = wanted
        if len(self.given) < count:
            for i, array in enumerate(arrays):
                if array is None:
                    arrays[i] = _on_host(place, self.leaves[i], *self.program.inputs[i])
        capsules, self.counts, self.recording = place.forward(self.program.compiled, arrays, wants)
        return tuple(map(from_dlpack, capsules))

    def vouch_for(self, output: int) -> None:
        """Spares later calls from checking a stage's output of indices, which must never change."""
        setattr(self.outputs[output], _CHECKED, (self.place, self.recording.take_indices(output)))


class DirectCall:
    """A pass, for any values."""

    def __init__(
        self, values: Sequence[Value], options: call_pb2.CallOptions, is_stage: bool
    ) -> None:
        outline = Outline(values)
        program = Program.of(outline, values, options, is_stage)
        done = Pass(program, [data for data, _ in outline.leaves])
        self.tensors: dict[Value, torch.Tensor] = dict(zip(values, done.outputs, strict=True))
        self.operators = program.nodes_in(outline)
        self.counts = done.counts
        self.read_results = functools.partial(_read_results, done.recording, values)


def _read_results(recording: Any, values: Sequence[Value]) -> Results:
    _check_not_inherited()
    response = service_pb2.RenderResponse.FromString(recording.summarize())
    pairs = zip(values, response.outputs, strict=True)
    return Results(
        (Entry(value, None, result.fingerprint) for value, result in pairs), response.report
    )


def _differentiate(context: Any, *upstream: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
    _check_not_inherited()
    given = context.saved_tensors
    capsules = context.recording.backward(
        [None if x is None else to_dlpack(x.contiguous()) for x in upstream]
    )
    gradients: list[torch.Tensor | None] = [None] * (1 + len(context.places))
    for k, i in enumerate(context.places):
        if capsules[i] is not None:
            gradient = from_dlpack(capsules[i])
            gradients[k + 1] = gradient if given[k].is_cuda else gradient.cpu()
    return tuple(gradients)


class _Function(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, call: Pass, *given: torch.Tensor) -> tuple[torch.Tensor, ...]:
        outputs = call.start(context.needs_input_grad[1:])
        context.recording, context.places = call.recording, call.places
        context.set_materialize_grads(False)
        # The engine reads these again, so autograd must notice if one is changed in place.
        context.save_for_backward(*given, *(() if call.program.is_stage else outputs))
        return outputs

    @staticmethod
    def backward(context: Any, *upstream: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        differentiate = (
            once_differentiable(_differentiate) if torch.is_grad_enabled() else _differentiate
        )
        return differentiate(context, *upstream)
