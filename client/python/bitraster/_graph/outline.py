"""A graph's structure apart from its arrays, found quickly enough to look up for each call."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from google.protobuf.message_factory import GetMessageClass

from bitraster._graph.graph import INDEX_FIELDS, Data, Graph, Node, Value, assign_scalar
from bitraster.v1 import graph_pb2

_SCALAR, _FLOATS, _INDICES = range(3)
_MAX_TEMPLATES = 256

_Field: TypeAlias = tuple[Any, bool, tuple[type, ...], Any]
"""A field's kind (for a message, its fields), whether it repeats, plain types and descriptor."""

_UNKNOWN: _Field = (_SCALAR, False, (), None)  # Graph refuses such a field.


def _plain_types(field: Any) -> tuple[type, ...]:
    """The types whose equal values give this field the same contents, signed zeros apart."""
    if field.is_repeated or field.type in (field.TYPE_MESSAGE, field.TYPE_STRING):
        return ()
    if field.enum_type is not None:
        return (str,)
    if field.type == field.TYPE_BOOL:
        return (bool,)
    return (float, int) if field.type in (field.TYPE_FLOAT, field.TYPE_DOUBLE) else (int,)


def _encoded(field: Any, setting: object) -> object:
    """The key of a setting of any other type: the bytes that it puts in a message.

    Nothing else about an object says what Protobuf will make of it. A setting that is refused gets
    a key that equals no other, so it reaches Graph, which raises the error.
    """
    try:
        message = GetMessageClass(field.containing_type)()
        assign_scalar(message, (field.name,), field, setting)
    except Exception:
        return object()
    return message.SerializeToString()


@functools.cache
def _fields(descriptor: Any) -> dict[str, _Field]:
    def kind(field: Any) -> Any:
        if field.message_type is not None:
            return _fields(field.message_type)
        if field.type != field.TYPE_STRING:
            return _SCALAR
        return _INDICES if field.name in INDEX_FIELDS else _FLOATS

    return {
        field.name: (kind(field), field.is_repeated, _plain_types(field), field)
        for field in descriptor.fields
    }


_OPERATORS = _fields(graph_pb2.Operator.DESCRIPTOR)


class Outline:
    """Graphs with equal keys differ only in their leaves."""

    def __init__(self, values: Sequence[Value]) -> None:
        self.nodes: dict[Node, int] = {}
        self.values: dict[Value, int] = {}
        self.leaves: list[tuple[Data, bool]] = []
        """Each array, and whether it holds indices."""
        self._numbers: dict[tuple[int, bool], int] = {}
        self._parts: list[object] = []
        for value in values:
            self._add_value(value)
        self.key = tuple(self._parts)

    def _add_value(self, value: Value) -> None:
        node = value.node
        if node not in self.nodes:
            self.nodes[node] = len(self.nodes)
            self._parts.append(node.kind)
            self._add_settings(_OPERATORS[node.kind][0], node.settings)
        self._parts.append(
            (self.nodes[node], value.path, self.values.setdefault(value, len(self.values)))
        )

    def _add_settings(self, fields: Mapping[str, _Field], settings: Mapping[str, Any]) -> None:
        add = self._parts.append
        for name, setting in settings.items():
            if setting is None:
                continue
            kind, repeats, plain, field = fields.get(name, _UNKNOWN)
            if type(setting) in plain:
                add(name)
                add(setting or repr(setting))  # -0.0 equals 0.0, and has other bits.
                continue
            for item in setting if repeats else (setting,):
                add(name)
                if kind is _SCALAR:
                    add(_encoded(field, item))
                elif type(kind) is dict:
                    self._add_settings(kind, item)
                elif isinstance(item, Value):
                    self._add_value(item)
                else:
                    count, indices = len(self.leaves), kind is _INDICES
                    number = self._numbers.setdefault((id(item), indices), count)
                    if number == count:
                        self.leaves.append((item, indices))
                    add(number)
        add(None)


class _Template:
    """A graph, in terms of the numbers of its outline."""

    def __init__(self, outline: Outline, graph: Graph) -> None:
        self.operators = [
            (outline.nodes[node], op.SerializeToString()) for node, op in graph.operators.items()
        ]
        self.values = [graph.name(value) for value in outline.values]
        numbers = {
            graph.name(data, indices=indices): i for i, (data, indices) in enumerate(outline.leaves)
        }
        self.leaves = [(name, numbers[name]) for name in graph.tensors]

    def fill(self, outline: Outline) -> Graph:
        graph, nodes = Graph(), list(outline.nodes)
        for number, message in self.operators:
            graph.operators[nodes[number]] = graph_pb2.Operator.FromString(message)
        for name, value in zip(self.values, outline.values, strict=True):
            graph.adopt(name, value, False)
        for name, number in self.leaves:
            graph.adopt(name, *outline.leaves[number])
        return graph


_templates: dict[object, _Template] = {}


def graph_of(wanted: Iterable[Data]) -> Graph:
    """A graph that holds those values. Building its messages takes longer than a short call."""
    values = [value for value in wanted if isinstance(value, Value)]
    try:
        outline = Outline(values)
    except (RecursionError, AttributeError, TypeError):  # Graph copes, or says what is wrong.
        return Graph()
    if (template := _templates.get(outline.key)) is not None:
        return template.fill(outline)
    graph = Graph()
    for value in values:
        graph.name(value)
    if len(_templates) >= _MAX_TEMPLATES:
        _templates.clear()
    _templates[outline.key] = _Template(outline, graph)
    return graph
