"""The released Go API, and the release's Go programs on both its own package and today's."""

import re
import shutil

import pytest

from tests.compat.releases import ROOT, run
from tests.compat.snippets import go_module
from tests.e2e.helpers import serving

# Where the released tests read a tensor's unexported `data`, for which `Values` stands in.
UNEXPORTED_DATA = (
    r'((?:echo|must\(client\.Render\(.*?\)\))\.Outputs\["\w+"\]|ramp\(count, 0\))\.data'
)


def export_api(module, file):
    run("apidiff", "-m", "-w", file, "bitraster", cwd=module)
    return file


@pytest.fixture(scope="session")
def released_api(release, tmp_path_factory):
    return export_api(release.tree / "client/go", tmp_path_factory.mktemp("go") / "api")


def api_breaks(released_api, module, folder):
    current_api = export_api(module, folder / "api")
    return run("apidiff", "-m", "-incompatible", released_api, current_api).splitlines()


def test_exported_api(released_api, tmp_path):
    assert api_breaks(released_api, ROOT / "client/go", tmp_path) == []


def test_a_renamed_function_is_noticed(release, released_api, tmp_path):
    module = shutil.copytree(release.tree / "client/go", tmp_path / "go")
    for file in module.glob("*.go"):
        file.write_text(file.read_text().replace("StepWith(", "StepUsing("))
    (found,) = api_breaks(released_api, module, tmp_path)
    assert "(*Fit).StepWith: removed" in found


@pytest.fixture(params=["released", "current"])
def module(request, release, tmp_path):
    """A user's module, which depends on the release's package or on today's."""
    return go_module(tmp_path, release.tree if request.param == "released" else ROOT)


def test_released_tests_pass(release, module, current_client):
    """They run from outside the package, so that its unexported names are free to change."""
    for file in release.tree.glob("client/go/*_test.go"):
        text = file.read_text().replace(
            "package bitraster\n", 'package user\nimport . "bitraster"\n'
        )
        text = re.sub(UNEXPORTED_DATA, r"must(Values[float32](\1))", text)
        (module / file.name).write_text(text)
    output = current_client.run("go", "test", "-count=1", "-v", ".", cwd=module)
    source = "".join(file.read_text() for file in module.glob("*.go"))
    expected = re.findall(r"^func (Test\w+)", source, re.MULTILINE)
    assert expected
    assert sorted(re.findall(r"^--- PASS: (\w+)", output, re.MULTILINE)) == sorted(expected)


def test_released_examples_print_the_same(release, module):
    assert run_examples(release, module) == (release.recorded / "go_examples.txt").read_text()


def run_examples(release, module):
    """What they print, in the order of their names."""
    folder = shutil.copytree(release.tree / "client/go/examples", module / "examples")
    with serving() as (server, _):
        return "".join(
            run("go", "run", example, "-server", server.address, cwd=module)
            for example in sorted(folder.iterdir())
        )
