"""Autograd on the engine in this process, with PyTorch's own memory and stream."""

from __future__ import annotations

import functools
import itertools
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.autograd.function import once_differentiable
from torch.utils.dlpack import from_dlpack, to_dlpack  # type: ignore[attr-defined]

from bitraster.embedding import load_engine
from bitraster.graph import Data, Graph, Node, Value
from bitraster.outline import Outline
from bitraster.results import Entry, Results
from bitraster.tensors import Resident, convert, to_numpy
from bitraster.v1 import call_pb2, service_pb2, tensor_pb2

_MAX_PROGRAMS = 256
_CHECKED = "_bitraster_checked"


class _Names(Graph):
    def _add_tensor(self, name: str, data: Data, indices: bool) -> None:
        """The arrays stay where they are."""


@dataclass(frozen=True)
class _Program:
    compiled: Any
    inputs: list[str]
    operators: list[int]
    """The number of each one's node in the outline."""

    @staticmethod
    def of(
        outline: Outline, values: Sequence[Value], options: call_pb2.CallOptions, is_stage: bool
    ) -> _Program:
        key = (outline.key, options.schedule_seed, options.profile, is_stage)
        if (program := _programs.get(key)) is not None:
            return program
        graph = _Names()
        outputs = [
            tensor_pb2.OutputRequest(name=graph.name(x), fingerprint_only=True) for x in values
        ]
        request = service_pb2.RenderRequest(outputs=outputs, options=options)
        request.graph.operators.extend(graph.operators.values())
        inputs = [graph.name(data, indices=indices) for data, indices in outline.leaves]
        compiled = load_engine().Program.compile(request.SerializeToString(), inputs, not is_stage)
        if len(_programs) >= _MAX_PROGRAMS:
            _programs.clear()
        program = _programs[key] = _Program(
            compiled, inputs, [outline.nodes[node] for node in graph.operators]
        )
        return program


_programs: dict[object, _Program] = {}
_residents: weakref.WeakKeyDictionary[Resident, dict[object, Any]] = weakref.WeakKeyDictionary()


@functools.cache
def _place(ordinal: int | None, stream: int) -> Any:
    """The streams of one GPU share its memory, and its check of known answers."""
    return load_engine().Place.open(ordinal, stream, _place(ordinal, 0) if stream else None)


def _readable(tensor: torch.Tensor, name: str, indices: bool) -> torch.Tensor:
    """The tensor itself, if the engine can read it as it is."""
    wanted = torch.int32 if indices else torch.float32
    if tensor.dtype == wanted:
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


def _lend(place: Any, tensor: torch.Tensor) -> Any:
    owner, checked = getattr(tensor, _CHECKED, (None, None))
    return checked if owner is place else to_dlpack(tensor)


def _current_stream(ordinal: int) -> int:
    return int(torch.cuda.current_stream(ordinal).cuda_stream)


# The public way builds a Stream, which takes as long as launching two kernels.
_raw_stream = getattr(torch._C, "_cuda_getCurrentRawStream", _current_stream)


class DirectCall:
    """Runs where the first CUDA tensor lies, or else on the CPU. `run` explains `is_stage`."""

    def __init__(
        self, values: Sequence[Value], options: call_pb2.CallOptions, is_stage: bool
    ) -> None:
        outline = Outline(values)
        self.program = _Program.of(outline, values, options, is_stage)
        self.is_stage = is_stage
        self.summary = b""
        self.checked: list[Any] = []
        self.inputs = [
            _readable(data, name, indices)
            if isinstance(data, torch.Tensor)
            else (data, name, indices)
            for (data, indices), name in zip(outline.leaves, self.program.inputs, strict=True)
        ]
        given = [x for x in self.inputs if isinstance(x, torch.Tensor)]
        ordinal = next((x.get_device() for x in given if x.is_cuda), None)
        if ordinal is None:
            self.place = _place(None, 0)
            tensors = _Function.apply(self, *given)  # type: ignore[no-untyped-call]
        else:
            with torch.cuda.device(ordinal):  # The engine selects it, and this selects the old one.
                self.place = _place(ordinal, _raw_stream(ordinal))
                tensors = _Function.apply(self, *given)  # type: ignore[no-untyped-call]
        self.tensors: dict[Value, torch.Tensor] = dict(zip(values, tensors, strict=True))
        self._response = service_pb2.RenderResponse.FromString(self.summary)
        self.report = self._response.report
        nodes = list(outline.nodes)
        self.operators: list[Node] = [nodes[number] for number in self.program.operators]

    def vouch_for(self, value: Value) -> None:
        """Spares later calls from checking an output of indices, which must never be changed."""
        checked = self.checked[list(self.tensors).index(value)]
        setattr(self.tensors[value], _CHECKED, (self.place, checked))

    @property
    def results(self) -> Results:
        pairs = zip(self.tensors, self._response.outputs, strict=True)
        return Results(
            (Entry(value, None, result.fingerprint) for value, result in pairs), self.report
        )


class _Function(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, call: DirectCall, *given: torch.Tensor) -> tuple[torch.Tensor, ...]:
        place, wants = call.place, iter(context.needs_input_grad[1:])
        borrowed = context.borrowed = [type(x) is not tuple for x in call.inputs]
        capsules, call.checked, call.summary, context.recording = place.forward(
            call.program.compiled,
            [_on_host(place, *x) if isinstance(x, tuple) else _lend(place, x) for x in call.inputs],
            borrowed,
            [is_tensor and next(wants) for is_tensor in borrowed],
        )
        outputs = tuple(map(from_dlpack, capsules))
        context.set_materialize_grads(False)
        # The engine reads these again, so autograd must notice if one is changed in place.
        context.save_for_backward(*given, *(() if call.is_stage else outputs))
        return outputs

    @staticmethod
    @once_differentiable
    def backward(context: Any, *upstream: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        given = context.saved_tensors
        capsules = context.recording.backward(
            [None if x is None else to_dlpack(x.contiguous()) for x in upstream]
        )
        pairs = zip(itertools.compress(capsules, context.borrowed), given, strict=False)
        return None, *[
            None if capsule is None else from_dlpack(capsule).to(x.device) for capsule, x in pairs
        ]
