"""Turns the target of `bitraster fit` into a problem, and scores the result on held-out views."""

from __future__ import annotations

import argparse
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from bitraster import atlas, ops, shapes
from bitraster._cli.fit_arguments import (
    DEFAULT_CELLS,
    DEFAULT_MAX_GAUSSIANS,
    DEFAULT_TEST_EVERY,
    IGNORABLE,
)
from bitraster._fitting.backgrounds import covers_border, plain_background
from bitraster._fitting.tet_fit import TetFit, fit_tets
from bitraster._fitting.views import face_apart
from bitraster._graph.values import Value, shape_of
from bitraster._io.colmap_folder import is_model_file
from bitraster._io.mesh_files import load_mesh
from bitraster._io.posed_frames import Reading
from bitraster._io.posed_images import load_posed_images
from bitraster._io.release_0_1 import mesh_files as released_mesh_files
from bitraster.errors import FileWarning, InvalidArgumentError, UnavailableError
from bitraster.gaussian_fitting import GaussianFit, fit_gaussians
from bitraster.mesh import Mesh
from bitraster.photographs import Photographs
from bitraster.pictures import psnr
from bitraster.renderer import Renderer
from bitraster.shape_fitting import ShapeFit, fit_to_images, fit_to_mesh, views_around
from bitraster.tensors import Array

Shape = ShapeFit | TetFit | GaussianFit

_LONG_FIT_PIXELS = 200_000_000  # Over all its steps.
_FACING_APART = (
    "the cameras look away from each other, and not at one object. In a transforms.json, each "
    "matrix must lead from a camera that looks along -z to the world"
)


@dataclass(frozen=True)
class Target:
    shape: Shape
    photos: Photographs | None = None
    """The views that are fitted, unless a sphere is fitted to a mesh."""
    held_out: Photographs | None = None
    ignore_options: tuple[str, ...] = ()
    """The options that would make release 0.1.0's problem of the same folder."""


def set_up(
    renderer: Renderer, arguments: argparse.Namespace, warn: Callable[[str], None]
) -> Target:
    target = _with_usual_batch(renderer, arguments, warn)
    problem = target.shape.problem
    if arguments.batch_size is None or problem.batch is None:
        return target
    size = min(arguments.batch_size, shape_of(problem.batch.tensors[0])[0])
    problem = replace(problem, batch=replace(problem.batch, size=size))
    return replace(target, shape=replace(target.shape, problem=problem))


def _with_usual_batch(
    renderer: Renderer, arguments: argparse.Namespace, warn: Callable[[str], None]
) -> Target:
    path, steps = arguments.target, arguments.steps
    is_folder = _holds_photographs(path)
    _check_options(arguments, is_folder)
    if arguments.gaussians:
        return _gaussian_target(renderer, arguments, warn)
    held_out, reading = None, Reading(frozenset([*(arguments.ignore or ()), "points"]))
    if is_folder:
        photos = Photographs(
            *load_posed_images(path, arguments.size, None, arguments.images, reading)
        )
        for message in [*reading.warnings, *_doubts_about(photos)]:
            warn(message)
        if arguments.test_every:
            photos, held_out = photos.hold_out(arguments.test_every)
    elif arguments.tets:
        photos = _photographs_of(renderer, _load_mesh(path, warn), arguments.views, arguments.size)
    else:
        return _mesh_target(renderer, _load_mesh(path, warn), arguments)

    if arguments.tets:
        cells = arguments.cells or DEFAULT_CELLS
        return Target(fit_tets(renderer, photos, steps=steps, cells=cells), photos, held_out)
    shape = fit_to_images(photos, steps=steps, subdivisions=arguments.subdivisions)
    ignore_options = tuple(f"--ignore-{name}" for name in IGNORABLE if name in reading.used)
    return Target(shape, photos, held_out, ignore_options)


def _gaussian_target(
    renderer: Renderer, arguments: argparse.Namespace, warn: Callable[[str], None]
) -> Target:
    reading = Reading(frozenset(arguments.ignore or ()))
    photos = Photographs(
        *load_posed_images(arguments.target, arguments.size, None, arguments.images, reading)
    )
    for message in reading.warnings:
        warn(message)
    if photos.points is None and face_apart(photos.camera):
        warn(_FACING_APART)
    held_out = None
    if arguments.test_every or (len(photos) >= DEFAULT_TEST_EVERY and not arguments.fit_all):
        photos, held_out = photos.hold_out(arguments.test_every or DEFAULT_TEST_EVERY)
    shape = fit_gaussians(
        renderer,
        photos,
        steps=arguments.steps,
        strategy="clone_and_split" if arguments.clone_and_split else "mcmc",
        max_count=arguments.max_gaussians or DEFAULT_MAX_GAUSSIANS,
    )
    is_long = arguments.steps * photos.camera.height * photos.camera.width > _LONG_FIT_PIXELS
    if is_long and all(device.id == "cpu" for device in renderer.info().devices):
        warn("there is no GPU, so this may take hours: try a lower --size and --max-gaussians")
    return Target(shape, photos, held_out)


def set_up_as_released(renderer: Renderer, arguments: argparse.Namespace) -> Target | None:
    """The problem that release 0.1.0 made of the same mesh file, if it made one."""
    if arguments.tets or arguments.gaussians or _holds_photographs(arguments.target):
        return None
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            mesh = released_mesh_files.load_mesh(arguments.target)
            return _mesh_target(renderer, mesh, arguments)
    except Exception:  # That release could not use the file, so it did not start the fit.
        return None


def _holds_photographs(path: Path) -> bool:
    return path.is_dir() or path.suffix.lower() == ".json" or is_model_file(path)


def _mesh_target(renderer: Renderer, mesh: Mesh, arguments: argparse.Namespace) -> Target:
    options = {"views": arguments.views, "subdivisions": arguments.subdivisions}
    return Target(
        fit_to_mesh(renderer, mesh, steps=arguments.steps, side=arguments.size, **options)
    )


def _check_options(arguments: argparse.Namespace, is_folder: bool) -> None:
    if arguments.gaussians and not arguments.target.exists():
        raise InvalidArgumentError(f"there is no {arguments.target}")
    if arguments.gaussians and (arguments.tets or not is_folder):
        raise InvalidArgumentError("--gaussians needs a folder of photographs, and no --tets")
    if not arguments.gaussians and (
        arguments.max_gaussians or arguments.clone_and_split or arguments.fit_all
    ):
        raise InvalidArgumentError(
            "--max-gaussians, --clone-and-split and --fit-all need --gaussians"
        )
    if arguments.fit_all and arguments.test_every:
        raise InvalidArgumentError("--fit-all holds out no view, so it cannot go with --test-every")
    if not arguments.tets and (arguments.cells or arguments.texture_size):
        raise InvalidArgumentError("--cells and --texture-size need --tets")
    if not is_folder and (arguments.test_every or arguments.images or arguments.ignore):
        raise InvalidArgumentError(
            "--test-every, --images and the --ignore options need a folder of photographs"
        )
    if arguments.tets:
        try:  # The end of the fit is too late to learn that xatlas is missing.
            atlas.unwrap(shapes.cube(), size=64)
        except UnavailableError as error:
            raise InvalidArgumentError(f"--tets: {error}") from None


def _load_mesh(path: Path, warn: Callable[[str], None]) -> Mesh:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", FileWarning)
        mesh = load_mesh(path)
    for warning in caught:
        warn(str(warning.message))
    return mesh


def _doubts_about(photos: Photographs) -> list[str]:
    doubts = []
    if photos.alpha is None and plain_background(photos.color) is None:
        doubts.append(
            "the images have neither a mask nor a plain background, so the fit cannot tell the "
            "object from what is behind it: give them an alpha channel, or masks"
        )
    if photos.alpha is not None and covers_border(photos.alpha):
        doubts.append(
            "the masks cover most of the images' borders, and the fit takes them for the object's "
            "silhouettes: they must be white on the object, and black on the background"
        )
    if face_apart(photos.camera):
        doubts.append(_FACING_APART)
    return doubts


def _photographs_of(renderer: Renderer, mesh: Mesh, views: int, side: int) -> Photographs:
    camera, _ = views_around(mesh, views, side)
    frame = renderer.render(mesh, camera, outputs=["color", "alpha"], dtype="uint8")
    lazy = {name: value for name, value in vars(camera).items() if isinstance(value, Value)}
    found = renderer.evaluate(*lazy.values())
    camera = camera.replace(**{name: found[value] for name, value in lazy.items()})
    return Photographs(camera, frame.color, frame.alpha, tuple(map(str, range(views))))


def mean_psnr(
    renderer: Renderer, mesh: Mesh, photos: Photographs, background: Array | None
) -> float:
    """The mean of the views' PSNRs, over the fitted background or else over white."""
    scores = []
    for i in range(len(photos)):
        photo = photos[i]
        behind = [1, 1, 1] if background is None else background
        drawn = ops.render_mesh(mesh, photo.camera, background=behind).color
        wanted = photo.color / 255
        if photo.alpha is not None:
            wanted += 1 - photo.alpha[..., None] / 255
        with np.errstate(divide="ignore"):
            scores.append(psnr(renderer.evaluate(drawn)[drawn], wanted))
    return float(np.mean(scores))
