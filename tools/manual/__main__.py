"""Builds the manual as a site. A warning, or a broken link or anchor, fails the build."""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

from sphinx.cmd.build import build_main

from . import ROOT, python_reference, rpc_reference, written_pages


def run_sphinx(source: Path, site: Path) -> int:
    """Builds the pages in `source` into `site`, strictly, and returns an exit status."""
    options = ["--fail-on-warning", "--quiet", f"--doctree-dir={source / '.doctrees'}"]
    return build_main([*options, f"--conf-dir={Path(__file__).parent}", str(source), str(site)])


def build(output: Path) -> int:
    """Writes the site into `output`, and returns an exit status."""
    with tempfile.TemporaryDirectory() as scratch:
        source, site = Path(scratch, "source"), Path(scratch, "site")
        written_pages.write(ROOT, source)
        python_reference.write(source / written_pages.PYTHON_REFERENCE)
        rpc_reference.write(ROOT / "proto", source / written_pages.RPC_REFERENCE)
        if status := run_sphinx(source, site):
            print("The manual was not built, because every warning is an error.", file=sys.stderr)
            return status
        if missing := python_reference.missing_from(site / "objects.inv"):
            print(f"The Python reference lacks {', '.join(missing)}.", file=sys.stderr)
            return 1
        if (output / "objects.inv").exists():  # An earlier build, and nobody's own files.
            shutil.rmtree(output)
        shutil.copytree(site, output, dirs_exist_ok=True)
    print(f"Wrote {output / 'index.html'}")
    return 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, nargs="?", default=ROOT / "build" / "docs")
    sys.exit(build(parser.parse_args().output))
