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

from bitraster._graph.values import Data, Value, walk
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


_conversions: dict[int, Conversion] = {}  # By the id of the result, for as long as that lives.


def remember(result: Array, conversion: Conversion) -> None:
    _conversions[id(result)] = conversion
    weakref.finalize(result, _conversions.pop, id(result))


def remember_views(result: Data | None, inputs: Iterable[Data | None]) -> None:
    """Notes that `result` holds views that were picked or stacked from `inputs`."""
    if not isinstance(result, np.ndarray) or id(result) in _conversions:
        return
    if earlier := [_conversions[id(x)] for x in inputs if id(x) in _conversions]:
        sources = [source for conversion in earlier for source in conversion.sources]
        remember(result, Conversion("picked or stacked views", earlier[0].result, sources))


def substitutes(values: Iterable[Data], wrt: Sequence[Data]) -> dict[int, Data]:
    """What must replace arrays behind `values`, by their ids, for `wrt` to get gradients."""
    if not _conversions:
        return {}
    leaves = {id(data): data for _, data in walk(x for x in values if isinstance(x, Value))[1]}
    wanted = {id(x) for x in wrt if x is not None}
    replaced: dict[int, Data] = {}
    for key, leaf in leaves.items():
        if (conversion := _conversions.get(key)) is None:
            continue
        for name, source in conversion.sources:
            if id(source) not in wanted:
                continue
            if id(source) not in leaves:
                replaced[key] = _make_lazy(conversion, name, leaf)
            elif conversion.lazy is not None:
                # The caller may mean the camera to stay where it is, as it does in a plain render.
                warnings.warn(
                    f"the {name} of {conversion.maker} is also used elsewhere, and gets only that "
                    "gradient: for the camera's too, make its pose with br.extrinsics",
                    stacklevel=4,
                )
    return replaced


def _make_lazy(conversion: Conversion, name: str, result: Data) -> Data:
    if conversion.lazy is None or conversion.repeat is None:
        raise InvalidArgumentError(
            f"the {name} of {conversion.maker} has no gradient: use {conversion.result}, "
            "which it became"
        )
    if not np.array_equal(conversion.repeat(), np.asarray(result)):
        raise InvalidArgumentError(
            f"{conversion.result} no longer matches what {conversion.maker} made it from: "
            "make the camera again after changing either"
        )
    return conversion.lazy()
