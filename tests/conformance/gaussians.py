"""Our results for gsplat's files, natively and through the compatibility module."""

import numpy as np
import torch

import bitraster as br
import bitraster.compat
from bitraster.compat.gsplat import rasterization
from tests.conformance.errors import absolute, mismatches, relative

INPUTS = ("means", "quats", "scales", "opacities", "colors", "viewmats", "backgrounds")
PROJECTIONS = {"pinhole": "perspective", "ortho": "orthographic", "fisheye": "fisheye"}


def natively(renderer, data):
    degree, lens = int(data["sh_degree"]), data["Ks"]
    colors = {"features" if degree < 0 else "harmonics": data["colors"]}
    camera = br.Camera(
        height=int(data["height"]),
        width=int(data["width"]),
        intrinsics=lens[:, [0, 1, 0, 1], [0, 1, 2, 2]],
        pose=data["viewmats"],
        projection=PROJECTIONS[str(data["camera_model"])],
        near=float(data["near_plane"]),
        far=float(data["far_plane"]),
    )
    behind = data.get("backgrounds")
    if behind is not None:
        behind = br.array.broadcast_to(br.array.asarray(behind)[:, None, None], data["color"].shape)
    probes = {name: np.zeros_like(data["means2d"]) for name in ("grad_means2d", "absgrad")}
    images = br.gaussians.render(
        br.Gaussians(*(data[name] for name in INPUTS[:4]), **colors),
        camera,
        background=behind,
        antialiased=bool(data["antialiased"]),
        blur=float(data["eps2d"]),
        max_degree=None if degree < 0 else degree,
        screen_offsets=probes["grad_means2d"],
        absolute_probe=probes["absgrad"],
    )
    values = {
        "color": images.color,
        "alpha": images.alpha,
        "depth": images.depth / br.array.maximum(images.alpha, 1e-10),
        "radii": images.radii,
        "means2d": images.centres,
        "conics": images.conics,
        "depths": images.mean_depths,
    }
    leaves = {f"grad_{name}": data[name] for name in INPUTS if name in data} | probes
    upstream = {values[name]: data[f"upstream_{name}"] for name in ("color", "alpha", "depth")}
    found = renderer.gradients(upstream, list(leaves.values()), outputs=list(values.values()))
    outputs = {name: found.outputs[value] for name, value in values.items()}
    return outputs | {name: found[leaf] for name, leaf in leaves.items()}


def through_gsplats_interface(renderer, data, packed=False, device="cpu"):
    def tensor(name, **options):
        return torch.tensor(data[name], device=device, **options)

    leaves = {name: tensor(name, requires_grad=True) for name in INPUTS if name in data}
    bitraster.compat.use(renderer)
    try:
        image, alpha, meta = rasterization(
            **leaves,
            **{name: data[name].item() for name in ("width", "height", "camera_model", "eps2d")},
            Ks=tensor("Ks"),
            near_plane=float(data["near_plane"]),
            far_plane=float(data["far_plane"]),
            sh_degree=None if data["sh_degree"] < 0 else int(data["sh_degree"]),
            packed=packed,
            render_mode="RGB+ED",
            absgrad=True,
            rasterize_mode="antialiased" if data["antialiased"] else "classic",
        )
        meta["means2d"].retain_grad()
        found = {"color": image[..., :3], "alpha": alpha[..., 0], "depth": image[..., 3]}
        sum((x * tensor(f"upstream_{name}")).sum() for name, x in found.items()).backward()
    finally:
        bitraster.compat.use(None)
    tables = {name: meta[name] for name in ("radii", "means2d", "conics", "depths")}
    tables |= {"grad_means2d": meta["means2d"].grad, "absgrad": meta["means2d"].absgrad}
    for name, rows in tables.items():
        found[name] = rows
        if packed:
            whole = rows.new_zeros(data[name].shape)
            found[name] = whole.index_put((meta["camera_ids"], meta["gaussian_ids"]), rows)
    found |= {f"grad_{name}": leaf.grad for name, leaf in leaves.items()}
    return {name: x.detach().cpu().numpy() for name, x in found.items()}


def along_rigid_motions(gradient, poses):
    """The part of the poses' gradient that is the same however a pose is inverted."""
    turns = gradient[:, :3, :3].astype(np.float64) @ poses[:, :3, :3].transpose(0, 2, 1)
    return np.concatenate([turns - turns.transpose(0, 2, 1), gradient[:, :3, 3:]], axis=2)


def compare(found, data):
    kept = ~data["fragile"]
    errors = {"radii": mismatches(found["radii"], data["radii"])}
    for name, limit in {"color": 3.2e-6, "alpha": 3.2e-6, "depth": 2.2e-5}.items():
        errors[name] = absolute(found[name][kept], data[name][kept], limit)
    for name in ("means2d", "conics", "depths"):
        errors[name] = relative(found[name], data[name], 4.4e-7)
    errors["absgrad"] = relative(found["absgrad"], data["absgrad"], 5.7e-6)
    for name in (name for name in data if name.startswith("grad_")):
        pair = found[name], data[name]
        if name == "grad_viewmats":
            pair = (along_rigid_motions(gradient, data["viewmats"]) for gradient in pair)
        errors[name] = relative(*pair, 3.1e-5)
    return errors


def measure(renderer, _kind, data):
    return compare(natively(renderer, data), data)
