"""Fits a cloud of spheres to 48 pictures. Prints the PSNR in views that it never saw."""

import argparse
from pathlib import Path

import numpy as np

import bitraster as br
from bitraster.pictures import psnr, save_row
from bitraster.shape_fitting import views_around

WHITE = (1, 1, 1)
GAMMA = 0.08


def main(count: int, steps: int, size: int, picture: Path | None) -> None:
    target = br.shapes.blob()
    positions = np.random.default_rng(0).uniform(-0.6, 0.6, (count, 3))
    radii, colors = np.full(count, 2 / np.sqrt(count)), np.full((count, 3), 0.5)
    start = br.Spheres(positions, radii, colors)

    with br.local() as renderer:
        camera, angles = views_around(target, 48, size)
        photos = renderer.render(target, camera, background=WHITE).color
        depths = {"near": 1.5, "far": 4.5}
        images = br.spheres.render(
            start, camera.replace(**depths), background=WHITE, gamma=GAMMA, background_depth=0.3
        )
        schedule = br.Schedule(decay_steps=steps, final_factor=0.1)
        problem = br.Problem(
            {"color": br.losses.l2(images.color, photos)},
            [
                br.Adam(positions, 0.01, epsilon=1e-12, schedule=schedule),
                br.Adam(radii, 0.002, epsilon=1e-12, min=0.003, schedule=schedule),
                br.Adam(colors, 0.03, epsilon=1e-12, min=0, max=1, schedule=schedule),
            ],
            batch=br.MiniBatch([*angles, photos], size=4),
        )
        with renderer.optimize(problem, steps=steps) as fit:
            *_, last = fit
            found = fit.parameters()
        fitted = br.Spheres(found[positions], found[radii], found[colors])

        held_out = views_around(target, 10, size, turn=61)[0].replace(**depths)
        seen = [
            *(
                renderer.render(
                    x, held_out, background=WHITE, gamma=GAMMA, background_depth=0.3
                ).color
                for x in (start, fitted)
            ),
            renderer.render(target, held_out, background=WHITE).color,
        ]
    print(f"fingerprint {last.fingerprint}")
    print(f"held-out PSNR in dB: {psnr(seen[1], seen[2]):.1f}")
    if picture:
        save_row(picture, [np.rint(255 * x[6]).astype(np.uint8) for x in seen])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=5000)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--size", type=int, default=256, help="of the images")
    parser.add_argument(
        "--picture", type=Path, help="where to draw the start, the fit and the target"
    )
    main(**vars(parser.parse_args()))
