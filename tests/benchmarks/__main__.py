"""Times a step of each scene: images and gradients, from tensors that are on the device.

The time is the device's own, from the first kernel to the last, gaps included. Only the faces'
adjacency is kept from one step to the next. Memory is the peak, inputs included.
A fit's time is the wall time that its caller sees, for each step after three to warm up.
Each line ends with how many different results the steps gave, which should be one, and their
fingerprints. Give the folder before --scenes.
"""

import argparse
import time
from collections import Counter

import numpy as np

import bitraster as br
from tests.benchmarks import gaussians, systems
from tests.benchmarks.arguments import existing_folder
from tests.benchmarks.scenes import LENS_SCENES, SCENES
from tests.benchmarks.timing import WARM_UP_STEPS, device_cost, differentiate, repeat

STEPS = {name: scene.step for name, scene in (SCENES | LENS_SCENES).items()} | systems.STEPS
STEPS |= gaussians.STEPS
FITS = {
    f"{kind}-{scene}": (scene, kind == "large-steps")
    for kind in ("fit", "large-steps")
    for scene in ("spot-512", "bunny-1024")
}


def by_kernel(report):
    kernels = Counter()
    for kernel in report.kernels:
        kernels[kernel.name] += kernel.seconds
    return "\n    " + ", ".join(f"{name} {1e3 * t:.3f}" for name, t in kernels.most_common())


def time_scene(renderer, name, arguments):
    step = STEPS[name](renderer, arguments.meshes)
    steps = repeat(lambda: differentiate(renderer, step), arguments.seconds)
    milliseconds, megabytes = device_cost(steps)
    fingerprints = {f"{s.outputs.fingerprint} {s.fingerprint}" for s in steps}
    line = (
        f"{milliseconds:9.3f} ms{megabytes:7.0f} MB"
        f"  {len(fingerprints)} distinct in {len(steps)} steps: {min(fingerprints)}"
    )
    if arguments.profile:
        line += by_kernel(differentiate(renderer.with_options(profile=True), step).report)
    return line


def time_fit(renderer, name, arguments):
    """From 95% of the size and grey, so slowly that the mesh keeps its shape while it is timed."""
    scene, large_steps = FITS[name]
    mesh, camera = SCENES[scene].build(arguments.meshes)
    target = renderer.render(mesh, camera, outputs=["color"]).color
    vertices, colors = 0.95 * mesh.vertices.array, np.full(mesh.attributes.shape, 0.5)
    color = br.ops.render_mesh(br.Mesh(vertices, mesh.faces, colors), camera).color
    shape = (
        br.LargeSteps(vertices, 1e-6, faces=mesh.faces) if large_steps else br.Adam(vertices, 1e-6)
    )
    problem = br.Problem({"color": br.losses.l2(color, target)}, [shape, br.Adam(colors, 1e-6)])
    with renderer.optimize(problem, steps=WARM_UP_STEPS) as fit:
        list(fit)
        fit.steps += arguments.fit_steps
        start = time.perf_counter()
        *_, last = fit
        seconds = (time.perf_counter() - start) / arguments.fit_steps
    line = f"{1e3 * seconds:9.3f} ms  after {last.number} steps: {last.fingerprint}"
    if arguments.profile:
        with renderer.with_options(profile=True).optimize(problem, steps=2) as fit:
            list(fit)
            line += by_kernel(fit.report)
    return line


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "meshes", type=existing_folder, help="a folder with spot, stanford-bunny and teapot.obj"
    )
    parser.add_argument("--scenes", nargs="+", choices=[*STEPS, *FITS], default=[*STEPS, *FITS])
    parser.add_argument("--fit-steps", type=int, help="default: 1000 on a GPU, 10 on the CPU")
    parser.add_argument("--device", default="auto", help="cpu, cuda:N or auto, the default")
    parser.add_argument("--seconds", type=float, default=1, help="for each scene; default: 1")
    parser.add_argument("--profile", action="store_true", help="also list milliseconds by kernel")
    arguments = parser.parse_args()
    for name in arguments.scenes:
        with br.local(arguments.device, flags=["--profile_every=0"]) as renderer:
            device = renderer.info().devices[0]
            if name == arguments.scenes[0]:
                print(device.name)
            arguments.fit_steps = arguments.fit_steps or (10 if device.id == "cpu" else 1000)
            line = (time_fit if name in FITS else time_scene)(renderer, name, arguments)
        print(f"{name:24}{line}", flush=True)


main()
