"""Materials and environments in files, and the pictures that the command draws of them."""

import json
import struct
import warnings

import numpy as np
import pytest
from PIL import Image

import bitraster as br
from bitraster._cli.main import main
from bitraster.assets import Map
from bitraster.pictures import photograph
from tests.e2e.helpers import noise, run_example
from tests.e2e.material_scenes import quad, still_life

SQUARE = [[-1, -1, 0], [1, -1, 0], [1, 1, 0], [-1, 1, 0]]


def load(path, **options):
    """The mesh, and the text of the warnings."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        mesh = br.load_mesh(path, pbr=True, **options)
    return mesh, " ".join(str(warning.message) for warning in caught)


def edited(path, material, **changes):
    """Saves a square as glTF, changes its material's JSON, and loads it."""
    br.save_mesh(path, quad(SQUARE, material))
    contents = json.loads(path.read_text())
    contents["materials"][0] |= changes
    path.write_text(json.dumps(contents))
    return load(path)


@pytest.mark.parametrize("space", ["display", "linear"])
def test_a_saved_scene_looks_the_same_when_it_is_loaded(renderer, tmp_path, space):
    scene, camera, lights, environment = still_life(64)
    br.save_mesh(tmp_path / "scene.glb", scene, renderer=renderer)
    loaded, said = load(tmp_path / "scene.glb", color_space=space)
    assert not said
    ground, *others = scene.materials  # glTF has no anisotropic filter.
    scene = scene.replace(
        materials=[ground.replace(base_color_map=ground.base_color_map.texels), *others]
    )
    images = [
        renderer.render(m, camera, lights=lights, environment=environment).color
        for m in (scene, loaded)
    ]
    assert np.quantile(np.abs(np.subtract(*images)), 0.99) < 0.01  # The maps are rounded to 8 bits.


def test_a_saved_file_has_the_normals_and_tangents_that_were_rendered(renderer, tmp_path):
    turned = Map(
        texture=br.Texture(np.full((2, 2, 3), 0.7)), transform=np.array([[0, 1, 0], [-1, 0, 0]])
    )
    mesh = quad(SQUARE, br.PbrMaterial(normal_map=turned, emissive=[8, 4, 0], name="lamp"))
    br.save_mesh(tmp_path / "lamp.glb", mesh, renderer=renderer)
    data = (tmp_path / "lamp.glb").read_bytes()
    contents = json.loads(data[20 : 20 + struct.unpack_from("<I", data, 12)[0]])
    assert {"NORMAL", "TANGENT"} <= set(contents["meshes"][0]["primitives"][0]["attributes"])
    assert contents["materials"][0]["emissiveFactor"] == pytest.approx([1, 0.5, 0])
    loaded, _ = load(tmp_path / "lamp.glb")
    assert loaded.materials[0].name == "lamp"
    np.testing.assert_allclose(loaded.materials[0].emissive, [8, 4, 0], rtol=1e-6)
    camera = br.Camera.look_at([0, 0, 2], height=4, width=4)
    normals = [renderer.render(m, camera, outputs=["normal"]).normal for m in (mesh, loaded)]
    np.testing.assert_allclose(*normals, atol=0.01)


@pytest.mark.parametrize("suffix", [".obj", ".ply", ".stl"])
def test_a_format_that_cannot_hold_a_material_says_so(renderer, tmp_path, suffix):
    with pytest.warns(br.FileWarning, match="material|map"):
        br.save_mesh(tmp_path / f"scene{suffix}", still_life(8)[0], renderer=renderer)
    assert len(load(tmp_path / f"scene{suffix}")[0].faces) == 644


def test_saving_names_what_it_changes_or_refuses(renderer, tmp_path):
    def save(**material):
        br.save_mesh(
            tmp_path / "a.glb", quad(SQUARE, br.PbrMaterial(**material)), renderer=renderer
        )

    with pytest.warns(br.FileWarning, match="clamped"):
        save(roughness=1.5)
    with pytest.raises(br.InvalidArgumentError, match=r"materials\[0\].metallic .* for 2 views"):
        save(metallic=[0, 1])
    with pytest.raises(br.InvalidArgumentError, match=r"materials\[0\].normal_map needs UVs"):
        save(normal_map=Map(texture=br.Texture(np.ones((1, 1, 3))), uv_set=1))


def test_specular_and_glossiness_become_a_metal_or_a_dielectric(tmp_path):
    def convert(diffuse, specular, **maps):
        settings = {
            "diffuseFactor": [*diffuse, 1],
            "specularFactor": specular,
            "glossinessFactor": 0.75,
        }
        extensions = {"KHR_materials_pbrSpecularGlossiness": settings | maps}
        material = br.PbrMaterial(base_color_map=np.ones((2, 2, 4)))
        mesh, said = edited(tmp_path / "a.gltf", material, extensions=extensions)
        assert not said
        return mesh.materials[0]

    gold, paint = convert([0, 0, 0], [1, 0.8, 0.3]), convert([0.6, 0.1, 0.1], [0.04] * 3)
    np.testing.assert_allclose(
        [*gold.base_color, gold.metallic, gold.roughness], [1, 0.8, 0.3, 1, 1, 0.25], atol=1e-5
    )
    np.testing.assert_allclose(
        [*paint.base_color, paint.metallic], [0.6, 0.1, 0.1, 1, 0], atol=1e-5
    )
    mapped = convert([0, 0, 0], [1, 0.8, 0.3], specularGlossinessTexture={"index": 0})
    np.testing.assert_allclose(
        mapped.metallic_roughness_map.texture.texels[0, 0, 1:], [0.25, 1], atol=1e-5
    )


def test_glass_lets_the_background_through_and_other_extensions_are_named(renderer, tmp_path):
    extensions = {
        "KHR_materials_transmission": {"transmissionFactor": 1},
        "KHR_materials_sheen": {},
    }
    camera = br.Camera.look_at([0, 0, 2], height=2, width=2)
    for material, alpha in (
        (br.PbrMaterial(), 0.25),
        (br.PbrMaterial(metallic=1), 1),
        (br.PbrMaterial(metallic_roughness_map=np.full((2, 2, 3), 0.6)), 0.7),
        (br.PbrMaterial(base_color_map=np.full((2, 2, 4), 0.8), alpha_mode="mask"), 0.25),
    ):
        mesh, said = edited(tmp_path / "a.gltf", material, extensions=extensions)
        assert "imitated by blending" in said
        assert "not drawn: KHR_materials_sheen" in said
        np.testing.assert_allclose(
            renderer.render(mesh, camera, outputs=["alpha"]).alpha, alpha, atol=1e-6
        )


def test_an_mtl_files_shininess_and_separate_maps_are_converted(tmp_path):
    for name, value in {"kd": 255, "d": 51, "pr": 102, "pm": 204}.items():
        Image.fromarray(np.full((2, 2), value, np.uint8)).save(tmp_path / f"{name}.png")
    maps = "".join(f"map_{name} {name.lower()}.png\n" for name in ("Kd", "d", "Pr", "Pm"))
    (tmp_path / "a.mtl").write_text(f"newmtl m\n{maps}newmtl n\nKs 1 1 1\nNs 510\n")
    faces = "".join(f"usemtl {name}\nf 1/1 2/1 3/1\n" for name in "mn")
    (tmp_path / "a.obj").write_text(f"mtllib a.mtl\nv 0 0 0\nv 1 0 0\nv 0 1 0\nvt 0 0\n{faces}")
    mesh, warned = load(tmp_path / "a.obj")
    mapped, shiny = mesh.materials
    assert "not drawn" not in warned
    assert (mapped.alpha_mode, mapped.metallic, shiny.roughness) == ("blend", 1, 0.25)
    np.testing.assert_allclose(mapped.base_color_map.texture.texels[0, 0], [1, 1, 1, 0.2])
    np.testing.assert_allclose(mapped.metallic_roughness_map.texture.texels[0, 0], [1, 0.4, 0.8])


def test_files_of_other_formats_keep_their_colours_and_both_sides(renderer, tmp_path):
    (tmp_path / "a.mtl").write_text("newmtl m\nKd 0.5 0.5 1\nd 0.5\nPm 1\nPr 0.25\n")
    (tmp_path / "a.obj").write_text("mtllib a.mtl\nusemtl m\nv 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 3\n")
    (material,) = load(tmp_path / "a.obj")[0].materials
    assert (material.alpha_mode, material.double_sided) == ("blend", True)
    np.testing.assert_allclose(
        [*material.base_color, material.metallic, material.roughness],
        [0.214, 0.214, 1, 0.5, 1, 0.25],
        atol=1e-3,
    )
    for name in ("blob.ply", "blob.obj", "blob.glb"):
        br.save_mesh(tmp_path / name, br.shapes.cube().replace(attributes=np.full((8, 3), 0.6)))
        mesh, _ = load(tmp_path / name)
        color = br.pbr.rasterize(mesh, br.Camera.look_at([0, 0, 2], height=1, width=1)).base_color
        np.testing.assert_allclose(renderer.evaluate(color)[color], 0.3185, atol=1e-3)


def draw(path, *options):
    output = path.with_suffix(".png")
    assert (
        main(["render", str(path), "-o", str(output), "--size=32", "--device=cpu", *options]) == 0
    )
    return np.array(Image.open(output))


def test_the_command_draws_a_metal_as_a_metal_and_a_window_as_a_window(renderer, tmp_path):
    def picture(*options, **material):
        ball = br.shapes.sphere(3).replace(materials=[br.PbrMaterial(**material)])
        br.save_mesh(tmp_path / "ball.glb", ball, renderer=renderer)
        return draw(tmp_path / "ball.glb", *options)[10:22, 10:22]

    mirror, matt = picture(metallic=1, roughness=0), picture(base_color=[0.5] * 3)
    assert mirror.mean() > 140
    assert mirror.std() > 2 * matt.std()
    assert picture(base_color=[0, 0, 0, 0.1], alpha_mode="blend").min() > 235
    assert (picture(base_color=[1, 0, 0.2158605], unlit=True) == [255, 0, 128]).all()
    br.save_environment(tmp_path / "red.hdr", np.tile([1.0, 0, 0], (2, 4, 1)))
    red, green, _ = picture(f"--environment={tmp_path / 'red.hdr'}").mean((0, 1))
    assert red > 200 > 60 > green


def test_a_picture_takes_more_layers_where_it_needs_them(renderer):
    def stack(count):
        pane = br.PbrMaterial(base_color=[0, 0, 0, 0.05], alpha_mode="blend", unlit=True)
        mesh = br.Mesh.join([quad(np.add(SQUARE, [0, 0, -k / 100]), pane) for k in range(count)])
        return photograph(renderer, mesh, br.Camera.look_at([0, 0, 2], height=2, width=2))

    assert (stack(20) == 161).all()  # 0.95^20, as sRGB.
    with pytest.warns(UserWarning, match="more than 32 blended layers"):
        stack(33)


LIGHT = np.abs(noise(1, 5, 10, 3)) * np.geomspace(1e-3, 1e4, 10, dtype=np.float32)[:, None]


@pytest.mark.parametrize(("suffix", "share"), [(".hdr", 2**-8), (".EXR", 0)])
def test_a_panorama_comes_back_from_its_file(tmp_path, suffix, share):
    br.save_environment(tmp_path / f"sky{suffix}", LIGHT)
    errors = np.abs(br.load_environment(tmp_path / f"sky{suffix}") - LIGHT)
    assert (errors <= share * LIGHT.max(-1, keepdims=True)).all()


def radiance(tmp_path, body, size="-Y 4 +X 8", header="FORMAT=32-bit_rle_rgbe\n"):
    (tmp_path / "a.hdr").write_bytes(f"#?RGBE\n# A comment\n{header}\n{size}\n".encode() + body)
    return br.load_environment(tmp_path / "a.hdr")


# Red counts up, green is a run, blue is a run and then three bytes, and the exponent is a run.
CODED_ROW = bytes([2, 2, 0, 8, 8, *range(8), 136, 128, 133, 64, 3, 1, 2, 3, 136, 129])
ROW = np.float32([range(8), [128] * 8, [64] * 5 + [1, 2, 3]]).T / 128


def test_radiance_rows_may_be_coded_or_flat_turned_and_exposed(tmp_path):
    flat = np.uint8(np.column_stack([ROW * 128, [130] * 8])).tobytes()
    body, expected = CODED_ROW * 3 + flat, np.stack([ROW, ROW, ROW, 2 * ROW])
    assert np.array_equal(radiance(tmp_path, body), expected)
    assert np.array_equal(radiance(tmp_path, body, "+Y 4 -X 8"), expected[::-1, ::-1])
    assert np.array_equal(radiance(tmp_path, body, header="EXPOSURE=2\nEXPOSURE=4\n"), expected / 8)
    with pytest.warns(br.FileWarning, match="4 by 8, but a panorama"):
        assert np.array_equal(radiance(tmp_path, body, "+X 4 -Y 8"), expected.swapaxes(0, 1))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"body": CODED_ROW * 3}, "cut short"),
        ({"body": (CODED_ROW * 4)[:-1]}, "cut short"),
        ({"body": CODED_ROW.replace(b"\x88\x81", b"\x89\x81") * 4}, "past the end of its row"),
        ({"body": b"", "size": "-Y 99999 +X 99999"}, "the limit is"),
        ({"body": b"", "size": "4 8"}, "not a Radiance file"),
        ({"body": CODED_ROW * 4, "header": "FORMAT=32-bit_rle_xyze\n"}, "xyze"),
        ({"body": CODED_ROW * 4, "header": "EXPOSURE=0\n"}, "EXPOSURE"),
    ],
)
def test_a_bad_radiance_file_is_refused_by_its_cause(tmp_path, settings, message):
    with pytest.raises(br.InvalidArgumentError, match=f"a.hdr: .*{message}"):
        radiance(tmp_path, **settings)


def test_openexr_files_of_other_kinds(tmp_path):
    open_exr = pytest.importorskip("OpenEXR")

    def exr(channels):
        open_exr.File({}, channels).write(str(tmp_path / "a.exr"))
        return br.load_environment(tmp_path / "a.exr")

    grey = np.float16([[0.5, -0.01]])
    assert exr({"Y": grey}).tolist() == [[[0.5] * 3, [0] * 3]]
    with pytest.warns(br.FileWarning, match="infinity"):
        assert exr({"RGBA": np.full((1, 2, 4), np.inf, np.float16)}).max() == 65504
    with pytest.raises(br.InvalidArgumentError, match="but has Z"):
        exr({"Z": grey})
    whole = exr({"RGB": LIGHT})
    assert np.array_equal(whole, LIGHT)
    for data in ((tmp_path / "a.exr").read_bytes()[:-40], b"not an image", b""):
        (tmp_path / "b.exr").write_bytes(data)
        with pytest.raises(br.InvalidArgumentError, match="damaged"):
            br.load_environment(tmp_path / "b.exr")
    for name, message in {
        "none.exr": "No such file",
        "none.hdr": "No such file",
        "a.png": "must end in",
    }.items():
        with pytest.raises(br.InvalidArgumentError, match=message):
            br.load_environment(tmp_path / name)


def test_the_example_recovers_a_material_from_mitsubas_views(tmp_path):
    pytest.importorskip("mitsuba")
    options = "--size=40", "--samples=16", "--steps=60", "--output=fit.glb"
    lines = run_example("fit_material.py", *options, folder=tmp_path).splitlines()
    assert float(next(line for line in lines if line.startswith("held-out")).split()[-1]) > 20
    assert len(load(tmp_path / "fit.glb")[0].materials[0].maps()) == 2
    assert br.load_environment(tmp_path / "fit.hdr").shape == (64, 128, 3)
