"""What is built on the array functions, against float64 references: SSIM, rotations, skinning,
colour and networks; and the examples that use them."""

import re

import numpy as np
import pytest
import torch
from torch.nn import functional

import bitraster as br
import bitraster.array as xp
from bitraster._io import color_spaces
from tests.e2e.finite_differences import check_gradients
from tests.e2e.helpers import noise, run_example
from tests.e2e.test_array_functions import compare_with_torch, value_of


def ssim_map(x, y, pad, data_range):
    taps = torch.exp(-(torch.arange(-5.0, 6, dtype=torch.float64) ** 2) / 4.5)
    window = (torch.outer(taps, taps) / taps.sum() ** 2).expand(x.shape[-1], 1, 11, 11)

    def blur(image):
        planes = image.permute(0, 3, 1, 2)
        return functional.conv2d(planes, window, padding=5 * pad, groups=len(window))

    mx, my = blur(x), blur(y)
    c1, c2 = (0.01 * data_range) ** 2, (0.03 * data_range) ** 2
    above = (2 * mx * my + c1) * (2 * (blur(x * y) - mx * my) + c2)
    return above / ((mx**2 + my**2 + c1) * (blur(x * x) + blur(y * y) - mx**2 - my**2 + c2))


@pytest.mark.parametrize(
    ("shape", "targets", "pad", "data_range"),
    [((2, 45, 77, 3), 2, False, 1), ((3, 11, 43, 1), 1, False, 255), ((1, 33, 4, 2), 1, True, 1)],
)
def test_ssim(renderer, shape, targets, pad, data_range):
    x = (noise(1, *shape) + 1) / 2 * np.float32(data_range)
    y = x[:targets] * np.float32(0.7) + (noise(2, targets, *shape[1:]) + 1) * np.float32(
        data_range / 8
    )
    mask = noise(3, 1, *shape[1:3]) + 1
    middles = torch.tensor(mask if pad else mask[:, 5:-5, 5:-5])[:, None]
    compare_with_torch(
        renderer,
        lambda x, y: br.losses.ssim(x, y, mask, pad=pad, data_range=data_range).per_item,
        lambda x, y: (middles * (1 - ssim_map(x, y, pad, data_range))).mean((1, 2, 3)),
        x,
        y,
        tolerance=1e-4,
    )
    assert value_of(renderer, br.losses.ssim(x, x, pad=pad).total) == 0


def exponential_map(vectors):
    cross = torch.linalg.cross(torch.eye(3).double()[None], vectors[:, None])
    return torch.linalg.matrix_exp(cross)


@pytest.mark.parametrize("size", [0, 1e-7, 1e-3, 1, 9])
def test_axis_angle_is_the_exponential_map(renderer, size):
    vectors = noise(1, 20, 3) * np.float32(size)
    compare_with_torch(renderer, br.rotations.from_axis_angle, exponential_map, vectors)


def test_6d_rotations_are_gram_schmidt(renderer):
    def reference(x):
        q, r = torch.linalg.qr(x.reshape(-1, 2, 3).mT)
        first, second = (q * r.diagonal(dim1=1, dim2=2).sign()[:, None]).unbind(-1)
        return torch.stack([first, second, torch.linalg.cross(first, second)], -2)

    compare_with_torch(renderer, br.rotations.from_6d, reference, noise(1, 20, 6))


def test_a_chain_of_joints_in_any_order(renderer):
    parents = [3, -1, 0, 5, 2, 1, -1, 4, 5]

    def reference(local):
        def world(j):
            return local[:, j] if parents[j] < 0 else world(parents[j]) @ local[:, j]

        return torch.stack([world(j) for j in range(9)], 1)

    compare_with_torch(
        renderer, lambda x: br.skinning.joint_chain(x, parents), reference, noise(1, 2, 9, 4, 4)
    )
    with pytest.raises(br.InvalidArgumentError, match="joint 1 has no root"):
        br.skinning.joint_chain(np.zeros((3, 4, 4)), [-1, 2, 1])


def test_posing_follows_the_formula_of_the_skin(renderer):
    mesh = br.shapes.arm(3, subdivisions=1)
    skin, morphs = mesh.asset.skin, mesh.asset.morph_targets
    np.testing.assert_allclose(
        value_of(renderer, br.skinning.pose(mesh).mesh.vertices), mesh.vertices, atol=1e-6
    )

    def ours(angles, moves, weights):
        posed = br.skinning.pose(mesh, br.rotations.from_axis_angle(angles), moves, weights)
        return xp.concat([posed.mesh.vertices, posed.joints], axis=1)

    def reference(angles, moves, weights):
        world, matrices = torch.eye(4).double(), []
        for j, rest in enumerate(torch.tensor(skin.local_transforms)):
            turn, move = (torch.eye(4).double().repeat(2, 1, 1) for _ in range(2))
            turn[:, :3, :3], move[:, :3, 3] = exponential_map(angles[:, j]), moves[:, j]
            matrices.append(world := world @ move @ rest @ turn)
        world = torch.stack(matrices, 1)
        offsets = torch.einsum("bt,tvc->bvc", weights, torch.tensor(morphs.offsets).double())
        points = functional.pad(torch.tensor(morphs.vertices) + offsets, (0, 1), value=1)
        own = (world @ torch.tensor(skin.inverse_bind_matrices))[:, skin.joints]
        moved = torch.einsum("vk,bvkij,bvj->bvi", torch.tensor(skin.weights).double(), own, points)
        return torch.cat([moved[..., :3], world[..., :3, 3]], 1)

    compare_with_torch(
        renderer, ours, reference, noise(1, 2, 3, 3), noise(2, 2, 3, 3), noise(3, 2, 2)
    )
    with pytest.raises(br.InvalidArgumentError, match=r"rotations has shape \[3, 3\]"):
        br.skinning.pose(mesh, np.zeros((3, 3)))
    moved = mesh.transformed(br.pose(scale=[2, 2, 2])), mesh.replace(vertices=mesh.vertices / 2)
    for skinless in (br.shapes.cube(), *moved):
        with pytest.raises(br.InvalidArgumentError, match=r"has no skin.*Pose it first"):
            br.skinning.pose(skinless)


def test_each_frame_of_a_mini_batch_has_its_own_pose(renderer):
    mesh, azimuth = br.shapes.arm(3, subdivisions=0), np.arange(6) * 60.0
    camera = br.Camera.orbit(mesh, azimuth=azimuth, height=64, width=64)

    def vertices(angles, weights):
        return br.skinning.pose(
            mesh, br.rotations.from_axis_angle(angles), None, weights
        ).mesh.vertices

    truth = vertices(noise(1, 6, 3, 3) / 4, noise(2, 6, 2) / 4)
    pixels = value_of(renderer, br.project(truth, camera).pixels)
    angles, weights = np.zeros((6, 3, 3)), np.zeros((6, 2))
    problem = br.Problem(
        {"landmarks": br.losses.landmarks(vertices(angles, weights), camera, pixels)},
        [br.Adam(angles, 0.01), br.Adam(weights, 0.01)],
        batch=br.MiniBatch([angles, weights, azimuth, pixels], 2),
    )
    with renderer.optimize(problem, steps=300) as fit:
        losses = [step.loss for step in fit]
    assert np.mean(losses[-3:]) < np.mean(losses[:3]) / 100


def test_srgb_and_tone_mapping(renderer):
    x = np.float32(np.linspace(-0.1, 2, 400))
    display = br.color.to_srgb(x)
    np.testing.assert_allclose(value_of(renderer, display), color_spaces.to_display(x), atol=1e-6)
    np.testing.assert_allclose(value_of(renderer, br.color.to_linear(display)), x, atol=2e-6)
    black = np.zeros(1)
    assert renderer.gradients({br.color.to_srgb(black): None}, [black])[black] == np.float32(12.92)

    light = np.float32([[0.5, 0.3, 0.1], [0.05, 0.5, 0.2], [4, 2, 1]])
    # Worked out by hand from Khronos's definition.
    expected = [[0.46, 0.26, 0.06], [0.015625, 0.465625, 0.165625], [0.98326, 0.63982, 0.46810]]
    np.testing.assert_allclose(
        value_of(renderer, br.color.tone_map(light, "neutral")), expected, 1e-3
    )
    for curve in ("reinhard", "aces", "neutral"):
        grey = value_of(renderer, br.color.tone_map(np.geomspace([1e-4] * 3, 1e4), curve))[:, 0]
        assert (np.diff(grey) >= 0).all()
        assert 0 <= grey[0] < 1e-3 < 0.999 < grey[-1] <= 1
        check_gradients(renderer, lambda x, c=curve: [br.color.tone_map(x, c)], {"x": light})


def test_a_network_with_positional_encoding(renderer):
    network = br.neural.MLP.random([10, 20, 3], seed=4)
    assert np.var(br.neural.MLP.random([400, 100]).weights[0]) == pytest.approx(2 / 400, rel=0.03)

    def ours(x, *arrays):
        return br.neural.MLP(arrays[:2], arrays[2:])(br.neural.positional_encoding(x, 2))

    def reference(x, w0, w1, b0, b1):
        angles = torch.cat([np.pi * x, 2 * np.pi * x], -1)
        return torch.relu(torch.cat([x, angles.sin(), angles.cos()], -1) @ w0 + b0) @ w1 + b1

    compare_with_torch(renderer, ours, reference, noise(1, 2, 30, 2), *network.arrays)


@pytest.mark.parametrize(
    ("name", "steps", "options", "gain"),
    [
        ("fit_skinned.py", 200, ["--size=32"], 20),
        ("fit_neural_texture.py", 200, ["--size=20"], 2),
        ("fit_subdivided.py", 90, ["--size=32", "--every=30"], 2),
    ],
)
def test_an_example_converges_and_moves_to_the_cpu_midway(name, steps, options, gain, tmp_path):
    def run(steps, *more):
        printed = run_example(name, f"--steps={steps}", *options, *more, folder=tmp_path)
        fingerprint, loss = re.findall(r"fingerprint (\w+), loss (\S+)", printed)[-1]
        return fingerprint, float(loss)

    first = run(1, "--checkpoint=fit", "--picture=row.png")
    run(steps // 2, "--checkpoint=fit")
    moved = run(steps, "--checkpoint=fit", "--device=cpu")
    assert moved == run(steps)
    assert (tmp_path / "row.png").stat().st_size > 0
    assert moved[1] < first[1] / gain
