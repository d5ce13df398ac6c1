"""Recovers a texture from 24 views. Prints the PSNR of the object in views that it never saw."""

import argparse
from pathlib import Path

import numpy as np

import bitraster as br
from bitraster.pictures import photograph, psnr, save_row
from bitraster.shape_fitting import views_around
from bitraster.tensors import Array, to_numpy


def pattern(side: int) -> Array:
    """Tiles of random colours with sharp borders, and noise in every texel."""
    random = np.random.default_rng(0)
    tiles = random.random((16, 16, 3))[
        np.arange(side)[:, None] * 16 // side, np.arange(side) * 16 // side
    ]
    return np.asarray(0.8 * tiles + 0.2 * random.random((side, side, 3)), np.float32)


def main(
    mesh: Path | None, steps: int, size: int, picture: Path | None, output: Path | None
) -> None:
    shape = br.load_mesh(mesh) if mesh else br.shapes.blob()
    uv = to_numpy(shape.vertices)[:, :2] / 2 + 0.5 if shape.uv is None else shape.uv
    target = br.Mesh(shape.vertices, shape.faces, uv=uv, textures=[pattern(size)])
    texels = np.full((size, size, 3), 0.5, np.float32)
    start = target.replace(textures=[texels])

    with br.local() as renderer:
        camera, angles = views_around(target, 24, size)
        photos = renderer.render(target, camera, outputs=["color"]).color
        schedule = br.Schedule(decay_steps=steps, final_factor=0.05)
        problem = br.Problem(
            {"color": br.losses.l2(br.ops.render_mesh(start, camera).color, photos)},
            [br.Adam(texels, 0.05, epsilon=1e-12, min=0, max=1, schedule=schedule)],
            batch=br.MiniBatch([*angles, photos], size=8),
        )
        with renderer.optimize(problem, steps=steps) as fit:
            *_, last = fit
            recovered = fit.parameters()[texels]
        fitted = target.replace(textures=[recovered])

        held_out, _ = views_around(target, 10, size, turn=61)
        ours, theirs = (renderer.render(m, held_out) for m in (fitted, target))
        covered = theirs.face_id >= 0
        print(f"fingerprint {last.fingerprint}")
        print(f"held-out PSNR in dB: {psnr(ours.color[covered], theirs.color[covered]):.1f}")
        if picture:
            view = br.Camera.orbit(target, azimuth=130, height=256, width=256)
            save_row(picture, [photograph(renderer, m, view)[0] for m in (start, fitted, target)])
        if output:
            (usage,) = renderer.render(fitted, camera, outputs=["usage"]).usage
            br.save_mesh(output, fitted.replace(textures=[br.atlas.pad(recovered, usage)]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "mesh", type=Path, nargs="?", help="a mesh file; by default one is generated"
    )
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument("--size", type=int, default=512, help="of the images and the texture")
    parser.add_argument(
        "--picture", type=Path, help="where to draw the start, the fit and the target"
    )
    parser.add_argument("-o", "--output", type=Path, help="a GLB, OBJ or PLY file for the fit")
    main(**vars(parser.parse_args()))
