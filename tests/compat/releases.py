"""The releases, their source trees, and a way to run programs against any tree's client."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

# Each version, with its commit. docs/compatibility.md says how to add one.
RELEASES = {
    "0.1.0": "e38a0df1ff2938c5baceca2252879735b8e5324d",
}

ROOT = Path(__file__).resolve().parents[2]
PROGRAMS = Path(__file__).resolve().with_name("programs")
RECORDED = Path(__file__).resolve().with_name("recorded")
TIMEOUT_SECONDS = 1200  # For each command. It only turns a hang into a failure.


def run(*command, status=0, **options):
    """Returns the standard output of a command, which must end with `status`."""
    words = [str(word) for word in command]
    done = subprocess.run(words, capture_output=True, text=True, timeout=TIMEOUT_SECONDS, **options)
    if done.returncode != status:
        message = f"{' '.join(words)} ended with {done.returncode}\n{done.stdout}{done.stderr}"
        pytest.fail(message, pytrace=False)
    return done.stdout


class Release:
    """`tree` holds its source, from git's history, and `recorded` what its binaries wrote."""

    def __init__(self, version, folder, repository=ROOT):
        self.version, self.tree, self.recorded = version, folder, RECORDED / version
        commit = RELEASES[version]
        archive = subprocess.run(["git", "archive", commit], cwd=repository, capture_output=True)
        if archive.returncode:
            raise LookupError(
                f"release {version} is commit {commit}, which git cannot read in {repository} "
                f"({archive.stderr.decode().strip()}). In a shallow clone, run "
                "`git fetch --unshallow`."
            )
        folder.mkdir(parents=True, exist_ok=True)
        subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)

    def pages(self):
        """The text of each page of its manual, by path."""
        paths = [self.tree / "README.md", *sorted(self.tree.glob("docs/**/*.md"))]
        return {str(path.relative_to(self.tree)): path.read_text() for path in paths}


class Client:
    """Runs commands that can import only `tree`'s Python package, and that start `server`.

    `folder` becomes the first entry of their PATH, with `bitraster` and `bitraster-server` in it.
    """

    def __init__(self, tree, server, folder):
        self.package = tree / "client/python/bitraster"
        project = tomllib.loads((self.package.parent / "pyproject.toml").read_text())["project"]
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "bitraster-server").symlink_to(Path(server).resolve())
        for name, entry_point in project["scripts"].items():
            module, function = entry_point.split(":")
            (folder / name).write_text(
                f"#!{sys.executable}\nimport sys, {module}\nsys.exit({module}.{function}())\n"
            )
            (folder / name).chmod(0o755)
        self.environment = {
            **{name: v for name, v in os.environ.items() if not name.startswith("BITRASTER_")},
            "BITRASTER_SERVER": str(folder / "bitraster-server"),
            "COMPAT_PACKAGE": str(self.package),  # See programs/sitecustomize.py.
            "PATH": os.pathsep.join([str(folder), os.environ["PATH"]]),
            "PYTHONPATH": os.pathsep.join([str(PROGRAMS), str(self.package.parent)]),
        }

    def run(self, *command, variables=None, **options):
        return run(*command, env=self.environment | (variables or {}), **options)

    def python(self, *arguments, **options):
        return self.run(sys.executable, *arguments, **options)

    def assert_imports_its_own_package(self):
        code = "import sys, bitraster; print(bitraster.__path__[0]); print(sys.meta_path[0])"
        path, first_finder = self.python("-c", code, cwd=PROGRAMS).splitlines()
        assert Path(path) == self.package
        assert "OnePackageFinder" in first_finder
