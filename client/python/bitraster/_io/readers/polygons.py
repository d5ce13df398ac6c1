"""Splits polygons into triangles: as a fan where that is right, and else by ear clipping."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from bitraster._io.readers.contents import ReadError, Reading
from bitraster._io.readers.text import ranges
from bitraster._io.readers.vectors import dot, face_normals, unit
from bitraster.tensors import Array

# The share of a polygon's area that may face backwards, as rounding makes it along a straight side.
_TOLERANCE = 1e-4
# Outlines are snapped to so many steps. Their cross products are then exact in float64, so ear
# clipping decides alike on every machine.
_GRID = 2.0**24
_CROSSED = "some polygons cross themselves, so their triangles overlap"


@dataclass(frozen=True)
class Triangles:
    """The triangles of some polygons, whose corners stand one after another in a list.

    Attributes:
        faces: `[F, 3]` int32 indices of vertices.
        corners: `[F, 3]` positions in the list of corners.
        polygons: `[F]` indices of polygons.
    """

    faces: Array
    corners: Array
    polygons: Array


def split_polygons(
    points: Array, indices: Array, counts: Array, reading: Reading, *, by_size: bool
) -> Triangles:
    """Splits each polygon, keeping its winding.

    Args:
        points: `[V, 3]` positions.
        indices: The vertex of every corner.
        counts: How many corners each polygon has.
        reading: What takes the warnings.
        by_size: Whether the triangles come first, then the quads' first halves, their second halves
            and the larger polygons. Otherwise the file's order is kept. Saved fits rely on each
            format's order.
    """
    starts = np.cumsum(counts) - counts
    indices = _checked(indices, starts, counts, len(points))
    if (counts < 3).any():
        reading.warn("faces with fewer than three corners are left out")
    pieces = np.maximum(counts - 2, 0)
    polygons = np.repeat(np.arange(len(counts)), pieces)
    piece = ranges(np.zeros_like(pieces), pieces)
    corners = starts[polygons, None] + np.stack([0 * piece, piece + 1, piece + 2], 1)
    if (counts > 3).any():
        is_quad = counts[polygons] == 4
        if by_size:
            second = is_quad & (piece == 1)
            corners[second] = corners[second][:, [1, 2, 0]]
        _mend_fans(points[indices].astype(np.float64), counts, corners, polygons, reading)
        kept = np.flatnonzero(corners[:, 0] >= 0)
        if by_size:
            rank = np.where(is_quad, 1 + piece, 3 * (counts[polygons] > 4))
            kept = kept[np.argsort(rank[kept], kind="stable")]
        corners, polygons = corners[kept], polygons[kept]
    return Triangles(indices[corners].astype(np.int32), corners, polygons)


def _checked(indices: Array, starts: Array, counts: Array, vertex_count: int) -> Array:
    is_valid = (indices >= 0) & (indices < vertex_count) & (indices % 1 == 0)
    if not is_valid.all():
        polygon = np.searchsorted(starts, is_valid.argmin(), "right") - 1
        kind = "triangle" if (counts == 3).all() else "face"
        raise ReadError(f"{kind} {polygon} names a vertex that is not among its {vertex_count}")
    return indices.astype(np.int64)


def _mend_fans(
    positions: Array, counts: Array, corners: Array, polygons: Array, reading: Reading
) -> None:
    """Replaces the rows of `corners` for each fan that folds over. Spare rows become -1."""
    crosses = face_normals(positions, corners)
    normals = np.stack([np.bincount(polygons, c, len(counts)) for c in crosses.T], 1)
    areas = np.sqrt(dot(normals, normals))
    # The halves of a symmetric bow tie cancel, so one of its triangles has to give the direction.
    cancelled = np.flatnonzero((areas == 0)[polygons] & crosses.any(1))
    tied, first = np.unique(polygons[cancelled], return_index=True)
    normals[tied] = crosses[cancelled[first]]
    backward = np.maximum(-dot(crosses, unit(normals)[polygons]), 0)
    is_folded = np.bincount(polygons, backward, len(counts)) > _TOLERANCE * areas
    starts = np.cumsum(counts) - counts

    quads = np.flatnonzero(is_folded & (counts == 4))
    halves = starts[quads, None, None] + np.array([[1, 2, 3], [1, 3, 0]])
    crosses = face_normals(positions, halves.reshape(-1, 3)).reshape(-1, 2, 3)
    covers = dot(crosses, unit(normals[quads])[:, None]).min(1) >= -_TOLERANCE * areas[quads]
    corners[np.searchsorted(polygons, quads[covers])[:, None] + [0, 1]] = halves[covers]
    if not covers.all():
        reading.warn(_CROSSED)

    larger = np.flatnonzero(is_folded & (counts > 4))
    if len(larger) == 0:
        return
    outlines = _flatten(positions, starts[larger], counts[larger], normals[larger])
    for polygon, row, outline in zip(
        larger, np.searchsorted(polygons, larger), outlines, strict=True
    ):
        ears = _clip_ears(outline)
        if ears is None:
            reading.warn(_CROSSED)
        else:
            corners[row : row + len(outline) - 2] = -1
            corners[row : row + len(ears)] = starts[polygon] + ears


def _flatten(positions: Array, starts: Array, counts: Array, normals: Array) -> list[Array]:
    """Each polygon as seen along its normal, so counter-clockwise, in whole numbers."""
    across = unit(np.cross(normals, np.eye(3)[np.abs(normals).argmin(1)]))
    axes = np.stack([across, np.cross(unit(normals), across)], 1).repeat(counts, 0)
    offsets = positions[ranges(starts, counts)] - positions[starts].repeat(counts, 0)
    flat = dot(offsets[:, None], axes)
    firsts = np.cumsum(counts) - counts
    sizes = np.maximum.reduceat(np.abs(flat).max(1), firsts)
    return np.split(np.rint(flat / sizes.repeat(counts)[:, None] * _GRID), firsts[1:])


def _clip_ears(outline: Array) -> Array | None:
    """Counter-clockwise triangles that cover an outline, or None if it crosses itself."""
    from mapbox_earcut import triangulate_float64

    ears = triangulate_float64(outline, np.array([len(outline)], np.uint32)).reshape(-1, 3)
    x, y = outline[:, 0], outline[:, 1]  # The first corner is at the origin.
    area = (x[:-1] * y[1:] - x[1:] * y[:-1]).sum()
    (ax, bx, cx), (ay, by, cy) = x[ears.T], y[ears.T]
    areas = (bx - ax) * (cy - ay) - (by - ay) * (cx - ax)
    excess = abs(np.abs(areas).sum() - area)
    if not 0 < len(ears) <= len(outline) - 2 or excess > 10 * _TOLERANCE * area:
        return None
    return np.asarray(ears[:, ::-1] if areas.sum() < 0 else ears)
