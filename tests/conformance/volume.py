"""Our results for torch-ngp's files. Compositing takes the stored samples, apart from marching."""

import dataclasses

import numpy as np

import bitraster as br
from bitraster import volume
from tests.conformance.errors import absolute, mismatches, relative


def reaches(data):
    """From each ray's start to the far end of each of its stored samples."""
    parts = np.split(data["sample_advances"].astype(np.float64), data["offsets"][1:])
    return np.concatenate([np.cumsum(part) for part in parts])


def marching(renderer, data):
    rays = br.Rays(data["origins"], data["directions"])
    cube = {"bound": float(data["bound"]), "near": float(data["min_near"])}
    occupancy, bounds = (
        volume.occupancy(data["grid"], float(data["grid_threshold"])),
        volume.bounds(rays, **cube),
    )
    samples = volume.march(
        rays,
        occupancy,
        max_samples=renderer,
        max_steps=int(data["max_steps"]),
        step_growth=float(data["step_growth"]),
        jitter=data["jitter"],
        **cube,
    )
    found = renderer.evaluate(occupancy, bounds.near, bounds.far, *vars(samples).values())
    counts, ray_ids = found[samples.counts], found[samples.ray_ids]
    alike = counts == data["counts"]
    ours, theirs = alike[ray_ids], np.repeat(alike, data["counts"])
    ends = found[samples.distances].astype(np.float64) + found[samples.steps]
    is_first = np.diff(ray_ids, prepend=-1) != 0
    advances = ends - np.where(is_first, found[samples.starts][ray_ids], np.roll(ends, 1))
    return samples, {
        "bitfield": mismatches(found[occupancy].view(np.uint8).ravel(), data["bitfield"]),
        "near": absolute(found[bounds.near], data["near"], 2e-6),
        "far": absolute(found[bounds.far], data["far"], 2e-6),
        "counts": (int(np.abs(counts - data["counts"]).sum()), 3),
        "offsets": mismatches(found[samples.offsets], np.cumsum(counts) - counts),
        "sample_positions": absolute(
            found[samples.positions][ours], data["sample_positions"][theirs], 1.2e-5
        ),
        "sample_steps": absolute(found[samples.steps][ours], data["sample_steps"][theirs], 1.2e-5),
        "sample_advances": absolute(advances[ours], data["sample_advances"][theirs], 1.2e-5),
    }


def measure(renderer, kind, data):
    samples, errors = marching(renderer, data)
    stored = dataclasses.replace(
        samples,
        counts=data["counts"],
        offsets=data["offsets"],
        steps=data["sample_steps"],
        distances=reaches(data),
    )
    densities, colors = data["densities"], data["colors"]
    blended = volume.composite(
        stored, densities, colors, min_transmittance=float(data["min_transmittance"])
    )
    found = renderer.gradients(
        {blended.color: data["upstream_image"], blended.alpha: data["upstream_alpha"]},
        [densities, colors],
        outputs=[blended.color, blended.alpha, blended.depth],
    )
    return errors | {
        "image": absolute(found.outputs[blended.color], data["image"], 5e-7),
        "alpha": absolute(found.outputs[blended.alpha], data["alpha"], 5e-7),
        "depth": absolute(found.outputs[blended.depth], data["depth"], 2e-6),
        "grad_densities": relative(found[densities], data["grad_densities"], 8e-7),
        "grad_colors": relative(found[colors], data["grad_colors"], 8e-7),
    }
