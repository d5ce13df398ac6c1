"""Gathers and sums by index, whose results and gradients use no floating-point atomics."""

from __future__ import annotations

import torch
from torch import Tensor

from bitraster.compat import compute_stage
from bitraster.compat.kaolin import stages


def gather(values: Tensor, indices: Tensor) -> Tensor:
    """`values[..., indices, :]`, for floats."""
    (rows,) = compute_stage(stages.gather, (), {"values": values, "indices": indices})
    return rows.to(values.dtype)


def gather_in_batch(values: Tensor, indices: Tensor) -> Tensor:
    """Picks `[B, ...]` rows of `[B, N, C]` values, each from its own item. None may be too high."""
    first = torch.arange(len(values), device=indices.device) * values.shape[1]
    return gather(values.flatten(0, 1), indices + first.view([-1] + [1] * (indices.ndim - 1)))


def unwelded_faces(count: int, device: torch.device) -> Tensor:
    """The indices of triangles that each have three vertices of their own."""
    return torch.arange(3 * count, dtype=torch.int32, device=device).view(count, 3)


def mean_by_index(values: Tensor, indices: Tensor, count: int) -> Tensor:
    """The `[B, count, C]` means of the `[B, N, C]` rows that share one of the `[N]` indices.

    The rows are sorted by index, and summed by a segmented scan, so the order is fixed.
    """
    if len(indices) == 0:
        return values.new_zeros(len(values), count, values.shape[2])
    keys, order = indices.long().sort(stable=True)
    sizes = keys.new_zeros(count).scatter_add(0, keys, torch.ones_like(keys))  # Exact in any order.
    sums, step = gather(values, order), 1
    while step < len(keys):
        earlier = torch.where((keys[step:] == keys[:-step])[:, None], sums[:, :-step], 0)
        sums = sums + torch.nn.functional.pad(earlier, (0, 0, step, 0))
        step *= 2
    totals = gather(sums, (sizes.cumsum(0) - 1).clamp(min=0))
    return torch.where(sizes[:, None] > 0, totals, 0) / sizes.clamp(min=1)[:, None]
