"""Reads a folder of images with a NeRF-style transforms.json."""

from __future__ import annotations

import json
import math
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from bitraster.camera import Camera
from bitraster.errors import InvalidArgumentError
from bitraster.tensors import Array

_INDEX_NAMES = ("transforms.json", "transforms_train.json")
_SUFFIXES = ("", ".png", ".jpg", ".jpeg", ".PNG", ".JPG")


@dataclass(frozen=True)
class PosedImages:
    camera: Camera
    color: Array
    """[B, H, W, 3] bytes, multiplied by `alpha`."""
    alpha: Array | None
    """[B, H, W] bytes, unless every image is opaque."""


def load_posed_images(path: Path, max_side: int) -> PosedImages:
    """Loads a folder, or its JSON file, and shrinks the images to `max_side` pixels at most."""
    candidates = [path / name for name in _INDEX_NAMES] if path.is_dir() else [path]
    index = next((file for file in candidates if file.is_file()), None)
    if index is None:
        raise InvalidArgumentError(f"there is no {candidates[0]}")
    where = str(index)
    try:
        contents = json.loads(index.read_bytes())
        frames = [contents | frame for frame in contents["frames"]]
        if not frames:
            raise ValueError("it has no frames")
        views: list[tuple[Array, Array, Array]] = []
        for i, frame in enumerate(frames):
            where = f"{index}, frame {i}"
            views.append(
                _load_view(
                    index.parent, frame, max_side, views[0][0].shape[1::-1] if views else None
                )
            )
    except KeyError as error:
        raise InvalidArgumentError(f"{where}: {error} is missing") from None
    except (OSError, TypeError, ValueError, ZeroDivisionError) as error:
        raise InvalidArgumentError(f"{where}: {error}") from None
    if any(frame.get(key) for frame in frames for key in ("k1", "k2", "p1", "p2")):
        warnings.warn(
            f"{index} has lens distortion, which is ignored: undistort first", stacklevel=2
        )

    pixels, poses, intrinsics = map(np.stack, zip(*views, strict=True))
    camera = Camera(
        height=pixels.shape[1], width=pixels.shape[2], pose=poses, intrinsics=intrinsics
    )
    return PosedImages(
        camera, pixels[..., :3], None if (pixels[..., 3] == 255).all() else pixels[..., 3]
    )


def _load_view(
    folder: Path, frame: dict[str, Any], max_side: int, size: tuple[int, ...] | None
) -> tuple[Array, Array, Array]:
    """One frame's premultiplied RGBA pixels, pose and intrinsics. `size` is (width, height)."""
    name = str(frame["file_path"]).replace("\\", "/")
    file = next((f for suffix in _SUFFIXES if (f := folder / (name + suffix)).is_file()), None)
    if file is None:
        raise ValueError(f"there is no image {folder / name}")
    with Image.open(file) as image:
        width, height = frame.get("w", image.width), frame.get("h", image.height)
        scale = min(1, max_side / max(image.size))
        columns, rows = size or (max(1, round(side * scale)) for side in image.size)
        premultiplied = image.convert("RGBA").convert("RGBa")
        pixels = np.asarray(premultiplied.resize((columns, rows), Image.Resampling.BOX))

    fx = frame["fl_x"] if "fl_x" in frame else width / 2 / math.tan(frame["camera_angle_x"] / 2)
    fy = height / 2 / math.tan(frame["camera_angle_y"] / 2) if "camera_angle_y" in frame else fx
    lens = np.array(
        [fx, frame.get("fl_y", fy), frame.get("cx", width / 2), frame.get("cy", height / 2)], float
    )
    # The file maps an OpenGL camera to the world. Rounding hides how machines' inverses differ.
    to_world = np.vstack([np.array(frame["transform_matrix"], float)[:3], [0, 0, 0, 1]])
    pose = np.linalg.inv(to_world)[:3] * [[1], [-1], [-1]]
    pose[np.abs(pose) < 1e-9 * np.abs(pose).max()] = 0
    return (
        pixels,
        pose.astype(np.float32),
        (lens * ([columns / width, rows / height] * 2)).astype(np.float32),
    )
