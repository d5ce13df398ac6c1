"""Prints the errors of environment lighting, against Monte Carlo and in a white furnace."""

import numpy as np

import bitraster as br
from tests.e2e import gltf_brdf as spec


def furnace(renderer, metallic):
    """`[roughness, angle]` light from a white surface in a white environment."""
    roughness, angle = np.meshgrid(spec.ROUGHNESSES, np.radians(spec.ANGLES), indexing="ij")
    to_eye = np.stack([np.sin(angle), 0 * angle, np.cos(angle)], -1)[None]
    normal = np.broadcast_to([0, 0, 1], to_eye.shape)
    surface = br.pbr.Surface(
        normal=normal, to_eye=to_eye, base_color=1, metallic=metallic, roughness=roughness
    )
    image = br.pbr.shade(surface, environment=np.ones((1, 2, 3)))
    return renderer.evaluate(image)[image][0, ..., 0]


def main():
    with br.local() as renderer:
        panorama = spec.sky(spec.panorama_directions(256))
        errors = spec.relative_errors(
            *spec.environment_errors(renderer, spec.sky, panorama, normals=64, strata=64)
        )
        kept = furnace(renderer, metallic=1)
    print(f"Errors in % at {spec.ANGLES} degrees, for each metalness of {spec.METALNESSES}.")
    print("Then what a white metal keeps in a furnace, in % at those angles.")
    for roughness, row, shares in zip(spec.ROUGHNESSES, errors, kept, strict=True):
        cells = (", ".join(f"{100 * x:.0f}" for x in cell) for cell in (*row, shares))
        print(f"| {roughness:g} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
