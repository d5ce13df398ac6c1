"""What holds alike for Gaussians, spheres, tetrahedra, volumes and distances."""

import contextlib

import numpy as np
import pytest
import torch

import bitraster as br
import bitraster.torch
from bitraster import distance, spheres, tets, volume
from bitraster._graph.graph import Graph
from bitraster._graph.scenes import tensors_of
from bitraster._graph.values import float_leaves, unique
from tests.e2e.helpers import assert_pinned, fingerprints, noise, pinhole, pixel_camera
from tests.e2e.scenes import ball, cloud, fog, length, splats, views

SCENES = {"spheres": cloud(40), "tets": ball(6), "volume": fog(8), "gaussians": splats(60)}


def gaussian_values(scene, camera, **options):
    probes = {name: noise(1, len(scene.means), 2) for name in ("screen_offsets", "absolute_probe")}
    images = vars(br.gaussians.render(scene, camera, **probes, **options)).copy()
    radii = images.pop("radii")
    return list(images.values()), [radii]


def sphere_values(scene, camera, **options):
    images = spheres.render(scene, camera, nearest=3, **options)
    return [images.color, images.alpha, images.depth], [
        images.sphere_id,
        images.pixel_count,
        images.left_out,
    ]


def tet_values(field, camera, **options):
    images = tets.render(field, camera, **options)
    return [images.color, images.alpha, images.depth, images.normal], [images.hit_count]


def tet_stages(field):
    mesh = tets.surface(
        field, max_vertices=900, max_faces=1800, attributes=noise(3, len(field.sdf), 2)
    )
    losses = [tets.eikonal(field).total, tets.normal_consistency(field).total]
    return [tets.gradients(field), mesh.vertices, mesh.attributes, *losses], [
        mesh.faces,
        tets.visible(field),
    ]


def volume_values(scene, camera, **options):
    return list(vars(volume.render(scene, camera, **options)).values()), []


def volume_stages(scene, camera):
    grid = noise(5, 2, 8, 8, 8)
    probed = volume.sample(scene.density, volume.occupancy_points(grid, bound=2, seed=3), 2)
    occupancy = volume.occupancy(volume.update_occupancy(grid, probed), 2.5)
    rays = volume.rays(camera)
    samples = volume.march(
        rays, occupancy, max_samples=50_000, bound=2, max_steps=64, step_growth=0.03, seed=7
    )
    densities, features = (
        volume.sample(x, samples.positions, 2) for x in (scene.density, scene.features)
    )
    blended = volume.composite(samples, densities, features, background=noise(1, 5))
    return [*vars(blended).values(), samples.directions], [samples.offsets, volume.bounds(rays).far]


def distance_values(mesh, points):
    pairs = [
        (points, mesh),
        (mesh, points),
        (points, distance.edges(mesh)),
        (distance.edges(mesh), points),
    ]
    found = [distance.nearest(*pair) for pair in pairs]
    losses = [distance.loss(points, mesh).total, distance.chamfer(mesh, points, samples=700).total]
    return [*(v for x in found for v in (x.distances, x.closest, x.barycentrics)), *losses], [
        x.ids for x in found
    ]


def compatibility_values(mesh, camera):
    raster = br.ops.rasterize(mesh, camera)
    node, uv = raster.face_id.node, br.ops.gather(noise(1, 200, 2), np.arange(len(mesh.vertices)))
    texture = br.Texture(noise(2, 64, 64, 2), "one_level", max_level=3)
    image = br.ops.texture([texture], br.ops.interpolate(raster, uv), br.ops.slopes(raster, uv))
    return [node.output("packed"), node.output("packed_slopes"), image], [br.ramp(2, 3, 4)]


ONE = br.Spheres(np.float32([[150, 140, 300]]), np.float32([250]), noise(1, 1, 3))
GRAPHS = {
    "spheres": sphere_values(
        cloud(300, 6, 0.1), views(3, 70, 90), gamma=0.1, background=noise(1, 6)
    ),
    "orthographic spheres": sphere_values(
        cloud(500, 1, 0.03), views(2, 70, 90, "orthographic"), gamma=1e-4
    ),
    "spheres stopped early": sphere_values(
        cloud(1500), views(), gamma=0.1, cutoff=0.01, average_gradients=True
    ),
    "one sphere filling the frame": sphere_values(ONE, pixel_camera(300, 300).replace(far=999)),
    "coincident spheres": sphere_values(
        cloud(200).replace(positions=np.zeros((200, 3)), radii=np.ones(200)), views()
    ),
    "gaussians": gaussian_values(
        splats(3000, harmonics=16, size=0.04), views(3, 100, 150), background=noise(1, 3)
    ),
    "gaussians of nine channels": gaussian_values(
        splats(300, 9), views(2, 70, 90, "orthographic"), antialiased=True
    ),
    "gaussians filling the frame": gaussian_values(
        splats(40, 4, 25, size=1), views(1, 300, 420), max_alpha=0.5
    ),
    "gaussians through a lens": gaussian_values(
        splats(300, 1, 4), views(2, 70, 90, distortion=np.float32([-0.2, 0.03, 0.01, -0.02]))
    ),
    "coincident gaussians": gaussian_values(
        splats(5000).replace(means=np.zeros((5000, 3)), opacities=np.full(5000, 0.005)), views()
    ),
    "tets": tet_values(ball(8, 5), views(3, 50, 60), background=noise(1, 5)),
    "tets cut by the near plane": tet_values(
        ball(2, rough=0), views(2, 70, 90, "orthographic", near=2.7)
    ),
    "coincident tets": tet_values(
        ball(2).replace(tets=np.tile(ball(2).tets, (30, 1)), features=noise(1, 1440, 1)), views()
    ),
    "stages of tets": tet_stages(ball(8)),
    "volume": volume_values(fog(9, 6), views(), max_steps=48, seed=1, background=noise(1, 6)),
    "one cell of a volume": volume_values(
        br.Volume(2 + noise(1, 2, 2, 2), noise(2, 2, 2, 2, 1)),
        views(1, projection="orthographic"),
        max_steps=64,
    ),
    "stages of a volume": volume_stages(fog(9, 5), views(1)),
    "distances": distance_values(br.shapes.blob(2), noise(1, 1100, 3)),
    # The operators of the compatibility modules. A pinned name never changes.
    "operators of the stand-ins": compatibility_values(br.shapes.blob(2), views()),
    "coincident distances": distance_values(
        br.Mesh(noise(1, 3, 3), np.tile([0, 1, 2], (200, 1))), np.ones((300, 3))
    ),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_every_run_and_device_gives_the_pinned_bits(renderer, runs, name):
    floats, others = GRAPHS[name]
    shapes = renderer.evaluate(*floats)
    upstream = {
        value: br.Resident(noise(i, *shapes[value].shape)) for i, value in enumerate(floats)
    }
    wrt = unique(leaf for value in floats for leaf in float_leaves(value))

    def run(renderer):
        outputs = [*floats, *others]
        found = renderer.caller.backward(
            Graph(),
            upstream,
            wrt,
            outputs=outputs,
            fingerprint_only=[*wrt, *outputs],
            skip_missing=True,
        )
        return f"{found.outputs.fingerprint} {found.fingerprint}"

    on_cpu = renderer.info().devices[0].id == "cpu"
    (only,) = fingerprints(renderer, run, min(runs, 10) if on_cpu else runs)
    assert_pinned(renderer, name, only)


@pytest.mark.parametrize("name", SCENES)
def test_a_tiny_gradient_survives_beside_a_huge_one(renderer, name):
    """Each channel is a destination of its own, so scaling by a power of two is exact."""
    scene, camera, upstream = SCENES[name], views(), noise(1, 2, 30, 41, 3)
    scales = np.float32([2**-66, -1, 2**66])
    plain, scaled = (
        renderer.backward(scene, camera, color=upstream * s).features for s in (1, scales)
    )
    significant = np.abs(plain) > 1e-12
    assert significant.sum() > 90
    np.testing.assert_allclose((scaled / scales)[significant], plain[significant], rtol=1e-5)


@pytest.mark.parametrize("name", SCENES)
def test_views_do_not_depend_on_each_other_or_on_their_order(renderer, name):
    scene, camera, upstream = SCENES[name], views(3), noise(1, 3, 30, 41, 3)
    color, gradients = (
        renderer.render(scene, camera).color,
        renderer.backward(scene, camera, color=upstream),
    )
    assert (renderer.render(scene, camera.replace(pose=camera.pose[1])).color[0] == color[1]).all()
    backwards = renderer.backward(
        scene, camera.replace(pose=camera.pose[::-1]), color=upstream[::-1]
    )
    assert backwards.fingerprint == gradients.fingerprint


@pytest.mark.filterwarnings("ignore::bitraster.BlankImageWarning")
def test_each_item_of_a_mixed_batch_equals_its_solo_result(renderer):
    empty = br.Tets(np.zeros((0, 3)), np.zeros((0, 4)), np.zeros(0))
    scenes = [
        cloud(0),
        cloud(1),
        cloud(12),
        cloud(70_000, radius=0.01),
        empty,
        ball(1),
        ball(23),
        splats(0),
        splats(9),
        fog(3),
        fog(40),
    ]
    items = [(scene, views(1, 12 + i, 20)) for i, scene in enumerate(scenes)]
    upstream = [(*item, {"color": noise(i, 1, 12 + i, 20, 3)}) for i, item in enumerate(items)]
    for call, inputs in ((renderer.render_batch, items), (renderer.backward_batch, upstream)):
        solo = [call([item])[0].fingerprint for item in inputs]
        assert [result.fingerprint for result in call(inputs)] == solo
        assert [result.fingerprint for result in call(inputs[::-1])] == solo[::-1]


@pytest.mark.parametrize(
    ("name", "shift", "cause"),
    [
        ("spheres", [0, 0, -9], "spheres_before_near = 40"),
        ("spheres", [0, 0, 9], "spheres_beyond_far = 40"),
        ("spheres", [3.5, 0, 0], "spheres_off_screen = 40"),
        ("tets", [0, 0, -9], "tets_before_near"),
        ("tets", [0, 0, 9], "tets_beyond_far"),
        ("tets", [9, 0, 0], "tets_off_screen"),
        ("volume", [0, 0, -9], "rays_missed = 1230"),
        ("volume", [0, 0, 9], "rays_missed = 1230"),
        ("volume", [9, 0, 0], "rays_missed = 1230"),
    ],
)
def test_a_blank_image_says_why(renderer, name, shift, cause):
    camera = views(1)
    camera.pose[0, :, 3] += shift
    with pytest.warns(br.BlankImageWarning, match=cause):
        frame = renderer.render(SCENES[name], camera, background=[0.25, 0.5, 1])
    assert (frame.color == [0.25, 0.5, 1]).all()
    assert not frame.alpha.any()
    with pytest.warns(br.BlankImageWarning):
        found = renderer.backward(SCENES[name], camera, color=frame.color)
    assert not any(found[x].any() for x in tensors_of(SCENES[name]))


@pytest.mark.parametrize(
    "scene",
    [
        cloud(0),
        ball(3).replace(sdf=np.ones(64)),
        fog(4).replace(occupancy=volume.occupancy(np.zeros((1, 4, 4, 4)), 0)),
    ],
)
def test_an_empty_scene_warns(renderer, scene):
    with pytest.warns(br.BlankImageWarning):
        assert not renderer.render(scene, views()).alpha.any()


@pytest.mark.parametrize("name", [*SCENES, "mesh"])
def test_everything_lands_on_the_hand_computed_projection(renderer, name):
    """The point is at (0.25, -0.125, 4) in camera space."""
    point, size = np.array([0.25, -0.125, 0.5]), 0.03
    pose = np.column_stack([np.eye(3), [0, 0, 3.5]])
    camera = br.Camera(
        height=480, width=640, intrinsics=[800, 720, 300.25, 250.5], pose=pose, far=9
    )
    vertices, indices = tets.grid(6, size)
    density = np.zeros((65, 65, 65))
    density[40, 28, 48] = 20
    scene = {
        "spheres": br.Spheres([point], [size]),
        "gaussians": br.Gaussians([point], [[1, 0, 0, 0]], [[size] * 3], [1]),
        "tets": br.Tets(vertices + point, indices, length(vertices) - size / 2, sharpness=2000),
        "volume": br.Volume(
            density, occupancy=volume.occupancy(density[None, 1:, 1:, 1:] * 0 + 1, 0)
        ),
        "mesh": br.Mesh(br.shapes.sphere(3, size).vertices + point, br.shapes.sphere(3).faces),
    }[name]
    frame = renderer.render(scene, camera, **({"max_steps": 128} if name == "volume" else {}))
    weights = frame.alpha[0] / frame.alpha.sum()
    centre = (weights * (np.indices(weights.shape) + 0.5)).sum((1, 2))
    np.testing.assert_allclose(centre, [250.5 - 720 * 0.125 / 4, 300.25 + 800 * 0.25 / 4], atol=0.1)
    assert frame.depth.sum() / frame.alpha.sum() == pytest.approx(4, abs=size)


@pytest.mark.parametrize("name", SCENES)
@pytest.mark.parametrize(("height", "width"), [(1, 1), (4097, 3), (3, 4097)])
def test_odd_sizes_are_crops_of_one_picture(renderer, name, height, width):
    def picture(height, width):
        # In perspective, the shape of a Gaussian outside the image depends on where that ends.
        projection, focal = ("orthographic", 13) if name == "gaussians" else ("perspective", 40)
        camera = views(1, height, width, projection)
        camera = camera.replace(intrinsics=[focal, focal, width / 2, height / 2])
        return renderer.render(SCENES[name], camera).color[0, height // 2, width // 2]

    assert picture(height, width) == pytest.approx(picture(21, 21), abs=1e-4)
    assert picture(1, 1).any()


@pytest.mark.parametrize("name", ["spheres", "tets"])
def test_the_far_corner_of_a_huge_image_is_drawn(renderer, name):
    def covered(side):
        camera = views(1, side, side, "orthographic").replace(
            intrinsics=[12, 12, side - 16, side - 16]
        )
        alpha = (spheres if name == "spheres" else tets).render(SCENES[name], camera).alpha
        counts = renderer.evaluate(alpha, fingerprint_only=[alpha]).report.counts
        return next(count.per_view[0] for count in counts if count.name == "covered_pixels")

    assert covered(8192) == covered(32) > 100


@pytest.mark.parametrize("name", SCENES)
def test_pytorch_gets_the_same_gradients(renderer, name):
    scene, camera, upstream = SCENES[name], views(), noise(1, 2, 30, 41, 3)
    features, pose = (torch.tensor(x, requires_grad=True) for x in (scene.features, camera.pose))
    frame = bitraster.torch.render(
        renderer, scene.replace(features=features), camera.replace(pose=pose)
    )
    frame.color.backward(torch.tensor(upstream))
    expected = renderer.backward(scene, camera, color=upstream, wrt=[scene.features, camera.pose])
    assert (features.grad.numpy() == expected.features).all()
    assert (pose.grad.numpy() == expected[camera.pose]).all()


@pytest.mark.parametrize("name", SCENES)
def test_wrong_cameras_and_options_are_named(renderer, name):
    scene = SCENES[name]
    with pytest.raises(br.InvalidArgumentError, match="only meshes can be drawn from clip space"):
        renderer.render(scene, br.Camera(height=4, width=4, projection="clip_space"))
    with pytest.raises(br.InvalidArgumentError, match="fx and fy must be positive"):
        renderer.render(scene, pinhole(4, 4, 0, far=5))
    with pytest.raises(br.InvalidArgumentError, match="background"):
        renderer.render(scene, views(), background=[1, 1])
    with pytest.raises(TypeError, match="silhouette"):
        renderer.render(scene, views(), silhouette="soft")
    broken = scene.features.copy()
    broken.flat[4] = np.nan
    with pytest.raises(br.InvalidArgumentError, match=r'"features": element \[.*1\] is NaN'):
        renderer.render(scene.replace(features=broken), views())
    assert renderer.render(
        scene.replace(features=None), br.Camera.orbit(scene, height=9, width=9)
    ).color.any()


def test_a_job_over_the_memory_limit_is_refused_wherever_it_runs_out():
    with br.local(flags=["--memory_limit_mb=2"]) as small:
        for size in (40, 70, 100, 150, 400):
            for scene in (cloud(3000), ball(10)):
                with contextlib.suppress(br.LimitError):
                    small.backward(scene, views(1, size, size), alpha=np.ones((1, size, size)))
        with pytest.raises(br.LimitError, match="bytes"):
            small.render(ball(10), views(1, 200, 200), outputs=["alpha"])
        assert small.render(ball(3), views()).alpha.any()
