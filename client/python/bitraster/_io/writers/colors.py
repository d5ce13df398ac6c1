"""Colours and images in the forms that files store."""

from __future__ import annotations

import io

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from bitraster._io.color_spaces import to_display, to_linear
from bitraster._io.writers.omissions import Omissions
from bitraster.assets import ColorSpace
from bitraster.tensors import Array

_RANGE_TOLERANCE = 0.02
"""How far outside [0, 1] a colour may lie and be clamped without a warning."""


def clamped(colors: Array, omissions: Omissions) -> Array:
    if colors.dtype == np.uint8:
        return colors
    if colors.min() < -_RANGE_TOLERANCE or colors.max() > 1 + _RANGE_TOLERANCE:
        omissions.change("colours outside [0, 1] are clamped")
    return colors.clip(0, 1)


def as_floats(values: Array) -> Array:
    """Real numbers, with uint8 standing for 0 to 1."""
    return values / np.float32(255) if values.dtype == np.uint8 else values


def as_bytes(values: Array) -> Array:
    """Values from 0 to 1, rounded to uint8."""
    return values if values.dtype == np.uint8 else np.rint(255 * values.clip(0, 1)).astype(np.uint8)


def convert(colors: ArrayLike, source: ColorSpace, target: ColorSpace) -> Array:
    """Takes RGB or RGBA colours to another space. Alpha is the same in both."""
    values = np.asarray(colors)
    if source == target:
        return values
    converted = as_floats(values).astype(np.float64)
    converted[..., :3] = (to_linear if target == "linear" else to_display)(converted[..., :3])
    return converted


def is_opaque(colors: Array) -> bool:
    return colors.shape[-1] < 4 or bool((as_bytes(colors[..., 3]) == 255).all())


def encode_png(pixels: Array) -> bytes:
    """Encodes `[H, W, C]` values as an 8-bit PNG."""
    data = io.BytesIO()
    image = as_bytes(pixels)
    Image.fromarray(image[..., 0] if image.shape[-1] == 1 else image).save(data, "PNG")
    return data.getvalue()
