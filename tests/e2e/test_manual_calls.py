"""The manual's calls from grpcurl, a generated stub and Go print what its pages show."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import bitraster as br
from tests.compat.snippets import at_address, go_module
from tests.e2e.helpers import serving
from tools.manual import ROOT

BLOCK = re.compile(r"^```(\w+)\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.DOTALL | re.MULTILINE)

# What the Go blocks take for granted.
GO_IMPORTS = ["context", "fmt", "math", "bitraster", "bitraster/pb"]
GO_IMPORTS += ["google.golang.org/protobuf/proto"]
GO_FUNCTIONS = """
func check(err error) {
	if err != nil {
		panic(err)
	}
}

func main() {
	ctx := context.Background()
%s}
"""

needs_go = pytest.mark.skipif(not shutil.which("go"), reason="needs go")
needs_grpcurl = pytest.mark.skipif(not shutil.which("grpcurl"), reason="needs grpcurl")


@pytest.fixture(scope="module")
def address():
    with serving() as (server, _):
        yield server.address


def example(page, language, containing=""):
    """The code of a page's blocks in one language, and the output that the page shows for them."""
    blocks = BLOCK.findall((ROOT / "docs" / page).read_text())
    found = [(code, shown) for kind, code, shown in blocks if kind == language]
    code, shown = zip(*(block for block in found if containing in block[0]), strict=True)
    return "".join(code), "".join(shown)


def run(*command, folder, succeeds=True):
    """What a command prints, or its errors if it must fail. `python` is this interpreter."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "LC_ALL": "C"}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert (done.returncode == 0) == succeeds, done.stderr
    return done.stdout if succeeds else done.stderr


def shell(code, **options):
    return run("bash", "-eo", "pipefail", "-c", code, **options)


def enlarged(code):
    """The triangle's request, for an image of more than 4 MB."""
    assert '"height": 8, "width": 8' in code
    return code.replace('"height": 8, "width": 8', '"height": 600, "width": 600')


@pytest.fixture(scope="module")
def stub_folder(tmp_path_factory):
    pytest.importorskip("grpc_tools")
    folder = tmp_path_factory.mktemp("stub")
    shutil.copytree(ROOT / "proto", folder / "proto")
    shell(example("api.md", "sh", "grpc_tools")[0], folder=folder)
    return folder


@needs_grpcurl
def test_grpcurl(address, tmp_path):
    code, shown = example("api.md", "sh", "grpcurl")
    assert shell(at_address(code, address), folder=tmp_path) == shown


@needs_grpcurl
def test_grpcurl_needs_its_limit_raised(address, tmp_path):
    code = enlarged(at_address(example("api.md", "sh", "/Render ")[0], address))
    code = code.replace('"alpha": "alpha"', '"color": "alpha"').replace("UINT8", "FLOAT32")
    code = code.replace("od -An -v -tu1 -w8", "wc -c")
    assert "ResourceExhausted" in shell(code, folder=tmp_path, succeeds=False)
    flag = re.search(r"`(-max-msg-sz \d+)`", (ROOT / "docs/api.md").read_text())[1]
    size = shell(code.replace("grpcurl", f"grpcurl {flag}"), folder=tmp_path)
    assert int(size) == 600 * 600 * 3 * 4


def test_a_generated_stub(address, stub_folder):
    code, shown = example("api.md", "python")
    code = at_address(code, address) + "import bitraster\nprint(bitraster.__file__)"
    printed = run("python", "-c", code, folder=stub_folder)
    assert printed == f"{shown}{stub_folder.resolve() / 'bitraster/__init__.py'}\n"


def test_a_generated_stub_needs_its_limit_raised(address, stub_folder):
    code = enlarged(at_address(example("api.md", "python")[0], address))
    assert run("python", "-c", code, folder=stub_folder).startswith("[1, 600, 600, 3]")
    code = code.replace('("grpc.max_receive_message_length", -1)', "")
    assert "RESOURCE_EXHAUSTED" in run("python", "-c", code, folder=stub_folder, succeeds=False)


@needs_go
@pytest.mark.parametrize("page", ["api.md", "go.md"])
def test_go(page, address, tmp_path):
    code, shown = example(page, "go")
    body = GO_FUNCTIONS % at_address(code, address)
    imports = "".join(f'import "{path}"\n' for path in GO_IMPORTS if f"{Path(path).name}." in body)
    (go_module(tmp_path, ROOT) / "main.go").write_text(f"package main\n{imports}{body}")
    assert run("go", "run", ".", folder=tmp_path) == shown


def test_all_three_show_the_slopes_of_the_triangles_area(renderer):
    vertices = np.float32([[-1, 1, 2], [1, 1, 2], [0, -1, 2]])
    camera = br.Camera(height=8, width=8, intrinsics=[6, 6, 4, 4], pose=np.eye(4))

    def area(moved):
        return renderer.render(br.Mesh(moved, [[0, 1, 2]]), camera).alpha.sum(dtype=float)

    # The base lies on a border between pixels, where the slope is the same to either side.
    step = 1 / 128
    moves = step * np.eye(9).reshape(9, 3, 3)
    slopes = [(area(vertices + move) - area(vertices - move)) / (2 * step) for move in moves]
    for language in ("sh", "python", "go"):
        shown = re.findall(r"-?\d+\.\d+", example("api.md", language)[1])[-9:]
        np.testing.assert_allclose(np.float64(shown), slopes, atol=0.05)
