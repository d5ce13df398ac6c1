"""Builds a request's operator messages, and names its tensors."""

from __future__ import annotations

from collections.abc import Mapping

from bitraster._graph.fields import Field
from bitraster._graph.values import (
    Data,
    Node,
    Value,
    output_field,
    unlifted,
    walk,
)
from bitraster.errors import InvalidArgumentError
from bitraster.tensors import Packed
from bitraster.v1 import graph_pb2


class Graph:
    """The operators behind some values, and a snapshot of the arrays that they read.

    An array is known by its identity: one that is used twice is sent once and has one gradient.
    Checkpoints hold a digest of the tensors' names, so the way that names are chosen is fixed.

    Args:
        substitutes: What to read in place of some arrays, by their ids. See conversions.py.

    Attributes:
        tensors: The arrays, by name.
        operators: Each node's message, in the order in which they run.
    """

    def __init__(self, substitutes: Mapping[int, Data] | None = None) -> None:
        self._substitutes = dict(substitutes or {})
        self.tensors: dict[str, Packed] = {}
        self.operators: dict[Node, graph_pb2.Operator] = {}
        self._names: dict[tuple[int, bool], str] = {}  # By id, and whether it is read as indices.
        self._taken: set[str] = set()
        self._last_suffixes: dict[str, int] = {}
        self._alive: list[Data] = []  # Keeps each id from being reused.

    def __contains__(self, data: Data) -> bool:
        return (id(self._substitutes.get(id(data), data)), False) in self._names

    def name(self, data: Data, hint: str = "", indices: bool = False) -> str:
        """The tensor's name. If it is new, this adds it and all that it is computed from."""
        data = self._substitutes.get(id(data), data)
        key = (id(data), indices and not isinstance(data, Value))
        if key in self._names:
            return self._names[key]
        if isinstance(data, Value):
            field = output_field(data)
            if data.node not in self.operators:
                for node in walk([data], self.operators.__contains__)[0]:
                    self._add_operator(node)
            name = self._fresh_name(hint or str(data.path[-1]))
            field.assign(getattr(self.operators[data.node], data.node.kind), name)
        else:
            name = self._fresh_name(hint or "array")
        self.register(name, data, key[1])
        return name

    def register(self, name: str, data: Data, indices: bool) -> None:
        """Records an unused name for an array, or for a value whose operator already writes it."""
        if not isinstance(data, Value):
            self._add_tensor(name, data, indices)
        self._names[id(data), indices] = name
        self._alive.append(data)
        self._taken.add(name)

    def has_input(self, data: Data) -> bool:
        """Whether it reads an array, as floats or as indices."""
        data = unlifted(data)
        is_known = (id(data), False) in self._names or (id(data), True) in self._names
        return is_known and not isinstance(data, Value)

    def reads_as_indices(self, data: Data) -> bool:
        """For an input: whether `input_name` names int32 indices."""
        return (id(unlifted(data)), False) not in self._names

    def inputs(self) -> list[Data]:
        """The arrays that it reads."""
        return [data for data in self._alive if not isinstance(data, Value)]

    def input_name(self, data: Data, role: str) -> str:
        """The name of an array that the graph already reads. An error calls the array `role`."""
        data = unlifted(data)
        name = self._names.get((id(data), False)) or self._names.get((id(data), True))
        if id(data) in self._substitutes:
            raise InvalidArgumentError(f"{role} is computed from a parameter: pass that instead")
        if name is None or isinstance(data, Value):
            raise InvalidArgumentError(f"{role} is not an input array: {advice_about(data)}")
        return name

    def copy(self) -> Graph:
        """A graph to which more tensors can be added. It shares this one's operator messages."""
        other = Graph()
        vars(other).update({name: member.copy() for name, member in vars(self).items()})
        return other

    def largest_image(self) -> int:
        """The most pixels that one view of any camera has."""
        messages = (getattr(op, node.kind) for node, op in self.operators.items())
        cameras = (getattr(getattr(m, "mesh", m), "camera", None) for m in messages)
        return max((camera.height * camera.width for camera in cameras if camera), default=0)

    def _fresh_name(self, hint: str) -> str:
        name = hint
        while name in self._taken:
            self._last_suffixes[hint] = self._last_suffixes.get(hint, 1) + 1
            name = f"{hint}#{self._last_suffixes[hint]}"
        return name

    def _add_tensor(self, name: str, data: Data, indices: bool) -> None:
        self.tensors[name] = Packed.of(data, name, indices)

    def _add_operator(self, node: Node) -> None:
        operator = graph_pb2.Operator()
        message = getattr(operator, node.kind)
        message.SetInParent()
        for field in node.messages:
            field.create(message)
        for field, setting in node.scalars:
            field.assign(message, setting)
        for field, data in node.tensors:
            hint = "" if isinstance(data, Value) else _array_name(field)
            field.assign(message, self.name(data, hint, field.is_index))
        self.operators[node] = operator


def _array_name(field: Field) -> str:
    """An array is named after its field, except that `uv.values` and its like become "uv"."""
    *outer, last = field.path
    if isinstance(last, int):
        return f"{outer[-1]}[{last}]"
    if field.kind == "elementwise":
        return "array"
    return str(field.path[0] if last == "values" else last)


def advice_about(missing: Data | None) -> str:
    """What to do about a tensor that was asked for, and is not among a graph's inputs."""
    if missing is None:
        return "it is None"
    if isinstance(missing, Value):
        return "it is a lazy value, so pass the arrays that it is computed from"
    return "pass the very object, not a copy, and lift it with array.asarray before any arithmetic"
