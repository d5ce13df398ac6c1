"""Where cameras stand, and which way they look."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NoReturn

from torch import Tensor

from bitraster.compat.kaolin._checks import missing


@dataclass(eq=False, repr=False)
class CameraExtrinsics:
    """The poses of B cameras. `Camera.from_args` makes them."""

    _matrix: Tensor

    def __getattr__(self, name: str) -> NoReturn:
        raise missing("kaolin.render.camera.CameraExtrinsics", name)

    @property
    def R(self) -> Tensor:
        """The `[B, 3, 3]` rotations from the world to camera space."""
        return self._matrix[:, :3, :3]

    @property
    def t(self) -> Tensor:
        """The `[B, 3, 1]` translations that follow the rotations."""
        return self._matrix[:, :3, 3:]

    def view_matrix(self) -> Tensor:
        """Gives the poses as matrices.

        Returns:
            `[B, 4, 4]` matrices, which take columns `(x, y, z, 1)` from the world to camera space.
        """
        return self._matrix

    def cam_pos(self) -> Tensor:
        """Finds where the cameras are.

        Returns:
            `[B, 3, 1]` positions in the world.
        """
        return -self.R.transpose(1, 2) @ self.t

    def transform(self, vectors: Tensor) -> Tensor:
        """Moves points from the world to each camera's space.

        Args:
            vectors: `[N, 3]` or `[B, N, 3]` points.

        Returns:
            `[B, N, 3]` points.
        """
        return vectors @ self.R.transpose(1, 2) + self.t.transpose(1, 2)
