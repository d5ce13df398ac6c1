"""Makes the nodes of array operators, and moves between floats and indices."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from bitraster._graph.values import Data, Lifted, Node, Value, holds_indices, shape_of, unlifted
from bitraster.errors import InvalidArgumentError
from bitraster.tensors import Resident

Axes: TypeAlias = int | Sequence[int]

_ARITHMETIC = ("add", "subtract", "multiply", "divide", "remainder", "floor", "ceil", "round")


def apply(kind: str, output: str = "output", /, **settings: object) -> Value:
    """An operator's output. Its shape is worked out now, so that a mistake is raised here."""
    value = Node(kind, **settings).output(output)
    _ = value.shape
    return value


def integers(given: Any, name: str) -> list[int]:
    """One integer or several, as a list."""
    items = given if isinstance(given, (Sequence, np.ndarray)) else [given]
    try:
        return [operator.index(item) for item in items]
    except TypeError:
        raise InvalidArgumentError(f"{name} must be whole numbers, not {given!r}") from None


def rank_of(x: Data) -> int:
    return len(shape_of(x))


def is_integer(x: Data) -> bool:
    """Whether it has a type of whole numbers. Lists have none, and uint8 stands for fractions."""
    if isinstance(x, Value):
        return holds_indices(x)
    dtype = str(getattr(x.array if isinstance(x, Resident) else x, "dtype", ""))
    return "int" in dtype and not dtype.endswith("uint8")


def holds_numbers(x: Data) -> bool:
    """Whether it is surely no mask: it is of integers, or comes straight from arithmetic."""
    function = x.node.settings.get("function") if isinstance(x, Value) else None
    return type(x) is int or is_integer(x) or function in _ARITHMETIC


def floats(x: Data) -> Data:
    """What an operator can read as floats. An array is converted as it is sent."""
    x = unlifted(x)
    if isinstance(x, tuple) and hasattr(x, "total"):
        raise InvalidArgumentError("a Loss holds two values: use its `total` or its `per_item`")
    if isinstance(x, (list, tuple)) and any(isinstance(item, Value) for item in x):
        raise InvalidArgumentError("a list of lazy values is not an array: use array.stack")
    return apply("to_floats", indices=x) if isinstance(x, Value) and holds_indices(x) else x


def indices(x: Data) -> Data:
    x = unlifted(x)
    if isinstance(x, Value) and not holds_indices(x):
        raise InvalidArgumentError(
            "indices must be integers, and arithmetic gives floats: use astype(x, int32) for "
            "positions, or where(mask, x, 0) for a mask"
        )
    if "bool" in str(getattr(x, "dtype", "")):
        raise InvalidArgumentError("indices must be integers: for a mask, use np.flatnonzero(mask)")
    return x


def keeping_type(x: Data, move: Callable[[Data], Value]) -> Value:
    """Moves elements around with an operator on floats, and gives integers back as integers."""
    moved = move(floats(x))
    return apply("to_indices", values=moved) if is_integer(x) else moved


def lift(x: Data, as_indices: bool) -> Value:
    copy = apply("reshape", values=x, kept_axes=rank_of(x))
    return Lifted.of(x, apply("to_indices", values=copy) if as_indices else copy)


def elementwise(function: str, *operands: Data) -> Value:
    return apply("elementwise", function=function, operands=[_operand(x) for x in operands])


def _operand(x: Data) -> dict[str, Any]:
    if isinstance(x, bool):
        raise InvalidArgumentError(
            f"an operand is a plain {x}, as == and != give for lazy values: use array.equal or "
            "array.not_equal, and write a constant as 1 or 0"
        )
    if isinstance(x, (int, float)):
        return {"constant": float(x) if isinstance(x, np.generic) else x}
    if x is None:
        raise InvalidArgumentError("an operand is None")
    return {"tensor": floats(x)}
