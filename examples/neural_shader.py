"""Trains a small neural shader and the geometry together, through the renderer's stages.

The server rasterizes and interpolates; PyTorch shades; the server antialiases that image, which is
what gives the silhouette a gradient.
"""

import argparse

import numpy as np
import torch

import bitraster as br
import bitraster.torch
from bitraster import ops
from bitraster.pictures import studio_lighting

SMOOTHING = 6.0


def smoother(faces: torch.Tensor, vertex_count: int) -> torch.Tensor:
    """(I + SMOOTHING L)^-1. Offsets pass through it, which keeps each step smooth."""
    adjacency = torch.zeros(vertex_count, vertex_count)
    adjacency[faces.flatten(), faces.roll(1, 1).flatten()] = 1
    return torch.inverse(torch.diag(1 + SMOOTHING * adjacency.sum(1)) - SMOOTHING * adjacency)


def draw(
    renderer: br.Renderer, mesh: br.Mesh, camera: br.Camera, shader: torch.nn.Module
) -> tuple[torch.Tensor, ...]:
    raster = ops.rasterize(mesh, camera)
    position = ops.interpolate(raster, mesh.vertices)
    normal = ops.normalize(ops.interpolate(raster, ops.normals(mesh).vertex))
    face_id, *features = bitraster.torch.evaluate(renderer, raster.face_id, position, normal)
    shaded = shader(torch.cat(features, -1)) * (face_id >= 0)[..., None]
    return bitraster.torch.evaluate(renderer, *ops.antialias(raster, shaded))


def main(steps: int, size: int) -> None:
    torch.manual_seed(0)
    layers = [torch.nn.Linear(6, 32), torch.nn.ReLU(), torch.nn.Linear(32, 3), torch.nn.Sigmoid()]
    shader = torch.nn.Sequential(*layers)
    start = br.shapes.sphere(3, radius=0.6)
    vertices, faces = torch.tensor(start.vertices), torch.tensor(start.faces).long()
    smooth = smoother(faces, len(vertices))
    offsets = torch.zeros_like(vertices, requires_grad=True)
    optimizer = torch.optim.Adam([offsets, *shader.parameters()], lr=0.02)

    with br.local() as renderer:
        camera = br.Camera.orbit(
            views=6, elevation=np.tile([30, -30], 3), distance=3, height=size, width=size
        )
        lighting = studio_lighting(renderer, br.Camera.orbit(distance=3, height=size, width=size))
        target = bitraster.torch.render(renderer, br.shapes.blob(), camera, lighting=lighting)
        for step in range(steps + 1):
            color, alpha = draw(
                renderer, br.Mesh(vertices + smooth @ offsets, faces), camera, shader
            )
            color_loss = torch.nn.functional.mse_loss(color, target.color)
            mask_loss = torch.nn.functional.mse_loss(alpha, target.alpha)
            if step % 20 == 0:
                print(f"step {step:4}  colour {color_loss.item():.6f}  mask {mask_loss.item():.6f}")
            optimizer.zero_grad()
            torch.autograd.backward(color_loss + mask_loss)
            optimizer.step()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--size", type=int, default=128, help="of the images, in pixels")
    main(**vars(parser.parse_args()))
