"""Python's operators on lazy values. Each calls the function of `bitraster.array` for it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bitraster._graph.values import Data, Value


def _array() -> Any:
    from bitraster import array  # It is built on Value.

    return array


def _unary(name: str) -> Callable[[Any], Value]:
    return lambda self: getattr(_array(), name)(self)


def _binary(name: str) -> Callable[[Any, Data], Value]:
    return lambda self, other: getattr(_array(), name)(self, other)


def _reflected(name: str) -> Callable[[Any, Data], Value]:
    return lambda self, other: getattr(_array(), name)(other, self)


def _logical(name: str) -> Callable[..., Value]:
    """NumPy would work on the bits of integers, so only what may be a mask is taken."""

    def operator(*operands: Data) -> Value:
        from bitraster.array._nodes import holds_numbers

        if any(map(holds_numbers, operands)):
            raise TypeError(
                f"& | ^ and ~ are for masks, and do not work on bits: compare first, or use {name}"
            )
        return getattr(_array(), name)(*operands)  # type: ignore[no-any-return]

    return operator


class Arithmetic:
    """The part of `Value` that makes it an array. `==` stays identity, since values are keys."""

    if TYPE_CHECKING:

        @property
        def shape(self) -> tuple[int, ...]: ...

    __array_ufunc__ = None  # Makes `array * value` call `__rmul__`.

    __pos__, __neg__ = _unary("positive"), _unary("negative")
    __abs__, __invert__ = _unary("abs"), _logical("logical_not")
    __add__, __radd__ = _binary("add"), _reflected("add")
    __sub__, __rsub__ = _binary("subtract"), _reflected("subtract")
    __mul__, __rmul__ = _binary("multiply"), _reflected("multiply")
    __truediv__, __rtruediv__ = _binary("divide"), _reflected("divide")
    __floordiv__, __rfloordiv__ = _binary("floor_divide"), _reflected("floor_divide")
    __mod__, __rmod__ = _binary("remainder"), _reflected("remainder")
    __pow__, __rpow__ = _binary("pow"), _reflected("pow")
    __matmul__, __rmatmul__ = _binary("matmul"), _reflected("matmul")
    __and__ = __rand__ = _logical("logical_and")
    __or__ = __ror__ = _logical("logical_or")
    __xor__ = __rxor__ = _logical("logical_xor")
    __lt__, __le__ = _binary("less"), _binary("less_equal")
    __gt__, __ge__ = _binary("greater"), _binary("greater_equal")

    def __array_function__(self, function: Any, types: object, args: Any, kwargs: Any) -> Any:
        """Without this, NumPy would take the value for one number, and give a wrong answer."""
        name = function.__name__
        if name in ("shape", "ndim"):
            return getattr(self, name)
        raise TypeError(
            f"NumPy's {name} cannot take a lazy value: use bitraster.array, or evaluate it first"
        )

    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
        return _array()

    def __getitem__(self, key: Any) -> Value:
        """Indexes it as NumPy would.

        Args:
            key: Integers, slices, `None`, `...`, and arrays of indices that stand side by side,
                which may be lazy. A mask of booleans must be an array, since it decides the shape.

        Returns:
            The lazy result.
        """
        from bitraster.array._indexing import index

        return index(self, key)  # type: ignore[arg-type]

    def __iter__(self) -> Iterator[Value]:
        """Goes along the first axis.

        Returns:
            The lazy rows.
        """
        if not self.shape:
            raise TypeError("a value without axes has no rows")
        return (self[i] for i in range(self.shape[0]))

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def T(self) -> Value:
        """The transpose of a value with two axes."""
        return _array().permute_dims(self, (1, 0))  # type: ignore[no-any-return]

    @property
    def mT(self) -> Value:
        """The value with its last two axes swapped."""
        return _array().matrix_transpose(self)  # type: ignore[no-any-return]

    def reshape(self, *shape: int | Sequence[int]) -> Value:
        """Does what `array.reshape` does.

        Args:
            *shape: The new sizes, or one tuple of them.

        Returns:
            The lazy result.
        """
        return _array().reshape(self, shape[0] if len(shape) == 1 else shape)  # type: ignore[no-any-return]

    def sum(self, axis: int | Sequence[int] | None = None, *, keepdims: bool = False) -> Value:
        """Does what `array.sum` does.

        Args:
            axis: The axes to add along. By default, all.
            keepdims: Whether they stay, with size 1.

        Returns:
            The lazy sums.
        """
        return _array().sum(self, axis=axis, keepdims=keepdims)  # type: ignore[no-any-return]

    def mean(self, axis: int | Sequence[int] | None = None, *, keepdims: bool = False) -> Value:
        """Does what `array.mean` does.

        Args:
            axis: The axes to average along. By default, all.
            keepdims: Whether they stay, with size 1.

        Returns:
            The lazy means.
        """
        return _array().mean(self, axis=axis, keepdims=keepdims)  # type: ignore[no-any-return]
