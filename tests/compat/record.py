"""Records what only a release's binaries can show, in tests/compat/recorded/VERSION."""

import argparse
import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

import bitraster as br
from tests.compat import fit_command, server_surface, snippets
from tests.compat.releases import PROGRAMS, RELEASES, Client, Release
from tests.compat.test_go import run_examples


def write_json(path, data):
    path.write_text(json.dumps(data, indent=2) + "\n")


def write_photos(folder):
    """Ten small views of a shape, with a NeRF-style transforms.json."""
    folder.mkdir()
    # No entry of a pose is zero. One that was would come out of the client's matrix inverse as
    # rounding noise, which may differ between machines.
    angles = 0.3 + 0.6 * np.arange(10)
    eyes = 3 * np.column_stack([np.cos(angles), np.full(10, 0.3), np.sin(angles)])
    camera = br.Camera.look_at(eyes, [0.1, 0.05, -0.07], [0.2, 1, 0.1], height=16, width=16)
    with br.local() as renderer:
        frame = renderer.render(br.shapes.blob(1), camera, dtype="uint8")
        poses = renderer.evaluate(camera.pose)[camera.pose] * [[1], [-1], [-1]]
    frames = []
    for i, pose in enumerate(poses):
        Image.fromarray(np.dstack([frame.color[i], frame.alpha[i]])).save(folder / f"{i}.png")
        matrix = np.linalg.inv(np.vstack([pose, [0, 0, 0, 1]])).round(4)
        frames.append({"file_path": f"{i}.png", "transform_matrix": matrix.tolist()})
    lens = {"fl_x": 22, "fl_y": 22, "w": 16, "h": 16}
    (folder / "transforms.json").write_text(json.dumps(lens | {"frames": frames}) + "\n")


def record_fit_command(client, out, scratch):
    br.save_mesh(out / "mesh.ply", br.shapes.blob(1))
    write_photos(out / "photos")
    ends = {}
    for name, target in fit_command.TARGETS.items():
        ends[name] = fit_command.finish(client, out / target, scratch / name)
        command = ["fit", out / target, "-o", out / f"{name}-fit", *fit_command.OPTIONS]
        program = PROGRAMS / "interrupt_command.py"
        client.python(program, fit_command.INTERRUPTED_STEP, *command, status=130)
    write_json(out / "fit_command.json", ends)


def record(release, binaries, out, scratch):
    server = binaries / "bitraster-server"
    os.environ["BITRASTER_SERVER"] = str(server)
    client = Client(release.tree, server, scratch / "bin")
    client.assert_imports_its_own_package()
    shutil.copy(binaries / "_engine.abi3.so", client.package)

    help_text = subprocess.run([server, "--help"], capture_output=True, text=True).stdout
    surface = {
        "flags": server_surface.flags_in(help_text),
        "metrics": server_surface.metrics_in(server_surface.exposition_after_some_calls()),
    }
    write_json(out / "server.json", surface)

    write_json(out / "python_blocks.json", snippets.run_python(release, client, scratch / "pages"))
    (scratch / "go").mkdir()
    module = snippets.go_module(scratch / "go", release.tree)
    (out / "go_examples.txt").write_text(run_examples(release, module))

    (out / "checkpoints").mkdir()
    steps = client.python(PROGRAMS / "fits.py", "record", out / "checkpoints")
    write_json(out / "checkpoints/steps.json", json.loads(steps))
    record_fit_command(client, out, scratch)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("version", choices=RELEASES)
    parser.add_argument("binaries", type=Path, help="the folder that its `make build` wrote")
    arguments = parser.parse_args()
    for name in ("bitraster-server", "_engine.abi3.so"):
        if not (arguments.binaries / name).is_file():
            parser.error(f"there is no {arguments.binaries / name}")
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        release = Release(arguments.version, scratch / "release")
        if release.recorded.exists():
            parser.error(f"{release.recorded} exists, and a release is recorded only once")
        (scratch / "out").mkdir()
        record(release, arguments.binaries.resolve(), scratch / "out", scratch)
        shutil.copytree(scratch / "out", release.recorded)
    print(f"wrote {release.recorded}")


if __name__ == "__main__":
    main()
