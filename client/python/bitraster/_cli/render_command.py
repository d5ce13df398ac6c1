"""`bitraster render`: draws a mesh file, lit and framed, or a file of Gaussians."""

from __future__ import annotations

import argparse
import sys
import warnings
from pathlib import Path

import numpy as np
from PIL import Image

import bitraster as br
from bitraster._cli import render_gaussians
from bitraster._io.gaussian_files import holds_gaussians
from bitraster.pictures import photograph, save_gif
from bitraster.tensors import to_numpy

_TURNTABLE_VIEWS = 48
_FAR = 100
"""How many times its own size a mesh may lie from the origin before it is moved there."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "mesh", type=Path, help="OBJ, PLY, GLB, glTF, STL or OFF, or a PLY of splats"
    )
    parser.add_argument("-o", "--output", type=Path, help="default: the mesh's name, as PNG or GIF")
    parser.add_argument("--size", type=int, default=512, help="in pixels (default: 512)")
    parser.add_argument("--turntable", action="store_true", help="write a GIF of one full turn")
    parser.add_argument(
        "--environment",
        help="an .hdr or .exr panorama that lights the materials, or 'studio', which is the "
        "default for a glTF file with materials",
    )
    parser.add_argument(
        "--azimuth",
        type=float,
        help="of the camera, in degrees (default: 30, or a recorded view's 0)",
    )
    parser.add_argument(
        "--elevation",
        type=float,
        help="of the camera, in degrees (default: 20, or a recorded view's)",
    )
    parser.add_argument(
        "--up",
        choices=render_gaussians.UP_AXES,
        help="of Gaussians (default: as `bitraster fit` recorded it, or else minus-y)",
    )
    parser.add_argument(
        "--zoom", type=float, help="moves the camera so many times closer to Gaussians (default: 1)"
    )


def load(arguments: argparse.Namespace) -> tuple[br.Mesh | br.GaussianModel, br.Environment | None]:
    """Loads the scene, and any environment other than the studio."""
    path, named = arguments.mesh, arguments.environment
    if holds_gaussians(path):
        if named is not None:
            raise br.InvalidArgumentError("--environment lights meshes, and not Gaussians")
        if arguments.zoom is not None and not 0 < arguments.zoom < np.inf:
            raise br.InvalidArgumentError("--zoom must be positive")
        return br.load_gaussians(path), None
    if path.suffix.lower() in (".splat", ".spz", ".sog", ".ksplat"):
        raise br.InvalidArgumentError(f"{path}: splats are read only from PLY files")
    if path.exists() and (arguments.up or arguments.zoom is not None):
        raise br.InvalidArgumentError(f"--up and --zoom are for Gaussians, and {path} holds none")
    environment = None
    if named not in (None, "studio"):
        environment = br.Environment(br.load_environment(named), multiple_scattering=True)
    mesh, messages = _load_mesh(
        path, pbr=named is not None or path.suffix.lower() in (".glb", ".gltf")
    )
    if named is None and mesh.materials and not (mesh.asset and mesh.asset.materials):
        mesh, messages = _load_mesh(path, pbr=False)
    for message in messages:
        message = message.replace("without pbr=True", "without --environment")
        print("bitraster: warning:", *message.splitlines(), file=sys.stderr)
    return mesh, environment


def _load_mesh(path: Path, pbr: bool) -> tuple[br.Mesh, list[str]]:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", br.FileWarning)
        mesh = br.load_mesh(path, pbr=pbr)
        vertices = to_numpy(mesh.vertices)
        if np.abs(vertices).max() > _FAR * float(np.ptp(vertices, axis=0).max()):
            caught.clear()
            mesh = br.load_mesh(path, recenter=True, pbr=pbr)
    return mesh, [str(warning.message) for warning in caught]


def run(
    renderer: br.Renderer,
    scene: br.Mesh | br.GaussianModel,
    environment: br.Environment | None,
    arguments: argparse.Namespace,
) -> None:
    output = arguments.output or Path(
        arguments.mesh.stem + (".gif" if arguments.turntable else ".png")
    )
    turntable = arguments.turntable or output.suffix.lower() == ".gif"
    views = _TURNTABLE_VIEWS if turntable else 1
    turns = np.arange(views) * 360 / views
    if isinstance(scene, br.GaussianModel):
        frames = render_gaussians.draw(renderer, scene, arguments, turns)
    else:
        camera = br.Camera.orbit(
            scene,
            azimuth=(30.0 if arguments.azimuth is None else arguments.azimuth) + turns,
            elevation=20.0 if arguments.elevation is None else arguments.elevation,
            height=arguments.size,
            width=arguments.size,
        )
        frames = list(photograph(renderer, scene, camera, environment))
    if turntable:
        save_gif(output, frames)
    else:
        Image.fromarray(frames[0]).save(output)
    print(f"wrote {output}")
