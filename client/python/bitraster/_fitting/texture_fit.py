"""Unwraps a mesh, and fits its texture to photographs."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from bitraster import atlas, losses, ops
from bitraster._fitting.views import per_view_arrays
from bitraster.mesh import Mesh, Texture
from bitraster.photographs import Photographs
from bitraster.problem import Adam, MiniBatch, Problem, Schedule
from bitraster.renderer import Renderer
from bitraster.tensors import Array

_VIEWS_PER_STEP = 4
_LEAST_WEIGHT = 0.02  # In pixels. A texel of less weight in all the images counts as unseen.
_DAMPING = 0.1  # In pixels times their error. A texel with a smaller gradient takes smaller steps.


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
    bare = Mesh(mesh.vertices, mesh.faces)
    unwrapped = atlas.unwrap(bare, size=side, padding=max(2, side // 256))
    texels, is_seen = _mean_colors(renderer, unwrapped, photos, side)
    drawn = ops.render_mesh(_with_texels(unwrapped, texels), photos.camera, background=background)
    per_view = [*per_view_arrays(photos.camera), photos.color]
    if photos.alpha is not None:
        per_view.append(photos.alpha)
    views = min(len(photos), _VIEWS_PER_STEP)
    # Adam would give a texel that is barely seen a full step, and so speckle it.
    epsilon = _DAMPING / (views * photos.color[0].size)
    schedule = Schedule(decay_steps=steps, decay="cosine", final_factor=0.02)
    problem = Problem(
        # The alpha keeps the background out of texels that overhang the silhouette.
        {"color": losses.l2(drawn.color, photos.color, photos.alpha)},
        [Adam(texels, 0.02, epsilon=epsilon, min=0, max=1, schedule=schedule)],
        batch=MiniBatch(per_view, views),
    )
    with renderer.optimize(problem, steps=steps) as fit:
        for _ in fit:
            after_step()
        fitted = fit.parameters()[texels]
    return unwrapped.replace(textures=[atlas.pad(fitted, is_seen)])


def _with_texels(mesh: Mesh, texels: Array) -> Mesh:
    """Coarse mip levels would mix the colours of charts that are neighbours only in the atlas."""
    return mesh.replace(textures=[Texture(texels, max_level=1)])


def _mean_colors(
    renderer: Renderer, mesh: Mesh, photos: Photographs, side: int
) -> tuple[Array, Array]:
    """Each texel's weighted mean of the pixels that show it, padded, and whether any pixel does.

    The backward pass of a render gives both sums: it adds each pixel to the texels that it reads.
    """
    sums = np.zeros((side, side, 4), np.float32)
    blank = _with_texels(mesh, sums.copy())
    for first in range(0, len(photos), _VIEWS_PER_STEP):
        some = photos[first : first + _VIEWS_PER_STEP]
        alpha = np.full_like(some.color[..., 0], 255) if some.alpha is None else some.alpha
        rgba = np.concatenate([some.color, alpha[..., None]], -1) / np.float32(255)
        sums += renderer.backward(blank, some.camera, color=rgba, silhouette="none").textures[0]
    is_seen = sums[..., 3] > _LEAST_WEIGHT
    means = sums[..., :3] / np.maximum(sums[..., 3:], _LEAST_WEIGHT)
    return atlas.pad(means.clip(0, 1), is_seen), is_seen
