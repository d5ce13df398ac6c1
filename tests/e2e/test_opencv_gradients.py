"""The R and t of `Camera.from_opencv` are differentiable."""

import gc

import numpy as np
import pytest
import torch

import bitraster as br
import bitraster.torch
from bitraster._graph import conversions

K = np.array([[100.0, 0, 31.5], [0, 90, 23.5], [0, 0, 1]])
SIZE = {"height": 48, "width": 64}
POINTS = np.random.default_rng(0).uniform(-1, 1, (7, 3))


def turn(vector):
    """The exponential of the cross-product matrix, in float64."""
    cross = torch.linalg.cross(torch.eye(3).double(), vector.expand(3, 3))
    return torch.linalg.matrix_exp(cross)


def reference(rotation, translation):
    """The gradients of the mean squared pixel coordinate, from PyTorch."""
    given = [torch.tensor(np.float64(x), requires_grad=True) for x in (rotation, translation)]
    is_matrix = given[0].shape[-2:] == (3, 3)
    matrices = (
        given[0].reshape(-1, 3, 3)
        if is_matrix
        else torch.stack([turn(v) for v in given[0].reshape(-1, 3)])
    )
    seen = torch.tensor(POINTS) @ matrices.mT + given[1].reshape(-1, 1, 3)
    pixels = (seen @ torch.tensor(K).T)[..., :2] / seen[..., 2:] + 0.5
    return [x.numpy() for x in torch.autograd.grad(pixels.square().mean(), given)]


def loss_of(camera):
    pixels = br.project(POINTS, camera).pixels
    return br.losses.l2(pixels, np.zeros(pixels.shape)).total


def assert_close(found, expected):
    assert found.shape == expected.shape
    np.testing.assert_allclose(found, expected, atol=2e-5 * np.abs(expected).max())


@pytest.mark.parametrize("angle", [0, 1e-20, 1e-4, 0.499, 0.501, 2, np.pi, 7])
def test_a_rodrigues_vector_of_any_length(renderer, angle):
    vector, offset = angle * np.array([2, -3, 6]) / 7, np.array([0.1, 0.2, 4])
    pose = br.extrinsics(vector, offset)
    expected = np.c_[turn(torch.tensor(vector)), offset]
    np.testing.assert_allclose(renderer.evaluate(pose)[pose], expected, atol=1e-6)

    loss = loss_of(br.Camera.from_opencv(K, vector, offset, **SIZE))
    gradients = renderer.gradients({loss: None}, [vector, offset])
    for array, gradient in zip((vector, offset), reference(vector, offset), strict=True):
        assert_close(gradients[array], gradient)


@pytest.mark.parametrize("offsets", [(3,), (3, 1), (1, 3), (2, 3), (2, 3, 1), (2, 1, 3)])
@pytest.mark.parametrize("rotations", [(3, 1), (2, 3), (2, 1, 3), (3, 3), (2, 3, 3)])
def test_every_form(renderer, rotations, offsets):
    random = np.random.default_rng(1)
    rotation = random.normal(0, 0.002, rotations) + (np.eye(3) if rotations[-2:] == (3, 3) else 0.2)
    offset = random.uniform(4, 5, offsets)
    camera = br.Camera.from_opencv(K, rotation, offset, **SIZE)
    loss = loss_of(camera)
    gradients = renderer.gradients({loss: None}, [rotation, offset, camera.pose])
    for array, gradient in zip((rotation, offset), reference(rotation, offset), strict=True):
        assert_close(gradients[array], gradient)
    plain = renderer.gradients({loss: None}, [camera.pose])
    assert_close(gradients[camera.pose], plain[camera.pose])

    last = camera.replace(pose=br.extrinsics(rotation, offset))[-1].pose
    assert_close(renderer.evaluate(last)[last].reshape(3, 4), camera[-1].pose)


def test_backward_and_check_reach_a_list_and_a_whole_matrix(renderer):
    mesh, upstream = br.shapes.blob(1), np.random.default_rng(2).random((1, 48, 64))
    offset, matrix = [0.1, 0, 4], np.c_[np.eye(3), [0.1, 0, 4]]
    camera = br.Camera.from_opencv(K, np.eye(3), offset, **SIZE)
    expected = renderer.backward(mesh, camera, alpha=upstream, wrt=[camera.pose])[camera.pose]
    assert expected[:, 3].all()
    found = renderer.backward(mesh, camera, alpha=upstream, wrt=[offset])[offset]
    np.testing.assert_array_equal(found, expected[:, 3])
    assert not renderer.check(upstream={loss_of(camera): None}, wrt=[offset]).HasField("difference")

    camera = br.Camera.from_opencv(K, matrix, **SIZE)
    found = renderer.backward(mesh, camera, alpha=upstream, wrt=[matrix])[matrix]
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("in_process", [False, True])
def test_tensors_that_require_gradients(renderer, in_process):
    given = np.float32([[0.3], [0.1], [-0.4]]), np.float32([0.1, 0.2, 4])
    tensors = [torch.tensor(x, requires_grad=True) for x in given]
    loss = loss_of(br.Camera.from_opencv(K, *tensors, **SIZE))
    (total,) = bitraster.torch.evaluate(br.embedded() if in_process else renderer, loss)
    total.backward()
    for tensor, gradient in zip(tensors, reference(*given), strict=True):
        assert_close(tensor.grad.numpy(), gradient)


def test_an_array_that_has_changed_is_refused(renderer):
    offset = np.array([0.0, 0, 4])
    camera = br.Camera.from_opencv(K, np.eye(3), offset, **SIZE)
    offset += 1
    assert camera.pose[2, 3] == 4
    with pytest.raises(br.InvalidArgumentError, match="make the camera again"):
        renderer.gradients({loss_of(camera): None}, [offset])


def test_an_array_that_is_also_used_elsewhere_leaves_the_camera_fixed(renderer):
    offset = np.array([0.0, 0, 4])
    loss = loss_of(br.Camera.from_opencv(K, np.eye(3), offset, **SIZE))
    prior = br.losses.l2(offset, np.zeros(3)).total
    with pytest.warns(UserWarning, match="br.extrinsics"):
        gradient = renderer.gradients({loss: None, prior: None}, [offset])[offset]
    np.testing.assert_allclose(gradient, 2 * offset / 3)


@pytest.mark.filterwarnings("error")
def test_a_prior_adds_to_the_cameras_gradient_once_the_camera_moves(renderer):
    vector, offset = np.zeros(3), np.array([0.0, 0, 4])
    loss = loss_of(br.Camera.from_opencv(K, vector, offset, **SIZE))
    prior = br.losses.l2(offset, np.zeros(3)).total
    gradient = renderer.gradients({loss: None, prior: None}, [vector, offset])[offset]
    assert_close(gradient, reference(vector, offset)[1] + 2 * offset / 3)


def test_what_has_no_gradient_names_the_array_that_has(renderer):
    offset = np.array([0.0, 0, 4])
    camera = br.Camera.from_opencv(K, np.eye(3), offset, **SIZE)
    for changed, wanted, message in [
        (camera, K, "matrix of from_opencv .* camera.intrinsics"),
        (br.Camera.from_opencv(K, np.eye(3), (offset, offset), **SIZE), offset, "whole tuple"),
        (br.Camera.from_pytorch3d(np.eye(3), offset, **SIZE), offset, "pytorch3d .* camera.pose"),
    ]:
        with pytest.raises(br.InvalidArgumentError, match=message):
            renderer.gradients({loss_of(changed): None}, [wanted])


def test_no_gradient_is_lost_silently_through_picked_or_stacked_views(renderer):
    turns, offsets, angles = np.zeros((2, 3)), np.full((2, 3), 4.0), np.array([10.0, 20])
    converted = br.Camera.from_opencv(K, turns, offsets, **SIZE)
    for array in offsets, converted.pose:
        for part in converted[0], converted[1:][0], br.Camera.stack([converted, converted]):
            for others in {}, {loss_of(converted): None}:
                with pytest.raises(br.InvalidArgumentError, match="picked or stacked"):
                    renderer.gradients({loss_of(part): None} | others, [array])
    for camera, array in [
        (converted.replace(pose=br.array.asarray(converted.pose)), converted.pose),
        (converted.replace(pose=br.extrinsics(turns, offsets)), offsets),
        (br.Camera.orbit(azimuth=angles, distance=4, **SIZE), angles),
    ]:
        whole, rejoined = (
            renderer.gradients({loss_of(x): None}, [array])[array]
            for x in (camera, br.Camera.stack([camera[0], camera[1:]]))
        )
        assert whole.any()
        np.testing.assert_array_equal(rejoined, whole)


def test_a_mini_batch_of_fixed_poses(renderer):
    turns, offsets = np.zeros((4, 3)), np.full((4, 3), 4.0)
    camera = br.Camera.from_opencv(K, turns, offsets, **SIZE)
    loss = br.losses.l2(br.project(POINTS, camera).pixels, targets := np.zeros((4, 7, 2)))
    problem = br.Problem(
        {"loss": loss},
        [br.Adam(camera.intrinsics, 1)],
        batch=br.MiniBatch([turns, offsets, targets], 2),
    )
    first, *_, last = renderer.optimize(problem, steps=5)
    assert last.loss < first.loss


def test_three_vectors_are_not_taken_for_a_matrix():
    with pytest.raises(br.InvalidArgumentError, match=r"give it as \[3, 3, 1\]"):
        br.extrinsics(torch.rand(3, 3, requires_grad=True) + 1, np.zeros((3, 3)))


def test_a_huge_angle_is_refused(renderer):
    with pytest.raises(br.InvalidArgumentError, match="shorter than 100,000"):
        renderer.evaluate(br.extrinsics([1e30, 0, 0], [0, 0, 0]))


def test_nothing_is_kept_of_a_camera_that_is_gone():
    gc.collect()
    before = len(conversions._conversions)
    br.Camera.from_opencv(K, np.eye(3), [0, 0, 4], [0.1, 0, 0, 0], **SIZE)[0]
    gc.collect()
    assert len(conversions._conversions) == before
