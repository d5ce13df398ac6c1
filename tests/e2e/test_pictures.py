"""`photograph` and `bitraster render`, on meshes whose faces are doubled or badly wound."""

import numpy as np
import pytest
from PIL import Image

import bitraster as br
from bitraster._cli.main import main
from bitraster.pictures import photograph, studio_lighting
from tests.e2e.helpers import noise

BLOB = br.shapes.blob(2)
RED_AND_BLUE = np.float32([[1, 0, 0], [0, 0, 1]])


def picture(renderer, mesh, framed=None):
    camera = br.Camera.orbit(framed or mesh, views=2, height=48, width=48)
    return photograph(renderer, mesh, camera).astype(int)


def fans(quads):
    return quads[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3)


def torus(n=16):
    u, v = np.indices((n, n)).reshape(2, -1)
    around, tube = 2 * np.pi * u / n, 2 * np.pi * v / n
    radius = 2 + np.cos(tube)
    vertices = np.stack([radius * np.cos(around), np.sin(tube), radius * np.sin(around)], 1)
    steps = [(0, 0), (0, 1), (1, 1), (1, 0)]
    return vertices, np.stack([(u + i) % n * n + (v + j) % n for i, j in steps], 1)


def plain_render(renderer, mesh):
    camera = br.Camera.orbit(mesh, views=2, height=48, width=48)
    lighting = studio_lighting(renderer, camera)
    return renderer.render(
        mesh, camera, dtype="uint8", lighting=lighting, background=[1, 1, 1]
    ).color


@pytest.mark.parametrize("mesh", [BLOB, br.shapes.cube(), BLOB.replace(faces=BLOB.faces[:99])])
def test_an_ordinary_mesh_is_drawn_as_it_is(cpu, mesh):
    np.testing.assert_array_equal(picture(cpu, mesh), plain_render(cpu, mesh))


def test_a_mesh_with_its_own_normals_is_drawn_as_it_is(cpu):
    faces = np.vstack([BLOB.faces, BLOB.faces[:, ::-1]])
    mesh = BLOB.replace(faces=faces, normals=noise(1, *BLOB.vertices.shape))
    np.testing.assert_array_equal(picture(cpu, mesh), plain_render(cpu, mesh))


FAULTS = {
    "doubled": lambda f: np.vstack([f, f[:, ::-1]]),
    "doubled and shuffled": lambda f: np.random.default_rng(0).permutation(
        np.vstack([f, f[:, [1, 0, 2]]])
    ),
    "partly doubled": lambda f: np.vstack([f[::2, ::-1], f]),
    "repeated": lambda f: np.vstack([f, f[::3], f[::3]]),
    "flipped at random": lambda f: np.where(noise(0, len(f), 1) < 0, f, f[:, ::-1]),
    "flipped, with faces that have no area": lambda f: np.vstack(
        [f[:40, ::-1], f[40:], f[:, [0, 0, 1]]]
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("mesh", [BLOB, br.shapes.cube()], ids=["blob", "cube"])
def test_faulty_faces_look_like_sound_ones(cpu, mesh, fault):
    faulty = mesh.replace(faces=FAULTS[fault](mesh.faces))
    assert (np.abs(picture(cpu, faulty) - picture(cpu, mesh)) > 2).mean() < 0.002


@pytest.mark.parametrize("count", [256, 100, 1])
def test_doubled_quads_may_have_other_diagonals_and_colours_behind(cpu, count):
    vertices, quads = torus()
    front, back = fans(quads[:count]), fans(quads[:count, ::-1])
    colors = br.Attribute(np.repeat(RED_AND_BLUE, len(front), 0), "face")
    doubled = br.Mesh(vertices, np.vstack([front, back]), colors)
    apart = br.Mesh(np.vstack([vertices] * 2), np.vstack([front, back + len(vertices)]), colors)
    camera = br.Camera.orbit(br.Mesh(vertices[front].reshape(-1, 3), []), height=48, width=48)
    lighting = studio_lighting(cpu, camera)
    expected = cpu.render(
        apart, camera, dtype="uint8", lighting=lighting, background=[1, 1, 1], cull="back"
    ).color
    assert (np.abs(photograph(cpu, doubled, camera) - expected.astype(int)) > 2).mean() < 0.002


@pytest.mark.parametrize("layout", ["corner", "indexed", "textured"])
def test_the_front_one_of_two_faces_gives_the_colour(cpu, layout):
    count = len(BLOB.faces)
    outside = noise(2, count, 3, 3) / 2 + 0.5
    both = np.vstack([np.zeros_like(outside), outside])

    def painted(faces, corners, materials):
        if layout == "corner":
            return br.Mesh(BLOB.vertices, faces, br.Attribute(corners, "corner"))
        rows = np.arange(3 * len(faces)).reshape(-1, 3)
        if layout == "indexed":
            return br.Mesh(BLOB.vertices, faces, br.Attribute(corners.reshape(-1, 3), indices=rows))
        uv = br.Attribute(corners[..., :2], "corner")
        textures = [np.zeros((1, 1, 3)), noise(3, 4, 4, 3) / 2 + 0.5]
        return br.Mesh(BLOB.vertices, faces, uv=uv, textures=textures, face_materials=materials)

    doubled = painted(np.vstack([BLOB.faces[:, ::-1], BLOB.faces]), both, np.repeat([0, 1], count))
    single = painted(BLOB.faces, outside, np.ones(count, int))
    assert (np.abs(picture(cpu, doubled) - picture(cpu, single)) > 2).mean() < 0.002


def test_lazy_and_batched_vertices(cpu):
    doubled = BLOB.replace(faces=FAULTS["doubled"](BLOB.faces))
    moves = br.pose(translation=[[0, 0, 0], [0, 0.2, 0]])
    ours, sound = (picture(cpu, mesh.transformed(moves), BLOB) for mesh in (doubled, BLOB))
    assert (np.abs(ours - sound) > 2).mean() < 0.002


def test_a_bad_index_is_still_refused(cpu):
    with pytest.raises(br.InvalidArgumentError, match="faces"):
        picture(cpu, BLOB.replace(faces=BLOB.faces + 1))


def rendered(path):
    output = path.with_suffix(".png")
    assert main(["render", str(path), "--size=48", "--device=cpu", "-o", str(output)]) == 0
    return np.asarray(Image.open(output), int)


def test_the_command_moves_only_a_distant_mesh(cpu, tmp_path, capsys):
    br.save_mesh(tmp_path / "near.obj", BLOB)
    br.save_mesh(tmp_path / "far.obj", BLOB.replace(vertices=BLOB.vertices + np.full(3, 5e6)))
    near, far = rendered(tmp_path / "near.obj"), rendered(tmp_path / "far.obj")
    np.testing.assert_array_equal(near, picture(cpu, BLOB)[0])
    assert (np.abs(near - far) > 2).mean() < 0.002
    assert capsys.readouterr().err == ""


def test_the_command_prints_a_warning_as_one_line(tmp_path, capsys):
    (tmp_path / "m.obj").write_text("mtllib lost.mtl\nv 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 3\n")
    rendered(tmp_path / "m.obj")
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("bitraster: warning: ")
    assert "lost.mtl" in line
