"""The Gaussian renderer, against float64 and at its extremes."""

import numpy as np
import pytest
import torch

import bitraster as br
import bitraster.torch
from tests.conformance import measure, misses
from tests.e2e import naive_gaussians
from tests.e2e.helpers import noise, pinhole, pixel_camera
from tests.e2e.scenes import splats, views


def view(projection="perspective", **settings):
    camera = views(1, 37, 50, projection, **settings)
    return camera.replace(pose=camera.pose[0])


def needles():
    """Ten thousand times as long as they are wide, and at every angle."""
    scene = splats(30)
    return scene.replace(scales=np.float32([[30, 0.003, 0.003]] * 30))


def faint(channels):
    scene = splats(1500, channels, size=0.3)
    return scene.replace(opacities=scene.opacities / 10)


SCENES = {
    "plain": (splats(80), view(), {}),
    "degree 4": (splats(80, 2, 25), view(), {}),
    "seven channels": (splats(80, 7, 9), view(), {"antialiased": True}),
    "four channels": (splats(80, 4), view("orthographic"), {"blur": 1.5}),
    "opaque": (splats(150, size=0.3), view(near=2.4, far=3.8), {"max_alpha": 0.9}),
    "far outside": (
        splats(80, size=0.2),
        view().replace(intrinsics=np.float32([150, 140, 9, 30])),
        {},
    ),
    "lens": (splats(80), view(distortion=np.float32([-0.2, 0.05, 0.02, -0.01])), {}),
    "fisheye": (splats(80), view("fisheye", distortion=np.float32([0.1, -0.02, 0.01, 0.003])), {}),
    "long lists": (faint(3), views(1, 17, 20).replace(pose=view().pose), {}),
    "long, wide lists": (faint(5), views(1, 17, 20).replace(pose=view().pose), {}),
    "needles": (needles(), view(), {"antialiased": True}),
    "large": (splats(12, size=1), views(1, 120, 130).replace(pose=view().pose), {}),
}


@pytest.mark.parametrize("name", SCENES)
def test_images_and_gradients_match_float64(renderer, name):
    scene, camera, options = SCENES[name]
    offsets, probe = noise(6, len(scene.means), 2), np.zeros((len(scene.means), 2))
    arrays = vars(scene) | {
        key: getattr(camera, key) for key in ("pose", "intrinsics", "distortion")
    }
    arrays = {key: x for key, x in arrays.items() if x is not None} | {"screen_offsets": offsets}
    tensors = {
        key: torch.tensor(x, dtype=torch.float64, requires_grad=True) for key, x in arrays.items()
    }
    expected, is_fragile, by_pixel = naive_gaussians.render(tensors, camera, **options)
    assert is_fragile.mean() < 0.2
    upstream = {
        key: (noise(i, *x.shape).T * ~is_fragile.T).T for i, (key, x) in enumerate(expected.items())
    }
    by_pixel.retain_grad()
    sum((x * torch.tensor(upstream[key].copy())).sum() for key, x in expected.items()).backward()

    options = options | {"screen_offsets": offsets, "absolute_probe": probe}
    frame = renderer.render(scene, camera, **options)
    tolerance = 3e-4 if name == "needles" else 2e-5
    for key, image in expected.items():
        ours = frame.images[key][0]
        np.testing.assert_allclose(ours[~is_fragile], image.detach()[~is_fragile], atol=tolerance)
    found = renderer.backward(
        scene,
        camera,
        wrt=[*arrays.values(), probe],
        **{key: x[None] for key, x in upstream.items()},
        **options,
    )
    pairs = {key: (found[arrays[key]], x.grad) for key, x in tensors.items()}
    pairs["absolute_probe"] = found[probe], by_pixel.grad.abs().sum((0, 1))
    for key, (ours, theirs) in pairs.items():
        assert np.linalg.norm(ours - theirs.numpy()) < 2 * tolerance * theirs.norm(), key


def test_it_matches_the_results_of_gsplat(renderer, gsplat_file):
    assert not misses(measure(renderer, gsplat_file))


def test_a_million_splats_on_one_tile_are_all_blended_in_order(renderer):
    """Only the last 256 touch the corner, and they lie at one depth."""
    count, last = 1_000_000, 256
    means = np.tile(np.float32([12.5, 12.5, 1]), (count, 1))
    means[:, 2] += np.abs(noise(1, count))
    means[-last:] = [0.5, 0.5, 3]
    values = noise(2, count, 1)
    scene = br.Gaussians(
        means, np.ones((count, 4)), np.zeros((count, 3)), np.full(count, 1 / 64), values
    )
    upstream = np.zeros((1, 16, 16, 1))
    upstream[0, 0, 0] = 1
    found = renderer.backward(scene, pixel_camera(16, 16), color=upstream, wrt=[values])
    weights = (63 / 64) ** np.arange(last) / 64
    np.testing.assert_allclose(found[values][-last:, 0], weights, rtol=2e-5)
    assert not found[values][:-last].any()
    color = renderer.render(scene, pixel_camera(16, 16)).color[0, ..., 0]
    assert color[0, 0] == pytest.approx(weights @ values[-last:, 0], abs=1e-6)
    nearest = values[np.argsort(means[:, 2], kind="stable")[:584], 0]  # The next leaves under 1e-4.
    assert color[12, 12] == pytest.approx((63 / 64) ** np.arange(584) / 64 @ nearest, abs=1e-6)


def test_one_splat_over_a_whole_frame_is_exact(renderer):
    scene = br.Gaussians([[900, 500, 1]], [[1, 0, 0, 0]], [[900, 700, 1]], np.float32([0.75]))
    rows, columns = np.mgrid[:1080, :1920] + 0.5
    shape = np.exp(
        -((columns - 900) ** 2 / (900**2 + 0.3) + (rows - 500) ** 2 / (700**2 + 0.3)) / 2
    )
    camera, upstream = pixel_camera(1080, 1920), 1 + noise(1, 1, 1080, 1920)
    alpha = renderer.render(scene, camera, outputs=["alpha"]).alpha
    np.testing.assert_allclose(alpha[0], 0.75 * shape, atol=5e-7)
    found = renderer.backward(scene, camera, alpha=upstream).opacities
    assert found == pytest.approx((shape * upstream).sum(), rel=1e-6)


def test_the_degree_can_be_limited_and_unused_harmonics_get_zeros(renderer):
    scene, upstream = splats(40, harmonics=16), noise(1, 2, 30, 41, 3)
    lower = scene.replace(harmonics=scene.harmonics[:, :4].copy())
    whole = renderer.backward(scene, views(), color=upstream, max_degree=1)
    part = renderer.backward(lower, views(), color=upstream)
    assert np.array_equal(whole.means, part.means)
    assert np.array_equal(whole.harmonics, np.pad(part.harmonics, [(0, 0), (0, 12), (0, 0)]))


def test_a_lens_does_not_fold_what_is_far_outside_back_into_the_image(renderer):
    """This lens takes a slope of 2 to the axis."""
    scene = br.Gaussians([[2, 0, 1]], [[1, 0, 0, 0]], [[0.01] * 3], [1])
    with pytest.warns(br.BlankImageWarning, match="gaussians_off_screen = 1"):
        renderer.render(scene, pinhole(9, 9, 9, distortion=[-0.25, 0, 0, 0]))


ONE = br.Gaussians([[0, 0, 3]], [[1, 0, 0, 0]], [[0.1] * 3], [0.5], [[1, 1, 1]])
CAMERA = pinhole(9, 9, 9, far=10)


@pytest.mark.parametrize(
    ("changes", "options", "cause"),
    [
        ({"means": [[0, 0, 0]]}, {}, "before_near"),
        ({"means": [[0, 0, 11]]}, {}, "beyond_far"),
        ({"means": [[4, 0, 3]]}, {}, "off_screen"),
        ({"opacities": [0.003]}, {}, "transparent"),
        ({"scales": [[0, 0, 1]]}, {"antialiased": True}, "transparent"),
        ({}, {"min_radius": 2}, "too_small"),
        ({"scales": [[0, 0, 0]]}, {"blur": 0}, "degenerate"),
        ({"scales": [[1e30] * 3]}, {}, "degenerate"),
    ],
)
def test_a_blank_image_is_explained_and_has_zero_gradients(renderer, changes, options, cause):
    with pytest.warns(br.BlankImageWarning, match=f"gaussians_{cause} = 1"):
        found = renderer.backward(
            ONE.replace(**changes), CAMERA, alpha=np.ones((1, 9, 9)), **options
        )
    assert not np.any([found.means, found.scales])


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"means": [[0, np.nan, 3]]}, {}, r"means.*element \[0, 1\] is NaN"),
        (
            {"rotations": [[0, 0, 0, 0]]},
            {},
            r"rotations: .*element \[0, 0\] starts a quaternion of",
        ),
        (
            {"scales": [[1, 1, -1]], "means": [[0, 0, -3]]},
            {},
            r"scales: .*element \[0, 2\] is negative",
        ),
        ({"opacities": [1.01]}, {}, r"opacities: .*element \[0\] is outside \[0, 1\]"),
        ({"opacities": [-2]}, {}, "not logits"),
        ({"opacities": [[[1]]]}, {}, "opacities: "),
        ({"harmonics": np.ones((1, 4, 3))}, {}, "harmonics: cannot be given together"),
        ({"features": None, "harmonics": np.ones((1, 3, 16))}, {}, "harmonics: has 3 coefficients"),
        ({}, {"max_degree": 1}, "max_degree: is 1"),
        ({}, {"max_alpha": 0}, "max_alpha: "),
        ({}, {"blur": -1}, "blur: "),
        ({}, {"min_radius": float("nan")}, "min_radius: "),
    ],
)
def test_bad_input_is_named(renderer, changes, options, message):
    with pytest.raises(br.InvalidArgumentError, match=message):
        renderer.render(ONE.replace(**changes), CAMERA, **options)


def test_a_model_names_the_field_whose_shape_is_wrong():
    rows = np.ones((2, 3))
    model = br.GaussianModel(rows, np.ones((2, 4)), rows, np.ones(2), rows[:, None])
    for name, field in {"base_harmonics": rows, "logit_opacities": np.ones((2, 1))}.items():
        with pytest.raises(br.InvalidArgumentError, match=f"{name} has shape"):
            model.replace(**{name: field}).activated()


@pytest.mark.parametrize("compiles", [False, True])
def test_pytorch_gets_the_servers_bits(renderer, torch_device, compiles):
    scene, upstream = splats(200, harmonics=9), noise(1, 2, 30, 41, 3)
    expected = renderer.backward(scene, views(), color=upstream)
    arrays = {key: x for key, x in vars(scene).items() if x is not None}
    tensors = {
        k: torch.tensor(x, device=torch_device, requires_grad=True) for k, x in arrays.items()
    }
    engine, camera = br.embedded(torch_device), views()

    def draw(**fields):
        return bitraster.torch.render(engine, br.Gaussians(**fields), camera).color

    color = (torch.compile(draw, backend="aot_eager") if compiles else draw)(**tensors)
    color.backward(torch.tensor(upstream, device=torch_device))
    for key, tensor in tensors.items():
        assert np.array_equal(tensor.grad.cpu(), expected[arrays[key]]), key
