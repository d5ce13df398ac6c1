"""The search behind the distances."""

from __future__ import annotations

import torch
from torch import Tensor

from bitraster.compat import compute_stage
from bitraster.compat.kaolin import stages
from bitraster.compat.kaolin._indexing import unwelded_faces


def nearest(points: Tensor, targets: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Searches `[B, M, 3]` points or `[B, M, 3, 3]` faces for each of `[B, N, 3]` points.

    Returns:
        The `[B, N]` squared distances, the indices within each item, and the barycentrics.
    """
    batch, count = points.shape[:2]
    if targets.shape[1] == 0:
        raise ValueError("there are no points or faces to measure the distance to")
    items = torch.arange(batch, dtype=torch.int32, device=points.device)
    first_target = items * targets.shape[1]
    tensors = {
        "points": points.flatten(0, 1),
        "first_point": items * count,
        "vertices": targets.flatten(0, -2),
        "first_target": first_target,
    }
    if targets.ndim == 4:
        tensors["faces"] = unwelded_faces(batch * targets.shape[1], points.device)
    distances, ids, weights = compute_stage(stages.nearest, (), tensors)
    return (
        distances.view(batch, count).to(points.dtype),
        ids.view(batch, count).long() - first_target[:, None],
        weights.detach().view(batch, count, weights.shape[1]),
    )
