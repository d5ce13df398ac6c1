"""Writing a file so that it is never seen half written."""

from __future__ import annotations

import contextlib
import glob
import os
import secrets
from collections.abc import Iterator
from pathlib import Path

_PREFIX = ".partial-"
_TAG_DIGITS = 8


@contextlib.contextmanager
def replacing(path: Path, mode: int = 0o666) -> Iterator[Path]:
    """Gives a new file to write, with the suffix of `path`, which then takes the place of `path`.

    At every moment, `path` holds all of the old data or all of the new.

    Raises:
        OSError: With the cause, and with `path` as its file name.
    """
    partial = path.with_name(f"{_PREFIX}{secrets.token_hex(_TAG_DIGITS // 2)}.{path.name}")
    try:
        descriptor = os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
        try:
            with os.fdopen(descriptor, "wb"):
                yield partial
                os.fsync(descriptor)
            partial.replace(path)
        finally:
            with contextlib.suppress(OSError):
                partial.unlink()
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from None


def remove_partial_files(path: Path) -> None:
    """Removes the temporary files of processes that were killed within `replacing(path)`."""
    pattern = f"{_PREFIX}{'[0-9a-f]' * _TAG_DIGITS}.{glob.escape(path.name)}"
    with contextlib.suppress(OSError):
        for partial in path.parent.glob(pattern):
            partial.unlink()
