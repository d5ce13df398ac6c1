"""A machine whose GPU or driver is too old says so, and goes on with its CPU."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import bitraster as br
from bitraster.server_process import LocalServer, find_server

ROOT = Path(__file__).parents[2]
REASON = "the NVIDIA driver is too old: it has CUDA 11.8, and this build needs CUDA 12.0 or later"


@pytest.fixture
def old_driver(monkeypatch):
    folder = Path(find_server()).resolve().with_name("old_driver")
    if not folder.is_dir():
        pytest.skip("needs the stand-in for a driver, which `make test` builds")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(folder))


@pytest.mark.usefixtures("old_driver")
def test_auto_says_why_it_takes_the_cpu():
    with pytest.warns(RuntimeWarning, match=f"using the CPU.*{REASON}"), br.local() as renderer:
        (device,) = renderer.info().devices
    assert (device.id, device.fallback_reason) == ("cpu", REASON)
    server = LocalServer()
    assert f"using the CPU, since {REASON}" in server.log_path.read_text()
    server.stop()

    program = "import bitraster as br; print(br.embedded().info().devices[0].id)"
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.stdout == "cpu\n"
    assert REASON in result.stderr


@pytest.mark.usefixtures("old_driver")
def test_a_named_device_is_never_replaced():
    with pytest.raises(br.UnavailableError, match=f"cannot use cuda:0: {REASON}"):
        br.local("cuda:0")
    with br.local("cpu") as renderer:
        assert not renderer.info().devices[0].fallback_reason


@pytest.mark.parametrize(
    ("printed", "architecture", "complains"),
    [
        ("8.6\n6.1", "86", False),
        ("7.0", "70", False),
        ("6.1", "70", True),
        ("13.0", "120-virtual", False),
        ('Field "compute_cap" is not a valid field to query.', "90", False),
    ],
)
def test_the_build_picks_an_architecture_that_compiles(tmp_path, printed, architecture, complains):
    program = tmp_path / "nvidia-smi"
    program.write_text(f"#!/bin/sh\necho '{printed}'\n")
    program.chmod(0o755)
    result = subprocess.run(
        [ROOT / "tools/gpu_architecture.sh"],
        env={"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"},
        capture_output=True,
        text=True,
        check=True,
    )
    assert result.stdout.strip() == architecture
    assert ("sm_61" in result.stderr and "use the CPU" in result.stderr) == complains
