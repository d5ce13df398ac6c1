"""Runs the Python blocks of a page. `python -m tools.manual.code_blocks` remakes the pictures.

A page's blocks continue from each other, so they run in order in one process. A `text` block that
directly follows a Python block holds what that block prints.
"""

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from . import ROOT

TUTORIALS = sorted((ROOT / "docs" / "tutorials").glob("*.md"))

_BLOCK = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.DOTALL | re.MULTILINE)
_SEPARATOR = "\f"
_TIMEOUT_SECONDS = 600


class Block(NamedTuple):
    """A Python block, and the output that the page shows for it, if any."""

    code: str
    shown: str | None


def blocks_of(page: Path) -> list[Block]:
    """The page's Python blocks, in order."""
    return [Block(found[1], found[2]) for found in _BLOCK.finditer(page.read_text())]


def pictures_of(page: Path) -> list[str]:
    """The paths of the pictures that a page shows, from its folder."""
    return re.findall(r"!\[[^]]*\]\(([^)]+)\)", page.read_text())


def run(page: Path, folder: Path) -> list[str]:
    """Runs the page's blocks in `folder`, and returns what each printed. A warning is an error."""
    program = "".join(f"{block.code}print(end={_SEPARATOR!r})\n" for block in blocks_of(page))
    command = [sys.executable, "-Werror::UserWarning", "-c", program]
    printed = subprocess.check_output(command, cwd=folder, text=True, timeout=_TIMEOUT_SECONDS)
    return printed.split(_SEPARATOR)[:-1]


def remake_pictures(page: Path) -> None:
    """Replaces a tutorial's pictures, and prints any output that differs from the page's."""
    with tempfile.TemporaryDirectory() as folder:
        for block, printed in zip(blocks_of(page), run(page, Path(folder)), strict=True):
            if printed != (block.shown or ""):
                print(f"{page.name} should show:\n{printed}")
        for picture in pictures_of(page):
            print(f"Wrote {shutil.copy(Path(folder, picture), page.parent / picture)}")


if __name__ == "__main__":
    for tutorial in [Path(name) for name in sys.argv[1:]] or TUTORIALS:
        remake_pictures(tutorial)
