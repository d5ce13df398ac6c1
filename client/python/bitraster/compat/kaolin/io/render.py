"""Reads the views that Omniverse's data generator renders."""

from __future__ import annotations

import json
import math
import os
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from bitraster.compat.kaolin._checks import report_missing
from bitraster.compat.kaolin.render.camera import generate_perspective_projection

__all__ = ["import_synthetic_view"]
__getattr__ = report_missing(__name__)


def _read_image(path: Path) -> Tensor | None:
    if not path.exists():
        return None
    if path.suffix == ".npy":
        return torch.from_numpy(np.load(path))
    with Image.open(path) as image:
        return torch.from_numpy(np.array(image.convert("RGB"))).float() / 255


def import_synthetic_view(
    root_dir: str | os.PathLike[str],
    idx: int,
    rgb: bool = True,
    depth_linear: bool = False,
    semantic: bool = False,
    instance: bool = False,
    normals: bool = False,
    bbox_2d_tight: bool = False,
    bbox_2d_loose: bool = False,
) -> dict[str, Any]:
    """Reads one view's images and camera, from files such as `0_rgb.png` and `0_metadata.json`.

    Args:
        root_dir: The folder.
        idx: The view's number.
        rgb: Whether to read the `[H, W, 3]` colours, from 0 to 1.
        depth_linear: Whether to read the depths.
        semantic: Whether to read the class labels.
        instance: Whether to read the instance labels.
        normals: Whether to read the `[H, W, 3]` image of normals, from 0 to 1.
        bbox_2d_tight: Whether to read the tight bounding boxes.
        bbox_2d_loose: Whether to read the loose bounding boxes.

    Returns:
        What was asked for, under the argument's name, with None for an image that is missing. Under
        "metadata" are "cam_transform" and "cam_proj" for `prepare_vertices`, "asset_transforms"
        and "clipping_range".
    """
    files = {
        "rgb.png": rgb,
        "depth_linear.npy": depth_linear,
        "semantic.npy": semantic,
        "instance.npy": instance,
        "normals.png": normals,
    }
    view: dict[str, Any] = {
        Path(name).stem: _read_image(Path(root_dir, f"{idx}_{name}"))
        for name, is_wanted in files.items()
        if is_wanted
    }
    metadata = json.loads(Path(root_dir, f"{idx}_metadata.json").read_bytes())
    camera = metadata["camera_properties"]
    fov = 2 * math.atan(camera["horizontal_aperture"] / camera["focal_length"] / 2)
    ratio = camera["resolution"]["width"] / camera["resolution"]["height"]
    view["metadata"] = {
        "cam_transform": torch.tensor(camera["tf_mat"], dtype=torch.float32)[:, :3],
        "asset_transforms": torch.tensor(metadata["asset_transforms"][0][1], dtype=torch.float32),
        "cam_proj": generate_perspective_projection(fov, ratio),
        "clipping_range": camera["clipping_range"],
    }
    boxes = {"bbox_2d_tight": bbox_2d_tight, "bbox_2d_loose": bbox_2d_loose}
    return view | {name: metadata[name] for name, is_wanted in boxes.items() if is_wanted}
