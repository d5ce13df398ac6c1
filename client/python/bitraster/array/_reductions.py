"""Functions that combine elements along axes."""

from __future__ import annotations

from typing import Protocol

from bitraster._graph.values import Data, Value
from bitraster.array._creation import ones_like
from bitraster.array._elementwise import not_equal, positive, sqrt, square, subtract
from bitraster.array._nodes import Axes, apply, floats, integers

_DOCSTRING = """{}

Args:
    x: An array of any shape.
    axis: One axis or several. By default, all.
    keepdims: Whether those axes stay, with size 1.

Returns:
    A lazy value with the other axes.
"""


class _Reduction(Protocol):
    def __call__(
        self, x: Data, /, axis: Axes | None = None, *, keepdims: bool = False
    ) -> Value: ...


def _reduce(reduction: str, x: Data, axis: Axes | None, keepdims: bool, output: str) -> Value:
    axes = [] if axis is None else integers(axis, "axis")
    if axis is not None and not axes:  # To the server, no axes are all axes.
        x, axes, keepdims = positive(x)[None], [0], False
    return apply(
        "reduce", output, values=floats(x), reduction=reduction, axes=axes, keep_axes=keepdims
    )


def _reduction(
    name: str, summary: str, reduction: str, output: str = "output", of_truth: bool = False
) -> _Reduction:
    def function(x: Data, /, axis: Axes | None = None, *, keepdims: bool = False) -> Value:
        result = _reduce(reduction, not_equal(x, 0) if of_truth else x, axis, keepdims, output)
        return result > 0 if of_truth else result

    function.__name__ = function.__qualname__ = name
    function.__doc__ = _DOCSTRING.format(summary)
    return function


sum = _reduction("sum", "Adds elements. Their order changes no bit.", "sum")
mean = _reduction("mean", "The sum over the number of elements, which must not be 0.", "mean")
prod = _reduction("prod", "Multiplies elements, in order.", "product")
min = _reduction("min", "The least element. Those that tie share the gradient evenly.", "min")
max = _reduction("max", "The greatest element. Those that tie share the gradient evenly.", "max")
argmin = _reduction("argmin", "The int32 position of the first least element.", "min", "positions")
argmax = _reduction("argmax", "The int32 position of the first greatest.", "max", "positions")
any = _reduction("any", "1 where some element is not 0, and 0 elsewhere.", "sum", of_truth=True)
all = _reduction("all", "1 where no element is 0, and 0 elsewhere.", "product", of_truth=True)


def var(
    x: Data, /, axis: Axes | None = None, *, correction: float = 0, keepdims: bool = False
) -> Value:
    """The variance.

    Args:
        x: An array of any shape.
        axis: One axis or several. By default, all.
        correction: What to take from the number of elements before dividing by it.
        keepdims: Whether those axes stay, with size 1.

    Returns:
        A lazy value with the other axes.
    """
    squares = square(subtract(x, mean(x, axis, keepdims=True)))
    if correction == 0:
        return mean(squares, axis, keepdims=keepdims)
    count = sum(ones_like(x), axis, keepdims=keepdims)
    return sum(squares, axis, keepdims=keepdims) / (count - correction)


def std(
    x: Data, /, axis: Axes | None = None, *, correction: float = 0, keepdims: bool = False
) -> Value:
    """The standard deviation, which is the root of `var`.

    Args:
        x: An array of any shape.
        axis: One axis or several. By default, all.
        correction: What to take from the number of elements before dividing by it.
        keepdims: Whether those axes stay, with size 1.

    Returns:
        A lazy value with the other axes.
    """
    return sqrt(var(x, axis, correction=correction, keepdims=keepdims))
