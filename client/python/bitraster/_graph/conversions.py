"""Gradients through arrays that the client has converted, such as a pose from OpenCV's R and t.

Such a result is an ordinary array, and requests normally hold it as one. Only a call that asks for
the gradient of one of its sources has the server compute it from them instead.
"""

from __future__ import annotations

import warnings
import weakref
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from bitraster._graph import tracing
from bitraster._graph.values import Data, Value, unlifted, walk
from bitraster.errors import InvalidArgumentError
from bitraster.tensors import Array


@dataclass(frozen=True)
class Conversion:
    """How an array was made.

    Attributes:
        maker: The function that made it, for messages.
        result: What users call it, for messages.
        sources: What it was made from, each with its argument's name.
        repeat: Makes the array again, from what the sources hold now.
        lazy: Makes the same as a lazy value, or is None if the server cannot.
    """

    maker: str
    result: str
    sources: Sequence[tuple[str, object]]
    repeat: Callable[[], Array] | None = None
    lazy: Callable[[], Data] | None = None


_VIEWS = "picked or stacked views"
_conversions: dict[int, Conversion] = {}  # By the id of the result, for as long as that lives.


def remember(result: Array, conversion: Conversion) -> None:
    if tracing.is_tracing():  # A compiled function has no `wrt`.
        return
    _conversions[id(result)] = conversion
    weakref.finalize(result, _conversions.pop, id(result))


def remember_views(result: Data, inputs: Sequence[Data]) -> None:
    """Notes that `result` holds views that were picked or stacked from `inputs`."""
    if tracing.is_tracing() or not isinstance(result, np.ndarray):
        return
    sources: list[tuple[str, object]] = [("array", x) for x in inputs]
    for earlier in filter(None, (_conversions.get(id(x)) for x in inputs)):
        sources += earlier.sources
    remember(result, Conversion(_VIEWS, "", sources))


def substitutes(
    values: Iterable[Data], wrt: Sequence[Data], batched: Sequence[Data] = ()
) -> dict[int, Data]:
    """What must replace arrays behind `values`, by their ids.

    Args:
        values: What the call computes.
        wrt: The arrays that are to get gradients.
        batched: Other arrays that the server must hold themselves, to take a mini-batch of them.
    """
    if not _conversions:
        return {}
    leaves = {id(data): data for _, data in walk(x for x in values if isinstance(x, Value))[1]}
    wanted = {id(unlifted(x)) for x in wrt if x is not None}
    absent = (wanted | {id(unlifted(x)) for x in batched}) - leaves.keys()
    replaced: dict[int, Data] = {}
    for key, leaf in leaves.items():
        if (conversion := _conversions.get(key)) is None:
            continue
        _refuse_lost_gradients(conversion, wanted, wanted & absent)
        if conversion.lazy is None or conversion.repeat is None:
            continue
        if any(id(source) in absent for _, source in conversion.sources):
            if not np.array_equal(conversion.repeat(), np.asarray(leaf)):
                raise InvalidArgumentError(
                    f"{conversion.result} no longer matches what {conversion.maker} made it from: "
                    "make the camera again after changing either"
                )
            replaced[key] = conversion.lazy()
        elif names := [name for name, source in conversion.sources if id(source) in wanted]:
            # The caller may mean the camera to stay where it is, as it does in a plain render.
            warnings.warn(
                f"the {names[0]} of {conversion.maker} is also used elsewhere, and gets only that "
                "gradient: for the camera's too, make its pose with br.extrinsics",
                stacklevel=4,
            )
    return replaced


def _refuse_lost_gradients(conversion: Conversion, wanted: set[int], absent: set[int]) -> None:
    """`absent` has the ids of those that are wanted and that no operator reads."""
    for name, source in conversion.sources:
        if conversion.maker == _VIEWS and id(source) in wanted:
            raise InvalidArgumentError(
                f"no gradient reaches an array through {_VIEWS}, which are copies: make "
                "the camera from br.array.asarray of it, or choose views with br.MiniBatch"
            )
        if conversion.lazy is None and id(source) in absent:
            raise InvalidArgumentError(
                f"the {name} of {conversion.maker} has no gradient: use {conversion.result}, "
                "which it became"
            )
        if isinstance(source, list | tuple) and any(id(row) in absent for row in source):
            raise InvalidArgumentError(
                f"the {name} of {conversion.maker} is one tensor: pass the whole "
                f"{type(source).__name__}, not its items"
            )
