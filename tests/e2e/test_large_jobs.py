"""Jobs that do not fit in the device's memory, or within one operator's limits."""

import concurrent.futures

import numpy as np
import pytest

import bitraster as br
import bitraster.array as xp
from tests.e2e.helpers import metric, noise, serving, wait_until
from tests.e2e.piece_scenes import cameras, mesh_fit, textured
from tests.e2e.scenes import splats

LIMIT = 16 << 20


@pytest.fixture(scope="module")
def small():
    with serving(f"--memory_limit_mb={LIMIT >> 20}") as started:
        yield started


def test_images_and_upstream_gradients_larger_than_the_device(renderer, small):
    mesh, (camera, _) = textured(), cameras(60, 160, 160)
    upstream = noise(1, 60, 160, 160, 3)
    assert upstream.nbytes > LIMIT
    for run in (
        lambda x: x.render(mesh, camera),
        lambda x: x.backward(mesh, camera, color=upstream),
    ):
        found = run(small[1])
        assert found.fingerprint == run(renderer).fingerprint
        assert found.report.pieces > 2
        assert found.report.peak_memory_bytes <= LIMIT


def test_the_gradient_of_an_input_that_is_larger_than_the_device(renderer, small):
    images = noise(1, 50, 200, 200, 3)
    loss = br.losses.total_variation(images).total
    found, expected = (x.gradients({loss: None}, [images]) for x in (small[1], renderer))
    assert np.array_equal(found[images], expected[images])
    assert found.fingerprint == expected.fingerprint


def test_lists_that_no_estimate_foresees_make_more_pieces(renderer, small):
    scene, (camera, _) = splats(1500, size=1), cameras(12, 96, 96)
    found, expected = (
        x.backward(scene, camera, alpha=noise(1, 12, 96, 96)) for x in (small[1], renderer)
    )
    assert expected.report.peak_memory_bytes > LIMIT
    assert (found.fingerprint, found.report.pieces > 1) == (expected.fingerprint, True)


def test_a_job_beyond_one_operators_limit_on_pixels_is_cut(renderer):
    """Anisotropic filtering has the lowest such limit, of 2^24."""
    mesh = textured()
    mesh = mesh.replace(
        textures=[br.Texture(br.Texture.of(mesh.textures[0]).texels, "anisotropic")]
    )
    camera = br.Camera.orbit(distance=40, views=17, height=1024, width=1024)
    means = br.ops.render_mesh(mesh, camera, silhouette="none").color.mean(axis=(1, 2, 3))
    found = renderer.evaluate(means)
    assert found.report.pieces == 2
    last = br.ops.render_mesh(mesh, camera[16], silhouette="none").color.mean()
    assert found[means][16] == renderer.evaluate(last)[last] > 0


@pytest.mark.parametrize("views", [1, 3])
def test_a_view_that_does_not_fit_is_named_as_the_cause(small, views):
    with pytest.raises(br.LimitError, match="one view alone does not fit") as caught:
        small[1].render(textured(), cameras(views, 1000, 1000)[0])
    assert not caught.value.busy


def test_an_operator_that_mixes_views_is_named_as_the_cause(small):
    color = br.ops.render_mesh(textured(), cameras(80, 160, 160)[0]).color
    with pytest.raises(br.LimitError, match=r"operators\[\d+\] \(slice\) mixes views"):
        small[1].evaluate(xp.mean(color[1:] - color[:-1]))
    assert small[1].evaluate(xp.mean(color)).report.pieces > 1


def test_scenes_with_different_numbers_of_views_are_named_as_the_cause(small):
    items = [(textured(), cameras(count, 160, 160)[0]) for count in (50, 40)]
    with pytest.raises(br.LimitError, match="has 40 views and another has 50"):
        small[1].render_batch(items)


@pytest.mark.parametrize(("batch_size", "keep_bytes"), [(4, False), (60, True), (None, False)])
def test_targets_stay_on_the_host_and_checkpoints_move_either_way(
    renderer, small, batch_size, keep_bytes
):
    server, client = small
    problem = mesh_fit(renderer, 90, batch_size, 128)
    if keep_bytes:
        batch = br.MiniBatch(problem.batch.tensors, batch_size, keep_bytes=True)
        problem = br.Problem(
            problem.losses, problem.parameters, batch=batch, previews=problem.previews
        )
    (target,) = (x for x in problem.compile()[0].inputs() if np.ndim(x) == 4)
    assert 4 * target.size > LIMIT

    def run(client, steps, resume=False):
        with client.optimize(problem, steps=steps, resume=resume) as fit:
            list(fit)
            report = fit.report
            seen = [
                fit.preview(target, *problem.previews, batched=x).fingerprint for x in (True, False)
            ]
            return fit.checkpoint(), seen, report

    first, expected = run(renderer, 1)[0], run(renderer, 2)[:2]
    *found, report = run(client, 2, first)
    assert tuple(found) == expected
    assert (report.pieces > 1) == (batch_size != 4)
    assert run(client, 1)[0] == first
    assert wait_until(lambda: metric(server, "bitraster_host_memory_bytes") == 0)


def test_a_fit_is_cut_when_it_grows_too_large(renderer, small):
    scene, (camera, _) = splats(1500, size=0.02), cameras(12, 96, 96)
    alpha = br.gaussians.render(scene, camera).alpha
    problem = br.Problem({"cover": -xp.mean(alpha)}, [br.Adam(scene.scales, 0.1, min=0)])
    with renderer.optimize(problem, steps=8) as whole, small[1].optimize(problem, steps=8) as fit:
        pieces = [
            (fit.report.pieces, a.fingerprint == b.fingerprint)
            for a, b in zip(fit, whole, strict=True)
        ]
    assert pieces[0] == (1, True)
    assert pieces[-1][0] > 1
    assert all(is_same for _, is_same in pieces)


def test_only_a_large_job_takes_several_devices_by_itself(renderer):
    device, mesh = renderer.info().devices[0].id, textured()
    with br.local(f"{device},{device}", flags=["--memory_limit_mb=4000"]) as client:
        assert client.render(mesh, cameras(8)[0]).report.devices == 1
        camera = br.Camera.orbit(distance=30, views=32, height=1024, width=1024)
        mean = br.ops.render_mesh(mesh, camera).color.mean()
        shared, alone = client.evaluate(mean), client.with_options(devices=1).evaluate(mean)
    assert (shared.report.devices, alone.report.devices) == (2, 1)
    assert shared.fingerprint == alone.fingerprint


def test_jobs_that_all_want_every_device_do_not_wait_for_each_other(renderer):
    device, mesh, (camera, _) = renderer.info().devices[0].id, textured(), cameras(6)
    upstream = noise(1, 6, 26, 35, 3)
    expected = renderer.backward(mesh, camera, color=upstream).fingerprint
    with (
        br.local(
            f"{device},{device},{device}", flags=["--memory_limit_mb=64", "--threads=1"]
        ) as client,
        concurrent.futures.ThreadPoolExecutor(6) as threads,
    ):
        shared = client.with_options(devices=3)
        calls = threads.map(lambda _: shared.backward(mesh, camera, color=upstream), range(120))
        assert {found.fingerprint for found in calls} == {expected}
