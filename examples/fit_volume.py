"""Fits a voxel radiance field to 60 posed pictures. Prints the PSNR in views that it never saw."""

import argparse
from pathlib import Path

import numpy as np

import bitraster as br
from bitraster import volume
from bitraster.pictures import psnr, save_row
from bitraster.shape_fitting import views_around

WHITE = (1, 1, 1)


def main(voxels: int, steps: int, size: int, picture: Path | None) -> None:
    target = br.shapes.blob()
    density, colors = np.full((voxels,) * 3, 0.5), np.full((voxels, voxels, voxels, 3), 0.5)
    grid = np.ones((1, 32, 32, 32))
    field = br.Volume(density, colors, occupancy=volume.occupancy(grid, 0.01))
    probed = volume.sample(density, volume.occupancy_points(grid))

    with br.local() as renderer:
        camera, angles = views_around(target, 60, size)
        photos = renderer.render(target, camera, background=WHITE).color
        color = volume.render(field, camera, background=WHITE, max_steps=3 * voxels, seed=0).color
        schedule = br.Schedule(decay_steps=steps)
        problem = br.Problem(
            {"color": br.losses.l2(color, photos)},
            [
                br.Adam(density, 2, epsilon=1e-12, schedule=schedule),
                br.Adam(colors, 0.05, epsilon=1e-12, min=0, max=1, schedule=schedule),
            ],
            batch=br.MiniBatch([*angles, photos], size=4),
            updates=[br.Update(grid, volume.update_occupancy(grid, probed, decay=0.8), every=4)],
        )
        with renderer.optimize(problem, steps=steps) as fit:
            *_, last = fit
            found = fit.preview(density, colors, grid)
        fitted = br.Volume(
            found[density], found[colors], occupancy=volume.occupancy(found[grid], 0.01)
        )

        held_out, _ = views_around(target, 10, size, turn=61)
        seen = [
            *(
                renderer.render(x, held_out, background=WHITE, max_steps=3 * voxels).color
                for x in (field, fitted)
            ),
            renderer.render(target, held_out, background=WHITE).color,
        ]
    print(f"fingerprint {last.fingerprint}")
    print(f"occupied cells: {(found[grid] > 0.01).mean():.0%}")
    print(f"held-out PSNR in dB: {psnr(seen[1], seen[2]):.1f}")
    if picture:
        save_row(picture, [np.rint(255 * x[6]).astype(np.uint8) for x in seen])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--voxels", type=int, default=96, help="along each side")
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--size", type=int, default=256, help="of the images")
    parser.add_argument(
        "--picture", type=Path, help="where to draw the start, the fit and the target"
    )
    main(**vars(parser.parse_args()))
