"""Short descriptions of objects that hold arrays, for `repr` and for notebooks."""

from __future__ import annotations

import dataclasses
import io
from collections.abc import Mapping
from typing import Any

import numpy as np

from bitraster.tensors import Resident, to_numpy

_MAX_ITEMS = 4
_MAX_VIEWS, _VIEWS_ACROSS = 8, 4
_MAX_PICTURE_SIDE = 1600


def summary(item: object) -> str:
    """A tensor's type and shape, such as "float32[8, 3]", or the `repr` of anything small."""
    if isinstance(item, list | tuple):
        shown = [summary(part) for part in item[:_MAX_ITEMS]]
        rest = [f"... {len(item)} in all"] if len(item) > _MAX_ITEMS else []
        return f"[{', '.join(shown + rest)}]"
    tensor: Any = item.array if isinstance(item, Resident) else item
    if isinstance(tensor, np.ndarray) or hasattr(tensor, "detach"):
        return f"{str(tensor.dtype).removeprefix('torch.')}{list(tensor.shape)}"
    return repr(item)


def describe(name: str, fields: Mapping[str, object]) -> str:
    return f"{name}({', '.join(f'{key}={summary(item)}' for key, item in fields.items())})"


def describe_fields(record: Any) -> str:
    """The `repr` of a dataclass, without its defaults and without the elements of its tensors."""
    given = {
        field.name: item
        for field in dataclasses.fields(record)
        if field.repr and not _is_default(item := getattr(record, field.name), field.default)
    }
    return describe(type(record).__name__, given)


def _is_default(item: object, default: object) -> bool:
    return item is default or (isinstance(item, str | int | float) and item == default)


def picture_of(images: Mapping[str, Any]) -> bytes | None:
    """A PNG of the first views of the first image that can be shown, if there is one."""
    from PIL import Image

    name = next((x for x in ("color", "alpha", "normal", "depth") if x in images), None)
    if name is None or len(images[name].shape) < 3 or 0 in images[name].shape:
        return None
    views = to_numpy(images[name][:_MAX_VIEWS])
    pixels: Any = np.nan_to_num(
        views / 255 if views.dtype == np.uint8 else views.astype(np.float32)
    )
    if name == "normal":
        pixels = (pixels + 1) / 2
    elif name == "depth":
        pixels = pixels / (pixels.max() or 1)
    pixels = pixels.reshape(*pixels.shape[:3], -1)
    pixels = pixels[..., [0, 1, 2] if pixels.shape[-1] >= 3 else [0, 0, 0]]
    across = min(len(pixels), _VIEWS_ACROSS)
    pixels = np.pad(pixels, [(0, -len(pixels) % across), (0, 0), (0, 0), (0, 0)])
    sheet = np.vstack([np.hstack(row) for row in pixels.reshape(-1, across, *pixels.shape[1:])])
    picture = Image.fromarray(np.rint(255 * sheet.clip(0, 1)).astype(np.uint8))
    picture.thumbnail((_MAX_PICTURE_SIDE, _MAX_PICTURE_SIDE))
    png = io.BytesIO()
    picture.save(png, "PNG")
    return png.getvalue()
