"""`torch.compile` gives the bits of eager calls, in one graph wherever that is promised."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.testing import assert_close

import bitraster as br
import bitraster.compat
import bitraster.compat.nvdiffrast as dr
import bitraster.torch
from bitraster._torch import devices
from bitraster.compat import gsplat, kaolin
from bitraster.torch import evaluate, render
from tests.e2e.helpers import noise
from tests.e2e.scenes import ball, cloud, fog, views

MESH = br.shapes.blob(1)
REVERSED_FACES = MESH.faces[:, ::-1]
CAMERA = views(height=12, width=15)
ORBIT = br.Camera.orbit(MESH, views=2, height=12, width=15)


@pytest.fixture(scope="module")
def embedded():
    with br.embedded("cpu") as started:
        yield started


@pytest.fixture(autouse=True)
def fresh_state():
    torch.compiler.reset()
    yield
    bitraster.compat.use(None)
    bitraster.compat.set_strict(False)


@pytest.fixture
def leaf(torch_device):
    """Makes a tensor on the device, which requires a gradient unless it holds indices."""

    def make(array):
        tensor = torch.tensor(np.array(array), device=torch_device)
        return tensor.requires_grad_(tensor.is_floating_point())

    return make


def outputs_and_gradients(function, arguments):
    outputs = function(*arguments)
    if isinstance(outputs, br.Frame):
        outputs = [*outputs.images.values(), *outputs.usage]
    outputs = [outputs] if isinstance(outputs, torch.Tensor) else list(outputs)
    inputs = [x for x in arguments if getattr(x, "requires_grad", False)]
    smooth = [x for x in outputs if x.requires_grad]
    upstream = [x.new_tensor(noise(5, x.numel())).view(x.shape) for x in smooth]
    gradients = torch.autograd.grad(smooth, inputs, upstream)
    assert all(gradient.any() for gradient in gradients)
    return [*outputs, *gradients]


class Compiled:
    """A compiled function, each call of which is compared with an eager one."""

    def __init__(self, function, fullgraph=True, **options):
        self.function = function
        self.counter = CompileCounterWithBackend("aot_eager")
        self.compiled = torch.compile(
            function, fullgraph=fullgraph, backend=self.counter, **options
        )

    def check(self, *arguments):
        ours = outputs_and_gradients(self.compiled, arguments)
        assert_close(ours, outputs_and_gradients(self.function, arguments), atol=0, rtol=0)


@pytest.mark.parametrize("dynamic", [None, True])
def test_a_lit_and_textured_mesh(embedded, leaf, dynamic):
    def draw(vertices, pose, texels):
        texture = br.Texture(texels, boundary="clamp")
        mesh = br.Mesh(vertices, MESH.faces, uv=vertices[:, :2], textures=[texture])
        return render(
            embedded,
            mesh.transformed(br.pose(translation=[0.1, 0, 0])),
            CAMERA.replace(pose=pose),
            outputs=["color", "face_id", "normal", "usage"],
            lighting=br.Lighting(directions=[[0, 0, -1]], colors=np.ones((1, 3))),
            background=(1, 0, 0),
            silhouette="soft",
            soft=br.SoftMask(sharpness=100.0),
        )

    arguments = leaf(MESH.vertices), leaf(CAMERA.pose), leaf(noise(1, 8, 8, 3))
    Compiled(draw, dynamic=dynamic).check(*arguments)


@pytest.mark.parametrize(
    ("scene", "field", "options"),
    [
        (MESH.replace(attributes=None, faces=MESH.faces[:4].tolist()), "vertices", {}),
        (cloud(20).replace(features=None), "radii", {"gamma": 0.1}),
        (ball(3), "sdf", {}),
        (fog(5).replace(features=None), "density", {"max_steps": 16}),
    ],
)
def test_each_kind_of_scene(embedded, leaf, scene, field, options):
    def draw(values):
        return render(embedded, scene.replace(**{field: values}), CAMERA, **options)

    Compiled(draw).check(leaf(getattr(scene, field)))


def test_lazy_operators_and_their_shapes(embedded, leaf):
    def compute(vertices):
        mesh = br.Mesh(vertices, MESH.faces)
        raster = br.ops.rasterize(mesh, ORBIT, cull="back")
        image, alpha = br.ops.antialias(raster, br.ops.interpolate(raster, vertices))
        return evaluate(
            embedded,
            br.losses.l2(image, vertices.new_zeros(image.shape)).total,
            br.losses.laplacian(mesh).total,
            br.distance.chamfer(mesh, 2 * MESH.vertices, samples=20).total,
            alpha,
            alpha,
        )

    Compiled(compute).check(leaf(MESH.vertices))


def test_a_loop_stops_compiling_and_follows_all_that_changes(embedded, leaf):
    def step(vertices, mesh, camera, seed, level):
        mesh = mesh.replace(vertices=vertices)
        color = render(embedded, mesh, camera, background=[level, 0, 1]).color
        return color, *evaluate(embedded, br.distance.sample_surface(mesh, 9, seed=seed).vertices)

    compiled = Compiled(step)
    for i in range(5):
        colors = br.Resident(noise(i, *MESH.vertices.shape))
        mesh = MESH.replace(faces=MESH.faces[i:], attributes=colors)
        camera = br.Camera.orbit(MESH, azimuth=10.1 * i, near=2 + 0.3 * i, height=8, width=8)
        compiled.check(leaf(MESH.vertices), mesh, camera, i, i / 7)
        assert not colors.array.flags.writeable
    assert compiled.counter.frame_count == 2


def test_changed_settings_and_lists_take_effect(embedded, leaf):
    def draw(vertices, camera, options):
        return render(embedded, br.Mesh(vertices, MESH.faces), camera, **options).color

    compiled, vertices = Compiled(draw), leaf(MESH.vertices)
    options = {"cull": "back", "background": [0.0, 0.0, 0.0]}
    compiled.check(vertices, CAMERA, options)
    options["background"][1] = 0.5
    compiled.check(vertices, CAMERA, options)
    compiled.check(vertices, CAMERA.replace(height=9), options | {"cull": "front"})


def test_an_array_may_change_between_the_two_passes(embedded, leaf):
    camera = views(height=12, width=15)

    def draw(vertices):
        return render(embedded, MESH.replace(vertices=vertices), camera).color

    def gradient(function):
        vertices, camera.pose[:] = leaf(MESH.vertices), CAMERA.pose
        first = function(vertices).sum()
        camera.pose[:, 0, 3] += 0.3
        return torch.autograd.grad(first + function(vertices).sum(), vertices)

    assert_close(gradient(Compiled(draw).compiled), gradient(draw), atol=0, rtol=0)


def test_a_resident_stays_on_the_device(embedded, leaf):
    faces = pickle.loads(pickle.dumps(br.Resident(MESH.faces)))
    vertices = leaf(MESH.vertices)
    Compiled(lambda x: render(embedded, br.Mesh(x, faces), CAMERA).alpha).compiled(vertices)
    assert faces in devices.current_stream(vertices.get_device())._kept


def test_a_frame_has_only_its_images(embedded, leaf):
    draw = Compiled(lambda x: render(embedded, MESH.replace(vertices=x), CAMERA)).compiled
    frame = draw(leaf(MESH.vertices))
    assert frame.alpha.shape == (2, 12, 15)
    for name in ("fingerprint", "report", "stats"):
        with pytest.raises(br.InvalidArgumentError, match=r"under torch\.compile"):
            getattr(frame, name)


def test_checks_are_deferred_with_or_without_a_block(embedded, leaf):
    def draw(vertices):
        with bitraster.torch.deferred_checks():
            return render(embedded, MESH.replace(vertices=vertices), CAMERA).color

    compiled, vertices = Compiled(draw), leaf(MESH.vertices)
    with bitraster.torch.deferred_checks():
        compiled.check(vertices)
    vertices.data[7, 1] = np.nan
    compiled.compiled(vertices)
    with pytest.raises(br.InvalidArgumentError, match=r"element \[7, 1\] is NaN"):
        bitraster.torch.check()


def test_bad_input_is_named(embedded, leaf):
    def draw(vertices, cull):
        return render(embedded, br.Mesh(vertices, MESH.faces), CAMERA, cull=cull).color

    compiled = Compiled(draw, fullgraph=False).compiled
    with pytest.raises(RuntimeError, match=r"mesh\.vertices: has shape \[42, 2\]"):
        compiled(leaf(MESH.vertices[:, :2]), "back")
    with pytest.raises(br.InvalidArgumentError, match="cull is 'side'"):
        compiled(leaf(MESH.vertices), "side")


def test_a_remote_renderer_breaks_the_graph(cpu, leaf):
    def draw(vertices):
        mesh = br.Mesh(2 * vertices, MESH.faces).transformed(np.eye(4))
        (normals,) = evaluate(cpu, br.ops.normals(mesh).vertex)
        return 2 * render(cpu, mesh.replace(attributes=normals), ORBIT).color

    Compiled(draw, fullgraph=False).check(leaf(MESH.vertices))


@pytest.mark.parametrize(
    "make",
    [
        lambda x: (br.Mesh.join([br.Mesh(x, MESH.faces), br.Mesh(-x, MESH.faces)]), CAMERA),
        lambda x: (br.Mesh(x, br.Resident(MESH.faces)), br.Camera.orbit(MESH, height=8, width=8)),
        lambda x: (br.Mesh(x, REVERSED_FACES), CAMERA),
        lambda x: (br.Mesh(x, MESH.faces), CAMERA.replace(near=np.float32(2.5))),
    ],
    ids=["join", "framing", "negative strides", "NumPy scalar"],
)
def test_what_cannot_be_traced_breaks_the_graph(embedded, leaf, make):
    compiled = Compiled(lambda x: 2 * render(embedded, *make(x)).color, fullgraph=False)
    compiled.check(leaf(MESH.vertices))


def clip_space(vertices):
    return np.column_stack([0.8 * vertices, np.ones(len(vertices))]).astype(np.float32)


def test_nvdiffrast_follows_the_resolution_the_mode_and_the_renderer(cpu, leaf, monkeypatch):
    def draw(pos, faces, uv, texels, level, size):
        rast, rast_db = dr.rasterize(dr.RasterizeCudaContext(), pos, faces, (size, 9))
        uv, uv_da = dr.interpolate(uv, rast, faces, rast_db, [1, 0])
        built = dr.texture(texels, uv, uv_da, mip=dr.texture_construct_mip(texels))
        return dr.antialias(built, rast, pos, faces), dr.texture(texels, uv, uv_da, mip=[level])

    arrays = clip_space(MESH.vertices)[None], np.int64(MESH.faces), np.half(MESH.vertices[:, :2])
    tensors = [leaf(x) for x in (*arrays, noise(1, 1, 8, 8, 3), noise(2, 1, 4, 4, 3))]
    compiled = Compiled(draw)
    compiled.check(*tensors, 8)
    bitraster.compat.set_strict(True)
    compiled.check(*tensors, 11)

    compiled = Compiled(lambda x: dr.texture(x, x[..., :2].detach()), fullgraph=False)
    compiled.check(tensors[3])
    bitraster.compat.use(cpu)
    calls, call = [], type(cpu.caller).render
    monkeypatch.setattr(type(cpu.caller), "render", lambda *x: calls.append(1) or call(*x))
    compiled.check(tensors[3])
    assert len(calls) == 2


def test_strict_nvdiffrast_checks_its_ranges(leaf):
    faces, pos = leaf(MESH.faces), leaf(clip_space(MESH.vertices))
    compiled = Compiled(
        lambda *x: dr.rasterize(dr.RasterizeCudaContext(), x[0], faces, (8, 8), x[1])
    )
    bitraster.compat.set_strict(True)
    compiled.check(pos, torch.tensor([[0, 40], [30, 50]]))
    with pytest.raises(ValueError, match="within the 80 triangles"):
        compiled.compiled(pos, torch.tensor([[0, 40], [30, 51]]))


def test_a_kaolin_step(leaf):
    faces = leaf(np.int64(MESH.faces))

    def draw(vertices, uv, texels, sigmainv):
        corners = kaolin.ops.mesh.index_vertices_by_faces(vertices, faces)
        depths, facing = corners[..., 2] - 3, torch.ones_like(corners[..., 0, 0])
        uv, mask, face_id = kaolin.render.mesh.dibr_rasterization(
            12, 12, depths, corners[..., :2], uv, facing, sigmainv
        )
        return kaolin.render.mesh.texture_mapping(uv, texels, "bilinear"), mask, face_id

    arrays = MESH.vertices[None], abs(noise(1, 1, len(faces), 3, 2)), noise(2, 1, 3, 8, 8)
    compiled = Compiled(draw)
    for sigmainv in (7000.0, 70.0):
        compiled.check(*map(leaf, arrays), sigmainv)


def test_a_gsplat_step_in_several_graphs(leaf):
    pose = leaf(np.float32([[[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 3], [0, 0, 0, 1]]]))
    lens = leaf(np.float32([[[12, 0, 6], [0, 12, 6], [0, 0, 1]]]))

    def draw(*fields):
        return gsplat.rasterization(*fields, pose.detach(), lens.detach(), 12, 12)[:2]

    sizes = 0.1 + abs(noise(3, 9, 3)) / 10
    arrays = noise(1, 9, 3), noise(2, 9, 4), sizes, sizes[:, 0], noise(4, 9, 3)
    Compiled(draw, fullgraph=False).check(*map(leaf, arrays))


def test_imports_load_no_more_than_they_need():
    program = (
        "import sys, bitraster; assert 'torch' not in sys.modules;"
        "import bitraster.torch; assert 'torch._dynamo' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0
