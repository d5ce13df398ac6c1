"""A container for a mesh and its attributes."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from bitraster.compat.kaolin._checks import missing, report_missing
from bitraster.compat.kaolin.ops import mesh as mesh_ops

__all__ = ["SurfaceMesh"]
__getattr__ = report_missing(__name__)


class SurfaceMesh:
    """One mesh, or a batch of meshes that share their faces.

    In a batch, every tensor but `faces` has a first axis B. The last four attributes below are
    computed when they are first read, unless they were set, and are then kept unless they need a
    gradient. An attribute that is neither set nor computable is None.

    Args:
        vertices: `[V, 3]` positions, or `[B, V, 3]` for a batch.
        faces: `[F, K]` indices of vertices.
        normals: `[N, 3]` normals.
        uvs: `[U, 2]` texture coordinates.
        face_uvs_idx: `[F, K]` indices of `uvs`.
        face_normals_idx: `[F, K]` indices of `normals`.
        material_assignments: `[F]` indices of `materials`.
        materials: A list of materials.
        **attributes: Any of the other attributes.

    Attributes:
        vertices: The positions.
        faces: The indices of each face's vertices.
        normals: The normals that `face_normals_idx` picks from.
        uvs: The texture coordinates that `face_uvs_idx` picks from.
        face_uvs_idx: The indices of each face's texture coordinates, or -1 where it has none.
        face_normals_idx: The indices of each face's normals.
        material_assignments: The index of each face's material, or -1 where it has none.
        materials: The materials, or in a batch a list of them for each mesh.
        vertex_colors: `[V, C]` colours.
        vertex_features: `[V, C]` values.
        face_vertices: The `[F, K, 3]` corners.
        face_uvs: The `[F, K, 2]` texture coordinates of the corners.
        face_normals: The `[F, K, 3]` normals of the corners: from `normals`, or else from
            `vertex_normals`, or else the triangles' own.
        vertex_normals: The `[V, 3]` means of `face_normals`.
    """

    vertices: Tensor
    faces: Tensor
    normals: Tensor | None
    uvs: Tensor | None
    face_uvs_idx: Tensor | None
    face_normals_idx: Tensor | None
    material_assignments: Tensor | None
    materials: list[Any] | None
    vertex_colors: Tensor | None
    vertex_features: Tensor | None
    face_vertices: Tensor
    face_uvs: Tensor | None
    face_normals: Tensor | None
    vertex_normals: Tensor | None

    def __init__(
        self,
        vertices: Tensor,
        faces: Tensor,
        normals: Tensor | None = None,
        uvs: Tensor | None = None,
        face_uvs_idx: Tensor | None = None,
        face_normals_idx: Tensor | None = None,
        material_assignments: Tensor | None = None,
        materials: list[Any] | None = None,
        **attributes: Tensor | None,
    ) -> None:
        if not (isinstance(vertices, Tensor) and isinstance(faces, Tensor)) or faces.ndim > 2:
            raise NotImplementedError(
                "the meshes in Bitraster's SurfaceMesh must share their faces"
            )
        if vertices.ndim not in (2, 3) or vertices.shape[-1] != 3:
            raise ValueError(
                f"vertices has shape {list(vertices.shape)}; expected [V, 3] or [B, V, 3]"
            )
        self.vertices, self.faces, self.normals, self.uvs = vertices, faces, normals, uvs
        self.face_uvs_idx, self.face_normals_idx = face_uvs_idx, face_normals_idx
        self.material_assignments, self.materials = material_assignments, materials
        for name, value in attributes.items():
            setattr(self, name, value)

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in _ATTRIBUTES:
            raise missing("kaolin.rep.SurfaceMesh", name)
        if value is not None:
            super().__setattr__(name, value)
        elif name in self.__dict__:
            super().__delattr__(name)

    def __getattr__(self, name: str) -> Tensor | None:
        if name not in _ATTRIBUTES:
            raise missing("kaolin.rep.SurfaceMesh", name)
        value = self._compute(name)
        if value is not None and not value.requires_grad:
            setattr(self, name, value)
        return value

    def __len__(self) -> int:
        """Counts the meshes.

        Returns:
            B for a batch, and otherwise 1.
        """
        return len(self.vertices) if self.vertices.ndim == 3 else 1

    def __repr__(self) -> str:
        shapes = [f"{k}={list(v.shape)}" for k, v in vars(self).items() if isinstance(v, Tensor)]
        return f"SurfaceMesh({', '.join(shapes)})"

    def _compute(self, name: str) -> Tensor | None:
        if name == "face_vertices":
            return _at_corners(self.vertices, self.faces)
        if name == "face_uvs" and self.uvs is not None and self.face_uvs_idx is not None:
            return _at_corners(self.uvs, self.face_uvs_idx.clamp(min=0))
        if name == "face_normals":
            return self._corner_normals()
        if name == "vertex_normals" and (normals := self.face_normals) is not None:
            batch = normals if normals.ndim == 4 else normals[None]
            means = mesh_ops.compute_vertex_normals(self.faces, batch, self.vertices.shape[-2])
            return means if normals.ndim == 4 else means[0]
        return None

    def _corner_normals(self) -> Tensor | None:
        if self.normals is not None and self.face_normals_idx is not None:
            return _at_corners(self.normals, self.face_normals_idx)
        if "vertex_normals" in self.__dict__:
            return _at_corners(self.__dict__["vertex_normals"], self.faces)
        if self.faces.shape[-1] != 3:
            return None
        corners = self.face_vertices
        normals = mesh_ops.face_normals(corners if corners.ndim == 4 else corners[None], unit=True)
        return normals[:, :, None].repeat(1, 1, 3, 1).view(corners.shape)

    def _map(self, change: Callable[[Tensor], Tensor], names: Sequence[str] | None) -> SurfaceMesh:
        mesh = copy.copy(self)
        for name in vars(self) if names is None else names:
            if isinstance(value := getattr(mesh, name), Tensor):
                setattr(mesh, name, change(value))
        return mesh

    def to_batched(self) -> SurfaceMesh:
        """Turns a single mesh into a batch of one, in place.

        Returns:
            This mesh.
        """
        if self.vertices.ndim == 2:
            for name, value in list(vars(self).items()):
                if name != "faces":
                    setattr(self, name, [value] if name == "materials" else value[None])
        return self

    def to(
        self, device: torch.device | str, attributes: Sequence[str] | None = None
    ) -> SurfaceMesh:
        """Moves the tensors to a device. The materials stay where they are.

        Args:
            device: The device.
            attributes: The names of the tensors to move. By default, all move.

        Returns:
            A shallow copy with the moved tensors.
        """
        return self._map(lambda tensor: tensor.to(device), attributes)

    def cuda(
        self, device: torch.device | int | None = None, attributes: Sequence[str] | None = None
    ) -> SurfaceMesh:
        """Moves the tensors to a GPU.

        Args:
            device: The GPU. By default it is the current one.
            attributes: The names of the tensors to move. By default, all move.

        Returns:
            A shallow copy with the moved tensors.
        """
        return self._map(lambda tensor: tensor.cuda(device), attributes)

    def cpu(self, attributes: Sequence[str] | None = None) -> SurfaceMesh:
        """Moves the tensors to the CPU.

        Args:
            attributes: The names of the tensors to move. By default, all move.

        Returns:
            A shallow copy with the moved tensors.
        """
        return self.to("cpu", attributes)

    def detach(self, attributes: Sequence[str] | None = None) -> SurfaceMesh:
        """Detaches the tensors from the autograd graph.

        Args:
            attributes: The names of the tensors to detach. By default, all are detached.

        Returns:
            A shallow copy with the detached tensors.
        """
        return self._map(Tensor.detach, attributes)


_ATTRIBUTES = frozenset(SurfaceMesh.__annotations__)


def _at_corners(values: Tensor, indices: Tensor) -> Tensor | None:
    """Gathers values, where they or both may be batches. A file may have had none to pick from."""
    if values.shape[-2] == 0 and indices.numel() > 0:
        return None
    if values.ndim == 2:
        return mesh_ops.index_vertices_by_faces(values[None], indices)[0]
    if indices.ndim == 2:
        return mesh_ops.index_vertices_by_faces(values, indices)
    items = zip(values[:, None], indices, strict=True)
    return torch.cat([mesh_ops.index_vertices_by_faces(*item) for item in items])
