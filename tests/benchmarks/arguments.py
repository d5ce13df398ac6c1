"""What the benchmarks' command lines share."""

import argparse
import functools
import sys
from pathlib import Path


def parser():
    """It describes the running module by its docstring."""
    return argparse.ArgumentParser(description=sys.modules["__main__"].__doc__)


def existing_folder(text):
    if not Path(text).is_dir():
        raise argparse.ArgumentTypeError(f"{text} is not a folder")
    return Path(text)


def positive(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is less than 1")
    return int(text)


@functools.cache
def mesh_folder():
    """The only argument of a benchmark without options."""
    own = parser()
    own.add_argument(
        "meshes", type=existing_folder, help="a folder with spot, stanford-bunny and teapot.obj"
    )
    return own.parse_args().meshes
