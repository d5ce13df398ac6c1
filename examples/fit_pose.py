"""Recovers a pose from one image, from 16 guesses at once that are each 20 degrees off."""

import argparse
from pathlib import Path

import numpy as np

import bitraster as br
from bitraster.pictures import studio_lighting

GUESSES = 16
COS_10, SIN_10 = 0.984807753, 0.173648178


def main(mesh: Path | None, steps: int, size: int) -> None:
    model = br.load_mesh(mesh) if mesh else br.shapes.blob()
    radius = model.bounding_sphere()[1]
    random = np.random.default_rng(0)
    axes = random.random((GUESSES, 3)) - 0.5
    axes /= np.sqrt(np.square(axes).sum(1, keepdims=True))
    rotations = np.column_stack(
        [np.full(GUESSES, COS_10), SIN_10 * axes]
    )  # The truth is (1, 0, 0, 0).
    translations = 0.2 * radius * (random.random((GUESSES, 3)) - 0.5)

    with br.local() as renderer:
        camera = br.Camera.orbit(model, azimuth=[130], height=size, width=size)
        lighting = studio_lighting(renderer, camera)
        photo = renderer.render(model, camera, lighting=lighting).color
        posed = model.transformed(br.pose(rotations, translations))
        loss = br.losses.l2(br.ops.render_mesh(posed, camera, lighting=lighting).color, photo)
        schedule = br.Schedule(decay_steps=steps, decay="cosine", final_factor=0.02)
        parameters = [
            br.Adam(rotations, 0.02, beta2=0.9, unit_quaternions=True, schedule=schedule),
            br.Adam(translations, 0.02 * radius, beta2=0.9, schedule=schedule),
        ]
        problem = br.Problem({"color": loss}, parameters, previews=[loss.per_item])
        with renderer.optimize(problem, steps=steps) as fit:
            *_, last = fit
            found = fit.preview(rotations, loss.per_item)

    errors = np.degrees(2 * np.arcsin(np.linalg.norm(found[rotations][:, 1:], axis=1)))
    best = errors[found[loss.per_item].argmin()]
    print(f"fingerprint {last.fingerprint}")
    print(f"error in degrees: lowest loss {best:.4f}, worst {errors.max():.4f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "mesh", type=Path, nargs="?", help="a mesh file; by default one is generated"
    )
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--size", type=int, default=256, help="of the image, in pixels")
    main(**vars(parser.parse_args()))
