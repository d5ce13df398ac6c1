"""The lens of a pinhole camera, and homogeneous coordinates."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NoReturn

import torch
from torch import Tensor

from bitraster.compat.kaolin._checks import missing


def up_to_homogeneous(vectors: Tensor) -> Tensor:
    """Gives points a fourth coordinate of 1.

    Args:
        vectors: `[..., 3]` points, or `[..., 4]` ones, which are returned as they are.

    Returns:
        `[..., 4]` points.
    """
    if vectors.shape[-1] == 4:
        return vectors
    return torch.nn.functional.pad(vectors, (0, 1), value=1.0)


def down_from_homogeneous(homogeneous_vectors: Tensor) -> Tensor:
    """Divides points by their last coordinate, and drops it.

    Args:
        homogeneous_vectors: `[..., 4]` points.

    Returns:
        `[..., 3]` points.
    """
    return homogeneous_vectors[..., :-1] / homogeneous_vectors[..., -1:]


@dataclass(eq=False)
class PinholeIntrinsics:
    """The lenses of B cameras. `Camera.from_args` makes them.

    Attributes:
        width: The image's width in pixels.
        height: The image's height in pixels.
        focal_x: The `[B]` horizontal focal lengths, in pixels.
        focal_y: The `[B]` vertical focal lengths, in pixels.
        x0: How far right of the image's centre the `[B]` principal points are, in pixels.
        y0: How far above it they are.
        near: The distance to the near plane.
        far: The distance to the far plane.
    """

    width: int
    height: int
    focal_x: Tensor
    focal_y: Tensor
    x0: Tensor
    y0: Tensor
    near: float
    far: float

    def __getattr__(self, name: str) -> NoReturn:
        raise missing("kaolin.render.camera.PinholeIntrinsics", name)

    def projection_matrix(self) -> Tensor:
        """Makes OpenGL's projection matrices.

        Returns:
            New `[B, 4, 4]` matrices, which take columns from camera space to clip space.
        """
        zero = torch.zeros_like(self.focal_x)
        x, y, depth = 2 / self.width, 2 / self.height, self.near - self.far
        rows = [
            [x * self.focal_x, zero, -x * self.x0, zero],
            [zero, y * self.focal_y, -y * self.y0, zero],
            [
                zero,
                zero,
                zero + (self.near + self.far) / depth,
                zero + 2 * self.near * self.far / depth,
            ],
            [zero, zero, zero - 1, zero],
        ]
        return torch.stack([torch.stack(row, 1) for row in rows], 1)

    def project(self, vectors: Tensor) -> Tensor:
        """Moves points from camera space to clip space.

        Args:
            vectors: `[N, 3 or 4]` or `[B, N, 3 or 4]` points.

        Returns:
            `[B, N, 4]` points.
        """
        return up_to_homogeneous(vectors) @ self.projection_matrix().transpose(1, 2)

    def transform(self, vectors: Tensor) -> Tensor:
        """Moves points from camera space to normalised device coordinates.

        Args:
            vectors: `[N, 3 or 4]` or `[B, N, 3 or 4]` points.

        Returns:
            `[B, N, 3]` points, whose coordinates are between -1 and 1 if they are in view.
        """
        return down_from_homogeneous(self.project(vectors))
