"""What changes in a fit when a mesh's triangles are each split into four."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from bitraster._edge_splits import split_edges
from bitraster._graph.values import Data, Value, float_leaves, shape_of, unlifted
from bitraster.assets import Skin
from bitraster.errors import InvalidArgumentError
from bitraster.mesh import Attribute, Mesh
from bitraster.problem import Resize
from bitraster.shapes import subdivide
from bitraster.tensors import Array


class Subdivision:
    """Lists the changes for one mesh.

    Args:
        fetch: Gives an input's values as the fit now has them.
        is_input: Whether the problem reads an array at all.
    """

    def __init__(self, fetch: Callable[[Data], Array], is_input: Callable[[Data], bool]) -> None:
        self._fetch, self._is_input = fetch, is_input

    def changes(self, mesh: Mesh, also: Sequence[Data]) -> list[Resize]:
        if isinstance(unlifted(mesh.faces), Value) or not self._is_input(mesh.faces):
            raise InvalidArgumentError("the mesh's faces must be an array that the problem reads")
        by_vertex = [*self._arrays(mesh.vertices, "vertices", -2), *also]
        changes: list[Resize] = []
        face_count = len(self._fetch(mesh.faces))
        fields = [
            (name, getattr(mesh, name)) for name in ("attributes", "uv", "normals", "tangents")
        ]
        for name, given in [*fields, *(("more_uv", uv) for uv in mesh.more_uv)]:
            if given is None:
                continue
            attribute = Attribute.of(given)
            arrays = self._arrays(
                attribute.values, name, -3 if attribute.layout == "corner" else -2
            )
            if attribute.indices is not None and attribute.indices is not mesh.faces:
                changes += self._split(attribute.indices, arrays)
            elif attribute.layout == "vertex":
                by_vertex += arrays
            elif attribute.layout == "face":
                sources = np.repeat(np.arange(face_count), 4)
                changes += [Resize(x, sources=sources, axis=-2) for x in arrays]
            else:
                changes += [Resize(x, _split_corners(self._fetch(x))) for x in arrays]
        if mesh.face_materials is not None and self._is_input(mesh.face_materials):
            changes.append(
                Resize(mesh.face_materials, np.repeat(self._fetch(mesh.face_materials), 4))
            )
        changes += self._split(mesh.faces, by_vertex)
        skin = None if mesh.asset is None else mesh.asset.skin
        if skin is not None and self._is_input(skin.joints):
            changes += self._split_skin(skin, mesh.faces)  # The last change to an array counts.
        return list({id(unlifted(change.tensor)): change for change in changes}.values())

    def _arrays(self, data: Data, name: str, axis: int) -> list[Data]:
        """The inputs behind a field that have its rows. The shapes are those of the first step."""
        rows = shape_of(data, name)[axis]
        leaves = [x for x in float_leaves(data) if shape_of(x)[axis:][:1] == (rows,)]
        leaves = [x for x in leaves if len(shape_of(x)) >= -axis]
        if not leaves and name == "vertices":
            raise InvalidArgumentError(
                "the vertices are computed from no [..., V, C] array: use Fit.resize"
            )
        if name == "vertices" and not any(map(self._is_input, leaves)):
            raise InvalidArgumentError(
                "the problem does not read the mesh's vertices: pass the mesh that it draws"
            )
        return list(filter(self._is_input, leaves))

    def _split(self, indices: Data, arrays: Sequence[Data]) -> Iterator[Resize]:
        if not self._is_input(indices):
            return
        faces = self._fetch(indices)
        count = self._fetch(arrays[0]).shape[-2] if arrays else int(faces.max(initial=-1)) + 1
        sources, quarters = _sources_and_quarters(faces, count)
        yield Resize(indices, quarters)
        yield from (Resize(x, sources=sources, axis=-2) for x in arrays)

    def _split_skin(self, skin: Skin, faces: Data) -> Iterator[Resize]:
        """Each vertex lists the joints of both its sources, with half of their weights."""
        joints, weights = self._fetch(skin.joints), self._fetch(skin.weights)
        sources, _ = _sources_and_quarters(self._fetch(faces), len(joints))
        yield Resize(skin.joints, joints[sources].reshape(len(sources), -1))
        yield Resize(skin.weights, weights[sources].reshape(len(sources), -1) / 2)


def _sources_and_quarters(faces: Array, vertex_count: int) -> tuple[Array, Array]:
    """The two old vertices behind each new one, and the new faces."""
    ends, quarters = split_edges(faces, vertex_count)
    return np.concatenate([np.stack([np.arange(vertex_count)] * 2, -1), ends]), quarters


def _split_corners(values: Array) -> Array:
    """For `[..., F, 3, C]` values at the corners of faces."""
    *leading, count, _, channels = values.shape
    rows = np.moveaxis(values.reshape(*leading, 3 * count, channels), -2, 0)
    rows, corners = subdivide(rows, np.arange(3 * count).reshape(-1, 3))
    return np.moveaxis(rows[corners], (0, 1), (-3, -2))
