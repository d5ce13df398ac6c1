"""Photographs of analytic shapes, traced in NumPy so that they owe nothing to the renderer."""

import json

import numpy as np
from PIL import Image

CENTRE = np.array([0.15, -0.1, 0.05])


def ball(points):
    return np.linalg.norm(points - CENTRE, axis=-1) - 0.6


def torus(points):
    x, y, z = np.moveaxis(points - CENTRE, -1, 0)
    return np.hypot(np.hypot(x, y) - 0.7, z) - 0.28


def two_balls(points):
    return np.linalg.norm(np.abs(points - CENTRE) - [0.6, 0, 0], axis=-1) - 0.35


def paint(points):
    return 0.5 + 0.4 * np.sin(4 * points + [0, 1, 2])


def to_world(view, views, distance=4.0):
    """A matrix from an OpenGL camera that looks at the origin, on a spiral around it."""
    turn, tilt = 2.4 * view, 2.6 * ((view + 0.5) / views - 0.5)
    back = np.array([np.cos(turn) * np.cos(tilt), np.sin(turn) * np.cos(tilt), np.sin(tilt)])
    right = np.array([-np.sin(turn), np.cos(turn), 0])
    axes = np.column_stack([right, np.cross(back, right), back, distance * back])
    return np.vstack([axes, [0, 0, 0, 1]])


def rays(lens):
    """The unit direction through each pixel, in OpenGL's axes, for a transforms.json's entries."""
    row, column = np.mgrid[: lens["h"], : lens["w"]] + 0.5
    seen = np.stack([column - lens["w"] / 2, lens["h"] / 2 - row], -1) / lens["fl_x"]
    ideal = seen
    for _ in range(50):
        ideal = seen / (1 + lens.get("k1", 0) * np.square(ideal).sum(-1, keepdims=True))
    radius = np.linalg.norm(ideal, axis=-1, keepdims=True)
    angle = radius if lens.get("is_fisheye") else np.arctan(radius)
    return np.concatenate([np.sin(angle) * ideal / radius, -np.cos(angle)], -1)


def trace(shape, matrix, lens, colors=paint):
    """The colours of the points that the rays hit, as bytes, and where they hit any."""
    directions = rays(lens) @ matrix[:3, :3].T
    points = np.broadcast_to(matrix[:3, 3], directions.shape)
    for _ in range(60):
        points = points + np.minimum(shape(points), 1)[..., None] * directions
    return np.rint(255 * colors(points)).astype(np.uint8), shape(points) < 2e-3


def write_photos(folder, shape, *, views, lens, backdrop="clutter", distance=4.0, colors=paint):
    """Writes a nerfstudio folder. The backdrop is "masked" or unmasked "clutter", or a colour."""
    frames = []
    for name in ("images", "masks")[: 1 + (backdrop == "masked")]:
        (folder / name).mkdir(parents=True)
    for i in range(views):
        matrix = to_world(i, views, distance)
        color, mask = trace(shape, matrix, lens, colors)
        behind = backdrop
        if isinstance(backdrop, str):
            behind = np.random.default_rng(i).integers(0, 256, color.shape)
        frame = {"file_path": f"images/{i}.png", "transform_matrix": matrix.tolist()}
        pixels = np.where(mask[..., None], color, behind).astype(np.uint8)
        Image.fromarray(pixels).save(folder / frame["file_path"])
        if backdrop == "masked":
            frame["mask_path"] = f"masks/{i}.png"
            Image.fromarray(mask).save(folder / frame["mask_path"])
        frames.append(frame)
    (folder / "transforms.json").write_text(json.dumps(lens | {"frames": frames}))
    return folder


def euler_characteristic(mesh):
    """Of a closed mesh, after welding the vertices that a GLB repeats along its seams."""
    vertices, welded = np.unique(mesh.vertices, axis=0, return_inverse=True)
    faces = welded.ravel()[mesh.faces]
    sides = np.sort(faces[:, [[0, 1], [1, 2], [2, 0]]].reshape(-1, 2), axis=1)
    edges, uses = np.unique(sides, axis=0, return_counts=True)
    assert (uses == 2).all()
    return len(vertices) - len(edges) + len(faces)
