"""Forward and backward passes of the engine in this process, on PyTorch's memory and stream."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from bitraster._graph.graph import Graph
from bitraster._graph.lru import LruCache
from bitraster._graph.signature import Signature
from bitraster._graph.values import Data, Value
from bitraster._torch.devices import Stream, current_stream
from bitraster._transport.embedding import load_engine
from bitraster.errors import InvalidArgumentError
from bitraster.tensors import convert, to_numpy
from bitraster.v1 import call_pb2, service_pb2, tensor_pb2

if TYPE_CHECKING:
    from bitraster import _engine

_MAX_PROGRAMS = 256
_DTYPES = (torch.float32, torch.int32)  # By whether a tensor holds indices.


class _GraphWithoutData(Graph):
    def name(self, data: Data, hint: str = "", indices: bool = False) -> str:
        """A stage has a keyword in place of each tensor, and errors should call it by that."""
        return super().name(data, data if isinstance(data, str) else hint, indices)

    def _add_tensor(self, name: str, data: Data, indices: bool) -> None:
        """Takes no snapshot, since the engine reads each array where it is."""


@dataclass(frozen=True, eq=False)
class Program:
    """What the engine needs to run all graphs that have one signature.

    Attributes:
        request: The graph without its tensors, as the engine has parsed it.
        serialized: The same as bytes.
        is_stage: Whether callers may change its outputs in place. See `run` in torch.py.
        names: The name of each of the signature's leaves.
        hold_indices: Whether each of them does.
        dtypes: The type that the engine reads each of them as.
    """

    request: _engine.Request
    serialized: bytes
    is_stage: bool
    names: list[str]
    hold_indices: list[bool]
    dtypes: tuple[torch.dtype, ...]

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
        names = [graph.name(x, indices=indices) for x, indices in signature.leaves]
        serialized = request.SerializeToString()
        parsed = load_engine().Request.parse(serialized, names, is_stage)
        hold_indices = [indices for _, indices in signature.leaves]
        dtypes = tuple(_DTYPES[indices] for indices in hold_indices)
        program = Program(parsed, serialized, is_stage, names, hold_indices, dtypes)
        _programs.put(key, program)
        return program


_programs = LruCache[Program](_MAX_PROGRAMS)


@functools.lru_cache(_MAX_PROGRAMS)
def _on_stream(program: Program, stream: Stream) -> _engine.TensorProgram:
    build: type[_engine.TensorProgram] = load_engine().TensorProgram
    return build(stream.engine, program.request, program.hold_indices, stream.device)


def prepare_in_place(
    program: Program, leaves: list[Any], checks: _engine.Checks
) -> tuple[Any, ...] | None:
    """The quick way to a pass: an `_engine.TensorPass`, and then the tensors that it takes.

    It gives None unless all leaves are tensors on the current device, of the types that the engine
    reads. A `Call` takes any others.
    """
    if not leaves or not isinstance(first := leaves[0], Tensor):
        return None
    stream = current_stream(first.get_device() if first.is_cuda else -1)
    if stream.has_peers and stream.ordinal != torch.cuda.current_device():
        return None
    return _on_stream(program, stream).prepare(leaves, checks)


def _converted(tensor: Tensor, name: str, dtype: torch.dtype) -> Tensor:
    if not (tensor.is_cuda or tensor.is_cpu):
        raise InvalidArgumentError(
            f'tensor "{name}" is on {tensor.device}; move it to the CPU or a CUDA device'
        )
    indices = dtype is torch.int32
    if tensor.dtype is dtype:
        return tensor
    if indices and tensor.dtype == torch.int64:  # One that is out of range stays so.
        return tensor.clamp(-(2**31), 2**31 - 1).int()
    if indices or tensor.dtype == torch.uint8 or tensor.is_complex():
        array = convert(to_numpy(tensor, name), name, indices)
        return torch.tensor(array if indices else array / np.float32(255), device=tensor.device)
    return tensor.float()


class Call:
    """A program with any leaves: tensors of any type and place, arrays and Residents.

    It runs on the current stream of the CUDA tensors' GPU, or else on the CPU. It holds no
    reference to a tensor.

    Attributes:
        is_stage: As in `Program`.
        stream: Where it runs.
        positions: Where each tensor lies among the leaves.
    """

    def __init__(
        self, program: Program, leaves: Sequence[Any], checks: _engine.Checks, tensors: list[Tensor]
    ) -> None:
        """Appends the tensors among `leaves` to `tensors`, in a form that the engine can read."""
        self.positions = [i for i, leaf in enumerate(leaves) if isinstance(leaf, Tensor)]
        for i in self.positions:
            tensors.append(_converted(leaves[i], program.names[i], program.dtypes[i]).contiguous())
        ordinals = {tensor.get_device() for tensor in tensors if tensor.is_cuda}
        if len(ordinals) > 1:
            raise InvalidArgumentError("the tensors lie on more than one GPU")
        stream = current_stream(min(ordinals, default=-1))
        self._arrays: list[Any] = [None] * len(leaves)
        shapes = []
        for i, leaf in enumerate(leaves):
            if not isinstance(leaf, Tensor):
                array = stream.argument_for(leaf, program.names[i], program.hold_indices[i])
                self._arrays[i] = array
                leaf = array if isinstance(array, np.ndarray) else leaf
            shapes.append(leaf.shape)
        self.is_stage, self.stream, self._checks = program.is_stage, stream, checks
        self._layout = stream.engine.lay_out(program.request, shapes, program.hold_indices)

    def forward(
        self, tensors: Sequence[Tensor], wants_gradient: Sequence[bool]
    ) -> tuple[tuple[Tensor, ...], _engine.Pass]:
        """Queues the forward pass. Returns its outputs, and the engine's recording of it."""
        stream = self.stream
        if stream.has_peers and stream.ordinal != torch.cuda.current_device():
            with torch.cuda.device(stream.ordinal):  # The engine changes the current device.
                return self.forward(tensors, wants_gradient)
        outputs = tuple(
            torch.empty(size=shape, dtype=_DTYPES[indices], device=stream.device)
            for shape, indices in self._layout.outputs()
        )
        return outputs, stream.engine.forward(
            self._layout,
            self._arguments(tensors),
            self._by_leaf(wants_gradient, False),
            [output.data_ptr() for output in outputs],
            self._checks,
        )

    def backward(
        self,
        recording: _engine.Pass | None,
        tensors: Sequence[Tensor],
        upstream: Sequence[Tensor | None],
        wants_gradient: Sequence[bool],
    ) -> list[Tensor | None]:
        """Returns the gradient of each tensor, or None if it is not wanted or does not exist.

        Without a `recording`, it runs the forward pass again. The recording stays usable, since
        only it has the arrays as they were.
        """
        gradients = [
            torch.empty_like(tensor, device=self.stream.device) if wanted else None
            for tensor, wanted in zip(tensors, wants_gradient, strict=True)
        ]
        upstream = [x if x is None else x.contiguous() for x in upstream]
        exists = self.stream.engine.backward(
            self._layout,
            recording,
            self._arguments(tensors) if recording is None else [],
            [0 if x is None else x.data_ptr() for x in upstream],
            self._by_leaf([x if x is None else x.data_ptr() for x in gradients], None),
            self._checks,
        )
        return [
            gradient.to(tensor.device) if gradient is not None and exists[i] else None
            for i, tensor, gradient in zip(self.positions, tensors, gradients, strict=True)
        ]

    def _arguments(self, tensors: Sequence[Tensor]) -> list[Any]:
        arguments, ordinal = self._arrays.copy(), self.stream.ordinal
        for i, tensor in zip(self.positions, tensors, strict=True):
            is_here = tensor.get_device() == ordinal
            arguments[i] = tensor.data_ptr() if is_here else tensor.detach().numpy()
        return arguments

    def _by_leaf(self, by_tensor: Sequence[Any], default: Any) -> list[Any]:
        by_leaf = [default] * len(self._arrays)
        for i, item in zip(self.positions, by_tensor, strict=True):
            by_leaf[i] = item
        return by_leaf
