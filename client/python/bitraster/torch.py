"""PyTorch autograd for the renderer and its stages.

Put tensors wherever arrays go, in a scene, a `Camera`, a `Lighting` or any lazy operator. Results
are on the device of the first tensor, and `backward` reaches every tensor that requires a gradient.
Gradients cannot be differentiated again.

With `bitraster.embedded()`, tensors are read in place and on the current stream. With a server,
they are copied to it and back in each call.
"""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, overload

import torch
from torch.autograd.function import once_differentiable
from typing_extensions import Unpack

from bitraster._graph.cache import graph_of
from bitraster._graph.calls import Caller, counts_of, stats_of, warn_of_omissions
from bitraster._graph.graph import Graph
from bitraster._graph.scenes import Drawing, Scene
from bitraster._graph.values import Data, Node, Value, float_leaves, unique
from bitraster._keywords import lists_options
from bitraster._scene_options import (
    SCENE_OPTION_DESCRIPTIONS,
    CommonOptions,
    GaussianOptions,
    SceneOptions,
    SphereOptions,
    VolumeOptions,
    check_options,
)
from bitraster._torch.devices import raise_deferred_errors
from bitraster._torch.direct import DirectCall
from bitraster._torch.tracing import compiler
from bitraster._transport import forking
from bitraster._transport.embedding import EmbeddedTransport
from bitraster.camera import Camera
from bitraster.gaussians import GaussianModel, Gaussians
from bitraster.mesh import Mesh
from bitraster.ops import RenderOptions
from bitraster.renderer import Renderer, frame_of
from bitraster.results import Frame, Results, Stats
from bitraster.spheres import Spheres
from bitraster.tets import Tets
from bitraster.volume import Volume

_defers_checks = contextvars.ContextVar("defers_checks", default=False)


@contextlib.contextmanager
def deferred_checks(enabled: bool = True) -> Iterator[None]:
    """Lets this thread's calls within a `with` block return without waiting for the GPU.

    The GPU still checks every input and gradient. The first NaN, infinity or bad index that it
    finds is raised by a later such call on the same stream, or by `check`. The results of the call
    that had the bad input mean nothing. Blank images give no warning, and a frame's `stats` wait
    for the GPU when you read them. Checks are always deferred while a CUDA graph is captured, and
    under `torch.compile`. Calls to a server are not affected.

    Args:
        enabled: Whether to defer. False restores immediate errors within an outer block.

    Returns:
        A context manager, which can also decorate a function.

    Example:
        >>> import bitraster.torch
        >>> rows, indices = torch.ones(2, 1), torch.tensor([0, 5])
        >>> with br.embedded() as local, bitraster.torch.deferred_checks():
        ...     (picked,) = bitraster.torch.evaluate(local, br.ops.gather(rows, indices))
        >>> try:
        ...     bitraster.torch.check()
        ... except br.InvalidArgumentError as error:
        ...     print(error)
        operators[0] (gather): indices: tensor "indices": element [1] is outside [0, 2)
    """
    if compiler.is_compiling():
        yield
        return
    token = _defers_checks.set(enabled)
    try:
        yield
    finally:
        _defers_checks.reset(token)


def check() -> None:
    """Waits for the GPU, and raises the first error that a deferred check has found.

    It covers all threads and streams, and the replays of captured CUDA graphs. Each error is raised
    once. Call it wherever you wait anyway, such as before you print a loss or save a result.

    Raises:
        InvalidArgumentError: An input held a NaN, an infinity or a bad index.
        OutOfRangeError: A gradient held a NaN or an infinity.
    """
    if compiler.is_compiling():
        from bitraster._torch import traced

        traced.outside_graph(raise_deferred_errors)
    else:
        raise_deferred_errors()


class _RemoteCall:
    """A forward pass on a server, whose output tensors are connected to autograd."""

    def __init__(self, caller: Caller, values: Sequence[Value]) -> None:
        # The graph snapshots the inputs, so changing them later does not affect the backward pass.
        graph = graph_of(values)
        leaves = unique(x for value in values for x in float_leaves(value))
        results = caller.render(graph, values)
        self.read_results: Callable[[], Results] = lambda: results
        self.counts = counts_of(results.report)
        self.operators = graph.operators
        request = _Request(
            caller, graph, values, [x for x in leaves if isinstance(x, torch.Tensor)]
        )
        tensors = _Function.apply(request, results, *request.leaves)  # type: ignore[no-untyped-call]
        self.tensors: dict[Value, torch.Tensor] = dict(zip(values, tensors, strict=True))


@dataclass
class _Request:
    """What the backward pass of a `_RemoteCall` needs in order to repeat the forward pass."""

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
    """Says whether a renderer reads PyTorch's tensors in place.

    Args:
        renderer: Any renderer.

    Returns:
        True for one from `bitraster.embedded`, except in a process that was forked from one that
        had used the engine.
    """
    is_embedded = type(renderer.caller.transport) is EmbeddedTransport
    return is_embedded and not forking.is_inherited(forking.Library.ENGINE)


def run(
    renderer: Renderer, values: Sequence[Value], *, is_stage: bool = False
) -> _RemoteCall | DirectCall:
    """Runs a forward pass. Most programs want `evaluate` or `render`, which are built on it.

    Args:
        renderer: Where to compute.
        values: The lazy values to compute.
        is_stage: Whether they are a single stage of a compatibility module. The caller may then
            change the outputs in place without affecting the gradients, and in this process NaN and
            Inf pass into outputs and gradients without an error.

    Returns:
        The call, whose `tensors` maps each value to its tensor.
    """
    if compiler.is_compiling():
        from bitraster._torch import traced

        return traced.outside_graph(_run, renderer, values, is_stage)
    return _run(renderer, values, is_stage)


def _run(renderer: Renderer, values: Sequence[Value], is_stage: bool) -> _RemoteCall | DirectCall:
    values = list(dict.fromkeys(values))
    if not is_in_process(renderer):
        return _RemoteCall(renderer.caller, values)
    call = DirectCall(values, renderer.caller.options, is_stage, waits=not _defers_checks.get())
    warn_of_omissions(call.counts, call.operators)
    return call


def evaluate(renderer: Renderer, *values: Value) -> tuple[torch.Tensor, ...]:
    """Computes lazy values as PyTorch tensors that autograd can differentiate.

    The forward pass is one call, and the backward pass is another. PyTorch code between two stages,
    such as a neural shader, needs an `evaluate` on each side of it.

    Args:
        renderer: Where to compute.
        *values: Lazy values, such as those from `bitraster.ops`, that may be built from tensors.

    Returns:
        A tuple with a tensor for each value, even if there is only one.

    Example:
        >>> import bitraster.torch
        >>> rows = torch.tensor([[1.0], [2.0]], requires_grad=True)
        >>> (picked,) = bitraster.torch.evaluate(renderer, br.ops.gather(rows, [1, 1, 0]))
        >>> picked.sum().backward()
        >>> rows.grad.tolist()
        [[1.0], [2.0]]
    """
    if compiler.is_compiling():
        from bitraster._torch import traced

        outputs = traced.evaluate(renderer._options, values) if is_in_process(renderer) else None
        return tuple(outputs or traced.outside_graph(_evaluate, renderer, values))
    return _evaluate(renderer, values)


def _evaluate(renderer: Renderer, values: Sequence[Value]) -> tuple[torch.Tensor, ...]:
    tensors = _run(renderer, values, is_stage=False).tensors
    return tuple(tensors[value] for value in values)


@overload
def render(
    renderer: Renderer,
    scene: Mesh,
    camera: Camera,
    *,
    outputs: Sequence[str] | None = None,
    **options: Unpack[RenderOptions],
) -> Frame[torch.Tensor]: ...


@overload
def render(
    renderer: Renderer,
    scene: Spheres,
    camera: Camera,
    *,
    outputs: Sequence[str] | None = None,
    **options: Unpack[SphereOptions],
) -> Frame[torch.Tensor]: ...


@overload
def render(
    renderer: Renderer,
    scene: Gaussians | GaussianModel,
    camera: Camera,
    *,
    outputs: Sequence[str] | None = None,
    **options: Unpack[GaussianOptions],
) -> Frame[torch.Tensor]: ...


@overload
def render(
    renderer: Renderer,
    scene: Volume,
    camera: Camera,
    *,
    outputs: Sequence[str] | None = None,
    **options: Unpack[VolumeOptions],
) -> Frame[torch.Tensor]: ...


@overload
def render(
    renderer: Renderer,
    scene: Tets,
    camera: Camera,
    *,
    outputs: Sequence[str] | None = None,
    **options: Unpack[CommonOptions],
) -> Frame[torch.Tensor]: ...


@lists_options(SCENE_OPTION_DESCRIPTIONS)
def render(
    renderer: Renderer,
    scene: Scene,
    camera: Camera,
    *,
    outputs: Sequence[str] | None = None,
    **options: Unpack[SceneOptions],
) -> Frame[torch.Tensor]:
    """Renders a scene to PyTorch tensors that autograd can differentiate.

    Args:
        renderer: Where to compute.
        scene: A `Mesh`, `Gaussians`, `Spheres`, `Tets` or a `Volume`, whose arrays may be tensors.
        camera: The B views, of H by W pixels each. Its arrays may be tensors too.
        outputs: The names of the images to compute, as in `Renderer.render`.
        **options: The options of this kind of scene, as in `Renderer.render`.

    Returns:
        A frame that has each output as a tensor, such as `color` of shape `[B, H, W, C]`. The
        channels come last, unlike in PyTorch's convolutions.

    Raises:
        TypeError: An option is unknown, or belongs to another kind of scene.
        InvalidArgumentError: An input has a wrong shape, a bad index, a NaN or an infinity.

    Example:
        >>> import bitraster.torch
        >>> mesh = br.shapes.cube()
        >>> camera = br.Camera.orbit(mesh, height=16, width=16)
        >>> vertices = torch.tensor(mesh.vertices, requires_grad=True)
        >>> frame = bitraster.torch.render(renderer, mesh.replace(vertices=vertices), camera)
        >>> frame.alpha.mean().backward()
        >>> vertices.grad.shape
        torch.Size([8, 3])
    """
    check_options(scene, options)
    drawing = Drawing(scene, camera, outputs, options)
    if compiler.is_compiling():
        from bitraster._torch import traced

        frame = traced.render(renderer._options, drawing) if is_in_process(renderer) else None
        return traced.outside_graph(_render, renderer, drawing) if frame is None else frame
    return _render(renderer, drawing)


def _render(renderer: Renderer, drawing: Drawing) -> Frame[torch.Tensor]:
    call = _run(renderer, drawing.values, is_stage=False)
    operators, read_results = call.operators, call.read_results

    def read_stats() -> dict[Node, Stats]:
        return stats_of(counts_of(read_results().report), operators)

    stats = stats_of(call.counts, operators) if call.counts else read_stats
    return frame_of(drawing, stats, call.tensors.__getitem__, read_results)
