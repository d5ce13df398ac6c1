"""`bitraster fit`."""

from __future__ import annotations

import argparse
import contextlib
import math
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from tqdm import tqdm

from bitraster._cli import gaussian_results
from bitraster._cli.fit_arguments import add_arguments, fill_in_defaults
from bitraster._cli.fit_history import History
from bitraster._cli.fit_target import Shape, Target, mean_psnr, set_up, set_up_as_released
from bitraster._cli.stop_signals import StopSignals
from bitraster._fitting.flythrough import central_view
from bitraster._fitting.texture_fit import fit_texture
from bitraster._graph.calls import Caller
from bitraster._graph.values import shape_of
from bitraster._io.checkpoints import problem_of, step_of, write_checkpoint
from bitraster._io.files import remove_partial_files, replacing
from bitraster._io.gaussian_files import write_gaussians
from bitraster._io.save_mesh import save_mesh
from bitraster._io.writers.through_trimesh import write_plain_ply
from bitraster._transport.launch import (
    is_restart_of_own_fit,
    is_under_torchrun,
    place_in_job,
    start_rank,
)
from bitraster.errors import (
    BitrasterError,
    InvalidArgumentError,
    MeshFileError,
    RankError,
    UnavailableError,
)
from bitraster.fit import Fit
from bitraster.gaussian_fitting import GaussianFit
from bitraster.gaussians import GaussianModel
from bitraster.mesh import Mesh
from bitraster.photographs import Photographs
from bitraster.pictures import plot_losses, save_gif
from bitraster.renderer import Renderer
from bitraster.tensors import Array

__all__ = ["add_arguments", "run"]

_GIF_FRAMES = 50
_CHECKPOINT_SECONDS = 10
_FITTING_PER_SAVING = 10  # A checkpoint of many Gaussians is large, so it comes less often.
_PATIENCE_SECONDS = 120
_TEXTURE_STEPS = 200
_CHECKPOINT, _HISTORY = "checkpoint", "history.npz"
_MESH, _TEXTURED_MESH, _PLOT, _GIF = "mesh.ply", "mesh.glb", "loss.png", "fit.gif"
_SCENE, _FLIGHT = "scene.ply", "flythrough.gif"


def _is_leader() -> bool:
    """Under torchrun, rank 0 alone speaks and writes files."""
    return not is_under_torchrun() or place_in_job()[0] == 0


def _warn(message: str) -> None:
    if _is_leader():
        tqdm.write(f"bitraster: {message}", file=sys.stderr)


class _CommandFit(Fit):
    """A fit that makes no changes between steps, so that any checkpoint of it can be resumed."""

    _writes_checkpoints = False  # The folder does, together with the history.

    @property
    def is_caught_up(self) -> bool:
        """Whether the loop has been given every step that the server has taken."""
        return not self._ahead

    @property
    def last_checkpoint(self) -> bytes:
        """The newest checkpoint received. Reading it needs no server."""
        return self._session.last_checkpoint


class _Folder:
    """The output folder. A file that cannot be written is reported, and stops no other."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.failures: dict[str, str] = {}
        """The error of each file whose last write failed."""
        if not _is_leader():
            return
        path.mkdir(parents=True, exist_ok=True)
        for name in (_CHECKPOINT, _HISTORY, _MESH, _TEXTURED_MESH, _PLOT, _GIF, _SCENE, _FLIGHT):
            remove_partial_files(path / name)

    def save_progress(self, checkpoint: bytes, history: History) -> None:
        self._attempt(_CHECKPOINT, lambda path: write_checkpoint(path, checkpoint))
        self.save(_HISTORY, history.save)

    def save(self, name: str, write: Callable[[Path], object]) -> None:
        def write_whole(path: Path) -> None:
            with replacing(path) as partial:
                write(partial)

        self._attempt(name, write if (self.path / name).is_symlink() else write_whole)

    def _attempt(self, name: str, write: Callable[[Path], object]) -> None:
        with contextlib.suppress(OSError):  # It may have been removed. The write names any error.
            self.path.mkdir(exist_ok=True)
        try:
            write(self.path / name)
        except OSError as error:
            message = f"cannot write {self.path / name}: {error.strerror or error}"
            if self.failures.get(name) != message:
                _warn(message)
            self.failures[name] = message
        else:
            self.failures.pop(name, None)


def _frame(fit: Fit, shape: Shape) -> Array:
    return np.asarray(fit.preview(shape.picture, dtype="uint8")[shape.picture][0])


def _history_so_far(fit: Fit, shape: Shape, folder: _Folder, resume: bool) -> History:
    history, path = History(problem_of(fit.checkpoint())), folder.path / _HISTORY
    if resume and path.exists():
        try:
            history.load(
                path,
                step=fit.step,
                steps=fit.steps,
                terms=len(shape.problem.losses),
                frame_shape=_frame(fit, shape).shape,
            )
        except ValueError as error:
            _warn(f"ignoring {path}, so the plot and the GIF start at step {fit.step}: {error}")
    return history


def _take_steps(
    fit: _CommandFit, shape: Shape, history: History, folder: _Folder, stop: StopSignals
) -> None:
    """Runs to the last step, or to a stop signal.

    The server never runs past a frame, and the loop takes all its steps before it stops. So the
    history is complete up to any checkpoint that a draining server hands over.
    """
    total, saved_at, saving_seconds = fit.steps, time.monotonic(), 0.0
    # Most of the change comes early, so the frames do too.
    frame_steps = {round(total * (i / _GIF_FRAMES) ** 2) for i in range(_GIF_FRAMES + 1)}
    with tqdm(total=total, initial=fit.step, unit="step") as bar:
        for frame_step in sorted(step for step in frame_steps if step >= fit.step):
            if stop.requested:
                return
            fit.steps = frame_step
            for step in fit:
                history.losses[step.number] = np.array(list(step.losses.values()))
                bar.set_postfix_str(f"loss {step.loss:.5f}", refresh=False)
                bar.update()
                if not fit.is_caught_up:
                    continue
                if stop.requested and fit.step < frame_step:
                    return
                now = time.monotonic()
                if now - saved_at >= max(_CHECKPOINT_SECONDS, _FITTING_PER_SAVING * saving_seconds):
                    folder.save_progress(fit.checkpoint(), history)
                    saved_at = time.monotonic()
                    saving_seconds = saved_at - now if isinstance(shape, GaussianFit) else 0
            history.frames[fit.step] = _frame(fit, shape)


def _fit_and_save_progress(
    fit: _CommandFit, shape: Shape, history: History, folder: _Folder, stop: StopSignals
) -> None:
    """Runs the fit, and saves the newest available checkpoint however it ends."""
    try:
        _take_steps(fit, shape, history, folder, stop)
        fit.checkpoint()
    except BitrasterError as error:
        if not isinstance(error, UnavailableError):
            with contextlib.suppress(BitrasterError):
                fit.checkpoint()
        raise
    finally:
        stop.acknowledge()
        folder.save_progress(fit.last_checkpoint, history)


def _textured(
    renderer: Renderer,
    mesh: Mesh,
    photos: Photographs,
    background: Array | None,
    arguments: argparse.Namespace,
    stop: StopSignals,
) -> Mesh | None:
    """Fits the texture, unless a signal comes. It is short, so a resumed command starts it anew."""
    side = arguments.texture_size or min(max(2 * arguments.size, 256), 4096)
    steps = min(_TEXTURE_STEPS, max(arguments.steps, _TEXTURE_STEPS // 4))
    with tqdm(total=steps, unit="step", desc="texture") as bar:

        def after_step() -> None:
            bar.update()
            if stop.requested:
                raise KeyboardInterrupt

        try:
            return fit_texture(
                renderer, mesh, photos, background, side=side, steps=steps, after_step=after_step
            )
        except (KeyboardInterrupt, UnavailableError):
            if not stop.requested:
                raise
            return None
        except InvalidArgumentError as error:
            advice = "To try another texture, add --resume and a larger --texture-size"
            raise InvalidArgumentError(f"cannot texture the mesh: {error}. {advice}") from None


def _history_writers(shape: Shape, history: History) -> dict[str, Callable[[Path], object]]:
    frames = [history.frames[step] for step in sorted(history.frames)]
    writers: dict[str, Callable[[Path], object]] = {
        _PLOT: plot_losses(list(shape.problem.losses), history.losses).save
    }
    if frames:
        writers[_GIF] = lambda path: save_gif(path, frames)
    return writers


def _save_all(writers: dict[str, Callable[[Path], object]], folder: _Folder) -> None:
    for name, write in writers.items():
        folder.save(name, write)
    if written := [name for name in writers if name not in folder.failures]:
        print(f"wrote {_listed(written)} in {folder.path}")


def _listed(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _start(
    renderer: Renderer, target: Target, path: Path, arguments: argparse.Namespace, stop: StopSignals
) -> _CommandFit:
    rank = start_rank(arguments.device) if is_under_torchrun() else None
    try:
        return _CommandFit(
            Caller(rank.transport, renderer.caller.options) if rank else renderer.caller,
            target.shape.problem,
            steps=arguments.steps,
            checkpoint=path / _CHECKPOINT,
            resume=arguments.resume,
            checkpoint_seconds=math.inf,
            patience=lambda: 0 if stop.requested else _PATIENCE_SECONDS,
            rank=rank,
        )
    except InvalidArgumentError as error:
        if "checkpoint is mismatched" not in str(error):
            raise
        advice = "Repeat the options that the fit was started with"
        if arguments.gaussians:
            advice += ", --size and --steps among them"
        if target.ignore_options:
            advice += f". If release 0.1.0 started it, add {' '.join(target.ignore_options)}"
        raise InvalidArgumentError(f"{error}. {advice}") from None


def _set_up_and_start(
    renderer: Renderer, path: Path, arguments: argparse.Namespace, stop: StopSignals
) -> tuple[Target, _Folder, _CommandFit]:
    try:
        target = set_up(renderer, arguments, lambda message: _warn(f"warning: {message}"))
        return target, _Folder(path), _start(renderer, target, path, arguments, stop)
    except (InvalidArgumentError, MeshFileError):
        if (
            arguments.resume
            and not is_under_torchrun()
            and (old := set_up_as_released(renderer, arguments))
        ):
            with contextlib.suppress(InvalidArgumentError):
                started = old, _Folder(path), _start(renderer, old, path, arguments, stop)
                _warn(
                    f"warning: release 0.1.0 started this fit, and read {arguments.target} "
                    "differently. The fit goes on with that reading"
                )
                return started
        raise


def _show_gaussians(
    renderer: Renderer,
    model: GaussianModel,
    shape: GaussianFit,
    photos: Photographs,
    held_out: Photographs | None,
    folder: _Folder,
) -> None:
    model = gaussian_results.resident(model)
    frames = gaussian_results.flight(renderer, model, photos, shape)
    _save_all({_FLIGHT: lambda path: save_gif(path, frames)}, folder)
    print(f"{shape_of(model.means)[0]} Gaussians")
    if held_out is not None:
        psnr, ssim = gaussian_results.mean_scores(renderer, model, held_out, shape)
        print(f"PSNR of {len(held_out)} held-out views: {psnr:.2f} dB, and SSIM: {ssim:.3f}")


def _finish_mesh(
    renderer: Renderer,
    mesh: Mesh,
    background: Array | None,
    target: Target,
    folder: _Folder,
    arguments: argparse.Namespace,
    stop: StopSignals,
) -> bool:
    """Fits any texture, and scores the mesh. Returns False if a signal cut that short."""
    if arguments.tets and target.photos is not None:
        textured = _textured(renderer, mesh, target.photos, background, arguments, stop)
        if textured is None:
            return False
        mesh = textured
        _save_all({_TEXTURED_MESH: lambda path: save_mesh(path, mesh)}, folder)
    if target.held_out is not None:
        score = mean_psnr(renderer, mesh, target.held_out, background)
        print(f"PSNR of {len(target.held_out)} held-out views: {score:.2f} dB")
    return True


def _follow(fit: Fit, stop: StopSignals) -> int:
    """The whole part of a rank other than 0."""
    stop.defer()
    with fit:
        for _ in fit:
            if stop.requested:
                return stop.exit_status
    return 0


def _warn_of_idle_ranks(shape: Shape) -> None:
    ranks, batch = place_in_job()[1], shape.problem.batch
    if is_under_torchrun() and batch is not None and batch.size < ranks:
        _warn(
            f"warning: {ranks} ranks share a batch of {batch.size}: raise --batch-size to use all"
        )


def run(renderer: Renderer, arguments: argparse.Namespace, stop: StopSignals) -> int:
    """Runs the command, and returns its exit status."""
    fill_in_defaults(arguments)
    path = arguments.output or Path(f"{arguments.target.resolve().stem}-fit")
    if is_under_torchrun():  # A restart repeats the command, whether or not it had saved anything.
        arguments.resume = arguments.resume or is_restart_of_own_fit(path / _CHECKPOINT)
    elif arguments.resume and not (path / _CHECKPOINT).exists():
        raise InvalidArgumentError(f"there is no {path / _CHECKPOINT} to resume from")
    target, folder, started = _set_up_and_start(renderer, path, arguments, stop)
    shape = target.shape
    if not _is_leader():
        return _follow(started, stop)
    _warn_of_idle_ranks(shape)
    with started as fit:
        history = _history_so_far(fit, shape, folder, arguments.resume)
        stop.defer()
        try:
            _fit_and_save_progress(fit, shape, history, folder, stop)
            parameters = fit.parameters()
        except (KeyboardInterrupt, UnavailableError, RankError):
            if _CHECKPOINT not in folder.failures:
                step = step_of(fit.last_checkpoint)
                print(f"Stopped at step {step}: add --resume to the same command to continue.")
            elif stop.requested:
                return 1
            raise

    print(f"step {fit.step}, fingerprint {parameters.fingerprint}")
    is_finished = fit.step >= arguments.steps
    plots = _history_writers(shape, history)
    if isinstance(shape, GaussianFit):
        assert target.photos is not None
        model = shape.model(parameters)
        view = np.vstack([central_view(target.photos.camera), shape.background])
        _save_all({_SCENE: lambda path: write_gaussians(path, model, view), **plots}, folder)
        if is_finished:
            _show_gaussians(renderer, model, shape, target.photos, target.held_out, folder)
    else:
        mesh = shape.mesh(parameters)
        _save_all({_MESH: lambda path: write_plain_ply(path, mesh), **plots}, folder)
        background = None if shape.background is None else parameters[shape.background]
        is_finished = is_finished and _finish_mesh(
            renderer, mesh, background, target, folder, arguments, stop
        )
    if not is_finished and _CHECKPOINT not in folder.failures:
        print("Stopped early: add --resume to the same command to continue.")
    if folder.failures:
        _warn(f"could not write {_listed(list(folder.failures))} in {path}")
        return 1
    return 0 if is_finished else stop.exit_status
