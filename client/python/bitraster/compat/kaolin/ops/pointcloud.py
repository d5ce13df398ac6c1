"""Operations on point clouds."""

from __future__ import annotations

from torch import Tensor

from bitraster.compat.kaolin._checks import check_shape, report_missing

__all__ = ["center_points"]
__getattr__ = report_missing(__name__)


def center_points(points: Tensor, normalize: bool = False, eps: float = 1e-6) -> Tensor:
    """Moves the centre of each cloud's bounding box to the origin.

    Args:
        points: `[B, N, C]` points.
        normalize: Whether also to scale each cloud, so that its box's longest side is 1.
        eps: The least length to divide by.

    Returns:
        `[B, N, C]` points.
    """
    check_shape("points", points, "B", "N", "C")
    low, high = points.min(1, keepdim=True).values, points.max(1, keepdim=True).values
    centered = points - (low + high) / 2
    if normalize:
        return centered / (high - low).max(2, keepdim=True).values.clamp(min=eps)
    return centered
