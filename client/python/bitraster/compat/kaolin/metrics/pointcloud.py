"""Distances between point clouds."""

from __future__ import annotations

from torch import Tensor

from bitraster.compat.kaolin._checks import check_shape, report_missing
from bitraster.compat.kaolin.metrics._nearest import nearest

__all__ = ["chamfer_distance", "sided_distance"]
__getattr__ = report_missing(__name__)


def sided_distance(p1: Tensor, p2: Tensor) -> tuple[Tensor, Tensor]:
    """Finds the nearest of `p2` to each of `p1`. The lowest index wins a tie.

    Args:
        p1: `[B, N, 3]` points.
        p2: `[B, M, 3]` points.

    Returns:
        The `[B, N]` squared distances, which are differentiable, and `[B, N]` int64 indices.
    """
    check_shape("p1", p1, "B", "N", 3)
    check_shape("p2", p2, len(p1), "M", 3)
    return nearest(p1, p2)[:2]


def chamfer_distance(
    p1: Tensor, p2: Tensor, w1: float = 1.0, w2: float = 1.0, squared: bool = True
) -> Tensor:
    """Adds the mean distance from each cloud's points to the other cloud.

    Args:
        p1: `[B, N, 3]` points.
        p2: `[B, M, 3]` points.
        w1: The weight of the distances from `p1`.
        w2: The weight of the distances from `p2`.
        squared: Whether the distances are squared before they are averaged.

    Returns:
        `[B]` distances.
    """
    there, back = sided_distance(p1, p2)[0], sided_distance(p2, p1)[0]
    if not squared:
        there, back = there.sqrt(), back.sqrt()
    return w1 * there.mean(1) + w2 * back.mean(1)
