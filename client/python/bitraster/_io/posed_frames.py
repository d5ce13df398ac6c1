"""What a transforms.json or a COLMAP model says about its photographs, before any is decoded."""

from __future__ import annotations

import contextlib
import glob
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bitraster.errors import InvalidArgumentError
from bitraster.tensors import Array

# COLMAP's names for the lenses that a Camera can have. nerfstudio uses them too.
PERSPECTIVE_MODELS = (
    "SIMPLE_PINHOLE",
    "PINHOLE",
    "SIMPLE_RADIAL",
    "RADIAL",
    "OPENCV",
    "FULL_OPENCV",
)
FISHEYE_MODELS = (
    "SIMPLE_FISHEYE",
    "FISHEYE",
    "SIMPLE_RADIAL_FISHEYE",
    "RADIAL_FISHEYE",
    "OPENCV_FISHEYE",
)
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".PNG", ".JPG", ".JPEG", ".webp", ".tif", ".tiff")
_NAMES_SHOWN = 3


@dataclass
class Reading:
    """The choices for reading one folder, and what the reading came upon."""

    ignore: frozenset[str] = frozenset()
    """Any of "lens", "masks", "exif", "frame-focal", "bit-depth" and "points"."""
    used: set[str] = field(default_factory=set)
    """Those of the same features that the folder has, and that were not ignored."""
    warnings: list[str] = field(default_factory=list)

    def uses(self, feature: str) -> bool:
        """Notes that the folder has a feature, and says whether to honour it."""
        if feature not in self.ignore:
            self.used.add(feature)
        return feature not in self.ignore


class Lens(NamedTuple):
    """`distortion` is in OpenCV's order, and may stop early."""

    is_fisheye: bool = False
    distortion: tuple[float, ...] = ()


class Focal(NamedTuple):
    """A focal length in pixels, or a field of view in radians."""

    value: float
    is_angle: bool = False

    def in_pixels(self, side: float) -> float:
        return side / 2 / math.tan(self.value / 2) if self.is_angle else self.value


@dataclass(frozen=True)
class Pinhole:
    """Intrinsics as a file states them. What it leaves out follows from the image's size."""

    fx: Focal | None
    fy: Focal | None
    cx: float | None
    cy: float | None
    width: float | None
    height: float | None

    def intrinsics(self, image_size: tuple[int, int], size: tuple[int, int]) -> Array:
        """fx, fy, cx and cy of an image of `image_size` that is resampled to `size`."""
        width, height = self.width or image_size[0], self.height or image_size[1]
        axes = ((self.fx, width), (self.fy, height))
        focals = [focal.in_pixels(side) for focal, side in axes if focal is not None]
        cx = width / 2 if self.cx is None else self.cx
        cy = height / 2 if self.cy is None else self.cy
        scale = [size[0] / width, size[1] / height] * 2
        return np.asarray(np.array([focals[0], focals[-1], cx, cy]) * scale, np.float32)


@dataclass(frozen=True)
class Frame:
    """One photograph whose image exists."""

    name: str
    where: str
    """Its place in the file, for messages."""
    image: Path
    mask: Path | None
    pose: Array
    """[3, 4], from world to camera, with OpenCV's axes."""
    pinhole: Pinhole
    lens: Lens


@dataclass(frozen=True)
class Capture:
    """The contents of a transforms.json or of a COLMAP model."""

    source: Path
    frames: list[Frame]
    points: Array | None
    point_colors: Array | None
    is_colmap: bool


@contextlib.contextmanager
def errors_at(where: object) -> Iterator[None]:
    """Turns a failure to read or parse into an InvalidArgumentError that starts with `where`."""
    try:
        yield
    except InvalidArgumentError:
        raise
    except (OSError, ValueError, OverflowError, RecursionError) as error:
        raise InvalidArgumentError(f"{where}: {error}") from None


def number(value: Any, name: str, *, positive: bool = False) -> float:
    """Converts a number, or its text, which must be finite in float32."""
    try:
        result = float(value)
    except (TypeError, ValueError, OverflowError):
        result = math.nan
    if isinstance(value, bool) or not abs(result) < 1e38 or (positive and result <= 0):
        kind = "positive" if positive else "finite"
        raise ValueError(f"{name} must be a {kind} number, not {value!r:.40}")
    return result


def how_to_ignore(feature: str) -> str:
    return f'pass --ignore-{feature}, or ignore=["{feature}"] in Python'


def unsupported_lens(what: str) -> ValueError:
    return ValueError(
        f"{what} is not supported: undistort the images first, or, to take them for a pinhole "
        f"camera's, {how_to_ignore('lens')}"
    )


def some_of(names: Sequence[str]) -> str:
    """Lists the first few names, and counts the rest."""
    rest = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {rest} more" if rest > 0 else "")


def first_file(candidates: Sequence[Path]) -> Path | None:
    return next((path for path in candidates if path.is_file()), None)


def largest_copy(folder: Path) -> Path:
    """The folder if it exists, or else its least reduced copy, such as images_2 for images."""
    if folder.is_dir():
        return folder
    copies = {
        int(factor): path
        for path in folder.parent.glob(f"{glob.escape(folder.name)}_*")
        if (factor := path.name.rpartition("_")[2]).isdecimal() and path.is_dir()
    }
    return copies[min(copies)] if copies else folder


def report_missing(source: Path, missing: Sequence[str], found: int, reading: Reading) -> None:
    """Gives the one warning about the frames whose images do not exist."""
    if missing:
        reading.warnings.append(
            f"{source}: skipped {len(missing)} of {len(missing) + found} frames, whose images are "
            f"missing: {some_of(missing)}"
        )
