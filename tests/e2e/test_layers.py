"""The build's check that a layer includes only those below it."""

import shutil
import subprocess
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "cmake/check_includes.cmake"


@pytest.mark.parametrize(
    ("header", "is_allowed"),
    [
        ("core/device/cuda/launch.h", True),
        ("absl/status/status.h", True),
        ("core/spheres/disc.h", False),
        ("core/mesh_files/reader.h", False),
        ("engine/engine.h", False),
    ],
)
def test_an_include_from_another_layer_fails(tmp_path, header, is_allowed):
    cmake = shutil.which("cmake") or pytest.skip("needs cmake")
    source = tmp_path / "kernel.cu"
    source.write_text(f'#include "core/mesh/stages.h"\n#include "{header}"\n')
    command = [cmake, "-DALLOWED=core/mesh;core/device", f"-DFILES={source}", "-P", SCRIPT]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode == 0) == is_allowed
    assert is_allowed or header in result.stderr
