"""Cameras, and constructors for other libraries' conventions."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from bitraster import _camera_conventions as conventions
from bitraster._graph.bounds import Bounded
from bitraster._graph.tracing import fields_of
from bitraster._graph.values import Data, Node, Value, shape_of
from bitraster._graph.views import count_views, join, pick_views
from bitraster._summaries import describe_fields
from bitraster.errors import InvalidArgumentError
from bitraster.tensors import Array

_RANKS = {"pose": 2, "intrinsics": 1, "distortion": 1}  # Of each tensor, without its views.


@dataclass(frozen=True, eq=False, kw_only=True)
class Camera:
    """A batch of B views that have one image size.

    Camera axes are OpenCV's, with x to the right, y down and z forward. Row 0 is the top, and the
    first pixel's centre is at (0.5, 0.5). Depth is z, in world units. `orbit`, `look_at` and the
    `from_` methods build a camera from other descriptions. `len(camera)` is B, `camera[i]` picks
    views, and `Camera.stack` joins them.

    Attributes:
        height: The image's height in pixels, at most 16384.
        width: The image's width in pixels, at most 16384.
        intrinsics: `[B?, 4]` values of fx, fy, cx and cy, in pixels. They are differentiable, and
            are required except in clip space.
        pose: `[B?, 3 or 4, 4]` matrices from world to camera, not from camera to world. A fourth
            row is ignored. They are differentiable. By default the camera is at the origin, with
            the world's axes.
        projection: With "perspective", a point's column is `fx * x / z + cx`, and with
            "orthographic" it is `fx * x + cx`. With "fisheye", a point lies as many focal lengths
            from the centre as it is radians from the axis. With "clip_space", a mesh's vertices
            are `[B?, V, 4]` OpenGL clip positions, and the camera has only a size and `y_down`.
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

    __repr__ = describe_fields

    def replace(self, **changes: Any) -> Camera:
        """Makes a copy with some fields changed.

        Args:
            **changes: New values, by field name. A new image size needs new `intrinsics` too.

        Returns:
            The new camera, which shares the other fields' arrays.
        """
        return dataclasses.replace(self, **changes)

    def __len__(self) -> int:
        """Counts the views.

        Returns:
            B, which is 1 if no tensor has that axis.

        Raises:
            InvalidArgumentError: The tensors have different numbers of views.
        """
        counts = {name: count_views(data, _RANKS[name], name) for name, data in self._tensors()}
        if len(several := set(counts.values()) - {1}) > 1:
            raise InvalidArgumentError(f"the camera's tensors differ in their views: {counts}")
        return several.pop() if several else 1

    def __getitem__(self, index: int | slice | ArrayLike) -> Camera:
        """Picks views.

        A lens that all views share stays the same object. The other arrays are new, so look
        gradients up by those: asking for the old ones' is an error. Lazy values, such as those of
        `array.asarray`, and PyTorch tensors keep their history.

        Args:
            index: A number, a slice, a list of numbers, or a mask with an entry for each view.

        Returns:
            A camera with those views, in that order.

        Raises:
            IndexError: There is no such view.

        Example:
            >>> camera = br.Camera.orbit(views=8, distance=5, height=8, width=8)
            >>> len(camera), len(camera[0]), len(camera[::2])
            (8, 1, 4)
        """
        key: Any = index if isinstance(index, slice) else np.asarray(index)
        views = np.arange(len(self))[key].tolist()
        return self.replace(
            **{
                name: pick_views(data, _RANKS[name], name, views)
                for name, data in self._tensors()
                if name == "pose" or count_views(data, 1, name) > 1
            }
        )

    def __bool__(self) -> bool:
        return True

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        # To NumPy a camera is one object and not a sequence, as in `rng.choice(cameras)`.
        array = np.empty((), object)
        array[()] = self
        return array

    def _tensors(self) -> list[tuple[str, Data]]:
        tensors = {name: getattr(self, name) for name in _RANKS}
        if self.pose is None and self.projection != "clip_space":
            tensors["pose"] = np.eye(3, 4)
        return [(name, data) for name, data in tensors.items() if data is not None]

    @staticmethod
    def stack(cameras: Sequence[Camera]) -> Camera:
        """Joins the views of several cameras into one.

        Args:
            cameras: At least one. They must agree in size, projection, `near` and `far`. Their
                lenses may differ, and some may have no distortion.

        Returns:
            A camera with all their views, in order. Its tensors are new arrays if theirs are all
            arrays, and otherwise lazy values, except that a lens which all share is kept.

        Raises:
            InvalidArgumentError: There is no camera, or they differ in a setting.

        Example:
            >>> eyes = [0, 0, 5], [5, 0, 0]
            >>> len(br.Camera.stack([br.Camera.look_at(eye, height=8, width=8) for eye in eyes]))
            2
        """
        cameras = list(cameras)
        if not cameras:
            raise InvalidArgumentError("there must be at least one camera")
        for name in ("height", "width", "projection", "y_down", "near", "far"):
            if len(found := {camera.settings()[name] for camera in cameras}) > 1:
                raise InvalidArgumentError(
                    f"to be stacked, cameras must have one {name}, not {sorted(map(str, found))}"
                )
        return cameras[0].replace(**{name: _stack_field(cameras, name) for name in _RANKS})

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
            scene: A `Mesh` or any other scene, whose bounding sphere gives the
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
        matrix: ArrayLike,
        rotation: Data,
        translation: Data | None = None,
        distortion: ArrayLike | None = None,
        *,
        height: int,
        width: int,
        fisheye: bool = False,
    ) -> Camera:
        """Converts cameras from OpenCV, which puts the first pixel's centre at (0, 0).

        Vectors may be columns, as `cv2.calibrateCamera` and `cv2.solvePnP` return them.

        `rotation` and `translation` are differentiable: name them in `wrt`, or give them to an
        optimiser. Arrays are read now, so make the camera again after you change one. For the
        lens's gradient, use the camera's `intrinsics` and `distortion`.

        Args:
            matrix: The `[B?, 3, 3]` camera matrices K, at any scale and without skew. They may be
                padded to 4 by 4.
            rotation: From world to camera: `[B?, 3, 3]` matrices R, `[B?, 3]` Rodrigues vectors,
                or `[B?, 3 or 4, 4]` matrices that hold the translation too. A `[3, 3]` array is
                one matrix, so give three vectors as `[3, 3, 1]`.
            translation: The `[B?, 3]` translations t, so that a point x goes to `R @ x + t`.
            distortion: The `[B?, 4, 5 or 8]` coefficients. Any further ones must be zero.
            height: The image's height in pixels.
            width: The image's width in pixels.
            fisheye: Whether they come from `cv2.fisheye`, whose model has four coefficients.

        Returns:
            A camera with B views, whose `pose`, `intrinsics` and `distortion` are NumPy arrays.
            The pose is lazy instead if `rotation` or `translation` is, or requires a gradient.

        Raises:
            InvalidArgumentError: A shape is wrong, K is transposed or has skew, or `matrix` or
                `distortion` requires a gradient, which the conversion would lose.

        Example:
            >>> k = [[100, 0, 31.5], [0, 100, 23.5], [0, 0, 1]]
            >>> camera = br.Camera.from_opencv(k, np.eye(3), [0, 0, 5], height=48, width=64)
            >>> print(camera.intrinsics)
            [100. 100.  32.  24.]
        """
        fields = conventions.from_opencv(matrix, rotation, translation, distortion, fisheye)
        return Camera(height=height, width=width, **fields)

    @staticmethod
    def from_opengl(view: ArrayLike, projection: ArrayLike, *, height: int, width: int) -> Camera:
        """Converts cameras from OpenGL matrices, with `clip = projection @ view @ point`.

        The picture is upright, so its rows are in the opposite order to OpenGL's own. It is so too
        if the projection turns y over, as those for Vulkan and nvdiffrast often do.

        Args:
            view: The `[B?, 3 or 4, 4]` matrices from world to eye space.
            projection: The `[B?, 4, 4]` frustum or ortho matrices, all with one near and one far
                plane. Depth must run from -1 to 1: one from 0 to 1 gives about half its `near`.
            height: The image's height in pixels.
            width: The image's width in pixels.

        Returns:
            A camera with B views, and with the projection's `near` and `far`.

        Raises:
            InvalidArgumentError: A shape is wrong, a matrix is transposed or of another form, or a
                tensor requires a gradient, which the conversion would lose.
        """
        fields = conventions.from_opengl(view, projection, height, width)
        return Camera(height=height, width=width, **fields)

    @staticmethod
    def from_pytorch3d(
        rotation: ArrayLike,
        translation: ArrayLike,
        focal_length: ArrayLike = 1.0,
        principal_point: ArrayLike = (0, 0),
        *,
        height: int,
        width: int,
        in_ndc: bool = True,
    ) -> Camera:
        """Converts cameras from the arguments of PyTorch3D's `PerspectiveCameras`.

        Args:
            rotation: The `[B?, 3, 3]` matrices R, so that a point x goes to `x @ R + T`.
            translation: The `[B?, 3]` translations T.
            focal_length: One number, one for each view, or `[B?, 2]` values along x and y. Two
                numbers are x and y, so give one for each of two views as `[2, 1]`.
            principal_point: The `[B?, 2]` principal points.
            height: The image's height in pixels.
            width: The image's width in pixels.
            in_ndc: Whether those two are in NDC, where the image's shorter side is 2 long, or in
                pixels.

        Returns:
            A camera with B views, whose `pose` and `intrinsics` are NumPy arrays.

        Raises:
            InvalidArgumentError: A shape is wrong, or a tensor requires a gradient, which the
                conversion would lose.
        """
        fields = conventions.from_pytorch3d(
            rotation, translation, focal_length, principal_point, (width, height), in_ndc
        )
        return Camera(height=height, width=width, **fields)


def extrinsics(rotation: Data, translation: Data) -> Value:
    """Builds the matrices `[R | t]` from OpenCV's forms, lazily. Both are differentiable.

    Vectors may be columns, as `cv2.solvePnP` returns them.

    Args:
        rotation: `[B?, 3, 3]` matrices, or `[B?, 3]` Rodrigues vectors, which lie along the axis
            and are as long as the angle in radians. A `[3, 3]` array is one matrix, so give three
            vectors as `[3, 3, 1]`. Fit vectors, since a gradient step leaves a matrix no rotation.
        translation: `[B?, 3]`, in world units.

    Returns:
        `[B?, 3, 4]` matrices, for a camera's pose or `Mesh.transformed`.

    Raises:
        InvalidArgumentError: With three translations, a `[3, 3]` array is no rotation matrix.

    Example:
        >>> pose = br.extrinsics([0, 0, np.pi / 2], [0, 0, 5])
        >>> print(renderer.evaluate(pose)[pose].round().astype(int).tolist())
        [[0, -1, 0, 0], [1, 0, 0, 0], [0, 0, 1, 5]]
    """
    return conventions.extrinsics(rotation, translation)


@dataclass(frozen=True, eq=False)
class Projected:
    """The lazy results of `project`.

    Attributes:
        pixels: `[B, V, 2]` columns and rows. The first pixel's centre is at (0.5, 0.5), so OpenCV's
            coordinates are 0.5 less.
        depth: `[B, V]` values of z in camera space.
    """

    pixels: Value
    depth: Value


def project(points: Data, camera: Camera) -> Projected:
    """Finds where points appear in a camera's images, lens included.

    The results are differentiable with respect to the points and all of the camera's tensors.
    Nothing is clipped or hidden. As in OpenCV, a point behind the camera lands where its opposite
    does, so check `depth` if there may be any.

    Args:
        points: `[B?, V, 3]` positions in world units.
        camera: The B views, which must not be in clip space.

    Returns:
        The points' pixel coordinates and depths.

    Example:
        >>> camera = br.Camera.look_at([0, 0, 5], height=8, width=8, fov=90)
        >>> pixels = br.project([[0, 0, 0], [2.5, 0, 0]], camera).pixels
        >>> print(renderer.evaluate(pixels)[pixels][0].round(3).tolist())
        [[4.0, 4.0], [6.0, 4.0]]
    """
    return Node("project", points=points, camera=camera.settings()).outputs(Projected)


def _with_fov(pose: Value, fov: Data, height: int, width: int) -> Camera:
    intrinsics = Node("field_of_view", degrees=fov, height=height, width=width).output("intrinsics")
    return Camera(height=height, width=width, intrinsics=intrinsics, pose=pose)


def _stack_field(cameras: Sequence[Camera], name: str) -> Data | None:
    """One tensor for all the cameras' views. Missing coefficients are zeros."""
    given = [dict(camera._tensors()).get(name) for camera in cameras]
    if all(data is given[0] for data in given) and (
        given[0] is None or (name != "pose" and count_views(given[0], 1, name) == 1)
    ):
        return given[0]
    if name != "distortion" and any(data is None for data in given):
        raise InvalidArgumentError(f"to be stacked, each camera needs its {name}")
    parts = [
        np.zeros((len(camera), 4))
        if data is None
        else pick_views(data, _RANKS[name], name, list(range(len(camera))))
        for camera, data in zip(cameras, given, strict=True)
    ]
    # Poses differ in having a fourth row, which is ignored, and lenses in their coefficients.
    longest = max(shape_of(part)[1] for part in parts)
    for i, part in enumerate(parts):
        views, length, *rest = shape_of(part)
        if length < longest and name != "intrinsics":
            padding = np.zeros((views, longest - length, *rest)) + ([0, 0, 0, 1] if rest else 0)
            parts[i] = join([part, padding], -_RANKS[name])
    return join(parts, -1 - _RANKS[name])
