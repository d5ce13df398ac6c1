"""Functions of each element."""

from __future__ import annotations

import math
from collections.abc import Callable

from bitraster._graph.values import Data, Value
from bitraster.array._nodes import elementwise

_ONE_OPERAND = """{}

Args:
    x: An array of any shape.

Returns:
    A lazy value in its shape.
"""
_TWO_OPERANDS = """{}

Args:
    x1: An array or a number.
    x2: Another, which is broadcast with it.

Returns:
    A lazy value in the broadcast shape.
"""


def _unary(
    name: str, summary: str, formula: Callable[[Data], Value] | None = None
) -> Callable[[Data], Value]:
    """Without a `formula`, it is the server's function of that name."""

    def function(x: Data, /) -> Value:
        return elementwise(name, x) if formula is None else formula(x)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = _ONE_OPERAND.format(summary)
    return function


def _binary(
    name: str, summary: str, formula: Callable[[Data, Data], Value] | None = None
) -> Callable[[Data, Data], Value]:
    def function(x1: Data, x2: Data, /) -> Value:
        return elementwise(name, x1, x2) if formula is None else formula(x1, x2)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = _TWO_OPERANDS.format(summary)
    return function


minimum = _binary("minimum", "The lesser of two. In a tie, each gets half of the gradient.")
maximum = _binary("maximum", "The greater of two. In a tie, each gets half of the gradient.")

equal = _binary("equal", "1 where `x1` equals `x2`, and 0 elsewhere. `==` compares identity.")
not_equal = _binary("not_equal", "1 where `x1` differs from `x2`, and 0 elsewhere.")
less = _binary("less", "1 where `x1 < x2`, and 0 elsewhere.")
less_equal = _binary("less_equal", "1 where `x1 <= x2`, and 0 elsewhere.")
greater = _binary("greater", "1 where `x1 > x2`, and 0 elsewhere.")
greater_equal = _binary("greater_equal", "1 where `x1 >= x2`, and 0 elsewhere.")
logical_not = _unary(
    "logical_not", "`~x`: 1 where it is 0, and 0 elsewhere.", lambda x: equal(x, 0)
)
logical_and = _binary(
    "logical_and",
    "`x1 & x2`: 1 where neither is 0, and 0 elsewhere.",
    lambda x1, x2: minimum(not_equal(x1, 0), not_equal(x2, 0)),
)
logical_or = _binary(
    "logical_or",
    "`x1 | x2`: 0 where both are 0, and 1 elsewhere.",
    lambda x1, x2: maximum(not_equal(x1, 0), not_equal(x2, 0)),
)
logical_xor = _binary(
    "logical_xor",
    "`x1 ^ x2`: 1 where just one is 0, and 0 elsewhere.",
    lambda x1, x2: not_equal(equal(x1, 0), equal(x2, 0)),
)

sign = _unary("sign", "-1, 0 or 1. It has no gradient.")
floor = _unary("floor", "Rounds down. It has no gradient.")
ceil = _unary("ceil", "Rounds up. It has no gradient.")
round = _unary("round", "Rounds to the nearest, and a half to even. It has no gradient.")
trunc = _unary(
    "trunc",
    "Rounds toward zero. It has no gradient.",
    lambda x: where(less(x, 0), ceil(x), floor(x)),
)

add = _binary("add", "`x1 + x2`.")
subtract = _binary("subtract", "`x1 - x2`.")
multiply = _binary("multiply", "`x1 * x2`.")
divide = _binary("divide", "`x1 / x2`.")
remainder = _binary("remainder", "`x1 % x2`, which has the sign of `x2`.")
floor_divide = _binary(
    "floor_divide",
    "`x1 // x2`, the whole number that goes with `remainder`. It has no gradient.",
    lambda x1, x2: round(subtract(x1, remainder(x1, x2)) / x2),
)
pow = _binary("pow", "`x1 ** x2`. A negative base needs a whole exponent.")
positive = _unary("positive", "`+x`.", lambda x: elementwise("copy", x))
negative = _unary("negative", "`-x`.")
abs = _unary("abs", "The absolute value. Its gradient at 0 is 0.")
square = _unary("square", "`x * x`.", lambda x: multiply(x, x))
reciprocal = _unary("reciprocal", "`1 / x`.", lambda x: divide(1, x))
sqrt = _unary("sqrt", "The square root. Its gradient at 0 is infinite.")
stop_gradient = _unary("stop_gradient", "The same values, through which no gradient passes.")

exp = _unary("exp", "`e ** x`.")
expm1 = _unary("expm1", "`exp(x) - 1`, which stays accurate near 0.")
log = _unary("log", "The natural logarithm.")
log1p = _unary("log1p", "`log(1 + x)`, which stays accurate near 0.")
log2 = _unary("log2", "`log(x) / log(2)`.", lambda x: log(x) / math.log(2))
log10 = _unary("log10", "`log(x) / log(10)`.", lambda x: log(x) / math.log(10))
logaddexp = _binary(
    "logaddexp",
    "`log(exp(x1) + exp(x2))`, without overflow. `logaddexp(x, 0)` is the softplus.",
    lambda x1, x2: maximum(x1, x2) + log1p(exp(-abs(subtract(x1, x2)))),
)
tanh = _unary("tanh", "The hyperbolic tangent.")
sigmoid = _unary("sigmoid", "`1 / (1 + exp(-x))`.")
relu = _unary(
    "relu",
    "`maximum(x, 0)`, but with a gradient of 0 at 0.",
    lambda x: where(less_equal(x, 0), 0, x),
)

sin = _unary("sin", "The sine of radians.")
cos = _unary("cos", "The cosine of radians.")
tan = _unary("tan", "The tangent of radians.")
asin = _unary("asin", "The inverse sine, in radians.")
acos = _unary("acos", "The inverse cosine, in radians.")
atan = _unary("atan", "The inverse tangent, in radians.")
atan2 = _binary("atan2", "The angle of the point whose y is `x1` and whose x is `x2`, in radians.")


def where(condition: Data, x1: Data, x2: Data, /) -> Value:
    """Chooses each element from one of two arrays. All three are broadcast together.

    Both are computed everywhere, so neither may be NaN even where it is not chosen. Write
    `sqrt(maximum(x, 0))` and not `where(x > 0, sqrt(x), 0)`.

    Args:
        condition: Nonzero where `x1` is to be taken.
        x1: An array or a number.
        x2: What is taken elsewhere.

    Returns:
        A lazy value. Only the chosen side gets a gradient.
    """
    return elementwise("where", condition, x1, x2)


def clip(x: Data, /, min: Data | None = None, max: Data | None = None) -> Value:
    """Keeps elements between two bounds, with which they are broadcast.

    Args:
        x: An array of any shape.
        min: The lower bound. By default there is none.
        max: The upper bound, which wins if it is below `min`. By default there is none.

    Returns:
        A lazy value. The gradient goes to `x` between the bounds and on them, and to the bound
        beyond them.
    """
    low, high = -math.inf if min is None else min, math.inf if max is None else max
    return elementwise("clip", x, low, high)
