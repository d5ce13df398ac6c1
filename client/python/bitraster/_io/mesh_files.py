"""Loading meshes and point clouds. Clients handle files; the server never opens one."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import get_args

import numpy as np

from bitraster._graph.bounds import bounding_sphere
from bitraster._io.obj_file import read_obj
from bitraster._io.readers.coloring import paint
from bitraster._io.readers.contents import Contents, ReadError, Reading
from bitraster._io.readers.gltf import read_gltf
from bitraster._io.readers.off import read_off
from bitraster._io.readers.pbr_materials import with_materials
from bitraster._io.readers.ply import read_ply
from bitraster._io.readers.stl import read_stl
from bitraster._io.readers.vectors import dot, face_normals, unit
from bitraster.assets import Asset, ColorSpace
from bitraster.errors import FileWarning, InvalidArgumentError, MeshFileError
from bitraster.mesh import Attribute, Mesh
from bitraster.spheres import Spheres
from bitraster.tensors import Array

_READERS = {
    ".obj": read_obj,
    ".ply": read_ply,
    ".glb": read_gltf,
    ".gltf": read_gltf,
    ".stl": read_stl,
    ".off": read_off,
}


def load_mesh(
    path: str | os.PathLike[str],
    *,
    color_space: ColorSpace = "display",
    recenter: bool = False,
    pbr: bool = False,
) -> Mesh:
    """Reads a mesh file, with its colours or with its UVs, materials and base-colour textures.

    Vertices keep the file's order, and polygons are split into triangles. The parts of a scene are
    moved into their rest pose and joined. UVs are converted so that v = 0 is at a texture's top
    row. The file's normals, materials, skin and morph targets are kept in `mesh.asset`, which
    rendering ignores.

    Args:
        path: A file whose name ends in .obj, .ply, .glb, .gltf, .stl or .off.
        color_space: `"display"` gives all colours and textures sRGB-encoded, as an image file holds
            them. `"linear"` gives amounts of light.
        recenter: Whether to move the centre of the bounding box to the origin before rounding to
            float32, as geographic coordinates need. `mesh.asset.origin` keeps that centre.
        pbr: Whether to give the mesh the file's `materials`, `normals` and `tangents`, in place of
            base-colour textures, so that it is drawn as a glTF viewer draws it. Its factors and
            vertex colours are then linear, and `color_space` applies to its colour maps.

    Returns:
        A mesh of NumPy arrays, with `[V, 3]` float32 vertices and `[F, 3]` int32 faces.

    Raises:
        MeshFileError: The file is missing, damaged or of another format, requires a glTF extension
            that cannot be read, or holds no faces.

    Warns:
        FileWarning: Something in the file is left out or cannot be drawn, such as a missing image,
            lines or transparency. There is one warning for each cause.

    Example:
        >>> br.save_mesh("blob.ply", br.shapes.blob(1))
        >>> mesh = br.load_mesh("blob.ply")
        >>> mesh.vertices.shape, mesh.faces.shape, mesh.attributes.shape
        ((42, 3), (80, 3), (42, 3))
    """
    reading = Reading(Path(path), color_space, draws_materials=pbr)
    if reading.file.suffix.lower() not in _READERS:
        raise MeshFileError(f"{reading.file}: the name must end in {', '.join(_READERS)}")
    with reporting(reading):
        contents = _read(reading)
        if len(contents.faces) == 0:
            hint = ", only points, which load_spheres reads" if len(contents.points) else ""
            causes = (f"; {cause}" for cause in reading.warnings())
            raise MeshFileError(f"{reading.file} holds no faces{hint}{''.join(causes)}")
        vertices, origin = _to_float32(contents, recenter, reading)
        asset = _asset(contents, origin, reading)
        mesh = Mesh(vertices, contents.faces, asset=asset)
        return (
            with_materials(mesh, asset, contents, reading)
            if pbr
            else paint(mesh, contents, reading)
        )


def load_spheres(
    path: str | os.PathLike[str],
    radius: float | None = None,
    *,
    color_space: ColorSpace = "display",
    recenter: bool = False,
) -> Spheres:
    """Reads the points or vertices of a file as spheres.

    Their colours become the features, and their alpha the opacities. In a PLY file, the property
    `radius` gives the radii.

    Args:
        path: A file of any format that `load_mesh` reads. Any faces in it are ignored. With another
            ending, it is taken for a PLY file.
        radius: One radius for all the spheres, in place of the file's. If there is neither, it is
            chosen to suit a cloud that samples a surface evenly.
        color_space: `"display"` gives sRGB-encoded colours, and `"linear"` amounts of light.
        recenter: Whether to move the centre of the bounding box to the origin before rounding to
            float32, as geographic coordinates need. That centre is not kept.

    Returns:
        Spheres of float32 NumPy arrays, with `[N, 3]` positions and `[N]` radii.

    Raises:
        MeshFileError: The file is missing or damaged, or holds no points.

    Warns:
        FileWarning: Something in the file is left out, or float32 cannot hold its positions.
    """
    reading = Reading(Path(path), color_space, points_only=True)
    with reporting(reading):
        contents = _read(reading)
        if len(contents.points) == 0:
            raise MeshFileError(f"{reading.file} holds no points")
        positions, _ = _to_float32(contents, recenter, reading)
        if contents.radii is None or radius is not None:
            even = 2 * bounding_sphere(positions, "positions")[1] / np.sqrt(len(positions))
            radii = np.full(len(positions), even if radius is None else radius, np.float32)
        else:
            radii = contents.radii.astype(np.float32)
            _check_finite(radii, "the radius of point")
        features, opacities = None, None
        if shown := contents.attributes or contents.colors:
            features = np.array(np.asarray(shown.values)[:, :3])
        if contents.colors and (rgba := np.asarray(contents.colors.values)).shape[1] == 4:
            opacities = rgba[:, 3].copy()
        return Spheres(positions, radii, features, opacities)


@contextlib.contextmanager
def reporting(reading: Reading) -> Iterator[None]:
    """Turns any failure into a MeshFileError, and gives the warnings of a reading that succeeds."""
    if reading.color_space not in get_args(ColorSpace):
        raise InvalidArgumentError(
            f'color_space must be "display" or "linear", not {reading.color_space!r}'
        )
    file = reading.file
    try:
        with np.errstate(all="ignore"):
            yield
    except MeshFileError:
        raise
    except ReadError as error:
        separator = ", " if str(error).startswith("line ") else ": "
        raise MeshFileError(f"{file}{separator}{error}") from None
    except OSError as error:
        raise MeshFileError(f"{error.filename or file}: {error.strerror or error}") from None
    except MemoryError:
        raise MeshFileError(f"{file} does not fit in memory") from None
    except (
        ArithmeticError,
        AttributeError,
        LookupError,
        RecursionError,
        TypeError,
        ValueError,
    ) as error:
        # JSON can hold any type anywhere, so a faulty glTF file is noticed where it is used.
        cause = f"{error} is missing or unknown" if isinstance(error, KeyError) else str(error)
        kind = file.suffix[1:].upper()
        raise MeshFileError(f"{file} is damaged, cut short or not {kind}: {cause:.200}") from None
    for message in reading.warnings():
        # The frames between are contextlib's and the public function's.
        warnings.warn(f"{file}: {message}", FileWarning, stacklevel=4)


def _read(reading: Reading) -> Contents:
    if reading.file.stat().st_size == 0:
        raise MeshFileError(f"{reading.file} is empty")
    return _READERS.get(reading.file.suffix.lower(), read_ply)(reading.file.read_bytes(), reading)


def _check_finite(rows: Array, name: str) -> None:
    if not np.isfinite(rows).all():
        raise ReadError(f"{name} {np.argwhere(~np.isfinite(rows))[0, 0]} is NaN or infinite")


def _to_float32(contents: Contents, recenter: bool, reading: Reading) -> tuple[Array, Array]:
    """The positions, and the point of the file that is their origin."""
    points, name = contents.points, "point" if reading.points_only else "vertex"
    _check_finite(points, name)
    low, high = points.min(0), points.max(0)
    origin = (low + high) / 2 if recenter else np.zeros(3)
    positions = (points - origin).astype(np.float32, order="C")
    _check_finite(positions, name)

    # Recentring would gain less than a factor of 16 on an error below this.
    error, extent = np.abs(positions - (points - origin)).max(), (high - low).max()
    if extent > 0 and error > 2.0**-21 * extent:
        spacing = extent / np.sqrt(len(points))
        if len(contents.faces):
            some = points[contents.faces[:: 1 + len(contents.faces) // 10_000]]
            edges = some - np.roll(some, 1, 1)
            spacing = np.sqrt(np.median(dot(edges, edges))) or spacing
        if error > 1e-3 * spacing:
            reading.warn(
                f"it lies so far from the origin that float32 moves its points by up to {error:.2g}"
                f", where they are about {spacing:.2g} apart. Load it with recenter=True"
            )
    return positions, origin


def _asset(contents: Contents, origin: Array, reading: Reading) -> Asset:
    skin, targets = contents.skin, contents.morph_targets
    if skin:
        skin.local_transforms[skin.parents < 0, :3, 3] -= origin
    if targets:
        unmorphed = skin.vertices if skin else (targets.vertices - origin).astype(np.float32)
        targets = dataclasses.replace(targets, vertices=unmorphed)
    return Asset(
        color_space=reading.color_space,
        origin=origin,
        normals=_unit_normals(contents),
        tangents=contents.tangents,
        uv_sets=contents.uv_sets,
        colors=contents.colors,
        materials=contents.materials,
        face_materials=contents.face_materials,
        skin=skin,
        morph_targets=targets,
    )


def _unit_normals(contents: Contents) -> Attribute | None:
    """The file's normals. A corner that has none takes its face's."""
    if contents.normals is None:
        return None
    given, faces = contents.normals, contents.faces
    values = unit(np.asarray(given.values, np.float64)).astype(np.float32)
    is_missing = ~values.any(1)
    if is_missing.all():
        return None
    if given.layout == "face":
        values[is_missing] = unit(face_normals(contents.points, faces[is_missing]))
        return Attribute(values, "face")
    rows = np.array(faces if given.indices is None else given.indices)
    face, corner = np.nonzero(is_missing[rows])
    if len(face) == 0:
        return dataclasses.replace(given, values=values)
    flat, numbers = np.unique(face, return_inverse=True)
    rows[face, corner] = len(values) + numbers
    added = unit(face_normals(contents.points, faces[flat])).astype(np.float32)
    return Attribute(np.vstack([values, added]), indices=rows)
