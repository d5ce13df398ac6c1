"""Lit pictures for people to look at."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from bitraster.camera import Camera
from bitraster.graph import Value
from bitraster.mesh import Lighting, Mesh
from bitraster.renderer import Renderer
from bitraster.tensors import Array, to_numpy

_KEY_AND_FILL = np.array([[-0.5, -0.7, -0.8], [0.9, 0.1, -0.4]])  # In camera axes.
_FRAME_MILLISECONDS = 70


def studio_lighting(renderer: Renderer, camera: Camera) -> Lighting:
    """Lights that follow each view."""
    pose = camera.pose
    matrices = renderer.evaluate(pose)[pose] if isinstance(pose, Value) else to_numpy(pose)
    return Lighting(
        ambient=[0.28] * 3,
        directions=sum(_KEY_AND_FILL[:, [k]] * matrices[..., None, k, :3] for k in range(3)),
        colors=[[0.72, 0.69, 0.64], [0.16, 0.18, 0.22]],
        specular=[0.15] * 3,
        shininess=40.0,
        two_sided=True,
    )


def photograph(renderer: Renderer, mesh: Mesh, camera: Camera) -> Array:
    """The mesh in studio light on white, as [B, H, W, 3] bytes."""
    lighting = studio_lighting(renderer, camera)
    return renderer.render(
        mesh, camera, outputs=["color"], dtype="uint8", lighting=lighting, background=[1, 1, 1]
    ).color


def save_gif(path: Path, frames: Sequence[Array]) -> None:
    first, *rest = (Image.fromarray(frame) for frame in frames)
    first.save(path, save_all=True, append_images=rest, duration=_FRAME_MILLISECONDS, loop=0)
