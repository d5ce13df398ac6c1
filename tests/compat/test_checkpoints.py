"""What the release left half finished ends on the bits that the release itself reached."""

import json
import shutil

import pytest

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
