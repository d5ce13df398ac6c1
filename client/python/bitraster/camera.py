"""Cameras, and constructors for other libraries' conventions."""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from bitraster._graph.bounds import Bounded
from bitraster._graph.tracing import fields_of
from bitraster._graph.values import Data, Node, Value
from bitraster.errors import InvalidArgumentError
from bitraster.tensors import Array, to_numpy


@dataclass(frozen=True, eq=False, kw_only=True)
class Camera:
    """A batch of B views that have one image size.

    Camera axes are OpenCV's, with x to the right, y down and z forward. Row 0 is the top, and the
    first pixel's centre is at (0.5, 0.5). Depth is z, in world units. `orbit`, `look_at` and the
    `from_` methods build a camera from other descriptions.

    Attributes:
        height: The image's height in pixels, at most 16384.
        width: The image's width in pixels, at most 16384.
        intrinsics: `[B?, 4]` values of fx, fy, cx and cy, in pixels. They are differentiable, and
            are required except in clip space.
        pose: `[B?, 3 or 4, 4]` matrices from world to camera, not from camera to world. A fourth
            row is ignored. They are differentiable, and are required except in clip space.
        projection: With "perspective", a point's column is `fx * x / z + cx`, and with
            "orthographic" it is `fx * x + cx`. With "clip_space", a mesh's vertices are
            `[B?, V, 4]` OpenGL clip positions, and the camera has only a size and `y_down`.
        y_down: In clip space, whether row 0 is at y = -w, as in Vulkan and nvdiffrast.
        near: The least visible depth, in world units. 0 is allowed, and costs no precision.
        far: The greatest visible depth, in world units. By default there is no limit.
        distortion: OpenCV's distortion coefficients, in its order. In perspective they are
            `[B?, 4, 5 or 8]`: k1, k2, p1, p2, then k3, then k4, k5, k6. A fisheye's are `[B?, 4]`:
            k1 to k4. They are differentiable.

    Example:
        >>> pose = [[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 5]]  # The origin is 5 ahead.
        >>> camera = br.Camera(height=8, width=8, intrinsics=[8, 8, 4, 4], pose=pose)
        >>> renderer.render(br.shapes.cube(), camera).stats["covered_pixels"]
        [16]
    """

    height: int
    width: int
    intrinsics: Data | None = None
    pose: Data | None = None
    projection: Literal["perspective", "orthographic", "clip_space", "fisheye"] = "perspective"
    y_down: bool = False
    near: float = 0.0
    far: float | None = None
    distortion: Data | None = None

    def replace(self, **changes: Any) -> Camera:
        """Makes a copy with some fields changed.

        Args:
            **changes: New values, by field name. A new image size needs new `intrinsics` too.

        Returns:
            The new camera, which shares the other fields' arrays.
        """
        return dataclasses.replace(self, **changes)

    def settings(self) -> dict[str, Any]:
        """Describes the camera as operators take it.

        Returns:
            The fields of the API's `Camera` message, with tensors in place of their names.
        """
        return fields_of(self) | {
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
        """Makes perspective cameras that circle a point with +y up, and can frame a scene.

        The pose is a lazy value, differentiable with respect to the angles, the distance and the
        target.

        Args:
            scene: A `Mesh`, `Spheres`, `Tets` or a `Volume`, whose bounding sphere gives the
                default `target` and `distance`. Its positions must be an array, not a lazy value.
            height: The image's height in pixels.
            width: The image's width in pixels.
            views: How many cameras to space evenly from an azimuth of 30. It is ignored if
                `azimuth` is given.
            azimuth: `[B?]` angles in degrees, from +z towards +x.
            elevation: `[B?]` angles in degrees, from the horizontal towards +y.
            distance: `[B?]` distances from the target, in world units.
            target: The `[B?, 3]` point to look at. Without a scene, it is the origin by default.
            fov: The vertical field of view, in degrees.
            near: The least visible depth, in world units.
            far: The greatest visible depth. By default there is no limit, but `Spheres` that set
                the distance get twice that distance.

        Returns:
            A camera with B views.

        Raises:
            InvalidArgumentError: There is neither a scene nor a distance.

        Example:
            >>> camera = br.Camera.orbit(views=2, elevation=0, distance=5, height=8, width=8)
            >>> poses = renderer.evaluate(camera.pose)[camera.pose]
            >>> print(poses.shape, poses[:, 2, 3].round(3))  # The origin's depth in each view.
            (2, 3, 4) [5. 5.]
        """
        if scene is not None and (target is None or distance is None):
            centre, radius = scene.bounding_sphere()
            half_angle = math.atan(math.tan(math.radians(fov) / 2) * min(1, width / max(height, 1)))
            target = centre if target is None else target
            if distance is None:  # Rounded, since libm's results differ between machines.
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
        """Makes perspective cameras at given points, which look at a target.

        The pose and the intrinsics are lazy values, differentiable with respect to every array.

        Args:
            eye: The `[B?, 3]` positions of the cameras, in world units.
            target: The `[B?, 3]` points to look at.
            up: The `[B?, 3]` directions that appear upward. They must not lie along the line of
                sight.
            height: The image's height in pixels.
            width: The image's width in pixels.
            fov: The `[B?]` vertical fields of view, in degrees.

        Returns:
            A camera with B views.

        Example:
            >>> camera = br.Camera.look_at([0, 0, 5], height=8, width=8, fov=90)
            >>> print(renderer.evaluate(camera.intrinsics)[camera.intrinsics].round(3))
            [4. 4. 4. 4.]
        """
        return _with_fov(
            Node("look_at", eye=eye, target=target, up=up).output("pose"), fov, height, width
        )

    @staticmethod
    def from_opencv(
        matrix: ArrayLike, rotation: ArrayLike, translation: ArrayLike, *, height: int, width: int
    ) -> Camera:
        """Converts cameras from OpenCV, which puts the first pixel's centre at (0, 0).

        Args:
            matrix: The `[B?, 3, 3]` camera matrices K, without skew.
            rotation: The `[B?, 3, 3]` rotation matrices R, from world to camera.
            translation: The `[B?, 3]` translations t, so that a point x goes to `R @ x + t`.
            height: The image's height in pixels.
            width: The image's width in pixels.

        Returns:
            A camera with B views, whose `pose` and `intrinsics` are NumPy arrays.

        Raises:
            InvalidArgumentError: A shape is wrong, K has skew, or a tensor requires a gradient,
                which the conversion would lose.

        Example:
            >>> k = [[100, 0, 31.5], [0, 100, 23.5], [0, 0, 1]]
            >>> camera = br.Camera.from_opencv(k, np.eye(3), [0, 0, 5], height=48, width=64)
            >>> print(camera.intrinsics)
            [100. 100.  32.  24.]
        """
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
        """Converts cameras from OpenGL matrices, with `clip = projection @ view @ point`.

        The picture is upright, so its rows are in the opposite order to OpenGL's own.

        Args:
            view: The `[B?, 4, 4]` matrices from world to eye space.
            projection: The `[B?, 4, 4]` frustum or ortho matrices, all with one near and one far
                plane.
            height: The image's height in pixels.
            width: The image's width in pixels.

        Returns:
            A camera with B views, and with the projection's `near` and `far`.

        Raises:
            InvalidArgumentError: A shape is wrong, a projection is of another form, or a tensor
                requires a gradient, which the conversion would lose.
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
        """Converts cameras from the arguments of PyTorch3D's `PerspectiveCameras`.

        Args:
            rotation: The `[B?, 3, 3]` matrices R, so that a point x goes to `x @ R + T`.
            translation: The `[B?, 3]` translations T.
            focal_length: The `[B?, 2]` focal lengths in NDC, where the image's shorter side is 2
                long.
            principal_point: The `[B?, 2]` principal points in NDC.
            height: The image's height in pixels.
            width: The image's width in pixels.

        Returns:
            A camera with B views, whose `pose` and `intrinsics` are NumPy arrays.

        Raises:
            InvalidArgumentError: A shape is wrong, or a tensor requires a gradient, which the
                conversion would lose.
        """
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
