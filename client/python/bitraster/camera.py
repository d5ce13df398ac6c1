"""Cameras, and constructors for other libraries' conventions."""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from bitraster._graph.bounds import Bounded
from bitraster._graph.graph import Data, Node, Value
from bitraster.errors import InvalidArgumentError
from bitraster.tensors import Array, to_numpy


@dataclass(frozen=True, eq=False, kw_only=True)
class Camera:
    """B views of one size.

    Camera axes are OpenCV's: x right, y down, z forward. Row 0 is the top, and the first pixel's
    centre is at (0.5, 0.5). Depth is z, in world units.
    """

    height: int
    width: int
    intrinsics: Data | None = None
    """[B?, 4]: fx, fy, cx, cy, in pixels."""
    pose: Data | None = None
    """[B?, 3 or 4, 4], from world to camera."""
    projection: Literal["perspective", "orthographic", "clip_space"] = "perspective"
    """With "clip_space", vertices are [B?, V, 4] OpenGL clip positions. Set only the size."""
    y_down: bool = False
    """In clip space, row 0 is then at y = -w."""
    near: float = 0.0
    far: float | None = None

    def replace(self, **changes: Any) -> Camera:
        return dataclasses.replace(self, **changes)

    def settings(self) -> dict[str, Any]:
        return vars(self) | {
            "far": None if self.far == math.inf else self.far,
            "y_down": self.y_down or None,
        }

    @staticmethod
    def orbit(
        scene: Bounded | None = None,
        *,
        height: int,
        width: int,
        views: int = 1,
        azimuth: Data | None = None,
        elevation: Data = 20.0,
        distance: Data | None = None,
        target: Data | None = None,
        fov: float = 40.0,
        near: float = 0.0,
        far: float | None = None,
    ) -> Camera:
        """Cameras that circle `target` with +y up. By default they frame `scene`.

        Angles are in degrees; `fov` is vertical. `azimuth` turns from +z towards +x, and by default
        spaces `views` cameras evenly from 30. Any of the arrays may have one entry for each view.
        Framed spheres get a far plane at twice the distance.
        """
        if scene is not None and (target is None or distance is None):
            centre, radius = scene.bounding_sphere()
            half_angle = math.atan(math.tan(math.radians(fov) / 2) * min(1, width / max(height, 1)))
            target = centre if target is None else target
            if distance is None:  # Rounded, since machines' sines differ in the last digit.
                distance = float(f"{1.05 * radius / max(math.sin(half_angle), 1e-6):.3g}")
                if far is None and getattr(scene, "needs_far_plane", False):
                    far = 2 * distance
        if distance is None:
            raise InvalidArgumentError("Camera.orbit needs a scene to frame, or a distance")
        if azimuth is None:
            azimuth = 30 + np.arange(views) * 360 / max(views, 1)
        node = Node("orbit", target=target, distance=distance, azimuth=azimuth, elevation=elevation)
        return _with_fov(node.output("pose"), fov, height, width).replace(near=near, far=far)

    @staticmethod
    def look_at(
        eye: Data,
        target: Data = (0, 0, 0),
        up: Data = (0, 1, 0),
        *,
        height: int,
        width: int,
        fov: Data = 40.0,
    ) -> Camera:
        """Cameras at `eye`, [B?, 3]. `fov` is vertical, in degrees."""
        return _with_fov(
            Node("look_at", eye=eye, target=target, up=up).output("pose"), fov, height, width
        )

    @staticmethod
    def from_opencv(
        matrix: ArrayLike, rotation: ArrayLike, translation: ArrayLike, *, height: int, width: int
    ) -> Camera:
        """From K [B?, 3, 3], R [B?, 3, 3] and t [B?, 3]. OpenCV puts the first centre at (0, 0)."""
        k = _floats(matrix, "matrix", 3, 3)
        if (k[..., 0, 1] != 0).any():
            raise InvalidArgumentError("matrix: skew is not supported")
        intrinsics = np.stack(
            [k[..., 0, 0], k[..., 1, 1], k[..., 0, 2] + 0.5, k[..., 1, 2] + 0.5], -1
        )
        pose = _pose(_floats(rotation, "rotation", 3, 3), _floats(translation, "translation", 3))
        return Camera(height=height, width=width, intrinsics=intrinsics, pose=pose)

    @staticmethod
    def from_opengl(view: ArrayLike, projection: ArrayLike, *, height: int, width: int) -> Camera:
        """From [B?, 4, 4] matrices with clip = projection @ view @ point, which share near and far.

        The picture is upright, so its rows are in the opposite order to OpenGL's own.
        """
        p = _floats(projection, "projection", 4, 4)
        first = p.reshape(-1, 4, 4)[0]
        perspective = first[3, 2] != 0
        last_row = [0, 0, -1, 0] if perspective else [0, 0, 0, 1]
        if not np.allclose(p[..., 2:, :], [first[2], last_row]) or (p[..., 0, 1] != 0).any():
            raise InvalidArgumentError(
                "projection: expected frustum or ortho matrices with one near and far"
            )
        shift = -p[..., :2, 2] if perspective else p[..., :2, 3]
        a, b = first[2, 2:]
        if perspective:
            near, far = b / (a - 1), math.inf if a == -1 else b / (a + 1)
        else:
            near, far = (b + 1) / a, (b - 1) / a
        doubled = [
            p[..., 0, 0] * width,
            p[..., 1, 1] * height,
            (1 + shift[..., 0]) * width,
            (1 - shift[..., 1]) * height,
        ]
        return Camera(
            height=height,
            width=width,
            intrinsics=np.stack(doubled, -1) / 2,
            pose=_floats(view, "view", 4, 4)[..., :3, :] * np.array([[1], [-1], [-1]]),
            projection="perspective" if perspective else "orthographic",
            near=float(near),
            far=float(far),
        )

    @staticmethod
    def from_pytorch3d(
        rotation: ArrayLike,
        translation: ArrayLike,
        focal_length: ArrayLike,
        principal_point: ArrayLike = (0, 0),
        *,
        height: int,
        width: int,
    ) -> Camera:
        """From a PerspectiveCameras' R, T, and [B?, 2] focal length and centre in NDC."""
        unit = min(height, width) / 2
        focal = _floats(focal_length, "focal_length", 2) * unit
        centre = (
            np.array([width, height]) / 2 - _floats(principal_point, "principal_point", 2) * unit
        )
        pose = _pose(
            _floats(rotation, "rotation", 3, 3).swapaxes(-1, -2),
            _floats(translation, "translation", 3),
        )
        return Camera(
            height=height,
            width=width,
            intrinsics=np.concatenate(np.broadcast_arrays(focal, centre), -1),
            pose=pose * np.array([[-1], [-1], [1]]),
        )


def _with_fov(pose: Value, fov: Data, height: int, width: int) -> Camera:
    intrinsics = Node("field_of_view", degrees=fov, height=height, width=width).output("intrinsics")
    return Camera(height=height, width=width, intrinsics=intrinsics, pose=pose)


def _floats(data: ArrayLike, name: str, *trailing: int) -> Array:
    if getattr(data, "requires_grad", False):
        raise InvalidArgumentError(
            f"{name}: converting it would lose its gradient; give Camera a pose and intrinsics"
        )
    array = to_numpy(data, name).astype(np.float64)
    if array.shape[-len(trailing) :] != trailing:
        raise InvalidArgumentError(
            f"{name} has shape {list(array.shape)}; it must end in {list(trailing)}"
        )
    return array


def _pose(rotation: Array, translation: Array) -> Array:
    linear, offset = np.broadcast_arrays(rotation, translation[..., None])
    return np.concatenate([linear, offset[..., :1]], -1)
