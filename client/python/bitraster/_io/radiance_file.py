"""Radiance's .hdr format: three 8-bit mantissas and one exponent, in run-length coded rows.

Pillow does not read it, and the libraries that do are each larger than this whole package.
"""

from __future__ import annotations

import re

import numpy as np

from bitraster.tensors import Array

MOST_TEXELS = 1 << 27

_HEADER = re.compile(
    rb"(#\?.*?)\r?\n\r?\n([-+])([XY]) +(\d+) +([-+])([XY]) +(\d+) *\r?\n", re.DOTALL
)
_MOST_HEADER_BYTES = 1 << 16
_CODED_WIDTHS = range(8, 0x8000)
_BIAS = 128
_CUT_SHORT = "it is cut short"


def decode_radiance(data: bytes) -> Array:
    """`[height, width, 3]` float32 radiance. Raises ValueError with the cause."""
    match = _HEADER.match(data[:_MOST_HEADER_BYTES])
    if not match or match[3] == match[6]:
        raise ValueError("it is damaged, or not a Radiance file")
    lines = [line.partition("=") for line in match[1].decode("latin-1").splitlines()]
    scale = np.ones(3)
    for key, _, text in lines:
        if key == "FORMAT" and text.strip() != "32-bit_rle_rgbe":
            raise ValueError(f"its format is {text.strip()!r}, and only 32-bit_rle_rgbe is read")
        if key in ("EXPOSURE", "COLORCORR"):  # Factors that the pixels have been multiplied by.
            factors = np.array(text.split(), float)
            if len(factors) not in (1, 3) or not (factors > 0).all():
                raise ValueError(f"its {key} is {text.strip()!r}")
            scale = scale * factors
    rows, columns = int(match[4]), int(match[7])
    if not 0 < rows * columns <= MOST_TEXELS:
        raise ValueError(f"it has {rows} by {columns} texels; the limit is 1 to {MOST_TEXELS}")

    pixels = _decode_rows(data, match.end(), rows, columns)
    exponents = pixels[..., 3:].astype(np.int32)
    light = np.ldexp(pixels[..., :3].astype(np.float32), exponents - _BIAS - 8) * (exponents > 0)
    for axis, direction in enumerate((match[2] + match[3], match[5] + match[6])):
        light = np.flip(light, axis) if direction in (b"+Y", b"-X") else light
    return np.ascontiguousarray(
        (light.swapaxes(0, 1) if match[3] == b"X" else light) / scale, np.float32
    )


def _decode_rows(data: bytes, at: int, count: int, width: int) -> Array:
    rows = []
    for _ in range(count):
        if width in _CODED_WIDTHS and data[at : at + 4] == b"\2\2" + width.to_bytes(2, "big"):
            planes, at = _decode_runs(data, at + 4, 4 * width)
            rows.append(np.frombuffer(planes, np.uint8).reshape(4, width).T)
            continue
        if len(data) < at + 4 * width:
            raise ValueError(_CUT_SHORT)
        rows.append(np.frombuffer(data, np.uint8, 4 * width, at).reshape(width, 4))
        at += 4 * width
        if (rows[-1][:, :3] == 1).all(1).any():
            raise ValueError("it is damaged, or has the run-length coding from before 1991")
    return np.stack(rows)


def _decode_runs(data: bytes, at: int, size: int) -> tuple[bytearray, int]:
    decoded = bytearray()
    while len(decoded) < size:
        if at + 2 > len(data):
            raise ValueError(_CUT_SHORT)
        count = data[at]
        decoded += (
            data[at + 1 : at + 2] * (count - 128) if count > 128 else data[at + 1 : at + 1 + count]
        )
        at += 2 if count > 128 else 1 + count
    if len(decoded) > size:
        raise ValueError("it is damaged: a run goes past the end of its row")
    return decoded, at


def encode_radiance(light: Array) -> bytes:
    """Rows without run-length coding, which every reader takes."""
    light = light.astype(np.float64).clip(0, 2.0**126)
    # A peak that would round up to 256 takes the next exponent.
    exponents = np.frexp(light.max(-1, keepdims=True) * (512 / 511))[1]
    pixels = np.concatenate([np.rint(np.ldexp(light, 8 - exponents)), exponents + _BIAS], -1)
    pixels *= (exponents > -_BIAS) & light.any(-1, keepdims=True)
    header = f"#?RADIANCE\nFORMAT=32-bit_rle_rgbe\n\n-Y {len(light)} +X {light.shape[1]}\n"
    return header.encode() + pixels.astype(np.uint8).tobytes()
