"""A sphere becomes a mesh, from 24 views of it. Prints the mask IoU on views that it never saw."""

import argparse
from pathlib import Path

import bitraster as br
from bitraster.pictures import photograph, save_row
from bitraster.shape_fitting import fit_to_mesh, views_around


def main(mesh: Path | None, steps: int, size: int, subdivisions: int, picture: Path | None) -> None:
    target = br.load_mesh(mesh) if mesh else br.shapes.blob()
    with br.local() as renderer:
        shape = fit_to_mesh(
            renderer, target, steps=steps, views=24, side=size, subdivisions=subdivisions
        )
        with renderer.optimize(shape.problem, steps=steps) as fit:
            *_, last = fit
            fitted = shape.mesh(fit.parameters())

        held_out, _ = views_around(target, 10, size, turn=61)
        ours, theirs = (
            renderer.render(m, held_out, silhouette="none").alpha > 0 for m in (fitted, target)
        )
        iou = (ours & theirs).sum((1, 2)) / (ours | theirs).sum((1, 2))
        print(f"fingerprint {last.fingerprint}")
        print(f"held-out mask IoU: mean {iou.mean():.4f}, worst {iou.min():.4f}")
        if picture:
            camera = br.Camera.orbit(target, azimuth=130, height=256, width=256)
            save_row(
                picture, [photograph(renderer, m, camera)[0] for m in (shape.start, fitted, target)]
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "mesh", type=Path, nargs="?", help="a mesh file; by default one is generated"
    )
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--size", type=int, default=256, help="of the images, in pixels")
    parser.add_argument("--subdivisions", type=int, default=5, help="of the sphere")
    parser.add_argument(
        "--picture", type=Path, help="where to draw the start, the fit and the target"
    )
    main(**vars(parser.parse_args()))
