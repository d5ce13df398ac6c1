"""Functions that move elements without changing them.

Where they can, they leave sizes for the server to find, so that a result follows its input through
a mini-batch or a resize.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from bitraster._graph.array_shapes import count_axis
from bitraster._graph.values import Data, Value, shape_of
from bitraster.array._creation import asarray
from bitraster.array._nodes import Axes, apply, floats, integers, is_integer, keeping_type, rank_of
from bitraster.errors import InvalidArgumentError


def _count_axes(name: str, axis: Axes, rank: int) -> list[int]:
    axes = [count_axis(name, given, rank) for given in integers(axis, "axis")]
    if len({*axes}) < len(axes):
        raise InvalidArgumentError(f"{name}: an axis is listed twice in {axes}")
    return axes


def _index_axes(x: Data, rank: int, axes: Sequence[int], key: Any) -> Value:
    """Indexes some of `rank` axes with `key`, and leaves the others whole."""
    return asarray(x)[tuple(key if axis in axes else slice(None) for axis in range(rank))]


def reshape(x: Data, /, shape: Axes) -> Value:
    """Gives the same elements, in row-major order, another shape. The server copies nothing.

    Args:
        x: An array of any shape.
        shape: The new sizes. One may be -1, for the size that is left.

    Returns:
        A lazy value.
    """
    old, sizes = shape_of(x), integers(shape, "shape")
    new = apply("reshape", values=floats(x), shape=sizes).shape
    kept = 0
    if math.prod(new) > 0:
        while kept < min(len(old), len(sizes)) and old[kept] == sizes[kept]:
            kept += 1
        large = [axis for axis in range(kept, len(sizes)) if sizes[axis] > 1]
        if large and -1 not in sizes:
            sizes[large[0]] = -1
    return keeping_type(x, lambda y: apply("reshape", values=y, kept_axes=kept, shape=sizes[kept:]))


def permute_dims(x: Data, /, axes: Sequence[int]) -> Value:
    """Reorders axes, as NumPy's `transpose` does.

    Args:
        x: An array of any shape.
        axes: For each axis of the result, the axis of `x` that it is.

    Returns:
        A lazy value.
    """
    return keeping_type(x, lambda y: apply("transpose", values=y, axes=integers(axes, "axes")))


def matrix_transpose(x: Data, /) -> Value:
    """Swaps the last two axes.

    Args:
        x: `[..., M, N]` matrices.

    Returns:
        A lazy `[..., N, M]` value.
    """
    return moveaxis(x, -1, -2)


def moveaxis(x: Data, source: Axes, destination: Axes, /) -> Value:
    """Moves some axes, and keeps the others in their order.

    Args:
        x: An array of any shape.
        source: The axes to move.
        destination: Where each of them goes.

    Returns:
        A lazy value.
    """
    rank = rank_of(x)
    moved, places = (_count_axes("moveaxis", axes, rank) for axes in (source, destination))
    if len(moved) != len(places):
        raise InvalidArgumentError("moveaxis: give as many destinations as sources")
    order = [axis for axis in range(rank) if axis not in moved]
    for place, axis in sorted(zip(places, moved, strict=True)):
        order.insert(place, axis)
    return permute_dims(x, order)


def expand_dims(x: Data, /, axis: Axes = 0) -> Value:
    """Adds axes of size 1.

    Args:
        x: An array of any shape.
        axis: Where they lie in the result.

    Returns:
        A lazy value.
    """
    rank = rank_of(x) + len(integers(axis, "axis"))
    return _index_axes(x, rank, _count_axes("expand_dims", axis, rank), None)


def squeeze(x: Data, /, axis: Axes) -> Value:
    """Removes axes of size 1.

    Args:
        x: An array of any shape.
        axis: The axes to remove.

    Returns:
        A lazy value.
    """
    shape = shape_of(x)
    axes = _count_axes("squeeze", axis, len(shape))
    if any(shape[axis] != 1 for axis in axes):
        raise InvalidArgumentError(f"squeeze: axes {axes} of shape {list(shape)} must have size 1")
    return _index_axes(x, len(shape), axes, 0)


def flip(x: Data, /, axis: Axes | None = None) -> Value:
    """Reverses the order of elements along axes.

    Args:
        x: An array of any shape.
        axis: One axis or several. By default, all.

    Returns:
        A lazy value.
    """
    rank = rank_of(x)
    axes = _count_axes("flip", range(rank) if axis is None else axis, rank)
    return _index_axes(x, rank, axes, slice(None, None, -1))


def broadcast_to(x: Data, /, shape: Axes) -> Value:
    """Repeats an array along new first axes, and along its axes of size 1.

    Args:
        x: An array of any shape.
        shape: The result's.

    Returns:
        A lazy value.
    """
    old, sizes = shape_of(x), integers(shape, "shape")
    for k in range(1, min(len(old), len(sizes)) + 1):
        sizes[-k] = -1 if sizes[-k] == old[-k] else sizes[-k]
    return keeping_type(x, lambda y: apply("broadcast", values=y, shape=sizes))


def concat(arrays: Sequence[Data], /, axis: int | None = 0) -> Value:
    """Joins arrays along an axis that they have.

    Args:
        arrays: At least one, with the same sizes on their other axes.
        axis: The axis. With `None`, they are flattened first.

    Returns:
        A lazy value.
    """
    if axis is None:
        return concat([reshape(x, -1) for x in arrays])
    shapes = [shape_of(floats(x)) for x in arrays]
    if not shapes:
        raise InvalidArgumentError("concat: there are no arrays")
    rank = len(shapes[0])
    at = count_axis("concat", axis, rank)
    if len({(len(shape), shape[:at], shape[at + 1 :]) for shape in shapes}) > 1:
        raise InvalidArgumentError(
            f"concat: shapes {[list(shape) for shape in shapes]} differ on an axis other than {at}"
        )
    joined = apply("concatenate", parts=[{"tensor": floats(x)} for x in arrays], axis=at - rank)
    return apply("to_indices", values=joined) if all(map(is_integer, arrays)) else joined


def stack(arrays: Sequence[Data], /, axis: int = 0) -> Value:
    """Joins arrays along a new axis.

    Args:
        arrays: At least one, all of one shape.
        axis: Where the new axis lies in the result.

    Returns:
        A lazy value.
    """
    shapes = [list(shape_of(floats(x))) for x in arrays]
    if not shapes or shapes.count(shapes[0]) < len(shapes):
        raise InvalidArgumentError(f"stack: needs arrays of one shape, and got {shapes}")
    return concat([expand_dims(x, axis) for x in arrays], axis)


def unstack(x: Data, /, axis: int = 0) -> tuple[Value, ...]:
    """Splits an array into its slices along an axis.

    Args:
        x: An array with at least one axis.
        axis: The axis to remove.

    Returns:
        A lazy value for each place on that axis.
    """
    shape = shape_of(x)
    at = count_axis("unstack", axis, len(shape))
    return tuple(_index_axes(x, len(shape), [at], i) for i in range(shape[at]))


def pad(
    x: Data,
    /,
    pad_width: int | Sequence[int] | Sequence[Sequence[int]],
    mode: Literal["constant", "edge", "reflect", "wrap"] = "constant",
    *,
    constant_values: float = 0,
) -> Value:
    """Adds elements before and after each axis, as NumPy's `pad` does.

    Args:
        x: An array of any shape.
        pad_width: A pair `(before, after)` for each axis, or one pair or one number for all.
        mode: What they are: a constant, the element at the edge, a mirror image without that
            element, or those of the other end.
        constant_values: The constant.

    Returns:
        A lazy value.
    """
    try:
        pairs = np.broadcast_to(pad_width, (rank_of(x), 2)).tolist()
    except ValueError:
        raise InvalidArgumentError(
            f"pad: {pad_width} is not a pair for each axis of shape {list(shape_of(x))}"
        ) from None
    widths = [{"before": before, "after": after} for before, after in pairs]
    return keeping_type(
        x, lambda y: apply("pad", values=y, widths=widths, mode=mode, constant=constant_values)
    )
