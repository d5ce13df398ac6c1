"""Products and lengths of vectors and matrices."""

from __future__ import annotations

from bitraster._graph.values import Data, Value, shape_of
from bitraster.array._elementwise import multiply, sqrt, square
from bitraster.array._indexing import take
from bitraster.array._nodes import Axes, apply, floats
from bitraster.array._reductions import sum as _sum
from bitraster.errors import InvalidArgumentError


def matmul(x1: Data, x2: Data, /) -> Value:
    """Multiplies matrices, as `x1 @ x2` does. Their leading axes are broadcast together.

    An element of the result depends only on its own row and column, and not on the batch around it.

    Args:
        x1: `[..., M, K]` matrices, or a `[K]` row.
        x2: `[..., K, N]` matrices, or a `[K]` column.

    Returns:
        The lazy `[..., M, N]` products, without M or N for a vector.
    """
    return apply("matmul", a=floats(x1), b=floats(x2))


def _check_vectors(name: str, x1: Data, x2: Data, axis: int, size: int | None = None) -> None:
    shapes = [list(shape_of(x)) for x in (x1, x2)]
    sizes = {shape[axis] if -len(shape) <= axis < 0 else -1 for shape in shapes}
    if len(sizes) > 1 or -1 in sizes or size not in (None, *sizes):
        raise InvalidArgumentError(
            f"{name}: shapes {shapes} need {size or 'one size'} on axis {axis}, from the end"
        )


def vecdot(x1: Data, x2: Data, /, axis: int = -1) -> Value:
    """Takes the dot products of vectors. The other axes are broadcast together.

    Args:
        x1: Vectors.
        x2: Vectors of the same length.
        axis: The axis that they lie along, counted from the end.

    Returns:
        A lazy value without that axis.
    """
    _check_vectors("vecdot", x1, x2, axis)
    return _sum(multiply(x1, x2), axis)


def cross(x1: Data, x2: Data, /, axis: int = -1) -> Value:
    """Takes the cross products of vectors. The other axes are broadcast together.

    Args:
        x1: Vectors of three elements.
        x2: Likewise.
        axis: The axis that they lie along, counted from the end.

    Returns:
        A lazy value in the broadcast shape.
    """
    _check_vectors("cross", x1, x2, axis, 3)
    following = [1, 2, 0]
    rolled = multiply(x1, take(x2, following, axis)) - take(x1, following, axis) * x2
    return take(rolled, following, axis)


def vector_norm(x: Data, /, axis: Axes | None = None, *, keepdims: bool = False) -> Value:
    """Measures Euclidean lengths. The gradient at a zero vector is 0.

    Args:
        x: An array of any shape.
        axis: The axes that each vector lies along. By default, all.
        keepdims: Whether those axes stay, with size 1.

    Returns:
        A lazy value with the other axes.
    """
    return sqrt(_sum(square(x), axis, keepdims=keepdims))
