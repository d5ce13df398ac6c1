"""Our results for Pulsar's files, against its build with an accurate exponential."""

import numpy as np

import bitraster as br
from tests.conformance.errors import absolute, mismatches, relative


def camera_of(data):
    """The files' camera has y up."""
    rotation = data["camera_rotation"].astype(np.float64).T * [[1], [-1], [1]]
    width, height = int(data["width"]), int(data["height"])
    focal = (
        (1 if data["orthographic"] else data["focal_length"]) * width / float(data["sensor_width"])
    )
    return br.Camera(
        height=height,
        width=width,
        intrinsics=[focal, focal, width / 2, height / 2],
        pose=np.column_stack([rotation, -rotation @ data["camera_position"]]),
        projection="orthographic" if data["orthographic"] else "perspective",
        near=float(data["min_depth"]),
        far=float(data["max_depth"]),
    )


def measure(renderer, kind, data):
    names = ("positions", "radii", "features", "opacities")
    spheres, camera = br.Spheres(*(data[name] for name in names)), camera_of(data)
    options = {
        "background": data["background"],
        "gamma": float(data["gamma"]),
        "background_depth": float(data["background_depth"]),
    }
    frame = renderer.render(
        spheres, camera, outputs=["color", "hit_count", "pixel_count"], **options
    )
    errors = {
        "exp_image": absolute(frame.color[0], data["exp_image"], 4e-5),
        "hit_count": mismatches(frame.hit_count[0], data["hit_count"]),
        "pixel_count": mismatches(frame.pixel_count[0], data["pixel_count"]),
    }
    for averaged in (True, False):
        found = renderer.backward(
            spheres,
            camera,
            color=data["upstream_image"][None],
            average_gradients=averaged,
            **options,
        )
        for name in names:
            geometric = name in ("positions", "radii")
            rows = ~data["tiny"] if geometric else slice(None)
            counts = data["pixel_count"]  # The tolerances are for derivatives, not for means.
            ours = (found[data[name]].T * (counts if averaged else 1)).T
            theirs = (data[f"exp_mean_grad_{name}"].T * counts).T
            errors[f"exp_{'mean_' * averaged}grad_{name}"] = relative(
                ours[rows], theirs[rows], 8e-5 if geometric else 8e-6
            )
    return errors
