"""The CPU schedules its work by its number of threads, and every schedule gives the same bits.

A lone thread takes whole views, and adds without atomics. Seven share out the faces of up to three
views as a GPU does, so this is also where a CPU runs the GPU's depth test on awkward faces.
"""

import numpy as np
import pytest

import bitraster as br
from tests.e2e.helpers import pinhole

pytestmark = pytest.mark.filterwarnings("ignore::bitraster.BlankImageWarning")


@pytest.fixture(scope="module")
def alone():
    with br.local("cpu", flags=["--threads=1"]) as renderer:
        yield renderer


@pytest.fixture(scope="module")
def crowded():
    with br.local("cpu", flags=["--threads=7"]) as renderer:
        yield renderer


def soup(random, views):
    """Faces from specks to many frames wide. Some are slivers, some level, some behind the eye."""
    count = int(random.integers(1, 400))
    centres = random.normal([0, 0, 3], [1, 1, 1.2], (views, count, 1, 3))
    offsets = random.normal(size=(views, count, 3, 3)) * 10 ** random.uniform(
        -2.5, 0.5, (count, 1, 1)
    )
    offsets[:, ::3, 2] = offsets[:, ::3, 1] + random.normal(0, 0.01, 3)
    corners = centres + offsets
    corners[:, ::5, :, 2] = 2.5  # Their depths tie.
    return corners.reshape(views, -1, 3), np.arange(3 * count).reshape(-1, 3)


def fingerprints_of(renderer, seed):
    random = np.random.default_rng(seed)
    views, channels = int(random.integers(1, 4)), int(random.choice([1, 2, 3, 3, 5]))
    height, width = (int(x) for x in np.ceil(300 ** random.uniform(0, 1, 2) ** 0.5))
    vertices, faces = soup(random, views)
    colors = random.random((vertices.shape[1], channels))
    images = br.ops.render_mesh(
        br.Mesh(vertices, faces, colors),
        pinhole(height, width, 0.7 * max(height, width), near=0.5, far=5),
        cull=str(random.choice(["none", "back"])),
        screen_affine=bool(seed % 4 == 0),
        subpixel_bits=int(random.integers(2, 9)),
    )
    upstream = {x: random.normal(size=x.shape) for x in (images.color, images.depth)}
    result = renderer.gradients(upstream, [vertices, colors], outputs=[*upstream, images.face_id])
    return result.fingerprint, result.outputs.fingerprint, result.report.counts


@pytest.mark.parametrize("seed", range(60))
def test_one_thread_and_many_draw_awkward_faces_alike(alone, crowded, seed):
    assert fingerprints_of(alone, seed) == fingerprints_of(crowded, seed)
