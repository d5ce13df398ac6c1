"""Scenes of Gaussians that are shaped like fitted captures: three objects on a lawn, among bushes,
under a sky. A step renders one view with harmonics of degree 3, and differentiates every field.

The order of the random draws is that of the scenes on which the peers were timed.
"""

import functools

import numpy as np

import bitraster as br

SKY_COUNT, BUSH_COUNT, LAWN_RADIUS = 1000, 60, 12
OBJECTS = (  # The file, its percentage of the Gaussians, its size, and where it stands.
    ("stanford-bunny.obj", 12, 1.2, (0, 0, 0)),
    ("spot.obj", 5, 0.9, (1.1, 0, -0.4)),
    ("teapot.obj", 3, 0.9, (-0.9, 0, 0.6)),
)
EYE, TARGET = np.array([1.0, 1.5, 2.8]), np.array([0, 0.5, 0])


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


# Each part of a scene is its points, their normals, and the distances between neighbours.


def sky(random):
    outward = unit(random.standard_normal((SKY_COUNT, 3)))
    distance = random.uniform(30, 45, SKY_COUNT)
    return outward * distance[:, None], outward, distance * np.sqrt(4 * np.pi / SKY_COUNT)


def figure(random, count, path, size, foot):
    mesh = br.load_mesh(path)
    vertices = mesh.vertices.astype(float)
    extent = np.ptp(vertices, axis=0)
    vertices = (vertices - vertices.min(0) - extent * (0.5, 0, 0.5)) * size / extent.max() + foot
    corners = vertices[mesh.faces]
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    density = np.exp(1.5 * np.sin(7 * corners.mean(1) / size + 1).prod(1))
    shares = density * np.linalg.norm(normals, axis=1) / 2
    faces = random.choice(len(corners), count, p=shares / shares.sum())
    points = (random.dirichlet(np.ones(3), count)[..., None] * corners[faces]).sum(1)
    return points, unit(normals[faces]), np.sqrt(shares.sum() / density[faces] / count)


def lawn(random, count):
    span = np.log1p(LAWN_RADIUS**2)
    square, angle = np.expm1(span * random.random(count)), random.uniform(0, 2 * np.pi, count)
    points = np.sqrt(square)[:, None] * np.stack([np.cos(angle), 0 * angle, np.sin(angle)], 1)
    normals = unit(random.normal((0, 1, 0), 0.4, (count, 3)))
    return points, normals, np.sqrt(np.pi * span * (1 + square) / count)


def bushes(random, count):
    angle = (np.arange(BUSH_COUNT) + random.random(BUSH_COUNT)) * 2 * np.pi / BUSH_COUNT
    distance = random.uniform(5, 10, BUSH_COUNT)
    radii = distance * random.uniform(0.08, 0.16, BUSH_COUNT)
    heights = radii * random.uniform(0.5, 2, BUSH_COUNT)
    centres = np.stack([distance * np.cos(angle), heights, distance * np.sin(angle)], 1)
    bush = random.integers(BUSH_COUNT, size=count)
    outward = unit(random.standard_normal((count, 3)))
    points = centres[bush] + outward * (radii[bush] * random.uniform(0.6, 1.1, count))[:, None]
    normals = unit(outward + random.standard_normal((count, 3)))
    return points, normals, radii[bush] * np.sqrt(4 * np.pi * BUSH_COUNT / count)


def lying_flat(random, normals):
    """Quaternions that take z to each normal or its opposite, with any spin and length."""
    x, y, z = (normals * np.where(normals[:, 2:] < 0, -1, 1)).T
    half_spin = random.uniform(0, np.pi, len(x))
    cos, sin = np.cos(half_spin), np.sin(half_spin)
    turns = np.stack([(1 + z) * cos, x * sin - y * cos, x * cos + y * sin, (1 + z) * sin], 1)
    return unit(turns) * random.uniform(0.8, 1.3, (len(x), 1))


def garden(random, count, folder):
    percent = count // 100
    parts = [sky(random)]
    parts += [figure(random, n * percent, folder / name, *place) for name, n, *place in OBJECTS]
    parts += [lawn(random, 40 * percent), bushes(random, count - 60 * percent - SKY_COUNT)]
    points, normals, spacing = map(np.concatenate, zip(*parts, strict=True))
    is_sky = np.arange(count) < SKY_COUNT
    stretch = random.normal(0, 0.7, (count, 1)) + random.normal(0, (0.5, 0.5, 0.8), (count, 3))
    stretch = np.exp(np.minimum(np.where(is_sky, 0.4, 1)[:, None] * stretch, 3))
    size = np.where(is_sky, 1, 0.9 * (count / 3e6) ** (1 / 7)) * spacing
    means = points + normals * (spacing * random.normal(0, 0.7, count))[:, None]
    is_solid = is_sky | (random.random(count) < 0.3)
    logits = np.where(is_solid, random.normal(3.5, 2, count), random.normal(-2, 1.3, count))
    harmonics = random.standard_normal((count, 16, 3), dtype=np.float32)
    harmonics *= np.repeat(np.float32([0.5, 0.06, 0.04, 0.03]), [1, 3, 5, 7])[:, None]
    harmonics[:, 0] += np.float32(np.sin(2 * points + (0, 1, 2)) - 0.3)
    order = random.permutation(count)
    rotations = lying_flat(random, unit(normals + random.normal(0, 0.15, (count, 3))))
    scales = size[:, None] * stretch * (1.6, 0.7, 0.15)
    fields = means, rotations, scales, 1 / (1 + np.exp(-logits)), harmonics
    return [br.Resident(np.float32(field[order])) for field in fields]


def step(count, width, height, horizontal_fov, renderer, folder):
    random = np.random.default_rng(6)
    fields = garden(random, count, folder)
    forward = unit(TARGET - EYE)
    right = unit(np.cross(forward, [0, 1, 0]))
    axes = np.stack([right, np.cross(forward, right), forward])
    focal = width / 2 / np.tan(np.radians(horizontal_fov) / 2)
    camera = br.Camera(
        height=height,
        width=width,
        intrinsics=br.Resident([focal, focal, width / 2, height / 2]),
        pose=br.Resident(np.column_stack([axes, -axes @ EYE])),
        near=0.01,
    )
    color = br.gaussians.render(br.Gaussians(*fields[:4], harmonics=fields[4]), camera).color
    return {color: br.Resident(random.standard_normal((1, height, width, 3)))}, fields, []


STEPS = {
    "gaussians-100k": functools.partial(step, 100_000, 800, 800, 50),
    "gaussians-1m": functools.partial(step, 1_000_000, 1920, 1080, 65),
    "gaussians-3m": functools.partial(step, 3_000_000, 1920, 1080, 65),
}
