"""Whether the normals that a mesh was loaded with are still worth saving."""

from __future__ import annotations

import numpy as np

from bitraster._io.writers.rows import Rows, unit_vectors
from bitraster._mesh_arrays import distinct_rows, face_normals
from bitraster.tensors import Array

_LEAST_COSINE = 0.995  # 5.7 degrees.


def are_flat(normals: Rows, vertices: Array, faces: Array) -> bool:
    """Whether they are the faces' own normals, which any program can compute."""
    own = face_normals(vertices, faces)
    cosines = (normals.corners() * unit_vectors(own)[:, None]).sum(-1)
    return bool((cosines[own.any(1)] > 0.9999).all())


def fit_surface(normals: Rows, vertices: Array, faces: Array) -> bool:
    """Whether most normals are near a mean over the faces that share them.

    That stops being so when a mesh is turned or fitted. Exporters weight the mean by area, by angle
    or not at all, so any of those will do.
    """
    given = normals.corners().reshape(-1, 3)
    points = vertices[faces].astype(np.float64)
    _, groups = distinct_rows(np.hstack([points.reshape(-1, 3), given]))
    by_area = face_normals(vertices, faces)[:, None].repeat(3, 1)
    unit = unit_vectors(by_area)
    edges = unit_vectors(np.roll(points, -1, 1) - points)
    angles = np.arccos(np.clip(-(edges * np.roll(edges, 1, 1)).sum(-1, keepdims=True), -1, 1))

    fits = ~by_area.any(-1).ravel()
    for terms in (by_area, unit * angles, unit):
        sums = np.stack([np.bincount(groups, terms[..., k].ravel()) for k in range(3)], 1)
        fits |= np.abs((unit_vectors(sums)[groups] * given).sum(1)) > _LEAST_COSINE
    return bool(fits.mean() >= 0.5)
