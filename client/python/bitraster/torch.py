"""PyTorch autograd for the renderer and its stages.

Put tensors wherever arrays go, in a scene, a Camera, a Lighting or any lazy operator. Results
are on the device of the first, and `backward` reaches every one that requires a gradient.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.autograd.function import once_differentiable

from bitraster.calls import Caller
from bitraster.camera import Camera
from bitraster.graph import Data, Graph, Value, float_leaves, unique
from bitraster.renderer import Renderer, frame_of
from bitraster.results import Frame, Results
from bitraster.scenes import Drawing, Scene


@dataclass
class _Call:
    caller: Caller
    graph: Graph  # Holds the inputs as they were, whatever happens to them before backward.
    values: Sequence[Value]
    leaves: Sequence[torch.Tensor]
    results: Results


class _Function(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, call: _Call, *leaves: torch.Tensor) -> tuple[torch.Tensor, ...]:
        context.call = call
        context.set_materialize_grads(False)
        device = leaves[0].device if leaves else "cpu"
        return tuple(torch.from_numpy(call.results[value]).to(device) for value in call.values)

    @staticmethod
    @once_differentiable
    def backward(context: Any, *gradients: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        call: _Call = context.call
        upstream: dict[Value, Data | None] = {
            v: g for v, g in zip(call.values, gradients, strict=True) if g is not None
        }
        wanted = [
            leaf
            for leaf, wants in zip(call.leaves, context.needs_input_grad[1:], strict=True)
            if wants
        ]
        found = (
            call.caller.backward(call.graph.copy(), upstream, wanted, skip_missing=True)
            if upstream
            else ()
        )
        return None, *(
            torch.from_numpy(found[leaf]).to(leaf)
            if isinstance(found, Results) and leaf in found
            else None
            for leaf in call.leaves
        )


def _run(renderer: Renderer, values: Sequence[Value]) -> tuple[_Call, dict[Value, torch.Tensor]]:
    graph = Graph()
    values = list(dict.fromkeys(values))
    leaves = [
        x
        for x in unique(x for value in values for x in float_leaves(value))
        if isinstance(x, torch.Tensor)
    ]
    call = _Call(renderer.caller, graph, values, leaves, renderer.caller.render(graph, values))
    tensors = _Function.apply(call, *leaves)  # type: ignore[no-untyped-call]
    return call, dict(zip(values, tensors, strict=True))


def evaluate(renderer: Renderer, *values: Value) -> tuple[torch.Tensor, ...]:
    """Computes values from `bitraster.ops` in one call, and differentiates them in another."""
    _, tensors = _run(renderer, values)
    return tuple(tensors[value] for value in values)


def render(
    renderer: Renderer,
    scene: Scene,
    camera: Camera,
    *,
    outputs: Sequence[str] | None = None,
    **options: Any,
) -> Frame[torch.Tensor]:
    """`Renderer.render`, for tensors."""
    drawing = Drawing(scene, camera, outputs, options)
    call, tensors = _run(renderer, drawing.values)
    return frame_of(drawing, call.results, call.graph, tensors.__getitem__)
