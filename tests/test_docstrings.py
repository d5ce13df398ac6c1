"""Every public name has a docstring that matches its code, and whose examples run."""

import dataclasses
import doctest
import subprocess
import sys
from typing import TypedDict, Unpack

import numpy as np
import pytest
import torch

import bitraster as br
import bitraster.compat
from tests.public_api import faults_of, public_items

ITEMS = public_items()
NEED_AN_EXAMPLE = """
    Adam Camera Camera.from_opencv Camera.look_at Camera.orbit Fit Fit.step_with Frame Mesh Problem
    Renderer.backward Renderer.check Renderer.evaluate Renderer.gradients Renderer.optimize
    Renderer.render Renderer.render_batch Spheres Tets Volume compat.kaolin.dibr_rasterization
    compat.nvdiffrast.antialias compat.nvdiffrast.rasterize distance.loss distance.nearest load_mesh
    local losses.l2 ops.antialias ops.interpolate ops.rasterize ops.render_mesh ops.shade
    ops.texture pictures.photograph shape_fitting.fit_to_mesh spheres.render tets.extract_mesh
    torch.evaluate torch.render volume.composite volume.march
"""
# One name for each docstring, since some classes are offered under two.
EXAMPLES = {item.__doc__: name for name, item in ITEMS.items() if ">>>" in (item.__doc__ or "")}


def field_names(*classes):
    return {field.name for cls in classes for field in dataclasses.fields(cls)}


@pytest.fixture(scope="module")
def dynamic_attributes(cpu):
    """The members of results that exist only through `__getattr__`."""
    cube, (vertices, tets) = br.shapes.cube(), br.tets.grid(1)
    points = cube.vertices
    scenes = [
        cube.replace(attributes=points + 1, normals=points + 2),
        cube.replace(uv=points[:, :2], textures=[np.ones((2, 2, 3))]),
        br.Spheres(points, np.ones(8), points + 1, np.ones(8)),
        br.Gaussians(points, np.ones((8, 4)), np.ones((8, 3)), np.ones(8), None, points[:, None]),
        br.GaussianModel(points, np.ones((8, 4)), -points, np.ones(8), *np.ones((2, 8, 2, 3))),
        br.Tets(vertices, tets, vertices[:, 0], np.ones((6, 3))),
        br.Volume(np.ones((2, 2, 2)), np.ones((2, 2, 2, 3))),
    ]
    camera = br.Camera.orbit(distance=5, height=4, width=4, far=10)
    gradients = set()
    for scene in scenes:
        lighting = {"lighting": br.Lighting(harmonics=np.ones((4, 3)))}
        options = lighting if isinstance(scene, br.Mesh) else {}
        found = cpu.backward(scene, camera, color=np.ones((1, 4, 4, 3)), **options)
        gradients |= {name for name in field_names(scene) if hasattr(found, name)}
    bumpy = cube.replace(
        uv=points[:, :2],
        tangents=np.ones((8, 4)),
        materials=[br.PbrMaterial(normal_map=np.ones((1, 1, 3)))],
    )
    found = cpu.backward(bumpy, camera, normal=np.ones((1, 4, 4, 3)))
    gradients |= {name for name in field_names(bumpy) if hasattr(found, name)}
    images = br.ops.Images, br.spheres.SphereImages, br.tets.TetImages, br.volume.VolumeImages
    return {
        "bitraster.Frame": field_names(*images, br.gaussians.GaussianImages),
        "bitraster.SceneGradients": gradients - {"textures"},  # That one is a property.
    }


def test_docstrings_match_the_code(dynamic_attributes):
    faults = [
        f"{name} {fault}"
        for name, item in ITEMS.items()
        for fault in faults_of(item, dynamic_attributes.get(name, frozenset()))
    ]
    assert not faults, "\n".join(faults)


def test_the_main_names_have_an_example():
    names = [f"bitraster.{name}" for name in NEED_AN_EXAMPLE.split()]
    assert [name for name in names if "Example:" not in (ITEMS[name].__doc__ or "")] == []
    assert [name for name in names if ITEMS[name].__doc__ not in EXAMPLES] == []


@pytest.mark.parametrize("name", EXAMPLES.values())
def test_example(name, cpu, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"br": br, "np": np, "torch": torch, "renderer": cpu}
    example = doctest.DocTestParser().get_doctest(ITEMS[name].__doc__, names, name, None, None)
    report = []
    bitraster.compat.use(cpu)
    try:
        result = doctest.DocTestRunner(verbose=False).run(example, out=report.append)
    finally:
        bitraster.compat.use(None)
    assert result.attempted > 0
    assert result.failed == 0, "".join(report)


def test_the_package_imports_without_docstrings():
    subprocess.run([sys.executable, "-OO", "-B", "-c", "import bitraster"], check=True, timeout=120)


class Options(TypedDict, total=False):
    gamma: float


SCALE = """Scales an image.

Args:
    image: The image.
    factor: The factor.
    **options: More settings.

Keyword Args:
    gamma: The exponent.

Returns:
    The scaled image.
"""


@pytest.mark.parametrize(
    ("old", "new", "faults"),
    [
        ("", "", []),
        (SCALE, "", ["has no docstring"]),
        ("    factor: The factor.\n", "", ["does not describe the argument factor"]),
        ("factor: The factor.", "factor:", ["says nothing of factor"]),
        ("    factor:", "    bias: A bias.\n    factor:", ["describes an unknown argument bias"]),
        ("    factor:", "    image: Again.\n    factor:", ["describes the argument image twice"]),
        ("Keyword Args:\n    gamma: The exponent.", "", ["does not describe the argument gamma"]),
        ("Returns:\n    The scaled image.", "", ["does not describe its result"]),
    ],
)
def test_faults_of_a_function_are_noticed(old, new, faults):
    def scale(image, factor, **options: Unpack[Options]) -> float: ...

    scale.__doc__ = SCALE.replace(old, new)
    assert list(faults_of(scale)) == faults


@pytest.mark.parametrize(
    ("name", "entry", "kind"),
    [
        ("Camera", "near", "attribute"),
        ("Adam", "learning_rate", "attribute"),
        ("Fit", "steps", "attribute"),
        ("losses.Loss", "total", "attribute"),
        ("ops.RenderOptions", "cull", "attribute"),
        ("server_process.LocalServer", "flags", "argument"),
        ("Renderer.render", "gamma", "argument"),
    ],
)
def test_a_renamed_entry_in_the_package_is_noticed(name, entry, kind, monkeypatch):
    item = ITEMS[f"bitraster.{name}"]
    monkeypatch.setattr(item, "__doc__", item.__doc__.replace(f"  {entry}: ", "  other: "))
    assert list(faults_of(item)) == [
        f"does not describe the {kind} {entry}",
        f"describes an unknown {kind} other",
    ]
