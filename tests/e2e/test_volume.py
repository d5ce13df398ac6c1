import dataclasses

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import bitraster as br
import bitraster.torch
from bitraster import volume
from tests.e2e.finite_differences import check_gradients
from tests.e2e.helpers import noise, run_example
from tests.e2e.scenes import fog, length, views

pytestmark = pytest.mark.filterwarnings("ignore::bitraster.BlankImageWarning")
LARGEST = np.finfo(np.float32).max


def some_rays(seed, count):
    origins = 3 * noise(seed, count, 3)
    directions = 1.5 * noise(seed + 1, count, 3) - origins
    return br.Rays(origins, directions / length(directions)[:, None])


def evaluated(renderer, samples):
    found = renderer.evaluate(*vars(samples).values())
    return type(samples)(*(found[value] for value in vars(samples).values()))


def packed(counts, steps):
    fields = dict.fromkeys(field.name for field in dataclasses.fields(volume.Samples))
    given = {
        "counts": counts,
        "offsets": np.cumsum(counts) - counts,
        "steps": steps,
        "distances": np.cumsum(steps),
    }
    return volume.Samples(**fields | given)


@pytest.mark.filterwarnings("ignore::bitraster.SampleBudgetWarning")
@given(
    seed=st.integers(0, 999),
    count=st.integers(0, 70),
    share=st.floats(0, 1.3),
    threshold=st.floats(-1, 1),
)
def test_offsets_are_the_prefix_sums_and_no_ray_is_lost_unseen(
    renderer, seed, count, share, threshold
):
    def march(budget):
        occupancy = volume.occupancy(noise(seed, 1, 4, 4, 4), threshold)
        return volume.march(
            some_rays(seed, count), occupancy, max_samples=budget, max_steps=90, seed=seed
        )

    whole = evaluated(renderer, march(renderer))
    assert whole.served.all()
    budget = int(share * len(whole.steps))
    part = evaluated(renderer, march(budget))
    assert (part.needed == whole.counts).all()
    assert (part.served == (np.cumsum(part.needed) <= budget)).all()
    assert (part.counts == part.needed * part.served).all()
    assert (part.offsets == np.cumsum(part.counts) - part.counts).all()
    total = part.counts.sum()
    assert part.ray_ids.tolist() == [
        *np.repeat(range(count), part.counts),
        *[-1] * (budget - total),
    ]
    assert (part.positions[:total] == whole.positions[:total]).all()
    assert not part.positions[total:].any()


def test_a_budget_that_is_exactly_full_serves_the_ray_and_one_less_says_so(renderer):
    rays = br.Rays([[0, 0, -3]], [[0, 0, 1]])
    needed = len(evaluated(renderer, volume.march(rays, max_samples=renderer)).steps)
    assert needed == int(np.ceil(2 / (2 * np.sqrt(3) / 1024)))
    with pytest.warns(br.SampleBudgetWarning, match="the last 1 rays were not served"):
        assert evaluated(renderer, volume.march(rays, max_samples=needed - 1)).served.tolist() == [
            0
        ]
    samples, density = volume.march(rays, max_samples=needed - 1), np.ones((2, 2, 2))
    alpha = volume.composite(samples, volume.sample(density, samples.positions)).alpha
    problem = br.Problem({"l2": br.losses.l2(alpha, [1])}, [br.Adam(density, 1)])
    with (
        renderer.optimize(problem, steps=2) as fit,
        pytest.raises(br.LimitError, match="max_samples"),
    ):
        list(fit)


def test_misses_zero_directions_and_rays_along_a_face(renderer):
    origins = [[0, 0, 0], [0, 2, -3], [0, 0, 3], [1, 0, -3], [0, 0, 0], [0, 0, -1e12]]
    directions = [[0, 0, 0], *[[0, 0, 1]] * 5]
    rays = br.Rays(origins, directions)
    bounds = evaluated(renderer, volume.bounds(rays, near=0.25))
    assert bounds.near[:5].tolist() == [LARGEST, LARGEST, 0.25, 2, 0.25]
    assert bounds.far[:5].tolist() == [LARGEST, LARGEST, -2, 4, 1]
    counts = evaluated(renderer, volume.march(rays, max_samples=renderer, near=0.25)).counts
    assert (counts > 0).tolist() == [False, False, False, True, True, False]
    color = volume.render(br.Volume(np.ones((2, 2, 2))), rays, background=[1, 1, 1]).color
    found = renderer.gradients({color: None}, [origins, directions], outputs=[color])
    assert (found.outputs[color][:3] == 1).all()
    assert not found[directions][:3].any()


@pytest.mark.parametrize(
    ("levels", "cells", "bound", "stepping"),
    [
        (1, 64, 1, {"max_steps": 1024}),
        (1, 8, 0.7, {"max_steps": 3000}),
        (3, 32, 3, {"max_steps": 4096, "step_growth": 0.002}),
        (4, 32, 8, {"max_steps": 1024, "step_growth": 0.02}),
    ],
)
def test_a_sparse_grid_loses_no_sample_to_the_stretches_that_rays_skip(
    renderer, levels, cells, bound, stepping
):
    def samples_in(grid):
        bits = volume.occupancy(np.float32(grid), 0.5)
        marched = volume.march(
            some_rays(3, 300), bits, max_samples=renderer, bound=bound, seed=1, **stepping
        )
        found = renderer.evaluate(marched.ray_ids, marched.distances, marched.counts)
        assert found[marched.counts].max() < stepping["max_steps"]
        return np.int64(found[marched.ray_ids]) << 32 | found[marched.distances].view(np.int32)

    # About half of the blocks of 8³ cells are empty, and none is full.
    sparse = np.random.default_rng(levels).random((levels, cells, cells, cells)) < 0.0015
    sparse[:, 3, 4, 4] = True
    some, others = samples_in(sparse), samples_in(~sparse)
    assert len(some) > 20
    np.testing.assert_array_equal(
        np.sort(np.concatenate([some, others])), samples_in(sparse | True)
    )


def test_growing_steps_follow_the_recurrence(renderer):
    rays, least, greatest = (
        br.Rays([[0, 0, -8]], [[0, 0, 1]]),
        2 * np.sqrt(3) / 200,
        2 * np.sqrt(3) * 8 / 64,
    )
    occupancy = volume.occupancy(np.ones((4, 64, 64, 64)), 0)
    samples = volume.march(
        rays,
        occupancy,
        max_samples=renderer,
        bound=8,
        max_steps=200,
        step_growth=0.05,
        jitter=[0.5],
    )
    expected = [0.5 * least]
    while (t := expected[-1] + np.clip(0.05 * expected[-1], least, greatest)) < 16:
        expected.append(t)
    np.testing.assert_allclose(evaluated(renderer, samples).distances, expected, rtol=2e-6)


@pytest.mark.parametrize("channels", [1, 3, 9])
def test_compositing_matches_float64(renderer, channels):
    counts = np.array([0, 1, 31, 32, 33, 0, 100, 70])
    samples = packed(counts, 0.1 + 0.05 * noise(1, 270))
    inputs = [1.3 + noise(2, 270), noise(3, 270, channels), samples.steps, samples.distances]
    densities, features, steps, distances = (
        torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in inputs
    )
    rays, weights = torch.tensor(np.repeat(range(8), counts)), []
    for thickness in (densities * steps)[:267].split(counts.tolist()):
        reaching = torch.exp(thickness - thickness.cumsum(0))
        weights.append(reaching * -torch.expm1(-thickness) * (reaching >= 1e-4))
    weights = torch.cat([*weights, torch.zeros(3)])
    table = torch.nn.functional.pad(torch.nn.functional.one_hot(rays).T, (0, 3)) * weights
    expected = [table @ features, table.sum(1), table @ distances, weights]
    upstream = [noise(i, *x.shape) for i, x in enumerate(expected)]
    torch.autograd.backward(expected, list(map(torch.tensor, upstream)))
    outputs = list(vars(volume.composite(samples, *inputs[:2])).values())
    found = renderer.gradients(dict(zip(outputs, upstream, strict=True)), inputs, outputs=outputs)
    for value, reference in zip(outputs, expected, strict=True):
        np.testing.assert_allclose(found.outputs[value], reference.detach(), rtol=1e-5, atol=1e-6)
    for array, reference in zip(inputs, (densities, features, steps, distances), strict=True):
        np.testing.assert_allclose(found[array], reference.grad, rtol=1e-4, atol=1e-5)


def test_the_fused_renderer_equals_its_stages(renderer):
    occupancy = volume.occupancy(noise(1, 1, 8, 8, 8), -0.5)
    scene, rays = fog(7, 6).replace(occupancy=occupancy), some_rays(1, 200)
    fused = volume.render(scene, rays, max_steps=100, seed=2)
    samples = volume.march(rays, occupancy, max_samples=renderer, max_steps=100, seed=2)
    staged = volume.composite(
        samples, *(volume.sample(x, samples.positions) for x in (scene.density, scene.features))
    )
    wrt, results = [scene.density, scene.features, rays.origins, rays.directions], []
    for images in (fused, staged):
        upstream = {
            images.color: noise(1, 200, 6),
            images.alpha: noise(2, 200),
            images.depth: noise(3, 200),
        }
        found = renderer.gradients(upstream, wrt, outputs=list(upstream))
        results.append([*(found.outputs[x] for x in upstream), *(found[x] for x in wrt)])
    for ours, theirs in zip(*results, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=3e-5 * np.abs(theirs).max())


@pytest.mark.parametrize("projection", ["perspective", "orthographic"])
def test_gradients_match_finite_differences(renderer, projection):
    """The camera is inside the cube, so the samples keep their distances when it moves."""
    camera, scene = views(2, 9, 11, projection, near=0, far=None), fog(5, 2)
    camera.pose[:, 2, 3] = 0.3
    camera.intrinsics[:2] *= 1 if projection == "perspective" else 4

    def build(pose=camera.pose, intrinsics=camera.intrinsics, **fields):
        moved = camera.replace(pose=pose, intrinsics=intrinsics)
        return list(vars(volume.render(scene.replace(**fields), moved, max_steps=200)).values())

    check_gradients(renderer, build, {"features": scene.features})
    # A ray has a kink wherever one of its many samples enters another cell.
    check_gradients(
        renderer, build, {"pose": camera.pose}, step=2**-10, tolerance=3e-3, max_left_out=0.1
    )
    check_gradients(
        renderer,
        lambda density: build(camera.pose, density=density),
        {"density": 3 + noise(1, 5, 5, 5)},
        step=0.01,
    )
    check_gradients(
        renderer,
        lambda **x: build(camera.pose, **x),
        {"intrinsics": camera.intrinsics},
        step=2**-7,
        tolerance=7e-3,
        max_left_out=0.25,
    )


def test_a_network_of_the_callers_own_can_refine_a_pose(renderer):
    def picture(pose):
        rays = volume.rays(views(1, 12, 12).replace(pose=pose))
        samples = volume.march(rays, max_samples=12_000, max_steps=96)
        (positions,) = bitraster.torch.evaluate(renderer, samples.positions)
        densities = 8 * torch.exp(-8 * positions.square().sum(1))
        return bitraster.torch.evaluate(
            renderer, volume.composite(samples, densities, positions).color
        )[0]

    true = torch.tensor(views(1).pose)
    target, shift = picture(true), torch.tensor([0.15, -0.1, 0], requires_grad=True)
    optimizer = torch.optim.Adam([shift], 0.02, betas=(0.5, 0.9))
    for _ in range(25):
        optimizer.zero_grad()
        (
            picture(true + torch.nn.functional.pad(shift[:, None], (3, 0))) - target
        ).square().sum().backward()
        optimizer.step()
    assert shift[:2].abs().max() < 0.03


def test_a_fit_updates_its_grid_and_resumes_with_it(renderer):
    scene, grid = fog(6), np.full((1, 4, 4, 4), 9.0)
    update = volume.update_occupancy(
        grid, volume.sample(scene.density, volume.occupancy_points(grid)), 0.5
    )
    alpha = volume.render(
        scene.replace(occupancy=volume.occupancy(grid, 1)), views(1, 8, 8), max_steps=30, seed=1
    ).alpha
    problem = br.Problem(
        {"l2": br.losses.l2(alpha, np.zeros((1, 8, 8)))},
        [br.Adam(scene.density, 0.1)],
        updates=[br.Update(grid, update, every=3)],
    )
    with renderer.optimize(problem, steps=3) as fit:
        list(fit)
        assert fit.preview(grid)[grid].min() == 4.5
        fit.steps = 8
        list(fit)
        checkpoint, fit.steps = fit.checkpoint(), 20
        rest = [step.fingerprint for step in fit]
        assert fit.preview(grid)[grid].min() < 1
    with renderer.optimize(problem, steps=20, resume=checkpoint) as resumed:
        assert [step.fingerprint for step in resumed] == rest
    with pytest.raises(br.InvalidArgumentError, match="must hold floats in the shape"):
        renderer.optimize(dataclasses.replace(problem, updates=[br.Update(grid, alpha)]))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"offsets": [0, 3, 5]}, r"offsets.*element \[1\] is not the sum"),
        ({"offsets": [1, 3, 6]}, r"offsets.*element \[0\]"),
        ({"counts": [2, 3, 4]}, r"counts.*element \[2\] runs past"),
        ({"counts": [2, -3, 1]}, r"counts.*element \[1\] is -3"),
        ({"steps": [1, 1, 1, -1, 1, 1]}, r"steps.*element \[3\] is negative"),
    ],
)
def test_inconsistent_samples_are_named(renderer, change, message):
    samples = dataclasses.replace(packed(np.array([2, 3, 1]), np.ones(6)), **change)
    with pytest.raises(br.InvalidArgumentError, match=message):
        renderer.evaluate(volume.composite(samples, np.ones(6)).alpha)


def test_bad_rays_and_grids_are_named(renderer):
    rays = some_rays(1, 4)
    stretched = br.Rays(rays.origins, rays.directions * [[1], [1], [2], [1]])
    for value, message in [
        (volume.march(stretched, max_samples=9).needed, r"element \[2, 0\] begins a direction"),
        (
            volume.march(rays, max_samples=9, jitter=[0, 2, 0, 0]).needed,
            r"element \[1\] is outside",
        ),
        (volume.march(rays, np.zeros((1, 3)), max_samples=9).needed, "power of two"),
        (volume.occupancy(np.zeros((1, 6, 6, 6)), 0), "power of two"),
        (volume.sample(np.zeros((1, 2, 2)), [0, 0, 0]), "2 to 65536 voxels"),
    ]:
        with pytest.raises(br.InvalidArgumentError, match=message):
            renderer.evaluate(value)


def test_example_fits_a_small_radiance_field(tmp_path):
    output = run_example(
        "fit_volume.py", "--size=32", "--voxels=24", "--steps=150", folder=tmp_path
    )
    assert float(output.split()[-1]) >= 28


@pytest.mark.usefixtures("gpu")
def test_example_fits_a_radiance_field(tmp_path):
    assert float(run_example("fit_volume.py", folder=tmp_path).split()[-1]) >= 28
