"""Runs the code blocks of a release's manual."""

import re
import shutil
import textwrap

from tests.compat.releases import ROOT, run

SMALL_FIT = "--steps=3 --size=16 --subdivisions=1"

# How to run each shell command, by a pattern for its start: a replacement for what matches.
# Those that would build or deploy only print what they would do.
SHELL_COMMANDS = {
    r"bitraster fit \S+$": rf"\g<0> {SMALL_FIT}",
    r"bitraster render .*": r"\g<0> --size=32",
    r"bitraster check.*": r"\g<0> --runs=2",
    r"bitraster info$": r"\g<0>",
    r"grpcurl ": r"\g<0>",
    r"docker compose (.*) up$": r"docker-compose --project-directory {root} \1 config",
    r"helm install (\w+) deploy/": r"helm template \1 {root}/deploy/",
    r"make (demo|test|bench|load)\b": r"make --directory={root} --dry-run --old-file=build \1",
}
# The shell commands that are not run, and why.
NOT_RUN = {
    r"pip install ": "It needs a package index. `make check-install` installs both packages.",
    r"kubectl ": "It needs a cluster, and runs nothing of ours.",
    r"\S*python -m tests\.compat": "It needs the binaries of a release.",
    r"python -m tests\.benchmarks": "Benchmarks belong to the source tree, and are not an API.",
    r"\(cd client/go && go test .*-bench": "The same. test_go.py compiles this one.",
}

# What the Go blocks take for granted. They end with the variables `unit` and `err`.
GO_PROGRAM = """package main

import (
	"context"
	"fmt"

	"bitraster"
	"bitraster/pb"
)

func main() {
	ctx, token := context.Background(), ""
	%s
	fmt.Println(unit, err)
}
"""


def blocks_of(text):
    """The language and the code of each fenced block."""
    found = re.findall(r"^ *```(\w*)\n(.*?)^ *```$", text, re.DOTALL | re.MULTILINE)
    assert 2 * len(found) == len(re.findall(r"^ *(?:```|~~~)", text, re.MULTILINE))
    return [(language, textwrap.dedent(code)) for language, code in found]


def code_by_page(release, language):
    """A page's blocks continue from each other, so they are joined."""
    pages = {
        page: "".join(code for kind, code in blocks_of(text) if kind == language)
        for page, text in release.pages().items()
    }
    return {page: code for page, code in pages.items() if code}


def at_address(code, address):
    """Points a block at a private server, in place of the address that the manual gives."""
    return re.sub(r"127\.0\.0\.1:50051|HOST:PORT", address, code)


def run_python(release, client, folder):
    """What each page prints."""
    printed = {}
    for page, code in code_by_page(release, "python").items():
        (folder / page).mkdir(parents=True)
        printed[page] = client.python("-Werror::UserWarning", "-c", code, cwd=folder / page)
    return printed


def shell_commands(release):
    """Each command without its comment. A quoted argument may span lines."""
    for code in code_by_page(release, "sh").values():
        for command in re.findall(r"(?:'[^']*'|[^'\n])+", re.sub(r" +# .*", "", code)):
            yield command.strip()


def runnable(command):
    """The command as it is run, or None if NOT_RUN lists it."""
    for pattern, replacement in SHELL_COMMANDS.items():
        if re.match(pattern, command):
            return re.sub(pattern, replacement.format(root=ROOT), command, count=1)
    assert any(re.match(pattern, command) for pattern in NOT_RUN), (
        f"list {command!r} in SHELL_COMMANDS, or with a reason in NOT_RUN"
    )
    return None


def go_module(folder, tree):
    """Makes `folder` a module that depends on the Go package of `tree`, as the manual says to."""
    package = tree / "client/go"
    for name in ("go.mod", "go.sum"):
        shutil.copy(package / name, folder)
    edits = ["-module=user", "-require=bitraster@v0.0.0", f"-replace=bitraster={package}"]
    run("go", "mod", "edit", *edits, cwd=folder)
    assert run("go", "list", "-f", "{{.Dir}}", "bitraster", cwd=folder).strip() == str(package)
    return folder
