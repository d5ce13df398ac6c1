"""Unpacks the compressed PLY files of splats that SuperSplat and gsplat write.

Each run of 256 splats has a row in the element `chunk`, with the bounds of their quantized values.
"""

from __future__ import annotations

import numpy as np

from bitraster._io.readers.contents import ReadError
from bitraster._io.readers.ply_elements import Element, Property
from bitraster.gaussians import FIRST_HARMONIC
from bitraster.tensors import Array

_CHUNK_SIZE = 256
_HARMONICS_SPAN = 8


def _column(element: Element, name: str) -> Array:
    if (found := element.find(name)) is None:
        raise ReadError(f"its splats are compressed, but the element {element.name} lacks {name}")
    return found.values


def _fractions(words: Array, *widths: int) -> list[Array]:
    """The lowest fields of some words, the highest of them first, each from 0 to 1."""
    shifts = np.cumsum([0, *widths[:0:-1]])[::-1]
    masks = [(1 << width) - 1 for width in widths]
    return [(words >> shift & mask) / mask for shift, mask in zip(shifts, masks, strict=True)]


def _rotations(words: Array) -> Array:
    """Each leaves out its largest component, whose place is in the top two bits."""
    others = (np.stack(_fractions(words, 10, 10, 10), 1) - 0.5) * np.sqrt(2)
    is_largest = (words >> 30 & 3)[:, None] == np.arange(4)
    rotations = np.empty((len(words), 4))
    rotations[is_largest] = np.sqrt(np.maximum(1 - np.square(others).sum(1), 0))
    rotations[~is_largest] = others.ravel()
    return rotations


def decompress(elements: dict[str, Element]) -> Element:
    """Takes the elements that it uses out of `elements`, and returns the usual vertices."""
    vertex, chunk = elements.pop("vertex"), elements.pop("chunk", Element("chunk", 0))
    harmonics = elements.pop("sh", Element("sh", vertex.count))
    if chunk.count * _CHUNK_SIZE < vertex.count or harmonics.count != vertex.count:
        raise ReadError("its splats are compressed, but their chunks or harmonics are too few")
    position, rotation, scale, color = (
        _column(vertex, f"packed_{name}").astype(np.int64)
        for name in ("position", "rotation", "scale", "color")
    )
    chunks = np.arange(vertex.count) // _CHUNK_SIZE

    def within_bounds(name: str, fraction: Array) -> Array:
        low, high = (_column(chunk, f"{end}_{name}")[chunks] for end in ("min", "max"))
        return np.asarray(low + fraction * (high - low))

    *rgb, alpha = _fractions(color, 8, 8, 8, 8)
    places, sizes = _fractions(position, 11, 10, 11), _fractions(scale, 11, 10, 11)
    columns = {"opacity": np.log(alpha / (1 - alpha))}
    for k, (axis, channel) in enumerate(zip("xyz", "rgb", strict=True)):
        columns[axis] = within_bounds(axis, places[k])
        columns[f"scale_{k}"] = within_bounds(f"scale_{axis}", sizes[k])
        shown = within_bounds(channel, rgb[k]) if chunk.find("min_r") else rgb[k]
        columns[f"f_dc_{k}"] = (shown - 0.5) / FIRST_HARMONIC
    columns |= {f"rot_{k}": values for k, values in enumerate(_rotations(rotation).T)}
    for column in harmonics.properties:
        columns[column.name] = ((column.values + np.float32(0.5)) / 256 - 0.5) * _HARMONICS_SPAN
    properties = [Property(name, "d", values=values) for name, values in columns.items()]
    return Element("vertex", vertex.count, properties)
