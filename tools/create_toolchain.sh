#!/usr/bin/env bash
# Creates the environment of environment.yml in the folder given, replacing any that is there.
set -euo pipefail
prefix=$1

for manager in micromamba mamba conda; do
  command -v "$manager" >/dev/null || continue
  echo "Creating the toolchain in $prefix with $manager (about 4 GB)"
  rm -rf "$prefix"
  PIP_ROOT_USER_ACTION=ignore "$manager" env create --yes --quiet --prefix "$prefix" --file environment.yml
  # The platform wheel has a module for each Python before 3.12, which needs that Python's headers.
  for version in 3.10 3.11; do
    "$manager" create --yes --quiet --prefix "$prefix/python$version" --override-channels \
      --channel conda-forge "python=$version" >/dev/null
  done
  exit
done

echo "Bitraster builds with a toolchain from conda-forge, and found nothing to install it with." >&2
echo "Put micromamba, mamba or conda on PATH, and run make again." >&2
exit 1
