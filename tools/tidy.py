"""Runs clang-tidy on every source file. Usage: tidy.py BUILD_FOLDER [FILE...].

clang rejects nvcc's flags, so this writes its own, and reads .cu files as the host sees them.
"""

import concurrent.futures
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

TOOLCHAIN = Path(sys.prefix)
CUDA = TOOLCHAIN / "targets" / "x86_64-linux"


def flags(build: Path, source: Path) -> list[str]:
    includes = [
        build / "generated",
        build / "tidy",
        TOOLCHAIN / "include",
        Path(sysconfig.get_path("include")),
        Path(sysconfig.get_path("purelib")) / "nanobind" / "include",
        CUDA / "include",
        CUDA / "include" / "cccl",
    ]
    common = [
        "-std=c++20",
        "-march=x86-64-v3",
        "--target=x86_64-conda-linux-gnu",
        f"--gcc-toolchain={TOOLCHAIN}",
        f"--sysroot={TOOLCHAIN / 'x86_64-conda-linux-gnu' / 'sysroot'}",
        '-DBITRASTER_ARCHITECTURES=""',
        '-DBITRASTER_VERSION=""',
        "-I.",
        *(f"-isystem{folder}" for folder in includes),
    ]
    cuda = [
        "-xcuda",
        "--cuda-host-only",
        "-nocudalib",
        f"--cuda-path={CUDA}",
        "-Wno-unknown-cuda-version",
    ]
    return common + cuda if source.suffix == ".cu" else common


def main(build: Path, sources: list[Path]) -> bool:
    (build / "tidy").mkdir(exist_ok=True)
    (build / "tidy" / "curand_mtgp32_kernel.h").touch()  # clang's CUDA prelude includes it.

    sources = sources or units(build)

    def check(source: Path) -> bool:
        command = ["clang-tidy", "--quiet", str(source), "--", *flags(build, source)]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        if result.returncode != 0:
            print(result.stdout or result.stderr, flush=True)
        return result.returncode == 0

    with concurrent.futures.ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        passed = list(pool.map(check, sources))
    print(f"clang-tidy: {sum(passed)} of {len(passed)} units are clean")
    return all(passed)


def units(build: Path) -> list[Path]:
    """Reading the headers takes most of the time, so each folder's files are joined."""
    groups: dict[str, list[Path]] = {}
    for top in ("core", "embedded", "server", "tests"):
        for path in sorted(Path(top).rglob("*.c[cu]")):
            alone = path.stem in ("main", "checkpoints")  # Each is a program of its own.
            name = "_".join(path.parts if alone else path.parts[:-1]) + (
                "" if alone else path.suffix
            )
            groups.setdefault(name, []).append(path)
    for name, paths in groups.items():
        lines = (f'#include "{path}"  // NOLINT(bugprone-suspicious-include)\n' for path in paths)
        (build / "tidy" / name).write_text("".join(lines))
    return [build / "tidy" / name for name in groups]


if __name__ == "__main__":
    sys.exit(not main(Path(sys.argv[1]), list(map(Path, sys.argv[2:]))))
