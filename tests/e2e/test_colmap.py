"""`load_photographs` on COLMAP models."""

import math
import shutil
import struct

import numpy as np
import pytest
from PIL import Image

import bitraster as br

pytestmark = pytest.mark.filterwarnings("error")

PINHOLE = ("PINHOLE", 1, [20, 22, 7, 5])
# Each has an id, a quaternion, a translation, a name and keypoints. The first turns x into y.
IMAGES = [
    (7, [math.sqrt(0.5), 0, 0, math.sqrt(0.5)], [1, 2, 3], "b c.jpg", [(1.5, 2, -1), (3, 4, 9)]),
    (2, [1, 0, 0, 0], [0, 0, 4], "left/a.jpg", []),
    (3, [2, 0, 0, 0], [0, 0, 5], "a.jpg", [(1, 2, 4)] * 3),
]
POINTS = [(9, [1, 2, 3.5], [255, 128, 0]), (4, [-1, 0, 1], [1, 2, 3])]


def words(*values):
    return " ".join(map(str, values)) + "\n"


def write(folder, form=".bin", camera=PINHOLE, model="sparse/0"):
    name, number, parameters = camera
    files = {"cameras": [], "images": [], "points3D": []}
    if form == ".bin":
        layout = f"<IiQQ{len(parameters)}d"
        files["cameras"].append(struct.pack(layout, 5, number, 16, 12, *parameters))
        for image_id, rotation, shift, image, keypoints in IMAGES:
            record = struct.pack("<I7dI", image_id, *rotation, *shift, 5) + f"{image}\0".encode()
            record += struct.pack("<Q", len(keypoints))
            files["images"].append(record + b"".join(struct.pack("<2dq", *k) for k in keypoints))
        for point_id, position, color in POINTS:
            files["points3D"].append(
                struct.pack("<Q3d3BdQ2I", point_id, *position, *color, 1, 1, 7, 0)
            )
    else:
        files["cameras"].append(words(5, name, 16, 12, *parameters))
        for image_id, rotation, shift, image, keypoints in IMAGES:
            record = words(image_id, *rotation, *shift, 5, image)
            files["images"].append(record + words(*(x for k in keypoints for x in k)))
        for point_id, position, color in POINTS:
            files["points3D"].append(words(point_id, *position, *color, 1, 7, 0))
    (folder / model).mkdir(parents=True, exist_ok=True)
    for stem, records in files.items():
        if form == ".bin":
            data = struct.pack("<Q", len(records)) + b"".join(records)
        else:
            data = "".join([f"# Number of {stem}: {len(records)}\n", *records]).encode()
        (folder / model / f"{stem}{form}").write_bytes(data)
    write_images(folder / "images", Image.new("RGB", (16, 12), "white"))
    return folder


def write_images(folder, image, rename=str, **options):
    (folder / "left").mkdir(parents=True, exist_ok=True)
    for *_, name, _ in IMAGES:
        image.save(folder / rename(name), **options)


def assert_is_the_model(photos):
    assert photos.names == ("a.jpg", "b c.jpg", "left/a.jpg")
    turned = [[0, -1, 0, 1], [1, 0, 0, 2], [0, 0, 1, 3]]
    np.testing.assert_allclose(photos.camera.pose[1], turned, atol=1e-7)
    assert photos.camera.pose[0].tolist() == [[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 5]]
    assert photos.camera.intrinsics.tolist() == [[20, 22, 7, 5]] * 3
    assert photos.points.tolist() == [[-1, 0, 1], [1, 2, 3.5]]
    assert photos.point_colors.tolist() == [[1, 2, 3], [255, 128, 0]]
    assert photos.color.shape == (3, 12, 16, 3)


@pytest.mark.parametrize("form", [".bin", ".txt"])
@pytest.mark.parametrize("model", ["sparse/0", "sparse", "colmap/sparse/0", "colmap_text", "."])
def test_layouts(tmp_path, monkeypatch, form, model):
    write(tmp_path, form, model=model)
    for path in (tmp_path, tmp_path / model, tmp_path / model / f"images{form}"):
        assert_is_the_model(br.load_photographs(path))
    monkeypatch.chdir(tmp_path / model)
    assert_is_the_model(br.load_photographs("."))


def test_text_as_scripts_and_windows_write_it(tmp_path):
    file = write(tmp_path, ".txt") / "sparse/0/images.txt"
    lines = [line for line in file.read_text().splitlines() if "jpg" in line]
    file.write_text("\r\n".join(lines).replace("left/", "left\\"), encoding="utf-8-sig")
    assert_is_the_model(br.load_photographs(tmp_path))


@pytest.mark.parametrize("form", [".bin", ".txt"])
@pytest.mark.parametrize(
    ("camera", "projection", "distortion"),
    [
        (("SIMPLE_PINHOLE", 0, [20, 7, 5]), "perspective", None),
        (("SIMPLE_RADIAL", 2, [20, 7, 5, 1]), "perspective", [1, 0, 0, 0]),
        (("RADIAL", 3, [20, 7, 5, 1, 2]), "perspective", [1, 2, 0, 0]),
        (("OPENCV", 4, [20, 20, 7, 5, 1, 2, 3, 4]), "perspective", [1, 2, 3, 4]),
        (("OPENCV_FISHEYE", 5, [20, 20, 7, 5, 1, 2, 3, 4]), "fisheye", [1, 2, 3, 4]),
        (("FULL_OPENCV", 6, [20, 20, 7, 5, *range(8)]), "perspective", [*range(8)]),
        (("SIMPLE_RADIAL_FISHEYE", 8, [20, 7, 5, 1]), "fisheye", [1, 0, 0, 0]),
        (("RADIAL_FISHEYE", 9, [20, 7, 5, 1, 2]), "fisheye", [1, 2, 0, 0]),
        (("FISHEYE", 15, [20, 20, 7, 5]), "fisheye", None),
    ],
)
def test_lenses(tmp_path, form, camera, projection, distortion):
    found = br.load_photographs(write(tmp_path, form, camera)).camera
    assert (found.projection, found.intrinsics[2].tolist()) == (projection, [20, 20, 7, 5])
    assert (None if found.distortion is None else found.distortion[2].tolist()) == distortion


@pytest.mark.parametrize("form", [".bin", ".txt"])
def test_other_lenses_are_refused_by_name(tmp_path, form):
    write(tmp_path, form, ("FOV", 7, [20, 22, 7, 5, 0.9]))
    with pytest.raises(br.InvalidArgumentError, match="camera 5: the camera model FOV is not"):
        br.load_photographs(tmp_path)
    assert_is_the_model(br.load_photographs(tmp_path, ignore=["lens"]))
    with pytest.raises(br.InvalidArgumentError, match=r"unknown camera model (99|NEW)"):
        br.load_photographs(write(tmp_path, form, ("NEW", 99, [1])))


def test_reduced_images(tmp_path):
    write(tmp_path)
    write_images(tmp_path / "images_2", Image.new("RGB", (8, 6)))
    write_images(tmp_path / "images_4", Image.new("RGB", (4, 3)), lambda x: x[:-3] + "png")
    reduced = br.load_photographs(tmp_path, images="images_4")
    assert reduced.camera.intrinsics[0].tolist() == [5, 5.5, 1.75, 1.25]
    shutil.rmtree(tmp_path / "images")
    assert br.load_photographs(tmp_path).color.shape == (3, 6, 8, 3)
    with pytest.raises(br.InvalidArgumentError, match=r"there is no image .*images_8/a\.jpg"):
        br.load_photographs(tmp_path, images="images_8")


@pytest.mark.parametrize("rename", [lambda x: f"{x}.png", lambda x: x[:-3] + "png"])
def test_masks(tmp_path, rename):
    mask = np.arange(12 * 16).reshape(12, 16) % 5 == 0
    write_images(write(tmp_path) / "masks", Image.fromarray(mask), rename)
    assert (br.load_photographs(tmp_path).alpha == 255 * mask).all()


def test_colmap_never_obeys_an_orientation(tmp_path):
    exif, pixels = Image.Exif(), np.zeros((12, 16), np.uint8)
    exif[0x0112], pixels[:, :8] = 3, 255
    write_images(write(tmp_path) / "images", Image.fromarray(pixels), exif=exif)
    assert (br.load_photographs(tmp_path).color[:, :, :8] > 250).all()


def test_what_is_left_out_is_named(tmp_path):
    write(write(tmp_path), model="sparse/1")
    (tmp_path / "images/a.jpg").unlink()
    (tmp_path / "sparse/0/points3D.bin").unlink()
    with pytest.warns(br.FileWarning) as caught:
        photos = br.load_photographs(tmp_path)
    assert (len(photos), photos.points) == (2, None)
    for warning, cause in zip(caught, ["sparse/1", "missing: a.jpg", "points3D.bin"], strict=True):
        assert cause in str(warning.message)


@pytest.mark.parametrize("name", ["cameras.bin", "images.bin", "points3D.bin"])
def test_a_binary_file_that_is_cut_anywhere_is_named(tmp_path, name):
    file = write(tmp_path) / "sparse/0" / name
    data = file.read_bytes()
    for damaged in [data + b"\0", *(data[:size] for size in range(0, len(data), 7))]:
        file.write_bytes(damaged)
        with pytest.raises(br.InvalidArgumentError, match=f"{name}: it is (cut short|damaged)"):
            br.load_photographs(tmp_path)


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("cameras", " 20 ", " -20 ", "camera 5: the focal length must be a positive"),
        ("cameras", " 20 ", " ", "line 2: PINHOLE takes 4 parameters, not 3"),
        ("images", "0 0 4 5", "0 nan 4 5", r"image 2 \(left/a.jpg\): each number of the pose"),
        ("images", "0 0 4 5", "0 0 4 6", "has no camera 6"),
        ("images", "3 2 0", "3 0 0", "quaternion is zero"),
        ("images", " b c.jpg", "", "line 2: expected IMAGE_ID"),
        ("points3D", "3.5", "inf", "point 9 needs a finite position"),
        ("points3D", "3.5", "3,5", "line 2: .*3,5"),
    ],
)
def test_bad_text_is_named(tmp_path, name, old, new, message):
    file = write(tmp_path, ".txt") / f"sparse/0/{name}.txt"
    file.write_text(file.read_text().replace(old, new))
    with pytest.raises(br.InvalidArgumentError, match=message):
        br.load_photographs(tmp_path)
