"""Cameras as plain matrices, which `prepare_vertices` takes."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from bitraster.compat.kaolin._checks import check_shape


def camera_axes(position: Tensor, look_at: Tensor, up: Tensor, eps: float) -> Tensor:
    """The `[B, 3, 3]` rows that point right, up and backward. `eps` is added to each length."""

    def unit(vectors: Tensor) -> Tensor:
        lengths: Tensor = torch.linalg.vector_norm(vectors, dim=1, keepdim=True)
        return vectors / (lengths + eps)

    check_shape("the camera's position", position, "B", 3)
    check_shape("the camera's up direction", up, "B", 3)
    backward = unit(position - look_at)
    right = unit(torch.linalg.cross(up, backward))
    return torch.stack([right, torch.linalg.cross(backward, right), backward.expand_as(right)], 1)


def generate_perspective_projection(
    fovyangle: float, ratio: float = 1.0, dtype: torch.dtype = torch.float
) -> Tensor:
    """Makes the factors of a perspective projection.

    Args:
        fovyangle: The vertical field of view, in radians.
        ratio: The image's width over its height.
        dtype: The result's type.

    Returns:
        The `[3, 1]` factors of x, y and z.
    """
    half_height = math.tan(fovyangle / 2)
    return torch.tensor([[1 / (ratio * half_height)], [1 / half_height], [-1.0]], dtype=dtype)


def generate_transformation_matrix(
    camera_position: Tensor, look_at: Tensor, camera_up_direction: Tensor
) -> Tensor:
    """Makes the matrices that take points from the world to each camera's space.

    Args:
        camera_position: `[B, 3]` positions. Any of the three arguments may be a batch of one.
        look_at: The `[B, 3]` points that the cameras look at.
        camera_up_direction: `[B, 3]` directions that are up in the image.

    Returns:
        `[B, 4, 3]` matrices, which multiply rows `(x, y, z, 1)` from the right.
    """
    rotation = camera_axes(camera_position, look_at, camera_up_direction, 0.0).transpose(1, 2)
    return torch.cat([rotation, -camera_position[:, None] @ rotation], 1)


def generate_rotate_translate_matrices(
    camera_position: Tensor, look_at: Tensor, camera_up_direction: Tensor
) -> tuple[Tensor, Tensor]:
    """Makes the arguments of `rotate_translate_points`.

    Args:
        camera_position: `[B, 3]` positions. Any of the three arguments may be a batch of one.
        look_at: The `[B, 3]` points that the cameras look at.
        camera_up_direction: `[B, 3]` directions that are up in the image.

    Returns:
        The `[B, 3, 3]` rotations, and the positions as they were given.
    """
    return camera_axes(camera_position, look_at, camera_up_direction, 1e-10), camera_position


def rotate_translate_points(points: Tensor, camera_rot: Tensor, camera_trans: Tensor) -> Tensor:
    """Moves points from the world to each camera's space.

    Args:
        points: `[B, N, 3]` points.
        camera_rot: `[B, 3, 3]` rotations, whose rows are the cameras' axes.
        camera_trans: The cameras' `[B, 3]` or `[B, 3, 1]` positions.

    Returns:
        `[B, N, 3]` points.
    """
    return (points - camera_trans.reshape(-1, 1, 3)) @ camera_rot.transpose(1, 2)


def perspective_camera(points: Tensor, camera_proj: Tensor) -> Tensor:
    """Projects points from camera space onto the image.

    Args:
        points: `[B, N, 3]` points.
        camera_proj: `[3, 1]` or `[B, 3, 1]` factors, from `generate_perspective_projection`.

    Returns:
        `[B, N, 2]` image coordinates.
    """
    scaled = points * camera_proj.reshape(-1, 1, 3)
    return scaled[..., :2] / scaled[..., 2:]
