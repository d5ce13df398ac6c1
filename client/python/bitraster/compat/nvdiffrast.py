"""A compatibility module with the interface of `nvdiffrast.torch` 0.4.

Write `import bitraster.compat.nvdiffrast as dr` in place of `import nvdiffrast.torch as dr`. It
works on the CPU as well as on a GPU. As in nvdiffrast, row 0 of an image is at the bottom of clip
space, where y = -w. NaN and Inf flow through, and a face with a bad index is skipped, unless
`bitraster.compat.set_strict` asks for errors.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor
from typing_extensions import Self

from bitraster._torch.tracing import is_compiling
from bitraster.compat import compute_stage, is_strict, stages

_FILTERS = {
    "nearest": "nearest",
    "linear": "bilinear",
    "linear-mipmap-nearest": "one_level",
    "linear-mipmap-linear": "trilinear",
}
_log_level = 1


def get_log_level() -> int:
    """Reads the log level.

    Returns:
        The last level that was given to `set_log_level`, or 1.
    """
    return _log_level


def set_log_level(level: int) -> None:
    """Stores a log level, which has no effect. Problems raise exceptions or give warnings.

    Args:
        level: Any integer.
    """
    global _log_level
    _log_level = level


class RasterizeCudaContext:
    """The context that `rasterize` takes. It holds no resources, and works on the CPU too.

    Args:
        device: The device that positions must be on. By default any is accepted.

    Attributes:
        device: That device, or None.
        output_db: It has no effect: `rasterize` always returns the screen-space derivatives.
        active_depth_peeler: The `DepthPeeler` whose `with` block is open, or None.
    """

    def __init__(self, device: torch.device | str | int | None = None) -> None:
        self.device = None if device is None else torch.empty(0, device=device).device
        self.output_db = True
        self.active_depth_peeler: DepthPeeler | None = None


class RasterizeGLContext(RasterizeCudaContext):
    """A `RasterizeCudaContext` with the arguments of nvdiffrast's OpenGL context.

    Args:
        output_db: It has no effect, as in nvdiffrast 0.4.
        mode: "automatic" or "manual". It has no effect, because OpenGL is not used.
        device: The device that positions must be on. By default any is accepted.

    Attributes:
        device: That device, or None.
        output_db: The argument of that name.
        active_depth_peeler: The `DepthPeeler` whose `with` block is open, or None.
    """

    def __init__(
        self,
        output_db: bool = True,
        mode: Literal["automatic", "manual"] = "automatic",
        device: torch.device | str | int | None = None,
    ) -> None:
        super().__init__(device)
        self.output_db = output_db

    def set_context(self) -> None:
        """Does nothing, because there is no OpenGL context."""

    def release_context(self) -> None:
        """Does nothing, because there is no OpenGL context."""


def _check_ranges(ranges: Tensor, count: int) -> None:
    if not all(0 <= a <= a + n <= count for a, n in ranges.tolist()):
        raise ValueError(f"ranges must lie within the {count} triangles")


def _mesh_tensors(
    glctx: RasterizeCudaContext, pos: Tensor, tri: Tensor, ranges: Tensor | None
) -> dict[str, Tensor]:
    """The tensors from which `stages.rasterize` draws."""
    if glctx.device is not None and glctx.device != pos.device:
        raise ValueError(f"pos is on {pos.device}, and the context on {glctx.device}")
    tensors = {"pos": pos, "tri": tri}
    if pos.ndim != 2:
        return tensors
    if ranges is None or ranges.ndim != 2 or ranges.shape[1] != 2 or len(ranges) == 0:
        raise ValueError("pos is [V, 4], which needs ranges of shape [B, 2]")
    if is_strict() and is_compiling():
        from bitraster.compat._compiled import checked_ranges

        ranges = checked_ranges(ranges, len(tri))
    elif is_strict():
        _check_ranges(ranges, len(tri))
    return tensors | {"first_faces": ranges[:, 0], "face_counts": ranges[:, 1]}


class DepthPeeler:
    """Rasterizes a mesh's surfaces one layer at a time, from front to back, in a `with` block.

    Each layer lies strictly behind the one before, so of faces at one depth only the last is seen.

    Args:
        glctx: A `RasterizeCudaContext` or a `RasterizeGLContext`.
        pos: `[B, V, 4]` clip-space positions, or `[V, 4]` with `ranges`.
        tri: `[F, 3]` indices of vertices.
        resolution: The height and the width, in pixels.
        ranges: `[B, 2]` first triangle and number of triangles for each image, as in `rasterize`.
        grad_db: Whether gradients flow through the screen-space derivatives to `pos`.
    """

    def __init__(
        self,
        glctx: RasterizeCudaContext,
        pos: Tensor,
        tri: Tensor,
        resolution: Sequence[int],
        ranges: Tensor | None = None,
        grad_db: bool = True,
    ) -> None:
        height, width = resolution
        self._context, self._size, self._grad_db = glctx, (int(height), int(width)), grad_db
        self._tensors = _mesh_tensors(glctx, pos, tri, ranges)

    def __enter__(self) -> Self:
        self._context.active_depth_peeler = self
        return self

    def __exit__(self, *exception: object) -> None:
        self._context.active_depth_peeler = None
        self._tensors.pop("peel", None)

    def rasterize_next_layer(self) -> tuple[Tensor, Tensor]:
        """Rasterizes the nearest surface on the first call, and the next one behind on each other.

        Returns:
            The `[B, H, W, 4]` tensors `rast` and `rast_db`, as from `rasterize`.
        """
        settings = (*self._size, True, is_strict())
        rast, rast_db, depth = compute_stage(stages.rasterize, settings, self._tensors)
        self._tensors["peel"] = depth.detach()
        return rast, rast_db if self._grad_db else rast_db.detach()


def rasterize(
    glctx: RasterizeCudaContext,
    pos: Tensor,
    tri: Tensor,
    resolution: Sequence[int],
    ranges: Tensor | None = None,
    grad_db: bool = True,
) -> tuple[Tensor, Tensor]:
    """Finds the nearest triangle at each pixel's centre.

    At equal depth the last triangle wins. Only `antialias` gives silhouettes a gradient.

    Args:
        glctx: A `RasterizeCudaContext` or a `RasterizeGLContext`.
        pos: `[B, V, 4]` clip-space positions, or `[V, 4]` with `ranges`.
        tri: `[F, 3]` indices of vertices.
        resolution: The height and the width, in pixels.
        ranges: `[B, 2]` first triangle and number of triangles for each image. It is ignored if
            `pos` has a batch axis.
        grad_db: Whether gradients flow through the screen-space derivatives to `pos`.

    Returns:
        Two `[B, H, W, 4]` tensors, which are zero where no triangle is seen. `rast` holds the
        barycentrics u and v, z/w, and the triangle's index plus 1. `rast_db` holds du/dX, du/dY,
        dv/dX and dv/dY.

    Raises:
        ValueError: `pos` has no batch axis, and there are no `ranges`.

    Example:
        >>> import bitraster.compat.nvdiffrast as dr
        >>> pos = torch.tensor([[[-1.0, -1, 0, 1], [1, -1, 0, 1], [0, 1, 0, 1]]])
        >>> tri = torch.tensor([[0, 1, 2]], dtype=torch.int32)
        >>> rast, _ = dr.rasterize(dr.RasterizeCudaContext(), pos, tri, resolution=[4, 4])
        >>> rast[0, ..., 3].int().tolist()
        [[1, 1, 1, 1], [0, 1, 1, 0], [0, 1, 1, 0], [0, 0, 0, 0]]
    """
    height, width = resolution
    settings = int(height), int(width), False, is_strict()
    tensors = _mesh_tensors(glctx, pos, tri, ranges)
    rast, rast_db = compute_stage(stages.rasterize, settings, tensors)
    return rast, rast_db if grad_db else rast_db.detach()


def _check_faces_exist(rast: Tensor, tri: Tensor) -> None:
    # A compiled graph cannot branch on values, and past 2^24 the ids are no longer counts.
    if not is_compiling() and len(tri) < 2**24 and (rast[..., 3:4] > len(tri)).any():
        raise ValueError(f"rast shows a triangle beyond the {len(tri)} of tri")


def interpolate(
    attr: Tensor,
    rast: Tensor,
    tri: Tensor,
    rast_db: Tensor | None = None,
    diff_attrs: Sequence[int] | Literal["all"] | None = None,
) -> tuple[Tensor, Tensor]:
    """Interpolates per-vertex attributes across the triangle that each pixel sees.

    Args:
        attr: `[B?, V, C]` attributes.
        rast: The `[B, H, W, 4]` first result of `rasterize`.
        tri: `[F, 3]` indices of the rows of `attr`.
        rast_db: The `[B, H, W, 4]` second result of `rasterize`, which `diff_attrs` needs.
        diff_attrs: The K channels whose screen-space derivatives to compute, or "all". By default
            there are none. A negative one counts from the end, and one that does not exist gives 0.

    Returns:
        The `[B, H, W, C]` attributes, and their `[B, H, W, 2 * K]` derivatives, which are d/dX and
        d/dY for each chosen channel in turn.

    Raises:
        ValueError: `diff_attrs` is given without `rast_db`.
    """
    if strict := is_strict():
        _check_faces_exist(rast, tri)
    tensors = {"attr": attr, "rast": rast, "tri": tri}
    wants_all = isinstance(diff_attrs, str) and diff_attrs == "all"
    chosen = [] if diff_attrs is None or wants_all else [int(i) for i in diff_attrs]
    if not wants_all and not chosen:
        (image,) = compute_stage(stages.interpolate, (strict,), tensors)
        views, height, width, _ = image.shape
        no_channels = views, height, width, 0
        return image, torch.empty(size=no_channels, dtype=torch.float32, device=image.device)
    if rast_db is None:
        raise ValueError("diff_attrs needs rast_db")
    tensors["rast_db"] = rast_db
    image, derivatives = compute_stage(stages.interpolate, (strict,), tensors)
    count = attr.shape[-1]
    if not wants_all and chosen != list(range(count)):
        pairs = torch.unflatten(derivatives, -1, (count, 2))
        # Indexing with a tensor could use atomics in the backward pass.
        parts = [
            pairs[..., i, :] if -count <= i < count else image.new_zeros((*rast.shape[:3], 2))
            for i in chosen
        ]
        derivatives = torch.cat(parts, -1)
    return image, derivatives


@dataclass(frozen=True)
class TextureMipWrapper:
    """The result of `texture_construct_mip`. It holds no texels, as each call builds the levels.

    Attributes:
        shape: The shape of the texture that it was made for.
        max_mip_level: The last mip level to use, or None for all.
    """

    shape: torch.Size
    max_mip_level: int | None


def texture_construct_mip(
    tex: Tensor, max_mip_level: int | None = None, cube_mode: bool = False
) -> TextureMipWrapper:
    """Makes a `mip` argument for `texture`. It saves no time here.

    Args:
        tex: A `[B or 1, height, width, C]` texture, or a `[B or 1, 6, n, n, C]` cube map.
        max_mip_level: The last mip level to use. By default they go down to one texel.
        cube_mode: Whether `tex` is a cube map.

    Returns:
        A record of the texture's shape and of `max_mip_level`.
    """
    if tex.ndim != (5 if cube_mode else 4):
        raise ValueError(f"tex has shape {list(tex.shape)}, which does not go with {cube_mode=}")
    return TextureMipWrapper(tex.shape, None if max_mip_level is None else int(max_mip_level))


def _own_levels(tex: Tensor, mip: Any) -> dict[str, Tensor]:
    if isinstance(mip, Tensor):
        raise TypeError("mip is one tensor; give a list of levels, from level 1 on")
    levels = {f"mip[{i}]": level for i, level in enumerate(mip)}
    if levels and levels["mip[0]"].shape == tex.shape:
        raise ValueError("mip[0] has the shape of tex; leave level 0 out of the list")
    return levels


def texture(
    tex: Tensor,
    uv: Tensor,
    uv_da: Tensor | None = None,
    mip_level_bias: Tensor | None = None,
    mip: TextureMipWrapper | Iterable[Tensor] | None = None,
    filter_mode: str = "auto",
    boundary_mode: Literal["wrap", "clamp", "zero", "cube"] = "wrap",
    max_mip_level: int | None = None,
) -> Tensor:
    """Samples a texture. As in nvdiffrast, filters without mipmaps ignore the mip arguments.

    Args:
        tex: A `[B or 1, height, width, C]` texture of any size, or a `[B or 1, 6, n, n, C]` cube
            map.
        uv: `[B, H, W, 2]` texture coordinates, or `[B, H, W, 3]` directions for a cube map.
        uv_da: Their `[B, H, W, 4 or 6]` screen-space derivatives, from `interpolate`.
        mip_level_bias: A `[B, H, W]` offset to the mip level. Without `uv_da`, it is the level.
        mip: The result of `texture_construct_mip`, or a list of your own levels from level 1 on.
            Each is shaped as `tex`, with half the sides of the one before, and gets its own
            gradient.
        filter_mode: "nearest", "linear", "linear-mipmap-nearest" or "linear-mipmap-linear". "auto"
            picks the last if `uv_da` or `mip_level_bias` is given, and otherwise "linear".
        boundary_mode: What lies beyond the texture's border. A cube map needs "cube".
        max_mip_level: The last mip level to use. By default they go down to one texel. With `mip`,
            it counts only if it is 0.

    Returns:
        A `[B, H, W, C]` image. It is zero where a direction is zero or is not finite.

    Raises:
        ValueError: A filter with mipmaps has neither `uv_da` nor `mip_level_bias`.
    """
    has_level = uv_da is not None or mip_level_bias is not None
    if filter_mode == "auto":
        filter_mode = "linear-mipmap-linear" if has_level else "linear"
    if filter_mode not in _FILTERS:
        raise ValueError(f"filter_mode is {filter_mode!r}; choose from {', '.join(_FILTERS)}")
    if "mipmap" in filter_mode and not has_level:
        raise ValueError(f"{filter_mode} needs uv_da or mip_level_bias")
    if (tex.ndim == 5) != (boundary_mode == "cube"):
        raise ValueError(
            f"tex has shape {list(tex.shape)} and {boundary_mode=}, but a cube map needs five axes "
            "and 'cube', and any other texture needs neither"
        )
    last_level = None if max_mip_level is None else int(max_mip_level)
    tensors = {"tex": tex, "uv": uv}
    if "mipmap" in filter_mode:
        if uv_da is not None:
            tensors["uv_da"] = uv_da
        if mip_level_bias is not None:
            tensors["mip_level_bias"] = mip_level_bias
        if isinstance(mip, TextureMipWrapper) and last_level != 0:
            if mip.shape != tex.shape:
                raise ValueError("mip was made for a texture of another shape")
            last_level = mip.max_mip_level
        elif mip is not None and last_level != 0:
            levels = _own_levels(tex, mip)
            tensors |= levels
            last_level = len(levels)
    settings = _FILTERS[filter_mode], boundary_mode, last_level
    return compute_stage(stages.texture, settings, tensors)[0]


@dataclass(frozen=True)
class TopologyHashWrapper:
    """The result of `antialias_construct_topology_hash`. Each call finds adjacency anew.

    Attributes:
        shape: The shape of the triangles that it was made for.
    """

    shape: torch.Size


def antialias_construct_topology_hash(tri: Tensor) -> TopologyHashWrapper:
    """Makes a `topology_hash` argument for `antialias`. It saves no time here.

    Args:
        tri: `[F, 3]` indices of vertices.

    Returns:
        A record of the shape of `tri`.
    """
    return TopologyHashWrapper(tri.shape)


def antialias(
    color: Tensor,
    rast: Tensor,
    pos: Tensor,
    tri: Tensor,
    topology_hash: TopologyHashWrapper | None = None,
    pos_gradient_boost: float = 1.0,
) -> Tensor:
    """Blends an image across silhouette edges, which gives those edges a gradient.

    As in nvdiffrast, triangles smaller than a pixel lose most of that gradient. They keep it with
    `bitraster.ops.antialias`.

    Args:
        color: The `[B, H, W, C]` image.
        rast: The `[B, H, W, 4]` first result of `rasterize`.
        pos: The clip-space positions that were given to `rasterize`.
        tri: The triangles that were given to `rasterize`.
        topology_hash: The result of `antialias_construct_topology_hash`. It has no effect.
        pos_gradient_boost: A factor on the gradient that this stage gives to `pos`.

    Returns:
        The blended `[B, H, W, C]` image.

    Example:
        >>> import bitraster.compat.nvdiffrast as dr
        >>> pos = torch.tensor([[[-0.8, -0.8, 0, 1], [0.8, -0.8, 0, 1], [0, 0.8, 0, 1]]])
        >>> pos.requires_grad = True
        >>> tri = torch.tensor([[0, 1, 2]], dtype=torch.int32)
        >>> rast, _ = dr.rasterize(dr.RasterizeCudaContext(), pos, tri, resolution=[16, 16])
        >>> color, _ = dr.interpolate(torch.ones(3, 1), rast, tri)
        >>> dr.antialias(color, rast, pos, tri).sum().backward()
        >>> print(pos.grad[0, 2, 1] > 0)  # Raising the apex covers more.
        tensor(True)
    """
    if pos_gradient_boost != 1:
        pos = _ScaleGradient.apply(pos, pos_gradient_boost)  # type: ignore[no-untyped-call]
    if strict := is_strict():
        _check_faces_exist(rast, tri)
    tensors = {"color": color, "rast": rast.detach(), "pos": pos, "tri": tri}
    return compute_stage(stages.antialias, (strict,), tensors)[0]


class _ScaleGradient(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, tensor: Tensor, factor: float) -> Tensor:
        context.factor = factor
        return tensor.view_as(tensor)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient * context.factor, None
