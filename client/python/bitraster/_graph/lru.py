"""A cache that evicts its least recently used entry."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Generic, TypeVar

T = TypeVar("T")


@dataclass(slots=True)
class _Slot(Generic[T]):
    value: T | None = None


class LruCache(Generic[T]):
    """Holds at most `capacity` keys. Looking a key up uses it, and takes a place even on a miss.

    `functools.lru_cache` keeps the slots, since it is thread-safe and has no lock that a fork could
    leave held. It cannot wrap the cached functions themselves, because it would keep their
    arguments alive, and those hold the caller's arrays.
    """

    def __init__(self, capacity: int) -> None:
        make_slot: Callable[[Hashable], _Slot[T]] = lambda key: _Slot()  # noqa: E731
        self._slot = functools.lru_cache(capacity)(make_slot)

    def __len__(self) -> int:
        return self._slot.cache_info().currsize

    def get(self, key: Hashable) -> T | None:
        return self._slot(key).value

    def put(self, key: Hashable, value: T) -> None:
        self._slot(key).value = value

    def discard(self, key: Hashable) -> None:
        self._slot(key).value = None

    def clear(self) -> None:
        self._slot.cache_clear()
