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
# The triangle is 200 pixels wide and high, and a unit of y is 200 pixels, so both figures are 20,000.
awk -F': ' '$2 + 0 > 19700 && $2 + 0 < 20300 { near++ } END { exit near != 2 }' "$scratch/printed"
