"""Readers of meshes and of rendered views."""

from bitraster.compat.kaolin._checks import report_missing
from bitraster.compat.kaolin.io import materials, obj, off, render, utils

__all__ = ["materials", "obj", "off", "render", "utils"]
__getattr__ = report_missing(__name__)
