"""Reads OFF files, with the normals, colours and UVs of Geomview's variants.

This is written by hand because trimesh drops all three, and does not notice missing faces.
"""

from __future__ import annotations

import re

import numpy as np

from bitraster._io.readers.contents import Contents, ReadError, Reading, choose_colors, top_down
from bitraster._io.readers.polygons import split_polygons
from bitraster._io.readers.text import Rows, ranges, split_lines
from bitraster.mesh import GREY, Attribute
from bitraster.tensors import Array


def read_off(data: bytes, reading: Reading) -> Contents:
    codes = [line.partition("#")[0].strip() for line in split_lines(data)]
    lines = [number for number, code in enumerate(codes, 1) if code]
    texts = list(filter(None, codes))
    variant, vertex_count, face_count, first = _parse_header(texts)
    middle, end = first + vertex_count, first + vertex_count + face_count
    if end > len(texts):
        raise ReadError(
            f"it is cut short: its header promises {vertex_count} vertices and {face_count} faces"
        )
    if end < len(texts):
        reading.warn("lines beyond those that the header counts are left out")
    if vertex_count == 0:
        return Contents(points=np.zeros((0, 3)))

    rows = Rows.parse(texts[first:middle], lines[first:middle])
    before, after = 6 if "N" in variant else 3, 2 if "ST" in variant else 0
    rows.require(rows.counts >= before + after, f"this vertex is cut short for {variant}OFF")
    contents = Contents(points=rows.columns(0, 3) + 0.0)
    if "N" in variant:
        contents.normals = Attribute(rows.columns(3, 3))
    if "ST" in variant:
        contents.uv_sets = (Attribute(top_down(rows.columns(rows.counts - 2, 2), reading)),)
    of_vertices, of_faces = None, None
    if "C" in variant:
        of_vertices = _colors(rows, before, rows.counts - before - after, reading)
    elif (rows.counts > before + after).any():
        reading.warn("extra numbers of vertices are left out: colours need the header COFF")

    if face_count and not reading.points_only:
        rows = Rows.parse(texts[middle:end], lines[middle:end])
        sizes = rows.values[rows.starts]
        rows.require((sizes >= 0) & (sizes < rows.counts), "this face is cut short")
        sizes = sizes.astype(np.int64)
        indices = rows.values[ranges(rows.starts + 1, sizes)]
        triangles = split_polygons(contents.points, indices, sizes, reading, by_size=True)
        contents.faces = triangles.faces
        if (colors := _colors(rows, sizes + 1, rows.counts - sizes - 1, reading)) is not None:
            of_faces = Attribute(colors[triangles.polygons], "face")
    contents.colors = choose_colors(of_vertices, of_faces, reading)
    return contents


def _parse_header(texts: list[str]) -> tuple[str, int, int, int]:
    """The letters before OFF, the counts of vertices and faces, and the number of lines taken."""
    # The keyword is optional, and ModelNet's files have the counts right after it.
    keyword = re.match(r"([STCN]*)(4?n?)(?i:OFF)\s*(BINARY)?", texts[0]) if texts else None
    if keyword and (keyword[2] or keyword[3]):
        raise ReadError(
            f"only OFF as text in three dimensions can be read, not {keyword[0].strip()}"
        )
    rest = [texts[0][keyword.end() :], *texts[1:2]] if keyword else texts[:1]
    for taken, text in enumerate(rest, 1):
        if counts := re.fullmatch(r"(\d{1,18})\s+(\d{1,18})(\s+\d+)*", text):
            return keyword[1] if keyword else "", int(counts[1]), int(counts[2]), taken
    raise ReadError("it is cut short, or is no OFF file: it has no counts of vertices and faces")


def _colors(rows: Rows, first: int | Array, widths: Array, reading: Reading) -> Array | None:
    """The RGBA of each row, from `widths` numbers that run to either 1 or 255."""
    if ((widths == 1) | (widths == 2)).any():
        reading.warn("colours that are indices of a colour map are left out")
    has_rgb, has_alpha = widths >= 3, widths >= 4
    if not has_rgb.any():
        return None
    given = rows.columns(first, 4)
    colors = np.tile([GREY, GREY, GREY, 1.0], (len(given), 1))
    for part in (np.s_[has_rgb, :3], np.s_[has_alpha, 3]):
        colors[part] = given[part] / (255 if (given[part] > 1.5).any() else 1)
    return reading.rgba(colors)
