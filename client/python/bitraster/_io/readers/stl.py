"""Reads STL files.

This is written by hand because trimesh drops colours, and a solid that is cut short, silently.
"""

from __future__ import annotations

import re

import numpy as np

from bitraster._io.readers.contents import Contents, ReadError, Reading, varies
from bitraster._io.readers.text import UTF16_MARKS, decode
from bitraster.mesh import GREY, Attribute
from bitraster.tensors import Array

_HEADER_SIZE = 84
_FACET = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("color", "<u2")])
_THREE_WORDS = r"\s+(\S+\s+\S+\s+\S+)"


def read_stl(data: bytes, reading: Reading) -> Contents:
    count = int.from_bytes(data[80:_HEADER_SIZE], "little")
    size = _HEADER_SIZE + count * _FACET.itemsize
    # Binary files may start with "solid" too, but a count below 2^24 has a zero byte.
    if size != len(data) and (b"\0" not in data[:_HEADER_SIZE] or data.startswith(UTF16_MARKS)):
        return _read_text(decode(data).lower())
    if size > len(data):
        raise ReadError(f"it is cut short: its header promises {count} triangles")
    if len(data) - size >= _FACET.itemsize:
        reading.warn(f"data beyond the {count} triangles that the header counts is left out")
    facets = np.frombuffer(data, _FACET, count, _HEADER_SIZE)
    contents = _triangles(facets["corners"], facets["normal"])
    colors = _colors(data[:80], facets["color"])
    if colors is not None and not reading.points_only:
        # Some programs write a default colour into every file, and others fill these bytes.
        if varies(colors):
            contents.colors = Attribute(reading.rgba(colors), "face")
        elif count:
            rgb = " ".join(f"{channel:.2f}" for channel in colors[0])
            reading.warn(f"the one colour that all its triangles have is left out ({rgb})")
    return contents


def _triangles(corners: Array, normals: Array) -> Contents:
    points = corners.reshape(-1, 3).astype(np.float64) + 0.0
    faces = np.arange(len(points), dtype=np.int32).reshape(-1, 3)
    given = Attribute(normals, "face") if len(normals) == len(faces) else None
    return Contents(points=points, faces=faces, normals=given)


def _colors(header: bytes, words: Array) -> Array | None:
    """Each facet's 15-bit colour, in Materialise's convention or else in VisCAM's."""
    rgb = (words[:, None] >> np.array([0, 5, 10]) & 31) / 31
    is_flagged = words[:, None] >= 1 << 15
    if default := re.search(rb"COLOR=(...)", header, re.DOTALL):
        return np.where(is_flagged | ~words.any(), np.frombuffer(default[1], np.uint8) / 255, rgb)
    return np.where(is_flagged, rgb[:, ::-1], GREY) if is_flagged.any() else None


def _read_text(text: str) -> Contents:
    # The names go with the keyword, since they may hold other keywords.
    *solids, rest = re.split(r"solid[^\r\n]*", text)
    if not solids:
        raise ReadError("it is cut short, or is no STL file: it has no solid")
    if not solids[-1].endswith(("end", "end ")) or "facet" in rest:
        raise ReadError("it is cut short: it does not end with endsolid")
    try:
        parts = [_numbers(re.findall("vertex" + _THREE_WORDS, solid)) for solid in solids]
    except ValueError as error:
        raise ReadError(f"a vertex is not three numbers: {str(error)[:100]}") from None
    for solid, points in zip(solids, parts, strict=True):
        if len(points) % 3 or solid.count("endfacet") not in (0, len(points) // 3):
            raise ReadError("it has a facet without exactly three vertices")
    try:
        normals = _numbers(re.findall("normal" + _THREE_WORDS, "".join(solids)))
    except ValueError:  # Such as 1.#QNAN, for a facet without area.
        normals = np.zeros((0, 3))
    contents = _triangles(np.concatenate(parts), normals)
    if sum(len(points) > 0 for points in parts) > 1:
        _weld(contents, np.repeat(np.arange(len(parts)), list(map(len, parts))))
    return contents


def _weld(contents: Contents, solids: Array) -> None:
    """Merges the vertices of each solid that agree to 8 decimals. Saved fits rely on that."""
    keys = np.column_stack([solids, np.rint(contents.points * 1e8) + 0.0])
    _, firsts, inverse = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    contents.points = contents.points[np.sort(firsts)]
    contents.faces = firsts.argsort().argsort()[inverse].reshape(-1, 3).astype(np.int32)


def _numbers(triples: list[str]) -> Array:
    words = (word for triple in triples for word in triple.split())
    return np.fromiter(map(float, words), float, 3 * len(triples)).reshape(-1, 3)
