"""What a forked process may do with its parent's objects.

gRPC and the engine run threads. A child has none of those, but it has their locks as they were at
the fork, and it shares gRPC's sockets with its parent. So a child never enters a library that its
parent has used, not even to destroy an object. It reaches that library through relay.py.
"""

from __future__ import annotations

import ctypes
import enum
import os
import weakref
from collections.abc import Callable
from typing import Any, Generic, TypeVar, cast

from bitraster.errors import UnavailableError

T = TypeVar("T")


class Library(enum.Enum):
    GRPC = enum.auto()
    ENGINE = enum.auto()


_depth = 0  # How many forks lie between this process and the one that imported this module.
_used: set[Library] = set()
_inherited: frozenset[Library] = frozenset()
_owners: weakref.WeakSet[object] = weakref.WeakSet()


def depth() -> int:
    """How many forks led to this process. An object made at another depth is inherited."""
    return _depth


def note_use(library: Library) -> None:
    """Records that this process uses `library`. Call it before entering the library."""
    _used.add(library)


def is_inherited(library: Library) -> bool:
    """Whether an ancestor used `library` before forking, so that this process must not."""
    return bool(_inherited) and library in _inherited  # Hashing an enum is slow.


def never_destroy_in_a_child(owner: object) -> None:
    """Leaks an owner of a library's handles in forked children, which must also not change it."""
    _owners.add(owner)


def inherited_error(what: str) -> UnavailableError:
    return UnavailableError(
        f"{what} belongs to the process that this one was forked from: make it again here, or "
        'start workers without forking, as with a DataLoader\'s multiprocessing_context="spawn"'
    )


class PerProcess(Generic[T]):
    """A value that each process makes for itself, when it first needs it."""

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        self._by_depth: dict[int, T] = {}

    def get(self) -> T:
        # A fork could leave a lock held, so there is none. If two threads race, the first wins.
        if _depth not in self._by_depth:
            self._by_depth.setdefault(_depth, self._make())
        return self._by_depth[_depth]

    def peek(self) -> T | None:
        """This process's value, if it has been made."""
        return self._by_depth.get(_depth)


class cached_property(Generic[T]):
    """Like that of functools, without the lock of Python 3.11, which a fork can leave held."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute
        self.__doc__ = compute.__doc__

    def __get__(self, instance: object, owner: type | None = None) -> T:
        if instance is None:
            return cast(T, self)
        value = vars(instance)[self._compute.__name__] = self._compute(instance)
        return value


def _after_fork_in_child() -> None:
    global _depth, _inherited
    _depth += 1
    _inherited = frozenset(_used)
    # Leak the owners. A global would not do, since the interpreter clears those as it exits.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(list(_owners)))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork_in_child)
