"""Compares our results with other renderers' reference files."""

import numpy as np

from tests.conformance import mesh

SYSTEMS = {"mesh": mesh.measure}


def measure(renderer, path):
    """Each key's (error, tolerance), or None for a kind of file that is not built yet."""
    system, kind, *_ = path.stem.split("_")
    if system not in SYSTEMS:
        return None
    with np.load(path) as file:
        return SYSTEMS[system](renderer, kind, dict(file))


def misses(errors):
    return [key for key, (error, tolerance) in errors.items() if not error <= tolerance]
