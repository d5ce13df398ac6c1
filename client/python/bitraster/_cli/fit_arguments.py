"""The arguments of `bitraster fit`.

argparse accepts any unambiguous prefix of an option, so a new option must not start with the first
letter of an old one that has a letter to itself: d, h, o, r or v.
"""

from __future__ import annotations

import argparse
from collections.abc import Callable
from pathlib import Path

# Each has an option --ignore-NAME. With all of them, a folder is read as release 0.1.0 read it.
IGNORABLE = {
    "lens": "take every camera for a pinhole",
    "masks": "read no separate mask files",
    "exif": "take images as they are stored, whatever their EXIF orientation",
    "frame-focal": "let the file's fl_x and fl_y override a frame's own angles",
    "bit-depth": "clip the values of 16-bit and float grey images at 255",
}
DEFAULT_CELLS = 64
DEFAULT_MAX_GAUSSIANS = 1_000_000
DEFAULT_TEST_EVERY = 8


class _Default(int):
    """A number that the user did not give."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    positive = _whole_number(1)
    parser.add_argument(
        "target",
        type=Path,
        help="a mesh file, or a folder with a transforms.json or a COLMAP model",
    )
    parser.add_argument(
        "-o", "--output", type=Path, help="a folder (default: the target's name and -fit)"
    )
    parser.add_argument(
        "--steps",
        type=positive,
        default=_Default(1000),
        help="default: 1000, or 7000 with --gaussians",
    )
    parser.add_argument(
        "--size",
        type=positive,
        default=_Default(256),
        help="of the images, in pixels (default: 256, or 1024 with --gaussians)",
    )
    parser.add_argument("--views", type=positive, default=24, help="of a target mesh (default: 24)")
    parser.add_argument(
        "--subdivisions",
        type=int,
        choices=range(9),
        default=5,
        metavar="N",
        help="gives the sphere 20 * 4^N faces (default: 5)",
    )
    parser.add_argument(
        "--batch-size",
        type=positive,
        metavar="N",
        help="the views in each step, which ranks share (default: 8, or 1 with --gaussians)",
    )
    parser.add_argument(
        "--resume",
        action="store_true",
        help="continue from the checkpoint; repeat the other options",
    )

    tets = parser.add_argument_group("shapes with holes or parts")
    tets.add_argument(
        "--tets",
        action="store_true",
        help="start from tetrahedra and not from a sphere, and end with a textured mesh.glb",
    )
    tets.add_argument(
        "--cells",
        type=_whole_number(8, 256),
        metavar="N",
        help=f"along each side of their grid (default: {DEFAULT_CELLS})",
    )
    tets.add_argument(
        "--texture-size",
        type=_whole_number(64, 8192),
        metavar="N",
        help="in texels (default: twice --size, from 256 to 4096)",
    )

    gaussians = parser.add_argument_group("whole scenes, from ordinary photographs")
    gaussians.add_argument(
        "--gaussians", action="store_true", help="fit Gaussian splats, and end with a scene.ply"
    )
    gaussians.add_argument(
        "--max-gaussians",
        type=_whole_number(2, 1 << 29),
        metavar="N",
        help=f"the most that there may be (default: {DEFAULT_MAX_GAUSSIANS})",
    )
    gaussians.add_argument(
        "--clone-and-split",
        action="store_true",
        help="add Gaussians by their gradients, as the original method does, and not by MCMC",
    )
    gaussians.add_argument(
        "--fit-all",
        action="store_true",
        help=f"hold out no view (default: every {DEFAULT_TEST_EVERY}th, if there are that many)",
    )

    photographs = parser.add_argument_group("folders of photographs")
    photographs.add_argument(
        "--test-every",
        type=_whole_number(2),
        metavar="N",
        help="hold out every Nth view, from the first, and report their PSNR",
    )
    photographs.add_argument(
        "--images", type=Path, metavar="FOLDER", help="another folder of images, such as images_4"
    )
    for name, effect in IGNORABLE.items():
        photographs.add_argument(
            f"--ignore-{name}", dest="ignore", action="append_const", const=name, help=effect
        )


def fill_in_defaults(arguments: argparse.Namespace) -> None:
    """Sets those that depend on what is fitted."""
    for name, for_gaussians in {"steps": 7000, "size": 1024}.items():
        if isinstance(value := getattr(arguments, name), _Default):
            setattr(arguments, name, for_gaussians if arguments.gaussians else int(value))


def _whole_number(least: int, most: int | None = None) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or int(text) == 0:
            raise argparse.ArgumentTypeError(f"{text} is not a positive whole number")
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"{text} is less than {least}")
        if most is not None and int(text) > most:
            raise argparse.ArgumentTypeError(f"{text} is more than {most}")
        return int(text)

    return parse
