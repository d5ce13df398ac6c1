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

from bitraster._graph.calls import Caller, counts_of, stats_of, warn_of_omissions
from bitraster._graph.graph import Data, Graph, Value, float_leaves, unique
from bitraster._graph.outline import graph_of
from bitraster._graph.scenes import Drawing, Scene
from bitraster._torch.direct import DirectCall
from bitraster._transport import forking
from bitraster._transport.embedding import EmbeddedTransport
from bitraster.camera import Camera
from bitraster.renderer import Renderer, frame_of
from bitraster.results import Frame, Results


class _RemoteCall:
    def __init__(self, caller: Caller, values: Sequence[Value]) -> None:
        # The graph holds the inputs as they were, whatever happens to them later.
        graph = graph_of(values)
        leaves = unique(x for value in values for x in float_leaves(value))
        results = caller.render(graph, values)
        self.read_results = lambda: results
        self.counts = counts_of(results.report)
        self.operators = graph.operators
        request = _Request(
            caller, graph, values, [x for x in leaves if isinstance(x, torch.Tensor)]
        )
        tensors = _Function.apply(request, results, *request.leaves)  # type: ignore[no-untyped-call]
        self.tensors: dict[Value, torch.Tensor] = dict(zip(values, tensors, strict=True))


@dataclass
class _Request:
    caller: Caller
    graph: Graph
    values: Sequence[Value]
    leaves: Sequence[torch.Tensor]


class _Function(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, call: _Request, results: Results, *leaves: torch.Tensor
    ) -> tuple[torch.Tensor, ...]:
        context.call = call
        context.set_materialize_grads(False)
        device = leaves[0].device if leaves else "cpu"
        return tuple(torch.from_numpy(results[value]).to(device) for value in call.values)

    @staticmethod
    @once_differentiable
    def backward(context: Any, *gradients: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        call: _Request = context.call
        upstream: dict[Value, Data | None] = {
            v: g for v, g in zip(call.values, gradients, strict=True) if g is not None
        }
        wanted = [
            leaf
            for leaf, wants in zip(call.leaves, context.needs_input_grad[2:], strict=True)
            if wants
        ]
        found = (
            call.caller.backward(call.graph.copy(), upstream, wanted, skip_missing=True)
            if upstream
            else ()
        )
        return (
            None,
            None,
            *(
                torch.from_numpy(found[leaf]).to(leaf)
                if isinstance(found, Results) and leaf in found
                else None
                for leaf in call.leaves
            ),
        )


def is_in_process(renderer: Renderer) -> bool:
    is_embedded = type(renderer.caller.transport) is EmbeddedTransport
    return is_embedded and not forking.is_inherited(forking.Library.ENGINE)


def run(
    renderer: Renderer, values: Sequence[Value], *, is_stage: bool = False
) -> _RemoteCall | DirectCall:
    """A stage's outputs may be changed in place, which must not matter to its gradients.

    In this process a stage also lets NaN and Inf pass into its outputs and gradients.
    """
    values = list(dict.fromkeys(values))
    if not is_in_process(renderer):
        return _RemoteCall(renderer.caller, values)
    call = DirectCall(values, renderer.caller.options, is_stage)
    warn_of_omissions(call.counts, call.operators)
    return call


def evaluate(renderer: Renderer, *values: Value) -> tuple[torch.Tensor, ...]:
    """Computes values from `bitraster.ops` in one call, and differentiates them in another."""
    tensors = run(renderer, values).tensors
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
    call = run(renderer, drawing.values)
    return frame_of(
        drawing, stats_of(call.counts, call.operators), call.tensors.__getitem__, call.read_results
    )
