"""Saving meshes.

glTF, OBJ and PLY are written here, because trimesh drops samplers, rounds colour factors to bytes,
and has only one set of UVs, which shares the vertices' indices.
"""

from __future__ import annotations

import contextlib
import errno
import os
import warnings
from pathlib import Path

from bitraster._io.files import replacing
from bitraster._io.writers.gltf import write_glb, write_gltf
from bitraster._io.writers.obj import write_obj
from bitraster._io.writers.omissions import Omissions
from bitraster._io.writers.pbr_materials import snapshot_with_materials
from bitraster._io.writers.ply import write_ply
from bitraster._io.writers.snapshot import take_snapshot
from bitraster._io.writers.through_trimesh import TRIMESH_SUFFIXES, write_with_trimesh
from bitraster._mesh_arrays import evaluated
from bitraster.assets import ColorSpace
from bitraster.errors import FileWarning, InvalidArgumentError, MeshFileError
from bitraster.mesh import Mesh
from bitraster.renderer import Renderer

_WRITERS = {
    ".glb": write_glb,
    ".gltf": write_gltf,
    ".obj": write_obj,
    ".ply": write_ply,
} | dict.fromkeys(TRIMESH_SUFFIXES, write_with_trimesh)


class _WriteError(OSError, MeshFileError):
    """The system refused to write a file. Callers may catch it as either kind."""


class _MissingFolderError(FileNotFoundError, _WriteError):
    pass


def save_mesh(
    path: str | os.PathLike[str],
    mesh: Mesh,
    *,
    color_space: ColorSpace | None = None,
    renderer: Renderer | None = None,
) -> None:
    """Writes a mesh with its colours, UVs, textures, normals and materials.

    GLB holds the most. An OBJ file gets an MTL file and PNG images beside it, and a PLY file gets
    its images. Vertices keep their order, except that GLB groups them by material. Where a format
    needs several for one, as GLB does at a UV seam, the copies come last. Images and PLY colours
    are rounded to 8 bits. The same mesh gives the same bytes.

    Args:
        path: A file whose name ends in .glb, .gltf, .obj, .ply, .stl or .off. If it exists, it is
            replaced once the new one is whole.
        mesh: One mesh, so any axis of views has one entry. Colours are grey, RGB or RGBA, in any
            layout. The materials and the origin of `mesh.asset` are saved too. The mesh's own
            `materials` take the place of the asset's, with the normals and tangents that it shows.
        color_space: Whether the mesh's colours and texels are `"display"` or `"linear"` values. By
            default they are in the asset's space, or else display values.
        renderer: Computes any lazy values, normals and tangents. By default that is the server at
            `$BITRASTER_ADDRESS`, or else a private one on the CPU.

    Raises:
        InvalidArgumentError: The mesh has no faces, several views, a wrong shape, a bad index, a
            NaN or an infinity.
        MeshFileError: The suffix is unknown, or the file cannot be written. In the second case it
            is an `OSError` too.

    Warns:
        FileWarning: The file cannot hold all of the mesh. One warning names all that it lacks.

    Example:
        >>> cube = br.shapes.cube()
        >>> texels = np.random.default_rng(0).random((8, 8, 3))
        >>> mesh = br.Mesh(cube.vertices, cube.faces, uv=cube.vertices[:, :2], textures=[texels])
        >>> br.save_mesh("cube.glb", mesh)
        >>> br.load_mesh("cube.glb").faces.shape
        (12, 3)
    """
    if not isinstance(mesh, Mesh):
        raise TypeError(f"save_mesh takes a path and a Mesh, not {type(mesh).__name__}")
    file = Path(path)
    if (write := _WRITERS.get(file.suffix.lower())) is None:
        raise MeshFileError(f"{file}: the name must end in .glb, .gltf, .obj, .ply, .stl or .off")
    omissions = Omissions()
    mesh = evaluated(mesh, renderer)
    if mesh.materials and color_space is not None:
        raise InvalidArgumentError(
            "color_space does not apply to a mesh with materials: see srgb_maps"
        )
    if mesh.materials:
        snapshot = snapshot_with_materials(mesh, renderer, omissions)
    else:
        snapshot = take_snapshot(mesh, color_space, omissions)
    files = write(file, snapshot, omissions)
    _replace_files(files)
    if message := omissions.describe():
        warnings.warn(f"{file}: {message}", FileWarning, stacklevel=2)


def _replace_files(files: dict[Path, bytes]) -> None:
    """Writes all the files before any takes an old one's place. The first does so last."""
    targets = {path.resolve() if path.is_symlink() else path: files[path] for path in files}
    if folder := next(filter(Path.is_dir, targets), None):
        raise _WriteError(errno.EISDIR, os.strerror(errno.EISDIR), str(folder))
    try:
        with contextlib.ExitStack() as stack:
            for path, data in targets.items():
                stack.enter_context(replacing(path)).write_bytes(data)
    except FileNotFoundError as error:
        raise _MissingFolderError(error.errno, "No such folder", error.filename) from None
    except OSError as error:
        raise _WriteError(error.errno, error.strerror, error.filename) from None
