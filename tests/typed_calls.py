"""Calls that mypy must accept, and calls that it must reject. Nothing runs this file.

Strict mypy reports a `type: ignore` that hides no error, so `make lint` fails if one of the wrong
calls is accepted.
"""

from typing import assert_type

import torch

import bitraster as br
import bitraster.torch
from bitraster.tensors import Array


def right_calls(
    renderer: br.Renderer,
    camera: br.Camera,
    mesh: br.Mesh,
    spheres: br.Spheres,
    tets: br.Tets,
    volume: br.Volume,
    scene: br.Mesh | br.Spheres | br.Tets | br.Volume,
    image: Array,
) -> None:
    assert_type(renderer.render(mesh, camera, cull="back", silhouette="edge").color, Array)
    renderer.render(spheres, camera, gamma=0.1, nearest=2, outputs=["sphere_id"])
    renderer.render(tets, camera, background=[1, 1, 1], dtype="uint8")
    renderer.render(volume, camera, max_steps=64, min_transmittance=0)
    renderer.render(scene, camera, background=image)
    renderer.render_batch([(mesh, camera), (tets, camera)], background=image)
    renderer.backward(mesh, camera, position=image, flat_shading=True, wrt=[mesh.vertices])
    renderer.backward(spheres, camera, color=image, average_gradients=True)
    renderer.backward(tets, camera, normal=image)
    renderer.backward(volume, camera, depth=image, seed=1)
    renderer.backward_batch([(mesh, camera, {"color": image})], cull="front")
    assert_type(bitraster.torch.render(renderer, mesh, camera, cull="back").color, torch.Tensor)
    options: br.ops.RenderOptions = {"silhouette": "soft", "soft": br.SoftMask()}
    renderer.render(mesh, camera, **options)


def wrong_calls(
    renderer: br.Renderer,
    camera: br.Camera,
    mesh: br.Mesh,
    spheres: br.Spheres,
    tets: br.Tets,
    volume: br.Volume,
    image: Array,
) -> None:
    # A misspelt option.
    renderer.render(mesh, camera, culling="back")  # type: ignore[call-overload]
    renderer.render_batch([(mesh, camera)], culling="back")  # type: ignore[call-arg]
    renderer.backward(mesh, camera, colour=image)  # type: ignore[call-overload]
    renderer.backward_batch([(mesh, camera, {})], culling="back")  # type: ignore[call-arg]
    bitraster.torch.render(renderer, volume, camera, steps=8)  # type: ignore[call-overload]
    br.ops.rasterize(mesh, camera, culling="back")  # type: ignore[call-arg]
    br.volume.render(volume, camera, steps=8)  # type: ignore[call-arg]

    # A wrong value.
    renderer.render(mesh, camera, cull="backward")  # type: ignore[call-overload]
    renderer.render(spheres, camera, nearest=0.5)  # type: ignore[call-overload]
    renderer.render_batch([(mesh, camera)], silhouette="hard")  # type: ignore[arg-type]
    renderer.backward(mesh, camera, color=image, silhouette="hard")  # type: ignore[call-overload]

    # An option or an image of another kind of scene.
    renderer.render(mesh, camera, gamma=0.1)  # type: ignore[call-overload]
    renderer.render(tets, camera, max_steps=8)  # type: ignore[call-overload]
    renderer.backward(spheres, camera, normal=image)  # type: ignore[call-overload]
    bitraster.torch.render(renderer, spheres, camera, cull="back")  # type: ignore[call-overload]
