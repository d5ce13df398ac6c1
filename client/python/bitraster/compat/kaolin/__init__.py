"""A compatibility module for the mesh rendering part of Kaolin 0.18.

`import bitraster.compat.kaolin as kal` takes the place of `import kaolin as kal`. The functions
work on the CPU as well as on a GPU, and their gradients are the same in every run. Image
coordinates run from -1 to 1, with x to the right and y up. Four of the functions are also offered
here, at the top level.
"""

from bitraster.compat._install import VERSIONS
from bitraster.compat.kaolin import io, metrics, ops, render, rep, visualize
from bitraster.compat.kaolin._checks import report_missing
from bitraster.compat.kaolin.ops.mesh import index_vertices_by_faces
from bitraster.compat.kaolin.render.mesh import dibr_rasterization, dibr_soft_mask, rasterize

__all__ = [
    "dibr_rasterization",
    "dibr_soft_mask",
    "index_vertices_by_faces",
    "io",
    "metrics",
    "ops",
    "rasterize",
    "render",
    "rep",
    "visualize",
]
__getattr__ = report_missing(__name__)
__version__ = VERSIONS["kaolin"]
