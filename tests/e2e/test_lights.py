"""Lights, environments and shadows, against the glTF specification and hand-made scenes."""

import dataclasses
import itertools

import numpy as np
import pytest

import bitraster as br
from bitraster._studio import cube_directions
from tests.e2e import gltf_brdf as spec
from tests.e2e.finite_differences import check_gradients
from tests.e2e.helpers import noise

LIGHTS = {
    "directional": br.DirectionalLight([0.3, 2, -1], [3, 2, 1]),
    "point": br.PointLight([1, 2, 2], [20, 30, 10]),
    "point in range": br.PointLight([1, 2, 2], [20, 30, 10], range=3.5),
    "spot": br.SpotLight([0, 3, 1], [0.5, 0, 0], [30, 20, 40], inner_angle=10, outer_angle=25),
}
WHITE = np.ones((1, 2, 3))
UP = np.float32([[[[0, 1, 0]]]])


def get(renderer, value):
    return renderer.evaluate(value)[value]


def random_surface(least_roughness):
    """Its normals and views point every way."""
    shape = 1, 100, 200
    color, metallic, roughness = noise(1, *shape, 3), noise(2, *shape), noise(3, *shape)
    return br.pbr.Surface(
        base_color=np.abs(color),
        metallic=(0.5 + 0.7 * metallic).clip(0, 1),
        roughness=np.abs(roughness).clip(least_roughness),
        normal=noise(4, *shape, 3),
        to_eye=noise(5, *shape, 3),
        position=noise(6, *shape, 3),
    )


@pytest.mark.parametrize("names", [*([name] for name in LIGHTS), LIGHTS], ids=" and ".join)
def test_direct_light_is_that_of_the_specification(renderer, names):
    surface, lights = random_surface(1 / 32), [LIGHTS[name] for name in names]
    expected = spec.direct_light(surface, lights)
    assert (expected > 0.01).mean() > 0.2
    np.testing.assert_allclose(
        get(renderer, br.pbr.shade(surface, lights)), expected, rtol=1e-4, atol=1e-5
    )


@pytest.mark.parametrize("roughness", [0.1, 0.2, 0.5])
def test_a_highlight_is_that_of_the_specification(renderer, roughness):
    """Random directions seldom meet a narrow lobe, where rounding counts most."""
    light, surface = LIGHTS["directional"], random_surface(0)
    half = spec.unit(spec.unit(light.to_light) + spec.unit(np.abs(surface.to_eye)))
    surface = dataclasses.replace(
        surface,
        to_eye=np.abs(surface.to_eye),
        normal=np.float32(half + surface.normal * roughness**2),
        roughness=np.full_like(surface.roughness, roughness),
    )
    found = get(renderer, br.pbr.shade(surface, [light]))
    np.testing.assert_allclose(found, spec.direct_light(surface, [light]), rtol=1e-4)


def test_environment_light_is_near_its_monte_carlo_integral(renderer):
    """docs/materials.md has the table, from more samples."""
    panorama = spec.sky(spec.panorama_directions(128))
    found, expected = spec.environment_errors(renderer, spec.sky, panorama, normals=12, strata=32)
    errors = spec.relative_errors(found, expected)
    assert errors[:2, 2].max() < 0.03  # Smooth metal, at any angle.
    assert errors[:, 0, :3].max() < 0.06  # Dielectrics, up to 60 degrees.
    assert errors[:, :, :2].max() < 0.1  # Anything, up to 30 degrees.
    assert errors.max() < 0.35
    assert errors.mean() < 0.07


def white_surface(metallic):
    roughness, angle = np.meshgrid(np.linspace(0, 1, 37), np.linspace(0, np.pi / 2, 41))
    to_eye = np.stack([np.sin(angle), np.cos(angle), 0 * angle], -1)[None]
    normal = np.broadcast_to(UP, to_eye.shape)
    return br.pbr.Surface(
        normal=normal, to_eye=to_eye, base_color=1, metallic=metallic, roughness=roughness
    )


@pytest.mark.parametrize("size", [16, 64])
def test_a_white_furnace_gains_nothing_and_loses_only_what_a_rough_metal_does(renderer, size):
    def furnace(metallic, **settings):
        white = br.Environment(WHITE, size=size, **settings)
        return get(renderer, br.pbr.shade(white_surface(metallic), environment=white))[0, ..., 0]

    np.testing.assert_allclose(furnace(0), 1, atol=1e-5)
    for metallic in (0, 0.5, 1):
        np.testing.assert_allclose(furnace(metallic, multiple_scattering=True), 1, atol=1e-5)
    metal, surface = furnace(1), white_surface(1)
    assert metal.min() > 0.3
    assert metal.max() < 1 + 1e-5
    for row, column in itertools.product(range(0, 37, 6), repeat=2):
        roughness, view = surface.roughness[row, column], surface.to_eye[0, row, column]
        (expected,) = spec.monte_carlo(lambda _: 1, 1, 1, roughness, UP.ravel(), view, 96)
        assert metal[row, column] == pytest.approx(expected, abs=0.006)


def test_each_prefiltered_level_is_the_convolution_with_its_lobe(renderer):
    """The sun is one texel, and gives most of the light."""
    size, start = 64, 6 * 64**2
    directions = cube_directions(size).reshape(-1, 3)
    cube = np.float32(spec.sky(directions))
    cube[2 * size**2 + 5 * size + 20] = 1e5  # Near an edge of the top side.
    levels = get(renderer, br.Environment(cube.reshape(6, size, size, 3), cube=True).prefilter())
    assert np.array_equal(levels[:start], cube)
    for alpha, side in zip(2.0 ** np.arange(-5, 1), (64, 32, 16, 16, 16, 16), strict=True):
        level, start = levels[start : start + 6 * side**2], start + 6 * side**2
        chosen = np.argsort(-level[:, 0])[np.geomspace(1, len(level) - 1, 60).astype(int)]
        cosines = (cube_directions(side).reshape(-1, 3)[chosen] @ directions.T).clip(0)
        weights = spec.distribution(alpha, np.sqrt((1 + cosines) / 2)) * cosines
        weights *= np.abs(directions).max(1) ** 3
        errors = np.abs(level[chosen] / (weights @ cube / weights.sum(1)[:, None]) - 1)
        assert np.median(errors) < 0.06, alpha
        assert np.quantile(errors, 0.9) < 0.2, alpha
    assert start == len(levels)


@pytest.mark.parametrize(("row", "column"), [(100, 37), (127, 128), (5, 300), (140, 511)])
def test_a_small_sun_keeps_its_power_in_a_smaller_cube_map(renderer, row, column):
    panorama = np.zeros((256, 512, 3), np.float32)
    sine = np.sin(np.pi * (row + 0.5) / 256)
    width = round(1 / sine)  # Texels narrow towards the poles, and a sun does not.
    panorama[row, column : column + width] = 1
    cube = get(renderer, br.Environment(panorama, size=32).prefilter())[: 6 * 32**2, 0]
    areas = np.abs(cube_directions(32)).max(-1).ravel() ** 3 * 4 / 32**2
    expected = width * sine * (np.pi / 256) ** 2
    assert cube @ areas == pytest.approx(expected, rel=0.12)


def test_a_mirror_and_the_backdrop_show_the_panorama_the_same_way_round(renderer):
    """Each texel's colour is its direction."""
    turn = np.float32([[0, 0, 1], [1, 0, 0], [0, 1, 0]])
    camera = br.Camera.orbit(views=5, distance=3, elevation=40, height=6, width=8)
    rays = get(renderer, br.volume.rays(camera).directions)
    mirror = br.pbr.Surface(normal=rays, to_eye=rays, base_color=1, metallic=1, roughness=0)
    for environment in (
        br.Environment(spec.panorama_directions(64), rotation=turn),
        br.Environment(cube_directions(24), cube=True, rotation=turn[None]),
    ):
        for image in (
            br.pbr.shade(mirror, environment=environment),
            br.pbr.backdrop(environment, camera),
        ):
            np.testing.assert_allclose(get(renderer, image), rays @ turn.T, atol=0.02)


def test_each_view_may_have_its_own_environment(renderer):
    skies, weights = np.abs(noise(1, 2, 8, 16, 3)), noise(2, 2, 1, 5, 3)
    normals = noise(3, 2, 1, 5, 3)

    def step(sky, views):
        paint = br.pbr.Surface(
            normal=normals[views],
            to_eye=normals[views],
            base_color=0.5,
            metallic=0.5,
            roughness=0.4,
        )
        image = br.pbr.shade(paint, environment=br.Environment(sky, size=32))
        found = renderer.gradients({image: weights[views]}, [sky], outputs=[image])
        return found.outputs[image], found[sky]

    images, gradients = step(skies, slice(None))
    for view in range(2):
        image, gradient = step(skies[view], slice(view, view + 1))
        assert np.array_equal(images[view], image[0])
        assert np.array_equal(gradients[view], gradient)


def test_the_gradient_of_a_large_environment_is_the_transpose(renderer):
    """The operators' cases are too small to reach every kernel."""
    cube = noise(1, 6, 128, 128, 3)
    levels = br.Environment(cube, cube=True).prefilter()
    image = get(renderer, levels)
    upstream = image * (np.arange(len(image)) >= cube.size // 3)[:, None]
    gradient = renderer.gradients({levels: upstream}, [cube])[cube]
    assert np.vdot(np.float64(gradient), cube) == pytest.approx(
        np.vdot(np.float64(upstream), image), rel=1e-5
    )


def test_extreme_surfaces_give_finite_light_and_gradients(renderer):
    """Zero roughness, and directions that graze, oppose each other or vanish."""
    tiny = [[1, 1e-30, 0], [1, 1e-12, 0], [1, -1e-7, 0], [1e-42, 0, 0]]
    vectors = [[0, 1, 0], [0, -1, 0], [1, 0, 0], [-1, 0, 0], [0, 0, 0], [1e30, 1e30, 0], *tiny]
    rows = list(itertools.product(vectors, vectors, [-1, 0, 1e-20, 0.5**0.5, 1, 2], [0, 1]))
    normal, to_eye, roughness, metallic = (
        np.float32(x)[None, None] for x in zip(*rows, strict=True)
    )
    position, sky = np.zeros_like(normal), np.abs(noise(1, 4, 8, 3))
    surface = br.pbr.Surface(
        normal=normal,
        to_eye=to_eye,
        base_color=0.5,
        metallic=metallic,
        roughness=roughness,
        position=position,
    )
    lights = [br.DirectionalLight(np.float32(v), [1, 1, 1]) for v in vectors[:4] + tiny[:3]]
    lights += [br.PointLight([0, 0, 0], [1, 1, 1]), br.SpotLight([0, 1, 0], [0, 0, 0], [1, 1, 1])]
    image = br.pbr.shade(surface, lights, br.Environment(sky, multiple_scattering=True))
    wrt = [normal, to_eye, roughness, metallic, position, sky, *(x.to_light for x in lights[:7])]
    found = renderer.gradients({image: None}, wrt, outputs=[image])  # It refuses NaN and Inf.
    assert found.outputs[image].min() >= 0


def disc(radius, height=1.0):
    angles = np.arange(64) * np.pi / 32
    rim = np.column_stack([np.cos(angles), 0 * angles, np.sin(angles)])
    faces = [[64, k, (k + 1) % 64] for k in range(64)]
    return br.Mesh(
        br.array.multiply(np.vstack([rim, [0, 0, 0]]), radius) + np.array([0, height, 0]), faces
    )


def floor(count=200, reach=1.0):
    x, z = (np.mgrid[:count, :count] + 0.5) / count * 2 * reach - reach
    return np.stack([x, 0 * x, z], -1)[None]


SHADOW = br.Shadow(size=256, bounds=[0, 0.5, 0, 1.5])
CASTERS = {
    1: br.DirectionalLight([0, 1, 0], [1, 1, 1], shadow=SHADOW),
    1.5: br.SpotLight([0, 3, 0], [0, 0, 0], [1, 1, 1], outer_angle=30, shadow=SHADOW),
}
"""By how much larger than an occluder at height 1 its shadow on the floor is."""


@pytest.mark.parametrize("scale", CASTERS)
def test_a_discs_shadow_has_its_area_and_grows_with_its_radius(renderer, scale):
    radius = np.array(0.5, np.float32)
    scene = br.Mesh.join([disc(radius), disc(2, height=0)])
    area = br.array.sum(1 - br.pbr.shadow(scene, CASTERS[scale], floor())) * (4 / 200**2)
    found = renderer.gradients({area: None}, [radius], outputs=[area])
    assert found.outputs[area] == pytest.approx(np.pi * (0.5 * scale) ** 2, rel=0.02)
    assert found[radius] == pytest.approx(2 * np.pi * 0.5 * scale**2, rel=0.03)


def test_a_shadow_moves_with_its_light(renderer):
    def centroid(to_light):
        light = br.DirectionalLight(to_light, [1, 1, 1], shadow=SHADOW)
        dark = 1 - br.pbr.shadow(disc(0.4), light, floor())
        return br.array.sum(dark * floor()[..., 0]) / br.array.sum(dark)

    to_light = np.float32([0.3, 1, 0])
    value = centroid(to_light)
    found = renderer.gradients({value: None}, [to_light], outputs=[value])
    assert found.outputs[value] == pytest.approx(-0.3, abs=0.003)
    np.testing.assert_allclose(found[to_light], [-1, 0.3, 0], atol=0.03)


@pytest.mark.parametrize("scale", [1e-4, 1, 1e4])
def test_a_convex_mesh_does_not_shade_its_own_lit_side(renderer, scale):
    ball = br.shapes.sphere(4)
    mesh = br.Mesh((ball.vertices + 3) * scale, ball.faces, materials=[br.PbrMaterial()])
    camera, sun = (
        br.Camera.orbit(mesh, height=96, width=96),
        br.DirectionalLight([1, 2, 1], [3] * 3),
    )
    bare, shaded = (
        renderer.render(mesh, camera, lights=[dataclasses.replace(sun, shadow=shadow)]).color
        for shadow in (None, br.Shadow(size=512))
    )
    assert np.abs(shaded - bare).max() < 0.01 < 0.9 < bare.max()


def test_points_outside_a_shadow_map_are_lit(renderer):
    points = np.float32([[[[0, -50, 0], [9, 0, 0], [0, 2, 0], [0, 9, 0], [0.7, -50, 0.7]]]])
    np.testing.assert_allclose(
        get(renderer, br.pbr.shadow(disc(0.5), CASTERS[1], points)).ravel(),
        [0, 1, 1, 1, 1],
        atol=1e-6,
    )
    np.testing.assert_allclose(
        get(renderer, br.pbr.shadow(disc(0.5), CASTERS[1.5], points)).ravel(),
        [0, 1, 1, 1, 0],
        atol=1e-6,
    )
    nothing = br.Mesh(np.zeros((0, 3)), np.zeros((0, 3), int))
    assert get(renderer, br.pbr.shadow(nothing, LIGHTS["directional"], points)).min() == 1


def test_cut_outs_let_light_through_in_each_view_and_glass_casts_no_shadow(renderer):
    def visibility(**material):
        mesh = disc(0.5).replace(materials=[br.PbrMaterial(**material)])
        return (
            get(renderer, br.pbr.shadow(mesh, CASTERS[1], np.zeros((2, 1, 1, 3))))
            .round(3)
            .ravel()
            .tolist()
        )

    assert visibility() == [0, 0]  # Single-sided, and facing away from the light.
    assert visibility(alpha_mode="blend") == [1, 1]
    assert visibility(alpha_mode="mask", base_color=[[1, 1, 1, 0.4], [1, 1, 1, 0.6]]) == [1, 0]


def test_bent_normals_have_gradients(renderer):
    inputs = {"normal": noise(1, 20, 3), "tangent": noise(2, 20, 4), "local": noise(3, 20, 3)}
    check_gradients(renderer, lambda **arrays: [br.pbr.bend_normals(**arrays)], inputs)


def spot(**settings):
    return br.SpotLight([0, 3, 0], [0, 0, 0], [1, 1, 1], **settings)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "lights: give some, or an environment"),
        ({"lights": [br.DirectionalLight([0, 0, 0], [1, 1, 1])]}, r"lights\[0\].to_light: is zero"),
        (
            {"lights": [spot(), br.SpotLight([1, 1, 1], [1, 1, 1], [1, 1, 1])]},
            r"\[1\].target: is the",
        ),
        ({"lights": [br.PointLight([0, 1, 0], [1, 1])]}, r"lights\[0\].color: "),
        ({"lights": [br.PointLight([0, 1], [1, 1, 1])]}, r"lights\[0\].position: "),
        ({"lights": [spot(range=-1)]}, r"lights\[0\].range: "),
        ({"lights": [spot(inner_angle=50)]}, r"lights\[0\].inner_angle: "),
        ({"lights": [spot(outer_angle=float("nan"))]}, r"lights\[0\].outer_angle: "),
        ({"lights": [spot(outer_angle=85, shadow=br.Shadow())]}, r"lights\[0\].outer_angle: "),
        ({"lights": [spot(shadow=br.Shadow(size=0))]}, r"lights\[0\].shadow.size: "),
        ({"lights": [spot(shadow=br.Shadow(blur=65))]}, r"lights\[0\].shadow.blur: "),
        ({"lights": [spot(shadow=br.Shadow(bias=0))]}, r"lights\[0\].shadow.bias: "),
        (
            {"lights": [spot(shadow=br.Shadow(bounds=[0, 0, 0, -1]))]},
            r"lights\[0\].shadow.bounds: ",
        ),
        (
            {"lights": [br.DirectionalLight([0, 0, 0], [1, 1, 1], shadow=br.Shadow())]},
            r"lights\[0\].to_light: is zero",
        ),
        ({"environment": np.ones((4, 8, 4))}, "environment.texels: "),
        ({"environment": np.ones((0, 8, 3))}, "environment.texels: must not be empty"),
        ({"environment": br.Environment(np.ones((6, 4, 5, 3)), cube=True)}, "environment.texels: "),
        ({"environment": br.Environment(WHITE, size=48)}, "environment.size: "),
        ({"environment": br.Environment(WHITE, rotation=np.eye(4))}, "environment.rotation: "),
        ({"environment": br.Environment(WHITE, prefiltered=np.ones((9, 3)))}, ".prefiltered: "),
    ],
)
def test_a_bad_light_is_named(renderer, options, message):
    mesh = br.shapes.cube().replace(materials=[br.PbrMaterial()])
    with pytest.raises(br.InvalidArgumentError, match=message):
        renderer.render(mesh, br.Camera.orbit(mesh, height=4, width=4), **options)


def test_shading_alone_refuses_a_shadow_and_too_many_lights(renderer):
    paint = br.pbr.Surface(normal=UP, to_eye=UP, base_color=1, metallic=0, roughness=1)
    with pytest.raises(br.InvalidArgumentError, match="needs a mesh: give it the result of pbr"):
        get(renderer, br.pbr.shade(paint, [CASTERS[1]]))
    with pytest.raises(br.InvalidArgumentError, match="position: is required"):
        get(renderer, br.pbr.shade(paint, [spot()]))
    with pytest.raises(br.LimitError, match="limit of 256"):
        get(renderer, br.pbr.shade(paint, [LIGHTS["directional"]] * 257))
