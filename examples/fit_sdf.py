"""Fits a ball's signed distance field to 32 pictures of a torus, and extracts its surface."""

import argparse
from pathlib import Path

import numpy as np

import bitraster as br
from bitraster.pictures import photograph, save_row
from bitraster.shape_fitting import views_around
from bitraster.tensors import Array, to_numpy


def torus(points: Array) -> Array:
    x, y, z = points.T
    return np.asarray(np.sqrt(np.square(np.sqrt(x * x + z * z) - 0.55) + y * y) - 0.22)


def main(cells: int, steps: int, size: int, picture: Path | None) -> None:
    vertices, tets = br.tets.grid(cells)
    sdf = np.sqrt(np.square(vertices).sum(1)) - 0.5
    field = br.Tets(vertices, tets, sdf, sharpness=br.ramp(8, 5 * cells, steps))

    with br.local() as renderer:
        fine = br.tets.grid(64)
        target = br.tets.extract_mesh(renderer, br.Tets(*fine, torus(fine[0])))
        camera, angles = views_around(target, 32, size)
        seen = renderer.render(target, camera, outputs=["alpha", "normal"])
        images = br.tets.render(field, camera)
        problem = br.Problem(
            {
                "alpha": br.losses.l2(images.alpha, seen.alpha),
                "normal": br.losses.l2(images.normal, seen.normal),
                "eikonal": br.tets.eikonal(field),
                "smooth": br.tets.normal_consistency(field),
            },
            [br.Adam(sdf, 0.01, epsilon=1e-10, schedule=br.Schedule(decay_steps=steps))],
            weights={"eikonal": 0.1, "smooth": 0.3},
            batch=br.MiniBatch([*angles, seen.alpha, seen.normal], size=4),
        )
        with renderer.optimize(problem, steps=steps) as fit:
            *_, last = fit
            fitted = br.tets.extract_mesh(renderer, field.replace(sdf=fit.parameters()[sdf]))

        points = to_numpy(fitted.vertices)
        euler = len(points) - len(to_numpy(fitted.faces)) // 2
        print(f"fingerprint {last.fingerprint}")
        print(f"genus {1 - euler // 2}")
        print(f"mean distance from the torus: {np.abs(torus(points)).mean():.4f}")
        if picture:
            view = br.Camera.orbit(target, elevation=40, height=256, width=256)
            meshes = (br.tets.extract_mesh(renderer, field), fitted, target)
            save_row(picture, [photograph(renderer, mesh, view)[0] for mesh in meshes])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, default=40, help="along each side of the grid")
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--size", type=int, default=128, help="of the images")
    parser.add_argument(
        "--picture", type=Path, help="where to draw the start, the fit and the target"
    )
    main(**vars(parser.parse_args()))
