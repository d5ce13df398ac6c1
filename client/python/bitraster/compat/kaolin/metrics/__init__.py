"""Distances and losses."""

from bitraster.compat.kaolin._checks import report_missing
from bitraster.compat.kaolin.metrics import pointcloud, render, trianglemesh

__all__ = ["pointcloud", "render", "trianglemesh"]
__getattr__ = report_missing(__name__)
