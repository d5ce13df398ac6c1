"""Distances to triangle meshes."""

from __future__ import annotations

import torch
from torch import Tensor

from bitraster.compat.kaolin._checks import check_shape, report_missing
from bitraster.compat.kaolin.metrics._nearest import nearest

__all__ = ["point_to_mesh_distance"]
__getattr__ = report_missing(__name__)


def point_to_mesh_distance(
    pointclouds: Tensor, face_vertices: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Finds the nearest face to each point. The lowest index wins a tie.

    Args:
        pointclouds: `[B, N, 3]` points.
        face_vertices: `[B, F, 3, 3]` corners.

    Returns:
        The `[B, N]` squared distances, which are differentiable, the `[B, N]` int64 indices of the
        faces, and `[B, N]` int32 codes for the nearest part of each face. 0 is its interior, 1 to 3
        are its corners, and 4 to 6 are the edges that lead from those corners to the next.
    """
    check_shape("pointclouds", pointclouds, "B", "N", 3)
    check_shape("face_vertices", face_vertices, len(pointclouds), "F", 3, 3)
    distances, ids, weights = nearest(pointclouds, face_vertices)
    a, b, c = (weights > 0).int().unbind(-1)
    corner, edge = a + 2 * b + 3 * c, 4 * (1 - c) + 5 * (1 - a) + 6 * (1 - b)
    return distances, ids, torch.where(a + b + c == 1, corner, edge)
