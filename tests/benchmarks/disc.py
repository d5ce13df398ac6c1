"""How well each silhouette method finds d(area)/d(radius) of a disc. Run it to print the table."""

import numpy as np

import bitraster as br
from tests.e2e.helpers import pixel_camera, unweld

SIDE = 256
RADIUS = 100.3
CENTRE = np.array([127.6, 128.2])
METHODS = {
    "antialias": {},
    "edge": {"silhouette": "edge"},
    "soft": {"silhouette": "soft"},
    "wide soft": {"silhouette": "soft", "soft": br.SoftMask(reach=0.05)},
    "own face only": {"own_face_only": True},
}
# Rings and sectors, for 100 and for 1,000,000 faces.
DISCS = {"100": (1, 100), "1M": (313, 1600)}


def disc(rings, sectors):
    angles = 2 * np.pi * (np.arange(sectors) + 0.3) / sectors
    radii = RADIUS * np.arange(1, rings + 1) / rings
    points = np.vstack(
        [
            [0, 0],
            (radii[:, None, None] * np.stack([np.cos(angles), np.sin(angles)], -1)).reshape(-1, 2),
        ]
    )
    here = 1 + np.arange(rings * sectors).reshape(rings, sectors)
    beside = np.roll(here, -1, 1)
    strips = [
        (0 * here[0], here[0], beside[0]),
        (here[:-1], here[1:], beside[1:]),
        (here[:-1], beside[1:], beside[:-1]),
    ]
    faces = np.vstack([np.stack(strip, -1).reshape(-1, 3) for strip in strips])
    return br.Mesh(np.column_stack([points + CENTRE, np.ones(len(points))]), faces)


def relative_error(renderer, name, welded, **options):
    rings, sectors = DISCS[name]
    mesh = disc(rings, sectors) if welded else unweld(disc(rings, sectors))
    gradient = renderer.backward(
        mesh, pixel_camera(SIDE, SIDE), alpha=np.ones((1, SIDE, SIDE)), **options
    ).vertices
    measured = (gradient[:, :2] * (mesh.vertices[:, :2] - CENTRE)).sum() / RADIUS
    return measured / (sectors * np.sin(2 * np.pi / sectors) * RADIUS) - 1


if __name__ == "__main__":
    with br.local() as renderer:
        for method, options in METHODS.items():
            errors = [
                relative_error(renderer, name, welded, **options)
                for name in DISCS
                for welded in (True, False)
            ]
            print(f"{method:14}", *(f"{error:+.2%}" for error in errors))
