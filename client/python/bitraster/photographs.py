"""Photographs with known cameras, from a transforms.json or a COLMAP model."""

from __future__ import annotations

import dataclasses
import numbers
import os
import warnings
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

import numpy as np

from bitraster._io.posed_frames import Reading
from bitraster._io.posed_images import load_posed_images
from bitraster.camera import Camera
from bitraster.errors import FileWarning, InvalidArgumentError
from bitraster.tensors import Array

_Ignorable = Literal["lens", "masks", "exif", "points"]


@dataclass(frozen=True, eq=False)
class Photographs:
    """B images of one size, with their cameras and any points of the scene.

    Attributes:
        camera: The B views. From `load_photographs`, its pose, its intrinsics and any distortion
            are float32 arrays with a row for each view, ready for a `MiniBatch`.
        color: `[B, H, W, 3]` uint8 display values, premultiplied by `alpha` as a render's are.
        alpha: `[B, H, W]` uint8 alpha times any mask, or None if every pixel is opaque.
        names: Each image's name, as the cameras' file gives it.
        points: `[N, 3]` float32 positions in the cameras' world, or None if the folder has none.
        point_colors: `[N, 3]` uint8 colours of the points, or None.
    """

    camera: Camera
    color: Array = dataclasses.field(repr=False)
    alpha: Array | None = dataclasses.field(repr=False)
    names: tuple[str, ...]
    points: Array | None = dataclasses.field(default=None, repr=False)
    point_colors: Array | None = dataclasses.field(default=None, repr=False)

    def __len__(self) -> int:
        """Counts the views.

        Returns:
            B.
        """
        return len(self.color)

    def __getitem__(self, index: int | slice | Sequence[int] | Array) -> Photographs:
        """Picks some of the views.

        Args:
            index: A number, a slice, a list of numbers or B booleans, as in NumPy.

        Returns:
            Those views, with all the points. The views' axis stays, even for a single number.

        Raises:
            IndexError: A number is out of range.
        """
        rows = np.arange(len(self))[index].reshape(-1)
        return dataclasses.replace(
            self,
            camera=self.camera[rows],
            color=self.color[rows],
            alpha=None if self.alpha is None else self.alpha[rows],
            names=tuple(self.names[row] for row in rows),
        )

    def hold_out(self, every: int = 8) -> tuple[Photographs, Photographs]:
        """Splits the views into those to fit and those to test on.

        Args:
            every: One view in this many is held out, starting with the first. The default is that
                of Mip-NeRF 360 and of Gaussian splatting.

        Returns:
            The views to fit, and those held out.

        Raises:
            InvalidArgumentError: No view would be left to fit.
        """
        if not isinstance(every, numbers.Integral) or every < 2 or len(self) < 2:
            raise InvalidArgumentError(
                f"cannot hold out one view in every {every} of {len(self)}: both must be whole "
                "numbers of at least 2"
            )
        is_held_out = np.arange(len(self)) % every == 0
        return self[~is_held_out], self[is_held_out]


def load_photographs(
    path: str | os.PathLike[str],
    *,
    max_side: int | None = None,
    split: Literal["train", "val", "test"] | None = None,
    images: str | os.PathLike[str] | None = None,
    ignore: Collection[Literal["lens", "masks", "exif", "points"]] = (),
) -> Photographs:
    """Loads the images of a transforms.json or of a COLMAP model, with their cameras and masks.

    The views of a transforms.json keep its order, and COLMAP's are sorted by name. The world is the
    file's own: it is not centred, turned or scaled. Images are not undistorted, since the camera
    has their lens.

    Args:
        path: A folder with a transforms.json, a transforms_train.json or a COLMAP model such as
            sparse/0, in that order of preference. It may also be the JSON file, or the model.
        max_side: Larger images are shrunk until their longer side has this many pixels, and the
            intrinsics with them. By default they keep the size of the first.
        split: Which of the dataset's own splits to load, from NeRF-synthetic's files such as
            transforms_test.json, or nerfstudio's lists such as `test_filenames`.
        images: Another folder to take the images from, such as "images_4". It is relative to the
            dataset's folder.
        ignore: What to leave out: the "lens", so that every camera is a pinhole; separate "masks";
            the "exif" orientation; and the "points".

    Returns:
        The photographs, as NumPy arrays.

    Raises:
        InvalidArgumentError: A file is missing or damaged, a number is wrong, or a lens is of a
            model that `Camera` lacks. The message names the file and the frame.

    Warns:
        FileWarning: Something is left out or in doubt, such as frames whose images are missing.

    Example:
        >>> import json, pathlib, PIL.Image
        >>> PIL.Image.new("RGB", (64, 48), "red").save("a.png")
        >>> frames = [{"file_path": "a.png", "transform_matrix": np.eye(4).tolist()}]
        >>> text = json.dumps({"fl_x": 80, "frames": frames})
        >>> _ = pathlib.Path("transforms.json").write_text(text)
        >>> photos = br.load_photographs(".", max_side=32)
        >>> print(photos.names, photos.color.shape, photos.camera.intrinsics)
        ('a.png',) (1, 24, 32, 3) [[40. 40. 16. 12.]]
    """
    if max_side is not None and not (isinstance(max_side, numbers.Integral) and max_side > 0):
        raise InvalidArgumentError(f"max_side must be a positive whole number, not {max_side!r}")
    if split not in (None, "train", "val", "test"):
        raise InvalidArgumentError(f'split must be "train", "val" or "test", not {split!r}')
    if not {*ignore} <= {*get_args(_Ignorable)}:
        raise InvalidArgumentError(
            f"ignore must be a list of some of {get_args(_Ignorable)}, not {ignore!r}"
        )
    reading = Reading(frozenset(ignore))
    folder = None if images is None else Path(images)
    loaded = load_posed_images(Path(path), max_side, split, folder, reading)
    for message in reading.warnings:
        warnings.warn(message, FileWarning, stacklevel=2)
    return Photographs(*loaded)
