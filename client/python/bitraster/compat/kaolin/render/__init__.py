"""Cameras, materials and mesh rendering."""

from bitraster.compat.kaolin._checks import report_missing
from bitraster.compat.kaolin.render import camera, materials, mesh

__all__ = ["camera", "materials", "mesh"]
__getattr__ = report_missing(__name__)
