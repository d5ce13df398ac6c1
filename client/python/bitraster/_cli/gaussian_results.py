"""What `bitraster fit --gaussians` makes of a fitted model: scores, and a fly-through."""

from __future__ import annotations

import numpy as np

from bitraster import array as xp
from bitraster import gaussians, losses
from bitraster._fitting.backgrounds import is_cut_out
from bitraster._fitting.flythrough import flythrough
from bitraster.camera import Camera
from bitraster.gaussian_fitting import GaussianFit
from bitraster.gaussians import GaussianModel
from bitraster.photographs import Photographs
from bitraster.renderer import Renderer
from bitraster.tensors import Array, Resident, to_numpy

_FLIGHT_FRAMES, _FLIGHT_SIDE = 96, 480


def resident(model: GaussianModel) -> GaussianModel:
    """The same model, which is sent to the server only once."""
    return GaussianModel(*(Resident(to_numpy(array)) for array in model.arrays()))


def mean_scores(
    renderer: Renderer, model: GaussianModel, photos: Photographs, shape: GaussianFit
) -> tuple[float, float]:
    """The means of the views' PSNRs and SSIMs. An object that is cut out stands before white."""
    scores, is_object = [], is_cut_out(photos)
    for i in range(len(photos)):
        photo = photos[i]
        camera, background = photo.camera.replace(near=shape.near), shape.background
        image = xp.clip(gaussians.render(model, camera, background=background).color, 0, 1)
        target = xp.asarray(photo.color)
        if photo.alpha is not None:
            alpha = xp.asarray(photo.alpha)[..., None]
            image, target = (image, target + 1 - alpha) if is_object else (image * alpha, target)
        error, unlikeness = losses.l2(image, target).total, losses.ssim(image, target).total
        found = renderer.evaluate(error, unlikeness)
        with np.errstate(divide="ignore"):
            scores.append((-10 * np.log10(found[error]), 1 - found[unlikeness]))
    psnr, ssim = np.mean(scores, axis=0)
    return float(psnr), float(ssim)


def pictures_of(
    renderer: Renderer, model: GaussianModel, camera: Camera, background: Array | None
) -> list[Array]:
    """One view at a time, since the memory grows with the views times the Gaussians."""
    frames = (
        renderer.render(model, camera[i], outputs=["color"], dtype="uint8", background=background)
        for i in range(len(camera))
    )
    return [frame.color[0] for frame in frames]


def flight(
    renderer: Renderer, model: GaussianModel, photos: Photographs, shape: GaussianFit
) -> list[Array]:
    camera = flythrough(photos.camera.replace(near=shape.near), _FLIGHT_FRAMES, _FLIGHT_SIDE)
    return pictures_of(renderer, model, camera, shape.background)
