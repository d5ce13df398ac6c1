"""Fits a sphere's mesh to a point cloud. Prints its RMS distance from points that it never saw."""

import argparse
from pathlib import Path

import numpy as np

import bitraster as br
from bitraster import distance
from bitraster.pictures import photograph, save_row


def main(points: int, subdivisions: int, steps: int, picture: Path | None) -> None:
    target, start = br.shapes.blob(5), br.shapes.sphere(subdivisions, 0.7)
    with br.local() as renderer:
        samples = distance.sample_surface(target, 2 * points).vertices
        assert isinstance(samples, br.Value)
        cloud, held_out = np.split(renderer.evaluate(samples)[samples], 2)
        schedule = br.Schedule(decay_steps=steps, final_factor=0.05)
        problem = br.Problem(
            {
                "faces": distance.loss(cloud, start),
                "chamfer": distance.chamfer(start, cloud, samples=points),
            },
            [
                br.LargeSteps(
                    start.vertices,
                    0.03,
                    faces=start.faces,
                    smoothing=3,
                    beta2=0.99,
                    schedule=schedule,
                )
            ],
        )
        with renderer.optimize(problem, steps=steps) as fit:
            *_, last = fit
            fitted = start.replace(vertices=fit.parameters()[start.vertices])

        distances = distance.nearest(held_out, fitted).distances
        print(f"fingerprint {last.fingerprint}")
        print(
            f"held-out RMS distance: {np.sqrt(renderer.evaluate(distances)[distances].mean()):.5f}"
        )
        if picture:
            view = br.Camera.orbit(target, height=256, width=256, far=9)
            dots = br.Spheres(cloud, np.full(points, 0.004), 0.45 + 0.5 * cloud)
            drawn = renderer.render(dots, view, dtype="uint8", background=[1, 1, 1]).color
            save_row(
                picture, [*(photograph(renderer, m, view)[0] for m in (start, fitted)), drawn[0]]
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, default=20_000)
    parser.add_argument("--subdivisions", type=int, default=4, help="of the sphere")
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument(
        "--picture", type=Path, help="where to draw the start, the fit and the target"
    )
    main(**vars(parser.parse_args()))
