"""Texture atlases: giving a mesh UVs, and filling the texels between its charts.

To fit a texture to a mesh that has no UVs, `unwrap` it, fit the texels, `pad` them and save it.
"""

from __future__ import annotations

import numpy as np

from bitraster._charts import make_uv
from bitraster._graph.values import Data, Value
from bitraster._mesh_arrays import read_geometry
from bitraster.errors import InvalidArgumentError
from bitraster.mesh import Mesh
from bitraster.tensors import Array, to_numpy

__all__ = ["pad", "unwrap"]

_LEAST_USAGE = 0.02
"""The share of the mean usage that a texel needs to count as seen."""

_RINGS = 4
"""How far `pad` grows the seen texels in each mip level, before it goes on to the next."""


def unwrap(mesh: Mesh, size: int = 1024, padding: int = 4) -> Mesh:
    """Cuts a mesh into charts, flattens them, and packs them into one square texture.

    It needs xatlas: `pip install "bitraster[unwrap]"`. The same mesh gives the same UVs on every
    run, though another build of xatlas may give others.

    Args:
        mesh: One mesh, whose vertices and faces are not lazy.
        size: The side in texels of the texture that the UVs are for.
        padding: The least distance in texels between two charts, also across the texture's border.

    Returns:
        A mesh with the same vertices and faces, whose `uv` is an `Attribute` with indices of its
        own and values within [0, 1]. It has no textures or maps, since any old ones would not fit
        the new UVs. It keeps its `attributes`, so remove them when you give it a texture.

    Raises:
        InvalidArgumentError: The mesh is lazy, not valid or without area, or its charts do not fit.
        UnavailableError: xatlas is not installed or fails, or the machine has only one processor.

    Example:
        >>> mesh = br.atlas.unwrap(br.shapes.cube(), size=64)
        >>> mesh.vertices.shape, mesh.uv.values.shape, mesh.uv.indices.shape
        ((8, 3), (24, 2), (12, 3))
    """
    if not (isinstance(size, int | np.integer) and isinstance(padding, int | np.integer)):
        raise InvalidArgumentError(f"size and padding must be integers, not {size} and {padding}")
    if padding < 0 or not padding + 4 <= size <= 16384:
        raise InvalidArgumentError(
            f"size {size} must be from padding + 4 to 16384, and padding {padding} at least 0"
        )
    if isinstance(mesh.vertices, Value) or isinstance(mesh.faces, Value):
        raise InvalidArgumentError(
            "lazy vertices or faces cannot be unwrapped: evaluate them first"
        )
    vertices, faces = read_geometry(mesh)
    uv = make_uv(vertices, faces, int(size), int(padding))
    if mesh.materials:
        bare = [m.replace(**{f"{role}_map": None for role in m.maps()}) for m in mesh.materials]
        return mesh.replace(uv=uv, more_uv=(), tangents=None, materials=bare)
    return mesh.replace(uv=uv, textures=(), face_materials=None)


def pad(texels: Data, seen: Data) -> Array:
    """Fills the texels that were not seen with the colours of the nearest that were.

    Filtering reads texels beyond a chart's border, and farther in each mip level. If those keep
    the colour that a fit started from, it shows as a seam. This fills the whole texture.

    Args:
        texels: `[B?, height, width, C]`, not lazy.
        seen: `[B?, height, width]`, a mask of the texels to keep, or a texture's `usage` from
            `Renderer.render`. A usage below 2% of the mean of the positive ones does not count,
            because a few pixels at a silhouette read every texel through the last mip levels.

    Returns:
        A new array of the same shape, in which the seen texels are unchanged. Floats and uint8 keep
        their type.

    Raises:
        InvalidArgumentError: The shapes do not agree, or no texel was seen.

    Example:
        >>> texels = np.float32([[[1], [0], [0], [0], [0], [5]]])
        >>> print(br.atlas.pad(texels, [[1, 0, 0, 0, 0, 1]]).ravel())
        [1. 1. 1. 5. 5. 5.]
    """
    if isinstance(texels, Value) or isinstance(seen, Value):
        raise InvalidArgumentError("lazy values cannot be padded: evaluate them first")
    image, usage = to_numpy(texels, "texels"), to_numpy(seen, "seen")
    if image.ndim not in (3, 4) or usage.shape not in (image.shape[:-1], image.shape[-3:-1]):
        raise InvalidArgumentError(
            f"texels has shape {list(image.shape)} and seen has {list(usage.shape)}; expected "
            "[B?, height, width, C] and [B?, height, width]"
        )
    if image.ndim == 4:
        usages = np.broadcast_to(usage, image.shape[:-1])
        return np.stack([pad(*pair) for pair in zip(image, usages, strict=True)])
    if not (usage > 0).any():
        raise InvalidArgumentError("no texel was seen, so there is no colour to pad with")
    if image.dtype.kind != "f" and image.dtype != np.uint8:
        image = image.astype(np.float32)
    mask = usage >= _LEAST_USAGE * usage[usage > 0].mean(dtype=np.float64)
    kept = mask[..., None]
    filled = _fill(np.where(kept, image, 0).astype(np.float32), mask)
    filled = np.rint(filled) if image.dtype == np.uint8 else filled
    return np.where(kept, image, filled.astype(image.dtype))


def _fill(image: Array, known: Array) -> Array:
    """Fills an image that is zero where it is not known: nearby at this size, the rest at half."""
    image, known = _grow(image, known)
    if known.all():
        return image
    height, width = known.shape

    def halved(values: Array) -> Array:
        even = np.pad(values, [(0, height % 2), (0, width % 2), (0, 0)])
        sums: Array = even[::2, ::2] + even[::2, 1::2] + even[1::2, ::2] + even[1::2, 1::2]
        return sums

    counts = halved(known[..., None].astype(np.float32))
    coarse = _fill(halved(image) / np.maximum(counts, 1), counts[..., 0] > 0)
    return np.where(known[..., None], image, coarse.repeat(2, 0).repeat(2, 1)[:height, :width])


def _grow(image: Array, known: Array) -> tuple[Array, Array]:
    """Adds rings of texels, each the mean of those of its eight neighbours that are known."""
    image, known = np.pad(image, [(1, 1), (1, 1), (0, 0)]), np.pad(known, 1)
    for _ in range(_RINGS):
        across = known[:, :-2] | known[:, 1:-1] | known[:, 2:]
        y, x = np.nonzero((across[:-2] | across[1:-1] | across[2:]) & ~known[1:-1, 1:-1])
        around = [(y + down, x + right) for down in range(3) for right in range(3)]
        counts = sum(known[texels][:, None].astype(np.float32) for texels in around)
        image[y + 1, x + 1] = sum(image[texels] for texels in around) / np.asarray(counts)
        known[y + 1, x + 1] = True
    return image[1:-1, 1:-1], known[1:-1, 1:-1]
