"""The engine within PyTorch's runtime: its queue, its allocator, CUDA graphs and torch.compile."""

import collections
import contextlib
import copy
import ctypes
import gc
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import bitraster as br
import bitraster.compat.nvdiffrast as dr
import bitraster.torch
from bitraster._torch import devices, passes
from bitraster._transport.embedding import load_engine
from tests.e2e.helpers import noise
from tests.e2e.scenes import ball, cloud, fog, views

CONTEXT = dr.RasterizeCudaContext()
MESH = br.shapes.blob(2)
SCENES = {"attributes": MESH, "radii": cloud(30), "sdf": ball(5), "density": fog(6)}
needs_cuda = pytest.mark.usefixtures("cuda_torch")


@pytest.fixture(scope="module")
def embedded():
    with br.embedded("cpu") as started:
        yield started


def assert_equal(ours, expected):
    assert_close(ours, expected, atol=0, rtol=0)


class Step:
    """A picture of a textured mesh, and its gradients."""

    def __init__(self, kind, device, renderer):
        self.draw = getattr(self, kind)
        self.renderer = renderer
        self.vertices = torch.tensor(MESH.vertices, device=device, requires_grad=True)
        self.texels = torch.tensor(noise(1, 1, 64, 64, 3), device=device, requires_grad=True)
        self.faces = torch.tensor(MESH.faces, device=device)
        self.uv = torch.tensor(MESH.vertices[:, :2].copy(), device=device)
        self.upstream = torch.tensor(noise(2, 2, 30, 41, 3), device=device)
        self.camera = views().replace(pose=br.Resident(views().pose))

    def stages(self, vertices, texels, faces):
        x, y, z = vertices.unbind(-1)
        pos = torch.stack([2 * x, 2 * y, -z, 2 - z], -1)[None]
        pos = torch.cat([pos, pos.flip(1)])
        with dr.DepthPeeler(CONTEXT, pos, faces, (30, 41)) as peeler:
            rast, rast_db = [peeler.rasterize_next_layer() for _ in range(2)][1]
        image = dr.texture(texels, *dr.interpolate(self.uv, rast, faces, rast_db, "all"))
        return dr.antialias(image, rast, pos, faces, pos_gradient_boost=2)

    def fused(self, vertices, texels, faces):
        mesh = br.Mesh(vertices, faces, uv=self.uv, textures=[texels[0]])
        return bitraster.torch.render(self.renderer, mesh, self.camera, outputs=["color"]).color

    def __call__(self, draw=None):
        image = (draw or self.draw)(self.vertices, self.texels, self.faces)
        gradients = torch.autograd.grad(image, [self.vertices, self.texels], self.upstream)
        return image.detach(), *gradients

    def change_inputs(self):
        self.vertices.data *= 0.9
        self.texels.data += 0.25
        self.faces[:100] = self.faces[100:200].flip(1)


KINDS = pytest.mark.parametrize("kind", ["stages", "fused"])


@pytest.mark.parametrize("field", SCENES)
def test_deferred_checks_change_no_result(embedded, field, torch_device):
    def step():
        scene = SCENES[field]
        values = torch.tensor(getattr(scene, field), device=torch_device, requires_grad=True)
        indices = {
            name: torch.tensor(getattr(scene, name), device=torch_device)
            for name in ("faces", "tets")
            if hasattr(scene, name)
        }
        frame = bitraster.torch.render(
            embedded, scene.replace(**{field: values}, **indices), views()
        )
        frame.color.square().sum().backward()
        return frame.fingerprint, frame.stats, values.grad.tolist()

    with bitraster.torch.deferred_checks():
        deferred = step()
    bitraster.torch.check()
    assert deferred == step()


def test_deferred_checks_join_seams_as_immediate_ones_do(embedded, torch_device):
    def fingerprint():
        soup = torch.tensor(MESH.vertices[MESH.faces].reshape(-1, 3), device=torch_device)
        faces = torch.arange(len(soup), device=torch_device).view(-1, 3)
        return bitraster.torch.render(embedded, br.Mesh(soup, faces, soup), views()).fingerprint

    assert bitraster.torch.deferred_checks()(fingerprint)() == fingerprint()


def test_a_deferred_error_comes_later_and_once(embedded, torch_device):
    step = Step("fused", torch_device, embedded)
    expected = step()
    for tensor, bad, error, message in [
        (step.vertices, np.nan, br.InvalidArgumentError, r'"vertices": element \[7, 1\] is NaN'),
        (step.faces, -3, br.InvalidArgumentError, r"element \[7, 1\] is outside \[0, 162\)"),
        (step.upstream[0, 8:], np.inf, br.OutOfRangeError, "the gradient of"),
    ]:
        good = tensor.detach().clone()
        tensor.data[7, 1 if tensor.ndim == 2 else slice(None)] = bad
        with bitraster.torch.deferred_checks():
            step()
        with pytest.raises(error, match=message):
            bitraster.torch.check()
        with bitraster.torch.deferred_checks():
            step()
            tensor.data[:] = good
            torch.get_device_module(torch_device).synchronize()
            with pytest.raises(error, match=message):
                step()
            assert_equal(step(), expected)
        bitraster.torch.check()


def test_an_error_that_nobody_asked_for_is_shown_at_exit():
    program = """
import torch, bitraster as br, bitraster.torch
with bitraster.torch.deferred_checks():
    bitraster.torch.evaluate(br.embedded("cpu"), br.ops.gather(torch.ones(2, 1), torch.tensor([2])))
"""
    ended = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    )
    assert "never raised" in ended.stderr
    assert "element [0] is outside [0, 2)" in ended.stderr


def test_function_transforms_are_refused(embedded):
    step = Step("stages", "cpu", embedded)
    with pytest.raises(RuntimeError, match="functorch transforms"):
        torch.func.grad(lambda x: step.draw(x, step.texels, step.faces).sum())(step.vertices)


@KINDS
def test_checkpointing_hooks_and_a_second_backward_give_the_same_bits(embedded, kind, torch_device):
    step = Step(kind, torch_device, embedded)
    expected = step()
    assert_equal(step(lambda *x: checkpoint(step.draw, *x, use_reentrant=False)), expected)
    with torch.autograd.graph.saved_tensors_hooks(torch.clone, torch.clone):
        assert_equal(step(), expected)
    image = step.draw(step.vertices, step.texels, step.faces)
    for _ in range(2):
        inputs = [step.vertices, step.texels]
        assert_equal(torch.autograd.grad(image, inputs, step.upstream, True), expected[1:])


def test_tensors_of_any_layout_or_type_give_the_same_bits(torch_device):
    """The extension reads float32 tensors itself, and leaves other types to Python."""
    texels, uv, uv_da, upstream = (
        torch.tensor(noise(seed, 1, 8, 8, channels), device=torch_device)
        for seed, channels in enumerate((3, 2, 4, 3))
    )

    def step(convert):
        inputs = [convert(x).detach().requires_grad_() for x in (texels, uv, uv_da)]
        image = dr.texture(*inputs)
        return [image, *(x.float() for x in torch.autograd.grad(image, inputs, convert(upstream)))]

    expected = step(torch.clone)
    assert all(x.any() for x in expected)
    assert_equal(step(lambda x: x.mT.contiguous().mT), expected)
    assert_equal(step(lambda x: torch.cat([x.new_zeros(1), x.flatten()])[1:].view_as(x)), expected)
    assert_equal(step(torch.Tensor.double), expected)


def test_the_engine_can_take_its_memory_from_pytorch(embedded, monkeypatch):
    """It does so on a GPU. Here it does so on the CPU, and gives all of it back."""
    step = Step("stages", "cpu", embedded)
    expected = step()
    empty, get_data, delete, *constants = devices.allocator_of("cpu")
    pointer, calls = ctypes.c_void_p, collections.Counter()

    def counting(address, *parameters):
        prototype = ctypes.CFUNCTYPE(ctypes.c_int32, *parameters)
        return prototype(lambda *x: calls.update([address]) or prototype(address)(*x))

    wrappers = (
        counting(empty, ctypes.c_int64, pointer, pointer, *[ctypes.c_int32] * 3, pointer),
        counting(get_data, pointer, pointer),
        counting(delete, pointer),
    )
    allocator = (*(ctypes.cast(x, pointer).value for x in wrappers), *constants)
    lending = load_engine().Device.open(None, 0, None, allocator)
    stream = copy.copy(devices.current_stream(-1))
    stream.engine = lending
    monkeypatch.setattr(passes, "current_stream", lambda ordinal: stream)
    assert_equal(step(), expected)
    assert calls[empty] == calls[delete] > 10


@pytest.mark.parametrize("dynamic", [False, True])
def test_stages_compile_into_one_graph(embedded, torch_device, dynamic):
    torch.compiler.reset()
    step = Step("stages", torch_device, embedded)
    compiled = torch.compile(step.draw, fullgraph=True, backend="aot_eager", dynamic=dynamic)
    for _ in range(3):
        assert_equal(step(compiled), step())
        step.change_inputs()
        step.faces = step.faces[:-7].clone()


@needs_cuda
@pytest.mark.cuda_torch
@KINDS
def test_a_step_returns_while_earlier_work_still_runs(embedded, kind):
    step = Step(kind, "cuda", embedded)
    with bitraster.torch.deferred_checks() if kind == "fused" else contextlib.nullcontext():
        warm_ups = [step() for _ in range(12)]  # They leave the allocator with enough blocks.
        expected = warm_ups[0]
        del warm_ups
        torch.cuda.synchronize()
        torch.cuda._sleep(2 * 10**9)
        earlier = torch.cuda.current_stream().record_event()
        results = [step() for _ in range(5)]
        assert not earlier.query()
    assert_equal(results, [expected] * 5)


@needs_cuda
@pytest.mark.cuda_torch
@KINDS
def test_a_captured_step_follows_its_inputs(embedded, kind):
    step = Step(kind, "cuda", embedded)
    with torch.cuda.stream(torch.cuda.Stream()):
        step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = step()
    for _ in range(3):
        graph.replay()
        assert_equal(results, step())
        step.change_inputs()
    step.vertices.data[5, 2] = np.nan
    graph.replay()
    expects_error = pytest.raises(br.InvalidArgumentError, match=r"element \[5, 2\] is NaN")
    with expects_error if kind == "fused" else contextlib.nullcontext():
        bitraster.torch.check()


@needs_cuda
@pytest.mark.cuda_torch
def test_a_call_that_must_wait_says_so_under_capture(embedded):
    spheres = SCENES["radii"]
    spheres = spheres.replace(radii=torch.tensor(spheres.radii, device="cuda"))
    expected = bitraster.torch.render(embedded, spheres, views()).fingerprint
    refusal = pytest.raises(br.BitrasterError, match="cannot be captured")
    with torch.cuda.graph(torch.cuda.CUDAGraph()), refusal:
        bitraster.torch.render(embedded, spheres, views())
    assert bitraster.torch.render(embedded, spheres, views()).fingerprint == expected


@needs_cuda
@pytest.mark.cuda_torch
def test_pytorch_owns_the_results_and_the_scratch_memory(embedded):
    def held():
        gc.collect()
        torch.cuda.synchronize()
        torch.cuda.empty_cache()
        return torch.cuda.memory_allocated()

    step = Step("stages", "cuda", embedded)
    step()
    before = held()
    pos = torch.tensor([[[-1.0, -1, 0, 1], [3, -1, 0, 1], [-1, 3, 0, 1]]], device="cuda")
    torch.cuda.reset_peak_memory_stats()
    rast, rast_db = dr.rasterize(CONTEXT, pos, step.faces.new_tensor([[0, 1, 2]]), (2048, 2048))
    size = 2 * rast.nbytes
    assert torch.cuda.max_memory_allocated() - before > size + 4 * 2048**2

    # Until the other stream has read the result, its memory must not be given out again.
    torch.zeros_like(rast)[..., 3].sum()  # Loading a kernel may wait for the other stream.
    other, address = torch.cuda.Stream(), rast.data_ptr()
    other.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(other):
        torch.cuda._sleep(10**9)
        total = rast[..., 3].sum()
    rast.record_stream(other)
    del rast
    fresh = torch.zeros_like(rast_db)
    assert fresh.data_ptr() != address
    other.synchronize()
    assert total.item() == 2048**2
    del rast_db, fresh, total, pos
    assert held() == before
