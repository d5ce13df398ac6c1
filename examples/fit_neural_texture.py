"""Fits a small network that colours a surface, with an L1 and an SSIM loss on 16 views."""

import argparse
from pathlib import Path

import numpy as np

import bitraster as br
import bitraster.array as xp
from bitraster.pictures import psnr, save_row
from bitraster.shape_fitting import views_around


def draw(mesh: br.Mesh, camera: br.Camera, network: br.neural.MLP | None) -> br.Value:
    """Colours the mesh with the network, or without one with the pattern to be learnt."""
    raster = br.ops.rasterize(mesh, camera)
    centre, radius = mesh.bounding_sphere()
    points = (br.ops.interpolate(raster, mesh.vertices) - centre) / radius
    if network is None:
        colors = 0.5 + 0.45 * xp.sin(7 * points + 3 * xp.sin(5 * points[..., [1, 2, 0]]))
    else:
        colors = xp.sigmoid(network(br.neural.positional_encoding(points, 4)))
    return xp.where(raster.face_id[..., None] >= 0, colors, 1)


def main(
    mesh: Path | None,
    steps: int,
    size: int,
    device: str,
    checkpoint: Path | None,
    picture: Path | None,
) -> None:
    shape = br.load_mesh(mesh) if mesh else br.shapes.blob()
    start = br.neural.MLP.random([27, 64, 64, 3])
    camera, angles = views_around(shape, 16, size)
    with br.local(device) as renderer:

        def photograph(network: br.neural.MLP | None, camera: br.Camera) -> np.ndarray:
            image = draw(shape, camera, network)
            return renderer.evaluate(image)[image]

        photos = photograph(None, camera)
        images = draw(shape, camera, start)
        schedule = br.Schedule(decay_steps=600, final_factor=0.1)
        problem = br.Problem(
            {"l1": br.losses.l1(images, photos), "ssim": br.losses.ssim(images, photos)},
            [br.Adam(array, 0.01, schedule=schedule) for array in start.arrays],
            weights={"l1": 0.8, "ssim": 0.2},
            batch=br.MiniBatch([*angles, photos], size=4),
        )
        resume = checkpoint is not None
        with renderer.optimize(problem, steps=steps, checkpoint=checkpoint, resume=resume) as fit:
            for step in fit:
                if step.number % 100 == 0 or step.number == steps:
                    print(
                        f"step {step.number}: fingerprint {step.fingerprint}, loss {step.loss:.2e}"
                    )
            fitted = start.fitted(fit.parameters())

        held_out, _ = views_around(shape, 4, size, turn=61)
        ours, theirs = photograph(fitted, held_out), photograph(None, held_out)
        covered = np.any(theirs < 1, axis=-1)
        print(f"held-out PSNR in dB: {psnr(ours[covered], theirs[covered]):.1f}")
        if picture:
            view = br.Camera.orbit(shape, azimuth=[130], height=256, width=256)
            row = [photograph(network, view)[0] for network in (start, fitted, None)]
            save_row(picture, [(255 * image).round().astype(np.uint8) for image in row])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "mesh", type=Path, nargs="?", help="a mesh file; by default one is generated"
    )
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--size", type=int, default=128, help="of the images, in pixels")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--checkpoint", type=Path, help="a file to save to, and to resume from")
    parser.add_argument(
        "--picture", type=Path, help="where to draw the start, the fit and the target"
    )
    main(**vars(parser.parse_args()))
