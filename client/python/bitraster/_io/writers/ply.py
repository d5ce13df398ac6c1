"""Writes binary PLY files, with textures as MeshLab has them."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from bitraster._io.writers.colors import as_bytes, clamped, convert
from bitraster._io.writers.materials import Picture
from bitraster._io.writers.omissions import Omissions
from bitraster._io.writers.rows import Rows, split_vertices
from bitraster._io.writers.side_files import SideFiles, note_sampler
from bitraster._io.writers.snapshot import Snapshot
from bitraster.assets import Material
from bitraster.tensors import Array, to_numpy

_TYPES = {"uint8": "uchar", "int32": "int", "float32": "float", "float64": "double"}
_RGBA = "red green blue alpha"


class _Element:
    """The header lines and the rows of the vertices or of the faces."""

    def __init__(self, name: str, count: int) -> None:
        self.header = [f"element {name} {count}"]
        self._columns: list[Array] = []

    def add(self, names: str, values: Array) -> None:
        self.header += [f"property {_TYPES[values.dtype.name]} {name}" for name in names.split()]
        self._add_columns(values)

    def add_list(self, name: str, values: Array) -> None:
        self.header.append(f"property list uchar {_TYPES[values.dtype.name]} {name}")
        self._add_columns(np.full((len(values), 1), values.shape[1], np.uint8))
        self._add_columns(values)

    def _add_columns(self, values: Array) -> None:
        little_endian = np.ascontiguousarray(values, values.dtype.newbyteorder("<"))
        self._columns.append(little_endian.view(np.uint8))

    def to_bytes(self) -> bytes:
        return np.hstack(self._columns).tobytes()


def write_ply(path: Path, mesh: Snapshot, omissions: Omissions) -> dict[Path, bytes]:
    mesh.note_extra_attributes(omissions)
    _note_materials(mesh, omissions)
    side, comments = SideFiles(path), []
    colors = mesh.colors and mesh.colors.with_values(_rgba(mesh.colors.values, mesh))
    texels = [clamped(to_numpy(texture.texels), omissions) for texture in mesh.textures]
    if texels and all(image.shape[:2] == (1, 1) for image in texels):
        palette = np.vstack([_rgba(image[0], mesh) for image in texels])
        colors = Rows.of_faces(palette[mesh.face_textures])
    else:
        for texture, image in zip(mesh.textures, texels, strict=True):
            picture = Picture(as_bytes(convert(image, mesh.color_space, "display")), texture)
            note_sampler(picture, omissions, can_clamp=False)
            comments.append(f"comment TextureFile {side.add_image(picture.pixels)}")

    on_vertices, on_faces = {}, {}
    if mesh.normals and not mesh.has_own_normals and _adds_vertices(mesh, mesh.normals):
        omissions.leave_out("asset.normals, which differ among a vertex's corners")
    elif mesh.normals:
        on_vertices["nx ny nz"] = mesh.normals
    if colors and colors.is_per_face() and not colors.is_per_vertex(mesh.faces, len(mesh.vertices)):
        on_faces[_RGBA] = colors.values[colors.indices[:, 0]]
    elif colors:
        on_vertices[_RGBA] = colors
    if len(comments) > 1:
        on_faces["texnumber"] = mesh.face_textures.astype(np.int32)[:, None]
    uv = mesh.uv and mesh.uv.with_values((mesh.uv.values * (1, -1) + (0, 1)).astype(np.float32))
    if uv and len(comments) <= 1 and uv.is_per_vertex(mesh.faces, len(mesh.vertices)):
        on_vertices["s t"], uv = uv, None

    points, corners, values = split_vertices(
        mesh.positions(), mesh.faces, list(on_vertices.values())
    )
    vertices, faces = _Element("vertex", len(points)), _Element("face", len(corners))
    for names, columns in zip(["x y z", *on_vertices], [points, *values], strict=True):
        vertices.add(names, columns)
    faces.add_list("vertex_indices", corners.astype(np.int32))
    if uv:
        faces.add_list("texcoord", uv.corners().reshape(-1, 6))
    for names, columns in on_faces.items():
        faces.add(names, columns)

    lines = ["ply", "format binary_little_endian 1.0", *comments, *vertices.header, *faces.header]
    header = "\n".join([*lines, "end_header\n"]).encode(errors="surrogateescape")
    return {path: header + vertices.to_bytes() + faces.to_bytes(), **side.files}


def _adds_vertices(mesh: Snapshot, attribute: Rows) -> bool:
    return len(split_vertices(mesh.vertices, mesh.faces, [attribute])[0]) > len(mesh.vertices)


def _note_materials(mesh: Snapshot, omissions: Omissions) -> None:
    """Notes all of the asset's materials but their names, sides and base colours."""
    plain = Material()
    for material in mesh.asset.materials:
        for role in material.maps:
            if role != "base_color":
                omissions.leave_out("maps", role)
        fields = ("metallic", "roughness", "emissive", "alpha_mode", "unlit")
        changed = [name for name in fields if getattr(material, name) != getattr(plain, name)]
        for name in [*changed, *material.extras]:
            omissions.leave_out("material settings", name)
    if mesh.textures and mesh.file_alpha():
        omissions.leave_out("the alpha of vertex colours")


def _rgba(colors: Array, mesh: Snapshot) -> Array:
    """`[N, 4]` uint8 display values."""
    display = as_bytes(convert(colors, mesh.color_space, "display"))
    return np.pad(display, [(0, 0), (0, 4 - display.shape[1])], constant_values=255)
