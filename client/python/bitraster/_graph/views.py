"""Picking and joining the views of tensors whose first axis, `B?`, is optional.

`rank` is the number of a tensor's other axes. Arrays and PyTorch tensors are indexed at once. A
lazy pose or lens is built again from the views of its own inputs.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from bitraster._graph.conversions import remember_views
from bitraster._graph.values import Data, Node, Value, shape_of
from bitraster.errors import InvalidArgumentError
from bitraster.tensors import to_numpy

_ROW_WISE = ("look_at", "orbit", "field_of_view", "pose", "extrinsics")


def count_views(data: Data, rank: int, name: str) -> int:
    shape = shape_of(data, name)
    if len(shape) not in (rank, rank + 1):
        raise InvalidArgumentError(f"{name} has shape {list(shape)}; expected {rank + 1} axes")
    return shape[0] if len(shape) > rank else 1


def pick_views(data: Data, rank: int, name: str, views: int | list[int]) -> Data:
    """The tensor for those views, as NumPy would index it once it had a row for each."""
    is_shared = count_views(data, rank, name) == 1
    if isinstance(data, Value):
        return _pick_lazy_views(data, rank, name, views)
    array: Any = data if hasattr(data, "detach") else to_numpy(data, name)
    rows = array if array.ndim > rank else array[None]
    if is_shared:
        views = 0 if isinstance(views, int) else [0] * len(views)
    picked: Data = rows[views]
    if isinstance(picked, np.generic):
        picked = np.asarray(picked)
    remember_views(picked, [data])
    return picked


def _pick_lazy_views(value: Value, rank: int, name: str, views: int | list[int]) -> Data:
    node = value.node
    if node.kind == "concatenate" and node.settings.get("axis") == -1 - rank:
        return _pick_joined_views(value, rank, name, views)
    if node.kind not in _ROW_WISE:
        raise InvalidArgumentError(f"{name} is a lazy result of {node.kind}: evaluate it first")
    inputs = {
        field.label: pick_views(data, _rank_of(field.pattern, data), name, views)
        for field, data in node.tensors
    }
    return Node(node.kind, **node.settings | inputs).output(*value.path)


def _rank_of(pattern: str, data: Data) -> int:
    """The number of an input's axes after the views. A vector may be a column or a row."""
    if "|" not in pattern:
        return pattern.count(",")
    shape = shape_of(data)
    return 2 if len(shape) == 3 or shape[-1] == 1 else 1


def _pick_joined_views(value: Value, rank: int, name: str, views: int | list[int]) -> Data:
    parts: Any = value.node.settings["parts"]
    rows = [
        (part["tensor"], row)
        for part in parts
        for _ in range(part.get("copies", 1))
        for row in range(count_views(part["tensor"], rank, name))
    ]
    if isinstance(views, int):
        data, row = rows[views % len(rows)]
        return pick_views(data, rank, name, row)
    picked = (rows[view % len(rows)] for view in views)
    return join([pick_views(data, rank, name, [row]) for data, row in picked], -1 - rank)


def join(parts: Sequence[Data], axis: int) -> Data:
    """An array if all the parts are, and otherwise a lazy value."""
    if all(isinstance(part, np.ndarray) for part in parts):
        joined = np.concatenate([to_numpy(part) for part in parts], axis)
        remember_views(joined, parts)
        return joined
    node = Node("concatenate", parts=[{"tensor": part} for part in parts], axis=axis)
    return node.output("output")
