"""Losses between images."""

from __future__ import annotations

from torch import Tensor

from bitraster.compat.kaolin._checks import check_shape, report_missing

__all__ = ["mask_iou"]
__getattr__ = report_missing(__name__)


def mask_iou(lhs_mask: Tensor, rhs_mask: Tensor) -> Tensor:
    """Measures how little two soft masks overlap.

    Args:
        lhs_mask: `[B, H, W]` values from 0 to 1.
        rhs_mask: The other masks, of the same shape.

    Returns:
        One minus the batch's mean intersection over union.
    """
    check_shape("lhs_mask", lhs_mask, "B", "H", "W")
    check_shape("rhs_mask", rhs_mask, *lhs_mask.shape)
    both = lhs_mask * rhs_mask
    either = lhs_mask + rhs_mask - both
    return 1 - (both.sum((1, 2)) / (either.sum((1, 2)) + 1e-10)).mean()
