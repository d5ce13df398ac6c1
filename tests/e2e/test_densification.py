"""Fits that add, move and remove Gaussians, and that keep their targets as bytes."""

import dataclasses
import math

import numpy as np
import pytest

import bitraster as br
from bitraster.gaussian_fitting import fit_gaussians, model_from_points
from tests.e2e.helpers import assert_pinned, noise, pixel_camera
from tests.e2e.scenes import splats, views

STEPS = 100


def logit(p):
    return np.log(np.divide(p, np.subtract(1, p)))


def sigmoid(x):
    return 1 / (1 + np.exp(-x.astype(float)))


def row_of(opacities, scales=1.0):
    """Gaussians that lie apart, each with its own index as its colour."""
    count = len(opacities)
    means = np.column_stack([20.0 * np.arange(count) + 10, np.full(count, 8), np.ones(count)])
    log_scales = np.log(np.broadcast_to(np.reshape(scales, (-1, 1)), (count, 3)))
    indices = np.arange(count, dtype=float).reshape(count, 1, 1)
    return br.GaussianModel(means, 1.5 + noise(1, count, 4), log_scales, logit(opacities), indices)


def standing_still(model, loss, densification, means_rate=0.0):
    geometry = model.rotations, model.log_scales, model.logit_opacities
    parameters = [br.Adam(model.means, means_rate), *(br.Adam(x, 0) for x in geometry)]
    return br.Problem({"loss": loss}, parameters, densification=densification)


def after(renderer, problem, model, steps=1):
    with renderer.optimize(problem, steps=steps) as fit:
        list(fit)
        arrays = list(vars(model).values())[:5]
        return br.GaussianModel(*map(fit.preview(*arrays).__getitem__, arrays))


def pulled(model, pulls, probe="screen_offsets", **settings):
    """A loss that pulls each Gaussian to the right so hard, or with `absolute_probe` apart."""
    count = len(pulls)
    zeros = np.zeros((1, count, 2))
    images = br.gaussians.render(model, pixel_camera(16, 20 * count), **{probe: zeros})
    ramp = np.arange(20) - 9.5
    ramp = np.abs(ramp) if probe == "absolute_probe" else ramp
    loss = br.array.sum(images.color[..., 0] * 0 + images.alpha * np.outer(pulls, ramp).ravel())
    settings = {"start": 0, "stop": 9, "every": 1, "split_scale": 1.5, "threshold": 1} | settings
    return standing_still(model, loss, br.CloneAndSplit(model, images=images, **settings))


@pytest.mark.parametrize("probe", ["screen_offsets", "absolute_probe"])
def test_small_gaussians_are_cloned_large_ones_split_and_transparent_ones_removed(renderer, probe):
    model = row_of([0.5, 0.5, 0.5, 0.0045, 0.5, 0.5], [1, 2, 2, 1, 1, 2])
    found = after(renderer, pulled(model, [1, 1, 0, 1, 0, 1], probe), model)
    rows = found.base_harmonics.ravel().astype(int)
    assert rows.tolist() == [0, 2, 4, 0, 1, 5, 1, 5]
    np.testing.assert_allclose(np.exp(found.log_scales[:, 0]), [1, 2, 1, 1] + [1.25] * 4, rtol=1e-6)
    moves = np.linalg.norm(found.means - model.means[rows], axis=1)
    assert not moves[:4].any()
    assert len(set(moves[4:])) == 4


def test_the_threshold_is_for_the_mean_gradient_in_an_image_of_size_two(renderer):
    """The loss is the Gaussian's mass times its column, and the image is 20 pixels wide."""
    model = row_of([0.5])
    gradient = 0.5 * 2 * math.pi * 1.3 * 20 / 2
    for factor, count in ((0.9, 2), (1.02, 1)):
        problem = pulled(model, [1], every=3, threshold=factor * gradient)
        assert len(after(renderer, problem, model, 3).means) == count


def test_children_are_samples_of_their_parents(renderer):
    count = 800
    model = row_of([0.5] * count).replace(
        rotations=np.tile([2.0, 0, 0, 1], (count, 1)), log_scales=np.log([[2, 1, 0.5]] * count)
    )
    found = after(renderer, pulled(model, np.ones(count)), model)
    axes = np.array([[0.6, -0.8, 0], [0.8, 0.6, 0], [0, 0, 1]])
    samples = (found.means - np.tile(model.means, (2, 1))) @ axes / [2, 1, 0.5]
    np.testing.assert_allclose(samples.T @ samples / len(samples), np.eye(3), atol=0.1)


def test_the_count_is_capped_opacities_are_reset_and_huge_gaussians_go(renderer):
    model = row_of([0.5, 0.007, 0.5], [1, 1, 3])
    problem = pulled(model, [1, 1, 1], max_count=3, reset_every=2, max_scale=2)
    assert len(after(renderer, problem, model, 1).means) == 3
    found = after(renderer, pulled(model, [0, 0, 0], reset_every=2, max_scale=2), model, 3)
    np.testing.assert_allclose(sigmoid(found.logit_opacities), [0.01, 0.007], rtol=1e-5)


def test_a_fit_that_would_lose_every_gaussian_stops_at_its_last_good_step(renderer):
    model = row_of([0.0049], 2)
    with renderer.optimize(pulled(model, [1], every=5), steps=9) as fit:
        with pytest.raises(br.OutOfRangeError, match="step 5: densification would leave no"):
            list(fit)
        assert (fit.step, fit.parameters()[model.means].shape) == (4, (1, 3))


def chain(model, means_rate=0.0, **settings):
    color = br.gaussians.render(model, pixel_camera(16, 20)).color
    settings = {"start": 0, "stop": 9, "every": 1, "growth": 0} | settings
    return standing_still(model, 0 * color.sum(), br.Mcmc(model, **settings), means_rate)


@pytest.mark.parametrize(("opacity", "copies"), [(0.5, 2), (0.95, 7), (0.999999, 51), (0.3, 80)])
def test_dead_gaussians_become_copies_that_share_their_sources_light(renderer, opacity, copies):
    model = row_of([opacity] + [0.001] * (copies - 1))
    found = after(renderer, chain(model), model)
    assert not found.base_harmonics.any()
    assert (found.means == model.means[0]).all()
    counted = min(copies, 51)
    shared = 1 - (1 - opacity) ** (1 / counted)
    np.testing.assert_allclose(sigmoid(found.logit_opacities), shared, rtol=1e-4)
    # Along a line through them, they hide as much as their source did.
    line = np.linspace(-9, 9, 4001)
    profile = np.exp(-np.square(line / np.exp(found.log_scales[0, 0])) / 2)
    hidden = (1 - (1 - shared * profile) ** counted).sum()
    assert hidden == pytest.approx(opacity * np.exp(-np.square(line) / 2).sum(), rel=1e-4)


def test_copies_are_drawn_in_proportion_to_opacity_up_to_the_cap(renderer):
    model = row_of([0.2, 0.6] * 1000)
    found = after(renderer, chain(model, growth=1, max_count=3900), model)
    added = found.base_harmonics.ravel()[2000:]
    assert len(added) == 1900
    assert (added % 2).mean() == pytest.approx(0.75, abs=0.04)


def test_only_transparent_gaussians_wander_and_along_their_covariance(renderer):
    count = 2000
    model = row_of([0.005, 0.5] * (count // 2)).replace(
        means=np.zeros((count, 3)),
        rotations=np.tile([1.0, 0, 0, 1], (count, 1)),
        log_scales=np.log([[2, 1, 0.5]] * count),
    )
    moves = after(renderer, chain(model, means_rate=0.5, noise=36, extent=3, start=5), model).means
    np.testing.assert_allclose(moves[::2].std(0), [1, 4, 0.25], rtol=0.08)
    assert np.abs(moves[1::2]).max() < 1e-15


def test_the_noise_follows_the_scenes_size_and_arrays_that_no_loss_reads_follow_the_rows(renderer):
    moves = []
    for size in (1, 100):
        model, labels = row_of([0.005, 0.5], size), np.float32([7, 8])
        model = model.replace(means=size * np.float32([[0, 0, 1], [9, 0, 1]]))
        problem = chain(model, means_rate=1e-3 * size, start=1, others=[labels], growth=1)
        with renderer.optimize(problem, steps=1) as fit:
            list(fit)
            moves.append((fit.parameters()[model.means] - model.means) / size)
            fit.steps = 2
            list(fit)
            assert len(fit.preview(labels)[labels]) == 4
    np.testing.assert_allclose(*moves, rtol=1e-3, atol=1e-4)


def test_a_loss_that_numpy_computed_is_warned_of():
    x = np.ones(3)
    with pytest.warns(UserWarning, match=r"losses\['size'\] is a constant"):
        br.Problem({"sum": br.array.sum(x), "size": np.exp(x).mean()}, [br.Adam(x, 1)]).compile()


def small_fit(renderer, strategy, **options):
    camera = views(3, 24, 32)
    scene = splats(12, size=0.2)
    frame = renderer.render(scene.replace(features=np.abs(scene.features)), camera, dtype="uint8")
    photos = br.Photographs(camera, frame.color, None, tuple("abc"))
    start = model_from_points(renderer, noise(1, 60, 3), np.abs(noise(2, 60, 3)), size=0.5)
    fit = fit_gaussians(
        renderer, photos, steps=STEPS, strategy=strategy, start=start, max_count=400, **options
    )
    if strategy == "mcmc":
        return fit
    changed = dataclasses.replace(fit.problem.densification, threshold=3e-3, reset_every=30)
    return dataclasses.replace(fit, problem=dataclasses.replace(fit.problem, densification=changed))


def run(renderer, shape, steps=STEPS, **options):
    with renderer.optimize(shape.problem, steps=steps, **options) as fit:
        records = list(fit)
        return records, shape.model(fit.parameters()), fit.checkpoint()


@pytest.mark.parametrize("strategy", ["mcmc", "clone_and_split"])
def test_a_fit_ends_on_one_fingerprint_wherever_it_runs_or_moves(renderer, cpu, strategy):
    shape = small_fit(renderer, strategy)
    records, model, _ = run(renderer, shape)
    assert len(model.means) > 100
    assert records[-1].losses["l1"] < 0.8 * records[0].losses["l1"]
    assert_pinned(renderer, f"a fit of gaussians by {strategy}", records[-1].fingerprint)
    assert run(renderer.with_options(schedule_seed=5), shape)[0][-1].fingerprint == (
        records[-1].fingerprint
    )
    # Before any densification, between two, and right after one.
    for step, first, second in ((5, cpu, renderer), (25, renderer, cpu), (30, cpu, renderer)):
        checkpoint = run(first, shape, step)[2]
        assert run(second, shape, resume=checkpoint)[0][-1].fingerprint == records[-1].fingerprint


def test_steps_that_ran_ahead_are_undone_across_a_densification(renderer):
    shape = small_fit(renderer, "clone_and_split")
    with renderer.optimize(shape.problem, steps=STEPS) as fit:
        counts = [
            len(fit.parameters()[shape.start.means]) for step in fit if step.number in (11, 40, 41)
        ]
        last = fit.parameters().fingerprint
    assert counts[0] == 60 < counts[1] == counts[2]
    with renderer.optimize(shape.problem, steps=STEPS) as fit:
        list(fit)
        assert fit.parameters().fingerprint == last


def test_a_fit_starts_from_the_photographs_points_even_if_some_coincide(cpu):
    points = np.float32([[0, 0, 0], [0, 0, 0], [1, 0, 0], [0, 2, 0], [0, 0, 2]])
    colors, pixels = np.uint8([[255, 0, 51]] * 5), np.zeros((2, 12, 12, 3), np.uint8)
    photos = br.Photographs(views(2, 12, 12), pixels, None, ("a", "b"), points, colors)
    start = fit_gaussians(cpu, photos, steps=9, strategy="clone_and_split").start
    assert np.array_equal(start.means, points)
    np.testing.assert_allclose(np.exp(start.log_scales[:2]), np.sqrt(3), rtol=1e-6)
    np.testing.assert_allclose(sigmoid(start.logit_opacities), 0.1, rtol=1e-6)
    np.testing.assert_allclose(0.5 + 0.282095 * start.base_harmonics[0], [[1, 0, 0.2]], atol=1e-5)
    assert len(fit_gaussians(cpu, photos, steps=9, max_count=4).start.means) == 4


def test_a_mask_that_covers_the_border_only_hides_pixels(cpu):
    """So an opaque scene may cover the hole in it."""
    alpha = np.full((2, 24, 24), 255, np.uint8)
    alpha[:, 11:13, 11:13] = 0
    photos = br.Photographs(views(2, 24, 24), alpha[..., None].repeat(3, -1), alpha, ("a", "b"))
    start = model_from_points(cpu, 2 * noise(1, 50, 3), np.ones((50, 3)), size=1)
    shape = fit_gaussians(cpu, photos, steps=60, start=start, max_count=50)
    records, model, _ = run(cpu, shape, 60)
    assert records[-1].losses["l1"] < 0.05
    assert cpu.render(model, photos.camera).alpha[:, 12, 12].min() > 0.9


def test_the_degree_rises_with_the_steps(renderer):
    shape = small_fit(renderer, "mcmc")
    for steps, used in ((15, 0), (16, 3), (31, 8)):
        higher = run(renderer, shape, steps)[1].higher_harmonics
        assert np.count_nonzero(higher.any((0, 2))) == used


def test_targets_that_stay_bytes_give_the_same_bits_in_less_memory():
    targets = np.uint8(127 * (1 + noise(1, 40, 100, 100, 3)))
    x, found = np.zeros((1, 100, 100, 3)), []
    for keep_bytes, given in ((False, targets), (True, targets), (True, br.Resident(targets))):
        batch = br.MiniBatch([given], 1, keep_bytes=keep_bytes)
        problem = br.Problem({"l2": br.losses.l2(x, given)}, [br.Adam(x, 0.1)], batch=batch)
        # The peak counts all that a server has cached, so each fit has a new one.
        with br.local("cpu") as cpu, cpu.optimize(problem, steps=5) as fit:
            memory = fit.report.peak_memory_bytes
            found.append((list(fit)[-1].fingerprint, fit.preview(given).fingerprint, memory))
    assert found[0][:2] == found[1][:2] == found[2][:2]
    assert found[1][2] < 0.4 * found[0][2]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"every": 0}, "every: must be positive"),
        ({"stop": 0}, "stop: is required"),
        ({"max_count": 0}, "max_count: "),
        ({"min_opacity": 0.5}, "min_opacity: "),
        ({"growth": 2}, "growth: "),
        ({"noise": -1}, "noise: "),
        ({"start": -1}, "a setting of the problem is wrong"),
        ({"others": [np.ones(3)]}, "must hold 2 rows"),
    ],
)
def test_a_bad_setting_is_named(renderer, settings, message):
    with pytest.raises(br.InvalidArgumentError, match=message):
        renderer.optimize(chain(row_of([0.5, 0.5]), **settings), steps=1)


def test_a_tensor_that_is_not_listed_or_not_fitted_is_named(renderer):
    model, colors = row_of([0.5, 0.5]), np.ones((2, 3))
    scene = model.activated().replace(harmonics=None, features=colors)
    images = br.gaussians.render(scene, pixel_camera(16, 40))
    problem = standing_still(
        model, images.color.sum(), br.Mcmc(model, start=0, stop=9, every=1, growth=1)
    )
    with pytest.raises(br.InvalidArgumentError, match=r"`others` must list.*features"):
        after(renderer, problem, model)
    with pytest.raises(br.InvalidArgumentError, match=r"logit_opacities: .* must be a parameter"):
        renderer.optimize(dataclasses.replace(problem, parameters=problem.parameters[:3]))
    blind = br.CloneAndSplit(model, stop=9, images=images, split_scale=1)
    with pytest.raises(br.InvalidArgumentError, match="rendered with screen_offsets"):
        renderer.optimize(dataclasses.replace(problem, densification=blind))
