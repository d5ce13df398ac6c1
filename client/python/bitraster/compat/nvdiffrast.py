"""A compatibility module with the interface of `nvdiffrast.torch` 0.4.

Write `import bitraster.compat.nvdiffrast as dr` in place of `import nvdiffrast.torch as dr`. It
works on the CPU as well as on a GPU. As in nvdiffrast, row 0 of an image is at the bottom of clip
space, where y = -w. A NaN, an infinity or a bad index in an argument raises an error that names the
element.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self

import torch
from torch import Tensor

from bitraster.compat import compute_stage, stages

_FILTERS: dict[str, Any] = {
    "nearest": "nearest",
    "linear": "bilinear",
    "linear-mipmap-nearest": "one_level",
    "linear-mipmap-linear": "trilinear",
}
_SOURCE_ATTRIBUTE = "_bitraster_source"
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
        output_db: Whether `rasterize` returns the barycentrics' screen-space derivatives.
    """

    def __init__(self, device: torch.device | str | int | None = None) -> None:
        self.device = None if device is None else torch.empty(0, device=device).device
        self.output_db = True


class RasterizeGLContext(RasterizeCudaContext):
    """A `RasterizeCudaContext` with the arguments of nvdiffrast's OpenGL context.

    Args:
        output_db: Whether `rasterize` returns the barycentrics' screen-space derivatives.
        mode: "automatic" or "manual". It has no effect, because OpenGL is not used.
        device: The device that positions must be on. By default any is accepted.

    Attributes:
        device: That device, or None.
        output_db: The argument of that name.
    """

    def __init__(
        self,
        output_db: bool = True,
        mode: Literal["automatic", "manual"] = "automatic",
        device: torch.device | str | int | None = None,
    ) -> None:
        if mode not in ("automatic", "manual"):
            raise ValueError(f"mode is {mode!r}; choose 'automatic' or 'manual'")
        super().__init__(device)
        self.output_db = output_db

    def set_context(self) -> None:
        """Does nothing, because there is no OpenGL context."""

    def release_context(self) -> None:
        """Does nothing, because there is no OpenGL context."""


class _RasterSource(NamedTuple):
    """The inputs of `rasterize`, which later stages use directly in place of unpacking `rast`."""

    vertices: Tensor
    faces: Tensor
    versions: tuple[int, int]
    face_id: Tensor


def _attach_source(packed: Tensor, source: _RasterSource) -> Tensor:
    setattr(packed, _SOURCE_ATTRIBUTE, (packed._version, packed.requires_grad, source))
    return packed


def _source_of(packed: Tensor) -> _RasterSource | None:
    """Returns what `packed` was rasterized from, or None if later stages must read it itself.

    They must once it or its inputs have been changed in place, or if autograd is to report its own
    gradient.
    """
    version, requires_grad, source = getattr(packed, _SOURCE_ATTRIBUTE, (None, None, None))
    if source is None or packed.retains_grad or packed._backward_hooks:
        return None
    now = packed._version, packed.requires_grad, (source.vertices._version, source.faces._version)
    return source if now == (version, requires_grad, source.versions) else None


def _size(rast: Tensor) -> tuple[int, int]:
    shape = rast.shape
    if len(shape) != 4 or shape[3] != 4:
        raise ValueError(f"rast has shape {list(shape)}; expected [B, H, W, 4]")
    return shape[1], shape[2]


def _face_id(rast: Tensor) -> Tensor:
    source = _source_of(rast)
    return source.face_id if source else rast[..., 3].int() - 1


def _weights(rast: Tensor, rast_db: Tensor | None, tri: Tensor) -> dict[str, Tensor]:
    """Returns the tensors from which `stages.interpolate` takes its faces and barycentrics."""
    source = _source_of(rast)
    if (
        source
        and source.faces.shape == tri.shape
        and (rast_db is None or _source_of(rast_db) is source)
    ):
        inputs = {"vertices": source.vertices, "faces": source.faces, "face_id": source.face_id}
        return inputs if tri is source.faces else inputs | {"indices": tri}
    weights = {
        "faces": tri,
        "face_id": _face_id(rast),
        "barycentrics": torch.nn.functional.pad(rast[..., :2], (0, 1)),
    }
    if rast_db is not None:
        first_two = rast_db.unflatten(-1, (2, 2))  # type: ignore[no-untyped-call]
        weights["barycentric_slopes"] = torch.cat([first_two, -first_two.sum(-2, keepdim=True)], -2)
    return weights


class DepthPeeler:
    """Rasterizes a mesh's surfaces one layer at a time, from front to back, in a `with` block.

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
        if glctx.device not in (None, pos.device):
            raise ValueError(f"pos is on {pos.device}, and the context on {glctx.device}")
        self._spans: list[tuple[int, int]] | None = None
        if pos.ndim == 2:
            if ranges is None or ranges.ndim != 2 or ranges.shape[1] != 2 or len(ranges) == 0:
                raise ValueError("pos is [V, 4], which needs ranges of shape [B, 2]")
            self._spans = [(start, start + count) for start, count in ranges.tolist()]
            if not all(0 <= start <= end <= len(tri) for start, end in self._spans):
                raise ValueError(f"ranges must lie within the {len(tri)} triangles")
        elif ranges is not None and ranges.numel() > 0:
            raise ValueError("ranges go with a pos of shape [V, 4], and this one has a batch axis")
        height, width = resolution
        self._size, self._vertices, self._faces = (int(height), int(width)), pos, tri
        self._output_db, self._grad_db = glctx.output_db, grad_db
        self._layers: dict[int, Tensor] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._layers.clear()

    def rasterize_next_layer(self) -> tuple[Tensor, Tensor]:
        """Rasterizes the nearest surface on the first call, and the next one behind on each other.

        Returns:
            The `[B, H, W, 4]` tensors `rast` and `rast_db`, as from `rasterize`.
        """
        if self._spans is None:
            rast, rast_db = self._layer(0, self._faces)
        else:
            images, derivatives = [], []
            for i, (start, end) in enumerate(self._spans):
                layer, layer_db = self._layer(i, self._faces[start:end])
                ids = layer[..., 3:].detach()
                images.append(torch.cat([layer[..., :3], ids + start * (ids > 0)], -1))
                derivatives.append(layer_db)
            rast, rast_db = torch.cat(images), torch.cat(derivatives)
        if not self._output_db:
            return rast, rast.new_empty((*rast.shape[:3], 0))
        return rast, rast_db if self._grad_db else rast_db.detach()

    def _layer(self, item: int, faces: Tensor) -> tuple[Tensor, Tensor]:
        tensors = {"vertices": self._vertices, "faces": faces}
        if item in self._layers:
            tensors["peel"] = self._layers[item]
        rast, rast_db, face_id = compute_stage(stages.rasterize, self._size, tensors, private=2)
        self._layers[item] = face_id
        # Inference tensors have no version counter, so a change to one could not be detected.
        if rast.is_inference() or faces.is_inference() or self._vertices.is_inference():
            return rast, rast_db
        vertices = self._vertices if rast.requires_grad else self._vertices.detach()
        source = _RasterSource(vertices, faces, (vertices._version, faces._version), face_id)
        return _attach_source(rast, source), _attach_source(rast_db, source)


def rasterize(
    glctx: RasterizeCudaContext,
    pos: Tensor,
    tri: Tensor,
    resolution: Sequence[int],
    ranges: Tensor | None = None,
    grad_db: bool = True,
) -> tuple[Tensor, Tensor]:
    """Finds the nearest triangle at each pixel's centre.

    At equal depth the lowest index wins, whereas in nvdiffrast the highest does. Only `antialias`
    gives silhouettes a gradient.

    Args:
        glctx: A `RasterizeCudaContext` or a `RasterizeGLContext`.
        pos: `[B, V, 4]` clip-space positions, or `[V, 4]` with `ranges`.
        tri: `[F, 3]` indices of vertices.
        resolution: The height and the width, in pixels.
        ranges: `[B, 2]` first triangle and number of triangles for each image. Each range takes a
            call of its own.
        grad_db: Whether gradients flow through the screen-space derivatives to `pos`.

    Returns:
        Two `[B, H, W, 4]` tensors, which are zero where no triangle is seen. `rast` holds the
        barycentrics u and v, z/w, and the triangle's index plus 1. `rast_db` holds du/dX, du/dY,
        dv/dX and dv/dY, or has no channels if the context's `output_db` is off.

    Raises:
        ValueError: `ranges` does not go with the shape of `pos`.

    Example:
        >>> import bitraster.compat.nvdiffrast as dr
        >>> pos = torch.tensor([[[-1.0, -1, 0, 1], [1, -1, 0, 1], [0, 1, 0, 1]]])
        >>> tri = torch.tensor([[0, 1, 2]], dtype=torch.int32)
        >>> rast, _ = dr.rasterize(dr.RasterizeCudaContext(), pos, tri, resolution=[4, 4])
        >>> rast[0, ..., 3].int().tolist()
        [[1, 1, 1, 1], [0, 1, 1, 0], [0, 1, 1, 0], [0, 0, 0, 0]]
    """
    return DepthPeeler(glctx, pos, tri, resolution, ranges, grad_db).rasterize_next_layer()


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
            there are none.

    Returns:
        The `[B, H, W, C]` attributes, and their `[B, H, W, 2 * K]` derivatives, which are d/dX and
        d/dY for each chosen channel in turn.

    Raises:
        ValueError: `diff_attrs` is given without `rast_db`.
    """
    chosen = (
        range(attr.shape[-1]) if isinstance(diff_attrs, str) and diff_attrs == "all" else diff_attrs
    )
    chosen = [] if chosen is None else [int(i) for i in chosen]
    if chosen and rast_db is None:
        raise ValueError("diff_attrs needs rast_db")
    settings = *_size(rast), bool(chosen)
    tensors = {"values": attr, **_weights(rast, rast_db if chosen else None, tri)}
    image, *rest = compute_stage(stages.interpolate, settings, tensors)
    if not rest:
        return image, image.new_empty((*image.shape[:3], 0))
    (derivatives,) = rest
    if chosen != list(
        range(attr.shape[-1])
    ):  # Indexing with a tensor could use atomics in backward.
        derivatives = torch.stack([derivatives[..., i, :] for i in chosen], -2)
    return image, derivatives.flatten(-2)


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
    return TextureMipWrapper(tex.shape, max_mip_level)


def _level_zero_derivatives(tex: Tensor, uv: Tensor) -> Tensor:
    """Returns screen-space derivatives of `uv` that are one texel long, and so select level 0."""
    if uv.shape[-1] == 2:
        along_x = uv.new_tensor([1 / tex.shape[-2], 0]).expand_as(uv)
    else:  # Along an axis that lies within the cube's side.
        size = uv.detach().abs()
        unit = torch.nn.functional.one_hot(size.argmax(-1), 3).roll(1, -1)
        along_x = unit * size.amax(-1, keepdim=True) * (2 / tex.shape[-2])
    return torch.nn.functional.pad(along_x[..., None], (0, 1))


def texture(
    tex: Tensor,
    uv: Tensor,
    uv_da: Tensor | None = None,
    mip_level_bias: Tensor | None = None,
    mip: TextureMipWrapper | None = None,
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
        mip: The result of `texture_construct_mip`.
        filter_mode: "nearest", "linear", "linear-mipmap-nearest" or "linear-mipmap-linear". "auto"
            picks the last if `uv_da` or `mip_level_bias` is given, and otherwise "linear".
        boundary_mode: What lies beyond the texture's border. A cube map needs "cube".
        max_mip_level: The last mip level to use. By default they go down to one texel.

    Returns:
        A `[B, H, W, C]` image.

    Raises:
        ValueError: A filter with mipmaps has neither `uv_da` nor `mip_level_bias`.
        NotImplementedError: `mip` is a list of your own levels.
    """
    has_level = uv_da is not None or mip_level_bias is not None
    if filter_mode == "auto":
        filter_mode = "linear-mipmap-linear" if has_level else "linear"
    if filter_mode not in _FILTERS:
        raise ValueError(f"filter_mode is {filter_mode!r}; choose from {', '.join(_FILTERS)}")
    if mip is not None:
        if not isinstance(mip, TextureMipWrapper):
            raise NotImplementedError("mip: a list of your own levels is not supported")
        if mip.shape != tex.shape:
            raise ValueError("mip was made for a texture of another shape")
        max_mip_level = mip.max_mip_level if max_mip_level is None else max_mip_level
    tensors = {"texels": tex, "uv": uv}
    if "mipmap" in filter_mode:
        if not has_level:
            raise ValueError(f"{filter_mode} needs uv_da or mip_level_bias")
        derivatives = (
            _level_zero_derivatives(tex, uv) if uv_da is None else uv_da.reshape(*uv.shape, 2)
        )
        if mip_level_bias is not None:
            derivatives = derivatives * mip_level_bias.clamp(-60, 60).exp2()[..., None, None]
        tensors["slopes"] = derivatives
    return compute_stage(
        stages.texture, (_FILTERS[filter_mode], boundary_mode, max_mip_level), tensors
    )[0]


@dataclass(frozen=True)
class TopologyHashWrapper:
    """The result of `antialias_construct_topology_hash`. The engine caches adjacency by itself.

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
        topology_hash: The result of `antialias_construct_topology_hash`.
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
    if topology_hash is not None and topology_hash.shape != tri.shape:
        raise ValueError("topology_hash was made for other triangles")
    if pos_gradient_boost != 1:
        pos = pos.detach() + pos_gradient_boost * (pos - pos.detach())
    size = _size(rast)
    if pos.ndim == 2 or pos.shape[0] == 1 != rast.shape[0]:
        pos = pos.expand(rast.shape[0], -1, -1)
    tensors = {"vertices": pos, "faces": tri, "face_id": _face_id(rast), "image": color}
    return compute_stage(stages.antialias, size, tensors)[0]
