"""Times mesh steps of shapes that no other benchmark has.

Each line gives the milliseconds that a step's kernels and copies take on the GPU, PyTorch's own
included: with the fused renderer, with the compatibility module, and with nvdiffrast if that is
installed. Each step starts from clip positions, and matches the faces' edges anew.
"""

import importlib
import importlib.util

import numpy as np
import torch

import bitraster as br
import bitraster.torch
from tests.benchmarks.arguments import mesh_folder
from tests.benchmarks.programs import Scene, load, random
from tests.benchmarks.timing import WARM_UP_STEPS

PROFILED_STEPS = 5


def unwelded(mesh):
    return br.Mesh(
        mesh.vertices[mesh.faces].reshape(-1, 3), np.arange(mesh.faces.size).reshape(-1, 3)
    )


def shuffled(mesh):
    generator = np.random.default_rng(0)
    order = generator.permutation(len(mesh.vertices))
    return br.Mesh(mesh.vertices[order], generator.permutation(np.argsort(order)[mesh.faces]))


def cases():
    """Each one's name, mesh, views, image size and channels, and if the cameras are inside."""
    spot, bunny = load("spot"), load("stanford-bunny")
    yield "333 by 517", bunny, 3, (333, 517), 3
    yield "4001 by 67", spot, 2, (4001, 67), 3
    for channels in (1, 5, 64):
        yield f"{channels} channels", bunny, 4, (512, 512), channels
    yield "one view", bunny, 1, (512, 512), 3
    yield "500 views", spot, 500, (96, 96), 3
    yield "inside", bunny, 4, (1024, 1024), 3, True
    yield "inside a cube", br.shapes.cube(), 4, (1024, 1024), 3, True
    yield "unwelded", unwelded(bunny), 4, (1024, 1024), 3
    yield "shuffled", shuffled(bunny), 4, (1024, 1024), 3


def gpu_milliseconds(step):
    for _ in range(2 * WARM_UP_STEPS):
        step()
    torch.cuda.synchronize()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as trace:
        for _ in range(PROFILED_STEPS):
            step()
        torch.cuda.synchronize()
    on_gpu = [e for e in trace.events() if e.device_type == torch.autograd.DeviceType.CUDA]
    # Kernels may overlap, so this measures the union of their spans.
    busy = end = 0
    for span in sorted((e.time_range for e in on_gpu), key=lambda span: span.start):
        busy += max(span.end - max(span.start, end), 0)
        end = max(end, span.end)
    return busy / 1e3 / PROFILED_STEPS


def time_case(renderer, libraries, mesh, views, size, channels, is_inside=False):
    scene = Scene(libraries[0], mesh, views, size[0])
    clip, faces = scene.clip(), scene.faces
    if is_inside:  # The cameras move by 3, to the centre of a mesh of six times the size.
        clip = scene.clip(6 * scene.vertices) - clip.new_tensor([0, 0, 4.5, 3])
    clip = clip.detach().requires_grad_()
    values, upstream = random(1, len(mesh.vertices), channels), random(views, *size, channels)
    camera = br.Camera(height=size[0], width=size[1], projection="clip_space", y_down=True)

    def fused():
        drawn = br.Mesh(clip, faces, values)
        return bitraster.torch.render(renderer, drawn, camera, outputs=["color"]).color

    def in_stages(dr):
        context = dr.RasterizeCudaContext()

        def picture():
            rast, _ = dr.rasterize(context, clip, faces, size)
            return dr.antialias(dr.interpolate(values, rast, faces)[0], rast, clip, faces)

        return picture

    return [
        gpu_milliseconds(
            lambda f=picture: torch.autograd.grad(f(), [clip, values], upstream.detach())
        )
        for picture in (fused, *map(in_stages, libraries))
    ]


def main():
    mesh_folder()
    names = ["bitraster.compat.nvdiffrast"]
    names += ["nvdiffrast.torch"] * bool(importlib.util.find_spec("nvdiffrast"))
    libraries = [importlib.import_module(name) for name in names]
    print(f"{torch.cuda.get_device_name()}; bitraster.torch.render, {', '.join(names)}")
    with br.embedded() as renderer:
        for name, *case in cases():
            print(
                f"{name:16}",
                *(f"{t:8.3f}" for t in time_case(renderer, libraries, *case)),
                flush=True,
            )


if __name__ == "__main__":
    main()
