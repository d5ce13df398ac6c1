"""Times array programs, forward and backward, beside eager PyTorch in float32 on the same GPU.

The first three times are the device's own, from the first kernel to the last. The skinned fit's is
the wall time of a step, and needs nvdiffrast. With --ulps, it instead measures each function's
error, on every float for those of one operand.
"""

import argparse
import statistics
import time

import numpy as np
import torch
from torch.nn import functional

import bitraster as br
import bitraster.array as xp
import bitraster.torch
from tests.benchmarks.timing import device_cost, differentiate, repeat
from tests.e2e.function_errors import BINARY_ULPS, UNARY_ULPS, largest_error
from tests.e2e.helpers import noise


def chain(m, x):
    """Ten functions, four of them transcendental."""
    return m.sqrt(m.abs(m.sigmoid(m.exp(m.tanh(m.sin(x * 1.5 + 0.25)) * x)) - 0.1))


def torch_ssim(x, y, is_separable):
    taps = torch.exp(-(torch.arange(-5.0, 6, device=x.device) ** 2) / 4.5)
    row = (taps / taps.sum()).expand(3, 1, 1, 11)
    windows = [w.contiguous() for w in ([row, row.mT] if is_separable else [row * row.mT])]

    def blur(image):
        for window in windows:
            image = functional.conv2d(image, window, groups=3)
        return image

    def loss():
        mx, my = blur(x), blur(y)
        product, squares = mx * my, mx * mx + my * my
        above = (2 * product + 1e-4) * (2 * (blur(x * y) - product) + 9e-4)
        return 1 - (above / ((squares + 1e-4) * (blur(x * x + y * y) - squares + 9e-4))).mean()

    return loss


def on_gpu(array, is_fitted=False):
    return torch.tensor(np.ascontiguousarray(array), device="cuda", requires_grad=is_fitted)


def torch_milliseconds(forward, wrt, upstream=None):
    def step():
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        torch.autograd.grad(forward(), wrt, upstream)
        end.record()
        end.synchronize()
        return start.elapsed_time(end)

    return statistics.median(repeat(step, 0.3))


def our_milliseconds(renderer, value, upstream, wrt):
    step = {value: None if upstream is None else br.Resident(upstream)}, wrt, []
    kernels = differentiate(renderer.with_options(profile=True), step).report.kernels
    print("   ", ", ".join(f"{kernel.name} {1e3 * kernel.seconds:.3f}" for kernel in kernels))
    return device_cost(repeat(lambda: differentiate(renderer, step), 0.3))[0]


def time_chain(renderer):
    array, upstream = noise(1, 1 << 24), noise(2, 1 << 24)
    ours, theirs = br.Resident(array), on_gpu(array, True)
    return (
        our_milliseconds(renderer, chain(xp, xp.asarray(ours)), upstream, [ours]),
        torch_milliseconds(lambda: chain(torch, theirs), [theirs], on_gpu(upstream)),
    )


def time_ssim(renderer):
    """PyTorch has its own order of axes, and the faster of a square and a separable window."""
    images = [noise(seed, 1, 1080, 1920, 3) / 2 + np.float32(0.5) for seed in (1, 2)]
    ours = [br.Resident(image) for image in images]
    x, y = (on_gpu(image.transpose(0, 3, 1, 2), image is images[0]) for image in images)
    return (
        our_milliseconds(renderer, br.losses.ssim(*ours).total, None, ours[:1]),
        min(torch_milliseconds(torch_ssim(x, y, flag), [x]) for flag in (False, True)),
    )


def time_product(renderer):
    arrays, upstream = [noise(1, 262144, 64), noise(2, 64, 64)], noise(3, 262144, 64)
    ours, theirs = [br.Resident(x) for x in arrays], [on_gpu(x, True) for x in arrays]
    return (
        our_milliseconds(renderer, xp.matmul(*ours), upstream, ours),
        torch_milliseconds(lambda: torch.matmul(*theirs), theirs, on_gpu(upstream)),
    )


def torch_skinned_step(model, matrices, masks, landmarks):
    """The problem of `time_skinned`. Its joints are chained by doubling too, and not one by one."""
    import nvdiffrast.torch as dr

    skin, morphs, size = model.asset.skin, model.asset.morph_targets, masks.shape[1]
    arrays = skin.local_transforms, skin.inverse_bind_matrices, morphs.offsets, model.vertices
    rest, inverse_bind, offsets, vertices = (on_gpu(np.float32(x)) for x in arrays)
    count = len(rest)
    shares = np.zeros((len(vertices), count), np.float32)
    np.add.at(shares, (np.arange(len(vertices))[:, None], skin.joints), skin.weights)
    shares, faces, masks, landmarks = map(on_gpu, (shares, model.faces, masks, landmarks))
    above, rounds = np.append(np.where(skin.parents < 0, count, skin.parents), count), []
    while (above != count).any():
        rounds.append(on_gpu(above.astype(np.int64)))
        above = above[above]
    angles, weights = on_gpu(np.zeros((count, 3), np.float32), True), on_gpu(morphs.weights, True)
    optimizer = torch.optim.Adam([angles, weights], 0.002, fused=True)
    context, eye = dr.RasterizeCudaContext(), torch.eye(4, device="cuda")
    generators = on_gpu(np.float32(np.cross(np.eye(3), np.eye(3)[:, None]).reshape(3, 9)))
    topology = dr.antialias_construct_topology_hash(faces)

    def step():
        cross = functional.pad((angles @ generators).view(-1, 3, 3), (0, 1, 0, 1))
        angle = (angles + 1e-8).norm(dim=-1)[:, None, None]
        turns = eye + angle.sin() / angle * cross + (1 - angle.cos()) / angle**2 * (cross @ cross)
        world = torch.cat([rest @ turns, eye[None]])
        for parents in rounds:
            world = world[parents] @ world
        blended = (shares @ (world[:-1] @ inverse_bind).view(-1, 16)).view(-1, 4, 4)
        shaped = vertices + (weights @ offsets.flatten(1)).view(-1, 3)
        clip = (blended * functional.pad(shaped, (0, 1), value=1)[:, None]).sum(-1) @ matrices.mT
        raster, _ = dr.rasterize(context, clip, faces, (size, size), grad_db=False)
        alpha = dr.antialias(raster[..., 3:].clamp(max=1), raster, clip, faces, topology)
        joints = world[:-1, :, 3] @ matrices.mT
        pixels = (joints[..., :2] / joints[..., 3:] + 1) * (size / 2)
        loss = functional.mse_loss(alpha[..., 0], masks)
        loss = loss + functional.mse_loss(pixels, landmarks) / size**2
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss

    return step


def time_skinned(renderer, steps=300, size=512):
    """24 joints, two blend shapes and 20,480 faces, in four views."""
    model = br.shapes.arm(24, subdivisions=5)
    camera = br.Camera.orbit(model, views=4, height=size, width=size)
    truth = br.skinning.pose(model, br.rotations.from_axis_angle(noise(1, 24, 3) / 8))
    pixels = br.project(truth.joints, camera).pixels
    known = renderer.evaluate(pixels, camera.pose, camera.intrinsics)
    masks = renderer.render(truth.mesh, camera).alpha

    angles, weights = np.zeros((24, 3)), np.zeros(2)
    posed = br.skinning.pose(model, br.rotations.from_axis_angle(angles), None, weights)
    problem = br.Problem(
        {
            "mask": br.losses.l2(br.ops.render_mesh(posed.mesh, camera).alpha, masks),
            "joints": br.losses.landmarks(posed.joints, camera, known[pixels]),
        },
        [br.Adam(angles, 0.002), br.Adam(weights, 0.002)],
        weights={"joints": size**-2},
    )
    with renderer.optimize(problem, steps=50) as fit:
        first, *_ = fit
        fit.steps += steps
        start = time.perf_counter()
        *_, last = fit
        ours = 1e3 * (time.perf_counter() - start) / steps

    fx, fy = known[camera.intrinsics].ravel()[:2] * 2 / size
    to_clip = np.float32([[fx, 0, 0, 0], [0, fy, 0, 0], [0, 0, 1, -0.2], [0, 0, 1, 0]])
    poses = np.concatenate(
        [known[camera.pose][:, :3], np.tile(np.float32([0, 0, 0, 1]), (4, 1, 1))], 1
    )
    step = torch_skinned_step(model, on_gpu(to_clip @ poses), masks, known[pixels])
    losses = [step().item() for _ in range(50)]
    start = time.perf_counter()
    for _ in range(steps):
        loss = step()
    losses.append(loss.item())
    theirs = 1e3 * (time.perf_counter() - start) / steps
    print(
        f"    loss {first.loss:.1e} to {last.loss:.1e}; theirs {losses[0]:.1e} to {losses[-1]:.1e}"
    )
    return ours, theirs


def print_ulps(local):
    def evaluate(value):
        return bitraster.torch.evaluate(local, value)[0]

    def floats(first):
        return torch.arange(first, first + (1 << 27), device="cuda").int().view(torch.float32)

    for name in UNARY_ULPS:
        errors = [
            largest_error(evaluate, name, floats(i)) for i in range(-(1 << 31), 1 << 31, 1 << 27)
        ]
        print(f"{name:10}{max(errors):6.2f}")
    bits = torch.randint(-(1 << 31), 1 << 31, (2, 1 << 27), device="cuda").int().view(torch.float32)
    ordinary = torch.randn(2, 1 << 27, device="cuda") * 8
    for name in BINARY_ULPS:
        print(f"{name:10}{max(largest_error(evaluate, name, *x) for x in (bits, ordinary)):6.2f}")


def main():
    programs = {
        "chain": time_chain,
        "ssim": time_ssim,
        "product": time_product,
        "skinned": time_skinned,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", nargs="+", choices=programs, default=programs)
    parser.add_argument("--ulps", action="store_true")
    arguments = parser.parse_args()
    if arguments.ulps:
        with br.embedded("cuda:0") as local:
            print_ulps(local)
        return
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    with br.local("cuda", flags=["--profile_every=0"]) as renderer:
        print(renderer.info().devices[0].name)
        for name in arguments.programs:
            ours, theirs = programs[name](renderer)
            print(f"{name:10}{ours:8.3f} ms; PyTorch {theirs:.3f} ms: {theirs / ours:.2f}x")


main()
