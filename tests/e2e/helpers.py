"""Small scenes, and ways to check them."""

import contextlib
import json
import os
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import numpy as np

import bitraster as br
from bitraster.server_process import LocalServer

PINNED = Path(__file__).with_name("fingerprints.json")
QUAD_FACES = np.array([[0, 1, 2], [0, 2, 3]])


def noise(seed, *shape):
    """Uniform in [-1, 1). PCG64's raw stream is the same in every NumPy release."""
    bits = np.random.PCG64(seed).random_raw(int(np.prod(shape))) >> np.uint64(40)
    return (bits.astype(np.float32) * np.float32(2**-23) - np.float32(1)).reshape(shape)


def pixel_camera(height, width):
    """Orthographic: a vertex is (column, row, depth)."""
    return br.Camera(
        height=height,
        width=width,
        projection="orthographic",
        intrinsics=[1, 1, 0, 0],
        pose=np.eye(4),
    )


def pinhole(height, width, focal, **settings):
    """At the origin, looking along +z."""
    intrinsics = np.array([focal, focal, width / 2, height / 2], np.float32)
    return br.Camera(
        height=height,
        width=width,
        intrinsics=intrinsics,
        pose=np.eye(4, dtype=np.float32)[:3],
        **settings,
    )


def rectangle(left, top, right, bottom, depth=1.0, **fields):
    corners = [[left, top], [right, top], [right, bottom], [left, bottom]]
    vertices = np.column_stack([corners, np.broadcast_to(depth, 4)]).astype(np.float32)
    return br.Mesh(vertices, QUAD_FACES, **fields)


def unweld(mesh):
    return br.Mesh(
        mesh.vertices[mesh.faces].reshape(-1, 3), np.arange(mesh.faces.size).reshape(-1, 3)
    )


def open_hat():
    """The cap of a sphere, sitting in the top of `shapes.blob`."""
    ball = br.shapes.sphere(2, radius=0.45)
    faces = ball.faces[(ball.vertices[ball.faces, 1] > 0).all(1)]
    return br.Mesh(ball.vertices + np.float32([0, 0.4, 0]), faces, noise(3, len(ball.vertices), 3))


def step(renderer, mesh, camera, **options):
    """The fingerprints of the images and of the gradients, under a fixed upstream gradient."""
    images = br.ops.render_mesh(mesh, camera, **options)
    outputs = [images.color, images.alpha, images.depth, images.face_id]
    shapes = renderer.evaluate(*outputs)
    upstream = {
        value: br.Resident(noise(i, *shapes[value].shape)) for i, value in enumerate(outputs[:3])
    }
    values = (
        br.Texture.of(mesh.textures[0]).texels
        if mesh.textures
        else br.Attribute.of(mesh.attributes).values
    )
    wrt = [mesh.vertices, values, camera.pose]

    def run(renderer):
        found = renderer.gradients(
            upstream, wrt, outputs=outputs, fingerprint_only=[*wrt, *outputs]
        )
        return found.outputs.fingerprint, found.fingerprint

    return run


def fingerprints(renderer, run, runs):
    """The distinct results of `runs` runs, each with another launch shape."""
    return {run(renderer.with_options(schedule_seed=seed)) for seed in range(runs)}


def assert_pinned(renderer, name, fingerprint):
    """Compares with fingerprints.json. BITRASTER_PIN=1 adds a new name, and never changes one."""
    pinned = json.loads(PINNED.read_text())
    assert pinned["numerics_version"] == renderer.info().numerics_version
    if name not in pinned:
        assert os.environ.get("BITRASTER_PIN") == "1", f"pin {name!r} with BITRASTER_PIN=1"
        pinned[name] = fingerprint
        PINNED.write_text(json.dumps(pinned, indent=2) + "\n")
    assert fingerprint == pinned[name], (
        f"{name!r} gives {fingerprint}, but is pinned to {pinned[name]}. A pinned fingerprint "
        "never changes, even with BITRASTER_PIN=1: give a new scene a new name."
    )


def scrape(server):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    return opener.open(server.metrics_url).read().decode()


def metric(server, prefix):
    """The sum of the samples whose names and labels start with `prefix`."""
    return sum(
        float(line.split()[-1]) for line in scrape(server).splitlines() if line.startswith(prefix)
    )


@contextlib.contextmanager
def serving(*flags, **options):
    """A server with metrics, and a connection to it."""
    server = LocalServer(flags=["--metrics_listen=127.0.0.1:0", *flags])
    try:
        with br.connect(server.address, **options) as client:
            yield server, client
    finally:
        server.stop()


def wait_until(condition):
    for _ in range(1200):
        if condition():
            return True
        time.sleep(0.1)
    return False


def run_example(name, *arguments, folder):
    script = Path(__file__).parents[2] / "examples" / name
    return subprocess.check_output([sys.executable, script, *arguments], cwd=folder, text=True)
