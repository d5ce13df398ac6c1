"""Random directions."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from bitraster.compat.kaolin._checks import report_missing

__all__ = ["sample_spherical_coords"]
__getattr__ = report_missing(__name__)


def sample_spherical_coords(
    shape: Sequence[int],
    azimuth_low: float = 0.0,
    azimuth_high: float = 2 * math.pi,
    elevation_low: float = 0.0,
    elevation_high: float = math.pi / 2,
    device: torch.device | str = "cpu",
    dtype: torch.dtype = torch.float,
) -> tuple[Tensor, Tensor]:
    """Draws directions uniformly from part of a sphere, with PyTorch's generator.

    Args:
        shape: The shape of each result.
        azimuth_low: The least azimuth, in radians.
        azimuth_high: The greatest azimuth.
        elevation_low: The least elevation, in radians.
        elevation_high: The greatest elevation.
        device: The results' device.
        dtype: Their type.

    Returns:
        The azimuths and the elevations.
    """
    around, upward = torch.rand(2, *shape, dtype=dtype, device=device)
    bottom, top = math.sin(elevation_low), math.sin(elevation_high)
    azimuth = azimuth_low + around * (azimuth_high - azimuth_low)
    return azimuth, (bottom + upward * (top - bottom)).asin()
