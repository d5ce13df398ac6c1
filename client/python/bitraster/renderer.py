"""The client's entry points: `connect`, `local`, `embedded`, and the Renderer that they return."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, Self, TypeVar

from numpy.typing import DTypeLike

from bitraster._graph.calls import Caller, counts_of, stats_of
from bitraster._graph.graph import Data, Node, Value
from bitraster._graph.outline import graph_of
from bitraster._graph.scenes import Drawing, Scene, tensors_by_field, tensors_of
from bitraster._transport.channel import GrpcTransport
from bitraster._transport.embedding import EmbeddedTransport
from bitraster.camera import Camera
from bitraster.credentials import Credentials
from bitraster.errors import InvalidArgumentError, VersionError
from bitraster.fit import Fit
from bitraster.problem import Problem
from bitraster.results import Frame, Gradients, Results, SceneGradients, Stats
from bitraster.server_process import LocalServer
from bitraster.tensors import Array
from bitraster.v1 import call_pb2, service_pb2

ArrayT = TypeVar("ArrayT")
DEFAULT_ADDRESS = "127.0.0.1:50051"


class Renderer:
    """A connection to a server. It is thread-safe, and a context manager."""

    def __init__(self, caller: Caller, server: LocalServer | None = None) -> None:
        self.caller = caller
        self._server = server

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Also stops the server that `local` started."""
        self.caller.transport.close()
        if self._server is not None:
            self._server.stop()

    def info(self) -> service_pb2.GetServerInfoResponse:
        return self.caller.transport.server_info()

    def with_options(self, *, profile: bool = False, schedule_seed: int = 0) -> Renderer:
        """The same connection, with kernel timings in each report, or other launch shapes."""
        options = call_pb2.CallOptions(
            numerics_version=self.caller.options.numerics_version,
            profile=profile,
            schedule_seed=schedule_seed,
        )
        return Renderer(Caller(self.caller.transport, options), self._server)

    def render(
        self,
        scene: Scene,
        camera: Camera,
        *,
        outputs: Sequence[str] | None = None,
        dtype: DTypeLike = "float32",
        **options: Any,
    ) -> Frame[Array]:
        """Draws a Mesh, Spheres, Tets or a Volume. `dtype` is for color and alpha.

        `outputs` and `options` are those of `ops.render_mesh`, `spheres.render`, `tets.render` or
        `volume.render`.
        """
        return self.render_batch([(scene, camera)], outputs=outputs, dtype=dtype, **options)[0]

    def render_batch(
        self,
        items: Sequence[tuple[Scene, Camera]],
        *,
        outputs: Sequence[str] | None = None,
        dtype: DTypeLike = "float32",
        **options: Any,
    ) -> list[Frame[Array]]:
        """Draws several scenes, each with its own cameras and size, in one call."""
        drawings = [Drawing(scene, camera, outputs, options) for scene, camera in items]
        values = [value for drawing in drawings for value in drawing.values]
        dtypes = {value: dtype for drawing in drawings for value in (drawing.color, drawing.alpha)}
        graph = graph_of(values)
        results = self.caller.render(graph, values, dtypes)
        stats = stats_of(counts_of(results.report), graph.operators)
        return [
            frame_of(drawing, stats, results.__getitem__, lambda: results) for drawing in drawings
        ]

    def backward(
        self,
        scene: Scene,
        camera: Camera,
        *,
        color: Data | None = None,
        alpha: Data | None = None,
        depth: Data | None = None,
        barycentrics: Data | None = None,
        normal: Data | None = None,
        position: Data | None = None,
        wrt: Sequence[Data] | None = None,
        **options: Any,
    ) -> SceneGradients:
        """Turns a loss's gradients with respect to the images into gradients of the scene.

        Give the scene, the camera and the options of `render`. `wrt` lists the tensors to
        differentiate, such as `[mesh.vertices, camera.pose]`; by default, those of the scene.
        """
        upstream = {
            "color": color,
            "alpha": alpha,
            "depth": depth,
            "barycentrics": barycentrics,
            "normal": normal,
            "position": position,
        }
        given = {name: gradient for name, gradient in upstream.items() if gradient is not None}
        return self.backward_batch([(scene, camera, given)], wrt=wrt, **options)[0]

    def backward_batch(
        self,
        items: Sequence[tuple[Scene, Camera, Mapping[str, Data]]],
        *,
        wrt: Sequence[Data] | None = None,
        **options: Any,
    ) -> list[SceneGradients]:
        """`backward` for several scenes in one call. A tensor that they share gets their sum."""
        upstream: dict[Value, Data | None] = {}
        for scene, camera, gradients in items:
            if not gradients:
                raise InvalidArgumentError(
                    "give the gradient of at least one image, such as color="
                )
            values = Drawing(scene, camera, list(gradients), options).values
            upstream.update(zip(values, gradients.values(), strict=True))
        wanted = [tensors_of(scene) if wrt is None else wrt for scene, _, _ in items]
        found = self.caller.backward(
            graph_of(upstream),
            upstream,
            [x for own in wanted for x in own],
            skip_missing=wrt is None,
        )
        return [
            SceneGradients(found.entries(own), found.outputs, tensors_by_field(item[0]))
            for item, own in zip(items, wanted, strict=True)
        ]

    def evaluate(
        self,
        *values: Value,
        dtypes: Mapping[Value, DTypeLike] | None = None,
        fingerprint_only: Collection[Value] = (),
    ) -> Results:
        """Computes any values from `bitraster.ops` in one call."""
        return self.caller.render(graph_of(values), values, dtypes, fingerprint_only)

    def gradients(
        self,
        upstream: Mapping[Value, Data | None],
        wrt: Sequence[Data],
        *,
        outputs: Sequence[Value] = (),
        fingerprint_only: Collection[Data] = (),
    ) -> Gradients:
        """Differentiates any values. `upstream` gives each one's gradient, or None for ones."""
        return self.caller.backward(
            graph_of([*outputs, *upstream]),
            upstream,
            wrt,
            outputs=outputs,
            fingerprint_only=fingerprint_only,
        )

    def check(
        self,
        *outputs: Value,
        upstream: Mapping[Value, Data | None] | None = None,
        wrt: Sequence[Data] = (),
        runs: int = 10,
        against_cpu: bool = False,
    ) -> service_pb2.CheckDeterminismResponse:
        """Repeats `evaluate` or `gradients` with launch shapes varied, comparing every tensor.

        The result has a `difference` if the runs disagreed: `result.HasField("difference")`.
        """
        return self.caller.check(outputs, upstream or {}, wrt, runs, against_cpu)

    def optimize(
        self,
        problem: Problem,
        *,
        steps: int = 0,
        checkpoint: str | os.PathLike[str] | None = None,
        resume: bool | bytes = False,
        checkpoint_seconds: float = 10,
        patience: float = 120,
    ) -> Fit:
        """Starts a fit on the server. Iterating over it takes it to step `steps`.

        It takes a checkpoint every `checkpoint_seconds`, and writes each to the file `checkpoint`.
        `resume=True` continues from that file if it exists; `resume` may also be a checkpoint.
        Once it has started, it waits up to `patience` seconds for a server that is gone or busy.
        """
        return Fit(
            self.caller,
            problem,
            steps=steps,
            checkpoint=None if checkpoint is None else Path(checkpoint),
            resume=resume,
            checkpoint_seconds=checkpoint_seconds,
            patience=lambda: patience,
        )


def connect(
    address: str | None = None,
    *,
    credentials: Credentials | None = None,
    timeout: float | None = None,
    numerics_version: int = 0,
) -> Renderer:
    """Connects to HOST:PORT or unix:PATH; by default $BITRASTER_ADDRESS, or else 127.0.0.1:50051.

    Calls take turns among the addresses that a name has, which is looked up again every 5 seconds.
    One that breaks off is made again, unless two servers have died while running it.
    `credentials` come from the environment by default. `timeout` bounds each attempt, in seconds.
    With `numerics_version`, a server that would give other bits refuses the calls.
    """
    transport = GrpcTransport(
        address or os.environ.get("BITRASTER_ADDRESS", DEFAULT_ADDRESS),
        timeout,
        credentials or Credentials.from_environment(),
    )
    transport.server_info()
    return Renderer(Caller(transport, call_pb2.CallOptions(numerics_version=numerics_version)))


def local(
    device: str = "auto", *, flags: Sequence[str] = (), numerics_version: int = 0
) -> Renderer:
    """Starts a private server on "auto", "cpu" or "cuda:N". It never outlives this process."""
    server = LocalServer(device, flags)
    transport = GrpcTransport(server.address, None, Credentials(), may_return=False)
    transport.server_info()
    options = call_pb2.CallOptions(numerics_version=numerics_version)
    return Renderer(Caller(transport, options), server)


def embedded(device: str = "auto", *, numerics_version: int = 0) -> Renderer:
    """The server's engine within this process, on "auto", "cpu" or "cuda:N".

    With it, `bitraster.torch` works on tensors where they lie, on the current stream, with no copy.
    """
    renderer = Renderer(
        Caller(EmbeddedTransport(device), call_pb2.CallOptions(numerics_version=numerics_version))
    )
    if numerics_version not in (0, own := renderer.info().numerics_version):
        raise VersionError(
            f"numerics version {numerics_version} is pinned, and the engine has {own}"
        )
    return renderer


def frame_of(
    drawing: Drawing,
    stats: Mapping[Node, Stats],
    fetch: Callable[[Value], ArrayT],
    read_results: Callable[[], Results],
) -> Frame[ArrayT]:
    def own_results() -> Results:
        results = read_results()
        return Results(results.entries(drawing.values), results.report)

    return Frame(
        {name: fetch(value) for name, value in drawing.images.items()},
        [fetch(value) for value in drawing.usage],
        stats.get(drawing.color.node, {}),
        own_results,
    )
