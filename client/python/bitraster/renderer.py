"""The `Renderer`, and the three ways to get one: `connect`, `local` and `embedded`."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import TypeVar, overload

from numpy.typing import DTypeLike
from typing_extensions import Self, Unpack

from bitraster._graph.cache import graph_of
from bitraster._graph.calls import Caller, counts_of, stats_of
from bitraster._graph.scenes import Drawing, Scene, tensors_by_field, tensors_of
from bitraster._graph.values import Data, Node, Value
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
from bitraster._transport.channel import GrpcTransport
from bitraster._transport.embedding import EmbeddedTransport
from bitraster.camera import Camera
from bitraster.credentials import Credentials
from bitraster.errors import InvalidArgumentError, VersionError
from bitraster.fit import Fit
from bitraster.gaussians import GaussianModel, Gaussians
from bitraster.mesh import Mesh
from bitraster.ops import RenderOptions
from bitraster.problem import Problem
from bitraster.results import Frame, Gradients, Results, SceneGradients, Stats
from bitraster.server_process import LocalServer
from bitraster.spheres import Spheres
from bitraster.tensors import Array
from bitraster.tets import Tets
from bitraster.v1 import call_pb2, service_pb2
from bitraster.volume import Volume

ArrayT = TypeVar("ArrayT")
DEFAULT_ADDRESS = "127.0.0.1:50051"


class Renderer:
    """Renders scenes, computes gradients and runs fits, on a server or in this process.

    Get one from `connect`, `local` or `embedded`. It is thread-safe, and closes at the end of a
    `with` block. Any of its calls may raise a `BitrasterError` that names the cause.

    Attributes:
        caller: The connection and the options of its calls, for the package's own use.
    """

    def __init__(self, caller: Caller, server: LocalServer | None = None) -> None:
        self.caller = caller
        self._server = server
        self._options = caller.options.SerializeToString()  # For Dynamo, which reads no messages.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Closes the connection, and stops the server if `local` started it."""
        self.caller.transport.close()
        if self._server is not None:
            self._server.stop()

    def info(self) -> service_pb2.GetServerInfoResponse:
        """Asks the server what it is.

        Returns:
            A message with the server's `version`, `numerics_version`, `devices` and `operators`.
        """
        return self.caller.transport.server_info()

    def with_options(
        self,
        *,
        profile: bool = False,
        schedule_seed: int = 0,
        max_piece_views: int = 0,
        devices: int = 0,
    ) -> Renderer:
        """Makes a renderer whose calls have other settings, which change no result.

        The two renderers share one connection, so closing either closes both.

        Args:
            profile: Whether each report lists the time of every kernel. It slows calls a little.
            schedule_seed: Varies block sizes and the order of work, to test that results do not
                depend on them.
            max_piece_views: If it is not 0, each job is cut into pieces of at most this many views.
                Otherwise only a job that does not fit in the device's memory is cut.
            devices: How many of the server's devices each job uses, as far as it has them to spare.
                With 0, only a large job uses more than one.

        Returns:
            The new renderer. This one keeps its settings.
        """
        if min(max_piece_views, devices) < 0:
            raise InvalidArgumentError("max_piece_views and devices must not be negative")
        options = call_pb2.CallOptions(
            numerics_version=self.caller.options.numerics_version,
            profile=profile,
            schedule_seed=schedule_seed,
            max_piece_views=max_piece_views,
            devices=devices,
        )
        return Renderer(Caller(self.caller.transport, options), self._server)

    @overload
    def render(
        self,
        scene: Mesh,
        camera: Camera,
        *,
        outputs: Sequence[str] | None = None,
        dtype: DTypeLike = "float32",
        **options: Unpack[RenderOptions],
    ) -> Frame[Array]: ...

    @overload
    def render(
        self,
        scene: Spheres,
        camera: Camera,
        *,
        outputs: Sequence[str] | None = None,
        dtype: DTypeLike = "float32",
        **options: Unpack[SphereOptions],
    ) -> Frame[Array]: ...

    @overload
    def render(
        self,
        scene: Gaussians | GaussianModel,
        camera: Camera,
        *,
        outputs: Sequence[str] | None = None,
        dtype: DTypeLike = "float32",
        **options: Unpack[GaussianOptions],
    ) -> Frame[Array]: ...

    @overload
    def render(
        self,
        scene: Volume,
        camera: Camera,
        *,
        outputs: Sequence[str] | None = None,
        dtype: DTypeLike = "float32",
        **options: Unpack[VolumeOptions],
    ) -> Frame[Array]: ...

    @overload
    def render(
        self,
        scene: Tets,
        camera: Camera,
        *,
        outputs: Sequence[str] | None = None,
        dtype: DTypeLike = "float32",
        **options: Unpack[CommonOptions],
    ) -> Frame[Array]: ...

    @lists_options(SCENE_OPTION_DESCRIPTIONS)
    def render(
        self,
        scene: Scene,
        camera: Camera,
        *,
        outputs: Sequence[str] | None = None,
        dtype: DTypeLike = "float32",
        **options: Unpack[SceneOptions],
    ) -> Frame[Array]:
        """Renders a scene from each of a camera's views.

        Args:
            scene: A `Mesh`, `Gaussians`, `Spheres`, `Tets` or a `Volume`.
            camera: The B views, of H by W pixels each.
            outputs: The names of the images to compute, which `Frame` lists. By default they are
                "color", "alpha" and "depth", with "face_id" for a mesh and "normal" for tetrahedra.
            dtype: The type of `color` and `alpha`, which is "float32", "float16" or "uint8". With
                "uint8", values are clamped to [0, 1] and scaled to 255.
            **options: The options of this kind of scene, as `ops.render_mesh`,
                `gaussians.render`, `spheres.render`, `tets.render` or `volume.render` takes them.

        Returns:
            A frame that has each output as a NumPy array, such as `color` of shape `[B, H, W, C]`
            and `alpha` of shape `[B, H, W]`. The axis of views is there even if B is 1.

        Raises:
            TypeError: An option is unknown, or belongs to another kind of scene.
            InvalidArgumentError: An input has a wrong shape, a bad index, a NaN or an infinity.
            LimitError: One view does not fit in the device's memory, or the server is busy.

        Warns:
            BlankImageWarning: A view shows nothing.

        Example:
            >>> mesh = br.shapes.cube()
            >>> camera = br.Camera.orbit(mesh, views=2, height=16, width=24)
            >>> frame = renderer.render(mesh, camera, background=[0, 0, 1])
            >>> frame.color.shape
            (2, 16, 24, 3)
            >>> print(frame.color[0, 8, 12], frame.color[0, 0, 0])  # The grey cube, and a corner.
            [0.8 0.8 0.8] [0. 0. 1.]
        """
        check_options(scene, options, ["outputs", "dtype"])
        return self.render_batch([(scene, camera)], outputs=outputs, dtype=dtype, **options)[0]

    @lists_options(SCENE_OPTION_DESCRIPTIONS)
    def render_batch(
        self,
        items: Sequence[tuple[Scene, Camera]],
        *,
        outputs: Sequence[str] | None = None,
        dtype: DTypeLike = "float32",
        **options: Unpack[SceneOptions],
    ) -> list[Frame[Array]]:
        """Renders several scenes in one call, each with its own cameras and image size.

        Args:
            items: Pairs of a scene and its camera.
            outputs: The names of the images to compute for every scene, as in `render`.
            dtype: The type of `color` and `alpha`, as in `render`.
            **options: As in `render`. They apply to every scene, so each must accept them.

        Returns:
            A frame for each item, in order.

        Example:
            >>> cube, ball = br.shapes.cube(), br.shapes.sphere(1)
            >>> large, small = (br.Camera.orbit(cube, height=n, width=n) for n in (8, 4))
            >>> items = [(cube, large), (ball, small)]
            >>> [frame.alpha.shape for frame in renderer.render_batch(items)]
            [(1, 8, 8), (1, 4, 4)]
        """
        for scene, _ in items:
            check_options(scene, options)
        drawings = [Drawing(scene, camera, outputs, options) for scene, camera in items]
        values = [value for drawing in drawings for value in drawing.values]
        dtypes = {value: dtype for drawing in drawings for value in (drawing.color, drawing.alpha)}
        graph = graph_of(values)
        results = self.caller.render(graph, values, dtypes)
        stats = stats_of(counts_of(results.report), graph.operators)
        return [
            frame_of(drawing, stats, results.__getitem__, lambda: results) for drawing in drawings
        ]

    @overload
    def backward(
        self,
        scene: Mesh,
        camera: Camera,
        *,
        color: Data | None = None,
        alpha: Data | None = None,
        depth: Data | None = None,
        barycentrics: Data | None = None,
        normal: Data | None = None,
        position: Data | None = None,
        wrt: Sequence[Data] | None = None,
        **options: Unpack[RenderOptions],
    ) -> SceneGradients: ...

    @overload
    def backward(
        self,
        scene: Spheres,
        camera: Camera,
        *,
        color: Data | None = None,
        alpha: Data | None = None,
        depth: Data | None = None,
        wrt: Sequence[Data] | None = None,
        **options: Unpack[SphereOptions],
    ) -> SceneGradients: ...

    @overload
    def backward(
        self,
        scene: Gaussians | GaussianModel,
        camera: Camera,
        *,
        color: Data | None = None,
        alpha: Data | None = None,
        depth: Data | None = None,
        wrt: Sequence[Data] | None = None,
        **options: Unpack[GaussianOptions],
    ) -> SceneGradients: ...

    @overload
    def backward(
        self,
        scene: Volume,
        camera: Camera,
        *,
        color: Data | None = None,
        alpha: Data | None = None,
        depth: Data | None = None,
        wrt: Sequence[Data] | None = None,
        **options: Unpack[VolumeOptions],
    ) -> SceneGradients: ...

    @overload
    def backward(
        self,
        scene: Tets,
        camera: Camera,
        *,
        color: Data | None = None,
        alpha: Data | None = None,
        depth: Data | None = None,
        normal: Data | None = None,
        wrt: Sequence[Data] | None = None,
        **options: Unpack[CommonOptions],
    ) -> SceneGradients: ...

    @lists_options(SCENE_OPTION_DESCRIPTIONS)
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
        **options: Unpack[SceneOptions],
    ) -> SceneGradients:
        """Turns a loss's gradients with respect to the images into gradients of the scene.

        The server keeps nothing from `render`, so give the same scene, camera and options again.
        Give the gradient of at least one image, in that image's shape. It is the loss's gradient
        and not the image itself, so for a sum of squares it is `2 * (frame.color - target)`.

        Args:
            scene: A `Mesh`, `Gaussians`, `Spheres`, `Tets` or a `Volume`.
            camera: The B views, of H by W pixels each.
            color: The `[B, H, W, C]` gradient with respect to the colour.
            alpha: The `[B, H, W]` gradient with respect to the coverage.
            depth: The `[B, H, W]` gradient with respect to the depth.
            barycentrics: The `[B, H, W, 3]` gradient with respect to a mesh's barycentrics.
            normal: The `[B, H, W, 3]` gradient with respect to the normals of a mesh or of
                tetrahedra.
            position: The `[B, H, W, 3]` gradient with respect to a mesh's world positions.
            wrt: The tensors to differentiate, such as `[mesh.vertices, camera.pose]`. Pass the very
                objects, not copies. By default they are those of the scene's float tensors that
                have a gradient, and the arrays that any lazy ones are computed from.
            **options: As in `render`.

        Returns:
            The gradients, each in its tensor's shape. Look them up by field, as in
            `gradients.vertices`, or by tensor, as in `gradients[camera.pose]`.

        Raises:
            TypeError: An option is unknown, or belongs to another kind of scene.
            InvalidArgumentError: An input is wrong, no image's gradient is given, or a tensor in
                `wrt` has no gradient.

        Example:
            >>> mesh = br.shapes.cube()
            >>> camera = br.Camera.orbit(mesh, height=16, width=16)
            >>> gradients = renderer.backward(mesh, camera, alpha=np.ones((1, 16, 16)))
            >>> gradients.vertices.shape
            (8, 3)
            >>> print((gradients.vertices * mesh.vertices).sum() > 0)  # A larger cube covers more.
            True
        """
        upstream = {
            "color": color,
            "alpha": alpha,
            "depth": depth,
            "barycentrics": barycentrics,
            "normal": normal,
            "position": position,
        }
        check_options(scene, options, [*upstream, "wrt"])
        given = {name: gradient for name, gradient in upstream.items() if gradient is not None}
        return self.backward_batch([(scene, camera, given)], wrt=wrt, **options)[0]

    @lists_options(SCENE_OPTION_DESCRIPTIONS)
    def backward_batch(
        self,
        items: Sequence[tuple[Scene, Camera, Mapping[str, Data]]],
        *,
        wrt: Sequence[Data] | None = None,
        **options: Unpack[SceneOptions],
    ) -> list[SceneGradients]:
        """Runs `backward` for several scenes in one call.

        Args:
            items: Triples of a scene, its camera, and its images' gradients by name, such as
                `{"color": gradient}`.
            wrt: The tensors to differentiate, as in `backward`. By default, each scene's own.
            **options: As in `render`. They apply to every scene, so each must accept them.

        Returns:
            The gradients for each item, in order. A tensor that several items share has the sum of
            their gradients in each of them.
        """
        upstream: dict[Value, Data | None] = {}
        for scene, camera, gradients in items:
            check_options(scene, options)
            if not gradients:
                raise InvalidArgumentError(
                    "give the gradient of at least one image, such as color="
                )
            values = Drawing(scene, camera, list(gradients), options).values
            upstream.update(zip(values, gradients.values(), strict=True))
        wanted = [tensors_of(scene) if wrt is None else wrt for scene, _, _ in items]
        found = self.caller.backward(
            graph_of(upstream, () if wrt is None else wrt),
            upstream,
            [tensor for tensors in wanted for tensor in tensors],
            skip_missing=wrt is None,
        )
        return [
            SceneGradients(found.entries(tensors), found.outputs, tensors_by_field(scene))
            for (scene, _, _), tensors in zip(items, wanted, strict=True)
        ]

    def evaluate(
        self,
        *values: Value,
        dtypes: Mapping[Value, DTypeLike] | None = None,
        fingerprint_only: Collection[Value] = (),
    ) -> Results:
        """Computes lazy values, such as those from `bitraster.ops`, in one call.

        Work that the values share is done once, so ask for them together.

        Args:
            *values: The values to compute.
            dtypes: For any of the float values, "float16" or "uint8" in place of float32.
            fingerprint_only: Those of `values` whose fingerprint you want without their data.

        Returns:
            The NumPy arrays, which you look up as `results[value]`.

        Example:
            >>> unit = br.ops.normalize([[3, 0, 4]])
            >>> print(renderer.evaluate(unit)[unit])
            [[0.6 0.  0.8]]
        """
        return self.caller.render(graph_of(values), values, dtypes, fingerprint_only)

    def gradients(
        self,
        upstream: Mapping[Value, Data | None],
        wrt: Sequence[Data],
        *,
        outputs: Sequence[Value] = (),
        fingerprint_only: Collection[Data] = (),
    ) -> Gradients:
        """Differentiates lazy values with respect to the tensors that they are computed from.

        Args:
            upstream: For each value, the loss's gradient with respect to it, in its shape. None
                stands for ones, which suits a loss's `total`.
            wrt: The arrays or lazy values to differentiate. Pass the very objects, not copies.
            outputs: Values to compute in the same call, which go in the result's `outputs`.
            fingerprint_only: Those of `wrt` and `outputs` whose fingerprint you want without their
                data.

        Returns:
            The gradients, each in its tensor's shape, which you look up as `gradients[tensor]`.

        Raises:
            InvalidArgumentError: An input is wrong, or a tensor in `wrt` has no gradient.

        Example:
            >>> x = np.array([[1.0, 3.0]])
            >>> loss = br.losses.l2(x, [[0, 0]]).total
            >>> gradients = renderer.gradients({loss: None}, [x], outputs=[loss])
            >>> print(gradients.outputs[loss], gradients[x])
            5.0 [[1. 3.]]
        """
        if not hasattr(upstream, "items"):
            raise InvalidArgumentError("upstream must be a dictionary, such as {loss.total: None}")
        return self.caller.backward(
            graph_of([*outputs, *upstream], wrt),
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
        """Checks that a computation gives the same bits on every run.

        The server repeats it with varied launch shapes, and compares every intermediate tensor.

        Args:
            *outputs: The values to compute, as in `evaluate`.
            upstream: With `wrt`, it checks gradients too. Both are as in `gradients`.
            wrt: The tensors to differentiate.
            runs: How many runs to compare, at most 1000.
            against_cpu: Whether to add a run on the server's CPU.

        Returns:
            A message with the number of `runs` made and the first run's fingerprints. If runs
            disagreed, its `difference` names the first tensor and element that did.

        Example:
            >>> mesh = br.shapes.cube()
            >>> images = br.ops.render_mesh(mesh, br.Camera.orbit(mesh, height=8, width=8))
            >>> result = renderer.check(upstream={images.alpha: None}, wrt=[mesh.vertices], runs=3)
            >>> result.runs, result.HasField("difference")
            (3, False)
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
        """Starts a fit on the server. It takes no step until you iterate over it.

        If the connection breaks, the fit continues from its last checkpoint with the same bits.

        Args:
            problem: What to minimise, and over which arrays.
            steps: The step at which iteration ends. Steps before a resumed checkpoint count too.
            checkpoint: A file to write each checkpoint to, atomically. By default there is none.
            resume: True continues from that file if it exists. It may also be the bytes of a
                checkpoint, from `Fit.checkpoint`.
            checkpoint_seconds: The time between checkpoints.
            patience: How many seconds a fit that has started waits for a server that is gone or
                busy.

        Returns:
            The fit. Use it in a `with` block, which frees its memory on the server.

        Raises:
            InvalidArgumentError: The problem is wrong, the checkpoint is damaged or belongs to
                another problem, or its file exists and `resume` is False.

        Example:
            >>> x = np.zeros((1, 2))
            >>> problem = br.Problem({"error": br.losses.l2(x, [[2, 4]])}, [br.Sgd(x, 0.5)])
            >>> with renderer.optimize(problem, steps=3) as fit:
            ...     print([step.loss for step in fit], fit.parameters()[x])
            [10.0, 2.5, 0.625] [[1.75 3.5 ]]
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
    """Connects to a running server, or to several replicas of one.

    Calls take turns among the addresses that a name has, and the name is looked up again every 5
    seconds. A call that breaks off is made again, unless two servers have died while running it.

    Args:
        address: "HOST:PORT" or "unix:PATH". By default it is `$BITRASTER_ADDRESS`, or else
            127.0.0.1:50051.
        credentials: A token and TLS settings. By default, `Credentials.from_environment()`.
        timeout: The longest that one attempt at a call may take, in seconds. By default there is no
            limit. It does not apply to fits.
        numerics_version: If it is not 0, a server with another numerics version, which could give
            other bits, refuses each call with a `VersionError`.

    Returns:
        A renderer whose calls go to that address.

    Raises:
        UnavailableError: No server answers.
        AuthenticationError: The server does not accept the token.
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
    """Starts a private server in a child process, and connects to it.

    The server stops when the renderer closes, and never outlives this process.

    Args:
        device: "cpu", "cuda:N", or "auto" for a GPU if there is one. If the GPU or its driver is
            too old, "auto" warns and takes the CPU.
        flags: More flags for `bitraster-server`, such as `["--threads=4"]`.
        numerics_version: As in `connect`.

    Returns:
        A renderer whose calls go to the new server.

    Raises:
        UnavailableError: The server's program cannot be found, or does not start.

    Example:
        >>> with br.local("cpu") as own:
        ...     print(own.info().devices[0].id)
        cpu
    """
    server = LocalServer(device, flags)
    transport = GrpcTransport(server.address, None, Credentials(), may_return=False)
    _warn_of_fallback(transport.server_info())
    options = call_pb2.CallOptions(numerics_version=numerics_version)
    return Renderer(Caller(transport, options), server)


def embedded(device: str = "auto", *, numerics_version: int = 0) -> Renderer:
    """Runs the server's engine within this process, with no gRPC in between.

    With it, `bitraster.torch` reads tensors on their own device and on the current stream, with no
    copy. It needs the platform wheel or a build from source.

    Args:
        device: "cpu", "cuda:N", or "auto", as in `local`. `bitraster.torch` uses its tensors'
            device instead.
        numerics_version: If it is not 0, the engine must have this numerics version.

    Returns:
        A renderer that gives the same bits as a server.

    Raises:
        UnavailableError: The engine is not installed.
        VersionError: The engine has another numerics version.
    """
    renderer = Renderer(
        Caller(EmbeddedTransport(device), call_pb2.CallOptions(numerics_version=numerics_version))
    )
    info = renderer.info()
    _warn_of_fallback(info)
    if numerics_version not in (0, actual := info.numerics_version):
        raise VersionError(
            f"numerics version {numerics_version} is pinned, and the engine has {actual}"
        )
    return renderer


def _warn_of_fallback(info: service_pb2.GetServerInfoResponse) -> None:
    if reason := info.devices[0].fallback_reason:
        message = f"using the CPU, which gives the same bits but is slower, since {reason}"
        warnings.warn(message, RuntimeWarning, stacklevel=3)


def frame_of(
    drawing: Drawing,
    stats: Mapping[Node, Stats] | Callable[[], Mapping[Node, Stats]],
    fetch: Callable[[Value], ArrayT],
    read_results: Callable[[], Results],
) -> Frame[ArrayT]:
    """Collects one scene's images from a call that may have rendered several scenes.

    `stats` is a function if reading them means waiting for a device.
    """

    def own_stats() -> Stats:
        return (stats() if callable(stats) else stats).get(drawing.color.node, {})

    def own_results() -> Results:
        results = read_results()
        return Results(results.entries(drawing.values), results.report)

    return Frame(
        {name: fetch(value) for name, value in drawing.images.items()},
        [fetch(value) for value in drawing.usage],
        own_stats,
        own_results,
    )
