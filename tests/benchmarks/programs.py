"""Times whole PyTorch steps through nvdiffrast's interface.

It times the compatibility module, and nvdiffrast itself if that is installed. A step's time is that
of a loop which waits for the GPU only at its end, as a training loop does.
"""

import importlib
import importlib.util
import itertools
import math
import time

import numpy as np
import torch
from torch import nn

import bitraster as br
from tests.benchmarks.arguments import mesh_folder

PROGRAMS = {}
LOOP_SECONDS = 0.2


def program(build):
    PROGRAMS[build.__name__] = build
    return build


def on_gpu(array):
    dtype = torch.int32 if array.dtype.kind == "i" else torch.float32
    return torch.tensor(np.ascontiguousarray(array), dtype=dtype, device="cuda")


def random(*shape):
    return torch.rand(shape, device="cuda", requires_grad=True)


def load(name):
    return br.load_mesh(mesh_folder() / f"{name}.obj")


class Scene:
    """A mesh that fills a ring of square views."""

    def __init__(self, dr, mesh, views, side):
        vertices = mesh.vertices - (mesh.vertices.min(0) + mesh.vertices.max(0)) / 2
        self.vertices = on_gpu(vertices / np.linalg.norm(vertices, axis=1).max()).requires_grad_()
        self.faces, self.size = on_gpu(mesh.faces), (side, side)
        self.dr, self.context = dr, dr.RasterizeCudaContext()
        turns = 2 * np.pi * np.arange(views) / views
        c, s = np.cos(turns), np.sin(turns)
        matrices = np.zeros((views, 4, 4))
        matrices[:, 0, 0], matrices[:, 2, 0], matrices[:, 1, 1] = 3 * c, -3 * s, 3
        matrices[:, 0, 3], matrices[:, 2, 3], matrices[:, 3, 3] = -s, -c, 3
        matrices[..., 2] = 1.5 * matrices[..., 3] - [0, 0, 0, 2.5]  # Depths from 1 to 5 are seen.
        self.matrices = on_gpu(matrices)

    def rasterize(self, vertices=None, faces=None):
        clip = self.clip(vertices)
        faces = self.faces if faces is None else faces
        return clip, *self.dr.rasterize(self.context, clip, faces, self.size)

    def clip(self, vertices=None):
        points = self.vertices if vertices is None else vertices
        return nn.functional.pad(points, (0, 1), value=1.0) @ self.matrices

    def draw(self, values, vertices=None):
        clip, rast, _ = self.rasterize(vertices)
        image, _ = self.dr.interpolate(values, rast, self.faces)
        return self.dr.antialias(image, rast, clip, self.faces)

    def plain_step(self, channels=3):
        values = random(1, len(self.vertices), channels)
        upstream = random(len(self.matrices), *self.size, channels).detach()
        return lambda: torch.autograd.grad(self.draw(values), [self.vertices, values], upstream)


@program
def one_small_view(dr):
    return Scene(dr, load("spot"), 1, 256).plain_step()


@program
def many_channels(dr):
    return Scene(dr, load("stanford-bunny"), 4, 512).plain_step(32)


@program
def crowd(dr):
    teapot, places = load("teapot"), 2 * np.random.default_rng(0).normal(size=(200, 1, 3))
    faces = teapot.faces + len(teapot.vertices) * np.arange(200)[:, None, None]
    mesh = br.Mesh((teapot.vertices + places).reshape(-1, 3), faces.reshape(-1, 3))
    return Scene(dr, mesh, 2, 1024).plain_step()


@program
def strands(dr):
    roots, across, along = np.random.default_rng(0).normal(size=(3, 100_000, 3))
    roots /= np.linalg.norm(roots, axis=1, keepdims=True)
    corners = np.stack([roots, roots + across / 500, 1.2 * roots + along / 10], 1)
    mesh = br.Mesh(corners.reshape(-1, 3), np.arange(300_000).reshape(-1, 3))
    return Scene(dr, mesh, 2, 1024).plain_step()


@program
def many_poses(dr):
    spot = load("spot")
    scene, texels = Scene(dr, spot, 252, 160), random(1, 1024, 1024, 3)
    uv, uv_faces = on_gpu(spot.uv.values), on_gpu(spot.uv.indices)

    @torch.no_grad()
    def step():
        _, rast, _ = scene.rasterize()
        dr.interpolate(scene.vertices, rast, scene.faces)
        dr.texture(texels, dr.interpolate(uv, rast, uv_faces)[0])

    return step


@program
def changing_faces(dr):
    scene, steps = Scene(dr, load("stanford-bunny"), 4, 512), itertools.count(1)
    normals = random(1, len(scene.vertices), 3)

    def step():
        faces = scene.faces[next(steps) % 2000 :].clone()
        clip, rast, _ = scene.rasterize(faces=faces)
        images = (rast[..., 3:] > 0).float(), dr.interpolate(normals, rast, faces)[0]
        loss = sum(dr.antialias(image, rast, clip, faces).square().mean() for image in images)
        torch.autograd.grad(loss, [scene.vertices, normals])

    return step


@program
def materials(dr):
    spot = load("spot")
    scene, uv, uv_faces = Scene(dr, spot, 8, 512), on_gpu(spot.uv.values), on_gpu(spot.uv.indices)
    maps, sky = [random(1, 1024, 1024, 3) for _ in range(3)], random(1, 6, 256, 256, 3)
    optimizer = torch.optim.Adam([scene.vertices, *maps, sky], lr=1e-6, fused=True)

    def step():
        clip, rast, rast_db = scene.rasterize()
        position, _ = dr.interpolate(scene.vertices, rast, scene.faces)
        at = dr.interpolate(uv, rast, uv_faces, rast_db, "all")
        albedo, roughness, bump = (dr.texture(texels, *at) for texels in maps)
        level = 4 * roughness[..., 0]
        light = dr.texture(sky, position + bump / 10, mip_level_bias=level, boundary_mode="cube")
        optimizer.zero_grad()
        image = dr.antialias(albedo * light * (rast[..., 3:] > 0), rast, clip, scene.faces)
        image.square().mean().backward()
        optimizer.step()

    return step


@program
def peeled_layers(dr):
    scene = Scene(dr, load("stanford-bunny"), 4, 512)
    values = random(1, len(scene.vertices), 4)

    def step():
        clip, image = scene.clip(), torch.zeros(4, *scene.size, 3, device="cuda")
        with dr.DepthPeeler(scene.context, clip, scene.faces, scene.size) as peeler:
            layers = [peeler.rasterize_next_layer()[0] for _ in range(4)]
        for rast in reversed(layers):
            color, alpha = dr.interpolate(values, rast, scene.faces)[0].split(3, -1)
            image = dr.antialias(image.lerp(color, alpha), rast, clip, scene.faces)
        torch.autograd.grad(image.mean(), [scene.vertices, values])

    return step


@program
def between_networks(dr):
    scene = Scene(dr, load("spot"), 4, 256)
    hidden = [layer for _ in range(4) for layer in (nn.Linear(1024, 1024), nn.ReLU())]
    shape = nn.Sequential(nn.Linear(3, 1024), *hidden, nn.Linear(1024, 6)).cuda()
    blocks = [layer for _ in range(8) for layer in (nn.Conv2d(64, 64, 3, padding=1), nn.ReLU())]
    critic = nn.Sequential(nn.Conv2d(3, 64, 3, 2), *blocks).cuda().requires_grad_(False)
    optimizer = torch.optim.Adam(shape.parameters(), lr=1e-7, fused=True)

    def step():
        offsets, colors = shape(scene.vertices.detach()).split(3, -1)
        image = scene.draw(colors.contiguous(), scene.vertices.detach() + offsets / 100)
        optimizer.zero_grad()
        critic(image.permute(0, 3, 1, 2)).square().mean().backward()
        optimizer.step()

    return step


def loop_milliseconds(step, count):
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(count):
        step()
    torch.cuda.synchronize()
    return 1e3 * (time.perf_counter() - start) / count


def best_milliseconds(steps):
    """For each step, the best of three loops. The steps take turns."""
    warm = [min(loop_milliseconds(step, 5) for _ in range(2)) for step in steps]
    counts = [max(5, int(1e3 * LOOP_SECONDS / milliseconds)) for milliseconds in warm]
    return np.min([list(map(loop_milliseconds, steps, counts)) for _ in range(3)], 0)


def captured(build):
    """The replay of a CUDA graph that holds a whole step."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    with torch.cuda.stream(stream):
        step = build()
        step()
    with torch.cuda.graph(graph, stream=stream):
        step()
    return lambda step=step: graph.replay()  # The step owns the graph's inputs.


def main():
    mesh_folder()
    names = ["bitraster.compat.nvdiffrast"]
    names += ["nvdiffrast.torch"] * bool(importlib.util.find_spec("nvdiffrast"))
    modules = [importlib.import_module(name) for name in names]
    print(f"{torch.cuda.get_device_name()}; milliseconds a step with {' and '.join(names)}")
    ratios = []
    for name, build in PROGRAMS.items():
        torch.manual_seed(0)
        times = best_milliseconds([build(dr) for dr in modules])
        ratios.append(times[-1] / times[0])
        print(f"{name:20}", *(f"{x:8.3f}" for x in times), flush=True)
    if len(modules) > 1:
        print(f"The geometric mean of the ratios is {math.prod(ratios) ** (1 / len(ratios)):.2f}.")
    (replay,) = best_milliseconds([captured(lambda: one_small_view(modules[0]))])
    print(f"one_small_view, replayed from a CUDA graph: {replay:.3f}")


if __name__ == "__main__":
    main()
