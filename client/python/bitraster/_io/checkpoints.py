"""A fit's checkpoint file, and what the client reads of its format (see docs/checkpoints.md)."""

from __future__ import annotations

import hashlib
import struct
from pathlib import Path

from bitraster._io.files import replacing
from bitraster.errors import InvalidArgumentError

_HEADER = struct.Struct("<8sIIQQ")  # It ends with the step.
_SIZE = struct.Struct("<Q")
_CRC_BYTES = 4


def checkpoint_to_resume(path: Path | None, resume: bool | bytes) -> bytes:
    """The checkpoint that `Renderer.optimize` starts from, or no bytes for a new fit."""
    if path is not None and not path.parent.is_dir():
        raise InvalidArgumentError(f"checkpoint: there is no folder {path.parent}")
    exists = path is not None and path.exists()
    if resume is False and exists:
        raise InvalidArgumentError(f"{path} exists: resume from it, or remove it to start again")
    if resume is True and path is None:
        raise InvalidArgumentError("resume=True needs the path of a checkpoint")
    if isinstance(resume, bool):
        if path is None or not exists:
            return b""
        resume = path.read_bytes()
    if not resume:
        raise InvalidArgumentError("the checkpoint is truncated: it is empty")
    return resume


def write_checkpoint(path: Path, checkpoint: bytes) -> None:
    """Replaces the file atomically. An OSError names it, and carries the bytes as `checkpoint`."""
    try:
        with replacing(path, mode=0o600) as partial:
            partial.write_bytes(checkpoint)
    except OSError as error:
        error.checkpoint = checkpoint  # type: ignore[attr-defined]
        raise


def step_of(checkpoint: bytes) -> int:
    """The step of a checkpoint that a server has made or accepted."""
    return int(_HEADER.unpack_from(checkpoint)[-1])


def problem_of(checkpoint: bytes) -> str:
    """A digest of the checkpoint's problem. The checkpoint must come from a server."""
    parts, offset = [], _HEADER.size
    while offset < len(checkpoint) - _CRC_BYTES:
        start = offset + _SIZE.size
        offset = start + _SIZE.unpack_from(checkpoint, offset)[0]
        parts.append(checkpoint[start:offset])
    entries = sorted(zip(parts[::2], parts[1::2], strict=True))
    digests = b"".join(name + value for name, value in entries if name.startswith(b"problem/"))
    return hashlib.sha256(digests).hexdigest()
