"""Textures and lighting, against values worked out by hand."""

import itertools

import numpy as np
import pytest

import bitraster as br
from bitraster import ops
from tests.e2e.helpers import noise, pinhole, pixel_camera, rectangle

SIZES = [(2, 2), (129, 255), (1, 7)]
PADDINGS = {"wrap": "wrap", "mirror": "symmetric", "clamp": "edge", "zero": "constant"}


def sample(renderer, texture, uv, derivatives=None):
    image = ops.texture([texture], np.asarray(uv, np.float32)[None, None], derivatives)
    return renderer.evaluate(image)[image][0, 0]


@pytest.mark.parametrize(("height", "width"), SIZES)
@pytest.mark.parametrize("filter", ["nearest", "bilinear"])
def test_texel_centres(renderer, height, width, filter):
    texels = noise(1, height, width, 4)
    rows, columns = np.array([[0, 0, height - 1, height // 2], [0, width - 1, 0, width // 2]])
    uv = np.column_stack([(columns + 0.5) / width, (rows + 0.5) / height])
    np.testing.assert_allclose(
        sample(renderer, br.Texture(texels, filter), uv), texels[rows, columns], atol=1e-4
    )


@pytest.mark.parametrize(("height", "width"), SIZES)
def test_at_and_past_the_borders(renderer, height, width):
    texels = noise(1, height, width, 1)
    first, last = texels[0, 0, 0], texels[0, -1, 0]
    uv = [[u, 0.5 / height] for u in (0, 1, -3 + 0.5 / width, 1e30)]
    expected = {
        "wrap": [(first + last) / 2, (first + last) / 2, first, (first + last) / 2],
        "clamp": [first, last, first, last],
        "zero": [first / 2, last / 2, 0, 0],
        "mirror": [first, last, last, first],
    }
    for boundary, values in expected.items():
        np.testing.assert_allclose(
            sample(renderer, br.Texture(texels, "bilinear", boundary), uv)[:, 0], values, atol=1e-3
        )


@pytest.mark.parametrize("filter", ["nearest", "bilinear"])
@pytest.mark.parametrize(("across", "down"), [*itertools.product(PADDINGS, repeat=2)])
def test_each_axis_has_its_boundary(renderer, filter, across, down):
    texels, uv = noise(1, 4, 2, 3), 2.7 * noise(2, 300, 2)
    padded = np.pad(texels, [(12, 16), (0, 0), (0, 0)], PADDINGS[down])
    padded = np.pad(padded, [(0, 0), (6, 8), (0, 0)], PADDINGS[across])
    np.testing.assert_allclose(
        sample(renderer, br.Texture(texels, filter, across, boundary_v=down), uv),
        sample(renderer, br.Texture(padded, filter), (uv + 3) / 8),
        atol=1e-5,
    )


@pytest.mark.parametrize(("height", "width"), SIZES)
def test_last_mip_level_is_the_mean(renderer, height, width):
    texels = noise(1, height, width, 2)
    color = sample(renderer, br.Texture(texels), [[0.3, 0.9]], np.full((1, 1, 1, 2, 2), 1e25))
    np.testing.assert_allclose(color[0], texels.mean((0, 1)), atol=1e-6)


@pytest.mark.parametrize(("height", "width"), SIZES)
@pytest.mark.parametrize("filter", ["nearest", "bilinear", "trilinear"])
def test_texel_gradients_and_usage_add_up(renderer, height, width, filter):
    ball = br.shapes.blob(2)
    uv = br.Attribute(2 * noise(1, 50, 2), indices=np.arange(ball.faces.size).reshape(-1, 3) % 50)
    textures = [
        br.Texture(noise(2, height, width, 3), filter),
        br.Texture(noise(3, 5, 3, 3), filter, "clamp"),
    ]
    mesh = br.Mesh(
        ball.vertices,
        ball.faces,
        uv=uv,
        textures=textures,
        face_materials=np.arange(len(ball.faces)) % 2,
    )
    camera = br.Camera.orbit(ball, views=2, height=40, width=40)
    frame = renderer.render(mesh, camera, outputs=["face_id", "usage"])
    upstream = noise(4, 2, 40, 40, 3)
    gradients = renderer.backward(mesh, camera, color=upstream, silhouette="none").textures
    for material in range(2):
        shown = (frame.face_id >= 0) & (frame.face_id % 2 == material)
        np.testing.assert_allclose(
            gradients[material].sum((0, 1), np.float64),
            upstream[shown].sum(0, np.float64),
            atol=1e-4,
        )
        assert frame.usage[material].shape == gradients[material].shape[:2]
        assert frame.usage[material].sum(dtype=np.float64) == pytest.approx(shown.sum())


def test_materials_and_separate_uv_indices(renderer):
    uv = br.Attribute([[0.25, 0.5], [0.75, 0.5]], indices=[[0, 0, 0], [1, 1, 1]])
    mesh = rectangle(
        0, 0, 4, 4, uv=uv, textures=[[[[1], [2]]], [[[3], [4]]]], face_materials=[1, 0]
    )
    color = renderer.render(mesh, pixel_camera(4, 4), silhouette="none").color[0, ..., 0]
    assert (color[0, 3], color[3, 0]) == (3, 2)


def cube_of_directions(side):
    s, t = np.meshgrid(*[(2 * np.arange(side) + 1) / side - 1] * 2)
    one = np.ones_like(s)
    sides = [(one, -t, -s), (-one, -t, s), (s, one, t), (s, -one, -t), (s, -t, one), (-s, -t, -one)]
    directions = np.moveaxis(np.array(sides), 1, -1)
    return directions / np.linalg.norm(directions, axis=-1, keepdims=True)


def test_cube_map_has_opengl_sides(renderer):
    directions = np.vstack([noise(1, 500, 3), np.sign(noise(2, 20, 3))])
    colors = sample(renderer, br.Texture(cube_of_directions(64), "bilinear", "cube"), directions)
    np.testing.assert_allclose(
        colors, directions / np.linalg.norm(directions, axis=-1, keepdims=True), atol=5e-3
    )


@pytest.mark.parametrize("side", [1, 2, 5])
def test_cube_map_has_no_seams(renderer, side):
    on_edges = np.clip(2 * noise(1, 2000, 3), -1, 1)
    texture = br.Texture(noise(2, 6, side, side, 1), "bilinear", "cube")
    nudged = [sample(renderer, texture, on_edges + 1e-5 * noise(seed, 2000, 3)) for seed in (3, 4)]
    np.testing.assert_allclose(*nudged, atol=3e-3)


def lit_centre(renderer, **lights):
    """A wall of albedo 0.5 whose normal is -z, seen head-on."""
    wall = rectangle(-1, 1, 1, -1, depth=2, attributes=np.full((4, 1), 0.5))
    frame = renderer.render(
        wall,
        pinhole(5, 5, 5),
        outputs=["color", "normal", "position"],
        lighting=br.Lighting(**lights),
    )
    np.testing.assert_allclose(
        [frame.normal[0, 2, 2], frame.position[0, 2, 2]], [[0, 0, -1], [0, 0, 2]], atol=1e-6
    )
    return frame.color[0, 2, 2, 0]


def test_lambert_and_blinn_phong(renderer):
    lights = {
        "ambient": [0.2],
        "directions": [[np.sqrt(3), 0, -1], [0, 0, 1]],
        "colors": [[2], [9]],
    }
    assert lit_centre(renderer, **lights) == pytest.approx(0.5 * (0.2 + 2 * 0.5))
    highlight = 0.3 * 2 * np.cos(np.radians(30)) ** 6
    assert lit_centre(renderer, **lights, specular=[0.3], shininess=6) == pytest.approx(
        0.6 + highlight
    )


def test_harmonics_give_the_cosine_weighted_environment(renderer):
    def basis(d):
        x, y, z = d.T
        polynomials = [1 + 0 * x, y, z, x, x * y, y * z, 3 * z * z - 1, x * z, x * x - y * y]
        return np.array([p / np.sqrt(4 * np.pi * np.mean(p * p)) for p in polynomials]).T

    count = 40_000  # A Fibonacci lattice, for quadrature.
    z, turn = 1 - (2 * np.arange(count) + 1) / count, np.arange(count) * np.pi * (3 - np.sqrt(5))
    directions = np.column_stack(
        [np.sqrt(1 - z * z) * np.cos(turn), np.sqrt(1 - z * z) * np.sin(turn), z]
    )
    harmonics, normals = noise(1, 9, 1), directions[::4001]
    expected = 4 * np.maximum(normals @ directions.T, 0) @ basis(directions) @ harmonics / count
    image = ops.shade(
        np.ones((1, 1, len(normals), 1)), normals[None, None], br.Lighting(harmonics=harmonics)
    )
    np.testing.assert_allclose(renderer.evaluate(image)[image][0, 0], expected, atol=1e-3)


def test_vertex_normals_of_a_sphere_point_outward(renderer):
    ball = br.shapes.sphere(3)
    normals = ops.normals(ball)
    found = renderer.evaluate(*normals)
    np.testing.assert_allclose(found[normals.vertex], ball.vertices, atol=0.02)
    np.testing.assert_allclose(found[normals.face], ball.vertices[ball.faces].mean(1), atol=0.03)


def test_joined_meshes_keep_their_own_textures(renderer):
    uv = np.zeros((4, 2))
    left, right = (
        rectangle(0, 0, 2, 2, uv=uv, textures=[np.full((1, 1, 1), value)]) for value in (3, 5)
    )
    scene = br.Mesh.join([left, right.instanced(br.pose(translation=[[2, 0, 0], [4, 0, 0]]))])
    assert len(scene.textures) == 2
    assert renderer.render(scene, pixel_camera(2, 6), silhouette="none").color[
        0, 0, :, 0
    ].tolist() == [3, 3, 5, 5, 5, 5]
