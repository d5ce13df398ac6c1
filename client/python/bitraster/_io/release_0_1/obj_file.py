"""That release's reading of OBJ and MTL files."""

from __future__ import annotations

import codecs
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL import Image

from bitraster.errors import MeshFileError
from bitraster.mesh import GREY, Attribute, Mesh
from bitraster.tensors import Array

_GREY = (GREY,) * 3


def read_lines(path: Path) -> Iterator[tuple[int, str, list[str]]]:
    """The line number, keyword and arguments of each statement."""
    data = path.read_bytes()
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16" if is_utf16 else "utf-8-sig", errors="replace")
    pending = ""
    for number, line in enumerate(text.replace("\r\n", "\n").replace("\r", "\n").split("\n"), 1):
        statement = pending + line.partition("#")[0].rstrip()
        pending = statement[:-1] + " " if statement.endswith("\\") else ""
        if not pending and (words := statement.split()):
            yield number, words[0], words[1:]


def image_to_texels(image: Image.Image) -> Array:
    """The image as [H, W, 3] float32, from 0 to 1."""
    if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip.
        return np.repeat(np.asarray(image, np.float32)[..., None] / np.float32(65535), 3, -1)
    return np.asarray(image.convert("RGB"), np.float32) / np.float32(255)


def _index(word: str, count: int) -> int:
    index = int(word)
    if index == 0 or not -count <= index < 2**31:
        raise ValueError(f"there is no index {index}")
    return index - 1 if index > 0 else count + index


@dataclass
class _Contents:
    points: list[list[float]] = field(default_factory=list)
    uv: list[list[float]] = field(default_factory=list)
    faces: list[tuple[int, ...]] = field(default_factory=list)
    uv_faces: list[tuple[int, ...]] = field(default_factory=list)
    """Indices of `uv`, and -1 for a corner that has no UV."""
    face_materials: list[str] = field(default_factory=list)
    libraries: list[list[str]] = field(default_factory=list)
    material: str = ""

    def add(self, keyword: str, words: list[str]) -> None:
        if keyword == "v":
            if len(words) < 3:
                raise ValueError("a vertex needs three coordinates")
            self.points.append(list(map(float, words)))
        elif keyword == "vt":
            self.uv.append(list(map(float, [*words, "0", "0"][:2])))
        elif keyword == "f":
            self._add_polygon([word.split("/") for word in words])
        elif keyword == "usemtl":
            self.material = " ".join(words)
        elif keyword == "mtllib":
            self.libraries.append(words)

    def _add_polygon(self, corners: list[list[str]]) -> None:
        if len(corners) < 3:
            raise ValueError("a face needs three corners")
        points = [_index(corner[0], len(self.points)) for corner in corners]
        uv = [_index(c[1], len(self.uv)) if len(c) > 1 and c[1] else -1 for c in corners]
        for i in range(2, len(corners)):
            self.faces.append((points[0], points[i - 1], points[i]))
            self.uv_faces.append((uv[0], uv[i - 1], uv[i]))
            self.face_materials.append(self.material)


def _find(folder: Path, words: list[str]) -> list[Path]:
    """The file that a statement names, as a list that is empty if the file is missing.

    Options may come before the name, and the name may hold spaces, so this tries each tail.
    """
    for first in range(len(words)):
        name = " ".join(words[first:]).replace("\\", "/").strip('"')
        for path in (folder / name, folder / Path(name).name):
            if path.is_file():
                return [path]
    warnings.warn(
        f"{' '.join(words)} is missing from {folder}: loading the mesh without it", stacklevel=2
    )
    return []


def _read_materials(folder: Path, libraries: list[list[str]]) -> dict[str, Array]:
    """Each material's texture, or its colour as a single texel."""
    colors: dict[str, Array] = {}
    images: dict[str, Array] = {}
    lists = [
        [[w] for w in words] if all((folder / w).is_file() for w in words) else [words]
        for words in libraries
    ]
    for library in (path for names in lists for words in names for path in _find(folder, words)):
        name = ""
        for number, keyword, words in read_lines(library):
            try:
                if keyword == "newmtl":
                    name = " ".join(words)
                elif keyword == "Kd":
                    colors[name] = np.full((1, 1, 3), list(map(float, words[:3])), np.float32)
                elif keyword.lower() == "map_kd":
                    for path in _find(library.parent, words):
                        with Image.open(path) as image:
                            images[name] = image_to_texels(image)
            except (OSError, ValueError) as error:
                raise MeshFileError(f"{library}, line {number}: {error}") from None
    return colors | images


def read_obj(path: Path) -> Mesh:
    contents = _Contents()
    for number, keyword, words in read_lines(path):
        try:
            contents.add(keyword, words)
        except ValueError as error:
            raise MeshFileError(f"{path}, line {number}: {error}") from None

    vertices = np.array([point[:3] for point in contents.points], np.float32).reshape(-1, 3)
    mesh = Mesh(vertices, np.array(contents.faces, np.int32).reshape(-1, 3))
    if any(len(point) >= 6 for point in contents.points):
        colors = np.array([p[3:6] if len(p) >= 6 else _GREY for p in contents.points], np.float32)
        mesh = mesh.replace(attributes=colors / np.float32(255) if colors.max() > 1.5 else colors)

    uv_faces = np.array(contents.uv_faces, np.int32).reshape(-1, 3)
    if contents.uv and (uv_faces >= 0).any():
        if uv_faces.max() >= len(contents.uv):
            raise MeshFileError(
                f"{path}: a face names UV {uv_faces.max() + 1} of {len(contents.uv)}"
            )
        uv = np.array([(u, 1 - v) for u, v in contents.uv], np.float32)  # An OBJ's v runs upward.
        mesh = mesh.replace(uv=Attribute(uv, indices=np.maximum(uv_faces, 0)))

    materials = _read_materials(path.parent, contents.libraries)
    numbers = {name: i for i, name in enumerate(dict.fromkeys(contents.face_materials))}
    if not numbers.keys() & materials.keys():
        return mesh
    textures = [materials.get(name, np.full((1, 1, 3), _GREY, np.float32)) for name in numbers]
    face_materials = np.array([numbers[name] for name in contents.face_materials], np.int32)
    if mesh.uv is not None and any(texture.size > 3 for texture in textures):
        return mesh.replace(attributes=None, textures=textures, face_materials=face_materials)
    if mesh.attributes is not None:
        return mesh
    face_colors = np.array([texture.mean((0, 1)) for texture in textures])[face_materials]
    return mesh.replace(attributes=Attribute(face_colors, "face"))
