"""The errors for a name that we lack, and for a tensor of the wrong shape."""

from __future__ import annotations

from collections.abc import Callable
from typing import NoReturn

from torch import Tensor

from bitraster.compat._install import not_in_kaolin


def missing(owner: str, name: str) -> AttributeError:
    """The error for an attribute that one of our modules or classes lacks."""
    return AttributeError(not_in_kaolin(f"{owner.removeprefix('bitraster.compat.')}.{name}"))


def report_missing(module: str) -> Callable[[str], NoReturn]:
    """Makes a module's `__getattr__`."""

    def raise_missing(name: str) -> NoReturn:
        raise missing(module, name)

    return raise_missing


def check_shape(name: str, tensor: Tensor, *axes: int | str) -> None:
    """Raises ValueError unless the tensor has these axes. A letter stands for any size."""
    fits = tensor.ndim == len(axes)
    for size, axis in zip(tensor.shape, axes, strict=False):
        fits = fits and (isinstance(axis, str) or size == axis)
    if not fits:
        expected = ", ".join(map(str, axes))
        raise ValueError(f"{name} has shape {list(tensor.shape)}; expected [{expected}]")
