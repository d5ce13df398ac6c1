"""The stages of the renderer for meshes with materials, as functions that return lazy values.

`ops.render_mesh` and `Renderer.render` run them all. Use the stages to shade properties that are
not maps, such as a network's outputs, or to see those properties: `rasterize`, then `shade`, and
then `ops.antialias`. pbr.proto gives each formula.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from bitraster import array as xp
from bitraster import ops, volume
from bitraster._graph.mesh_settings import (
    appearance_settings,
    attribute_settings,
    light_settings,
    lighting_settings,
    mesh_view,
)
from bitraster._graph.values import Data, Node, Value, shape_of
from bitraster.camera import Camera
from bitraster.errors import InvalidArgumentError
from bitraster.lights import DirectionalLight, Environment, Light, SpotLight
from bitraster.mesh import Attribute, Mesh, Texture


@dataclass(frozen=True, eq=False, kw_only=True)
class Surface:
    """A material's properties at each pixel, which are called a G-buffer. All are differentiable.

    `rasterize` makes one. Build your own, or use `dataclasses.replace`, to shade other images. Any
    that has fewer axes than it should, such as a single number, is broadcast as in NumPy.

    Attributes:
        normal: `[B, H, W, 3]` normals of any length. Where one is zero, no light is reflected. That
            is so where no face is seen, and on unlit materials.
        to_eye: `[B, H, W, 3]` directions towards the camera, of any length.
        base_color: `[B, H, W, 3]` linear colours.
        metallic: `[B, H, W]`, from 0 to 1.
        roughness: `[B, H, W]`, from 0 to 1.
        position: `[B, H, W, 3]` world positions. Point and spot lights need them.
        occlusion: `[B, H, W]` factor on the environment's light.
        emissive: `[B, H, W, 3]` light that is added. On an unlit material it is the base colour.
        opacity: `[B, H, W]` alpha of a blended material, and 1 on the others. `shade` ignores it.
        raster: The faces that the pixels see, for `ops.interpolate` and `ops.antialias`.
    """

    normal: Data
    to_eye: Data
    base_color: Data
    metallic: Data
    roughness: Data
    position: Data | None = None
    occlusion: Data | None = None
    emissive: Data | None = None
    opacity: Data | None = None
    raster: ops.Raster | None = None


_COLORS = ("normal", "to_eye", "base_color", "position", "emissive")
_NUMBERS = ("metallic", "roughness", "occlusion")


def rasterize(
    mesh: Mesh, camera: Camera, *, peel: Data | None = None, flat_shading: bool = False
) -> Surface:
    """Finds the nearest surface that a mesh's materials let each pixel see, and its properties.

    Masked materials have their holes, and single-sided ones no back faces. A blended material is a
    surface like any other: use `peel` to see what lies behind it.

    Args:
        mesh: A mesh with `materials`.
        camera: The B views, of H by W pixels each.
        peel: The `[B, H, W]` face ids of the layer before, to get the next surface behind it.
        flat_shading: Whether computed normals are those of the faces.

    Returns:
        All the fields of a `Surface`, as lazy values that are zero where no face is seen.

    Example:
        >>> mesh = br.shapes.cube().replace(materials=[br.PbrMaterial(roughness=0.25)])
        >>> surface = br.pbr.rasterize(mesh, br.Camera.look_at([0, 0, 5], height=8, width=8))
        >>> print(renderer.evaluate(surface.roughness)[surface.roughness][0, 4, :3])
        [0.   0.25 0.25]
    """
    view = mesh_view(mesh, camera)
    node = Node(
        "rasterize_materials",
        mesh=view,
        raster={"peel": peel},
        appearance=appearance_settings(mesh, flat_shading),
    )
    face_id = node.output("face_id")

    raster = ops.Raster(
        mesh, camera, face_id, *map(node.output, ("barycentrics", "barycentric_slopes", "depth"))
    )
    images = {name: node.output(name) for name in (*_COLORS, *_NUMBERS, "opacity")}
    return Surface(**images, raster=raster)


def shade(
    surface: Surface, lights: Sequence[Light] = (), environment: Environment | Data | None = None
) -> Value:
    """Lights images of a material's properties, by glTF's BRDF. Every input is differentiable.

    Args:
        surface: The properties.
        lights: Up to 256 lights. One that casts shadows takes the result of `shadow` as its
            `visibility`, and has no `shadow` of its own.
        environment: An `Environment`, or a panorama. There must be one, or some lights.

    Returns:
        The linear `[B, H, W, 3]` image. Pass it to `ops.antialias` to give silhouettes a gradient.

    Example:
        >>> up = np.float32([[[[0, 0, 1]]]])
        >>> red = {"base_color": [1, 0, 0], "metallic": 0, "roughness": 1}
        >>> paint = br.pbr.Surface(normal=up, to_eye=up, **red)
        >>> image = br.pbr.shade(paint, [br.DirectionalLight([0, 0, 1], [np.pi] * 3)])
        >>> print(renderer.evaluate(image)[image].round(2))
        [[[[0.97 0.01 0.01]]]]
    """
    settings = lighting_settings(lights, environment)
    if any(light["shadow"] for light in settings["lights"]):
        raise InvalidArgumentError(
            "a light has a shadow, which needs a mesh: give it the result of pbr.shadow as its "
            "visibility instead"
        )
    shape = shape_of(surface.normal, "normal")
    images = {}
    for name in (*_COLORS, *_NUMBERS):
        image, wanted = getattr(surface, name), shape if name in _COLORS else shape[:-1]
        is_smaller = image is not None and len(shape_of(image, name)) < len(wanted)
        images[name] = xp.broadcast_to(image, wanted) if is_smaller else image
    return Node("shade_pbr", **images, **settings).output("image")


def shadow(mesh: Mesh, light: DirectionalLight | SpotLight, position: Data) -> Value:
    """Computes how much of a light reaches some points, past a mesh.

    The result is differentiable with respect to the vertices, the light's placement and the points.
    A shadow on a surface that is no part of the mesh comes out smaller, by up to the filter's
    radius.

    Args:
        mesh: What casts the shadows. If it has materials, their alpha modes count.
        light: The light, with the settings of its `shadow` if it has one.
        position: `[B, H, W, 3]` points, such as a surface's `position`.

    Returns:
        `[B, H, W]` values from 0 in shadow to 1, for a light's `visibility`.

    Example:
        >>> sun = br.DirectionalLight([0, 1, 0], [1, 1, 1])
        >>> lit = br.pbr.shadow(br.shapes.cube(), sun, [[[[0, -2, 0], [1.5, -2, 0]]]])
        >>> print(renderer.evaluate(lit)[lit].round(2))
        [[[0. 1.]]]
    """
    return Node(
        "cast_shadow",
        vertices=mesh.vertices,
        faces=mesh.faces,
        appearance=appearance_settings(mesh) if mesh.materials else None,
        light={**light_settings(light), "color": None, "visibility": None},
        position=position,
    ).output("visibility")


def tangents(mesh: Mesh) -> Attribute:
    """Computes the tangents that a normal map needs, as rendering does if the mesh has none.

    Args:
        mesh: A mesh with `uv`.

    Returns:
        A corner attribute of lazy `[B?, F, 3, 4]` values, which are differentiable. Each is a unit
        vector along which u grows, and then the sign of the bitangent, as in glTF.

    Raises:
        InvalidArgumentError: The mesh has no `uv`.
    """
    if mesh.uv is None:
        raise InvalidArgumentError("tangents need a mesh with uv: see bitraster.atlas.unwrap")
    node = Node(
        "tangents", vertices=mesh.vertices, faces=mesh.faces, uv=attribute_settings(mesh.uv)
    )
    return Attribute(node.output("tangents"), "corner")


def bend_normals(normal: Data, tangent: Data, local: Data) -> Value:
    """Turns normals in tangent space into world normals, as a normal map does, but for any image.

    Args:
        normal: `[..., 3]` normals of the surface, of any length.
        tangent: `[..., 4]` tangents, such as `ops.interpolate(raster, tangents(mesh))`.
        local: `[..., 3]` vectors along the tangent, the bitangent and the normal. (0, 0, 1) changes
            nothing.

    Returns:
        `[..., 3]` unit normals. Every input is differentiable.
    """
    n, tangent, local = ops.normalize(normal), xp.asarray(tangent), xp.asarray(local)
    along = tangent[..., :3]
    t = ops.normalize(along - n * xp.sum(n * along, axis=-1, keepdims=True))
    b = xp.linalg.cross(n, t) * xp.sign(tangent[..., 3:])
    return ops.normalize(t * local[..., :1] + b * local[..., 1:2] + n * local[..., 2:])


def backdrop(environment: Environment | Data, camera: Camera) -> Value:
    """Looks at an environment through a camera, to use as a `background`.

    Args:
        environment: An `Environment`, or a panorama.
        camera: The B views, of H by W pixels each.

    Returns:
        The linear `[B, H, W, 3]` image, which is differentiable.
    """
    environment = Environment.of(environment)
    rays = xp.asarray(volume.rays(camera).directions)
    if environment.rotation is not None:
        rays = rays @ xp.matrix_transpose(environment.rotation)[..., None, :, :]
    if environment.cube:
        return ops.texture([Texture(environment.texels, "bilinear", "cube")], rays)
    x, y, z = xp.unstack(rays, axis=-1)
    u = xp.atan2(z, x) / (2 * math.pi) + 0.5
    v = xp.atan2(xp.linalg.vector_norm(rays[..., ::2], axis=-1), y) / math.pi
    panorama = Texture(environment.texels, "bilinear", boundary_v="clamp")
    return ops.texture([panorama], xp.stack([u, v], axis=-1))
