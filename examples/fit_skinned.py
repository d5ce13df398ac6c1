"""Recovers a skinned model's pose and blend shapes from silhouettes and landmarks in four views."""

import argparse
from pathlib import Path

import numpy as np

import bitraster as br
from bitraster.pictures import photograph, save_row

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model", type=Path, nargs="?", help="a glTF file with a skin")
parser.add_argument("--steps", type=int, default=800)
parser.add_argument("--size", type=int, default=256, help="of the images, in pixels")
parser.add_argument("--device", default="auto")
parser.add_argument("--checkpoint", type=Path, help="a file to save to, and to resume from")
parser.add_argument("--picture", type=Path, help="where to draw the start, the fit and the target")
options = parser.parse_args()

model = br.load_mesh(options.model) if options.model else br.shapes.arm()
if model.asset is None or model.asset.skin is None:
    parser.error("the model has no skin")
morphs = model.asset.morph_targets
angles = np.zeros((len(model.asset.skin.names), 3))
weights = None if morphs is None else morphs.weights.copy()
posed = br.skinning.pose(model, br.rotations.from_axis_angle(angles), shape_weights=weights)

random = np.random.default_rng(0)
true_angles = random.uniform(-0.7, 0.7, angles.shape) / np.sqrt(len(angles))
true_weights = None if weights is None else random.uniform(0, 0.6, weights.shape)
truth = br.skinning.pose(model, br.rotations.from_axis_angle(true_angles), None, true_weights)
camera = br.Camera.orbit(model, views=4, height=options.size, width=options.size)

with br.local(options.device) as renderer:
    marked = slice(None, None, max(1, len(model.asset.skin.vertices) // 16))
    points, true_points = (br.array.asarray(x.mesh.vertices)[marked] for x in (posed, truth))
    pixels = br.project(true_points, camera).pixels
    masks, landmarks = renderer.render(truth.mesh, camera).alpha, renderer.evaluate(pixels)[pixels]
    slowing = br.Schedule(decay_steps=800, decay="cosine", final_factor=0.02)
    problem = br.Problem(
        {
            "mask": br.losses.l2(br.ops.render_mesh(posed.mesh, camera).alpha, masks),
            "marks": br.losses.landmarks(points, camera, landmarks).total / options.size**2,
        },
        [br.Adam(x, 0.03, beta2=0.9, schedule=slowing) for x in (angles, weights) if x is not None],
    )
    resume = options.checkpoint is not None
    with renderer.optimize(
        problem, steps=options.steps, checkpoint=options.checkpoint, resume=resume
    ) as fit:
        for step in fit:
            if step.number % 100 == 0 or step.number == options.steps:
                print(f"step {step.number}: fingerprint {step.fingerprint}, loss {step.loss:.2e}")
        vertices = fit.preview(posed.mesh.vertices)[posed.mesh.vertices]
    if options.picture:
        meshes = model, model.replace(vertices=vertices), truth.mesh
        save_row(options.picture, [photograph(renderer, mesh, camera)[0] for mesh in meshes])
