"""The shapes of the operators of arrays.proto, which follow NumPy's rules."""

from __future__ import annotations

import math
from collections.abc import Callable

from bitraster._graph.shape_patterns import Inference, Shape
from bitraster.errors import InvalidArgumentError

_MAX_RANK = 8
_SSIM_WINDOW = 11


def broadcast(name: str, *shapes: Shape) -> Shape:
    """The shape that all of them broadcast to. An error calls the operator `name`."""
    result: Shape = ()
    for shape in shapes:
        rank = max(len(result), len(shape))
        padded = [(1,) * (rank - len(x)) + x for x in (result, shape)]
        if any(a != b and 1 not in (a, b) for a, b in zip(*padded, strict=True)):
            raise InvalidArgumentError(
                f"{name}: cannot broadcast {list(result)} with {list(shape)}"
            )
        result = tuple(b if a == 1 else a for a, b in zip(*padded, strict=True))
    return result


def count_axis(name: str, axis: int, rank: int) -> int:
    """Counts from 0 an axis that may be counted from the end."""
    if not -rank <= axis < rank:
        raise InvalidArgumentError(f"{name}: there is no axis {axis} among {rank}")
    return axis % rank


def _require(op: Inference, condition: bool, problem: str) -> None:
    if not condition:
        raise InvalidArgumentError(f"{op.output.kind}: {problem}")


def _elementwise(op: Inference) -> Shape:
    return broadcast(op.setting("function", "copy"), *(shape for _, shape in op.inputs.values()))


def _reduce(op: Inference) -> Shape:
    _, shape = op.match("values")
    name = op.setting("reduction", "sum")
    axes = [count_axis(name, axis, len(shape)) for axis in op.numbers("axes")]
    _require(op, len({*axes}) == len(axes), f"an axis is listed twice in {axes}")
    axes = axes or list(range(len(shape)))
    if name not in ("sum", "product") and any(shape[axis] == 0 for axis in axes):
        raise InvalidArgumentError(f"{name}: axes {axes} of shape {list(shape)} hold no elements")
    if op.setting("keep_axes"):
        return tuple(1 if axis in axes else size for axis, size in enumerate(shape))
    return tuple(size for axis, size in enumerate(shape) if axis not in axes)


def _matmul(op: Inference) -> Shape:
    (_, a), (_, b) = op.match("a"), op.match("b")
    fits = bool(a and b) and a[-1] == b[-min(len(b), 2)]
    _require(op, fits, f"cannot multiply {list(a)} by {list(b)}")
    return *broadcast("matmul", a[:-2], b[:-2]), *a[-2:-1], *b[1:][-1:]


def _reshape(op: Inference) -> Shape:
    _, shape = op.match("values")
    kept, sizes = op.setting("kept_axes", 0), op.numbers("shape")
    count, known = math.prod(shape[kept:]), math.prod(size for size in sizes if size != -1)
    problem = f"cannot reshape {list(shape[kept:])} to {sizes}"
    if sizes.count(-1) == 1 and known > 0:
        sizes[sizes.index(-1)] = count // known
    fits = kept <= len(shape) and min(sizes, default=0) >= 0 and math.prod(sizes) == count
    _require(op, fits, problem)
    return *shape[:kept], *sizes


def _transpose(op: Inference) -> Shape:
    _, shape = op.match("values")
    axes = [count_axis("transpose", axis, len(shape)) for axis in op.numbers("axes")]
    is_permutation = sorted(axes) == list(range(len(shape)))
    _require(op, is_permutation, f"{axes} must list each axis of shape {list(shape)} once")
    return tuple(shape[axis] for axis in axes)


def _slice(op: Inference) -> Shape:
    _, shape = op.match("values")
    result, axis = [], 0
    for i in range(op.length("axes")):
        start, stop, step, index, is_new = (
            op.setting(f"axes[{i}].{name}") for name in ("start", "stop", "step", "index", "is_new")
        )
        if is_new:
            result.append(1)
            continue
        _require(op, axis < len(shape), f"there are too many indices for shape {list(shape)}")
        _require(op, step != 0, "a step is 0")
        if index is None:
            result.append(len(range(shape[axis])[start:stop:step]))
        else:
            problem = f"index {index} is outside axis {axis} of shape {list(shape)}"
            _require(op, -shape[axis] <= index < shape[axis], problem)
        axis += 1
    return *result, *shape[axis:]


def _broadcast(op: Inference) -> Shape:
    _, shape = op.match("values")
    sizes = op.numbers("shape")
    for k in range(1, min(len(shape), len(sizes)) + 1):
        sizes[-k] = shape[-k] if sizes[-k] == -1 else sizes[-k]
    fits = min(sizes, default=0) >= 0 and broadcast("broadcast", shape, (*sizes,)) == (*sizes,)
    _require(op, fits, f"cannot broadcast {list(shape)} to {sizes}")
    return tuple(sizes)


def _pad(op: Inference) -> Shape:
    _, shape = op.match("values")
    _require(op, op.length("widths") <= len(shape), f"too many widths for shape {list(shape)}")
    padded = tuple(
        size + op.setting(f"widths[{axis}].before", 0) + op.setting(f"widths[{axis}].after", 0)
        for axis, size in enumerate(shape)
    )
    fills_nothing = any(size == 0 < wider for size, wider in zip(shape, padded, strict=True))
    is_constant = op.setting("mode", "constant") == "constant"
    _require(op, is_constant or not fills_nothing, "only a constant can pad an empty axis")
    return padded


def _picked(op: Inference, shape: Shape) -> Shape:
    _, indices = op.match("indices")
    axis = count_axis(op.output.kind, op.setting("axis", 0), len(shape))
    if not op.setting("along_axis"):
        return *shape[:axis], *indices, *shape[axis + 1 :]
    problem = f"indices of shape {list(indices)} need as many axes as values of {list(shape)}"
    _require(op, len(indices) == len(shape), problem)
    return broadcast(op.output.kind, (*shape[:axis], 1, *shape[axis + 1 :]), indices)


def _take(op: Inference) -> Shape:
    return _picked(op, op.match("values")[1])


def _scatter_add(op: Inference) -> Shape:
    (_, shape), (_, updates) = op.match("values"), op.match("updates")
    picked = _picked(op, shape)
    fits = broadcast("scatter_add", picked, updates) == picked
    _require(op, fits, f"cannot broadcast updates of shape {list(updates)} to {list(picked)}")
    return shape


def _places(op: Inference, image: Shape, taps: Shape) -> Shape:
    """The output of a sliding window, without its channels."""
    places = []
    for name, size, count in zip(("row", "column"), image[-3:-1], taps, strict=True):
        stride, dilation = op.setting(f"window.{name}_stride", 1), op.setting(f"{name}_dilation", 1)
        _require(
            op, min(count, stride, dilation) > 0, "sizes, strides and dilations must be positive"
        )
        span, padded = (
            (count - 1) * dilation + 1,
            size + 2 * op.setting(f"window.{name}_padding", 0),
        )
        problem = f"the window spans {span} {name}s, but the padded image has {padded}"
        _require(op, span <= padded, problem)
        places.append((padded - span) // stride + 1)
    return *image[:-3], *places


def _convolve(op: Inference) -> Shape:
    (_, image), (_, weights) = op.match("image"), op.match("weights")
    groups = op.setting("groups", 1)
    _require(
        op,
        groups > 0 and weights[2] * groups == image[-1] and weights[3] % groups == 0,
        f"weights of shape {list(weights)} do not fit an image of shape {list(image)}: expected "
        f"[rows, columns, C / groups, O] and [..., H, W, C], with groups = {groups}",
    )
    return *_places(op, image, weights[:2]), weights[3]


def _pool(op: Inference) -> Shape:
    _, image = op.match("image")
    taps = op.setting("rows", 0), op.setting("columns", 0)
    for name, count in zip(("row", "column"), taps, strict=True):
        is_within = 2 * op.setting(f"window.{name}_padding", 0) <= count
        _require(op, is_within, "the padding must be at most half of the window")
    return *_places(op, image, taps), image[-1]


def _noise(op: Inference) -> Shape:
    return op.match("like")[1] if "like" in op.inputs else tuple(op.numbers("shape"))


def _ssim(op: Inference) -> Shape:
    *items, height, width, channels = op.result("*A,H,W,C")
    least = 1 if op.setting("pad") else _SSIM_WINDOW
    problem = f"images of {height} by {width} pixels are smaller than its window of {least}"
    _require(op, min(height, width) >= least, problem)
    return *items, height - least + 1, width - least + 1, channels


def _within_rank(rule: Callable[[Inference], Shape]) -> Callable[[Inference], Shape]:
    def checked(op: Inference) -> Shape:
        shape = rule(op)
        _require(op, len(shape) <= _MAX_RANK, f"shape {list(shape)} has over {_MAX_RANK} axes")
        return shape

    return checked


ARRAY_RULES = {
    rule.__name__.removeprefix("_"): _within_rank(rule)
    for rule in (
        _elementwise,
        _reduce,
        _matmul,
        _reshape,
        _transpose,
        _slice,
        _broadcast,
        _pad,
        _take,
        _scatter_add,
        _convolve,
        _pool,
        _noise,
        _ssim,
    )
}
