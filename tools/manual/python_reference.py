"""Writes the Python reference: a page for each area, which autodoc fills from the docstrings."""

import importlib
import inspect
import pkgutil
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sphinx.pycode import ModuleAnalyzer
from sphinx.util.inventory import InventoryFile

import bitraster


class Area(NamedTuple):
    """One page. `names` lie under `bitraster`, and a module stands for all its public names."""

    title: str
    names: str


AREAS = {
    "renderer": Area("Renderers", "connect local embedded Renderer Credentials"),
    "results": Area("Results", "Frame SceneGradients Results Gradients"),
    "arrays": Area("Arrays and lazy values", "Data Value Resident concatenate tensors.to_numpy"),
    "array": Area("Array functions", "array"),
    "models": Area("Rotations, skinning, colour and networks", "rotations skinning color neural"),
    "meshes": Area(
        "Meshes and textures",
        "Mesh Attribute Texture Lighting SoftMask pose load_mesh save_mesh shapes assets atlas",
    ),
    "materials": Area(
        "Physically based materials",
        "PbrMaterial DirectionalLight PointLight SpotLight Shadow Environment load_environment "
        "save_environment pbr",
    ),
    "cameras": Area("Cameras", "Camera extrinsics project Projected"),
    "photographs": Area("Photographs", "load_photographs Photographs"),
    "stages": Area("Mesh stages", "ops"),
    "fitting": Area(
        "Fitting", "Problem Fit Step Adam Sgd LargeSteps Schedule MiniBatch Update Resize ramp"
    ),
    "distributed": Area("Fitting on several machines", "distributed"),
    "losses": Area("Losses", "losses"),
    "gaussians": Area(
        "Gaussians",
        "Gaussians GaussianModel load_gaussians save_gaussians gaussians Mcmc CloneAndSplit "
        "gaussian_fitting",
    ),
    "spheres": Area("Spheres", "Spheres load_spheres spheres"),
    "tets": Area("Tetrahedra", "Tets tets"),
    "volume": Area("Volumes", "Volume Rays volume"),
    "distance": Area("Distances", "Primitives distance"),
    "torch": Area("PyTorch", "torch"),
    "compat": Area(
        "Compatibility modules", "compat compat.install compat.nvdiffrast compat.gsplat"
    ),
    "kaolin": Area("Kaolin's interface", "compat.kaolin"),
    "helpers": Area("Helpers", "pictures shape_fitting server_process"),
    "errors": Area(
        "Errors and warnings",
        "BitrasterError InvalidArgumentError LimitError OutOfRangeError VersionError "
        "UnavailableError AuthenticationError MeshFileError FileWarning BlankImageWarning "
        "SampleBudgetWarning",
    ),
}

_SPECIAL_METHODS = "__contains__, __getitem__, __iter__, __len__"
_INDEX = """\
Python reference
================

These pages come from the package's docstrings, which `help()` shows too. :doc:`/python` is the
guide to read first.

.. automodule:: bitraster

.. toctree::
   :maxdepth: 1

"""


def write(folder: Path) -> None:
    """Writes the index and each area's page into `folder`."""
    folder.mkdir(parents=True)
    (folder / "index.rst").write_text(_INDEX + "".join(f"   {page}\n" for page in AREAS))
    for page, area in AREAS.items():
        entries = [entry for name in _names_in(area) for entry in _entries(name)]
        (folder / f"{page}.rst").write_text("\n".join([_heading(area.title, "="), *entries]))


def missing_from(inventory: Path) -> list[str]:
    """The public names that a built site lacks, given its objects.inv."""
    objects = InventoryFile.loads(inventory.read_bytes(), uri="").data
    shown = {name for kind, names in objects.items() if kind.startswith("py:") for name in names}
    return sorted(public_names() - shown)


def public_names() -> set[str]:
    """Each name that the package's `__all__` or an area's module offers, and each public method."""
    names = {f"bitraster.{name}" for name in bitraster.__all__}
    names |= {name for area in AREAS.values() for name in _names_in(area)}
    names |= {member for name in names if _is_module(name) for member in _members(name)}
    return names | {method for name in names for method in _methods(name)}


def _names_in(area: Area) -> list[str]:
    return [f"bitraster.{name}" for name in area.names.split()]


def _is_module(name: str) -> bool:
    return inspect.ismodule(pkgutil.resolve_name(name))


def _is_class(name: str) -> bool:
    return inspect.isclass(pkgutil.resolve_name(name))


def _members(module_name: str) -> list[str]:
    """A module's `__all__`, or else what it defines, without what the top level offers too."""
    module = importlib.import_module(module_name)
    names = getattr(module, "__all__", None) or [
        name
        for name, item in vars(module).items()
        if not name.startswith("_") and getattr(item, "__module__", None) == module_name
    ]
    in_file_order = sorted(names, key=list(vars(module)).index)
    return [
        f"{module_name}.{name}"
        for name in in_file_order
        if getattr(module, name) is not getattr(bitraster, name, None)
    ]


def _methods(name: str) -> Iterator[str]:
    """The documented methods and properties that a class defines."""
    item = pkgutil.resolve_name(name)
    if inspect.isclass(item) and item.__module__.startswith("bitraster"):
        for member, value in vars(item).items():
            is_code = inspect.isroutine(value) or isinstance(value, property)
            if is_code and not member.startswith("_") and getattr(item, member).__doc__:
                yield f"{name}.{member}"


def _heading(title: str, underline: str) -> str:
    return f"{title}\n{underline * len(title)}\n"


def _entries(name: str) -> Iterator[str]:
    """The autodoc directives for one name."""
    item = pkgutil.resolve_name(name)
    if inspect.ismodule(item):
        yield _heading(f"`{name}`", "-")
        yield f".. automodule:: {name}\n"
        for member in sorted(_members(name), key=_is_class):  # Functions come first.
            yield from _entries(member)
    elif isinstance(item, float) or item in (np.float32, np.int32):
        module, _, own_name = name.rpartition(".")
        yield f".. py:data:: {own_name}\n   :module: {module}\n\n   The same as NumPy's.\n"
    elif inspect.isclass(item) and issubclass(item, BaseException):
        yield f".. autoexception:: {name}\n   :members:\n   :show-inheritance:\n"
    elif inspect.isclass(item):
        yield f".. autoclass:: {name}\n   :members:\n   :special-members: {_SPECIAL_METHODS}"
        is_derived = item.__mro__[1].__module__.startswith("bitraster")
        yield "   :show-inheritance:\n" if is_derived else ""
    elif inspect.isroutine(item):
        yield f".. autofunction:: {name}\n"
    else:
        yield f".. py:type:: {name}\n\n{textwrap.indent(_alias_docstring(name), '   ')}\n"


def _alias_docstring(name: str) -> str:
    """The string that follows a type alias where it is defined, which is beside `Value`."""
    docstrings = ModuleAnalyzer.for_module(bitraster.Value.__module__).find_attr_docs()
    return "\n".join(docstrings["", name.rpartition(".")[2]])
