"""The client's entry points: `connect`, `local`, and the Renderer that they return."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Self, TypeVar, Unpack

from numpy.typing import DTypeLike

from bitraster import ops
from bitraster.calls import Caller, stats_of
from bitraster.camera import Camera
from bitraster.credentials import Credentials
from bitraster.errors import InvalidArgumentError
from bitraster.fit import Fit
from bitraster.graph import Data, Graph, Value, float_leaves, unique
from bitraster.mesh import Attribute, Mesh, Texture
from bitraster.problem import Problem
from bitraster.results import Frame, Gradients, MeshGradients, Results
from bitraster.server_process import LocalServer
from bitraster.tensors import Array
from bitraster.transport import Transport
from bitraster.v1 import call_pb2, service_pb2

ArrayT = TypeVar("ArrayT")
DEFAULT_ADDRESS = "127.0.0.1:50051"
DEFAULT_OUTPUTS = ("color", "alpha", "depth", "face_id")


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
        mesh: Mesh,
        camera: Camera,
        *,
        outputs: Sequence[str] = DEFAULT_OUTPUTS,
        dtype: DTypeLike = "float32",
        **options: Unpack[ops.RenderOptions],
    ) -> Frame[Array]:
        """Draws `mesh`. `outputs` are names from `ops.Images`; `dtype` is for color and alpha."""
        return self.render_batch([(mesh, camera)], outputs=outputs, dtype=dtype, **options)[0]

    def render_batch(
        self,
        items: Sequence[tuple[Mesh, Camera]],
        *,
        outputs: Sequence[str] = DEFAULT_OUTPUTS,
        dtype: DTypeLike = "float32",
        **options: Unpack[ops.RenderOptions],
    ) -> list[Frame[Array]]:
        """Draws several meshes, each with its own cameras and size, in one call."""
        graph = Graph()
        items_images = [ops.render_mesh(mesh, camera, **options) for mesh, camera in items]
        values = [value for images in items_images for value in select(images, outputs)]
        dtypes = {value: dtype for images in items_images for value in (images.color, images.alpha)}
        results = self.caller.render(graph, values, dtypes)
        return [
            frame_of(images, outputs, results, graph, results.__getitem__)
            for images in items_images
        ]

    def backward(
        self,
        mesh: Mesh,
        camera: Camera,
        *,
        color: Data | None = None,
        alpha: Data | None = None,
        depth: Data | None = None,
        barycentrics: Data | None = None,
        normal: Data | None = None,
        position: Data | None = None,
        wrt: Sequence[Data] | None = None,
        **options: Unpack[ops.RenderOptions],
    ) -> MeshGradients:
        """Turns a loss's gradients with respect to the images into gradients of the scene.

        Give the mesh, the camera and the options of `render`. `wrt` lists the tensors to
        differentiate, such as `[mesh.vertices, camera.pose]`; by default, those of the mesh.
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
        return self.backward_batch([(mesh, camera, given)], wrt=wrt, **options)[0]

    def backward_batch(
        self,
        items: Sequence[tuple[Mesh, Camera, Mapping[str, Data]]],
        *,
        wrt: Sequence[Data] | None = None,
        **options: Unpack[ops.RenderOptions],
    ) -> list[MeshGradients]:
        """`backward` for several meshes in one call. A tensor that they share gets their sum."""
        upstream: dict[Value, Data | None] = {}
        for mesh, camera, gradients in items:
            if not gradients:
                raise InvalidArgumentError(
                    "give the gradient of at least one image, such as color="
                )
            values = select(ops.render_mesh(mesh, camera, **options), list(gradients))
            upstream.update(zip(values, gradients.values(), strict=True))
        wanted = [_tensors_of(mesh) if wrt is None else wrt for mesh, _, _ in items]
        found = self.caller.backward(
            Graph(), upstream, [x for own in wanted for x in own], skip_missing=wrt is None
        )
        return [
            MeshGradients(found.entries(own), found.outputs, item[0])
            for item, own in zip(items, wanted, strict=True)
        ]

    def evaluate(
        self,
        *values: Value,
        dtypes: Mapping[Value, DTypeLike] | None = None,
        fingerprint_only: Collection[Value] = (),
    ) -> Results:
        """Computes any values from `bitraster.ops` in one call."""
        return self.caller.render(Graph(), values, dtypes, fingerprint_only)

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
            Graph(), upstream, wrt, outputs=outputs, fingerprint_only=fingerprint_only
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
        If the connection breaks, it waits up to `patience` seconds for a server and goes on.
        """
        server = self._server
        return Fit(
            self.caller,
            problem,
            steps=steps,
            checkpoint=None if checkpoint is None else Path(checkpoint),
            resume=resume,
            checkpoint_seconds=checkpoint_seconds,
            patience=lambda: patience if server is None else 0,  # No one restarts a private server.
        )


def connect(
    address: str | None = None,
    *,
    credentials: Credentials | None = None,
    timeout: float | None = None,
    numerics_version: int = 0,
) -> Renderer:
    """Connects to HOST:PORT or unix:PATH; by default $BITRASTER_ADDRESS, or else 127.0.0.1:50051.

    Calls take turns among the addresses that a name has, and one that breaks off is made again.
    `credentials` come from the environment by default. `timeout` bounds each attempt, in seconds.
    With `numerics_version`, a server that would give other bits refuses the calls.
    """
    transport = Transport(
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
    return Renderer(
        connect(
            server.address, credentials=Credentials(), numerics_version=numerics_version
        ).caller,
        server,
    )


def select(images: ops.Images, outputs: Sequence[str]) -> list[Value]:
    """The values that `outputs` name."""
    values: list[Value] = []
    for name in [outputs] if isinstance(outputs, str) else outputs:
        if name not in vars(images):
            raise InvalidArgumentError(
                f"there is no output {name!r}; choose from {', '.join(vars(images))}"
            )
        values += images.usage if name == "usage" else [getattr(images, name)]
    return values


def frame_of(
    images: ops.Images,
    outputs: Sequence[str],
    results: Results,
    graph: Graph,
    fetch: Callable[[Value], ArrayT],
) -> Frame[ArrayT]:
    own = Results(results.entries(select(images, outputs)), results.report)
    return Frame(
        images={
            name: fetch(getattr(images, name))
            for name in ops.IMAGE_NAMES
            if getattr(images, name) in own
        },
        usage=[fetch(value) for value in images.usage if value in own],
        stats=stats_of(results.report, graph).get(images.color.node, {}),
        fingerprint=own.fingerprint,
        report=results.report,
    )


def _tensors_of(mesh: Mesh) -> list[Data]:
    attributes = (
        Attribute.of(a).values for a in (mesh.attributes, mesh.uv, mesh.normals) if a is not None
    )
    own = [mesh.vertices, *attributes, *(Texture.of(texture).texels for texture in mesh.textures)]
    return unique([*own, *(leaf for data in own for leaf in float_leaves(data))])
