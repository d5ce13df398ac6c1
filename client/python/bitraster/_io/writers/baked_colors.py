"""Recovers the vertex colours that `load_mesh` turns into a texture, beside textured parts."""

from __future__ import annotations

import numpy as np

from bitraster.mesh import Texture
from bitraster.tensors import Array, to_numpy


def baked_colors(texture: Texture, uv: Array) -> Array | None:
    """The `[n, 3, C]` corner colours that show the same as a texture at `[n, 3, 2]` UVs, if any do.

    They do if each face spans three texels of a 2 by 2 block whose colours lie in a plane. The
    fourth may then be outside [0, 1], which an image file cannot hold.
    """
    texels = to_numpy(texture.texels)
    if texture.filter != "bilinear" or texels.dtype == np.uint8:
        return None
    size = np.array(texels.shape[1::-1])
    positions = uv * size - 0.5
    block = np.rint(positions[:, :1]).astype(np.int64) + np.array([[0, 0], [1, 0], [0, 1], [1, 1]])
    if np.abs(positions - block[:, :3]).max() > 0.01 or (block < 0).any() or (block >= size).any():
        return None
    colors: Array = texels[block[..., 1], block[..., 0]]
    is_planar = np.allclose(colors[:, 0] + colors[:, 3], colors[:, 1] + colors[:, 2], atol=1e-5)
    return colors[:, :3] if is_planar else None
