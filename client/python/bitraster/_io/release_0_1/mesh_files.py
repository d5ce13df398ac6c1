"""That release's reading of all formats: OBJ by hand, and the others through trimesh."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from bitraster._io.release_0_1.obj_file import image_to_texels, read_obj
from bitraster.mesh import Attribute, Mesh
from bitraster.tensors import Array


def load_mesh(file: Path) -> Mesh:
    """Checks nothing, and raises whatever the parsers do."""
    import trimesh  # Slow to import.

    kind = file.suffix.lower().removeprefix(".")
    if kind == "obj":
        return read_obj(file)
    scene = trimesh.load_scene(file, file_type=kind, process=False, fix_texture=False)
    placed = [scene.graph[node] for node in scene.graph.nodes_geometry]
    parts = [(scene.geometry[name], matrix) for matrix, name in placed]
    return _join_parts([part for part in parts if isinstance(part[0], trimesh.Trimesh)])


def _base_color(visual: Any) -> Array:
    """A part's texture, or its colour as a single texel."""
    if visual.kind != "texture":
        return np.full(
            (1, 1, 3), visual.main_color[:3] / 255 if visual.defined else 0.8, np.float32
        )
    material = visual.material
    image = getattr(material, "baseColorTexture", None) or getattr(material, "image", None)
    factor = getattr(material, "baseColorFactor", None)
    texels = np.ones((1, 1, 3), np.float32) if image is None else image_to_texels(image)
    return texels if factor is None else (texels * (factor[:3] / 255)).astype(np.float32)


def _vertex_colors(part: Any) -> Array:
    visual = part.visual
    colors = (
        visual.vertex_colors
        if visual.kind in ("vertex", "face")
        else getattr(visual, "vertex_attributes", {}).get("color")
    )
    if colors is None:
        return np.tile(_base_color(visual).mean((0, 1)), (len(part.vertices), 1))
    colors = np.asarray(colors)[:, :3]
    return np.asarray(colors / np.iinfo(colors.dtype).max if colors.dtype.kind == "u" else colors)


def _join_parts(parts: list[tuple[Any, Array]]) -> Mesh:
    vertices, faces, count = [np.empty((0, 3))], [np.empty((0, 3), int)], 0
    for part, matrix in parts:
        # Term by term, since a matrix product's rounding depends on the machine.
        vertices.append(
            sum((part.vertices[:, [k]] * matrix[:3, k] for k in range(3)), matrix[:3, 3])
        )
        corners = np.reshape(part.faces, (-1, 3))
        faces.append(count + (corners[:, ::-1] if np.linalg.det(matrix) < 0 else corners))
        count += len(part.vertices)
    with np.errstate(over="ignore"):
        mesh = Mesh(
            np.concatenate(vertices).astype(np.float32), np.concatenate(faces).astype(np.int32)
        )

    visuals = [part.visual for part, _ in parts]
    uvs = [getattr(visual, "uv", None) for visual in visuals]
    if any(uv is not None for uv in uvs):
        given = [
            np.zeros((len(part.vertices), 2)) if uv is None else uv
            for (part, _), uv in zip(parts, uvs, strict=True)
        ]
        mesh = mesh.replace(uv=(np.concatenate(given) * (1, -1) + (0, 1)).astype(np.float32))
        keys = [id(getattr(visual, "material", visual)) for visual in visuals]
        textures = {
            key: _base_color(visual)
            for key, visual in dict(zip(keys, visuals, strict=True)).items()
        }
        if any(texture.size > 3 for texture in textures.values()):
            materials = np.repeat(
                [list(textures).index(key) for key in keys], [len(f) for f in faces[1:]]
            )
            return mesh.replace(
                textures=list(textures.values()), face_materials=materials.astype(np.int32)
            )
    if all(visual.kind is None for visual in visuals):
        return mesh
    if all(visual.kind == "face" for visual in visuals):
        colors = np.concatenate([visual.face_colors[:, :3] / 255 for visual in visuals])
        return mesh.replace(attributes=Attribute(colors.astype(np.float32), "face"))
    return mesh.replace(
        attributes=np.concatenate([_vertex_colors(part) for part, _ in parts]).astype(np.float32)
    )
