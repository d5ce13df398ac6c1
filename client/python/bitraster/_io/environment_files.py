"""Loading and saving panoramas of radiance, as Radiance and OpenEXR files."""

from __future__ import annotations

import os
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from bitraster._graph.values import Data, Value, shape_of
from bitraster._io.files import replacing
from bitraster._io.radiance_file import MOST_TEXELS, decode_radiance, encode_radiance
from bitraster._mesh_arrays import read_floats
from bitraster.errors import FileWarning, InvalidArgumentError
from bitraster.lights import Environment
from bitraster.tensors import Array

_LARGEST_HALF = 65504.0
_REC_709 = (0.64, 0.33, 0.3, 0.6, 0.15, 0.06, 0.3127, 0.329)


def load_environment(path: str | os.PathLike[str]) -> Array:
    """Reads a panorama of linear radiance, for an `Environment`.

    Args:
        path: A Radiance file that ends in .hdr, or an OpenEXR file that ends in .exr. The second
            needs `pip install "bitraster[exr]"`.

    Returns:
        `[height, width, 3]` float32 RGB. Negative values, which lossy compression leaves, become 0.

    Raises:
        InvalidArgumentError: The file is missing, damaged or of another format.

    Warns:
        FileWarning: The image is not twice as wide as it is high, and so may be no panorama. Or it
            has other primaries than sRGB's, or values that are NaN or infinite.

    Example:
        >>> br.save_environment("sky.hdr", np.full((4, 8, 3), 2.0))
        >>> br.load_environment("sky.hdr").shape
        (4, 8, 3)
    """
    file, notes = Path(path), list[str]()
    try:
        texels = _read_exr(file, notes) if _is_exr(file) else decode_radiance(file.read_bytes())
    except OSError as error:
        raise InvalidArgumentError(f"{file}: {error.strerror or error}") from None
    except ValueError as error:
        raise InvalidArgumentError(f"{file}: {error}") from None
    if not np.isfinite(texels).all():
        notes.append(f"NaN is replaced by 0, and infinity by {_LARGEST_HALF:g}")
    if texels.shape[1] != 2 * texels.shape[0]:
        notes.append(
            f"it is {texels.shape[1]} by {texels.shape[0]}, but a panorama is usually 2 by 1"
        )
    for note in notes:
        warnings.warn(f"{file}: {note}", FileWarning, stacklevel=2)
    return np.maximum(np.nan_to_num(texels, posinf=_LARGEST_HALF), 0, dtype=np.float32)


def save_environment(path: str | os.PathLike[str], texels: Data) -> None:
    """Writes a panorama of linear radiance, such as a fitted environment's.

    Args:
        path: A file that ends in .exr, which keeps every bit, or in .hdr, which keeps 8 bits of a
            texel's brightest channel and nothing below 0. The first needs `bitraster[exr]`.
        texels: `[height, width, 3]` RGB.

    Raises:
        InvalidArgumentError: The suffix is unknown, or the texels have a wrong shape or are not
            finite.
        OSError: The file cannot be written.
    """
    file = Path(path)
    if isinstance(texels, Environment | Value) or len(shape_of(texels, "texels")) > 3:
        raise InvalidArgumentError(
            "texels must be one evaluated panorama, [height, width, 3], and not an Environment, "
            "a lazy value or a cube map"
        )
    values = read_floats(texels, "texels", ("H", "W", 3))
    values = np.ascontiguousarray(values / 255 if values.dtype == np.uint8 else values, np.float32)
    try:
        exr = _openexr() if _is_exr(file) else None
    except ValueError as error:
        raise InvalidArgumentError(f"{file}: {error}") from None
    with replacing(file) as partial:
        if exr is None:
            partial.write_bytes(encode_radiance(values))
        else:
            exr.File({"compression": exr.ZIP_COMPRESSION}, {"RGB": values}).write(str(partial))


def _is_exr(file: Path) -> bool:
    if file.suffix.lower() not in (".exr", ".hdr"):
        raise ValueError("the name must end in .hdr or .exr")
    return file.suffix.lower() == ".exr"


def _openexr() -> Any:
    try:
        import OpenEXR
    except ImportError:
        raise ValueError('OpenEXR needs an extra: pip install "bitraster[exr]"') from None
    return OpenEXR


def _read_exr(file: Path, notes: list[str]) -> Array:
    exr = _openexr()
    file.open("rb").close()  # For the system's own account of a file that cannot be opened.
    try:
        header = exr.File(str(file), header_only=True).header()
        (left, top), (right, bottom) = (map(int, corner) for corner in header["dataWindow"])
        fits = (right - left + 1) * (bottom - top + 1) <= MOST_TEXELS
        channels = exr.File(str(file), separate_channels=True).channels() if fits else {}
    except (RuntimeError, LookupError, ValueError) as error:
        raise ValueError(f"it is damaged, cut short or not OpenEXR: {error}") from None
    if not fits:
        raise ValueError(f"it has more than the limit of {MOST_TEXELS} texels")
    if header.get("envmap") == exr.ENVMAP_CUBE:
        raise ValueError("it is a cube map, and not a panorama")
    if not np.allclose(header.get("chromaticities", _REC_709), _REC_709, atol=0.01):
        notes.append("its colours are taken as they are, though their primaries are not sRGB's")
    names = ("Y", "Y", "Y") if set(channels) in ({"Y"}, {"Y", "A"}) else ("R", "G", "B")
    if not set(names) <= set(channels):
        raise ValueError(f"it needs the channels R, G and B, or Y, but has {', '.join(channels)}")
    return np.stack([channels[name].pixels for name in names], -1).astype(np.float32)
