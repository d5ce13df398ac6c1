"""Finds a COLMAP model with its images and masks, and converts its cameras.

COLMAP's axes, poses and pixel centres are ours, and its coefficients are OpenCV's.
"""

from __future__ import annotations

import os
from pathlib import Path

from bitraster._io import colmap_model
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
    some_of,
    unsupported_lens,
)
from bitraster.errors import InvalidArgumentError

_SUFFIXES = (".bin", ".txt")


def is_model_file(path: Path) -> bool:
    return path.stem in ("cameras", "images", "points3D") and path.suffix in _SUFFIXES


def find_model(path: Path, reading: Reading) -> Path | None:
    """The cameras' file of the model that a folder, or one of a model's files, stands for."""
    if not path.is_dir():
        return first_file([path.with_stem("cameras")]) if is_model_file(path) else None
    for parent in (path / "sparse", path / "colmap/sparse", path / "colmap_text", path):
        numbered = [folder for folder in parent.glob("[0-9]*") if folder.name.isdecimal()]
        folders = [*sorted(numbered, key=lambda folder: int(folder.name)), parent]
        files = [first_file([folder / f"cameras{s}" for s in _SUFFIXES]) for folder in folders]
        if models := [file for file in files if file is not None]:
            if others := [str(file.parent) for file in models[1:]]:
                reading.warnings.append(
                    f"read the COLMAP model {models[0].parent}, and not {some_of(others)}: give a "
                    "model's own folder to choose it"
                )
            return models[0]
    return None


def read_colmap(cameras_file: Path, images: Path | None, reading: Reading) -> Capture:
    """Reads the frames in the order of their names. `images` is relative to the project."""
    images_file = cameras_file.with_stem("images")
    if not images_file.is_file():
        raise InvalidArgumentError(f"there is no {images_file}")
    cameras = colmap_model.read_cameras(cameras_file, reading.warnings)
    records = colmap_model.read_images(images_file, reading.warnings)
    if not records:
        raise InvalidArgumentError(f"{images_file} has no images")
    project = _project_of(cameras_file.parent, images)
    image_folder = largest_copy(project / "images") if images is None else project / images
    mask_folders = [largest_copy(project / name) for name in ("masks", "mask")]
    mask_folder = next((folder for folder in mask_folders if folder.is_dir()), None)
    if mask_folder is not None and not reading.uses("masks"):
        mask_folder = None

    frames, missing = [], []
    for record in sorted(records, key=lambda record: (record.name, record.id)):
        name = record.name.replace("\\", "/")
        where = f"{images_file}, image {record.id} ({name})"
        with errors_at(where):
            file = first_file(_with_any_suffix(image_folder / name))
            if file is None:
                missing.append(name)
                continue
            if record.camera_id not in cameras:
                raise ValueError(f"{cameras_file.name} has no camera {record.camera_id}")
            pose = colmap_model.pose_matrix(record.pose)
            mask = None if mask_folder is None else _mask_of(mask_folder / name)
        with errors_at(f"{cameras_file}, camera {record.camera_id}"):
            camera = cameras[record.camera_id]
            lens = _lens(camera, reading)
            frames.append(Frame(name, where, file, mask, pose, _pinhole(camera), lens))
    if not frames:
        raise InvalidArgumentError(
            f"{images_file}: there is no image {image_folder / missing[0]}, nor any other that it "
            "lists: name their folder with --images, or images= in Python"
        )
    report_missing(images_file, missing, len(frames), reading)

    points, colors, points_file = None, None, cameras_file.with_stem("points3D")
    if reading.uses("points"):
        if points_file.is_file():
            points, colors = colmap_model.read_points(points_file, reading.warnings)
        else:
            reading.warnings.append(f"there is no {points_file}, so there are no points")
    if points is not None and len(points) == 0:  # As in a model of known poses.
        points = colors = None
    return Capture(cameras_file.parent, frames, points, colors, is_colmap=True)


def _project_of(model: Path, images: Path | None) -> Path:
    """The folder that holds the images' folder: that above sparse/0, or one near the model."""
    root = model = Path(os.path.normpath(model.absolute()))
    if root.name.isdecimal() and root.parent.name == "sparse":
        root = root.parent
    if root.name == "sparse":
        root = root.parent
    candidates = [root, root.parent] if root == model or root.name == "colmap" else [root]
    return next((f for f in candidates if largest_copy(f / (images or "images")).is_dir()), root)


def _with_any_suffix(path: Path) -> list[Path]:
    """Reduced copies of images are often in another format."""
    return [path, *(path.with_suffix(suffix) for suffix in IMAGE_SUFFIXES)]


def _mask_of(path: Path) -> Path:
    """COLMAP names the mask of a.jpg a.jpg.png, and nerfstudio a.png."""
    usual = Path(f"{path}.png")
    return first_file([usual, path.with_suffix(".png"), *_with_any_suffix(path)]) or usual


def _pinhole(camera: colmap_model.CameraRecord) -> Pinhole:
    given = camera.parameters
    if "cx" not in given:
        raise ValueError(f"the camera model {camera.model} has no focal length")
    fx, fy = (given.get(key, given.get("f")) for key in ("fx", "fy"))
    return Pinhole(
        Focal(number(fx, "the focal length", positive=True)),
        Focal(number(fy, "the focal length", positive=True)),
        number(given["cx"], "cx"),
        number(given["cy"], "cy"),
        number(camera.width, "the width", positive=True),
        number(camera.height, "the height", positive=True),
    )


def _lens(camera: colmap_model.CameraRecord, reading: Reading) -> Lens:
    if "lens" in reading.ignore:
        return Lens()
    if camera.model not in (*PERSPECTIVE_MODELS, *FISHEYE_MODELS):
        raise unsupported_lens(f"the camera model {camera.model}")
    # In each of these models, the coefficients are the first few of OpenCV's.
    distortion = [number(x, key) for key, x in camera.parameters.items() if key[0] in "kp"]
    return Lens(camera.model in FISHEYE_MODELS, tuple(distortion))
