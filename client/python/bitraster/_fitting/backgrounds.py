"""Tells the object in photographs from what lies behind it."""

from __future__ import annotations

import numpy as np

from bitraster.photographs import Photographs
from bitraster.tensors import Array

_TOLERANCE = 24  # In bytes. It allows for noise, JPEG and slightly uneven light.
_PLAIN_SHARE = 0.8  # Of the border's pixels. The object, or its stand, may cross the border.


def border_of(images: Array) -> Array:
    """The outermost pixels of `[B, H, W, ...]` images, as `[B, N, ...]`."""
    sides = [images[:, 0], images[:, -1], images[:, :, 0], images[:, :, -1]]
    return np.concatenate(sides, 1)


def _differs(color: Array, background: Array) -> Array:
    return np.asarray(np.abs(color.astype(np.int16) - background).max(-1) > _TOLERANCE)


def plain_background(color: Array) -> Array | None:
    """The `[3]` bytes of the colour that surrounds the object in all images, if there is one."""
    border = border_of(color)
    background = np.median(border, (0, 1)).astype(np.int16)
    return None if _differs(border, background).mean() > 1 - _PLAIN_SHARE else background


def silhouettes(photos: Photographs) -> Array | None:
    """`[B, H, W]` bytes of coverage, from the alpha or else from a plain background."""
    if photos.alpha is not None:
        return photos.alpha
    background = plain_background(photos.color)
    if background is None:
        return None
    return np.stack([_differs(image, background) for image in photos.color]) * np.uint8(255)


def covers_border(alpha: Array) -> bool:
    """Whether masks cover most of the border, as those do that only hide a part of each image."""
    return bool((border_of(alpha) > 127).mean() > _PLAIN_SHARE)


def is_cut_out(photos: Photographs) -> bool:
    """Whether their alpha is an object's silhouette."""
    return photos.alpha is not None and not covers_border(photos.alpha)
