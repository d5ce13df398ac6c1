"""Blend shapes, joint chains and linear blend skinning, as differentiable lazy values.

`pose` does all three for a loaded glTF model. The others serve models that come as plain arrays.
In shapes, J counts joints, T blend shapes, and K the joints that move one vertex.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from bitraster import array as xp
from bitraster._graph.values import Data, Value, shape_of
from bitraster.errors import InvalidArgumentError
from bitraster.mesh import Mesh, concatenate
from bitraster.rotations import rigid
from bitraster.tensors import to_numpy

_LOST = "its file had none, or its vertices were changed since. Pose it first, and then move it"


def _check(name: str, data: Data, *last_axes: int | str) -> None:
    shape = shape_of(data, name)
    ending = shape[-len(last_axes) :]
    if len(ending) < len(last_axes) or any(
        size != wanted
        for size, wanted in zip(ending, last_axes, strict=True)
        if isinstance(wanted, int)
    ):
        expected = ", ".join(map(str, last_axes))
        raise InvalidArgumentError(f"{name} has shape {list(shape)}; expected [..., {expected}]")


def blend_shapes(vertices: Data, offsets: Data, weights: Data) -> Value:
    """Adds a weighted sum of displacements to a shape.

    Args:
        vertices: `[..., V, 3]` positions where all weights are zero.
        offsets: `[T, V, 3]` displacements at a weight of 1.
        weights: `[..., T]` weights.

    Returns:
        The `[..., V, 3]` positions.
    """
    _check("offsets", offsets, "T", *shape_of(vertices, "vertices")[-2:])
    count, *rows = shape_of(offsets)
    _check("weights", weights, count)
    moves = xp.asarray(weights) @ xp.reshape(offsets, (count, int(np.prod(rows))))
    return moves.reshape(*moves.shape[:-1], *rows) + vertices


def joint_chain(local_transforms: Data, parents: ArrayLike) -> Value:
    """Finds each joint's world matrix, which is its parent's times its own.

    Args:
        local_transforms: `[..., J, 4, 4]` matrices from each joint's space to its parent's.
        parents: The `[J]` index of each joint's parent, or -1. A parent may follow its child.

    Returns:
        `[..., J, 4, 4]` matrices from each joint's space to the world.
    """
    above = to_numpy(parents, "parents").astype(np.int64).ravel()
    count = len(above)
    _check("local_transforms", local_transforms, count, 4, 4)
    if ((above < -1) | (above >= count)).any():
        raise InvalidArgumentError(f"parents must lie in [-1, {count})")
    # Each round doubles how many ancestors a product covers. An extra identity is above the roots.
    above = np.append(np.where(above < 0, count, above), count)
    world = concatenate([local_transforms, np.eye(4)[None]], axis=-3)
    for _ in range(count.bit_length() + 1):
        if (above == count).all():
            return xp.asarray(world)[..., :count, :, :]
        world, above = xp.take(world, above, axis=-3) @ world, above[above]
    raise InvalidArgumentError(
        f"joint {np.argmax(above != count)} has no root: parents form a loop"
    )


def linear_blend(vertices: Data, matrices: Data, joints: Data, weights: Data) -> Value:
    """Moves each vertex by a weighted sum of its joints' matrices.

    Args:
        vertices: `[..., V, 3]` positions in the bind pose.
        matrices: `[..., J, 4, 4]` matrices: each joint's world matrix times its inverse bind
            matrix.
        joints: `[V, K]` indices of joints.
        weights: `[V, K]` weights of those joints, which are differentiable too.

    Returns:
        The `[..., V, 3]` posed positions.
    """
    _check("vertices", vertices, "V", 3)
    _check("matrices", matrices, "J", 4, 4)
    _check("joints", joints, shape_of(vertices)[-2], "K")
    _check("weights", weights, *shape_of(joints))
    rows = xp.reshape(matrices, (*shape_of(matrices)[:-2], 16))[..., :12]
    blended = xp.asarray(weights)[..., None, :] @ xp.take(rows, joints, axis=-2)
    blended = blended.reshape(*blended.shape[:-2], 3, 4)
    widths = [(0, 0)] * (len(shape_of(vertices)) - 1) + [(0, 1)]
    return (blended @ xp.pad(vertices, widths, constant_values=1)[..., None])[..., 0]


@dataclass(frozen=True, eq=False)
class Posed:
    """The result of `pose`.

    Attributes:
        mesh: The mesh, with lazy `[B?, V, 3]` vertices.
        joints: The `[B?, J, 3]` world positions of the joints, which suit `losses.landmarks`.
        matrices: Their `[B?, J, 4, 4]` world matrices. Without a skin, J is 0.
    """

    mesh: Mesh
    joints: Value
    matrices: Value


def pose(
    mesh: Mesh,
    rotations: Data | None = None,
    translations: Data | None = None,
    shape_weights: Data | None = None,
) -> Posed:
    """Poses a mesh that was loaded with a skin, blend shapes or both. The defaults change nothing.

    Args:
        mesh: A mesh whose `asset` has a `skin` or `morph_targets`. Those give the vertices, and
            `mesh.vertices` is not read. So scale or move the result, and not this mesh.
        rotations: `[B?, J, 3, 3]` rotations from the file's pose, each about its joint's own axes.
            `rotations.from_axis_angle` makes them. `asset.skin.names` lists the joints.
        translations: `[B?, J, 3]` moves from the file's pose, each along its parent's axes.
        shape_weights: `[B?, T]` weights of the blend shapes. By default, the file's.

    Returns:
        The posed mesh and its joints. With an axis B, each view has its own pose.

    Raises:
        InvalidArgumentError: The mesh lacks what an argument needs, or a shape is wrong.
    """
    skin, morphs = (
        (None, None) if mesh.asset is None else (mesh.asset.skin, mesh.asset.morph_targets)
    )
    if morphs is None and shape_weights is not None:
        raise InvalidArgumentError(f"shape_weights: the mesh has no blend shapes: {_LOST}")
    if mesh.normals is not None or mesh.tangents is not None:
        raise InvalidArgumentError(
            "normals would not turn with the mesh: leave them to the server, with "
            "mesh.replace(normals=None, tangents=None)"
        )
    vertices: Data | None = None
    if morphs is not None:
        weights = morphs.weights if shape_weights is None else shape_weights
        vertices = blend_shapes(morphs.vertices, morphs.offsets, weights)
    if skin is None:
        if vertices is None or rotations is not None or translations is not None:
            raise InvalidArgumentError(f"the mesh has no skin: {_LOST}")
        moved = mesh.replace(vertices=vertices, asset=mesh.asset)
        return Posed(moved, xp.zeros((0, 3)), xp.zeros((0, 4, 4)))

    local = xp.asarray(skin.local_transforms)
    if rotations is not None:
        _check("rotations", rotations, len(skin.parents), 3, 3)
        local = local @ rigid(rotations)
    if translations is not None:
        _check("translations", translations, len(skin.parents), 3)
        local = rigid(np.eye(3), translations) @ local
    world = joint_chain(local, skin.parents)
    vertices = skin.vertices if vertices is None else vertices
    vertices = linear_blend(vertices, world @ skin.inverse_bind_matrices, skin.joints, skin.weights)
    return Posed(mesh.replace(vertices=vertices, asset=mesh.asset), world[..., :3, 3], world)
