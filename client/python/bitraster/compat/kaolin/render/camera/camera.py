"""A batch of pinhole cameras."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from bitraster.compat.kaolin._checks import check_shape, missing
from bitraster.compat.kaolin.render.camera.extrinsics import CameraExtrinsics
from bitraster.compat.kaolin.render.camera.intrinsics import PinholeIntrinsics
from bitraster.compat.kaolin.render.camera.legacy import camera_axes


def _look_at(eye: Tensor, at: Tensor, up: Tensor) -> Tensor:
    rotation = camera_axes(eye, at, up, 1e-12)
    matrix = torch.eye(4, dtype=eye.dtype, device=eye.device).repeat(len(rotation), 1, 1)
    matrix[:, :3] = torch.cat([rotation, -rotation @ eye[..., None]], 2)
    return matrix


@dataclass(eq=False)
class Camera:
    """B pinhole cameras. The members of its two parts can be read from the camera itself.

    Attributes:
        extrinsics: The poses.
        intrinsics: The lenses.
    """

    extrinsics: CameraExtrinsics
    intrinsics: PinholeIntrinsics

    @classmethod
    def from_args(
        cls,
        *,
        width: int,
        height: int,
        eye: Any = None,
        at: Any = None,
        up: Any = None,
        view_matrix: Any = None,
        fov: float | None = None,
        focal_x: float | None = None,
        focal_y: float | None = None,
        x0: float = 0.0,
        y0: float = 0.0,
        near: float = 0.01,
        far: float = 100.0,
        dtype: torch.dtype = torch.float32,
        device: torch.device | str | None = None,
        **others: Any,
    ) -> Camera:
        """Makes cameras from `eye`, `at` and `up` or a `view_matrix`, and `fov` or `focal_x`.

        Args:
            width: The image's width in pixels.
            height: The image's height in pixels.
            eye: The cameras' `[B, 3]` or `[3]` positions.
            at: The `[B, 3]` or `[3]` points that they look at.
            up: `[B, 3]` or `[3]` directions that are up in the image.
            view_matrix: `[B, 4, 4]` or `[4, 4]` matrices from the world to camera space.
            fov: The vertical field of view, in radians.
            focal_x: The horizontal focal length, in pixels.
            focal_y: The vertical focal length. By default it is the same.
            x0: How far right of the image's centre the principal point is, in pixels.
            y0: How far above it the principal point is.
            near: The distance to the near plane.
            far: The distance to the far plane.
            dtype: The type of the cameras' tensors.
            device: Their device. By default it is that of the arguments.
            **others: Kaolin's other arguments, which are not supported.

        Returns:
            The cameras.

        Raises:
            NotImplementedError: There are other arguments.
        """
        if others:
            raise NotImplementedError(f"Bitraster's Camera.from_args has no {', '.join(others)}")
        given = [x for x in (eye, at, up) if x is not None]
        if len(given) == 3 and view_matrix is None:
            points = [torch.as_tensor(x, dtype=dtype, device=device) for x in given]
            matrix = _look_at(*[x.reshape(-1, 3) for x in points])
        elif not given and view_matrix is not None:
            matrix = torch.as_tensor(view_matrix, dtype=dtype, device=device)
            matrix = matrix[None] if matrix.ndim == 2 else matrix
            check_shape("view_matrix", matrix, "B", 4, 4)
        else:
            raise ValueError("give either view_matrix, or all of eye, at and up")
        if fov is not None and focal_x is None and focal_y is None:
            focal_x = height / 2 / math.tan(fov / 2)
        elif fov is not None or focal_x is None:
            raise ValueError("give either fov or focal_x")
        zero = matrix.new_zeros(len(matrix))
        fx, fy = zero + focal_x, zero + (focal_x if focal_y is None else focal_y)
        lens = PinholeIntrinsics(width, height, fx, fy, zero + x0, zero + y0, near, far)
        return cls(CameraExtrinsics(matrix), lens)

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_") and name not in ("extrinsics", "intrinsics"):
            for part in (self.extrinsics, self.intrinsics):
                if hasattr(part, name):
                    return getattr(part, name)
        raise missing("kaolin.render.camera.Camera", name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in ("extrinsics", "intrinsics"):  # It would not reach the part that uses it.
            raise missing("setting kaolin.render.camera.Camera", name)
        super().__setattr__(name, value)

    def __len__(self) -> int:
        """Counts the cameras.

        Returns:
            B.
        """
        return len(self.extrinsics.view_matrix())

    def view_projection_matrix(self) -> Tensor:
        """Multiplies the projection and view matrices.

        Returns:
            `[B, 4, 4]` matrices, which take columns from the world to clip space.
        """
        return self.intrinsics.projection_matrix() @ self.extrinsics.view_matrix()

    def transform(self, vectors: Tensor) -> Tensor:
        """Moves points from the world to normalised device coordinates.

        Args:
            vectors: `[N, 3]` or `[B, N, 3]` points.

        Returns:
            `[B, N, 3]` points. With one camera, they have the shape of `vectors`.
        """
        projected = self.intrinsics.transform(self.extrinsics.transform(vectors))
        return projected.reshape(vectors.shape) if len(self) == 1 else projected
