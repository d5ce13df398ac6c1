"""The normals and areas of triangles, and random points on them."""

from __future__ import annotations

import torch
from torch import Tensor

from bitraster.compat.kaolin._checks import check_shape
from bitraster.compat.kaolin._indexing import gather, gather_in_batch


def face_normals(face_vertices: Tensor, unit: bool = False) -> Tensor:
    """Computes each triangle's normal, on the side from which its corners run anticlockwise.

    Args:
        face_vertices: `[B, F, 3, 3]` corners.
        unit: Whether to normalise the normals. Otherwise each is twice as long as its face's area.

    Returns:
        `[B, F, 3]` normals.
    """
    check_shape("face_vertices", face_vertices, "B", "F", 3, 3)
    a, b, c = face_vertices.unbind(2)
    normals: Tensor = torch.linalg.cross(b - a, c - a)
    if unit:
        normals = normals / (torch.linalg.vector_norm(normals, dim=2, keepdim=True) + 1e-10)
    return normals


def face_areas(vertices: Tensor, faces: Tensor) -> Tensor:
    """Computes each triangle's area.

    Args:
        vertices: `[B, V, 3]` positions.
        faces: `[F, 3]` indices of vertices.

    Returns:
        `[B, F]` areas.
    """
    check_shape("vertices", vertices, "B", "V", 3)
    check_shape("faces", faces, "F", 3)
    areas: Tensor = torch.linalg.vector_norm(face_normals(gather(vertices, faces)), dim=2) / 2
    return areas


def _choose_faces(areas: Tensor, count: int) -> Tensor:
    """Draws `[B, count]` faces by area. Running sums of integers are the same in every run."""
    shares = areas.detach().double().nan_to_num(0, 0, 0).clamp(min=0)
    ends = (shares / shares.amax(1, keepdim=True) * 2**32).nan_to_num(1).long().cumsum(1)
    draws = torch.rand(len(areas), count, dtype=torch.float64, device=areas.device)
    chosen = torch.searchsorted(ends, (draws * ends[:, -1:]).long(), right=True)
    return chosen.clamp(max=areas.shape[1] - 1)


def sample_points(
    vertices: Tensor,
    faces: Tensor,
    num_samples: int,
    areas: Tensor | None = None,
    face_features: Tensor | None = None,
) -> tuple[Tensor, ...]:
    """Draws points uniformly from each mesh's surface, with PyTorch's generator.

    Gradients hold each point's face and barycentrics fixed.

    Args:
        vertices: `[B, V, 3]` positions.
        faces: `[F, 3]` indices of vertices. There must be at least one face.
        num_samples: N, the number of points on each mesh.
        areas: `[B, F]` weights for choosing the faces. By default they are the faces' areas.
        face_features: `[B, F, 3, C]` values at the corners, to interpolate at the points.

    Returns:
        The `[B, N, 3]` points and the `[B, N]` int64 indices of their faces. With `face_features`,
        the `[B, N, C]` values come third.
    """
    check_shape("vertices", vertices, "B", "V", 3)
    check_shape("faces", faces, "F", 3)
    if len(faces) == 0:
        raise ValueError("faces is empty, so there is no surface to draw points from")
    corners = gather(vertices, faces)
    if areas is None:
        areas = torch.linalg.vector_norm(face_normals(corners.detach()), dim=2)
    check_shape("areas", areas, len(vertices), len(faces))
    chosen = _choose_faces(areas, num_samples)
    shape = (len(vertices), num_samples, 1)
    outward = torch.rand(shape, dtype=vertices.dtype, device=vertices.device).sqrt()
    across = torch.rand(shape, dtype=vertices.dtype, device=vertices.device)

    def interpolate(values: Tensor) -> Tensor:
        a, b, c = gather_in_batch(values.flatten(2), chosen).chunk(3, -1)
        return (1 - outward) * a + outward * (1 - across) * b + outward * across * c

    if face_features is None:
        return interpolate(corners), chosen
    check_shape("face_features", face_features, len(vertices), len(faces), 3, "C")
    return interpolate(corners), chosen, interpolate(face_features)
