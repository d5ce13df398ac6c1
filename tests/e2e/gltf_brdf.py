"""Appendix B of the glTF 2.0 specification in float64, and its Monte Carlo integral.

It follows the specification's own steps, and shares nothing with the server.
"""

import itertools

import numpy as np

import bitraster as br

ROUGHNESSES = (0.0, 0.1, 0.2, 0.35, 0.5, 0.7, 1.0)
METALNESSES = (0.0, 0.5, 1.0)
ANGLES = (0, 30, 60, 80)
"""Between the normal and the direction to the eye, in degrees."""
BASE_COLOR = np.array([0.9, 0.6, 0.3])


def dot(a, b):
    return (a * b).sum(-1, keepdims=True)


def unit(vectors):
    vectors = np.asarray(vectors, np.float64)
    return vectors / np.sqrt(dot(vectors, vectors))


def mix(a, b, share):
    return a * (1 - share) + b * share


def distribution(alpha, nh):
    return alpha**2 * (nh > 0) / (np.pi * (nh**2 * (alpha**2 - 1) + 1) ** 2)


def brdf(color, metallic, roughness, n, v, l):  # noqa: E741
    """For unit vectors. The numbers have a last axis of 1."""
    h, alpha = unit(l + v), roughness**2
    nl, nv = np.abs(dot(n, l)), np.abs(dot(n, v))
    visibility = (dot(h, l) > 0) * (dot(h, v) > 0) / 2
    visibility = visibility / (
        nv * np.sqrt(alpha**2 + (1 - alpha**2) * nl**2)
        + nl * np.sqrt(alpha**2 + (1 - alpha**2) * nv**2)
    )
    specular = visibility * distribution(alpha, dot(n, h))
    weight = (1 - np.abs(dot(v, h))) ** 5
    metal = specular * (color + (1 - color) * weight)
    dielectric = mix(color / np.pi, specular, 0.04 + 0.96 * weight)
    return mix(dielectric, metal, metallic)


def incident(light, position):
    """The direction to a light, and its irradiance there, by KHR_lights_punctual."""
    color = np.asarray(light.color, np.float64)
    if isinstance(light, br.DirectionalLight):
        return unit(light.to_light), color
    offset = np.asarray(light.position, np.float64) - position
    distance = np.sqrt(dot(offset, offset))
    color = color / distance**2
    if light.range:
        color = color * np.clip(1 - (distance / light.range) ** 4, 0, 1)
    if isinstance(light, br.SpotLight):
        inner, outer = np.cos(np.radians([light.inner_angle, light.outer_angle]))
        cosine = dot(unit(np.subtract(light.target, light.position)), -unit(offset))
        color = color * np.clip((cosine - outer) / max(0.001, inner - outer), 0, 1) ** 2
    return unit(offset), color


def direct_light(surface, lights):
    """For a `pbr.Surface` of arrays."""
    color, position = np.float64(surface.base_color), np.float64(surface.position)
    numbers = [np.float64(x)[..., None] for x in (surface.metallic, surface.roughness)]
    n, v, total = unit(surface.normal), unit(surface.to_eye), 0
    for light in lights:
        to_light, irradiance = incident(light, position)
        total += brdf(color, *numbers, n, v, to_light) * irradiance * dot(n, to_light).clip(0)
    return total


def around(n, heights, turns):
    """Unit vectors with the given cosines to `n`."""
    x = unit(np.cross(n, [0.36, 0.48, 0.8]))
    plane = np.cos(2 * np.pi * turns) * x + np.sin(2 * np.pi * turns) * np.cross(n, x)
    return heights * n + np.sqrt(1 - heights**2) * plane


def monte_carlo(radiance, color, metallic, roughness, n, v, strata):
    """The light that leaves towards `v`, from 2 strata² seeded, stratified samples.

    Half follow the cosine and half the GGX distribution, and the balance heuristic weighs them.
    """
    roughness = max(roughness, 0.01)
    alpha = roughness**2
    grid = np.indices((strata, strata)).reshape(2, -1, 1)
    first, second = (grid + np.random.default_rng(0).random(grid.shape)) / strata
    h = around(n, np.sqrt((1 - first) / (1 + (alpha**2 - 1) * first)), second)
    to_light = np.vstack([around(n, np.sqrt(first), second), 2 * dot(v, h) * h - v])
    to_light = to_light[dot(n, to_light)[:, 0] > 0]
    h, cosine = unit(to_light + v), dot(n, to_light)
    density = cosine / np.pi + distribution(alpha, dot(n, h)) * dot(n, h) / (4 * dot(v, h))
    terms = brdf(color, metallic, roughness, n, v, to_light) * radiance(to_light) * cosine
    return (terms / density).sum(0) / strata**2


def panorama_directions(height):
    down, across = (np.indices((height, 2 * height)) + 0.5) * np.pi / height
    return np.stack(
        [-np.sin(down) * np.cos(across), np.cos(down), -np.sin(down) * np.sin(across)], -1
    )


def sky(directions):
    """A blue sky over a dark ground, and a glow 12 degrees wide that gives a third of the light."""
    height = directions[..., 1:2]
    dome = mix(
        np.array([0.2, 0.15, 0.1]), np.array([0.5, 0.7, 1.0]), 1 / (1 + np.exp(-12 * height))
    )
    return dome + np.array([60, 50, 35]) * np.exp(130 * (dot(directions, unit([1, 1.2, 0.5])) - 1))


def environment_errors(renderer, radiance, environment, normals, strata):
    """The server's light and the integral, as `[roughness, metalness, angle, normals, 3]` each."""
    random = np.random.default_rng(1)
    directions = unit(random.normal(size=(normals, 3)))
    rows = [
        (roughness, metallic, n, around(n, np.cos(np.radians(angle)), turn))
        for roughness, metallic, angle in itertools.product(ROUGHNESSES, METALNESSES, ANGLES)
        for n, turn in zip(directions, np.arange(normals) * 0.618, strict=True)
    ]
    roughness, metallic, normal, to_eye = (
        np.float32(x)[None, None] for x in zip(*rows, strict=True)
    )
    surface = br.pbr.Surface(
        normal=normal, to_eye=to_eye, base_color=BASE_COLOR, metallic=metallic, roughness=roughness
    )
    image = br.pbr.shade(surface, environment=environment)
    expected = [monte_carlo(radiance, BASE_COLOR, m, r, n, v, strata) for r, m, n, v in rows]
    shape = len(ROUGHNESSES), len(METALNESSES), len(ANGLES), normals, 3
    return renderer.evaluate(image)[image].reshape(shape), np.reshape(expected, shape)


def relative_errors(found, expected):
    """The summed absolute error over the normals and channels, as a share of the summed light."""
    return np.abs(found - expected).sum((-2, -1)) / expected.sum((-2, -1))
