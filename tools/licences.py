"""Collects the licence texts of all that a bundle holds, from the toolchain's packages."""

import functools
import json
import shutil
import sys
from pathlib import Path
from typing import Any

TOOLCHAIN = Path(sys.prefix).resolve()
CUDA_INCLUDE = TOOLCHAIN / "targets/x86_64-linux/include"

# Packages that are linked statically or are headers alone, so that `ldd` does not show them.
COMPILED_IN = ("cuda-cudart-static", "cuda-cccl", "cuda-nvtx-dev", "nanobind")

# prometheus-cpp holds this web server, which has the same MIT terms, and leaves out its notice.
CIVETWEB_NOTICE = """\
Copyright (c) 2013-2021 The CivetWeb developers
Copyright (c) 2004-2013 Sergey Lyubka
Copyright (c) 2013 No Face Press, LLC (Thomas Davis)
Copyright (c) 2013 F-Secure Corporation

"""


@functools.cache
def packages() -> dict[str, dict[str, Any]]:
    records = (json.loads(path.read_text()) for path in sorted(TOOLCHAIN.glob("conda-meta/*.json")))
    return {record["name"]: record for record in records}


def texts_of(name: str) -> Path:
    """The folder of a package's licences, which conda keeps in its cache and does not install."""
    unpacked = Path(packages()[name]["link"]["source"])
    if not unpacked.is_dir():
        sys.exit(f"{unpacked} has left conda's cache: remove .toolchain and run make again")
    return unpacked / "info/licenses"


def first_comment(header: Path) -> str:
    return header.read_text().partition("*/")[0] + "*/\n"


def missing_texts() -> dict[str, str]:
    """The texts that a package's own folder lacks, by the path that each gets."""
    mit = (texts_of("prometheus-cpp") / "LICENSE").read_text()
    llvm = (texts_of("compiler-rt22") / "compiler-rt/LICENSE.TXT").read_text()
    gcc = {
        "GPL-3.0": texts_of("binutils_impl_linux-64") / "COPYING3",
        "RUNTIME.LIBRARY.EXCEPTION": TOOLCHAIN
        / "share/licenses/libstdc++/RUNTIME.LIBRARY.EXCEPTION",
    }
    return {
        "cuda-cccl/CUB": first_comment(CUDA_INCLUDE / "cub/device/device_radix_sort.cuh"),
        "cuda-cccl/Apache-2.0-with-LLVM-exception": llvm,
        "cuda-nvtx-dev/NVTX": first_comment(CUDA_INCLUDE / "nvtx3/nvToolsExt.h"),
        "cuda-nvtx-dev/Apache-2.0-with-LLVM-exception": llvm,
        "libgrpc/xxHash": (texts_of("xxhash") / "LICENSE").read_text(),
        "libprotobuf/NOTICES": (
            TOOLCHAIN / "include/google/protobuf/compiler/notices.h"
        ).read_text(),
        "prometheus-cpp/CivetWeb": CIVETWEB_NOTICE + mit[mit.index("Permission is") :],
    } | {
        f"{library}/{name}": path.read_text()
        for library in ("libgcc", "libstdcxx")
        for name, path in gcc.items()
    }


def write(libraries: list[Path], bundle: Path) -> None:
    """Writes a folder for each package in `licenses`, and their list to THIRD_PARTY."""
    files = {str(library.resolve().relative_to(TOOLCHAIN)) for library in libraries}
    held = [p for p in packages().values() if p["name"] in COMPILED_IN or files & set(p["files"])]
    folder = bundle / "licenses"
    for path, text in missing_texts().items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)
    for name in (package["name"] for package in held):
        if texts_of(name).is_dir():
            shutil.copytree(texts_of(name), folder / name, dirs_exist_ok=True)
        if not (folder / name).is_dir():
            sys.exit(f"{name} comes with no licence text: add it to missing_texts in {__file__}")
    (bundle / "THIRD_PARTY").write_text(
        "".join(f"{p['name']} {p['version']}: {p['license']}\n" for p in held)
    )
