"""Every convention puts one point on the hand-computed pixel."""

import numpy as np
import pytest

import bitraster as br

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
