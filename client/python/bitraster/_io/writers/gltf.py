"""Writes glTF 2.0, as one GLB file or as JSON with its buffer embedded."""

from __future__ import annotations

import base64
import json
import struct
from pathlib import Path
from typing import Any

import numpy as np

from bitraster._io.writers.colors import convert
from bitraster._io.writers.gltf_document import Document
from bitraster._io.writers.gltf_materials import write_material
from bitraster._io.writers.materials import Part, same_uv, split_by_material
from bitraster._io.writers.omissions import Omissions
from bitraster._io.writers.rows import Rows, split_vertices, unit_vectors
from bitraster._io.writers.snapshot import Snapshot
from bitraster.errors import MeshFileError
from bitraster.tensors import Array

_MOST_RUNS = 1000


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


def _build(mesh: Snapshot, omissions: Omissions) -> Document:
    document = Document()
    parts, colors = split_by_material(mesh, omissions, multiplies=True)
    uv_sets, slots = _assign_uv_sets(mesh, parts)
    named = {f"TEXCOORD_{i}": rows for i, rows in enumerate(uv_sets + mesh.spare_uv_sets())}
    if mesh.normals:
        named["NORMAL"] = mesh.normals
    if mesh.tangents:
        named["TANGENT"] = mesh.tangents
    if colors:
        linear = convert(colors.values, mesh.color_space, "linear")
        named["COLOR_0"] = colors.with_values(linear.astype(np.float32))
    vertices, faces, values = split_vertices(mesh.vertices, mesh.faces, list(named.values()))

    # Without a material, a mesh that has no colours is loaded with none.
    is_colored = mesh.colors or mesh.textures or mesh.asset.materials
    primitives = []
    groups = _group_faces(faces, parts)
    for (number, chosen), used in zip(
        groups, _share_out(len(vertices), faces, groups), strict=True
    ):
        attributes = {"POSITION": document.add_vectors(vertices[used], with_bounds=True)}
        for name, rows in zip(named, values, strict=True):
            if name != "TANGENT":
                attributes[name] = document.add_vectors(rows[used])
            elif rows[used, :3].any():  # Zeros stand for none.
                signs = np.where(rows[used, 3:] < 0, -1, 1)
                attributes[name] = document.add_vectors(
                    np.hstack([unit_vectors(rows[used, :3]), signs])
                )
        indices = document.add_indices(np.searchsorted(used, faces[chosen]))
        primitive: dict[str, Any] = {"attributes": attributes, "indices": indices}
        if is_colored:
            material = write_material(document, parts[number], slots[number], attributes, omissions)
            primitive["material"] = document.add_once("materials", material)
        primitives.append(primitive)

    node: dict[str, Any] = {"mesh": document.add("meshes", {"primitives": primitives})}
    if mesh.origin.any():
        node["translation"] = mesh.origin.tolist()  # JSON keeps all of a float64.
    document.json["scene"] = document.add("scenes", {"nodes": [document.add("nodes", node)]})
    document.add("buffers", {"byteLength": len(document.buffer)})
    return document


def _group_faces(faces: Array, parts: list[Part]) -> list[tuple[int, Array]]:
    """Each primitive's part and faces.

    Where each run of one material has a range of vertices to itself, as in a mesh from a glTF file,
    the runs are the primitives, which keeps the order of both the faces and the vertices.
    """
    numbers = np.empty(len(faces), np.int64)
    for number, part in enumerate(parts):
        numbers[part.faces] = number
    starts = np.flatnonzero(np.diff(numbers, prepend=-1))
    lows, highs = (
        np.minimum.reduceat(faces.min(1), starts),
        np.maximum.reduceat(faces.max(1), starts),
    )
    if len(starts) <= _MOST_RUNS and (highs[:-1] < lows[1:]).all():
        runs = np.split(np.arange(len(faces)), starts[1:])
        return list(zip(numbers[starts].tolist(), runs, strict=True))
    return [(number, part.faces) for number, part in enumerate(parts)]


def _share_out(count: int, faces: Array, groups: list[tuple[int, Array]]) -> list[Array]:
    """Each primitive's vertices, in order. One that no face uses goes with the one before it.

    Primitives could share all the vertices, but most readers would then repeat them for each.
    """
    used = [np.unique(faces[chosen]) for _, chosen in groups]
    owners = np.full(count, -1)
    for i, vertices in enumerate(used):
        owners[vertices] = i
    if len(unused := np.flatnonzero(owners < 0)) == 0:
        return used
    before = np.maximum.accumulate(np.where(owners < 0, 0, np.arange(count)))
    heirs = np.maximum(owners[before[unused]], 0)
    return [np.union1d(vertices, unused[heirs == i]) for i, vertices in enumerate(used)]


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
