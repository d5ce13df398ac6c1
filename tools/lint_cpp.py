"""Checks the C++ with clang.

    lint_cpp.py tidy BUILD_FOLDER [FILE...]     runs clang-tidy on every source file
    lint_cpp.py alone BUILD_FOLDER [FILE...]    compiles every header and source file on its own

A unity build would hide a missing #include, which the second finds. Reading the libraries' headers
would take it a quarter of an hour, so those in PRECOMPILED are read once and given to every file.
Files that are named on the command line get no such help.
clang rejects nvcc's flags, so this writes its own, and reads .cu files as the host sees them.
"""

import argparse
import concurrent.futures
import os
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

TOOLCHAIN = Path(sys.prefix)
CUDA = TOOLCHAIN / "targets" / "x86_64-linux"
FOLDERS = ("core", "embedded", "engine", "examples", "server", "tests")
PRECOMPILED = {
    "cuda": "algorithm functional immintrin.h map absl/status/statusor.h "
    "absl/synchronization/mutex.h",
    "c++": "absl/status/statusor.h bitraster/v1/service.pb.h",
}


def language(source: Path) -> str:
    """Most of core is for .cu files, and the rest compiles as CUDA too."""
    return "cuda" if source.suffix == ".cu" or source.parts[0] == "core" else "c++"


def flags(build: Path, language: str) -> list[str]:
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
    return common + (cuda if language == "cuda" else ["-xc++"])


def tidy_command(build: Path, source: Path) -> list[str]:
    options = ["--quiet", "--experimental-custom-checks"]
    return ["clang-tidy", *options, str(source), "--", *flags(build, language(source))]


def compile_command(build: Path, source: Path) -> list[str]:
    return ["clang++-22", "-fsyntax-only", *flags(build, language(source)), str(source)]


def precompile(build: Path, language: str) -> list[str]:
    """Returns the options that give a file the libraries' headers."""
    header, output = (build / "tidy" / f"libraries-{language}.{suffix}" for suffix in ("h", "pch"))
    header.write_text("".join(f"#include <{name}>\n" for name in PRECOMPILED[language].split()))
    options = ["-S", "-Xclang", "-emit-pch", "-fpch-instantiate-templates", "-o", str(output)]
    subprocess.run(["clang++-22", *options, *flags(build, language), str(header)], check=True)
    return ["-Xclang", "-include-pch", "-Xclang", str(output)]


def passes(command: list[str]) -> bool:
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        print(result.stdout or result.stderr, flush=True)
    return result.returncode == 0


def files_to_compile() -> list[Path]:
    """All but the headers that another file includes first, which shows that they stand alone."""
    paths = (path for top in FOLDERS for path in Path(top).rglob("*"))
    files = {path for path in paths if path.suffix in (".h", ".cc", ".cu")}
    firsts = (re.search(r'^#include (["<])(.*)[">]', path.read_text(), re.M) for path in files)
    return sorted(files - {Path(first[2]) for first in firsts if first and first[1] == '"'})


def units(build: Path) -> list[Path]:
    """Reading the headers takes most of the time, so each folder's files are joined."""
    groups: dict[str, list[Path]] = {}
    for top in FOLDERS:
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


def main() -> bool:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("check", choices=["tidy", "alone"])
    parser.add_argument("build", type=Path)
    parser.add_argument("files", type=Path, nargs="*")
    arguments = parser.parse_args()
    build = arguments.build
    (build / "tidy").mkdir(exist_ok=True)
    (build / "tidy" / "curand_mtgp32_kernel.h").touch()  # clang's CUDA prelude includes it.
    if arguments.check == "tidy":
        commands = [tidy_command(build, path) for path in arguments.files or units(build)]
    elif arguments.files:
        commands = [compile_command(build, path) for path in arguments.files]
    else:
        libraries = {name: precompile(build, name) for name in PRECOMPILED}
        commands = [compile_command(build, x) + libraries[language(x)] for x in files_to_compile()]
    with concurrent.futures.ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        passed = list(pool.map(passes, commands))
    print(f"{arguments.check}: {sum(passed)} of {len(passed)} are clean")
    return all(passed)


if __name__ == "__main__":
    sys.exit(not main())
