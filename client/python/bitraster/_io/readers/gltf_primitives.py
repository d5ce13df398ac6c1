"""Reads one primitive of a glTF mesh, in the mesh's own space."""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np

from bitraster._io.readers.contents import ReadError, Reading
from bitraster._io.readers.gltf_document import DRACO, Document, Json, extension
from bitraster.tensors import Array

_TRIANGLES, _STRIP, _FAN = 4, 5, 6
_KEPT = re.compile(r"POSITION|NORMAL|TANGENT|COLOR_0|(TEXCOORD|JOINTS|WEIGHTS)_1?\d")
_WIDTHS = {"POSITION": (3,), "NORMAL": (3,), "TEXCOORD": (2,), "COLOR": (3, 4)}


@dataclass(frozen=True, eq=False)
class Primitive:
    """Some triangles with one material.

    Attributes:
        attributes: `[V, C]` values, by glTF's names.
        faces: `[F, 3]` indices.
        material: An index of the file's materials.
        targets: Each morph target's accessors, by the name of the attribute that they displace.
    """

    attributes: dict[str, Array]
    faces: Array
    material: int | None
    targets: list[Json]

    def __len__(self) -> int:
        return len(self.attributes["POSITION"])

    def morphed(self, document: Document, weights: Array) -> dict[str, Array]:
        """The attributes, displaced by the targets."""
        attributes = dict(self.attributes)
        for weight, target in zip(weights, self.targets, strict=False):
            for name in sorted(target.keys() & attributes.keys()) if weight else ():
                offsets = document.accessor(target[name], (2, 3, 4), len(self))
                attributes[name] = attributes[name].astype(np.float64)
                attributes[name][:, : offsets.shape[1]] += weight * offsets.astype(np.float64)
        return attributes


def read_primitive(document: Document, source: Json, reading: Reading) -> Primitive | None:
    """None for a primitive that has nothing to give."""
    mode, accessors = source.get("mode", _TRIANGLES), source["attributes"]
    if "POSITION" not in accessors:
        reading.warn("primitives without a POSITION are left out")
        return None
    if mode not in (_TRIANGLES, _STRIP, _FAN) and not reading.points_only:
        kind = "points" if mode == 0 else "lines" if mode in (1, 2, 3) else f"mode {mode}"
        reading.warn("primitives that are not triangles are left out", kind)
        return None

    decoded: dict[str, Array] = {}
    indices = None
    has_fallback = "bufferView" in document.item("accessors", accessors["POSITION"])
    if (draco := extension(source, DRACO)) and not has_fallback:
        decoded, indices = document.decompress(draco)
        mode = _TRIANGLES
    elif not has_fallback and "sparse" not in document.item("accessors", accessors["POSITION"]):
        causes = " or ".join(source.get("extensions", [])) or "no bufferView"
        raise ReadError(f"the positions of a primitive cannot be read: it has {causes}")

    attributes: dict[str, Array] = {}
    count = None
    for name in sorted(accessors, key=lambda name: name != "POSITION"):
        if _KEPT.fullmatch(name):
            widths = _WIDTHS.get(name.partition("_")[0], (4,))
            attributes[name] = document.accessor(accessors[name], widths, count, decoded.get(name))
            count = len(attributes[name])
        else:
            reading.warn("vertex attributes are left out", name)
    count = len(attributes["POSITION"])
    if "COLOR_0" in attributes and (colors := attributes["COLOR_0"]).dtype.kind == "u":
        attributes["COLOR_0"] = colors / np.iinfo(colors.dtype).max  # `normalized` was forgotten.

    if reading.points_only:
        indices, mode = np.zeros(0, np.int64), _TRIANGLES
    elif indices is None and "indices" in source:
        indices = document.accessor(source["indices"], (1,))[:, 0]
    elif indices is None:
        indices = np.arange(count)
    if (is_wrong := ~((indices >= 0) & (indices < count))).any():
        raise ReadError(f"a primitive names vertex {indices[is_wrong][0]}, but has only {count}")
    faces = _faces(indices.astype(np.int32), mode, reading)
    return Primitive(attributes, faces, source.get("material"), source.get("targets", []))


def _faces(indices: Array, mode: int, reading: Reading) -> Array:
    if mode == _TRIANGLES:
        if len(indices) % 3:
            reading.warn("indices after a primitive's last whole triangle are left out")
        return indices[: len(indices) // 3 * 3].reshape(-1, 3)
    faces = np.stack([indices[:-2], indices[1:-1], indices[2:]], 1)
    if mode == _STRIP:
        faces[1::2] = faces[1::2, ::-1]
    else:
        faces[:, 0] = indices[:1]
    return faces
