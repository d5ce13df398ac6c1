"""PLY, OFF, STL and OBJ files load as the programs that write them mean them."""

import struct

import numpy as np
import pytest

import bitraster as br
from tests.e2e.mesh_samples import (
    BLUE,
    GREEN,
    RED,
    SQUARE,
    WHITE,
    area,
    assert_shows,
    crosses,
    picture,
    strict,
    warned,
    write,
)

pytestmark = strict
CODES = {"uchar": "B", "ushort": "H", "int": "i", "float": "f", "double": "d"}
ENCODINGS = ["ascii", "binary_little_endian", "binary_big_endian"]
HOUSE = [*SQUARE.tolist(), [0.5, 2, 0]]
STRIPES = picture([[RED, GREEN, BLUE, WHITE]])


def ply(folder, encoding="ascii", comments=(), newline="\n", **elements):
    """Each element maps `"type name ..."` to its rows. The type `list` is one of int or float."""
    header, body = ["ply", f"format {encoding} 1.0", *(f"comment {c}" for c in comments)], b""
    for element, groups in elements.items():
        header.append(f"element {element} {len(next(iter(groups.values())))}")
        for kind, *names in map(str.split, groups):
            prefix = f"list uchar {names.pop(0)}" if kind == "list" else kind
            header += [f"property {prefix} {name}" for name in names]
        for row in zip(*groups.values(), strict=True):
            codes, values = "", []
            for (kind, second, *_), part in zip(map(str.split, groups), row, strict=True):
                codes += (
                    "B" + CODES[second] * len(part) if kind == "list" else CODES[kind] * len(part)
                )
                values += [len(part), *part] if kind == "list" else part
            if encoding == "ascii":
                body += (" ".join(map(str, values)) + newline).encode()
            else:
                body += struct.pack(("<", ">")["big" in encoding] + codes, *values)
    return write(folder / "a.ply", newline.join([*header, "end_header", ""]).encode() + body)


def polygons(folder, kind, points, faces):
    if kind == "ply":
        face = {"list int vertex_indices": faces}
        return ply(folder, ENCODINGS[1], vertex={"double x y z": points}, face=face)
    if kind == "off":
        rows = [["OFF"], [len(points), len(faces), 0], *points, *([len(f), *f] for f in faces)]
    else:
        rows = [*(["v", *p] for p in points), *(["f", *np.add(f, 1)] for f in faces)]
    return write(folder / f"a.{kind}", "".join(" ".join(map(str, row)) + "\n" for row in rows))


@pytest.mark.parametrize("kind", ["obj", "ply", "off"])
@pytest.mark.parametrize(
    ("outline", "size"),
    [
        ([(0, 0), (2, 1), (4, 0), (2, 3)], 4),
        ([(0, 0), (3, 0), (3, 2), (2, 2), (2, 1), (1, 1), (1, 2), (0, 2), (0, 1)], 5),
        ([(0, 0), (3, 0), (3, 3), (0, 3), (0, 0), (1, 1), (1, 2), (2, 2), (2, 1), (1, 1)], 8),
    ],
    ids=["dart", "cup", "ring"],
)
def test_concave_polygons_from_every_corner(tmp_path, kind, outline, size):
    axes = np.array([[2, 2, -1], [-1, 2, 2]]) / 3
    ring = np.arange(len(outline))
    faces = [np.roll(ring, k)[::way].tolist() for way in (1, -1) for k in ring]
    mesh = br.load_mesh(polygons(tmp_path, kind, (outline @ axes).tolist(), faces))
    along = crosses(mesh) @ np.cross(*axes)
    assert [along[along > 0].sum(), along[along < 0].sum()] == pytest.approx(
        [size * len(ring), -size * len(ring)], 1e-5
    )


def test_a_polygon_that_crosses_itself_is_named(tmp_path):
    warned("cross themselves", polygons(tmp_path, "obj", SQUARE.tolist(), [[0, 1, 3, 2]]))


@pytest.mark.parametrize(
    ("kind", "faces"),
    [
        ("obj", [[0, 1, 2], [0, 2, 4], [0, 4, 3], [0, 1, 2], [0, 2, 3], [3, 2, 4]]),
        ("ply", [[3, 2, 4], [0, 1, 2], [2, 3, 0], [0, 1, 2], [0, 2, 4], [0, 4, 3]]),
        ("off", [[3, 2, 4], [0, 1, 2], [2, 3, 0], [0, 1, 2], [0, 2, 4], [0, 4, 3]]),
    ],
)
def test_convex_polygons_split_as_saved_fits_expect(tmp_path, kind, faces):
    path = polygons(tmp_path, kind, HOUSE, [[0, 1, 2, 4, 3], [0, 1, 2, 3], [3, 2, 4]])
    assert br.load_mesh(path).faces.tolist() == faces


@pytest.mark.parametrize("kind", ["obj", "ply", "off"])
def test_far_from_the_origin(tmp_path, kind):
    corner = [431000.01, 5412000.01, 80]
    path = polygons(tmp_path, kind, (SQUARE.astype(float) / 5 + corner).tolist(), [[0, 1, 2, 3]])
    warned("float32.*recenter", path)
    warned("float32.*recenter", path, br.load_spheres)
    mesh = br.load_mesh(path, recenter=True)
    assert area(mesh) == pytest.approx(0.04)
    np.testing.assert_allclose(mesh.vertices[0] + mesh.asset.origin, corner, rtol=0, atol=1e-7)
    np.testing.assert_array_equal(br.load_spheres(path, recenter=True).positions, mesh.vertices)


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_ply_polygons_with_colours_before_the_vertices(tmp_path, cpu, encoding, newline):
    face = {
        "uchar red green blue": [[255, 0, 0], [0, 0, 255]],
        "list int vertex_index": [[0, 1, 2, 3], [3, 2, 4]],
        "float quality": [[1], [2]],
    }
    path = ply(tmp_path, encoding, newline=newline, face=face, vertex={"float x y z": HOUSE})
    assert_shows(cpu, br.load_mesh(path), {(0.8, 0.2): RED, (0.2, 0.8): RED, (0.5, 1.3): BLUE})


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_ply_of_mixed_polygons_cut_short(tmp_path, encoding):
    face = {"list int vertex_indices": [[3, 2, 4], [0, 1, 2, 3]]}
    whole = ply(tmp_path, encoding, vertex={"float x y z": HOUSE}, face=face).read_bytes()
    cuts = [whole[:-k] for k in range(2, 40)]
    for data in [*cuts, whole.replace(b"face 2", b"face 99999999999999999999")]:
        with pytest.raises(br.MeshFileError, match="cut short"):
            br.load_mesh(write(tmp_path / "a.ply", data))


@pytest.mark.parametrize(
    ("properties", "full"),
    [
        ("uchar red green blue", 255),
        ("uchar diffuse_red diffuse_green diffuse_blue", 255),
        ("uchar r g b", 255),
        ("ushort red green blue", 65535),
        ("ushort red green blue", 255),
        ("int Red Green Blue", 255),
        ("float red green blue", 1.0),
        ("float red green blue", 255.0),
    ],
)
def test_ply_colours(tmp_path, properties, full):
    color = [full, type(full)(full / 5), 0]
    vertex = {"float x y z": HOUSE, properties: [color] * 5}
    path = ply(tmp_path, vertex=vertex, face={"list int vertex_indices": [[0, 1, 2]]})
    np.testing.assert_allclose(br.load_mesh(path).attributes[0], [1, 0.2, 0])
    np.testing.assert_allclose(br.load_spheres(path).features[0], [1, 0.2, 0])
    linear = br.load_spheres(path, color_space="linear").features[0]
    np.testing.assert_allclose(linear, [1, 0.0331, 0], atol=1e-4)


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_ply_cloud_with_no_faces(tmp_path, encoding):
    elements = {"vertex": {"float x y z": HOUSE}, "face": {"list int vertex_indices": []}}
    path = ply(tmp_path, encoding, ["TextureFile gone.png"], **elements)
    assert br.load_spheres(path).positions.tolist() == HOUSE
    with pytest.raises(br.MeshFileError, match=r"no faces.*load_spheres"):
        br.load_mesh(path)


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_ply_corner_uvs_and_several_textures(tmp_path, cpu, encoding):
    write(tmp_path / "a 1.png", STRIPES)
    write(tmp_path / "b.png", picture([[GREEN]]))
    face = {
        "list int vertex_indices": [[0, 1, 2], [0, 2, 3], [3, 2, 4]],
        "list float texcoord": [[0.125, 0.5] * 3, [0.625, 0.5] * 3, [0.125, 0.5] * 3],
        "int texnumber": [[0], [0], [1]],
    }
    comments = ["TextureFile a 1.png", "TextureFile b.png"]
    mesh = br.load_mesh(ply(tmp_path, encoding, comments, vertex={"float x y z": HOUSE}, face=face))
    assert mesh.vertices.tolist() == HOUSE
    assert_shows(cpu, mesh, {(0.8, 0.2): RED, (0.2, 0.8): BLUE, (0.5, 1.3): GREEN})


def test_ply_uvs_without_an_image_keep_the_colours(tmp_path):
    vertex = {"float x y z nx ny nz s t r g b": [[*p, 0, 0, 2, *p[:2], *RED] for p in HOUSE[:3]]}
    elements = {"vertex": vertex, "face": {"list int vertex_indices": [[0, 1, 2]]}}
    for mesh in (
        br.load_mesh(ply(tmp_path, **elements)),
        warned("gone.png is missing", ply(tmp_path, comments=["TextureFile gone.png"], **elements)),
    ):
        assert (mesh.attributes.tolist(), mesh.uv.tolist()) == ([RED] * 3, [[0, 1], [1, 1], [1, 0]])
        assert mesh.asset.normals.values.tolist() == [[0, 0, 1]] * 3


def test_ply_strips_and_edges(tmp_path):
    strips = {"list int vertex_indices": [[0, 1, 3, 2, -1, 3, 2, 4]]}
    edge = {"int vertex1 vertex2": [[0, 1]]}
    path = ply(tmp_path, vertex={"float x y z": HOUSE}, tristrips=strips, edge=edge)
    assert crosses(warned("left out: edge", path)).tolist() == [[0, 0, 0.5]] * 3


@pytest.mark.parametrize(
    ("header", "vertex", "face"),
    [
        ("COFF\n3 1 0", "0 255 0 255", ""),
        ("# A comment\nCOFF 3 1 0", "0.0 1.0 0.0", ""),
        ("STCNOFF\n\n3 1", "0 0 1  0 1 0 1  0.5 0.25", ""),
        ("OFF3 1 0", "", "0 255 0"),
        ("NOFF\n3 1 0", "0 0 1", "0.0 1.0 0.0 1.0"),
    ],
)
def test_off_variants(tmp_path, cpu, header, vertex, face):
    text = f"{header}\n0 0 0 {vertex}\n1 0 0 {vertex}\n0 1 0 {vertex}\n3 0 1 2 {face}\n"
    mesh = br.load_mesh(write(tmp_path / "a.off", text))
    assert_shows(cpu, mesh, {(0.2, 0.2): GREEN})
    assert (mesh.asset.normals is not None) == ("NOFF" in header)
    assert mesh.uv is None or mesh.uv[0].tolist() == [0.5, 0.75]


def binary_stl(header, *words):
    facets = (struct.pack("<12fH", 0, 0, 1, *SQUARE[:3].flat, word) for word in words)
    return header.ljust(80) + struct.pack("<I", len(words)) + b"".join(facets)


FACET = (
    "facet normal 0 0 1\nouter loop\nvertex 0 0 0\nvertex 1 0 0\nvertex 1 1 0\nendloop\nendfacet\n"
)
SOLID = f"solid vertex\n{FACET * 2}endsolid vertex\n"


@pytest.mark.parametrize(
    ("contents", "vertices", "faces"),
    [
        (binary_stl(b"solid but binary", 0, 0), 6, 2),
        (binary_stl(b"padded", 0x2020, 0x2020) + b"\r\n", 6, 2),
        (SOLID.upper().replace("\n", "\r\n"), 6, 2),
        (SOLID * 2, 6, 4),
    ],
)
def test_stl_variants(tmp_path, contents, vertices, faces):
    mesh = br.load_mesh(write(tmp_path / "a.stl", contents))
    assert (len(mesh.vertices), mesh.attributes) == (vertices, None)
    assert mesh.vertices[mesh.faces].tolist() == [SQUARE[:3].tolist()] * faces


def test_stl_colours(tmp_path):
    for data in (binary_stl(b"", 0xFC00, 0x801F), binary_stl(b"COLOR=\0\0\xff\xff", 0x1F, 0x8000)):
        assert br.load_mesh(write(tmp_path / "a.stl", data)).attributes.values.tolist() == [
            RED,
            BLUE,
        ]
    warned("one colour", write(tmp_path / "a.stl", binary_stl(b"", 0xFC00)))


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("a.stl", binary_stl(b"solid", 0, 0)[:-9], "cut short.*2 triangles"),
        ("a.stl", (SOLID * 2)[:-30], "cut short"),
        ("a.stl", SOLID.replace("endloop", "vertex 0 1 0\nendloop"), "exactly three vertices"),
        ("a.off", "OFF\n3 2 0\n0 0 0\n1 0 0\n0 1 0\n3 0 1 2\n", "promises 3 vertices and 2 faces"),
        ("a.off", "OFF\n3 1 0\n0 0 0\n1 0 0\n0 1 0\n3 0 1", "line 6: this face is cut short"),
        ("a.off", "4OFF\n0 0 0\n", "not 4OFF"),
        ("a.gltf", '{"asset": {"version": "1.0"}}', "only glTF 2"),
    ],
)
def test_broken_files_name_the_cause(tmp_path, name, contents, message):
    with pytest.raises(br.MeshFileError, match=message):
        br.load_mesh(write(tmp_path / name, contents))


def obj(folder, library, faces="usemtl a\nf 1/1 2/2 3/3 4/4\n", name="a.mtl"):
    write(folder / "maps/my wood.png", STRIPES)
    write(folder / name, library)
    points = "".join(f"v {x} {y} 0\nvt {x} {y}\n" for x, y, _ in SQUARE)
    return write(folder / "a.obj", f"mtllib {name}\n{points}{faces}")


@pytest.mark.parametrize(
    ("statement", "color"),
    [
        ("Maps\\My Wood.PNG", GREEN),
        ('"C:\\Users\\me\\maps\\local.png" # Moved.', GREEN),
        ("-o 0.25 maps/my wood.png", BLUE),
        ("-s 5 1 1 -blendu off maps/my wood.png", WHITE),
        ("-s 3 1 maps/my wood.png", RED),
        ("-clamp on -s 3 1 maps/my wood.png", WHITE),
        ("maps/my wood.png -mm 0.25 0.5", [0.25, 0.75, 0.25]),
    ],
)
def test_mtl_maps(tmp_path, cpu, statement, color):
    write(tmp_path / "local.png", STRIPES)
    path = obj(tmp_path, f"newmtl a\nKd 0.8 0.8 0.8\nmap_Kd {statement}\n", name="my own.mtl")
    assert_shows(cpu, br.load_mesh(path), {(0.375, 0.6): color})


def test_materials_that_place_shared_uvs_differently(tmp_path, cpu):
    library = "".join(
        f"newmtl Material #{k}\nmap_Kd -o {k / 2} 0 maps/my wood.png\n" for k in (0, 1)
    )
    faces = "usemtl Material #0\nf 1/1 2/2 3/3\nusemtl Material #1 # Shifted.\nf 1/1 3/3 4/4\n"
    mesh = br.load_mesh(obj(tmp_path, library, faces))
    assert_shows(cpu, mesh, {(0.375, 0.1): GREEN, (0.375, 0.9): WHITE})


def test_obj_keeps_its_normals_and_other_settings(tmp_path):
    library = "newmtl a\nKd 0.5\nKs 1 0 0\nPr 0.25\nnorm -bm 2 maps/my wood.png\n"
    path = obj(tmp_path, library, "vn 0 3 0\nusemtl a\nf 1//-1 2//-1 3//-1\nf 1 3 4\n")
    asset = br.load_mesh(path).asset
    (material,) = asset.materials
    assert (material.base_color, material.roughness) == ((0.5, 0.5, 0.5, 1), 0.25)
    assert (list(material.maps), material.normal_scale) == (["normal"], 2)
    assert material.extras == {"Ks": (1, 0, 0)}
    assert asset.normals.values[asset.normals.indices[:, 0]].tolist() == [[0, 1, 0], [0, 0, 1]]


def test_a_lone_textured_material_needs_no_usemtl(tmp_path):
    path = obj(tmp_path, "newmtl a\nmap_Kd maps/my wood.png\n", "f 1/1 2/2 3/3\n")
    assert br.load_mesh(path).textures[0].shape == (8, 32, 3)


@pytest.mark.parametrize(
    ("library", "faces", "message"),
    [
        ("Kd 1 0 0", "f 1 2 3", "no usemtl"),
        ("Kd 1 0 0", "usemtl b\nf 1 2 3", "no MTL file defines.*'b'"),
        ("Kd 1 0 0", "usemtl a\nf 1 2 3\nl 1 2\np 1", r"lines \(l\), points \(p\)"),
        ("Kd spectral a.rfl", "usemtl a\nf 1 2 3", "Kd spectral"),
        ("d 0.5", "usemtl a\nf 1 2 3", "transparency"),
        ("map_Kd old a.mtl\nbump b.png", "usemtl a\nf 1 2 3", "old a.mtl is missing, b.png is"),
        ("map_Kd a.mtl", "usemtl a\nf 1 2 3", "a.mtl .damaged"),
        ("map_Kd maps/my wood.png", "usemtl a\nf 1 2 3", "without UVs"),
        ("Kd 1 0 0\nmap_Kd maps/my wood.png", "usemtl a\nf 1/1 2/2 3/3", "tint of Kd"),
    ],
)
def test_what_an_obj_loses_is_named_once(tmp_path, library, faces, message):
    assert area(warned(message, obj(tmp_path, f"newmtl a\n{library}\n", faces))) == 0.5


def test_an_unknown_colour_space_is_refused(tmp_path):
    with pytest.raises(br.InvalidArgumentError, match="color_space"):
        br.load_mesh(tmp_path / "a.obj", color_space="srgb")
