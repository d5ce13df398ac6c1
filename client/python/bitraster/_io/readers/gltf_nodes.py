"""The tree of a glTF file's nodes, and where it places each mesh."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from bitraster._io.readers.contents import ReadError, Reading
from bitraster._io.readers.gltf_document import Document, Json, extension, numbers
from bitraster._io.readers.vectors import dot, product
from bitraster.tensors import Array

INSTANCING = "EXT_mesh_gpu_instancing"
_IDENTITY = np.eye(4)
_MOST_COPIES = 100_000


class Nodes:
    """All nodes, whichever scene they are in."""

    def __init__(self, document: Document) -> None:
        self._document = document
        self._all: list[Json] = document.json.get("nodes", [])
        self.parents = [-1] * len(self._all)
        self._adopt_children()
        self._roots = [index for index, parent in enumerate(self.parents) if parent < 0]
        self._worlds: dict[int, Array] = {}
        for index in self._walk(self._roots):
            above = self._worlds.get(self.parents[index])
            local = self.local(index)
            self._worlds[index] = local if above is None else _chain(above, local)
        if unreached := set(range(len(self._all))) - self._worlds.keys():
            raise ReadError(f"its nodes form a cycle, at or above node {min(unreached)}")

    def _adopt_children(self) -> None:
        """Fills in `parents`. Some writers give a node several, which then get a copy each."""
        limit = len(self._all) + _MOST_COPIES
        for parent, node in enumerate(self._all):  # The list grows by the copies.
            children = list(dict.fromkeys(node.get("children", [])))
            for position, child in enumerate(children):
                source = self._document.item("nodes", child)
                if self.parents[child] < 0:
                    self.parents[child] = parent
                elif len(self._all) < limit:
                    children[position] = len(self._all)
                    self._all.append(dict(source))
                    self.parents.append(parent)
                else:
                    raise ReadError(f"its nodes form a cycle, or repeat over {_MOST_COPIES} times")
            node["children"] = children

    def _walk(self, roots: list[int]) -> Iterator[int]:
        """Depth first, in the file's order."""
        stack, seen = roots[::-1], set()
        while stack:
            index = stack.pop()
            node = self._document.item("nodes", index)
            if index not in seen:
                seen.add(index)
                yield index
                stack += node.get("children", [])[::-1]

    def shown(self, reading: Reading) -> list[int]:
        """The nodes with a mesh in the default scene, or all of them if there are no scenes."""
        roots, json = self._roots, self._document.json
        if json.get("scenes"):
            roots = self._document.item("scenes", json.get("scene", 0)).get("nodes", [])
        shown = [index for index in self._walk(roots) if "mesh" in self._all[index]]
        used = {self._all[index]["mesh"] for index in shown}
        for index, mesh in enumerate(json.get("meshes", [])):
            if index not in used:
                name = repr(mesh.get("name", index))
                reading.warn("meshes outside its default scene are left out", name)
        return shown

    def local(self, index: int) -> Array:
        node = self._all[index]
        matrix = numbers(node, "matrix", *_IDENTITY.flat).reshape(4, 4).T
        if not node.keys() & {"translation", "rotation", "scale"}:
            return matrix
        translation, scale = numbers(node, "translation", 0, 0, 0), numbers(node, "scale", 1, 1, 1)
        return product(matrix, _compose(translation, numbers(node, "rotation", 0, 0, 0, 1), scale))

    def world(self, index: int) -> Array:
        return _snap_to_rigid(self._worlds[index])

    def instances(self, index: int) -> Array:
        """The `[N, 4, 4]` matrices of the copies of a node's mesh, relative to the node."""
        accessors = extension(self._all[index], INSTANCING).get("attributes", {})
        parts = {"TRANSLATION": np.zeros(3), "ROTATION": _IDENTITY[3], "SCALE": np.ones(3)}
        count = None
        for name, default in parts.items():
            if name in accessors:
                parts[name] = self._document.accessor(accessors[name], (len(default),), count)
                count = len(parts[name])
        if count is None:
            return _IDENTITY[None]
        rows = (np.broadcast_to(part, (count, part.shape[-1])) for part in parts.values())
        return _compose(*(row.astype(np.float64) for row in rows))


def _compose(translation: Array, rotation: Array, scale: Array) -> Array:
    """Matrices that scale, rotate by an (x, y, z, w) quaternion of any length, and translate."""
    quaternion = rotation[..., [3, 0, 1, 2]]
    square = dot(quaternion, quaternion)[..., None]
    w, x, y, z = np.moveaxis(np.where(square > 0, quaternion * np.sqrt(2 / square), 0), -1, 0)
    rows = [
        [1 - y * y - z * z, x * y - z * w, x * z + y * w],
        [x * y + z * w, 1 - x * x - z * z, y * z - x * w],
        [x * z - y * w, y * z + x * w, 1 - x * x - y * y],
    ]
    matrix = np.tile(_IDENTITY, (*translation.shape[:-1], 1, 1))
    matrix[..., :3, :3] = np.moveaxis(np.array(rows), (0, 1), (-2, -1)) * scale[..., None, :]
    matrix[..., :3, 3] = translation
    return matrix


# Exporters round their matrices to float32. The next two functions take that noise out, and saved
# fits rely on the bits that result.


def _chain(above: Array, local: Array) -> Array:
    factors = [matrix for matrix in (above, local) if np.abs(matrix - _IDENTITY).max() > 1e-8]
    return product(*factors) if len(factors) == 2 else factors[0] if factors else _IDENTITY


def _snap_to_rigid(matrix: Array) -> Array:
    """The nearest rigid motion, if `matrix` is all but one."""
    linear, identity = matrix[:3, :3], _IDENTITY[:3, :3]
    if not 1e-13 < np.abs(product(linear, linear.T) - identity).max() < 1e-5:
        return matrix
    for _ in range(3):  # Each Newton-Schulz step squares the error.
        linear = linear - product(product(linear, linear.T) - identity, linear) / 2
    snapped = matrix.copy()
    snapped[:3, :3] = linear
    return snapped
