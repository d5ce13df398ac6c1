"""gaussians.proto in float64 PyTorch, for one view: every Gaussian at every pixel."""

import math

import numpy as np
import torch


def harmonics(direction, degree):
    """From the associated Legendre polynomials, and not from a table."""
    x, y, z = direction.unbind(-1)
    values = []
    for band in range(degree + 1):
        for order in range(-band, band + 1):
            m = abs(order)
            series = (
                np.polynomial.Legendre.basis(band).deriv(m).convert(kind=np.polynomial.Polynomial)
            )
            polar = sum(c * z**k for k, c in enumerate(series.coef))
            turned = math.prod([torch.complex(x, y)] * m, start=torch.complex(1 + 0 * x, 0 * x))
            norm = (
                (2 * band + 1) / (4 * math.pi) * math.factorial(band - m) / math.factorial(band + m)
            )
            azimuthal = turned.imag if order < 0 else turned.real
            values.append((-1) ** m * math.sqrt(norm * (2 if m else 1)) * polar * azimuthal)
    return torch.stack(values, -1)


def rotation_matrices(quaternions):
    w, x, y, z = (quaternions / quaternions.norm(dim=-1, keepdim=True)).unbind(-1)
    cross = torch.stack([0 * w, -z, y, z, 0 * w, -x, -y, x, 0 * w], -1).reshape(-1, 3, 3)
    return torch.eye(3) + 2 * w[:, None, None] * cross + 2 * cross @ cross


def project(points, intrinsics, distortion, projection):
    point = points[:, :2] if projection == "orthographic" else points[:, :2] / points[:, 2:]
    square = point.square().sum(-1, keepdim=True)
    if projection == "fisheye":
        angle = square.sqrt().atan()
        bent = 1 + sum(k * angle ** (2 * i + 2) for i, k in enumerate(distortion))
        point = point * angle * bent / square.sqrt()
    elif len(distortion):
        k1, k2, p1, p2 = distortion
        tangential = torch.stack([p2, p1])
        point = point * (1 + k1 * square + k2 * square**2 + 2 * point @ tangential[:, None])
        point = point + square * tangential
    return point * intrinsics[:2] + intrinsics[2:]


def render(tensors, camera, antialiased=False, blur=0.3, max_alpha=0.999):
    """The outputs by name, the pixels at which rounding could decide, and each pixel's offsets."""
    pose, intrinsics = tensors["pose"], tensors["intrinsics"]
    lens = intrinsics, tensors.get("distortion", ()), camera.projection
    points = tensors["means"] @ pose[:, :3].T + pose[:, 3]
    centres, depths, linear_at = project(points, *lens), points[:, 2], points + 0
    size = torch.tensor([camera.width, camera.height], dtype=torch.float64)
    if camera.projection == "perspective":
        low, high = ((share * size - intrinsics[2:]) / intrinsics[:2] for share in (-0.15, 1.15))
        slopes = (points[:, :2] / points[:, 2:]).clamp(low, high)
        linear_at = torch.cat([slopes * points[:, 2:], points[:, 2:]], 1)
    rows = (
        torch.autograd.grad(coordinate.sum(), linear_at, create_graph=True)[0]
        for coordinate in project(linear_at, *lens).unbind(-1)
    )
    axes = torch.stack(list(rows), 1) @ pose[:, :3] @ rotation_matrices(tensors["rotations"])
    axes = axes * tensors["scales"][:, None]
    sharp = axes @ axes.transpose(1, 2)
    covariance = sharp + blur * torch.eye(2, dtype=torch.float64)
    opacities = tensors["opacities"] * (
        (sharp.det() / covariance.det()).sqrt() if antialiased else 1
    )
    colors = tensors.get("features")
    if colors is None:
        away = tensors["means"] + torch.linalg.solve(pose[:, :3], pose[:, 3])
        degree = math.isqrt(tensors["harmonics"].shape[1]) - 1
        basis = harmonics(away / away.norm(dim=-1, keepdim=True), degree)
        colors = ((basis[..., None] * tensors["harmonics"]).sum(1) + 0.5).clamp(min=0)

    columns, lines = (torch.arange(n, dtype=torch.float64) + 0.5 for n in size.long())
    pixels = torch.stack(torch.meshgrid(columns, lines, indexing="xy"), -1)
    offsets = centres + tensors["screen_offsets"] - pixels[:, :, None]
    power = torch.einsum("hwni,nij,hwnj->hwn", offsets, covariance.inverse(), offsets) / 2
    order = torch.argsort(depths, stable=True)
    is_drawn = (depths >= camera.near) & (depths <= camera.far)
    raw = (opacities * is_drawn * torch.exp(-power))[..., order]
    alpha = raw.clamp(max=max_alpha) * (raw >= 1 / 255)
    after = torch.cumprod(1 - alpha, -1)
    weights = alpha * after / (1 - alpha) * (after > 1e-4)
    nearest = torch.stack([255 * raw, raw / max_alpha, 1e4 * after]).sub(1).abs().amin((0, 3))
    images = {
        "color": weights @ colors[order],
        "alpha": weights.sum(-1),
        "depth": weights @ depths[order],
    }
    return images, (nearest < 2e-4).numpy(), offsets
