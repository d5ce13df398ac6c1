#!/usr/bin/env bash
# Installs Bitraster as users do, in new virtual environments outside the checkout, and runs it.
# Usage: check_install.sh FOLDER, which bundle.py wrote.
set -euo pipefail
packages=$(realpath "$1")
checkout=$(git rev-parse --show-toplevel)
python=$(command -v python)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
export PATH=/usr/bin:/bin
unset PYTHONPATH BITRASTER_SERVER BITRASTER_ADDRESS

install() {
  "$python" -m venv "$1"
  "$1/bin/pip" install --quiet --disable-pip-version-check "$2"
}

render_and_fit() {
  "$1/bin/python" -c 'import bitraster as br; br.save_mesh("blob.ply", br.shapes.blob(2))'
  "$1/bin/bitraster" render blob.ply
  "$1/bin/bitraster" fit blob.ply --steps=2 --views=2 --size=32 --out="$1/fit"
}

install platform "$packages"/bitraster-*manylinux*.whl
render_and_fit platform
platform/bin/python -c 'import bitraster as br; print(br.embedded().info().version)'
# The wheel has its own C++ runtime, which must cope with a thread that Python ends as it exits.
platform/bin/python - <<'END'
import threading, time, bitraster as br
renderer = br.embedded()
threading.Thread(target=lambda: all(iter(renderer.info, None)), daemon=True).start()
time.sleep(0.5)
END

install client "git+file://$checkout#subdirectory=client/python"
if client/bin/bitraster render blob.ply 2>complaint; then exit 1; fi
grep "install the platform wheel" complaint
tar -xzf "$packages"/bitraster-server-*.tar.gz
PATH=$(echo "$scratch"/bitraster-server-*/bin):$PATH
render_and_fit client
