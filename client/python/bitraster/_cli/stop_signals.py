"""Ctrl-C, SIGTERM and SIGHUP, for a command that has work to save."""

from __future__ import annotations

import contextlib
import signal
import threading
import time
from collections.abc import Iterator
from typing import Any

from typing_extensions import Self

# One request to stop often arrives twice: a closing terminal and its shell each send SIGHUP,
# `timeout` signals its child and then its group, and systemd can follow SIGTERM with SIGHUP.
_GRACE_SECONDS = 1.0


@contextlib.contextmanager
def shielding_children_from_hangup() -> Iterator[None]:
    """Blocks SIGHUP for good in processes started in the block, and here until the block ends."""
    previous = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous)


class StopSignals:
    """A context in which each of the three signals raises KeyboardInterrupt.

    After `defer`, the first signal only sets `requested`. A second one raises, but no sooner than a
    second after the first, and not if the command has called `acknowledge` by then.
    """

    def __init__(self) -> None:
        self._number = 0
        self._grace_ends = 0.0
        self._is_deferring = False
        self._is_acknowledged = False
        self._timer: threading.Timer | None = None
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> Self:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            # nohup ignores SIGHUP on purpose. Scripts ignore SIGINT in any background job.
            if number == signal.SIGINT or signal.getsignal(number) != signal.SIG_IGN:
                self._previous[number] = signal.signal(number, self._handle)
        return self

    def __exit__(self, *exception: object) -> None:
        self.acknowledge()
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    @property
    def requested(self) -> bool:
        return self._number != 0

    @property
    def exit_status(self) -> int:
        """The status that a shell reports for a process that the first signal ended."""
        return 128 + self._number

    def defer(self) -> None:
        """Makes the first signal only set `requested`, which the command must then poll."""
        self._is_deferring = True

    def acknowledge(self) -> None:
        """Says that the command is stopping, so a repeated signal need not interrupt it."""
        self._is_acknowledged = True
        if self._timer is not None:
            self._timer.cancel()

    def _handle(self, number: int, _frame: object) -> None:
        now = time.monotonic()
        if not self.requested:
            self._number, self._grace_ends = number, now + _GRACE_SECONDS
            if not self._is_deferring:
                self._is_acknowledged = True
                raise KeyboardInterrupt
        elif now >= self._grace_ends:
            raise KeyboardInterrupt
        elif self._timer is None and not self._is_acknowledged:
            repeat = (threading.get_ident(), number)
            self._timer = threading.Timer(self._grace_ends - now, signal.pthread_kill, repeat)
            self._timer.start()
