"""Each optimiser against its paper's formulas in float64, on a quadratic."""

import numpy as np
import pytest

import bitraster as br
from tests.e2e.helpers import noise

BALL = br.shapes.sphere(2)
START, TARGET = BALL.vertices, noise(1, *BALL.vertices.shape)
STEPS = 20


def fitted(renderer, parameter, steps=STEPS, **settings):
    problem = br.Problem(
        {"l2": br.losses.l2(parameter.tensor, TARGET)},
        [parameter],
        weights={"l2": START.size / 2},
        **settings,
    )
    with renderer.optimize(problem, steps=steps) as fit:
        list(fit)
        return fit.parameters()[parameter.tensor]


def test_sgd_with_momentum(renderer):
    x, velocity = START.astype(float), 0
    for _ in range(STEPS):
        velocity = 0.8 * velocity + x - TARGET
        x = x - 0.05 * velocity
    np.testing.assert_allclose(fitted(renderer, br.Sgd(START, 0.05, momentum=0.8)), x, atol=1e-5)


def test_adam_with_bounds(renderer):
    x, first, second = START.astype(float), 0, 0
    for t in range(1, STEPS + 1):
        first, second = 0.7 * first + 0.3 * (x - TARGET), 0.99 * second + 0.01 * (x - TARGET) ** 2
        x = np.clip(
            x - 0.05 * first / (1 - 0.7**t) / (np.sqrt(second / (1 - 0.99**t)) + 1e-3), -0.5, 0.6
        )
    parameter = br.Adam(START, 0.05, beta1=0.7, beta2=0.99, epsilon=1e-3, min=-0.5, max=0.6)
    np.testing.assert_allclose(fitted(renderer, parameter), x, atol=1e-5)


@pytest.mark.parametrize("smoothing", [0, 0.01, 19, 500])
def test_large_steps(renderer, smoothing):
    adjacency = np.zeros((len(START),) * 2)
    adjacency[BALL.faces, np.roll(BALL.faces, 1, 1)] = 1
    matrix = np.eye(len(START)) + smoothing * (np.diag(adjacency.sum(1)) - adjacency)
    u, first, second = matrix @ START, 0, 0
    for t in range(1, STEPS + 1):
        gradient = np.linalg.solve(matrix, np.linalg.solve(matrix, u) - TARGET)
        first, second = 0.9 * first + 0.1 * gradient, 0.999 * second + 0.001 * gradient**2
        u = u - 0.01 * first / (1 - 0.9**t) / (np.sqrt(second.max() / (1 - 0.999**t)) + 1e-8)
    moved = np.linalg.solve(matrix, u) - START
    ours = (
        fitted(renderer, br.LargeSteps(START, 0.01, faces=BALL.faces, smoothing=smoothing)) - START
    )
    assert np.linalg.norm(ours - moved) < 1e-3 * np.linalg.norm(moved)


@pytest.mark.parametrize(
    ("decay", "falling"),
    [
        ("linear", [0.8125, 0.625, 0.4375]),
        ("cosine", [0.890165, 0.625, 0.359835]),
        ("exponential", [0.5**0.5, 0.5, 0.5**1.5]),
    ],
)
def test_schedules(renderer, decay, falling):
    x = np.zeros(1)
    schedule = br.Schedule(warmup_steps=2, decay_steps=4, decay=decay, final_factor=0.25)
    problem = br.Problem({"l1": br.losses.l1(x, [100])}, [br.Sgd(x, 1, schedule=schedule)])
    with renderer.optimize(problem, steps=8) as fit:
        positions = [fit.parameters()[x].item() for _ in fit]
    np.testing.assert_allclose(
        np.diff([0, *positions]), [0.5, 1, 1, *falling, 0.25, 0.25], atol=1e-5
    )


def test_quaternions_stay_unit(renderer):
    rotations = noise(2, len(START), 4)
    problem = br.Problem(
        {"l2": br.losses.l2(br.pose(rotations), np.eye(4)[None, :3])},
        [br.Adam(rotations, 0.3, unit_quaternions=True)],
    )
    with renderer.optimize(problem, steps=3) as fit:
        for _ in fit:
            np.testing.assert_allclose(
                np.linalg.norm(fit.parameters()[rotations], axis=1), 1, atol=3e-7
            )


def test_mini_batches_see_each_row_once_a_pass_in_seeded_order(renderer):
    def orders(seed):
        x, targets = np.zeros((7, 1)), 10.0 + np.arange(7)[:, None]
        batch = br.MiniBatch([x, targets], size=2, seed=seed)
        problem = br.Problem({"l1": br.losses.l1(x, targets)}, [br.Sgd(x, 1)], batch=batch)
        with renderer.optimize(problem, steps=9) as fit:
            moves = np.diff([x, *(fit.parameters()[x] for _ in fit)], axis=0)[..., 0]
        assert set(moves.ravel()) == {0, 0.5}
        assert ((moves > 0).sum(1) == 2).all()
        assert (moves > 0).reshape(3, 3, 7).sum(1).max() == 1
        assert (moves[:3] != moves[3:6]).any()
        return moves.tolist()

    assert orders(1) == orders(1) != orders(2)
