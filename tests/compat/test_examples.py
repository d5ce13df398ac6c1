"""The release's examples run on today's package, at the sizes and to the limits of its tests."""

import math

import pytest

# Each example's arguments, and the range of the last figure that it prints.
EXAMPLES = {
    "fit_points.py": ("--points=2000 --subdivisions=3 --steps=150", 0, 0.005),
    "fit_pose.py": ("--steps=120 --size=48", 0, 0.5),
    "fit_sdf.py": ("--size=40 --cells=16 --steps=250", 0, 0.03),
    "fit_shape.py": ("--steps=200 --size=96 --subdivisions=4", 0.98, 1),
    "fit_spheres.py": ("--size=48 --count=400 --steps=200", 25, math.inf),
    "fit_texture.py": ("--steps=200 --size=64", 35, math.inf),
    "fit_volume.py": ("--size=32 --voxels=24 --steps=150", 28, math.inf),
}


@pytest.fixture
def run_example(release, current_client, tmp_path):
    def run(name, arguments=""):
        script = release.tree / "examples" / name
        if not script.exists():
            pytest.skip(f"release {release.version} has no {name}")
        return current_client.python(script, *arguments.split(), cwd=tmp_path)

    return run


def test_every_example_is_run(release):
    released = {path.name for path in release.tree.glob("examples/*.py")}
    assert released <= {*EXAMPLES, "demo.py", "neural_shader.py"}


@pytest.mark.parametrize("name", EXAMPLES)
def test_fit_reaches_its_target(run_example, name):
    arguments, low, high = EXAMPLES[name]
    assert low <= float(run_example(name, arguments).split()[-1]) <= high


def test_demo(release, current_client, tmp_path):
    """It has no option for its size, and it fails unless its runs agree."""
    examples = str(release.tree / "examples")
    code = f"import sys; sys.path.append({examples!r}); import demo; demo.FIT_STEPS = 5"
    current_client.python("-c", f"{code}; demo.main(None)", cwd=tmp_path)
    assert {path.name for path in tmp_path.glob("out/*")} == {"demo.png", "fit.png"}


def test_neural_shader(run_example):
    lines = run_example("neural_shader.py", "--steps=80 --size=48").splitlines()
    for first, last in zip(lines[0].split()[3::2], lines[-1].split()[3::2], strict=True):
        assert float(last) < float(first) / 5
