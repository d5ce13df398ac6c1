"""Lazy values, and the graph message that computes them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias, TypeVar, runtime_checkable

from numpy.typing import ArrayLike

from bitraster.errors import InvalidArgumentError
from bitraster.tensors import Packed, Resident, to_numpy
from bitraster.v1 import graph_pb2

Path: TypeAlias = tuple[str | int, ...]

Outputs = TypeVar("Outputs")

INDEX_FIELDS = frozenset(
    {
        "faces",
        "indices",
        "face_id",
        "face_materials",
        "peel",
        "tets",
        "occupancy",
        "counts",
        "offsets",
        "first",
    }
)


class Node:
    """An operator. `settings` mirror its message, with tensors in place of their names."""

    def __init__(self, kind: str, /, **settings: object) -> None:
        self.kind = kind
        self.settings = settings

    def output(self, *path: str | int, shape: tuple[int, ...] | None = None) -> Value:
        return Value(self, path, shape)

    def outputs(self, record: type[Outputs]) -> Outputs:
        """A dataclass or a named tuple, with the output of each field's name."""
        names = getattr(record, "_fields", None) or vars(record)["__dataclass_fields__"]
        return record(*map(self.output, names))

    def inputs(self) -> Iterator[tuple[Path, Data]]:
        """Each tensor that it reads, with the path of its field."""
        descriptor = graph_pb2.Operator.DESCRIPTOR.fields_by_name[self.kind].message_type
        return (
            (path, item)
            for path, field, item in _walk(descriptor, self.settings, ())
            if field.type == field.TYPE_STRING
        )


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor that the server will compute. Use it wherever an array goes, or evaluate it."""

    node: Node
    path: Path
    shape: tuple[int, ...] | None = None
    """Known only where the client needs it."""


Data: TypeAlias = ArrayLike | Resident | Value
"""An array, a list, a number, a PyTorch tensor, a Resident or a Value."""


@runtime_checkable
class Evaluator(Protocol):
    """A Renderer."""

    def evaluate(self, *values: Value) -> Any: ...


def shape_of(data: Data) -> tuple[int, ...]:
    if not isinstance(data, Value):
        return to_numpy(data).shape
    if data.shape is None:
        raise InvalidArgumentError(
            f"the shape of this {data.node.kind} output is not known yet: evaluate it first"
        )
    return data.shape


def _walk(
    descriptor: Any, settings: Mapping[str, Any], path: Path
) -> Iterator[tuple[Path, Any, Any]]:
    """The path, descriptor and value of each setting that is given, depth first."""
    for name, setting in settings.items():
        if setting is None:
            continue
        field = descriptor.fields_by_name.get(name)
        if field is None:
            raise TypeError(f"unknown option {name!r}")
        items = (
            [((*path, name, i), x) for i, x in enumerate(setting)]
            if field.is_repeated
            else [((*path, name), setting)]
        )
        for item_path, item in items:
            yield item_path, field, item
            if field.message_type is not None:
                yield from _walk(field.message_type, item, item_path)


def _follow(message: Any, path: Path) -> Any:
    for step in path:
        if isinstance(step, int) and step == len(message):
            message.add()
        message = message[step] if isinstance(step, int) else getattr(message, step)
    return message


def _enum_number(field: Any, name: object) -> int:
    values = field.enum_type.values
    prefix = values[0].name.removesuffix("UNSPECIFIED")
    numbers: dict[object, int] = {v.name.removeprefix(prefix).lower(): v.number for v in values[1:]}
    if name not in numbers:
        raise InvalidArgumentError(
            f"{field.name} is {name!r}; choose from {', '.join(map(repr, numbers))}"
        )
    return numbers[name]


def _assign(message: Any, path: Path, value: object) -> None:
    try:
        setattr(_follow(message, path[:-1]), str(path[-1]), value)
    except (TypeError, ValueError) as error:
        raise InvalidArgumentError(
            f"{'.'.join(map(str, path))} cannot be {value!r}: {error}"
        ) from None


def assign_scalar(message: Any, path: Path, field: Any, setting: object) -> None:
    """Sets the number, flag or enum at `path`, whose descriptor is `field`."""
    _assign(message, path, setting if field.enum_type is None else _enum_number(field, setting))


def _nodes_in_order(root: Node, done: Iterable[Node] = ()) -> list[Node]:
    """`root` and all that it reads from, each after its sources."""
    order: dict[Node, None] = {}
    stack, skipped = [root], set(done)
    while stack:
        sources = [x.node for _, x in stack[-1].inputs() if isinstance(x, Value)]
        pending = [node for node in sources if node not in order and node not in skipped]
        if pending:
            stack.extend(reversed(pending))
        else:
            order[stack.pop()] = None
    return list(order)


def float_leaves(data: Data) -> list[Data]:
    """The arrays, other than indices, that `data` is computed from."""
    if not isinstance(data, Value):
        return [data]
    inputs = (pair for node in _nodes_in_order(data.node) for pair in node.inputs())
    return unique(
        x for path, x in inputs if not isinstance(x, Value) and path[-1] not in INDEX_FIELDS
    )


def unique(items: Iterable[Data]) -> list[Data]:
    return list({id(item): item for item in items}.values())


class Graph:
    """Collects the operators and a snapshot of the arrays behind some values.

    An array is known by its identity: one that is used twice is sent once and has one gradient.
    """

    def __init__(self) -> None:
        self.tensors: dict[str, Packed] = {}
        self.operators: dict[Node, graph_pb2.Operator] = {}
        self._names: dict[tuple[int, bool], str] = {}
        self._taken: set[str] = set()
        self._uses: dict[str, int] = {}
        self._alive: list[Data] = []  # Keeps each id from being reused.

    def __contains__(self, data: Data) -> bool:
        return (id(data), False) in self._names

    def name(self, data: Data, hint: str = "", indices: bool = False) -> str:
        """The tensor's name. Adds it, and all that it is computed from, if it is new."""
        key = (id(data), indices and not isinstance(data, Value))
        if key in self._names:
            return self._names[key]
        if isinstance(data, Value):
            if data.node not in self.operators:
                for node in _nodes_in_order(data.node, self.operators):
                    self._add_operator(node)
            name = self._fresh_name(hint or str(data.path[-1]))
            _assign(getattr(self.operators[data.node], data.node.kind), data.path, name)
        else:
            name = self._fresh_name(hint or "array")
        self.adopt(name, data, key[1])
        return name

    def adopt(self, name: str, data: Data, indices: bool) -> None:
        """Gives a free name to an array, or to a value whose operator has that name already."""
        if not isinstance(data, Value):
            self._add_tensor(name, data, indices)
        self._names[id(data), indices] = name
        self._alive.append(data)
        self._taken.add(name)

    def input_name(self, data: Data, role: str) -> str:
        """The name of an array that the graph already reads."""
        name = self._names.get((id(data), False)) or self._names.get((id(data), True))
        if name is None or isinstance(data, Value):
            raise InvalidArgumentError(
                f"{role} is not an input array: pass the very object, not a copy"
            )
        return name

    def copy(self) -> Graph:
        """A graph to which more tensors can be added. It shares this one's operators."""
        other = Graph()
        vars(other).update({name: member.copy() for name, member in vars(self).items()})
        return other

    def largest_image(self) -> int:
        """In pixels, of one view."""
        messages = (getattr(op, node.kind) for node, op in self.operators.items())
        cameras = (getattr(getattr(m, "mesh", m), "camera", None) for m in messages)
        return max((camera.height * camera.width for camera in cameras if camera), default=0)

    def _fresh_name(self, hint: str) -> str:
        name = hint
        while name in self._taken:
            self._uses[hint] = self._uses.get(hint, 1) + 1
            name = f"{hint}#{self._uses[hint]}"
        return name

    def _add_tensor(self, name: str, data: Data, indices: bool) -> None:
        self.tensors[name] = Packed.of(data, name, indices)

    def _add_operator(self, node: Node) -> None:
        operator = graph_pb2.Operator()
        message = getattr(operator, node.kind)
        message.SetInParent()
        for path, field, item in _walk(message.DESCRIPTOR, node.settings, ()):
            if field.message_type is not None:
                _follow(message, path).SetInParent()
            elif field.type == field.TYPE_STRING:
                hint = (
                    ""
                    if isinstance(item, Value)
                    else str(path[0 if field.name == "values" else -1])
                )
                _assign(message, path, self.name(item, hint, field.name in INDEX_FIELDS))
            else:
                assign_scalar(message, path, field, item)
        self.operators[node] = operator
