"""Spherical coordinates, whose pole is the z axis."""

from __future__ import annotations

from torch import Tensor

from bitraster.compat.kaolin._checks import report_missing

__all__ = ["spherical2cartesian"]
__getattr__ = report_missing(__name__)


def spherical2cartesian(
    azimuth: Tensor, elevation: Tensor, distance: Tensor | float | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """Converts spherical coordinates to Cartesian ones.

    Args:
        azimuth: Angles from the x axis toward the y axis, in radians.
        elevation: Angles from the xy plane toward the z axis, in radians.
        distance: Distances from the origin. By default they are 1.

    Returns:
        x, y and z.
    """
    radius = 1.0 if distance is None else distance
    from_pole = elevation.cos() * radius
    return azimuth.cos() * from_pole, azimuth.sin() * from_pole, elevation.sin() * radius
