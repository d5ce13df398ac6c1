"""Files of Gaussians, and the commands that fit and draw them."""

import re
import signal

import numpy as np
import pytest
from PIL import Image

import bitraster as br
from bitraster._cli.main import main
from tests.e2e.helpers import noise
from tests.e2e.photo_scenes import ball, write_photos

FIRST = ["x", "y", "z", "f_dc_0", "f_dc_1", "f_dc_2"]
LAST = ["opacity", "scale_0", "scale_1", "scale_2", "rot_0", "rot_1", "rot_2", "rot_3"]


def rest(count):
    return [f"f_rest_{k}" for k in range(count)]


def write(path, names, table, form="binary_little_endian", kind="float"):
    header = [f"format {form} 1.0", f"element vertex {len(table)}"]
    header += [f"property {kind} {name}" for name in names]
    code = {"float": "f4", "double": "f8", "uchar": "u1"}[kind]
    body = np.asarray(table, ("<" if "little" in form else ">") + code).tobytes()
    if form == "ascii":
        body = "\n".join(" ".join(f"{x:.9g}" for x in row) for row in table).encode()
    path.write_bytes("\n".join(["ply", *header, "end_header\n"]).encode() + body)
    return path


@pytest.mark.parametrize(
    ("form", "kind"),
    [("binary_little_endian", "float"), ("binary_big_endian", "double"), ("ascii", "float")],
)
@pytest.mark.parametrize("higher", [0, 3, 8, 15, 24])
def test_properties_are_read_by_name_and_harmonics_by_channel(tmp_path, form, kind, higher):
    names = sorted([*FIRST, *rest(3 * higher), *LAST, "nx", "ny", "nz"])
    table = noise(1, 5, len(names))
    model = br.load_gaussians(write(tmp_path / "a.ply", names, table, form, kind))
    column = dict(zip(names, table.T, strict=True))
    assert np.array_equal(model.rotations[:, 0], column["rot_0"])
    assert np.array_equal(model.log_scales[:, 2], column["scale_2"])
    assert np.array_equal(model.logit_opacities, column["opacity"])
    assert np.array_equal(model.base_harmonics[:, 0, 1], column["f_dc_1"])
    if higher:
        assert np.array_equal(model.higher_harmonics[:, 1, 2], column[f"f_rest_{2 * higher + 1}"])
    else:
        assert model.higher_harmonics is None


@pytest.mark.parametrize("higher", [0, 3, 15, 24])
def test_a_saved_file_has_the_usual_layout_and_keeps_every_bit(tmp_path, higher):
    shapes = (3,), (4,), (3,), (), (1, 3), (higher, 3)
    arrays = [noise(i, 7, *shape) for i, shape in enumerate(shapes)]
    br.save_gaussians(tmp_path / "a.ply", br.GaussianModel(*arrays[: 6 if higher else 5]))
    header, _, body = (tmp_path / "a.ply").read_bytes().partition(b"end_header\n")
    names = [*FIRST[:3], "nx", "ny", "nz", *FIRST[3:], *rest(3 * max(higher, 15)), *LAST]
    assert header.decode().splitlines() == [
        "ply",
        "format binary_little_endian 1.0",
        "element vertex 7",
        *(f"property float {name}" for name in names),
    ]
    assert len(body) == 7 * 4 * len(names)
    arrays[5] = np.pad(arrays[5], [(0, 0), (0, max(15 - higher, 0)), (0, 0)])
    loaded = vars(br.load_gaussians(tmp_path / "a.ply")).values()
    assert all(map(np.array_equal, loaded, arrays))


def test_a_compressed_file_is_unpacked_chunk_by_chunk(tmp_path):
    groups = ["x", "y", "z"], ["scale_x", "scale_y", "scale_z"], ["r", "g", "b"]
    bounds = [f"{end}_{name}" for group in groups for end in ("min", "max") for name in group]
    header = ["ply", "format binary_little_endian 1.0", "element chunk 2"]
    header += [f"property float {name}" for name in bounds] + ["element vertex 257"]
    header += [
        f"property uint packed_{name}" for name in ("position", "rotation", "scale", "color")
    ]
    header += ["element sh 257", *(f"property uchar {name}" for name in rest(9)), "end_header\n"]
    chunks = np.float32([([0] * 3 + [high] * 3) * 3 for high in (1, 2)])
    words = [2047 << 21 | 341 << 11, 2 << 30 | 1023 << 20 | 511 << 10 | 511, 2047, 0xFF000033]
    body = chunks.tobytes() + np.uint32([words] * 257).tobytes() + bytes(range(128, 137)) * 257
    (tmp_path / "a.ply").write_bytes("\n".join(header).encode() + body)
    model = br.load_gaussians(tmp_path / "a.ply")
    np.testing.assert_allclose(model.means[255:], [[1, 1 / 3, 0], [2, 2 / 3, 0]], rtol=1e-6)
    np.testing.assert_allclose(model.rotations[0], [0.707, 0, 0.707, 0], atol=1e-3)
    np.testing.assert_allclose(model.log_scales[256], [0, 0, 2])
    np.testing.assert_allclose(model.logit_opacities, np.log(0.25), rtol=1e-6)
    np.testing.assert_allclose(model.base_harmonics[0, 0], [1.7725, -1.7725, -1.7725], atol=1e-4)
    np.testing.assert_allclose(model.higher_harmonics[0, 1], np.divide([1.5, 4.5, 7.5], 32))


def test_rows_that_cannot_be_drawn_are_left_out_with_a_warning(renderer, tmp_path):
    table = np.ones((5, 15))
    table[0, 6], table[1, 7], table[2, 0], table[3, 10:14] = np.inf, -np.inf, np.nan, 0
    path = write(tmp_path / "a.ply", [*FIRST, *LAST, "filter_3d"], table)
    with pytest.warns(br.FileWarning) as caught:
        model = br.load_gaussians(path)
    messages = " ".join(str(warning.message) for warning in caught)
    assert re.search(r"left out: filter_3d.* 2 of 5 Gaussians .* first is 2", messages)
    assert renderer.render(model, br.Camera.look_at([0, 0, 9], height=4, width=4)).alpha.all()


@pytest.mark.parametrize(
    ("names", "kind", "message"),
    [
        (["x", "y", "z", "red"], "float", "holds no Gaussian splats: its vertices lack f_dc_0"),
        ([name for name in FIRST + LAST if name != "scale_2"], "float", "2D Gaussians"),
        (FIRST + LAST + rest(10), "float", "10 f_rest properties"),
        (FIRST + LAST, "uchar", "x holds integers"),
        (["packed_position", "packed_color"], "float", "compressed"),
    ],
)
def test_a_file_of_another_kind_is_named(tmp_path, names, kind, message):
    with pytest.raises(br.MeshFileError, match=message):
        br.load_gaussians(write(tmp_path / "a.ply", names, np.ones((2, len(names))), kind=kind))


def test_a_file_that_is_cut_short_or_missing_is_named(tmp_path):
    path = write(tmp_path / "a.ply", FIRST + LAST, np.ones((2, 14)))
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(br.MeshFileError, match="cut short"):
        br.load_gaussians(path)
    with pytest.raises(br.MeshFileError, match="No such file"):
        br.load_gaussians(tmp_path / "b.ply")


@pytest.mark.parametrize(("options", "top"), [([], 1), (["--up=y"], 0)])
def test_the_command_draws_splats_with_y_down_unless_told(tmp_path, options, top):
    """A red splat at +y, and a green one at -y."""
    rows = [[0, y, 0, 2 * y, -2 * y, -2, 9, -1, -1, -1, 1, 0, 0, 0] for y in (1, -1)]
    path, output = write(tmp_path / "a.ply", FIRST + LAST, rows), tmp_path / "a.png"
    assert main(["render", str(path), f"--output={output}", "--size=32", *options]) == 0
    picture = np.asarray(Image.open(output))
    assert picture[:12].sum((0, 1)).argmax() == top
    assert picture[20:].sum((0, 1)).argmax() == 1 - top


LENS = {"w": 32, "h": 32, "fl_x": 50, "k1": -0.1}


@pytest.fixture
def fit(tmp_path, capsys):
    def run(*options, status=0, out="out"):
        arguments = ["fit", str(tmp_path / "in"), f"--out={tmp_path / out}", "--gaussians"]
        assert main([*arguments, "--max-gaussians=900", *options]) == status
        return "".join(capsys.readouterr())

    return run


@pytest.mark.parametrize(
    ("backdrop", "options"), [("masked", []), ((255, 255, 255), ["--clone-and-split"])]
)
def test_the_command_fits_scores_and_saves_a_scene(fit, tmp_path, backdrop, options):
    write_photos(tmp_path / "in", ball, views=16, lens=LENS, backdrop=backdrop, distance=3)
    printed = fit("--steps=1200", *options)
    scores = re.search(r"PSNR of 2 held-out views: (\S+) dB, and SSIM: (\S+)", printed)
    assert float(scores[1]) > 20
    assert float(scores[2]) > 0.8
    count = len(br.load_gaussians(tmp_path / "out/scene.ply").means)
    assert f"\n{count} Gaussians\n" in printed
    assert Image.open(tmp_path / "out/flythrough.gif").n_frames > 50
    picture = tmp_path / "a.png"
    model = br.load_gaussians(tmp_path / "out/scene.ply")
    br.save_gaussians(tmp_path / "copy.ply", model[1:], view_from=tmp_path / "out/scene.ply")
    assert main(["render", str(tmp_path / "copy.ply"), f"--output={picture}", "--size=9"]) == 0
    least = np.asarray(Image.open(picture)).min(-1)
    assert least[4, 4] < 200 < least[0, 0]


def test_an_interrupted_fit_resumes_to_the_same_file(fit, tmp_path, monkeypatch):
    write_photos(tmp_path / "in", ball, views=4, lens=LENS)
    assert "held-out" not in fit("--steps=60", out="whole")
    steps = br.Fit.__iter__

    def interrupted(self):
        for step in steps(self):
            if step.number == 31:
                signal.raise_signal(signal.SIGINT)
            yield step

    with monkeypatch.context() as patch:
        patch.setattr(br.Fit, "__iter__", interrupted)
        assert "add --resume" in fit("--steps=60", status=130)
    assert "mismatched" in fit("--steps=60", "--resume", "--clone-and-split", status=1)
    fit("--steps=60", "--resume")
    assert (tmp_path / "out/scene.ply").read_bytes() == (tmp_path / "whole/scene.ply").read_bytes()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--tets"], "and no --tets"),
        (["--fit-all", "--test-every=2"], "cannot go with"),
        (["--size=10"], "at least 11 pixels"),
    ],
)
def test_options_that_do_not_fit_are_named(fit, tmp_path, options, message):
    write_photos(tmp_path / "in", ball, views=2, lens=LENS)
    assert message in fit(*options, status=1)
