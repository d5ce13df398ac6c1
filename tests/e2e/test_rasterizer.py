"""Coverage, clipping and degenerate input."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bitraster as br
from bitraster import ops
from tests.e2e.helpers import noise, pinhole, pixel_camera, rectangle

blank_allowed = pytest.mark.filterwarnings("ignore::bitraster.BlankImageWarning")


def times_covered(renderer, mesh, camera):
    """How many faces cover each pixel, up to two, by peeling."""
    first = ops.rasterize(mesh, camera).face_id
    second = ops.rasterize(mesh, camera, peel=first).face_id
    found = renderer.evaluate(first, second)
    return (found[first][0] >= 0).astype(int) + (found[second][0] >= 0)


@pytest.mark.parametrize("first", list(itertools.permutations([0, 1, 2])))
@pytest.mark.parametrize("second", list(itertools.permutations([0, 2, 3])))
def test_diagonal_through_pixel_centres(renderer, first, second):
    mesh = rectangle(0.5, 0.5, 8.5, 8.5).replace(faces=[first, second])
    expected = np.zeros((10, 10), int)
    expected[:8, :8] = 1  # The top and left edges own their centres.
    np.testing.assert_array_equal(times_covered(renderer, mesh, pixel_camera(10, 10)), expected)


def test_fan_centred_on_a_pixel(renderer):
    rim = 20 * np.array([[1, 0], [1, 1], [0, 1], [-1, 1], [-1, 0], [-1, -1], [0, -1], [1, -1]])
    vertices = np.column_stack([np.vstack([[0, 0], rim]) + 7.5, np.ones(9)])
    faces = [[0, 1 + i, 1 + (i + 1) % 8] for i in range(8)]
    assert (times_covered(renderer, br.Mesh(vertices, faces), pixel_camera(15, 15)) == 1).all()


def grid(cells, seed):
    """The unit square, with its inner vertices jittered, never so far as to fold."""
    points = np.stack(np.meshgrid(*[np.arange(cells + 1.0)] * 2), -1)
    points[1:-1, 1:-1] += 0.2 * noise(seed, cells - 1, cells - 1, 2)
    corner = (np.arange(cells)[:, None] * (cells + 1) + np.arange(cells)).reshape(-1, 1, 1)
    faces = corner + np.array([[0, 1, cells + 2], [0, cells + 2, cells + 1]])
    return points.reshape(-1, 2) / cells, faces.reshape(-1, 3)


@given(cells=st.integers(2, 150), seed=st.integers(0, 1000))
def test_any_grid_covers_each_pixel_once(renderer, cells, seed):
    points, faces = grid(cells, seed)
    mesh = br.Mesh(np.column_stack([points * 24 - 1, 2 + noise(seed, len(points))]), faces)
    assert (times_covered(renderer, mesh, pixel_camera(21, 22)) == 1).all()


@given(
    rotation=st.integers(0, 1000),
    subdivisions=st.integers(0, 3),
    focal=st.sampled_from([3, 20, 300]),
)
def test_camera_inside_a_closed_mesh_sees_it_once_everywhere(
    renderer, rotation, subdivisions, focal
):
    mesh = br.shapes.sphere(subdivisions).transformed(
        br.pose(noise(rotation, 4), 0.4 * noise(rotation, 3))
    )
    assert (times_covered(renderer, mesh, pinhole(33, 40, focal)) == 1).all()


def test_a_million_faces_in_sixteen_by_sixteen_pixels(renderer):
    points, faces = grid(708, 0)
    mesh = br.Mesh(np.column_stack([points * 16, np.ones(len(points))]), faces)
    face_id = renderer.render(mesh, pixel_camera(16, 16), outputs=["face_id"]).face_id[0]
    assert len(faces) > 10**6
    centres = np.stack(np.meshgrid(*[np.arange(16) + 0.5] * 2), -1)
    assert np.abs(mesh.vertices[faces[face_id], :2] - centres[:, :, None]).max() < 2 * 16 / 708
    assert (times_covered(renderer, mesh, pixel_camera(16, 16)) == 1).all()


def test_only_the_last_of_very_many_faces_is_visible(renderer):
    count = 2**24 + 1
    vertices = [[-9, -9, 1], [-8, -9, 1], [-9, -8, 1], [-1, -1, 1], [20, -1, 1], [-1, 20, 1]]
    faces = np.tile(np.int32([0, 1, 2]), (count, 1))
    faces[-1] = 3, 4, 5
    frame = renderer.render(
        br.Mesh(vertices, faces, np.ones((6, 1))), pixel_camera(4, 4), outputs=["face_id"]
    )
    assert (frame.face_id == count - 1).all()
    assert frame.stats["faces_off_screen"] == [count - 1]


@pytest.mark.parametrize(("height", "width"), [(1, 1), (3, 4097), (4097, 3), (8192, 8192)])
def test_extreme_image_sizes(renderer, height, width):
    mesh = rectangle(0, 0, width, height - height // 2)
    alpha = renderer.render(
        mesh, pixel_camera(height, width), outputs=["alpha"], dtype="uint8", silhouette="none"
    ).alpha[0]
    assert (alpha[: height - height // 2] == 255).all()
    assert not alpha[height - height // 2 :].any()


@pytest.mark.parametrize(("height", "width", "views"), [(16385, 1, 1), (1, 1, 65536)])
def test_too_many_pixels_are_refused_with_the_limit(renderer, height, width, views):
    camera = br.Camera.orbit(distance=3, views=views, height=height, width=width)
    with pytest.raises(br.LimitError, match=r"limits? of (16384|65535)"):
        renderer.render(br.shapes.cube(), camera)


@pytest.mark.parametrize("near", [0.0, 0.7])
@pytest.mark.parametrize("start", [-5.0, 0.0])
def test_floor_that_runs_behind_the_camera(renderer, near, start):
    vertices = np.array([[-50, 0.5, start], [50, 0.5, start], [50, 0.5, 40], [-50, 0.5, 40]])
    mesh = br.Mesh(vertices, [[0, 1, 2], [0, 2, 3]])
    camera = pinhole(32, 32, 16, near=near)
    frame = renderer.render(mesh, camera, outputs=["face_id", "barycentrics", "depth"])
    rays = np.stack([*np.meshgrid(*[(np.arange(32) + 0.5 - 16) / 16] * 2), np.ones((32, 32))], -1)
    depth = 0.5 / rays[..., 1]
    seen = depth >= max(near, 1e-9)
    np.testing.assert_array_equal(frame.face_id[0] >= 0, seen)
    np.testing.assert_allclose(frame.depth[0][seen], depth[seen], rtol=1e-4)
    corners = vertices[np.array(mesh.faces)[frame.face_id[0][seen]]]
    points = np.einsum("pk,pkd->pd", frame.barycentrics[0][seen], corners)
    np.testing.assert_allclose(points, (rays * depth[..., None])[seen], atol=1e-3)

    lowered = renderer.backward(mesh, camera, depth=np.ones((1, 32, 32))).vertices[:, 1].sum()
    assert lowered == pytest.approx((depth[seen] / 0.5).sum(), rel=1e-4)


@pytest.mark.parametrize(
    ("offset", "settings", "options", "count"),
    [
        ([0, 0, -5], {}, {}, "faces_before_near"),
        ([0, 0, 0], {"near": 3}, {}, "faces_before_near"),
        ([0, 0, 9], {"far": 5}, {}, "faces_beyond_far"),
        ([40, 0, 0], {}, {}, "faces_off_screen"),
        ([0, 0, 0], {}, {"cull": "back"}, "faces_culled"),
    ],
)
def test_blank_image_says_why(renderer, offset, settings, options, count):
    mesh = rectangle(-1, -1, 1, 1, depth=2, attributes=np.ones((4, 3)))
    mesh = mesh.replace(vertices=mesh.vertices + offset)
    camera = pinhole(8, 8, 4, **settings)
    with pytest.warns(br.BlankImageWarning, match=f"{count} = 2"):
        frame = renderer.render(mesh, camera, background=[0.25, 0.5, 1], **options)
    assert (frame.color == [0.25, 0.5, 1]).all()
    assert {name: counts for name, counts in frame.stats.items() if any(counts)} == {count: [2]}
    with pytest.warns(br.BlankImageWarning):
        gradients = renderer.backward(mesh, camera, color=np.ones((1, 8, 8, 3)), **options)
    assert not gradients.vertices.any()
    assert not gradients.attributes.any()


@pytest.mark.parametrize("silhouette", ["antialias", "edge", "soft", "none"])
def test_mesh_without_faces(renderer, silhouette):
    mesh, camera = br.Mesh(np.ones((2, 3)), np.zeros((0, 3), int)), pinhole(4, 4, 4)
    with pytest.warns(br.BlankImageWarning, match="the scene is empty"):
        assert (renderer.render(mesh, camera, silhouette=silhouette).face_id == -1).all()
    with pytest.warns(br.BlankImageWarning):
        assert not renderer.backward(
            mesh, camera, depth=np.ones((1, 4, 4)), silhouette=silhouette
        ).vertices.any()


@pytest.mark.parametrize("silhouette", ["antialias", "edge"])
def test_degenerate_faces_add_nothing(renderer, silhouette):
    good = rectangle(2.3, 2.6, 12.4, 11.2, depth=3)
    collinear = [[1.5, 1.5, 1], [5.5, 5.5, 1], [9.5, 9.5, 1]]
    edge_on = [[4.5, 0, 1], [4.5, 14, 1], [4.5, 7, 2]]
    sliver = [[0, 1e-12, 1], [14, 0, 1], [7, 0, 1]]
    vertices = np.vstack([good.vertices, collinear, edge_on, sliver])
    colors = noise(1, len(vertices), 3)
    bad_faces = [[0, 0, 2], [1, 1, 1], [4, 5, 6], [7, 8, 9], [10, 11, 12]]
    options = {"silhouette": silhouette, "lighting": br.Lighting(harmonics=noise(2, 4, 3))}
    results = []
    for faces in (good.faces, np.vstack([good.faces, bad_faces])):
        mesh, camera = br.Mesh(vertices, faces, colors), pixel_camera(14, 14)
        frame = renderer.render(mesh, camera, **options)
        results.append(
            (
                frame.fingerprint,
                renderer.backward(
                    mesh, camera, color=noise(3, 1, 14, 14, 3), **options
                ).fingerprint,
            )
        )
    assert results[0] == results[1]
    assert frame.stats["faces_degenerate"] == [5]


@blank_allowed
@given(seed=st.integers(0, 10**6), silhouette=st.sampled_from(["antialias", "edge", "soft"]))
def test_awkward_soups_give_finite_results(renderer, seed, silhouette):
    random = np.random.default_rng(seed)
    vertices = random.choice([-1e4, -1, -0.25, 0, 1e-12, 1e-3, 0.25, 0.5, 1, 3], (12, 3))
    mesh, camera = (
        br.Mesh(vertices, random.integers(0, 12, (30, 3)), noise(seed, 12, 2)),
        pinhole(12, 12, 6, near=1e-2),
    )
    frame = renderer.render(mesh, camera, silhouette=silhouette)
    upstream = {
        "color": noise(1, 1, 12, 12, 2),
        "alpha": noise(2, 1, 12, 12),
        "depth": noise(3, 1, 12, 12),
    }
    assert np.isfinite(frame.depth).all()
    assert np.isfinite(
        renderer.backward(mesh, camera, silhouette=silhouette, **upstream).vertices
    ).all()


def test_overflow_is_out_of_range(renderer):
    mesh, camera = rectangle(0, 0, 8, 8, attributes=np.ones((4, 1))), pixel_camera(8, 8)
    with pytest.raises(br.OutOfRangeError, match='gradient of "attributes" overflows'):
        renderer.backward(mesh, camera, color=np.full((1, 8, 8, 1), 3e38), wrt=[mesh.attributes])
    with pytest.raises(br.OutOfRangeError, match="coordinate exceeds"):
        renderer.render(mesh.replace(vertices=mesh.vertices * 1e30), camera)
    with pytest.raises(br.OutOfRangeError, match="overflows float16"):
        renderer.render(mesh.replace(attributes=np.full((4, 1), 1e6)), camera, dtype="float16")


@pytest.mark.parametrize("scale", [2.0**-20, 2.0**20])
def test_unit_of_length_changes_no_pixel(renderer, scale):
    def color(scale):
        mesh = br.shapes.blob(2)
        camera = br.Camera.orbit(distance=3 * scale, height=40, width=40)
        return renderer.render(mesh.replace(vertices=mesh.vertices * scale), camera).color

    np.testing.assert_array_equal(color(scale), color(1))


def test_peeling_gives_layers_in_order_with_ties_by_index(renderer):
    mesh = br.Mesh.join([rectangle(0, 0, 4, 4, depth) for depth in (3, 1, 2, 2)])
    layers, peel = [], None
    for _ in range(5):
        frame = renderer.render(mesh, pixel_camera(4, 4), peel=peel)
        peel = frame.face_id
        layers.append((np.unique(peel // 2).item(), np.unique(frame.depth).item()))
    assert layers == [(1, 1), (2, 2), (3, 2), (0, 3), (-1, 0)]


def test_front_faces_appear_counter_clockwise(renderer):
    ball, camera = br.shapes.sphere(2), br.Camera.orbit(distance=4, height=15, width=15)
    depths = {
        cull: renderer.render(ball, camera, cull=cull).depth[0, 7, 7]
        for cull in ("none", "back", "front")
    }
    assert depths == pytest.approx({"none": 3, "back": 3, "front": 5}, abs=0.03)
