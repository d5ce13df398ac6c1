"""Our results for PyTorch3D's files."""

import numpy as np

import bitraster as br
from tests.conformance.errors import absolute, mismatches, relative
from tests.e2e.naive_distance import closest_weights, squared_distances


def measure(renderer, kind, data):
    points, vertices = data["points"], data["vertices"]
    sides = {"point": br.Primitives(points, first=data["points_first"])} | {
        name: br.Primitives(vertices, data[f"{name}s"], data[f"{name}s_first"])
        for name in ("edge", "face")
    }
    errors = {}
    for query in ("point_edge", "edge_point", "point_face", "face_point"):
        asking, searched = query.split("_")
        nearest = br.distance.nearest(sides[asking], sides[searched])
        found = renderer.gradients(
            {nearest.distances: data[f"{query}_upstream"]},
            [points, vertices],
            outputs=[nearest.distances, nearest.ids],
        )
        ids, expected = found.outputs[nearest.ids], data[f"{query}_distances"]
        scaled = expected / (1 + expected.astype(np.float64))
        errors[f"{query}_distances"] = absolute(
            found.outputs[nearest.distances] / (1 + expected.astype(np.float64)), scaled, 3e-6
        )
        errors[f"{query}_indices"] = mismatches(ids, data[f"{query}_indices"])
        if kind == "meshes":  # Neighbours tie, so ours need only be as near.
            p, rows = (
                (points, sides[searched].indices[ids])
                if asking == "point"
                else (points[ids], sides[asking].indices)
            )
            corners = vertices[rows].astype(np.float64)
            exact = squared_distances(p, corners, closest_weights(p, corners))
            errors[f"{query}_indices"] = absolute(
                exact / (1 + expected.astype(np.float64)), scaled, 3e-6
            )
        errors[f"{query}_grad_points"] = relative(found[points], data[f"{query}_grad_points"], 3e-6)
        errors[f"{query}_grad_vertices"] = relative(
            found[vertices], data[f"{query}_grad_vertices"], 3e-6
        )
    return errors
