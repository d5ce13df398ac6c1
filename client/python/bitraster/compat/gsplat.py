"""gsplat 1.5's `rasterization`, on Bitraster. docs/gaussians.md lists the differences."""

from __future__ import annotations

import itertools
from typing import Any, Literal

import torch
from torch import Tensor

from bitraster import array as xp
from bitraster import gaussians
from bitraster.camera import Camera
from bitraster.compat import compute
from bitraster.compat._install import not_in_gsplat
from bitraster.errors import InvalidArgumentError

__all__ = ["rasterization"]

_PROJECTIONS: dict[str, Any] = {
    "pinhole": "perspective",
    "ortho": "orthographic",
    "fisheye": "fisheye",
}
_RENDER_MODES = ("RGB", "D", "ED", "RGB+D", "RGB+ED")
_LEAST_ALPHA = 1e-10


def __getattr__(name: str) -> Any:
    raise AttributeError(not_in_gsplat(f"gsplat.{name}"))


class _Meta(dict[str, Any]):
    def __missing__(self, key: str) -> Any:
        raise KeyError(f"Bitraster's meta has no {key!r}; it has {', '.join(self)}")


def rasterization(
    means: Tensor,
    quats: Tensor,
    scales: Tensor,
    opacities: Tensor,
    colors: Tensor,
    viewmats: Tensor,
    Ks: Tensor,
    width: int,
    height: int,
    near_plane: float = 0.01,
    far_plane: float = 1e10,
    radius_clip: float = 0.0,
    eps2d: float = 0.3,
    sh_degree: int | None = None,
    packed: bool = True,
    tile_size: int = 16,
    backgrounds: Tensor | None = None,
    render_mode: Literal["RGB", "D", "ED", "RGB+D", "RGB+ED"] = "RGB",
    sparse_grad: bool = False,
    absgrad: bool = False,
    rasterize_mode: Literal["classic", "antialiased"] = "classic",
    channel_chunk: int = 32,
    distributed: bool = False,
    camera_model: Literal["pinhole", "ortho", "fisheye"] = "pinhole",
    segmented: bool = False,
    covars: Tensor | None = None,
    with_ut: bool = False,
    with_eval3d: bool = False,
    radial_coeffs: Tensor | None = None,
    tangential_coeffs: Tensor | None = None,
    thin_prism_coeffs: Tensor | None = None,
    ftheta_coeffs: object = None,
    rolling_shutter: object = None,
    viewmats_rs: Tensor | None = None,
) -> tuple[Tensor, Tensor, dict[str, Any]]:
    """Renders N Gaussians in C cameras. Any leading axes `...` hold separate scenes.

    Args:
        means: `[..., N, 3]` centres.
        quats: `[..., N, 4]` quaternions (w, x, y, z) of any length but zero.
        scales: `[..., N, 3]` standard deviations. Their signs are ignored.
        opacities: `[..., N]` values from 0 to 1.
        colors: `[..., (C,) N, D]` features, or with `sh_degree`, `[..., (C,) N, K, 3]` harmonics.
        viewmats: `[..., C, 4, 4]` matrices from the world to each camera.
        Ks: `[..., C, 3, 3]` intrinsics, whose skew is ignored.
        width: In pixels.
        height: In pixels.
        near_plane: The least depth of a mean that is drawn.
        far_plane: The greatest.
        radius_clip: Leaves out the Gaussians that reach no more pixels than this.
        eps2d: The variance that is added to each ellipse, in square pixels.
        sh_degree: The highest degree of the harmonics to use, or None for plain features.
        packed: Whether `meta` lists only the pairs of a camera and a Gaussian that are drawn.
        tile_size: It has no effect.
        backgrounds: `[..., C, D]` colours behind the Gaussians.
        render_mode: Colours, the blended depth "D", that over alpha "ED", or colours and a depth.
        sparse_grad: Not supported.
        absgrad: Whether the backward pass also sets `meta["means2d"].absgrad`.
        rasterize_mode: "antialiased" dims each Gaussian by as much as `eps2d` widens it.
        channel_chunk: It has no effect.
        distributed: Not supported.
        camera_model: The projection.
        segmented: It has no effect.
        covars: Not supported.
        with_ut: Not supported.
        with_eval3d: Not supported.
        radial_coeffs: Not supported. `br.Camera` has lenses.
        tangential_coeffs: Not supported.
        thin_prism_coeffs: Not supported.
        ftheta_coeffs: Not supported.
        rolling_shutter: Only a global shutter is supported.
        viewmats_rs: Not supported.

    Returns:
        The `[..., C, height, width, X]` images, their `[..., C, height, width, 1]` alphas, and
        `meta`. That has `means2d`, `radii`, `depths`, `conics`, the three lists of ids, `width`,
        `height`, `n_cameras` and `n_batches`.

    Raises:
        NotImplementedError: An argument that is not supported is given.
        InvalidArgumentError: A mode or a shape is wrong.
    """
    unsupported = {
        "sparse_grad": sparse_grad,
        "distributed": distributed,
        "covars": covars is not None,
        "with_ut": with_ut,
        "with_eval3d": with_eval3d,
        "radial_coeffs": radial_coeffs is not None,
        "tangential_coeffs": tangential_coeffs is not None,
        "thin_prism_coeffs": thin_prism_coeffs is not None,
        "ftheta_coeffs": ftheta_coeffs is not None,
        "rolling_shutter": getattr(rolling_shutter, "name", rolling_shutter)
        not in (None, "GLOBAL"),
        "viewmats_rs": viewmats_rs is not None,
        f"camera_model={camera_model!r}": camera_model not in _PROJECTIONS,
    }
    if given := [name for name, is_given in unsupported.items() if is_given]:
        raise NotImplementedError(f"Bitraster's rasterization does not support {', '.join(given)}")
    if render_mode not in _RENDER_MODES or rasterize_mode not in ("classic", "antialiased"):
        raise InvalidArgumentError(f"there is no mode {render_mode!r} with {rasterize_mode!r}")
    batch = means.shape[:-2]
    for name, matrices, side in (("viewmats", viewmats, 4), ("Ks", Ks, 3)):
        if matrices.shape != (*batch, *viewmats.shape[-3:-2], side, side) or matrices.ndim < 3:
            raise InvalidArgumentError(
                f"{name} has shape {list(matrices.shape)}; expected [..., C, {side}, {side}]"
            )
    if colors.ndim - len(batch) - (sh_degree is not None) not in (2, 3):
        expected = "N, D" if sh_degree is None else "N, K, 3"
        raise InvalidArgumentError(
            f"colors has shape {list(colors.shape)}; expected [..., (C,) {expected}]"
        )
    if backgrounds is not None and backgrounds.ndim == 1:  # As gsplat's packed mode wants it.
        backgrounds = backgrounds.expand(*viewmats.shape[:-2], -1)
    if backgrounds is not None and backgrounds.shape[:-1] != viewmats.shape[:-2]:
        raise InvalidArgumentError(
            f"backgrounds has shape {list(backgrounds.shape)}; expected [..., C, D]"
        )
    if sh_degree is not None and colors.shape[-2] not in (1, 4, 9, 16, 25):
        colors = colors[..., : (sh_degree + 1) ** 2, :]

    views, count = viewmats.shape[-3], means.shape[-2]
    sources = (means, quats, scales, opacities, colors, viewmats)
    is_tracked = torch.is_grad_enabled() and any(x.requires_grad for x in sources)
    probes = {
        name: means.new_zeros((*batch, views, count, 2), requires_grad=True)
        for name, is_wanted in (("grad", is_tracked), ("absgrad", is_tracked and absgrad))
        if is_wanted
    }
    intrinsics = torch.stack([Ks[..., 0, 0], Ks[..., 1, 1], Ks[..., 0, 2], Ks[..., 1, 2]], -1)
    scenes = []
    for index in itertools.product(*map(range, batch)):

        def own(tensor: Tensor | None, index: tuple[int, ...] = index) -> Any:
            return tensor[index] if index and tensor is not None else tensor

        camera = Camera(
            height=int(height),
            width=int(width),
            intrinsics=own(intrinsics),
            pose=own(viewmats),
            projection=_PROJECTIONS[camera_model],
            near=near_plane,
            far=far_plane if far_plane <= torch.finfo(torch.float32).max else None,
        )
        scene = gaussians.Gaussians(own(means), own(quats), own(scales).abs(), own(opacities))
        images = gaussians.render(
            scene.replace(**{"features" if sh_degree is None else "harmonics": own(colors)}),
            camera,
            antialiased=rasterize_mode == "antialiased",
            blur=eps2d,
            min_radius=radius_clip,
            max_degree=sh_degree,
            screen_offsets=own(probes.get("grad")),
            absolute_probe=own(probes.get("absgrad")),
        )
        scenes.append(_compute(images, own(backgrounds), render_mode))
    image, alpha, *splats = (
        torch.stack(parts).reshape(*batch, *parts[0].shape) if batch else parts[0]
        for parts in zip(*scenes, strict=True)
    )
    meta = _meta(splats, probes, packed)
    meta.update(width=width, height=height, n_cameras=views, n_batches=len(scenes))
    return image, alpha[..., None], meta


def _compute(images: gaussians.GaussianImages, behind: Tensor | None, mode: str) -> list[Tensor]:
    """The image, the alpha, the radii, the centres, the depths and the conics."""
    color, depth = images.color, images.depth
    if behind is not None:
        color = color + (1 - images.alpha[..., None]) * xp.asarray(behind)[:, None, None]
    if mode.endswith("ED"):
        depth = depth / xp.maximum(images.alpha, _LEAST_ALPHA)
    parts = [color] * mode.startswith("RGB") + [depth[..., None]] * mode.endswith("D")
    image = parts[0] if len(parts) == 1 else xp.concat(parts, axis=-1)
    return compute(
        image, images.alpha, images.radii, images.centres, images.mean_depths, images.conics
    )


def _meta(splats: list[Tensor], probes: dict[str, Tensor], packed: bool) -> _Meta:
    meta = _Meta(batch_ids=None, camera_ids=None, gaussian_ids=None)
    drawn = None
    if packed:
        drawn = (splats[0][..., 0] > 0).nonzero(as_tuple=True)
        scene = torch.zeros_like(drawn[-1])
        for size, position in zip(splats[0].shape[:-3], drawn[:-2], strict=True):
            scene = scene * size + position
        meta.update(batch_ids=scene, camera_ids=drawn[-2], gaussian_ids=drawn[-1])
        splats = [table[drawn] for table in splats]
    meta.update(zip(("radii", "means2d", "depths", "conics"), splats, strict=True))
    means2d = meta["means2d"]
    for name, probe in probes.items():
        # The images do not read means2d, so their share of its gradient comes from the probe.
        def deliver(gradient: Tensor, name: str = name) -> None:
            rows = gradient if drawn is None else gradient[drawn]
            earlier = means2d.grad if name == "grad" and means2d.retains_grad else None
            setattr(means2d, name, rows if earlier is None else earlier + rows)

        probe.register_hook(deliver)  # type: ignore[no-untyped-call]
    return meta
