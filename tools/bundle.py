"""Packs the server and the libraries that it needs into a folder that runs from anywhere.

Usage: bundle.py SERVER FOLDER. Only glibc and the NVIDIA driver are left to the host.
"""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

TOOLCHAIN = Path(sys.prefix).resolve()
ROOT = Path(__file__).resolve().parent.parent


def run(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True)


def install(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    run("x86_64-conda-linux-gnu-strip", "-o", target, source)
    run("patchelf", "--force-rpath", "--set-rpath", "$ORIGIN/../lib", target)


def list_licences(libraries: list[Path]) -> str:
    """The package and licence of each bundled library."""
    files = {str(library.resolve().relative_to(TOOLCHAIN)) for library in libraries}
    packages = (
        json.loads(path.read_text()) for path in sorted(TOOLCHAIN.glob("conda-meta/*.json"))
    )
    return "".join(
        f"{p['name']} {p['version']}: {p['license']}\n" for p in packages if files & set(p["files"])
    )


def main(server: Path, folder: Path) -> None:
    bundle = folder / f"bitraster-server-{run(server, '--version').split()[1]}-linux-x86_64"
    shutil.rmtree(bundle, ignore_errors=True)
    needed = [Path(path) for path in re.findall(r"=> (/.*) \(0x", run("ldd", server))]
    libraries = [path for path in needed if path.resolve().is_relative_to(TOOLCHAIN)]
    install(server, bundle / "bin" / server.name)
    for library in libraries:
        install(library, bundle / "lib" / library.name)
    shutil.copy(ROOT / "LICENSE", bundle)
    (bundle / "THIRD_PARTY").write_text(list_licences(libraries))
    print(shutil.make_archive(str(bundle), "gztar", folder, bundle.name))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
