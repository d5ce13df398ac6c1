"""Renders a mesh, differentiates it twice, and fits a sphere to it twice."""

import argparse
import sys
import time
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

import bitraster as br
from bitraster.pictures import photograph, studio_lighting
from bitraster.shape_fitting import fit_to_mesh
from bitraster.tensors import Array, to_numpy

SIZE = 256
FIT_STEPS = 200
OUT = Path("out")
PURPLE, ORANGE, GREY = np.array([[0.35, 0.2, 0.7], [0.95, 0.45, 0.05], [0.9, 0.9, 0.9]])


def diverging(values: Array) -> Array:
    """Purple for negative, orange for positive."""
    scaled = np.clip(
        values / (np.quantile(np.abs(values), 0.9) or np.abs(values).max() or 1), -1, 1
    )[:, None]
    return np.asarray(GREY + np.abs(scaled) * (np.where(scaled < 0, PURPLE, ORANGE) - GREY))


def contact_sheet(columns: dict[str, Array]) -> Image.Image:
    """A captioned column for each stack of RGB images."""
    pixels = np.hstack([np.vstack(list(images)) for images in columns.values()])
    sheet = Image.fromarray(np.pad(pixels, ((28, 0), (0, 0), (0, 0)), constant_values=255))
    for i, caption in enumerate(columns):
        ImageDraw.Draw(sheet).text(
            ((i + 0.5) * SIZE, 16), caption, "black", anchor="mm", font_size=16
        )
    return sheet


def show_gradients(renderer: br.Renderer, mesh: br.Mesh) -> bool:
    """Returns whether two runs of Backward agreed."""
    camera = br.Camera.orbit(mesh, views=2, height=SIZE, width=SIZE)
    lighting = studio_lighting(renderer, camera)
    frame = renderer.render(
        mesh, camera, outputs=["color", "alpha", "depth", "normal"], lighting=lighting
    )
    print(f"Render    {1e3 * frame.report.device_seconds:8.2f} ms  fingerprint {frame.fingerprint}")

    # The loss is half the squared difference from the same picture, moved sideways.
    d_color = frame.color - np.roll(frame.color, 4, axis=2)
    runs = [renderer.backward(mesh, camera, color=d_color, lighting=lighting) for _ in range(2)]
    for run in runs:
        print(f"Backward  {1e3 * run.report.device_seconds:8.2f} ms  fingerprint {run.fingerprint}")

    def on_white(image: Array) -> Array:
        return np.asarray(255 * np.clip(image + 1 - frame.alpha[..., None], 0, 1), np.uint8)

    seen = frame.depth > 0
    nearness = (frame.depth.max() - frame.depth) / (np.ptp(frame.depth[seen]) or 1) * seen
    vertex_normals = br.ops.normals(mesh).vertex
    outward = (runs[0].vertices * renderer.evaluate(vertex_normals)[vertex_normals]).sum(-1)
    columns = {
        "colour": on_white(frame.color),
        "depth": on_white(np.repeat(0.85 * nearness[..., None], 3, -1)),
        "normal": on_white((frame.normal + frame.alpha[..., None]) / 2),
        "image gradient": (255 * np.clip(0.5 + d_color, 0, 1)).astype(np.uint8),
        "vertex gradient": photograph(
            renderer, br.Mesh(mesh.vertices, mesh.faces, diverging(outward)), camera
        ),
    }
    contact_sheet(columns).save(OUT / "demo.png")
    print(f"Wrote {OUT / 'demo.png'}")
    return runs[0].fingerprint == runs[1].fingerprint


def fit_twice(renderer: br.Renderer, mesh: br.Mesh) -> bool:
    """Returns whether the two fits agreed."""
    shape = fit_to_mesh(renderer, mesh, steps=FIT_STEPS, side=128, subdivisions=4)
    fingerprints = set()
    for _ in range(2):
        start = time.monotonic()
        with renderer.optimize(shape.problem, steps=FIT_STEPS) as fit:
            first, *_, last = fit
            picture = fit.preview(shape.picture, dtype="uint8")[shape.picture][0]
        print(
            f"Fit       {time.monotonic() - start:8.2f} s   fingerprint {last.fingerprint}"
            f"  ({FIT_STEPS} steps, loss {first.loss:.4f} to {last.loss:.4f})"
        )
        fingerprints.add(last.fingerprint)
    Image.fromarray(picture).save(OUT / "fit.png")
    print(f"Wrote {OUT / 'fit.png'}")
    return len(fingerprints) == 1


def main(file: Path | None) -> None:
    mesh = br.load_mesh(file) if file else br.shapes.blob()
    OUT.mkdir(exist_ok=True)
    with br.local() as renderer:
        device = renderer.info().devices[0]
        print(f"{len(to_numpy(mesh.faces))} faces, on {device.id} ({device.name})")
        if not (show_gradients(renderer, mesh) and fit_twice(renderer, mesh)):
            sys.exit("The two runs differ.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "mesh", type=Path, nargs="?", help="a mesh file; by default one is generated"
    )
    try:
        main(parser.parse_args().mesh)
    except br.BitrasterError as error:
        sys.exit(str(error))
