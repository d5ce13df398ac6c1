"""Reads a server's flags and metrics, in the form in which they are recorded."""

import contextlib
import re

import numpy as np

import bitraster as br
from tests.e2e.helpers import scrape, serving

# Labels whose values depend on the machine or the build, or name internal code.
OPEN_LABELS = {"device", "device_name", "kernel", "version"}


def flags_in(help_text):
    """Each flag's default, as Abseil's help gives it."""
    entries = (" ".join(entry.split()) for entry in re.split(r"\n    (?=--)", help_text)[1:])
    return dict(re.match(r"--(\w+) .*?\); default: (.*?);", entry).groups() for entry in entries)


def metrics_in(exposition):
    """Each metric's type, and the values of each of its labels."""
    metrics = {
        name: {"type": kind, "labels": {}}
        for name, kind in re.findall(r"^# TYPE (bitraster_\w+) (\w+)", exposition, re.MULTILINE)
    }
    for sample, labels in re.findall(r"^(bitraster_\w+)\{(.*)\} ", exposition, re.MULTILINE):
        name = sample if sample in metrics else sample.rpartition("_")[0]  # Less _sum and the like.
        for label, value in re.findall(r'(\w+)="([^"]*)"', labels):
            values = metrics[name]["labels"].setdefault(label, [])
            if label not in OPEN_LABELS and value not in values:
                values.append(value)
    return metrics


def exposition_after_some_calls():
    """The text of /metrics, after a call of each kind."""
    mesh, x = br.shapes.cube(), np.zeros(1)
    camera = br.Camera.orbit(mesh, height=8, width=8)
    large = br.concatenate([br.Resident(np.zeros((1 << 20, 3), np.float32))])  # It is streamed.
    with serving("--profile_every=1") as (server, client):
        client.backward(mesh, camera, alpha=client.render(mesh, camera).alpha)
        client.evaluate(large)
        client.check(br.ops.render_mesh(mesh, camera).alpha, runs=2)
        with contextlib.suppress(br.InvalidArgumentError):
            client.render(mesh.replace(faces=[[0, 1, 99]]), camera)
        with client.optimize(
            br.Problem({"x": br.losses.l2(x, [1])}, [br.Sgd(x, 1)]), steps=1
        ) as fit:
            list(fit)
            return scrape(server)
