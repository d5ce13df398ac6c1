"""The sRGB transfer function, in float64 so that float32 results agree across machines."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from bitraster.tensors import Array


def to_linear(display: ArrayLike) -> Array:
    values = np.asarray(display, np.float64)
    curved = ((np.maximum(values, 0) + 0.055) / 1.055) ** 2.4
    return np.where(values <= 0.04045, values / 12.92, curved)


def to_display(linear: ArrayLike) -> Array:
    values = np.asarray(linear, np.float64)
    curved = 1.055 * np.maximum(values, 0) ** (1 / 2.4) - 0.055
    return np.where(values <= 0.0031308, values * 12.92, curved)
