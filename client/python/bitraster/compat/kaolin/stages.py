"""The operators behind Kaolin's functions, as `compute_stage` takes them."""

from __future__ import annotations

from typing import Any

from bitraster import distance, ops
from bitraster._graph.values import Data, Node, Value
from bitraster.camera import Camera
from bitraster.mesh import Texture


def _view(height: int, width: int, vertices: Data, faces: Data) -> dict[str, Any]:
    camera = Camera(height=height, width=width, projection="clip_space")
    return {"vertices": vertices, "faces": faces, "camera": camera.settings()}


def gather(values: Data, indices: Data) -> list[Value]:
    return [ops.gather(values, indices)]


def rasterize(height: int, width: int, vertices: Data, faces: Data, features: Data) -> list[Value]:
    """The image of the features at the faces' corners, and the face ids."""
    node = Node(
        "render_mesh",
        mesh=_view(height, width, vertices, faces),
        silhouette={"method": "none"},
        attributes={"values": features, "layout": "corner"},
    )
    return [node.output("color"), node.output("face_id")]


def soft_mask(
    height: int,
    width: int,
    sharpness: float,
    reach: float,
    max_faces: int,
    vertices: Data,
    faces: Data,
    face_id: Data,
) -> list[Value]:
    node = Node(
        "soft_mask",
        mesh=_view(height, width, vertices, faces),
        face_id=face_id,
        soft={"sharpness": sharpness, "reach": reach, "max_faces": max_faces},
    )
    return [node.output("mask")]


def texture(filter_mode: Any, texels: Data, uv: Data) -> list[Value]:
    return [ops.texture([Texture(texels, filter_mode, "clamp")], uv)]


def nearest(
    points: Data, first_point: Data, vertices: Data, first_target: Data, faces: Data | None = None
) -> list[Value]:
    """The squared distances, ids and barycentrics of the nearest faces, or else vertices."""
    found = distance.nearest(
        distance.Primitives(points, first=first_point),
        distance.Primitives(vertices, faces, first_target),
    )
    return [found.distances, found.ids, found.barycentrics]
