"""Every gradient against finite differences."""

import dataclasses

import numpy as np
import pytest

import bitraster as br
from bitraster import ops
from tests.e2e.finite_differences import check_gradients
from tests.e2e.helpers import noise, pinhole, pixel_camera, rectangle

BALL = br.shapes.blob(1)
V, F = len(BALL.vertices), len(BALL.faces)
SIZE = {"height": 40, "width": 48}
CAMERA = br.Camera.orbit(BALL, views=2, **SIZE)
POSE = np.array([[0.8, 0, -0.6, 0.1], [0, -1, 0, 0], [-0.6, 0, -0.8, 3]])
# For an image that changes only where it is antialiased. Many of those pixels are near a kink.
AT_EDGES_ONLY = {"tolerance": 5e-3, "max_left_out": 0.15}


@pytest.mark.parametrize(
    "output", ["color", "alpha", "depth", "barycentrics", "normal", "position"]
)
@pytest.mark.parametrize(("projection", "focal"), [("perspective", 60), ("orthographic", 20)])
def test_every_output_to_vertices_and_camera(renderer, output, projection, focal):
    def build(vertices, pose, lens):
        camera = br.Camera(**SIZE, projection=projection, pose=pose, intrinsics=lens)
        return [getattr(ops.render_mesh(BALL.replace(vertices=vertices), camera), output)]

    lens = np.array([focal, 1.1 * focal, 23, 21], np.float32)
    limits = AT_EDGES_ONLY if output == "alpha" else {}
    check_gradients(
        renderer,
        lambda **given: build(**given, lens=lens),
        {"vertices": BALL.vertices, "pose": POSE},
        step=2**-12 if limits else 2**-10,
        **limits,
    )
    check_gradients(
        renderer,
        lambda lens: build(BALL.vertices, POSE, lens),
        {"lens": lens},
        step=2**-7,
        **limits,
    )


@pytest.mark.parametrize(
    ("layout", "shape"),
    [("vertex", (V, 1)), ("vertex", (2, V, 19)), ("corner", (F, 3, 4)), ("face", (F, 2))],
)
@pytest.mark.parametrize("screen_affine", [False, True])
def test_attribute_layouts(renderer, layout, shape, screen_affine):
    def build(vertices, values):
        mesh = br.Mesh(vertices, BALL.faces, br.Attribute(values, layout))
        return [ops.render_mesh(mesh, CAMERA, screen_affine=screen_affine).color]

    vertices = np.stack([BALL.vertices, 0.9 * BALL.vertices])
    inputs = {"vertices": vertices, "values": noise(1, *shape)}
    limits = {"tolerance": 3e-3, "max_left_out": 0.1} if layout == "face" else {}  # As for alpha.
    check_gradients(renderer, build, inputs, step=2**-12 if limits else 2**-10, **limits)


def test_faces_that_reach_behind_the_eye(renderer):
    def build(vertices, colors):
        images = ops.render_mesh(
            br.Mesh(vertices, [[0, 1, 2], [0, 2, 3]], colors), pinhole(32, 32, 20)
        )
        return [images.color, images.alpha]

    floor = [[-1, 0.5, -2], [1, 0.6, 0], [1.5, 0.5, 4], [-1, 0.4, 3]]
    check_gradients(renderer, build, {"vertices": floor, "colors": noise(2, 4, 3)})


def test_soft_mask(renderer):
    def build(vertices):
        soft = br.SoftMask(sharpness=300, reach=0.3)
        return [
            ops.render_mesh(
                BALL.replace(vertices=vertices), CAMERA, silhouette="soft", soft=soft
            ).alpha
        ]

    check_gradients(renderer, build, {"vertices": BALL.vertices})


@pytest.mark.parametrize("filter", ["trilinear", "bilinear"])
@pytest.mark.parametrize("boundary", ["wrap", "clamp", "zero"])
def test_textures(renderer, filter, boundary):
    def build(vertices, uv, first, second):
        textures = [br.Texture(texels, filter, boundary) for texels in (first, second)]
        mesh = br.Mesh(
            vertices, BALL.faces, uv=uv, textures=textures, face_materials=np.arange(F) % 2
        )
        return [ops.render_mesh(mesh, CAMERA).color]

    inputs = {
        "vertices": BALL.vertices,
        "uv": 0.5 + 0.7 * noise(1, V, 2),
        "first": noise(2, 13, 21, 2),
        "second": noise(3, 2, 16, 8, 2),
    }
    check_gradients(renderer, build, inputs)


@pytest.mark.parametrize("cube", [False, True])
def test_texture_stage_with_screen_space_derivatives(renderer, cube):
    def build(texels, uv, derivatives):
        texture = br.Texture(texels, boundary="cube" if cube else "wrap")
        return [ops.texture([texture], uv, derivatives)]

    size = 3 if cube else 2
    texels = noise(1, 6, 6, 6, 2) if cube else noise(1, 9, 6, 2)
    check_gradients(
        renderer,
        build,
        {
            "texels": texels,
            "uv": noise(2, 1, 20, 20, size),
            "derivatives": 0.4 * noise(3, 1, 20, 20, size, 2),
        },
    )


@pytest.mark.parametrize("flat_shading", [False, True])
def test_lighting_and_background(renderer, flat_shading):
    def build(vertices, albedo, pose, background, **lights):
        camera = dataclasses.replace(pinhole(40, 48, 60), pose=pose)
        lighting = br.Lighting(**lights, two_sided=True)
        mesh = br.Mesh(vertices, BALL.faces, albedo)
        return [
            ops.render_mesh(
                mesh, camera, lighting=lighting, background=background, flat_shading=flat_shading
            ).color
        ]

    inputs = {
        "vertices": BALL.vertices,
        "albedo": BALL.attributes,
        "pose": POSE,
        "background": noise(4, 3) if flat_shading else noise(4, 40, 48, 3),
        "ambient": [0.1, 0.2, 0.3],
        "directions": [[1, 1, 2], [2, -1, 0.5]],
        "colors": noise(1, 2, 3),
        "specular": [0.5, 0.7, 0.9],
        "shininess": 2.0,
        "harmonics": noise(2, 9, 3),
    }
    check_gradients(renderer, build, inputs)


def test_poses_instances_and_joined_meshes(renderer):
    def build(vertices, colors, rotation, translation, scale, matrix):
        part = br.Mesh(vertices, BALL.faces, colors)
        scene = br.Mesh.join(
            [part.instanced(br.pose(rotation, translation, scale)), part.transformed(matrix)]
        )
        return [ops.render_mesh(scene, CAMERA).color]

    inputs = {
        "vertices": BALL.vertices,
        "colors": BALL.attributes,
        "rotation": noise(1, 2, 4) + np.float32([2, 0, 0, 0]),
        "translation": [[0.5, 0, 0], [-0.5, 0.2, 0]],
        "scale": [0.5, 0.6, 0.4],
        "matrix": 0.4 * np.eye(4) + 0.1 * noise(2, 2, 4, 4),
    }
    check_gradients(renderer, build, inputs)


def test_camera_constructors(renderer):
    def build(eye, target, up, fov, azimuth, elevation, distance):
        look = br.Camera.look_at(eye, target, up, fov=fov, height=1, width=2)
        orbit = br.Camera.orbit(
            target=target, azimuth=azimuth, elevation=elevation, distance=distance, **SIZE
        )
        return [look.pose, look.intrinsics, orbit.pose]

    inputs = {"eye": 3 * noise(1, 4, 3), "target": noise(2, 3), "up": noise(3, 3), "fov": [30, 70]}
    check_gradients(
        renderer,
        build,
        inputs | {"azimuth": [10, 100, 260], "elevation": 25, "distance": [1, 2, 3]},
        step=2e-2,
    )


def test_normals_and_screen_space_derivatives(renderer):
    def build(vertices, values):
        mesh = BALL.replace(vertices=vertices)
        return [*ops.normals(mesh), ops.slopes(ops.rasterize(mesh, CAMERA), values)]

    check_gradients(renderer, build, {"vertices": BALL.vertices, "values": noise(1, V, 2)})


@pytest.mark.parametrize("perspective", [False, True])
def test_edge_gradient_moves_an_intersection(renderer, perspective):
    """The image is a staircase, so the reference is the exact area that the tilted quad wins."""
    camera = pinhole(64, 64, 640) if perspective else pixel_camera(64, 64)
    corners = (-1, -1, 1, 1) if perspective else (-8, -8, 72, 72)
    level = rectangle(*corners, depth=10, attributes=np.zeros((4, 1)))
    tilted = rectangle(*corners, depth=[9.9, 10.11, 10.11, 9.9], attributes=np.ones((4, 1)))
    gradients = renderer.backward(
        br.Mesh.join([level, tilted]), camera, color=np.ones((1, 64, 64, 1)), silhouette="edge"
    )
    pixels_across = 128 if perspective else 80
    assert gradients[level.vertices][:, 2].sum() == pytest.approx(
        64 * pixels_across / 0.21, rel=0.02
    )
    assert gradients[tilted.vertices][:, 2].sum() == pytest.approx(
        -64 * pixels_across / 0.21, rel=0.02
    )


@pytest.mark.parametrize("layout", ["vertex", "corner", "face"])
@pytest.mark.parametrize("channels", [12, 19])
def test_many_channels_give_what_their_groups_of_four_give(renderer, channels, layout):
    mesh, camera = br.shapes.blob(), br.Camera.orbit(distance=3, views=2, height=37, width=45)
    rows = {
        "vertex": (2, len(mesh.vertices)),
        "corner": mesh.faces.shape,
        "face": [len(mesh.faces)],
    }
    values, upstream = noise(1, *rows[layout], channels), noise(2, 2, 37, 45, channels)

    def results(group):
        own = values[..., group]
        image = br.ops.render_mesh(
            mesh.replace(attributes=br.Attribute(own, layout=layout)), camera
        ).color
        found = renderer.gradients(
            {image: upstream[..., group]}, [mesh.vertices, own], outputs=[image]
        )
        return found[mesh.vertices], found[own], found.outputs[image]

    d_vertices, d_values, image = results(slice(None))
    parts = list(zip(*(results(slice(c, c + 4)) for c in range(0, channels, 4)), strict=True))
    np.testing.assert_allclose(d_vertices, sum(parts[0]), atol=1e-5 * np.abs(d_vertices).max())
    np.testing.assert_array_equal(d_values, np.concatenate(parts[1], -1))
    np.testing.assert_array_equal(image, np.concatenate(parts[2], -1))
