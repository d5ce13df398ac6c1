"""Reads a transforms.json, as NeRF-synthetic, instant-ngp and nerfstudio write it.

The format has no specification, and its only readers are parts of those programs. All three put the
first pixel's centre at (0.5, 0.5), as we do, and give matrices from an OpenGL camera to the world.
"""

from __future__ import annotations

import json
import math
import posixpath
import warnings
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from bitraster._io.mesh_files import load_spheres
from bitraster._io.posed_frames import (
    FISHEYE_MODELS,
    IMAGE_SUFFIXES,
    PERSPECTIVE_MODELS,
    Capture,
    Focal,
    Frame,
    Lens,
    Pinhole,
    Reading,
    errors_at,
    first_file,
    largest_copy,
    number,
    report_missing,
    unsupported_lens,
)
from bitraster.errors import BitrasterError, FileWarning, InvalidArgumentError
from bitraster.tensors import Array, to_numpy

_Entries = dict[str, Any]

_OTHER_LENS_KEYS = ("latlong", "equirectangular", "orthographic", "ftheta_p1")  # instant-ngp's.
_COEFFICIENTS = ("k1", "k2", "k3", "k4", "p1", "p2", "k5", "k6")  # distortion_params has six.
_NEVER_NULL = ("fl_x", "fl_y", "cx", "cy", "w", "h")  # Some writers turn NaN into null.
_UNUSED_KEYS = (
    *("rolling_shutter", "transform_matrix_end", "white_transparent", "black_transparent"),
    *("from_mitsuba", "n_frames", "envmap", "fisheye_crop_radius", "depth_path", "depth_file_path"),
)


def find_transforms(path: Path, split: str | None) -> Path | None:
    """The JSON file that a folder or a path stands for, if there is one."""
    if not path.is_dir():
        return path if path.is_file() else None
    names = ["transforms.json", "transforms_train.json"]
    if split is not None:
        names = [f"transforms_{split}.json", "transforms.json"]
    return first_file([path / name for name in names])


def read_transforms(
    index: Path, split: str | None, images: Path | None, reading: Reading
) -> Capture:
    """Reads the frames in the file's order. `images` takes the place of their common folder."""
    with errors_at(index):
        try:
            shared = _entries(json.loads(index.read_bytes()), "it")
        except (json.JSONDecodeError, UnicodeError) as error:
            raise ValueError(f"{error}, so it is not valid JSON") from None
        listed = shared.pop("frames", None)
        if not isinstance(listed, list) or not listed:
            raise ValueError("it has no frames")
    own: list[_Entries] = []
    names: list[str] = []
    for i, frame in enumerate(listed):
        with errors_at(f"{index}, frame {i}"):
            own.append(_entries(frame, "it"))
            names.append(_path(shared | own[i], "file_path"))
    with errors_at(index):
        chosen = _frames_of_split(index, shared, names, split)
        files, are_copies = _image_paths(index.parent, names, images)

    frames, missing = [], []
    for i in chosen:
        where = f"{index}, frame {i}"
        with errors_at(where):
            file = first_file([Path(f"{files[i]}{suffix}") for suffix in ("", *IMAGE_SUFFIXES)])
            if file is None:
                missing.append(names[i])
                continue
            entries = shared | own[i]
            pinhole = _pinhole(shared, own[i], are_copies, reading)
            lens, mask = _lens(entries, reading), _mask(index.parent, entries, reading)
            frames.append(Frame(names[i], where, file, mask, _pose(entries), pinhole, lens))
    if not frames:
        raise InvalidArgumentError(
            f"{index}, frame {chosen[0]}: there is no image {files[chosen[0]]}, "
            "nor that of any other frame"
        )
    report_missing(index, missing, len(frames), reading)
    _report_unused(index, [shared, *own], frames, reading)
    return Capture(index, frames, *_points(index, shared, reading), is_colmap=False)


def _entries(value: Any, name: str) -> _Entries:
    if not isinstance(value, dict):
        raise ValueError(f"{name} must be a JSON object, not {value!r:.40}")
    return {key: item for key, item in value.items() if item is not None or key in _NEVER_NULL}


def _path(entries: _Entries, key: str) -> str:
    if key not in entries:
        raise ValueError(f"'{key}' is missing")
    return _normalized(entries[key])


def _normalized(path: object) -> str:
    return str(PurePosixPath(str(path).replace("\\", "/")))


def _frames_of_split(
    index: Path, shared: _Entries, names: list[str], split: str | None
) -> list[int]:
    if split is None or index.stem.endswith(f"_{split}"):
        return list(range(len(names)))
    key = f"{split}_filenames"
    if not isinstance(shared.get(key), list) or not shared[key]:
        raise ValueError(
            f"there is no {split} split, as transforms_{split}.json or {key} would give: load all "
            "the frames, and use hold_out"
        )
    wanted = {_normalized(name) for name in shared[key]}
    if unknown := wanted - {*names}:
        raise ValueError(f"{key} lists {min(unknown)}, which is no frame's file_path")
    return [i for i, name in enumerate(names) if name in wanted]


def _image_paths(folder: Path, names: list[str], images: Path | None) -> tuple[list[Path], bool]:
    """Where each image should be, and whether that is in another folder than the file names."""
    if len({posixpath.isabs(name) for name in names}) > 1:
        common = ""
    else:
        common = posixpath.commonpath([posixpath.dirname(name) for name in names])
    chosen = largest_copy(folder / common) if images is None else folder / images
    if chosen == folder / common:
        return [folder / name for name in names], False
    return [chosen / PurePosixPath(name).relative_to(common) for name in names], True


def _mask(folder: Path, entries: _Entries, reading: Reading) -> Path | None:
    if not entries.get("mask_path") or not reading.uses("masks"):
        return None
    path = folder / _path(entries, "mask_path")
    path = largest_copy(path.parent) / path.name
    return first_file([Path(f"{path}{suffix}") for suffix in ("", *IMAGE_SUFFIXES)]) or path


def _focal(entries: _Entries, axis: str) -> Focal | None:
    if (key := f"fl_{axis}") in entries:
        return Focal(number(entries[key], key, positive=True))
    for key, half_turn in ((f"camera_angle_{axis}", math.pi), (f"{axis}_fov", 180)):
        if key in entries:
            angle = number(entries[key], key, positive=True)
            if not 1e-9 < angle < half_turn:
                unit = "degrees" if half_turn == 180 else "radians"
                raise ValueError(f"{key} is {angle:g}, which is no field of view in {unit}")
            return Focal(angle * (math.pi / half_turn), is_angle=True)
    return None


def _pinhole(shared: _Entries, own: _Entries, is_copy: bool, reading: Reading) -> Pinhole:
    entries = shared | own
    focals = [_focal(entries, axis) for axis in "xy"]
    if not any(focals):
        raise ValueError("'camera_angle_x' is missing, and so is 'fl_x'")
    # As in instant-ngp, a frame that gives a focal length in any form takes none from the file.
    own_focals = [] if "frame-focal" in reading.ignore else [_focal(own, axis) for axis in "xy"]
    if any(own_focals) and own_focals != focals and reading.uses("frame-focal"):
        focals = own_focals
    cx, cy, width, height = (
        number(entries[key], key, positive=key in "wh") if key in entries else None
        for key in ("cx", "cy", "w", "h")
    )
    is_in_pixels = any([cx, cy, *(focal and not focal.is_angle for focal in focals)])
    if is_copy and is_in_pixels and not (width and height):
        raise ValueError("without w and h, its intrinsics fit only the images that it names")
    return Pinhole(focals[0], focals[1], cx, cy, width, height)


def _lens(entries: _Entries, reading: Reading) -> Lens:
    if "lens" in reading.ignore:
        return Lens()
    model = str(entries.get("camera_model", "")).strip().upper() or "OPENCV"
    if model not in (*PERSPECTIVE_MODELS, *FISHEYE_MODELS, "PERSPECTIVE"):
        raise unsupported_lens(f"the camera_model {entries['camera_model']}")
    for key in _OTHER_LENS_KEYS:
        if entries.get(key):
            raise unsupported_lens(f"the lens that {key} selects")
    listed = entries.get("distortion_params", [])
    if not isinstance(listed, list) or len(listed) not in (0, 6):
        raise ValueError("distortion_params must list k1, k2, k3, k4, p1 and p2")
    given = entries | dict(zip(_COEFFICIENTS, listed, strict=False))
    k1, k2, k3, k4, p1, p2, k5, k6 = (number(given.get(key, 0), key) for key in _COEFFICIENTS)

    if model in FISHEYE_MODELS or entries.get("is_fisheye") not in (None, False, "false"):
        if p1 or p2 or k5 or k6:
            raise unsupported_lens("a fisheye with p1, p2, k5 or k6")
        lens = Lens(True, (k1, k2, k3, k4))
    elif k4 and model != "FULL_OPENCV" and not {"k5", "k6"} & given.keys():
        # OpenCV's k4 is in a denominator, so nerfstudio's cannot take its place.
        raise unsupported_lens("k4 as nerfstudio means it, the factor of r**8,")
    else:
        lens = Lens(False, (k1, k2, p1, p2, k3, k4, k5, k6))
    if lens.is_fisheye or any(lens.distortion):
        reading.uses("lens")
    return lens


def _pose(entries: _Entries) -> Array:
    key = "transform_matrix"
    rows = entries.get(key, entries.get("transform_matrix_start"))
    if rows is None:
        raise ValueError(f"'{key}' is missing")
    if not (
        isinstance(rows, list)
        and len(rows) in (3, 4)
        and all(isinstance(row, list) and len(row) == 4 for row in rows)
    ):
        raise ValueError(f"{key} must have 3 or 4 rows of 4 numbers")
    matrix = np.array([[number(x, f"each entry of {key}") for x in row] for row in rows])
    if np.abs(matrix[3:, :3]).sum() > 1e-3 and not matrix[:3, 3].any():
        raise ValueError(f"{key} is transposed: its translation must be the last column")
    if np.linalg.matrix_rank(matrix[:3, :3], tol=1e-6 * np.abs(matrix[:3, :3]).max() + 1e-30) < 3:
        raise ValueError(f"{key} has no inverse")
    pose: Array = np.linalg.inv(np.vstack([matrix[:3], [0, 0, 0, 1]]))[:3] * [[1], [-1], [-1]]
    pose[np.abs(pose) < 1e-9 * np.abs(pose).max()] = 0  # Machines' inverses differ in such noise.
    return pose


def _report_unused(
    index: Path, objects: list[_Entries], frames: list[Frame], reading: Reading
) -> None:
    def is_set(value: Any) -> bool:
        return any(value) if isinstance(value, list) else bool(value)

    unused = [key for key in _UNUSED_KEYS if any(is_set(entries.get(key)) for entries in objects)]
    if "masks" not in reading.ignore:
        folders = {frame.image.parent for frame in frames}
        for pattern in ("dynamic_mask_*.png", "*.alpha.*"):  # instant-ngp looks for these.
            if any(any(folder.glob(pattern)) for folder in folders):
                unused.append(f"the files {pattern}")
        if "masks" not in reading.used and (index.parent / "masks").is_dir():
            unused.append("the folder masks, since no frame has a mask_path")
    if unused:
        reading.warnings.append(f"{index}: ignored {', '.join(unused)}")


def _points(index: Path, shared: _Entries, reading: Reading) -> tuple[Array | None, Array | None]:
    """nerfstudio's points. It writes them in the world of the poses, after applied_transform."""
    if not shared.get("ply_file_path") or not reading.uses("points"):
        return None, None
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", FileWarning)
            cloud = load_spheres(index.parent / _path(shared, "ply_file_path"))
    except BitrasterError as error:
        reading.warnings.append(f"{index}: left out the points of ply_file_path: {error}")
        return None, None
    reading.warnings += [str(warning.message) for warning in caught]
    if cloud.features is None:
        return to_numpy(cloud.positions), None
    colors = np.rint(255 * to_numpy(cloud.features).clip(0, 1)).astype(np.uint8)
    return to_numpy(cloud.positions), colors
