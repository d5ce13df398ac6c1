"""DIB-R as in `kaolin.render.mesh`, and `kaolin.ops.mesh.index_vertices_by_faces`.

float64 tensors are computed in float32. `multiplier` only guards Kaolin's own rounding, so any
positive one gives the same result here.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bitraster import ops
from bitraster._graph.graph import Node
from bitraster.camera import Camera
from bitraster.compat import compute
from bitraster.tensors import Resident

# A power of two that brings any depth into clip space, where it only orders the faces.
_DEPTH_SCALE = -(2.0**-50)
_DEFAULT_EPS = 1e-8


@functools.lru_cache(8)
def _soup(face_count: int) -> Resident:
    return Resident(np.arange(3 * face_count, dtype=np.int32).reshape(-1, 3))


def _view(height: int, width: int, corners: Tensor, depths: Tensor | None) -> dict[str, Any]:
    if corners.ndim != 4 or corners.shape[2:] != (3, 2):
        raise ValueError(
            f"face_vertices_image has shape {list(corners.shape)}; expected [B, F, 3, 2]"
        )
    ones = torch.ones_like(corners[..., :1])
    z = 0 * ones if depths is None else _DEPTH_SCALE * depths.detach()[..., None]
    return {
        "vertices": torch.cat([corners, z, ones], -1).flatten(1, 2),
        "faces": _soup(corners.shape[1]),
        "camera": Camera(height=height, width=width, projection="clip_space").settings(),
    }


def _check_multiplier(multiplier: float | None) -> None:
    if multiplier is not None and not multiplier > 0:
        raise ValueError("multiplier must be positive")


def index_vertices_by_faces(vertices_features: Tensor, faces: Tensor) -> Tensor:
    """From [B, V, C] and [F, K] to [B, F, K, C]."""
    if vertices_features.ndim != 3 or faces.ndim != 2:
        raise ValueError("expected vertices_features of shape [B, V, C], and faces of shape [F, K]")
    if not vertices_features.is_floating_point():
        return vertices_features[:, faces]
    return compute(ops.gather(vertices_features, faces))[0].to(vertices_features.dtype)


def rasterize(
    height: int,
    width: int,
    face_vertices_z: Tensor,
    face_vertices_image: Tensor,
    face_features: Tensor | Sequence[Tensor],
    valid_faces: Tensor | None = None,
    multiplier: float | None = None,
    eps: float | None = None,
    backend: str = "cuda",
) -> tuple[Tensor | tuple[Tensor, ...], Tensor]:
    """The features at each pixel, and its face or -1."""
    _check_multiplier(multiplier)
    if backend != "cuda":
        raise NotImplementedError(f"backend={backend!r}: only 'cuda' is supported, on any device")
    if eps not in (None, _DEFAULT_EPS):
        raise NotImplementedError("eps: weights are normalised exactly, so it cannot be set")
    parts = [face_features] if isinstance(face_features, Tensor) else list(face_features)
    if valid_faces is not None:  # Without area, a face is not drawn.
        face_vertices_image = torch.where(valid_faces[..., None, None], face_vertices_image, 0)
    node = Node(
        "render_mesh",
        mesh=_view(height, width, face_vertices_image, face_vertices_z),
        silhouette={"method": "none"},
        attributes={
            "values": torch.cat(parts, -1) if len(parts) > 1 else parts[0],
            "layout": "corner",
        },
    )
    image, face_id = compute(node.output("color"), node.output("face_id"))
    image = image.to(parts[0].dtype)
    if isinstance(face_features, Tensor):
        return image, face_id.long()
    return torch.split(image, [part.shape[-1] for part in parts], -1), face_id.long()


def dibr_soft_mask(
    face_vertices_image: Tensor,
    selected_face_idx: Tensor,
    sigmainv: float = 7000,
    boxlen: float = 0.02,
    knum: int = 30,
    multiplier: float | None = 1000.0,
) -> Tensor:
    """The silhouette with a halo, [B, H, W]."""
    _check_multiplier(multiplier)
    if knum < 1:
        raise ValueError("knum must be positive")
    _, height, width = selected_face_idx.shape
    node = Node(
        "soft_mask",
        mesh=_view(height, width, face_vertices_image, None),
        face_id=selected_face_idx,
        soft={"sharpness": sigmainv, "reach": boxlen, "max_faces": knum},
    )
    return compute(node.output("mask"))[0].to(face_vertices_image.dtype, copy=True)


def dibr_rasterization(
    height: int,
    width: int,
    face_vertices_z: Tensor,
    face_vertices_image: Tensor,
    face_features: Tensor | Sequence[Tensor],
    face_normals_z: Tensor,
    sigmainv: float = 7000,
    boxlen: float = 0.02,
    knum: int = 30,
    multiplier: float | None = None,
    eps: float | None = None,
    rast_backend: str = "cuda",
) -> tuple[Tensor | tuple[Tensor, ...], Tensor, Tensor]:
    """The features of the faces whose normals have z >= 0, the soft mask, and the face ids."""
    features, face_id = rasterize(
        height,
        width,
        face_vertices_z,
        face_vertices_image,
        face_features,
        face_normals_z >= 0,
        multiplier,
        eps,
        rast_backend,
    )
    return (
        features,
        dibr_soft_mask(face_vertices_image, face_id, sigmainv, boxlen, knum, multiplier),
        face_id,
    )
