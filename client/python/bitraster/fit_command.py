"""`bitraster fit`."""

from __future__ import annotations

import argparse
import contextlib
import io
import signal
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from tqdm import tqdm

from bitraster.errors import InvalidArgumentError
from bitraster.fit import write_atomically
from bitraster.mesh_files import load_mesh, save_mesh
from bitraster.pictures import plot_losses, save_gif
from bitraster.posed_images import load_posed_images
from bitraster.renderer import Renderer
from bitraster.shape_fitting import ShapeFit, fit_to_images, fit_to_mesh
from bitraster.tensors import Array

_GIF_FRAMES = 50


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


@dataclass
class _History:
    """What the plot and the GIF show, by step. It is kept beside the checkpoint."""

    losses: dict[int, Array] = field(default_factory=dict)
    frames: dict[int, Array] = field(default_factory=dict)

    def save(self, path: Path) -> None:
        data = io.BytesIO()
        np.savez_compressed(
            data,
            loss_steps=list(self.losses),
            losses=list(self.losses.values()),
            frame_steps=list(self.frames),
            frames=list(self.frames.values()),
        )
        write_atomically(path, data.getvalue())

    @staticmethod
    def load(path: Path) -> _History:
        with np.load(path) as file:
            pairs = ((file["loss_steps"], file["losses"]), (file["frame_steps"], file["frames"]))
            return _History(
                *(dict(zip(steps.tolist(), rows, strict=True)) for steps, rows in pairs)
            )


@contextlib.contextmanager
def _deferred_interrupt() -> Iterator[threading.Event]:
    """The first Ctrl-C sets the event, and a second one interrupts as usual."""
    interrupted = threading.Event()

    def handle(*_: object) -> None:
        interrupted.set()
        signal.signal(signal.SIGINT, usual)

    usual = signal.signal(signal.SIGINT, handle)
    try:
        yield interrupted
    finally:
        signal.signal(signal.SIGINT, usual)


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


def run(renderer: Renderer, arguments: argparse.Namespace) -> None:
    folder = arguments.output or Path(f"{arguments.target.resolve().stem}-fit")
    checkpoint, history_file = folder / "checkpoint", folder / "history.npz"
    if arguments.resume and not checkpoint.exists():
        raise InvalidArgumentError(f"there is no {checkpoint} to resume from")
    shape = _set_up(renderer, arguments)
    folder.mkdir(parents=True, exist_ok=True)
    history = (
        _History.load(history_file) if arguments.resume and history_file.exists() else _History()
    )

    fit = renderer.optimize(
        shape.problem, steps=arguments.steps, checkpoint=checkpoint, resume=arguments.resume
    )
    # Most of the change comes early, so the frames do too.
    frame_steps = {round(fit.steps * (i / _GIF_FRAMES) ** 2) for i in range(_GIF_FRAMES + 1)}

    def take_frame() -> None:
        if fit.step in frame_steps:
            history.frames[fit.step] = fit.preview(shape.picture, dtype="uint8")[shape.picture][0]

    with _deferred_interrupt() as interrupted, fit:
        take_frame()
        try:
            with tqdm(total=fit.steps, initial=fit.step, unit="step") as bar:
                for step in fit:
                    history.losses[step.number] = np.array(list(step.losses.values()))
                    take_frame()
                    bar.set_postfix_str(f"loss {step.loss:.5f}", refresh=False)
                    bar.update()
                    if interrupted.is_set():
                        break
        finally:
            history.save(history_file)
        parameters = fit.parameters()

    save_mesh(folder / "mesh.ply", shape.mesh(parameters))
    plot_losses(list(shape.problem.losses), history.losses).save(folder / "loss.png")
    if history.frames:
        save_gif(folder / "fit.gif", [history.frames[step] for step in sorted(history.frames)])
    print(f"step {fit.step}, fingerprint {parameters.fingerprint}")
    print(f"wrote mesh.ply, loss.png and fit.gif in {folder}")
    if fit.step < fit.steps:
        print("Stopped early: add --resume to the same command to continue.")
        raise KeyboardInterrupt
