"""Decodes a photograph or a mask to bytes, with Pillow."""

from __future__ import annotations

import struct
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from bitraster._io.posed_frames import Reading
from bitraster.tensors import Array

# What makes an image upright, by its EXIF orientation. Those from 5 on swap its sides.
_TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_NEARLY_WHITE = 224


class Stored(NamedTuple):
    """An image as its file stores it, and its EXIF orientation, which is 1 if it is upright."""

    image: Image.Image
    orientation: int


def decode(path: Path) -> Stored:
    """Reads a file. A ValueError names it, and says why that failed."""
    try:
        with Image.open(path) as image:
            image.load()  # This turns a TIFF upright, and removes its tag.
            return Stored(image, _orientation_of(image))
    except UnidentifiedImageError:
        raise ValueError(
            f"{path} is damaged, or in a format that cannot be read, such as OpenEXR, HEIC or a "
            "TIFF of float colours: convert it to PNG"
        ) from None
    except Exception as error:  # Pillow's decoders raise many types.
        raise ValueError(f"cannot read {path}: {error}") from None


def _orientation_of(image: Image.Image) -> int:
    try:
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    except (SyntaxError, ValueError, struct.error):  # No program can have obeyed a damaged tag.
        return 1
    return int(orientation) if orientation in _TO_UPRIGHT else 1


def upright(image: Image.Image, orientation: int) -> Image.Image:
    return image.transpose(_TO_UPRIGHT[orientation]) if orientation > 1 else image


def as_stored(image: Image.Image, orientation: int) -> Image.Image:
    """Undoes `upright`."""
    return upright(image, {6: 8, 8: 6}.get(orientation, orientation))


def to_rgba(image: Image.Image, reading: Reading) -> tuple[Image.Image, bool]:
    """Converts an image of any depth to RGBA bytes, and says whether values were clipped."""
    if not _is_deep(image):
        return image.convert("RGBA"), False
    values = np.asarray(image, np.float64)
    white = _white_of(image, values)
    is_clipped = not ((values >= -0.002 * white) & (values <= 1.002 * white)).all()
    if white == 255 or not reading.uses("bit-depth"):
        return image.convert("RGBA"), is_clipped
    grey = np.rint(np.nan_to_num(values).clip(0, white) * (255 / white)).astype(np.uint8)
    rgba = Image.fromarray(grey).convert("RGBA")
    if "transparency" in image.info:
        rgba.putalpha(Image.fromarray(values != image.info["transparency"]))
    return rgba, is_clipped


def _is_deep(image: Image.Image) -> bool:
    """Pillow reduces deep colours to bytes as it decodes them, but not deep greys."""
    return image.mode[0] in "IF"


def _white_of(image: Image.Image, values: Array) -> int:
    """The value of white in a deep grey image. Files of 32 bits do not state it."""
    if image.mode == "F":
        return 255 if (values > 1).sum() > (values > 0).sum() / 2 else 1
    is_32_bit = image.mode == "I" and image.format == "TIFF"
    return 255 if is_32_bit and values.max() <= 255 else 65535


def to_coverage(mask: Image.Image) -> Image.Image:
    """Converts a mask to bytes that are 0 on the background and 255 on the object.

    A mask with transparency is its alpha. A grey one that reaches white keeps its soft edges. Any
    other holds labels, such as 0 and 1 or a palette's colours, of which only black is background.
    """
    if _is_deep(mask):
        values = np.nan_to_num(np.asarray(mask, np.float64)).clip(0)
        values *= 255 / _white_of(mask, values)
        is_grey = True
    else:
        rgba = np.asarray(mask.convert("RGBA"))
        if rgba[..., 3].min() < 255:
            return Image.fromarray(np.ascontiguousarray(rgba[..., 3]))
        red, green, blue = rgba[..., 0], rgba[..., 1], rgba[..., 2]
        values = np.maximum(np.maximum(red, green), blue)
        is_grey = bool(((red == green) & (green == blue)).all())
        is_all_white = is_grey and values.min() >= _NEARLY_WHITE
        if mask.mode == "P" and not is_all_white and (values.min() > 0 or values.max() == 0):
            # Black tells nothing apart in this palette, so the first entry is the background.
            return Image.fromarray(np.asarray(mask) > 0).convert("L")
    peak = float(values.max())
    if mask.format == "JPEG":  # Its black and white are noisy.
        return Image.fromarray(values > peak / 2).convert("L")
    if is_grey and peak >= _NEARLY_WHITE:
        return Image.fromarray(np.rint(values * (255 / peak)).astype(np.uint8))
    return Image.fromarray(values > 0).convert("L")
