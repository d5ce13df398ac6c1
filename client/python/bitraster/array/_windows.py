"""Convolution and pooling, on images whose channels come last."""

from __future__ import annotations

from bitraster._graph.values import Data, Value
from bitraster.array._nodes import Axes, apply, floats, integers
from bitraster.errors import InvalidArgumentError


def _pair(name: str, given: Axes) -> dict[str, int]:
    numbers = integers(given, name)
    if len(numbers) not in (1, 2):
        raise InvalidArgumentError(f"{name} must be one number, or two for the rows and columns")
    return {f"row_{name}": numbers[0], f"column_{name}": numbers[-1]}


def conv2d(
    image: Data,
    weights: Data,
    /,
    *,
    stride: Axes = 1,
    padding: Axes = 0,
    dilation: Axes = 1,
    groups: int = 1,
) -> Value:
    """Convolves images as PyTorch's `conv2d` does, so the weights are not mirrored.

    Each setting is one number, or a pair for the rows and the columns.

    Args:
        image: `[..., H, W, C]` images.
        weights: `[rows, columns, C / groups, O]` weights, at most 2 ** 20 in all. PyTorch's become
            these with `permute(2, 3, 1, 0)`.
        stride: The step from one place of the window to the next.
        padding: How many zeros to add on each side. For other borders, use `pad` first.
        dilation: The step from one weight's pixel to the next.
        groups: Splits C and O into this many separate convolutions.

    Returns:
        The lazy `[..., H', W', O]` images.

    Example:
        >>> box = np.ones((3, 3, 1, 3)) / 9
        >>> br.array.conv2d(np.ones((8, 8, 3)), box, padding=1, groups=3).shape
        (8, 8, 3)
    """
    return apply(
        "convolve",
        image=floats(image),
        weights=floats(weights),
        window=_pair("stride", stride) | _pair("padding", padding),
        groups=groups,
        **_pair("dilation", dilation),
    )


def _pool(pooling: str, image: Data, size: Axes, stride: Axes | None, padding: Axes) -> Value:
    rows, columns = _pair("size", size).values()
    window = _pair("stride", size if stride is None else stride) | _pair("padding", padding)
    return apply(
        "pool", image=floats(image), pooling=pooling, rows=rows, columns=columns, window=window
    )


def avg_pool2d(
    image: Data, size: Axes, /, *, stride: Axes | None = None, padding: Axes = 0
) -> Value:
    """Takes the mean of each window, for each channel.

    Args:
        image: `[..., H, W, C]` images.
        size: The window's side, or its rows and columns.
        stride: The step from one place of the window to the next. By default, its size.
        padding: How many zeros to add on each side, at most half of the size.

    Returns:
        The lazy `[..., H', W', C]` images.
    """
    return _pool("mean", image, size, stride, padding)


def max_pool2d(
    image: Data, size: Axes, /, *, stride: Axes | None = None, padding: Axes = 0
) -> Value:
    """Takes the maximum of each window, for each channel. The first in a tie gets the gradient.

    Args:
        image: `[..., H, W, C]` images.
        size: The window's side, or its rows and columns.
        stride: The step from one place of the window to the next. By default, its size.
        padding: How far the window may reach past each side, at most half of the size.

    Returns:
        The lazy `[..., H', W', C]` images.
    """
    return _pool("max", image, size, stride, padding)
