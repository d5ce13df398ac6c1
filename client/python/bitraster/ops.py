"""The mesh renderer and its stages, as functions that return lazy values.

Nothing runs until you pass a value to `Renderer.evaluate`, `Renderer.gradients` or
`bitraster.torch.evaluate`, or use it in a `Problem`. A value goes wherever an array does, and one
call computes a whole expression. `render_mesh` is the whole renderer. To shade in your own way,
start from `rasterize`. mesh.proto gives each formula.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypedDict

import numpy as np
from typing_extensions import Unpack

from bitraster._graph.mesh_settings import (
    appearance_settings,
    attribute_settings,
    lighting_settings,
    mesh_view,
)
from bitraster._graph.tracing import fields_of
from bitraster._graph.values import Data, Node, Value, shape_of
from bitraster._keywords import descriptions_in, inherits_attributes, lists_options, reject_unknown
from bitraster.camera import Camera
from bitraster.errors import InvalidArgumentError
from bitraster.lights import Environment, Light
from bitraster.mesh import GREY, Attribute, Lighting, Mesh, SoftMask, Texture


class RasterOptions(TypedDict, total=False):
    """The keyword options of `rasterize`, which say how faces become pixels.

    Attributes:
        cull: Which faces to leave out. "back" leaves out those that appear clockwise, and "front"
            the others. The default, "none", draws both sides.
        subpixel_bits: Coverage and depth order use vertices that are snapped to `2**-subpixel_bits`
            of a pixel. It runs from 2 to 8, and is 8 by default.
        screen_affine: Whether to interpolate without perspective correction. Depth and position
            stay correct. It is off by default.
        peel: For depth peeling, the `[B, H, W]` `face_id` of the previous layer, from the same
            mesh, camera and options. The result is then the next surface behind that layer.
    """

    cull: Literal["none", "back", "front"]
    subpixel_bits: int
    screen_affine: bool
    peel: Data | None


@inherits_attributes(RasterOptions)
class RenderOptions(RasterOptions, total=False):
    """The keyword options of `render_mesh`, and of `Renderer.render` for a mesh.

    Attributes:
        silhouette: How silhouettes get a gradient. The default, "antialias", blends one pixel along
            them. "edge" leaves the images hard, and also handles surfaces that intersect. "soft"
            gives `alpha` the halo of DIB-R. With "none", `alpha` has no gradient.
        own_face_only: Whether "antialias" and "edge" look only at each pixel's own face, as
            nvdiffrast and DRTK do. Faces smaller than a pixel then lose most of their silhouette
            gradient. It is off by default.
        soft: A `SoftMask` that sets the halo's width. It is an error without `silhouette="soft"`.
        lighting: A `Lighting`. By default the mesh is unlit, and shows its colours as they are.
        flat_shading: Whether computed normals are those of the faces, not smooth ones interpolated
            from the vertices. It is off by default.
        background: `[C]` or `[B?, H, W, C]` colours behind the mesh, zero by default. It is
            differentiable.
        lights: For a mesh with `materials`, a list of up to 256 of `DirectionalLight`, `PointLight`
            and `SpotLight`.
        environment: For a mesh with `materials`, an `Environment`, or a panorama of radiance.
        max_layers: For a mesh with blended materials, how many of their surfaces are drawn at a
            pixel, over the nearest opaque one. It runs from 1 to 32, and is 4 by default. The count
            "pixels_over_max_layers" says how many pixels had more.
    """

    silhouette: Literal["antialias", "edge", "soft", "none"]
    own_face_only: bool
    soft: SoftMask
    lighting: Lighting | None
    flat_shading: bool
    background: Data | None
    lights: Sequence[Light]
    environment: Environment | Data | None
    max_layers: int


@dataclass(frozen=True, eq=False)
class Images:
    """The outputs of `render_mesh`, as lazy values. Only those that you use are computed.

    Where no face is seen, `color` is the background, `face_id` is -1 and the rest are 0. Every
    float image is differentiable within faces, but only `color`, `alpha` and `normal` have a
    silhouette gradient.

    Attributes:
        color: `[B, H, W, C]` attributes or texels, lit, over the background.
        alpha: `[B, H, W]` coverage.
        depth: `[B, H, W]` camera z at the pixel's centre, in world units.
        face_id: `[B, H, W]` int32 index of the nearest face. At equal computed depth, the lowest
            index wins.
        barycentrics: `[B, H, W, 3]` weights of that face's corners.
        normal: `[B, H, W, 3]` world-space normals, of unit length except on antialiased
            silhouettes.
        position: `[B, H, W, 3]` world-space position at the pixel's centre.
        usage: A value for each texture, shaped as its texels without C. It holds each texel's total
            weight in the images, in pixels.
    """

    color: Value
    alpha: Value
    depth: Value
    face_id: Value
    barycentrics: Value
    normal: Value
    position: Value
    usage: tuple[Value, ...]


IMAGE_NAMES = ("color", "alpha", "depth", "face_id", "barycentrics", "normal", "position")


@dataclass(frozen=True, eq=False)
class Raster:
    """Which face each pixel sees, and where on it. The other stages start from this.

    `dataclasses.replace` can put an array in place of any value, such as one evaluated earlier.

    Attributes:
        mesh: The mesh that was rasterized.
        camera: The camera that it was rasterized with.
        face_id: `[B, H, W]` int32 index of the nearest face, or -1 where there is none.
        barycentrics: `[B, H, W, 3]` weights of that face's corners.
        barycentric_slopes: `[B, H, W, 3, 2]` screen-space derivatives of those weights, for one
            pixel to the right and one pixel down.
        depth: `[B, H, W]` camera z in world units, or 0 where no face is seen.
    """

    mesh: Mesh
    camera: Camera
    face_id: Value
    barycentrics: Value
    barycentric_slopes: Value
    depth: Value


class Silhouetted(NamedTuple):
    """The result of `antialias` or `edge_gradient`, whose silhouettes have a gradient.

    Attributes:
        image: The `[B, H, W, C]` image. It can be evaluated only if the stage was given one.
        alpha: `[B, H, W]` coverage.
    """

    image: Value
    alpha: Value


class Normals(NamedTuple):
    """The result of `normals`. A normal that has no direction is zero.

    Attributes:
        vertex: `[B?, V, 3]` unit normals of the vertices, weighted by the areas of their faces.
        face: `[B?, F, 3]` unit normals of the faces.
    """

    vertex: Value
    face: Value


def _textures(textures: Sequence[Texture | Data]) -> list[dict[str, Any]]:
    return [fields_of(Texture.of(texture)) for texture in textures]


def _raster_options(options: RasterOptions, known: frozenset[str]) -> dict[str, Any]:
    reject_unknown(options, known)
    return {
        name: value for name, value in options.items() if name in RasterOptions.__optional_keys__
    }


@lists_options(descriptions_in(RenderOptions))
def render_mesh(mesh: Mesh, camera: Camera, **options: Unpack[RenderOptions]) -> Images:
    """Renders a mesh in one operator, which rasterizes, textures, lights and antialiases it.

    This is the lazy form of `Renderer.render`, for use in a `Problem` or with other operators. The
    images are differentiable with respect to the mesh's float tensors, the camera, the lighting and
    the background. A mesh with `materials` gives linear colours: see `bitraster.color`.

    Args:
        mesh: The mesh to draw. It is grey if it has no attributes, textures or materials.
        camera: The B views, of H by W pixels each.
        **options: Any of `RenderOptions`.

    Returns:
        Every output as a lazy value, such as `color` of shape `[B, H, W, C]`.

    Raises:
        TypeError: An option is unknown.

    Example:
        >>> mesh = br.shapes.cube()
        >>> camera = br.Camera.look_at([0, 0, 5], height=8, width=8)
        >>> depth = br.ops.render_mesh(mesh, camera).depth
        >>> print(renderer.evaluate(depth)[depth][0, 4])
        [0. 4. 4. 4. 4. 4. 4. 0.]
    """
    view = mesh_view(mesh, camera)
    if "soft" in options and options.get("silhouette") != "soft":
        raise InvalidArgumentError('soft has no effect without silhouette="soft"')
    shared = {
        "mesh": view,
        "raster": _raster_options(options, RenderOptions.__optional_keys__),
        "silhouette": {
            "method": options.get("silhouette"),
            "own_face_only": options.get("own_face_only"),
            "soft": fields_of(options["soft"]) if "soft" in options else None,
        },
    }
    lighting = options.get("lighting")
    if (
        mesh.materials
        or options.get("lights")
        or options.get("environment") is not None
        or "max_layers" in options
    ):
        if mesh.materials and lighting is not None:
            raise InvalidArgumentError(
                "a mesh with materials takes lights and environment, not lighting"
            )
        node = Node(
            "render_pbr",
            **shared,
            appearance=appearance_settings(mesh, options.get("flat_shading")),
            **lighting_settings(options.get("lights", ()), options.get("environment")),
            background=options.get("background"),
            max_layers=options.get("max_layers"),
        )
        return Images(**{name: node.output(name) for name in IMAGE_NAMES}, usage=())

    attributes = mesh.attributes
    if attributes is None and not mesh.textures:
        attributes = Attribute(np.full((*shape_of(mesh.faces)[:1], 3), GREY, np.float32), "face")
    node = Node(
        "render_mesh",
        **shared,
        attributes=attribute_settings(attributes),
        uv=attribute_settings(mesh.uv) if mesh.textures else None,
        textures=_textures(mesh.textures),
        face_materials=mesh.face_materials if mesh.textures else None,
        normals=attribute_settings(mesh.normals),
        flat_shading=options.get("flat_shading"),
        lighting=None if lighting is None else fields_of(lighting),
        background=options.get("background"),
    )
    usage = tuple(node.output("textures", i, "usage") for i in range(len(mesh.textures)))
    return Images(**{name: node.output(name) for name in IMAGE_NAMES}, usage=usage)


@lists_options(descriptions_in(RasterOptions))
def rasterize(mesh: Mesh, camera: Camera, **options: Unpack[RasterOptions]) -> Raster:
    """Finds the nearest face at each pixel's centre. It is the first stage of rendering.

    Its outputs are differentiable only within faces. Silhouettes get a gradient from a later stage,
    which is `antialias`, `edge_gradient` or `soft_mask`.

    Args:
        mesh: The mesh, of which only the vertices and the faces are used.
        camera: The B views, of H by W pixels each.
        **options: Any of `RasterOptions`.

    Returns:
        The `[B, H, W]` face ids and depths and the `[B, H, W, 3]` barycentrics, as lazy values.

    Raises:
        TypeError: An option is unknown.

    Example:
        >>> triangle = br.Mesh([[-1, -1, 0], [1, -1, 0], [0, 1, 0]], [[0, 1, 2]])
        >>> raster = br.ops.rasterize(triangle, br.Camera.look_at([0, 0, 3], height=4, width=4))
        >>> print(renderer.evaluate(raster.face_id)[raster.face_id][0])
        [[-1 -1 -1 -1]
         [-1  0  0 -1]
         [-1  0  0 -1]
         [ 0  0  0  0]]
    """
    node = Node(
        "rasterize",
        mesh=mesh_view(mesh, camera),
        raster=_raster_options(options, RasterOptions.__optional_keys__),
    )
    names = ("face_id", "barycentrics", "barycentric_slopes", "depth")
    return Raster(mesh, camera, *map(node.output, names))


def _interpolation(raster: Raster, attribute: Attribute | Data, derivatives: Data | None) -> Node:
    return Node(
        "interpolate",
        attribute=attribute_settings(attribute),
        faces=raster.mesh.faces,
        face_id=raster.face_id,
        barycentrics=raster.barycentrics,
        barycentric_slopes=derivatives,
    )


def interpolate(raster: Raster, attribute: Attribute | Data) -> Value:
    """Interpolates per-vertex values across the face that each pixel sees.

    The result is differentiable with respect to the values and the vertex positions, but only
    within faces. Pass it through `antialias` to give silhouettes a gradient too.

    Args:
        raster: The result of `rasterize`.
        attribute: `[B?, V, C]` values, or an `Attribute` with another layout.

    Returns:
        A `[B, H, W, C]` image, zero where no face is seen.

    Example:
        >>> mesh = br.shapes.cube()
        >>> raster = br.ops.rasterize(mesh, br.Camera.look_at([0, 0, 5], height=8, width=8))
        >>> positions = br.ops.interpolate(raster, mesh.vertices)
        >>> print(renderer.evaluate(positions)[positions][0, 4, 4].round(2))
        [ 0.18 -0.18  1.  ]
    """
    return _interpolation(raster, attribute, None).output("image")


def slopes(raster: Raster, attribute: Attribute | Data) -> Value:
    """Computes the screen-space derivatives of an interpolated attribute.

    `texture` needs those of the texture coordinates to choose a mip level.

    Args:
        raster: The result of `rasterize`.
        attribute: `[B?, V, C]` values, or an `Attribute` with another layout.

    Returns:
        The `[B, H, W, C, 2]` change for one pixel to the right and for one pixel down. It is zero
        where no face is seen.
    """
    return _interpolation(raster, attribute, raster.barycentric_slopes).output("slopes")


def texture(
    textures: Sequence[Texture | Data],
    uv: Data,
    uv_slopes: Data | None = None,
    *,
    face_id: Data | None = None,
    face_materials: Data | None = None,
) -> Value:
    """Samples textures at each pixel's texture coordinates.

    The result is differentiable with respect to the texels, the coordinates and their derivatives,
    as far as the filter depends on them. A bare array is filtered trilinearly, so it needs
    `uv_slopes`.

    Args:
        textures: A list, even of one, with a `Texture` or `[B?, height, width, C]` texels for each
            material.
        uv: `[B, H, W, 2]` coordinates, with (0, 0) at the outer corner of the first texel and (1,
            1) at that of the last. For cube maps they are `[B, H, W, 3]` directions.
        uv_slopes: Their `[B, H, W, 2 or 3, 2]` screen-space derivatives, from `slopes`. The filters
            with mipmaps need them.
        face_id: `[B, H, W]` face ids, from `rasterize`. Without them, pixels that see no face are
            sampled too.
        face_materials: `[F]` indices of `textures`. With more than one texture, this and `face_id`
            are required.

    Returns:
        A `[B, H, W, C]` image, zero where `face_id` is -1.

    Example:
        >>> ramp = br.Texture([[[0.0], [1.0]]], filter="bilinear", boundary="clamp")
        >>> image = br.ops.texture([ramp], uv=[[[[0.25, 0.5], [0.5, 0.5], [0.75, 0.5]]]])
        >>> print(renderer.evaluate(image)[image].ravel())
        [0.  0.5 1. ]
    """
    node = Node(
        "texture",
        textures=_textures(textures),
        uv=uv,
        uv_slopes=uv_slopes,
        face_id=face_id,
        face_materials=face_materials,
    )
    return node.output("image")


def _silhouette_stage(
    kind: str, raster: Raster, image: Data | None, own_face_only: bool
) -> Silhouetted:
    node = Node(
        kind,
        mesh=mesh_view(raster.mesh, raster.camera),
        face_id=raster.face_id,
        images=None if image is None else [{"image": image}],
        own_face_only=own_face_only,
    )
    return Silhouetted(node.output("images", 0, "output"), node.output("alpha"))


def antialias(
    raster: Raster, image: Data | None = None, *, own_face_only: bool = False
) -> Silhouetted:
    """Blends the pixels on both sides of each silhouette edge, which gives that edge a gradient.

    This is the method of nvdiffrast (Laine et al. 2020). Apply it last, after shading and
    `composite`, because the gradient comes from the difference between the two pixels.

    Args:
        raster: The result of `rasterize`.
        image: A `[B, H, W, C]` image to blend. Leave it out if you need only the coverage.
        own_face_only: Whether to look only at the edges of each pixel's own face, as nvdiffrast
            does. Faces smaller than a pixel then lose most of their gradient.

    Returns:
        The blended `image`, and the blended coverage `alpha` of shape `[B, H, W]`.

    Example:
        >>> camera = br.Camera.look_at([0, 0, 5], height=8, width=8)
        >>> alpha = br.ops.antialias(br.ops.rasterize(br.shapes.cube(), camera)).alpha
        >>> print(renderer.evaluate(alpha)[alpha][0, 4].round(2))
        [0.   0.75 1.   1.   1.   1.   0.75 0.  ]
    """
    return _silhouette_stage("antialias", raster, image, own_face_only)


def edge_gradient(
    raster: Raster, image: Data | None = None, *, own_face_only: bool = False
) -> Silhouetted:
    """Gives a gradient to silhouettes and to intersections, and leaves the image as it is.

    This is the method of DRTK (Pidhorskyi et al. 2024). Like `antialias`, it goes last.

    Args:
        raster: The result of `rasterize`.
        image: A `[B, H, W, C]` image. Leave it out if you need only the coverage.
        own_face_only: Whether to look only at two neighbouring pixels' own faces, as DRTK does. It
            then misses an occlusion where both faces are small.

    Returns:
        The unchanged `image`, and the coverage `alpha` of shape `[B, H, W]`, which is 0 or 1.
    """
    return _silhouette_stage("edge_gradient", raster, image, own_face_only)


def soft_mask(raster: Raster, soft: SoftMask | None = None) -> Value:
    """Computes the soft silhouette of DIB-R (Chen et al. 2019), a mask with a halo around it.

    The halo gives a gradient to pixels some way from the mesh. Culled faces add to it too.

    Args:
        raster: The result of `rasterize`.
        soft: The halo's width. By default, `SoftMask()`.

    Returns:
        A `[B, H, W]` mask, which is 1 on covered pixels and falls to 0 around them.
    """
    view = mesh_view(raster.mesh, raster.camera)
    return Node(
        "soft_mask", mesh=view, face_id=raster.face_id, soft=soft and fields_of(soft)
    ).output("mask")


def normals(mesh: Mesh) -> Normals:
    """Computes the unit normals of a mesh's vertices and faces, differentiably.

    Args:
        mesh: The mesh, of which only the vertices and the faces are used.

    Returns:
        The `[B?, V, 3]` normals of the vertices, and the `[B?, F, 3]` normals of the faces. They
        point to the side from which a face appears counter-clockwise.
    """
    node = Node("normals", vertices=mesh.vertices, faces=mesh.faces)
    return Normals(node.output("vertex_normals"), node.output("face_normals"))


def normalize(vectors: Data) -> Value:
    """Scales vectors to unit length, differentiably.

    Args:
        vectors: `[..., 3]` vectors.

    Returns:
        Vectors of the same shape. A zero vector stays zero.
    """
    return Node("normalize", vectors=vectors).output("output")


def shade(albedo: Data, normal: Data, lighting: Lighting, to_eye: Data | None = None) -> Value:
    """Lights an image with Lambert and Blinn-Phong terms. Every input is differentiable.

    Args:
        albedo: `[B, H, W, C]` surface colours.
        normal: `[B, H, W, 3]` normals of any length, in the same space as the lights.
        lighting: The lights, of which there must be at least one kind.
        to_eye: `[B, H, W, 3]` directions towards the camera, of any length. Specular and two-sided
            lighting need them.

    Returns:
        The lit `[B, H, W, C]` image.

    Example:
        >>> sun = br.Lighting(ambient=[0.25], directions=[[0, 0, 1]], colors=[[0.5]])
        >>> image = br.ops.shade(np.ones((1, 1, 2, 1)), [[[[0, 0, 1], [0, 0, -1]]]], sun)
        >>> print(renderer.evaluate(image)[image].ravel())  # Facing the light, and facing away.
        [0.75 0.25]
    """
    return Node(
        "shade", albedo=albedo, normal=normal, to_eye=to_eye, lighting=fields_of(lighting)
    ).output("image")


def gather(values: Data, indices: Data) -> Value:
    """Picks rows by index, as `values[..., indices, :]` does, with a deterministic gradient.

    Args:
        values: `[..., V, C]` values.
        indices: Integers of any shape, from 0 to V - 1. Negative ones are an error.

    Returns:
        The rows, with the axes of `indices` in place of V.
    """
    return Node("gather", values=values, indices=indices).output("output")


def over(image: Data, alpha: Data, background: Data) -> Value:
    """Puts a premultiplied image in front of a background. Every input is differentiable.

    Args:
        image: `[..., C]` colours that are already multiplied by `alpha`.
        alpha: `[...]` coverage.
        background: `[C]` colours, or colours with more of the image's last axes.

    Returns:
        `image + (1 - alpha) * background`, in the image's shape.
    """
    return Node("over", image=image, alpha=alpha, background=background).output("output")


def composite(raster: Raster, image: Data, background: Data) -> Value:
    """Fills the pixels that see no face with a background.

    Use it before `antialias` or `edge_gradient`, so that they see the background's colour.

    Args:
        raster: The result of `rasterize`.
        image: A `[B, H, W, C]` image.
        background: `[C]` or `[B?, H, W, C]` colours.

    Returns:
        A `[B, H, W, C]` image, differentiable with respect to `image` and `background`.
    """
    return Node("composite", image=image, face_id=raster.face_id, background=background).output(
        "output"
    )
