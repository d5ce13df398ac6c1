"""Finds the files that a mesh file names, and decodes its images with Pillow."""

from __future__ import annotations

import io
import warnings
from pathlib import Path

import numpy as np
from PIL import Image, UnidentifiedImageError

from bitraster._io.color_spaces import to_linear
from bitraster._io.readers.contents import Reading
from bitraster.tensors import Array

BYTE_VALUES = np.arange(256, dtype=np.float32) / np.float32(255)


def find_file(folder: Path, names: list[str]) -> Path | None:
    """The first of `names` that is a regular local file, as written or by its last part alone.

    Names may come from another system, so backslashes separate folders, and case counts only if
    some name matches exactly.
    """
    paths = []
    for name in names:
        path = Path(name.replace("\\", "/").strip('"'))
        is_network_share = path.as_posix().startswith("//")
        paths += [Path(path.name)] if is_network_share else [path, Path(path.name)]
    for ignore_case in (False, True):
        for path in paths:
            try:
                found = _in_any_case(folder, path) if ignore_case else folder / path
                if found.is_file():
                    return found
            except (OSError, ValueError):  # No such folder, or no possible name.
                continue
    return None


def _in_any_case(folder: Path, path: Path) -> Path:
    for part in path.parts:
        matches = (entry for entry in folder.iterdir() if entry.name.lower() == part.lower())
        folder = folder / part if (folder / part).exists() else min(matches)
    return folder


def warn_of_missing(name: str, reading: Reading) -> None:
    reading.warn("the mesh is loaded without files that it names", f"{name} is missing")


class Images:
    """Decodes each image once, as `[height, width, 3 or 4]` texels for `assets.Map`.

    An image that cannot be read gives None and a warning.
    """

    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._texels: dict[tuple[Path | bytes, bool], Array | None] = {}

    def named(self, folder: Path, names: list[str], is_color: bool) -> Array | None:
        path = find_file(folder, names)
        if path is None:
            warn_of_missing(names[0], self._reading)
            return None
        return self.read(path, names[0], is_color)

    def read(self, source: Path | bytes, name: str, is_color: bool) -> Array | None:
        key = source, is_color and self._reading.color_space == "linear"
        if key not in self._texels:
            texels = self._decode(source, name)
            self._texels[key] = _linear(texels) if texels is not None and key[1] else texels
        return self._texels[key]

    def _decode(self, source: Path | bytes, name: str) -> Array | None:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return _texels_of(io.BytesIO(source) if isinstance(source, bytes) else source)
        except UnidentifiedImageError:
            cause = "damaged, or of an unknown format"
        except Exception as error:  # Each of Pillow's decoders has its own.
            cause = str(error)
        self._reading.warn("images that cannot be read are left out", f"{name} ({cause})")
        return None


def as_floats(texels: Array) -> Array:
    """A new float32 array of the texels, in which a byte of 255 is 1."""
    return np.divide(texels, np.float32(255 if texels.dtype == np.uint8 else 1), order="C")


def _linear(texels: Array) -> Array:
    floats, rgb = as_floats(texels), texels[..., :3]
    is_bytes = texels.dtype == np.uint8
    floats[..., :3] = to_linear(BYTE_VALUES)[rgb] if is_bytes else to_linear(rgb)
    return floats


def _texels_of(file: Path | io.BytesIO) -> Array:
    with Image.open(file) as image:
        if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip.
            return (np.asarray(image, np.float32) / np.float32(65535))[..., None].repeat(3, 2)
        return np.array(image.convert("RGBA" if image.has_transparency_data else "RGB"))
