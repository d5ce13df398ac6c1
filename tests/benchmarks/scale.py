"""Measures what ten times as much of one thing costs."""

import dataclasses
import functools

import numpy as np

import bitraster as br
from bitraster import Resident
from tests.benchmarks import gaussians, systems
from tests.benchmarks.arguments import mesh_folder
from tests.benchmarks.scenes import SCENES, Scene
from tests.benchmarks.timing import device_cost, differentiate, repeat

STAGE = Scene("", views=4, side=1024, seed=8)


def mesh_step(vertices, faces):
    colors = np.random.default_rng(STAGE.seed).random((len(vertices), 3), np.float32)
    mesh = br.Mesh(*map(Resident, (vertices, faces, colors)))
    images = br.ops.render_mesh(mesh, STAGE.ring(vertices))
    return STAGE.upstream(images), [mesh.vertices, mesh.attributes], []


def torus(face_count):
    side = round((face_count / 2) ** 0.5)
    i, j = np.indices((side, side)).reshape(2, -1)
    around, across = 2 * np.pi * i / side, 2 * np.pi * j / side
    reach = 0.65 + 0.35 * np.cos(across)
    vertices = np.stack([reach * np.cos(around), 0.35 * np.sin(across), reach * np.sin(around)], 1)
    a, b, c, d = ((i + y) % side * side + (j + x) % side for y in (0, 1) for x in (0, 1))
    return vertices, np.stack([a, b, c, b, d, c], 1).reshape(-1, 3)


def faces(factor, renderer, folder):
    return mesh_step(*torus(100_000 * factor))


def skewed(factor, renderer, folder):
    """Tiny faces within a few thousand pixels, above two that fill much of the frame."""
    vertices, indices = torus(100_000 * factor)
    floor = [[x, -0.1, z] for x in (-1, 1) for z in (-1, 1)]
    huge = len(vertices) + np.array([[0, 1, 2], [1, 3, 2]])
    return mesh_step(np.vstack([0.1 * vertices, floor]), np.vstack([indices, huge]))


def pixels(factor, renderer, folder):
    scene = dataclasses.replace(SCENES["bunny-1024"], views=4, side=round(1024 * factor**0.5))
    return scene.step(renderer, folder)


def views(factor, renderer, folder):
    return dataclasses.replace(SCENES["bunny-1024"], views=4 * factor).step(renderer, folder)


def spheres(factor, renderer, folder):
    return systems.spheres(100_000 * factor, 0, renderer, folder)


def points(factor, renderer, folder):
    return systems.distances("point-face", renderer, folder, 100_000 * factor)


def splats(factor, renderer, folder):
    return gaussians.step(300_000 * factor, 1920, 1080, 65, renderer, folder)


def splat_pixels(factor, renderer, folder):
    width, height = (round(side * factor**0.5) for side in (1280, 720))
    return gaussians.step(300_000, width, height, 65, renderer, folder)


def materials(factor, renderer, folder):
    """Spot with three maps under an environment, in ten times as many views."""
    scene = Scene("spot", 4 * factor, 512, seed=9, textured=True)
    mesh, camera = scene.build(folder)
    random = np.random.default_rng(scene.seed)
    color, surface, bump = map(Resident, random.uniform(0.4, 0.8, (3, 1024, 1024, 3)))
    light = Resident(random.random((6, 64, 64, 3)))
    material = br.PbrMaterial(base_color_map=color, metallic_roughness_map=surface, normal_map=bump)
    mesh = mesh.replace(textures=(), materials=[material])
    images = br.ops.render_mesh(mesh, camera, environment=br.Environment(light, cube=True))
    return scene.upstream(images), [mesh.vertices, color, surface, bump, light], []


def network(factor, renderer, folder):
    """The rows that pass through two layers of array operators."""
    random = np.random.default_rng(10)
    rows = Resident(random.standard_normal((100_000 * factor, 32), np.float32))
    weights = [Resident(random.normal(0, 0.1, shape)) for shape in ((32, 64), (64, 3))]
    output = br.array.tanh(br.array.asarray(rows) @ weights[0]) @ weights[1]
    return {output: Resident(random.standard_normal(output.shape))}, [rows, *weights], []


BUILDERS = faces, skewed, pixels, views, spheres, points, splats, splat_pixels, materials, network


def cost(build, factor, folder):
    with br.local(flags=["--profile_every=0"]) as renderer:
        step = build(factor, renderer, folder)
        return device_cost(repeat(functools.partial(differentiate, renderer, step), 0.3))


def main():
    folder = mesh_folder()
    for build in BUILDERS:
        (time, memory), (more_time, more_memory) = (cost(build, n, folder) for n in (1, 10))
        print(
            f"{build.__name__:12}"
            f"{time:8.2f} to {more_time:6.2f} ms ({more_time / time:4.1f} times),"
            f"{memory:6.0f} to {more_memory:5.0f} MB ({more_memory / memory:4.1f} times)",
            flush=True,
        )


main()
