#!/usr/bin/env bash
# Installs `core` as a CMake package, builds examples/cpp against it outside the checkout, and runs it.
# Usage: check_cpp_package.sh BUILD_FOLDER, with the toolchain first on PATH.
set -euo pipefail
toolchain=$(dirname "$(dirname "$(command -v cmake)")")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

cmake --install "$1" --prefix "$scratch/installed" >/dev/null
mv "$scratch/installed" "$scratch/moved"  # The package must not remember where it was put.
cp -r examples/cpp "$scratch/example"
cmake -S "$scratch/example" -B "$scratch/build" -G Ninja --log-level=WARNING \
  "-DCMAKE_PREFIX_PATH=$scratch/moved;$toolchain" -DCMAKE_CXX_COMPILER=x86_64-conda-linux-gnu-g++
cmake --build "$scratch/build"
"$scratch/build/triangle" | tee "$scratch/printed"
# The triangle is 32 pixels wide and high, and a unit of y is 32 pixels: both figures are about 512.
[ "$(grep -cE ': (49|50|51|52)[0-9]( |$)' "$scratch/printed")" = 2 ]
