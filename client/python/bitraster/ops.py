"""The renderer and its stages, as lazy values. Nothing runs until a Renderer evaluates them.

Images are [B, H, W, ...], zero where no face is seen. The proto files give each formula.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypedDict, Unpack

import numpy as np

from bitraster._graph.graph import Data, Node, Value, shape_of
from bitraster.camera import Camera
from bitraster.errors import InvalidArgumentError
from bitraster.mesh import GREY, Attribute, Lighting, Mesh, SoftMask, Texture


class RasterOptions(TypedDict, total=False):
    """How faces become pixels."""

    cull: Literal["none", "back", "front"]
    subpixel_bits: int
    """Vertices snap to 2^-bits of a pixel: 2 to 8, and 8 by default."""
    screen_affine: bool
    """Interpolates without perspective correction."""
    peel: Data | None
    """The face ids of the layer before; the result is the next surface behind it."""


class RenderOptions(RasterOptions, total=False):
    """The settings of the whole renderer."""

    silhouette: Literal["antialias", "edge", "soft", "none"]
    own_face_only: bool
    """Finds silhouettes as nvdiffrast and DRTK do, which loses those of sub-pixel faces."""
    soft: SoftMask
    lighting: Lighting | None
    flat_shading: bool
    background: Data | None
    """[C] or [B?, H, W, C]."""


@dataclass(frozen=True, eq=False)
class Images:
    """Every output of the renderer. Only those that are used get computed."""

    color: Value
    alpha: Value
    depth: Value
    face_id: Value
    barycentrics: Value
    normal: Value
    position: Value
    usage: tuple[Value, ...]
    """For each texture: the total weight of each texel in the images, in pixels."""


IMAGE_NAMES = ("color", "alpha", "depth", "face_id", "barycentrics", "normal", "position")


@dataclass(frozen=True, eq=False)
class Raster:
    """Which face each pixel sees, and where. The other stages start from it.

    `dataclasses.replace` can put an array in place of any value, such as one evaluated earlier.
    """

    mesh: Mesh
    camera: Camera
    face_id: Value
    barycentrics: Value
    barycentric_slopes: Value
    depth: Value


class Silhouetted(NamedTuple):
    image: Value
    alpha: Value


class Normals(NamedTuple):
    vertex: Value
    face: Value


def _view(mesh: Mesh, camera: Camera) -> dict[str, Any]:
    if not isinstance(mesh, Mesh) or not isinstance(camera, Camera):
        raise TypeError(
            f"expected a Mesh and a Camera, not {type(mesh).__name__} and {type(camera).__name__}"
        )
    return {"vertices": mesh.vertices, "faces": mesh.faces, "camera": camera.settings()}


def _attribute(attribute: Attribute | Data | None) -> dict[str, Any] | None:
    return None if attribute is None else vars(Attribute.of(attribute))


def _textures(textures: Sequence[Texture | Data]) -> list[dict[str, Any]]:
    return [vars(Texture.of(texture)) for texture in textures]


def _raster_options(options: RasterOptions, known: frozenset[str]) -> dict[str, Any]:
    if unknown := options.keys() - known:
        raise TypeError(f"unknown option {min(unknown)!r}; choose from {', '.join(sorted(known))}")
    return {
        name: value for name, value in options.items() if name in RasterOptions.__optional_keys__
    }


def render_mesh(mesh: Mesh, camera: Camera, **options: Unpack[RenderOptions]) -> Images:
    """The whole renderer, in one operator."""
    view = _view(mesh, camera)
    if "soft" in options and options.get("silhouette") != "soft":
        raise InvalidArgumentError('soft has no effect without silhouette="soft"')
    attributes = mesh.attributes
    if attributes is None and not mesh.textures:
        attributes = Attribute(np.full((*shape_of(mesh.faces)[:1], 3), GREY, np.float32), "face")
    lighting = options.get("lighting")
    node = Node(
        "render_mesh",
        mesh=view,
        raster=_raster_options(options, RenderOptions.__optional_keys__),
        silhouette={
            "method": options.get("silhouette"),
            "own_face_only": options.get("own_face_only"),
            "soft": vars(options["soft"]) if "soft" in options else None,
        },
        attributes=_attribute(attributes),
        uv=_attribute(mesh.uv) if mesh.textures else None,
        textures=_textures(mesh.textures),
        face_materials=mesh.face_materials if mesh.textures else None,
        normals=_attribute(mesh.normals),
        flat_shading=options.get("flat_shading"),
        lighting=None if lighting is None else vars(lighting),
        background=options.get("background"),
    )
    usage = tuple(node.output("textures", i, "usage") for i in range(len(mesh.textures)))
    return Images(**{name: node.output(name) for name in IMAGE_NAMES}, usage=usage)


def rasterize(mesh: Mesh, camera: Camera, **options: Unpack[RasterOptions]) -> Raster:
    """The first stage. Its outputs have no silhouette gradient until a later stage adds one."""
    node = Node(
        "rasterize",
        mesh=_view(mesh, camera),
        raster=_raster_options(options, RasterOptions.__optional_keys__),
    )
    names = ("face_id", "barycentrics", "barycentric_slopes", "depth")
    return Raster(mesh, camera, *map(node.output, names))


def _interpolation(raster: Raster, attribute: Attribute | Data, slopes: Data | None) -> Node:
    return Node(
        "interpolate",
        attribute=_attribute(attribute),
        faces=raster.mesh.faces,
        face_id=raster.face_id,
        barycentrics=raster.barycentrics,
        barycentric_slopes=slopes,
    )


def interpolate(raster: Raster, attribute: Attribute | Data) -> Value:
    """The attribute at each pixel, [B, H, W, C]."""
    return _interpolation(raster, attribute, None).output("image")


def slopes(raster: Raster, attribute: Attribute | Data) -> Value:
    """The attribute's change for each pixel to the right and downward, [B, H, W, C, 2]."""
    return _interpolation(raster, attribute, raster.barycentric_slopes).output("slopes")


def texture(
    textures: Sequence[Texture | Data],
    uv: Data,
    uv_slopes: Data | None = None,
    *,
    face_id: Data | None = None,
    face_materials: Data | None = None,
) -> Value:
    """Samples at `uv`, [B, H, W, 2], or along directions in cube maps. Zero off `face_id`."""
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
        mesh=_view(raster.mesh, raster.camera),
        face_id=raster.face_id,
        images=None if image is None else [{"image": image}],
        own_face_only=own_face_only,
    )
    return Silhouetted(node.output("images", 0, "output"), node.output("alpha"))


def antialias(
    raster: Raster, image: Data | None = None, *, own_face_only: bool = False
) -> Silhouetted:
    """Blends `image`, [B, H, W, C], across silhouette edges, which gives those edges a gradient."""
    return _silhouette_stage("antialias", raster, image, own_face_only)


def edge_gradient(
    raster: Raster, image: Data | None = None, *, own_face_only: bool = False
) -> Silhouetted:
    """Leaves `image` as it is, and gives a gradient to outlines and to intersections."""
    return _silhouette_stage("edge_gradient", raster, image, own_face_only)


def soft_mask(raster: Raster, soft: SoftMask | None = None) -> Value:
    """DIB-R's silhouette with a halo, [B, H, W]."""
    view = _view(raster.mesh, raster.camera)
    return Node("soft_mask", mesh=view, face_id=raster.face_id, soft=soft and vars(soft)).output(
        "mask"
    )


def normals(mesh: Mesh) -> Normals:
    """Unit normals of the vertices, weighted by area, and of the faces."""
    node = Node("normals", vertices=mesh.vertices, faces=mesh.faces)
    return Normals(node.output("vertex_normals"), node.output("face_normals"))


def normalize(vectors: Data) -> Value:
    """[..., 3] vectors at unit length. Zero stays zero."""
    return Node("normalize", vectors=vectors).output("output")


def shade(albedo: Data, normal: Data, lighting: Lighting, to_eye: Data | None = None) -> Value:
    """Lights an image. Specular and two-sided lighting need `to_eye`, [B, H, W, 3]."""
    return Node(
        "shade", albedo=albedo, normal=normal, to_eye=to_eye, lighting=vars(lighting)
    ).output("image")


def gather(values: Data, indices: Data) -> Value:
    """`values[..., indices, :]`, with a gradient that is the same on every run."""
    return Node("gather", values=values, indices=indices).output("output")


def over(image: Data, alpha: Data, background: Data) -> Value:
    """A premultiplied image, [..., C], in front of a background."""
    return Node("over", image=image, alpha=alpha, background=background).output("output")


def composite(raster: Raster, image: Data, background: Data) -> Value:
    """`background`, [C] or [B?, H, W, C], where no face is seen. Use it before antialiasing."""
    return Node("composite", image=image, face_id=raster.face_id, background=background).output(
        "output"
    )
