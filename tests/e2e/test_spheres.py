import numpy as np
import pytest

import bitraster as br
from bitraster import spheres
from tests.e2e.finite_differences import check_gradients
from tests.e2e.helpers import noise, pinhole, pixel_camera, run_example
from tests.e2e.scenes import cloud, views

PROJECTIONS = ["perspective", "orthographic"]


def naive_hits(scene, camera, gamma):
    """In float64, [H, W, N]: each hit's weight and its distance."""
    fx, fy, cx, cy = camera.intrinsics.astype(np.float64)
    pose, r = camera.pose.reshape(3, 4).astype(np.float64), scene.radii.astype(np.float64)
    c = scene.positions @ pose[:, :3].T + pose[:, 3]
    rows, columns = np.indices((camera.height, camera.width))[..., None] + 0.5
    q = np.stack([(columns - cx) / fx, (rows - cy) / fy, np.ones_like(rows)], -1)
    if camera.projection == "perspective":
        u, t = q / np.linalg.norm(q, axis=-1, keepdims=True), np.linalg.norm(c, axis=1)
        offset, along = np.linalg.norm(c - t[:, None] * u, axis=-1), (c * u).sum(-1)
        across = np.linalg.norm(c - along[..., None] * u, axis=-1)
        tiny, central = r < t / fx, offset < 0.75 * t / fx
    else:
        t = along = c[:, 2]
        offset = across = np.linalg.norm((c - q)[..., :2], axis=-1)
        tiny, central = r < 1 / fx, (np.abs((c - q)[..., :2]) * [fx, fy] <= 0.5).all(-1)
    drawn = (c[:, 2] > 0) & (camera.near <= t - r) & (t - r <= camera.far)
    coverage = np.where(tiny, central, (1 - offset / r).clip(0)) * drawn
    z = along - np.sqrt((r * r - across * across).clip(0))
    s = (camera.far - z) / (camera.far - camera.near)
    return coverage * scene.opacities * np.exp(scene.opacities * s / gamma), z


@pytest.mark.parametrize("projection", PROJECTIONS)
@pytest.mark.parametrize("inside", [False, True])
def test_matches_a_naive_loop(renderer, projection, inside):
    scene, camera = cloud(150, 7, 0.08), views(1, 67, 131, projection, near=0.01)
    if inside:  # With a lens so wide that spheres beside the camera show.
        camera.pose[0, 2, 3] = 0.1
        camera.intrinsics[:2] *= 1 if projection == "orthographic" else 0.2
    weights, distances = naive_hits(scene, camera, 0.3)
    total = np.exp(0.2 / 0.3) + weights.sum(-1)
    outputs = ["color", "alpha", "sphere_id", "hit_count", "pixel_count"]
    frame = renderer.render(
        scene, camera, outputs=outputs, gamma=0.3, background_depth=0.2, nearest=2
    )
    np.testing.assert_allclose(
        frame.color[0], weights @ scene.features / total[..., None], atol=2e-4
    )
    np.testing.assert_allclose(frame.alpha[0], weights.sum(-1) / total, atol=2e-4)
    assert (frame.hit_count[0] == (weights > 0).sum(-1)).all()
    assert (frame.pixel_count[0] == (weights > 0).sum((0, 1))).all()
    order = np.argsort(np.where(weights > 0, distances, np.inf), -1)[..., :2]
    assert (
        frame.sphere_id[0] == np.where(np.take_along_axis(weights, order, -1) > 0, order, -1)
    ).all()
    assert frame.stats["pixels_over_nearest"] == [(frame.hit_count > 2).sum()]


@pytest.mark.parametrize("projection", PROJECTIONS)
@pytest.mark.parametrize("radius", [0.25, 0.02])
def test_gradients_match_finite_differences(renderer, projection, radius):
    """The smaller spheres are under a pixel wide."""
    camera = views(projection=projection)

    def build(pose, intrinsics, background, **fields):
        moved = camera.replace(pose=pose, intrinsics=intrinsics)
        images = spheres.render(br.Spheres(**fields), moved, gamma=0.3, background=background)
        return [images.color, images.alpha, images.depth]

    # Few pixels see the smaller ones, and those change by little more than their rounding errors.
    limits = {"tolerance": 1e-2, "max_left_out": 0.25} if radius < 0.1 else {}
    inputs = vars(cloud(20, 5, radius)) | {"pose": camera.pose, "background": noise(5, 5)}
    check_gradients(
        renderer,
        lambda **x: build(intrinsics=camera.intrinsics, **x),
        inputs,
        step=2**-10,
        **limits,
    )
    check_gradients(
        renderer,
        lambda **x: build(**inputs, **x),
        {"intrinsics": camera.intrinsics},
        step=2**-5,
        **limits,
    )


def test_each_view_may_have_its_own_spheres(renderer):
    a, b, camera = cloud(9), cloud(9, radius=0.1).replace(features=noise(9, 9, 3)), views()
    both = br.Spheres(*map(np.stack, zip(vars(a).values(), vars(b).values(), strict=True)))
    upstream = noise(1, 2, 30, 41, 3)
    together = renderer.backward(both, camera, color=upstream)
    alone = renderer.backward(b, camera.replace(pose=camera.pose[1]), color=upstream[1:])
    for name in vars(b):
        assert (getattr(together, name)[1] == getattr(alone, name)).all()


def test_early_stop_bounds_what_it_leaves_out(renderer):
    scene, camera = cloud(2000), views(1)
    outputs = ["color", "left_out", "hit_count"]
    full, stopped = (
        renderer.render(scene, camera, outputs=outputs, gamma=0.03, cutoff=c) for c in (0, 1e-3)
    )
    assert not full.left_out.any()
    assert stopped.stats["pixels_stopped_early"] == [np.count_nonzero(stopped.left_out)]
    assert stopped.hit_count.sum() < 0.6 * full.hit_count.sum()
    assert (np.abs(stopped.color - full.color).max(-1) <= 2 * stopped.left_out + 1e-5).all()
    # The gradient is that of the hits that were taken.
    ones = np.ones((1, 30, 41, 3))
    shares = renderer.backward(scene, camera, color=ones, gamma=0.03, cutoff=1e-3).features
    alpha = renderer.render(scene, camera, gamma=0.03, cutoff=1e-3).alpha
    assert shares[:, 0].sum() == pytest.approx(alpha.sum(), rel=1e-5)


def test_a_million_spheres_in_sixteen_pixels_square_all_count(renderer):
    count = 1_000_000
    scene = br.Spheres(
        8 + 7.4 * noise(1, count, 3), np.full(count, 0.1), np.ones((count, 1), np.float16)
    )
    frame = renderer.render(
        scene, pixel_camera(16, 16).replace(far=20), outputs=["pixel_count", "hit_count"]
    )
    assert frame.pixel_count.min() == 1
    assert frame.pixel_count.sum() == frame.hit_count.sum()


def test_only_the_last_of_very_many_is_visible(renderer):
    count = 2**24 + 1
    positions = br.mesh.Node(
        "concatenate",
        parts=[{"tensor": [[0, 0, -5]], "copies": count - 1}, {"tensor": [[0, 0, 5]]}],
    )
    scene = br.Spheres(positions.output("output"), np.ones(count, np.float16))
    frame = renderer.render(scene, pinhole(8, 8, 8, far=9), outputs=["sphere_id"])
    assert set(frame.sphere_id.ravel()) == {-1, count - 1}


def test_degenerate_spheres_add_nothing_and_sharp_ones_stay_finite(renderer):
    scene, camera = cloud(6), views()
    scene.radii[:2], scene.opacities[2] = (0, 1e-30), 0
    rest = br.Spheres(*(x[1:] for x in vars(scene).values()))
    for gamma in (1e-5, 1):
        frame = renderer.render(scene, camera, gamma=gamma)
        assert frame.stats["spheres_degenerate"] == [1, 1]
        assert frame.fingerprint == renderer.render(rest, camera, gamma=gamma).fingerprint
        found = renderer.backward(scene, camera, color=frame.color, depth=frame.depth, gamma=gamma)
        assert not found.positions[0].any()
    centred = br.Spheres([[1.5, 1.5, 5]], [1.0])
    found = renderer.backward(
        centred, pixel_camera(3, 3).replace(far=9), alpha=np.ones((1, 3, 3)), gamma=1
    )
    assert not found.positions[0, :2].any()
    with pytest.raises(br.OutOfRangeError):
        renderer.backward(rest, camera, depth=np.full((2, 30, 41), 3e38))


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("radii", -1, r'radii: tensor "radii": element \[3\] is negative'),
        ("opacities", 1.5, r"element \[3\] is outside \[0, 1\]"),
        ("opacities", -0.1, r"element \[3\] is outside"),
        ("radii", np.inf, r"element \[3\] is NaN or infinite"),
    ],
)
def test_a_bad_element_is_named(renderer, field, value, message):
    scene = cloud(9)
    getattr(scene, field)[[3, 7]] = value
    with pytest.raises(br.InvalidArgumentError, match=message):
        renderer.render(scene, views())


@pytest.mark.parametrize(
    "setting",
    [
        {"gamma": 0},
        {"gamma": 2},
        {"gamma": np.nan},
        {"cutoff": -1},
        {"nearest": 0},
        {"background_depth": 2},
    ],
)
def test_a_bad_setting_is_named(renderer, setting):
    with pytest.raises(br.InvalidArgumentError, match=f"{min(setting)}: must lie in"):
        renderer.render(cloud(3), views(), **setting)
    with pytest.raises(br.InvalidArgumentError, match=r"camera\.far: is required"):
        renderer.render(cloud(3), views(far=None))


def test_a_fit_that_makes_a_radius_negative_names_it(renderer):
    scene = cloud(3)
    loss = br.losses.l2(spheres.render(scene, views(), gamma=1).alpha, np.zeros((2, 30, 41)))
    with (
        renderer.optimize(br.Problem({"l2": loss}, [br.Adam(scene.radii, 1)]), steps=5) as fit,
        pytest.raises(
            br.InvalidArgumentError, match=r"stopped at step 2.*element \[0\] is negative"
        ),
    ):
        list(fit)


@pytest.mark.parametrize("encoding", ["ascii", "binary_little_endian", "binary_big_endian"])
def test_point_clouds_load_from_ply(tmp_path, encoding):
    kinds = {
        "x": "f4",
        "y": "f8",
        "z": "f4",
        "extra": "f4",
        "red": "u1",
        "green": "u1",
        "blue": "u1",
        "radius": "f4",
    }
    names = {"f4": "float", "f8": "double", "u1": "uchar"}
    header = f"ply\nformat {encoding} 1.0\nelement vertex 2\n"
    header += "".join(f"property {names[kind]} {name}\n" for name, kind in kinds.items())
    rows = [(1, 2, 3, 9, 255, 0, 51, 0.5), (4, 5, 6, 9, 0, 255, 0, 0.25)]
    order = ">" if "big" in encoding else "<"
    body = np.array(rows, [(name, order + kind) for name, kind in kinds.items()]).tobytes()
    if encoding == "ascii":
        body = "".join(" ".join(map(str, row)) + "\n" for row in rows).encode()
    path = tmp_path / "cloud.ply"
    path.write_bytes(f"{header}end_header\n".encode() + body)
    loaded = br.load_spheres(path)
    assert loaded.positions.tolist() == [[1, 2, 3], [4, 5, 6]]
    assert loaded.radii.tolist() == [0.5, 0.25]
    np.testing.assert_allclose(loaded.features, [[1, 0, 0.2], [0, 1, 0]])
    assert br.load_spheres(path, radius=2).radii.tolist() == [2, 2]
    path.write_bytes(path.read_bytes()[: -len(body) // 2])
    for damaged in (path, tmp_path / "missing.ply"):
        with pytest.raises(br.MeshFileError, match=damaged.name):
            br.load_spheres(damaged)


def test_example_fits_spheres_to_images(tmp_path):
    output = run_example(
        "fit_spheres.py", "--size=48", "--count=400", "--steps=200", folder=tmp_path
    )
    assert float(output.split()[-1]) > 25
