"""`bitraster check`."""

from __future__ import annotations

import argparse
from pathlib import Path

import numpy as np
from google.protobuf import json_format

from bitraster import ops, shapes
from bitraster._graph.graph import Graph
from bitraster._io.mesh_files import load_mesh
from bitraster.camera import Camera
from bitraster.errors import BitrasterError, InvalidArgumentError
from bitraster.pictures import studio_lighting
from bitraster.renderer import Renderer
from bitraster.v1 import service_pb2

_VIEWS, _SIDE = 4, 256


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file",
        type=Path,
        nargs="?",
        help="a RenderRequest or BackwardRequest as .json, or a mesh (default: a generated one)",
    )
    parser.add_argument("--runs", type=int, default=10, help="default: 10")
    parser.add_argument("--against-cpu", action="store_true", help="add a run on the server's CPU")


def _check_request(
    renderer: Renderer, file: Path, runs: int, against_cpu: bool
) -> service_pb2.CheckDeterminismResponse:
    request = service_pb2.CheckDeterminismRequest(runs=runs, against_cpu=against_cpu)
    text = file.read_text(encoding="utf-8-sig")
    try:
        json_format.Parse(text, request.backward)
        if not request.backward.upstream:
            json_format.Parse(text, request.render)
    except json_format.ParseError as error:
        raise InvalidArgumentError(f"{file}: {error}") from None
    return renderer.caller.transport.check(request, Graph())


def _check_mesh(
    renderer: Renderer, file: Path | None, runs: int, against_cpu: bool
) -> service_pb2.CheckDeterminismResponse:
    mesh = load_mesh(file) if file else shapes.blob()
    camera = Camera.orbit(mesh, views=_VIEWS, height=_SIDE, width=_SIDE)
    color = ops.render_mesh(mesh, camera, lighting=studio_lighting(renderer, camera)).color
    d_color = np.random.default_rng(0).random((_VIEWS, _SIDE, _SIDE, 3), np.float32) - 0.5
    return renderer.check(
        color, upstream={color: d_color}, wrt=[mesh.vertices], runs=runs, against_cpu=against_cpu
    )


def run(renderer: Renderer, arguments: argparse.Namespace) -> None:
    is_request = arguments.file is not None and arguments.file.suffix.lower() == ".json"
    check = _check_request if is_request else _check_mesh
    result = check(renderer, arguments.file, arguments.runs, arguments.against_cpu)
    if result.HasField("difference"):
        found = result.difference
        tensor = f"the gradient of {found.tensor!r}" if found.is_gradient else repr(found.tensor)
        raise BitrasterError(
            f"run {result.runs}, on {found.device}, "
            f"differs first in operator {found.operator_index}: "
            f"{tensor} at {list(found.element)} is {found.actual!r}, not {found.expected!r} "
            f"({found.ulps} ULPs; {found.element_count} elements differ)"
        )
    print(f"{result.runs} runs agree: {result.output_fingerprint} {result.gradient_fingerprint}")
