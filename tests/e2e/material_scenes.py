"""A scene with every kind of material and light. It takes only exact arithmetic."""

import numpy as np

import bitraster as br
from tests.e2e.helpers import QUAD_FACES, noise

QUAD_UV = np.float32([[0, 0], [1, 0], [1, 1], [0, 1]])


def quad(corners, material):
    return br.Mesh(np.float32(corners), QUAD_FACES, uv=QUAD_UV, materials=[material])


def still_life(size, with_glass=True):
    """The mesh, a camera of two views, the lights and the environment."""
    color, packed, bumps, leaves = (np.abs(noise(i, 32, 24, 4)) for i in range(4))
    ground = br.PbrMaterial(
        base_color_map=br.Texture(color, "anisotropic"),
        metallic_roughness_map=packed,
        occlusion_map=packed,
        srgb_maps=True,
    )
    gold = br.PbrMaterial(
        base_color=np.float32([1, 0.8, 0.3]),
        metallic=np.float32(0.9),
        roughness=np.float32(0.3),
        normal_map=bumps[..., :3] / 4 + np.float32([0.4, 0.4, 0.7]),
        emissive_map=color[..., :1] / 8,
    )
    fence = br.PbrMaterial(base_color_map=leaves[:6, :6], alpha_mode="mask", double_sided=True)
    glass = br.PbrMaterial(
        base_color=np.float32([0.3, 0.6, 1, 0.4]),
        roughness=np.float32(0.1),
        alpha_mode="blend",
        double_sided=True,
    )
    ball = br.shapes.sphere(2, radius=0.6)
    parts = [
        quad([[-2, -0.6, 2], [2, -0.6, 2], [2, -0.6, -2], [-2, -0.6, -2]], ground),
        ball.replace(uv=ball.vertices[:, :2], materials=[gold]),
        quad([[-1, -0.6, 1], [0, -0.6, 1.2], [0, 0.7, 1.2], [-1, 0.7, 1]], fence),
        br.Mesh(ball.vertices + np.float32([0.8, 0, 0.9]), ball.faces, materials=[glass]),
    ]
    camera = br.Camera.orbit(views=2, distance=4.5, elevation=25, height=size, width=size + 7)
    lights = [
        br.DirectionalLight([-1, 2, 2], np.float32([2, 2, 2]), shadow=br.Shadow(size=96)),
        br.SpotLight([2, 3, 0], [0, 0, 0], np.float32([9, 5, 5]), shadow=br.Shadow(size=50)),
        br.PointLight([0, 2, -2], np.float32([2, 4, 2]), range=5),
    ]
    environment = br.Environment(np.abs(noise(5, 40, 80, 3)), size=64, multiple_scattering=True)
    return br.Mesh.join(parts[: 4 if with_glass else 3]), camera, lights, environment
