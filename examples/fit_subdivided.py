"""Fits a coarse sphere to masks and normals in 24 views, and subdivides it twice on the way."""

import argparse
from pathlib import Path

import bitraster as br
from bitraster.pictures import photograph, save_row
from bitraster.shape_fitting import views_around


def main(
    mesh: Path | None,
    steps: int,
    every: int,
    size: int,
    device: str,
    checkpoint: Path | None,
    picture: Path | None,
) -> None:
    target = br.load_mesh(mesh) if mesh else br.shapes.blob()
    centre, radius = target.bounding_sphere()
    start = br.shapes.sphere(2, radius=0.6 * radius)
    start = start.replace(vertices=start.vertices + centre)
    camera, angles = views_around(target, 24, size)
    with br.local(device) as renderer:
        wanted = renderer.render(target, camera, outputs=["alpha", "normal"])
        images = br.ops.render_mesh(start, camera)
        problem = br.Problem(
            {
                "smooth": br.losses.normal_consistency(start),
                "mask": br.losses.l2(images.alpha, wanted.alpha),
                "normal": br.losses.l1(images.normal, wanted.normal, wanted.alpha),
            },
            [br.LargeSteps(start.vertices, 0.03 * radius, faces=start.faces, smoothing=3)],
            weights={"normal": 0.2, "smooth": 0.02},
            batch=br.MiniBatch([*angles, wanted.alpha, wanted.normal], size=6),
        )
        resume = checkpoint is not None
        with renderer.optimize(problem, steps=steps, checkpoint=checkpoint, resume=resume) as fit:
            for step in fit:
                if step.number % every == 0 or step.number == steps:
                    print(
                        f"step {step.number}: fingerprint {step.fingerprint}, loss {step.loss:.2e}"
                    )
                if step.number in (every, 2 * every):
                    fit.subdivide(start)
            arrays = fit.preview(start.vertices, start.faces)
        fitted = br.Mesh(arrays[start.vertices], arrays[start.faces])

        held_out, _ = views_around(target, 10, size, turn=61)
        ours, theirs = (
            renderer.render(m, held_out, silhouette="none").alpha > 0 for m in (fitted, target)
        )
        iou = (ours & theirs).sum() / (ours | theirs).sum()
        print(f"{len(arrays[start.faces])} faces; held-out mask IoU: {iou:.4f}")
        if picture:
            view = br.Camera.orbit(target, azimuth=130, height=256, width=256)
            save_row(picture, [photograph(renderer, m, view)[0] for m in (start, fitted, target)])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "mesh", type=Path, nargs="?", help="a mesh file; by default one is generated"
    )
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--every", type=int, default=200, help="steps before each subdivision")
    parser.add_argument("--size", type=int, default=192, help="of the images, in pixels")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--checkpoint", type=Path, help="a file to save to, and to resume from")
    parser.add_argument(
        "--picture", type=Path, help="where to draw the start, the fit and the target"
    )
    main(**vars(parser.parse_args()))
