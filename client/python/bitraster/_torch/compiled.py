"""Programs as PyTorch operators, which `torch.compile` can put in its graphs.

An operator takes only tensors and plain constants, so a key stands for the program. Its backward
pass runs the forward pass again, because a compiled graph can pass nothing but tensors between the
two. Importing this module loads Dynamo, so it is imported only while Dynamo is tracing.
"""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from bitraster._graph.signature import Signature
from bitraster._graph.values import Value, output_field
from bitraster._torch.direct import checks_for
from bitraster._torch.passes import Call, Program
from bitraster.tensors import _residents
from bitraster.v1 import call_pb2

Build = Callable[[Sequence[Any]], Sequence[Value]]


class _Placeholder(int):
    """Takes the place of the operator's tensor at this position."""


def _program_of(
    values: Sequence[Value], options: call_pb2.CallOptions, is_stage: bool
) -> tuple[Program, list[Any]]:
    signature = Signature(values)
    return Program.of(signature, values, options, is_stage), [x for x, _ in signature.leaves]


@dataclass(frozen=True)
class _Entry:
    build: Build
    options: call_pb2.CallOptions
    program: Program
    leaves: list[Any]  # Placeholders and constants.
    waits: bool
    numbers: tuple[int, ...]
    residents: tuple[int, ...]

    def call(self, given: Sequence[Tensor]) -> tuple[Call, list[Tensor], list[int]]:
        """Returns the call, its tensors, and the position in `given` of each."""
        program, sources = self.program, self.leaves
        if self.numbers:
            values = self.build(
                [x.item() if i in self.numbers else _Placeholder(i) for i, x in enumerate(given)]
            )
            program, sources = _program_of(values, self.options, program.is_stage)
        inputs: list[Any] = list(given)
        for i in self.residents:  # The device keeps a Resident, where it would copy a tensor.
            inputs[i] = _residents.get(given[i].data_ptr(), given[i])
        leaves = [inputs[x] if isinstance(x, _Placeholder) else x for x in sources]
        tensors: list[Tensor] = []
        call = Call(program, leaves, checks_for(program.is_stage, self.waits), tensors)
        return call, tensors, [sources[i] for i in call.positions]


_entries: dict[str, _Entry] = {}


def register(
    build: Build,
    tensor_count: int,
    options: call_pb2.CallOptions,
    is_stage: bool,
    waits: bool,
    description: str = "",
    numbers: tuple[int, ...] = (),
    residents: tuple[int, ...] = (),
) -> str:
    """Returns the key of the program that `build` makes from a list of that many tensors.

    The key depends on content alone, so a compiled graph that is cached on disk stays valid.

    Args:
        build: Makes the wanted values.
        tensor_count: The length of its list.
        options: The options of each call.
        is_stage: As for `run` in torch.py.
        waits: Whether each call waits for its checks.
        description: Tells apart functions that use `numbers` or constant inputs in different ways.
        numbers: The positions of tensors that hold one setting, on which no shape may depend.
            `build` gets the number, and runs in each call.
        residents: The positions of tensors that are a Resident's elements.
    """
    values = build([_Placeholder(i) for i in range(tensor_count)])
    program, leaves = _program_of(values, options, is_stage)
    positions = [x if isinstance(x, _Placeholder) else None for x in leaves]
    described = description, positions, program.names, is_stage, waits, numbers, residents
    key = hashlib.sha256(program.serialized + repr(described).encode()).hexdigest()[:32]
    _entries.setdefault(key, _Entry(build, options, program, leaves, waits, numbers, residents))
    return key


@torch.library.custom_op("bitraster::forward", mutates_args=())
def forward(key: str, given: list[Tensor]) -> list[Tensor]:
    call, tensors, _ = _entries[key].call(given)
    return list(call.forward(tensors, [False] * len(tensors))[0])


@torch.library.custom_op("bitraster::backward", mutates_args=())
def _backward(
    key: str, given: list[Tensor], upstream: list[Tensor | None], wanted: list[int]
) -> list[Tensor]:
    call, tensors, sources = _entries[key].call(given)
    wants = [i in wanted and x.is_floating_point() for i, x in zip(sources, tensors, strict=True)]
    with torch.cuda.device(call.stream.ordinal):
        gradients = call.backward(None, tensors, upstream, wants)
    found = {i: x for i, x in zip(sources, gradients, strict=True) if x is not None}
    return [
        found[i].to(given[i].dtype) if i in found else given[i].new_zeros(given[i].shape)
        for i in wanted
    ]


@forward.register_fake
def _forward_shapes(key: str, given: list[Tensor]) -> list[Tensor]:
    device = next((tensor.device for tensor in given if tensor.device.type != "cpu"), "cpu")
    return [
        torch.empty(
            value.shape,
            dtype=torch.int32 if output_field(value).is_index else torch.float32,
            device=device,
        )
        for value in _entries[key].build(given)
    ]


@_backward.register_fake
def _backward_shapes(
    key: str, given: list[Tensor], upstream: list[Tensor | None], wanted: list[int]
) -> list[Tensor]:
    return [given[i].new_empty(given[i].shape) for i in wanted]


def _save(ctx: Any, inputs: tuple[str, list[Tensor]], output: list[Tensor]) -> None:
    ctx.key, given = inputs
    ctx.wanted = [i for i, tensor in enumerate(given) if tensor.requires_grad]
    ctx.save_for_backward(*given)
    ctx.set_materialize_grads(False)


def _differentiate(ctx: Any, upstream: list[Tensor | None]) -> tuple[None, list[Tensor | None]]:
    given = list(ctx.saved_tensors)
    gradients = dict(zip(ctx.wanted, _backward(ctx.key, given, upstream, ctx.wanted), strict=True))
    return None, [gradients.get(i) for i in range(len(given))]


forward.register_autograd(_differentiate, setup_context=_save)


@torch.library.custom_op("bitraster::snapshot", mutates_args=())
def snapshot(arrays: list[Tensor]) -> list[Tensor]:
    """Copies NumPy arrays for the backward pass, since autograd cannot see them change before it.

    The compiler would leave out a plain `clone`, or put it off until the backward pass.
    """
    return [array.clone(memory_format=torch.contiguous_format) for array in arrays]


snapshot.register_fake(lambda arrays: [array.new_empty(array.shape) for array in arrays])
