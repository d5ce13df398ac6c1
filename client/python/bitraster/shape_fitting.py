"""Ready-made problems that deform a sphere into a shape, as `bitraster fit` does."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from bitraster import losses, ops, shapes
from bitraster._fitting.views import first_view, per_view_arrays, region_in_view
from bitraster._graph.bounds import Bounded
from bitraster._graph.values import Data, Value
from bitraster.camera import Camera
from bitraster.mesh import Lighting, Mesh
from bitraster.photographs import Photographs
from bitraster.pictures import studio_lighting
from bitraster.problem import Adam, LargeSteps, MiniBatch, Parameter, Problem, Schedule
from bitraster.renderer import Renderer
from bitraster.results import Results
from bitraster.tensors import Array, to_numpy

_VIEWS_PER_STEP = 8
_PICTURE_SIDE = 256


@dataclass(frozen=True)
class ShapeFit:
    """A problem that deforms a sphere, and what is needed to read its result.

    Attributes:
        problem: What to pass to `Renderer.optimize`.
        start: The sphere, whose vertices and any colours are parameters.
        picture: A `[1, H, W, 3]` image of the current mesh, for `Fit.preview`.
        background: The `[3]` colour behind the mesh, if the problem has it as a parameter.
    """

    problem: Problem
    start: Mesh
    picture: Value
    background: Array | None = None

    def mesh(self, parameters: Results) -> Mesh:
        """Builds the fitted mesh.

        Args:
            parameters: The result of `Fit.parameters`.

        Returns:
            The sphere's faces, with the fitted vertices and any fitted colours.
        """
        colors: Any = self.start.attributes
        return Mesh(
            parameters[self.start.vertices],
            self.start.faces,
            None if colors is None else parameters[colors],
        )


def views_around(
    mesh: Bounded, count: int, side: int, turn: float = 0
) -> tuple[Camera, list[Data]]:
    """Makes cameras on a spiral around a scene, within 75 degrees of the horizontal.

    Args:
        mesh: The mesh, or any other scene, to frame.
        count: The number of views.
        side: The height and width of each image, in pixels.
        turn: The first azimuth, in degrees. Another value gives other views, to test a fit on.

    Returns:
        The camera, and a list of its `[count]` azimuths and elevations for a `MiniBatch`.
    """
    azimuth = turn + 137.5 * np.arange(count)
    elevation = 150 * ((np.arange(count) + 0.5) / count - 0.5)
    camera = Camera.orbit(mesh, azimuth=azimuth, elevation=elevation, height=side, width=side)
    return camera, [azimuth, elevation]


def fit_to_mesh(
    renderer: Renderer,
    target: Mesh,
    *,
    steps: int,
    views: int = 24,
    side: int = 256,
    subdivisions: int = 5,
) -> ShapeFit:
    """Builds a problem that matches the silhouettes, normals and any colours of a mesh.

    Each step sees up to 8 of the views. The result keeps the topology of a sphere.

    Args:
        renderer: Renders the target images now.
        target: The mesh to match.
        steps: The number of steps over which the learning rates decay. Give the same number to
            `Renderer.optimize`.
        views: How many views of the target to render, from all around it.
        side: The height and width of each view, in pixels.
        subdivisions: The sphere has `20 * 4**subdivisions` faces.

    Returns:
        The problem, with its starting mesh and a preview.

    Example:
        >>> from bitraster.shape_fitting import fit_to_mesh
        >>> shape = fit_to_mesh(renderer, br.shapes.cube(), steps=50, side=16, subdivisions=3)
        >>> with renderer.optimize(shape.problem, steps=50) as fit:
        ...     first, *_, last = fit
        ...     mesh = shape.mesh(fit.parameters())
        >>> print(mesh.vertices.shape, f"{first.loss:.2f} {last.loss:.2f}")
        (642, 3) 0.28 0.05
    """
    camera, per_view = views_around(target, views, side)
    seen = renderer.render(target, camera, outputs=["color", "alpha", "normal"])
    colored = target.attributes is not None or bool(target.textures)
    centre, radius = target.bounding_sphere()
    start = _sphere(centre, 0.5 * radius, subdivisions, colored)
    images = ops.render_mesh(start, camera)
    terms = {
        "mask": losses.l2(images.alpha, seen.alpha),
        "normal": losses.l1(images.normal, seen.normal),
    }
    per_view += [seen.alpha, seen.normal]
    if colored:
        terms["color"] = losses.l1(images.color, seen.color)
        per_view.append(seen.color)
    view = Camera.orbit(target, height=_PICTURE_SIDE, width=_PICTURE_SIDE)
    picture = _picture(start, view, studio_lighting(renderer, view))
    batch = MiniBatch(per_view, min(views, _VIEWS_PER_STEP))
    problem = Problem(
        terms,
        _parameters(start, radius, steps),
        weights={"normal": 0.25},
        batch=batch,
        previews=[picture],
    )
    return ShapeFit(problem, start, picture)


def fit_to_images(images: Photographs, *, steps: int, subdivisions: int = 5) -> ShapeFit:
    """Builds a problem that matches the colours and silhouettes of images with known cameras.

    If the images have no alpha, it fits a plain background colour in place of the silhouettes.

    Args:
        images: The result of `load_photographs`, or any object with such a `camera`, `color` and
            `alpha`. The camera's pose and intrinsics must be arrays with a row for each view.
        steps: The number of steps over which the learning rates decay. Give the same number to
            `Renderer.optimize`.
        subdivisions: The sphere has `20 * 4**subdivisions` faces.

    Returns:
        The problem, with its starting mesh and a preview.
    """
    camera = images.camera
    centre, radius = region_in_view(camera)
    start = _sphere(centre, 0.5 * radius, subdivisions, colored=True)
    parameters = _parameters(start, radius, steps)
    background = None
    if images.alpha is None:
        background = np.median(images.color[:, 0], (0, 1)) / 255
        parameters.append(Adam(background, 0.002, min=0, max=1))
    drawn = ops.render_mesh(start, camera, background=background)
    terms = {"color": losses.l1(drawn.color, images.color)}
    per_view: list[Data] = [*per_view_arrays(camera), images.color]
    if images.alpha is not None:
        terms["mask"] = losses.l2(drawn.alpha, images.alpha)
        per_view.append(images.alpha)
    picture = _picture(start, first_view(camera), None)
    batch = MiniBatch(per_view, min(len(images.color), _VIEWS_PER_STEP))
    problem = Problem(terms, parameters, batch=batch, previews=[picture])
    return ShapeFit(problem, start, picture, background)


def _sphere(centre: Array, radius: float, subdivisions: int, colored: bool) -> Mesh:
    ball = shapes.sphere(subdivisions)
    vertices = (to_numpy(ball.vertices) * radius + centre).astype(np.float32)
    return Mesh(vertices, ball.faces, np.full_like(vertices, 0.5) if colored else None)


def _parameters(mesh: Mesh, radius: float, steps: int) -> list[Parameter]:
    schedule = Schedule(decay_steps=steps, decay="cosine", final_factor=0.05)
    parameters: list[Parameter] = [
        LargeSteps(
            mesh.vertices, 0.1 * radius, faces=mesh.faces, epsilon=1e-10 / radius, schedule=schedule
        )
    ]
    if mesh.attributes is not None:
        colors: Any = mesh.attributes
        parameters.append(Adam(colors, 0.02, min=0, max=1, schedule=schedule))
    return parameters


def _picture(mesh: Mesh, camera: Camera, lighting: Lighting | None) -> Value:
    return ops.render_mesh(mesh, camera, lighting=lighting, background=[1, 1, 1]).color
