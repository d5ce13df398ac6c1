"""Seeded scenes of every system, with a loss, for jobs that are cut. They use no libm."""

import dataclasses

import numpy as np

import bitraster as br
import bitraster.array as xp
from bitraster.gaussian_fitting import fit_gaussians, model_from_points
from tests.e2e.helpers import noise, unweld
from tests.e2e.material_scenes import still_life
from tests.e2e.scenes import ball, cloud, fog, splats


def cameras(count, height=26, width=35, seed=0, **settings):
    """Each has a pose of its own, which the server computes, and all share one lens."""
    azimuth, elevation = 180 * noise(seed + 1, count), 50 * noise(seed + 2, count)
    camera = br.Camera.orbit(
        distance=3.5, azimuth=azimuth, elevation=elevation, height=height, width=width
    )
    return camera.replace(**{"near": 0.5, "far": 8} | settings), [azimuth, elevation]


def textured(seed=0):
    mesh = br.shapes.blob(2)
    uv = mesh.vertices[:, :2] / 2 + np.float32(0.5)
    return br.Mesh(
        mesh.vertices.copy(), mesh.faces, uv=uv, textures=[np.abs(noise(seed, 32, 32, 3))]
    )


def _mesh(seed, camera):
    mesh = unweld(br.shapes.blob(2))
    mesh = mesh.replace(attributes=noise(seed, len(mesh.vertices), 3))
    images = br.ops.render_mesh(mesh, camera)
    return images.color, images.alpha, [br.losses.laplacian(mesh).total, images.depth.mean()]


def _textured_mesh(seed, camera):
    lighting = br.Lighting(
        ambient=noise(seed, 3), directions=noise(seed + 1, 2, 3), colors=noise(seed + 2, 2, 3)
    )
    lens = camera.replace(distortion=np.float32([-0.1, 0.02, 0.01, 0]))
    images = br.ops.render_mesh(textured(seed), lens, lighting=lighting, background=noise(seed, 3))
    return images.color, images.alpha, [br.losses.total_variation(images.color).total]


def _materials(seed, camera):
    mesh, _, lights, _ = still_life(8)
    environment = br.Environment(np.abs(noise(seed, 8, 16, 3)), size=16)
    images = br.ops.render_mesh(mesh, camera, lights=lights, environment=environment)
    return images.color, images.alpha, []


def _gaussians(seed, camera):
    scene = splats(900, harmonics=9, size=0.2)
    images = br.gaussians.render(scene, camera, background=noise(seed, 3), antialiased=True)
    return images.color, images.alpha, [xp.mean(scene.scales), images.depth.mean()]


def _spheres(seed, camera):
    images = br.spheres.render(cloud(200), camera, gamma=0.1, background=noise(seed, 3))
    return images.color, images.alpha, []


def _tets(seed, camera):
    field = ball(5)
    images = br.tets.render(field, camera, background=noise(seed, 3))
    return images.color, images.alpha, [br.tets.eikonal(field).total, images.normal.mean()]


def _volume(seed, camera):
    images = br.volume.render(fog(7), camera, max_steps=32, seed=seed)
    return images.color, images.alpha, []


def _sampled_rays(seed, camera):
    """The budget of samples is the whole job's, so the marching is not cut, and the rest is."""
    scene, rays = fog(7), br.volume.rays(camera)
    samples = br.volume.march(rays, max_samples=200_000, max_steps=16, seed=seed)
    fields = (br.volume.sample(x, samples.positions) for x in (scene.density, scene.features))
    images = br.volume.composite(samples, *fields)
    return images.color, images.alpha, []


def _network(seed, camera):
    """A random background, a small network on each pixel, and distances beside it."""
    mesh = textured(seed)
    images = br.ops.render_mesh(mesh, camera)
    behind = xp.uniform(images.color.shape, seed=seed)
    color = images.color + (1 - images.alpha[..., None]) * behind
    hidden = xp.tanh(color @ noise(seed, 3, 8) + noise(seed + 1, 8))
    chamfer = br.distance.chamfer(mesh, noise(seed, 40, 3), samples=50).total
    return hidden @ noise(seed + 2, 8, 3), images.alpha, [chamfer]


SYSTEMS = {
    "mesh": _mesh,
    "textured mesh": _textured_mesh,
    "materials": _materials,
    "gaussians": _gaussians,
    "spheres": _spheres,
    "tets": _tets,
    "volume": _volume,
    "sampled rays": _sampled_rays,
    "network": _network,
}


def scored(system, seed, views):
    """A loss that uses every kind of term, and the colours."""
    camera, (azimuth, _) = cameras(views, seed=seed)
    color, alpha, terms = SYSTEMS[system](seed, camera)
    target, mask = noise(seed + 3, *color.shape), np.abs(noise(seed + 4, *alpha.shape))
    per_view = br.losses.l1(color, target, mask).per_item
    turns = xp.asarray(azimuth)[1:] - xp.asarray(azimuth)[:-1]
    terms += [
        br.losses.ssim(color, target).total,
        0.5 * br.losses.iou(alpha, mask).total,
        xp.sqrt(br.losses.l2(color, target[:1]).total),
        xp.max(per_view),
        1e-5 * xp.mean(turns * turns),
    ]
    return sum(terms), color


def mesh_fit(renderer, views=12, batch_size=6, side=24, wrap=lambda pixels: pixels):
    """A textured mesh, its shape and its cameras' azimuths. `wrap` may replace the targets."""
    camera, per_view = cameras(views, side, side)
    target = wrap(renderer.render(textured(1), camera, outputs=["color"], dtype="uint8").color)
    mesh = textured(2)
    mesh = mesh.replace(vertices=np.float32(0.8) * mesh.vertices)
    color = br.ops.render_mesh(mesh, camera).color
    return br.Problem(
        {"color": br.losses.l2(color, target), "smooth": br.losses.laplacian(mesh)},
        [
            br.LargeSteps(mesh.vertices, 0.02, faces=mesh.faces),
            br.Adam(br.Texture.of(mesh.textures[0]).texels, 0.02),
            br.Adam(per_view[0], 0.01),
        ],
        batch=br.MiniBatch([*per_view, target], batch_size) if batch_size else None,
        previews=[color],
    )


def gaussian_fit(renderer, strategy, steps):
    camera, _ = cameras(6, 20, 24)
    camera = camera.replace(
        **{k: renderer.evaluate(x)[x] for k, x in vars(camera).items() if isinstance(x, br.Value)}
    )
    scene = splats(12, size=0.2)
    frame = renderer.render(scene.replace(features=np.abs(scene.features)), camera, dtype="uint8")
    photos = br.Photographs(camera, frame.color, None, tuple("abcdef"))
    start = model_from_points(
        renderer, noise(1, 40, 3), np.abs(noise(2, 40, 3)), size=0.5, degree=1
    )
    options = {"strategy": strategy, "start": start, "max_count": 150, "extent": 3.0}
    problem = fit_gaussians(renderer, photos, steps=steps, batch_size=3, **options).problem
    if strategy == "mcmc":
        return problem
    densification = dataclasses.replace(problem.densification, threshold=3e-3, reset_every=30)
    return dataclasses.replace(problem, densification=densification)
