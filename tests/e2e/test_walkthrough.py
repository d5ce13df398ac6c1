"""docs/architecture.md shows how `gather` is made. What it shows must be the real code."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
FILES = {
    "proto/bitraster/v1/graph.proto",
    "core/arrays/gather.cu",
    "client/python/bitraster/ops.py",
    "tests/e2e/operator_cases.py",
}


def test_each_excerpt_is_in_one_of_the_four_files():
    page = (ROOT / "docs/architecture.md").read_text()
    excerpts = re.findall(r"```(?:proto|cpp|py)\n(.*?)```", page, re.DOTALL)
    homes = [{name for name in FILES if text in (ROOT / name).read_text()} for text in excerpts]
    assert [text for text, home in zip(excerpts, homes, strict=True) if not home] == []
    assert set().union(*homes) == FILES
