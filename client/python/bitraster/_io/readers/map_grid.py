"""Brings several of a material's maps onto the texels of one, so that they can be combined."""

from __future__ import annotations

import dataclasses

import numpy as np
from PIL import Image

from bitraster._io.readers.images import as_floats
from bitraster.assets import Map
from bitraster.tensors import Array


class MapGrid:
    """The texels of the largest of some maps that lie where the first does.

    Without any map, there is one texel.
    """

    def __init__(self, *maps: Map | None) -> None:
        given = [image for image in maps if image is not None]
        self._guide = given[0] if given else None
        sizes = (np.asarray(image.texture.texels).shape[:2] for image in given if self._fits(image))
        self._height, self._width = max(sizes, default=(1, 1))

    def _fits(self, image: Map) -> bool:
        guide = self._guide or image
        own, other = (np.eye(2, 3) if m.transform is None else m.transform for m in (image, guide))
        return image.uv_set == guide.uv_set and np.array_equal(own, other)

    def rgba(self, image: Map | None) -> Array:
        """`[height, width, 4]` floats. No map gives ones, and one that lies elsewhere its mean."""
        result = np.ones((self._height, self._width, 4), np.float32)
        if image is None:
            return result
        texels = as_floats(np.asarray(image.texture.texels))
        if not self._fits(image):
            texels = texels.mean((0, 1), keepdims=True, dtype=np.float64).astype(np.float32)
        for k in range(texels.shape[-1]):
            plane = Image.fromarray(np.ascontiguousarray(texels[..., k]))
            result[..., k] = np.asarray(
                plane.resize((self._width, self._height), Image.Resampling.BILINEAR)
            )
        return result

    def map_of(self, texels: Array) -> Map | None:
        """The texels with the first map's place and sampler, or None if there is no map."""
        if self._guide is None:
            return None
        texture = dataclasses.replace(self._guide.texture, texels=texels.astype(np.float32))
        return dataclasses.replace(self._guide, texture=texture)
