"""Times the steps of fits on ranks. Run it with `torchrun --nproc-per-node=N -m`, for several N.

Each time is the median wall time of a step on rank 0. Every step sees all of the views. With
--alone, the processes exchange nothing, and each fits a share of that size by itself. That shows
how much they slow each other down on this machine.
"""

import argparse
import os
import statistics
import time

import numpy as np

import bitraster as br
from bitraster import distributed
from tests.benchmarks.arguments import existing_folder, positive
from tests.benchmarks.scenes import Scene
from tests.e2e.helpers import noise
from tests.e2e.scenes import splats

WARM_UP_STEPS = 2


def shape(folder, views, side):
    """The bunny's vertices and their colours."""
    mesh, camera = Scene("bunny", views, side, 1).build(folder)
    return br.ops.render_mesh(mesh, camera).color, [mesh.vertices, mesh.attributes]


def texture(folder, views, side):
    """Spot's vertices and a 512² texture."""
    mesh, camera = Scene("spot", views, side, 1, textured=True).build(folder)
    mesh = mesh.replace(textures=[noise(1, 512, 512, 3)])
    return br.ops.render_mesh(mesh, camera).color, [mesh.vertices, *mesh.textures]


def gaussians(folder, views, side):
    """20,000 Gaussians with harmonics of degree 3, in a quarter as many views."""
    scene = splats(20_000, harmonics=16, size=0.01)
    camera = br.Camera.orbit(distance=4, views=views // 4, height=side, width=side)
    return br.gaussians.render(scene, camera).color, [scene.means, scene.rotations, scene.harmonics]


FITS = {fit.__name__: fit for fit in (shape, texture, gaussians)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "meshes", type=existing_folder, help="a folder with stanford-bunny.obj and spot.obj"
    )
    parser.add_argument("--fits", nargs="+", choices=FITS, default=list(FITS))
    parser.add_argument("--views", type=positive, default=64)
    parser.add_argument("--side", type=positive, default=512)
    parser.add_argument("--steps", type=positive, default=5)
    parser.add_argument("--threads", type=positive, default=4)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--alone", action="store_true")
    arguments = parser.parse_args()
    rank, ranks = distributed.rank(), distributed.world_size()
    if arguments.alone:
        os.environ["WORLD_SIZE"] = "1"
        arguments.views //= ranks
    options = {"device": arguments.device, "threads": arguments.threads}
    for name in arguments.fits:
        color, parameters = FITS[name](arguments.meshes, arguments.views, arguments.side)
        row = np.uint8(127 * (1 + noise(2, *color.shape[1:])))
        targets = distributed.OnDemand(lambda i, row=row: np.roll(row, i), color.shape, np.uint8)
        loss = br.losses.l2(color, targets)
        problem = br.Problem({"color": loss}, [br.Adam(x, 1e-5) for x in parameters])
        with distributed.optimize(problem, steps=WARM_UP_STEPS + arguments.steps, **options) as fit:
            ends = [(time.perf_counter(), step.fingerprint) for step in fit][WARM_UP_STEPS - 1 :]
            sent = fit.report.exchanged_bytes
        if rank == 0:
            seconds = statistics.median(np.diff([end for end, _ in ends]))
            print(
                f"{name} on {ranks} ranks: {seconds * 1e3:.1f} ms, "
                f"{sent} bytes exchanged, {ends[-1][1]}"
            )


if __name__ == "__main__":
    main()
