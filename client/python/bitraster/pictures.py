"""Lit pictures, animations and plots for people to look at."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from bitraster._graph.values import Data, Value
from bitraster._studio_pictures import photograph_materials
from bitraster._winding import front_and_back
from bitraster.camera import Camera
from bitraster.lights import Environment
from bitraster.mesh import Lighting, Mesh
from bitraster.ops import RenderOptions
from bitraster.renderer import Renderer
from bitraster.tensors import Array, to_numpy

_KEY_AND_FILL = np.array([[-0.5, -0.7, -0.8], [0.9, 0.1, -0.4]])  # In camera axes.
_FRAME_MILLISECONDS = 70
_LINE_COLORS = ("#1f77b4", "#d95f02", "#1b9e77", "#7570b3")


def studio_lighting(renderer: Renderer, camera: Camera) -> Lighting:
    """Makes ambient, key and fill lights that turn with each of a camera's views.

    Args:
        renderer: Computes the camera's pose if it is a lazy value.
        camera: The B views, which must not be in clip space.

    Returns:
        Two-sided RGB lighting, with `[B?, 2, 3]` directions.
    """
    pose = np.eye(4) if camera.pose is None else camera.pose
    matrices = renderer.evaluate(pose)[pose] if isinstance(pose, Value) else to_numpy(pose)
    return Lighting(
        ambient=[0.28] * 3,
        directions=sum(_KEY_AND_FILL[:, [k]] * matrices[..., None, k, :3] for k in range(3)),
        colors=[[0.72, 0.69, 0.64], [0.16, 0.18, 0.22]],
        specular=[0.15] * 3,
        shininess=40.0,
        two_sided=True,
    )


def photograph(
    renderer: Renderer, mesh: Mesh, camera: Camera, environment: Environment | Data | None = None
) -> Array:
    """Renders a mesh in studio lighting on a white background.

    A mesh with materials gets `Environment.studio` and a key light with shadows, which turn with
    the camera. Its picture is supersampled, tone mapped with the "neutral" curve, and encoded as
    sRGB.

    On any other mesh, faces that are doubled, or wound against their neighbours, are shaded as
    one smooth surface, unless the mesh has normals of its own. Of two opposite faces, the front one
    gives the colour.

    Args:
        renderer: Where to compute.
        mesh: A mesh with three colour channels, or with no colours.
        camera: The B views, of H by W pixels each.
        environment: For a mesh with materials, the only light, in place of the studio's.

    Returns:
        `[B, H, W, 3]` uint8 images.

    Example:
        >>> from bitraster.pictures import photograph
        >>> mesh = br.shapes.blob(1)
        >>> pictures = photograph(renderer, mesh, br.Camera.orbit(mesh, height=8, width=8))
        >>> print(pictures.shape, pictures[0, 0, 0])
        (1, 8, 8, 3) [255 255 255]
    """
    if mesh.materials or environment is not None:
        return photograph_materials(renderer, mesh, camera, environment)
    options: RenderOptions = {
        "lighting": studio_lighting(renderer, camera),
        "background": [1, 1, 1],
    }
    if sheets := front_and_back(renderer, mesh):
        mesh, options["cull"] = sheets, "back"
    return renderer.render(mesh, camera, outputs=["color"], dtype="uint8", **options).color


def psnr(image: Array, reference: Array) -> float:
    """Measures the peak signal-to-noise ratio between two images.

    Args:
        image: Floats from 0 to 1. Divide uint8 images by 255 first.
        reference: Floats of the same shape and range.

    Returns:
        The ratio in decibels, which is infinite for equal images.
    """
    return float(-10 * np.log10(np.square(image - reference).mean()))


def save_row(path: Path, pictures: Sequence[Array]) -> None:
    """Saves pictures side by side in one image file.

    Args:
        path: The file, whose suffix chooses the format.
        pictures: `[H, W, 3]` uint8 images of one height.
    """
    Image.fromarray(np.hstack(pictures)).save(path)


def save_gif(path: Path, frames: Sequence[Array]) -> None:
    """Saves an animation that loops, with 70 milliseconds for each frame.

    Args:
        path: The file, whose name should end in ".gif".
        frames: At least one `[H, W, 3]` uint8 image, all of one size.
    """
    first, *rest = (Image.fromarray(frame) for frame in frames)
    first.save(path, save_all=True, append_images=rest, duration=_FRAME_MILLISECONDS, loop=0)


def plot_losses(names: Sequence[str], losses: Mapping[int, Array]) -> Image.Image:
    """Plots each term of a loss against the step, on a logarithmic scale.

    Args:
        names: The names of the K terms.
        losses: The `[K]` values of the terms, by step number.

    Returns:
        A Pillow image, which is blank if there are no steps.
    """
    left, top, width, height = 60, 40, 620, 320
    picture = Image.new("RGB", (left + width + 40, top + height + 40), "white")
    if not losses:
        return picture
    draw = ImageDraw.Draw(picture)
    steps = np.array(sorted(losses))
    logs = np.log10(np.maximum([losses[step] for step in steps], 1e-12))
    low, high = int(np.floor(logs.min())), int(np.floor(logs.max())) + 1

    def row(log: Array | int) -> Array:
        return np.asarray(top + height * (high - log) / (high - low))

    for power in range(low, high + 1):
        y = float(row(power))
        draw.line([(left, y), (left + width, y)], "#ddd")
        draw.text((left - 8, y), f"1e{power}", "black", anchor="rm", font_size=14)
    for x, text in ((0, "0"), (width / 2, "step"), (width, str(steps[-1]))):
        draw.text((left + x, top + height + 8), text, "black", anchor="mt", font_size=14)
    for i, name in enumerate(names):
        color = _LINE_COLORS[i % len(_LINE_COLORS)]
        draw.line(
            np.column_stack([left + width * steps / steps[-1], row(logs[:, i])]).ravel().tolist(),
            color,
            2,
        )
        draw.text((left + 100 * i, top / 2), name, color, anchor="lm", font_size=16)
    return picture
