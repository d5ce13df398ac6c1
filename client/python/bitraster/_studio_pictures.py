"""Display pictures of meshes with materials."""

from __future__ import annotations

import dataclasses
import warnings

import numpy as np

from bitraster import array as xp
from bitraster import color, ops
from bitraster._graph.values import Data, Value
from bitraster.camera import Camera
from bitraster.lights import DirectionalLight, Environment, Shadow
from bitraster.materials import PbrMaterial
from bitraster.mesh import Mesh, Texture
from bitraster.renderer import Renderer
from bitraster.tensors import Array, Resident

# The studio's axes are x right, y up and z towards the camera.
_FROM_CAMERA_AXES = np.array([[1], [-1], [-1]])
_KEY_LIGHT = np.array([[-0.65, 0.8, 0.7]])  # From about its main soft box.
_KEY_COLOR = (1.1, 1.05, 0.97)
_MOST_SAMPLES = 1 << 22  # In one call. Within it, each pixel is the mean of four.
_MOST_ANISOTROPIC_SAMPLES = 1 << 24
_LAYER_COUNTS = (4, 12, 32)


def photograph_materials(
    renderer: Renderer, mesh: Mesh, camera: Camera, environment: Environment | Data | None
) -> Array:
    """As `pictures.photograph`. Without an environment, the studio turns with the camera."""
    pixels = camera.height * camera.width
    scale = 2 if 4 * pixels <= _MOST_SAMPLES else 1
    if pixels * scale**2 <= _MOST_ANISOTROPIC_SAMPLES:
        mesh = mesh.replace(materials=[_anisotropic(material) for material in mesh.materials])
    surroundings = Environment.studio() if environment is None else Environment.of(environment)
    if surroundings.prefiltered is None:
        levels = surroundings.prefilter()
        surroundings = surroundings.replace(prefiltered=Resident(renderer.evaluate(levels)[levels]))

    pictures, step = [], max(_MOST_SAMPLES // (pixels * scale**2), 1)
    for first in range(0, len(camera), step):
        views = _enlarged(camera[first : first + step], scale)
        options: ops.RenderOptions = {"environment": surroundings}
        if environment is None:
            rotation = (
                xp.asarray(views.pose if views.pose is not None else np.eye(3))[..., :3, :3]
                * _FROM_CAMERA_AXES
            )
            key = DirectionalLight(
                (_KEY_LIGHT @ rotation)[..., 0, :], _KEY_COLOR, shadow=Shadow(blur=4)
            )
            options = {"environment": surroundings.replace(rotation=rotation), "lights": [key]}
        pictures.append(_draw(renderer, mesh, views, options, scale))
    return np.concatenate(pictures)


def _anisotropic(material: PbrMaterial) -> PbrMaterial:
    return material.replace(
        **{
            f"{role}_map": dataclasses.replace(
                image, texture=dataclasses.replace(texture, filter="anisotropic")
            )
            for role, image in material.maps().items()
            if (texture := Texture.of(image.texture)).filter == "trilinear"
        }
    )


def _enlarged(camera: Camera, scale: int) -> Camera:
    intrinsics = None if camera.intrinsics is None else xp.multiply(camera.intrinsics, scale)
    return camera.replace(
        height=scale * camera.height, width=scale * camera.width, intrinsics=intrinsics
    )


def _draw(
    renderer: Renderer, mesh: Mesh, camera: Camera, options: ops.RenderOptions, scale: int
) -> Array:
    """Draws again with more layers, as long as some pixel has too few."""
    is_lit = not all(material.unlit for material in mesh.materials)
    for layers in _LAYER_COUNTS:
        images = ops.render_mesh(mesh, camera, **(options | {"max_layers": layers}))
        picture = _over_white(images, is_lit, scale)
        results = renderer.evaluate(picture, dtypes={picture: "uint8"})
        counts = (
            count for count in results.report.counts if count.name == "pixels_over_max_layers"
        )
        if not any(any(count.per_view) for count in counts):
            break
    else:
        message = f"some pixels have more than {layers} blended layers, and show only the nearest"
        warnings.warn(message, stacklevel=4)
    return results[picture]


def _over_white(images: ops.Images, tone_maps: bool, scale: int) -> Value:
    """Tone mapping comes first, which leaves the background white and highlights' edges soft."""
    alpha = xp.clip(images.alpha, 0, 1)[..., None]
    surface = images.color / xp.clip(alpha, 1e-3)
    shown = color.tone_map(surface, "neutral") if tone_maps else xp.clip(surface, 0, 1)
    views, height, width, _ = shown.shape
    blocks = xp.reshape(
        shown * alpha + (1 - alpha), (views, height // scale, scale, width // scale, scale, 3)
    )
    return color.to_srgb(xp.mean(blocks, axis=(2, 4)))
