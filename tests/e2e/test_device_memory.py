"""Cached tensors are evicted to make room, and a fit keeps the memory that it reserved."""

import contextlib
import threading

import numpy as np
import pytest

import bitraster as br
from bitraster.v1 import service_pb2
from tests.e2e import raw
from tests.e2e.helpers import metric, noise, serving, wait_until
from tests.e2e.scenes import ball, cloud, views

MIB = 1 << 20
MESH = br.shapes.blob(2)


def fill_cache(client, mebibytes):
    residents = [br.Resident(np.full((1, MIB // 4), i, np.float32)) for i in range(mebibytes)]
    for resident in residents:
        client.evaluate(br.losses.l2(resident, resident).total)
    assert client.info().devices[0].memory_in_use_bytes >= mebibytes * MIB
    return residents


@pytest.mark.parametrize(
    ("scene", "side", "options"),
    [(ball(12), 200, {}), (cloud(30_000, radius=0.9), 400, {"cutoff": 1})],
    ids=["tets", "spheres"],
)
def test_lists_that_are_counted_as_a_job_runs_push_out_the_cache(scene, side, options):
    def render(client):
        return client.render(scene, views(1, side, side), outputs=["alpha"], **options)

    with serving() as (_, client):
        expected = render(client)
    peak = expected.report.peak_memory_bytes // MIB
    with serving(f"--memory_limit_mb={peak + 2}", f"--cache_mb={peak}") as (_, client):
        fill_cache(client, 4)
        assert render(client).fingerprint == expected.fingerprint


def test_a_preview_pushes_out_the_cache():
    alpha = br.ops.render_mesh(MESH, br.Camera.orbit(MESH, height=1024, width=1024)).alpha
    problem = br.Problem(
        {"smooth": br.losses.laplacian(MESH)}, [br.Adam(MESH.vertices, 0.01)], previews=[alpha]
    )
    with (
        serving("--memory_limit_mb=48", "--cache_mb=44") as (_, client),
        client.optimize(problem) as fit,
    ):
        expected = fit.preview(alpha).fingerprint
        fill_cache(client, 40)
        assert fit.preview(alpha).fingerprint == expected


def image_fit(side):
    """A fit with small tensors, whose steps need much scratch memory."""
    alpha = br.ops.render_mesh(MESH, br.Camera.orbit(MESH, height=side, width=side)).alpha
    return br.Problem({"area": br.losses.total_variation(alpha)}, [br.Adam(MESH.vertices, 1e-3)])


def target_fit(mebibytes, target=None):
    """A fit with a large target, whose steps need little scratch memory."""
    x = np.zeros(4, np.float32)
    target = np.zeros((1, mebibytes * MIB // 4), np.float32) if target is None else target
    terms = {"x": br.losses.l2(x, noise(1, 4)), "large": br.losses.l2(target, target)}
    return br.Problem(terms, [br.Sgd(x, 0.1)])


def test_a_new_fit_is_refused_rather_than_take_a_running_fits_memory(renderer):
    with renderer.optimize(image_fit(1024), steps=4) as alone:
        expected = [step.fingerprint for step in alone]
    with serving("--memory_limit_mb=64") as (server, client):
        with client.optimize(image_fit(1024), steps=2, patience=0) as running:
            found = [step.fingerprint for step in running]
            with pytest.raises(br.LimitError, match=r"busy: this fit and the 1 in progress need"):
                client.optimize(target_fit(40))
            with client.optimize(target_fit(2), steps=2) as small:
                assert len(list(small)) == 2
                running.steps = 4
                assert found + [step.fingerprint for step in running] == expected
        assert wait_until(lambda: metric(server, "bitraster_open_fits") == 0)
        with client.optimize(target_fit(40), steps=1) as later:
            assert len(list(later)) == 1


def test_a_call_is_told_whether_it_could_fit_later():
    def refusal(side):
        with pytest.raises(br.LimitError, match="the job needs") as caught:
            client.render(MESH, br.Camera.orbit(MESH, height=side, width=side), outputs=["alpha"])
        return caught.value.busy, "try later" in str(caught.value)

    with serving("--memory_limit_mb=64") as (_, client), client.optimize(target_fit(48)):
        assert refusal(1024) == (True, True)
        assert refusal(4096) == (False, False)


def test_fits_that_share_a_resident_tensor_reserve_it_once():
    target = br.Resident(np.zeros((1, 10 * MIB), np.float32))
    with (
        serving("--memory_limit_mb=64", "--cache_mb=48") as (_, client),
        contextlib.ExitStack() as stack,
    ):
        fits = [
            stack.enter_context(client.optimize(target_fit(0, target), steps=1)) for _ in range(4)
        ]
        assert len({step.fingerprint for fit in fits for step in fit}) == 1


def test_a_fit_waits_for_a_call_that_holds_cached_tensors():
    with (
        serving("--memory_limit_mb=64", "--cache_mb=44") as (server, client),
        raw.open_channel(server) as channel,
        client.optimize(image_fit(1024), steps=1, patience=0) as fit,
    ):
        list(fit)
        held = [x.packed("", False).describe(str(id(x)), False) for x in fill_cache(client, 40)]
        never_sent = {"name": "y", "dtype": "DATA_TYPE_FLOAT32"}
        request = {"graph": {"tensors": [*held, never_sent]}, "outputs": [{"name": "y"}]}
        opening = service_pb2.RenderStreamRequest(request=request)
        with raw.stream(channel, "RenderStream", opening) as (replies, _):
            next(replies)
            threading.Timer(1, replies.cancel).start()
            fit.steps = 2
            assert [step.number for step in fit] == [2]
