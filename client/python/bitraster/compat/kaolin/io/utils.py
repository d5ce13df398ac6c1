"""Ways to read a mesh whose faces have different numbers of corners."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from bitraster.compat.kaolin._checks import report_missing

__all__ = [
    "NonHomogeneousMeshError",
    "heterogeneous_mesh_handler_skip",
    "mesh_handler_naive_triangulate",
]
__getattr__ = report_missing(__name__)


class NonHomogeneousMeshError(Exception):
    """A mesh's faces have different numbers of corners, and no handler was given."""


def heterogeneous_mesh_handler_skip(*args: Any, **kwargs: Any) -> None:
    """Makes `import_mesh` return None.

    Args:
        *args: They are ignored.
        **kwargs: They are ignored.
    """


def mesh_handler_naive_triangulate(
    vertices: Tensor,
    face_vertex_counts: Tensor,
    *features: Sequence[int] | Tensor | None,
    face_assignments: dict[str, Tensor] | None = None,
) -> tuple[Any, ...]:
    """Splits each face into a fan of triangles around its first corner.

    Args:
        vertices: `[V, 3]` positions, which are returned as they are.
        face_vertex_counts: The `[F]` numbers of corners.
        *features: Lists with an entry for each corner of each face, such as its vertex, or None.
        face_assignments: For each name, `[N]` indices of faces or `[N, 2]` ranges of them.

    Returns:
        The vertices, the `[T]` new numbers of corners, each feature as a `[T, 3]` tensor, and the
        assignments in terms of triangles if any were given.
    """
    counts = face_vertex_counts.long()
    fans = (counts - 2).clamp(min=0)
    first_triangle = torch.nn.functional.pad(fans.cumsum(0), (1, 0))
    face = torch.repeat_interleave(fans)
    apex = (counts.cumsum(0) - counts)[face]
    second = apex + 1 + torch.arange(len(face)) - first_triangle[face]
    corners = torch.stack([apex, second, second + 1], 1)
    split = [None if x is None else torch.as_tensor(x)[corners] for x in features]
    result = (vertices, torch.full_like(face, 3), *split)
    if face_assignments is None:
        return result
    return *result, {
        name: first_triangle[old] if old.ndim == 2 else torch.isin(face, old).nonzero()[:, 0]
        for name, old in face_assignments.items()
    }
