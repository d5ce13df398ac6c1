"""DIB-R's rasterizer and soft silhouette."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from bitraster.compat import compute_stage, is_strict
from bitraster.compat.kaolin import stages
from bitraster.compat.kaolin._checks import check_shape
from bitraster.compat.kaolin._indexing import unwelded_faces

# Depths only order the faces. Scaling by this power of two keeps that order exactly, and brings
# them within clip space.
_DEPTH_SCALE = -(2.0**-50)
_DEFAULT_EPS = 1e-8
_MAX_COORDINATE = 1e18
_OFF_SCREEN = -1e6


def _clip_space_mesh(corners: Tensor, depths: Tensor | None) -> dict[str, Tensor]:
    check_shape("face_vertices_image", corners, "B", "F", 3, 2)
    ones = torch.ones_like(corners[..., :1])
    z = 0 * ones if depths is None else _DEPTH_SCALE * depths.detach()[..., None]
    positions = torch.cat([corners, z], -1).float()
    if not is_strict():  # The engine refuses such a face, where Kaolin leaves it out.
        is_drawable = positions.detach().abs().amax((-2, -1), keepdim=True) < _MAX_COORDINATE
        positions = torch.where(is_drawable, positions, _OFF_SCREEN)
    return {
        "vertices": torch.cat([positions, ones], -1).flatten(1, 2),
        "faces": unwelded_faces(corners.shape[1], corners.device),
    }


def _check_multiplier(multiplier: float | None) -> None:
    if multiplier is not None and not multiplier > 0:
        raise ValueError("multiplier must be positive")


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
    """Finds the nearest face at each pixel, and interpolates features across it in screen space.

    The features are differentiable with respect to `face_features` and `face_vertices_image`, but
    only within faces. `dibr_soft_mask` gives silhouettes a gradient.

    Args:
        height: The image's height in pixels.
        width: The image's width in pixels.
        face_vertices_z: The `[B, F, 3]` camera z of each corner, which is greater for nearer
            points. It only orders the faces, and has no gradient.
        face_vertices_image: The `[B, F, 3, 2]` image coordinates of each corner.
        face_features: The `[B, F, 3, C]` values at each corner, or a list of such tensors.
        valid_faces: `[B, F]` booleans that say which faces to draw. By default, all are drawn.
        multiplier: Any positive number. It guards Kaolin against rounding, and has no effect here.
        eps: It must be None or Kaolin's default of 1e-8.
        backend: It must be "cuda", whatever the tensors' device.

    Returns:
        The `[B, H, W, C]` features, or a tuple of them if a list was given, and the `[B, H, W]`
        int64 face indices. Where no face is seen, they are 0 and -1.

    Raises:
        NotImplementedError: `eps` or `backend` has another value.
    """
    _check_multiplier(multiplier)
    if backend != "cuda":
        raise NotImplementedError(f"backend={backend!r}: only 'cuda' is supported, on any device")
    if eps not in (None, _DEFAULT_EPS):
        raise NotImplementedError("eps: weights are normalised exactly, so it cannot be set")
    parts = [face_features] if isinstance(face_features, Tensor) else list(face_features)
    if valid_faces is not None:  # Collapses each invalid face to a point, which is not drawn.
        face_vertices_image = torch.where(valid_faces[..., None, None], face_vertices_image, 0)
    tensors = _clip_space_mesh(face_vertices_image, face_vertices_z)
    tensors["features"] = torch.cat(parts, -1) if len(parts) > 1 else parts[0]
    image, face_id = compute_stage(stages.rasterize, (int(height), int(width)), tensors)
    image = image.to(parts[0].dtype)
    if isinstance(face_features, Tensor):
        return image, face_id.long()
    images, start = [], 0
    for part in parts:  # Slices may be changed in place, unlike the results of torch.split.
        images.append(image[..., start : start + part.shape[-1]])
        start += part.shape[-1]
    return tuple(images), face_id.long()


def dibr_soft_mask(
    face_vertices_image: Tensor,
    selected_face_idx: Tensor,
    sigmainv: float = 7000,
    boxlen: float = 0.02,
    knum: int = 30,
    multiplier: float | None = 1000.0,
) -> Tensor:
    """Computes DIB-R's soft silhouette, which is differentiable with respect to the corners.

    Args:
        face_vertices_image: The `[B, F, 3, 2]` image coordinates of each corner.
        selected_face_idx: The `[B, H, W]` face indices from `rasterize`.
        sigmainv: The halo's sharpness. A face's share falls as `exp(-sigmainv * distance**2)`.
        boxlen: How far beyond its bounding box a face counts, in image coordinates.
        knum: The most faces that count at one pixel, by lowest index. It must be positive.
        multiplier: Any positive number. It has no effect here.

    Returns:
        A `[B, H, W]` mask, which is 1 on covered pixels and falls to 0 around them.
    """
    _check_multiplier(multiplier)
    if knum < 1:
        raise ValueError("knum must be positive")
    check_shape("selected_face_idx", selected_face_idx, "B", "H", "W")
    _, height, width = selected_face_idx.shape
    settings = (int(height), int(width), float(sigmainv), float(boxlen), int(knum))
    tensors = {**_clip_space_mesh(face_vertices_image, None), "face_id": selected_face_idx}
    (mask,) = compute_stage(stages.soft_mask, settings, tensors)
    return mask.to(face_vertices_image.dtype, copy=True)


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
    """Runs `rasterize` on the faces that face the camera, and then `dibr_soft_mask` on all faces.

    Args:
        height: The image's height in pixels.
        width: The image's width in pixels.
        face_vertices_z: The `[B, F, 3]` camera z of each corner, which is greater for nearer
            points.
        face_vertices_image: The `[B, F, 3, 2]` image coordinates of each corner.
        face_features: The `[B, F, 3, C]` values at each corner, or a list of such tensors.
        face_normals_z: The `[B, F]` camera z of the normals. A face is drawn if it is not negative.
        sigmainv: The halo's sharpness, as in `dibr_soft_mask`.
        boxlen: How far beyond its bounding box a face counts, in image coordinates.
        knum: The most faces that count at one pixel of the halo.
        multiplier: Any positive number. It has no effect here.
        eps: It must be None or Kaolin's default of 1e-8.
        rast_backend: It must be "cuda", whatever the tensors' device.

    Returns:
        The `[B, H, W, C]` features or a tuple of them, the `[B, H, W]` soft mask, and the
        `[B, H, W]` int64 face indices.

    Raises:
        NotImplementedError: `eps` or `rast_backend` has another value.

    Example:
        >>> from bitraster.compat.kaolin import dibr_rasterization
        >>> corners = torch.tensor([[[[-1.0, -1.0], [1.0, -1.0], [0.0, 1.0]]]])
        >>> z, colors, normals_z = -torch.ones(1, 1, 3), torch.ones(1, 1, 3, 3), torch.ones(1, 1)
        >>> image, mask, face_id = dibr_rasterization(4, 4, z, corners, colors, normals_z)
        >>> face_id[0].tolist()
        [[-1, -1, -1, -1], [-1, 0, 0, -1], [-1, 0, 0, -1], [0, 0, 0, 0]]
    """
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
