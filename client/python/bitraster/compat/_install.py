"""Makes `import nvdiffrast`, `import kaolin` and `import gsplat` give the compatibility modules.

A child process loads this file as it starts, before its program: see _startup/sitecustomize.py.
So it imports only the standard library until one of those packages is asked for.
"""

from __future__ import annotations

import importlib
import importlib.metadata
import importlib.util
import inspect
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

VERSIONS = {"nvdiffrast": "0.4.0", "kaolin": "0.18.0", "gsplat": "1.5.3"}

_FOLDER = Path(__file__).absolute().parent
_NVDIFFRAST_MODULES = ("nvdiffrast", "nvdiffrast.torch", "nvdiffrast.torch.ops")
_GSPLAT_MODULES = ("gsplat", "gsplat.rendering")
# The modules whose functions replace a real Kaolin's. Its classes and file readers stay, since the
# rest of it depends on them.
_KAOLIN_MODULES = (
    "render.mesh",
    "render.camera",
    "ops.mesh",
    "metrics.pointcloud",
    "metrics.render",
    "metrics.trianglemesh",
)


def install() -> None:
    """Makes imports of nvdiffrast, Kaolin and gsplat give the compatibility modules.

    It holds for every library in this process, so call it before you import them. Calling it again
    changes nothing. Where the real Kaolin is installed, `import kaolin` still gives it, with
    Bitraster's functions in place of those of the same name in `render.mesh`, `render.camera`,
    `ops.mesh` and `metrics`. The real gsplat likewise stays, with Bitraster's `rasterization`.

    It also holds in the processes that this one starts with the same Python environment, such as a
    `DataLoader`'s workers. For that, it adds a folder to `$PYTHONPATH`, and sets
    `$BITRASTER_COMPAT_PREFIX`.

    Warns:
        RuntimeWarning: One of the real packages was imported already. Its functions are replaced,
            but a name that another module took with `from ... import` is still the real one.
    """
    _pass_to_child_processes()
    if any(isinstance(finder, _Finder) for finder in sys.meta_path):
        return
    sys.meta_path.insert(0, _Finder())
    for name in _NVDIFFRAST_MODULES:
        if module := sys.modules.get(name):
            _fill_nvdiffrast(name, module)
    if sys.modules.get("kaolin"):
        _replace_kaolin_functions()
    if sys.modules.get("gsplat"):
        _replace_gsplat_function()
    for name in ("nvdiffrast.torch", "kaolin", "gsplat"):
        if sys.modules.get(name):
            warnings.warn(
                f"{name} was imported before bitraster.compat.install(). Its functions are now "
                "Bitraster's, but names and objects taken from it earlier are not. Call install() "
                "first, or run the program with `python -m bitraster.compat`.",
                RuntimeWarning,
                stacklevel=2,
            )


def _pass_to_child_processes() -> None:
    startup, paths = str(_FOLDER / "_startup"), os.environ.get("PYTHONPATH", "")
    if startup not in paths.split(os.pathsep):
        os.environ["PYTHONPATH"] = startup + os.pathsep + paths if paths else startup
    os.environ["BITRASTER_COMPAT_PREFIX"] = sys.prefix


def _fill_nvdiffrast(name: str, module: ModuleType) -> None:
    """Gives one of nvdiffrast's modules its contents."""
    if name == "nvdiffrast":
        vars(module)["__version__"] = VERSIONS[name]
        return
    ours = importlib.import_module("bitraster.compat.nvdiffrast")
    names = getattr(ours, "__all__", None) or [
        key
        for key, value in vars(ours).items()
        if not key.startswith("_") and getattr(value, "__module__", None) == ours.__name__
    ]
    vars(module).update({key: getattr(ours, key) for key in names}, __all__=list(names))
    if name == "nvdiffrast.torch":
        importlib.import_module("nvdiffrast.torch.ops")


def _replace_kaolin_functions() -> None:
    """Replaces the real Kaolin's functions, in each of its modules that holds one."""
    replacements = {}
    for name in _KAOLIN_MODULES:
        ours = importlib.import_module(f"bitraster.compat.kaolin.{name}")
        real = sys.modules.get(f"kaolin.{name}")
        for key in ours.__all__:
            if inspect.isfunction(original := getattr(real, key, None)):
                replacements[original] = getattr(ours, key)
    for name, module in list(sys.modules.items()):
        if module and name.partition(".")[0] == "kaolin":
            for key, value in list(vars(module).items()):
                if inspect.isfunction(value) and value in replacements:
                    setattr(module, key, replacements[value])


def _replace_gsplat_function() -> None:
    ours = importlib.import_module("bitraster.compat.gsplat")
    for name in _GSPLAT_MODULES:
        if module := sys.modules.get(name):
            vars(module)["rasterization"] = ours.rasterization


def _find_real(package: str) -> ModuleSpec | None:
    for finder in sys.meta_path:
        if not isinstance(finder, _Finder) and hasattr(finder, "find_spec"):
            spec = finder.find_spec(package, None)
            if spec and spec.origin:  # A folder of that name alone has no origin.
                return spec
    return None


class _NvdiffrastLoader(Loader):
    def exec_module(self, module: ModuleType) -> None:
        _fill_nvdiffrast(module.__name__, module)


class _GsplatLoader(Loader):
    def exec_module(self, module: ModuleType) -> None:
        def refuse(name: str) -> None:
            raise AttributeError(not_in_gsplat(f"{module.__name__}.{name}"))

        vars(module).update(__version__=VERSIONS["gsplat"], __getattr__=refuse)
        _replace_gsplat_function()
        importlib.import_module("gsplat.rendering")


class _AliasLoader(Loader):
    """Gives one of our modules a second name, so that its classes exist only once."""

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        sys.modules[name] = importlib.import_module(f"bitraster.compat.{name}")


class _PatchingLoader(Loader):
    """Loads a real package with its own loader, and then replaces its functions."""

    def __init__(self, loader: Loader, patch: Callable[[], None]) -> None:
        self._loader, self._patch = loader, patch

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_loader"), name)

    def exec_module(self, module: ModuleType) -> None:
        self._loader.exec_module(module)
        self._patch()


class _Distribution(importlib.metadata.Distribution):
    """What `importlib.metadata` reports of a package that we supply."""

    def __init__(self, package: str) -> None:
        self._files = {
            "METADATA": f"Metadata-Version: 2.1\nName: {package}\nVersion: {VERSIONS[package]}\n"
            "Summary: Bitraster's compatibility module\n",
            "top_level.txt": f"{package}\n",
        }

    def read_text(self, filename: str) -> str | None:
        return self._files.get(filename)

    def locate_file(self, path: str | os.PathLike[str]) -> Path:
        return _FOLDER / path


class _Finder:
    """Answers for the packages on `sys.meta_path`, ahead of the real ones."""

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name in _NVDIFFRAST_MODULES:
            origin, is_package = str(_FOLDER / "nvdiffrast.py"), not name.endswith(".ops")
            spec = ModuleSpec(name, _NvdiffrastLoader(), origin=origin, is_package=is_package)
            spec.has_location = True
            return spec
        if name.partition(".")[0] == "gsplat":
            return _find_gsplat(name)
        if name == "kaolin":
            if (real := _find_real("kaolin")) and real.loader:
                real.loader = _PatchingLoader(real.loader, _replace_kaolin_functions)
                return real
        elif not name.startswith("kaolin.") or not _is_our_kaolin(sys.modules.get("kaolin")):
            return None
        ours = _FOLDER.joinpath(*name.split("."))
        file = ours / "__init__.py" if ours.is_dir() else ours.with_suffix(".py")
        if not file.is_file():
            raise ModuleNotFoundError(not_in_kaolin(name), name=name)
        return importlib.util.spec_from_file_location(
            name,
            file,
            loader=_AliasLoader(),
            submodule_search_locations=[str(ours)] if ours.is_dir() else None,
        )

    def find_distributions(self, context: Any = None) -> Iterator[_Distribution]:
        if getattr(context, "path", sys.path) != sys.path:  # A search of some other folder.
            return
        wanted = (getattr(context, "name", None) or "").lower()
        if wanted in ("", "nvdiffrast"):
            yield _Distribution("nvdiffrast")
        for package in ("kaolin", "gsplat"):
            if wanted in ("", package) and not _find_real(package):
                yield _Distribution(package)


def _find_gsplat(name: str) -> ModuleSpec | None:
    if name == "gsplat" and (real := _find_real(name)) and real.loader:
        real.loader = _PatchingLoader(real.loader, _replace_gsplat_function)
        return real
    loader = getattr(sys.modules.get("gsplat"), "__loader__", None)
    if name != "gsplat" and not isinstance(loader, _GsplatLoader):
        return None
    if name not in _GSPLAT_MODULES:
        raise ModuleNotFoundError(not_in_gsplat(name), name=name)
    origin = str(_FOLDER / "gsplat.py")
    return ModuleSpec(name, _GsplatLoader(), origin=origin, is_package=name == "gsplat")


def not_in_gsplat(name: str) -> str:
    """The message for a dotted name that our gsplat lacks."""
    return (
        f"{name} is not in Bitraster's compatibility module, which has only rasterization. For the "
        "rest, such as the strategies, install gsplat itself and call bitraster.compat.install()."
    )


def _is_our_kaolin(module: ModuleType | None) -> bool:
    return getattr(module, "__name__", None) == "bitraster.compat.kaolin"


def not_in_kaolin(name: str) -> str:
    """The message for a dotted name that our Kaolin lacks."""
    return (
        f"{name} is not in Bitraster's compatibility module, which has only the part of Kaolin "
        "that docs/kaolin.md lists. For the rest, install Kaolin itself and call "
        "bitraster.compat.install()."
    )
