"""Our results for TeT-Splatting's files, against its build with mended vertex gradients."""

import numpy as np

import bitraster as br
from tests.conformance.errors import absolute, mismatches, relative


def camera_of(view, clip, height, width):
    """The files' projection has y flipped, and no offset."""
    zoom = np.diag(clip.astype(np.float64) @ np.linalg.inv(view.astype(np.float64)))
    intrinsics = [zoom[0] * width / 2, -zoom[1] * height / 2, width / 2, height / 2]
    return br.Camera(
        height=height, width=width, intrinsics=intrinsics, pose=view[:3] * [[1], [-1], [-1]]
    )


def measure(renderer, kind, data):
    names = ("vertices", "tets", "sdf", "features", "sharpness")
    field = br.Tets(*(data[name] for name in names), float(data["alpha_threshold"]))
    camera = camera_of(data["view"], data["clip"], int(data["height"]), int(data["width"]))
    kept = br.tets.visible(field)
    gradients = br.tets.gradients(field.replace(tets=field.tets[data["kept"]]))
    of_field = renderer.gradients(
        {gradients: data["upstream_field_gradients"]},
        [field.sdf, field.vertices],
        outputs=[kept, gradients],
    )
    frame = renderer.render(field, camera, outputs=["color", "alpha", "hit_count"])
    found = renderer.backward(
        field, camera, color=data["upstream_image"][None], alpha=data["upstream_alpha"][None]
    )
    mended = data["mended_grad_vertices"]
    but_three = np.argsort(np.linalg.norm(found.vertices - mended, axis=1))[:-3]
    unstopped = data["alpha"] < 0.9999
    return {
        "kept": mismatches(of_field.outputs[kept], data["kept"]),
        "field_gradients": relative(of_field.outputs[gradients], data["field_gradients"], 9e-7),
        "field_grad_sdf": relative(of_field[field.sdf], data["field_grad_sdf"], 9e-7),
        "mended_field_grad_vertices": relative(
            of_field[field.vertices], data["mended_field_grad_vertices"], 9e-7
        ),
        "alpha": absolute(frame.alpha[0], data["alpha"], 1e-4),
        "image": absolute(frame.color[0], data["image"], 1e-4),
        "hit_count": mismatches(frame.hit_count[0][unstopped], data["hit_count"][unstopped], 1),
        "grad_features": relative(found.features, data["grad_features"], 3e-5),
        "grad_sdf": relative(found.sdf, data["grad_sdf"], 4e-4),
        "mended_grad_vertices": relative(found.vertices, mended, 1.2e-2),
        "mended_grad_vertices but three": relative(
            found.vertices[but_three], mended[but_three], 4e-4
        ),
    }
