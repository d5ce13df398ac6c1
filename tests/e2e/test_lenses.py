"""Distorting lenses, against OpenCV's published formulas in float64."""

import numpy as np
import pytest

import bitraster as br
from tests.e2e import scenes
from tests.e2e.finite_differences import check_gradients
from tests.e2e.helpers import fingerprints, noise, rectangle, step

HEIGHT, WIDTH = 90, 120
LENSES = {
    "barrel": ("perspective", 85, [-0.28, 0.07, 0.002, -0.003]),
    "pincushion": ("perspective", 110, [0.2, -0.05, -0.004, 0.001, 0.02]),
    "rational": ("perspective", 70, [0.5, -2.7, 0.001, -0.002, 1.6, 0.38, -2.5, 1.5]),
    "fisheye": ("fisheye", 55, [-0.04, 0.01, -0.004, 0.0005]),
    "ideal fisheye": ("fisheye", 55, None),
}
every_lens = pytest.mark.parametrize("lens", LENSES)


def camera_with(lens, pose=None, **changes):
    projection, focal, coefficients = LENSES[lens]
    return br.Camera(
        height=HEIGHT,
        width=WIDTH,
        projection=projection,
        intrinsics=np.float32([focal, 1.04 * focal, WIDTH / 2 + 1.3, HEIGHT / 2 - 0.8]),
        distortion=None if coefficients is None else np.float32(coefficients),
        pose=np.eye(4, dtype=np.float32)[:3] if pose is None else pose,
    ).replace(**changes)


def reference(camera, points):
    """The pixel coordinates of points in camera space."""
    k = np.zeros(8)
    if camera.distortion is not None:
        k[: len(camera.distortion)] = camera.distortion
    x, y = np.moveaxis(points[..., :2] / points[..., 2:], -1, 0).astype(float)
    r = np.hypot(x, y)
    if camera.projection == "fisheye":
        t = np.arctan(r)
        bent = t * (1 + k[0] * t**2 + k[1] * t**4 + k[2] * t**6 + k[3] * t**8)
        u, v = (np.divide(c * bent, r, out=np.zeros_like(r), where=r > 0) for c in (x, y))
    else:
        radial = (1 + k[0] * r**2 + k[1] * r**4 + k[4] * r**6) / (
            1 + k[5] * r**2 + k[6] * r**4 + k[7] * r**6
        )
        u = x * radial + 2 * k[2] * x * y + k[3] * (r**2 + 2 * x**2)
        v = y * radial + k[2] * (r**2 + 2 * y**2) + 2 * k[3] * x * y
    return np.stack([u, v], -1) * camera.intrinsics[:2] + camera.intrinsics[2:]


def centres():
    return np.stack(np.meshgrid(np.arange(WIDTH), np.arange(HEIGHT)), -1) + 0.5


def value_of(renderer, value):
    return renderer.evaluate(value)[value]


def directions(renderer, camera):
    return value_of(renderer, br.volume.rays(camera).directions)[0].astype(float)


def room():
    """A box about the camera, of 12 faces. Most of them reach behind it."""
    cube = br.shapes.cube()
    return br.Mesh(
        cube.vertices * np.float32([2, 1.5, 3]) + np.float32([0.3, 0.2, 0.1]), cube.faces
    )


@every_lens
def test_projections_follow_the_formulas(renderer, lens):
    pose = scenes.views(1).pose[0]
    camera = camera_with(lens, pose)
    camera = camera.replace(intrinsics=camera.intrinsics * np.float32(30))  # 3600 pixels wide.
    points = np.vstack([1.2 * noise(1, 500, 3), -pose[:, 3] @ pose[:, :3] + pose[2, :3]])
    seen = points.astype(np.float32).astype(float) @ pose[:, :3].T + pose[:, 3]
    projected = br.project(points, camera)
    found = renderer.evaluate(projected.pixels, projected.depth)
    assert np.abs(found[projected.pixels][0] - reference(camera, seen)).max() < 0.01
    np.testing.assert_allclose(found[projected.depth][0], seen[:, 2], rtol=1e-5)


def test_projections_without_a_lens(renderer):
    for projection, expected in ("perspective", [12, 31]), ("orthographic", [14, 32]):
        camera = br.Camera(
            height=8, width=8, intrinsics=[4, 2, 10, 30], pose=np.eye(4), projection=projection
        )
        assert value_of(renderer, br.project([[1, 1, 2]], camera).pixels).tolist() == [[expected]]


@every_lens
def test_each_ray_projects_to_its_pixel(renderer, lens):
    camera = camera_with(lens)
    assert np.abs(reference(camera, directions(renderer, camera)) - centres()).max() < 1e-3


@every_lens
def test_large_faces_are_curved_and_leave_no_crack(renderer, lens):
    camera, mesh = camera_with(lens), room()
    frame = renderer.render(mesh, camera, outputs=["face_id", "position", "depth"])
    assert (frame.face_id >= 0).all()
    assert np.abs(reference(camera, frame.position[0]) - centres()).max() < 0.01
    rays = directions(renderer, camera)
    walls = np.where(rays > 0, mesh.vertices.max(0), mesh.vertices.min(0))
    np.testing.assert_allclose(frame.depth[0], (walls / rays).min(-1) * rays[..., 2], rtol=1e-4)


@every_lens
def test_faces_of_every_size_are_found(renderer, lens):
    """No face's box is too small for it: the nearest is the one that casting each ray finds."""
    camera = camera_with(lens)
    sizes = 2.0 ** (-2.5 + 2 * noise(1, 150, 1, 1))
    corners = np.float32(
        noise(2, 150, 1, 3) * [2, 2, 1.5] + [0, 0, 1.2] + sizes * noise(3, 150, 3, 3)
    )
    mesh = br.Mesh(corners.reshape(-1, 3), np.arange(450).reshape(-1, 3))
    rays, corners = directions(renderer, camera), corners.astype(float)
    weights = np.einsum("hwi,fik->hwfk", rays, np.linalg.inv(corners))
    distances = np.where((weights > 0).all(-1), 1 / weights.sum(-1), np.inf)
    expected = np.where(np.isfinite(distances.min(-1)), distances.argmin(-1), -1)
    assert len(np.unique(expected)) > 15
    assert (renderer.render(mesh, camera).face_id[0] != expected).sum() <= 1


def marker(system, centre, radius):
    """A small round thing, and the matrix that moves the world so that it is at `centre`."""
    pose = np.column_stack([radius * np.eye(3), centre])
    if system == "spheres":
        return br.Spheres([centre], [radius], [[1.0]]), np.eye(4)
    if system == "mesh":
        return br.shapes.sphere(3), pose
    if system == "tets":
        return scenes.ball(8, sharpness=8, rough=0), pose * [1.6, 1.6, 1.6, 1]
    grid = np.stack(np.meshgrid(*[np.linspace(-1, 1, 9)] * 3), -1)
    return br.Volume(np.maximum(0, 3 - 3 * np.linalg.norm(grid, axis=-1))), pose


@every_lens
@pytest.mark.parametrize("system", ["mesh", "spheres", "tets", "volume"])
def test_each_system_lands_where_its_points_do(renderer, system, lens):
    for centre in [0.1, -0.2, 2], [-1.1, 0.7, 2], [0.9, 0.65, 2]:
        # A small window of an image that is 4800 pixels wide.
        scene, pose = marker(system, centre, 0.007)
        camera = camera_with(lens, pose, near=0.5, far=6, height=80, width=80)
        camera = camera.replace(intrinsics=40 * camera.intrinsics)
        camera.intrinsics[2:] -= reference(camera, np.array(centre)).round() - 40
        options = {"gamma": 1, "background_depth": 1} if system == "spheres" else {}
        alpha = renderer.render(scene, camera, outputs=["alpha"], **options).alpha[0]
        rows, columns = np.indices(alpha.shape) + 0.5
        found = np.array([(alpha * columns).sum(), (alpha * rows).sum()]) / alpha.sum()
        expected = reference(camera, np.array(centre))
        assert np.abs(found - expected).max() < 0.1


@pytest.mark.parametrize(
    "scene", [br.shapes.blob(2), scenes.cloud(30), scenes.ball(4), scenes.fog(5)]
)
def test_zero_coefficients_give_the_pinhole_picture(renderer, scene):
    pinhole = scenes.views()
    plain, lens = (
        renderer.render(scene, camera, outputs=["color", "alpha"])
        for camera in (pinhole, pinhole.replace(distortion=np.zeros((2, 5))))
    )
    assert plain.alpha.mean() > 0.05
    assert (np.abs(plain.color - lens.color).max(-1) > 2e-3).mean() < 0.003
    assert (np.abs(plain.alpha - lens.alpha) > 2e-3).mean() < 0.003


@pytest.mark.parametrize("silhouette", ["antialias", "edge", "soft"])
def test_zero_coefficients_give_the_pinhole_gradients(renderer, silhouette):
    mesh, pinhole = br.shapes.blob(1), scenes.views()
    upstream = 1 + noise(1, 2, 30, 41, 3) / 2
    found = []
    for camera in pinhole, pinhole.replace(distortion=np.zeros(4)):
        images = br.ops.render_mesh(mesh, camera, silhouette=silhouette)
        wrt = [mesh.vertices, mesh.attributes, camera.pose]
        gradients = renderer.gradients(
            {images.color: upstream, images.alpha: upstream[..., 0]}, wrt
        )
        found.append([gradients[tensor] for tensor in wrt])
    for plain, lens in zip(*found, strict=True):
        assert np.linalg.norm(plain - lens) < 0.02 * np.linalg.norm(plain)


@every_lens
def test_mip_levels_follow_the_lens(renderer, lens):
    """The derivatives that choose a level are those of the bent picture."""
    wall = rectangle(-30, -30, 30, 30, depth=np.float32([1, 2, 2, 1]))
    raster = br.ops.rasterize(wall, camera_with(lens))
    found = renderer.evaluate(raster.barycentrics, raster.barycentric_slopes, raster.face_id)
    weights, faces = found[raster.barycentrics][0], found[raster.face_id][0]
    same = (faces[:, 2:] == faces[:, :-2]) & (faces[:, 2:] >= 0)
    np.testing.assert_allclose(
        found[raster.barycentric_slopes][0, :, 1:-1, :, 0][same],
        ((weights[:, 2:] - weights[:, :-2]) / 2)[same],
        rtol=0.03,
        atol=2e-6,
    )


@pytest.mark.parametrize("lens", ["barrel", "rational", "fisheye"])
@pytest.mark.parametrize("system", ["mesh", "textured", "spheres", "tets", "volume"])
def test_the_lens_has_gradients(renderer, system, lens):
    blob = br.shapes.blob(1)
    texels = np.cumsum(np.cumsum(noise(1, 32, 32, 1), 0), 1) / 8
    scene, render = {
        "mesh": (blob, br.ops.render_mesh),
        "textured": (
            blob.replace(attributes=None, uv=blob.vertices[:, :2] / 2, textures=[texels]),
            br.ops.render_mesh,
        ),
        "spheres": (scenes.cloud(6, 5, 0.35), lambda *given: br.spheres.render(*given, gamma=0.5)),
        "tets": (scenes.ball(2, sharpness=3).replace(alpha_threshold=0), br.tets.render),
        "volume": (scenes.fog(4), lambda *given: br.volume.render(*given, max_steps=32)),
    }[system]
    pose = scenes.views().pose - np.float32([[0, 0, 0, -0.4], [0, 0, 0, 0], [0, 0, 0, 1]])
    if system == "volume":  # Its gradient holds the samples' distances fixed, as from inside.
        pose[..., 3] /= 5
    camera = camera_with(lens, pose, height=30, width=40, near=0, far=6)

    def build(**tensors):
        return [render(scene, camera.replace(**tensors)).color]

    inputs = {"intrinsics": camera.intrinsics / 3, "distortion": camera.distortion}
    check_gradients(renderer, build, inputs, tolerance=0.01, max_left_out=0.3)


@pytest.mark.parametrize("silhouette", ["antialias", "edge"])
def test_edge_gradients_are_those_of_the_area(renderer, silhouette):
    mesh = rectangle(-0.9, -0.5, 1.1, 0.8, depth=2.0)
    camera = camera_with("barrel")
    along = np.linspace(0, 1, 400, endpoint=False)[:, None, None]

    def area(vertices=mesh.vertices, **changes):
        outline = (vertices + along * (np.roll(vertices, -1, 0) - vertices)).swapaxes(0, 1)
        x, y = reference(camera.replace(**changes), outline.reshape(-1, 3)).T
        return (x * np.roll(y, -1) - y * np.roll(x, -1)).sum() / 2

    alpha = br.ops.render_mesh(mesh, camera, silhouette=silhouette).alpha
    wrt = {"vertices": mesh.vertices, "distortion": camera.distortion}
    gradients = renderer.gradients({alpha: np.ones(alpha.shape)}, list(wrt.values()))
    for name, array in wrt.items():
        steps = 1e-4 * np.eye(array.size).reshape(-1, *array.shape)
        expected = [(area(**{name: array + s}) - area(**{name: array - s})) / 2e-4 for s in steps]
        error = np.linalg.norm(gradients[array].ravel() - expected)
        assert error < 0.06 * np.linalg.norm(expected), name


def fit_pose(renderer, camera, target, mesh):
    rotation, translation = np.float32([1, 0.03, -0.04, 0.02]), np.float32([0.75, 0.42, 2.1])
    view = camera.replace(pose=br.pose(rotation, translation))
    schedule = br.Schedule(decay_steps=200, final_factor=0.01)
    problem = br.Problem(
        losses={"color": br.losses.l2(br.ops.render_mesh(mesh, view).color, target)},
        parameters=[br.Adam(tensor, 0.01, schedule=schedule) for tensor in (rotation, translation)],
    )
    with renderer.optimize(problem, steps=200) as fit:
        assert len(list(fit)) == 200
        return fit.parameters()[translation]


@pytest.mark.parametrize("lens", ["barrel", "fisheye"])
def test_a_pose_is_recovered_only_through_the_lens(renderer, lens):
    mesh = br.shapes.blob(2)
    mesh = mesh.replace(vertices=mesh.vertices / 2)
    truth = np.float32([0.8, 0.4, 2])
    camera = camera_with(lens, np.column_stack([np.eye(3), truth]))
    target = renderer.render(mesh, camera).color
    pinhole = camera.replace(projection="perspective", distortion=None)
    assert np.abs(fit_pose(renderer, camera, target, mesh) - truth).max() < 1e-3
    assert np.abs(fit_pose(renderer, pinhole, target, mesh) - truth).max() > 0.02


@pytest.mark.parametrize("system", ["mesh", "spheres", "tets", "volume"])
@pytest.mark.parametrize("lens", ["folding", "fisheye"])
def test_pixels_beyond_the_lens_see_nothing(renderer, system, lens):
    camera = camera_with("ideal fisheye", intrinsics=np.float32([25, 25, 60, 45]), far=30)
    rim = 25 * np.pi / 2
    if lens == "folding":  # r (1 - r^2 / 3 + r^4 / 50) turns back at r^2 = 10 / 9, and later on.
        camera = camera.replace(
            projection="perspective", distortion=np.float32([-1 / 3, 0.02, 0, 0])
        )
        rim = 25 * 0.6897
    scene = {
        "mesh": room(),
        "spheres": br.Spheres([[0, 0, 1.001], [2, 0, 0.5], [-1, 2, 0.2]], [1, 2, 2]),
        "tets": br.Tets(*br.tets.grid(4), 0.6 - scenes.length(br.tets.grid(4)[0])),
        "volume": br.Volume(np.full((2, 2, 2), 9.0)),
    }[system]
    alpha = renderer.render(scene, camera).alpha
    radii = np.linalg.norm(centres() - [60, 45], axis=-1)
    assert not alpha[0, radii > rim + 0.05].any()
    assert (alpha[0, radii < rim - 1] > 0.3).mean() > (0.7 if system == "spheres" else 0.999)
    wrt = [camera.intrinsics, camera.pose]
    gradients = renderer.backward(scene, camera, alpha=noise(1, *alpha.shape), wrt=wrt)
    assert all(np.isfinite(gradients[tensor]).all() for tensor in wrt)


def test_layers_culling_and_counts(renderer):
    ball = br.shapes.sphere(2)
    camera = camera_with("fisheye", np.column_stack([np.eye(3), [1, 0.5, 2]]))
    front = renderer.render(ball, camera)
    behind = renderer.render(ball, camera, peel=front.face_id)
    assert np.array_equal(behind.face_id, renderer.render(ball, camera, cull="front").face_id)
    assert np.array_equal(front.face_id, renderer.render(ball, camera, cull="back").face_id)
    assert np.array_equal(behind.face_id >= 0, front.face_id >= 0)
    aside = camera_with("barrel", np.column_stack([np.eye(3), [9, 0, 2]]))
    with pytest.warns(br.BlankImageWarning):
        assert renderer.render(ball, aside).stats["faces_off_screen"] == [len(ball.faces)]


def test_each_view_may_have_its_own_lens(renderer):
    mesh = br.shapes.blob(1)
    cameras = [camera_with(lens, scenes.views().pose[0]) for lens in ("barrel", "rational")]
    together = br.Camera.stack(cameras).replace(pose=cameras[0].pose)
    each = np.concatenate([renderer.render(mesh, camera).color for camera in cameras])
    assert np.array_equal(renderer.render(mesh, together).color, each)


@pytest.mark.parametrize("silhouette", ["antialias", "edge", "soft"])
def test_bits_do_not_depend_on_the_schedule_or_the_device(renderer, cpu, silhouette):
    camera = camera_with("fisheye", scenes.views().pose)
    run = step(renderer, br.shapes.blob(2), camera, silhouette=silhouette)
    assert fingerprints(renderer, run, 8) == {run(cpu)}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"distortion": np.zeros(6)}, "distortion"),
        ({"projection": "fisheye", "distortion": np.zeros(5)}, "a fisheye has 4"),
        ({"projection": "orthographic"}, "only with a perspective or a fisheye"),
        ({"distortion": [0, np.nan, 0, 0]}, "NaN"),
        ({"intrinsics": [0, 1, 0, 0]}, "must be positive"),
    ],
)
def test_bad_lenses_are_named(renderer, changes, message):
    camera = camera_with("barrel", **changes)
    with pytest.raises(br.InvalidArgumentError, match=message):
        renderer.render(room(), camera)
    with pytest.raises(br.InvalidArgumentError, match=message):
        value_of(renderer, br.project([[0, 0, 1]], camera).pixels)


@pytest.mark.filterwarnings("ignore::bitraster.BlankImageWarning")
@pytest.mark.parametrize("size", [3.0, 1e6, 3e38])
def test_wild_coefficients_give_finite_images(renderer, size):
    for seed in range(4):
        camera = scenes.views().replace(distortion=size * noise(seed, 2, 8))
        for scene in br.shapes.blob(1), scenes.cloud(9), scenes.ball(2), scenes.fog(3):
            assert np.isfinite(renderer.render(scene, camera).color).all()
