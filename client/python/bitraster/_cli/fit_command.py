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

from bitraster._cli.fit_history import History
from bitraster._cli.stop_signals import StopSignals
from bitraster._io.checkpoints import checkpoint_to_resume, problem_of, step_of, write_checkpoint
from bitraster._io.files import remove_partial_files, replacing
from bitraster._io.mesh_files import load_mesh
from bitraster._io.posed_images import load_posed_images
from bitraster._io.save_mesh import save_mesh
from bitraster.errors import BitrasterError, InvalidArgumentError, UnavailableError
from bitraster.fit import Fit
from bitraster.pictures import plot_losses, save_gif
from bitraster.renderer import Renderer
from bitraster.results import Results
from bitraster.shape_fitting import ShapeFit, fit_to_images, fit_to_mesh
from bitraster.tensors import Array

_GIF_FRAMES = 50
_CHECKPOINT_SECONDS = 10
_PATIENCE_SECONDS = 120
_CHECKPOINT, _HISTORY = "checkpoint", "history.npz"
_MESH, _PLOT, _GIF = "mesh.ply", "loss.png", "fit.gif"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("target", type=Path, help="a mesh file, or a folder with a transforms.json")
    parser.add_argument(
        "-o", "--output", type=Path, help="a folder (default: the target's name and -fit)"
    )
    parser.add_argument("--steps", type=_positive, default=1000, help="default: 1000")
    parser.add_argument(
        "--size", type=_positive, default=256, help="of the images, in pixels (default: 256)"
    )
    parser.add_argument(
        "--views", type=_positive, default=24, help="of a target mesh (default: 24)"
    )
    parser.add_argument(
        "--subdivisions",
        type=int,
        choices=range(9),
        default=5,
        metavar="N",
        help="gives 20 * 4^N faces (default: 5)",
    )
    parser.add_argument(
        "--resume",
        action="store_true",
        help="continue from the checkpoint; repeat the other options",
    )


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text} is not a positive whole number")
    return int(text)


def _set_up(renderer: Renderer, arguments: argparse.Namespace) -> ShapeFit:
    target, common = (
        arguments.target,
        {"steps": arguments.steps, "subdivisions": arguments.subdivisions},
    )
    if target.is_dir() or target.suffix.lower() == ".json":
        return fit_to_images(load_posed_images(target, arguments.size), **common)
    return fit_to_mesh(
        renderer, load_mesh(target), views=arguments.views, side=arguments.size, **common
    )


def _warn(message: str) -> None:
    tqdm.write(f"bitraster: {message}", file=sys.stderr)


class _CommandFit(Fit):
    """A fit that makes no changes between steps, so that any checkpoint of it can be resumed."""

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
        path.mkdir(parents=True, exist_ok=True)
        for name in (_CHECKPOINT, _HISTORY, _MESH, _PLOT, _GIF):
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


def _frame(fit: Fit, shape: ShapeFit) -> Array:
    return np.asarray(fit.preview(shape.picture, dtype="uint8")[shape.picture][0])


def _history_so_far(fit: Fit, shape: ShapeFit, folder: _Folder, resume: bool) -> History:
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
    fit: _CommandFit, shape: ShapeFit, history: History, folder: _Folder, stop: StopSignals
) -> None:
    """Runs to the last step, or to a stop signal.

    The server never runs past a frame, and the loop takes all its steps before it stops. So the
    history is complete up to any checkpoint that a draining server hands over.
    """
    total, saved_at = fit.steps, time.monotonic()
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
                if time.monotonic() - saved_at >= _CHECKPOINT_SECONDS:
                    folder.save_progress(fit.checkpoint(), history)
                    saved_at = time.monotonic()
            history.frames[fit.step] = _frame(fit, shape)


def _fit_and_save_progress(
    fit: _CommandFit, shape: ShapeFit, history: History, folder: _Folder, stop: StopSignals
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


def _save_results(shape: ShapeFit, parameters: Results, history: History, folder: _Folder) -> None:
    frames = [history.frames[step] for step in sorted(history.frames)]
    writers: dict[str, Callable[[Path], object]] = {
        _MESH: lambda path: save_mesh(path, shape.mesh(parameters)),
        _PLOT: plot_losses(list(shape.problem.losses), history.losses).save,
    }
    if frames:
        writers[_GIF] = lambda path: save_gif(path, frames)
    for name, write in writers.items():
        folder.save(name, write)
    if written := [name for name in writers if name not in folder.failures]:
        print(f"wrote {_listed(written)} in {folder.path}")


def _listed(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def run(renderer: Renderer, arguments: argparse.Namespace, stop: StopSignals) -> int:
    """Runs the command, and returns its exit status."""
    path = arguments.output or Path(f"{arguments.target.resolve().stem}-fit")
    if arguments.resume and not (path / _CHECKPOINT).exists():
        raise InvalidArgumentError(f"there is no {path / _CHECKPOINT} to resume from")
    shape = _set_up(renderer, arguments)
    folder = _Folder(path)
    fit = _CommandFit(
        renderer.caller,
        shape.problem,
        steps=arguments.steps,
        checkpoint=None,  # The folder writes it, together with the history.
        resume=checkpoint_to_resume(path / _CHECKPOINT, arguments.resume) or False,
        checkpoint_seconds=math.inf,
        patience=lambda: 0 if stop.requested else _PATIENCE_SECONDS,
    )
    with fit:
        history = _history_so_far(fit, shape, folder, arguments.resume)
        stop.defer()
        try:
            _fit_and_save_progress(fit, shape, history, folder, stop)
            parameters = fit.parameters()
        except (KeyboardInterrupt, UnavailableError):
            if _CHECKPOINT not in folder.failures:
                step = step_of(fit.last_checkpoint)
                print(f"Stopped at step {step}: add --resume to the same command to continue.")
            elif stop.requested:
                return 1
            raise

    print(f"step {fit.step}, fingerprint {parameters.fingerprint}")
    _save_results(shape, parameters, history, folder)
    is_finished = fit.step >= arguments.steps
    if not is_finished and _CHECKPOINT not in folder.failures:
        print("Stopped early: add --resume to the same command to continue.")
    if folder.failures:
        _warn(f"could not write {_listed(list(folder.failures))} in {path}")
        return 1
    return 0 if is_finished else stop.exit_status
