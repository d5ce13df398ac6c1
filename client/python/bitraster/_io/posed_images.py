"""Loads a folder's photographs as arrays of one size, with the cameras that match them."""

from __future__ import annotations

import collections
import functools
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageChops

from bitraster._io import photo_pixels
from bitraster._io.colmap_folder import find_model, is_model_file, read_colmap
from bitraster._io.photo_pixels import Stored
from bitraster._io.posed_frames import (
    Capture,
    Frame,
    Reading,
    errors_at,
    how_to_ignore,
    some_of,
)
from bitraster._io.transforms_json import find_transforms, read_transforms
from bitraster.camera import Camera
from bitraster.errors import InvalidArgumentError
from bitraster.tensors import Array

_MAX_THREADS = 8  # Each holds a few copies of one image at its full size.
_Size = tuple[int, int]  # The width and the height.


class PosedImages(NamedTuple):
    """The fields of `Photographs`."""

    camera: Camera
    color: Array
    alpha: Array | None
    names: tuple[str, ...]
    points: Array | None
    point_colors: Array | None


class _View(NamedTuple):
    frame: Frame
    pixels: Array
    """[H, W, 4] premultiplied bytes."""
    intrinsics: Array
    has_alpha: bool
    """Whether its file, or a mask, could make it transparent."""
    remarks: list[str]
    """What to warn of, with `{}` in place of the frames that it applies to."""


def load_posed_images(
    path: Path, max_side: int | None, split: str | None, images: Path | None, reading: Reading
) -> PosedImages:
    """Does the work of `load_photographs`, and leaves its warnings in `reading`."""
    with errors_at(path):
        capture = _read_capture(path, split, images, reading)
    frames = _with_masks(capture, reading)
    is_fisheye = frames[0].lens.is_fisheye
    if other := next((frame for frame in frames if frame.lens.is_fisheye != is_fisheye), None):
        raise InvalidArgumentError(
            f"{other.where}: one Camera cannot hold both fisheye and perspective views, as this "
            f"and {frames[0].name} are"
        )

    decoder = _Decoder(capture, max_side, reading)
    first = decoder.view(frames[0], None)
    height, width = first.pixels.shape[:2]
    color = np.empty((len(frames), height, width, 3), np.uint8)
    alpha = np.empty(color.shape[:3], np.uint8)

    def keep(i: int) -> _View:
        view = decoder.view(frames[i], (width, height)) if i else first
        color[i], alpha[i] = view.pixels[..., :3], view.pixels[..., 3]
        return view._replace(pixels=alpha[i])

    with ThreadPoolExecutor(min(_MAX_THREADS, os.cpu_count() or 1)) as pool:
        views = list(pool.map(keep, range(len(frames))))
    is_opaque = alpha.min() == 255
    _report_views(capture, views, is_opaque, reading)
    _report_precision(capture, reading)

    camera = Camera(
        height=height,
        width=width,
        pose=np.stack([frame.pose for frame in frames]).astype(np.float32),
        intrinsics=np.stack([view.intrinsics for view in views]),
        projection="fisheye" if is_fisheye else "perspective",
        distortion=_distortion(frames),
    )
    names = tuple(frame.name for frame in frames)
    return PosedImages(
        camera, color, None if is_opaque else alpha, names, capture.points, capture.point_colors
    )


def _read_capture(path: Path, split: str | None, images: Path | None, reading: Reading) -> Capture:
    if not path.exists():
        raise InvalidArgumentError(f"there is no {path}")
    if not is_model_file(path) and (index := find_transforms(path, split)):
        return read_transforms(index, split, images, reading)
    if model := find_model(path, reading):
        if split is not None:
            raise ValueError("a COLMAP model has no splits: load all of it, and use hold_out")
        return read_colmap(model, images, reading)
    if not path.is_dir():
        raise ValueError("it is not part of a whole COLMAP model")
    wanted = "transforms.json" if split is None else f"transforms_{split}.json"
    others = sorted(file.name for file in path.glob("transforms*.json"))
    raise InvalidArgumentError(
        f"there is no {path / wanted}, and no COLMAP model in {path / 'sparse'}"
        + (f": give the path of {some_of(others)} to read that" if others else "")
    )


def _with_masks(capture: Capture, reading: Reading) -> list[Frame]:
    """Leaves out the frames that lack their masks, which would show the object everywhere."""
    masks = [frame.mask for frame in capture.frames if frame.mask is not None]
    if not masks:
        return capture.frames
    kept, skipped = [], []
    for frame in capture.frames:
        with errors_at(frame.where):
            if frame.mask is None:
                is_cut_out = photo_pixels.decode(frame.image).image.has_transparency_data
            if is_cut_out if frame.mask is None else frame.mask.is_file():
                kept.append(frame)
            else:
                skipped.append(frame.name if frame.mask is None else str(frame.mask))
    if not kept:
        raise InvalidArgumentError(
            f"{capture.source}: there is no mask {masks[0]}, nor that of any other frame. To do "
            f"without masks, {how_to_ignore('masks')}"
        )
    if skipped:
        reading.warnings.append(
            f"{capture.source}: skipped {len(skipped)} of {len(capture.frames)} frames, whose "
            f"masks are missing: {some_of(skipped)}. To keep them, {how_to_ignore('masks')}"
        )
    return kept


def _have_one_shape(a: tuple[float, float], b: tuple[float, float]) -> bool:
    """Whether one size is a multiple of the other, but for rounding each side by up to a pixel."""
    return abs(a[0] * b[1] - a[1] * b[0]) <= max(sum(a), sum(b))


def _is_turned_to_fit(stored: Stored, size: tuple[float | None, float | None]) -> bool | None:
    """Whether only the upright image has the shape of `size`, or None if shapes cannot tell."""
    width, height = size
    if stored.orientation < 5 or width is None or height is None:
        return None
    fits = _have_one_shape(stored.image.size, (width, height))
    fits_upright = _have_one_shape(stored.image.size, (height, width))
    return None if fits == fits_upright else fits_upright


class _Decoder:
    """Decodes the frames of one capture, from any thread."""

    def __init__(self, capture: Capture, max_side: int | None, reading: Reading) -> None:
        self._capture, self._max_side, self._reading = capture, max_side, reading

    def view(self, frame: Frame, size: _Size | None) -> _View:
        """Resamples a frame to `size`, or by default shrinks it to the greatest side allowed."""
        remarks: list[str] = []
        with errors_at(frame.where):
            stored = photo_pixels.decode(frame.image)
            image, is_clipped = photo_pixels.to_rgba(stored.image, self._reading)
            if is_clipped:
                remarks.append("values beyond black or white are clipped in {}")
            is_turned = self._should_turn(frame, stored, remarks)
            if is_turned:
                image = photo_pixels.upright(image, stored.orientation)
            if frame.mask is not None:
                mask = _mask_for(frame.mask, image.size, stored.orientation, is_turned)
                image.putalpha(ImageChops.multiply(image.getchannel("A"), mask))

        stated = frame.pinhole.width or image.width, frame.pinhole.height or image.height
        if not _have_one_shape(image.size, stated):
            remarks.append(
                f"the cameras are {stated[0]:g} by {stated[1]:g} pixels and the images "
                f"{image.width} by {image.height} in {{}}. That is right only if the images were "
                "stretched, and not if they were cropped or turned"
            )
        scale = min(1, self._max_side / max(image.size)) if self._max_side else 1
        own_size = max(1, round(image.width * scale)), max(1, round(image.height * scale))
        size = size or own_size
        if max(abs(a - b) for a, b in zip(size, own_size, strict=True)) > 1:
            remarks.append(
                f"the images differ in size, so the first one's {size[0]} by {size[1]} pixels are "
                "given to {}, with intrinsics to match"
            )
        pixels = np.asarray(image.convert("RGBa").resize(size, Image.Resampling.BOX))
        has_alpha = frame.mask is not None or stored.image.has_transparency_data
        return _View(frame, pixels, frame.pinhole.intrinsics(image.size, size), has_alpha, remarks)

    def _should_turn(self, frame: Frame, stored: Stored, remarks: list[str]) -> bool:
        """Whether a frame's camera describes its image upright, and not as it is stored.

        COLMAP, instant-ngp and nerfstudio all ignore the EXIF tag, but scripts that read images
        with OpenCV obey it. The stated size tells which, for a quarter turn of an oblong image.
        """
        if stored.orientation == 1 or "exif" in self._reading.ignore:
            return False
        turn = _is_turned_to_fit(stored, (frame.pinhole.width, frame.pinhole.height))
        if turn is None:
            turn = False if self._capture.is_colmap else self._others_are_turned
        if turn is None:
            remarks.append(
                "the EXIF orientation of {} is ignored, as instant-ngp and nerfstudio ignore it. "
                "If the cameras describe the upright images, save those without the tag"
            )
        return bool(turn) and self._reading.uses("exif")

    @functools.cached_property
    def _others_are_turned(self) -> bool | None:
        """What the first frame whose size can tell says, if there is one."""
        for frame in self._capture.frames:
            size = frame.pinhole.width, frame.pinhole.height
            if None in size or size[0] == size[1]:
                continue
            with errors_at(frame.where):
                turn = _is_turned_to_fit(photo_pixels.decode(frame.image), size)
            if turn is not None:
                return turn
        return None


def _mask_for(path: Path, size: _Size, orientation: int, is_turned: bool) -> Image.Image:
    """The coverage of an image of `size` and `orientation`, which was turned upright or not."""
    stored = photo_pixels.decode(path)
    mask = photo_pixels.to_coverage(stored.image)
    if stored.orientation > 1:
        mask = photo_pixels.upright(mask, stored.orientation)
        mask = mask if is_turned else photo_pixels.as_stored(mask, orientation)
    elif _is_turned_to_fit(Stored(mask, orientation), size):  # It was made from the other form.
        mask = (photo_pixels.upright if is_turned else photo_pixels.as_stored)(mask, orientation)
    if not _have_one_shape(mask.size, size):
        raise ValueError(
            f"the mask {path} is {mask.width} by {mask.height} pixels, which is not the shape of "
            f"its image, {size[0]} by {size[1]}. To do without masks, {how_to_ignore('masks')}"
        )
    is_smaller = mask.width < size[0]
    return mask.resize(size, Image.Resampling.BILINEAR if is_smaller else Image.Resampling.BOX)


def _report_views(capture: Capture, views: list[_View], is_opaque: bool, reading: Reading) -> None:
    names_by_remark = collections.defaultdict(list)
    for view in views:
        remarks = list(view.remarks)
        if not is_opaque and not view.has_alpha:
            remarks.append("some images have alpha, but there is none in {}")
        if view.frame.mask is not None and not view.pixels.any():
            remarks.append("the mask hides all of {}")
        for remark in remarks:
            names_by_remark[remark].append(view.frame.name)
    for remark, names in names_by_remark.items():
        reading.warnings.append(f"{capture.source}: {remark.format(some_of(names))}")


def _report_precision(capture: Capture, reading: Reading) -> None:
    poses = np.stack([frame.pose for frame in capture.frames])
    eyes = np.linalg.solve(poses[..., :3], -poses[..., 3:])[..., 0]
    distance, spread = np.abs(eyes).max(), np.ptp(eyes, axis=0).max()
    # Cameras that only turn on a tripod are apart by rounding noise alone.
    if distance > 1000 and distance * 2**-23 > 2e-4 * spread:
        reading.warnings.append(
            f"{capture.source}: the cameras are {distance:.3g} from the origin and within "
            f"{spread:.3g} of each other, so float32 loses precision: move the origin to the scene"
        )


def _distortion(frames: list[Frame]) -> Array | None:
    """The fewest coefficients that a Camera takes and that hold every lens, or None for zeros."""
    rows = np.array([(*f.lens.distortion, *[0] * 8)[:8] for f in frames], np.float32)
    if not rows.any():
        return None
    return next(rows[:, :count].copy() for count in (4, 5, 8) if not rows[:, count:].any())
