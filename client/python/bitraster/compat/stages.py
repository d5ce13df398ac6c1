"""The operators behind nvdiffrast's functions, as `compute_stage` takes them."""

from __future__ import annotations

from typing import Any

from bitraster import ops
from bitraster._graph.values import Data, Node, Value
from bitraster.camera import Camera
from bitraster.mesh import Texture


def _view(height: int, width: int, vertices: Data, faces: Data) -> dict[str, Any]:
    camera = Camera(height=height, width=width, projection="clip_space", y_down=True)
    return {"vertices": vertices, "faces": faces, "camera": camera.settings()}


def rasterize(
    height: int, width: int, vertices: Data, faces: Data, peel: Data | None = None
) -> list[Value]:
    """nvdiffrast's `rast` and `rast_db`, and the face ids."""
    node = Node(
        "rasterize",
        mesh=_view(height, width, vertices, faces),
        raster={"subpixel_bits": 4, "peel": peel},
    )
    return [node.output(name) for name in ("packed", "packed_slopes", "face_id")]


def interpolate(
    height: int,
    width: int,
    with_derivatives: bool,
    values: Data,
    face_id: Data,
    faces: Data,
    indices: Data | None = None,
    vertices: Data | None = None,
    **weights: Data,
) -> list[Value]:
    """Takes barycentrics from the rasterized `vertices` if given, or else from `weights`."""
    source = (
        {"faces": faces, **weights}
        if vertices is None
        else {"mesh": _view(height, width, vertices, faces)}
    )
    node = Node(
        "interpolate", attribute={"values": values, "indices": indices}, face_id=face_id, **source
    )
    return [node.output(name) for name in ("image", "slopes")[: 1 + with_derivatives]]


def texture(
    filter_mode: Any,
    boundary: Any,
    max_level: int | None,
    texels: Data,
    uv: Data,
    slopes: Data | None = None,
) -> list[Value]:
    return [ops.texture([Texture(texels, filter_mode, boundary, max_level)], uv, slopes)]


def antialias(
    height: int, width: int, vertices: Data, faces: Data, face_id: Data, image: Data
) -> list[Value]:
    node = Node(
        "antialias",
        mesh=_view(height, width, vertices, faces),
        face_id=face_id,
        images=[{"image": image}],
        own_face_only=True,
    )
    return [node.output("images", 0, "output")]
