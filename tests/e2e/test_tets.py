import itertools

import numpy as np
import pytest

import bitraster as br
from bitraster import tets
from tests.e2e.finite_differences import check_gradients
from tests.e2e.helpers import noise, pinhole, pixel_camera, run_example
from tests.e2e.scenes import ball, length, views


def phi(field):
    return np.maximum(1 / (1 + np.exp(-field)), 1e-5)


def naive_render(field, camera):
    """In float64, by clipping each ray to each tetrahedron's four half-spaces."""
    fx, fy, cx, cy = camera.intrinsics.astype(np.float64)
    pose = camera.pose.reshape(3, 4).astype(np.float64)
    corners = (field.vertices @ pose[:, :3].T + pose[:, 3])[field.tets]
    to_weights = np.linalg.inv(np.concatenate([corners, np.ones((len(corners), 4, 1))], -1))
    values = float(field.sharpness) * field.sdf[field.tets].astype(np.float64)
    color = np.zeros((camera.height, camera.width, field.features.shape[1] + 1))
    for row, column in np.ndindex(color.shape[:2]):
        start, rate = (
            to_weights[:, 3],
            [(column + 0.5 - cx) / fx, (row + 0.5 - cy) / fy, 1, 0] @ to_weights,
        )
        near = np.where(rate > 0, -start / rate, -np.inf).max(1).clip(camera.near)
        far = np.where(rate < 0, -start / rate, np.inf).min(1).clip(max=camera.far)
        transmittance = 1
        for tet in sorted(np.flatnonzero(near < far), key=near.__getitem__):
            entry, leaving = (
                phi((start[tet] + z[tet] * rate[tet]) @ values[tet]) for z in (near, far)
            )
            if (alpha := 1 - leaving / entry) >= field.alpha_threshold and transmittance >= 1e-4:
                color[row, column] += (
                    transmittance
                    * alpha
                    * np.append(field.features[tet], (near[tet] + far[tet]) / 2)
                )
                transmittance *= 1 - alpha
    return color[..., :-1], color[..., -1]


@pytest.mark.parametrize(("distance", "near", "far"), [(3, 0, 9), (3, 2.5, 2.9), (0.75, 0, 9)])
def test_matches_a_naive_loop_in_any_order(renderer, distance, near, far):
    """The last camera is inside the grid. Overlaps defeat any sort by the tetrahedra's centres."""
    field = ball(3, 5)
    indices = np.concatenate([field.tets, np.argsort(noise(3, 30, 64))[:, :4]])
    field = field.replace(tets=indices, features=noise(4, len(indices), 5), alpha_threshold=1e-6)
    camera = views(1, 20, 23, near=near, far=far)
    camera.pose[0, 2, 3] = distance
    color, depth = naive_render(field, camera)
    frame = renderer.render(field, camera)
    # Overlapping ones that the near plane cuts all enter at one depth, and then go by index.
    np.testing.assert_allclose(frame.color[0], color, atol=3e-4)
    np.testing.assert_allclose(frame.depth[0], depth, atol=3e-4)


@pytest.mark.parametrize("projection", ["perspective", "orthographic"])
@pytest.mark.parametrize("near", [0.5, 2.5])
def test_gradients_match_finite_differences(renderer, projection, near):
    camera, field = views(projection=projection, near=near), ball(3, 2, sharpness=6)

    def build(pose, intrinsics=camera.intrinsics, **fields):
        images = tets.render(
            field.replace(**fields, alpha_threshold=0),
            camera.replace(pose=pose, intrinsics=intrinsics),
        )
        return [images.color, images.alpha, images.depth, images.normal]

    inputs = {
        "vertices": field.vertices,
        "sdf": field.sdf,
        "features": field.features,
        "pose": camera.pose,
    }
    check_gradients(renderer, build, inputs, step=2**-10, tolerance=3e-3)
    check_gradients(
        renderer, lambda **x: build(camera.pose, **x), {"intrinsics": camera.intrinsics}, step=2**-6
    )
    check_gradients(
        renderer, lambda **x: build(camera.pose, **x), {"sharpness": field.sharpness}, step=2**-2
    )


def test_stages_match_finite_differences(renderer):
    field = ball(4)

    def build(attributes, **fields):
        mesh = tets.surface(
            field.replace(**fields), max_vertices=300, max_faces=600, attributes=attributes
        )
        return [tets.gradients(field.replace(**fields)), mesh.vertices, mesh.attributes]

    inputs = {"vertices": field.vertices, "sdf": field.sdf}
    check_gradients(renderer, build, inputs | {"attributes": noise(1, 125, 2)}, step=3e-4)


@pytest.mark.parametrize("loss", [tets.eikonal, tets.normal_consistency])
def test_regularisers_match_float64(renderer, loss):
    import torch

    field = ball(3).replace(sdf=noise(1, 2, 64))
    vertices, sdf = (
        torch.tensor(x, dtype=torch.float64, requires_grad=True)
        for x in (field.vertices, field.sdf)
    )
    index = torch.tensor(field.tets).long()
    edges, rises = (
        vertices[index[:, 1:]] - vertices[index[:, :1]],
        sdf[:, index[:, 1:]] - sdf[:, index[:, :1]],
    )
    gradients = (edges.inverse() @ rises[..., None])[..., 0]
    normals = torch.nn.functional.normalize(gradients, dim=-1)
    sums = torch.zeros(2, 64, 3, dtype=torch.float64).index_add(
        1, index.ravel(), normals.repeat_interleave(4, 1)
    )
    cosines = (torch.nn.functional.normalize(sums, dim=-1)[:, index] * normals[:, :, None]).sum(-1)
    expected = (
        (gradients.norm(dim=-1) - 1).square().mean() if loss is tets.eikonal else 1 - cosines.mean()
    )
    expected.backward()
    total = loss(field).total
    found = renderer.gradients({total: None}, [field.vertices, field.sdf], outputs=[total])
    assert found.outputs[total] == pytest.approx(expected.item(), rel=1e-5)
    np.testing.assert_allclose(found[field.vertices], vertices.grad, atol=1e-5)
    np.testing.assert_allclose(found[field.sdf], sdf.grad, atol=1e-5)


@pytest.mark.parametrize("order", list(itertools.permutations(range(4)))[::5])
@pytest.mark.parametrize("squashed", [False, True])
def test_rays_along_faces_and_edges_leave_no_hole(renderer, order, squashed):
    """Pixel centres lie on the grid's vertices and edges. One layer may be squashed flat."""
    vertices, indices = tets.grid(4, 4)
    if squashed:
        vertices[vertices[:, 2] == 2, 2] = 0
    field = br.Tets(
        vertices + np.float32([4.5, 4.5, 5]),
        indices[:, order],
        -vertices[:, 2],
        sharpness=0.5,
        alpha_threshold=0,
    )
    for camera in (
        pixel_camera(9, 9),
        pinhole(9, 9, 16).replace(pose=np.column_stack([np.eye(3), [-4.5, -4.5, 0]])),
    ):
        frame = renderer.render(field, camera)
        np.testing.assert_allclose(frame.alpha[0, 1:-1, 1:-1], 1 - phi(-2) / phi(2), atol=1e-6)
        assert frame.stats["tets_degenerate"] == [
            0
        ]  # The filter has dropped them: their field is flat.
        found = renderer.backward(
            field, camera, alpha=np.pad(np.ones((1, 7, 7)), [(0, 0), (1, 1), (1, 1)])
        )
        assert np.abs(found.vertices).max() < 5


def test_flat_tetrahedra_add_nothing(renderer):
    field, camera = ball(3), views()
    square = np.float32([[-1, -1, 0], [1, -1, 0], [1, 1, 0], [-1, 1, 1e-12]])
    added = br.Tets(
        np.concatenate([field.vertices, square]),
        np.concatenate([field.tets, [[64, 65, 66, 67], [64, 64, 65, 21], [65, 21, 21, 21]]]),
        np.append(field.sdf, [1, -1, 1, -1]),
        np.concatenate([field.features, np.ones((3, 3))]),
        field.sharpness,
    )
    frame = renderer.render(added, camera)
    assert frame.fingerprint == renderer.render(field, camera).fingerprint
    assert frame.stats["tets_degenerate"] == [3, 3]
    assert not renderer.backward(added, camera, normal=frame.normal).vertices[64:].any()
    gradients = tets.gradients(added)
    assert not renderer.evaluate(gradients)[gradients][-3:].any()


def test_the_filter_never_changes_the_image(renderer):
    field = ball(10, sharpness=60)
    mask = tets.visible(field)
    kept = renderer.evaluate(mask)[mask] == 1
    assert 0 < kept.mean() < 0.3
    whole = renderer.render(field, views())
    part = renderer.render(
        field.replace(tets=field.tets[kept], features=field.features[kept]), views()
    )
    assert whole.fingerprint == part.fingerprint
    assert whole.stats["tets_kept"] == [kept.sum()] * 2


def test_a_million_tetrahedra_in_one_pixel_all_count(renderer):
    count, alpha = 1_000_000, 2**-20
    vertices = [[0, 0, 1], [2, 0, 1], [0, 2, 1], [0, 0, 3]]
    field = br.Tets(
        vertices,
        np.tile([0, 1, 2, 3], (count, 1)),
        [0, 0, 0, -4 * alpha],
        sharpness=1,
        alpha_threshold=0,
    )
    assert (
        renderer.render(field, pixel_camera(16, 16), outputs=["hit_count"]).hit_count.max() == count
    )


def test_only_the_last_of_very_many_is_visible(renderer):
    indices = np.zeros((2**24 + 1, 4), np.int32)
    indices[-1] = range(4)
    field = br.Tets([[0, 0, 1], [9, 0, 1], [0, 9, 1], [0, 0, 3]], indices, [1, 1, 1, -1])
    many, one = (
        renderer.render(x, pixel_camera(8, 8), outputs=["alpha"])
        for x in (field, field.replace(tets=indices[-1:]))
    )
    assert many.fingerprint == one.fingerprint
    assert many.stats["tets_kept"] == [1]


def test_the_surface_is_closed_outward_and_drawn_where_the_field_is(renderer):
    field = ball(16, sharpness=300)
    field.tets[::2] = field.tets[::2, [1, 0, 2, 3]]
    mesh = tets.extract_mesh(renderer, field, attributes=field.vertices)
    assert (mesh.attributes == mesh.vertices).all()
    np.testing.assert_allclose(length(mesh.vertices), 0.6, atol=0.012)
    half_edges = {(face[k], face[k - 1]) for face in mesh.faces.tolist() for k in range(3)}
    assert len(half_edges) == mesh.faces.size
    assert half_edges == {(b, a) for a, b in half_edges}
    assert np.linalg.det(mesh.vertices[mesh.faces]).sum() / 6 == pytest.approx(
        4 / 3 * np.pi * 0.6**3, rel=0.03
    )
    padded = tets.surface(field, max_vertices=len(mesh.vertices) + 9, max_faces=len(mesh.faces) + 9)
    alpha = renderer.render(padded, views()).alpha
    assert (alpha == renderer.render(mesh, views()).alpha).all()
    assert np.abs(alpha - renderer.render(field, views()).alpha).mean() < 0.02
    assert renderer.backward(padded, views(), alpha=np.ones(alpha.shape))[field.sdf].sum() < 0
    with pytest.raises(br.LimitError, match=f"{len(mesh.faces)} faces, but max_vertices is 5"):
        renderer.render(tets.surface(field, max_vertices=5, max_faces=5), views())
    assert tets.extract_mesh(renderer, field.replace(sdf=1 + 0 * field.sdf)).faces.shape == (0, 3)


@pytest.mark.parametrize(("curve", "middle"), [("exponential", 40), ("linear", 85), ("cosine", 85)])
def test_a_ramp_follows_the_fit(renderer, curve, middle):
    x, ramp = np.zeros(1), br.ramp(10, 160, 4, curve)
    problem = br.Problem({"x": br.losses.l2(x, [1]), "ramp": ramp}, [br.Adam(x, 0.1)])
    with renderer.optimize(problem, steps=7) as fit:
        assert [step.losses["ramp"] for step in fit][::2] == pytest.approx([10, middle, 160, 160])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"tets": [[0, 1, 2, 27]]}, r"grid\.tets: .*element \[0, 3\] is 27"),
        ({"sharpness": [1, 0]}, r"sharpness.*element \[1\] is not positive"),
        ({"alpha_threshold": 1}, "alpha_threshold"),
        ({"sdf": np.zeros(5)}, r"grid\.sdf"),
    ],
)
def test_bad_input_is_named(renderer, change, message):
    with pytest.raises(br.InvalidArgumentError, match=message):
        renderer.render(ball(2).replace(**change), views())


def test_example_turns_a_ball_into_a_torus(tmp_path):
    output = run_example("fit_sdf.py", "--size=40", "--cells=16", "--steps=250", folder=tmp_path)
    assert "genus 1" in output
    assert float(output.split()[-1]) < 0.03
