"""Writes the Python client's Protobuf modules, or with --check, fails if they are out of date."""

import sys
import tempfile
from pathlib import Path

from grpc_tools import protoc

ROOT = Path(__file__).resolve().parent.parent
PACKAGE = Path("bitraster/v1")
WELL_KNOWN = Path(protoc.__file__).with_name("_proto")


def generate(folder: Path) -> dict[str, bytes]:
    protos = sorted(str(path) for path in (ROOT / "proto" / PACKAGE).glob("*.proto"))
    options = [
        f"-I{ROOT / 'proto'}",
        f"-I{WELL_KNOWN}",
        f"--python_out={folder}",
        f"--pyi_out={folder}",
    ]
    if protoc.main(["protoc", *options, *protos]) != 0:
        sys.exit("protoc failed")
    return read_modules(folder)


def read_modules(folder: Path) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in (folder / PACKAGE).glob("*_pb2.py*")}


if __name__ == "__main__":
    client = ROOT / "client" / "python"
    if sys.argv[1:] == ["--check"]:
        with tempfile.TemporaryDirectory() as fresh:
            if generate(Path(fresh)) != read_modules(client):
                sys.exit("The Python Protobuf modules are out of date: run `make proto`.")
    else:
        generate(client)
