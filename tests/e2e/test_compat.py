"""The compatibility modules for nvdiffrast and Kaolin."""

import numpy as np
import pytest
import torch

import bitraster as br
import bitraster.compat
import bitraster.compat.nvdiffrast as dr
from bitraster._graph.values import Node
from bitraster.compat import kaolin
from tests.conformance.mesh import tolerance
from tests.e2e.helpers import noise

DEVICE, FACES, CLIP = None, None, None  # See on_each_device.
CONTEXT = dr.RasterizeCudaContext()
MESH = br.shapes.blob(2)


def tensor(array, requires_grad=False):
    return torch.tensor(np.ascontiguousarray(array), device=DEVICE, requires_grad=requires_grad)


def clip_of(vertices):
    return torch.cat([2 * vertices[..., :2], -vertices[..., 2:], 2 - vertices[..., 2:]], -1)


@pytest.fixture(autouse=True)
def on_each_device(torch_device, monkeypatch):
    """Puts the tests' tensors there, and leaves PyTorch's default device as users have it."""
    monkeypatch.setitem(globals(), "DEVICE", torch_device)
    monkeypatch.setitem(globals(), "FACES", tensor(MESH.faces))
    monkeypatch.setitem(globals(), "CLIP", clip_of(tensor(MESH.vertices))[None])


def through_nvdiffrast(data, kind, clip):
    tri = tensor(data["faces"])
    rast, rast_db = dr.rasterize(CONTEXT, clip, tri, data["size"])
    face = rast[..., 3] - 1
    results = {"face": face, "bary": rast[..., :2], "depth": rast[..., 2]}
    if kind == "texture":
        leaves = {name: tensor(data[name], True) for name in ("uv", "texture")}
        uv, uv_da = dr.interpolate(leaves["uv"], rast, tensor(data["uv_faces"]), rast_db, "all")
        texels = leaves["texture"].reshape(1, *data["texture"].shape[-3:])
        image = dr.texture(
            texels,
            uv,
            uv_da if data["mip"] else None,
            boundary_mode="wrap" if data["wrap"] else "clamp",
        )
        return results | {"image": image * (face >= 0)[..., None], "pixel_uv_dxy": uv_da}, leaves
    attr = tensor(data["attr"], True)
    image, _ = dr.interpolate(attr, rast, tri)
    return results | {
        "image": dr.antialias(image, rast, clip, tri) if kind == "antialias" else image
    }, {"attr": attr}


def through_kaolin(data, kind, clip):
    """Kaolin's rows run in the opposite order to those of the reference files."""
    faces, attr = tensor(data["faces"]).long(), tensor(data["attr"], True)
    corners = kaolin.index_vertices_by_faces(clip[..., :3] / clip[..., 3:], faces)
    features = kaolin.index_vertices_by_faces(attr.expand(len(clip), -1, -1), faces)
    facing = torch.linalg.cross(
        corners[:, :, 1] - corners[:, :, 0], corners[:, :, 2] - corners[:, :, 0]
    )[..., 2]
    settings = (data[key].item() for key in ("sigmainv", "boxlen", "knum"))
    images = kaolin.dibr_rasterization(
        *data["size"].tolist(),
        -corners[..., 2],
        corners[..., :2],
        features,
        facing if data["cull"] else facing.abs(),
        *settings,
    )
    return {key: x.flip(1) for key, x in zip(("image", "mask", "face"), images, strict=True)}, {
        "attr": attr
    }


RENDERERS = dict.fromkeys(("raster", "texture", "antialias"), through_nvdiffrast) | {
    "dibr": through_kaolin
}


@pytest.mark.parametrize("kind", RENDERERS)
def test_they_match_the_results_of_nvdiffrast_and_kaolin(request, kind):
    folder = request.config.getoption("--references") or pytest.skip("needs --references=folder")
    paths = sorted(folder.glob(f"mesh_{kind}_*.npz"))
    assert paths
    for path in paths:
        data = dict(np.load(path))
        clip = tensor(data["clip"], True)
        results, leaves = RENDERERS[kind](data, kind, clip)
        sum(
            (results[key] * tensor(data[f"up_{key}"])).sum()
            for key in results
            if f"up_{key}" in data
        ).backward()
        compared = data.get("stable", np.ones(data["face"].shape, bool))
        for key in results.keys() & data.keys():
            difference = results[key].detach().cpu().numpy().reshape(data[key].shape) - data[key]
            assert np.abs(difference[compared]).max() <= tolerance(kind, key), (path.name, key)
        for name, value in (leaves | {"clip": clip}).items():
            key = f"grad_{name}"
            error = np.linalg.norm(value.grad.cpu().numpy() - data[key]) / np.linalg.norm(data[key])
            assert error <= tolerance(kind, key), (path.name, key)


def nvdiffrast_picture(vertices, colors):
    clip = clip_of(vertices)[None]
    rast, _ = dr.rasterize(CONTEXT, clip, FACES, [32, 32])
    return dr.antialias(dr.interpolate(colors, rast, FACES)[0], rast, clip, FACES)


def kaolin_picture(vertices, colors):
    corners, features = (kaolin.index_vertices_by_faces(x[None], FACES) for x in (vertices, colors))
    facing = torch.ones(1, len(FACES), device=DEVICE)
    (red, rest), mask, _ = kaolin.dibr_rasterization(
        32, 32, corners[..., 2], corners[..., :2], features.split([1, 2], -1), facing, 300, 0.2
    )
    return torch.cat([red, rest, mask[..., None]], -1)


@pytest.mark.parametrize("picture", [nvdiffrast_picture, kaolin_picture])
def test_a_fit_ends_on_the_same_bits_twice_and_remotely(renderer, picture):
    def fit():
        target = picture(tensor(MESH.vertices), tensor(MESH.attributes))
        parameters = [tensor(0.9 * MESH.vertices, True), tensor(0.5 + 0 * MESH.attributes, True)]
        optimizer, losses = torch.optim.Adam(parameters, 0.01), []
        for _ in range(30):
            optimizer.zero_grad()
            losses.append((picture(*parameters) - target).square().mean())
            losses[-1].backward()
            optimizer.step()
        assert losses[-1] < 0.25 * losses[0]
        return [x.tolist() for x in parameters]

    first = fit()
    assert fit() == first
    bitraster.compat.use(renderer)
    try:
        assert fit() == first
    finally:
        bitraster.compat.use(None)


def test_a_raster_that_was_copied_or_changed_is_unpacked():
    def run(change):
        clip, uv = CLIP.clone().requires_grad_(), tensor(MESH.attributes)
        rast, rast_db = map(change, dr.rasterize(CONTEXT, clip, FACES, [20, 24]))
        image, derivatives = dr.interpolate(uv, rast, FACES, rast_db, [2, 0])
        assert torch.equal(
            derivatives, dr.interpolate(uv, rast, FACES, rast_db, "all")[1][..., [4, 5, 0, 1]]
        )
        (image * tensor(noise(1, *image.shape))).sum().add(derivatives.sum()).backward()
        return image, derivatives, clip.grad

    torch.testing.assert_close(run(lambda x: x), run(torch.clone), atol=1e-3, rtol=1e-4)
    rast, _ = dr.rasterize(CONTEXT, CLIP, FACES, [20, 24])
    rast[:, :10] = 0
    image, empty = dr.interpolate(tensor(MESH.attributes), rast, FACES)
    assert (bool(image[:, :10].any()), bool(image[:, 10:].any()), empty.shape[-1]) == (
        False,
        True,
        0,
    )


def test_a_bad_gradient_passes_through():
    vertices, colors = tensor(MESH.vertices, True), tensor(MESH.attributes, True)
    (nvdiffrast_picture(vertices, colors) * torch.inf).sum().backward()
    assert colors.grad.isnan().any()


def test_interpolation_takes_a_mesh_or_weights_and_not_both(renderer):
    camera = {"height": 8, "width": 8, "projection": "clip_space"}
    mesh = {"vertices": CLIP, "faces": FACES, "camera": camera}
    face_id = Node("rasterize", mesh=mesh).output("face_id")
    values = {"values": MESH.attributes}
    image = Node("interpolate", attribute=values, face_id=face_id, mesh=mesh).output("image")
    assert renderer.evaluate(image)[image].any()
    both = Node("interpolate", **image.node.settings, barycentrics=np.zeros((1, 8, 8, 3)))
    with pytest.raises(br.InvalidArgumentError, match="mesh: takes the place of"):
        renderer.evaluate(both.output("image"))


def test_range_mode_and_depth_peeling():
    ranges = torch.tensor([[0, len(FACES)], [100, 150]], dtype=torch.int32)
    with dr.DepthPeeler(CONTEXT, CLIP[0], FACES, [20, 24], ranges) as peeler:
        front, back = (peeler.rasterize_next_layer()[0] for _ in range(2))
    assert torch.equal(front[:1], dr.rasterize(CONTEXT, CLIP, FACES, [20, 24])[0])
    assert torch.equal(front[0, ..., 3] > 0, back[0, ..., 3] > 0)
    assert (back[0, ..., 2] >= front[0, ..., 2]).all()
    assert not torch.equal(back[0], front[0])
    part = dr.rasterize(CONTEXT, CLIP, FACES[100:250], [20, 24])[0]
    colors = tensor(MESH.attributes)
    image = dr.interpolate(colors, front, FACES)[0]
    assert torch.equal(image[1:], dr.interpolate(colors, part, FACES[100:250])[0])
    assert dr.antialias(image, front, CLIP[0], FACES).shape == image.shape


def test_the_position_gradient_can_be_boosted():
    def gradient(boost):
        clip = CLIP.clone().requires_grad_()
        rast = dr.rasterize(CONTEXT, CLIP, FACES, [20, 24])[0]
        topology = dr.antialias_construct_topology_hash(FACES)
        dr.antialias(
            rast[..., 3:].clamp(max=1), rast, clip, FACES, topology, boost
        ).sum().backward()
        return clip.grad

    assert gradient(1).any()
    assert torch.equal(gradient(4), 4 * gradient(1))


@pytest.mark.parametrize("boundary", ["wrap", "clamp", "zero", "cube"])
def test_mip_levels_follow_the_bias_the_filter_and_the_limit(boundary):
    sides = (6,) if boundary == "cube" else ()
    texels, uv = tensor(noise(1, 1, *sides, 8, 8, 2)), tensor(noise(2, 1, 5, 5, 2 + len(sides)))
    halved = texels.unflatten(-3, (4, 2)).unflatten(-2, (4, 2)).mean((-2, -4))
    sharp, soft = (dr.texture(x, uv, boundary_mode=boundary) for x in (texels, halved))

    def sample(level, **options):
        return dr.texture(
            texels,
            uv,
            mip_level_bias=torch.full_like(uv[..., 0], level),
            boundary_mode=boundary,
            **options,
        )

    torch.testing.assert_close(sample(0.25), 0.75 * sharp + 0.25 * soft)
    torch.testing.assert_close(sample(1.9, filter_mode="linear-mipmap-nearest"), soft)
    torch.testing.assert_close(
        sample(3, mip=dr.texture_construct_mip(texels, 1, bool(sides))), soft
    )
    torch.testing.assert_close(sample(3, max_mip_level=0), sharp)


def test_what_is_not_supported_raises():
    texels, uv = torch.ones(1, 2, 2, 1), torch.ones(1, 1, 1, 2)
    corners = torch.ones(1, 1, 3, 2)
    with pytest.raises(ValueError, match="needs uv_da"):
        dr.texture(texels, uv, filter_mode="linear-mipmap-linear")
    with pytest.raises(ValueError, match="ranges"):
        dr.rasterize(CONTEXT, CLIP[0], FACES, [8, 8])
    for option in ({"backend": "nvdiffrast"}, {"eps": 1e-3}):
        with pytest.raises(NotImplementedError, match=min(option)):
            kaolin.rasterize(8, 8, corners[..., 0], corners, corners, **option)


def test_the_gather_and_its_gradient_equal_indexing():
    values, upstream = (
        tensor(noise(1, 2, len(MESH.vertices), 5), True),
        tensor(noise(2, 2, len(FACES), 3, 5)),
    )
    ours, theirs = kaolin.index_vertices_by_faces(values, FACES), values[:, FACES]
    assert torch.equal(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(x, values, upstream) for x in (ours, theirs)))
