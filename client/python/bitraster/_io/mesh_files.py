"""Loading and saving meshes and point clouds. Clients handle files; the server never opens one."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from bitraster._graph.bounds import bounding_sphere
from bitraster._io.obj_file import image_to_texels, read_obj
from bitraster.errors import MeshFileError
from bitraster.mesh import Attribute, Mesh
from bitraster.spheres import Spheres
from bitraster.tensors import Array, to_numpy

_TRIMESH_FORMATS = ("ply", "glb", "gltf", "stl", "off")


def load_mesh(path: str | os.PathLike[str]) -> Mesh:
    """Reads a mesh file, with its colours or with its UVs, materials and base-colour textures.

    Vertices keep the file's order, and polygons are split into fans of triangles. The parts of a
    scene are moved into place and joined. Normals in the file are not used. UVs are converted so
    that v = 0 is at a texture's top row.

    Args:
        path: A file whose name ends in .obj, .ply, .glb, .gltf, .stl or .off.

    Returns:
        A mesh of NumPy arrays, with `[V, 3]` float32 vertices and `[F, 3]` int32 faces.

    Raises:
        MeshFileError: The file is missing, damaged or of another format, or holds no faces.

    Example:
        >>> br.save_mesh("blob.ply", br.shapes.blob(1))
        >>> mesh = br.load_mesh("blob.ply")
        >>> mesh.vertices.shape, mesh.faces.shape, mesh.attributes.shape
        ((42, 3), (80, 3), (42, 3))
    """
    file = Path(path)
    kind = file.suffix.lower().removeprefix(".")
    if kind not in ("obj", *_TRIMESH_FORMATS):
        raise MeshFileError(f"{file}: the name must end in .obj, .{', .'.join(_TRIMESH_FORMATS)}")
    try:
        if file.stat().st_size == 0:
            raise MeshFileError(f"{file} is empty")
        mesh = read_obj(file) if kind == "obj" else _read_with_trimesh(file, kind)
    except OSError as error:
        raise MeshFileError(f"{file}: {error.strerror or error}") from None

    vertices, faces = to_numpy(mesh.vertices), to_numpy(mesh.faces)
    if len(faces) == 0:
        raise MeshFileError(f"{file} holds no faces")
    if not 0 <= faces.min() <= faces.max() < len(vertices):
        face = np.argwhere((faces < 0) | (faces >= len(vertices)))[0, 0]
        raise MeshFileError(
            f"{file}: triangle {face} names a vertex that is not among its {len(vertices)}"
        )
    if not np.isfinite(vertices).all():
        raise MeshFileError(
            f"{file}: vertex {np.argwhere(~np.isfinite(vertices))[0, 0]} is NaN or infinite"
        )
    return mesh


def load_spheres(path: str | os.PathLike[str], radius: float | None = None) -> Spheres:
    """Reads the vertices of a PLY file as spheres.

    The properties `red`, `green` and `blue` become the features, `alpha` the opacities, and
    `radius` the radii.

    Args:
        path: The PLY file. Any faces in it are ignored.
        radius: One radius for all the spheres, in place of the file's. If there is neither, it is
            chosen to suit a cloud that samples a surface evenly.

    Returns:
        Spheres of float32 NumPy arrays, with `[N, 3]` positions and `[N]` radii.

    Raises:
        MeshFileError: The file is missing or damaged, or holds no points.
    """
    from trimesh.exchange.ply import load_ply

    file = Path(path)
    with _as_mesh_file_errors(file, "ply"), file.open("rb") as stream:
        _check_ascii_ply(file)
        rows = load_ply(stream, fix_texture=False)["metadata"]["_ply_raw"]["vertex"]
    if rows["length"] == 0 or not {"x", "y", "z"} <= rows["properties"].keys():
        raise MeshFileError(f"{file} holds no points with an x, a y and a z")

    def columns(*names: str, normalized: bool = False) -> Array | None:
        if not set(names) <= rows["properties"].keys():
            return None
        values = np.column_stack([rows["data"][name] for name in names])
        scale = np.iinfo(values.dtype).max if normalized and values.dtype.kind in "iu" else 1
        with np.errstate(over="ignore"):
            floats: Array = (values / scale).astype(np.float32)
        if not np.isfinite(floats).all():
            raise MeshFileError(
                f"{file}: point {np.argwhere(~np.isfinite(floats))[0, 0]} is NaN or infinite"
            )
        return floats if len(names) > 1 else floats[:, 0]

    positions, radii = to_numpy(columns("x", "y", "z")), columns("radius")
    if radii is None or radius is not None:
        even = 2 * bounding_sphere(positions, "positions")[1] / np.sqrt(len(positions))
        radii = np.full(len(positions), even if radius is None else radius, np.float32)
    return Spheres(
        positions,
        radii,
        columns("red", "green", "blue", normalized=True),
        columns("alpha", normalized=True),
    )


def _check_ascii_ply(file: Path) -> None:
    """Rejects a truncated ASCII PLY file, which trimesh would read without an error."""
    header, found, body = file.read_bytes().partition(b"end_header")
    if not found:
        raise MeshFileError(f"{file} is cut short, or is no PLY file: it has no end_header")
    if not re.search(rb"format\s+ascii", header):
        return
    rows = [line.split() for line in body.splitlines() if line.strip()]
    promised = sum(map(int, re.findall(rb"^element\s+\S+\s+(\d+)", header, re.MULTILINE)))
    ends_in_list = re.search(rb"element[^\n]*\nproperty\s+list[^\n]*\s*\Z", header)
    if len(rows) < promised or (ends_in_list and rows and len(rows[-1]) <= int(rows[-1][0])):
        raise MeshFileError(f"{file} is cut short: its header promises {promised} whole rows")


def _read_with_trimesh(file: Path, kind: str) -> Mesh:
    import trimesh  # Slow to import.

    with _as_mesh_file_errors(file, kind):
        if kind == "ply":
            _check_ascii_ply(file)
        scene = trimesh.load_scene(file, file_type=kind, process=False, fix_texture=False)
        placed = [scene.graph[node] for node in scene.graph.nodes_geometry]
        parts = [(scene.geometry[name], matrix) for matrix, name in placed]
        return _join_parts([part for part in parts if isinstance(part[0], trimesh.Trimesh)])


@contextlib.contextmanager
def _as_mesh_file_errors(file: Path, kind: str) -> Iterator[None]:
    """Turns any exception from reading `file` into a MeshFileError that names it."""
    try:
        yield
    except MeshFileError:
        raise
    except OSError as error:
        raise MeshFileError(f"{file}: {error.strerror or error}") from None
    except Exception as error:  # trimesh raises whatever its parsers happen to.
        raise MeshFileError(
            f"{file} is damaged, cut short or not {kind.upper()}: {error!r}"
        ) from error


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
