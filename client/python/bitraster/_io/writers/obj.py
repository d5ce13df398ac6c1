"""Writes Wavefront OBJ files, with an MTL file and PNG images."""

from __future__ import annotations

import re
from pathlib import Path

import numpy as np

from bitraster._io.color_spaces import to_display
from bitraster._io.writers.colors import convert, is_opaque
from bitraster._io.writers.materials import Part, split_by_material
from bitraster._io.writers.omissions import Omissions
from bitraster._io.writers.rows import split_vertices
from bitraster._io.writers.side_files import SideFiles, note_sampler
from bitraster._io.writers.snapshot import Snapshot
from bitraster.tensors import Array

_FLOAT32, _FLOAT64 = " %.9g", " %.17g"  # The fewest digits that always give the same bits back.
_LINES_AT_ONCE = 1 << 16
_MOST_FACE_COLORS = 256  # More would overwhelm an editor as materials, so they go on the vertices.
_MAP_STATEMENTS = {"base_color": "map_Kd", "emissive": "map_Ke", "normal": "norm"}
_MTL_MAP = re.compile(r"map_\w+|bump|disp|decal|refl", re.IGNORECASE)


def write_obj(path: Path, mesh: Snapshot, omissions: Omissions) -> dict[Path, bytes]:
    parts, colors = split_by_material(mesh, omissions, most_face_colors=_MOST_FACE_COLORS)
    mesh.note_extra_attributes(omissions)
    side = SideFiles(path)
    text = []

    switches = np.full(len(mesh.faces), "", object)
    if mesh.textures or mesh.asset.materials or (mesh.colors and not colors):
        names = _material_names(parts)
        library = "\n".join(
            _material(name, part, side, omissions) for name, part in zip(names, parts, strict=True)
        )
        text.append(f"mtllib {side.add('.mtl', library.encode())}\n")
        for name, part in zip(names, parts, strict=True):
            switches[part.faces[np.diff(part.faces, prepend=-2) > 1]] = f"usemtl {name}\n"

    points, faces = mesh.positions(), mesh.faces
    line = "v" + 3 * (_FLOAT32 if points.dtype == np.float32 else _FLOAT64)
    if colors:
        if not is_opaque(colors.values):
            omissions.leave_out("the alpha of vertex colours")
        display = colors.with_values(convert(colors.values[:, :3], mesh.color_space, "display"))
        points, faces, (values,) = split_vertices(points, faces, [display])
        points, line = np.hstack([points, values.astype(np.float32)]), line + 3 * _FLOAT32
    text += _lines(line, points)

    corner, indices = " %d", [faces]
    if mesh.uv:
        upward = mesh.uv.values * (1.0, -1.0) + (0, 1)  # Float64 holds 1 - v without rounding.
        text += _lines("vt" + _FLOAT32 + _FLOAT64, upward)
        corner, indices = corner + "/%d", [*indices, mesh.uv.indices]
    if mesh.normals:
        text += _lines("vn" + 3 * _FLOAT32, mesh.normals.values)
        corner, indices = corner + ("/%d" if mesh.uv else "//%d"), [*indices, mesh.normals.indices]
    numbers = 1 + np.stack(indices, -1).reshape(len(faces), -1)
    text += _lines("%sf" + 3 * corner, switches[:, None], numbers)
    return {path: "".join(text).encode(errors="surrogateescape"), **side.files}


def _lines(line: str, *columns: Array) -> list[str]:
    """Formats a line for each row, many in each call of the `%` operator."""
    blocks = (
        np.hstack([column[start : start + _LINES_AT_ONCE] for column in columns])
        for start in range(0, len(columns[0]), _LINES_AT_ONCE)
    )
    return [(f"{line}\n" * len(block)) % tuple(block.ravel().tolist()) for block in blocks]


def _material_names(parts: list[Part]) -> list[str]:
    """Distinct names, each of one word."""
    names: dict[str, None] = {}
    for i, part in enumerate(parts):
        name = re.sub(r"[\s#\\]", "_", part.material.name) or f"material_{i}"
        while name in names:
            name += f"_{i}"
        names[name] = None
    return list(names)


def _material(name: str, part: Part, side: SideFiles, omissions: Omissions) -> str:
    material = part.material

    def color(linear: tuple[float, ...]) -> str:
        return (3 * _FLOAT32 % tuple(to_display(linear[:3]).astype(np.float32).tolist())).strip()

    statements = {"newmtl": name, "Kd": color(material.base_color)}
    if any(material.emissive):
        statements["Ke"] = color(material.emissive)
    if material.alpha_mode != "opaque" and material.base_color[3] != 1:
        statements["d"] = f"{material.base_color[3]:.9g}"
    if (material.metallic, material.roughness) != (0, 1):
        statements |= {"Pm": f"{material.metallic:.9g}", "Pr": f"{material.roughness:.9g}"}
    for role, picture in part.pictures.items():
        keyword = _MAP_STATEMENTS.get(role, role if _MTL_MAP.fullmatch(role) else None)
        if keyword is None or picture.uv is not None:
            omissions.leave_out("maps" if keyword is None else "maps with UVs of their own", role)
            continue
        options = "-clamp on " if note_sampler(picture, omissions, can_clamp=True) else ""
        if role == "normal" and material.normal_scale != 1:
            options += f"-bm {material.normal_scale:.9g} "
        if role == "emissive":
            statements["Ke"] = color(material.emissive)
        if (
            role == "base_color"
            and material.alpha_mode != "opaque"
            and not is_opaque(picture.pixels)
        ):
            statements["map_d"] = options + side.add_image(picture.pixels[..., 3:])
        statements[keyword] = options + side.add_image(picture.pixels)
    for keyword, setting in material.extras.items():
        if isinstance(setting, dict):  # One of glTF's extensions.
            omissions.leave_out("material settings", keyword)
        else:
            words = map(str, setting if isinstance(setting, tuple | list) else [setting])
            statements.setdefault(keyword, " ".join(words))
    if material.unlit:
        omissions.leave_out("material settings", "unlit")
    if material.alpha_mode == "mask":
        omissions.change('the alpha mode "mask" becomes "blend"')
    return "".join(f"{keyword} {words}\n" for keyword, words in statements.items())
