"""Meshes and their materials, and scenes made of several."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from bitraster._graph.bounds import bounding_sphere
from bitraster._graph.graph import Data, Node, Value, shape_of
from bitraster.errors import InvalidArgumentError
from bitraster.tensors import Array, to_numpy

GREY = 0.8
"""The colour of what has none."""


@dataclass(frozen=True, eq=False)
class Attribute:
    """Values to interpolate over faces. A bare array stands for one row at each vertex."""

    values: Data
    """[B?, N, C] at vertices, [B?, F, 3, C] at corners, or [B?, F, C] on faces."""
    layout: Literal["vertex", "corner", "face"] = "vertex"
    indices: Data | None = None
    """[F, 3] rows of `values`, if they are not the mesh's faces."""

    @staticmethod
    def of(attribute: Attribute | Data) -> Attribute:
        return attribute if isinstance(attribute, Attribute) else Attribute(attribute)


@dataclass(frozen=True, eq=False)
class Texture:
    """A material's image. Row 0 is at v = 0. A bare array stands for the default settings."""

    texels: Data
    """[B?, height, width, C], or [B?, 6, n, n, C] for a cube map."""
    filter: Literal["trilinear", "bilinear", "nearest", "one_level"] = "trilinear"
    boundary: Literal["wrap", "clamp", "zero", "cube"] = "wrap"
    max_level: int | None = None
    """The last mip level to use."""

    @staticmethod
    def of(texture: Texture | Data) -> Texture:
        return texture if isinstance(texture, Texture) else Texture(texture)


@dataclass(frozen=True, eq=False, kw_only=True)
class Lighting:
    """Lights in world space. Each is optional, differentiable, and may have an axis for views."""

    ambient: Data | None = None
    """[C]."""
    directions: Data | None = None
    """[L, 3], towards each directional light."""
    colors: Data | None = None
    """[L, C], of those lights."""
    specular: Data | None = None
    """[C], the surface's Blinn-Phong colour."""
    shininess: Data | None = None
    """The Blinn-Phong exponent."""
    harmonics: Data | None = None
    """[1, 4 or 9, C], the environment's radiance in spherical harmonics."""
    two_sided: bool = False


@dataclass(frozen=True, kw_only=True)
class SoftMask:
    """The halo of a soft silhouette. Distances are in NDC, where the image is 2 wide."""

    sharpness: float = 7000.0
    """Kaolin's sigmainv."""
    reach: float = 0.02
    """Kaolin's boxlen."""
    max_faces: int = 0
    """Kaolin's knum. 0 counts every face."""


@dataclass(frozen=True, eq=False)
class Mesh:
    """Triangles, coloured by `attributes` or by `textures`. With neither they are grey."""

    vertices: Data
    """[B?, V, 3]."""
    faces: Data
    """[F, 3]. Front faces appear counter-clockwise."""
    attributes: Attribute | Data | None = None
    """Colours, or any other features."""
    uv: Attribute | Data | None = None
    textures: Sequence[Texture | Data] = ()
    """One for each material."""
    face_materials: Data | None = None
    """[F] indices of `textures`."""
    normals: Attribute | Data | None = None
    """In world space. By default the server computes them, and differentiates them too."""

    def __post_init__(self) -> None:
        if not isinstance(self.textures, list | tuple):
            raise InvalidArgumentError("textures must be a list, even of one: textures=[image]")

    def replace(self, **changes: Any) -> Mesh:
        return dataclasses.replace(self, **changes)

    def bounding_sphere(self) -> tuple[Array, float]:
        return bounding_sphere(self.vertices, "vertices")

    def transformed(self, matrix: Data) -> Mesh:
        """Moved by a [B?, 3 or 4, 4] matrix, such as one from `bitraster.pose`."""
        return self._moved(matrix, instances=None)

    def instanced(self, matrices: Data) -> Mesh:
        """N copies, moved by [B?, N, 3 or 4, 4] matrices. They share all their other tensors."""
        if len(shape_of(matrices)) < 3:
            raise InvalidArgumentError("matrices must be [B?, N, 3 or 4, 4]")
        count = shape_of(matrices)[-3]
        moved = self._moved(matrices, instances=count)
        return _join([self] * count, moved.vertices)

    @staticmethod
    def join(meshes: Sequence[Mesh]) -> Mesh:
        """One scene. Faces are numbered in order, and gradients reach each part's own tensors."""
        return _join(meshes, concatenate([mesh.vertices for mesh in meshes]))

    def _moved(self, matrix: Data, instances: int | None) -> Mesh:
        if self.normals is not None:
            raise InvalidArgumentError(
                "normals would not turn with the mesh: leave them to the server"
            )
        node = Node(
            "transform", points=self.vertices, matrix=matrix, instanced=instances is not None
        )
        *views, count, _ = _rows_shape(self.vertices, "vertices")
        views = views or list(shape_of(matrix)[: -2 if instances is None else -3])
        return self.replace(
            vertices=node.output("output", shape=(*views, count * (instances or 1), 3))
        )


def pose(
    rotation: Data | None = None, translation: Data | None = None, scale: Data | None = None
) -> Value:
    """[..., 3, 4] matrices that scale [..., 3], rotate [..., 4], then translate [..., 3].

    `rotation` is a quaternion (w, x, y, z) of any length.
    """
    leading = max(
        (shape_of(x)[:-1] for x in (rotation, translation, scale) if x is not None), default=()
    )
    node = Node("pose", rotation=rotation, translation=translation, scale=scale)
    return node.output("matrix", shape=(*leading, 3, 4))


def concatenate(parts: Sequence[Data], axis: int = -2) -> Value:
    """Joins float tensors along a negative `axis`. A part without the axes before it is shared."""
    runs: list[dict[str, Any]] = []
    for part in parts:
        if runs and runs[-1]["tensor"] is part:
            runs[-1]["copies"] += 1
        else:
            runs.append({"tensor": part, "copies": 1})
    node = Node("concatenate", parts=runs, axis=axis)
    shapes = [part.shape if isinstance(part, Value) else shape_of(part) for part in parts]
    known = [shape for shape in shapes if shape is not None and -len(shape) <= axis < 0]
    if not known or len(known) < len(shapes):
        return node.output("output")
    shape = [*max(known, key=len)]
    shape[axis] = sum(s[axis] for s in known)
    return node.output("output", shape=tuple(shape))


def grey(count: int = 0) -> Data:
    """[count, 3] colours for what has none. The server repeats one, so they are not sent."""
    if count == 0:
        return np.zeros((0, 3), np.float32)
    return Node("concatenate", parts=[{"tensor": [[GREY] * 3], "copies": count}]).output("output")


def _rows_shape(data: Data, name: str) -> tuple[int, ...]:
    shape = shape_of(data)
    if len(shape) < 2:
        raise InvalidArgumentError(f"{name} has shape {list(shape)}; expected rows, such as [V, 3]")
    return shape


def join_indices(indices: Sequence[Data], counts: Sequence[int], name: str) -> Array:
    """Each part's indices, moved past the rows of the parts before it."""
    arrays = [to_numpy(part, name) for part in indices]
    for i, (array, count) in enumerate(zip(arrays, counts, strict=True)):
        if (
            array.size and not 0 <= array.min() <= array.max() < count
        ):  # It would name another part.
            raise InvalidArgumentError(f"{name} of mesh {i} must lie in [0, {count})")
    offsets = np.cumsum([0, *counts[:-1]])
    return np.concatenate([array + offset for array, offset in zip(arrays, offsets, strict=True)])


def _join_attribute(meshes: Sequence[Mesh], name: str) -> Attribute | None:
    given = [getattr(mesh, name) for mesh in meshes]
    if all(attribute is None for attribute in given):
        return None
    parts = [Attribute.of(attribute) for attribute in given if attribute is not None]
    if len(parts) < len(meshes) or len({part.layout for part in parts}) > 1:
        raise InvalidArgumentError(
            f"to be joined, all meshes must have {name} in one layout, or none"
        )
    layout = parts[0].layout
    values = concatenate([part.values for part in parts], -3 if layout == "corner" else -2)
    if layout != "vertex":
        return Attribute(values, layout)
    indices = [
        mesh.faces if part.indices is None else part.indices
        for mesh, part in zip(meshes, parts, strict=True)
    ]
    counts = [_rows_shape(part.values, name)[-2] for part in parts]
    return Attribute(values, layout, join_indices(indices, counts, f"{name} indices"))


def _join(meshes: Sequence[Mesh], vertices: Data) -> Mesh:
    if not meshes:
        raise InvalidArgumentError("there must be at least one mesh")
    counts = [_rows_shape(mesh.vertices, "vertices")[-2] for mesh in meshes]
    joined = Mesh(
        vertices,
        join_indices([mesh.faces for mesh in meshes], counts, "faces"),
        attributes=_join_attribute(meshes, "attributes"),
        uv=_join_attribute(meshes, "uv"),
        normals=_join_attribute(meshes, "normals"),
    )
    textures = {id(texture): texture for mesh in meshes for texture in mesh.textures}
    if not textures:
        return joined
    own = [
        np.zeros(shape_of(m.faces)[0], int) if m.face_materials is None else m.face_materials
        for m in meshes
    ]
    slots = join_indices(own, [len(mesh.textures) for mesh in meshes], "face_materials")
    numbers = {key: i for i, key in enumerate(textures)}
    shared = np.array([numbers[id(texture)] for mesh in meshes for texture in mesh.textures])
    return joined.replace(textures=list(textures.values()), face_materials=shared[slots])
