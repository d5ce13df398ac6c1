"""Reads Wavefront OBJ files.

This is written by hand because trimesh splits and reorders vertices at UV seams and between
materials, which would leave a fit's gradients in another order than the file's.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import repeat
from pathlib import Path

import numpy as np

from bitraster._io.readers.coloring import plain_colors
from bitraster._io.readers.contents import Contents, ReadError, Reading, top_down
from bitraster._io.readers.mtl import Library, name_in
from bitraster._io.readers.polygons import split_polygons
from bitraster._io.readers.text import Rows, statements
from bitraster.mesh import GREY, Attribute
from bitraster.tensors import Array

_LINES_AT_ONCE = 1 << 14
# Statements that only name, group or smooth things, or that describe the curves and surfaces below.
_IGNORED = {
    *("o", "g", "s", "mg", "lod", "bevel", "c_interp", "d_interp", "shadow_obj", "trace_obj"),
    *("vp", "cstype", "deg", "bmat", "step", "parm", "trim", "hole", "scrv", "sp", "end", "con"),
    *("ctech", "stech", "\x1a"),
}
_LEFT_OUT = {
    "p": "points (p)",
    "l": "lines (l)",
    "curv": "curves (curv)",
    "curv2": "curves (curv2)",
    "surf": "free-form surfaces (surf)",
}


def read_lines(path: Path) -> Iterator[tuple[int, str, list[str]]]:
    """The line number, keyword and arguments of each statement, without comments."""
    for number, keyword, text in statements(path.read_bytes()):
        first, *words = f"{keyword} {text}".partition("#")[0].split()
        yield number, first, words


@dataclass
class _Statements:
    """Those of one keyword."""

    lines: list[int] = field(default_factory=list)
    texts: list[str] = field(default_factory=list)

    def code(self) -> list[str]:
        return [text.partition("#")[0] for text in self.texts]

    def rows(self) -> Rows:
        return Rows.parse(self.code(), self.lines)


def read_obj(data: bytes, reading: Reading) -> Contents:
    found: defaultdict[str, _Statements] = defaultdict(_Statements)
    for number, keyword, text in statements(data):
        group = found[keyword]
        group.lines.append(number)
        group.texts.append(text)

    contents = _read_vertices(found["v"].rows(), reading)
    if b"#MRGB " in data and contents.colors is None:
        reading.warn("ZBrush's vertex colours (#MRGB) are left out")
    if reading.points_only or not found["f"].lines:
        return contents
    for keyword in found:
        if keyword not in ("v", "vt", "vn", "f", "usemtl", "mtllib") and keyword not in _IGNORED:
            name = _LEFT_OUT.get(keyword, ascii(keyword[:20]))
            reading.warn("statements that give no faces are left out", name)

    corners, counts = _read_corners(found["f"])
    lines = np.repeat(found["f"].lines, counts)
    indices = _from_zero(corners[:, 0], lines, found["v"])
    if (corners[:, 0] == 0).any() or (indices < 0).any():
        wrong = ((corners[:, 0] == 0) | (indices < 0)).argmax()
        raise ReadError(f"line {lines[wrong]}: there is no index {corners[wrong, 0]}")
    triangles = split_polygons(contents.points, indices, counts, reading, by_size=False)
    contents.faces = triangles.faces

    uv_rows = _from_zero(corners[:, 1], lines, found["vt"])
    if found["vt"].lines and corners[:, 1].any():
        count = len(found["vt"].lines)
        if (wrong_uv := (uv_rows >= count) | ((uv_rows < 0) & (corners[:, 1] != 0))).any():
            first = wrong_uv.argmax()
            raise ReadError(f"line {lines[first]}: a face names UV {corners[first, 1]} of {count}")
        uv = found["vt"].rows().columns(0, 2)
        rows = np.maximum(uv_rows, 0)[triangles.corners].astype(np.int32)
        contents.uv_sets = (Attribute(top_down(uv, reading), indices=rows),)
    if found["vn"].lines and corners[:, 2].any():
        rows = np.where(corners[:, 2] == 0, 0, _from_zero(corners[:, 2], lines, found["vn"]))
        contents.normals = _read_normals(
            found["vn"], rows[triangles.corners], corners[triangles.corners, 2] != 0, reading
        )

    uses = np.searchsorted(found["usemtl"].lines, found["f"].lines)[triangles.polygons]
    _add_materials(contents, found, uses, (uv_rows[triangles.corners] >= 0).all(1), reading)
    return contents


def _read_vertices(rows: Rows, reading: Reading) -> Contents:
    rows.require(rows.counts >= 3, "a vertex needs three coordinates")
    contents = Contents(points=rows.columns(0, 3))
    if (is_colored := rows.counts[:, None] >= 6).any():
        colors = rows.columns(3, 3).astype(np.float32)
        if (is_colored & (colors > 1.5)).any():
            colors /= np.float32(255)
        rgba = reading.rgba(np.where(is_colored, colors, np.float32(GREY)))
        contents.colors = Attribute(rgba[:, :3] if reading.points_only else rgba)
    return contents


def _read_corners(faces: _Statements) -> tuple[Array, Array]:
    """Each corner's three indices as written, with 0 for a missing one, and each face's size."""
    texts = faces.code()
    counts = np.fromiter(map(len, map(str.split, texts)), np.int64)
    if (counts < 3).any():
        raise ReadError(f"line {faces.lines[(counts < 3).argmax()]}: a face needs three corners")
    parts = []
    for first in range(0, len(texts), _LINES_AT_ONCE):
        some = texts[first : first + _LINES_AT_ONCE]
        try:
            parts.append(_parse_corners(" ".join(some)))
        except (ValueError, OverflowError):
            for text, line in zip(some, faces.lines[first:], strict=False):
                try:
                    _parse_corners(text)
                except (ValueError, OverflowError):
                    raise ReadError(f"line {line}: {text[:60]!r} are not indices") from None
            raise
    return np.concatenate(parts), counts


def _parse_corners(text: str) -> Array:
    words = text.split()
    widths = np.ones(len(words), np.int64)
    if "/" in text:
        widths += np.fromiter(map(str.count, words, repeat("/")), np.int64)
        words = "/".join(words).split("/")
        if "" in words:
            words = [word or "0" for word in words]
    numbers = np.fromiter(map(int, words), np.int64, len(words))
    found = numbers.take((np.cumsum(widths) - widths)[:, None] + np.arange(3), mode="clip")
    return np.where(np.arange(3) < widths[:, None], found, 0)


def _from_zero(written: Array, lines: Array, targets: _Statements) -> Array:
    """Indices from 0. Negative ones count back from the line that they stand on."""
    if (written >= 0).all():
        return written - 1
    return np.where(written < 0, np.searchsorted(targets.lines, lines) + written, written - 1)


def _read_normals(
    given: _Statements, rows: Array, is_given: Array, reading: Reading
) -> Attribute | None:
    """A faulty normal is no error, since rendering does not use them."""
    try:
        normals = given.rows().columns(0, 3)
        if rows.min() < 0 or rows.max() >= len(normals):
            raise ReadError(f"a face names a normal that is not among its {len(normals)}")
    except ReadError as error:
        reading.warn("its normals are left out", error)
        return None
    if not is_given.all():
        rows, normals = np.where(is_given, rows, len(normals)), np.vstack([normals, np.zeros(3)])
    return Attribute(normals, indices=rows.astype(np.int32))


def _add_materials(
    contents: Contents, found: dict[str, _Statements], uses: Array, has_uv: Array, reading: Reading
) -> None:
    """`uses` is the number of `usemtl` statements before each face."""
    library = Library(found["mtllib"].texts, reading)
    names = ["", *(library.resolve(name_in(text)) for text in found["usemtl"].texts)]
    if not uses.any() and library.names and "" not in library.names:
        if len(library.names) == 1 and library.has_image(library.names[0]) and has_uv.all():
            names[0] = library.names[0]
        else:
            reading.warn("its materials are left out, since no usemtl comes before any face")
    numbers = {
        name: k for k, name in enumerate(dict.fromkeys(names[use] for use in np.unique(uses)))
    }
    materials = tuple(map(library.material, numbers))
    if not numbers.keys() & library.names:
        return
    contents.materials = materials
    contents.face_materials = np.array([numbers.get(name, 0) for name in names], np.int32)[uses]
    for number in np.unique(contents.face_materials[~has_uv | (not contents.uv_sets)]):
        if "base_color" in materials[number].maps:
            reading.warn(
                "faces without UVs cannot show the texture of", repr(materials[number].name)
            )
    has_color = any(library.has_color(m.name) or "base_color" in m.maps for m in materials)
    if has_color and contents.colors is None:
        colors = plain_colors(contents, reading)
        contents.attributes = Attribute(colors[contents.face_materials], "face")
