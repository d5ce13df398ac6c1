"""A cache of operator messages, since building them takes longer than a small call does."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from bitraster._graph.conversions import substitutes
from bitraster._graph.graph import Graph
from bitraster._graph.lru import LruCache
from bitraster._graph.signature import Signature
from bitraster._graph.values import Data, Value
from bitraster.v1 import graph_pb2

_MAX_TEMPLATES = 256


class _Template:
    """The messages and tensor names that all graphs of one signature share."""

    def __init__(self, signature: Signature, graph: Graph) -> None:
        self._operators = [graph.operators[node].SerializeToString() for node in signature.nodes]
        self._value_names = [graph.name(value) for value in signature.values]
        numbers = {
            graph.name(data, indices=indices): number
            for number, (data, indices) in enumerate(signature.leaves)
        }
        self._leaves = [(name, numbers[name]) for name in graph.tensors]

    def fill(self, signature: Signature) -> Graph:
        """The graph of the nodes and arrays in `signature`, which has this template's key."""
        graph = Graph()
        for node, message in zip(signature.nodes, self._operators, strict=True):
            graph.operators[node] = graph_pb2.Operator.FromString(message)
        for name, value in zip(self._value_names, signature.values, strict=True):
            graph.register(name, value, False)
        for name, number in self._leaves:
            graph.register(name, *signature.leaves[number])
        return graph


_templates = LruCache[_Template](_MAX_TEMPLATES)


def graph_of(wanted: Iterable[Data], wrt: Sequence[Data] = ()) -> Graph:
    """A graph that computes the lazy values among `wanted`, for the gradients of `wrt`."""
    values = [value for value in wanted if isinstance(value, Value)]
    if len(wrt) > 0 and (replaced := substitutes(values, wrt)):
        return _build(values, Graph(replaced))
    signature = Signature(values)
    if (template := _templates.get(signature.key)) is not None:
        return template.fill(signature)
    graph = _build(values, Graph())
    _templates.put(signature.key, _Template(signature, graph))
    return graph


def _build(values: Iterable[Value], graph: Graph) -> Graph:
    for value in values:
        graph.name(value)
    return graph
