"""Reads the tables of a PLY file, whatever they mean.

This is written by hand because plyfile is under the GPL, and trimesh cannot read binary lists
of differing lengths.
"""

from __future__ import annotations

import re
import struct
from dataclasses import dataclass, field

import numpy as np

from bitraster._io.readers.contents import ReadError, Reading
from bitraster._io.readers.text import Rows, ranges, split_lines
from bitraster.tensors import Array

_TYPES = {
    **dict(zip(["char", "uchar", "short", "ushort", "int", "uint"], "bBhHiI", strict=True)),
    **dict(zip(["int8", "uint8", "int16", "uint16", "int32", "uint32"], "bBhHiI", strict=True)),
    **{"int64": "q", "uint64": "Q", "float16": "e"},
    **{"float": "f", "float32": "f", "double": "d", "float64": "d"},
}
_BYTE_ORDERS = {"ascii": "", "binary_little_endian": "<", "binary_big_endian": ">"}
_EXTRA_DATA = "data beyond what the header describes is left out"


@dataclass
class Property:
    """A column. Types are `struct` codes, and only a list has a `count_type` and `counts`.

    `values` holds those of all rows, one after another. From text they are float64.
    """

    name: str
    type: str
    count_type: str = ""
    values: Array = field(default_factory=lambda: np.zeros(0))
    counts: Array = field(default_factory=lambda: np.zeros(0, np.int64))


@dataclass
class Element:
    """A table."""

    name: str
    count: int
    properties: list[Property] = field(default_factory=list)

    def find(self, *names: str, is_list: bool = False) -> Property | None:
        """The property with the first of these names that there is."""
        found = (p for n in names for p in self.properties if p.name == n)
        return next((p for p in found if bool(p.count_type) == is_list), None)

    def cut_short(self) -> ReadError:
        return ReadError(f"it is cut short: its header promises {self.count} {self.name} rows")


def read_elements(data: bytes, reading: Reading) -> tuple[dict[str, Element], list[str]]:
    """The elements by name, and the header's comments. Names are in lower case."""
    start = re.match(rb"(?:\xef\xbb\xbf)?\s*ply[ \t]*(\r*\n|\r)", data, re.IGNORECASE)
    # Binary data may start with a line feed, which must not be taken for part of the header.
    newline = rb"\r" if start and start[1] == b"\r" else rb"\r*\n"
    end = re.search(rb"[\r\n][ \t]*end_header[ \t]*(?:" + newline + rb"|\Z)", data)
    if not start or not end:
        raise ReadError("it is cut short, or is no PLY file: no header from ply to end_header")
    header = split_lines(data[: end.end()])
    order, elements, comments = _parse_header(header)
    if order:
        offset = end.end()
        for element in elements:
            offset = _read_binary(element, data, offset, order)
        if data[offset:].strip(b" \t\r\n\0"):
            reading.warn(_EXTRA_DATA)
    else:
        _read_text(elements, split_lines(data[end.end() :].rstrip(b"\0\x1a")), len(header), reading)
    return {element.name: element for element in elements}, comments


def _parse_header(lines: list[str]) -> tuple[str, list[Element], list[str]]:
    order, comments = None, []
    elements: list[Element] = []
    for number, line in enumerate(lines, 1):
        match line.lower().split():
            case ["format", form, *_] if form in _BYTE_ORDERS:
                order = _BYTE_ORDERS[form]
            case ["element", name, count] if count.isdecimal():
                elements.append(Element(name, int(count)))
            case ["property", kind, name] if elements and kind in _TYPES:
                elements[-1].properties.append(Property(name, _TYPES[kind]))
            case ["property", "list", count, kind, name] if (
                elements and count in _TYPES and kind in _TYPES and _TYPES[count] not in "efd"
            ):
                elements[-1].properties.append(Property(name, _TYPES[kind], _TYPES[count]))
            case ["format" | "element" | "property", *_]:
                raise ReadError(f"line {number}: {line.strip()!r} is not valid in a PLY header")
            case _:
                comments.append(line)
    if order is None:
        raise ReadError("its header has no format line")
    return order, [element for element in elements if element.properties], comments


def _read_text(elements: list[Element], body: list[str], first: int, reading: Reading) -> None:
    lines = [number for number, text in enumerate(body, first) if text.strip()]
    texts = list(filter(str.strip, body))
    done = 0
    for element in elements:
        own = slice(done, done + element.count)
        done += element.count
        if done > len(texts):
            raise element.cut_short()
        rows = Rows.parse(texts[own], lines[own])
        too_short = f"this {element.name} is cut short of what the header promises"
        cursors, ends = rows.starts, rows.starts + rows.counts
        for column in element.properties:
            if column.count_type:
                # Some writers declare a list for vertices, and leave it out of every row.
                if element.name == "vertex" and (cursors == ends).all():
                    continue
                rows.require(cursors < ends, too_short)
                counts = rows.values[cursors]
                rows.require((counts >= 0) & (cursors + counts < ends), too_short)
                column.counts = counts.astype(np.int64)
                column.values = rows.values[ranges(cursors + 1, column.counts)]
                cursors = cursors + column.counts
            else:
                rows.require(cursors < ends, too_short)
                column.values = rows.values[cursors]
            cursors = cursors + 1
        if (cursors < ends).any():
            reading.warn(_EXTRA_DATA)
    if done < len(texts):
        reading.warn(_EXTRA_DATA)


def _read_binary(element: Element, data: bytes, offset: int, order: str) -> int:
    """Fills in the element's properties, and returns the offset of what follows it."""
    least = sum(struct.calcsize(order + (p.count_type or p.type)) for p in element.properties)
    if element.count * least > len(data) - offset:
        raise element.cut_short()
    if element.count == 0:
        return offset
    end = _read_equal_rows(element, data, offset, order)
    if end is not None:
        return end

    def gather(code: str, positions: Array) -> Array:
        size = struct.calcsize(order + code)
        every = np.ndarray(len(data) - size + 1, order + code, data, strides=(1,))
        return np.asarray(every[positions])

    *starts, end = _row_offsets(element, element.count, data, offset, order)
    cursors = np.array(starts)
    for column in element.properties:
        size = struct.calcsize(order + column.type)
        if column.count_type:
            column.counts = gather(column.count_type, cursors).astype(np.int64)
            cursors += struct.calcsize(order + column.count_type)
            column.values = gather(column.type, ranges(cursors, column.counts, size))
            cursors += size * column.counts
        else:
            column.values = gather(column.type, cursors)
            cursors += size
    return end


def _read_equal_rows(element: Element, data: bytes, offset: int, order: str) -> int | None:
    """The same, but None unless each list has the same length in all rows, as is usual."""
    stride = _row_offsets(element, 1, data, offset, order)[1] - offset
    end = offset + stride * element.count
    if end > len(data):
        return None
    for column in element.properties:
        length = 1
        if column.count_type:
            counts = np.ndarray(element.count, order + column.count_type, data, offset, (stride,))
            length = int(counts[0])
            if (counts != length).any():
                return None
            column.counts = counts.astype(np.int64)
            offset += counts.itemsize
        kind = np.dtype(order + column.type)
        strides = stride, kind.itemsize
        column.values = np.ndarray((element.count, length), kind, data, offset, strides).ravel()
        offset += length * kind.itemsize
    return end


def _row_offsets(element: Element, count: int, data: bytes, offset: int, order: str) -> list[int]:
    """Where each of the first `count` rows starts, and where the last ends."""
    lists, gap = [], 0
    for column in element.properties:
        size = struct.calcsize(order + column.type)
        if column.count_type:
            # It skips the scalars before the list. Unsigned, a negative length runs past the end.
            head = struct.Struct(f"{order}{gap}x{column.count_type.upper()}")
            lists.append((head.unpack_from, head.size, size))
        gap = 0 if column.count_type else gap + size
    offsets = [offset]
    try:
        for _ in range(count):
            for unpack, head_size, size in lists:
                offset += head_size + size * unpack(data, offset)[0]
            offset += gap
            offsets.append(offset)
    except (struct.error, OverflowError):
        raise element.cut_short() from None
    if offset > len(data):
        raise element.cut_short()
    return offsets
