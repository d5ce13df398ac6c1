"""The interface of `nvdiffrast.torch` 0.4: `import bitraster.compat.nvdiffrast as dr`."""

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
_ORIGIN = "_bitraster_origin"
_log_level = 1


def get_log_level() -> int:
    return _log_level


def set_log_level(level: int) -> None:
    """The engine logs nothing at any level: it raises, or warns."""
    global _log_level
    _log_level = level


class RasterizeCudaContext:
    """It holds nothing. With a `device`, tensors must lie there."""

    def __init__(self, device: torch.device | str | int | None = None) -> None:
        self.device = None if device is None else torch.empty(0, device=device).device
        self.output_db = True


class RasterizeGLContext(RasterizeCudaContext):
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
        """There is no OpenGL context to set."""

    def release_context(self) -> None:
        """There is none to release."""


class _Origin(NamedTuple):
    """What a raster was made from. Later stages work from that, and skip unpacking it."""

    vertices: Tensor
    faces: Tensor
    versions: tuple[int, int]
    face_id: Tensor


def _attach(packed: Tensor, origin: _Origin) -> Tensor:
    setattr(packed, _ORIGIN, (packed._version, packed.requires_grad, origin))
    return packed


def _origin(packed: Tensor) -> _Origin | None:
    """None once the tensor has been changed, or if its own gradient is being watched."""
    version, requires_grad, origin = getattr(packed, _ORIGIN, (None, None, None))
    if origin is None or packed.retains_grad or packed._backward_hooks:
        return None
    now = packed._version, packed.requires_grad, (origin.vertices._version, origin.faces._version)
    return origin if now == (version, requires_grad, origin.versions) else None


def _size(rast: Tensor) -> tuple[int, int]:
    shape = rast.shape
    if len(shape) != 4 or shape[3] != 4:
        raise ValueError(f"rast has shape {list(shape)}; expected [B, H, W, 4]")
    return shape[1], shape[2]


def _face_id(rast: Tensor) -> Tensor:
    origin = _origin(rast)
    return origin.face_id if origin else rast[..., 3].int() - 1


def _weights(rast: Tensor, rast_db: Tensor | None, tri: Tensor) -> dict[str, Tensor]:
    """What `stages.interpolate` takes its faces and weights from."""
    origin = _origin(rast)
    if (
        origin
        and origin.faces.shape == tri.shape
        and (rast_db is None or _origin(rast_db) is origin)
    ):
        made_from = {"vertices": origin.vertices, "faces": origin.faces, "face_id": origin.face_id}
        return made_from if tri is origin.faces else made_from | {"indices": tri}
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
    """Each call of `rasterize_next_layer` gives the next surface behind the last."""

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
        if self._spans is None:
            rast, rast_db = self._layer(0, self._faces)
        else:
            images, slopes = [], []
            for i, (start, end) in enumerate(self._spans):
                own, own_db = self._layer(i, self._faces[start:end])
                ids = own[..., 3:].detach()
                images.append(torch.cat([own[..., :3], ids + start * (ids > 0)], -1))
                slopes.append(own_db)
            rast, rast_db = torch.cat(images), torch.cat(slopes)
        if not self._output_db:
            return rast, rast.new_empty((*rast.shape[:3], 0))
        return rast, rast_db if self._grad_db else rast_db.detach()

    def _layer(self, item: int, faces: Tensor) -> tuple[Tensor, Tensor]:
        tensors = {"vertices": self._vertices, "faces": faces}
        if item in self._layers:
            tensors["peel"] = self._layers[item]
        rast, rast_db, face_id = compute_stage(stages.rasterize, self._size, tensors, private=2)
        self._layers[item] = face_id
        # Inference tensors count no versions.
        if rast.is_inference() or faces.is_inference() or self._vertices.is_inference():
            return rast, rast_db
        vertices = self._vertices if rast.requires_grad else self._vertices.detach()
        origin = _Origin(vertices, faces, (vertices._version, faces._version), face_id)
        return _attach(rast, origin), _attach(rast_db, origin)


def rasterize(
    glctx: RasterizeCudaContext,
    pos: Tensor,
    tri: Tensor,
    resolution: Sequence[int],
    ranges: Tensor | None = None,
    grad_db: bool = True,
) -> tuple[Tensor, Tensor]:
    """(u, v, z/w, triangle + 1) and (du/dX, du/dY, dv/dX, dv/dY), each [B, H, W, 4]."""
    return DepthPeeler(glctx, pos, tri, resolution, ranges, grad_db).rasterize_next_layer()


def interpolate(
    attr: Tensor,
    rast: Tensor,
    tri: Tensor,
    rast_db: Tensor | None = None,
    diff_attrs: Sequence[int] | Literal["all"] | None = None,
) -> tuple[Tensor, Tensor]:
    """The attributes at each pixel, and the slopes of those in `diff_attrs`."""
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
    (slopes,) = rest
    if chosen != list(range(attr.shape[-1])):  # The gradient of an index tensor could use atomics.
        slopes = torch.stack([slopes[..., i, :] for i in chosen], -2)
    return image, slopes.flatten(-2)


@dataclass(frozen=True)
class TextureMipWrapper:
    """The levels are made from `tex` in each call, so this holds only what they must agree on."""

    shape: torch.Size
    max_mip_level: int | None


def texture_construct_mip(
    tex: Tensor, max_mip_level: int | None = None, cube_mode: bool = False
) -> TextureMipWrapper:
    if tex.ndim != (5 if cube_mode else 4):
        raise ValueError(f"tex has shape {list(tex.shape)}, which does not go with {cube_mode=}")
    return TextureMipWrapper(tex.shape, max_mip_level)


def _one_texel_slopes(tex: Tensor, uv: Tensor) -> Tensor:
    """Slopes that select level 0."""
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
    """Samples `tex`. As in nvdiffrast, filters without mipmaps do not read the mip arguments."""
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
        slopes = _one_texel_slopes(tex, uv) if uv_da is None else uv_da.reshape(*uv.shape, 2)
        if mip_level_bias is not None:
            slopes = slopes * mip_level_bias.clamp(-60, 60).exp2()[..., None, None]
        tensors["slopes"] = slopes
    return compute_stage(
        stages.texture, (_FILTERS[filter_mode], boundary_mode, max_mip_level), tensors
    )[0]


@dataclass(frozen=True)
class TopologyHashWrapper:
    """The engine finds and keeps a mesh's adjacency by itself."""

    shape: torch.Size


def antialias_construct_topology_hash(tri: Tensor) -> TopologyHashWrapper:
    return TopologyHashWrapper(tri.shape)


def antialias(
    color: Tensor,
    rast: Tensor,
    pos: Tensor,
    tri: Tensor,
    topology_hash: TopologyHashWrapper | None = None,
    pos_gradient_boost: float = 1.0,
) -> Tensor:
    """Blends `color` across silhouette edges, which gives those edges a gradient."""
    if topology_hash is not None and topology_hash.shape != tri.shape:
        raise ValueError("topology_hash was made for other triangles")
    if pos_gradient_boost != 1:
        pos = pos.detach() + pos_gradient_boost * (pos - pos.detach())
    size = _size(rast)
    if pos.ndim == 2 or pos.shape[0] == 1 != rast.shape[0]:
        pos = pos.expand(rast.shape[0], -1, -1)
    tensors = {"vertices": pos, "faces": tri, "face_id": _face_id(rast), "image": color}
    return compute_stage(stages.antialias, size, tensors)[0]
