"""Each setting of Go's typed API gives the bits of the same call in Python.

The Go side of each scene is in client/go/internal/scenes.
"""

import shutil
import subprocess

import numpy as np
import pytest

import bitraster as br
from tests.e2e.helpers import serving
from tools.manual import ROOT

HEIGHT, WIDTH = 16, 24
SIZE = {"height": HEIGHT, "width": WIDTH}
FIT_STEPS = 6


def array(*values):
    return np.array(values, np.float32)


def number(value):
    return np.array(value, np.float32)


def pattern(*shape):
    return ((7 * np.arange(np.prod(shape)) + 3) % 17 / 16).astype(np.float32).reshape(shape)


def octahedron():
    vertices = array(1, 0, 0, -1, 0, 0, 0, 1.25, 0, 0, -1, 0, 0, 0, 1, 0, 0, -0.75).reshape(6, 3)
    faces = [0, 4, 2, 2, 1, 4, 1, 3, 4, 3, 0, 4, 2, 0, 5, 1, 2, 5, 3, 1, 5, 0, 3, 5]
    return br.Mesh(vertices, np.reshape(faces, (8, 3)), pattern(6, 3))


def front_camera():
    return br.Camera.look_at([1, 1, 4], **SIZE)


def render(client, mesh, camera, *more, **options):
    f = br.ops.render_mesh(mesh, camera, **options)
    images = client.evaluate(
        f.color, f.alpha, f.depth, f.face_id, f.barycentrics, f.normal, f.position
    )
    upstream = {f.depth: None, f.color: pattern(*f.color.shape)}
    return [images.fingerprint, client.gradients(upstream, [mesh.vertices, *more]).fingerprint]


def cameras(client):
    mesh = octahedron()
    eye, target, up, degrees = array(1, 2, 4), array(0, 0.25, 0), array(1, 4, 0), number(50)
    camera = br.Camera.look_at(eye, target, up, fov=degrees, **SIZE)
    yield "look_at", render(client, mesh, camera, eye, target, up, degrees)
    place = {
        "target": target,
        "distance": number(4),
        "azimuth": array(10, 100),
        "elevation": number(25),
    }
    camera = br.Camera.orbit(near=3.25, far=4.25, **place, **SIZE)
    yield "orbit", render(client, mesh, camera, *place.values())

    lens = {
        "intrinsics": array(20, 22, 11, 9),
        "pose": array([1, 0, 0, 0.25], [0, 1, 0, 0], [0, 0, 1, 3]),
        "distortion": array(0.125, -0.0625, 0.03125, 0.015625),
    }
    camera = br.Camera(**lens, **SIZE)
    yield "lens", render(client, mesh, camera, *lens.values())
    yield "fisheye", render(client, mesh, camera.replace(projection="fisheye"), camera.distortion)
    camera = camera.replace(projection="orthographic", distortion=None, intrinsics=[6, 6, 12, 8])
    yield "orthographic", render(client, mesh, camera)

    motion = array(4, 1, 2, 0), array(0.25, 0, 0.5), array(1, 0.5, 1.25)
    moved = mesh.transformed(br.pose(*motion))
    yield "transformed", render(client, moved, front_camera(), mesh.vertices, *motion)


def surfaces(client):
    mesh, camera = octahedron(), front_camera()
    lights = {
        "ambient": array(0.25, 0.125, 0.5),
        "directions": pattern(2, 3),
        "colors": pattern(1, 2, 3),
        "specular": array(0.5, 0.25, 0.25),
        "shininess": number(8),
        "harmonics": pattern(4, 3),
    }
    background = array(0.5, 0.25, 1)
    lit = {"lighting": br.Lighting(**lights, two_sided=True), "background": background}
    yield (
        "lit",
        render(client, mesh, camera, *lights.values(), background, flat_shading=True, **lit),
    )
    yield "edge", render(client, mesh, camera, silhouette="edge", cull="back")
    yield "hard", render(client, mesh, camera, silhouette="none", cull="front")
    halo = br.SoftMask(sharpness=50, reach=0.25, max_faces=2)
    yield "soft", render(client, mesh, camera, silhouette="soft", soft=halo)

    colors, normals = br.Attribute(pattern(8, 2), "face"), br.Attribute(pattern(8, 3, 3), "corner")
    flat = mesh.replace(attributes=colors, normals=normals)
    yield "layouts", render(client, flat, camera, colors.values)

    corners = [[0, 1, 2], [1, 2, 0], [2, 0, 1], [0, 2, 1], *[[0, 1, 2]] * 4]
    uv = br.Attribute(array([-1, -0.5], [2.5, -1], [0.5, 2]), indices=corners)
    textures = [
        br.Texture(pattern(8, 8, 3), max_level=1),
        br.Texture(pattern(4, 8, 3), "bilinear", "mirror", boundary_v="wrap"),
        br.Texture(pattern(4, 4, 3), "nearest", "clamp"),
        br.Texture(pattern(8, 4, 3), "one_level", "zero"),
    ]
    mesh = mesh.replace(attributes=None, uv=uv, textures=textures, face_materials=[0, 1, 2, 3] * 2)
    texels = [texture.texels for texture in textures[:2]]
    yield "textured", render(client, mesh, camera, uv.values, *texels)


def materials(client):
    texels, white = pattern(8, 8, 4), array(4, 4, 4)
    placed = br.assets.Map(
        texture=br.Texture(texels, "anisotropic"),
        uv_set=1,
        transform=array([2, 0, 0.25], [0.5, 1, 0]),
    )
    pane = br.PbrMaterial(
        base_color=[1, 0.5, 0.25, 0.75],
        metallic=0.5,
        roughness=0.75,
        emissive=[0.25, 0, 0],
        normal_scale=0.5,
        occlusion_strength=0.25,
        base_color_map=placed,
        metallic_roughness_map=pattern(4, 8, 3),
        normal_map=pattern(4, 8, 4),
        occlusion_map=pattern(4, 8, 1),
        emissive_map=pattern(4, 8, 2),
        srgb_maps=True,
        alpha_mode="blend",
        double_sided=True,
    )
    leaf = br.PbrMaterial(
        base_color_map=pattern(4, 8, 4), alpha_mode="mask", alpha_cutoff=0.375, unlit=True
    )
    mesh = octahedron().replace(
        uv=pattern(6, 2),
        more_uv=[br.Attribute(pattern(8, 3, 2), "corner")],
        tangents=pattern(6, 4),
        materials=[pane, leaf],
        face_materials=[0, 0, 1, 0, 0, 0, 1, 0],
    )
    shadow = br.Shadow(size=16, blur=3, bias=0.125, bounds=[0, 0, 0, 2])
    lights = [
        br.DirectionalLight([0, 1, -1], white, shadow=br.Shadow(size=32, blur=0)),
        br.PointLight([2, 0, 2], white, range=4),
        br.SpotLight([-2, -2, 2], [0, 0, 0], white, inner_angle=5, outer_angle=30, shadow=shadow),
    ]
    sky = br.Environment(
        pattern(6, 2, 2, 3), cube=True, size=32, rotation=pattern(3, 3), multiple_scattering=True
    )
    options = {"lights": lights, "environment": sky, "background": [0, 0.5, 0], "max_layers": 1}
    yield "materials", render(client, mesh, front_camera(), texels, white, sky.texels, **options)
    color = br.ops.render_mesh(mesh, front_camera(), **options).color
    yield "display", [client.evaluate(br.color.to_srgb(br.color.tone_map(color))).fingerprint]


def losses(client):
    mesh = octahedron()
    frame = br.ops.render_mesh(mesh, front_camera())
    photo, plane = pattern(1, HEIGHT, WIDTH, 3), pattern(1, HEIGHT, WIDTH)
    for name, loss in {
        "l2": br.losses.l2(frame.color, photo),
        "l1": br.losses.l1(frame.color, photo, plane),
        "huber": br.losses.huber(frame.color, photo, delta=0.25),
        "depth": br.losses.depth(frame.depth, plane, plane, penalty="huber", delta=3),
        "iou": br.losses.iou(frame.alpha, plane, plane),
        "total_variation": br.losses.total_variation(frame.color),
        "laplacian": br.losses.laplacian(mesh),
        "edge_length": br.losses.edge_length(mesh, 0.5),
        "normal_consistency": br.losses.normal_consistency(mesh),
    }.items():
        gradients = client.gradients({loss.total: None}, [mesh.vertices])
        yield name, [client.evaluate(*loss).fingerprint, gradients.fingerprint]


def fits(client):
    mesh, azimuth, photos = octahedron(), array(0, 90, 180, 270), pattern(4, HEIGHT, WIDTH, 3)
    frame = br.ops.render_mesh(mesh, br.Camera.orbit(distance=4, azimuth=azimuth, **SIZE))
    terms = {
        "color": br.losses.l2(frame.color, photos),
        "smooth": br.losses.laplacian(mesh, mesh.attributes),
    }
    rate, adam = 0.0625, {"beta1": 0.5, "beta2": 0.75, "epsilon": 1e-4}
    schedule = br.Schedule(warmup_steps=2, decay_steps=3, decay="cosine", final_factor=0.25)
    for name, parameter in {
        "adam": br.Adam(mesh.attributes, rate, min=0.25, max=0.75, **adam),
        "sgd": br.Sgd(mesh.vertices, rate, momentum=0.5, max=1),
        "large_steps": br.LargeSteps(mesh.vertices, rate, faces=mesh.faces, smoothing=3, **adam),
        "defaults": br.LargeSteps(mesh.vertices, rate, faces=mesh.faces),
        "schedule": br.Adam(mesh.vertices, rate, schedule=schedule),
    }.items():
        problem = br.Problem(
            terms,
            [parameter],
            weights={"color": 2, "smooth": 0.125},
            batch=br.MiniBatch([azimuth, photos], size=2, seed=5),
        )
        with client.optimize(problem, steps=FIT_STEPS) as fit:
            *_, last = fit
        yield name, [last.fingerprint]


def any_operator(client):
    points = octahedron().vertices
    pixels = br.project(points, front_camera()).pixels
    gradients = client.gradients({pixels: None}, [points])
    yield "project", [client.evaluate(pixels).fingerprint, gradients.fingerprint]


@pytest.mark.skipif(not shutil.which("go"), reason="needs go")
def test_go_gives_pythons_bits():
    with serving() as (server, client):
        command = ["go", "run", "./internal/scenes", "-server", server.address]
        printed = subprocess.check_output(command, cwd=ROOT / "client/go", text=True)
        groups = cameras, surfaces, materials, losses, fits, any_operator
        expected = dict(scene for group in groups for scene in group(client))
    assert {name: rest for name, *rest in map(str.split, printed.splitlines())} == expected
    assert len({last for *_, last in expected.values()}) == len(expected)
