"""Every convention puts one point on the hand-computed pixel."""

from functools import partial

import numpy as np
import pytest

import bitraster as br
from tests.e2e.helpers import noise
from tests.e2e.scenes import views

SIZE = {"height": 480, "width": 640}
FX, FY, CX, CY = 500.0, 400.0, 300.0, 260.0
ROTATION = np.array([[0.0, 0, -1], [0, 1, 0], [1, 0, 0]])
TRANSLATION = np.array([0.1, -0.2, 1])
POINT = np.array([3, -0.3, -0.7])
# In camera axes it is (0.8, -0.5, 4): column 500 * 0.2 + 300 and row 400 * -0.125 + 260.
COLUMN, ROW, DEPTH = 400, 210, 4


def opengl(perspective):
    view = np.diag([1.0, -1, -1, 1]) @ np.block([[ROTATION, TRANSLATION[:, None]], [np.eye(4)[3]]])
    near, far = 0.5, 20
    scale = near if perspective else DEPTH
    left, right, top, bottom = (
        np.array([-CX / FX, (640 - CX) / FX, CY / FY, (CY - 480) / FY]) * scale
    )
    x, y, z = right - left, top - bottom, far - near
    if perspective:
        projection = [
            [2 * near / x, 0, (right + left) / x, 0],
            [0, 2 * near / y, (top + bottom) / y, 0],
            [0, 0, -(far + near) / z, -2 * far * near / z],
            [0, 0, -1, 0],
        ]
    else:
        projection = [
            [2 / x, 0, 0, -(right + left) / x],
            [0, 2 / y, 0, -(top + bottom) / y],
            [0, 0, -2 / z, -(far + near) / z],
            [0, 0, 0, 1],
        ]
    return view, np.array(projection)


FLIP = np.diag([-1.0, -1, 1])
CAMERAS = {
    "native": br.Camera(
        **SIZE, intrinsics=[FX, FY, CX, CY], pose=np.column_stack([ROTATION, TRANSLATION])
    ),
    "opencv": br.Camera.from_opencv(
        [[FX, 0, CX - 0.5], [0, FY, CY - 0.5], [0, 0, 1]], ROTATION, TRANSLATION, **SIZE
    ),
    "opengl": br.Camera.from_opengl(*opengl(perspective=True), **SIZE),
    "opengl ortho": br.Camera.from_opengl(*opengl(perspective=False), **SIZE),
    "pytorch3d": br.Camera.from_pytorch3d(
        (FLIP @ ROTATION).T, FLIP @ TRANSLATION, [FX / 240, FY / 240], [20 / 240, -20 / 240], **SIZE
    ),
}


def marker(point):
    """A small square around the point, facing along x."""
    return br.Mesh(
        point + 0.03 * np.array([[0, -1, -1], [0, 1, -1], [0, 1, 1], [0, -1, 1]]),
        [[0, 1, 2], [0, 2, 3]],
    )


def centroid(frame):
    alpha = frame.alpha[0]
    return [(alpha * (index + 0.5)).sum() / alpha.sum() for index in np.indices(alpha.shape)]


@pytest.mark.parametrize("name", CAMERAS)
def test_point_lands_on_its_pixel(renderer, name):
    frame = renderer.render(marker(POINT), CAMERAS[name])
    assert centroid(frame) == pytest.approx([ROW, COLUMN], abs=0.01)
    assert frame.depth[0, ROW, COLUMN] == pytest.approx(DEPTH)


def test_clip_space_is_upright(renderer):
    view, projection = opengl(perspective=True)
    mesh = marker(POINT)
    clip = np.column_stack([mesh.vertices, np.ones(4)]) @ (projection @ view).T
    frame = renderer.render(mesh.replace(vertices=clip), br.Camera(**SIZE, projection="clip_space"))
    assert centroid(frame) == pytest.approx([ROW, COLUMN], abs=0.01)


@pytest.mark.parametrize("name", ["opengl", "opengl ortho"])
def test_opengl_planes(name):
    assert (CAMERAS[name].near, CAMERAS[name].far) == pytest.approx((0.5, 20))


@pytest.mark.parametrize(
    "camera",
    [
        br.Camera.look_at([5, 0, 0], fov=90, **SIZE),
        br.Camera.orbit(azimuth=90, elevation=0, distance=5, fov=90, **SIZE),
    ],
)
def test_looking_from_plus_x_has_y_up_and_z_left(renderer, camera):
    frame = renderer.render(marker(np.array([3, 0.5, 1])), camera)
    assert centroid(frame) == pytest.approx([240 - 240 * 0.5 / 2, 320 - 240 * 1 / 2], abs=0.01)


@pytest.mark.parametrize(("height", "width"), [(40, 90), (90, 40)])
def test_orbit_frames_the_mesh(renderer, height, width):
    ball = br.shapes.sphere(2)
    ball = ball.replace(vertices=ball.vertices * 300 + [1000, -50, 7])
    alpha = renderer.render(ball, br.Camera.orbit(ball, views=3, height=height, width=width)).alpha
    assert alpha[:, 1:-1, 1:-1].sum() == pytest.approx(alpha.sum(), rel=1e-2)
    assert alpha.sum((1, 2)).min() > 0.6 * 40**2


def test_pose_scales_then_rotates_then_translates(renderer):
    matrix = br.pose(rotation=[3, 0, 0, 3], translation=[10, 20, 30], scale=[2, 3, 4])
    np.testing.assert_allclose(
        renderer.evaluate(matrix)[matrix], [[0, -3, 0, 10], [2, 0, 0, 20], [0, 0, 4, 30]], atol=1e-6
    )


def test_clip_space_can_have_y_down(renderer):
    mesh = br.Mesh(
        [[-0.7, -0.6, 0, 1], [0.8, -0.3, 0, 1], [0.1, 0.9, 0, 1]], [[0, 1, 2]], np.eye(3)
    )
    camera = br.Camera(height=20, width=24, projection="clip_space")
    up, down = (renderer.render(mesh, camera.replace(y_down=y)).color for y in (False, True))
    assert up[:, 11:].sum() > up[:, :9].sum() > 0
    np.testing.assert_allclose(down, up[:, ::-1], atol=1e-5)
    with pytest.raises(br.InvalidArgumentError, match="y_down: goes only with clip space"):
        renderer.render(
            br.shapes.cube(), br.Camera.orbit(br.shapes.cube(), **SIZE).replace(y_down=True)
        )


K = np.array([[FX, 0, CX - 0.5], [0, FY, CY - 0.5], [0, 0, 1]])
EXTRINSICS = np.block([[ROTATION, TRANSLATION[:, None]], [np.eye(4)[3]]])
RODRIGUES = np.array([0, -np.pi / 2, 0])
PADDED_K = np.block([[K, np.zeros((3, 1))], [np.eye(4)[3]]])
VIEW, PROJECTION = opengl(perspective=True)
TURNED = (FLIP @ ROTATION).T, FLIP @ TRANSLATION


@pytest.mark.parametrize(
    ("convert", "arguments"),
    [
        (br.Camera.from_opencv, (0.004 * K, ROTATION, TRANSLATION)),
        (br.Camera.from_opencv, (-K + [[0, 1e-13, 0], [0, 0, 0], [1e-17, 0, 0]], EXTRINSICS)),
        (br.Camera.from_opencv, (PADDED_K, EXTRINSICS[:3])),
        (br.Camera.from_opencv, (K, RODRIGUES, TRANSLATION[:, None], np.zeros((1, 5)))),
        (br.Camera.from_opencv, (K, RODRIGUES[:, None], TRANSLATION[None])),
        (br.Camera.from_opencv, (K, (RODRIGUES[:, None],) * 3, (TRANSLATION[:, None],) * 3)),
        (br.Camera.from_opengl, (VIEW[:3], PROJECTION)),
        (br.Camera.from_opengl, (VIEW, np.diag([1, -1, 1, 1]) @ PROJECTION)),
        (partial(br.Camera.from_pytorch3d, in_ndc=False), (*TURNED, [[FX, FY]], [[CX, CY]])),
    ],
)
def test_usual_forms_give_the_same_camera(convert, arguments):
    for view in convert(*arguments, **SIZE):
        np.testing.assert_allclose(view.intrinsics.ravel(), [FX, FY, CX, CY])
        np.testing.assert_allclose(view.pose, EXTRINSICS[:3], atol=1e-12)
        assert view.distortion is None or not view.distortion.any()


@pytest.mark.parametrize("focal_length", [2.0, [2.0], [[2.0]], [2.0] * 3, [[2.0]] * 3, [2.0, 2.0]])
def test_pytorch3d_takes_one_focal_length(focal_length):
    camera = br.Camera.from_pytorch3d(np.eye(3), [[0, 0, 3]], focal_length, height=30, width=50)
    assert (camera.intrinsics == [30, 30, 25, 15]).all()


@pytest.mark.parametrize(
    ("given", "kept"), [((5, 1), (5,)), ((1, 14), (1, 8)), ((2, 1, 4), (2, 4)), ((2, 8), (2, 8))]
)
def test_opencv_coefficients_come_in_rows_or_columns(given, kept):
    coefficients = np.zeros(given)
    coefficients.flat[1] = 0.25
    camera = br.Camera.from_opencv(K, EXTRINSICS, distortion=coefficients, **SIZE)
    assert (camera.distortion.shape, camera.distortion.flat[1]) == (kept, 0.25)


@pytest.mark.parametrize(
    ("convert", "arguments", "message"),
    [
        (br.Camera.from_opencv, (K.T, EXTRINSICS), "transpose"),
        (br.Camera.from_opencv, (K, EXTRINSICS.T), "transpose"),
        (br.Camera.from_opencv, (K @ EXTRINSICS[:3], EXTRINSICS), "factor it"),
        (br.Camera.from_opencv, (K * [-1, 1, 1], EXTRINSICS), "positive"),
        (br.Camera.from_opencv, (K + np.eye(3, k=-1) * [3, 0, 0], EXTRINSICS), "skew"),
        (br.Camera.from_opencv, (K, EXTRINSICS, TRANSLATION), "fourth column"),
        (br.Camera.from_opencv, (K, [RODRIGUES] * 3, [TRANSLATION] * 3), "three Rodrigues"),
        (br.Camera.from_opencv, (K, ROTATION), "translation is required"),
        (br.Camera.from_opencv, (K, [ROTATION] * 2, [TRANSLATION] * 4), "2 views"),
        (br.Camera.from_opencv, (K, EXTRINSICS, None, np.ones(12)), "thin prism"),
        (br.Camera.from_opencv, (K * np.nan, EXTRINSICS), "NaN"),
        (partial(br.Camera.from_opencv, fisheye=True), (K, EXTRINSICS, None, np.ones(5)), "has 4"),
        (br.Camera.from_opengl, (VIEW.T, PROJECTION), "transpose"),
        (br.Camera.from_opengl, (VIEW, PROJECTION.T), "Transpose"),
        (br.Camera.from_opengl, (VIEW, PROJECTION @ VIEW), "frustum or ortho"),
        (br.Camera.from_opengl, (VIEW, PROJECTION + np.eye(4, k=3)), "frustum or ortho"),
        (br.Camera.from_opengl, (VIEW, np.diag([1, 1, -1, 1]) @ PROJECTION), "from -w at near"),
        (br.Camera.from_opengl, (VIEW, [*PROJECTION[:2], [0, 0, 0, 1], PROJECTION[3]]), "from -w"),
    ],
)
def test_what_would_be_misread_is_refused(convert, arguments, message):
    with pytest.raises(br.InvalidArgumentError, match=message):
        convert(*arguments, **SIZE)


SMALL = {"height": 12, "width": 16}


@pytest.mark.parametrize(
    "camera",
    [
        br.Camera.orbit(views=3, distance=[4, 5, 6], **SMALL),
        br.Camera.look_at([1, 2, 4], fov=[40, 50, 60], **SMALL),
        views(3, **SMALL),
        views(3, **SMALL).replace(distortion=noise(1, 3, 4) / 9),
        br.Camera.stack(br.Camera.orbit(views=3, distance=4, **SMALL)),
    ],
)
def test_views_can_be_counted_picked_and_stacked(renderer, camera):
    def pictures(camera):
        return renderer.render(br.shapes.blob(1), camera).color

    whole = pictures(camera)
    assert (len(camera), len(list(camera))) == (3, 3)
    for index in -1, slice(1, None), [2, 0, 0], np.array([True, False, True]):
        assert np.array_equal(pictures(camera[index]), whole[index].reshape(-1, 12, 16, 3))
    assert np.array_equal(pictures(br.Camera.stack([camera[2], camera[:2]])), whole[[2, 0, 1]])


def test_unlike_cameras_are_stacked_or_refused(renderer):
    lazy = br.Camera.look_at([0, 0, 5], **SMALL)
    square = br.Camera(**SMALL, intrinsics=[9, 9, 8, 6], pose=EXTRINSICS, distortion=[0.1] * 5)
    cameras = [lazy, square, square.replace(distortion=[0.2] * 4)]
    each = [br.project([POINT], camera).pixels for camera in [*cameras, br.Camera.stack(cameras)]]
    found = renderer.evaluate(*each)
    assert np.array_equal(np.concatenate([found[value] for value in each[:3]]), found[each[3]])
    with pytest.raises(br.InvalidArgumentError, match="one width"):
        br.Camera.stack([lazy, lazy.replace(width=3)])
    with pytest.raises(br.InvalidArgumentError, match="differ in their views"):
        len(views(3).replace(intrinsics=np.ones((2, 4))))


def test_a_tensor_that_cannot_be_fitted_is_explained(renderer):
    cube, camera = br.shapes.cube(), br.Camera.look_at([0, 0, 5], **SMALL)
    with pytest.raises(br.InvalidArgumentError, match=r"wrt\[0\] is not an input: it is None"):
        renderer.backward(cube, camera, alpha=np.ones((1, 12, 16)), wrt=[camera.distortion])
    loss = br.losses.l2(br.ops.render_mesh(cube, camera).alpha, np.ones((1, 12, 16)))
    with pytest.raises(br.InvalidArgumentError, match="it is a lazy value"):
        renderer.optimize(br.Problem({"mask": loss}, [br.Adam(camera.pose, 0.1)]), steps=1)


def test_numpy_takes_a_camera_for_one_object():
    cameras = [views(2), views(2)]
    assert np.array(cameras).shape == (2,)
    assert np.random.default_rng(0).choice(cameras) in cameras
