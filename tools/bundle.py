"""Packs a build: the server with its libraries, the plain client's wheel, and a platform wheel.

Usage: bundle.py BUILD_FOLDER FOLDER. Only glibc and the NVIDIA driver are left to the host.
"""

import json
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

TOOLCHAIN = Path(sys.prefix).resolve()
ROOT = Path(__file__).resolve().parent.parent


# The server suits any Python. The engine needs 3.12, and says so.
WHEEL_TAG = "py3-none-manylinux_2_34_x86_64"


def run(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True)


def libraries_of(program: Path) -> list[Path]:
    needed = [Path(path) for path in re.findall(r"=> (/.*) \(0x", run("ldd", program))]
    return [path for path in needed if path.resolve().is_relative_to(TOOLCHAIN)]


def install(source: Path, target: Path, search: str, libraries: list[Path]) -> None:
    """Libraries get names of their own, since the host process may have loaded other versions."""
    target.parent.mkdir(parents=True, exist_ok=True)
    run("x86_64-conda-linux-gnu-strip", "-o", target, source)
    changes = [word for x in libraries for word in ("--replace-needed", x.name, own_name(x))]
    run(
        "patchelf",
        *changes,
        *(["--set-soname", target.name] if source in libraries else []),
        target,
    )
    run("patchelf", "--force-rpath", "--set-rpath", f"$ORIGIN/{search}", target)


def own_name(library: Path) -> str:
    return library.name.replace("lib", "libbitraster-", 1)


def list_licences(libraries: list[Path]) -> str:
    """The package and licence of each bundled library."""
    files = {str(library.resolve().relative_to(TOOLCHAIN)) for library in libraries}
    packages = (
        json.loads(path.read_text()) for path in sorted(TOOLCHAIN.glob("conda-meta/*.json"))
    )
    return "".join(
        f"{p['name']} {p['version']}: {p['license']}\n" for p in packages if files & set(p["files"])
    )


def pack_server(server: Path, folder: Path, libraries: list[Path]) -> Path:
    bundle = folder / f"bitraster-server-{run(server, '--version').split()[1]}-linux-x86_64"
    folder.mkdir(parents=True, exist_ok=True)
    shutil.rmtree(bundle, ignore_errors=True)
    install(server, bundle / "bin" / server.name, "../lib", libraries)
    for library in libraries:
        install(library, bundle / "lib" / own_name(library), ".", libraries)
    shutil.copy(ROOT / "LICENSE", bundle)
    (bundle / "THIRD_PARTY").write_text(list_licences(libraries))
    shutil.make_archive(str(bundle), "gztar", folder, bundle.name)
    return bundle


def pack_wheels(engine: Path, bundle: Path, folder: Path, libraries: list[Path]) -> None:
    """The platform wheel is the plain one, with the engine and the server's bundle added."""
    python = (sys.executable, "-m")
    run(
        *python,
        "pip",
        "wheel",
        "--no-deps",
        "--no-build-isolation",
        "-w",
        folder,
        ROOT / "client/python",
    )
    with tempfile.TemporaryDirectory() as temporary:
        run(*python, "wheel", "unpack", "-d", temporary, max(folder.glob("bitraster-*-any.whl")))
        (tree,) = Path(temporary).iterdir()
        shutil.copytree(bundle, tree / "bitraster" / "native")
        install(engine, tree / "bitraster" / engine.name, "native/lib", libraries)
        (record,) = tree.glob("*.dist-info/WHEEL")
        text = record.read_text().replace("py3-none-any", WHEEL_TAG)
        record.write_text(text.replace("Root-Is-Purelib: true", "Root-Is-Purelib: false"))
        run(*python, "wheel", "pack", "-d", folder, tree)


def main(build: Path, folder: Path) -> None:
    server, engine = build / "bitraster-server", build / "_engine.abi3.so"
    libraries = sorted({x.name: x for x in libraries_of(server) + libraries_of(engine)}.values())
    pack_wheels(engine, pack_server(server, folder, libraries), folder, libraries)
    print(*sorted(path for path in folder.iterdir() if path.is_file()), sep="\n")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
