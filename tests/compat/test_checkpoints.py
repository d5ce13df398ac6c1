"""What the release left half finished ends on the bits that the release itself reached."""

import json
import shutil

import pytest

import bitraster as br
from tests.compat import fit_command
from tests.compat.releases import PROGRAMS


@pytest.mark.parametrize("which", ["released", "current"])
def test_checkpoints(request, release, which):
    client, folder = request.getfixturevalue(f"{which}_client"), release.recorded / "checkpoints"
    resumed = json.loads(client.python(PROGRAMS / "fits.py", "resume", folder))
    assert resumed == json.loads((folder / "steps.json").read_text())


@pytest.mark.parametrize("name", fit_command.TARGETS)
def test_folder_of_the_fit_command(release, current_client, name, tmp_path):
    folder = shutil.copytree(release.recorded / f"{name}-fit", tmp_path / "fit")
    target = release.recorded / fit_command.TARGETS[name]
    expected = json.loads((release.recorded / "fit_command.json").read_text())[name]
    assert fit_command.finish(current_client, target, folder, "--resume") == expected


def concave_obj(folder):
    outline = [(2, 0), (2, 1), (1, 1), (1, 2), (0, 2), (0, 0)]
    text = "".join(f"v {x} {y} {z}\n" for z in (0, 1) for x, y in outline)
    (folder / "m.obj").write_text(text + "f 1 2 3 4 5 6\nf 7 8 9 10 11 12\n")
    return folder / "m.obj"


def colored_glb(folder):
    br.save_mesh(folder / "m.glb", br.shapes.blob(1))
    return folder / "m.glb"


@pytest.mark.parametrize("write", [concave_obj, colored_glb])
def test_fit_of_a_file_that_is_now_read_differently(
    released_client, current_client, write, tmp_path
):
    target = write(tmp_path)
    expected = fit_command.finish(released_client, target, tmp_path / "whole")
    assert fit_command.finish(current_client, target, tmp_path / "new") != expected
    command = ["fit", target, "-o", tmp_path / "half", *fit_command.OPTIONS]
    program = PROGRAMS / "interrupt_command.py"
    released_client.python(program, fit_command.INTERRUPTED_STEP, *command, status=130)
    assert fit_command.finish(current_client, target, tmp_path / "half", "--resume") == expected
