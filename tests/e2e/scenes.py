"""Small scenes of each system but meshes. They use no libm, so their bits are portable."""

import numpy as np

import bitraster as br
from tests.e2e.helpers import noise


def length(vectors):
    x, y, z = np.moveaxis(vectors, -1, 0)
    return np.sqrt(x * x + y * y + z * z)


def cloud(count, channels=3, radius=0.2):
    return br.Spheres(
        0.7 * noise(1, count, 3),
        radius * (1.2 + noise(2, count)),
        noise(3, count, channels),
        0.6 + 0.3 * noise(4, count),
    )


def splats(count, channels=3, harmonics=0, size=0.1):
    """Gaussians of uneven shapes, some opaque and some all but transparent."""
    colors = noise(5, count, harmonics, channels) / 2 if harmonics else noise(5, count, channels)
    return br.Gaussians(
        0.9 * noise(1, count, 3),
        noise(2, count, 4),
        np.float32(size) * np.square(1 + noise(3, count, 3)),
        np.clip(0.5 + 0.6 * noise(4, count), 0, 1),
        **{"harmonics" if harmonics else "features": colors},
    )


def ball(cells, channels=3, sharpness=12, rough=0.2):
    vertices, tets = br.tets.grid(cells)
    vertices += np.float32(rough / cells) * noise(1, *vertices.shape)
    return br.Tets(
        vertices,
        tets,
        length(vertices) - np.float32(0.6),
        noise(2, len(tets), channels),
        np.float32(sharpness),
    )


def fog(side, channels=3):
    """A volume with no density on its faces, so no gradient depends on where a ray enters."""
    density = np.pad(3 + 2.5 * noise(1, *[side - 2] * 3), 1)
    return br.Volume(density, noise(2, side, side, side, channels))


def views(count=2, height=30, width=41, projection="perspective", **settings):
    """Cameras whose pose and intrinsics are arrays. Their pixels are not square."""
    turns = np.array(
        [
            [[0.8, 0, 0.6], [0, 1, 0], [-0.6, 0, 0.8]],
            [[1, 0, 0], [0, 0.28, -0.96], [0, 0.96, 0.28]],
            [[0, 0.6, 0.8], [1, 0, 0], [0, 0.8, -0.6]],
        ]
    )
    focal = height * (1.3 if projection == "perspective" else 0.4)
    return br.Camera(
        height=height,
        width=width,
        projection=projection,
        intrinsics=np.float32([focal, 1.1 * focal, width / 2 + 0.7, height / 2 - 1.2]),
        pose=np.float32([np.column_stack([turn, [0.05, -0.03, 3]]) for turn in turns[:count]]),
        **{"near": 0.5, "far": 6} | settings,
    )
