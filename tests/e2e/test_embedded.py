"""The engine within the caller's process."""

import concurrent.futures

import numpy as np
import pytest
import torch

import bitraster as br
import bitraster.torch
from bitraster import ops
from bitraster._graph.scenes import Drawing
from bitraster._graph.signature import Signature
from bitraster._torch.direct import checks_for, run_forward
from bitraster._torch.passes import Program
from tests.e2e import test_reproducible as reproducible
from tests.e2e.helpers import noise
from tests.e2e.scenes import ball, cloud, fog, views

MESH = br.shapes.blob(2)
SCENES = {"attributes": MESH, "radii": cloud(30), "sdf": ball(5), "density": fog(6)}


@pytest.fixture(scope="module")
def embedded():
    with br.embedded() as started:
        yield started


def leaf(array, device):
    return torch.tensor(array, device=device, requires_grad=True)


def step(renderer, field, device):
    scene, camera = SCENES[field], views()
    values, pose = leaf(getattr(scene, field), device), leaf(camera.pose, device)
    frame = bitraster.torch.render(
        renderer, scene.replace(**{field: values}), camera.replace(pose=pose), background=[1, 0, 0]
    )
    assert frame.color.device == values.device
    frame.color.backward(torch.tensor(noise(1, *frame.color.shape), device=device))
    return frame.fingerprint, frame.stats, values.grad.tolist(), pose.grad.tolist()


@pytest.mark.parametrize("field", SCENES)
def test_in_process_remote_and_cpu_give_the_same_bits(embedded, renderer, cpu, field, torch_device):
    expected = step(cpu, field, "cpu")
    assert step(renderer, field, torch_device) == expected
    assert step(embedded, field, "cpu") == expected
    for seed in range(3):
        assert step(embedded.with_options(schedule_seed=seed), field, torch_device) == expected


def test_it_has_the_whole_api(embedded, renderer):
    camera = views(2, 300, 300)  # Large enough to be streamed.
    color = ops.render_mesh(MESH, views()).color
    problem = br.Problem(
        {"l2": br.losses.l2(color, noise(1, 2, 30, 41, 3))}, [br.Adam(MESH.vertices, 0.01)]
    )

    def use(renderer):
        frame = renderer.render(MESH, camera)
        with renderer.optimize(problem, steps=5) as fit:
            steps = [step.fingerprint for step in fit]
            checkpoint = fit.checkpoint()
        checked = renderer.check(color, runs=2, against_cpu=True).output_fingerprint
        return (
            frame.fingerprint,
            renderer.backward(MESH, camera, color=frame.color).vertices.tolist(),
            steps,
            checkpoint,
            checked,
        )

    assert use(embedded) == use(renderer)
    with pytest.raises(br.InvalidArgumentError, match="is 999"):
        embedded.render(MESH.replace(faces=[[0, 1, 999]]), camera)
    with pytest.raises(br.VersionError):
        br.embedded("cpu", numerics_version=99)
    with pytest.raises(br.InvalidArgumentError, match="unknown device"):
        br.embedded("tpu")


def test_invalid_input_raises_and_the_next_call_works(embedded, torch_device):
    def render(vertices=MESH.vertices, faces=MESH.faces):
        vertices = leaf(vertices, torch_device)
        mesh = br.Mesh(vertices, torch.tensor(faces, device=torch_device), MESH.attributes)
        return bitraster.torch.render(embedded, mesh, views()).color

    broken = MESH.vertices.copy()
    broken[7, 1] = np.nan
    for arguments, error, message in [
        ({"vertices": broken}, br.InvalidArgumentError, r"element \[7, 1\] is NaN"),
        ({"vertices": MESH.vertices * 1e30}, br.OutOfRangeError, "exceeds"),
        ({"vertices": MESH.vertices[:, :2]}, br.InvalidArgumentError, "expected"),
        ({"faces": [[0, 1, 2], [0, -5, 2]]}, br.InvalidArgumentError, r"element \[1, 1\] is -5"),
        ({"faces": [[0, 1, 2**32 + 2]]}, br.InvalidArgumentError, r"element \[0, 2\]"),
        ({"faces": [[0, 1, 2.5]]}, br.InvalidArgumentError, "not an int32 index"),
    ]:
        with pytest.raises(error, match=message):
            render(**arguments)
    with pytest.raises(br.InvalidArgumentError, match=r"d_color.*is NaN"):
        (render() * torch.nan).sum().backward()
    with pytest.raises(br.LimitError):
        bitraster.torch.render(embedded, MESH, views(1, 20_000, 9))
    assert render().any()


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_every_system_survives_a_bad_float_in_any_input(embedded, bad, torch_device):
    """The kernels start before their inputs have been validated."""
    camera = views()
    values = [Drawing(scene, camera, ["color"], {}).color for scene in SCENES.values()]
    for name in (
        "lit, on a background",
        "cube map",
        "odd mipmaps",
        "capped soft mask",
        "edge gradients",
    ):
        mesh, own_camera, options = reproducible.SCENES[name]
        values.append(ops.render_mesh(mesh, own_camera, **options).alpha)
        values.append(ops.render_mesh(mesh, own_camera, **options).color)
    points = noise(1, 40, 3)
    values.append(br.distance.nearest(points, MESH).distances)
    values.append(br.distance.nearest(MESH, points).distances)
    values.append(br.distance.sample_surface(MESH, 20).vertices)
    options, checks = embedded.caller.options, checks_for(is_stage=False, waits=True)
    for value in values:
        signature = Signature([value])
        program = Program.of(signature, [value], options, is_stage=False)
        leaves = [data for data, _ in signature.leaves]
        for i, (data, indices) in enumerate(signature.leaves):
            for step in () if indices else (1, 7):
                broken = torch.tensor(
                    np.array(br.tensors.to_numpy(data), np.float32, order="C"), device=torch_device
                )
                broken.view(-1)[::step] = bad
                with pytest.raises(br.InvalidArgumentError, match="is NaN or infinite"):
                    run_forward(program, [*leaves[:i], broken, *leaves[i + 1 :]], checks)
        assert run_forward(program, leaves, checks)[0][0].isfinite().all()


def test_an_overflow_in_an_image_is_raised_with_its_fingerprint(embedded, torch_device):
    colors = leaf(np.where(MESH.attributes > 0.5, 3e38, -3e38).astype(np.float32), torch_device)
    frame = bitraster.torch.render(embedded, MESH.replace(attributes=colors), views())
    assert not frame.color.isfinite().all()
    with pytest.raises(br.OutOfRangeError, match='"color" overflows'):
        _ = frame.fingerprint


def test_nothing_is_cached_by_address(embedded, renderer, torch_device):
    faces = torch.tensor(MESH.faces, device=torch_device)
    for _ in range(3):
        ours = bitraster.torch.render(embedded, MESH.replace(faces=faces), views())
        assert ours.fingerprint == renderer.render(MESH.replace(faces=faces), views()).fingerprint
        faces.data[:100] = faces[:100].roll(1, 0).flip(1)
    faces.data[5, 1] = 10**6
    with pytest.raises(br.InvalidArgumentError, match=r"element \[5, 1\]"):
        bitraster.torch.render(embedded, MESH.replace(faces=faces), views())


def test_strides_offsets_and_other_types(embedded, renderer, torch_device):
    table = torch.tensor(noise(1, 50, 4), device=torch_device)
    for vectors in (
        table[:, 1:],
        table.ravel()[1:100].view(-1, 3),
        table[:, :3].double(),
        table[:, :3].half(),
        table[:0, :3],
        (99 * table[:, :3].abs()).byte(),
    ):
        value = ops.normalize(vectors)
        assert (
            bitraster.torch.evaluate(embedded, value)[0].cpu().numpy()
            == renderer.evaluate(value)[value]
        ).all()


def test_autograd_rules_hold(embedded, torch_device):
    image, upstream = leaf(noise(1, 5, 3), torch_device), torch.ones(5, 3, device=torch_device)
    (blended,) = bitraster.torch.evaluate(embedded, ops.over(image, np.zeros(5), [0, 0, 0]))
    for _ in range(2):
        blended.backward(upstream, retain_graph=True)
    assert (image.grad == 2).all()
    assert (upstream == 1).all()
    with torch.no_grad():
        image += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        blended.backward(upstream)


@pytest.mark.parametrize("name", reproducible.SCENES)
def test_a_saved_pass_can_be_differentiated_again(embedded, name, torch_device):
    mesh, camera, options = reproducible.SCENES[name]
    camera = camera.replace(
        pose=leaf(
            embedded.evaluate(camera.pose)[camera.pose]
            if isinstance(camera.pose, br.Value)
            else camera.pose,
            torch_device,
        )
    )
    frame = bitraster.torch.render(embedded, mesh, camera, **options)
    loss = frame.color.square().sum() + frame.alpha.sum()
    first, second = (torch.autograd.grad(loss, camera.pose, retain_graph=True)[0] for _ in range(2))
    assert torch.equal(first, second)


def test_threads_and_streams(embedded, torch_device):
    def work(_):
        with torch.cuda.stream(torch.cuda.Stream() if torch_device == "cuda" else None):
            return step(embedded, "attributes", torch_device)

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(12))) == [step(embedded, "attributes", torch_device)] * 12
