"""Tells which points are inside a closed mesh."""

from __future__ import annotations

import torch
from torch import Tensor

from bitraster.compat.kaolin._checks import check_shape
from bitraster.compat.kaolin._indexing import gather

_PAIRS_AT_ONCE = 2**21  # Of a point and a face. It bounds the memory, at a few hundred MB.
_is_compiling = getattr(torch.compiler, "is_compiling", lambda: False)  # New in PyTorch 2.3.


def _edges(corners: Tensor) -> Tensor:
    """The `[6, B, F, 3]` numbers that `_is_hit` needs of each face's edges.

    Each edge runs toward greater y, so the two faces that share it get the same numbers for it. A
    ray through an edge or a vertex then hits exactly one face of that sheet.
    """
    x, y, z = corners.unbind(-1)
    next_x, next_y = x.roll(-1, -1), y.roll(-1, -1)
    rises = y < next_y
    low_x, high_x = torch.where(rises, x, next_x), torch.where(rises, next_x, x)
    low_y, high_y = torch.minimum(y, next_y), torch.maximum(y, next_y)
    return torch.stack([low_y, high_y, low_x, high_x - low_x, high_y - low_y, z.roll(1, -1)])


def _is_hit(edges: Tensor, points: Tensor) -> Tensor:
    """Whether the ray from each point toward greater z hits its face."""
    low_y, high_y, low_x, dx, dy, opposite_z = edges.unbind(0)
    x, y, z = points[..., None].unbind(-2)
    side = dx * (y - low_y) - dy * (x - low_x)
    first, second, third = ((low_y <= y) & (y < high_y) & (side > 0)).unbind(-1)
    # Within a face, an edge's `side` is proportional to the weight of the opposite corner.
    heights = (side.abs() * (opposite_z - z)).unbind(-1)
    return (first ^ second ^ third) & (heights[0] + heights[1] + heights[2] > 0)


def _count_among_all(edges: Tensor, points: Tensor) -> Tensor:
    return _is_hit(edges[:, :, None], points[:, :, None]).sum(2)


def _count_among_candidates(edges: Tensor, points: Tensor) -> Tensor:
    """The same counts, from only the faces that span each point's y."""
    y = points[..., 1:2]
    spans = (edges[0].amin(-1)[:, None] <= y) & (y < edges[1].amax(-1)[:, None])
    item, point, face = spans.nonzero().unbind(1)
    hits = (item * points.shape[1] + point)[_is_hit(edges[:, item, face], points[item, point])]
    return hits.bincount(minlength=y.numel()).view(points.shape[:2])


def check_sign(verts: Tensor, faces: Tensor, points: Tensor, hash_resolution: int = 512) -> Tensor:
    """Tells which points are inside a closed mesh, by counting the faces that lie above each.

    The faces may be wound either way. The time grows with the number of points times that of faces.

    Args:
        verts: `[B, V, 3]` positions.
        faces: `[F, 3]` indices of vertices.
        points: `[B, N, 3]` points.
        hash_resolution: It tunes Kaolin's search, and has no effect here.

    Returns:
        `[B, N]` booleans, which are true inside. A point on the surface may get either.
    """
    check_shape("verts", verts, "B", "V", 3)
    check_shape("faces", faces, "F", 3)
    check_shape("points", points, len(verts), "N", 3)
    edges = _edges(gather(verts.detach(), faces).double())
    # Choosing among the faces would wait for a GPU, and its shapes cannot be compiled.
    can_choose = points.device.type == "cpu" and not _is_compiling()
    count = _count_among_candidates if can_choose else _count_among_all
    size = max(1, _PAIRS_AT_ONCE // max(1, len(verts) * len(faces)))
    parts = torch.split(points.detach().double(), size, 1)
    return torch.cat([count(edges, part) for part in parts], 1) % 2 == 1
