"""Ordinary mesh files load with their vertices in order, and broken ones say what is wrong."""

import struct

import numpy as np
import pytest
import trimesh
from PIL import Image

import bitraster as br
from tests.e2e.helpers import pixel_camera

# The second vertex is unused.
VERTICES = np.array([[0, 0, 1], [9, 9, 9], [4, 0, 1], [4, 4, 1], [0, 4, 1]], np.float32)
FACES = np.array([[0, 2, 3], [0, 3, 4]])
POINTS = "".join(f"v {x} {y} {z}\n" for x, y, z in VERTICES)
PICTURE = np.array([[[255, 0, 0], [0, 255, 0]], [[0, 0, 255], [255, 255, 0]]], np.uint8)


def load(folder, name, contents):
    (folder / name).write_bytes(contents.encode() if isinstance(contents, str) else contents)
    return br.load_mesh(folder / name)


def assert_is_the_square(mesh):
    np.testing.assert_array_equal(mesh.vertices, VERTICES)
    assert {frozenset(face) for face in mesh.faces.tolist()} == {
        frozenset(face) for face in FACES.tolist()
    }


OBJ_FILES = {
    "quad.obj": POINTS + "f 1 3 4 5\n",
    "normals.obj": POINTS + "vn 0 0 1\nf 1//1 3//1 4//1 5//1\n",
    "negative.obj": POINTS.replace("v 0.0 4.0", "f -4 -2 -1\nv 0.0 4.0") + "f -5 -2 -1",
    "crlf.obj": (POINTS + "f 1 3 4 5\n").replace("\n", "\r\n"),
    "bom.obj": "\ufeff" + POINTS + "f 1 3 4 5\n",
    "utf16.obj": (POINTS + "f 1 3 4 5\n").encode("utf-16"),
    "latin1.obj": ("# caf\xe9\n" + POINTS + "f 1 3 4 5 # end\n").encode("latin-1"),
    "groups.obj": POINTS.replace(" ", "\t") + "o a\nf 1 3 \\\n 4\ng b\ns off\nf 1 4 5\n\n",
    "UPPER.OBJ": POINTS + "f 1 3 4 5\n",
}


@pytest.mark.parametrize("name", OBJ_FILES)
def test_obj_dialects(tmp_path, name):
    assert_is_the_square(load(tmp_path, name, OBJ_FILES[name]))


def test_obj_vertex_colours(tmp_path):
    mesh = load(tmp_path, "a.obj", POINTS.replace("\n", " 1 0.5 0\n") + "f 1 3 4 5\n")
    assert_is_the_square(mesh)
    assert (mesh.attributes == [1, 0.5, 0]).all()


def test_obj_with_a_missing_mtl(tmp_path):
    with pytest.warns(UserWarning, match="gone.mtl is missing"):
        assert_is_the_square(
            load(tmp_path, "a.obj", "mtllib gone.mtl\nusemtl m\n" + POINTS + "f 1 3 4 5\n")
        )


def test_obj_materials_and_uv_indices(tmp_path, renderer):
    Image.fromarray(PICTURE).save(tmp_path / "my map.png")
    (tmp_path / "a.mtl").write_text(
        "newmtl plain\nKd 0 1 1\nnewmtl mapped\nmap_Kd -s 1 1 1 my map.png\n"
    )
    faces = "vt 0.75 0.75\nvt 0 0\nusemtl mapped\nf 1/1 3/1 4/1\nusemtl plain\nf 1 4 5\n"
    mesh = load(tmp_path, "a.obj", "mtllib a.mtl\n" + POINTS + faces)
    assert_is_the_square(mesh)
    color = renderer.render(mesh, pixel_camera(4, 4), dtype="uint8").color[0]
    assert (color[0, 3].tolist(), color[3, 0].tolist()) == ([0, 255, 0], [0, 255, 255])


def ply(encoding, number="float"):
    properties = "".join(f"property {number} {name}\n" for name in ("x", "confidence", "y", "z"))
    header = (
        f"ply\nformat {encoding} 1.0\nelement vertex 5\n{properties}"
        "element face 2\nproperty list uchar int vertex_indices\nend_header\n"
    )
    rows = (
        [(x, 0.5, y, z) for x, y, z in VERTICES.tolist()],
        [(3, *face) for face in FACES.tolist()],
    )
    if encoding == "ascii":
        return (
            header + "".join(" ".join(map(str, row)) + "\n" for row in rows[0] + rows[1])
        ).encode()
    order = ">" if "big" in encoding else "<"
    packed = [struct.pack(f"{order}4{number[0]}", *row) for row in rows[0]] + [
        struct.pack(f"{order}B3i", *row) for row in rows[1]
    ]
    return header.encode() + b"".join(packed)


ENCODINGS = ["ascii", "binary_little_endian", "binary_big_endian"]


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("number", ["float", "double"])
def test_ply(tmp_path, encoding, number):
    assert_is_the_square(load(tmp_path, "a.ply", ply(encoding, number)))


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_ply_cut_short_anywhere(tmp_path, encoding):
    whole = ply(encoding).rstrip(b"\n")
    for size in range(len(whole)):
        with pytest.raises(br.MeshFileError, match=r"a\.ply"):
            load(tmp_path, "a.ply", whole[:size])


@pytest.mark.parametrize("file_type", ["stl", "stl_ascii"])
def test_stl(tmp_path, file_type):
    mesh = load(
        tmp_path,
        "a.stl",
        trimesh.Trimesh(VERTICES, FACES, process=False).export(file_type=file_type),
    )
    np.testing.assert_array_equal(mesh.vertices[mesh.faces], VERTICES[FACES])


def test_glb_with_placed_parts_and_materials(tmp_path, renderer):
    def part(**material):
        visual = trimesh.visual.TextureVisuals(
            uv=VERTICES[:, :2] * [0.25, -0.25] + [0, 1],
            material=trimesh.visual.material.PBRMaterial(**material),
        )
        return trimesh.Trimesh(VERTICES, FACES, visual=visual, process=False)

    scene = trimesh.Scene()
    scene.add_geometry(part(baseColorTexture=Image.fromarray(PICTURE.repeat(2, 0).repeat(2, 1))))
    scene.add_geometry(
        part(baseColorFactor=[0, 255, 255, 255]),
        transform=trimesh.transformations.translation_matrix([4, 0, 0]),
    )
    mesh = load(tmp_path, "a.glb", scene.export(file_type="glb"))
    assert sorted(mesh.vertices.reshape(2, 5, 3).tolist()) == [
        VERTICES.tolist(),
        np.add(VERTICES, [4, 0, 0]).tolist(),
    ]
    color = renderer.render(mesh, pixel_camera(4, 8), dtype="uint8", silhouette="none").color[0]
    np.testing.assert_array_equal(color[::2, :4:2], PICTURE)
    assert (color[:, 4:] == [0, 255, 255]).all()


@pytest.mark.parametrize("kind", ["glb", "ply"])
def test_vertex_colours(tmp_path, kind):
    colored = trimesh.Trimesh(VERTICES, FACES, vertex_colors=[[255, 51, 0, 255]] * 5, process=False)
    mesh = load(tmp_path, f"a.{kind}", colored.export(file_type=kind))
    assert_is_the_square(mesh)
    green = 0.4845292 if kind == "glb" else 0.2  # glTF's vertex colours are linear.
    np.testing.assert_allclose(mesh.attributes, [[1, green, 0]] * 5)


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("a.obj", "", "is empty"),
        ("a.obj", POINTS, "holds no faces"),
        ("a.obj", POINTS + "f 1 2 6", "triangle 0 names a vertex that is not among its 5"),
        ("a.obj", POINTS + "f 0 1 2", "line 6: there is no index 0"),
        ("a.obj", POINTS + "f 1 2", "line 6: a face needs three corners"),
        ("a.obj", "v 1,5 2 3", "line 1: could not convert"),
        ("a.obj", "v 0 nan 0\nf 1 1 1", "vertex 0 is NaN"),
        ("a.obj", POINTS + "vt 0 0\nf 1/1 2/1 3/2", "names UV 2 of 1"),
        ("a.glb", "<html>", "is damaged, cut short or not GLB"),
        ("a.fbx", "x", "must end in .obj"),
    ],
)
def test_broken_files_name_the_cause(tmp_path, name, contents, message):
    with pytest.raises(br.MeshFileError, match=message):
        load(tmp_path, name, contents)


def test_public_meshes_keep_their_vertices(mesh_file):
    rows = [
        line.split()[1:4] for line in mesh_file.read_text().splitlines() if line.startswith("v ")
    ]
    np.testing.assert_array_equal(
        br.load_mesh(mesh_file).vertices, np.array(rows, float).astype(np.float32)
    )
