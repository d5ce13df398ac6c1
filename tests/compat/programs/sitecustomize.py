"""Makes every Python process take all of `bitraster` from the folder $COMPAT_PACKAGE.

Python imports this file at start-up, since its folder is on PYTHONPATH. Without it, an editable
install would quietly supply any module that the package under test lacks.
"""

import os
import sys
from importlib.machinery import PathFinder
from pathlib import Path

PACKAGE = Path(os.environ["COMPAT_PACKAGE"])


class OnePackageFinder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if name.partition(".")[0] != "bitraster":
            return None
        spec = PathFinder.find_spec(name, path)
        if spec is None or not Path(spec.origin or "").is_relative_to(PACKAGE):
            raise ModuleNotFoundError(f"No module named {name!r} in {PACKAGE}", name=name)
        return spec


sys.meta_path.insert(0, OnePackageFinder)
