"""`bitraster fit`, and small versions of the examples."""

import json
import signal
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import bitraster as br
from bitraster._cli.main import main
from bitraster.shape_fitting import views_around
from tests.e2e.helpers import run_example

TARGET = br.shapes.blob(3)
SMALL = ["--size=64", "--subdivisions=3"]


def iou_with_target(renderer, mesh):
    camera, _ = views_around(TARGET, 5, 128, turn=61)
    ours, theirs = (renderer.render(m, camera).face_id >= 0 for m in (mesh, TARGET))
    return (ours & theirs).sum() / (ours | theirs).sum()


def test_interrupted_fit_resumes_to_the_same_mesh(renderer, tmp_path, capsys):
    br.save_mesh(tmp_path / "blob.ply", TARGET)
    command = ["fit", str(tmp_path / "blob.ply"), *SMALL, "--steps=600", "-o"]
    assert main([*command, str(tmp_path / "whole")]) == 0
    assert iou_with_target(renderer, br.load_mesh(tmp_path / "whole/mesh.ply")) > 0.97

    broken = [*command, str(tmp_path / "broken")]
    assert main([*broken, "--resume"]) == 1
    with subprocess.Popen(
        [sys.executable, "-m", "bitraster", *broken], stderr=subprocess.PIPE
    ) as process:
        seen = b""
        while b"loss" not in seen and process.poll() is None:  # The progress bar has moved.
            seen += process.stderr.read1()
        process.send_signal(signal.SIGINT)
        process.communicate()
    assert process.returncode == 130
    assert main(broken) == 1
    assert "resume from it" in capsys.readouterr().err
    assert main([*broken, "--resume"]) == 0
    for name in ("mesh.ply", "loss.png", "fit.gif"):
        assert (tmp_path / "broken" / name).read_bytes() == (tmp_path / "whole" / name).read_bytes()
    assert Image.open(tmp_path / "whole/fit.gif").n_frames > 20


def write_dataset(renderer, folder, transparent):
    camera, _ = views_around(TARGET, 16, 128)
    frame = renderer.render(
        TARGET, camera, dtype="uint8", background=None if transparent else [1, 1, 1]
    )
    poses = renderer.evaluate(camera.pose)[camera.pose] * [[1], [-1], [-1]]
    frames = []
    for i, pose in enumerate(poses):
        image = Image.fromarray(frame.color[i])
        if transparent:
            image = Image.frombytes(
                "RGBa", image.size, np.dstack([frame.color[i], frame.alpha[i]]).tobytes()
            ).convert("RGBA")
        image.save(folder / f"r_{i}.png")
        frames.append(
            {
                "file_path": f"./r_{i}",
                "transform_matrix": np.linalg.inv(np.vstack([pose, [0, 0, 0, 1]])).tolist(),
            }
        )
    focal = 64 / np.tan(np.radians(20))
    lens = (
        {"camera_angle_x": np.radians(40)}
        if transparent
        else {"fl_x": focal, "fl_y": focal, "w": 128, "h": 128}
    )
    (folder / "transforms.json").write_text(json.dumps(lens | {"frames": frames}))


@pytest.mark.parametrize("transparent", [True, False])
def test_fit_to_a_folder_of_images(renderer, tmp_path, transparent):
    write_dataset(renderer, tmp_path, transparent)
    assert main(["fit", str(tmp_path), *SMALL, "--steps=300", "-o", str(tmp_path / "out")]) == 0
    mesh = br.load_mesh(tmp_path / "out/mesh.ply")
    assert iou_with_target(renderer, mesh) > 0.95
    assert mesh.attributes.std(0).min() > 0.15


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (None, "there is no"),
        ("{", "transforms.json: Expecting"),
        ('{"frames": []}', "has no frames"),
        ('{"frames": [{"file_path": "gone"}]}', "frame 0: there is no image"),
        ('{"frames": [{"file_path": "a"}]}', "frame 0: 'camera_angle_x' is missing"),
    ],
)
def test_bad_folders_name_the_cause(tmp_path, capsys, contents, message):
    Image.new("RGB", (4, 4)).save(tmp_path / "a.png")
    if contents:
        (tmp_path / "transforms.json").write_text(contents)
    assert main(["fit", str(tmp_path), "-o", str(tmp_path / "out")]) == 1
    assert message in capsys.readouterr().err


def figure(name, *arguments, folder):
    return float(run_example(name, *arguments, folder=folder).split()[-1])


def test_shape_example(tmp_path):
    assert (
        figure("fit_shape.py", "--steps=200", "--size=96", "--subdivisions=4", folder=tmp_path)
        >= 0.98
    )


def test_texture_example(tmp_path):
    assert figure("fit_texture.py", "--steps=200", "--size=64", folder=tmp_path) >= 35


def test_pose_example(tmp_path):
    assert figure("fit_pose.py", "--steps=120", "--size=48", folder=tmp_path) < 0.5
