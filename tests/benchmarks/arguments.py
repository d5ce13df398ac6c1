"""The command line of the benchmarks that have no options."""

import argparse
import functools
import sys
from pathlib import Path


def parser():
    """It describes the running module by its docstring."""
    return argparse.ArgumentParser(description=sys.modules["__main__"].__doc__)


@functools.cache
def mesh_folder():
    """The only argument."""
    own = parser()
    own.add_argument("meshes", type=Path, help="a folder with spot, stanford-bunny and teapot.obj")
    folder = own.parse_args().meshes
    if not folder.is_dir():
        own.error(f"{folder} is not a folder")
    return folder
