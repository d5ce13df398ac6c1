"""What `bitraster.torch` does while Dynamo traces it. It is imported only then.

A graph of nodes becomes a recipe and a list of tensors, and then one call of the operator in
compiled.py. Dynamo guards all that is read on the way, so a change to any of it compiles again.
What may change in each step therefore travels as a tensor: arrays, Residents, and the numbers that
Dynamo has seen change. No object is hashed, since that would tie the compiled code to its identity.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, NoReturn, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import guard_scalar, has_static_value

from bitraster._graph.fields import Field, Path, Role, operator_field
from bitraster._graph.scenes import Drawing
from bitraster._graph.values import Node, Value, unlifted
from bitraster._torch import compiled, recipes
from bitraster._torch.recipes import Recipe, Setting
from bitraster._torch.tracing import is_compiling
from bitraster.errors import InvalidArgumentError
from bitraster.results import Frame
from bitraster.tensors import Resident, to_numpy
from bitraster.v1.call_pb2 import CallOptions

T = TypeVar("T")

_untraced: Callable[[T], T] = torch.compiler.disable


class _Writer:
    """Writes the recipe of some values.

    Attributes:
        recipe: The result. It has each value once.
        order: The position in the recipe of each value that was asked for.
        given: The tensors to which the recipe refers.
        arrays: The positions of those that share a NumPy array's memory.
        numbers: The positions of those that hold a scalar setting.
        residents: The positions of those that hold a Resident's elements.
        is_complete: False if some setting is of a type that a recipe cannot hold.
    """

    def __init__(self, values: Sequence[Value]) -> None:
        self.given: list[Tensor] = []
        self.arrays: tuple[int, ...] = ()
        self.numbers: tuple[int, ...] = ()
        self.residents: tuple[int, ...] = ()
        self.is_complete = True
        self._tensors: list[tuple[Tensor, int]] = []
        self._nodes: list[Node] = []
        self._steps: list[tuple[str, Setting]] = []
        asked = [self._value(value) for value in values]
        wanted = [value for i, value in enumerate(asked) if value not in asked[:i]]
        self.order = [wanted.index(value) for value in asked]
        self.recipe: Recipe = (tuple(self._steps), ("list", tuple(wanted)))

    def _value(self, value: Value) -> Setting:
        node, path = value.node, _fixed(value.path)
        for number, known in enumerate(self._nodes):
            if known is node:
                return "value", (number, path)
        message = self._setting(node.kind, (), node.settings)
        self._steps.append((node.kind, message))
        self._nodes.append(node)
        return "value", (len(self._nodes) - 1, path)

    def _setting(self, kind: str, path: Path, setting: Any) -> Setting:
        if setting is None:
            return "constant", None
        role = _role_of(kind, path)
        if role == "input":
            return self._input(setting)
        if role == "message" and isinstance(setting, dict):
            return role, tuple(
                [(name, self._setting(kind, (*path, name), x)) for name, x in setting.items()]
            )
        if role == "list" and isinstance(setting, (list, tuple)):
            return role, tuple([self._setting(kind, (*path, i), x) for i, x in enumerate(setting)])
        if type(setting) not in (bool, int, float, str):
            return self._give_up()
        if role == "number" and type(setting) in (int, float) and not has_static_value(setting):
            self.numbers += (len(self.given),)
            return self._give(_tensor_of(setting))
        return "constant", _fixed(setting)

    def _input(self, data: Any) -> Setting:
        data = unlifted(data)
        if isinstance(data, Value):
            return self._value(data)
        if isinstance(data, Resident):
            self.residents += (len(self.given),)
            return self._give(torch.from_numpy(data._elements))
        if isinstance(data, np.ndarray):
            self.arrays += (len(self.given),)
            return self._give(torch.from_numpy(data))
        if isinstance(data, Tensor):
            # A tensor that is read twice has one gradient, which the engine sums in its own order.
            for known, position in self._tensors:
                if known is data:
                    return "given", position
            self._tensors.append((data, len(self.given)))
            return self._give(data)
        found = _numbers_in(data)
        if found is None:
            return self._give_up()
        shape, numbers = found
        if all([has_static_value(number) for number in numbers]):  # noqa: C419
            return "constant", _fixed(data)
        return self._give(torch.stack([_tensor_of(x).double() for x in numbers]).view(shape))

    def _give(self, tensor: Tensor) -> Setting:
        self.given.append(tensor)
        return "given", len(self.given) - 1

    def _give_up(self) -> Setting:
        self.is_complete = False
        return "constant", None


def _numbers_in(data: Any) -> tuple[tuple[int, ...], list[float]] | None:
    """The shape and the elements of a number or of a rectangular list, or None for all else."""
    if type(data) in (bool, int, float):
        return (), [data]
    if not isinstance(data, (list, tuple, range)):
        return None
    shape: tuple[int, ...] = ()
    numbers: list[float] = []
    for i, item in enumerate(data):
        found = _numbers_in(item)
        if found is None or (i > 0 and found[0] != shape):
            return None
        shape = found[0]
        numbers += found[1]
    return (len(data), *shape), numbers


def _tensor_of(number: float) -> Tensor:
    """Unlike `torch.tensor`, arithmetic does not make the compiled code depend on the value."""
    dtype = torch.float64 if isinstance(number, float) else torch.int64
    return torch.ones((), dtype=dtype, device="cpu") * number


def _fixed(setting: Any) -> Any:
    if isinstance(setting, (list, tuple, range)):
        return tuple([_fixed(item) for item in setting])
    return guard_scalar(setting) if type(setting) in (int, float) else setting


def fixed(settings: Sequence[object]) -> tuple[Any, ...]:
    """The settings as constants. Dynamo makes a number symbolic once it has seen it change."""
    return tuple(_fixed(settings))


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _role_of(kind: str, path: Path) -> str:
    """The name of a field's role, or "number" for a scalar on which no shape depends."""
    field: Field = operator_field(kind)
    for step in path:
        if isinstance(step, str) and step not in field.children:
            return "unknown"
        field = field.children[step] if isinstance(step, str) else field.item(step)
    if field.role is Role.SCALAR and (float in field.plain_types or path[-1] == "seed"):
        return "number"
    return field.role.name.lower()


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def is_index_output(kind: str, path: Path) -> bool:
    return operator_field(kind).find_output(path).is_index


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _register(
    recipe: Recipe, count: int, numbers: tuple[int, ...], residents: tuple[int, ...], options: bytes
) -> tuple[str, str]:
    """The operator's key, or else what is wrong. Dynamo would report an error as its own."""
    try:
        key = compiled.register(
            lambda given: recipes.build(recipe, given),
            count,
            CallOptions.FromString(options),
            is_stage=False,
            waits=False,
            description=repr(recipe),
            numbers=numbers,
            residents=residents,
        )
    except (InvalidArgumentError, TypeError) as error:
        return "", str(error)
    return key, ""


def evaluate(options: bytes, values: Sequence[Value]) -> list[Tensor] | None:
    """A tensor for each value, or None if they must be computed outside the compiled graph."""
    # Dynamo runs this without tracing it if it has met something in `_call` that it cannot trace.
    return _call(options, values) if values and is_compiling() else None


def _call(options: bytes, values: Sequence[Value]) -> list[Tensor] | None:
    writer = _Writer(values)
    if not writer.is_complete:
        return None
    key, problem = _register(
        writer.recipe, len(writer.given), writer.numbers, writer.residents, options
    )
    if problem:
        raise InvalidArgumentError(problem)
    given = writer.given
    if writer.arrays and torch.is_grad_enabled() and any([x.requires_grad for x in given]):  # noqa: C419
        copies = torch.ops.bitraster.snapshot([given[i] for i in writer.arrays])
        for i, copy in zip(writer.arrays, copies, strict=True):
            given[i] = copy
    outputs = torch.ops.bitraster.forward(key, given)
    return [outputs[i] for i in writer.order]


def render(options: bytes, drawing: Drawing) -> Frame[Tensor] | None:
    """The drawing's frame, or None if it must be rendered outside the compiled graph."""
    tensors = evaluate(options, drawing.values)
    if tensors is None:
        return None
    images = {name: tensors[i] for i, name in enumerate(drawing.images)}
    return Frame(images, tensors[len(images) :], _refuse_summary, _refuse_summary)


def _refuse_summary() -> NoReturn:
    raise InvalidArgumentError(
        "a frame that was rendered under torch.compile has only its images: for its fingerprint, "
        "report or stats, render it outside the compiled function"
    )


def shape_of_list(data: object, name: str) -> tuple[int, ...]:
    """Does what `shape_of` does for data that has no `shape`."""
    found = _numbers_in(data)
    return outside_graph(to_numpy, data, name).shape if found is None else found[0]


def shape_of_value(value: Value) -> tuple[int, ...]:
    """Does what `Value.shape` does. The compiled code then depends on the sizes of the inputs."""
    if is_compiling() and (writer := _Writer([value])).is_complete:
        shapes = fixed([tuple(tensor.shape) for tensor in writer.given])
        shape = _infer_shape(writer.recipe, shapes, writer.numbers)
        if shape is not None:
            return tuple(shape)
    return outside_graph(getattr, value, "shape")


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _infer_shape(
    recipe: Recipe, shapes: tuple[tuple[int, ...], ...], numbers: tuple[int, ...]
) -> tuple[int, ...] | None:
    given = [0 if i in numbers else SimpleNamespace(shape=x) for i, x in enumerate(shapes)]
    try:
        return recipes.build(recipe, given)[0].shape
    except (InvalidArgumentError, TypeError):
        return None


@_untraced
def outside_graph(function: Callable[..., T], /, *arguments: Any, **keywords: Any) -> T:
    """Breaks the compiled graph, and calls a function as if nothing were being compiled."""
    return function(*arguments, **keywords)
