"""A graph's structure apart from its arrays, found quickly enough to look up for each call."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from bitraster.graph import INDEX_FIELDS, Data, Node, Value
from bitraster.v1 import graph_pb2

_SCALAR, _FLOATS, _INDICES = range(3)
_PLAIN = (int, float, bool, str)


@functools.cache
def _fields(descriptor: Any) -> dict[str, tuple[Any, bool]]:
    """Each field's kind, or for a message its fields, and whether it repeats."""

    def kind(field: Any) -> Any:
        if field.message_type is not None:
            return _fields(field.message_type)
        if field.type != field.TYPE_STRING:
            return _SCALAR
        return _INDICES if field.name in INDEX_FIELDS else _FLOATS

    return {field.name: (kind(field), field.is_repeated) for field in descriptor.fields}


class Outline:
    """Graphs with equal keys differ only in their leaves."""

    def __init__(self, values: Sequence[Value]) -> None:
        self.nodes: dict[Node, int] = {}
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
            self._add_settings(_fields(graph_pb2.Operator.DESCRIPTOR)[node.kind][0], node.settings)
        self._parts.append((self.nodes[node], value.path))

    def _add_settings(
        self, fields: Mapping[str, tuple[Any, bool]], settings: Mapping[str, Any]
    ) -> None:
        parts = self._parts
        for name, setting in settings.items():
            if setting is None:
                continue
            kind, repeats = fields.get(name, (_SCALAR, False))  # Graph refuses an unknown one.
            for item in setting if repeats else (setting,):
                parts.append(name)
                if kind is _SCALAR:
                    parts.append(item if type(item) in _PLAIN else repr(item))
                elif isinstance(kind, dict):
                    self._add_settings(kind, item)
                elif isinstance(item, Value):
                    self._add_value(item)
                else:
                    number = self._numbers.setdefault(
                        (id(item), kind is _INDICES), len(self.leaves)
                    )
                    if number == len(self.leaves):
                        self.leaves.append((item, kind is _INDICES))
                    parts.append(number)
        parts.append(None)
