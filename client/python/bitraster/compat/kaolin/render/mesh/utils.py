"""The steps before and after rasterization."""

from __future__ import annotations

import torch
from torch import Tensor

from bitraster.compat.kaolin._checks import check_shape
from bitraster.compat.kaolin.ops.mesh import face_normals, index_vertices_by_faces
from bitraster.compat.kaolin.render.camera import perspective_camera, rotate_translate_points
from bitraster.compat.kaolin.render.mesh._texture import texture_mapping

__all__ = ["prepare_vertices", "spherical_harmonic_lighting", "texture_mapping"]


def prepare_vertices(
    vertices: Tensor,
    faces: Tensor,
    camera_proj: Tensor,
    camera_rot: Tensor | None = None,
    camera_trans: Tensor | None = None,
    camera_transform: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Moves a mesh into each camera's space, projects it, and lists the corners of its faces.

    Give either `camera_transform`, or both `camera_rot` and `camera_trans`.

    Args:
        vertices: `[B, V, 3]` or `[V, 3]` positions.
        faces: `[F, 3]` indices of vertices.
        camera_proj: `[3, 1]` or `[B, 3, 1]` factors, from `generate_perspective_projection`.
        camera_rot: `[B, 3, 3]` rotations, from `generate_rotate_translate_matrices`.
        camera_trans: The cameras' `[B, 3]` positions.
        camera_transform: `[B, 4, 3]` matrices, from `generate_transformation_matrix`.

    Returns:
        The `[B, F, 3, 3]` corners in camera space, their `[B, F, 3, 2]` image coordinates, and the
        `[B, F, 3]` unit normals of the faces in camera space.
    """
    if camera_transform is None and camera_rot is not None and camera_trans is not None:
        in_camera = rotate_translate_points(vertices, camera_rot, camera_trans)
    elif camera_transform is not None and camera_rot is None and camera_trans is None:
        in_camera = torch.nn.functional.pad(vertices, (0, 1), value=1.0) @ camera_transform
    else:
        raise ValueError("give either camera_transform, or both camera_rot and camera_trans")
    corners = index_vertices_by_faces(in_camera, faces)
    in_image = perspective_camera(corners.flatten(1, 2), camera_proj)
    return corners, in_image.view(len(in_image), *faces.shape, 2), face_normals(corners, unit=True)


def spherical_harmonic_lighting(imnormal: Tensor, lights: Tensor) -> Tensor:
    """Lights each pixel with nine spherical harmonics, in Kaolin's order and with its factors.

    Args:
        imnormal: `[B, H, W, 3]` unit normals.
        lights: The `[B, 9]` or `[9]` weights of 1, x, z, y, xy, yz, 3z² - 1, xz and x² - y².

    Returns:
        The `[B, H, W]` brightness.
    """
    check_shape("imnormal", imnormal, "B", "H", "W", 3)
    x, y, z = imnormal.unbind(-1)
    w = lights.reshape(-1, 1, 1, 9).unbind(-1)
    return (
        0.28209479177 * w[0]
        + 0.4886025119 * (w[1] * x + w[2] * z + w[3] * y)
        + 1.09254843059 * y * (w[4] * x + w[5] * z)
        + w[6] * (0.94617469575 * z * z - 0.31539156525)
        + 0.77254840404 * w[7] * x * z
        + 0.38627420202 * w[8] * (x * x - y * y)
    )
