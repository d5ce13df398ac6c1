#!/usr/bin/env bash
# Installs Bitraster as users do, in new virtual environments outside the checkout, and runs it:
# with the oldest Python and packages that it allows, and with the newest.
# Usage: check_install.sh FOLDER, which bundle.py wrote.
set -euo pipefail
packages=$(realpath "$1")
checkout=$(git rev-parse --show-toplevel)
python=$(command -v python)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
manager=$(command -v micromamba || command -v mamba || command -v conda)
get_python() { "$manager" create --yes --quiet --prefix "$PWD/$1" --override-channels --channel conda-forge "$2" >/dev/null; }
for minor in 10 11; do ln -s "$checkout/.toolchain/python3.$minor" python-3.$minor; done
mv python-3.10 python-oldest
get_python python-newest python
# The oldest packages that the client allows.
"$python" - "$checkout/client/python/pyproject.toml" >oldest.txt <<'END'
import pathlib, sys, tomllib
for need in tomllib.loads(pathlib.Path(sys.argv[1]).read_text())["project"]["dependencies"]:
    print(need.replace(">=", "=="))
END
export PATH=/usr/bin:/bin
unset PYTHONPATH BITRASTER_SERVER BITRASTER_ADDRESS

# install oldest|3.11|newest FOLDER PACKAGE
install() {
  local options=()
  [ "$1" = oldest ] && options=(--constraint oldest.txt)
  "python-$1/bin/python" -m venv "$2"
  "$2/bin/pip" install --quiet --disable-pip-version-check --no-compile "${options[@]}" "$3"
}

render_and_fit() {
  "$1/bin/python" -c 'import bitraster as br; br.save_mesh("blob.ply", br.shapes.blob(2))'
  "$1/bin/bitraster" render blob.ply
  "$1/bin/bitraster" fit blob.ply --steps=2 --views=2 --size=32 --out="$1/fit"
}

for age in oldest 3.11 newest; do
  install $age $age-platform "$packages"/bitraster-*manylinux*.whl
  render_and_fit $age-platform
  $age-platform/bin/python - <<'END'
import importlib.metadata, threading, time, bitraster as br
renderer, mesh = br.embedded(), br.shapes.blob(2)
camera = br.Camera.orbit(mesh, height=32, width=32)
assert renderer.render(mesh, camera).fingerprint == br.local().render(mesh, camera).fingerprint
files = [str(path) for path in importlib.metadata.files("bitraster")]
for text in "dist-info/licenses/LICENSE", "cuda-cudart-static/LICENSE", "libgrpc/LICENSE":
    assert any(path.endswith(text) for path in files), text
# The wheel has its own C++ runtime, which must cope with a thread that Python ends as it exits.
threading.Thread(target=lambda: all(iter(renderer.info, None)), daemon=True).start()
time.sleep(0.5)
END
done

for age in oldest newest; do
  install $age $age-client "git+file://$checkout#subdirectory=client/python"
done
if newest-client/bin/bitraster render blob.ply 2>complaint; then exit 1; fi
grep "install the platform wheel" complaint
tar -xzf "$packages"/bitraster-server-*.tar.gz
PATH=$(echo "$scratch"/bitraster-server-*/bin):$PATH
render_and_fit oldest-client
render_and_fit newest-client
