"""The `bitraster` command."""

from __future__ import annotations

import argparse
import os
import sys
import warnings
from collections.abc import Sequence

import bitraster as br
from bitraster._cli import check_command, fit_command, render_command
from bitraster._cli.stop_signals import StopSignals, shielding_children_from_hangup
from bitraster._cli.terminal import tolerating_lost_terminal
from bitraster._transport.launch import is_under_torchrun
from bitraster.errors import RankError


def _open(arguments: argparse.Namespace) -> br.Renderer:
    return br.connect(arguments.server) if arguments.server else br.local(arguments.device)


def _info(arguments: argparse.Namespace) -> None:
    with _open(arguments) as renderer:
        info = renderer.info()
    print(f"version {info.version}, numerics version {info.numerics_version}")
    for device in info.devices:
        print(f"device {device.id} ({device.name}), {device.memory_limit_bytes >> 20} MiB")
        if device.fallback_reason:
            print(f"it is not a GPU, since {device.fallback_reason}")
    print(f"GPU architectures built: {info.architectures}")
    print(f"operators: {', '.join(info.operators)}")


def _render(arguments: argparse.Namespace) -> None:
    scene, environment = render_command.load(arguments)
    with _open(arguments) as renderer:
        render_command.run(renderer, scene, environment, arguments)


def _check(arguments: argparse.Namespace) -> None:
    with _open(arguments) as renderer:
        check_command.run(renderer, arguments)


def _open_for_fit(arguments: argparse.Namespace) -> br.Renderer:
    if not is_under_torchrun():
        return _open(arguments)
    if arguments.server:
        raise br.InvalidArgumentError(
            "under torchrun each rank renders by itself: leave out --server and BITRASTER_ADDRESS"
        )
    from bitraster._transport.ranks import choose_device  # It imports PyTorch.

    return br.embedded(choose_device(arguments.device))


def _fit(arguments: argparse.Namespace) -> int:
    with StopSignals() as stop, tolerating_lost_terminal():
        try:
            with shielding_children_from_hangup():  # A private server would die with the fit in it.
                renderer = _open_for_fit(arguments)
            with renderer:
                return fit_command.run(renderer, arguments, stop)
        except (KeyboardInterrupt, br.UnavailableError, RankError):
            # The signal may reach the server, or the other ranks, too.
            if not stop.requested:
                raise
            return stop.exit_status


def _parser() -> argparse.ArgumentParser:
    common = argparse.ArgumentParser(add_help=False)
    common.add_argument(
        "--server",
        default=os.environ.get("BITRASTER_ADDRESS"),
        help="HOST:PORT or unix:PATH (default: $BITRASTER_ADDRESS, or else a private server)",
    )
    common.add_argument("--device", default="auto", help="of a private server: auto, cpu or cuda:N")

    parser = argparse.ArgumentParser(
        prog="bitraster", description="A reproducible differentiable renderer."
    )
    commands = parser.add_subparsers(required=True, metavar="command")
    commands.add_parser("info", parents=[common], help="describe the server").set_defaults(
        run=_info
    )

    render = commands.add_parser(
        "render", parents=[common], help="draw a mesh file, lit and framed, or Gaussians"
    )
    render_command.add_arguments(render)
    render.set_defaults(run=_render)

    fit = commands.add_parser(
        "fit", parents=[common], help="fit a mesh or Gaussians to images, or a mesh to a mesh"
    )
    fit_command.add_arguments(fit)
    fit.set_defaults(run=_fit)

    check = commands.add_parser(
        "check", parents=[common], help="repeat a request, and compare every tensor"
    )
    check_command.add_arguments(check)
    check.set_defaults(run=_check)
    return parser


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    print(f"bitraster: warning: {message}", file=sys.stderr)


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            return arguments.run(arguments) or 0
    except (br.BitrasterError, OSError, ValueError) as error:
        print(f"bitraster: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
