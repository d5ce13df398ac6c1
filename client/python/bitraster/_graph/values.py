"""Lazy values, the nodes that compute them, and the walk over a graph of nodes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import FrozenInstanceError, dataclass
from typing import Any, Protocol, TypeAlias, TypeVar, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from bitraster._graph import tracing
from bitraster._graph.arithmetic import Arithmetic
from bitraster._graph.array_shapes import ARRAY_RULES
from bitraster._graph.fields import Field, Path, Role, operator_field
from bitraster._graph.shape_rules import infer_shape
from bitraster._transport.forking import cached_property
from bitraster.tensors import Resident, to_numpy

Outputs = TypeVar("Outputs")

_SCALAR, _MESSAGE, _LIST, _INPUT = Role.SCALAR, Role.MESSAGE, Role.LIST, Role.INPUT


class Node:
    """One use of an operator.

    Attributes:
        kind: The operator's name, such as "render_mesh".
        settings: Its message as nested dicts and lists, with tensors in place of their names. A
            setting of None is not given.
        messages: The nested messages that are given, each before those within it.
        scalars: The numbers, flags and enums that are given, each with its field.
        tensors: The tensors that it reads, each with its field.
        input_shapes: The shapes of those tensors, once something has needed them.
    """

    def __init__(self, kind: str, /, **settings: object) -> None:
        self.kind = kind
        self.settings = settings
        if not tracing.is_tracing():  # Dynamo cannot trace the fields' descriptors.
            self._look_up_fields()

    def __getattr__(self, name: str) -> Any:
        """Completes a node that was made under `torch.compile`, when other code first reads it."""
        if name not in ("messages", "scalars", "tensors", "input_shapes"):
            raise AttributeError(f"a Node has no attribute {name!r}")
        self._look_up_fields()
        return getattr(self, name)

    def _look_up_fields(self) -> None:
        self.messages: list[Field] = []
        self.scalars: list[tuple[Field, object]] = []
        self.tensors: list[tuple[Field, Data]] = []
        self.input_shapes: list[tuple[Field, tuple[int, ...]]] | None = None
        self._sort_settings(operator_field(self.kind).children, self.settings)

    def __reduce__(self) -> tuple[Any, ...]:
        """Fields cannot be pickled or copied, so a copy looks them up again."""
        return _rebuild_node, (self.kind, self.settings)

    def output(self, *path: str | int) -> Value:
        """The output whose field is at `path`."""
        return Value(self, path)

    def outputs(self, record: type[Outputs]) -> Outputs:
        """Fills a dataclass or a named tuple with the outputs that have its fields' names."""
        names = getattr(record, "_fields", None) or vars(record)["__dataclass_fields__"]
        return record(*map(self.output, names))

    def inputs(self) -> Iterator[tuple[Path, Data]]:
        """Each tensor that it reads, with the path of its field."""
        return ((field.path, data) for field, data in self.tensors)

    def _sort_settings(self, fields: Mapping[Any, Field], settings: Mapping[Any, Any]) -> None:
        """Adds each setting to the list for its role, depth first."""
        for name, setting in settings.items():
            if setting is None:
                continue
            try:
                field = fields[name]
            except KeyError:
                raise TypeError(f"unknown option {name!r}") from None
            role = field.role
            if role is _INPUT:
                self.tensors.append((field, setting.array if type(setting) is Lifted else setting))
            elif role is _SCALAR:
                self.scalars.append((field, setting))
            elif role is _MESSAGE:
                self.messages.append(field)
                self._sort_settings(field.children, setting)
            elif role is _LIST:
                items = dict(enumerate(setting))
                self._sort_settings({i: field.item(i) for i in items}, items)
            else:
                raise field.error("is an output, so it cannot be given")


def _rebuild_node(kind: str, settings: Mapping[str, object]) -> Node:
    return Node(kind, **settings)


@dataclass(eq=False, init=False)
class Value(Arithmetic):
    """A tensor that a renderer will compute: the result of a lazy operator.

    Use it wherever an array goes, or get its elements from `Renderer.evaluate`. It holds no
    elements itself, so NumPy and PyTorch functions cannot take it, but it knows its `shape` and
    `dtype` without a server. Arithmetic, `<`, `>` and indexing give more lazy values, as
    `bitraster.array` describes. But `==` compares identity: look a result up with the object that
    you evaluated. The library's functions make values, so you need not call this constructor. A
    `shape` that is passed to it takes the place of the inferred one.

    Attributes:
        node: The operator that computes it, with that operator's inputs and settings.
        path: Which of the operator's outputs it is, such as `("color",)`.

    Example:
        >>> mesh = br.shapes.cube()
        >>> camera = br.Camera.orbit(mesh, views=2, height=16, width=24)
        >>> face_id = br.ops.rasterize(mesh, camera).face_id
        >>> face_id.shape, face_id.dtype
        ((2, 16, 24), dtype('int32'))
        >>> renderer.evaluate(face_id)[face_id].shape
        (2, 16, 24)
    """

    node: Node
    path: Path

    def __init__(self, node: Node, path: Path, shape: tuple[int, ...] | None = None) -> None:
        attributes = self.__dict__  # The class is frozen.
        attributes["node"] = node
        attributes["path"] = path
        if shape is not None:
            attributes["shape"] = shape

    def __repr__(self) -> str:
        return f"Value({'.'.join(map(str, (self.node.kind, *self.path)))})"

    def __bool__(self) -> bool:
        if self.node.kind in ARRAY_RULES:
            raise TypeError("a lazy value has no truth yet: use array.where, or evaluate it")
        return True

    def __float__(self) -> float:
        raise TypeError("a lazy value has no elements yet: get them from Renderer.evaluate")

    # Dynamo fails on a write to the `__dict__` of a dataclass that is declared as frozen.
    def __setattr__(self, name: str, value: object) -> None:
        raise FrozenInstanceError(f"cannot assign to field {name!r}")

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """The size of each axis.

        It is inferred from the shapes of the inputs when it is first asked for, and then kept. No
        server is called, and no array is copied or read.

        Raises:
            InvalidArgumentError: The inputs of this operator, or of an earlier one, have shapes
                that do not fit together. The message names the operator and the field.
        """
        if tracing.is_tracing():
            from bitraster._torch import traced

            return traced.shape_of_value(self)
        node = self.node
        if node.input_shapes is None:
            # Sources come first, so no shape that is asked for here starts another walk.
            for pending in walk([self], lambda other: other.input_shapes is not None)[0]:
                pending.input_shapes = [
                    (field, shape_of(data, field.full_label)) for field, data in pending.tensors
                ]
        return infer_shape(output_field(self), node.scalars, node.input_shapes or ())

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the elements: int32 for indices and counts, and otherwise float32."""
        return np.dtype(np.int32 if holds_indices(self) else np.float32)


class Lifted(Value):
    """An array as a value. Operators read the array itself, so that it has one gradient.

    Attributes:
        array: The array. The value's own node, which copies it, runs only if it is evaluated.
    """

    array: Data

    @staticmethod
    def of(array: Data, copy: Value) -> Lifted:
        lifted = Lifted(copy.node, copy.path, copy.shape)
        lifted.__dict__["array"] = array
        return lifted


Data: TypeAlias = ArrayLike | Resident | Value
"""Whatever can be given as a tensor: an array, a list, a number, a PyTorch tensor, a `Resident`
or a `Value`.

Real numbers become float32, and indices int32. Where real numbers are expected, a uint8 array
stands for 0 to 1. An array is known by its identity: one object that is used in several places is
sent once and has one gradient, which you look up with that object and not with a copy.
"""


@runtime_checkable
class Evaluator(Protocol):
    """What modules that `Renderer` itself imports need of a Renderer."""

    def evaluate(self, *values: Value) -> Any: ...


def separate_literals(record: object, names: Iterable[str]) -> None:
    """Gives a frozen record's numbers and tuples arrays of their own.

    Python makes one object of equal literals, which would be one tensor with one gradient.
    """
    for name in () if tracing.is_tracing() else names:
        if isinstance(given := getattr(record, name), int | float | tuple):
            array = to_numpy(given, name)
            object.__setattr__(record, name, array.astype(np.float64))


def unlifted(data: Data) -> Data:
    """The array behind the result of `asarray`, and anything else as it is."""
    return data.array if type(data) is Lifted else data


def holds_indices(value: Value) -> bool:
    if tracing.is_tracing():
        from bitraster._torch import traced

        return bool(traced.is_index_output(value.node.kind, traced.fixed(value.path)))
    return output_field(value).is_index


def output_field(value: Value) -> Field:
    """The field that names `value` in its operator's message. Raises if that is no output."""
    return operator_field(value.node.kind).find_output(value.path)


def shape_of(data: Data, name: str = "array") -> tuple[int, ...]:
    """The shape of any tensor. Only what has no `shape`, such as a list, is converted."""
    shape = getattr(data, "shape", None)
    if shape is not None:
        return tuple(shape)
    if tracing.is_tracing():
        from bitraster._torch import traced

        return traced.shape_of_list(data, name)
    return to_numpy(data, name).shape


def walk(
    values: Iterable[Value], is_done: Callable[[Node], bool] | None = None
) -> tuple[list[Node], list[tuple[Field, Data]]]:
    """Visits the nodes that `values` are computed from, depth first and without recursion.

    Requests list their operators in this order, and checkpoints hold a digest of that list, so the
    order must not change.

    Args:
        values: Where to start.
        is_done: Picks nodes to leave out, together with all that is reached only through them.

    Returns:
        The nodes, each after those that it reads from; and each tensor that they read, with its
        field, in the order in which the walk meets them.
    """
    nodes: list[Node] = []
    uses: list[tuple[Field, Data]] = []
    seen: set[Node] = set()
    for value in values:
        node = value.node
        if node in seen or (is_done and is_done(node)):
            continue
        seen.add(node)
        unread = iter(node.tensors)
        stack: list[tuple[Node, Iterator[tuple[Field, Data]]]] = []  # The readers of `node`.
        while True:
            for use in unread:
                uses.append(use)
                data = use[1]
                if isinstance(data, Value) and data.node not in seen:
                    seen.add(data.node)
                    if not (is_done and is_done(data.node)):
                        stack.append((node, unread))
                        node, unread = data.node, iter(data.node.tensors)
                        break
            else:
                nodes.append(node)
                if not stack:
                    break
                node, unread = stack.pop()
    return nodes, uses


def float_leaves(data: Data) -> list[Data]:
    """The arrays, other than indices, that `data` is computed from, in the order of its nodes."""
    if not isinstance(data, Value):
        return [data]
    uses = (use for node in walk([data])[0] for use in node.tensors)
    return unique(x for field, x in uses if not isinstance(x, Value) and not field.is_index)


def unique(items: Iterable[Data]) -> list[Data]:
    """The items in order, without repeats of the same object."""
    return list({id(item): item for item in items}.values())
