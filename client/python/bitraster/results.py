"""What calls return."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, Generic, TypeVar

from bitraster._graph.graph import Data
from bitraster._transport.forking import cached_property
from bitraster.errors import InvalidArgumentError
from bitraster.tensors import Array
from bitraster.v1.call_pb2 import Report

ArrayT = TypeVar("ArrayT")
Stats = dict[str, list[int]]
"""Counts by name, each with an entry for each view."""
Counts = Sequence[tuple[int, str, list[int]]]
"""The same for all operators, each with its index."""


def _mix(x: int) -> int:
    mask = (1 << 64) - 1
    x = (x + 0x9E3779B97F4A7C15) & mask
    x = ((x ^ (x >> 30)) * 0xBF58476D1CE4E5B9) & mask
    x = ((x ^ (x >> 27)) * 0x94D049BB133111EB) & mask
    return x ^ (x >> 31)


def combine_fingerprints(fingerprints: Iterable[str]) -> str:
    """What the server gives as the fingerprint of these tensors together."""
    whole = 0
    for fingerprint in fingerprints:
        whole = _mix(_mix(whole) ^ int(fingerprint, 16))
    return f"{whole:016x}"


@dataclass(frozen=True, eq=False)
class Entry:
    key: Data
    array: Array | None
    fingerprint: str


class Results:
    """Arrays, looked up by the very object that was asked for: `results[value]`."""

    _ABSENT = "it was not asked for"

    def __init__(self, entries: Iterable[Entry], report: Report) -> None:
        self._entries = {id(entry.key): entry for entry in entries}
        self.report = report
        """The numerics version, the device, its time and its memory, and any profile."""

    @property
    def fingerprint(self) -> str:
        """Of all the arrays, in order."""
        return combine_fingerprints(entry.fingerprint for entry in self._entries.values())

    def fingerprint_of(self, key: Data) -> str:
        return self._entry(key).fingerprint

    def __contains__(self, key: Data) -> bool:
        return id(key) in self._entries

    def __getitem__(self, key: Data) -> Array:
        array = self._entry(key).array
        if array is None:
            raise InvalidArgumentError("only its fingerprint was asked for")
        return array

    def entries(self, keys: Iterable[Data]) -> list[Entry]:
        """Those of `keys` that there are."""
        return [self._entry(key) for key in keys if key in self]

    def _entry(self, key: Data) -> Entry:
        if key not in self:
            raise InvalidArgumentError(
                f"there is no result for this {type(key).__name__}: {self._ABSENT}"
            )
        return self._entries[id(key)]


class Gradients(Results):
    """Gradients, looked up by the tensor that each belongs to: `gradients[camera.pose]`."""

    _ABSENT = "it was not in `wrt`, or no output with an upstream gradient depends on it"

    def __init__(self, entries: Iterable[Entry], outputs: Results) -> None:
        super().__init__(entries, outputs.report)
        self.outputs = outputs
        """Any values that were asked for in the same call."""


class SceneGradients(Gradients):
    """Gradients that also go by the names of one scene's fields: `gradients.vertices`."""

    def __init__(
        self, entries: Iterable[Entry], outputs: Results, fields: Mapping[str, Any]
    ) -> None:
        super().__init__(entries, outputs)
        self._fields = fields

    @property
    def textures(self) -> list[Array]:
        return [self[texels] for texels in self._fields.get("textures", ())]

    def __getattr__(self, name: str) -> Array:
        fields = vars(self).get("_fields", {})
        if name not in fields:
            raise AttributeError(f"the scene has no {name}; it has {', '.join(fields)}")
        return self[fields[name]]


class Frame(Generic[ArrayT]):
    """Rendered images, [B, H, W, ...], as attributes named as their outputs are."""

    def __init__(
        self,
        images: Mapping[str, ArrayT],
        usage: Sequence[ArrayT],
        stats: Stats,
        read_results: Callable[[], Results],
    ) -> None:
        self.images = images
        self.usage = usage
        self.stats = stats
        """Covered pixels, and why things were not drawn."""
        self._read_results = read_results

    @cached_property
    def _results(self) -> Results:
        return self._read_results()

    @property
    def fingerprint(self) -> str:
        return self._results.fingerprint

    @property
    def report(self) -> Report:
        return self._results.report

    def __getstate__(self) -> dict[str, Any]:
        summary = SimpleNamespace(fingerprint=self.fingerprint, report=self.report)
        return {
            "images": self.images,
            "usage": self.usage,
            "stats": self.stats,
            "_results": summary,
        }

    def __getattr__(self, name: str) -> ArrayT:
        images: Mapping[str, ArrayT] = vars(self).get("images", {})
        if name not in images:
            raise AttributeError(
                f"this frame holds {', '.join(images)}; ask for {name!r} with outputs="
            )
        return images[name]
