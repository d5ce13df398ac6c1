"""Times a job that is cut to fit a limit on memory, beside the same job without the limit.

The job renders the bunny, compares each view with one image, and gives the gradients of the
vertices and their colours. Each time is the least wall time of a call.
"""

import argparse
import time

import bitraster as br
from tests.benchmarks.arguments import existing_folder, positive
from tests.benchmarks.scenes import Scene
from tests.e2e.helpers import noise


def measure(renderer, loss, wrt, repeats):
    seconds = []
    for _ in range(1 + repeats):
        start = time.perf_counter()
        found = renderer.gradients({loss: None}, wrt, outputs=[loss])
        seconds.append(time.perf_counter() - start)
    return min(seconds[1:]), found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("meshes", type=existing_folder, help="a folder with stanford-bunny.obj")
    parser.add_argument("--views", type=positive, nargs="+", default=[200, 64])
    parser.add_argument("--side", type=positive, default=2048)
    parser.add_argument(
        "--limit-mb", type=positive, default=3814, help="in MiB; the default is 4 GB"
    )
    parser.add_argument("--repeats", type=positive, default=5)
    arguments = parser.parse_args()
    target = br.Resident(noise(1, 1, arguments.side, arguments.side, 3))
    with br.local() as free, br.local(flags=[f"--memory_limit_mb={arguments.limit_mb}"]) as limited:
        print(free.info().devices[0].name)
        for views in arguments.views:
            mesh, camera = Scene("bunny", views, arguments.side, 1).build(arguments.meshes)
            loss = br.losses.l2(br.ops.render_mesh(mesh, camera).color, target).total
            times = []
            for name, renderer in (("no limit", free), (f"{arguments.limit_mb} MiB", limited)):
                wrt = [mesh.vertices, mesh.attributes]
                seconds, found = measure(renderer, loss, wrt, arguments.repeats)
                times.append(seconds)
                print(
                    f"{views} views, {name}: {seconds * 1e3:.1f} ms, {found.report.pieces} pieces, "
                    f"{found.report.peak_memory_bytes / 1e6:.0f} MB at the peak, "
                    f"loss {found.outputs[loss]:.9g}, fingerprint {found.fingerprint}"
                )
            print(f"{views} views: {times[1] / times[0]:.2f} times as long")


if __name__ == "__main__":
    main()
