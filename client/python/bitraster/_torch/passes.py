"""Forward and backward passes of the engine in this process, on PyTorch's memory and stream."""

from __future__ import annotations

import functools
import itertools
import operator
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
_MAX_BINDINGS = 64  # A mesh that changes makes new ones in each step, which then cost less.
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


class Binding:
    """A program on one stream, for inputs of certain shapes.

    A training step makes many calls whose kernels are short, so this is written for speed.
    """

    __slots__ = ("_layout", "_outputs", "checks", "is_stage", "stream")

    def __init__(
        self, program: Program, checks: _engine.Checks, stream: Stream, *shapes: Sequence[int]
    ) -> None:
        self.checks, self.is_stage, self.stream = checks, program.is_stage, stream
        self._layout = stream.engine.lay_out(program.request, shapes, program.hold_indices)
        self._outputs = self._layout.outputs()

    def forward(
        self, arguments: list[Any], wants_gradient: Sequence[bool]
    ) -> tuple[tuple[Tensor, ...], _engine.Pass]:
        """Queues the forward pass. Returns its outputs, and the engine's recording of it."""
        stream = self.stream
        if stream.has_peers and stream.ordinal != torch.cuda.current_device():
            with torch.cuda.device(stream.ordinal):  # The engine changes the current device.
                return self.forward(arguments, wants_gradient)
        # A shape that is passed by position takes PyTorch twice as long to parse.
        outputs = tuple(
            [
                torch.empty(size=shape, dtype=_DTYPES[indices], device=stream.device)
                for shape, indices in self._outputs
            ]
        )
        addresses = list(map(address_of, outputs))
        return outputs, stream.engine.forward(
            self._layout, arguments, wants_gradient, addresses, self.checks
        )

    def backward(
        self,
        recording: _engine.Pass | None,
        arguments: list[Any],
        upstream: Sequence[Tensor | None],
        gradients: list[Tensor | None],
        forgets: bool,
    ) -> list[Tensor | None]:
        """Fills in `gradients`, and returns them with None for those that do not exist.

        Without a `recording`, it runs the forward pass again on `arguments`. If it `forgets`, the
        recording cannot be used again.
        """
        upstream = [x if x is None else x.contiguous() for x in upstream]
        exists = self.stream.engine.backward(
            self._layout,
            recording,
            arguments,
            [0 if x is None else x.data_ptr() for x in upstream],
            [x if x is None else x.data_ptr() for x in gradients],
            self.checks,
            forgets,
        )
        return [x if exists[i] else None for i, x in enumerate(gradients)]


address_of = torch.Tensor.data_ptr
_bind = functools.lru_cache(_MAX_BINDINGS)(Binding)


@functools.lru_cache(_MAX_BINDINGS)
def _bind_plain(
    program: Program,
    checks: _engine.Checks,
    stream: Stream,
    *types: tuple[torch.Size, torch.dtype, torch.device],
) -> Binding | None:
    shapes, dtypes, devices = zip(*types, strict=True)
    if dtypes != program.dtypes or devices.count(stream.device) < len(devices):
        return None
    return Binding(program, checks, stream, *shapes)


def bind_plain(program: Program, leaves: Sequence[Any], checks: _engine.Checks) -> Binding | None:
    """None unless all leaves are tensors on one device, of the types that the engine reads."""
    if not leaves or not all(map(isinstance, leaves, _ALWAYS_TENSOR)):
        return None
    first = leaves[0]
    stream = current_stream(first.get_device() if first.is_cuda else -1)
    return _bind_plain(program, checks, stream, *map(_type_of, leaves))


_ALWAYS_TENSOR = itertools.repeat(Tensor)
_type_of = operator.attrgetter("shape", "dtype", "device")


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
        binding: The program, for these shapes.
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
        self.binding = _bind(program, checks, stream, *shapes)

    def forward(
        self, tensors: Sequence[Tensor], wants_gradient: Sequence[bool]
    ) -> tuple[tuple[Tensor, ...], _engine.Pass]:
        """As `Binding.forward`. The arguments have an entry for each tensor."""
        return self.binding.forward(self._arguments(tensors), self._by_leaf(wants_gradient, False))

    def backward(
        self,
        recording: _engine.Pass | None,
        tensors: Sequence[Tensor],
        upstream: Sequence[Tensor | None],
        wants_gradient: Sequence[bool],
    ) -> list[Tensor | None]:
        """Returns the gradient of each tensor, or None if it is not wanted or does not exist.

        The recording stays usable, since only it has the arrays as they were.
        """
        device = self.binding.stream.device
        empty = [
            torch.empty_like(tensor, device=device) if wanted else None
            for tensor, wanted in zip(tensors, wants_gradient, strict=True)
        ]
        arguments = self._arguments(tensors) if recording is None else []
        by_leaf = self.binding.backward(
            recording, arguments, upstream, self._by_leaf(empty, None), forgets=False
        )
        return [
            None if (gradient := by_leaf[i]) is None else gradient.to(tensor.device)
            for i, tensor in zip(self.positions, tensors, strict=True)
        ]

    def _arguments(self, tensors: Sequence[Tensor]) -> list[Any]:
        arguments, ordinal = self._arrays.copy(), self.binding.stream.ordinal
        for i, tensor in zip(self.positions, tensors, strict=True):
            is_here = tensor.get_device() == ordinal
            arguments[i] = tensor.data_ptr() if is_here else tensor.detach().numpy()
        return arguments

    def _by_leaf(self, by_tensor: Sequence[Any], default: Any) -> list[Any]:
        by_leaf = [default] * len(self._arrays)
        for i, item in zip(self.positions, by_tensor, strict=True):
            by_leaf[i] = item
        return by_leaf
