"""What every reader is given, and what it gives back."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from bitraster._io.color_spaces import to_display, to_linear
from bitraster.assets import ColorSpace, Material, MorphTargets, Skin
from bitraster.mesh import GREY, Attribute
from bitraster.tensors import Array

_MOST_NAMES = 5


class ReadError(Exception):
    """Why a file cannot be read. `mesh_files` adds the file's name for the user."""


@dataclass
class Reading:
    """One call's file, options and warnings.

    Attributes:
        file: The file that the user named.
        color_space: The space that all colours are wanted in.
        points_only: Whether only vertices and their colours are wanted.
        draws_materials: Whether the mesh is to have materials, and not only their base colours.
    """

    file: Path
    color_space: ColorSpace
    points_only: bool = False
    draws_materials: bool = False
    _causes: dict[str, dict[str, None]] = field(default_factory=dict)

    def warn(self, cause: str, name: object = None) -> None:
        """Notes a warning. Each cause gives one, which lists the names that came with it."""
        names = self._causes.setdefault(cause, {})
        if name is not None:
            names[str(name)] = None

    def warnings(self) -> list[str]:
        messages = []
        for cause, names in self._causes.items():
            listed = ", ".join(list(names)[:_MOST_NAMES])
            if len(names) > _MOST_NAMES:
                listed += f" and {len(names) - _MOST_NAMES} more"
            messages.append(f"{cause}: {listed}" if names else cause)
        return messages

    def from_display(self, colors: ArrayLike) -> Array:
        """Display values, as float64 in the wanted space."""
        return np.asarray(colors, float) if self.color_space == "display" else to_linear(colors)

    def from_linear(self, colors: ArrayLike) -> Array:
        """Linear values, as float64 in the wanted space."""
        return np.asarray(colors, float) if self.color_space == "linear" else to_display(colors)

    def multiply(self, first: ArrayLike, second: ArrayLike) -> Array:
        """Multiplies colours of the wanted space as linear values."""
        if self.color_space == "linear":
            return np.asarray(np.multiply(first, second, dtype=float))
        return to_display(to_linear(first) * to_linear(second))

    def plain_material(self, name: str = "") -> Material:
        """The material of faces that the file gives none."""
        grey = float(self.from_display(GREY))
        return Material(name=name, base_color=(grey, grey, grey, 1.0))

    def finite(self, values: Array, what: str, fill: float = 0.0) -> Array:
        """`values`, with `fill` in place of any that float32 cannot hold."""
        is_finite = np.abs(values) <= np.finfo(np.float32).max
        if is_finite.all():
            return values
        self.warn(f"{what} that are NaN or infinite are replaced by {fill:g}")
        return np.where(is_finite, values, fill)

    def rgba(self, display: Array) -> Array:
        """`[..., 3 or 4]` display colours, as float32 RGBA in the wanted space."""
        display = self.finite(display, "colours", GREY)
        colors = np.ones((*display.shape[:-1], 4), np.float32)
        colors[..., :3] = self.from_display(display[..., :3])
        if display.shape[-1] == 4:
            colors[..., 3] = display[..., 3]
        return colors


@dataclass(kw_only=True)
class Contents:
    """A file's scene as one mesh. Fields that are not described here are those of `Asset`.

    Attributes:
        points: `[V, 3]` positions, with all the precision of the file.
        faces: `[F, 3]` indices of `points`.
        radii: `[V]` radii of the points.
        normals: Of any length. A zero stands where the file gives none.
        uv: What `Mesh.uv` takes from the first UV set, if that is not the set itself.
        attributes: The RGB colours that show where no image does, if they are not `colors`.
        colors_multiply: Whether `colors` multiply the materials, or are an alternative to them.
    """

    points: Array
    faces: Array = field(default_factory=lambda: np.zeros((0, 3), np.int32))
    radii: Array | None = None
    normals: Attribute | None = None
    tangents: Attribute | None = None
    uv_sets: tuple[Attribute, ...] = ()
    uv: Attribute | None = None
    colors: Attribute | None = None
    attributes: Attribute | None = None
    colors_multiply: bool = False
    materials: tuple[Material, ...] = ()
    face_materials: Array | None = None
    skin: Skin | None = None
    morph_targets: MorphTargets | None = None


def top_down(uv: Array, reading: Reading) -> Array:
    """UVs whose v runs upward, as float32 with v = 0 at the top."""
    flipped = reading.finite(uv, "UVs").astype(np.float64)
    flipped[..., 1] = 1 - flipped[..., 1]
    return flipped.astype(np.float32)


def at_corners(attribute: Attribute, faces: Array, chosen: Array | slice = slice(None)) -> Array:
    """The `[n, 3, C]` values at the corners of the chosen faces."""
    values = np.asarray(attribute.values)
    if attribute.layout == "vertex":
        rows = faces if attribute.indices is None else np.asarray(attribute.indices)
        return np.asarray(values[rows[chosen]])
    return values[chosen] if attribute.layout == "corner" else values[chosen, None].repeat(3, 1)


def varies(rows: Array) -> bool:
    """Whether the rows of `[..., C]` values differ."""
    return rows.size > 0 and bool((rows != rows.reshape(-1, rows.shape[-1])[0]).any())


def choose_colors(
    of_vertices: Array | None, of_faces: Attribute | None, reading: Reading
) -> Attribute | None:
    """The vertices' colours, unless there are none, or only the faces' colours vary."""
    if of_vertices is None:
        return of_faces
    if of_faces is not None and varies(np.asarray(of_faces.values)):
        if not varies(of_vertices):
            return of_faces
        reading.warn("face colours are left out, since the vertices have colours too")
    return Attribute(of_vertices)
