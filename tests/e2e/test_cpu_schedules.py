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


@pytest.mark.parametrize("bits", [2, 5, 8])
@pytest.mark.parametrize("cull", ["none", "back"])
def test_one_thread_and_many_draw_faces_around_the_largest_small_size_alike(
    alone, crowded, bits, cull
):
    """One thread sets up faces of under 64 pixels in packets. Corners are on a grid of half pixels,
    so edges pass through centres, and many faces cross the image's border."""
    random, side = np.random.default_rng(bits), 128
    reach = random.choice([1, 2, 4, 64, 66], (900, 1, 1))
    pixels = random.integers(-70, 70, (900, 1, 2)) + random.integers(0, 2 * reach, (900, 3, 2)) / 2
    pixels[::3, :2] = pixels[::3, :1] + reach[::3] * np.array([[0, 0], [1, 0.5]])
    depths = random.uniform(-1.2, 1.2, (900, 3, 1))
    clip = np.concatenate([pixels / (side / 2), depths, np.ones_like(depths)], -1)
    mesh = br.Mesh(clip.reshape(-1, 4), np.arange(2700).reshape(-1, 3))
    camera = br.Camera(height=side, width=side, projection="clip_space")
    raster = br.ops.rasterize(mesh, camera, cull=cull, subpixel_bits=bits)
    ours, theirs = (renderer.evaluate(raster.face_id) for renderer in (alone, crowded))
    assert len(np.unique(ours[raster.face_id])) > 50
    assert (ours.fingerprint, ours.report.counts) == (theirs.fingerprint, theirs.report.counts)


def texture_results(renderer, seed, channels):
    """A fourth channel has no upstream gradient, and so changes nothing in the other three."""
    random = np.random.default_rng(seed)
    shape = tuple(random.integers(1, (3, 40, 40)))
    uv = random.uniform(-0.2, 1.2, (*shape, 2))
    slopes = random.normal(size=(*shape, 2, 2)) * 10 ** random.uniform(-3, 0, (*shape, 1, 1))
    slopes[random.random(shape) < 0.05] = 0
    maps = [
        random.random((random.choice([1, shape[0]]), *random.integers(1, 50, 2), 4))[..., :channels]
        for _ in range(2)
    ]
    filters = "trilinear", str(random.choice(["trilinear", "bilinear", "nearest", "one_level"]))
    boundary = str(random.choice(["wrap", "clamp", "zero", "mirror"]))
    textures = [br.Texture(x, f, boundary) for x, f in zip(maps, filters, strict=True)]
    faces = {"face_id": random.integers(-1, 5, shape), "face_materials": [0, 0, 0, 1, 1]}
    if seed % 3 == 0:
        maps, textures, faces = maps[:1], textures[:1], {}
    image = br.ops.texture(textures, uv, slopes, **faces)
    upstream = random.normal(size=(*shape, 4)) * [1, 1, 1, 0] * (random.random((*shape, 1)) < 0.9)
    found = renderer.gradients(
        {image: upstream[..., :channels]}, [uv, slopes, *maps], outputs=[image]
    )
    return [
        found[uv],
        found[slopes],
        found.outputs[image][..., :3],
        *(found[x][..., :3] for x in maps),
    ]


@pytest.mark.parametrize("seed", range(24))
def test_three_channels_in_packets_give_what_four_give_sample_by_sample(alone, crowded, seed):
    expected = texture_results(alone, seed, 4)
    for renderer in (alone, crowded):
        for ours, theirs in zip(texture_results(renderer, seed, 3), expected, strict=True):
            np.testing.assert_array_equal(ours, theirs)
