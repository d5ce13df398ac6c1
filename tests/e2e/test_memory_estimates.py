"""The memory that a job is estimated to need bounds the peak that it is measured to use.

A reply reports the peak. The estimate is read from the refusal of a job that does not fit.
"""

import contextlib
import math
import re
from dataclasses import dataclass

import grpc
import numpy as np
import pytest

import bitraster as br
from bitraster.server_process import LocalServer
from tests.e2e import raw
from tests.e2e.helpers import noise
from tests.e2e.operator_cases import CASES
from tests.e2e.scenes import ball, cloud, splats, views

KIB, MIB = 1 << 10, 1 << 20
LIMIT_MB = 1500
MAX_VIEWS = 65535
# An operator without inputs or scratch, whose output alone is over that limit.
BALLAST = {"occupancy_points": {"cells": 512, "points": "ballast"}}
BALLAST_SIZE = 512**3 * 3 * 4


@dataclass(frozen=True)
class Device:
    id: str
    allowance: int
    """Bytes that an estimate may leave out, because they do not grow with the job."""
    rows: int
    """The pixels, faces or other items of a job. Four bytes for each exceed the allowance."""

    def flags(self, limit_mb=LIMIT_MB, threads=1):
        # With one thread, a sum keeps one copy of its totals. The other copies have their own test.
        return [f"--memory_limit_mb={limit_mb}", f"--threads={threads}"]

    @contextlib.contextmanager
    def channel(self, **options):
        server = LocalServer(self.id, self.flags(**options))
        try:
            with raw.open_channel(server) as opened:
                yield opened
        finally:
            server.stop()

    def renderer(self, **options):
        return br.local(self.id, flags=self.flags(**options))


CPU = Device("cpu", allowance=2 * KIB, rows=1 << 13)
# On a GPU, a sum with few destinations spreads them over copies of up to 512 KiB in all.
GPU = Device("cuda", allowance=576 * KIB, rows=1 << 18)


@pytest.fixture(scope="module", params=[CPU, GPU], ids=lambda device: device.id)
def device(request):
    if request.param is GPU:
        request.getfixturevalue("gpu")
    return request.param


@pytest.fixture(scope="module")
def channel(device):
    with device.channel() as opened:
        yield opened


def input_size(request):
    return sum(len(tensor.data) for tensor in request.graph.tensors)


def peak(channel, request):
    """In bytes, without the inputs."""
    return raw.compute(channel, request).report.peak_memory_bytes - input_size(request)


def refused_size(channel, request):
    error = raw.failure(raw.compute, channel, request)
    assert error.code() == grpc.StatusCode.RESOURCE_EXHAUSTED, error.details()
    return int(re.search(r"the job needs (\d+) more bytes", error.details())[1])


def estimate(channel, request):
    """In bytes, without the inputs. The ballast is held from first to last, so it adds its size."""
    heavy = type(request)(
        graph={"operators": [BALLAST]}, outputs=[{"name": "ballast", "fingerprint_only": True}]
    )
    heavy.MergeFrom(request)
    return refused_size(channel, heavy) - BALLAST_SIZE


def large_sizes(case, rows):
    """Sizes at which each kind of item in turn dominates, so no other term hides a missing one."""
    letters = case.letters() - set("CKR")
    shapes = [item.shapes()[0] for item in case.inputs.values()]
    shapes += ["BHW", *letters - {"G"}, "GGG"]  # Outputs: images, lists and occupancy grids.
    usual = case.call(B=3).sizes
    for group in ("HW", "XYZ", *sorted(letters - set("HWXYZ"))):
        sizes = {letter: usual[letter] for letter in letters}
        if letters.isdisjoint(group):
            continue
        while max(math.prod(sizes.get(axis, 1) for axis in shape) for shape in shapes) < rows:
            if group == "B" and 2 * sizes["B"] > MAX_VIEWS:
                break
            sizes |= {letter: 2 * sizes[letter] for letter in letters.intersection(group)}
        yield dict(sorted(sizes.items()))


def all_and_each(names):
    return [names, *([name] for name in names)] if len(names) > 1 else [names] * len(names)


def requests(call):
    """Forward and backward. An output that is not wanted may still be written, as scratch."""
    for names in all_and_each(call.case.outputs):
        yield f"forward to {names}", call.request_for(outputs=names, fingerprint_only=True)
    for names in all_and_each(call.case.differentiable.split()):
        yield f"backward from {names}", call.request_for(upstream=names, fingerprint_only=True)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_an_operators_estimate_bounds_its_peak(device, channel, case):
    too_low = []
    for sizes in list(large_sizes(case, device.rows)) or [{}]:
        for goal, request in requests(case.without_lists().call(**sizes)):
            used, estimated = peak(channel, request), estimate(channel, request)
            if used > estimated + device.allowance:
                too_low.append(f"{goal} at {sizes}: used {used} bytes, estimated {estimated}")
    if too_low:
        pytest.fail("\n".join(too_low), pytrace=False)


def large_gather():
    """Its gradient is one sum with 196,608 destinations."""
    call = next(case for case in CASES if case.kind == "gather").call(V=1 << 16)
    return call.request_for(upstream=["output"], fingerprint_only=True)


def test_the_ballast_does_not_change_the_estimate(device, channel):
    with device.channel(limit_mb=2) as small:
        assert refused_size(small, large_gather()) == estimate(channel, large_gather())


def test_a_job_that_is_estimated_to_fit_does_so_on_many_threads():
    """On the CPU, a sum may keep a copy of its totals for each thread."""
    request = large_gather()
    with CPU.channel(threads=2) as roomy:
        expected = raw.compute(roomy, request).fingerprint
        needed = input_size(request) + estimate(roomy, request) + CPU.allowance
    with CPU.channel(threads=2, limit_mb=math.ceil(needed / MIB)) as tight:
        assert raw.compute(tight, request).fingerprint == expected


def crumpled_surface():
    field = ball(20)
    field = field.replace(sdf=noise(1, *field.sdf.shape))
    return br.tets.surface(field, max_vertices=40_000, max_faces=80_000).vertices


LISTS = {
    "render_spheres": lambda: (
        br.spheres.render(cloud(30_000, radius=0.9), views(1, 400, 400), cutoff=1).alpha
    ),
    "render_gaussians": lambda: (
        br.gaussians.render(splats(9000, size=0.3), views(1, 300, 300)).alpha
    ),
    "render_tets": lambda: br.tets.render(ball(12), views(1, 150, 150)).alpha,
    "march_tets": crumpled_surface,
}


@pytest.mark.parametrize("kind", sorted({case.kind for case in CASES if case.empty_lists}))
def test_lists_that_depend_on_the_data_stay_within_the_limit(device, kind):
    """They are counted as the job runs. If they do not fit, it is refused and leaks nothing."""
    value = LISTS[kind]()
    with device.renderer() as roomy:
        expected = roomy.evaluate(value)
    needed_mb = math.ceil(expected.report.peak_memory_bytes / MIB)
    with device.renderer(limit_mb=needed_mb) as enough:
        assert enough.evaluate(value).fingerprint == expected.fingerprint
    with device.renderer(limit_mb=needed_mb - 1) as tight:
        in_use = set()  # The cache keeps the indices, so this is not zero.
        for _ in range(2):
            with pytest.raises(br.LimitError, match=r"the job needs \d+ more bytes") as caught:
                tight.evaluate(value)
            assert not caught.value.busy
            in_use.add(tight.info().devices[0].memory_in_use_bytes)
        assert len(in_use) == 1


def image_fit(count=1):
    mesh = br.shapes.blob(2)
    color = br.ops.render_mesh(
        mesh, br.Camera.orbit(mesh, views=count, height=360, width=360)
    ).color
    parameters = [br.Adam(mesh.vertices, 1e-3), br.Adam(mesh.attributes, 1e-2)]
    return br.Problem({"l2": br.losses.l2(color, noise(1, count, 360, 360, 3))}, parameters)


def array_fit(optimizer):
    x = noise(1, 1, 1 << 19)
    return br.Problem({"l2": br.losses.l2(x, noise(2, *x.shape))}, [optimizer(x, 0.1)])


def large_steps_fit():
    """Few faces and many channels, so that the solver's vectors outweigh the mesh."""
    mesh = br.shapes.sphere(3)
    x = noise(1, len(mesh.vertices), 192)
    optimizer = br.LargeSteps(x, 0.01, faces=mesh.faces, smoothing=1)
    return br.Problem({"l2": br.losses.l2(x, noise(2, *x.shape))}, [optimizer])


def mini_batch_fit():
    x, values, targets = noise(1, 4), noise(2, 4, 1 << 16, 3), noise(3, 4, 1 << 16, 3)
    batch = br.losses.l2(br.ops.normalize(values), targets)
    losses = {"x": br.losses.l2(x, noise(4, 4)), "batch": batch}
    return br.Problem(losses, [br.Sgd(x, 0.1)], batch=br.MiniBatch([values, targets], 3))


def updating_fit():
    """The update takes more than the rest, and most steps do not compute it."""
    x, mesh = noise(1, 4), br.shapes.blob(1)
    kept = np.zeros((1, 512, 512), np.float32)
    alpha = br.ops.render_mesh(mesh, br.Camera.orbit(mesh, height=512, width=512)).alpha
    losses = {"x": br.losses.l2(x, noise(4, 4)), "kept": br.losses.l2(kept, kept)}
    return br.Problem(losses, [br.Sgd(x, 0.1)], updates=[br.Update(kept, alpha, 2)])


FITS = {
    "images": image_fit,
    "adam": lambda: array_fit(br.Adam),
    "sgd": lambda: array_fit(br.Sgd),
    "large_steps": large_steps_fit,
    "updates": updating_fit,
}


@pytest.mark.parametrize("name", FITS)
def test_a_fits_reservation_bounds_the_peak_of_its_steps(device, name):
    """Only a fit that joins another is refused on its estimate, so a tiny one goes first."""
    problem = FITS[name]()
    # A run of several steps also keeps the states in which it and its last turn began.
    with device.renderer() as roomy, roomy.optimize(problem, steps=24, patience=0) as fit:
        used = max(fit.report.peak_memory_bytes for _ in fit) - device.allowance
    x = noise(1, 4)
    tiny = br.Problem({"l2": br.losses.l2(x, x)}, [br.Sgd(x, 0.1)])
    with device.renderer(limit_mb=used // MIB) as tight, tight.optimize(tiny):
        try:
            tight.optimize(problem).close()
        except br.LimitError as error:
            refusal = str(error)
        else:
            pytest.fail(f"used {used} bytes, but was admitted under a limit of {used // MIB} MiB")
    assert "the fit needs" in refusal
    assert int(re.search(r"the fit needs (\d+)", refusal)[1]) >= used


@pytest.mark.parametrize("make", [lambda: image_fit(2), mini_batch_fit], ids=["images", "batches"])
def test_a_fit_that_can_be_cut_keeps_within_a_lower_reservation(device, make):
    """As above, but it is admitted, and must then take every step beside the other fit."""
    problem = make()
    with device.renderer() as roomy, roomy.optimize(problem, steps=24, patience=0) as fit:
        expected, peaks = zip(
            *((x.fingerprint, fit.report.peak_memory_bytes) for x in fit), strict=True
        )
    x = noise(1, 4)
    tiny = br.Problem({"l2": br.losses.l2(x, x)}, [br.Sgd(x, 0.1)])
    with (
        device.renderer(limit_mb=(max(peaks) - device.allowance) // MIB) as tight,
        tight.optimize(tiny),
        tight.optimize(problem, steps=24, patience=0) as fit,
    ):
        assert tuple(step.fingerprint for step in fit) == expected
