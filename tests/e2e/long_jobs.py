"""Small requests, each of which spends minutes of a CPU in one kernel.

Each builder takes a scale. At about 20, a GPU takes seconds.
"""

import numpy as np

import bitraster as br
from tests.e2e.helpers import noise, pinhole, pixel_camera


def repeated_face(corners, count):
    return br.Mesh(np.float32(corners), np.tile(np.int32([0, 1, 2]), (count, 1)))


def full_screen_faces(scale=1):
    mesh = repeated_face([[-9, -9, 1], [5000, -9, 1], [-9, 5000, 1]], 100_000 * scale)
    return br.ops.rasterize(mesh, pixel_camera(1024, 1024)).face_id


def wide_soft_mask(scale=1):
    mesh = repeated_face([[510, 510, 1], [514, 510, 1], [510, 514, 1]], 100_000 * scale)
    raster = br.ops.rasterize(mesh, pixel_camera(1024, 1024))
    return br.ops.soft_mask(raster, br.SoftMask(sharpness=1, reach=1))


def large_spheres(scale=1):
    count = 50_000 * scale
    spheres = br.Spheres(
        noise(1, count, 3) + np.float32([0, 0, 9]), np.full(count, 6), np.ones((count, 100))
    )
    return br.spheres.render(spheres, pinhole(256, 256, 400, far=20)).color


def faint_tetrahedra(scale=1):
    """Primitives that each fill the image, and are too faint to count as a hit in any pixel."""
    vertices = np.float32([[-40, -40, 2], [90, -40, 2], [-40, 90, 2], [0, 0, 2.001]])
    tets = np.tile(np.int32([0, 1, 2, 3]), (4000 * scale, 1))
    field = br.Tets(vertices, tets, np.float32([-1, 1, 1, 1]), np.ones((len(tets), 1)), 10)
    return br.tets.render(field, pinhole(1024, 1024 * min(scale, 4), 4096)).alpha


def fine_ray_steps(scale=1):
    fog = br.Volume(np.full((4, 4, 4), 1e-3), np.ones((4, 4, 4, 1)))
    pose = np.column_stack([np.eye(3), [0, 0, 3]])
    camera = pinhole(512, 512 * scale, 2000 * scale).replace(pose=pose)
    return br.volume.render(fog, camera, max_steps=65536).alpha


def empty_marching(scale=1):
    count = 200_000 * scale
    bound = min(scale, 8)
    rays = br.Rays(np.tile([0, 0, -3], (count, 1)), np.tile([0, 0, 1], (count, 1)))
    empty = br.volume.occupancy(np.zeros((1, 4, 4, 4)), 1)
    return br.volume.march(rays, empty, max_samples=1, max_steps=65536, bound=bound).positions


def equally_near_points(scale=1):
    """An exact search from the centre of a sphere can rule nothing out."""
    around = noise(1, 100_000 * scale, 3)
    around /= np.linalg.norm(around, axis=1, keepdims=True)
    return br.distance.nearest(1e-6 * noise(2, 200_000 * min(scale, 5), 3), around).ids


LONG_JOBS = {
    job.__name__: job
    for job in (
        full_screen_faces,
        wide_soft_mask,
        large_spheres,
        faint_tetrahedra,
        fine_ray_steps,
        empty_marching,
        equally_near_points,
    )
}
