"""Unwraps a mesh, and fits its texture to photographs."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from bitraster import atlas, losses, ops
from bitraster._fitting.views import per_view_arrays
from bitraster.mesh import Mesh
from bitraster.photographs import Photographs
from bitraster.problem import Adam, MiniBatch, Problem, Schedule
from bitraster.renderer import Renderer
from bitraster.tensors import Array

_VIEWS_PER_STEP = 4
_LEAST_USAGE = 1e-3  # In pixels. A texel of less weight in all the images counts as unseen.


def fit_texture(
    renderer: Renderer,
    mesh: Mesh,
    photos: Photographs,
    background: Array | None,
    *,
    side: int,
    steps: int,
    after_step: Callable[[], object],
) -> Mesh:
    """Returns the mesh with UVs and a `side` by `side` texture in place of its vertex colours."""
    texels = np.full((side, side, 3), 0.5, np.float32)
    unwrapped = atlas.unwrap(
        Mesh(mesh.vertices, mesh.faces), size=side, padding=max(2, side // 256)
    )
    start = unwrapped.replace(textures=[texels])
    drawn = ops.render_mesh(start, photos.camera, background=background)
    per_view = [*per_view_arrays(photos.camera), photos.color]
    if photos.alpha is not None:
        per_view.append(photos.alpha)
    schedule = Schedule(decay_steps=steps, decay="cosine", final_factor=0.02)
    problem = Problem(
        # The alpha keeps the background out of texels that overhang the silhouette.
        {"color": losses.l2(drawn.color, photos.color, photos.alpha)},
        [Adam(texels, 0.05, epsilon=1e-12, min=0, max=1, schedule=schedule)],
        batch=MiniBatch(per_view, min(len(photos), _VIEWS_PER_STEP)),
    )
    with renderer.optimize(problem, steps=steps) as fit:
        for _ in fit:
            after_step()
        fitted = fit.parameters()[texels]

    usage = np.zeros((side, side), np.float32)
    for first in range(0, len(photos), _VIEWS_PER_STEP):
        (used,) = ops.render_mesh(start, photos.camera[first : first + _VIEWS_PER_STEP]).usage
        usage += renderer.evaluate(used)[used]
    return unwrapped.replace(textures=[atlas.pad(fitted, usage > _LEAST_USAGE)])
