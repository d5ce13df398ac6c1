"""Losses and regularisers, as lazy values. Each is a mean, for each item and over the items.

A `target` or a `mask` has the values' first axis, or a first axis of 1. A mask may lack the last.
"""

from __future__ import annotations

from typing import Literal, NamedTuple

from bitraster._graph.graph import Data, Node, Value
from bitraster.mesh import Mesh


class Loss(NamedTuple):
    total: Value
    per_item: Value


def _loss(kind: str, **settings: object) -> Loss:
    return Node(kind, **settings).outputs(Loss)


def _compare(kind: str, values: Data, target: Data, mask: Data | None, **settings: object) -> Loss:
    return _loss(kind, comparison={"values": values, "target": target, "mask": mask}, **settings)


def l2(values: Data, target: Data, mask: Data | None = None) -> Loss:
    """The mean squared difference. Masked elements count as zeros."""
    return _compare("difference_loss", values, target, mask, penalty="l2")


def l1(values: Data, target: Data, mask: Data | None = None) -> Loss:
    """The mean absolute difference."""
    return _compare("difference_loss", values, target, mask, penalty="l1")


def huber(values: Data, target: Data, mask: Data | None = None, *, delta: float = 1.0) -> Loss:
    """Half the squared difference up to `delta`, and linear beyond."""
    return _compare("difference_loss", values, target, mask, penalty="huber", delta=delta)


def depth(
    values: Data,
    target: Data,
    mask: Data | None = None,
    *,
    penalty: Literal["l1", "l2", "huber"] = "l2",
    delta: float = 1.0,
) -> Loss:
    """The mean over the pixels where both depths are positive."""
    return _compare("depth_loss", values, target, mask, penalty=penalty, delta=delta)


def iou(alpha: Data, target: Data, mask: Data | None = None) -> Loss:
    """1 - intersection over union, of coverages from 0 to 1."""
    return _compare("iou_loss", alpha, target, mask)


def total_variation(image: Data) -> Loss:
    """The mean absolute difference from the next column plus the next row, of [..., H, W, C]."""
    return _loss("total_variation_loss", image=image)


def laplacian(mesh: Mesh, values: Data | None = None) -> Loss:
    """The mean squared distance of a vertex, or its row of `values`, from its neighbours' mean."""
    return _loss(
        "laplacian_loss", values=mesh.vertices if values is None else values, faces=mesh.faces
    )


def edge_length(mesh: Mesh, length: float = 0.0) -> Loss:
    """The mean squared difference of the edges' lengths from `length`."""
    return _loss("edge_length_loss", vertices=mesh.vertices, faces=mesh.faces, length=length)


def normal_consistency(mesh: Mesh) -> Loss:
    """The mean of 1 - the cosine between the normals of faces that share an edge."""
    return _loss("normal_consistency_loss", vertices=mesh.vertices, faces=mesh.faces)
