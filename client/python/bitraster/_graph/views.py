"""Picking and joining the views of tensors whose first axis, `B?`, is optional.

`rank` is the number of a tensor's other axes. Arrays and PyTorch tensors are indexed at once, and
lazy values on the server.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from bitraster._graph.conversions import remember_views
from bitraster._graph.values import Data, Node, Value, shape_of
from bitraster.errors import InvalidArgumentError
from bitraster.tensors import to_numpy


def count_views(data: Data, rank: int, name: str) -> int:
    shape = shape_of(data, name)
    if len(shape) not in (rank, rank + 1):
        raise InvalidArgumentError(f"{name} has shape {list(shape)}; expected {rank + 1} axes")
    return shape[0] if len(shape) > rank else 1


def pick_views(data: Data, rank: int, name: str, views: int | list[int]) -> Data:
    """The tensor for those views, as NumPy would index it once it had a row for each."""
    is_shared = count_views(data, rank, name) == 1
    array: Any = (
        data if isinstance(data, Value) or hasattr(data, "detach") else to_numpy(data, name)
    )
    rows = array if array.ndim > rank else array[None]
    if is_shared:
        views = 0 if isinstance(views, int) else [0] * len(views)
    picked: Data = rows[views]
    if isinstance(picked, np.generic):
        picked = np.asarray(picked)
    remember_views(picked, [data])
    return picked


def join(parts: Sequence[Data], axis: int) -> Data:
    """An array if all the parts are, and otherwise a lazy value."""
    if all(isinstance(part, np.ndarray) for part in parts):
        joined = np.concatenate([to_numpy(part) for part in parts], axis)
        remember_views(joined, parts)
        return joined
    node = Node("concatenate", parts=[{"tensor": part} for part in parts], axis=axis)
    return node.output("output")
