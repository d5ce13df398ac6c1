"""The Kaolin module's functions, against float64 references written with plain PyTorch."""

import copy
import math
import pickle

import pytest
import torch
from torch.nn.functional import grid_sample, normalize
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import bitraster as br
import bitraster.compat.kaolin as kal
from bitraster.compat.kaolin.ops.mesh import _inside

CUBE = br.shapes.cube()
VERTICES, FACES = torch.tensor(CUBE.vertices), torch.tensor(CUBE.faces).long()
MODES = ["nearest", "bilinear", "bicubic"]


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def two_cubes():
    return VERTICES + 0.3 * torch.rand(2, 8, 3)


def assert_matches(device, function, reference, *inputs, tolerance=2e-5):
    """Compares results and gradients, with `reference` in float64 on the CPU."""
    found = []
    for call, to in ((function, device), (reference, torch.float64)):
        leaves = [x.detach().to(to).requires_grad_() for x in inputs]
        result = call(*leaves).cpu().double()
        weights = torch.rand(result.shape, generator=torch.Generator().manual_seed(1))
        gradients = torch.autograd.grad((result * weights).sum(), leaves, materialize_grads=True)
        found.append([result, *(x.cpu().double() for x in gradients)])
    for ours, expected in zip(*found, strict=True):
        assert_close(ours, expected, rtol=0, atol=tolerance * max(1, expected.abs().max().item()))


def sample_with_pytorch(uv, texture, mode):
    grid = (2 * uv.clamp(0, 1) - 1).view(len(uv), 1, -1, 2) * uv.new_tensor([1, -1])
    texture = texture.expand(len(uv), -1, -1, -1)
    image = grid_sample(texture, grid, mode, "border", align_corners=False)
    return image.permute(0, 2, 3, 1).reshape(*uv.shape[:-1], -1)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("shape", "textures"), [((2, 9, 11, 2), 2), ((3, 50, 2), 1)])
def test_texture_mapping(torch_device, mode, shape, textures):
    assert_matches(
        torch_device,
        lambda uv, texture: kal.render.mesh.texture_mapping(uv, texture, mode),
        lambda uv, texture: sample_with_pytorch(uv, texture, mode),
        1.2 * torch.rand(shape) - 0.1,
        torch.rand(textures, 5, 4, 7),
    )


def test_nearest_texels_are_grid_samples_on_their_borders(torch_device):
    steps, texture = torch.arange(17) / 16, torch.rand(1, 1, 4, 8)
    uv = torch.cartesian_prod(steps, steps)[None]
    found = kal.render.mesh.texture_mapping(uv.to(torch_device), texture.to(torch_device))
    assert torch.equal(found.cpu(), sample_with_pytorch(uv, texture, "nearest"))


def test_texture_mapping_of_no_points(torch_device):
    texture = torch.rand(1, 3, 2, 2, device=torch_device, requires_grad=True)
    found = kal.render.mesh.texture_mapping(torch.zeros(1, 0, 2, device=torch_device), texture)
    found.sum().backward()
    assert found.shape == (1, 0, 3)
    assert not texture.grad.any()


def look_at(eye, at, points):
    """Points in the space of cameras whose up direction is y."""
    back = normalize(eye - at)
    right = normalize(torch.stack([back[:, 2], 0 * back[:, 0], -back[:, 0]], 1))
    axes = torch.stack([right, torch.linalg.cross(back, right), back], 1)
    return torch.einsum("bij,bnj->bni", axes, points - eye[:, None])


@pytest.mark.parametrize("as_one_matrix", [True, False])
def test_prepare_vertices(torch_device, as_one_matrix):
    def ours(vertices, eye, at):
        cameras, up = kal.render.camera, eye.new_tensor([[0, 1, 0]])
        if as_one_matrix:
            pose = None, None, cameras.generate_transformation_matrix(eye, at, up)
        else:
            pose = cameras.generate_rotate_translate_matrices(eye, at, up)
        lens = cameras.generate_perspective_projection(0.8, 1.5).to(eye.device)
        results = kal.render.mesh.prepare_vertices(vertices, FACES.to(eye.device), lens, *pose)
        assert [x.shape for x in results] == [(2, 12, 3, 3), (2, 12, 3, 2), (2, 12, 3)]
        return torch.cat([x.flatten() for x in results])

    def reference(vertices, eye, at):
        corners = look_at(eye, at, vertices)[:, FACES]
        image = corners[..., :2] / -corners[..., 2:] / math.tan(0.4) / torch.tensor([1.5, 1])
        a, b, c = corners.unbind(2)
        normals = normalize(torch.linalg.cross(b - a, c - b), dim=2)
        return torch.cat([x.flatten() for x in (corners, image, normals)])

    assert_matches(
        torch_device, ours, reference, two_cubes(), 3 + torch.rand(2, 3), torch.rand(1, 3)
    )


def test_camera(torch_device):
    def ours(points, eye):
        camera = kal.render.camera.Camera.from_args(
            eye=eye, at=[0, 0, 0], up=[0, 1, 0], fov=0.8, width=30, height=20, device=eye.device
        )
        assert (len(camera), camera.width) == (2, 30)
        assert_close(camera.cam_pos()[..., 0], eye)
        return camera.transform(points)

    def reference(points, eye):
        x, y, z = look_at(eye, 0 * eye, points).unbind(2)
        depth = 2 * (1 / -z - 1 / 0.01) / (1 / 100 - 1 / 0.01) - 1
        return torch.stack([x / -z / math.tan(0.4) / 1.5, y / -z / math.tan(0.4), depth], 2)

    assert_matches(torch_device, ours, reference, VERTICES, 3 + torch.rand(2, 3))


def test_camera_from_a_matrix_and_focal_lengths():
    camera = kal.render.camera.Camera.from_args(
        view_matrix=torch.eye(4), focal_x=10, focal_y=20, x0=1, y0=2, width=8, height=16, near=1
    )
    point, expected = torch.tensor([[0.1, 0.2, -1]]), torch.tensor([[0.5, 0.75, -1]])
    assert_close(copy.deepcopy(camera).transform(point), expected)
    clip = kal.render.camera.up_to_homogeneous(point) @ camera.view_projection_matrix()[0].T
    assert_close(kal.render.camera.down_from_homogeneous(clip), expected)


def test_spherical_harmonic_lighting(torch_device):
    def reference(normals, lights):
        x, y, z = normals.unbind(3)
        bands = [1 + 0 * x, x, z, y, x * y, y * z, 3 * z * z - 1, x * z, x * x - y * y]
        factors = [0.282095, *[0.488603] * 3, *[1.092548] * 2, 0.315392, 0.772548, 0.386274]
        return torch.einsum("kbhw,bk->bhw", torch.stack(bands), lights * torch.tensor(factors))

    inputs = torch.randn(2, 3, 4, 3), torch.randn(2, 9)
    assert_matches(torch_device, kal.render.mesh.spherical_harmonic_lighting, reference, *inputs)


def test_listed_features_can_be_changed_in_place(torch_device):
    corners = torch.tensor([[[[-0.8, -0.8], [0.8, -0.8], [0, 0.8]]]], device=torch_device)
    colors = torch.ones(1, 1, 3, 3, device=torch_device, requires_grad=True)
    ones = torch.ones_like(corners[..., :1])
    (image, mask), face = kal.rasterize(8, 8, -ones[..., 0], corners, [colors, ones])
    image *= 2
    image.sum().backward()
    assert_close(colors.grad.sum(), 6.0 * (face >= 0).sum())
    assert_close(mask[..., 0], (face >= 0).float())


def test_means_at_vertices(torch_device):
    faces = torch.randint(1, 9, (70, 4))  # No face uses the first vertex or the last.
    shares = torch.nn.functional.one_hot(faces, 10).double()
    shares /= shares.sum((0, 1)).clamp(min=1)
    assert_matches(
        torch_device,
        lambda x: kal.ops.mesh.average_face_vertex_features(faces.to(x.device), x, 10),
        lambda x: torch.einsum("fkv,bfkc->bvc", shares, x),
        torch.rand(2, 70, 4, 3),
    )
    assert kal.ops.mesh.compute_vertex_normals(faces, torch.rand(1, 70, 4, 3)).shape == (1, 9, 3)


def test_uniform_laplacian(torch_device):
    faces = torch.tensor([[0, 1, 2], [2, 1, 3]], device=torch_device)
    expected = [[-6, 3, 3, 0, 0], [2, -6, 2, 2, 0], [2, 2, -6, 2, 0], [0, 3, 3, -6, 0]]
    expected = torch.tensor([*expected, [0, 0, 0, 0, -6]]) / 6
    assert_close(kal.ops.mesh.uniform_laplacian(5, faces).cpu(), expected)


def test_face_areas(torch_device):
    def heron(vertices):
        sides = (vertices[:, FACES] - vertices[:, FACES.roll(1, 1)]).norm(dim=3)
        half = sides.sum(2) / 2
        return (half * (half[..., None] - sides).prod(2)).sqrt()

    faces = FACES.to(torch_device)
    assert_matches(torch_device, lambda x: kal.ops.mesh.face_areas(x, faces), heron, two_cubes())


def test_sample_points(torch_device):
    """The faces' areas are 1, 0 and 3 in the first mesh, and 3, 0 and 1 in the second."""
    vertices = torch.tensor([[[0.0, 0, 0], [0, 2, 0], [x, 0, 0], [x - 4, 0, 0]] for x in (1, 3)])
    vertices = vertices.to(torch_device).requires_grad_()
    faces = torch.tensor([[0, 1, 2], [0, 0, 1], [0, 1, 3]], device=torch_device)
    corner_ids = torch.eye(4, device=torch_device)[faces].expand(2, -1, -1, -1)
    points, chosen, weights = kal.ops.mesh.sample_points(vertices, faces, 8000, None, corner_ids)
    shares = torch.nn.functional.one_hot(chosen, 3).float().mean(1).cpu()
    assert_close(shares, torch.tensor([[0.25, 0, 0.75], [0.75, 0, 0.25]]), atol=0.02, rtol=0)
    assert not (chosen == 1).any()
    assert_close(points, weights @ vertices)
    assert_close(weights[..., :2].mean(1).cpu(), torch.full((2, 2), 1 / 3), atol=0.02, rtol=0)
    points.sum().backward()
    assert_close(vertices.grad[..., 0], weights.sum(1), atol=0, rtol=1e-4)
    areas = vertices.new_tensor([[0, 1, 0]] * 2)
    assert (kal.ops.mesh.sample_points(vertices, faces, 50, areas)[1] == 1).all()


@pytest.mark.parametrize("is_compiling", [False, True])
def test_check_sign(torch_device, is_compiling, monkeypatch):
    """Many of the grid's rays pass exactly through edges and vertices, or along faces."""
    monkeypatch.setattr(_inside, "_is_compiling", lambda: is_compiling)
    monkeypatch.setattr(_inside, "_PAIRS_AT_ONCE", 5000)
    steps = torch.arange(-6, 7) / 4
    points = torch.cat([torch.cartesian_prod(steps, steps, steps), torch.randn(500, 3)])
    tips = torch.cat([torch.eye(3), -torch.eye(3)])
    octahedron = torch.cartesian_prod(*torch.tensor([[0, 3], [1, 4], [2, 5]]))  # Wound both ways.
    for vertices, faces, order in (VERTICES, FACES, math.inf), (tips, octahedron, 1):
        inputs = torch.stack([vertices, vertices / 2]), faces, points.expand(2, -1, -1)
        inside = kal.ops.mesh.check_sign(*(x.to(torch_device) for x in inputs)).cpu()
        radius = points.norm(order, 1) * torch.tensor([[1], [2]])
        assert torch.equal(inside[radius != 1], radius[radius != 1] < 1)


def test_point_to_mesh_distance(torch_device):
    def reference(points, corners):
        p, a = points[:, :, None, None], corners[:, None]
        edge = a.roll(-1, 3) - a
        along = (((p - a) * edge).sum(4) / edge.square().sum(4)).clamp(0, 1)
        to_edges = (a + along[..., None] * edge - p).square().sum(4).min(3).values
        normal = normalize(torch.linalg.cross(edge[..., :1, :], edge[..., 1:2, :]), dim=4)
        is_over = ((torch.linalg.cross(edge, p - a) * normal).sum(4) > 0).all(3)
        to_plane = ((p - a) * normal).sum(4)[..., 0].square()
        return torch.where(is_over, to_plane, to_edges).min(2).values

    measure = kal.metrics.trianglemesh.point_to_mesh_distance
    inputs = torch.randn(2, 60, 3), torch.randn(2, 5, 3, 3)
    assert_matches(torch_device, lambda *x: measure(*x)[0], reference, *inputs)

    face = torch.tensor([[0.0, 0, 0], [4, 0, 0], [0, 4, 0]], device=torch_device)
    places = [[1, 1], [-1, -1], [6, -1], [-1, 6], [2, -1], [3, 3], [-1, 2]]
    points = face.new_tensor([[[x, y, 1] for x, y in places]] * 2)
    pair = torch.stack([face, face + 50])
    _, ids, codes = measure(points, torch.stack([pair.flip(0), pair]))
    assert (ids.tolist(), ids.dtype) == ([[1] * 7, [0] * 7], torch.int64)
    assert (codes.tolist(), codes.dtype) == ([list(range(7))] * 2, torch.int32)


def test_distances_between_clouds(torch_device):
    a, b, metrics = torch.randn(2, 20, 3), torch.randn(2, 15, 3), kal.metrics.pointcloud

    def reference(a, b):
        distances = torch.cdist(a, b)
        return 2 * distances.amin(2).mean(1) + 3 * distances.amin(1).mean(1)

    assert_matches(
        torch_device, lambda *x: metrics.chamfer_distance(*x, 2, 3, False), reference, a, b
    )
    found = metrics.sided_distance(a.to(torch_device), b.to(torch_device))
    assert_close([x.cpu() for x in found], list(torch.cdist(a, b).square().min(2)))


def test_small_functions():
    left, right = torch.tensor([[[1.0, 1, 0]], [[1, 0, 0]]]), torch.tensor([[[0.5, 0, 0]]] * 2)
    assert_close(kal.metrics.render.mask_iou(left, right), torch.tensor(1 - (0.25 + 0.5) / 2))
    points = torch.tensor([[[0.0, 0, 0], [4, 2, 0], [1, 1, 0]]])
    centered = points - torch.tensor([2, 1, 0])
    assert_close(kal.ops.pointcloud.center_points(points), centered)
    assert_close(kal.ops.pointcloud.center_points(points, normalize=True), centered / 4)
    angles = kal.ops.random.sample_spherical_coords((4000,), 0, math.pi)
    points = torch.stack(kal.ops.coords.spherical2cartesian(*angles, 2.0))
    assert_close(points.norm(dim=0), torch.full((4000,), 2.0))
    assert_close(points.mean(1), torch.tensor([0.0, 1, 1]), atol=0.06, rtol=0)


class OperatorLog(TorchDispatchMode):
    """The PyTorch operators that run on floats."""

    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if args and torch.is_tensor(args[0]) and args[0].is_floating_point():
            self.names.add(operator.__name__.partition(".")[0].strip("_"))
        return operator(*args, **kwargs or {})


def test_a_step_adds_no_floats_atomically_and_repeats_its_bits(torch_device):
    def step():
        torch.manual_seed(0)
        vertices = two_cubes().to(torch_device).requires_grad_()
        texture = torch.rand(2, 3, 4, 4, device=torch_device, requires_grad=True)
        faces, (eye, at, up) = (
            FACES.to(torch_device),
            vertices.new_tensor([[3, 2, 4], [0, 0, 0], [0, 1, 0]])[:, None],
        )
        pose = kal.render.camera.generate_transformation_matrix(eye, at, up)
        lens = kal.render.camera.generate_perspective_projection(0.8).to(torch_device)
        centered = kal.ops.pointcloud.center_points(vertices)
        corners, image, normals = kal.render.mesh.prepare_vertices(
            centered, faces, lens, camera_transform=pose
        )
        uv, mask, _ = kal.render.mesh.dibr_rasterization(
            32, 32, corners[..., 2], image, image.abs(), normals[..., 2]
        )
        points = kal.ops.mesh.sample_points(vertices, faces, 200)[0]
        terms = [
            *(kal.render.mesh.texture_mapping(uv, texture, mode) for mode in MODES),
            kal.metrics.render.mask_iou(mask, mask.detach().flip(1)),
            kal.metrics.trianglemesh.point_to_mesh_distance(points, corners)[0],
            kal.metrics.pointcloud.chamfer_distance(points, vertices),
            kal.rep.SurfaceMesh(vertices, faces).vertex_normals,
        ]
        return torch.autograd.grad(sum(x.square().mean() for x in terms), [vertices, texture])

    with OperatorLog() as log:
        step()  # Under a log PyTorch multiplies matrices another way, so the bits differ.
    assert "slice_backward" in log.names  # The log sees the backward pass.
    atomic = ("index_add", "index_put", "scatter_add", "scatter_reduce", "grid_sampler", "cumsum")
    assert [name for name in log.names if name.startswith(atomic)] == []
    for old, new in zip(step(), step(), strict=True):
        assert old.any()
        assert torch.equal(old, new)


def test_surface_mesh(torch_device):
    uv_faces = FACES % 4 - 1
    mesh = kal.rep.SurfaceMesh(VERTICES, FACES, uvs=torch.rand(3, 2), face_uvs_idx=uv_faces)
    assert (len(mesh), mesh.normals) == (1, None)
    mesh = pickle.loads(pickle.dumps(mesh)).to_batched().to(torch_device)
    assert (mesh.vertices.shape, mesh.faces.shape) == ((1, 8, 3), (12, 3))
    mesh.face_uvs[..., 1] = 7  # It is kept, so the change lasts.
    expected = mesh.uvs[:, uv_faces.clamp(min=0)]
    assert torch.equal(mesh.face_uvs[..., 0], expected[..., 0])
    assert (mesh.face_uvs[..., 1] == 7).all()
    mesh.face_uvs = None
    assert torch.equal(mesh.face_uvs, expected)

    mesh.vertices = mesh.vertices.clone().requires_grad_()
    assert mesh.face_normals is not mesh.face_normals  # Each step needs a graph of its own.
    assert_close((mesh.face_normals * mesh.face_vertices).sum(3).cpu(), torch.ones(1, 12, 3))
    assert torch.equal(mesh.vertex_normals.sign(), mesh.vertices)
    assert not mesh.detach().cpu().vertices.requires_grad


CAMERA = kal.render.camera.Camera.from_args(view_matrix=torch.eye(4), fov=1, width=4, height=4)


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (kal, "kaolin.physics"),
        (kal.ops, "kaolin.ops.spc"),
        (kal.render.mesh, "kaolin.render.mesh.deftet_sparse_render"),
        (kal.metrics.pointcloud, "kaolin.metrics.pointcloud.f_score"),
        (kal.rep.SurfaceMesh(VERTICES, FACES), "kaolin.rep.SurfaceMesh.vertex_tangents"),
        (CAMERA, "kaolin.render.camera.Camera.generate_rays"),
    ],
)
def test_a_missing_name_says_so(owner, name):
    assert not hasattr(owner, name.rpartition(".")[2])
    with pytest.raises(AttributeError, match=f"^{name} is not in Bitraster's"):
        getattr(owner, name.rpartition(".")[2])


def test_bad_input_names_its_cause():
    uv, texture, points = torch.rand(2, 4, 2), torch.rand(2, 3, 4, 4), torch.rand(1, 4, 3)
    mesh, from_args = kal.render.mesh, kal.render.camera.Camera.from_args
    for message, call in {
        "mode is 'cubic'": lambda: mesh.texture_mapping(uv, texture, "cubic"),
        "texture_coordinates has": lambda: mesh.texture_mapping(points, texture),
        "texture_maps has": lambda: mesh.texture_mapping(uv[:1], texture),
        "either camera_transform": lambda: mesh.prepare_vertices(points, FACES, torch.ones(3, 1)),
        "faces is empty": lambda: kal.ops.mesh.sample_points(points, FACES[:0], 3),
        "points has shape": lambda: kal.ops.mesh.check_sign(VERTICES[None], FACES, points[0]),
        "no points or faces": lambda: kal.metrics.pointcloud.sided_distance(points, points[:, :0]),
        "rhs_mask has": lambda: kal.metrics.render.mask_iou(uv, points),
        "either view_matrix": lambda: from_args(eye=[0, 0, 1], fov=1, width=4, height=4),
        "either fov": lambda: from_args(view_matrix=torch.eye(4), width=4, height=4),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()
    with pytest.raises(NotImplementedError, match="fov_distance"):
        from_args(view_matrix=torch.eye(4), fov_distance=1, width=4, height=4)
    with pytest.raises(AttributeError, match=r"setting kaolin\.render\.camera\.Camera\.width"):
        CAMERA.width = 8


@pytest.mark.parametrize("bad", [torch.nan, torch.inf, 1e30])
def test_a_face_that_cannot_be_drawn_is_left_out(torch_device, bad):
    good = torch.tensor([[[[-0.9, -0.9], [0.2, -0.9], [0.0, 0.9]]]], device=torch_device)

    def draw(corners):
        ones = torch.ones_like(corners.requires_grad_()[..., 0])
        image, mask, _ = kal.render.mesh.dibr_rasterization(
            16, 16, -ones, corners, ones[..., None], ones[..., 0], sigmainv=100, boxlen=0.3
        )
        return image, mask, torch.autograd.grad(mask.sum(), corners)[0][:, :1]

    both = torch.cat([good, -good], 1)
    both[0, 1, 2, 0] = bad
    torch.testing.assert_close(draw(both), draw(good), atol=0, rtol=0)
