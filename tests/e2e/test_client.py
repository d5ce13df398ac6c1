"""What users bring: their own arrays, PyTorch, the command line and the examples."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import bitraster as br
import bitraster.torch
from bitraster._cli.main import main
from tests.e2e.helpers import noise, run_example

MESH = br.shapes.blob(2)
CAMERA = br.Camera.orbit(MESH, views=2, height=24, width=32)
UPSTREAM = noise(1, 2, 24, 32, 3)


@pytest.mark.parametrize(
    "convert",
    [
        lambda a: a.astype(np.float64 if a.dtype.kind == "f" else np.int64),
        lambda a: a.astype(a.dtype.newbyteorder(">")),
        lambda a: np.repeat(a, 2, 1)[:, ::2],
        np.asfortranarray,
        np.ndarray.tolist,
        torch.tensor,
        br.Resident,
    ],
)
def test_any_kind_of_array_gives_the_same_bits(renderer, convert):
    mesh = br.Mesh(*map(convert, (MESH.vertices, MESH.faces, MESH.attributes)))
    assert renderer.render(mesh, CAMERA).fingerprint == renderer.render(MESH, CAMERA).fingerprint


def test_narrow_types_in_and_out(renderer):
    exact = renderer.render(MESH, CAMERA).color
    assert exact.flags.writeable
    np.testing.assert_array_equal(
        renderer.render(MESH, CAMERA, dtype=np.float16).color, exact.astype(np.float16)
    )
    np.testing.assert_array_equal(
        renderer.render(MESH, CAMERA, dtype="uint8").color, np.rint(exact.clip(0, 1) * 255)
    )
    as_bytes = MESH.replace(attributes=np.rint(MESH.attributes * 255).astype(np.uint8))
    np.testing.assert_allclose(renderer.render(as_bytes, CAMERA).color, exact, atol=1 / 255)


def test_frame_says_how_to_get_a_missing_output(renderer):
    with pytest.raises(AttributeError, match="ask for 'normal' with outputs="):
        _ = renderer.render(MESH, CAMERA).normal


def test_autograd_gives_the_bits_of_backward(renderer):
    vertices = torch.tensor(MESH.vertices, dtype=torch.float64, requires_grad=True)
    colors = MESH.attributes.copy()
    azimuth = torch.tensor([30.0, 210], requires_grad=True)
    camera = br.Camera.orbit(MESH, azimuth=azimuth, height=24, width=32)
    frame = bitraster.torch.render(renderer, br.Mesh(vertices, MESH.faces, colors), camera)
    colors[:] = 0  # Backward must see what forward saw.
    (frame.color * torch.tensor(UPSTREAM)).sum().backward()

    expected = renderer.backward(MESH, camera, color=UPSTREAM, wrt=[MESH.vertices, azimuth])
    assert frame.fingerprint == renderer.render(MESH, CAMERA).fingerprint
    assert (vertices.grad.dtype, frame.face_id.requires_grad) == (torch.float64, False)
    np.testing.assert_array_equal(vertices.grad, expected.vertices)
    np.testing.assert_array_equal(azimuth.grad, expected[azimuth])


def test_autograd_refuses_a_gradient_that_does_not_exist(renderer):
    mesh = MESH.replace(vertices=torch.tensor(MESH.vertices, requires_grad=True))
    with pytest.raises(br.InvalidArgumentError, match="no gradient"):
        bitraster.torch.render(renderer, mesh, CAMERA, silhouette="none").alpha.sum().backward()


def test_command_line(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    lines = [f"v {x} {y} {z}" for x, y, z in MESH.vertices] + [
        f"f {a} {b} {c}" for a, b, c in MESH.faces + 1
    ]
    Path("blob.obj").write_text("\n".join(lines))
    assert main(["render", "blob.obj"]) == 0
    picture = np.asarray(Image.open("blob.png"))
    assert (picture[0] == 255).all()
    assert picture[200:300, 200:300].std() > 5
    assert main(["render", "blob.obj", "--turntable", "--size", "40"]) == 0
    assert Image.open("blob.gif").n_frames == 48
    assert main(["info"]) == 0
    assert "numerics version" in capsys.readouterr().out
    assert main(["render", "absent.obj"]) == 1
    assert "absent.obj: No such file" in capsys.readouterr().err


def test_neural_shader_example_learns_shape_and_shading(tmp_path):
    lines = run_example("neural_shader.py", "--steps=80", "--size=48", folder=tmp_path).splitlines()
    first, last = (np.array(line.split()[3::2], float) for line in (lines[0], lines[-1]))
    assert (last < first / 5).all()
