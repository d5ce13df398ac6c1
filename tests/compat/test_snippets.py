"""The code in the release's manual runs on today's packages."""

import json
import shutil

import pytest

import bitraster as br
from tests.compat import snippets
from tests.compat.releases import ROOT, run
from tests.e2e.helpers import serving


@pytest.fixture(scope="module")
def address():
    with serving("--listen=127.0.0.1:0") as (server, _):
        yield server.address


def test_every_block_is_in_a_language_that_is_run(release):
    blocks = (block for text in release.pages().values() for block in snippets.blocks_of(text))
    assert {language for language, _ in blocks} == {"go", "python", "sh"}


def test_python_blocks_print_what_they_did(release, current_client, tmp_path):
    recorded = json.loads((release.recorded / "python_blocks.json").read_text())
    assert snippets.run_python(release, current_client, tmp_path) == recorded


def test_go_blocks(release, address, tmp_path):
    module = snippets.go_module(tmp_path, ROOT)
    for code in snippets.code_by_page(release, "go").values():
        (module / "main.go").write_text(snippets.GO_PROGRAM % snippets.at_address(code, address))
        assert run("go", "run", ".", cwd=module) == "[0 0.6 0.8] <nil>\n"


def test_shell_blocks(release, current_client, address, tmp_path):
    inputs = tmp_path / "inputs"
    shutil.copytree(release.recorded / "photos", inputs / "photos")
    for name in ("bunny.obj", "model.glb"):
        br.save_mesh(inputs / name, br.shapes.blob(1))
    commands = filter(None, map(snippets.runnable, snippets.shell_commands(release)))
    for i, command in enumerate(commands):
        folder = shutil.copytree(inputs, tmp_path / str(i))
        assert current_client.run("bash", "-c", snippets.at_address(command, address), cwd=folder)
