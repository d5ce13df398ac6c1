"""glTF files load as their specification says, or with a message that names the cause."""

import math
import sys

import numpy as np
import pytest

import bitraster as br
from tests.e2e.mesh_samples import (
    BLUE,
    GREEN,
    RED,
    SQUARE,
    WHITE,
    Gltf,
    area,
    assert_shows,
    crosses,
    picture,
    strict,
    warned,
    write,
)

pytestmark = strict
QUARTERS = picture([[RED, GREEN], [BLUE, WHITE]])
QUARTER_TURN = [0, 0, math.sqrt(0.5), math.sqrt(0.5)]  # About z.


@pytest.fixture
def g(tmp_path):
    return Gltf(tmp_path)


@pytest.mark.parametrize(
    ("mode", "order"), [(4, [0, 1, 2, 0, 2, 3]), (5, [0, 1, 3, 2]), (6, [0, 1, 2, 3])]
)
@pytest.mark.parametrize("is_indexed", [False, True])
def test_triangles_strips_and_fans_face_forward(g, mode, order, is_indexed):
    points = g.accessor(SQUARE if is_indexed else SQUARE[order])
    indices = {"indices": g.accessor(order, "u4")} if is_indexed else {}
    g.node({"attributes": {"POSITION": points}, "mode": mode} | indices)
    assert crosses(br.load_mesh(g.save())).tolist() == [[0, 0, 0.5]] * 2


def test_points_and_lines_are_named_and_load_as_spheres(g):
    cloud = g.square(2, g.material(factor=[0, 1, 1, 1]), COLOR_0=[[1, 1, 0]] * 4) | {"mode": 0}
    g.node(g.square(), cloud, g.square(4) | {"mode": 3})
    assert len(warned("not triangles.*points, lines", g.save()).vertices) == 4
    spheres = br.load_spheres(g.save())
    assert (spheres.positions[4].tolist(), spheres.features[4].tolist()) == ([2, 0, 0], GREEN)


@pytest.mark.parametrize("has_base", [False, True])
def test_sparse_accessor(g, has_base):
    sparse = {
        "count": 2,
        "indices": {"bufferView": g.view(bytes([1, 3])), "componentType": 5121},
        "values": {"bufferView": g.view(np.float32([[5, 0, 0], [0, 7, 0]]).tobytes())},
    }
    points = g.accessor(SQUARE, sparse=sparse)
    if not has_base:
        del g.json["accessors"][points]["bufferView"]
    g.node(g.square(POSITION=points))
    expected = [[0, 0, 0], [5, 0, 0], [has_base, has_base, 0], [0, 7, 0]]
    assert br.load_mesh(g.save()).vertices.tolist() == expected


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u2"])
def test_quantized_and_interleaved_accessors(g, dtype):
    limits = np.iinfo(dtype)
    rows = np.where(np.pad(SQUARE, [(0, 0), (0, 1)]), limits.max, limits.min)
    points = g.accessor(rows, dtype, normalized=True)
    g.json["accessors"][points]["type"] = "VEC3"
    g.json["bufferViews"][-1]["byteStride"] = 4 * limits.bits // 8
    g.json["extensionsRequired"] = ["KHR_mesh_quantization"]
    g.node(g.square(POSITION=points, TEXCOORD_0=g.accessor(rows[:, :2], dtype, normalized=True)))
    mesh, expected = br.load_mesh(g.save()), np.where(SQUARE, 1, -1 if limits.min else 0)
    assert (mesh.vertices.tolist(), mesh.uv.tolist()) == (
        expected.tolist(),
        expected[:, :2].tolist(),
    )


def test_parts_keep_the_order_of_the_tree(g):
    first, second = g.node(g.square(1)), g.node(g.square(2), g.square(3), camera=0)
    g.node(g.square(0), children=[first, second])
    g.add("nodes", children=[first], translation=[3, 0, 0])  # A second parent.
    assert br.load_mesh(g.save()).vertices[::4, 0].tolist() == [0, 1, 2, 3, 4]


def test_an_index_may_have_a_decimal_point(g):
    g.add("nodes", children=[float(g.node(g.square()))])
    assert area(br.load_mesh(g.save())) == 1


def test_normals_and_tangents_follow_a_mirroring_node(g):
    tilted = g.square(NORMAL=[[0.6, 0, 0.8]] * 4, TANGENT=[[0, 1, 0, 1]] * 4)
    g.node(tilted, scale=[-0.75, 1, 1], rotation=QUARTER_TURN)
    g.node(g.square(2))
    mesh = br.load_mesh(g.save())
    assert mesh.normals is None
    assert (crosses(mesh)[:, 2] > 0).all()
    normals = mesh.asset.normals.values[mesh.asset.normals.indices[:, 0]]
    np.testing.assert_allclose(normals[::2], [[0, -(0.5**0.5), 0.5**0.5], [0, 0, 1]], atol=1e-6)
    np.testing.assert_allclose(mesh.asset.tangents.values[0], [-1, 0, 0, -1], atol=1e-6)


def test_gpu_instancing(g):
    copies = {
        "TRANSLATION": g.accessor([[0, 0, 0], [5, 0, 0]]),
        "ROTATION": g.accessor([[0, 0, 0, 1], QUARTER_TURN]),
    }
    extensions = {"EXT_mesh_gpu_instancing": {"attributes": copies}}
    g.node(g.square(), extensions=extensions, scale=[2, 2, 2])
    mesh = br.load_mesh(g.save())
    np.testing.assert_allclose(mesh.vertices[[1, 5]], [[2, 0, 0], [10, 2, 0]], atol=1e-6)
    assert mesh.faces[2].tolist() == [4, 5, 6]


def reposed(asset):
    """The vertices, by the formulas in the documentation of `Skin` and `MorphTargets`."""
    skin, targets = asset.skin, asset.morph_targets
    points = targets.vertices + np.einsum("t,tvc->vc", targets.weights, targets.offsets)
    if skin is None:
        return points

    def world(joint):
        return np.eye(4) if joint < 0 else world(skin.parents[joint]) @ skin.local_transforms[joint]

    poses = np.array([world(j) @ matrix for j, matrix in enumerate(skin.inverse_bind_matrices)])
    points = np.pad(points, [(0, 0), (0, 1)], constant_values=1)
    return np.einsum("vk,vkij,vj->vi", skin.weights, poses[skin.joints], points)[:, :3]


@pytest.mark.parametrize("recenter", [False, True])
def test_skins_and_morphs_of_a_joined_mesh(g, recenter):
    hand = g.add("nodes", name="hand", translation=[0, 2, 0])
    arm = g.add("nodes", name="arm", children=[hand])
    g.add("nodes", name="root", children=[arm], translation=[0, 0, 1])
    shift = np.eye(4)
    shift[3, 0] = -1  # Column-major.
    g.add("skins", joints=[hand, arm], inverseBindMatrices=g.accessor([np.eye(4), shift]))
    g.add("skins", joints=[arm])
    for skin in (0, 1):
        joints = g.accessor([[0, 1 - skin, 0, 0]] * 4, "u1")
        weights = g.accessor([[51, 204, 0, 0]] * 4, "u1", normalized=True)
        part = g.square(JOINTS_0=joints, WEIGHTS_0=weights)
        part["targets"] = [{"POSITION": g.accessor([[0, 0, 4]] * 4)}]
        g.node(part, skin=skin, scale=[9, 9, 9], weights=[0.5 * skin])
    g.node(g.square(), name="prop", translation=[7, 0, 0])

    mesh = br.load_mesh(g.save(), recenter=recenter)
    expected = [[-0.8, 0.4, 1], [0, 0, 3], [7, 0, 0]]
    np.testing.assert_allclose(mesh.vertices[::4] + mesh.asset.origin, expected, atol=1e-6)
    np.testing.assert_allclose(reposed(mesh.asset), mesh.vertices, atol=1e-6)
    assert mesh.asset.skin.names == ("hand", "arm", "arm", "prop", "root")


@pytest.mark.parametrize("recenter", [False, True])
def test_default_morph_weights(g, recenter):
    targets = [{"POSITION": g.accessor([offset] * 4)} for offset in ([1, 0, 0], [0, 0, 1])]
    g.node(g.square() | {"targets": targets}, rotation=QUARTER_TURN)
    g.json["meshes"][0] |= {"weights": [0.5, 0], "extras": {"targetNames": ["smile", "blink"]}}
    g.node(g.square(2))
    mesh = br.load_mesh(g.save(), recenter=recenter)
    np.testing.assert_allclose(mesh.vertices[0] + mesh.asset.origin, [0, 0.5, 0], atol=1e-6)
    np.testing.assert_allclose(reposed(mesh.asset), mesh.vertices, atol=1e-6)
    assert mesh.asset.morph_targets.names == ("smile", "blink")


def draco_square(g, block):
    settings = {"bufferView": g.view(block), "attributes": {"POSITION": 0}}
    primitive = g.square() | {"extensions": {"KHR_draco_mesh_compression": settings}}
    del primitive["attributes"]["TEXCOORD_0"]
    for accessor in g.json["accessors"]:
        del accessor["bufferView"]
    g.node(primitive)
    return g.save()


def test_draco(g):
    draco = pytest.importorskip("DracoPy")
    block = draco.encode(3 * SQUARE, np.uint32([[0, 1, 2], [0, 2, 3]]))
    assert area(br.load_mesh(draco_square(g, block))) == pytest.approx(9)
    with pytest.raises(br.MeshFileError, match="Draco data is damaged"):
        br.load_mesh(draco_square(Gltf(g.folder), block[:20]))


def test_draco_names_its_extra(g, monkeypatch):
    monkeypatch.setitem(sys.modules, "DracoPy", None)
    with pytest.raises(br.MeshFileError, match=r"bitraster\[draco\]"):
        br.load_mesh(draco_square(g, b"DRACO"))


@pytest.mark.parametrize("name", ["EXT_meshopt_compression", "KHR_texture_basisu", "ACME_new"])
def test_a_required_extension_is_refused_by_name(g, name):
    g.node(g.square())
    g.json["extensionsRequired"] = [name]
    with pytest.raises(br.MeshFileError, match=name):
        br.load_mesh(g.save())


@pytest.mark.parametrize(
    ("placement", "color"),
    [
        ({}, RED),
        ({"offset": [0.5, 0]}, GREEN),
        ({"scale": [1, 3]}, BLUE),
        ({"rotation": math.pi / 2}, BLUE),
        ({"texCoord": 1}, WHITE),
    ],
)
def test_texture_transforms_and_uv_sets(g, cpu, placement, color):
    texture = g.texture(QUARTERS) | {"extensions": {"KHR_texture_transform": placement}}
    g.node(g.square(0, g.material(texture), TEXCOORD_1=[[0.75, 0.75]] * 4))
    mesh = br.load_mesh(g.save())
    assert_shows(cpu, mesh, {(0.25, 0.75): color})
    assert (mesh.uv.shape, mesh.asset.uv_sets[0].values[2].tolist()) == ((4, 2), [1, 0])


@pytest.mark.parametrize(
    ("sampler", "color"),
    [
        ({}, BLUE),
        ({"wrapS": 33071, "wrapT": 33071}, WHITE),
        ({"wrapS": 33648, "wrapT": 33648}, GREEN),
        ({"wrapT": 33648}, RED),
    ],
)
def test_samplers(g, cpu, sampler, color):
    texture = g.texture(QUARTERS, **sampler)
    g.node(g.square(0, g.material(texture), TEXCOORD_0=[[1.25, 1.75]] * 4))
    mesh = br.load_mesh(g.save())
    assert isinstance(mesh.textures[0], br.Texture) == bool(sampler)
    assert_shows(cpu, mesh, {(0.3, 0.6): color})


def test_nearest_filter_and_webp(g, cpu):
    texture = g.texture(picture([[RED, BLUE]], "WEBP"), magFilter=9728)
    holder = g.json["textures"][0]
    holder["extensions"] = {"EXT_texture_webp": {"source": holder.pop("source")}}
    g.json["extensionsRequired"] = ["EXT_texture_webp"]
    g.node(g.square(0, g.material(texture)))
    assert_shows(cpu, br.load_mesh(g.save()), {(0.49, 0.3): RED, (0.51, 0.3): BLUE})


@pytest.mark.parametrize(("space", "grey"), [("display", 128 / 255), ("linear", 0.21586)])
def test_all_colours_are_in_one_space(g, cpu, space, grey):
    root = [math.sqrt(0.21586)] * 3
    white = g.texture(picture([[WHITE]]))
    g.node(
        g.square(0, g.material(g.texture(picture([[[128 / 255] * 3]])))),
        g.square(2, g.material(factor=[0.21586] * 3 + [1])),
        g.square(4, COLOR_0=[[0.21586] * 3] * 4),
        g.square(6, g.material(white, [*root, 1]), COLOR_0=[root] * 4),
    )
    mesh = br.load_mesh(g.save(), color_space=space)
    assert_shows(cpu, mesh, {(x + 0.3, 0.6): [grey] * 3 for x in (0, 2, 4, 6)})
    assert mesh.asset.materials[1].base_color[0] == pytest.approx(grey, abs=1e-4)


def test_vertex_colours_beside_a_texture_interpolate_exactly(g, cpu):
    tinted = g.square(2, g.material(factor=[1, 0, 1, 1]), COLOR_0=[RED, WHITE, BLUE, GREEN])
    g.node(g.square(0, g.material(g.texture(QUARTERS))), tinted)
    expected = {(0.25, 0.75): RED, (2.75, 0.25): [0.75, 0, 0.75], (2.25, 0.5): [0.5, 0, 0.25]}
    assert_shows(cpu, br.load_mesh(g.save()), expected)


def test_vertex_colours_on_a_texture_are_named(g):
    g.node(g.square(0, g.material(g.texture(QUARTERS)), COLOR_0=[RED, RED, BLUE, BLUE]))
    assert warned("vertex colours", g.save()).asset.colors.values[2].tolist() == [*BLUE, 1]


def test_all_maps_are_kept(g):
    grey = g.texture(picture([[[128 / 255] * 3]]))
    coat = {"KHR_materials_clearcoat": {"clearcoatFactor": 1, "clearcoatTexture": grey}}
    more = {"normalTexture": grey | {"scale": 2}, "emissiveTexture": grey, "extensions": coat}
    g.node(g.square(0, g.material(name="paint", doubleSided=True, **more)))
    (material,) = br.load_mesh(g.save(), color_space="linear").asset.materials
    texels = {role: image.texture.texels[0, 0, 0] for role, image in material.maps.items()}
    assert texels == pytest.approx(
        {"normal": 128, "emissive": 0.21586, "clearcoatTexture": 128}, 1e-4
    )
    assert (material.name, material.normal_scale, material.double_sided) == ("paint", 2, True)
    assert material.extras == {"KHR_materials_clearcoat": {"clearcoatFactor": 1}}


def test_specular_glossiness_shows_its_diffuse_colour(g):
    settings = {"diffuseFactor": [*RED, 1], "specularFactor": [0.04] * 3}
    g.node(g.square(0, g.material(extensions={"KHR_materials_pbrSpecularGlossiness": settings})))
    assert br.load_mesh(g.save()).attributes.tolist() == [RED] * 4
    settings["specularFactor"] = [0.9] * 3
    warned("metals are dark", g.save())


@pytest.mark.parametrize(
    ("mode", "alpha", "warns"),
    [("OPAQUE", 0, False), ("MASK", 0.6, False), ("MASK", 0.4, True), ("BLEND", 0.6, True)],
)
def test_transparency_is_named_where_it_would_show(g, mode, alpha, warns):
    texture = g.texture(picture([[[*RED, alpha], [*RED, 1]]]))
    g.node(*(g.square(x, g.material(texture, alphaMode=mode)) for x in (0, 2)))
    mesh = warned("transparency", g.save()) if warns else br.load_mesh(g.save())
    assert mesh.textures[0].shape == (8, 16, 3)


def test_escaped_and_relative_uris(g, cpu):
    write(g.folder / "maps/é 1.png", picture([[GREEN]]))
    g.node(g.square(0, g.material(g.texture("../maps/%C3%A9%201.png"))))
    write(g.folder / "the data.bin", bytes(g.binary))
    mesh = br.load_mesh(g.save("scenes/a.gltf", uri="../the%20data.bin"))
    assert_shows(cpu, mesh, {(0.3, 0.6): GREEN})


@pytest.mark.parametrize(
    ("image", "message"),
    [
        ("gone.png", "gone.png is missing"),
        (b"junk", "image 0 .damaged"),
        (QUARTERS[:60], "image 0 .*truncated"),
        ("https://example.invalid/a.png", "not a local file"),
    ],
)
def test_an_unreadable_image_leaves_the_factor(g, image, message):
    g.node(g.square(0, g.material(g.texture(image), [*BLUE, 1])))
    assert warned(message, g.save()).attributes.tolist() == [BLUE] * 4


@pytest.mark.parametrize(
    ("kind", "change", "message"),
    [
        ("accessors", {"count": 10**12}, "promises 1000000000000 rows"),
        ("accessors", {"count": 3}, "has 4 rows, where 3 are needed"),
        ("bufferViews", {"byteLength": 10**6}, "cut short"),
        ("nodes", {"children": [0]}, "cycle"),
        ("nodes", {"mesh": -1}, r"meshes\[-1\]"),
        ("nodes", {"scale": [1, 2]}, "scale must be 3 finite numbers"),
        ("meshes", {"primitives": 7}, "is damaged"),
    ],
)
def test_faulty_files_name_the_cause(g, kind, change, message):
    g.node(g.square())
    g.json[kind][0] |= change
    with pytest.raises(br.MeshFileError, match=message):
        br.load_mesh(g.save("a.gltf"))


def test_glb_cut_short_anywhere(g):
    g.node(g.square())
    whole = g.save().read_bytes()
    for size in range(1, len(whole), 7):
        with pytest.raises(br.MeshFileError, match="cut short"):
            br.load_mesh(write(g.folder / "a.glb", whole[:size]))
