"""Reads PLY meshes and point clouds, by the names that MeshLab, Blender and scanners use."""

from __future__ import annotations

import dataclasses
import re

import numpy as np

from bitraster._io.readers.coloring import plain_colors
from bitraster._io.readers.contents import Contents, ReadError, Reading, choose_colors, top_down
from bitraster._io.readers.images import Images
from bitraster._io.readers.ply_elements import Element, Property, read_elements
from bitraster._io.readers.polygons import Triangles, split_polygons
from bitraster.assets import Map, Material
from bitraster.mesh import Attribute, Texture
from bitraster.tensors import Array

_COLOR_NAMES = ("red green blue", "diffuse_red diffuse_green diffuse_blue", "r g b")
_UV_NAMES = ("texture_u texture_v", "u v", "s t", "texture_s texture_t")
_INDEX_NAMES = ("vertex_indices", "vertex_index")


def read_ply(data: bytes, reading: Reading) -> Contents:
    elements, comments = read_elements(data, reading)
    vertex = elements.get("vertex", Element("vertex", 0))
    if vertex.count == 0:
        return Contents(points=np.zeros((0, 3)))
    axes = _find(vertex, "x y z")
    if not axes:
        raise ReadError("it holds no points with an x, a y and a z")
    # Text may have more digits than its declared type, which `recenter` can make use of.
    contents = Contents(points=np.stack([axis.values for axis in axes], 1, dtype=np.float64))
    colors = _colors(vertex, reading)
    if colors is None and vertex.find("f_dc_0"):
        reading.warn(
            "of its Gaussian splats only the centres are read, without f_dc colours: see "
            "load_gaussians"
        )
    if reading.points_only:
        contents.colors = None if colors is None else Attribute(colors)
        contents.radii = None if (radius := vertex.find("radius")) is None else radius.values
        return contents

    contents.points += 0.0  # A mesh has no negative zeros. Saved fits rely on those bits.
    for element in elements.values():
        if element.count and element.name not in ("vertex", "face", "tristrips", "camera"):
            reading.warn("elements other than vertices and faces are left out", element.name)
    face = elements.get("face", Element("face", 0))
    if (strips := elements.get("tristrips")) and strips.count:
        if face.count:
            reading.warn("its tristrips are left out, since it has faces too")
        else:
            face = _unroll(strips)
    if face.count == 0:
        return contents
    indices = _indices(face)
    triangles = split_polygons(
        contents.points, indices.values, indices.counts, reading, by_size=True
    )
    contents.faces = triangles.faces
    if len(contents.faces) == 0:
        return contents

    if normals := _find(vertex, "nx ny nz", "normal_x normal_y normal_z"):
        contents.normals = Attribute(_table(normals))
    elif normals := _find(face, "nx ny nz"):
        contents.normals = Attribute(_table(normals)[triangles.polygons], "face")
    _add_colors(contents, colors, vertex, face, triangles, reading)
    _add_uv(contents, vertex, face, triangles, reading)
    _add_textures(contents, comments, face, triangles, reading)
    return contents


def _find(element: Element, *spellings: str) -> list[Property]:
    """The scalar properties of the first spelling whose names are all there."""
    for spelling in spellings:
        found = [column for name in spelling.split() if (column := element.find(name))]
        if len(found) == len(spelling.split()):
            return found
    return []


def _declared(column: Property) -> Array:
    """A column as float64, rounded to its type so that text and binary agree."""
    values = column.values.astype(column.type) if column.type in "ef" else column.values
    return values.astype(np.float64)


def _table(columns: list[Property]) -> Array:
    return np.stack([_declared(column) for column in columns], 1)


def _indices(face: Element) -> Property:
    lists = [column.name for column in face.properties if column.count_type]
    indices = face.find(*_INDEX_NAMES, *(lists if len(lists) == 1 else []), is_list=True)
    if indices is None:
        raise ReadError(f"its {face.name} element has no list named vertex_indices")
    return indices


def _unroll(strips: Element) -> Element:
    """The faces of triangle strips, in which -1 starts a new strip."""
    column = _indices(strips)
    indices = np.insert(column.values.astype(np.int64), np.cumsum(column.counts), -1)
    position = np.arange(len(indices))
    is_odd = (position - np.maximum.accumulate(np.where(indices == -1, position + 1, 0))) % 2 == 1
    faces = np.stack([indices[:-2], indices[1:-1], indices[2:]], 1)
    faces = np.where(is_odd[:-2, None], faces[:, ::-1], faces)
    faces = faces[(faces != -1).all(1) & (faces != np.roll(faces, 1, 1)).all(1)]
    corners = dataclasses.replace(column, values=faces.ravel(), counts=np.full(len(faces), 3))
    return Element("face", len(faces), [corners])


def _fractions(values: Array, kind: str) -> Array:
    """Colours from 0 to 1. Writers put bytes in wider types, so the values decide the scale."""
    values = values % 256 if kind == "b" else values
    most = values[np.isfinite(values)].max(initial=0)
    if kind in "efd" and (most <= 1.5 or (most <= 16 and (values % 1 != 0).any())):
        return values
    return values / (255 if most <= 255 else 65535 if most <= 65535 else 2**32 - 1)


def _colors(element: Element, reading: Reading) -> Array | None:
    channels = _find(element, *_COLOR_NAMES)
    if not channels:
        if other := element.find("rgb", "rgba", "red", "green", "blue", "ambient_red"):
            reading.warn("colours that are not a red, a green and a blue are left out", other.name)
        return None
    colors = _fractions(_table(channels), channels[0].type)
    if alpha := element.find("alpha", "diffuse_alpha", *(["a"] if channels[0].name == "r" else [])):
        return reading.rgba(np.column_stack([colors, _fractions(_declared(alpha), alpha.type)]))
    return reading.rgba(colors)[:, :3] if reading.points_only else reading.rgba(colors)


def _per_corner(
    face: Element, name: str, widths: tuple[int, ...], triangles: Triangles, reading: Reading
) -> tuple[Array, str] | None:
    """The `[F, 3, width]` values of a list with numbers for each corner, and their type."""
    column, corners = face.find(name, is_list=True), _indices(face).counts
    if column is None or not column.counts.any():
        return None
    is_given = column.counts > 0
    for width in widths:
        if (column.counts == width * corners * is_given).all():
            values = np.zeros((corners.sum(), width))
            values[is_given.repeat(corners)] = _declared(column).reshape(-1, width)
            return values[triangles.corners], column.type
    reading.warn("lists whose lengths do not match their faces are left out", name)
    return None


def _add_colors(
    contents: Contents,
    of_vertices: Array | None,
    vertex: Element,
    face: Element,
    triangles: Triangles,
    reading: Reading,
) -> None:
    of_faces = None
    if wedges := _per_corner(face, "color", (3, 4), triangles, reading):
        of_faces = Attribute(reading.rgba(_fractions(*wedges)), "corner")
    elif (colors := _colors(face, reading)) is not None:
        of_faces = Attribute(colors[triangles.polygons], "face")
    contents.colors = choose_colors(of_vertices, of_faces, reading)
    if contents.colors is None or reading.color_space == "linear":
        return
    # A mesh shows float colours rounded to bytes. Saved fits rely on those bits.
    channels = _find(vertex if contents.colors.layout == "vertex" else face, *_COLOR_NAMES)
    rgb = np.asarray(contents.colors.values)[..., :3]
    if channels and channels[0].type in "efd" and _table(channels).max() <= 1.5:
        steps = np.rint(255 * rgb.clip(0, 1))
        contents.attributes = Attribute(steps / np.float32(255), contents.colors.layout)


def _add_uv(
    contents: Contents, vertex: Element, face: Element, triangles: Triangles, reading: Reading
) -> None:
    if texcoord := _per_corner(face, "texcoord", (2,), triangles, reading):
        corners = texcoord[0]
    elif columns := _find(vertex, *_UV_NAMES):
        corners = _table(columns)[contents.faces]
    else:
        return
    corners = reading.finite(corners + 0.0, "UVs")
    rows = np.zeros((vertex.count, 2))
    rows[contents.faces] = corners
    if (rows[contents.faces] == corners).all():
        contents.uv_sets = (Attribute(top_down(rows, reading)),)
    else:
        contents.uv_sets = (Attribute(top_down(corners, reading), "corner"),)


def _add_textures(
    contents: Contents, comments: list[str], face: Element, triangles: Triangles, reading: Reading
) -> None:
    found = (re.match(r"\s*\S+\s+TextureFile\s+(.*\S)", line, re.IGNORECASE) for line in comments)
    names = [match[1] for match in found if match]
    if not names:
        return
    if not contents.uv_sets:
        reading.warn("its textures are left out, since it has no UVs", ", ".join(names))
        return
    images, materials = Images(reading), []
    for name in names:
        texels = images.named(reading.file.parent, [name], is_color=True)
        if texels is None:
            materials.append(reading.plain_material(name))
        else:
            materials.append(Material(name=name, maps={"base_color": Map(texture=Texture(texels))}))
    if not any(material.maps for material in materials):
        return

    numbers = np.zeros(len(contents.faces), np.int64)
    if column := face.find("texnumber"):
        numbers = column.values.astype(np.int64)[triangles.polygons]
    elif len(names) > 1:
        reading.warn("only its first TextureFile is shown, since its faces have no texnumber")
    if (numbers >= len(names)).any():
        reading.warn("faces whose texnumber names no TextureFile are grey")
    is_plain = (numbers < 0) | (numbers >= len(names))
    if is_plain.any():
        materials.append(reading.plain_material())
    contents.materials = tuple(materials)
    contents.face_materials = np.where(is_plain, len(names), numbers).astype(np.int32)
    if contents.colors is None:
        colors = plain_colors(contents, reading)
        if len(materials) == 1:
            contents.attributes = Attribute(colors.repeat(len(contents.points), 0))
        else:
            contents.attributes = Attribute(colors[contents.face_materials], "face")
