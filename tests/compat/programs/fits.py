"""Small fits that between them fill every kind of entry in a checkpoint.

    fits.py record FOLDER    runs each fit without a break, and writes its checkpoint on the way
    fits.py resume FOLDER    continues from each checkpoint in FOLDER

Both print the steps after the checkpoint, as JSON. A recorded fit must stay as it is, and every
released client must be able to run this file.
"""

import json
import sys
from pathlib import Path

import numpy as np

import bitraster as br

CHANGE_STEP, CHECKPOINT_STEP, LAST_STEP = 3, 7, 14


def scene(renderer):
    """A grey ball, its images and their targets, and the arrays with a row for each view."""
    azimuth = np.arange(5) * 72.0
    camera = br.Camera.orbit(azimuth=azimuth, distance=3, height=16, width=16)
    target = renderer.render(br.shapes.blob(1), camera)
    ball = br.shapes.sphere(1, radius=0.5)
    mesh = ball.replace(attributes=np.full(ball.vertices.shape, 0.5))
    rotation = np.float32([1, 0, 0, 0])
    images = br.ops.render_mesh(mesh.transformed(br.pose(rotation)), camera)
    losses = {
        "color": br.losses.huber(images.color, target.color, delta=0.1),
        "mask": br.losses.l2(images.alpha, target.alpha),
    }
    return mesh, rotation, losses, [azimuth, target.color, target.alpha]


# Each fit gives its problem, and what to do to it at CHANGE_STEP.


def sgd(renderer):
    mesh, _, losses, _ = scene(renderer)
    schedule = br.Schedule(decay_steps=10, decay="linear")
    parameters = [
        br.Sgd(mesh.vertices, 0.5, momentum=0.9),
        br.Sgd(mesh.attributes, 20, schedule=schedule),
    ]
    return br.Problem(losses, parameters), None


def adam(renderer):
    mesh, rotation, losses, _ = scene(renderer)
    schedule = br.Schedule(warmup_steps=9, decay_steps=4)
    parameters = [
        br.Adam(mesh.attributes, 0.1, min=0.3, max=0.7, schedule=schedule),
        br.Adam(rotation, 0.01, unit_quaternions=True),
    ]
    return br.Problem(losses, parameters), None


def large_steps(renderer):
    mesh, _, losses, _ = scene(renderer)
    schedule = br.Schedule(decay_steps=LAST_STEP, decay="cosine")
    parameters = [br.LargeSteps(mesh.vertices, 0.05, faces=mesh.faces, schedule=schedule)]
    return br.Problem(losses | {"smooth": br.losses.laplacian(mesh)}, parameters), None


def mini_batches(renderer):
    mesh, _, losses, per_view = scene(renderer)
    batch = br.MiniBatch(per_view, size=2, seed=5)
    return br.Problem(losses, [br.Adam(mesh.vertices, 0.01)], batch=batch), None


def updates(_):
    """x chases a target that follows x round a cycle of rows. A ramp adds to the loss."""
    x, target = np.float32([[1], [2], [4]]), np.zeros((3, 1))
    losses = {"chase": br.losses.l2(x, target), "ramp": br.ramp(1, 9, LAST_STEP)}
    update = br.Update(target, br.ops.gather(x, [1, 2, 0]), every=4)
    return br.Problem(losses, [br.Adam(x, 0.1)], updates=[update]), None


def replaced_tensor(renderer):
    mesh, _, losses, (_, color, _) = scene(renderer)
    problem = br.Problem(losses, [br.Adam(mesh.attributes, 0.02)])
    return problem, lambda fit: fit.replace(color, 1 - color)


def adjusted_rates(renderer):
    mesh, _, losses, _ = scene(renderer)

    def adjust(fit):
        fit.set_learning_rate(mesh.vertices, 0.003)
        fit.set_weight("mask", 0.25)

    parameters = [br.Adam(mesh.vertices, 0.01), br.Adam(mesh.attributes, 0.02)]
    return br.Problem(losses, parameters, weights={"color": 3}), adjust


FITS = [sgd, adam, large_steps, mini_batches, updates, replaced_tensor, adjusted_rates]


def summary(step):
    return f"{step.number} {step.fingerprint} {step.loss.hex()}"


def record(renderer, problem, change, file):
    steps = []
    with renderer.optimize(problem, steps=LAST_STEP) as fit:
        for step in fit:
            steps.append(summary(step))
            if step.number == CHANGE_STEP and change:
                change(fit)
            if step.number == CHECKPOINT_STEP:
                file.write_bytes(fit.checkpoint())
    return steps[CHECKPOINT_STEP:]


def resume(renderer, problem, _, file):
    with renderer.optimize(problem, steps=LAST_STEP, resume=file.read_bytes()) as fit:
        return [summary(step) for step in fit]


if __name__ == "__main__":
    action, folder = {"record": record, "resume": resume}[sys.argv[1]], Path(sys.argv[2])
    found = {}
    with br.local() as renderer:
        for make in FITS:
            file = folder / f"{make.__name__}.checkpoint"
            if action is record or file.exists():
                found[make.__name__] = action(renderer, *make(renderer), file)
    print(json.dumps(found))
