"""A profiler sees a range for each operator, and within it one for each kernel."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from bitraster.server_process import find_server

PROGRAM = """
import bitraster as br

picked = br.ops.gather(rows := [[1.0], [2.0]], [1, 1])
br.embedded("cpu").gradients({picked: [[1.0], [1.0]]}, wrt=[rows])
"""


def test_ranges_nest_by_pass_operator_and_kernel():
    recorder = Path(find_server()).resolve().with_name("libbitraster-nvtx-recorder.so")
    if not recorder.exists():
        pytest.skip("needs libbitraster-nvtx-recorder.so")
    environment = os.environ | {"NVTX_INJECTION64_PATH": str(recorder)}
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    ranges = re.findall(r"^range:( *(?:gather\w*|backward))$", done.stderr, re.MULTILINE)
    assert ranges[ranges.index("gather") :] == [
        *("gather", " gather"),
        *("backward", " gather", "  gather_backward", "  gather_backward"),
    ]
