"""Packs a build: the server with its libraries, the plain client's wheel, and a platform wheel.

Usage: bundle.py BUILD_FOLDER FOLDER

Only glibc and the NVIDIA driver are left to the host. auditwheel cannot do this: it never bundles
libstdc++, and ours is newer than the one that manylinux_2_28 promises.
"""

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import licences

ROOT = Path(__file__).resolve().parent.parent
PROGRAMS = ("bitraster-server", "bitraster-health")
# One for each Python before 3.12, and one for all that follow.
ENGINES = (
    "_engine.cpython-310-x86_64-linux-gnu.so",
    "_engine.cpython-311-x86_64-linux-gnu.so",
    "_engine.abi3.so",
)
OWN_LIBRARY = "libbitraster.so"
GLIBC = (2, 28)
GLIBC_LIBRARIES = (
    "ld-linux-x86-64.so.2",
    "libc.so.6",
    "libdl.so.2",
    "libm.so.6",
    "libpthread.so.0",
    "librt.so.1",
)
WHEEL_TAG = "py3-none-manylinux_{}_{}_x86_64".format(*GLIBC)


def run(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True)


def libraries_of(program: Path) -> list[Path]:
    needed = [Path(path) for path in re.findall(r"=> (/.*) \(0x", run("ldd", program))]
    return [path for path in needed if path.resolve().is_relative_to(licences.TOOLCHAIN)]


def check_needs(binary: Path, libraries: list[Path]) -> None:
    """Exits if `binary` needs more of the host than the wheel's tag says."""
    headers = run("x86_64-conda-linux-gnu-objdump", "--private-headers", binary)
    provided = {OWN_LIBRARY, *GLIBC_LIBRARIES, *(library.name for library in libraries)}
    if missing := set(re.findall(r"NEEDED +(\S+)", headers)) - provided:
        sys.exit(f"{binary} needs {sorted(missing)}, which the toolchain lacks")
    for major, minor in re.findall(r"GLIBC_(\d+)\.(\d+)", headers):
        if (int(major), int(minor)) > GLIBC:
            sys.exit(f"{binary} needs glibc {major}.{minor}")


def install(source: Path, target: Path, search: str, libraries: list[Path]) -> None:
    """Libraries get names of their own, since the host process may have loaded other versions."""
    check_needs(source, libraries)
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


def pack_server(build: Path, folder: Path, libraries: list[Path]) -> Path:
    version = run(build / "bitraster-server", "--version").split()[1]
    bundle = folder / f"bitraster-server-{version}-linux-x86_64"
    folder.mkdir(parents=True, exist_ok=True)
    shutil.rmtree(bundle, ignore_errors=True)
    for name in PROGRAMS:
        install(build / name, bundle / "bin" / name, "../lib", libraries)
    install(build / OWN_LIBRARY, bundle / "lib" / OWN_LIBRARY, ".", libraries)
    for library in libraries:
        install(library, bundle / "lib" / own_name(library), ".", libraries)
    shutil.copy(ROOT / "LICENSE", bundle)
    licences.write(libraries, bundle)
    shutil.make_archive(str(bundle), "gztar", folder, bundle.name)
    return bundle


def pack_wheels(build: Path, bundle: Path, folder: Path, libraries: list[Path]) -> None:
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
        for name in ENGINES:
            install(build / name, tree / "bitraster" / name, "native/lib", libraries)
        (record,) = tree.glob("*.dist-info/WHEEL")
        text = record.read_text().replace("py3-none-any", WHEEL_TAG)
        record.write_text(text.replace("Root-Is-Purelib: true", "Root-Is-Purelib: false"))
        run(*python, "wheel", "pack", "-d", folder, tree)


def main(build: Path, folder: Path) -> None:
    needed = (library for name in PROGRAMS + ENGINES for library in libraries_of(build / name))
    libraries = sorted({library.name: library for library in needed}.values())
    pack_wheels(build, pack_server(build, folder, libraries), folder, libraries)
    print(*sorted(path for path in folder.iterdir() if path.is_file()), sep="\n")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
