"""`bitraster fit` on photographs with masks and lenses, and from tetrahedra."""

import json
import re
import signal

import numpy as np
import pytest
from PIL import Image

import bitraster as br
from bitraster._cli.main import main
from tests.e2e import photo_scenes
from tests.e2e.photo_scenes import ball, euler_characteristic, torus, two_balls, write_photos

LENS = {"w": 40, "h": 40, "fl_x": 64}
TETS = ["--tets", "--cells=16", "--steps=30", "--texture-size=128"]
TINY = ["--size=8", "--subdivisions=1", "--steps=2"]


@pytest.fixture
def fit(tmp_path, capsys):
    """Runs the command into tmp_path/out, and gives all that it printed."""

    def run(target, *options, status=0, out="out"):
        assert main(["fit", str(target), f"--out={tmp_path / out}", *options]) == status
        return "".join(capsys.readouterr())

    return run


def psnr_in(printed, views):
    return float(re.search(rf"PSNR of {views} held-out views: (\S+) dB", printed)[1])


def test_a_masked_torus_becomes_a_textured_glb_of_genus_1(fit, renderer, tmp_path, monkeypatch):
    folder = write_photos(tmp_path / "in", torus, views=18, lens=LENS, backdrop="masked")
    printed = fit(folder, *TETS, "--test-every=9")
    assert "warning" not in printed
    assert psnr_in(printed, 2) > 24
    mesh = br.load_mesh(tmp_path / "out/mesh.glb")
    assert euler_characteristic(mesh) == 0
    assert np.abs(torus(mesh.vertices)).mean() < 0.02
    camera = br.Camera.orbit(mesh, views=3, height=32, width=32)
    frame = renderer.render(
        mesh, camera, outputs=["color", "position", "face_id"], silhouette="none"
    )
    errors = np.abs(frame.color - photo_scenes.paint(frame.position))[frame.face_id >= 0]
    assert len(mesh.textures) == 1
    assert errors.mean() < 0.04

    # A signal in the shape's steps, and then one in the texture's, change nothing.
    steps = br.Fit.__iter__
    for number in (10, 40):

        def interrupted(self, number=number):
            for step in steps(self):
                if step.number == number:
                    signal.raise_signal(signal.SIGINT)
                yield step

        monkeypatch.setattr(br.Fit, "__iter__", interrupted)
        resume = ["--resume"] * (number > 10)
        assert "--resume" in fit(folder, *TETS, "--test-every=9", *resume, status=130, out="again")
        assert not (tmp_path / "again/mesh.glb").exists()
    monkeypatch.undo()
    fit(folder, *TETS, "--test-every=9", "--resume", out="again")
    for name in ("mesh.glb", "mesh.ply", "fit.gif"):
        assert (tmp_path / "again" / name).read_bytes() == (tmp_path / "out" / name).read_bytes()


def test_two_parts_on_a_plain_background_through_a_lens(fit, tmp_path):
    lens = LENS | {"fl_x": 30, "k1": -0.15}
    folder = write_photos(
        tmp_path / "in", two_balls, views=12, lens=lens, backdrop=[255] * 3, distance=2.2
    )
    assert "warning" not in fit(folder, *TETS)
    mesh = br.load_mesh(tmp_path / "out/mesh.glb")
    assert euler_characteristic(mesh) == 4
    assert np.abs(two_balls(mesh.vertices)).mean() < 0.025


def test_tetrahedra_fit_a_mesh_file(fit, tmp_path):
    br.save_mesh(tmp_path / "ball.ply", br.shapes.sphere(2))
    fit(tmp_path / "ball.ply", "--tets", "--cells=10", "--steps=10", "--size=24", "--views=8")
    mesh = br.load_mesh(tmp_path / "out/mesh.glb")
    assert euler_characteristic(mesh) == 2
    assert np.linalg.norm(mesh.vertices, axis=1).mean() == pytest.approx(1, abs=0.06)


@pytest.mark.parametrize("lens", [{"k1": 0.8}, {"is_fisheye": True, "k1": -0.1}])
def test_a_sphere_is_fitted_through_the_lens(fit, tmp_path, lens):
    lens = LENS | {"fl_x": 22} | lens
    folder = write_photos(
        tmp_path / "in", ball, views=12, lens=lens, backdrop="masked", distance=1.2
    )
    errors, scores = [], []
    for out, options in (("lens", []), ("pinhole", ["--ignore-lens"])):
        options += ["--steps=100", "--subdivisions=2", "--test-every=6"]
        scores.append(psnr_in(fit(folder, *options, out=out), 2))
        errors.append(np.abs(ball(br.load_mesh(tmp_path / out / "mesh.ply").vertices)).mean())
    assert errors[0] < 0.015
    assert errors[1] > 2 * errors[0]
    assert scores[0] > scores[1]


def edit(folder, change):
    contents = json.loads((folder / "transforms.json").read_text())
    change(contents)
    (folder / "transforms.json").write_text(json.dumps(contents))


def test_a_refused_resume_names_the_options_that_read_a_folder_as_before(fit, tmp_path):
    folder = write_photos(tmp_path / "in", ball, views=4, lens=LENS | {"w": 24}, backdrop=[0] * 3)
    for file in folder.glob("images/*"):
        grey = np.rot90(np.asarray(Image.open(file))[..., 0])
        Image.fromarray(grey).save(file)
    plain = fit(folder, *TINY)

    exif = Image.Exif()
    exif[0x0112] = 6
    for file in folder.glob("images/*"):
        Image.fromarray(np.asarray(Image.open(file)).astype(np.uint16)).save(file, exif=exif)
    Image.new("1", (24, 40), 1).save(folder / "mask.png")
    edit(folder, lambda contents: contents.update(k1=0.1, mask_path="mask.png"))
    edit(folder, lambda contents: contents["frames"][1].update(camera_angle_x=1))
    options = re.search("If release 0.1.0 .* add (.*)", fit(folder, *TINY, "--resume", status=1))[1]
    names = ["lens", "masks", "exif", "frame-focal", "bit-depth"]
    assert options.split() == [f"--ignore-{name}" for name in names]
    resumed = fit(folder, *TINY, "--resume", *options.split())
    assert re.search(r"step 2, fingerprint \w+", plain)[0] in resumed


def test_warnings_of_what_cannot_be_fitted(fit, tmp_path):
    folder = write_photos(tmp_path / "in", ball, views=4, lens=LENS, backdrop="masked")
    assert "neither a mask nor a plain" in fit(
        folder, *TINY, "--size=40", "--ignore-masks", out="a"
    )
    for file in folder.glob("masks/*"):
        Image.fromarray(~np.asarray(Image.open(file))).save(file)
    (folder / "images/2.png").unlink()
    printed = fit(folder, *TINY, out="b")
    assert "must be white on the object" in printed
    assert "bitraster: warning: " in printed
    assert "missing: images/2.png" in printed


@pytest.mark.filterwarnings("ignore::bitraster.BlankImageWarning")
def test_cameras_with_opencvs_axes_are_noticed(fit, tmp_path):
    def flip(contents):
        for frame in contents["frames"]:
            frame["transform_matrix"] = (
                np.array(frame["transform_matrix"]) * [1, -1, -1, 1]
            ).tolist()

    folder = write_photos(tmp_path / "in", ball, views=4, lens=LENS, backdrop="masked")
    edit(folder, flip)
    assert "the cameras look away" in fit(folder, *TINY)
    assert "no point lies within the silhouettes" in fit(folder, *TETS, status=1, out="tets")


@pytest.mark.parametrize(
    ("option", "message"), [("--cells=8", "need --tets"), ("--test-every=8", "need a folder")]
)
def test_an_option_without_effect_is_refused(fit, option, message):
    assert message in fit("mesh.ply", option, status=1)
