"""What materials make of a mesh: their maps, sides, alpha modes and tangents."""

import dataclasses

import numpy as np
import pytest
import torch

import bitraster as br
import bitraster.torch
from bitraster._io.color_spaces import to_linear
from bitraster.assets import Map
from tests.e2e.finite_differences import check_gradients
from tests.e2e.helpers import assert_pinned, fingerprints, noise, pinhole, pixel_camera, rectangle
from tests.e2e.material_scenes import QUAD_UV, still_life

CAMERA = pixel_camera(4, 4)
SUN = br.DirectionalLight([0.3, -0.5, -1], [3, 3, 3])


def get(renderer, value):
    return renderer.evaluate(value)[value]


def sheet(depth=1.0, front=True, right=5, **material):
    """A square that fills the camera's image. Its UVs run from 0 to 1 across that image."""
    mesh = rectangle(-1, -1, right, 5, depth)
    faces = mesh.faces[:, ::-1].copy() if front else mesh.faces
    return br.Mesh(
        mesh.vertices, faces, uv=mesh.vertices[:, :2] / 4, materials=[br.PbrMaterial(**material)]
    )


def glass(depth, color, **settings):
    return sheet(depth, base_color=color, alpha_mode="blend", unlit=True, **settings)


def properties(renderer, mesh, *names):
    surface = br.pbr.rasterize(mesh, CAMERA)
    return [get(renderer, getattr(surface, name))[0] for name in names]


def test_factors_multiply_their_maps_and_the_vertex_colours(renderer):
    color, packed, glow, shade = (np.abs(noise(i, 4, 4, 4)) for i in range(4))
    mesh = sheet(
        base_color=[0.5, 0.6, 0.7, 0.8],
        metallic=0.3,
        roughness=0.9,
        emissive=[1, 2, 3],
        occlusion_strength=0.25,
        base_color_map=color,
        metallic_roughness_map=packed,
        emissive_map=glow,
        occlusion_map=shade,
        alpha_mode="blend",
        srgb_maps=True,
    ).replace(attributes=np.tile([0.9, 0.5, 0.2, 0.5], (4, 1)))
    expected = {
        "base_color": to_linear(color[..., :3]) * [0.45, 0.3, 0.14],
        "opacity": color[..., 3] * 0.4,
        "roughness": packed[..., 1] * 0.9,
        "metallic": packed[..., 2] * 0.3,
        "emissive": to_linear(glow[..., :3]) * [1, 2, 3],
        "occlusion": 1 + 0.25 * (shade[..., 0] - 1),
    }
    for name, found in zip(expected, properties(renderer, mesh, *expected), strict=True):
        np.testing.assert_allclose(found, expected[name], atol=3e-6, err_msg=name)


def test_a_missing_factor_is_one_unless_that_would_make_a_metal_or_a_lamp(renderer):
    names = "base_color", "roughness", "occlusion", "opacity", "metallic", "emissive"
    assert [x.mean() for x in properties(renderer, sheet(), *names)] == [1, 1, 1, 1, 0, 0]
    grey = np.full((1, 1, 1), 0.5)
    mapped = sheet(metallic_roughness_map=grey, emissive_map=grey)
    assert [x.mean() for x in properties(renderer, mapped, *names)] == [1, 0.5, 1, 1, 0.5, 0.5]


def test_srgb_is_decoded_before_it_is_filtered(renderer):
    checks = np.uint8(np.indices((16, 16, 1)).sum(0) % 2 * 255)
    (color,) = properties(renderer, sheet(base_color_map=checks, srgb_maps=True), "base_color")
    np.testing.assert_allclose(color, 0.5, atol=1e-6)


def test_each_material_places_each_map_by_its_own_set_and_transform(renderer):
    texels = np.abs(noise(1, 4, 4, 3))
    image = br.Texture(texels, "nearest")
    transposed = Map(texture=image, transform=np.array([[0, 1, 0], [1, 0, 0.25]]))
    near = sheet(1, right=2, base_color_map=transposed, emissive_map=image)
    far = sheet(2, base_color_map=Map(texture=image, uv_set=1))
    scene = br.Mesh.join([near, far.replace(more_uv=[1 - far.uv])])
    color, glow = properties(renderer, scene, "base_color", "emissive")
    assert np.array_equal(color[:, :2], np.roll(texels, -1, 0).swapaxes(0, 1)[:, :2])
    assert np.array_equal(color[:, 2:], texels[::-1, ::-1][:, 2:])
    assert np.array_equal(glow, texels * (np.arange(4) < 2)[:, None])


@pytest.mark.parametrize("lens", [None, [0.01, 0, 0, 0]])
def test_only_a_double_sided_material_shows_its_back_and_lights_it_as_its_front(renderer, lens):
    camera, wall = pinhole(4, 4, 8, distortion=lens), sheet(3, base_color=[0, 0, 1])

    def draw(**settings):
        bumps = np.abs(noise(1, 1, 1, 3)) * [0, 0, 0.2] + [0.5, 0.5, 0.8]
        scene = br.Mesh.join([sheet(2, base_color=[1, 0, 0], normal_map=bumps, **settings), wall])
        return renderer.render(scene, camera, lights=[SUN], outputs=["color", "normal", "depth"])

    front, back, culled = draw(), draw(front=False, double_sided=True), draw(front=False)
    np.testing.assert_allclose(back.color, front.color, atol=1e-6)
    np.testing.assert_allclose(back.normal[..., 2], -1, atol=1e-6)
    np.testing.assert_allclose(culled.depth, 3, atol=1e-6)
    assert culled.stats["faces_culled"] == [2]


def test_an_unlit_material_ignores_all_light(renderer):
    mesh = sheet(base_color=[0.2, 0.4, 0.6], emissive=[1, 1, 1], unlit=True)
    for options in ({}, {"lights": [SUN], "environment": np.ones((1, 2, 3))}):
        frame = renderer.render(mesh, CAMERA, outputs=["color", "normal"], **options)
        np.testing.assert_allclose(frame.color[0, 1, 1], [0.2, 0.4, 0.6], rtol=1e-6)
        assert frame.normal[0, 1, 1].tolist() == [0, 0, -1]


@pytest.mark.parametrize("flips", [(1, 1), (-1, 1), (1, -1), (-1, -1)])
@pytest.mark.parametrize("swaps", [False, True])
def test_a_normal_maps_x_points_right_in_its_image_and_its_y_up(renderer, flips, swaps):
    mesh = sheet(normal_map=np.array([[[0.7, 0.6, 0.9]]]), normal_scale=2)
    axes = np.diag(flips)[:: -1 if swaps else 1]  # Each row is where u or v grows.
    mesh = mesh.replace(uv=mesh.uv @ axes.T)
    expected = np.append(0.8 * axes[0] - 0.4 * axes[1], -0.8) / 1.2
    raster = br.ops.rasterize(mesh, CAMERA)
    frame = (
        br.ops.interpolate(raster, x) for x in (br.ops.normals(mesh).vertex, br.pbr.tangents(mesh))
    )
    for normal in (
        *properties(renderer, mesh, "normal"),
        get(renderer, br.pbr.bend_normals(*frame, [0.8, 0.4, 0.8]))[0],
    ):
        np.testing.assert_allclose(normal, np.broadcast_to(expected, (4, 4, 3)), atol=1e-6)


def test_tangents_are_shared_except_across_seams_and_mirrors(renderer):
    roof = np.float32([[0, 1, 0], [0, 1, 1], [-1, 0, 0], [1, 0, 0]])

    def ridge(left_uv, right_uv):
        uv = br.Attribute(np.float32([left_uv, right_uv]), "corner")
        return get(renderer, br.pbr.tangents(br.Mesh(roof, [[0, 2, 1], [0, 1, 3]], uv=uv)).values)[
            :, 0
        ]

    left, s = np.array([[0, 0], [-1, 0], [0, 1]]), 0.5**0.5
    np.testing.assert_allclose(ridge(left, [[0, 0], [0, 1], [1, 0]]), [[1, 0, 0, 1]] * 2, atol=1e-6)
    np.testing.assert_allclose(
        ridge(left, [[5, 0], [5, 1], [6, 0]]), [[s, s, 0, 1], [s, -s, 0, 1]], atol=1e-6
    )
    np.testing.assert_allclose(
        ridge(left, [[0, 0], [0, 1], [-1, 0]]), [[s, s, 0, 1], [-s, s, 0, -1]], atol=1e-6
    )


@pytest.mark.parametrize(
    "uv", [np.zeros((4, 2)), QUAD_UV[:, [0, 0]], QUAD_UV * 1e-30, QUAD_UV * 1e20]
)
def test_degenerate_uvs_give_finite_images_and_gradients(renderer, uv):
    texels = br.Texture(np.abs(noise(1, 4, 4, 3)), "anisotropic")
    mesh = sheet(normal_map=texels, roughness=0).replace(uv=uv)
    frame = renderer.render(mesh, CAMERA, lights=[SUN], outputs=["color", "normal"])
    np.testing.assert_allclose(np.linalg.norm(frame.normal, axis=-1), 1, atol=1e-5)
    gradients = renderer.backward(mesh, CAMERA, lights=[SUN], color=frame.color)
    assert np.isfinite(gradients.vertices).all()
    assert np.isfinite(gradients[texels.texels]).all()


def test_any_number_of_cut_outs_show_what_lies_behind_them(renderer):
    """Sheet k has alpha only at pixel k."""
    holes = np.eye(16).reshape(16, 4, 4, 1).repeat(2, -1)
    sheets = [
        sheet(1 + k, base_color_map=holes[k], alpha_mode="mask", unlit=True) for k in range(15)
    ]
    frame = renderer.render(br.Mesh.join(sheets), CAMERA, background=[0, 0, 1])
    assert frame.depth.ravel().tolist() == [*range(1, 16), 0]
    assert frame.alpha.ravel().tolist() == [1] * 15 + [0]
    np.testing.assert_allclose(
        frame.color.reshape(16, 3), [[1, 1, 1]] * 15 + [[0, 0, 1]], atol=1e-6
    )


@pytest.mark.parametrize(
    ("alpha", "cutoff", "shows"),
    [(1, 1, True), (0.5, 0.5, True), (0.49, 0.5, False), (0, 0, True), (1, 1.01, False)],
)
def test_alpha_at_the_cutoff_is_drawn(renderer, alpha, cutoff, shows):
    masked = sheet(base_color_map=np.full((7, 3, 4), alpha), alpha_mode="mask", alpha_cutoff=cutoff)
    depth = renderer.render(br.Mesh.join([masked, sheet(2)]), CAMERA, outputs=["depth"]).depth
    assert (depth == (1 if shows else 2)).all()


def over(layers, behind):
    for *color, alpha in reversed(layers):
        behind = alpha * np.array(color) + (1 - alpha) * np.array(behind)
    return behind


@pytest.mark.parametrize("silhouette", ["antialias", "edge", "none"])
def test_layers_blend_in_the_order_of_depth_up_to_the_first_opaque_surface(renderer, silhouette):
    colors = np.abs(noise(1, 4, 4))
    wall = sheet(3.5, right=2, base_color=[0, 1, 0, 0.1], unlit=True)
    scene = br.Mesh.join([wall, *(glass(1 + k, colors[k]) for k in (2, 0, 3, 1))])
    frame = renderer.render(scene, CAMERA, background=[0, 0, 1], silhouette=silhouette)
    np.testing.assert_allclose(frame.color[0, 1, 0], over(colors[:3], [0, 1, 0]), atol=1e-6)
    np.testing.assert_allclose(frame.color[0, 1, 3], over(colors, [0, 0, 1]), atol=1e-6)
    np.testing.assert_allclose(
        frame.alpha[0, 1, ::3], [1, 1 - np.prod(1 - colors[:, 3])], atol=1e-6
    )
    assert (frame.depth == 1).all()
    assert frame.stats["covered_pixels"] == [16]
    assert frame.stats["pixels_over_max_layers"] == [0]


def test_layers_past_the_limit_are_counted_and_hide_no_opaque_surface(renderer):
    colors = np.abs(noise(1, 3, 4))
    panes = [glass(1, colors[0]), glass(2, colors[1]), glass(3, colors[2], right=1)]
    scene = br.Mesh.join([*panes, sheet(4, base_color=[0, 1, 0], unlit=True)])
    for limit, count in {1: 16, 2: 4, 3: 0}.items():
        frame = renderer.render(scene, CAMERA, max_layers=limit)
        assert frame.stats["pixels_over_max_layers"] == [count]
        np.testing.assert_allclose(frame.color[0, 1, 0], over(colors[:limit], [0, 1, 0]), atol=1e-6)


def test_a_fit_finds_the_alpha_of_a_pane_from_none_at_all(renderer):
    def image(color):
        scene = br.Mesh.join([glass(1, color), sheet(2, base_color_map=np.abs(noise(1, 4, 4, 3)))])
        return br.ops.render_mesh(scene, CAMERA, lights=[SUN]).color

    color, truth = np.float32([0.5, 0.5, 0.5, 0]), [0.9, 0.2, 0.4, 0.6]
    loss = br.losses.l2(image(color), get(renderer, image(truth)))
    with renderer.optimize(br.Problem({"image": loss}, [br.Adam(color, 0.02)]), steps=400) as fit:
        list(fit)
        np.testing.assert_allclose(fit.parameters()[color], truth, atol=1e-3)


def test_a_panes_silhouette_has_a_gradient(renderer):
    def build(vertices):
        pane = glass(1, [1, 0.5, 0, 0.5]).replace(vertices=vertices)
        images = br.ops.render_mesh(br.Mesh.join([pane, glass(2, [0, 0, 1, 0.5])]), CAMERA)
        return [images.color, images.alpha]

    check_gradients(renderer, build, {"vertices": rectangle(0.8, 0.9, 3.3, 3.2).vertices})


def test_equal_literals_are_separate_parameters(renderer):
    found = []
    for mesh in (
        sheet(roughness=0.3, metallic=0.3),
        sheet(roughness=np.array(0.3), metallic=np.array(0.3)),
    ):
        gradients = renderer.backward(mesh, CAMERA, color=np.ones((1, 4, 4, 3)), lights=[SUN])
        found.append([gradients[factor] for factor in mesh.materials[0].tensors()])
    assert found[0] == found[1]
    assert found[0][0] != found[0][1]


def with_own_directions(renderer, layout):
    """A bumpy ball without normals and tangents, and the same with those that it would be given."""
    ball = br.shapes.sphere(1)
    bumps = br.PbrMaterial(normal_map=np.float32([[[0.7, 0.6, 0.9]]]), double_sided=True)
    ball = ball.replace(uv=ball.vertices[:, :2], materials=[bumps])
    normals = get(renderer, br.ops.normals(ball).vertex)
    normals = br.Attribute(normals[ball.faces], layout) if layout == "corner" else normals
    tangents = br.Attribute(get(renderer, br.pbr.tangents(ball).values), "corner")
    return ball, ball.replace(normals=normals, tangents=tangents)


def assert_same_normals(renderer, *meshes):
    camera = br.Camera.look_at([0.3, 0.2, 7], height=24, width=24)
    first, second = (renderer.render(m, camera, outputs=["normal"]).normal for m in meshes)
    assert first.any()
    np.testing.assert_allclose(first, second, atol=2e-3)


@pytest.mark.parametrize("layout", ["vertex", "corner"])
@pytest.mark.parametrize("scale", [[1, 1, 1], [-1.5, 1.5, 1.5]])
def test_given_normals_and_tangents_turn_as_computed_ones_do(renderer, layout, scale):
    meshes = with_own_directions(renderer, layout)
    poses = br.pose([[1, 0.2, 0.1, 0.5], [1, 0, 0.3, 0]], [[-1, 0, 0], [1, 1, 0]], scale)
    assert_same_normals(renderer, *(mesh.transformed(poses[0]) for mesh in meshes))
    assert_same_normals(renderer, *(mesh.instanced(poses) for mesh in meshes))


def test_given_normals_stay_perpendicular_to_a_stretched_mesh(renderer):
    cube = br.shapes.cube().replace(materials=[br.PbrMaterial()])
    flat = cube.replace(normals=br.Attribute(get(renderer, br.ops.normals(cube).face), "face"))
    shear = np.float32([[1, 0.5, 0.2, 0], [0, 2, 0.4, 0], [0.3, 0, 1, 0]])
    moved = cube.transformed(shear)
    expected = moved.replace(normals=br.Attribute(br.ops.normals(moved).face, "face"))
    assert_same_normals(renderer, flat.transformed(shear), expected)
    with pytest.warns(UserWarning, match="mirrors the mesh"):
        cube.transformed(np.diag([-1.0, 1, 1, 1]))


def test_meshes_with_materials_join_whatever_fields_each_has(renderer):
    bare, own = with_own_directions(renderer, "corner")
    wall = br.shapes.cube().replace(materials=[br.PbrMaterial()], attributes=np.ones((8, 3)))
    wall = wall.replace(vertices=wall.vertices + np.float32([1.5, 0, -2]))
    own = own.replace(attributes=br.Attribute(np.ones((len(own.faces), 4)), "face"))
    left = bare.transformed(br.pose(translation=[-2, 0, 0]))
    for others in ([wall], [wall, left]):
        assert_same_normals(renderer, *(br.Mesh.join([m, *others]) for m in (bare, own)))


def test_the_stages_give_the_fused_renderers_bits(renderer):
    scene, camera, lights, environment = still_life(48, with_glass=False)
    surface = br.pbr.rasterize(scene, camera)
    staged = [
        dataclasses.replace(
            light, shadow=None, visibility=br.pbr.shadow(scene, light, surface.position)
        )
        if getattr(light, "shadow", None)
        else light
        for light in lights
    ]
    image = br.ops.antialias(surface.raster, br.pbr.shade(surface, staged, environment)).image
    frame = renderer.render(scene, camera, lights=lights, environment=environment)
    assert np.array_equal(get(renderer, image), frame.color)
    points = br.ops.interpolate(surface.raster, scene.vertices)
    np.testing.assert_allclose(get(renderer, points), get(renderer, surface.position), atol=0.01)


def whole_step(size):
    scene, camera, lights, environment = still_life(size)
    images = br.ops.render_mesh(scene, camera, lights=lights, environment=environment)
    wrt = [scene.vertices, camera.pose, environment.texels, *(light.color for light in lights)]
    wrt += [tensor for material in scene.materials for tensor in material.tensors()]
    upstream = {
        x: br.Resident(noise(i, *x.shape)) for i, x in enumerate((images.color, images.alpha))
    }

    def run(renderer):
        found = renderer.gradients(
            upstream, wrt, outputs=list(upstream), fingerprint_only=[*wrt, *upstream]
        )
        return f"{found.outputs.fingerprint} {found.fingerprint}"

    return run


def test_a_whole_scene_gives_one_fingerprint(renderer):
    (found,) = fingerprints(renderer, whole_step(100), runs=4)
    assert_pinned(renderer, "still life", found)


@pytest.mark.parametrize("compiles", [False, True])
def test_pytorch_gets_the_servers_bits(renderer, torch_device, compiles):
    texels, sky = np.abs(noise(1, 4, 4, 4)), np.abs(noise(2, 2, 4, 3))
    shape, sun = sheet(), dataclasses.replace(SUN, shadow=br.Shadow(size=8))

    def draw(texels, sky):
        material = br.PbrMaterial(base_color_map=texels, alpha_mode="blend", roughness=0.5)
        mesh = br.Mesh(shape.vertices, shape.faces, uv=shape.uv, materials=[material])
        return br.ops.render_mesh(mesh, CAMERA, lights=[sun], environment=sky).color

    expected = renderer.gradients({draw(texels, sky): None}, [texels, sky])
    leaves = [torch.tensor(x, device=torch_device, requires_grad=True) for x in (texels, sky)]
    with br.embedded(torch_device) as local:

        def total(*leaves):
            return bitraster.torch.evaluate(local, draw(*leaves))[0].sum()

        (torch.compile(total, backend="aot_eager", fullgraph=True) if compiles else total)(
            *leaves
        ).backward()
    for leaf, array in zip(leaves, (texels, sky), strict=True):
        assert np.array_equal(leaf.grad.cpu().numpy(), expected[array])


def stripes_at_a_slant(renderer, name, slopes):
    """Stripes along u, 4 texels wide. Returns the samples across them."""
    stripes = br.Texture(np.float32(np.arange(64) // 4 % 2).reshape(64, 1, 1).repeat(64, 1), name)
    uv = np.stack([np.full(64, 0.3), (np.arange(64) + 0.5) / 64], -1)[None, None]
    return get(
        renderer,
        br.ops.texture([stripes], uv, np.broadcast_to(np.divide(slopes, 64), (1, 1, 64, 2, 2))),
    ).ravel()


def test_anisotropic_filtering_blurs_only_along_the_footprint(renderer):
    along, across = [[16, 0], [0, 1]], [[1, 0], [0, 16]]
    np.testing.assert_allclose(
        stripes_at_a_slant(renderer, "anisotropic", along), np.arange(64) // 4 % 2, atol=1e-5
    )
    np.testing.assert_allclose(stripes_at_a_slant(renderer, "anisotropic", across), 0.5, atol=1e-5)
    np.testing.assert_allclose(stripes_at_a_slant(renderer, "trilinear", along), 0.5, atol=1e-5)
    for round_one in (
        [[3, 0], [0, 3]],
        [[0.9, 0], [0, 0.1]],
        [[0, 0], [0, 0]],
        [[1e30, 0], [0, 1]],
    ):
        images = [
            stripes_at_a_slant(renderer, name, round_one) for name in ("anisotropic", "trilinear")
        ]
        assert np.array_equal(*images)


def test_anisotropic_filtering_is_nearer_to_supersampling_on_a_slanted_floor(renderer):
    texels = np.float32(noise(1, 32, 32, 1) > 0).repeat(4, 0).repeat(4, 1)
    corners = np.float32([[-40, 1, 1], [40, 1, 1], [40, 1, 40], [-40, 1, 40]])
    uv = corners[:, ::2] @ np.float32([[0.08, 0.06], [-0.06, 0.08]])

    def draw(name, scale):
        mesh = br.Mesh(corners, [[0, 1, 2], [0, 2, 3]], uv=uv, textures=[br.Texture(texels, name)])
        image = renderer.render(mesh, pinhole(64 * scale, 64 * scale, 64 * scale)).color
        return image.reshape(64, scale, 64, scale).mean((1, 3))[35:44]

    errors = [
        np.abs(draw(name, 1) - draw("bilinear", 16)).mean() for name in ("anisotropic", "trilinear")
    ]
    assert errors[0] < 0.5 * errors[1]


IMAGE = np.ones((2, 2, 3))


@pytest.mark.parametrize(
    ("mesh", "options", "message"),
    [
        (sheet(base_color=[1, 1]), {}, r"materials\[0\].base_color: "),
        (sheet(roughness=[1, 1, 1]), {}, r"materials\[0\].roughness: "),
        (sheet(metallic=float("nan")), {}, "metallic.*NaN"),
        (sheet(alpha_cutoff=-1), {}, r"materials\[0\].alpha_cutoff: "),
        (sheet(alpha_mode="BLEND"), {}, "alpha_mode is 'BLEND'; choose from"),
        (sheet(normal_map=np.ones((2, 2, 5))), {}, "normal_map.texels: .* 1 to 4 channels"),
        (sheet(normal_map=np.ones((2, 2))), {}, "normal_map.texels: "),
        (sheet(emissive_map=br.Texture(IMAGE, boundary="cube")), {}, "emissive_map.boundary: "),
        (sheet(normal_map=IMAGE).replace(uv=None), {}, "the mesh needs uv"),
        (sheet(normal_map=Map(texture=IMAGE, uv_set=1)), {}, "normal_map.uv_set: is 1, but the"),
        (sheet(normal_map=IMAGE[..., :1]), {}, "normal_map.texels: needs 3 channels"),
        (sheet(base_color=[255, 0, 0]), {}, "base_color holds the integer 255"),
        (sheet(base_color_map=np.uint16(IMAGE * 999)), {}, "base_color_map holds the integer 999"),
        (sheet(normal_map=Map(texture=IMAGE, transform=np.eye(3))), {}, "normal_map.transform: "),
        (sheet().replace(uv=np.ones((4, 3))), {}, r"uv_sets\[0\].values: "),
        (sheet().replace(attributes=np.ones((4, 2))), {}, "colors.values: "),
        (sheet().replace(tangents=np.ones((4, 3))), {}, "tangents.values: "),
        (sheet().replace(normals=np.ones((4, 3))), {"flat_shading": True}, "flat_shading: "),
        (sheet().replace(materials=[br.PbrMaterial()] * 2), {}, "face_materials: is required"),
        (sheet().replace(face_materials=[0, 1]), {}, r"face_materials: .* is 1, outside \[0, 1\)"),
        (sheet().replace(textures=[IMAGE]), {}, "materials or textures, not both"),
        (sheet().replace(materials=[]), {}, "the mesh has no materials"),
        (sheet(), {"lighting": br.Lighting(ambient=[1] * 3)}, "not lighting"),
        (sheet(), {"max_layers": 33}, "max_layers: "),
        (sheet(), {"screen_affine": True}, "screen_affine: "),
        (sheet(), {"background": [1]}, "background: "),
        (glass(1, None), {"silhouette": "soft"}, "silhouette.method: "),
        (glass(1, None), {"peel": np.zeros((1, 4, 4), int)}, "raster.peel: "),
    ],
)
def test_a_bad_material_is_named(renderer, mesh, options, message):
    with pytest.raises(br.InvalidArgumentError, match=message):
        renderer.render(mesh, CAMERA, lights=[SUN], **options)
