"""The scenes of spheres, tetrahedra, volumes and distances, with every array resident.

Each builder returns a step: the upstream gradients by value, the tensors to differentiate, and any
further values to compute.
"""

import functools

import numpy as np

import bitraster as br
from bitraster import Resident, distance, volume


def sphere_scene(count):
    """Pulsar's published distribution: a filled cube, with radii up to 1."""
    random = np.random.default_rng(1)
    positions = random.uniform((-5, -5, 25), (5, 5, 35), (count, 3)) * (1, -1, 1)
    arrays = positions, random.uniform(0.001, 1, count), random.random((count, 3)), np.ones(count)
    camera = br.Camera(
        height=1024,
        width=1024,
        intrinsics=Resident([2560, 2560, 512, 512]),
        pose=Resident(np.eye(4)),
        near=5.001,
        far=45,
    )
    return br.Spheres(*map(Resident, arrays)), camera, random.standard_normal((1, 1024, 1024, 3))


def spheres(count, cutoff, renderer, folder):
    scene, camera, upstream = sphere_scene(count)
    white = Resident(np.ones(3))
    color, full = (
        br.spheres.render(scene, camera, gamma=0.1, background=white, cutoff=c).color
        for c in (cutoff, 0)
    )
    if cutoff:
        found = renderer.evaluate(color, full)
        error = np.abs(found[color] - found[full])
        print(f"{'':24}stopping moves colours by up to {error.max():.4f}, mean {error.mean():.4f}")
    return {color: Resident(upstream)}, list(vars(scene).values()), []


def bumpy_ball(points):
    return np.linalg.norm(points, axis=-1) - 0.6 - 0.05 * np.sin(9 * points + 1).prod(-1)


def looking_from(eye, side, fov):
    return br.Camera.look_at(
        Resident(eye),
        Resident([0, 0, 0]),
        Resident([0, 1, 0]),
        height=side,
        width=side,
        fov=Resident(fov),
    )


def tets(cells, renderer, folder):
    random = np.random.default_rng(2)
    vertices, indices = br.tets.grid(cells)
    vertices += random.uniform(-0.2 / cells, 0.2 / cells, vertices.shape).astype(np.float32)
    field = br.Tets(
        *map(Resident, (vertices, indices, bumpy_ball(vertices))), sharpness=Resident(120)
    )
    images = br.tets.render(field, looking_from([1.3, 0.9, 1.9], 512, 40))
    d_alpha, d_image = (
        random.standard_normal((1, 512, 512)),
        random.standard_normal((1, 512, 512, 4)),
    )
    upstream = {
        images.alpha: d_alpha,
        images.normal: d_image[..., :3],
        images.depth: d_image[..., 3],
    }
    return {value: Resident(d) for value, d in upstream.items()}, [field.vertices, field.sdf], []


def rays(count, renderer, folder):
    """A hollow ball in a ring. The occupancy's bits and the samples' values are given."""
    random = np.random.default_rng(3)
    pixels = np.arange(count) if count == 800**2 else random.choice(800**2, count, replace=False)
    view = volume.rays(looking_from([1.7, 1.4, 2.3], 800, 2 * np.degrees(np.arctan(0.36))))
    x, y, z = centres = (np.indices((128,) * 3) + 0.5) / 64 - 1
    grid = (np.hypot(np.hypot(x, z) - 0.85, y) < 0.1) | (
        np.abs(bumpy_ball(np.moveaxis(centres, 0, -1))) < 0.08
    )
    bits = volume.occupancy(grid[None], 0.5)
    found = renderer.evaluate(view.origins, view.directions, bits)
    chosen = br.Rays(
        *(Resident(found[v].reshape(-1, 3)[pixels]) for v in (view.origins, view.directions))
    )
    samples = volume.march(chosen, Resident(found[bits]), max_samples=renderer, near=0.2)
    values = np.random.default_rng(4).random(
        (samples.steps.node.settings["max_samples"], 4), np.float32
    )
    wrt = [Resident(60 * values[:, 0]), Resident(values[:, 1:])]
    blended = volume.composite(samples, *wrt)
    upstream = {
        blended.alpha: random.standard_normal(count),
        blended.color: random.standard_normal((count, 3)),
    }
    return (
        {value: Resident(d) for value, d in upstream.items()},
        wrt,
        [blended.depth, samples.positions, samples.directions],
    )


def distances(query, renderer, folder, count=100_000):
    """The bunny in millimetres, and points scattered 5 mm about its surface."""
    random = np.random.default_rng(5)
    mesh = br.load_mesh(folder / "stanford-bunny.obj")
    vertices = mesh.vertices * 1000
    weights = random.dirichlet(np.ones(3), count)
    on_surface = (weights[..., None] * vertices[random.choice(mesh.faces, count)]).sum(1)
    points, vertices = Resident(on_surface + random.normal(0, 5, (count, 3))), Resident(vertices)
    indices = mesh.faces if "face" in query else distance.edges(mesh).indices
    sides = [points, br.Primitives(vertices, Resident(indices))]
    points_ask = query.startswith("point")
    nearest = distance.nearest(*sides[:: 1 if points_ask else -1])
    upstream = Resident(random.random(count if points_ask else len(indices)))
    return {nearest.distances: upstream}, [points, vertices], [nearest.ids]


STEPS = {
    name: functools.partial(*builder)
    for name, builder in {
        "spheres-100k": (spheres, 100_000, 0),
        "spheres-1m": (spheres, 1_000_000, 0),
        "spheres-100k-stop": (spheres, 100_000, 0.008),
        "spheres-1m-stop": (spheres, 1_000_000, 0.008),
        "tets-128": (tets, 128),
        "volume-4k": (rays, 4096),
        "volume-640k": (rays, 800**2),
        **{
            f"distance-{query}": (distances, query)
            for query in ("point-face", "face-point", "point-edge", "edge-point")
        },
    }.items()
}
