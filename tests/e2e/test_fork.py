"""A forked child can use renderers, and cannot disturb its parent. See fork_cases.py."""

import contextlib
import importlib.util
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

EVERY_KIND = ["connect", "local", "embedded"]
EACH_LIBRARY = ["connect", "embedded"]
CASES = {
    "inherited_and_new_renderers": EVERY_KIND,
    "parent_that_has_closed": EACH_LIBRARY,
    "parent_that_never_began": EACH_LIBRARY,
    "inherited_fit": ["local", "embedded"],
    "other_threads_in_calls": EACH_LIBRARY,
    "relay_that_is_killed": ["connect"],
    "child_that_is_killed": ["connect"],
    "data_loaders": EACH_LIBRARY,
    "data_loaders_that_do_not_fork": ["connect"],
    "inherited_forward_pass": ["embedded"],
}


@pytest.mark.parametrize(("case", "kind"), [(c, k) for c, kinds in CASES.items() for k in kinds])
def test_fork(case, kind):
    if kind == "embedded" and not importlib.util.find_spec("bitraster._engine"):
        pytest.skip("needs the engine")
    with subprocess.Popen(
        [sys.executable, "-m", "tests.e2e.fork_cases", case, kind],
        cwd=Path(__file__).parents[2],
        env={name: value for name, value in os.environ.items() if name != "BITRASTER_ADDRESS"},
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            complaints = process.communicate(timeout=180)[1]
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # With any child of its that hangs.
    assert process.returncode == 0, complaints
    assert "Traceback" not in complaints
