"""Autograd on the engine in this process, with PyTorch's own memory and stream."""

from __future__ import annotations

import functools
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
_CPU = torch.device("cpu")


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
    def of(outline: Outline, values: Sequence[Value], options: call_pb2.CallOptions) -> _Program:
        key = (outline.key, options.schedule_seed, options.profile)
        if (program := _programs.get(key)) is not None:
            return program
        graph = _Names()
        outputs = [
            tensor_pb2.OutputRequest(name=graph.name(x), fingerprint_only=True) for x in values
        ]
        request = service_pb2.RenderRequest(outputs=outputs, options=options)
        request.graph.operators.extend(graph.operators.values())
        inputs = [graph.name(data, indices=indices) for data, indices in outline.leaves]
        compiled = load_engine().Program.compile(request.SerializeToString(), inputs)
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


class DirectCall:
    """Runs where the first CUDA tensor lies, or else on the CPU."""

    def __init__(
        self, values: Sequence[Value], options: call_pb2.CallOptions, guards_outputs: bool
    ) -> None:
        outline = Outline(values)
        self.program = _Program.of(outline, values, options)
        self.guards_outputs = guards_outputs
        self.summary = b""
        inputs = [
            _readable(data, name, indices)
            if isinstance(data, torch.Tensor)
            else (data, name, indices)
            for (data, indices), name in zip(outline.leaves, self.program.inputs, strict=True)
        ]
        device = next((x.device for x in inputs if isinstance(x, torch.Tensor) and x.is_cuda), _CPU)
        if device is _CPU:
            self.place = _place(None, 0)
            tensors = _Function.apply(self, *inputs)  # type: ignore[no-untyped-call]
        else:
            with torch.cuda.device(
                device.index
            ):  # The engine selects it, and this selects the old one.
                self.place = _place(
                    device.index, torch.cuda.current_stream(device.index).cuda_stream
                )
                tensors = _Function.apply(self, *inputs)  # type: ignore[no-untyped-call]
        self.tensors: dict[Value, torch.Tensor] = dict(zip(values, tensors, strict=True))
        self._response = service_pb2.RenderResponse.FromString(self.summary)
        self.report = self._response.report
        nodes = list(outline.nodes)
        self.operators: list[Node] = [nodes[number] for number in self.program.operators]

    @property
    def results(self) -> Results:
        pairs = zip(self.tensors, self._response.outputs, strict=True)
        return Results(
            (Entry(value, None, result.fingerprint) for value, result in pairs), self.report
        )


class _Function(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, call: DirectCall, *inputs: Any) -> tuple[torch.Tensor, ...]:
        borrowed = [isinstance(x, torch.Tensor) for x in inputs]
        arrays = [
            to_dlpack(x) if isinstance(x, torch.Tensor) else _on_host(call.place, *x)
            for x in inputs
        ]
        capsules, call.summary, context.recording = call.place.forward(
            call.program.compiled, arrays, borrowed, context.needs_input_grad[1:]
        )
        outputs = tuple(map(from_dlpack, capsules))
        context.devices = [x.device if isinstance(x, torch.Tensor) else None for x in inputs]
        context.set_materialize_grads(False)
        # The engine reads these again, so autograd must notice if one is changed in place.
        context.save_for_backward(
            *(x for x in inputs if isinstance(x, torch.Tensor)),
            *(outputs if call.guards_outputs else ()),
        )
        return outputs

    @staticmethod
    @once_differentiable
    def backward(context: Any, *upstream: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        _ = context.saved_tensors
        capsules = context.recording.backward(
            [None if x is None else to_dlpack(x.contiguous()) for x in upstream]
        )
        pairs = zip(capsules, context.devices, strict=True)
        return None, *(
            None if capsule is None else from_dlpack(capsule).to(device)
            for capsule, device in pairs
        )
