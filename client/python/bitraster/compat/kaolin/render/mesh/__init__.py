"""The DIB-R renderer, texture mapping and lighting."""

from bitraster.compat.kaolin._checks import report_missing
from bitraster.compat.kaolin.render.mesh._texture import texture_mapping
from bitraster.compat.kaolin.render.mesh.rasterization import (
    dibr_rasterization,
    dibr_soft_mask,
    rasterize,
)
from bitraster.compat.kaolin.render.mesh.utils import prepare_vertices, spherical_harmonic_lighting

__all__ = [
    "dibr_rasterization",
    "dibr_soft_mask",
    "prepare_vertices",
    "rasterize",
    "spherical_harmonic_lighting",
    "texture_mapping",
]
__getattr__ = report_missing(__name__)
