"""Losses and regularisers, as differentiable lazy values.

Each is a mean within each of B items, such as views, and then over the items. Put one in a
`Problem`, or pass its `total` to `Renderer.evaluate` or `Renderer.gradients`.

The first axis of the values is always that of the items. A target or a mask needs that axis too,
though it may be 1. A target is differentiable unless several items share it.
"""

from __future__ import annotations

from typing import Literal, NamedTuple

from bitraster import array as xp
from bitraster._graph.values import Data, Node, Value, shape_of
from bitraster.camera import Camera, project
from bitraster.errors import InvalidArgumentError
from bitraster.mesh import Mesh


class Loss(NamedTuple):
    """A loss, as lazy values.

    Attributes:
        total: The mean over the items, of shape `[]`.
        per_item: The `[B]` loss of each item.
    """

    total: Value
    per_item: Value


def _loss(kind: str, **settings: object) -> Loss:
    return Node(kind, **settings).outputs(Loss)


def _compare(kind: str, values: Data, target: Data, mask: Data | None, **settings: object) -> Loss:
    return _loss(kind, comparison={"values": values, "target": target, "mask": mask}, **settings)


def l2(values: Data, target: Data, mask: Data | None = None) -> Loss:
    """Measures the mean squared difference between two arrays.

    Args:
        values: `[B, ...]` values, such as rendered images.
        target: `[B or 1, ...]` values to match.
        mask: `[B or 1, ...]` weights, with or without the last axis. Elements of weight 0 still
            count in the mean's denominator.

    Returns:
        The mean of `mask * (values - target)**2`.

    Example:
        >>> loss = br.losses.l2([[1, 3], [0, 0]], target=[[0, 0]])
        >>> results = renderer.evaluate(loss.total, loss.per_item)
        >>> print(results[loss.total], results[loss.per_item])
        2.5 [5. 0.]
    """
    return _compare("difference_loss", values, target, mask, penalty="l2")


def l1(values: Data, target: Data, mask: Data | None = None) -> Loss:
    """Measures the mean absolute difference between two arrays.

    Args:
        values: `[B, ...]` values, such as rendered images.
        target: `[B or 1, ...]` values to match.
        mask: `[B or 1, ...]` weights, as in `l2`.

    Returns:
        The mean of `mask * abs(values - target)`.
    """
    return _compare("difference_loss", values, target, mask, penalty="l1")


def huber(values: Data, target: Data, mask: Data | None = None, *, delta: float = 1.0) -> Loss:
    """Measures a difference that is quadratic while it is small, and linear beyond that.

    Args:
        values: `[B, ...]` values, such as rendered images.
        target: `[B or 1, ...]` values to match.
        mask: `[B or 1, ...]` weights, as in `l2`.
        delta: Where the penalty turns linear, in the values' unit.

    Returns:
        The masked mean of `d**2 / 2` for a difference d up to `delta`, and of
        `delta * (abs(d) - delta / 2)` beyond it.
    """
    return _compare("difference_loss", values, target, mask, penalty="huber", delta=delta)


def depth(
    values: Data,
    target: Data,
    mask: Data | None = None,
    *,
    penalty: Literal["l1", "l2", "huber"] = "l2",
    delta: float = 1.0,
) -> Loss:
    """Compares depth images at the pixels where both see a surface.

    Args:
        values: `[B, H, W]` depths, in which 0 stands for no surface.
        target: `[B or 1, H, W]` depths to match, likewise.
        mask: `[B or 1, H, W]` weights of the pixels.
        penalty: What a difference costs, as in `l1`, `l2` or `huber`.
        delta: Where the Huber penalty turns linear, in world units.

    Returns:
        The weighted mean penalty over the pixels where both depths are positive, or 0 if there are
        none.
    """
    return _compare("depth_loss", values, target, mask, penalty=penalty, delta=delta)


def iou(alpha: Data, target: Data, mask: Data | None = None) -> Loss:
    """Compares masks by their intersection over union.

    Masks with values between 0 and 1, such as antialiased ones, have a small loss even when they
    are equal.

    Args:
        alpha: `[B, H, W]` coverage, from 0 to 1.
        target: `[B or 1, H, W]` coverage to match.
        mask: `[B or 1, H, W]` weights of the pixels.

    Returns:
        `1 - sum(mask * a * b) / sum(mask * (a + b - a * b))` for each pair of masks a and b.
    """
    return _compare("iou_loss", alpha, target, mask)


def ssim(
    values: Data,
    target: Data,
    mask: Data | None = None,
    *,
    data_range: float = 1.0,
    pad: bool = False,
) -> Loss:
    """Compares images by their structural similarity (Wang et al. 2004).

    The window is a Gaussian of 11 by 11 pixels with a deviation of 1.5, and each channel stands
    alone.

    Args:
        values: `[B, H, W, C]` images.
        target: `[B or 1, H, W, C]` images to match, which are always differentiable.
        mask: `[B or 1, H, W]` weights of the windows, by the pixel at each one's middle.
        data_range: The span of the values, from black to white.
        pad: Whether to take the images as 0 beyond their borders, as Gaussian splatting does. By
            default, windows that reach past a border are left out, as in scikit-image.

    Returns:
        The mean of `mask * (1 - similarity)`, which is 0 for equal images.

    Example:
        >>> loss = br.losses.ssim(np.full((1, 16, 16, 3), 0.2), np.full((1, 16, 16, 3), 0.4))
        >>> print(renderer.evaluate(loss.total)[loss.total].round(2))
        0.2
    """
    shape, other = shape_of(values, "values"), shape_of(target, "target")
    if len(shape) != 4 or other not in (shape, (1, *shape[1:])):
        raise InvalidArgumentError(
            f"ssim: shapes {list(shape)} and {list(other)} are not [B, H, W, C] and [B or 1, ...]"
        )
    if other != shape:
        target = xp.zeros_like(values) + target
    similarity = Node("ssim", image=values, target=target, data_range=data_range, pad=pad).output(
        "output"
    )
    if mask is None:
        per_item = 1 - similarity.mean(axis=(1, 2, 3))
    elif shape_of(mask, "mask") in (shape[:3], (1, *shape[1:3])):
        middles = slice(None) if pad else slice(5, -5)
        per_item = (xp.asarray(mask)[:, middles, middles, None] * (1 - similarity)).mean((1, 2, 3))
    else:
        raise InvalidArgumentError(
            f"ssim: mask has shape {list(shape_of(mask))}; expected [B or 1, H, W]"
        )
    return Loss(per_item.mean(), per_item)


def landmarks(
    points: Data,
    camera: Camera,
    target: Data,
    mask: Data | None = None,
    *,
    penalty: Literal["l1", "l2", "huber"] = "l2",
    delta: float = 1.0,
) -> Loss:
    """Compares where points appear in a camera's images with where they were detected.

    Args:
        points: `[B?, V, 3]` positions in world units, such as joints or some of a mesh's vertices.
        camera: The B views.
        target: `[B or 1, V, 2]` columns and rows, in the convention of `project`.
        mask: `[B or 1, V]` confidences. Give a landmark that was not seen 0, and any finite target.
        penalty: What a difference in one coordinate costs, as in `l1`, `l2` or `huber`.
        delta: Where the Huber penalty turns linear, in pixels.

    Returns:
        The masked mean penalty of the differences in pixels.
    """
    pixels = project(points, camera).pixels
    shape, other = pixels.shape, shape_of(target, "target")
    if other not in (shape, (1, *shape[1:])):
        raise InvalidArgumentError(
            f"landmarks: the target has shape {list(other)}, and the pixels {list(shape)}"
        )
    return _compare("difference_loss", pixels, target, mask, penalty=penalty, delta=delta)


def total_variation(image: Data) -> Loss:
    """Penalises differences between neighbouring pixels of images or of a texture.

    Args:
        image: `[..., H, W, C]` values. The leading axes, flattened, are the items.

    Returns:
        The mean absolute difference from the next column plus that from the next row.
    """
    return _loss("total_variation_loss", image=image)


def laplacian(mesh: Mesh, values: Data | None = None) -> Loss:
    """Penalises a mesh, or values on its vertices, for not being smooth.

    Args:
        mesh: The mesh, whose faces say which vertices are neighbours.
        values: `[B?, V, C]` values to smooth, such as offsets or colours. By default they are the
            vertex positions, and the loss then also shrinks the mesh.

    Returns:
        The mean squared distance of a vertex's values from the mean of its neighbours'.
    """
    return _loss(
        "laplacian_loss", values=mesh.vertices if values is None else values, faces=mesh.faces
    )


def edge_length(mesh: Mesh, length: float = 0.0) -> Loss:
    """Penalises a mesh's edges for differing from a given length.

    Args:
        mesh: The mesh to regularise.
        length: The length to aim for, in world units.

    Returns:
        The mean squared difference of the edges' lengths from `length`.
    """
    return _loss("edge_length_loss", vertices=mesh.vertices, faces=mesh.faces, length=length)


def normal_consistency(mesh: Mesh) -> Loss:
    """Penalises a mesh's creases.

    Args:
        mesh: The mesh to regularise.

    Returns:
        The mean of 1 minus the cosine between the faces' normals, over the edges that exactly two
        faces share.
    """
    return _loss("normal_consistency_loss", vertices=mesh.vertices, faces=mesh.faces)
