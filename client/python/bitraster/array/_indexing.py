"""Indexing, and the functions that pick or add elements by their positions."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from bitraster._graph.values import Data, Value, shape_of, unlifted
from bitraster.array import _nodes
from bitraster.array._creation import astype
from bitraster.array._nodes import apply, floats, keeping_type, rank_of
from bitraster.errors import InvalidArgumentError
from bitraster.tensors import to_numpy

_LARGEST_INDEX = 2**31 - 1
_LARGEST_EXACT_FLOAT = 2**24


def take(x: Data, indices: Data, /, axis: int | None = None) -> Value:
    """Picks places along an axis.

    Args:
        x: An `[A..., N, C...]` array.
        indices: `[I...]` places on that axis. A negative one counts from the end.
        axis: The axis of size N. It may be left out if `x` has only one.

    Returns:
        A lazy `[A..., I..., C...]` value.

    Example:
        >>> picked = br.array.take([[1, 2, 3], [4, 5, 6]], [-1, 0], axis=1)
        >>> print(renderer.evaluate(picked)[picked].tolist())
        [[3.0, 1.0], [6.0, 4.0]]
    """
    if axis is None and rank_of(x) != 1:
        raise InvalidArgumentError(f"take: give an axis of shape {list(shape_of(x))}")
    places = _nodes.indices(indices)
    return keeping_type(x, lambda y: apply("take", values=y, indices=places, axis=axis or 0))


def take_along_axis(x: Data, indices: Data, /, axis: int = -1) -> Value:
    """Picks from each line along an axis by that line's own indices, such as those of `argmax`.

    Args:
        x: An array with at least one axis.
        indices: Places on that axis, with as many axes as `x`. On the others, the two are
            broadcast.
        axis: The axis.

    Returns:
        A lazy value in the broadcast shape.
    """
    places = _nodes.indices(indices)
    return keeping_type(
        x, lambda y: apply("take", values=y, indices=places, axis=axis, along_axis=True)
    )


def scatter_add(
    x: Data, indices: Data, updates: Data, /, axis: int = 0, *, along_axis: bool = False
) -> Value:
    """Adds values at the places that `take` would read, as NumPy's `add.at` does to a copy.

    A place may come many times. The order of the additions changes no bit.

    Args:
        x: The `[A..., N, C...]` array to add to, such as `zeros(shape)`.
        indices: `[I...]` places on that axis. A negative one counts from the end.
        updates: `[A..., I..., C...]` values, or any that broadcast to that.
        axis: The axis of size N.
        along_axis: Whether the places are those of `take_along_axis` instead.

    Returns:
        A lazy value in the shape of `x`.

    Example:
        >>> counts = br.array.scatter_add(br.array.zeros(3), [2, 0, 2], 1)
        >>> print(renderer.evaluate(counts)[counts])
        [1. 0. 2.]
    """
    return apply(
        "scatter_add",
        values=floats(x),
        indices=_nodes.indices(indices),
        updates=floats(updates),
        axis=axis,
        along_axis=along_axis,
    )


def index(x: Value, key: Any) -> Value:
    """`x[key]`."""
    items, mask_sizes = _without_masks(key if isinstance(key, tuple) else (key,))
    arrays = [i for i, item in enumerate(items) if _is_array(item)]
    # NumPy counts integers among the arrays, and moves the result's axes if they stand apart.
    picks = [i for i, item in enumerate(items) if i in arrays or _is_number(item)]
    if arrays and picks[-1] - picks[0] >= len(picks):
        raise InvalidArgumentError(
            "integers and arrays of indices must stand side by side: index in two steps"
        )
    axes = _basic_axes(x, [slice(None) if i in arrays else item for i, item in enumerate(items)])
    if not arrays:
        return keeping_type(x, lambda y: apply("slice", values=y, axes=axes))
    # Where the first array's axis lies, once all else is applied.
    hidden = len(axes) - len(items) if any(item is ... for item in items[: picks[0]]) else 0
    at = picks[0] + hidden
    if any(axis != {"step": 1} for axis in axes):
        x = keeping_type(x, lambda y: apply("slice", values=y, axes=axes))
    for k, i in enumerate(arrays):
        if mask_sizes.get(i, x.shape[at + k]) != x.shape[at + k]:
            raise InvalidArgumentError(
                f"a mask has {mask_sizes[i]} elements on an axis of size {x.shape[at + k]}"
            )
    return _take_together(x, [items[i] for i in arrays], at)


def _is_number(item: object) -> bool:
    return isinstance(item, (int, np.integer))


def _is_array(item: object) -> bool:
    return not (item is None or item is ... or isinstance(item, slice) or _is_number(item))


def _without_masks(key: tuple[Any, ...]) -> tuple[list[Any], dict[int, int]]:
    """Turns each mask into arrays of indices, and gives the size that each of those expects."""
    items: list[Any] = []
    sizes: dict[int, int] = {}
    for item in map(unlifted, key):
        if isinstance(item, (bool, np.bool_, float, str)):
            raise InvalidArgumentError(
                f"{item!r} is not an index. For a mask from `==`, use array.equal and array.where"
            )
        is_plain = isinstance(item, (list, tuple))
        if "bool" in str(
            to_numpy(item, "an index").dtype if is_plain else getattr(item, "dtype", "")
        ):
            mask = to_numpy(item)
            sizes |= dict(enumerate(mask.shape, len(items)))
            items += mask.nonzero()
        else:
            items.append(item)
    return items, sizes


def _basic_axes(x: Value, items: list[Any]) -> list[dict[str, Any]]:
    """The Slice operator's axes."""
    ellipses = sum(item is ... for item in items)
    hidden = x.ndim - sum(item is not None and item is not ... for item in items)
    if ellipses > 1 or hidden < 0:
        raise InvalidArgumentError(f"there are too many indices for shape {list(x.shape)}")
    axes: list[dict[str, Any]] = []
    for item in items:
        if item is ...:
            axes += [{"step": 1}] * hidden
        elif item is None:
            axes.append({"is_new": True})
        elif isinstance(item, slice):
            bounds = {"start": item.start, "stop": item.stop, "step": item.step}
            axes.append({"step": 1} | {k: _bounded(v) for k, v in bounds.items() if v is not None})
        else:
            axes.append({"index": _bounded(item)})
    return axes


def _bounded(place: Any) -> int:
    return max(-_LARGEST_INDEX, min(operator.index(place), _LARGEST_INDEX))


def _take_together(x: Value, arrays: list[Data], axis: int) -> Value:
    """Indexes neighbouring axes, from `axis` on, with arrays that are broadcast together."""
    if len(arrays) == 1:
        return take(x, arrays[0], axis)
    sizes = x.shape[axis : axis + len(arrays)]
    if math.prod(sizes) > _LARGEST_EXACT_FLOAT:
        raise InvalidArgumentError(f"axes of sizes {list(sizes)} have over 2**24 places to index")
    # Looking each offset up checks its index, and counts a negative one from the end.
    offsets = [
        take(np.arange(size, dtype=np.float32) * math.prod(sizes[k + 1 :]), array)
        for k, (size, array) in enumerate(zip(sizes, arrays, strict=True))
    ]
    merged = x.reshape(*x.shape[:axis], math.prod(sizes), *x.shape[axis + len(arrays) :])
    return take(merged, astype(sum(offsets[1:], offsets[0]), np.int32), axis)
