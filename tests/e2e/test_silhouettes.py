"""Silhouettes and depth have gradients by default. A gradient that does not exist is an error."""

import numpy as np
import pytest

import bitraster as br
from bitraster import ops
from tests.benchmarks import disc
from tests.e2e.helpers import noise, pixel_camera, rectangle, unweld

ONES = np.ones((1, 32, 32))
CAMERA = pixel_camera(32, 32)


@pytest.mark.parametrize("welded", [True, False])
@pytest.mark.parametrize("faces", disc.DISCS)
@pytest.mark.parametrize(
    ("method", "tolerance"), [("antialias", 0.01), ("edge", 0.01), ("wide soft", 0.05)]
)
def test_area_of_a_disc_grows_with_its_radius(renderer, faces, welded, method, tolerance):
    assert abs(disc.relative_error(renderer, faces, welded, **disc.METHODS[method])) < tolerance


def test_default_soft_mask_has_the_right_sign_on_a_dense_disc(renderer):
    """So many faces saturate the halo out to its hard edge, whose motion has no gradient."""
    assert -0.5 < disc.relative_error(renderer, "1M", welded=True, silhouette="soft") < 0


def test_mask_only_loss_moves_each_side_outward(renderer):
    gradient = renderer.backward(rectangle(4.3, 6.2, 24.3, 16.2), CAMERA, alpha=ONES).vertices
    np.testing.assert_allclose(
        gradient, [[-5, -10, 0], [5, -10, 0], [5, 10, 0], [-5, 10, 0]], atol=0.4
    )


def test_depth_only_loss(renderer):
    gradient = renderer.backward(rectangle(4, 6, 24, 16, depth=3), CAMERA, depth=ONES).vertices
    assert gradient[:, 2].sum() == pytest.approx(200)


@pytest.mark.parametrize("method", ["antialias", "edge"])
def test_occlusion_between_sub_pixel_faces(renderer, method):
    def fine(mesh, color):
        vertices, faces = mesh.vertices, mesh.faces
        for _ in range(7):
            vertices, faces = br.shapes.subdivide(vertices, faces)
        return br.Mesh(vertices, faces, np.full((len(vertices), 1), color))

    front, back = (
        fine(rectangle(-3, -3.1, 15.3, 35), 1),
        fine(rectangle(-2, -2.3, 34, 34, depth=2), 0),
    )
    gradients = renderer.backward(
        br.Mesh.join([front, back]), CAMERA, color=ONES[..., None], silhouette=method
    )
    assert gradients[front.vertices][:, 0].sum() == pytest.approx(32, rel=0.04)
    assert not gradients[back.vertices].any()


def test_unwelded_and_inconsistently_wound_meshes_have_the_same_silhouette(renderer):
    ball = br.shapes.blob(4)
    flipped = np.where(noise(1, len(ball.faces), 1) > 0, ball.faces, ball.faces[:, ::-1])
    camera = br.Camera.orbit(ball, views=2, height=40, width=40)
    alphas = [
        renderer.render(mesh, camera).alpha
        for mesh in (ball, unweld(ball), ball.replace(faces=flipped))
    ]
    assert ((alphas[0] > 0) & (alphas[0] < 1)).sum() > 100
    np.testing.assert_array_equal(alphas[1], alphas[0])
    np.testing.assert_allclose(alphas[2], alphas[0], atol=1e-4)


def test_gradient_that_does_not_exist_is_an_error(renderer):
    mesh = rectangle(4, 6, 24, 16, attributes=np.ones((4, 1)))
    with pytest.raises(br.InvalidArgumentError, match="no gradient"):
        renderer.backward(mesh, CAMERA, alpha=ONES, silhouette="none")
    with pytest.raises(br.InvalidArgumentError, match='"attributes" has no gradient'):
        renderer.backward(mesh, CAMERA, alpha=ONES, wrt=[mesh.attributes])
    with pytest.raises(
        br.InvalidArgumentError, match="no output with an upstream gradient depends on it"
    ):
        _ = renderer.backward(mesh, CAMERA, alpha=ONES).attributes
    with pytest.raises(br.InvalidArgumentError, match="integers, which have no gradient"):
        renderer.gradients({ops.rasterize(mesh, CAMERA).face_id: None}, [mesh.vertices])


def test_soft_mask_counts_every_face_unless_capped(renderer):
    one = rectangle(0, 0, 16, 32)
    stack = one.replace(faces=np.tile(one.faces[:1], (50, 1)))
    p = np.exp(-100 * (2.5 / 16) ** 2)

    def render(max_faces):
        soft = br.SoftMask(sharpness=100, reach=0.25, max_faces=max_faces)
        return renderer.render(stack, CAMERA, silhouette="soft", soft=soft)

    assert render(0).alpha[0, 16, 18] == pytest.approx(1 - (1 - p) ** 50, rel=1e-5)
    assert render(30).alpha[0, 16, 18] == pytest.approx(1 - (1 - p) ** 30, rel=1e-5)
    assert render(30).stats["pixels_over_max_faces"] == [
        20 * 32 - render(0).stats["covered_pixels"][0]
    ]
    assert render(50).stats["pixels_over_max_faces"] == [0]


def test_stages_give_the_fused_renderers_image(renderer):
    mesh = br.shapes.blob(3)
    camera = br.Camera.orbit(mesh, views=2, height=50, width=60)
    raster = ops.rasterize(mesh, camera)
    staged, fused = (
        ops.antialias(raster, ops.interpolate(raster, mesh.attributes)),
        ops.render_mesh(mesh, camera),
    )
    assert (
        renderer.evaluate(*staged).fingerprint
        == renderer.evaluate(fused.color, fused.alpha).fingerprint
    )
