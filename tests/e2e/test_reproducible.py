"""Every run, launch shape and device gives the same bits."""

import numpy as np
import pytest

import bitraster as br
from bitraster import ops
from tests.e2e.helpers import (
    assert_pinned,
    fingerprints,
    noise,
    open_hat,
    pinhole,
    pixel_camera,
    rectangle,
    step,
    unweld,
)

BLOB = br.shapes.blob(3)
CAMERA = br.Camera.orbit(views=3, distance=3, height=70, width=90)
LIGHTING = br.Lighting(
    ambient=[0.1] * 3,
    directions=noise(1, 2, 3),
    colors=noise(2, 2, 3),
    specular=[0.4] * 3,
    shininess=9,
    harmonics=noise(3, 9, 3),
    two_sided=True,
)


def textured(texels, channels=2, **settings):
    return br.Mesh(
        BLOB.vertices,
        BLOB.faces,
        uv=BLOB.vertices[:, :channels],
        textures=[br.Texture(texels, **settings)],
    )


def colored(mesh, channels=3):
    return mesh.replace(attributes=noise(5, len(mesh.vertices), channels))


def coincident(count):
    one = rectangle(5, 3, 50, 40)
    return br.Mesh(
        one.vertices, np.tile(one.faces[:1], (count, 1)), br.Attribute(noise(1, count, 3), "face")
    )


BODY_AND_HAT = br.Mesh.join([BLOB, open_hat()])
POSES = br.pose(noise(1, 3, 4), noise(2, 3, 3), [0.5, 0.5, 0.5])
SCENES = {
    "two faces filling the frame": (
        colored(rectangle(-1, -1, 1025, 1025)),
        pixel_camera(1024, 1024),
        {},
    ),
    "coincident faces": (coincident(200), pixel_camera(64, 64), {}),
    "two meshes": (BODY_AND_HAT, CAMERA, {}),
    "open mesh": (open_hat(), CAMERA, {"cull": "back"}),
    "body and hat with a soft mask": (
        BODY_AND_HAT,
        CAMERA,
        {"silhouette": "soft", "screen_affine": True},
    ),
    "capped soft mask": (
        BLOB,
        CAMERA,
        {"silhouette": "soft", "soft": br.SoftMask(reach=0.1, max_faces=5)},
    ),
    "edge gradients": (BODY_AND_HAT, CAMERA, {"silhouette": "edge"}),
    "unwelded, with many channels": (colored(unweld(BLOB), 13), CAMERA, {}),
    "sub-pixel faces": (br.shapes.blob(6), CAMERA, {}),
    "inside a box": (colored(br.shapes.cube(8)), CAMERA, {}),
    "one texel": (textured(noise(1, 1, 1, 3)), CAMERA, {}),
    "odd mipmaps": (textured(noise(1, 129, 255, 5)), CAMERA, {}),
    "nearest texels": (textured(noise(1, 9, 7, 1), filter="nearest", boundary="zero"), CAMERA, {}),
    "cube map": (textured(noise(1, 6, 40, 40, 3), 3, boundary="cube"), CAMERA, {}),
    "lit, on a background": (BLOB, CAMERA, {"lighting": LIGHTING, "background": [0.2, 0.4, 0.6]}),
    "flat instances": (BLOB.instanced(POSES), CAMERA, {"lighting": LIGHTING, "flat_shading": True}),
    "second layer": (BLOB, CAMERA, {"peel": ops.rasterize(BLOB, CAMERA).face_id}),
}


def stages(renderer):
    """Every stage in one graph, with the gradient of every input."""
    texels, background = noise(1, 20, 30, 3), noise(2, 70, 90, 3)
    eye, fov = 3 + noise(3, 2, 3), np.float32(35)
    raster = ops.rasterize(BLOB, br.Camera.look_at(eye, fov=fov, height=70, width=90))
    uv = BLOB.vertices[:, :2].copy()
    albedo = ops.texture(
        [texels], ops.interpolate(raster, uv), ops.slopes(raster, uv), face_id=raster.face_id
    )
    normal = ops.normalize(ops.interpolate(raster, ops.normals(BLOB).vertex))
    image = ops.composite(
        raster, ops.shade(albedo, normal, LIGHTING, to_eye=noise(4, 2, 70, 90, 3)), background
    )
    usage = ops.render_mesh(textured(texels), CAMERA).usage[0]
    outputs = [
        *ops.antialias(raster, image),
        *ops.edge_gradient(raster, image),
        ops.soft_mask(raster),
        usage,
    ]
    lights = [
        LIGHTING.ambient,
        LIGHTING.directions,
        LIGHTING.colors,
        LIGHTING.specular,
        LIGHTING.harmonics,
    ]
    wrt = [BLOB.vertices, uv, texels, background, eye, fov, *lights]
    found = renderer.gradients(dict.fromkeys(outputs), wrt, outputs=outputs)
    return found.outputs.fingerprint, found.fingerprint


def losses(renderer):
    """Every loss, with the gradient of every input."""
    a, b, mask = (0.5 + noise(seed, 3, 50, 70, 2) for seed in range(3))
    terms = [
        loss(a, b, mask)
        for loss in (br.losses.l1, br.losses.l2, br.losses.huber, br.losses.depth, br.losses.iou)
    ]
    terms += [
        loss(BLOB)
        for loss in (br.losses.laplacian, br.losses.edge_length, br.losses.normal_consistency)
    ]
    outputs = [value for term in (*terms, br.losses.total_variation(a)) for value in term]
    found = renderer.gradients(dict.fromkeys(outputs), [a, b, BLOB.vertices], outputs=outputs)
    return found.outputs.fingerprint, found.fingerprint


GRAPHS = {"stages": stages, "losses": losses}


def runner(renderer, name):
    if name in GRAPHS:
        return GRAPHS[name]
    mesh, camera, options = SCENES[name]
    return step(renderer, mesh, camera, **options)


@pytest.mark.parametrize("name", [*SCENES, *GRAPHS])
def test_pinned_fingerprints(renderer, name, runs):
    if "filling" in name and renderer.info().devices[0].id == "cpu":
        runs = min(runs, 10)  # As many as there are launch shapes.
    found = fingerprints(renderer, runner(renderer, name), runs)
    assert len(found) == 1
    assert_pinned(renderer, name, " ".join(*found))


def check_against_cpu(gpu, cpu, runs, mesh):
    run = step(cpu, colored(mesh), br.Camera.orbit(mesh, views=4, height=384, width=512))
    assert fingerprints(gpu, run, runs) == {run(cpu)}


def test_gpu_gives_the_cpu_bits(gpu, cpu, runs, mesh_file):
    check_against_cpu(gpu, cpu, runs, br.load_mesh(mesh_file))


def test_gpu_gives_the_cpu_bits_on_two_meshes_together(gpu, cpu, runs, mesh_folder):
    spot, teapot = (br.load_mesh(mesh_folder / name) for name in ("spot.obj", "teapot.obj"))
    faces = np.concatenate([spot.faces, teapot.faces + len(spot.vertices)])
    check_against_cpu(
        gpu, cpu, runs, br.Mesh(np.concatenate([spot.vertices, 0.3 * teapot.vertices]), faces)
    )


@pytest.mark.parametrize("views", [1, 3, 6, 12])
@pytest.mark.parametrize("mesh", [br.shapes.cube(), br.shapes.blob(6)], ids=["large", "tiny"])
def test_gpu_gives_the_cpu_bits_whatever_share_a_warp_takes(gpu, cpu, mesh, views):
    """A warp takes more rows and more tiles as the pixels grow."""
    run = step(cpu, colored(mesh), br.Camera.orbit(mesh, views=views, height=861, width=883))
    assert fingerprints(gpu, run, 2) == {run(cpu)}


@pytest.mark.parametrize("shape", [(3, 1), (2, 4096 * 1024), (2, 4096 * 1024 + 1), (1025, 70)])
def test_gpu_gives_the_cpu_bits_of_small_and_large_losses(gpu, cpu, shape):
    values = noise(1, *shape) * np.exp(9 * noise(2, *shape))
    loss = br.losses.l2(values, np.zeros(shape))
    found, expected = (renderer.evaluate(loss.per_item)[loss.per_item] for renderer in (gpu, cpu))
    assert expected.all()
    assert found.tobytes() == expected.tobytes()


def test_thread_count_and_launch_shape_change_nothing(cpu, mesh_file):
    mesh = colored(br.load_mesh(mesh_file))
    run = step(cpu, mesh, br.Camera.orbit(mesh, views=2, height=96, width=128))
    with br.local("cpu", flags=["--threads=1"]) as single:
        assert fingerprints(cpu, run, 4) == {run(single)}


def test_the_comparison_catches_a_shuffled_float_sum(renderer):
    """Each view's gradient, added in float in a shuffled order, as atomics would add them."""
    views = 8
    camera = br.Camera.orbit(views=views, distance=3, height=48, width=48)
    apart = BLOB.replace(vertices=np.repeat(BLOB.vertices[None], views, 0))
    terms = renderer.backward(apart, camera, color=noise(1, views, 48, 48, 3)).vertices
    orders = np.random.default_rng(0)

    def fingerprint_of(array):
        value = br.concatenate([array])
        return lambda renderer: renderer.evaluate(value).fingerprint

    assert len(fingerprints(renderer, fingerprint_of(sum(terms)), 10)) == 1
    assert (
        len(fingerprints(renderer, lambda r: fingerprint_of(sum(orders.permutation(terms)))(r), 10))
        > 1
    )


def test_order_of_views_changes_no_shared_gradient(renderer):
    azimuth, upstream, order = np.arange(5) * 50.0, noise(1, 5, 40, 40, 3), [3, 0, 4, 2, 1]

    def gradients(views):
        camera = br.Camera.orbit(azimuth=azimuth[views], distance=3, height=40, width=40)
        wrt = [BLOB.vertices, BLOB.attributes, LIGHTING.harmonics]
        return renderer.backward(
            BLOB, camera, color=upstream[views], lighting=LIGHTING, wrt=wrt
        ).fingerprint

    assert gradients(order) == gradients(sorted(order))


@pytest.mark.filterwarnings("ignore::bitraster.BlankImageWarning")
def test_items_of_a_batch_equal_their_solo_results(renderer):
    triangle = BLOB.replace(vertices=noise(1, 3, 3), faces=[[0, 1, 2]], attributes=noise(2, 3, 1))
    empty = br.Mesh(np.zeros((0, 3)), np.zeros((0, 3), int), np.zeros((0, 2)))
    items = []
    for i, mesh in enumerate([empty, triangle, colored(br.shapes.cube(1)), br.shapes.blob(6)]):
        camera = br.Camera.orbit(views=1 + i % 2, distance=3, height=30 + 7 * i, width=61 - 9 * i)
        items.append(
            (mesh, camera, {"color": noise(i, *renderer.render(mesh, camera).color.shape)})
        )
    solo = [
        (renderer.render(m, c).fingerprint, renderer.backward(m, c, **up).fingerprint)
        for m, c, up in items
    ]
    for order in ([0, 1, 2, 3], [2, 3, 0, 1]):
        frames = renderer.render_batch([items[i][:2] for i in order])
        gradients = renderer.backward_batch([items[i] for i in order])
        assert [(f.fingerprint, g.fingerprint) for f, g in zip(frames, gradients, strict=True)] == [
            solo[i] for i in order
        ]


def test_order_of_items_changes_no_shared_gradient(renderer):
    items = [
        (
            BLOB,
            br.Camera.orbit(distance=2 + i, height=30, width=30),
            {"color": noise(i, 1, 30, 30, 3)},
        )
        for i in range(4)
    ]
    assert (
        renderer.backward_batch(items)[0].fingerprint
        == renderer.backward_batch(items[::-1])[0].fingerprint
    )


def test_sums_keep_tiny_gradients_beside_huge_ones(renderer):
    """Each face's and channel's gradient has its own scale, from 1e-20 to 1e20, and mixed signs."""
    mesh = br.Mesh(BLOB.vertices + np.float32([0, 0, 3]), BLOB.faces)
    mesh = unweld(mesh).replace(attributes=np.ones((BLOB.faces.size, 2)))
    camera = pinhole(256, 256, 400)
    frame = renderer.render(mesh, camera, outputs=["face_id", "barycentrics"])
    scales = 10 ** (20 * noise(1, len(BLOB.faces), 2).astype(np.float64))
    upstream = (noise(2, 1, 256, 256, 2) * scales[frame.face_id]).astype(np.float32)
    actual = renderer.backward(mesh, camera, color=upstream, silhouette="none").attributes

    covered = frame.face_id >= 0
    terms = frame.barycentrics[covered].astype(np.float64)[:, :, None] * upstream[covered][:, None]
    expected, magnitude = np.zeros((2, len(BLOB.faces), 3, 2))
    np.add.at(expected, frame.face_id[covered], terms)
    np.add.at(magnitude, frame.face_id[covered], np.abs(terms))
    assert np.abs(expected[expected != 0]).min() < 1e-19 < 1e19 < np.abs(expected).max()
    assert (np.abs(actual.reshape(expected.shape) - expected) <= 2.0**-18 * magnitude).all()


@pytest.mark.filterwarnings("ignore::bitraster.BlankImageWarning")
def test_lists_that_overflow_give_the_same_bits(renderer):
    """The lists of face sums and of crossed pairs grow with the pixels, so empty views add room."""
    corners = 0.9 * noise(1, 1500, 1, 3) + 0.1 * noise(2, 1500, 3, 3)
    vertices = np.concatenate([corners.reshape(-1, 3), np.ones((4500, 1))], 1)
    camera = br.Camera(height=40, width=48, projection="clip_space")
    colors, upstream = noise(3, 4500, 3), noise(4, 1, 40, 48, 3)

    def run(views):
        stack = np.stack([vertices] + [vertices + np.array([9, 0, 0, 0])] * (views - 1))
        mesh = br.Mesh(stack, np.arange(4500).reshape(-1, 3), colors)
        found = renderer.backward(mesh, camera, color=upstream.repeat(views, 0))
        return renderer.render(mesh, camera).color[0], found.vertices[0], found.attributes

    for crowded, roomy in zip(run(1), run(20), strict=True):
        assert crowded.any()
        assert crowded.tobytes() == roomy.tobytes()
