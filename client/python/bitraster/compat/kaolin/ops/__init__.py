"""Operations on meshes, points and coordinates."""

from bitraster.compat.kaolin._checks import report_missing
from bitraster.compat.kaolin.ops import coords, mesh, pointcloud, random

__all__ = ["coords", "mesh", "pointcloud", "random"]
__getattr__ = report_missing(__name__)
