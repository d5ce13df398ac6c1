"""`bitraster render`: draws a mesh file, lit and framed."""

from __future__ import annotations

import argparse
import sys
import warnings
from pathlib import Path

import numpy as np
from PIL import Image

import bitraster as br
from bitraster.pictures import photograph, save_gif
from bitraster.tensors import to_numpy

_TURNTABLE_VIEWS = 48
_FAR = 100
"""How many times its own size a mesh may lie from the origin before it is moved there."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("mesh", type=Path, help="OBJ, PLY, GLB, glTF, STL or OFF")
    parser.add_argument("-o", "--output", type=Path, help="default: the mesh's name, as PNG or GIF")
    parser.add_argument("--size", type=int, default=512, help="in pixels (default: 512)")
    parser.add_argument("--turntable", action="store_true", help="write a GIF of one full turn")


def load(path: Path) -> br.Mesh:
    """Loads a mesh, and prints each warning about it as one line."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", br.FileWarning)
        mesh = br.load_mesh(path)
        vertices = to_numpy(mesh.vertices)
        if np.abs(vertices).max() > _FAR * float(np.ptp(vertices, axis=0).max()):
            caught.clear()
            mesh = br.load_mesh(path, recenter=True)
    for warning in caught:
        print("bitraster: warning:", *str(warning.message).splitlines(), file=sys.stderr)
    return mesh


def run(renderer: br.Renderer, mesh: br.Mesh, arguments: argparse.Namespace) -> None:
    output = arguments.output or Path(
        arguments.mesh.stem + (".gif" if arguments.turntable else ".png")
    )
    turntable = arguments.turntable or output.suffix.lower() == ".gif"
    views = _TURNTABLE_VIEWS if turntable else 1
    camera = br.Camera.orbit(mesh, views=views, height=arguments.size, width=arguments.size)
    frames = photograph(renderer, mesh, camera)
    if turntable:
        save_gif(output, list(frames))
    else:
        Image.fromarray(frames[0]).save(output)
    print(f"wrote {output}")
