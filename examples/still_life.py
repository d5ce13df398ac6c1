"""Draws a still life with every kind of material and light. It is the README's picture."""

import argparse
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

import bitraster as br
import bitraster.array as xp
from bitraster.tensors import Array


def surface(
    place: Callable[[Array, Array], Array],
    columns: int,
    rows: int,
    material: br.PbrMaterial,
    at: tuple[float, float, float] = (0, 0, 0),
) -> br.Mesh:
    """A grid of the `[3, N]` points that `place` gives for u and v from 0 to 1."""
    v, u = np.mgrid[: rows + 1, : columns + 1].reshape(2, -1) / [[rows], [columns]]
    first = (np.arange(rows)[:, None] * (columns + 1) + np.arange(columns)).reshape(-1, 1, 1)
    faces = first + np.array([[0, 1, columns + 1], [1, columns + 2, columns + 1]])
    inner = v.clip(1e-3, 1 - 1e-3)  # A sphere's poles have no derivative along u.
    normals = np.cross(
        place(u + 1e-4, inner) - place(u - 1e-4, inner),
        place(u, inner + 1e-4) - place(u, inner - 1e-4),
        axis=0,
    )
    normals /= np.linalg.norm(normals, axis=0)
    return br.Mesh(
        place(u, v).T + at,
        faces.reshape(-1, 3),
        uv=np.stack([u, v], 1),
        normals=normals.T,
        materials=[material],
    )


def ball(radius: float, x: float, z: float, material: br.PbrMaterial, lift: float = 0) -> br.Mesh:
    def place(u: Array, v: Array) -> Array:
        across, down = 2 * np.pi * u, np.pi * v
        return radius * np.stack(
            [np.sin(down) * np.cos(across), np.cos(down), np.sin(down) * np.sin(across)]
        )

    return surface(place, 96, 48, material, (x, radius + lift, z))


def knot(u: Array, v: Array) -> Array:
    def curve(t: Array) -> Array:
        reach = 0.68 + 0.27 * np.cos(3 * t)
        return np.stack([reach * np.sin(2 * t), reach * np.cos(2 * t), 0.27 * np.sin(3 * t)])

    t = 2 * np.pi * u
    ahead = curve(t + 1e-3) - curve(t - 1e-3)
    side = np.cross(ahead, np.array([[0], [0], [1]]), axis=0)
    axes = [x / np.linalg.norm(x, axis=0) for x in (np.cross(ahead, side, axis=0), side)]
    return np.asarray(
        curve(t) + 0.17 * (axes[0] * np.cos(2 * np.pi * v) + axes[1] * np.sin(2 * np.pi * v))
    )


def normal_map(heights: Array) -> Array:
    down, right = np.gradient(heights)
    normals = np.dstack([-right, down, np.ones_like(heights)])
    return np.asarray(normals / np.linalg.norm(normals, axis=-1, keepdims=True) / 2 + 0.5)


def scene() -> br.Mesh:
    v, u = (np.mgrid[:512, :512] + 0.5) / 512
    tile = (np.minimum(np.abs(np.sin(2 * np.pi * u)), np.abs(np.sin(2 * np.pi * v))) * 14).clip(
        0, 1
    )
    is_light = ((u < 0.5) == (v < 0.5))[..., None]
    tiles = {
        "base_color_map": np.where(is_light, [0.5, 0.47, 0.42], [0.24, 0.27, 0.3])
        * (0.3 + 0.7 * tile[..., None]),
        "normal_map": normal_map(2.5 * tile),
    }
    repeated = np.array([[40, 40, 0], [-40, 40, 0]])
    floor = br.PbrMaterial(roughness=0.45, occlusion_map=np.full((1, 1, 1), 0.12)).replace(
        **{
            name: br.assets.Map(texture=br.Texture(texels, "anisotropic"), transform=repeated)
            for name, texels in tiles.items()
        }
    )
    bars = np.minimum(*(np.abs(np.sin(np.pi * (14 * u + sign * 7 * v))) for sign in (1, -1)))
    lattice = np.dstack([np.ones_like(bars), (1 - 1.7 * bars + (np.abs(v - 0.5) > 0.4)).clip(0, 1)])
    dents = normal_map(0.5 * np.sin(40 * np.pi * u) * np.sin(20 * np.pi * v))
    copper = br.PbrMaterial(base_color=[0.95, 0.5, 0.33], metallic=1, roughness=0.33)
    return br.Mesh.join(
        [
            surface(lambda u, v: np.stack([160 * v - 80, 0 * u, 160 * u - 80]), 1, 1, floor),
            surface(
                knot,
                400,
                32,
                br.PbrMaterial(base_color=[1, 0.72, 0.28], metallic=1, roughness=0.22),
                (0, 0.92, -0.2),
            ),
            ball(
                0.75,
                -2.15,
                0,
                copper.replace(base_color_map=lattice, alpha_mode="mask", double_sided=True),
            ),
            ball(
                0.25,
                -2.15,
                0,
                br.PbrMaterial(emissive=[1.8, 0.6, 0.1], base_color=[0, 0, 0]),
                lift=0.5,
            ),
            ball(
                0.7,
                2.1,
                -0.3,
                br.PbrMaterial(
                    base_color=[0.92, 0.93, 0.95], metallic=1, roughness=0.12, normal_map=dents
                ),
            ),
            ball(0.33, -0.95, 1.35, br.PbrMaterial(base_color=[0.6, 0.02, 0.02], roughness=0.12)),
            ball(0.24, 2.55, 1.15, br.PbrMaterial(base_color=[0.03, 0.3, 0.25], roughness=0.7)),
            ball(
                0.5,
                1.05,
                1.3,
                br.PbrMaterial(
                    base_color=[0.03, 0.2, 0.6, 0.28],
                    roughness=0.08,
                    alpha_mode="blend",
                    double_sided=True,
                ),
            ),
        ]
    )


def main(output: Path, width: int) -> None:
    height = width * 3 // 8
    camera = br.Camera.look_at(
        [0, 2.7, 7.7], [0, 0.76, 0], fov=22, height=2 * height, width=2 * width
    )
    spot_shadow = br.Shadow(size=2048, blur=4, bounds=[0, 0.5, 0, 4.5])
    lights: list[br.lights.Light] = [
        br.SpotLight(
            [-4.5, 6.5, 3.5],
            [-0.2, 0, 0.3],
            [260, 230, 190],
            inner_angle=14,
            outer_angle=27,
            shadow=spot_shadow,
        ),
        br.DirectionalLight(
            [1.1, 1.2, -1], [0.2, 0.32, 0.6], shadow=br.Shadow(blur=6, bounds=[0, 0.5, 0, 4.5])
        ),
        br.PointLight([-2.15, 0.75, 0], [2.2, 0.8, 0.15], range=4),
    ]
    studio = br.Environment.studio()
    studio = studio.replace(texels=xp.pow(studio.texels, 1.5))  # More contrast, for the metals.
    light = br.ops.render_mesh(scene(), camera, lights=lights, environment=studio).color
    blocks = xp.reshape(br.color.tone_map(light, "neutral"), (height, 2, width, 2, 3))
    picture = br.color.to_srgb(xp.mean(blocks, axis=(1, 3)))
    with br.local() as renderer:
        Image.fromarray(renderer.evaluate(picture, dtypes={picture: "uint8"})[picture]).save(output)
    print(f"wrote {output}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", type=Path, default=Path("still_life.png"))
    parser.add_argument("--width", type=int, default=1200, help="in pixels")
    main(**vars(parser.parse_args()))
