"""Operations on meshes whose faces have any one number of corners."""

from __future__ import annotations

import torch
from torch import Tensor

from bitraster.compat.kaolin._checks import check_shape
from bitraster.compat.kaolin._indexing import gather, mean_by_index


def index_vertices_by_faces(vertices_features: Tensor, faces: Tensor) -> Tensor:
    """Gathers the values at each face's corners, with a deterministic gradient.

    Args:
        vertices_features: `[B, V, C]` values at the vertices.
        faces: `[F, K]` indices of vertices.

    Returns:
        `[B, F, K, C]` values, of the input's type.
    """
    if vertices_features.ndim != 3 or faces.ndim != 2:
        raise ValueError("expected vertices_features of shape [B, V, C], and faces of shape [F, K]")
    if not vertices_features.is_floating_point():
        return vertices_features[:, faces]
    return gather(vertices_features, faces)


def average_face_vertex_features(
    faces: Tensor, face_features: Tensor, num_vertices: int | None = None
) -> Tensor:
    """Averages the values at the corners that meet at each vertex, in a fixed order.

    Args:
        faces: `[F, K]` indices of vertices.
        face_features: `[B, F, K, C]` values at the corners.
        num_vertices: V. By default it is one more than the highest index, and finding that waits
            for the GPU.

    Returns:
        `[B, V, C]` values, which are 0 at vertices that no face uses.
    """
    check_shape("faces", faces, "F", "K")
    check_shape("face_features", face_features, "B", *faces.shape, "C")
    count = int(faces.max()) + 1 if num_vertices is None else num_vertices
    return mean_by_index(face_features.flatten(1, 2), faces.flatten(), count)


def compute_vertex_normals(
    faces: Tensor, face_normals: Tensor, num_vertices: int | None = None
) -> Tensor:
    """Averages the normals at the corners that meet at each vertex, without normalising them.

    Args:
        faces: `[F, K]` indices of vertices.
        face_normals: `[B, F, K, 3]` normals at the corners.
        num_vertices: V, as in `average_face_vertex_features`.

    Returns:
        `[B, V, 3]` normals.
    """
    return average_face_vertex_features(faces, face_normals, num_vertices)


def uniform_laplacian(num_vertices: int, faces: Tensor) -> Tensor:
    """Makes the matrix that gives the offset from each vertex to the mean of its neighbours.

    Args:
        num_vertices: V.
        faces: `[F, K]` indices of vertices.

    Returns:
        A dense `[V, V]` float32 matrix. Its diagonal is -1, and each of a vertex's n neighbours has
        1 / n in that vertex's row.
    """
    check_shape("faces", faces, "F", "K")
    starts, ends = faces.flatten().long(), faces.roll(1, 1).flatten().long()
    matrix = torch.zeros(num_vertices, num_vertices, dtype=torch.float32, device=faces.device)
    matrix[torch.cat([starts, ends]), torch.cat([ends, starts])] = matrix.new_ones(())
    matrix /= matrix.sum(1, keepdim=True).clamp(min=1)
    matrix.diagonal().fill_(-1)
    return matrix
