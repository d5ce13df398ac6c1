"""Texture mapping, with the values of `grid_sample` and a deterministic gradient."""

from __future__ import annotations

import torch
from torch import Tensor

from bitraster.compat import compute_stage
from bitraster.compat.kaolin import stages
from bitraster.compat.kaolin._checks import check_shape

_CUBIC_A = -0.75  # The parameter of Keys's kernel, as in PyTorch.


def _sample(mode: str, texels: Tensor, u: Tensor, v: Tensor) -> Tensor:
    uv = torch.stack([u, v], -1)
    return compute_stage(stages.texture, (mode,), {"texels": texels, "uv": uv})[0]


def _texel_position(t: Tensor, size: int) -> Tensor:
    """From a coordinate between -1 and 1 to one that is whole at the texels' centres."""
    return ((t + 1) * size - 1) / 2


def _cubic_taps(position: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """The coordinates and weights of the four texels around each position, on a new last axis."""
    taps = position.detach().floor()[..., None] + torch.arange(-1, 3, device=position.device)
    t = position - taps[..., 1]
    s, a = 1 - t, _CUBIC_A
    inner = [((a + 2) * d - (a + 3)) * d * d + 1 for d in (t, s)]
    return (taps + 0.5) / size, torch.stack([a * t * s * s, *inner, a * s * t * t], -1)


def _bicubic(texels: Tensor, column: Tensor, row: Tensor) -> Tensor:
    u, across = _cubic_taps(column, texels.shape[-2])
    v, down = _cubic_taps(row, texels.shape[-3])
    u, v = u[..., None, :].expand(*u.shape, 4), v[..., None].expand(*v.shape, 4)
    weights = (across[..., None, :] * down[..., None]).flatten(-2)
    taps = _sample("nearest", texels, u.flatten(2), v.flatten(2))
    return (taps.reshape(*weights.shape, -1) * weights[..., None]).sum(-2)


def texture_mapping(
    texture_coordinates: Tensor, texture_maps: Tensor, mode: str = "nearest"
) -> Tensor:
    """Samples textures at the pixels of an image, or at a list of points.

    The result is differentiable with respect to the texels and, unless `mode` is "nearest", the
    coordinates.

    Args:
        texture_coordinates: `[B, H, W, 2]` or `[B, N, 2]` coordinates, which are clamped to between
            0 and 1. v runs upward, so (0, 0) is the outer corner of the last row's first texel.
        texture_maps: `[B, C, height, width]` texels. A batch of one serves every item.
        mode: "nearest", "bilinear" or "bicubic".

    Returns:
        `[B, H, W, C]` or `[B, N, C]` values.

    Example:
        >>> import bitraster.compat.kaolin as kal
        >>> texture = torch.tensor([[[[1.0, 2.0], [3.0, 4.0]]]])
        >>> uv = torch.tensor([[[0.25, 0.25], [0.5, 0.75]]])
        >>> kal.render.mesh.texture_mapping(uv, texture, mode="bilinear").flatten().tolist()
        [3.0, 1.5]
    """
    if mode not in ("nearest", "bilinear", "bicubic"):
        raise ValueError(f"mode is {mode!r}; expected 'nearest', 'bilinear' or 'bicubic'")
    uv, shape = texture_coordinates, texture_coordinates.shape
    if uv.ndim < 2 or shape[-1] != 2:
        raise ValueError(
            f"texture_coordinates has shape {list(shape)}; expected [B, H, W, 2] or [B, N, 2]"
        )
    batch = 1 if len(texture_maps) == 1 else len(uv)
    check_shape("texture_maps", texture_maps, batch, "C", "height", "width")
    _, channels, height, width = texture_maps.shape
    if uv.numel() == 0:  # The sum of no texels keeps the result in the autograd graph.
        return texture_maps[:0].sum() + texture_maps.new_zeros(*shape[:-1], channels)
    texels = texture_maps.permute(0, 2, 3, 1)
    u, v = (uv if uv.ndim == 4 else uv.reshape(len(uv), 1, -1, 2)).float().clamp(0, 1).unbind(-1)
    if mode == "bilinear":
        image = _sample(mode, texels, u, 1 - v)
    else:
        column, row = _texel_position(2 * u - 1, width), _texel_position(1 - 2 * v, height)
        if mode == "bicubic":
            image = _bicubic(texels, column, row)
        else:  # Halfway between two texels, grid_sample takes the even one.
            image = _sample(
                mode, texels, (column.round() + 0.5) / width, (row.round() + 0.5) / height
            )
    return image.reshape(*shape[:-1], channels).to(texture_maps.dtype)
