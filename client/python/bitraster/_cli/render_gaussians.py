"""How `bitraster render` draws a file of Gaussians."""

from __future__ import annotations

import argparse
import math

import numpy as np

from bitraster._cli.gaussian_results import pictures_of, resident
from bitraster._io.gaussian_files import recorded_view
from bitraster.camera import Camera
from bitraster.gaussians import GaussianModel
from bitraster.renderer import Renderer
from bitraster.tensors import Array

UP_AXES = ("x", "y", "z", "minus-x", "minus-y", "minus-z")
_USUAL_UP = "minus-y"  # COLMAP's world starts as a camera's, whose y points down.
_FIELD_OF_VIEW = 50
_NEAR = 0.05  # As a share of the distance to the target.


def _axis(name: str) -> Array:
    return np.asarray(np.eye(3)["xyz".index(name[-1])] * (-1 if name.startswith("minus") else 1))


def draw(
    renderer: Renderer, model: GaussianModel, arguments: argparse.Namespace, turns: Array
) -> list[Array]:
    """Views that are `turns` degrees around from the one that the file records, if it has one."""
    view = recorded_view(arguments.mesh)
    camera = _orbit(model, None if arguments.up else view, arguments, turns)
    return pictures_of(renderer, resident(model), camera, None if view is None else view[3])


def _orbit(
    model: GaussianModel, view: Array | None, arguments: argparse.Namespace, turns: Array
) -> Camera:
    if view is None:
        up = _axis(arguments.up or _USUAL_UP)
        target, radius = model.bounding_sphere()
        level, azimuth, elevation = np.roll(up, 1), 30.0, 20.0
        distance = radius / math.sin(math.radians(_FIELD_OF_VIEW / 2))
    else:
        eye, target, up = view[:3]
        up, distance = up / np.linalg.norm(up), float(np.linalg.norm(eye - target))
        height = (eye - target) @ up
        level = eye - target - height * up
        azimuth, elevation = 0.0, math.degrees(math.atan2(height, np.linalg.norm(level)))
        level /= np.linalg.norm(level)
    distance /= arguments.zoom or 1
    around = np.radians((azimuth if arguments.azimuth is None else arguments.azimuth) + turns)
    above = math.radians(elevation if arguments.elevation is None else arguments.elevation)
    outward = np.outer(np.cos(around), level) + np.outer(np.sin(around), np.cross(up, level))
    eyes = target + distance * (math.cos(above) * outward + math.sin(above) * up)
    tops = math.cos(above) * up - math.sin(above) * outward
    size = arguments.size
    camera = Camera.look_at(eyes, target, tops, height=size, width=size, fov=_FIELD_OF_VIEW)
    return camera.replace(near=_NEAR * distance)
