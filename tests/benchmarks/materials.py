"""Times a step of material recovery, beside nvdiffrast and PyTorch on the same GPU.

Both fit three trilinear 1024² maps and a cube map to eight 512² views of spot.obj with Adam, under
split-sum lighting. The peer is spared most of the prefiltering: it blurs only its 16² levels, and
takes plain averages for the sharper ones. Each time is the wall time of a step.
"""

import argparse
import time

import numpy as np
import torch
from torch.nn import functional

import bitraster as br
from bitraster._studio import cube_directions
from tests.benchmarks.arguments import existing_folder
from tests.benchmarks.scenes import Scene
from tests.e2e.helpers import noise

VIEWS, SIDE, MAP_SIDE, RATE = 8, 512, 1024, 0.001
WARM_UP_STEPS, STEPS = 30, 200


def on_gpu(array, is_fitted=False):
    array = np.ascontiguousarray(array, np.float32 if array.dtype.kind == "f" else np.int32)
    return torch.tensor(array, device="cuda", requires_grad=is_fitted)


def start(cube_side):
    """The three maps, the environment and the targets."""
    color, surface, bump = (0.5 + noise(seed, MAP_SIDE, MAP_SIDE, 3) / 4 for seed in range(3))
    bump[..., 2] = 1
    light, targets = noise(3, 6, cube_side, cube_side, 3), noise(4, VIEWS, SIDE, SIDE, 3)
    return [color, surface, bump, 1 + light / 2], 0.5 + targets / 2


def time_ours(renderer, mesh, camera, cube_side, moves):
    arrays, targets = start(cube_side)
    names = ("base_color_map", "metallic_roughness_map", "normal_map")
    material = br.PbrMaterial(**dict(zip(names, arrays, strict=False)), double_sided=True)
    images = br.ops.render_mesh(
        mesh.replace(materials=[material]), camera, environment=br.Environment(arrays[3], cube=True)
    )
    loss = br.losses.l1(images.color, targets)
    parameters = [br.Adam(x, RATE) for x in arrays] + [br.Adam(mesh.vertices, 1e-6)] * moves
    with renderer.optimize(br.Problem({"images": loss}, parameters), steps=WARM_UP_STEPS) as fit:
        first, *_ = fit
        fit.steps += STEPS
        begun = time.perf_counter()
        *_, last = fit
        return 1e3 * (time.perf_counter() - begun) / STEPS, first.loss, last.loss


def albedo_table(renderer, side=32):
    """The two factors of the split sum, by roughness and n.v: a white and a black metal's light."""
    roughness, cosine = (np.mgrid[:side, :side] + 0.5) / side
    to_eye = np.stack([np.sqrt(1 - cosine**2), 0 * cosine, cosine], -1)[None]
    normal = np.broadcast_to([0, 0, 1], to_eye.shape)
    surface = br.pbr.Surface(
        normal=normal, to_eye=to_eye, base_color=[1, 0, 0], metallic=1, roughness=roughness[None]
    )
    image = br.pbr.shade(surface, environment=np.ones((1, 2, 3)))
    white, black, _ = np.moveaxis(renderer.evaluate(image)[image], -1, 0)
    return np.stack([white - black, black], -1)


def small_filters():
    """Matrices from a 16² cube map to its blurs for alpha = 1/4 and for the diffuse term."""
    directions = cube_directions(16).reshape(-1, 3)
    cosines, areas = (directions @ directions.T).clip(0), np.abs(directions).max(1) ** 3
    weights = np.stack(
        [cosines * areas / ((1 + cosines) / 2 * (a * a - 1) + 1) ** 2 for a in (0.25, 1)]
    )
    return np.float32(weights / weights.sum(-1, keepdims=True))


def look_up(normal, tangent, to_eye, bump, roughness):
    """The shading normal, and where to sample the environment and the table."""
    n, v = functional.normalize(normal, dim=-1), functional.normalize(to_eye, dim=-1)
    t = functional.normalize(tangent[..., :3] - n * (n * tangent[..., :3]).sum(-1, True), dim=-1)
    local = 2 * bump - 1
    b = torch.linalg.cross(n, t) * tangent[..., 3:]
    n = functional.normalize(t * local[..., :1] + b * local[..., 1:2] + n * local[..., 2:], dim=-1)
    cosine, alpha = (n * v).sum(-1, True), roughness**2
    direction = torch.lerp(2 * cosine * n - v, n, alpha)
    return (
        n,
        direction,
        torch.log2(128 * alpha[..., 0] + 1),
        torch.cat([cosine.abs(), roughness], -1),
    )


def reflect(color, metallic, table, specular, diffuse, raster):
    dielectric = 0.04 * table[..., :1] + table[..., 1:]
    lobe = torch.lerp(dielectric, color * table[..., :1] + table[..., 1:], metallic)
    base = color * ((1 - metallic) * (1 - dielectric))
    return torch.addcmul(lobe * specular, base, diffuse) * (raster[..., 3:] > 0)


def peer_step(renderer, mesh, camera, cube_side, moves, compiles):
    """Its normals and tangents are fixed, even if the vertices move."""
    import nvdiffrast.torch as dr

    lazy = [br.ops.normals(mesh).vertex, br.pbr.tangents(mesh).values]
    lazy += [br.array.asarray(x) for x in (camera.pose, camera.intrinsics, mesh.uv.values)]
    known = renderer.evaluate(*lazy)
    normals, tangents, poses, intrinsics, uv = (on_gpu(known[value]) for value in lazy)
    vertices = on_gpu(mesh.vertices.array, moves)
    faces, uv_faces = on_gpu(mesh.faces.array), on_gpu(mesh.uv.indices.array)
    corners = torch.arange(faces.numel(), dtype=torch.int32, device="cuda").view(-1, 3)
    eyes = -(poses[:, :3, :3].mT @ poses[:, :3, 3:]).view(-1, 1, 1, 3)
    rows = [poses[:, k] * intrinsics.view(-1, 4)[:, k : k + 1] * 2 / SIDE for k in (0, 1)]
    matrices = torch.stack(
        [*rows, poses[:, 2] - on_gpu(np.float32([0, 0, 0, 0.2])), poses[:, 2]], 2
    )

    arrays, targets = start(cube_side)
    *maps, light = fitted = [on_gpu(x[None], True) for x in arrays]
    groups = [{"params": fitted}] + [{"params": [vertices], "lr": 1e-6}] * moves
    optimizer = torch.optim.Adam(groups, RATE, fused=True)
    targets, table, filters = map(on_gpu, (targets, albedo_table(renderer), small_filters()))
    context, topology = dr.RasterizeCudaContext(), dr.antialias_construct_topology_hash(faces)
    first_half, second_half = (torch.compile(f) if compiles else f for f in (look_up, reflect))

    def step():
        levels = [light]
        while (n := levels[-1].shape[2]) > 16:
            levels.append(levels[-1].view(1, 6, n // 2, 2, n // 2, 2, 3).mean((3, 5)))
        levels[-1], irradiance = (filters @ levels[-1].view(-1, 3)).view(2, 1, 6, 16, 16, 3)
        clip = functional.pad(vertices, (0, 1), value=1) @ matrices
        raster, slopes = dr.rasterize(context, clip, faces, (SIDE, SIDE))
        at = dr.interpolate(uv[None], raster, uv_faces, slopes, "all")
        color, surface, bump = (dr.texture(x, *at) for x in maps)
        position, normal = (dr.interpolate(x[None], raster, faces)[0] for x in (vertices, normals))
        tangent, _ = dr.interpolate(tangents.view(1, -1, 4), raster, corners)
        n, direction, level, place = first_half(
            normal, tangent, eyes - position, bump, surface[..., 1:2]
        )
        specular = dr.texture(
            levels[0], direction, mip=levels[1:], mip_level_bias=level, boundary_mode="cube"
        )
        diffuse = dr.texture(irradiance, n, filter_mode="linear", boundary_mode="cube")
        factors = dr.texture(table, place, filter_mode="linear", boundary_mode="clamp")
        image = second_half(color, surface[..., 2:], factors, specular, diffuse, raster)
        loss = functional.l1_loss(dr.antialias(image, raster, clip, faces, topology), targets)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss

    return step


def time_peer(step):
    first, *_ = [step().item() for _ in range(WARM_UP_STEPS)]
    begun = time.perf_counter()
    for _ in range(STEPS):
        loss = step()
    last = loss.item()
    return 1e3 * (time.perf_counter() - begun) / STEPS, first, last


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("meshes", type=existing_folder, help="a folder that holds spot.obj")
    parser.add_argument("--cube-sides", type=int, nargs="+", default=[64, 256])
    parser.add_argument(
        "--compile", action="store_true", help="the peer's shading, by torch.compile"
    )
    arguments = parser.parse_args()
    mesh, camera = Scene("spot", VIEWS, SIDE, 0, textured=True).build(arguments.meshes)
    mesh = mesh.replace(textures=())
    with br.local("cuda", flags=["--profile_every=0"]) as renderer:
        print(renderer.info().devices[0].name)
        for side in arguments.cube_sides:
            for moves in (False, True):
                ours = time_ours(renderer, mesh, camera, side, moves)
                theirs = time_peer(
                    peer_step(renderer, mesh, camera, side, moves, arguments.compile)
                )
                print(
                    f"cube {side}, {'fitted' if moves else 'fixed'} vertices: {ours[0]:.2f} ms; "
                    f"peer {theirs[0]:.2f} ms: {theirs[0] / ours[0]:.2f}x. "
                    f"Loss {ours[1]:.4f} to {ours[2]:.4f}; peer {theirs[1]:.4f} to {theirs[2]:.4f}"
                )


if __name__ == "__main__":
    main()
