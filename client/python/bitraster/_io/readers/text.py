"""Lines of text, and the numbers on them."""

from __future__ import annotations

import codecs
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from bitraster._io.readers.contents import ReadError
from bitraster.tensors import Array

UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_LINES_AT_ONCE = 1 << 14  # Words take ten times the memory of their numbers.


def decode(data: bytes) -> str:
    return data.decode("utf-16" if data.startswith(UTF16_MARKS) else "utf-8-sig", errors="replace")


def split_lines(data: bytes) -> list[str]:
    return decode(data).replace("\r\n", "\n").replace("\r", "\n").split("\n")


def statements(data: bytes) -> Iterator[tuple[int, str, str]]:
    """The line number, keyword and remaining text of each statement of an OBJ or MTL file.

    The text keeps any comment, since a name may hold a `#`.
    """
    pending = ""
    for number, line in enumerate(split_lines(data), 1):
        if "\\" in line and (code := line.partition("#")[0].rstrip()).endswith("\\"):
            pending += code[:-1] + " "
            continue
        if pending:
            line, pending = pending + line, ""
        words = line.split(None, 1)
        if words and words[0][0] != "#":
            yield number, words[0], words[1] if len(words) > 1 else ""


@dataclass(frozen=True)
class Rows:
    """Rows of numbers, of any lengths.

    Attributes:
        values: All the numbers, as float64.
        starts: Where each row starts in `values`.
        counts: How many numbers each row has.
        lines: Each row's line number.
    """

    values: Array
    starts: Array
    counts: Array
    lines: Sequence[int]

    @staticmethod
    def parse(texts: Sequence[str], lines: Sequence[int]) -> Rows:
        values, counts = [np.zeros(0)], [np.zeros(0, np.int64)]
        for first in range(0, len(texts), _LINES_AT_ONCE):
            some = texts[first : first + _LINES_AT_ONCE]
            counts.append(np.fromiter(map(len, map(str.split, some)), np.int64))
            words = " ".join(some).split()
            try:
                values.append(np.fromiter(map(float, words), float, len(words)))
            except ValueError:
                _blame(some, lines[first:])
                raise
        lengths = np.concatenate(counts)
        return Rows(np.concatenate(values), np.cumsum(lengths) - lengths, lengths, lines)

    def require(self, holds: Array, otherwise: str) -> None:
        """Raises an error that names the first row for which `holds` is false."""
        if not holds.all():
            raise ReadError(f"line {self.lines[int(holds.argmin())]}: {otherwise}")

    def columns(self, first: int | Array, width: int, fill: float = 0.0) -> Array:
        """`[rows, width]` numbers from position `first` of each row, and `fill` past its end."""
        positions = np.reshape(first, (-1, 1)) + np.arange(width)
        found = self.values.take(self.starts[:, None] + positions, mode="clip")
        return np.where(positions < self.counts[:, None], found, fill)


def _blame(texts: Sequence[str], lines: Sequence[int]) -> None:
    for text, line in zip(texts, lines, strict=False):
        try:
            list(map(float, text.split()))
        except ValueError as error:
            raise ReadError(f"line {line}: {str(error)[:100]}") from None


def ranges(starts: Array, counts: Array, step: int = 1) -> Array:
    """The `counts[i]` positions from each `starts[i]`, one run after another."""
    before = np.cumsum(counts) - counts
    return np.asarray(np.repeat(starts - step * before, counts) + step * np.arange(counts.sum()))
