"""Parses the three files of a COLMAP model, in their binary or their text form.

COLMAP's own reader, pycolmap, takes over 100 MB for all of structure from motion, and the records
are simple. The files of rigs and frames need no reading, since that of the images still holds each
camera's whole pose.
"""

from __future__ import annotations

import math
import re
import struct
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from bitraster._io.posed_frames import errors_at, number
from bitraster.tensors import Array

# The parameters of each model. A binary file gives a model's position in this table.
PARAMETERS = {
    "SIMPLE_PINHOLE": "f cx cy",
    "PINHOLE": "fx fy cx cy",
    "SIMPLE_RADIAL": "f cx cy k1",
    "RADIAL": "f cx cy k1 k2",
    "OPENCV": "fx fy cx cy k1 k2 p1 p2",
    "OPENCV_FISHEYE": "fx fy cx cy k1 k2 k3 k4",
    "FULL_OPENCV": "fx fy cx cy k1 k2 p1 p2 k3 k4 k5 k6",
    "FOV": "fx fy cx cy omega",
    "SIMPLE_RADIAL_FISHEYE": "f cx cy k1",
    "RADIAL_FISHEYE": "f cx cy k1 k2",
    "THIN_PRISM_FISHEYE": "fx fy cx cy k1 k2 p1 p2 k3 k4 sx1 sy1",
    "RAD_TAN_THIN_PRISM_FISHEYE": "fx fy cx cy k0 k1 k2 k3 k4 k5 p0 p1 s0 s1 s2 s3",
    "SIMPLE_DIVISION": "f cx cy k",
    "DIVISION": "fx fy cx cy k",
    "SIMPLE_FISHEYE": "f cx cy",
    "FISHEYE": "fx fy cx cy",
    "EUCM": "fx fy cx cy alpha beta",
    "EQUIRECTANGULAR": "w h",
}

_Record = TypeVar("_Record")
_Point = tuple[int, float, float, float, int, int, int]  # Its id, position and colour.


class CameraRecord(NamedTuple):
    id: int
    model: str
    width: int
    height: int
    parameters: dict[str, float]


class ImageRecord(NamedTuple):
    id: int
    pose: tuple[float, ...]
    """A quaternion with w first and then a translation, from world to camera."""
    camera_id: int
    name: str


def read_cameras(path: Path, warnings: list[str]) -> dict[int, CameraRecord]:
    """Reads cameras.bin or cameras.txt, by id."""
    records = _read(path, _binary_camera, _text_camera, warnings)
    cameras: dict[int, CameraRecord] = {}
    with errors_at(path):
        for camera in records:
            if cameras.setdefault(camera.id, camera) != camera:
                raise ValueError(f"two cameras have the id {camera.id}")
    return cameras


def read_images(path: Path, warnings: list[str]) -> list[ImageRecord]:
    """Reads images.bin or images.txt."""
    return _read(path, _binary_image, _TextImages(), warnings)


def read_points(path: Path, warnings: list[str]) -> tuple[Array, Array]:
    """Reads points3D.bin or points3D.txt, as positions and byte colours in the order of the ids."""
    records = _read(path, _binary_point, _text_point, warnings)
    rows = np.array(records, np.float64).reshape(-1, 7)
    rows = rows[np.argsort(rows[:, 0], kind="stable")]
    is_bad = ~(np.abs(rows[:, 1:4]) < 1e38).all(1) | (np.abs(rows[:, 4:] - 127.5) > 127.5).any(1)
    with errors_at(path):
        if is_bad.any():
            raise ValueError(
                f"point {rows[is_bad][0, 0]:.0f} needs a finite position and colours from 0 to 255"
            )
    return rows[:, 1:4].astype(np.float32), rows[:, 4:].astype(np.uint8)


def pose_matrix(pose: tuple[float, ...]) -> Array:
    """The [3, 4] matrix of an image's pose."""
    *quaternion, tx, ty, tz = (number(x, "each number of the pose") for x in pose)
    length = math.sqrt(math.fsum(x * x for x in quaternion))
    if length < 1e-6:
        raise ValueError("its quaternion is zero")
    w, x, y, z = (value / length for value in quaternion)
    return np.array(
        [
            [1 - 2 * (y * y + z * z), 2 * (x * y - w * z), 2 * (x * z + w * y), tx],
            [2 * (x * y + w * z), 1 - 2 * (x * x + z * z), 2 * (y * z - w * x), ty],
            [2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y), tz],
        ]
    )


def _read(
    path: Path,
    from_binary: Callable[[_Cursor], _Record],
    from_text: Callable[[str], _Record | None],
    warnings: list[str],
) -> list[_Record]:
    with errors_at(path):
        if path.suffix != ".bin":
            return list(_text_records(path, from_text, warnings))
        cursor = _Cursor(path.read_bytes())
        records = [from_binary(cursor) for _ in range(cursor.take("<Q")[0])]
        if cursor.remaining:
            raise ValueError(f"it is damaged: {cursor.remaining} bytes follow its last record")
        return records


class _Cursor:
    def __init__(self, data: bytes) -> None:
        self._data, self._offset = data, 0

    @property
    def remaining(self) -> int:
        return len(self._data) - self._offset

    def skip(self, size: int) -> None:
        if not 0 <= size <= self.remaining:
            raise ValueError("it is cut short, or damaged")
        self._offset += size

    def take(self, layout: str) -> tuple[Any, ...]:
        start = self._offset
        self.skip(struct.calcsize(layout))
        return struct.unpack_from(layout, self._data, start)

    def take_text(self) -> str:
        length = self._data.find(b"\0", self._offset) - self._offset
        text = self._data[self._offset : self._offset + length]
        self.skip(length)
        self.skip(1)
        return text.decode(errors="surrogateescape")


def _binary_camera(cursor: _Cursor) -> CameraRecord:
    camera_id, model_id, width, height = cursor.take("<IiQQ")
    if not 0 <= model_id < len(PARAMETERS):
        raise ValueError(f"camera {camera_id} has the unknown camera model {model_id}")
    model = list(PARAMETERS)[model_id]
    names = PARAMETERS[model].split()
    parameters = dict(zip(names, cursor.take(f"<{len(names)}d"), strict=True))
    return CameraRecord(camera_id, model, width, height, parameters)


def _binary_image(cursor: _Cursor) -> ImageRecord:
    image_id, *pose, camera_id = cursor.take("<I7dI")
    name = cursor.take_text()
    cursor.skip(24 * cursor.take("<Q")[0])  # Its keypoints.
    return ImageRecord(image_id, tuple(pose), camera_id, name)


def _binary_point(cursor: _Cursor) -> _Point:
    fields = cursor.take("<Q3d3BdQ")
    cursor.skip(8 * fields[-1])  # Its track.
    return fields[:7]


def _text_records(
    path: Path, parse: Callable[[str], _Record | None], warnings: list[str]
) -> Iterator[_Record]:
    count, promised = 0, 0
    with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
        for line_number, line in enumerate(map(str.strip, file), 1):
            if header := re.match(r"# Number of \w+: (\d+)", line):
                promised = int(header[1])
            if not line or line.startswith("#"):
                continue
            try:
                record = parse(line)
            except ValueError as error:
                raise ValueError(f"line {line_number}: {error}") from None
            if record is not None:
                count += 1
                yield record
    if count < promised:
        warnings.append(f"{path} may be cut short: it promises {promised} records, and has {count}")


def _fields(line: str, layout: str) -> list[str]:
    """Splits a line into the fields that `layout` names. The last takes the rest of the line."""
    count = len(layout.split())
    fields = line.split(maxsplit=count - 1)
    if len(fields) < count:
        raise ValueError(f"expected {layout}, not {line!r:.60}")
    return fields


def _text_camera(line: str) -> CameraRecord:
    camera_id, model, width, height, rest = _fields(line, "CAMERA_ID MODEL WIDTH HEIGHT PARAMS")
    if model not in PARAMETERS:
        raise ValueError(f"camera {camera_id} has the unknown camera model {model}")
    names, values = PARAMETERS[model].split(), rest.split()
    if len(values) != len(names):
        raise ValueError(f"{model} takes {len(names)} parameters, not {len(values)}")
    parameters = {name: number(value, name) for name, value in zip(names, values, strict=True)}
    size = round(number(width, "the width")), round(number(height, "the height"))
    return CameraRecord(int(camera_id), model, *size, parameters)


class _TextImages:
    """Parses the lines of images.txt in order.

    A line of keypoints follows each image. Scripts leave that line out, so its form is checked too.
    """

    def __init__(self) -> None:
        self._follows_image = False

    def __call__(self, line: str) -> ImageRecord | None:
        words = line.split()
        is_keypoints = len(words) % 3 == 0 and words[-1].lstrip("-").isdecimal()
        self._follows_image = not (self._follows_image and is_keypoints)
        if not self._follows_image:
            return None
        layout = "IMAGE_ID QW QX QY QZ TX TY TZ CAMERA_ID NAME"
        image_id, *pose, camera_id, name = _fields(line, layout)
        return ImageRecord(int(image_id), tuple(map(float, pose)), int(camera_id), name)


def _text_point(line: str) -> _Point:
    point_id, x, y, z, red, green, blue, _ = _fields(line, "POINT3D_ID X Y Z R G B ERROR")
    return int(point_id), float(x), float(y), float(z), int(red), int(green), int(blue)
