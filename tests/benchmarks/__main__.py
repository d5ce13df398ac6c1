"""Times a step of each scene: images and gradients, from tensors that are on the device.

The time is the device's own, from the first kernel to the last, gaps included. Only the faces'
adjacency is kept from one step to the next. Memory is the peak, inputs included.
"""

import argparse
import statistics
import time
from collections import Counter
from pathlib import Path

import bitraster as br
from tests.benchmarks.scenes import SCENES

WARM_UP_STEPS = 3
MAX_STEPS = 200


def time_scene(renderer, scene, folder, seconds, profile):
    mesh, camera = scene.build(folder)
    images = br.ops.render_mesh(mesh, camera, **scene.options)
    upstream = scene.upstream(images)
    wrt = [mesh.vertices, mesh.textures[0] if scene.textured else mesh.attributes]

    def step(renderer):
        return renderer.gradients(
            upstream, wrt, outputs=list(upstream), fingerprint_only=[*wrt, *upstream]
        )

    for _ in range(WARM_UP_STEPS):
        step(renderer)
    steps, end = [], time.monotonic() + seconds
    while len(steps) < 3 or (len(steps) < MAX_STEPS and time.monotonic() < end):
        steps.append(step(renderer))
    fingerprints = {f"{s.outputs.fingerprint} {s.fingerprint}" for s in steps}
    line = (
        f"{1e3 * statistics.median(s.report.device_seconds for s in steps):9.3f} ms"
        f"{max(s.report.peak_memory_bytes for s in steps) / 1e6:7.0f} MB"
        f"  {len(fingerprints)} distinct in {len(steps)} steps: {min(fingerprints)}"
    )
    if profile:
        kernels = Counter()
        for kernel in step(renderer.with_options(profile=True)).report.kernels:
            kernels[kernel.name] += kernel.seconds
        line += "\n    " + ", ".join(
            f"{name} {1e3 * total:.3f}" for name, total in kernels.most_common()
        )
    return line


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("meshes", type=Path, help="a folder with spot.obj and stanford-bunny.obj")
    parser.add_argument("--scenes", nargs="+", choices=SCENES, default=list(SCENES))
    parser.add_argument("--device", default="auto")
    parser.add_argument("--seconds", type=float, default=1, help="to spend on each scene")
    parser.add_argument("--profile", action="store_true", help="also list milliseconds by kernel")
    arguments = parser.parse_args()
    for name in arguments.scenes:
        with br.local(arguments.device, flags=["--profile_every=0"]) as renderer:
            if name == arguments.scenes[0]:
                print(renderer.info().devices[0].name)
            line = time_scene(
                renderer, SCENES[name], arguments.meshes, arguments.seconds, arguments.profile
            )
        print(f"{name:16}{line}", flush=True)


main()
