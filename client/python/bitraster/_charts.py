"""Cuts a mesh into flat charts and packs them, with xatlas in a child process.

The destructor of xatlas 0.0.11 can miss waking one of its threads, and then waits for it for ever.
So the child keeps every atlas, and exits without destroying any. The parent can also be interrupted
meanwhile, and xatlas's messages stay off its output.
"""

from __future__ import annotations

import importlib.util
import math
import os
import pickle
import subprocess
import sys
from typing import Any, NoReturn

import numpy as np

from bitraster._mesh_arrays import face_normals
from bitraster.errors import InvalidArgumentError, UnavailableError
from bitraster.mesh import Attribute
from bitraster.tensors import Array

_MOST_FACES = 10_000
"""Larger meshes are flattened in pieces, since xatlas's time grows with the square of the faces."""

_SHRINK = 0.93
"""What the charts' scale is multiplied by, at least, when they do not fit."""

_CHILD = f"import sys; sys.path[:] = filter(None, sys.path); import {__name__} as m; m.run_child()"
"""The child's program. Its working directory leaves the path, where it could hide a module."""

_atlases: list[Any] = []


def make_uv(vertices: Array, faces: Array, size: int, padding: int) -> Attribute:
    """The UVs of a valid mesh, as `atlas.unwrap` describes them."""
    if importlib.util.find_spec("xatlas") is None:
        raise UnavailableError('unwrap needs xatlas: pip install "bitraster[unwrap]"')
    if os.cpu_count() == 1:  # It always starts a second thread, with room for one per processor.
        raise UnavailableError("unwrap needs two processors: with one, xatlas corrupts memory")
    child = subprocess.run(
        [sys.executable, "-c", _CHILD],
        input=pickle.dumps((vertices, faces, size, padding)),
        capture_output=True,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
    )
    if child.returncode:
        cause = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise UnavailableError(f"xatlas failed with exit status {child.returncode}: {cause}")
    result: Attribute | InvalidArgumentError = pickle.loads(child.stdout)
    if isinstance(result, InvalidArgumentError):
        raise result
    return result


def run_child() -> NoReturn:
    """Reads the arguments of `make_uv` from standard input, and writes its result or its error."""
    vertices, faces, size, padding = pickle.load(sys.stdin.buffer)
    with os.fdopen(os.dup(1), "wb") as output:
        os.dup2(2, 1)
        try:
            flat, indices = _flatten(vertices.astype(np.float64), faces)
            values, charts = _pack(flat, indices, size, padding)
            pickle.dump(_collapse_unplaced(values, indices, charts, faces), output)
        except InvalidArgumentError as error:
            pickle.dump(error, output)
        except Exception as error:
            print(repr(error), flush=True)
            os._exit(1)
    os._exit(0)


def _new_atlas() -> Any:
    _atlases.append(importlib.import_module("xatlas").Atlas())
    return _atlases[-1]


def _area(vertices: Array, faces: Array) -> float:
    return float(np.sqrt(np.square(face_normals(vertices, faces)).sum(1)).sum() / 2)


def _pieces(centres: Array, chosen: Array) -> list[Array]:
    """Halves the chosen faces across their longest axis, until each piece is small enough."""
    if len(chosen) <= _MOST_FACES:
        return [np.sort(chosen)]
    along = centres[chosen, np.ptp(centres[chosen], axis=0).argmax()]
    halves = np.array_split(chosen[np.argsort(along, kind="stable")], 2)
    return [piece for half in halves for piece in _pieces(centres, half)]


def _flatten(vertices: Array, faces: Array) -> tuple[Array, Array]:
    """Flat charts at one scale: `[N, 2]` points, and the `[F, 3]` points of each face."""
    if (area := _area(vertices, faces)) == 0:
        raise InvalidArgumentError("the mesh has no area")
    # xatlas's tolerances are absolute, so the mean face is given an area near 1.
    scale = 2.0 ** -(math.frexp(area / len(faces))[1] // 2)
    atlas, options = _new_atlas(), importlib.import_module("xatlas").PackOptions()
    pieces = _pieces(vertices[faces].mean(1), np.arange(len(faces)))
    for piece in pieces:
        used, own_faces = np.unique(faces[piece], return_inverse=True)
        points = (vertices[used] - vertices[used[0]]) * scale
        atlas.add_mesh(points.astype(np.float32), own_faces.reshape(-1, 3).astype(np.uint32))
    options.resolution = 1024
    atlas.generate(pack_options=options)
    if atlas.chart_count == 0:
        raise InvalidArgumentError("the mesh has no area")

    flat, indices, count = [], np.empty(faces.shape, np.uint32), 0
    for i, piece in enumerate(pieces):
        _, own_indices, uv = atlas[i]
        flat.append(uv * np.array([atlas.width, atlas.height], np.float32))
        indices[piece], count = count + own_indices, count + len(uv)
    return np.concatenate(flat), indices


def _pack(flat: Array, indices: Array, size: int, padding: int) -> tuple[Array, Array]:
    """Packs charts at the largest scale that is found to fit one texture.

    Returns:
        Each point's UV, and its chart or -1.
    """
    options = importlib.import_module("xatlas").PackOptions()
    options.padding = margin = (padding + 1) // 2  # Around each chart.
    options.resolution = size - 2 * margin
    area = _area(np.pad(flat, [(0, 0), (0, 1)]), indices)
    scale = options.resolution * math.sqrt(0.8 / area)
    while True:
        options.texels_per_unit = scale
        atlas = _new_atlas()
        atlas.add_uv_mesh(flat, indices)
        atlas.generate(pack_options=options)
        if atlas.atlas_count == 1:
            break
        if area * scale**2 < atlas.chart_count:
            raise InvalidArgumentError(
                f"{atlas.chart_count} charts do not fit in {size} by {size} texels with a padding "
                f"of {padding}: raise size or lower padding"
            )
        scale *= min(_SHRINK, (atlas.atlas_count - 1) ** -0.5)
    texels = atlas[0][2] * np.array([atlas.width, atlas.height], np.float32) + margin
    return texels / np.float32(size), atlas.get_mesh_vertex_assignment(0)[1].astype(np.int32)


def _collapse_unplaced(values: Array, indices: Array, charts: Array, faces: Array) -> Attribute:
    """Gives each face that is too thin for xatlas a single UV, which is a neighbour's if it can."""
    own = charts[indices]
    placed = (own[:, 0] >= 0) & (own == own[:, :1]).all(1)
    points, firsts = np.full(faces.max() + 1, -1), indices[placed].ravel()
    vertices, corners = np.unique(faces[placed], return_index=True)
    points[vertices] = firsts[corners]
    nearby = points[faces].max(1, keepdims=True)
    indices = np.where(placed[:, None], indices, np.where(nearby < 0, firsts[0], nearby))
    used, renumbered = np.unique(indices, return_inverse=True)
    return Attribute(values[used], indices=renumbered.reshape(-1, 3).astype(np.int32))
