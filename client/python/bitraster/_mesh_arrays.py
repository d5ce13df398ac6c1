"""A mesh's tensors as NumPy arrays, checked as a server would, for work that the client does."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from bitraster._graph.values import Data, Value
from bitraster.assets import Map
from bitraster.errors import InvalidArgumentError
from bitraster.materials import PbrMaterial
from bitraster.mesh import Attribute, Mesh, Texture
from bitraster.renderer import Renderer, connect, local
from bitraster.tensors import Array, convert, to_numpy

Shape: TypeAlias = tuple[int | str, ...]
"""The size of each axis. A name stands for any size but 0."""


def evaluated(mesh: Mesh, renderer: Renderer | None) -> Mesh:
    """Replaces a mesh's lazy values by their arrays.

    Without a renderer, it uses the server at `$BITRASTER_ADDRESS`, or else a private one.
    """
    lazy: list[Value] = []
    _map_lazy_values(mesh, lazy.append)
    if not lazy:
        return mesh
    values = dict.fromkeys(lazy)
    if renderer is None:
        with connect() if os.environ.get("BITRASTER_ADDRESS") else local("cpu") as own:
            results = own.evaluate(*values)
    else:
        results = renderer.evaluate(*values)
    return _map_lazy_values(mesh, results.__getitem__)


def _map_lazy_values(mesh: Mesh, function: Callable[[Value], object]) -> Mesh:
    def mapped(item: Any) -> Any:
        if isinstance(item, Attribute | Texture | Map | PbrMaterial):
            return dataclasses.replace(item, **{k: mapped(v) for k, v in vars(item).items()})
        return function(item) if isinstance(item, Value) else item

    fields = {name: mapped(item) for name, item in vars(mesh).items()}
    for name in ("textures", "materials", "more_uv"):
        fields[name] = [mapped(item) for item in getattr(mesh, name)] or ()
    return Mesh(**fields)


def read_geometry(mesh: Mesh) -> tuple[Array, Array]:
    """The `[V, 3]` float vertices and the `[F, 3]` faces."""
    if to_numpy(mesh.faces, "faces").size == 0:
        raise InvalidArgumentError("the mesh has no faces")
    vertices = read_floats(mesh.vertices, "vertices", ("V", 3))
    if vertices.dtype == np.uint8:
        vertices = vertices / np.float32(255)
    return vertices, read_indices(mesh.faces, "faces", ("F", 3), len(vertices))


def read_floats(data: Data, name: str, shape: Shape) -> Array:
    """Finite uint8, float32 or float64 values. A first axis for one view is dropped."""
    array = to_numpy(data, name)
    if array.ndim == len(shape) + 1:
        if len(array) != 1:
            raise InvalidArgumentError(
                f"{name} has shape {list(array.shape)}, for {len(array)} views: pick one of them"
            )
        array = array[0]
    _check_shape(array, name, shape)
    if array.dtype == np.uint8:
        return array
    if array.dtype not in (np.float32, np.float64):
        array = array.astype(np.float64)
    if not (finite := np.abs(array) <= np.finfo(np.float32).max).all():
        where = np.argwhere(~finite)[0].tolist()
        raise InvalidArgumentError(
            f"{name}: element {where} is {array[tuple(where)]}, not a finite float32 "
            "(NaN and infinity are refused)"
        )
    return array


def read_indices(data: Data, name: str, shape: Shape, count: int) -> Array:
    """Indices of `count` rows."""
    array = convert(to_numpy(data, name), name, indices=True).astype(np.int64)
    _check_shape(array, name, shape)
    if (outside := (array < 0) | (array >= count)).any():
        where = np.argwhere(outside)[0].tolist()
        raise InvalidArgumentError(
            f"{name}: element {where} is {array[tuple(where)]}, not an index in [0, {count})"
        )
    return array


def face_normals(vertices: Array, faces: Array) -> Array:
    """The `[F, 3]` float64 normals, each as long as twice its face's area."""
    first, second, third = (vertices[faces[:, k]].astype(np.float64) for k in range(3))
    return np.cross(second - first, third - first)


def distinct_rows(rows: Array) -> tuple[Array, Array]:
    """Numbers the distinct rows of a matrix in the order in which they first appear.

    Returns:
        The index of each distinct row's first appearance, and each row's number.
    """
    order = np.lexsort(rows.T)  # Stable, and much faster than `np.unique` along an axis.
    ordered = rows[order]
    is_new = np.concatenate([[True], (ordered[1:] != ordered[:-1]).any(1)])
    firsts = order[is_new]
    by_appearance = np.argsort(firsts)
    numbers = np.empty(len(rows), np.int64)
    numbers[order] = np.argsort(by_appearance)[np.cumsum(is_new) - 1]
    return firsts[by_appearance], numbers


def _check_shape(array: Array, name: str, shape: Shape) -> None:
    if array.ndim != len(shape) or not all(
        size > 0 if isinstance(wanted, str) else size == wanted
        for size, wanted in zip(array.shape, shape, strict=True)
    ):
        raise InvalidArgumentError(
            f"{name} has shape {list(array.shape)}; expected [{', '.join(map(str, shape))}]"
        )
