"""Takes a mesh step's wall time from PyTorch, on a GPU.

It times the fused renderer, the compatibility module for nvdiffrast, and nvdiffrast itself if that
is installed.
"""

import importlib
import importlib.util

import numpy as np
import torch

import bitraster as br
import bitraster.torch
from tests.benchmarks.arguments import mesh_folder
from tests.benchmarks.scenes import SCENES
from tests.benchmarks.timing import wall_milliseconds


def on_gpu(data, dtype=torch.float32):
    return torch.tensor(br.tensors.to_numpy(data), dtype=dtype, device="cuda")


def milliseconds(picture, leaves, upstream):
    def step():
        torch.autograd.grad(picture(), leaves, upstream)
        torch.cuda.synchronize()

    return wall_milliseconds(step)


def in_stages(dr, mesh, camera):
    near, far = camera.near, camera.far
    projections = np.zeros((len(camera.pose.array), 4, 4))
    projections[:, [0, 1], [0, 1]] = camera.intrinsics.array[:, :2] * 2 / camera.width
    projections[:, 2:, 2:] = [[(far + near) / (far - near), 2 * far * near / (near - far)], [1, 0]]
    matrices = projections[..., :3] @ camera.pose.array
    matrices[..., 3] += projections[..., 3]
    linear, offset = on_gpu(matrices.swapaxes(1, 2)).split([3, 1], 1)
    faces, context = on_gpu(mesh.faces, torch.int32), dr.RasterizeCudaContext()
    topology = dr.antialias_construct_topology_hash(faces)
    if mesh.textures:
        uv, uv_faces = on_gpu(mesh.uv.values)[None], on_gpu(mesh.uv.indices, torch.int32)

    def picture():
        clip = torch.baddbmm(offset, mesh.vertices.expand(len(offset), -1, -1), linear)
        size = camera.height, camera.width
        rast, rast_db = dr.rasterize(context, clip, faces, size, grad_db=bool(mesh.textures))
        if mesh.textures:
            image = dr.texture(
                mesh.textures[0][None], *dr.interpolate(uv, rast, uv_faces, rast_db, "all")
            )
            image = image * (rast.detach()[..., 3:] > 0)
        else:
            image, _ = dr.interpolate(mesh.attributes[None], rast, faces)
        return dr.antialias(image, rast, clip, faces, topology)

    return picture


def time_scene(renderer, folder, scene, libraries):
    mesh, camera = scene.build(folder)
    given = mesh.vertices, mesh.textures[0] if scene.textured else mesh.attributes
    vertices, values = leaves = [on_gpu(data).requires_grad_() for data in given]
    mesh = mesh.replace(
        vertices=vertices, **({"textures": [values]} if scene.textured else {"attributes": values})
    )
    (upstream,) = map(on_gpu, scene.upstream(br.ops.render_mesh(mesh, camera)).values())
    pictures = {name: in_stages(dr, mesh, camera) for name, dr in libraries.items()}
    pictures["fused"] = lambda: (
        bitraster.torch.render(renderer, mesh, camera, outputs=["color"]).color
    )
    return ", ".join(
        f"{name} {milliseconds(picture, leaves, upstream.contiguous()):.2f}"
        for name, picture in pictures.items()
    )


def main():
    folder = mesh_folder()
    modules = {"compatibility module": "bitraster.compat.nvdiffrast"}
    if importlib.util.find_spec("nvdiffrast"):
        modules = {"nvdiffrast": "nvdiffrast.torch"} | modules
    libraries = {name: importlib.import_module(module) for name, module in modules.items()}
    with br.embedded() as renderer:
        print(renderer.info().devices[0].name)
        for name, scene in SCENES.items():
            if not scene.soft:
                print(f"{name:16}{time_scene(renderer, folder, scene, libraries)}", flush=True)


if __name__ == "__main__":
    main()
