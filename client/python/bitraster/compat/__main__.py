"""Runs a Python program with Bitraster in place of nvdiffrast, Kaolin and gsplat.

The program gets a fresh interpreter, which `install` reaches as it does any child. So its
`sys.argv`, `sys.path`, `__main__`, tracebacks and exit status are those of a plain `python`.
"""

import os
import subprocess
import sys

from bitraster.compat import install

_USAGE = """\
usage: python [options] -m bitraster.compat (program.py | -m module | -c code) [arguments]

Runs a Python program with Bitraster in place of nvdiffrast, Kaolin and gsplat."""


def _interpreter_options() -> list[str]:
    """The options before `-m`, which may be joined to them and to its argument, as in `-um`."""
    options = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv) + 1]
    if not options[-1].startswith("-"):
        options.pop()
    joined = options.pop().partition("m")[0]
    return options if joined == "-" else [*options, joined]


def main() -> int:
    """Runs the program that the command line names, and returns an exit status if it returns."""
    first = sys.argv[1] if len(sys.argv) > 1 else "-"
    if first in ("-h", "--help"):
        print(_USAGE)
        return 0
    if first.startswith("-") and first[:2] not in ("-m", "-c"):
        print(_USAGE, file=sys.stderr)
        return 2
    if sys.flags.ignore_environment or sys.flags.no_site:
        print(
            "python -m bitraster.compat does not work with -E, -I or -S. Call "
            "bitraster.compat.install() at the top of the program instead.",
            file=sys.stderr,
        )
        return 2
    install()
    command = [sys.executable, *_interpreter_options(), *sys.argv[1:]]
    if os.name == "posix":
        os.execv(sys.executable, command)
    return subprocess.call(command)


if __name__ == "__main__":
    sys.exit(main())
