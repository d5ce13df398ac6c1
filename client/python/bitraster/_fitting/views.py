"""What a fit to photographs needs to know of their cameras."""

from __future__ import annotations

import numpy as np

from bitraster._graph.values import Data
from bitraster.camera import Camera
from bitraster.tensors import Array, to_numpy

_WIDEST_FISHEYE = 0.7  # A fisheye's view may reach behind it, and the object does not.


def per_view_arrays(camera: Camera) -> list[Data]:
    """A camera's arrays that have a row for each view, for a `MiniBatch`. The pose must be one."""
    views = len(to_numpy(camera.pose))
    arrays = (camera.pose, camera.intrinsics, camera.distortion)
    return [x for x in arrays if x is not None and to_numpy(x).shape[:-1][:1] == (views,)]


def first_view(camera: Camera) -> Camera:
    """The first view, in arrays of its own and without the views' axis.

    Checkpoints depend on those shapes, so `camera[0]` cannot take its place.
    """

    def first(data: Data | None) -> Array | None:
        if data is None:
            return None
        array = to_numpy(data)
        return np.array(array[0] if array.ndim > 1 else array)

    return camera.replace(
        pose=first(camera.pose),
        intrinsics=first(camera.intrinsics),
        distortion=first(camera.distortion),
    )


def thumbnail_view(camera: Camera, side: int) -> Camera:
    """The first view, with at most `side` pixels on a side."""
    view, scale = first_view(camera), min(1, side / max(camera.height, camera.width))
    height, width = (max(round(size * scale), 1) for size in (camera.height, camera.width))
    factors = [width / camera.width, height / camera.height] * 2
    intrinsics = to_numpy(view.intrinsics) * factors
    return view.replace(height=height, width=width, intrinsics=intrinsics)


def positions_of(camera: Camera) -> Array:
    """The `[B, 3]` positions of cameras whose poses are a rotation and a translation."""
    poses = to_numpy(camera.pose).astype(float)
    return np.asarray(-(poses[:, :3, :3] * poses[:, :3, 3:]).sum(1))


def region_in_view(camera: Camera) -> tuple[Array, float]:
    """Returns the point nearest to all optical axes, and the radius that a typical view covers."""
    poses, intrinsics = (to_numpy(x).astype(float) for x in (camera.pose, camera.intrinsics))
    across = poses[:, :2].reshape(-1, 4)
    centre = np.linalg.lstsq(across[:, :3], -across[:, 3], rcond=1e-3)[0]
    depths = np.abs(poses[:, 2] @ [*centre, 1])
    slopes = (intrinsics[..., 2:] / intrinsics[..., :2]).min(-1)
    if camera.projection == "fisheye":
        slopes = np.minimum(slopes, _WIDEST_FISHEYE)
    radius = float(f"{0.9 * np.median(depths * slopes):.3g}") or 1.0
    step = radius / 256  # The centre is rounded, since LAPACK's results differ between machines.
    return np.round(centre / step) * step + 0.0, radius


def face_apart(camera: Camera) -> bool:
    """Whether the point nearest to all optical axes lies behind most of the cameras."""
    depths = to_numpy(camera.pose)[:, 2] @ [*region_in_view(camera)[0], 1]
    return bool(np.median(depths) < 0)
