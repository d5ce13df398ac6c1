"""`load_photographs` on a transforms.json, and on the images and masks of any folder."""

import json
import math

import numpy as np
import pytest
from PIL import Image, ImageOps

import bitraster as br
from tests.e2e.photo_scenes import to_world

pytestmark = pytest.mark.filterwarnings("error")

LENS = {"w": 12, "h": 8, "fl_x": 20, "fl_y": 22}
PIXELS = np.random.default_rng(0).integers(1, 256, (8, 12, 3), np.uint8)
MASK = np.zeros((8, 12), bool)
MASK[2:6, 2:8] = True


def write(folder, shared=LENS, frames=({}, {}), image=PIXELS, suffix=".png", **save_options):
    (folder / "images").mkdir(exist_ok=True)
    listed = []
    for i, frame in enumerate(frames):
        name = f"images/{i}{suffix}"
        Image.fromarray(image).save(folder / name, **save_options)
        listed.append({"file_path": name, "transform_matrix": to_world(i, 9).tolist()} | frame)
    (folder / "transforms.json").write_text(json.dumps(shared | {"frames": listed}))
    return folder


def load_with_warning(pattern, *arguments, **options):
    with pytest.warns(br.FileWarning, match=pattern) as caught:
        photos = br.load_photographs(*arguments, **options)
    assert [warning.filename for warning in caught] == [__file__]
    return photos


def tag(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


def test_a_point_lands_where_the_file_says(tmp_path):
    photos = br.load_photographs(write(tmp_path, LENS | {"cx": 5, "cy": 3}))
    point = to_world(1, 9) @ [0.2, 0.1, -2, 1]  # To the right of, above and before the camera.
    x, y, z = photos.camera.pose[1] @ point
    fx, fy, cx, cy = photos.camera.intrinsics[1]
    assert [fx * x / z + cx, fy * y / z + cy, z] == pytest.approx([7, 1.9, 2], abs=1e-5)
    assert (photos.color == PIXELS).all()
    assert photos.names == ("images/0.png", "images/1.png")
    assert photos.alpha is photos.points is photos.camera.distortion is None


def test_indexing_and_holding_out(tmp_path):
    frames = [{"k1": i / 100} for i in range(9)]
    photos = br.load_photographs(write(tmp_path, frames=frames), max_side=6)
    assert photos.color.shape == (9, 4, 6, 3)
    assert photos.camera.intrinsics[0].tolist() == [10, 11, 3, 2]
    fitted, held_out = photos.hold_out()
    assert (len(fitted), held_out.names) == (7, ("images/0.png", "images/8.png"))
    assert held_out.camera.distortion[:, 0] == pytest.approx([0, 0.08])
    assert (photos[-1].camera.pose == photos.camera.pose[8:]).all()
    assert photos[-1].color.shape == (1, 4, 6, 3)
    assert [one.names[0] for one in photos[1:3]] == ["images/1.png", "images/2.png"]
    with pytest.raises(br.InvalidArgumentError, match="at least 2"):
        photos.hold_out(1)


def test_splits_of_nerf_synthetic(tmp_path):
    for split, count in (("train", 2), ("test", 3)):
        frames = [{"file_path": f".\\images/{i}"} for i in range(count)]
        write(tmp_path, {"camera_angle_x": math.pi / 2}, frames)
        (tmp_path / "transforms.json").rename(tmp_path / f"transforms_{split}.json")
    assert len(br.load_photographs(tmp_path)) == 2
    assert len(br.load_photographs(tmp_path / "transforms_test.json")) == 3
    photos = br.load_photographs(tmp_path, split="test")
    assert photos.camera.intrinsics.tolist() == [[6, 6, 6, 4]] * 3
    with pytest.raises(br.InvalidArgumentError, match=r"there is no .*transforms_val\.json"):
        br.load_photographs(tmp_path, split="val")


def test_splits_points_and_reduced_images_of_nerfstudio(tmp_path):
    more = {"test_filenames": ["./images/1.png"], "ply_file_path": "cloud.ply", "w": 48, "h": 32}
    write(tmp_path, LENS | more)
    (tmp_path / "images").rename(tmp_path / "images_4")
    assert load_with_warning("cloud.ply", tmp_path).points is None
    properties = [f"float {x}" for x in "xyz"] + [f"uint8 {x}" for x in ("red", "green", "blue")]
    header = "".join(f"property {x}\n" for x in properties)
    text = f"ply\nformat ascii 1.0\nelement vertex 1\n{header}end_header\n1 2 3 4 128 255\n"
    (tmp_path / "cloud.ply").write_text(text)
    photos = br.load_photographs(tmp_path, split="test")
    assert photos.names == ("images/1.png",)
    assert photos.camera.intrinsics.tolist() == [[5, 5.5, 6, 4]]
    assert (photos.points.tolist(), photos.point_colors.tolist()) == ([[1, 2, 3]], [[4, 128, 255]])
    with pytest.raises(br.InvalidArgumentError, match="no val split"):
        br.load_photographs(tmp_path, split="val")


def test_missing_frames_give_one_warning(tmp_path):
    write(tmp_path, frames=[{"file_path": "a.png"}, {}, {"file_path": "b.png", "fl_x": "?"}])
    photos = load_with_warning("skipped 2 of 3 frames.*a.png, b.png", tmp_path)
    assert photos.names == ("images/1.png",)
    assert photos.camera.pose[0] @ to_world(1, 9)[:, 3] == pytest.approx([0, 0, 0], abs=1e-6)


@pytest.mark.parametrize(
    ("frame", "intrinsics"),
    [
        ({"camera_angle_x": math.pi / 2}, [6, 6, 6, 4]),
        ({"camera_angle_y": math.pi / 2}, [4, 4, 6, 4]),
        ({"x_fov": 90}, [6, 6, 6, 4]),
        ({"fl_x": "30"}, [30, 30, 6, 4]),
        ({"fl_x": 30, "fl_y": 31, "cx": 0, "camera_angle_x": 1}, [30, 31, 0, 4]),
        ({"w": 24, "h": 16, "k1": None}, [10, 11, 6, 4]),
    ],
)
def test_intrinsics_of_a_frame(tmp_path, frame, intrinsics):
    photos = br.load_photographs(write(tmp_path, frames=[{}, frame]))
    assert photos.camera.intrinsics.tolist() == [[20, 22, 6, 4], intrinsics]


@pytest.mark.parametrize(
    ("entries", "projection", "distortion"),
    [
        ({"k1": 0, "k4": 0, "is_fisheye": False}, "perspective", None),
        ({"k1": 1, "k2": 2, "p1": 3, "p2": 4}, "perspective", [1, 2, 3, 4]),
        ({"camera_model": "OPENCV", "k3": 5}, "perspective", [0, 0, 0, 0, 5]),
        ({"distortion_params": [1, 2, 3, 0, 5, 6]}, "perspective", [1, 2, 5, 6, 3]),
        ({"camera_model": "FULL_OPENCV", "k4": 4}, "perspective", [0, 0, 0, 0, 0, 4, 0, 0]),
        ({"camera_model": "OPENCV_FISHEYE", "k3": 3, "k4": 4}, "fisheye", [0, 0, 3, 4]),
        ({"is_fisheye": True, "k1": 1, "k3": 3, "p1": 0}, "fisheye", [1, 0, 3, 0]),
        ({"is_fisheye": True}, "fisheye", None),
    ],
)
def test_lenses(tmp_path, entries, projection, distortion):
    camera = br.load_photographs(write(tmp_path, LENS | entries)).camera
    found = None if camera.distortion is None else camera.distortion[1].tolist()
    assert (camera.projection, found) == (projection, distortion)
    camera = br.load_photographs(tmp_path, ignore=["lens"]).camera
    assert (camera.projection, camera.distortion) == ("perspective", None)


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        ({"camera_model": "EQUIRECTANGULAR"}, "camera_model EQUIRECTANGULAR is not.*--ignore-lens"),
        ({"latlong": True}, "latlong"),
        ({"k4": 0.1}, "k4 as nerfstudio means it"),
        ({"is_fisheye": True, "p1": 0.1}, "a fisheye with p1"),
        ({"is_fisheye": True}, "both fisheye and perspective"),
        ({"k1": math.nan}, "k1 must be a finite number, not nan"),
        ({"fl_x": 0}, "fl_x must be a positive number"),
        ({"fl_x": None}, "fl_x must be a positive number, not None"),
        ({"cx": [1]}, "cx must be a finite number"),
        ({"w": -1}, "w must be a positive number"),
        ({"camera_angle_x": 40}, "no field of view in radians"),
        ({"transform_matrix": None}, "'transform_matrix' is missing"),
        ({"transform_matrix": list(range(16))}, "3 or 4 rows of 4"),
        ({"transform_matrix": [[1e39] * 4] * 4}, "must be a finite number"),
        ({"transform_matrix": [[0] * 4] * 4}, "has no inverse"),
        ({"transform_matrix": to_world(0, 9).T.tolist()}, "transposed"),
        ({"file_path": "transforms.json"}, "is damaged, or in a format"),
    ],
)
def test_a_bad_frame_is_named(tmp_path, frame, message):
    with pytest.raises(br.InvalidArgumentError, match=f"frame 1: .*{message}"):
        br.load_photographs(write(tmp_path, frames=[{}, frame]))


def test_an_image_that_is_cut_short_is_named(tmp_path):
    file = write(tmp_path) / "images/1.png"
    file.write_bytes(file.read_bytes()[:200])
    with pytest.raises(br.InvalidArgumentError, match=r"frame 1: cannot read .*1\.png"):
        br.load_photographs(tmp_path)


@pytest.mark.parametrize(
    "options", [{"max_side": 0}, {"max_side": 1.5}, {"split": "all"}, {"ignore": "lens"}]
)
def test_a_bad_option_is_named(tmp_path, options):
    with pytest.raises(br.InvalidArgumentError, match=f"{min(options)} must be"):
        br.load_photographs(write(tmp_path), **options)


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"rolling_shutter": [0, 0, 1], "depth_path": "d"}, "ignored rolling_shutter, depth_path"),
        ({"w": 8, "h": 12}, "cameras are 8 by 12 pixels and the images 12 by 8"),
    ],
)
def test_what_is_in_doubt_is_named(tmp_path, entries, message):
    load_with_warning(message, write(tmp_path, LENS | entries))


def test_cameras_far_from_the_origin(tmp_path):
    far = [to_world(i, 9) + np.outer([431000, 5412000, 0, 0], [0, 0, 0, 1]) for i in range(2)]
    write(tmp_path, frames=[{"transform_matrix": matrix.tolist()} for matrix in far])
    load_with_warning("float32 loses precision", tmp_path)


def test_a_frame_of_another_shape_gets_intrinsics_to_match(tmp_path):
    write(tmp_path, frames=[{}, {"w": 24, "h": 32}])
    Image.fromarray(PIXELS.repeat(4, 0).repeat(2, 1)).save(tmp_path / "images/1.png")
    photos = load_with_warning("differ in size.*images/1.png", tmp_path)
    assert (photos.color == PIXELS).all()
    assert photos.camera.intrinsics[1].tolist() == [10, 5.5, 6, 4]


def with_palette(indices, *colors):
    image = Image.fromarray(indices.astype(np.uint8))
    image.putpalette([value for color in colors for value in color])
    return image


MASKS = {
    "bits.png": Image.fromarray(MASK),
    "bytes.png": Image.fromarray(MASK * np.uint8(255)),
    "ones.png": Image.fromarray(MASK.astype(np.uint8)),
    "labels.png": Image.fromarray((MASK * (1 + np.arange(12) % 3)).astype(np.uint8)),
    "deep.png": Image.fromarray(MASK * np.uint16(65535)),
    "deep ones.png": Image.fromarray(MASK.astype(np.uint16)),
    "floats.tif": Image.fromarray(MASK.astype(np.float32)),
    "white.png": Image.fromarray(MASK).convert("RGB"),
    "blue.png": Image.fromarray(MASK[..., None] * np.uint8([0, 0, 200])),
    "alpha.png": Image.fromarray(MASK[..., None] * np.uint8([0, 0, 0, 255])),
    "opaque.png": Image.fromarray(MASK).convert("RGBA"),
    "palette.png": with_palette(MASK, (0, 0, 0), (128, 0, 0)),
    "white first.png": with_palette(~MASK, (255, 255, 255), (0, 0, 0)),
    "no black.png": with_palette(MASK, (68, 1, 84), (253, 231, 37)),
    "noisy.jpg": Image.fromarray(MASK * np.uint8(255)),
    "larger.png": Image.fromarray(MASK.repeat(3, 0).repeat(3, 1)),
}


@pytest.mark.parametrize("name", MASKS)
def test_masks(tmp_path, name):
    MASKS[name].save(tmp_path / name)
    photos = br.load_photographs(write(tmp_path, frames=[{"mask_path": name}]))
    assert (photos.alpha == MASK * 255).all()
    assert (photos.color == PIXELS * MASK[..., None]).all()
    assert br.load_photographs(tmp_path, ignore=["masks"]).alpha is None


def test_a_soft_mask_multiplies_the_alpha(tmp_path):
    Image.fromarray(np.where(MASK, 255, 51).astype(np.uint8)).save(tmp_path / "m.png")
    write(
        tmp_path, frames=[{"mask_path": "m.png"}], image=np.full((8, 12, 4), [255, 0, 0, 100], "B")
    )
    photos = br.load_photographs(tmp_path)
    assert (photos.alpha == np.where(MASK, 100, 20)).all()
    assert (photos.color[..., 0] == photos.alpha).all()


def test_masks_that_are_smaller_missing_or_of_another_shape(tmp_path):
    write(tmp_path, frames=[{"mask_path": "m.png"}, {"mask_path": "gone.png"}, {}])
    with pytest.raises(br.InvalidArgumentError, match=r"there is no mask .*--ignore-masks"):
        br.load_photographs(tmp_path)
    Image.fromarray(MASK[::2, ::2]).save(tmp_path / "m.png")
    photos = load_with_warning("skipped 2 of 3 frames, whose masks are missing", tmp_path)
    assert ((photos.alpha > 127) == MASK).all()
    Image.fromarray(MASK.T).save(tmp_path / "m.png")
    with pytest.raises(br.InvalidArgumentError, match=r"frame 0: the mask .* is 8 by 12"):
        br.load_photographs(tmp_path)


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
@pytest.mark.parametrize("camera_is_upright", [True, False])
@pytest.mark.parametrize("mask_is", ["upright", "stored", "tagged"])
def test_the_stated_size_says_whether_to_turn(tmp_path, orientation, camera_is_upright, mask_is):
    lens = LENS | ({"w": 8, "h": 12} if camera_is_upright else {})
    write(tmp_path, lens, [{"mask_path": "m.png"}], exif=tag(orientation))
    Image.fromarray(MASK).save(tmp_path / "m.png", exif=tag(orientation))
    with Image.open(tmp_path / "images/0.png") as image, Image.open(tmp_path / "m.png") as mask:
        upright = [np.asarray(ImageOps.exif_transpose(x)) for x in (image, mask)]
    if mask_is != "tagged":
        Image.fromarray(upright[1] if mask_is == "upright" else MASK).save(tmp_path / "m.png")
    pixels, mask = upright if camera_is_upright else (PIXELS, MASK)
    assert np.array_equal(br.load_photographs(tmp_path).color[0], pixels * mask[..., None])


def test_a_damaged_exif_block_is_no_orientation(tmp_path):
    assert (br.load_photographs(write(tmp_path, exif=b"Exif\0\0damaged!")).color == PIXELS).all()


def test_an_orientation_that_the_size_cannot_settle(tmp_path):
    write(tmp_path, exif=tag(3))
    assert (load_with_warning("EXIF orientation", tmp_path).color == PIXELS).all()
    assert (br.load_photographs(tmp_path, ignore=["exif"]).color == PIXELS).all()
    # Another frame shows that the cameras describe upright images.
    Image.fromarray(np.rot90(PIXELS)).save(tmp_path / "images/1.png", exif=tag(6))
    assert np.array_equal(br.load_photographs(tmp_path).color, [PIXELS[::-1, ::-1], PIXELS])


@pytest.mark.parametrize(
    ("scale", "suffix"),
    [
        (np.uint16(257), ".png"),
        (np.uint16(257), ".tif"),
        (np.int32(257), ".tif"),
        (np.float32(1 / 255), ".tif"),
        (np.float32(1), ".tif"),
    ],
)
def test_deep_grey(tmp_path, scale, suffix):
    photos = br.load_photographs(write(tmp_path, image=PIXELS[..., 0] * scale, suffix=suffix))
    assert (photos.color == PIXELS[..., :1]).all()


def test_floats_beyond_white_are_clipped_with_a_warning(tmp_path):
    write(tmp_path, image=np.where(MASK, 4, 0.2).astype(np.float32), suffix=".tif")
    assert (load_with_warning("clipped", tmp_path).color[..., 0] == np.where(MASK, 255, 51)).all()
