"""The compatibility module for nvdiffrast, on what real programs give it."""

import copy
import io

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import bitraster as br
import bitraster.compat
import bitraster.compat.nvdiffrast as dr
from bitraster._graph.values import Node
from tests.e2e.helpers import noise

CONTEXT = dr.RasterizeCudaContext()
MESH = br.shapes.blob(2)
SIZE = 20, 24
NOT_FINITE = pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])


@pytest.fixture
def put(torch_device):
    def to_tensor(array, requires_grad=False):
        array = np.ascontiguousarray(array)
        dtype = torch.int32 if array.dtype.kind == "i" else torch.float32
        return torch.tensor(array, dtype=dtype, device=torch_device, requires_grad=requires_grad)

    return to_tensor


@pytest.fixture
def scene(put):
    x, y, z = MESH.vertices.T
    return put(np.stack([2 * x, 2 * y, -z, 2 - z], -1)[None], True), put(MESH.faces)


@pytest.fixture
def strict():
    bitraster.compat.set_strict(True)
    yield
    bitraster.compat.set_strict(False)


def draw(pos, tri, values, size=SIZE):
    rast, _ = dr.rasterize(CONTEXT, pos, tri, size)
    return dr.antialias(dr.interpolate(values, rast, tri)[0], rast, pos, tri)


def with_gradients(image, *inputs):
    upstream = torch.tensor(noise(5, *image.shape), device=image.device)
    return image, *torch.autograd.grad(image, inputs, upstream)


def assert_equal(ours, expected):
    assert_close(ours, expected, atol=0, rtol=0, equal_nan=True)


def thin_faces(count):
    """Strands in every direction, most of them longer than a small face may be."""
    roots, along, across = noise(1, 3, count, 3)
    corners = np.stack([roots, roots + 0.004 * across, roots + along * [1.5, 0.6, 0.3]], 1)
    corners = np.concatenate([0.8 * corners, np.ones((count, 3, 1))], -1)
    return corners.reshape(1, -1, 4), np.arange(3 * count).reshape(-1, 3)


@pytest.mark.parametrize("channels", [1, 2, 3, 4, 5, 32, 35])
@pytest.mark.parametrize("kind", ["blob", "strands"])
def test_the_stages_give_the_bits_of_the_general_operators(renderer, scene, put, kind, channels):
    pos, tri = scene if kind == "blob" else map(put, thin_faces(60))
    pos = torch.cat([pos, pos.flip(1)]).detach().requires_grad_()
    values = put(noise(2, pos.shape[1], channels), True)
    rast, _ = dr.rasterize(CONTEXT, pos, tri, (45, 150))
    image = dr.antialias(dr.interpolate(values, rast.detach(), tri)[0], rast, pos, tri)

    camera = {"height": 45, "width": 150, "projection": "clip_space", "y_down": True}
    mesh = {"vertices": pos, "faces": tri, "camera": camera}
    face_id = rast[..., 3].int() - 1
    weights = torch.nn.functional.pad(rast.detach()[..., :2], (0, 1))
    flat = Node(
        "interpolate",
        attribute={"values": values},
        faces=tri,
        face_id=face_id,
        barycentrics=weights,
    ).output("image")
    node = Node(
        "antialias", mesh=mesh, face_id=face_id, images=[{"image": flat}], own_face_only=True
    )
    (expected,) = bitraster.torch.evaluate(renderer, node.output("images", 0, "output"))
    assert_equal(with_gradients(image, pos, values), with_gradients(expected, pos, values))


@pytest.mark.parametrize("bits", [2, 4, 8])
def test_thin_faces_cover_what_exact_edge_functions_say(renderer, bits):
    height, width = 200, 700
    pos, faces = thin_faces(150)
    camera = br.Camera(height=height, width=width, projection="clip_space", y_down=True)
    mesh = br.Mesh(np.float32(pos[0] * [1, 1, 0, 1]), faces)
    face_id = br.ops.rasterize(mesh, camera, subpixel_bits=bits).face_id
    snapped = np.rint(mesh.vertices[:, :2] * np.float32([width, height]) * 2 ** (bits - 1))
    y, x = np.mgrid[:height, :width]
    x, y = (2 * x + 1 - width) << (bits - 1), (2 * y + 1 - height) << (bits - 1)
    expected = np.full((height, width), -1)
    for face, corners in reversed(list(enumerate(snapped.astype(np.int64).reshape(-1, 3, 2)))):
        (ux, uy), (vx, vy) = corners[1:] - corners[0]
        sign = np.sign(ux * vy - uy * vx)
        inside = np.full(x.shape, sign != 0)
        for (x0, y0), (x1, y1) in zip(corners, np.roll(corners, -1, 0), strict=True):
            a, b = sign * (y0 - y1), sign * (x1 - x0)
            inside &= a * (x - x0) + b * (y - y0) >= (0 if a > 0 or (a == 0 and b > 0) else 1)
        expected[inside] = face
    assert (expected >= 0).sum() > 2000
    assert (renderer.evaluate(face_id)[face_id][0] == expected).all()


def test_the_last_of_equal_faces_is_seen_and_peeling_passes_them_all(put):
    square = np.float32([[-1, -1], [1, -1], [0, 1]])
    pos = put([[[*xy, z, 1] for z in (0.0, 0.5, 0.0, 0.5, 0.0) for xy in square]])
    with dr.DepthPeeler(CONTEXT, pos, put(np.arange(15).reshape(5, 3)), (8, 8)) as peeler:
        layers = [peeler.rasterize_next_layer()[0] for _ in range(3)]
    assert [rast[..., 3].unique().tolist() for rast in layers] == [[0, 5], [0, 4], [0]]


def test_rast_is_a_plain_tensor(scene, put):
    pos, tri = scene
    for tensor in dr.rasterize(CONTEXT, pos.detach(), tri, SIZE):
        assert not vars(tensor)
        file = io.BytesIO()
        torch.save(tensor, file)
        file.seek(0)
        assert_equal((copy.deepcopy(tensor), torch.load(file)), (tensor, tensor))

    rast, _ = dr.rasterize(CONTEXT, pos, tri, SIZE)
    corners = put(np.eye(3)[:, :2])
    one_triangle = put(np.tile([0, 1, 2], (len(tri), 1)))
    weights, _ = dr.interpolate(corners, rast, one_triangle)
    d_rast, d_pos = torch.autograd.grad(weights.sum(), [rast, pos], retain_graph=True)
    assert_equal(d_rast, (rast[..., 3:] > 0) * put([1.0, 1, 0, 0]))
    assert_equal(d_pos, torch.autograd.grad(rast[..., :2].sum(), pos)[0])

    pos.data[..., 0] += 0.3  # Neither write bumps a version.
    rast.data[:, :10] = 0
    assert_equal(dr.interpolate(corners, rast, one_triangle)[0], rast[..., :2])


def test_the_weights_have_the_gradient_of_a_float64_formula(scene):
    pos, tri = scene
    rast, _ = dr.rasterize(CONTEXT, pos, tri, SIZE)
    y, x = (((2 * torch.arange(n, device=pos.device) + 1) / n - 1).double() for n in SIZE)
    centres = torch.stack(torch.meshgrid(x, y, indexing="xy"), -1)[..., None, :]
    corners = pos[0].double()[tri.long()][rast[0, ..., 3].long() - 1]
    q = corners[..., :2] - centres * corners[..., 3:]
    after, last = q.roll(-1, -2), q.roll(-2, -2)
    areas = after[..., 0] * last[..., 1] - after[..., 1] * last[..., 0]
    weights = (areas / areas.sum(-1, keepdim=True))[None, ..., :2] * (rast[..., 3:] > 0)
    ours, expected = (with_gradients(x, pos)[1] for x in (rast[..., :2], weights.float()))
    assert (ours - expected).norm() < 1e-4 * expected.norm()


def test_a_pixel_whose_face_does_not_exist_shows_none(put):
    ids = [1, 2, -1, 0.5, np.nan, np.inf, 1e30, 2**24 + 2]
    rast = put([[[[0.25, 0.5, 0, x] for x in ids]]], True)
    pos, tri, values = put(noise(1, 1, 3, 4), True), put([[0, 1, 2]]), put(np.ones((3, 1)), True)
    image, _ = dr.interpolate(values, rast, tri)
    assert image.flatten().tolist() == [1] + [0] * 7
    gradients = with_gradients(dr.antialias(image, rast, pos, tri), pos, values, rast)
    assert all(x.isfinite().all() for x in gradients)


@pytest.mark.parametrize("bad", [-1, len(MESH.vertices), 2**31 - 1, -(2**31)])
def test_a_face_with_a_bad_index_is_skipped(scene, put, bad):
    pos, tri = scene
    values = put(MESH.attributes, True)
    broken, kept = tri.clone(), torch.arange(len(tri), device=tri.device) % 3 != 0
    broken[0::3, 1] = bad
    assert_equal(
        with_gradients(draw(pos, broken, values), pos, values),
        with_gradients(draw(pos, tri[kept], values), pos, values),
    )

    rast, rast_db = dr.rasterize(CONTEXT, pos, tri, SIZE)
    is_kept = (rast[..., 3:] - 1) % 3 != 0
    for ours, whole in zip(
        *(dr.interpolate(values, rast, faces, rast_db, "all") for faces in (broken, tri)),
        strict=True,
    ):
        assert_equal(ours, whole * is_kept)
    image = dr.antialias(dr.interpolate(values, rast, broken)[0], rast, pos, broken)
    tri.data[:] = broken.data[:] = bad  # Even between the two passes.
    assert not any(x.any() for x in with_gradients(image, pos, values)[1:])


@NOT_FINITE
def test_values_that_nothing_reads_may_be_anything(scene, put, bad):
    pos, tri = scene
    values = put(MESH.attributes, True)
    padded = [torch.cat([x, torch.full_like(x[..., :1, :], bad)], -2) for x in (pos, values)]
    assert_equal(
        with_gradients(draw(padded[0], tri, padded[1]), pos, values),
        with_gradients(draw(pos, tri, values), pos, values),
    )


@NOT_FINITE
@pytest.mark.parametrize("coordinate", range(4))
def test_a_bad_position_harms_only_its_own_faces(scene, put, bad, coordinate):
    pos, tri = scene
    values = put(MESH.attributes, True)
    whole = draw(pos, tri, values)
    pos.data[0, int(pos[0, :, 2].argmin()), coordinate] = bad
    image, _, d_values = with_gradients(draw(pos, tri, values), pos, values)
    assert image.isfinite().all()
    assert d_values.isfinite().all()
    assert (image == whole).float().mean() > 0.9 or (coordinate, bad) == (3, np.inf)


@NOT_FINITE
def test_a_bad_value_reaches_just_the_pixels_that_show_it(scene, put, bad):
    pos, tri = scene
    vertex = int(pos[0, :, 2].argmin())
    rast, _ = dr.rasterize(CONTEXT, pos, tri, (40, 40))
    values = put(MESH.attributes)
    values[vertex, 1] = bad
    image, _ = dr.interpolate(values, rast, tri)
    shows = (tri == vertex).any(1)[rast[..., 3].long() - 1] & (rast[..., 3] > 0)
    assert shows.any()
    assert_equal(~image.isfinite(), shows[..., None] & put([0.0, 1, 0]).bool())
    assert_equal(image[shows][:, 1].nanmedian(), put([bad])[0])


@NOT_FINITE
def test_textures_pass_on_only_the_bad_values_that_count(put, bad):
    texels = put([[[[1.0], [bad]], [[bad], [bad]]]])
    assert dr.texture(texels, put([[[[0.25, 0.25]]]]), filter_mode="nearest").item() == 1
    assert dr.texture(texels.flip(1), put([[[[-1.0, 0.5]]]]), boundary_mode="zero").item() == 0
    assert not dr.texture(texels, put([[[[0.5, 0.5]]]])).isfinite().item()

    uv, ones = put([[[[bad, 0.5], [0.5, 0.5]]]], True), put(np.ones((1, 4, 4, 1)), True)
    for boundary, is_nan in (("wrap", True), ("zero", True), ("clamp", False)):
        image = dr.texture(ones, uv, boundary_mode=boundary)
        assert image.isnan().flatten().tolist() == [is_nan, False]
        # The loss leaves that sample out, as a mask would.
        assert all(x.isfinite().all() for x in torch.autograd.grad(image[:, :, 1], [ones, uv]))

    cube, directions = (
        put(np.ones((1, 6, 2, 2, 1)), True),
        put([[[[bad, bad, 1], [0, 0, 0]]]], True),
    )
    image = dr.texture(cube, directions, boundary_mode="cube")
    assert not any(x.any() for x in with_gradients(image, cube, directions))


def test_strict_checks_name_the_element_and_change_no_bit(scene, put, strict):
    pos, tri = scene
    values = put(MESH.attributes, True)
    checked = with_gradients(draw(pos, tri, values), pos, values)
    broken = values.detach().clone()
    broken[7, 1] = np.nan
    with pytest.raises(br.InvalidArgumentError, match=r'"attr": element \[7, 1\] is NaN'):
        draw(pos, tri, broken)
    with pytest.raises(br.InvalidArgumentError, match=r"element \[0, 2\] is -1"):
        draw(pos, put([[0, 1, -1]]), values)
    with pytest.raises(ValueError, match="beyond the 5 of tri"):
        dr.interpolate(values, dr.rasterize(CONTEXT, pos, tri, SIZE)[0], tri[:5])
    with pytest.warns(br.BlankImageWarning, match="faces_before_near"):
        draw(-pos, tri, values)
    bitraster.compat.set_strict(False)
    assert_equal(with_gradients(draw(pos, tri, values), pos, values), checked)


def halved(texels):
    return texels.unflatten(-3, (-1, 2)).unflatten(-2, (-1, 2)).mean((-2, -4))


@pytest.mark.parametrize("boundary", ["wrap", "cube"])
@pytest.mark.parametrize("batch", [1, 2])
def test_each_of_your_own_mip_levels_is_blended_and_differentiated(put, boundary, batch):
    sides = (6,) if boundary == "cube" else ()
    levels = [put(noise(n, batch, *sides, n, n, 3), True) for n in (8, 4, 2)]
    uv = put(noise(1, 2, 5, 6, 2 + len(sides)), True)
    bias = put(1.6 * noise(2, 2, 5, 6) + 1, True)
    ours = dr.texture(levels[0], uv, mip_level_bias=bias, mip=levels[1:], boundary_mode=boundary)
    shares = [(1 - (bias.clamp(0, 2) - i).abs()).clamp(min=0)[..., None] for i in range(3)]
    expected = sum(
        share * dr.texture(level, uv, boundary_mode=boundary)
        for share, level in zip(shares, levels, strict=True)
    )
    assert_close(
        *(with_gradients(x, uv, bias, *levels) for x in (ours, expected)), atol=2e-5, rtol=1e-4
    )


def test_your_own_levels_follow_the_derivatives_and_are_checked(put):
    texels, uv, uv_da = (
        put(noise(1, 1, 8, 4, 2)),
        put(noise(2, 1, 5, 5, 2)),
        put(noise(3, 1, 5, 5, 4)),
    )
    levels = [halved(texels), halved(halved(texels))]
    levels.append(levels[-1].mean(1, keepdim=True))
    for mode in ("linear-mipmap-linear", "linear-mipmap-nearest"):
        own, built = (
            dr.texture(texels, uv, uv_da, mip=x, filter_mode=mode) for x in (levels, None)
        )
        assert_close(own, built)
    with pytest.raises(ValueError, match=r"levels\[0\].*expected float32 \[1, 4, 2, 2\]"):
        dr.texture(texels, uv, uv_da, mip=levels[1:])
    with pytest.raises(ValueError, match="after a level of one texel"):
        dr.texture(texels, uv, uv_da, mip=[*levels, levels[-1]])
    with pytest.raises(ValueError, match="leave level 0 out"):
        dr.texture(texels, uv, uv_da, mip=[texels, *levels])
    with pytest.raises(TypeError, match="give a list"):
        dr.texture(texels, uv, uv_da, mip=levels[0])
    learned = torch.nn.ParameterList([2 * level for level in levels])
    assert_equal(*(dr.texture(texels, uv, uv_da, mip=x) for x in (learned, list(learned))))


@pytest.mark.parametrize("shape", [(1, -1, 1), (1, 1, -1), (3, -1, 1), (3, 1, -1), (1, 3, -1)])
@pytest.mark.parametrize("channels", [3, 6])
def test_a_long_list_of_samples_equals_an_image_of_them(put, shape, channels):
    texels, uv = put(noise(1, 1, 8, 8, channels), True), put(noise(2, 1, 231, 219, 2), True)
    bias = put(noise(3, 1, 231, 219) + 1, True)
    listed = dr.texture(texels, uv.view(*shape, 2), mip_level_bias=bias.view(shape))
    image = dr.texture(texels, uv, mip_level_bias=bias)
    assert_equal(*(with_gradients(x, texels, uv, bias) for x in (listed.view_as(image), image)))


def test_a_long_list_of_pixels_can_be_interpolated(scene, put):
    pos, tri = scene
    values = put(MESH.attributes, True)
    rast, _ = dr.rasterize(CONTEXT, pos, tri, (150, 131))
    image, _ = dr.interpolate(values, rast, tri)
    listed, _ = dr.interpolate(values, rast.view(1, -1, 1, 4), tri)
    ours, expected = (with_gradients(x, rast, values) for x in (listed.view_as(image), image))
    assert_equal(ours[:2], expected[:2])
    assert_close(ours[2], expected[2], atol=1e-4, rtol=1e-4)


def test_ranges_share_one_call_and_may_reach_past_the_faces(scene, put):
    pos, tri = scene
    shared, values = pos[0].detach().requires_grad_(), put(MESH.attributes, True)
    ranges = torch.tensor([[100, 150], [250, 10**6], [-5, 40], [7, 0]], dtype=torch.int32)
    rast, _ = dr.rasterize(CONTEXT, shared, tri, SIZE, ranges)
    parts = [
        dr.rasterize(CONTEXT, pos, tri[max(a, 0) : a + n], SIZE)[0] for a, n in ranges.tolist()
    ]
    assert_equal(rast[..., :3], torch.cat(parts)[..., :3])
    assert_close(with_gradients(rast, shared)[1], with_gradients(torch.cat(parts), pos)[1][0])
    image, _ = dr.interpolate(values, rast.detach(), tri)
    blended = [dr.antialias(image, rast, x, tri) for x in (shared, pos.expand(4, -1, -1))]
    assert_close(with_gradients(blended[0], shared)[1], with_gradients(blended[1], pos)[1][0])
    assert_equal(
        dr.rasterize(CONTEXT, pos, tri, SIZE, ranges), dr.rasterize(CONTEXT, pos, tri, SIZE)
    )


def test_arguments_that_nvdiffrast_forgives(scene, put):
    pos, tri = scene
    values = put(MESH.attributes)
    rast, rast_db = dr.rasterize(dr.RasterizeGLContext(output_db=False), pos, tri, np.int64(SIZE))
    assert rast_db.shape == rast.shape
    every = dr.interpolate(values, rast, tri, rast_db, "all")[1]
    chosen = dr.interpolate(values, rast, tri, rast_db, np.int32([-1, 3]))[1]
    assert_equal(chosen, torch.cat([every[..., 4:], torch.zeros_like(every[..., :2])], -1))
    other_hash = dr.antialias_construct_topology_hash(torch.cat([tri, tri]))
    assert_equal(*(dr.antialias(every, rast, pos, tri, x) for x in (other_hash, None)))


def test_a_mesh_may_gain_and_lose_vertices_and_faces(renderer, put):
    def step(count, views):
        pos, tri = thin_faces(count)
        pos = put(np.concatenate([pos, pos[:, ::-1]])[:views], True)
        values = put(noise(2, views, 3 * count, 5), True)
        return with_gradients(draw(pos, put(tri), values), pos, values)

    sizes = [(0, 2), (30, 2), (7, 2), (90, 2), (30, 1), (31, 1)]
    in_process = [step(*size) for size in sizes]
    bitraster.compat.use(renderer)
    try:
        assert_equal(in_process, [step(*size) for size in sizes])
    finally:
        bitraster.compat.use(None)


def test_no_faces_give_a_blank_image_and_zero_gradients(scene, put):
    pos, tri = scene
    values = put(MESH.attributes, True)
    assert not any(x.any() for x in with_gradients(draw(pos, tri[:0], values), pos, values))


def test_ids_beyond_what_a_float_counts_take_the_next_floats(put):
    count = 2**24 + 3
    tri = torch.zeros(count, 3, dtype=torch.int32, device=put([0]).device)
    tri[-1] = put([0, 1, 2])
    pos = put([[[-1.0, -1, 0, 1], [3, -1, 0, 1], [-1, 3, 0, 1]]])
    rast, _ = dr.rasterize(CONTEXT, pos, tri, (1, 1))
    assert rast[..., 3].item() == 2**24 + 6
    assert dr.interpolate(put([[0.0], [4], [4]]), rast, tri)[0].item() == 2
