"""Compares our results with other renderers' reference files."""

import numpy as np

from tests.conformance import distance, gaussians, mesh, spheres, tets, volume

SYSTEMS = {
    "mesh": mesh,
    "spheres": spheres,
    "tets": tets,
    "volume": volume,
    "distance": distance,
    "gaussians": gaussians,
}


def measure(renderer, path):
    """Each key's (error, tolerance)."""
    system, kind, *_ = path.stem.split("_")
    with np.load(path) as file:
        return SYSTEMS[system].measure(renderer, kind, dict(file))


def misses(errors):
    return [key for key, (error, tolerance) in errors.items() if not error <= tolerance]
