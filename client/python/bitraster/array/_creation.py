"""Lazy arrays from ordinary ones, from a number, or from a seed."""

from __future__ import annotations

import numpy as np
from numpy.typing import DTypeLike

from bitraster._graph.values import Data, Lifted, Value, holds_indices
from bitraster.array._elementwise import positive, stop_gradient, where
from bitraster.array._nodes import Axes, apply, floats, integers, is_integer, lift
from bitraster.errors import InvalidArgumentError


def _names_integers(dtype: DTypeLike) -> bool:
    if np.dtype(dtype) not in (np.float32, np.int32):
        raise InvalidArgumentError(f"dtype {np.dtype(dtype)} is neither float32 nor int32")
    return np.dtype(dtype) == np.int32


def asarray(obj: Data, /, *, dtype: DTypeLike | None = None) -> Value:
    """Lifts an array, so that operators such as `*` and indexing give lazy values.

    The array keeps its identity. Either it or the result may be a parameter, be listed in `wrt` or
    in a `MiniBatch`, or look a gradient up. It is not copied, so a call reads what it then holds.

    Args:
        obj: An array, a list, a number, a PyTorch tensor or a `Resident`. A lazy value is returned
            as it is.
        dtype: `float32` or `int32`. By default, only an array of integers is int32.

    Returns:
        A lazy value of the same shape.

    Example:
        >>> x = np.array([1.0, 2.0])
        >>> loss = br.array.sum(br.array.asarray(x) ** 2)
        >>> print(renderer.gradients({loss: None}, [x])[x])
        [2. 4.]
    """
    if isinstance(obj, Value):
        return obj if dtype is None else astype(obj, dtype)
    return lift(floats(obj), is_integer(obj) if dtype is None else _names_integers(dtype))


def astype(x: Data, dtype: DTypeLike, /) -> Value:
    """Converts between floats and indices, which must lie within 2 ** 24 of zero.

    Args:
        x: An array of any shape.
        dtype: `float32`, or `int32`, which rounds toward zero and has no gradient.

    Returns:
        A lazy value of that type.
    """
    value = asarray(x)
    if _names_integers(dtype):
        return value if holds_indices(value) else apply("to_indices", values=value)
    converted = floats(value)
    if isinstance(value, Lifted) and holds_indices(value):
        return positive(converted)
    return converted if isinstance(converted, Value) else value


def full(shape: Axes, fill_value: float) -> Value:
    """Makes a constant array, without sending its elements. It cannot be a parameter.

    Args:
        shape: The size of each axis.
        fill_value: The value of every element.

    Returns:
        A lazy value.
    """
    return apply("broadcast", values=positive(fill_value), shape=integers(shape, "shape"))


def zeros(shape: Axes) -> Value:
    """Does what `full` does, with zeros. For a parameter, use NumPy's `zeros`.

    Args:
        shape: The size of each axis.

    Returns:
        A lazy value.
    """
    return full(shape, 0)


def ones(shape: Axes) -> Value:
    """Does what `full` does, with ones.

    Args:
        shape: The size of each axis.

    Returns:
        A lazy value.
    """
    return full(shape, 1)


def full_like(x: Data, /, fill_value: float) -> Value:
    """Makes a constant array in the shape of another, which follows it through mini-batches.

    Args:
        x: The array whose shape to take.
        fill_value: The value of every element.

    Returns:
        A lazy value.
    """
    return where(1, fill_value, stop_gradient(x))


def zeros_like(x: Data, /) -> Value:
    """Does what `full_like` does, with zeros.

    Args:
        x: The array whose shape to take.

    Returns:
        A lazy value.
    """
    return full_like(x, 0)


def ones_like(x: Data, /) -> Value:
    """Does what `full_like` does, with ones.

    Args:
        x: The array whose shape to take.

    Returns:
        A lazy value.
    """
    return full_like(x, 1)


def _noise(distribution: str, shape: Axes | Value, seed: int, fixed: bool) -> Value:
    size = (
        {"like": floats(shape)} if isinstance(shape, Value) else {"shape": integers(shape, "shape")}
    )
    return apply("noise", distribution=distribution, seed=seed, is_fixed=fixed, **size)


def uniform(shape: Axes | Value, *, seed: int, fixed: bool = False) -> Value:
    """Draws numbers evenly from [0, 1), anew in each step of a fit.

    Args:
        shape: The size of each axis, or a lazy value whose shape to follow, as a mini-batch needs.
        seed: Chooses the numbers, together with the fit's step. Give each draw its own.
        fixed: Whether every step gets the numbers of the first.

    Returns:
        A lazy value, which has the same bits on every device.
    """
    return _noise("uniform", shape, seed, fixed)


def normal(shape: Axes | Value, *, seed: int, fixed: bool = False) -> Value:
    """Draws numbers of mean 0 and variance 1, anew in each step of a fit.

    Args:
        shape: The size of each axis, or a lazy value whose shape to follow, as a mini-batch needs.
        seed: Chooses the numbers, together with the fit's step. Give each draw its own.
        fixed: Whether every step gets the numbers of the first.

    Returns:
        A lazy value, which has the same bits on every device. No element is beyond 6.7.
    """
    return _noise("normal", shape, seed, fixed)
