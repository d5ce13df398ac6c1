"""Other libraries' descriptions of cameras, as the fields of a `Camera`.

Each function takes the forms in which that library's users hold its arrays, and refuses any that
it would misread.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bitraster._graph import tracing
from bitraster._graph.conversions import Conversion, remember
from bitraster._graph.values import Data, Node, Value, shape_of
from bitraster.errors import InvalidArgumentError
from bitraster.tensors import Array, to_numpy

_ROUNDING = 1e-6  # Of an element that should be zero, beside the others.
_MAX_SKEW = 0.01  # Leaving it out moves a point 45 degrees off the axis by this many pixels.


def from_opencv(
    matrix: ArrayLike,
    rotation: Data,
    translation: Data | None,
    distortion: ArrayLike | None,
    fisheye: bool,
) -> dict[str, Any]:
    fields = {
        "intrinsics": _opencv_intrinsics(_floats(matrix, "matrix")),
        "pose": _differentiable_pose(rotation, translation),
        "distortion": None if distortion is None else _opencv_distortion(distortion, fisheye),
        "projection": "fisheye" if fisheye else "perspective",
    }
    _remember("from_opencv", fields, "intrinsics", matrix=matrix)
    if distortion is not None:
        _remember("from_opencv", fields, "distortion", distortion=distortion)
    return fields


def extrinsics(rotation: Data, translation: Data) -> Value:
    shape = shape_of(rotation, "rotation")
    is_ambiguous = shape == shape_of(translation, "translation") == (3, 3)
    if is_ambiguous and not isinstance(rotation, Value) and not tracing.is_tracing():
        _refuse_three_vectors(to_numpy(rotation, "rotation"))
    form = "matrix" if shape[-2:] == (3, 3) else "vector"
    node = Node("extrinsics", **{f"rotation_{form}": rotation}, translation=translation)
    return node.output("pose")


def _differentiable_pose(rotation: Any, translation: Any) -> Data:
    def lazy() -> Data:
        _require_one_translation(shape_of(rotation, "rotation"), translation)
        return rotation if translation is None else extrinsics(rotation, translation)

    def convert() -> Array:
        return _opencv_pose(_floats(rotation, "rotation"), translation)

    sources = {"rotation": rotation} | ({} if translation is None else {"translation": translation})
    if any(isinstance(x, Value) or getattr(x, "requires_grad", False) for x in sources.values()):
        return lazy()
    pose = convert()
    remember(pose, Conversion("from_opencv", "camera.pose", list(sources.items()), convert, lazy))
    return pose


def _remember(maker: str, fields: Mapping[str, Any], field: str, **sources: object) -> None:
    """Lets an error say what became of arguments that are not differentiable."""
    remember(fields[field], Conversion(maker, f"camera.{field}", list(sources.items())))


def _opencv_intrinsics(k: Array) -> Array:
    if k.shape[-2:] in ((3, 4), (4, 4)):
        if not _vanishes(k[..., :3, 3], k[..., 2, 2:3]):
            raise InvalidArgumentError(
                "matrix has a translation in its fourth column: factor it into K, R and t first, "
                "as cv2.decomposeProjectionMatrix does"
            )
        k = k[..., :3, :3]
    _require_shape(k, "matrix", 3, 3)
    if (k[..., 2, 2] == 0).any() or not _vanishes(k[..., 2, :2], k[..., 2, 2:]):
        raise InvalidArgumentError(
            "matrix: the last row must be (0, 0, 1). If cx and cy are there, transpose it"
        )
    k = k / k[..., 2:, 2:]
    if (k[..., [0, 1], [0, 1]] <= 0).any():
        raise InvalidArgumentError("matrix: fx and fy must be positive")
    if (np.abs(k[..., [0, 1], [1, 0]]) > _MAX_SKEW).any():
        raise InvalidArgumentError(
            "matrix: skew is not supported. cv2.fisheye.calibrate finds none with CALIB_FIX_SKEW"
        )
    return np.stack([k[..., 0, 0], k[..., 1, 1], k[..., 0, 2] + 0.5, k[..., 1, 2] + 0.5], -1)


def _require_one_translation(rotation_shape: tuple[int, ...], translation: object) -> None:
    if rotation_shape[-2:] in ((3, 4), (4, 4)):
        if translation is not None:
            raise InvalidArgumentError(
                "leave translation out: rotation's fourth column already holds it"
            )
    elif translation is None:
        raise InvalidArgumentError("translation is required, unless rotation has four columns")


def _opencv_pose(rotation: Array, translation: ArrayLike | None) -> Array:
    _require_one_translation(rotation.shape, translation)
    if translation is None:
        return _affine(rotation, "rotation")
    offsets = _vectors(_floats(translation, "translation"), "translation")
    if rotation.shape[-2:] != (3, 3):
        rotation = _rodrigues(_vectors(rotation, "rotation"))
    elif rotation.shape == offsets.shape == (3, 3):
        _refuse_three_vectors(rotation)
    return _pose(rotation, offsets)


def _refuse_three_vectors(rotation: Array) -> None:
    if not _is_orthogonal(rotation):
        raise InvalidArgumentError(
            "rotation is no rotation matrix. If it is three Rodrigues vectors, give it as [3, 3, 1]"
        )


def _is_orthogonal(matrix: Array) -> bool:
    """Apart from a scale, and as far as a few printed digits tell."""
    squares = matrix @ matrix.T
    return bool(np.abs(squares - np.eye(3) * squares[0, 0]).max() <= 0.02 * squares[0, 0])


def _rodrigues(vectors: Array) -> Array:
    """The matrices that turn about each vector by its length, in radians."""
    angle = np.linalg.norm(vectors, axis=-1)[..., None, None]
    outer = vectors[..., :, None] * vectors[..., None, :]
    cross = np.cross(np.eye(3), vectors[..., None, :])
    half = np.sinc(angle / (2 * np.pi))
    sine = np.sinc(angle / np.pi)
    return np.asarray(np.cos(angle) * np.eye(3) + sine * cross + half * half / 2 * outer)


def _opencv_distortion(distortion: ArrayLike, fisheye: bool) -> Array:
    values = _flat_rows(_floats(distortion, "distortion"))
    counts = (4,) if fisheye else (4, 5, 8, 12, 14)
    if values.ndim not in (1, 2) or values.shape[-1] not in counts:
        raise InvalidArgumentError(
            f"distortion has shape {list(values.shape)}; a {'fisheye' if fisheye else 'lens'} "
            f"has {' or '.join(map(str, counts))} coefficients"
        )
    if values[..., 8:].any():
        raise InvalidArgumentError("distortion: the thin prism and tilt terms are not supported")
    return values[..., :8]


def from_opengl(view: ArrayLike, projection: ArrayLike, height: int, width: int) -> dict[str, Any]:
    p = _require_shape(_floats(projection, "projection"), "projection", 4, 4)
    # Vulkan's and nvdiffrast's users turn y over. The picture is upright either way.
    p = p * np.where(np.arange(4)[:, None] == 1, np.sign(p[..., 1:2, 1:2]), 1)
    first = p.reshape(-1, 4, 4)[0]
    perspective = first[3, 2] != 0
    last_row = [0, 0, -1, 0] if perspective else [0, 0, 0, 1]
    unused = 3 if perspective else 2
    zeros = p[..., [0, 1, 0, 1, 2, 2], [1, 0, unused, unused, 0, 1]]
    scales = p[..., [0, 1], [0, 1]]
    if not np.allclose(p[..., 2:, :], [first[2], last_row]) or not (
        _vanishes(zeros, scales[..., :1]) and (scales > 0).all()
    ):
        raise InvalidArgumentError(
            "projection: expected frustum or ortho matrices with one near and far, which multiply "
            "column vectors. Transpose any that are stored by columns"
        )
    shift = -p[..., :2, 2] if perspective else p[..., :2, 3]
    a, b = first[2, 2:]
    with np.errstate(divide="ignore", invalid="ignore"):
        if perspective:
            near, far = b / (a - 1), math.inf if a == -1 else b / (a + 1)
        else:
            near, far = (b + 1) / a, (b - 1) / a
    if not near < far or (perspective and near < 0):
        raise InvalidArgumentError("projection: z must run from -w at near to w at far")
    doubled = [
        p[..., 0, 0] * width,
        p[..., 1, 1] * height,
        (1 + shift[..., 0]) * width,
        (1 - shift[..., 1]) * height,
    ]
    fields = {
        "intrinsics": np.stack(doubled, -1) / 2,
        "pose": _affine(_floats(view, "view"), "view") * np.array([[1], [-1], [-1]]),
        "projection": "perspective" if perspective else "orthographic",
        "near": float(near),
        "far": float(far),
    }
    _remember("from_opengl", fields, "pose", view=view)
    _remember("from_opengl", fields, "intrinsics", projection=projection)
    return fields


def from_pytorch3d(
    rotation: ArrayLike,
    translation: ArrayLike,
    focal_length: ArrayLike,
    principal_point: ArrayLike,
    size: tuple[int, int],
    in_ndc: bool,
) -> dict[str, Any]:
    focal = _floats(focal_length, "focal_length")
    if focal.ndim < 2 and focal.shape != (2,):
        focal = focal[..., None]
    if focal.shape[-1] == 1:
        focal = np.repeat(focal, 2, -1)
    _require_shape(focal, "focal_length", 2)
    centre = _require_shape(_floats(principal_point, "principal_point"), "principal_point", 2)
    if in_ndc:
        unit = min(size) / 2
        focal, centre = focal * unit, np.array(size) / 2 - centre * unit
    pose = _pose(
        _require_shape(_floats(rotation, "rotation"), "rotation", 3, 3).swapaxes(-1, -2),
        _vectors(_floats(translation, "translation"), "translation"),
    )
    fields = {
        "intrinsics": np.concatenate(_broadcast("focal_length", focal, centre), -1),
        "pose": pose * np.array([[-1], [-1], [1]]),
    }
    _remember("from_pytorch3d", fields, "pose", rotation=rotation, translation=translation)
    lens = {"focal_length": focal_length, "principal_point": principal_point}
    _remember("from_pytorch3d", fields, "intrinsics", **lens)
    return fields


def _floats(data: ArrayLike, name: str) -> Array:
    if getattr(data, "requires_grad", False):
        raise InvalidArgumentError(
            f"{name}: converting it would lose its gradient; give Camera a pose and intrinsics"
        )
    array = to_numpy(data, name).astype(np.float64)
    if not np.isfinite(array).all():
        raise InvalidArgumentError(f"{name} holds NaN or infinity")
    return array


def _require_shape(array: Array, name: str, *trailing: int) -> Array:
    if array.shape[-len(trailing) :] != trailing:
        raise InvalidArgumentError(
            f"{name} has shape {list(array.shape)}; it must end in {list(trailing)}"
        )
    return array


def _vanishes(values: Array, scale: Array) -> bool:
    return bool((np.abs(values) <= _ROUNDING * np.abs(scale)).all())


def _flat_rows(array: Array) -> Array:
    """OpenCV holds a vector as a matrix of one column, or of one row."""
    if array.ndim > 1 and array.shape[-1] == 1:
        return array[..., 0]
    return array[..., 0, :] if array.ndim > 2 and array.shape[-2] == 1 else array


def _vectors(array: Array, name: str) -> Array:
    return _require_shape(_flat_rows(array), name, 3)


def _affine(matrices: Array, name: str) -> Array:
    """The first three rows of matrices that move column vectors."""
    if matrices.shape[-2:] != (3, 4):
        _require_shape(matrices, name, 4, 4)
        if not np.allclose(matrices[..., 3, :], [0, 0, 0, 1], atol=1e-4):
            raise InvalidArgumentError(
                f"{name}: the last row must be (0, 0, 0, 1). "
                "If the translation is there, transpose it"
            )
    return matrices[..., :3, :]


def _broadcast(name: str, first: Array, second: Array) -> tuple[Array, ...]:
    try:
        return tuple(np.broadcast_arrays(first, second))
    except ValueError:
        raise InvalidArgumentError(
            f"{name} is for {len(first)} views, but the argument after it for {len(second)}"
        ) from None


def _pose(rotation: Array, translation: Array) -> Array:
    linear, offset = _broadcast("rotation", rotation, translation[..., None])
    return np.concatenate([linear, offset[..., :1]], -1)
