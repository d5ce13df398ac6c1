"""The losses and frames that `bitraster fit` keeps beside its checkpoint."""

from __future__ import annotations

import math
import zipfile
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from bitraster.tensors import Array

_MAX_FRAMES = 64
_HEADER_BYTES = 1 << 16


@dataclass
class History:
    """What the plot and the GIF show, by step."""

    problem: str
    """A digest, which tells this fit's file from another's."""
    losses: dict[int, Array] = field(default_factory=dict)
    frames: dict[int, Array] = field(default_factory=dict)

    def save(self, path: Path) -> None:
        with path.open("wb") as file:
            np.savez_compressed(
                file,
                problem=self.problem,
                loss_steps=list(self.losses),
                losses=list(self.losses.values()),
                frame_steps=list(self.frames),
                frames=list(self.frames.values()),
            )

    def load(
        self, path: Path, *, step: int, steps: int, terms: int, frame_shape: tuple[int, ...]
    ) -> None:
        """Loads a file's entries up to `step`, for a fit of `steps` with `terms` losses.

        Raises:
            ValueError: The file is unreadable, or is not this fit's. Nothing has been loaded.
        """
        most_bytes = 8 * (terms + 1) * max(step, steps) + _MAX_FRAMES * math.prod(frame_shape)
        try:
            arrays = _read(path, most_bytes + _HEADER_BYTES)
        except Exception as error:  # Damage surfaces as many types, from zipfile, zlib and NumPy.
            raise ValueError(f"it cannot be read ({error})") from None
        if str(arrays.get("problem", self.problem)) != self.problem:  # The entry is optional.
            raise ValueError("it is the history of another fit")
        losses = _by_step(arrays, "loss_steps", "losses", np.float64, (terms,))
        frames = _by_step(arrays, "frame_steps", "frames", np.uint8, frame_shape)
        self.losses = {number: row for number, row in losses.items() if 0 < number <= step}
        self.frames = {number: row for number, row in frames.items() if 0 <= number <= step}


def _read(path: Path, most_bytes: int) -> dict[str, Array]:
    if not path.is_file():
        raise ValueError("not a regular file")
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > most_bytes:
            raise ValueError("larger than any history of this fit")
    with np.load(path) as file:
        return {name: np.asarray(array) for name, array in file.items()}


def _by_step(
    arrays: dict[str, Array], steps_name: str, name: str, dtype: type, row_shape: tuple[int, ...]
) -> dict[int, Array]:
    if steps_name not in arrays or name not in arrays:
        raise ValueError(f"it holds no {name}")
    steps, rows = arrays[steps_name], arrays[name]
    if steps.shape == rows.shape == (0,):
        return {}
    if (
        (steps.ndim, steps.dtype.kind) != (1, "i")
        or rows.shape != (len(steps), *row_shape)
        or rows.dtype.type is not dtype
        or not np.isfinite(rows).all()
    ):
        raise ValueError(f"its {name} are not those of this fit")
    return dict(zip(steps.tolist(), rows, strict=True))
