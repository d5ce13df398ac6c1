"""Calls `bitraster.compat.install` in a child of a process that called it.

Python imports this module as it starts. It does not import Bitraster or PyTorch, so the program
can still set their environment variables first, and a child that needs neither starts quickly.
"""

import importlib.util
import os
import sys
from pathlib import Path

_FOLDER = Path(__file__).parent


def _install() -> None:
    if not importlib.util.find_spec("bitraster"):  # The parent found it in a folder of its own.
        sys.path.append(str(_FOLDER.parents[2]))
    name = "bitraster.compat._install"
    spec = importlib.util.spec_from_file_location(name, _FOLDER.parent / "_install.py")
    assert spec is not None
    assert spec.loader is not None
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.install()


def _run_hidden_module() -> None:
    """Runs the environment's own sitecustomize, if it has one."""
    this = sys.modules.pop(__name__)
    try:
        if importlib.util.find_spec(__name__):
            importlib.import_module(__name__)
    finally:
        sys.modules.setdefault(__name__, this)


if __name__ == "sitecustomize":
    sys.path[:] = [path for path in sys.path if Path(path) != _FOLDER]
    try:
        _run_hidden_module()
    finally:
        if os.environ.get("BITRASTER_COMPAT_PREFIX") == sys.prefix:
            _install()
