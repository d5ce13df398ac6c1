"""Times the CPU back end, against DRTK and by thread count.

Times are the wall time of a step at its caller. DRTK is timed if it is installed.
"""

import dataclasses
import importlib
import importlib.util
import os

import numpy as np

import bitraster as br
from tests.benchmarks import gaussians
from tests.benchmarks.arguments import mesh_folder
from tests.benchmarks.scenes import LENS_SCENES, SCENES
from tests.benchmarks.timing import differentiate, wall_milliseconds

FOLDER = mesh_folder()
MESH_SCENES = ("spot-512", "bunny-1024", "bunny1m-2048", "cube-2048", "spot-tex-1024")
STEPS = {name: SCENES[name].step for name in MESH_SCENES} | {
    "spot-512-lens": LENS_SCENES["spot-512-lens"].step,
    "gaussians-100k": gaussians.STEPS["gaussians-100k"],
    "gaussians-1m": gaussians.STEPS["gaussians-1m"],
}


def ours(build, threads):
    with br.local("cpu", flags=[f"--threads={threads}", "--profile_every=0"]) as renderer:
        step = build(renderer, FOLDER)
        return wall_milliseconds(lambda: differentiate(renderer, step), 2)


def theirs(scene, threads):
    drtk, torch = map(importlib.import_module, ("drtk", "torch"))
    torch.set_num_threads(threads)
    mesh, camera = scene.build(FOLDER)
    (upstream,) = scene.upstream(br.ops.render_mesh(mesh, camera)).values()
    vertices, colors, pose, lens, upstream = (
        torch.tensor(np.ascontiguousarray(x.array), dtype=torch.float32)
        for x in (mesh.vertices, mesh.attributes, camera.pose, camera.intrinsics, upstream)
    )
    faces = torch.tensor(mesh.faces.array, dtype=torch.int32)
    leaves = [vertices.requires_grad_(), colors.requires_grad_()]
    upstream = upstream.permute(0, 3, 1, 2).contiguous()

    def step():
        xy, depth = (vertices @ pose[..., :3].mT + pose[:, None, :, 3]).split([2, 1], -1)
        points = torch.cat([xy / depth * lens[:, None, :2] + lens[:, None, 2:] - 0.5, depth], -1)
        face = drtk.rasterize(points, faces, scene.side, scene.side)
        _, weights = drtk.render(points, faces, face)
        image = drtk.interpolate(colors.expand(scene.views, -1, -1), faces, face, weights)
        image = image * (face >= 0)[:, None]
        image = drtk.edge_grad_estimator(points, faces, weights, image, face)
        torch.autograd.grad(image, leaves, upstream)

    return wall_milliseconds(step, 2)


def main():
    one_view = dataclasses.replace(SCENES["spot-512"], views=1)
    line = f"spot-512, one view, 2 threads: {ours(one_view.step, 2):.1f} ms"
    if importlib.util.find_spec("drtk"):
        line += f"; DRTK {theirs(one_view, 2):.1f} ms"
    print(line, flush=True)
    cores = len(os.sched_getaffinity(0))
    for name, build in STEPS.items():
        alone, together = (ours(build, threads) for threads in (1, cores))
        print(f"{name}: {alone:.1f} ms on 1 thread, {together:.1f} ms on {cores}", flush=True)


main()
