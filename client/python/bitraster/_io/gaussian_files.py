"""Loading and saving Gaussians, in the PLY layout of the original implementation."""

from __future__ import annotations

import contextlib
import os
import re
from pathlib import Path

import numpy as np

from bitraster._graph.values import shape_of
from bitraster._io.files import replacing
from bitraster._io.mesh_files import reporting
from bitraster._io.readers.compressed_splats import decompress
from bitraster._io.readers.contents import ReadError, Reading
from bitraster._io.readers.ply_elements import Element, read_elements
from bitraster._mesh_arrays import read_floats
from bitraster.errors import InvalidArgumentError
from bitraster.gaussians import GaussianModel
from bitraster.tensors import Array

_COLUMNS = {
    "means": ["x", "y", "z"],
    "base_harmonics": [f"f_dc_{k}" for k in range(3)],
    "logit_opacities": ["opacity"],
    "log_scales": [f"scale_{k}" for k in range(3)],
    "rotations": [f"rot_{k}" for k in range(4)],
}
_NORMALS = ["nx", "ny", "nz"]
_HIGHER_COUNTS = (0, 3, 8, 15, 24)
_USUAL_HIGHER_COUNT = 15
_LARGEST_LOG = 80  # Its exponential is a finite float32.
_HEADER_BYTES = 1 << 16
_VIEW = "comment bitraster view"


def load_gaussians(path: str | os.PathLike[str]) -> GaussianModel:
    """Reads a PLY file of Gaussian splats, plain or compressed as SuperSplat does it.

    The file does not say whether they were fitted with `antialiased`, nor which way is up.

    Args:
        path: The file.

    Returns:
        A model of float32 NumPy arrays, in the file's order and its world.

    Raises:
        MeshFileError: The file is missing or damaged, or holds something else.

    Warns:
        FileWarning: Some properties are left out, or Gaussians that hold a NaN or have no rotation.

    Example:
        >>> zeros = np.zeros((2, 3))
        >>> model = br.GaussianModel(zeros, np.ones((2, 4)), zeros, [0, 1], zeros[:, None])
        >>> br.save_gaussians("pair.ply", model)
        >>> print(br.load_gaussians("pair.ply").logit_opacities)
        [0. 1.]
    """
    reading = Reading(Path(path), "display")
    with reporting(reading):
        elements, _ = read_elements(reading.file.read_bytes(), reading)
        vertex = elements.get("vertex", Element("vertex", 0))
        if vertex.find("packed_position"):
            vertex = decompress(elements)
        for name in elements.keys() - {"vertex"}:
            reading.warn("elements other than vertices are left out", name)
        fields = _usable_rows(_read_columns(vertex, reading), reading)
    count, higher = len(fields["means"]), fields["higher_harmonics"]
    by_coefficient = higher.reshape(count, 3, higher.shape[1] // 3).transpose(0, 2, 1).copy()
    return GaussianModel(
        fields["means"],
        fields["rotations"],
        fields["log_scales"],
        fields["logit_opacities"][:, 0],
        fields["base_harmonics"][:, None],
        by_coefficient if higher.shape[1] else None,
    )


def _read_columns(vertex: Element, reading: Reading) -> dict[str, Array]:
    columns = {p.name: p for p in vertex.properties if not p.count_type}
    rest = [f"f_rest_{k}" for k in range(sum(name.startswith("f_rest_") for name in columns))]
    wanted = _COLUMNS | {"higher_harmonics": rest}
    names = [name for own in wanted.values() for name in own]
    if (missing := [name for name in names if name not in columns]) == ["scale_2"]:
        raise ReadError("it has no scale_2, so it holds 2D Gaussians, which are drawn differently")
    if missing:
        raise ReadError(f"it holds no Gaussian splats: its vertices lack {', '.join(missing[:6])}")
    if len(rest) not in [3 * count for count in _HIGHER_COUNTS]:
        raise ReadError(f"it has {len(rest)} f_rest properties; expected 0, 9, 24, 45 or 72")
    if quantized := [name for name in names if columns[name].type not in "efd"]:
        raise ReadError(f"{quantized[0]} holds integers: export the splats as a plain PLY file")
    for column in vertex.properties:
        if column.name not in names + _NORMALS:
            reading.warn("properties that are left out", column.name)
    tables = {
        field: np.empty((vertex.count, len(own)), np.float32) for field, own in wanted.items()
    }
    for field, own in wanted.items():
        for k, name in enumerate(own):
            tables[field][:, k] = columns[name].values
    return tables


def _usable_rows(fields: dict[str, Array], reading: Reading) -> dict[str, Array]:
    # Writers store an opacity of 0 or 1, and a scale of 0, as an infinity.
    for name in ("logit_opacities", "log_scales"):
        fields[name] = np.nan_to_num(
            fields[name], nan=np.nan, posinf=_LARGEST_LOG, neginf=-_LARGEST_LOG
        )
    fields["log_scales"] = np.minimum(fields["log_scales"], _LARGEST_LOG)
    is_usable = np.abs(fields["rotations"]).max(1) >= np.finfo(np.float32).tiny
    for table in fields.values():
        is_usable &= np.isfinite(table).all(1)
    if is_usable.all():
        return fields
    reading.warn(
        f"{np.count_nonzero(~is_usable)} of {len(is_usable)} Gaussians are left out, as they hold "
        f"a NaN, an infinity or a quaternion of length 0. The first is {np.argmin(is_usable)}"
    )
    return {name: table[is_usable] for name, table in fields.items()}


def save_gaussians(
    path: str | os.PathLike[str],
    model: GaussianModel,
    *,
    view_from: str | os.PathLike[str] | None = None,
) -> None:
    """Writes a PLY file that viewers of Gaussian splats open. It keeps every bit.

    Harmonics below degree 3 are filled up with zeros, since some viewers read no others.

    Args:
        path: A file that ends in .ply.
        model: Gaussians with three colour channels, as arrays and not as lazy values.
        view_from: A file in the same world from `bitraster fit`, whose recorded view to keep.

    Raises:
        InvalidArgumentError: The suffix or a shape is wrong, or a value is not finite.
        OSError: The file cannot be written.
    """
    if Path(path).suffix.lower() != ".ply":
        raise InvalidArgumentError(f"{path}: the name must end in .ply")
    view = None if view_from is None else recorded_view(Path(view_from))
    if view is None and view_from is not None:
        raise InvalidArgumentError(f"view_from: {view_from} is missing, or records no view")
    with replacing(Path(path)) as partial:
        write_gaussians(partial, model, view)


def write_gaussians(path: Path, model: GaussianModel, view: Array | None = None) -> None:
    """`view` is a good way to look at it: an eye, a target, an up vector and a background."""
    if not isinstance(model, GaussianModel):
        raise InvalidArgumentError(f"a file holds a GaussianModel, not {type(model).__name__}")
    if shape_of(model.means, "means")[:1] == (0,):
        raise InvalidArgumentError("the model has no Gaussians")
    means = read_floats(model.means, "means", ("N", 3))
    count = len(means)
    higher = np.zeros((count, 0, 3), np.float32)
    if model.higher_harmonics is not None:
        higher = read_floats(model.higher_harmonics, "higher_harmonics", (count, "K", 3))
    if higher.shape[1] not in _HIGHER_COUNTS:
        raise InvalidArgumentError("higher_harmonics must have 3, 8, 15 or 24 coefficients")
    higher = np.pad(higher, [(0, 0), (0, max(_USUAL_HIGHER_COUNT - higher.shape[1], 0)), (0, 0)])
    tables = [
        (_COLUMNS["means"], means),
        (_NORMALS, np.zeros_like(means)),
        (
            _COLUMNS["base_harmonics"],
            read_floats(model.base_harmonics, "base_harmonics", (count, 1, 3)),
        ),
        ([f"f_rest_{k}" for k in range(3 * higher.shape[1])], higher.transpose(0, 2, 1)),
        (["opacity"], read_floats(model.logit_opacities, "logit_opacities", (count,))),
        (_COLUMNS["log_scales"], read_floats(model.log_scales, "log_scales", (count, 3))),
        (_COLUMNS["rotations"], read_floats(model.rotations, "rotations", (count, 4))),
    ]
    header = ["ply", "format binary_little_endian 1.0", f"element vertex {count}"]
    header += [f"property float {name}" for names, _ in tables for name in names]
    if view is not None:  # It comes last, since one viewer takes the count from the third line.
        header.append(" ".join([_VIEW, *(f"{x:.7g}" for x in view.ravel())]))
    with path.open("wb") as file:
        file.write("\n".join([*header, "end_header\n"]).encode())
        file.write(np.hstack([table.reshape(count, -1) for _, table in tables], dtype="<f4").data)


def _header(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return file.read(_HEADER_BYTES).partition(b"end_header")[0].decode("latin-1")
    except OSError:
        return ""  # Whatever reads it next names the cause.


def holds_gaussians(path: Path) -> bool:
    """Whether a file is a PLY file of splats, even one that cannot be read."""
    pattern = r"^\s*property\s+\w+\s+(f_dc_0|packed_position)\b"
    return bool(re.search(pattern, _header(path), re.MULTILINE | re.IGNORECASE))


def recorded_view(path: Path) -> Array | None:
    """The `view` that a file was written with, if it has a usable one."""
    if found := re.search(rf"^{_VIEW} (.*)$", _header(path), re.MULTILINE):
        with contextlib.suppress(ValueError):
            view = np.array(found[1].split(), float).reshape(4, 3)
            if np.isfinite(view).all() and np.cross(view[0] - view[1], view[2]).any():
                return view
    return None
