"""Fits whose tensors change size, and the rows of mini-batches."""

import struct
from pathlib import Path

import numpy as np
import pytest

import bitraster as br
import bitraster.array as xp
from tests.e2e.helpers import assert_pinned, noise, serving

VERSION_2 = Path(__file__).with_name("version_2.checkpoint")


def format_of(checkpoint):
    return struct.unpack_from("<I", checkpoint, 8)[0]


def adam_in_float64(x, target, state, steps, first):
    for step in range(first, first + steps):
        gradient = 2 * (x - target)
        state = [0.9 * state[0] + 0.1 * gradient, 0.999 * state[1] + 0.001 * gradient**2]
        mean, square = state[0] / (1 - 0.9**step), state[1] / (1 - 0.999**step)
        x = x - 0.1 * mean / (np.sqrt(square) + 1e-8)
    return x, state


@pytest.mark.parametrize("change", ["sources", "both", "values", "same shape"])
def test_moments_follow_the_rows(renderer, change):
    x, target = noise(1, 2, 4, 3), noise(2, 2, 4, 3)
    sources = np.array([[3, -1], [0, 1], [-1, -1], [3, 3], [2, 0]])
    weights = (sources[..., None] == np.arange(4)).sum(1) / (sources >= 0).sum(1).clip(1)[:, None]
    rows = 4 if change == "same shape" else 5
    values = None if change == "sources" else noise(3, 2, rows, 3)
    mapping = {"sources": sources, "axis": -2} if change in ("sources", "both") else {}
    new_target = noise(4, 2, rows, 3)

    problem = br.Problem({"loss": xp.sum(xp.subtract(x, target) ** 2)}, [br.Adam(x, 0.1)])
    with renderer.optimize(problem, steps=9) as fit:
        for step in fit:
            if step.number == 5:
                fit.resize(br.Resize(x, values, **mapping), br.Resize(target, new_target))
        ours = fit.parameters()[x]

    exact, state = adam_in_float64(x.astype(float), target, [0, 0], 5, first=1)
    state = [weights @ m if mapping else (m if rows == 4 else 0) for m in state]
    exact, _ = adam_in_float64(
        weights @ exact if values is None else values, new_target, state, 4, 6
    )
    np.testing.assert_allclose(ours, exact, atol=1e-5)


def test_a_texture_grows_along_two_axes(renderer):
    texels, twice = noise(1, 2, 3, 1), [np.arange(2 * n) // 2 for n in (2, 3)]
    problem = br.Problem({"loss": br.losses.total_variation(texels)}, [br.Sgd(texels, 0.1)])
    with renderer.optimize(problem) as fit:
        fit.resize(*(br.Resize(texels, sources=x, axis=axis) for axis, x in enumerate(twice)))
        assert (fit.parameters()[texels] == texels.repeat(2, 0).repeat(2, 1)).all()


def mesh_problem():
    mesh = br.shapes.blob(0)
    mesh = mesh.replace(attributes=np.full((12, 3), 0.5))
    azimuth = np.arange(4) * 90.0
    camera = br.Camera.orbit(azimuth=azimuth, distance=3, height=12, width=12)
    targets = noise(1, 4, 12, 12, 3) / 4 + np.float32(0.5)
    problem = br.Problem(
        {"color": br.losses.l2(br.ops.render_mesh(mesh, camera).color, targets)},
        [br.LargeSteps(mesh.vertices, 0.02, faces=mesh.faces), br.Adam(mesh.attributes, 0.05)],
        batch=br.MiniBatch([azimuth, targets], 2),
    )
    return mesh, problem


def run_subdividing(renderer, steps, resume=False):
    mesh, problem = mesh_problem()
    with renderer.optimize(problem, steps=steps, resume=resume) as fit:
        for step in fit:
            if step.number in (3, 6):
                fit.subdivide(mesh)
        return step.fingerprint, fit.checkpoint(), fit.preview(mesh.faces)[mesh.faces]


def test_a_subdivided_fit_resumes_anywhere_from_either_format(renderer, cpu):
    fingerprint, last, faces = run_subdividing(renderer, 9)
    assert faces.shape == (320, 3)
    assert_pinned(renderer, "subdivided fit", fingerprint)
    checkpoints = [run_subdividing(renderer, steps)[1] for steps in (2, 3, 4, 7)]
    assert [*map(format_of, checkpoints)] == [1, 2, 2, 2]
    assert checkpoints[2] == VERSION_2.read_bytes()
    for checkpoint in checkpoints:
        assert run_subdividing(cpu, 9, resume=checkpoint)[:2] == (fingerprint, last)


def test_a_resize_is_replayed_after_a_broken_connection(renderer):
    mesh, problem = mesh_problem()
    with renderer.optimize(problem, steps=9) as fit:
        for step in fit:
            if step.number in (3, 6):
                fit.subdivide(mesh)
            if step.number in (4, 6):
                fit.close()  # The next command starts the fit again, from the changes so far.
    assert step.fingerprint == run_subdividing(renderer, 9)[0]


def meshes_of_each_layout():
    cube = br.shapes.cube()
    yield cube.replace(attributes=br.Attribute(noise(1, 12, 3), "face"))
    yield cube.replace(attributes=br.Attribute(noise(1, 2, 12, 3, 3), "corner"))
    yield br.Mesh(xp.asarray(cube.vertices) * 0.9 + noise(2, 8, 3) / 9, cube.faces, noise(1, 8, 3))
    uv = br.Attribute(noise(1, 36, 2), indices=np.arange(36).reshape(12, 3))
    textures = [br.Texture(noise(i, 4, 4, 3), filter="bilinear") for i in range(2)]
    yield cube.replace(uv=uv, textures=textures, face_materials=np.arange(12) % 2)


@pytest.mark.parametrize("mesh", [*meshes_of_each_layout()])
def test_subdividing_keeps_the_picture(renderer, mesh):
    camera = br.Camera.orbit(distance=6, azimuth=[25, 140], height=24, width=24)
    color = br.ops.render_mesh(mesh, camera, silhouette="none").color
    offset = np.zeros(3)
    problem = br.Problem({"loss": xp.mean(color + offset)}, [br.Sgd(offset, 0)])
    with renderer.optimize(problem) as fit:
        before = fit.preview(color)[color]
        for _ in range(2):
            fit.subdivide(mesh)
        assert fit.preview(mesh.faces)[mesh.faces].shape == (192, 3)
        # A pixel's centre may change sides of an edge, as vertices are snapped.
        assert (np.abs(fit.preview(color)[color] - before).max(-1) > 0.01).sum() <= 2


def test_a_subdivided_skin_keeps_its_vertices_and_follows_both_ends_of_each_edge(renderer):
    arm, angles = br.shapes.arm(3, subdivisions=1), noise(1, 3, 3) / 8
    posed = br.skinning.pose(arm, br.rotations.from_axis_angle(angles), None, [0.2, 0.1]).mesh
    alpha = br.ops.render_mesh(posed, br.Camera.orbit(arm, height=8, width=8)).alpha
    with renderer.optimize(br.Problem({"loss": xp.mean(alpha)}, [br.Sgd(angles, 0)])) as fit:
        before = fit.preview(posed.vertices)[posed.vertices]
        with pytest.raises(br.InvalidArgumentError, match="pass the mesh that it draws"):
            fit.subdivide(arm.replace(vertices=arm.vertices.copy()))
        fit.subdivide(posed)
        after = fit.preview(posed.vertices, posed.faces)
        fit.subdivide(posed)
        assert fit.preview(posed.vertices)[posed.vertices].shape == (642, 3)
    middles, faces = br.shapes.subdivide(before, arm.faces)
    np.testing.assert_array_equal(after[posed.faces], faces)
    np.testing.assert_allclose(after[posed.vertices][: len(before)], before, atol=1e-6)
    np.testing.assert_allclose(after[posed.vertices], middles, atol=0.03)  # Its edges bend.


def test_a_mask_is_not_taken_for_sources():
    keep = np.array([False, True, True])
    for sources in (keep, keep.tolist(), np.nonzero(keep)):
        with pytest.raises(br.InvalidArgumentError, match="flatnonzero"):
            br.Resize(np.zeros(3), sources=sources)


def test_a_refused_resize_changes_nothing(renderer):
    mesh, problem = mesh_problem()
    vertices, faces = mesh.vertices, mesh.faces
    mistakes = {
        r"with the new sizes: .*\[11, 3\]": [br.Resize(vertices, np.zeros((11, 3)))],
        "with the new sizes: .*faces": [br.Resize(faces, faces + 1)],
        r"outside \[-1, 12\)": [br.Resize(vertices, sources=[12])],
        "has no axis 2": [br.Resize(vertices, sources=[0], axis=2)],
        "K at most 64": [br.Resize(vertices, sources=np.zeros((1, 65)))],
        "expected float32 with 2 axes": [br.Resize(vertices, np.zeros(3))],
        r"its sources give \[1, 3\]": [br.Resize(vertices, np.zeros((2, 3)), sources=[0])],
        "is not a float input": [br.Resize(faces, sources=[0])],
        "needs values or sources": [br.Resize(vertices)],
        "very object": [br.Resize(vertices.copy(), vertices)],
    }
    with renderer.optimize(problem, steps=2) as fit:
        for message, changes in mistakes.items():
            with pytest.raises(br.InvalidArgumentError, match=message):
                fit.resize(*changes)
        list(fit)
        assert fit.checkpoint() == run_subdividing(renderer, 2)[1]


def test_a_resize_that_does_not_fit_in_memory_leaves_the_fit():
    x = np.ones((1, 4096))
    problem = br.Problem({"loss": xp.mean(x)}, [br.Adam(x, 0.1)])
    with serving("--memory_limit_mb=64") as (_, client), client.optimize(problem, steps=1) as fit:
        with pytest.raises(br.LimitError, match="needs 67108864 more bytes"):
            fit.resize(br.Resize(x, sources=np.zeros(4096)))
        assert [step.loss for step in fit] == [1]


def test_steps_name_their_rows_and_previews_give_the_matching_targets(renderer):
    x, scale = np.arange(1.0, 8)[:, None], np.zeros(1)
    targets, labels = 3 * x, np.arange(7)
    predicted = xp.multiply(x, scale).reshape(7)
    batch = br.MiniBatch([x, targets, labels], 3, seed=5)
    problem = br.Problem({}, [br.Sgd(scale, 0.01)], batch=batch, previews=[predicted])
    drawn = []
    with renderer.optimize(problem) as fit:
        for _ in range(30):
            seen = fit.preview(predicted, targets, labels, batched=True)
            step = fit.step_with({predicted: seen[predicted] - seen[targets][:, 0]})
            assert step.rows == tuple(seen[labels])
            assert (seen[targets] == targets[[*step.rows]]).all()
            drawn += step.rows
        assert fit.preview(targets)[targets].shape == (7, 1)
        assert fit.parameters()[scale] == pytest.approx(3, abs=1e-3)
    assert len({*drawn[:6]}) == 6


def test_a_copy_in_a_mini_batch_is_still_refused(renderer):
    x, targets = noise(1, 4, 2), noise(2, 4, 2)
    for listed in ([x, targets.copy()], [noise(3, 4)]):
        batch = br.MiniBatch(listed, 2)
        problem = br.Problem({"l2": br.losses.l2(x, targets)}, [br.Sgd(x, 1)], batch=batch)
        with pytest.raises(br.InvalidArgumentError, match="the very object"):
            renderer.optimize(problem)
