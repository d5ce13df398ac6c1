"""A graph's cache key: its operators and settings, without its arrays."""

from __future__ import annotations

from collections.abc import Sequence

from bitraster._graph.fields import Field
from bitraster._graph.values import Data, Node, Value, walk


class Signature:
    """The structure of the graph behind some values. It is computed for every call.

    Attributes:
        key: Graphs with equal keys have the same operator messages and tensor names. The key holds
            no reference to an array.
        nodes: The graph's nodes, in the order of its operators.
        values: The number of each value that is wanted, or that a node reads.
        leaves: Each array, and whether it is read as indices.
    """

    def __init__(self, wanted: Sequence[Value]) -> None:
        self.nodes, uses = walk(wanted)
        self.values: dict[Value, int] = {}
        self.leaves: list[tuple[Data, bool]] = []
        values, leaves = self.values, self.leaves
        key: list[object] = []

        # What each node is, and how many of the uses are its own.
        node_numbers: dict[Node, int] = {}
        for node in self.nodes:
            node_numbers[node] = len(node_numbers)
            key.append(node.kind)
            key.append(len(node.tensors))
            key += node.messages
            for field, setting in node.scalars:
                key.append(field)
                if type(setting) in field.plain_types:
                    key.append(setting or repr(setting))  # -0.0 equals 0.0, but has other bits.
                else:
                    key.append(_encoded(field, setting))
        key.append(None)

        # What is wanted, and what each input field reads.
        for value in wanted:
            key += node_numbers[value.node], value.path, values.setdefault(value, len(values))
        leaf_numbers: dict[tuple[int, bool], int] = {}
        for field, data in uses:
            key.append(field)
            if isinstance(data, Value):
                key += node_numbers[data.node], data.path, values.setdefault(data, len(values))
                continue
            count = len(leaves)
            number = leaf_numbers.setdefault((id(data), field.is_index), count)
            if number == count:
                leaves.append((data, field.is_index))
            key.append(number)
        self.key = tuple(key)


def _encoded(field: Field, setting: object) -> object:
    """The key of a setting that is not of a plain type: the bytes that it puts in a message.

    Nothing else about an object says what Protobuf will make of it. A setting that is refused gets
    a key that equals no other, so it misses the cache and `Graph` raises the error.
    """
    try:
        return field.encode(setting)
    except Exception:
        return object()
