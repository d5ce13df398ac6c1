"""Pinhole cameras, as matrices or as a class. A camera looks along its negative z axis."""

from bitraster.compat.kaolin._checks import report_missing
from bitraster.compat.kaolin.render.camera.camera import Camera
from bitraster.compat.kaolin.render.camera.extrinsics import CameraExtrinsics
from bitraster.compat.kaolin.render.camera.intrinsics import (
    PinholeIntrinsics,
    down_from_homogeneous,
    up_to_homogeneous,
)
from bitraster.compat.kaolin.render.camera.legacy import (
    generate_perspective_projection,
    generate_rotate_translate_matrices,
    generate_transformation_matrix,
    perspective_camera,
    rotate_translate_points,
)

__all__ = [
    "Camera",
    "CameraExtrinsics",
    "PinholeIntrinsics",
    "down_from_homogeneous",
    "generate_perspective_projection",
    "generate_rotate_translate_matrices",
    "generate_transformation_matrix",
    "perspective_camera",
    "rotate_translate_points",
    "up_to_homogeneous",
]
__getattr__ = report_missing(__name__)
