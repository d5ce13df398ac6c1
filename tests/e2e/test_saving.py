"""Saving meshes: each comes back as it was, or one warning says what does not."""

import dataclasses
import json
import struct

import numpy as np
import pytest
import torch
import trimesh
from PIL import Image

import bitraster as br
from bitraster.assets import Asset, Map, Material
from tests.e2e.helpers import noise, run_example

pytestmark = [
    pytest.mark.filterwarnings("error::bitraster.FileWarning"),
    pytest.mark.filterwarnings("ignore:.*transparency:bitraster.FileWarning"),
]
each_format = pytest.mark.parametrize("suffix", [".glb", ".gltf", ".obj", ".ply"])

BLOB = br.shapes.blob(1)
BARE = br.Mesh(BLOB.vertices, BLOB.faces)
V, F = len(BLOB.vertices), len(BLOB.faces)
CAMERA = br.Camera.orbit(BLOB, views=3, height=32, width=32)
HALVES = np.arange(F) % 2


def unit(seed, *shape):
    return noise(seed, *shape) / 2 + 0.5


def image(seed, channels=3):
    return np.uint8(255 * unit(seed, 4, 6, channels))


def picks(seed, count):
    return np.int32(count * unit(seed, F, 3))


TEXTURED = BARE.replace(uv=unit(0, V, 2), textures=[image(1)])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def round_trip(mesh, suffix, **options):
    br.save_mesh(f"m{suffix}", mesh, **options)
    return br.load_mesh(f"m{suffix}", **options)


def assert_same_look(renderer, first, second):
    one, other = (renderer.render(m, CAMERA, silhouette="none") for m in (first, second))
    np.testing.assert_array_equal(one.alpha, other.alpha)
    colors = np.broadcast_arrays(one.color[..., :3], other.color[..., :3])
    np.testing.assert_allclose(*colors, atol=0.6 / 255)


def glb_json(path):
    data = path.read_bytes()
    return json.loads(data[20 : 20 + struct.unpack_from("<I", data, 12)[0]])


def corners(attribute, mesh):
    """An attribute's values at each corner, with the faces in an order that no format changes."""
    attribute = br.Attribute.of(attribute)
    values = attribute.values
    if attribute.layout == "vertex":
        values = values[mesh.faces if attribute.indices is None else attribute.indices]
    return values[np.lexsort(mesh.vertices[mesh.faces].reshape(-1, 9).T)]


MESHES = {
    "plain": BARE,
    "vertex colours": BLOB,
    "bytes": BARE.replace(attributes=np.uint8(255 * unit(2, V, 3))),
    "grey": BARE.replace(attributes=unit(3, V, 1)),
    "indexed colours": BARE.replace(attributes=br.Attribute(unit(4, 7, 3), indices=picks(5, 7))),
    "corner colours": BARE.replace(attributes=br.Attribute(unit(6, F, 3, 3), "corner")),
    "face colours": BARE.replace(attributes=br.Attribute(unit(7, F, 3), "face")),
    "one face colour": BARE.replace(attributes=br.Attribute([[0.2, 0.4, 0.6]] * F, "face")),
    "one view": br.Mesh(BLOB.vertices[None], BLOB.faces, BLOB.attributes[None]),
    "colours and UVs": BLOB.replace(uv=unit(0, V, 2)),
    "texture": TEXTURED,
    "grey texture": TEXTURED.replace(textures=[unit(8, 1, 5, 3, 1)]),
    "seams": TEXTURED.replace(uv=br.Attribute(3 * noise(9, 50, 2), indices=picks(10, 50))),
    "face UVs": TEXTURED.replace(uv=br.Attribute(unit(11, F, 2), "face")),
    "materials": TEXTURED.replace(
        textures=[image(12), unit(13, 1, 1, 3), unit(14, 9, 2, 3), image(12)],
        face_materials=3 - np.arange(F) % 4,
    ),
    "plain materials": TEXTURED.replace(textures=[*unit(15, 2, 1, 1, 3)], face_materials=HALVES),
}


@each_format
@pytest.mark.parametrize("name", MESHES)
def test_a_mesh_looks_the_same_and_keeps_its_vertices(cpu, name, suffix):
    loaded = round_trip(MESHES[name], suffix)
    assert_same_look(cpu, MESHES[name], loaded)
    if "materials" not in name or suffix in (".obj", ".ply"):
        np.testing.assert_array_equal(loaded.vertices[:V], BLOB.vertices)
    if name in ("plain", "vertex colours", "texture") or (suffix == ".obj" and "colo" not in name):
        assert len(loaded.vertices) == V
        np.testing.assert_array_equal(loaded.faces, BLOB.faces)


@pytest.mark.parametrize("suffix", [".glb", ".obj", ".ply"])
def test_another_reader_finds_the_texture_the_right_way_up(suffix):
    texels = np.uint8([[[255, 0, 0], [0, 255, 0]], [[0, 0, 255], [9, 9, 9]]])
    uv = np.float32([[0.1, 0.1], [0.9, 0.1], [0.1, 0.9]])
    br.save_mesh(f"a b{suffix}", br.Mesh(np.eye(3), [[0, 1, 2]], uv=uv, textures=[texels]))
    theirs = trimesh.load_mesh(f"a b{suffix}", process=False)
    np.testing.assert_array_equal(theirs.vertices, np.eye(3))
    material = theirs.visual.material
    picture = material.baseColorTexture if suffix == ".glb" else material.image
    np.testing.assert_array_equal(picture, texels)
    np.testing.assert_allclose(theirs.visual.uv, uv * [1, -1] + [0, 1], atol=1e-6)


def test_vertex_colours_in_a_ply_are_rounded_bytes():
    loaded = round_trip(BLOB, ".ply")
    np.testing.assert_array_equal(loaded.attributes, np.rint(255 * BLOB.attributes) / 255)
    np.testing.assert_array_equal(br.load_spheres("m.ply").opacities, np.ones(V))


@pytest.mark.parametrize("suffix", [".glb", ".obj", ".ply", ".off", ".OBJ"])
@pytest.mark.parametrize("scale", [1e-7, 1 / 30, 1e9])
def test_coordinates_keep_their_bits(suffix, scale):
    mesh = BARE.replace(vertices=BLOB.vertices * np.float32(scale))
    np.testing.assert_array_equal(round_trip(mesh, suffix).vertices, mesh.vertices)


def test_uvs_in_an_obj_keep_their_bits():
    uv = TEXTURED.uv * np.float32(1e-3)
    loaded = round_trip(TEXTURED.replace(uv=uv), ".obj")
    np.testing.assert_array_equal(corners(loaded.uv, loaded), corners(uv, BLOB))


@pytest.mark.parametrize("suffix", [".glb", ".obj", ".ply", ".off"])
@pytest.mark.parametrize("kept_in", ["asset", "float64"])
def test_a_distant_mesh_keeps_its_place_and_its_shape(suffix, kept_in):
    origin = np.array([431000.123, 5412000.456, 80.789])
    mesh = BARE.replace(vertices=BLOB.vertices + origin)
    if kept_in == "asset":
        mesh = BARE.replace(asset=Asset(origin=origin))
    br.save_mesh(f"m{suffix}", mesh)
    loaded = br.load_mesh(f"m{suffix}", recenter=True)
    np.testing.assert_allclose(
        loaded.vertices + loaded.asset.origin - origin, BLOB.vertices, 0, 1e-6
    )


@each_format
@pytest.mark.parametrize("name", ["vertex colours", "one face colour", "texture"])
def test_linear_colours_are_encoded(cpu, name, suffix):
    br.save_mesh(f"m{suffix}", MESHES[name])
    linear = br.load_mesh(f"m{suffix}", color_space="linear")
    assert_same_look(cpu, MESHES[name], round_trip(linear, suffix))
    br.save_mesh(f"m{suffix}", linear.replace(asset=None), color_space="linear")
    assert_same_look(cpu, MESHES[name], br.load_mesh(f"m{suffix}"))


def test_gltf_gets_a_linear_factor_on_a_dielectric(folder):
    br.save_mesh("m.glb", BARE.replace(attributes=br.Attribute([[0.5, 0, 1, 0.5]] * F, "face")))
    (material,) = glb_json(folder / "m.glb")["materials"]
    pbr = material["pbrMetallicRoughness"]
    assert pbr["baseColorFactor"] == pytest.approx([0.2140, 0, 1, 0.5], abs=1e-4)
    assert (pbr["metallicFactor"], material["alphaMode"]) == (0, "BLEND")


@pytest.mark.parametrize("suffix", [".glb", ".ply"])
def test_the_alpha_of_vertex_colours_survives_two_trips(suffix):
    colors = np.uint8(255 * unit(0, V, 4))
    loaded = round_trip(round_trip(BARE.replace(attributes=colors), suffix), suffix)
    np.testing.assert_allclose(loaded.asset.colors.values, colors / 255, atol=1e-6)


@each_format
@pytest.mark.parametrize("layout", ["vertex", "corner"])
def test_normals_are_saved_with_unit_length(suffix, layout):
    normals = br.Attribute(noise(0, V, 3) if layout == "vertex" else noise(0, F, 3, 3), layout)
    loaded = round_trip(TEXTURED.replace(normals=normals), suffix)
    given = corners(normals, BLOB)
    expected = given / np.linalg.norm(given, axis=-1, keepdims=True)
    np.testing.assert_allclose(corners(loaded.asset.normals, loaded), expected, atol=1e-6)


@each_format
def test_a_files_normals_are_kept_until_the_surface_changes(cpu, suffix):
    br.save_mesh("a.glb", BLOB.replace(normals=br.ops.normals(BLOB).vertex), renderer=cpu)
    mesh = br.load_mesh("a.glb")
    loaded = round_trip(mesh.replace(vertices=2 * mesh.vertices + 1), suffix)
    assert loaded.asset.normals is not None
    with pytest.warns(br.FileWarning, match="normals, which do not fit"):
        loaded = round_trip(mesh.replace(vertices=mesh.vertices[:, [1, 2, 0]]), suffix)
    assert loaded.asset.normals is None


@pytest.mark.parametrize(
    ("suffix", "sampler"),
    [
        (".glb", {"filter": "nearest", "boundary": "clamp"}),
        (".glb", {"boundary": "mirror"}),
        (".glb", {"boundary": "wrap", "boundary_v": "clamp"}),
        (".obj", {"boundary": "clamp"}),
    ],
)
def test_samplers(suffix, sampler):
    (texture,) = round_trip(
        TEXTURED.replace(textures=[br.Texture(image(0), **sampler)]), suffix
    ).textures
    assert {name: getattr(texture, name) for name in sampler} == sampler


@pytest.mark.parametrize(
    ("sampler", "code"),
    [({"filter": "bilinear"}, 9729), ({"max_level": 0}, 9729), ({"filter": "one_level"}, 9985)],
)
def test_gltf_gets_the_minification_filter(folder, sampler, code):
    br.save_mesh("m.glb", TEXTURED.replace(textures=[br.Texture(image(0), **sampler)]))
    assert glb_json(folder / "m.glb")["samplers"][0]["minFilter"] == code


@each_format
def test_a_mesh_without_colours_comes_back_without(suffix):
    assert round_trip(BARE, suffix).attributes is None


def test_joined_parts_keep_their_order_in_a_glb(cpu):
    vertices = np.vstack([[9, 9, 9], BLOB.vertices, [8, 8, 8]])  # No face uses these two.
    one = br.Mesh(vertices, BLOB.faces + 1, uv=unit(0, V + 2, 2), textures=[image(0)])
    scene = br.Mesh.join([one, one.replace(textures=[image(1)]), one])
    br.save_mesh("m.glb", scene, renderer=cpu)
    loaded = br.load_mesh("m.glb")
    np.testing.assert_array_equal(loaded.vertices, np.vstack([vertices] * 3))
    np.testing.assert_array_equal(loaded.faces, scene.faces)
    np.testing.assert_array_equal(loaded.face_materials, scene.face_materials)


def test_tensors_residents_and_lazy_values_give_the_same_bytes(cpu, folder):
    def saved(mesh, **options):
        br.save_mesh("m.glb", mesh, **options)
        return (folder / "m.glb").read_bytes()

    def wrapped(wrap):
        uv = br.Attribute(wrap(TEXTURED.uv), indices=br.Resident(BLOB.faces))
        texture = br.Texture(wrap(unit(0, 4, 4, 3)))
        return br.Mesh(wrap(BLOB.vertices), torch.tensor(BLOB.faces), uv=uv, textures=[texture])

    expected, lazy = saved(wrapped(np.asarray)), wrapped(lambda array: br.concatenate([array]))
    assert saved(wrapped(br.Resident)) == expected
    assert saved(wrapped(lambda array: torch.tensor(array, requires_grad=True))) == expected
    assert saved(lazy, renderer=cpu) == expected
    assert saved(lazy) == expected


@each_format
def test_saving_twice_gives_the_same_files(folder, suffix):
    def files(name):
        (folder / name).mkdir()
        br.save_mesh(folder / name / f"m{suffix}", MESHES["materials"])
        return {path.name: path.read_bytes() for path in (folder / name).iterdir()}

    assert files("a") == files("b")


def with_materials(*materials, **fields):
    """`TEXTURED` as it is when it comes from a file with these materials."""
    numbers = np.arange(F) % len(materials)
    uv_sets = br.Attribute(TEXTURED.uv), br.Attribute(unit(20, F, 3, 2), "corner")
    asset = Asset(uv_sets=uv_sets, materials=materials, face_materials=numbers, **fields)
    textures = [image(i) for i in range(len(materials))]
    return TEXTURED.replace(textures=textures, face_materials=numbers, asset=asset)


RICH = Material(
    name="rich",
    base_color=(0.5, 1, 0.25, 0.75),
    metallic=0.5,
    roughness=0.25,
    emissive=(0.5, 0.25, 0),
    normal_scale=2,
    occlusion_strength=0.5,
    alpha_mode="mask",
    alpha_cutoff=0.25,
    double_sided=True,
    maps={
        "base_color": Map(texture=br.Texture(image(21, 4))),
        "normal": Map(texture=br.Texture(image(22)), transform=np.array([[0, 2, 1], [3, 0, 0]])),
        "occlusion": Map(texture=br.Texture(image(23), boundary="clamp"), uv_set=1),
        "metallic_roughness": Map(texture=br.Texture(image(23))),
        "emissive": Map(texture=br.Texture(image(24))),
        "clearcoatTexture": Map(texture=br.Texture(image(25))),
    },
    extras={
        "KHR_materials_clearcoat": {"clearcoatFactor": 0.5},
        "KHR_materials_ior": {"ior": 1.25},
    },
)


def test_materials_go_back_into_a_glb_with_the_new_base_colour(cpu):
    mesh = with_materials(RICH, Material(name="plain", unlit=True))
    loaded = round_trip(mesh, ".glb")
    assert_same_look(cpu, mesh, loaded)
    rich, plain = loaded.asset.materials
    assert (plain.name, plain.unlit, plain.double_sided) == ("plain", True, False)
    for field in dataclasses.fields(Material):
        if field.name not in ("base_color", "maps", "extras"):
            assert getattr(rich, field.name) == pytest.approx(getattr(RICH, field.name))
    assert rich.base_color == pytest.approx((1, 1, 1, 0.75))
    assert rich.extras["KHR_materials_ior"] == {"ior": 1.25}
    assert rich.extras["KHR_materials_clearcoat"]["clearcoatFactor"] == 0.5
    assert rich.maps.keys() == RICH.maps.keys()

    def placed(mesh, image):
        uv = corners(mesh.asset.uv_sets[image.uv_set], mesh)
        matrix = np.eye(2, 3) if image.transform is None else image.transform
        is_rich = corners(br.Attribute(mesh.face_materials == 0, "face"), mesh)
        return uv[is_rich] @ matrix[:, :2].T + matrix[:, 2]

    for role, old in RICH.maps.items():
        texels = old.texture.texels
        if role == "base_color":
            texels = np.dstack([mesh.textures[0], texels[..., 3]])
        np.testing.assert_array_equal(rich.maps[role].texture.texels, texels)
        np.testing.assert_allclose(placed(loaded, rich.maps[role]), placed(mesh, old), atol=1e-6)


def test_an_untouched_map_and_its_factor_stay_apart():
    old = Material(
        base_color=(0.5, 1, 0.25, 1), maps={"base_color": Map(texture=br.Texture(image(0)))}
    )
    mesh = round_trip(with_materials(old), ".glb")
    factors = np.array(old.base_color[:3])
    mesh = mesh.replace(
        textures=[image(0) / 255 * factors],
        asset=dataclasses.replace(mesh.asset, color_space="linear", materials=(old,)),
    )
    (new,) = round_trip(mesh, ".glb", color_space="linear").asset.materials
    assert new.base_color == pytest.approx(old.base_color)


def test_one_new_texture_may_cover_several_materials(cpu):
    old = with_materials(Material(metallic=1), Material(roughness=0.5))
    mesh = old.replace(uv=unit(30, V, 2), textures=[image(31)], face_materials=None)
    loaded = round_trip(mesh, ".glb")
    assert_same_look(cpu, mesh, loaded)
    assert [(m.metallic, m.roughness) for m in loaded.asset.materials] == [(1, 1), (0, 0.5)]
    assert len(loaded.asset.uv_sets) == 2  # The second set is kept, though no map uses it.


def test_vertex_colours_beside_a_texture_stay_vertex_colours(cpu, folder):
    scene = trimesh.Scene()
    visuals = [
        trimesh.visual.TextureVisuals(TEXTURED.uv, image=Image.fromarray(image(0))),
        trimesh.visual.ColorVisuals(vertex_colors=255 * np.uint8(unit(1, V, 3) > 0.5)),
    ]
    for i, visual in enumerate(visuals):
        faces = BLOB.faces[i == HALVES]
        scene.add_geometry(trimesh.Trimesh(BLOB.vertices, faces, visual=visual, process=False))
    scene.export(folder / "mixed.glb")
    mesh = br.load_mesh("mixed.glb")
    assert_same_look(cpu, mesh, round_trip(mesh, ".glb"))
    assert len(glb_json(folder / "m.glb")["images"]) == 1


def test_an_mtl_keeps_its_statements_and_maps(folder):
    Image.fromarray(image(0)).save("bumps.png")
    (folder / "a.mtl").write_text(
        "newmtl old oak\nKd 0.5 0.25 0\nKs 0.5 0.5 0.25\nNs 40\nd 0.5\nmap_Bump bumps.png\n"
    )
    (folder / "a.obj").write_text(
        "mtllib a.mtl\nv 0 0 0\nv 1 0 0\nv 0 1 0\nvt 0 0\nusemtl old oak\nf 1/1 2/1 3/1\n"
    )
    (material,) = round_trip(br.load_mesh("a.obj"), ".obj").asset.materials
    assert material.base_color == (0.5, 0.25, 0, 0.5)
    assert (material.name, material.extras) == ("old_oak", {"Ks": (0.5, 0.5, 0.25), "Ns": 40})
    np.testing.assert_array_equal(material.maps["map_Bump"].texture.texels, image(0))


def textured(**sampler):
    return TEXTURED.replace(textures=[br.Texture(image(0), **sampler)])


@pytest.mark.parametrize(
    ("suffix", "mesh", "message"),
    [
        (".glb", BARE.replace(attributes=unit(0, V, 5)), "first 3 of the 5 channels"),
        (".glb", BARE.replace(attributes=unit(0, V, 2)), "attributes of 2 channels"),
        (".glb", BARE.replace(attributes=noise(0, V, 3)), "clamped"),
        (".ply", TEXTURED.replace(textures=[2 * unit(0, 4, 4, 3)]), "clamped"),
        (".glb", textured(boundary="zero"), '"zero" becomes "clamp"'),
        (".glb", textured(max_level=1), "max_level"),
        (
            ".glb",
            BARE.replace(
                uv=BLOB.vertices, textures=[br.Texture(unit(0, 6, 2, 2, 3), boundary="cube")]
            ),
            "cube maps",
        ),
        (".glb", with_materials(Material(extras={"Ns": 4.0})), r"settings \(Ns\)"),
        (".obj", textured(boundary="mirror", filter="nearest"), '"nearest".*"mirror" becomes'),
        (".obj", BARE.replace(attributes=unit(0, V, 4)), "alpha"),
        (".obj", with_materials(RICH), "normal.*occlusion.*KHR_materials_ior.*mask"),
        (".ply", textured(boundary="clamp"), '"clamp" becomes "wrap"'),
        (".ply", with_materials(RICH), "occlusion.*metallic"),
        (".stl", BLOB, "colours"),
        (".off", TEXTURED, "textures, UVs"),
        (".stl", BARE.replace(asset=Asset(origin=np.full(3, 1e6))), "float32"),
    ],
)
def test_one_warning_names_what_is_lost(suffix, mesh, message):
    with pytest.warns(br.FileWarning, match=message) as caught:
        br.save_mesh(f"m{suffix}", mesh)
    assert [warning.filename for warning in caught] == [__file__]
    assert len(trimesh.load_mesh(f"m{suffix}", process=False).faces) == F


def test_skins_and_morph_targets_are_named():
    with pytest.warns(br.FileWarning, match="the skin, morph targets"):
        br.save_mesh("m.glb", BARE.replace(asset=Asset(skin=object(), morph_targets=object())))


def test_colours_just_outside_the_range_are_clamped_quietly():
    loaded = round_trip(BARE.replace(attributes=[[-0.01, 0.2, 1.01]] * V), ".ply")
    np.testing.assert_allclose(loaded.attributes, [[0, 0.2, 1]] * V)


@each_format
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"vertices": np.where(np.eye(V, 3, -2), np.nan, 0)}, r"vertices: element \[2, 0\] is nan"),
        ({"vertices": np.full((V, 3), 1e39)}, "not a finite float32"),
        ({"vertices": np.stack([BLOB.vertices] * 2)}, "2 views"),
        ({"vertices": np.ones((V, 4))}, r"expected \[V, 3\]"),
        ({"faces": BLOB.faces - 1}, "is -1, not an index"),
        ({"faces": BLOB.faces + 0.5}, "not an int32 index"),
        ({"faces": np.zeros((0, 3), int)}, "no faces"),
        ({"attributes": np.ones((F, 3))}, rf"attributes has shape .* expected \[{V}, C\]"),
        ({"uv": None}, "textures and no uv"),
        ({"uv": br.Attribute(np.ones((3, 2)), indices=BLOB.faces)}, "uv indices"),
        ({"normals": np.ones((V, 2))}, "normals has 2 channels"),
        ({"textures": [np.full((2, 2, 3), np.inf)]}, r"textures\[0\].* inf"),
        ({"textures": [br.Texture(image(0), filter="cubic")]}, "cubic"),
        ({"textures": [image(0)] * 2}, "face_materials is required"),
        ({"face_materials": HALVES}, "face_materials: element"),
    ],
)
def test_a_bad_mesh_leaves_the_old_file(folder, suffix, changes, message):
    path = folder / f"m{suffix}"
    path.write_text("old")
    with pytest.raises(br.InvalidArgumentError, match=message):
        br.save_mesh(path, TEXTURED.replace(**changes))
    assert (list(folder.iterdir()), path.read_text()) == ([path], "old")


def test_bad_paths_and_options():
    with pytest.raises(br.MeshFileError, match=r"must end in \.glb"):
        br.save_mesh("m.fbx", BLOB)
    with pytest.raises(br.InvalidArgumentError, match="color_space"):
        br.save_mesh("m.glb", BLOB, color_space="srgb")
    with pytest.raises(br.MeshFileError, match=r"No such folder.*absent") as raised:
        br.save_mesh("absent/m.obj", TEXTURED)
    assert isinstance(raised.value, FileNotFoundError)


def test_an_obj_stays_if_its_image_cannot_be_written(folder):
    (folder / "m.obj").write_text("old")
    (folder / "m_obj_0.png").mkdir()
    with pytest.raises(br.MeshFileError, match=r"m_obj_0\.png"):
        br.save_mesh("m.obj", TEXTURED)
    assert (folder / "m.obj").read_text() == "old"
    assert not list(folder.glob(".partial*"))


def test_a_link_is_written_through(folder):
    (folder / "link.ply").symlink_to("real.ply")
    br.save_mesh("link.ply", BLOB)
    assert len(br.load_mesh("real.ply").faces) == F


def test_the_texture_example_saves_its_fit(folder):
    run_example("fit_texture.py", "--steps=5", "--size=32", "--output=fit.glb", folder=folder)
    (texels,) = br.load_mesh("fit.glb").textures
    assert texels.shape == (32, 32, 3)
    assert texels.std() > 0.05
