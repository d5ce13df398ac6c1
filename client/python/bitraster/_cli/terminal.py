"""Keeps a command running when its terminal or output pipe is gone."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import Any, TextIO


class _TolerantStream:
    """Wraps a stream, and discards all text once a write has failed."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
            self._stream.flush()
        except OSError:
            # The text stays buffered, and Python exits with 120 if its last flush fails.
            null = os.open(os.devnull, os.O_WRONLY)
            os.dup2(null, self._stream.fileno())
            os.close(null)
        return len(text)

    def flush(self) -> None:
        self.write("")


@contextlib.contextmanager
def tolerating_lost_terminal() -> Iterator[None]:
    """Within it, writes to stdout and stderr succeed even if their terminal or pipe is gone."""
    previous = sys.stdout, sys.stderr
    with open(os.devnull, "w") as null:  # noqa: PTH123
        # A stream is None if the process started with it closed.
        sys.stdout, sys.stderr = (_TolerantStream(stream or null) for stream in previous)
        try:
            yield
        finally:
            sys.stdout, sys.stderr = previous
