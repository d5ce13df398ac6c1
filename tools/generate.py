"""Writes the Python and the C++ that follow from the protos. With --check, it only compares."""

import importlib
import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from grpc_tools import protoc

ROOT = Path(__file__).resolve().parent.parent
WELL_KNOWN_TYPES = Path(protoc.__file__).with_name("_proto")
# protoc makes a module refuse any older Protobuf than its own. Without that check, a module only
# hands its descriptor to a builder that 4.25 has too, as check_install.sh shows.
VERSION_CHECK = re.compile(
    rb"^from google.protobuf import runtime_version .*?\n|^_runtime_version\.Validate.*?^\)\n",
    re.MULTILINE | re.DOTALL,
)


def python_modules() -> dict[Path, bytes]:
    protos = sorted(map(str, (ROOT / "proto").rglob("*.proto")))
    with tempfile.TemporaryDirectory() as folder:
        includes = [f"-I{ROOT / 'proto'}", f"-I{WELL_KNOWN_TYPES}"]
        outputs = [f"--python_out={folder}", f"--pyi_out={folder}"]
        if protoc.main(["protoc", *includes, *outputs, *protos]) != 0:
            sys.exit("protoc failed")
        modules = {path.relative_to(folder): path for path in Path(folder).rglob("*_pb2.py*")}
        return {
            ROOT / "client/python" / name: VERSION_CHECK.sub(b"", path.read_bytes())
            for name, path in modules.items()
        }


def generated_files() -> Iterator[tuple[Path, bytes]]:
    yield from python_modules().items()
    # It reads the messages from those modules, so it is imported once they are written.
    yield from importlib.import_module("cpp_settings").generate(ROOT).items()


if __name__ == "__main__":
    for path, contents in generated_files():
        if path.exists() and path.read_bytes() == contents:
            continue
        if sys.argv[1:] == ["--check"]:
            sys.exit(f"{path.relative_to(ROOT)} is out of date: run `make proto`.")
        path.write_bytes(contents)
