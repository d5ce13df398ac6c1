"""Writes glTF 2.0, as one GLB file or as JSON with its buffer embedded."""

from __future__ import annotations

import base64
import json
import struct
from pathlib import Path
from typing import Any

import numpy as np

from bitraster._io.writers.colors import convert, encode_png
from bitraster._io.writers.materials import Part, Picture, same_uv, split_by_material
from bitraster._io.writers.omissions import Omissions
from bitraster._io.writers.rows import Rows, split_vertices
from bitraster._io.writers.snapshot import Snapshot
from bitraster.errors import MeshFileError
from bitraster.tensors import Array

_FLOAT, _UNSIGNED_INT = 5126, 5125
_ARRAY_BUFFER, _ELEMENT_ARRAY_BUFFER = 34962, 34963
_WRAP_MODES = {"wrap": 10497, "mirror": 33648, "clamp": 33071, "zero": 33071}
_FILTERS = {  # For magnification and minification.
    "nearest": (9728, 9728),
    "bilinear": (9729, 9729),
    "one_level": (9729, 9985),
    "trilinear": (9729, 9987),
}


class _Document:
    """A glTF file's JSON and its one buffer."""

    def __init__(self) -> None:
        self.json: dict[str, Any] = {"asset": {"version": "2.0", "generator": "Bitraster"}}
        self.buffer = bytearray()
        self._images: list[Array] = []

    def add(self, kind: str, item: object) -> int:
        items = self.json.setdefault(kind, [])
        items.append(item)
        return len(items) - 1

    def add_once(self, kind: str, item: object) -> int:
        items: list[object] = self.json.get(kind, [])
        return items.index(item) if item in items else self.add(kind, item)

    def add_view(self, data: bytes, **more: int) -> int:
        view = {"buffer": 0, "byteOffset": len(self.buffer), "byteLength": len(data), **more}
        self.buffer += data + bytes(-len(data) % 4)
        return self.add("bufferViews", view)

    def add_vectors(self, values: Array, with_bounds: bool = False) -> int:
        values = values.astype("<f4")
        accessor = {
            "bufferView": self.add_view(values.tobytes(), target=_ARRAY_BUFFER),
            "componentType": _FLOAT,
            "count": len(values),
            "type": f"VEC{values.shape[1]}",
        }
        if with_bounds:
            accessor |= {"min": values.min(0).tolist(), "max": values.max(0).tolist()}
        return self.add("accessors", accessor)

    def add_indices(self, faces: Array) -> int:
        view = self.add_view(faces.astype("<u4").tobytes(), target=_ELEMENT_ARRAY_BUFFER)
        accessor = {"componentType": _UNSIGNED_INT, "count": faces.size, "type": "SCALAR"}
        return self.add("accessors", {"bufferView": view, **accessor})

    def add_image(self, pixels: Array) -> int:
        for i, other in enumerate(self._images):
            if np.array_equal(pixels, other):
                return i
        self._images.append(pixels)
        view = self.add_view(encode_png(pixels))
        return self.add("images", {"bufferView": view, "mimeType": "image/png"})


def write_glb(path: Path, mesh: Snapshot, omissions: Omissions) -> dict[Path, bytes]:
    document = _build(mesh, omissions)
    text = _to_text(document.json)
    text += b" " * (-len(text) % 4)
    size = 28 + len(text) + len(document.buffer)
    if size >= 2**32:
        raise MeshFileError(f"{path} would take {size} bytes, and a GLB file holds at most 4 GiB")
    head = struct.pack("<4sIII4s", b"glTF", 2, size, len(text), b"JSON") + text
    return {path: head + struct.pack("<I4s", len(document.buffer), b"BIN\0") + document.buffer}


def write_gltf(path: Path, mesh: Snapshot, omissions: Omissions) -> dict[Path, bytes]:
    document = _build(mesh, omissions)
    data = base64.b64encode(document.buffer).decode()
    document.json["buffers"][0]["uri"] = f"data:application/octet-stream;base64,{data}"
    return {path: _to_text(document.json)}


def _to_text(contents: dict[str, Any]) -> bytes:
    return json.dumps(contents, separators=(",", ":"), allow_nan=False).encode()


def _build(mesh: Snapshot, omissions: Omissions) -> _Document:
    """Makes one mesh whose primitives share their vertices, which so keep their numbers."""
    document = _Document()
    parts, colors = split_by_material(mesh, omissions)
    uv_sets, slots = _assign_uv_sets(mesh, parts)
    named = {f"TEXCOORD_{i}": rows for i, rows in enumerate(uv_sets)}
    if mesh.normals:
        named["NORMAL"] = mesh.normals
    if colors:
        linear = convert(colors.values, mesh.color_space, "linear")
        named["COLOR_0"] = colors.with_values(linear.astype(np.float32))

    vertices, faces, values = split_vertices(mesh.vertices, mesh.faces, list(named.values()))
    attributes = {"POSITION": document.add_vectors(vertices, with_bounds=True)}
    attributes |= dict(zip(named, map(document.add_vectors, values), strict=True))
    primitives = [
        {
            "attributes": attributes,
            "indices": document.add_indices(faces[part.faces]),
            "material": document.add("materials", _material(document, part, slot, omissions)),
        }
        for part, slot in zip(parts, slots, strict=True)
    ]
    node: dict[str, Any] = {"mesh": document.add("meshes", {"primitives": primitives})}
    if mesh.origin.any():
        node["translation"] = mesh.origin.tolist()  # JSON keeps all of a float64.
    document.json["scene"] = document.add("scenes", {"nodes": [document.add("nodes", node)]})
    document.add("buffers", {"byteLength": len(document.buffer)})
    return document


def _assign_uv_sets(mesh: Snapshot, parts: list[Part]) -> tuple[list[Rows], list[dict[str, int]]]:
    """The sets to write, of which the mesh's own is the first, and the set of each part's maps."""
    own = [mesh.uv] if mesh.uv else []
    others: list[Array] = []
    slots = []
    for part in parts:
        slot, filled = dict.fromkeys(part.pictures, 0), 0
        for role, picture in part.pictures.items():
            if picture.uv is None:
                continue
            matches = (i for i in range(filled) if same_uv(others[i][part.faces], picture.uv))
            index = next(matches, filled)
            if index == len(others):
                others.append(np.zeros((len(mesh.faces), 3, 2), np.float32))
            others[index][part.faces] = picture.uv
            slot[role], filled = len(own) + index, max(filled, index + 1)
        slots.append(slot)
    return own + [Rows.of_corners(corners) for corners in others], slots


def _material(
    document: _Document, part: Part, slots: dict[str, int], omissions: Omissions
) -> dict[str, Any]:
    material, unused = part.material, dict(part.pictures)

    def texture(key: str, role: str, **more: float) -> dict[str, Any]:
        if role not in unused:
            return {}
        index = _add_texture(document, unused.pop(role), omissions)
        return {key: {"index": index, "texCoord": slots[role], **more}}

    written: dict[str, Any] = {
        "pbrMetallicRoughness": {
            "baseColorFactor": np.clip(material.base_color, 0, 1).tolist(),
            "metallicFactor": float(np.clip(material.metallic, 0, 1)),
            "roughnessFactor": float(np.clip(material.roughness, 0, 1)),
            **texture("baseColorTexture", "base_color"),
            **texture("metallicRoughnessTexture", "metallic_roughness"),
        },
        "emissiveFactor": np.clip(material.emissive, 0, 1).tolist(),
        "alphaMode": material.alpha_mode.upper(),
        "doubleSided": bool(material.double_sided),
        **texture("normalTexture", "normal", scale=float(material.normal_scale)),
        **texture("occlusionTexture", "occlusion", strength=float(material.occlusion_strength)),
        **texture("emissiveTexture", "emissive"),
    }
    if material.name:
        written["name"] = material.name
    if material.alpha_mode == "mask":
        written["alphaCutoff"] = float(material.alpha_cutoff)
    extensions: dict[str, Any] = {"KHR_materials_unlit": {}} if material.unlit else {}
    for name in extensions:
        document.add_once("extensionsUsed", name)
    for role in unused:
        omissions.leave_out(f"the {role} map")
    for name in material.extras:
        omissions.leave_out(f"the material setting {name}")
    return written | ({"extensions": extensions} if extensions else {})


def _add_texture(document: _Document, picture: Picture, omissions: Omissions) -> int:
    across, down = picture.boundaries()
    if "zero" in (across, down):
        omissions.change('the texture boundary "zero" becomes "clamp"')
    filtering, last_level = picture.sampler.filter, picture.sampler.max_level
    if last_level is not None and filtering in ("trilinear", "one_level"):
        if last_level == 0:
            filtering = "bilinear"
        elif max(picture.pixels.shape[:2]) >> last_level > 1:
            omissions.leave_out("a texture's max_level")
    magnify, minify = _FILTERS[filtering]
    sampler = {
        "magFilter": magnify,
        "minFilter": minify,
        "wrapS": _WRAP_MODES[across],
        "wrapT": _WRAP_MODES[down],
    }
    source = document.add_image(picture.pixels)
    return document.add_once(
        "textures", {"source": source, "sampler": document.add_once("samplers", sampler)}
    )
