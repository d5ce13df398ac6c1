"""Recovers base colour, roughness, metalness and the light from 64 views that Mitsuba 3 renders.

It prints the object's PSNR in views that the fit never saw, under the same light and a new one.
It needs `pip install mitsuba`, which the toolchain has.
"""

import argparse
from pathlib import Path

import numpy as np
from material_targets import Photographer, default_shape, skies, true_material

import bitraster as br
import bitraster.array as xp
from bitraster.pictures import psnr, save_row
from bitraster.shape_fitting import views_around
from bitraster.tensors import Array


def shown(light: br.Data) -> br.Value:
    return br.color.to_srgb(br.color.tone_map(light, "reinhard"))


def recover(
    renderer: br.Renderer,
    shape: br.Mesh,
    photographer: Photographer,
    sky: Array,
    size: int,
    steps: int,
) -> tuple[br.Mesh, Array]:
    """Returns the mesh with its fitted material, and the fitted panorama."""
    camera, angles = views_around(shape, 64, size)
    photos = photographer.render(camera, sky)
    color = np.full((2 * size, 2 * size, 3), 0.5, np.float32)
    surface = color * np.array([1, 1, 0], np.float32)  # Half rough, and no metal.
    metallic = xp.asarray(surface)[..., 2]
    log_light = np.zeros((64, 128, 3), np.float32)
    material = br.PbrMaterial(base_color_map=color, metallic_roughness_map=surface)
    images = br.ops.render_mesh(
        shape.replace(materials=[material]), camera, environment=xp.exp(log_light)
    )
    schedule = br.Schedule(decay_steps=steps, final_factor=0.1)
    problem = br.Problem(
        {
            "images": br.losses.l1(shown(images.color), shown(photos)),
            "color": br.losses.total_variation(color),
            "surface": br.losses.total_variation(surface),
            "alloys": xp.mean(metallic * (1 - metallic)),  # Most surfaces are metal or are not.
        },
        [
            br.Adam(color, 0.02, epsilon=1e-12, min=0, max=1, schedule=schedule),
            br.Adam(surface, 0.02, epsilon=1e-12, min=0, max=1, schedule=schedule),
            br.Adam(log_light, 0.1, epsilon=1e-12, min=-6, max=6, schedule=schedule),
        ],
        weights={"color": 5e-3, "surface": 5e-3, "alloys": 3e-3},
        batch=br.MiniBatch([*angles, photos], size=4),
    )
    with renderer.optimize(problem, steps=steps) as fit:
        *_, last = fit
        found = fit.parameters()
    print(f"fingerprint {last.fingerprint}")
    material = br.PbrMaterial(base_color_map=found[color], metallic_roughness_map=found[surface])
    return shape.replace(materials=[material]), np.exp(found[log_light])


def main(
    mesh: Path | None,
    steps: int,
    size: int,
    samples: int,
    picture: Path | None,
    output: Path | None,
) -> None:
    shape = br.load_mesh(mesh) if mesh else default_shape()
    shape = br.Mesh(
        shape.vertices, shape.faces, uv=shape.uv, normals=None if mesh else shape.normals
    )
    shape = shape if shape.uv is not None else br.atlas.unwrap(shape)
    truth, (sky, new_sky) = true_material(), skies()
    with br.local() as renderer:
        photographer = Photographer(renderer, shape, truth, samples)
        fitted, light = recover(renderer, shape, photographer, sky, size, steps)

        def get(value: br.Data) -> Array:
            lazy = xp.asarray(value)
            return renderer.evaluate(lazy)[lazy]

        camera, _ = views_around(shape, 10, size, turn=61)
        found, true = (
            br.pbr.rasterize(shape.replace(materials=[m]), camera)
            for m in (*fitted.materials, truth)
        )
        covered = get(found.normal).any(-1)
        # Images cannot tell a darker surface from a brighter light. As is usual, the colours are
        # therefore scaled by one factor for each channel before they meet a new light.
        ours, theirs = (get(s.base_color)[covered] for s in (found, true))
        scale = (ours * theirs).sum(0) / (ours * ours).sum(0)
        scaled = fitted.replace(materials=[fitted.materials[0].replace(base_color=scale)])

        row = []
        for name, model, ours_light, true_light in (
            ("held-out", fitted, light, sky),
            ("relit", scaled, new_sky, new_sky),
            ("relit unscaled", fitted, new_sky, new_sky),
        ):
            image = get(shown(br.ops.render_mesh(model, camera, environment=ours_light).color))
            target = get(shown(photographer.render(camera, true_light)))
            print(f"{name} PSNR in dB: {psnr(image[covered], target[covered]):.1f}")
            row += [image[6], target[6]]
        errors = {"base colour": np.abs(ours * scale - theirs)}
        for name in ("roughness", "metallic"):
            errors[name] = np.abs(get(getattr(found, name)) - get(getattr(true, name)))[covered]
        print("mean errors:", ", ".join(f"{name} {x.mean():.3f}" for name, x in errors.items()))
        if picture:
            save_row(picture, [np.rint(255 * image).astype(np.uint8) for image in row[:4]])
        if output:
            br.save_mesh(output, fitted, renderer=renderer)
            br.save_environment(output.with_suffix(".hdr"), light)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "mesh", type=Path, nargs="?", help="a mesh file; by default one is generated"
    )
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument(
        "--size", type=int, default=256, help="of the images; the maps have twice that"
    )
    parser.add_argument("--samples", type=int, default=64, help="Mitsuba's, in each pixel")
    parser.add_argument(
        "--picture", type=Path, help="where to draw the fit beside its target, in both lights"
    )
    parser.add_argument(
        "-o", "--output", type=Path, help="a GLB file for the fit; its light goes beside it"
    )
    main(**vars(parser.parse_args()))
