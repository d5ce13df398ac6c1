"""Joins the skins and morph targets of a glTF scene's parts into those of one mesh."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from bitraster._io.readers.contents import ReadError, Reading
from bitraster._io.readers.gltf_document import Document, numbers
from bitraster._io.readers.gltf_nodes import Nodes
from bitraster._io.readers.gltf_primitives import Primitive
from bitraster._io.readers.vectors import dot, move_points, move_vectors, product
from bitraster.assets import MorphTargets, Skin
from bitraster.tensors import Array

# Every target spans the joined mesh, so many small parts could ask for any amount of memory.
_MOST_OFFSETS = 1 << 28


@dataclass(frozen=True, eq=False)
class Part:
    """A primitive where a node puts it.

    Attributes:
        primitive: The vertices and faces.
        node: The node's index.
        instances: `[N, 4, 4]` matrices of its copies, relative to the node.
        matrices: The same, relative to the world.
    """

    primitive: Primitive
    node: int
    instances: Array
    matrices: Array

    def __len__(self) -> int:
        return len(self.matrices) * len(self.primitive)


def morph_weights(document: Document, node: int) -> Array:
    """The weights that a node gives to the targets of its mesh."""
    source = document.item("nodes", node)
    mesh = document.item("meshes", source["mesh"])
    count = max((len(primitive.get("targets", [])) for primitive in mesh["primitives"]), default=0)
    given = [*(source.get("weights") or mesh.get("weights", [])), *[0] * count][:count]
    return numbers({"weights": given}, "weights", *[0] * count)


class Skeleton:
    """The joints of all skins that the parts use, in one list."""

    def __init__(self, document: Document, nodes: Nodes, parts: list[Part]) -> None:
        self._document, self._nodes = document, nodes
        self._joint_nodes: list[int] = []
        self._inverse_binds: list[Array] = []
        self._numbers: dict[tuple[int, bytes], int] = {}
        self._skins: dict[int, Array] = {}
        used = {index for part in parts if (index := self._skin_of(part)) is not None}
        for index in sorted(used):
            skin = document.item("skins", index)
            matrices = np.tile(np.eye(4), (len(skin["joints"]), 1, 1))
            if "inverseBindMatrices" in skin:
                given = document.accessor(skin["inverseBindMatrices"], (16,))
                matrices = given.reshape(-1, 4, 4).swapaxes(1, 2).astype(np.float64)
            if len(matrices) < len(skin["joints"]):
                raise ReadError(f"skin {index} has fewer inverseBindMatrices than joints")
            self._skins[index] = np.array(list(map(self._joint, skin["joints"], matrices)), int)
        pairs = zip(self._joint_nodes, self._inverse_binds, strict=True)
        self._poses = np.array([product(nodes.world(node), matrix) for node, matrix in pairs])

    def _skin_of(self, part: Part) -> int | None:
        if {"JOINTS_0", "WEIGHTS_0"} <= part.primitive.attributes.keys():
            return self._document.item("nodes", part.node).get("skin")
        return None

    def _joint(self, node: int, inverse_bind: Array) -> int:
        """A node that is bound in two ways is two joints."""
        self._document.item("nodes", node)
        key = node, (inverse_bind + 0.0).tobytes()
        if key not in self._numbers:
            self._numbers[key] = len(self._joint_nodes)
            self._joint_nodes.append(node)
            self._inverse_binds.append(inverse_bind)
        return self._numbers[key]

    def _influences(self, part: Part) -> tuple[Array, Array] | None:
        """The `[V, K]` joints and weights of a skinned part's primitive."""
        index, attributes = self._skin_of(part), part.primitive.attributes
        if index is None:
            return None
        sets = [k for k in range(20) if {f"JOINTS_{k}", f"WEIGHTS_{k}"} <= attributes.keys()]
        weights = np.hstack([attributes[f"WEIGHTS_{k}"] for k in sets], dtype=np.float64)
        joints = np.hstack([attributes[f"JOINTS_{k}"] for k in sets]).astype(np.int64)
        weights[(weights == 0).all(1), 0] = 1
        joints[weights == 0] = 0
        if ((joints < 0) | (joints >= len(self._skins[index]))).any():
            raise ReadError(f"a vertex names a joint that skin {index} does not have")
        return self._skins[index][joints], weights / dot(weights, np.ones_like(weights))[:, None]

    def place(self, part: Part, points: Array) -> Array:
        """Matrices to the world that broadcast to `[copies, V, 3 or 4, 4]`."""
        rigid = part.matrices[:, None]
        if (influences := self._influences(part)) is None or len(points) == 0:
            return rigid
        columns = zip(influences[0].T, influences[1].T, strict=True)
        blend = np.asarray(sum(w[:, None, None] * self._poses[j, :3] for j, w in columns))
        # Most skins rest in their bind pose. The node's matrix is then the same, without the noise.
        posed = move_points(blend, points)
        if np.abs(move_points(rigid, points) - posed).max() <= 1e-5 * np.ptp(posed, axis=0).max():
            return rigid
        return blend[None]

    def join(self, parts: list[Part]) -> Skin | None:
        if not self._skins:
            return None
        influences = [
            self._influences(part)
            or (
                np.full((len(part), 1), self._joint(part.node, np.eye(4))),
                np.ones((len(part), 1)),
            )
            for part in parts
        ]
        width = max(weights.shape[1] for _, weights in influences)
        joints, weights = (
            np.concatenate([np.pad(rows, [(0, 0), (0, width - rows.shape[1])]) for rows in column])
            for column in zip(*influences, strict=True)
        )

        first_joints: dict[int, int] = {}
        for joint, node in enumerate(self._joint_nodes):
            first_joints.setdefault(node, joint)
        parents, transforms = [], []
        for joint, node in enumerate(self._joint_nodes):  # The list grows by the ancestors.
            above = self._nodes.parents[node]
            if above >= 0 and above not in first_joints:
                first_joints[above] = self._joint(above, np.eye(4))
            is_first = first_joints[node] == joint  # A second one follows the first.
            parents.append(first_joints.get(above if is_first else node, -1))
            transforms.append(self._nodes.local(node) if is_first else np.eye(4))
        names = (self._document.item("nodes", node).get("name", "") for node in self._joint_nodes)
        return Skin(
            vertices=_unmorphed(parts, [part.instances for part in parts]).astype(np.float32),
            joints=joints.astype(np.int32),
            weights=weights.astype(np.float32),
            inverse_bind_matrices=np.array(self._inverse_binds),
            parents=np.array(parents, np.int32),
            local_transforms=np.array(transforms),
            names=tuple(map(str, names)),
        )


def _unmorphed(parts: list[Part], matrices: list[Array]) -> Array:
    moved = (
        move_points(matrix[:, None], part.primitive.attributes["POSITION"]).reshape(-1, 3)
        for part, matrix in zip(parts, matrices, strict=True)
    )
    return np.concatenate(list(moved))


def join_morph_targets(
    document: Document, parts: list[Part], is_skinned: bool, reading: Reading
) -> MorphTargets | None:
    """Each node has targets of its own. Their `vertices` are float64, until the origin is known."""
    firsts: dict[int, int] = {}
    weights: list[float] = []
    names: list[str] = []
    for node in dict.fromkeys(part.node for part in parts if part.primitive.targets):
        own = morph_weights(document, node)
        extras = document.item("meshes", document.item("nodes", node)["mesh"]).get("extras")
        given = extras.get("targetNames", []) if isinstance(extras, dict) else []
        firsts[node] = len(weights)
        weights += own.tolist()
        names += [*map(str, given), *[""] * len(own)][: len(own)]
    count = sum(map(len, parts))
    if len(weights) * count > _MOST_OFFSETS:
        reading.warn(f"its {len(weights)} morph targets of {count} vertices are too large to keep")
        return None
    if not weights:
        return None

    matrices = [part.instances if is_skinned else part.matrices for part in parts]
    offsets, start = np.zeros((len(weights), count, 3), np.float32), 0
    for part, matrix in zip(parts, matrices, strict=True):
        for number, target in enumerate(part.primitive.targets, firsts.get(part.node, 0)):
            if "POSITION" in target:
                given = document.accessor(target["POSITION"], (3,), len(part.primitive))
                moved = move_vectors(matrix[:, None], given)
                offsets[number, start : start + len(part)] = moved.reshape(-1, 3)
        start += len(part)
    return MorphTargets(
        vertices=_unmorphed(parts, matrices),
        offsets=offsets,
        weights=np.array(weights, np.float32),
        names=tuple(names),
    )
