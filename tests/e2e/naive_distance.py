"""Closest points in float64, by trying everything. Leading axes broadcast."""

import numpy as np


def _dot(a, b):
    return (a * b).sum(-1)


def offsets(p, corners, weights):
    return p - (weights[..., None] * corners).sum(-2)


def squared_distances(p, corners, weights):
    return np.square(offsets(p, corners, weights)).sum(-1)


def closest_weights(p, corners):
    """For points [..., 3] and corners [..., K, 3]."""
    count, unit = corners.shape[-2], np.eye(corners.shape[-2])
    candidates = [np.ones_like(p - corners[..., 0, :])[..., :1]] if count == 1 else []
    with np.errstate(all="ignore"):
        for i, j in [(0, 1), (0, 2), (1, 2)][: count * (count - 1) // 2]:
            a, edge = corners[..., i, :], corners[..., j, :] - corners[..., i, :]
            u = np.nan_to_num(_dot(p - a, edge) / _dot(edge, edge), nan=0.5).clip(0, 1)[..., None]
            candidates.append((1 - u) * unit[i] + u * unit[j])
        if count == 3:
            a, b, c = (corners[..., k, :] - p for k in range(3))
            normal = np.cross(b - a, c - a)
            areas = np.stack(
                [_dot(np.cross(*pair), normal) for pair in ((b, c), (c, a), (a, b))], -1
            )
            inside = areas / _dot(normal, normal)[..., None]
            candidates.append(np.where((inside >= 0).all(-1, keepdims=True), inside, candidates[0]))
    best = np.argmin([squared_distances(p, corners, w) for w in candidates], 0)
    return np.take_along_axis(np.array(candidates), best[None, ..., None], 0)[0]


def search(points, vertices, indices, points_ask, upstream):
    """The distances, and the gradients of the points and of the vertices."""
    points, corners = points.astype(np.float64), vertices[indices].astype(np.float64)
    weights = closest_weights(points[:, None], corners[None])
    table = squared_distances(points[:, None], corners[None], weights)
    ids = table.argmin(1 if points_ask else 0)
    p, s = (np.arange(len(ids)), ids) if points_ask else (ids, np.arange(len(ids)))
    pull = 2 * upstream[:, None] * offsets(points[p], corners[s], weights[p, s])
    d_points, d_vertices = np.zeros(points.shape), np.zeros(vertices.shape)
    np.add.at(d_points, p, pull)
    np.add.at(d_vertices, indices[s], -weights[p, s][..., None] * pull[:, None])
    return table[p, s], d_points, d_vertices
