"""The indices of a mesh whose triangles are each split into four."""

import numpy as np

from bitraster.tensors import Array


def split_edges(faces: Array, vertex_count: int) -> tuple[Array, Array]:
    """The `[E, 2]` ends of each edge, and the new faces, in which edge e is vertex `count + e`."""
    ends = np.sort(np.stack([faces, faces[:, [1, 2, 0]]], -1).astype(np.int64), -1)
    keys, inverse = np.unique(ends[..., 0] << 32 | ends[..., 1], return_inverse=True)
    a, b, c = faces.T
    ab, bc, ca = (vertex_count + inverse.reshape(-1, 3)).T
    quarters = np.stack([a, ab, ca, ab, b, bc, ca, bc, c, ab, bc, ca], -1)
    return np.stack([keys >> 32, keys & 0xFFFFFFFF], -1), quarters.reshape(-1, 3).astype(np.int32)
