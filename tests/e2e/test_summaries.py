"""What scenes and results look like at a prompt and in a notebook."""

import io

import numpy as np
import pytest
from PIL import Image

import bitraster as br
from tests.e2e import scenes

BLOB = br.shapes.blob(2)


def test_a_mesh_shows_its_shapes():
    mesh = br.Mesh(BLOB.vertices, BLOB.faces.tolist(), textures=[br.Texture(np.ones((2, 2, 3)))])
    assert repr(mesh).startswith("Mesh(vertices=float32[162, 3], faces=[[0, ")
    assert repr(mesh).endswith("... 320 in all], textures=[Texture(texels=float64[2, 2, 3])])")
    assert "vertices=Value(transform.output)" in repr(BLOB.transformed(np.eye(4)))


@pytest.mark.parametrize("scene", [BLOB, scenes.cloud(500), scenes.ball(4), scenes.fog(9)])
def test_scenes_and_results_are_short(renderer, scene):
    camera = scenes.views()
    frame = renderer.render(scene, camera)
    gradients = renderer.backward(scene, camera, color=frame.color)
    assert max(len(repr(item)) for item in (scene, camera, frame, gradients)) < 200
    assert "color=float32[2, 30, 41, 3]" in repr(frame)
    assert gradients.fingerprint in repr(gradients)


def test_results_list_their_arrays(renderer):
    matrix = br.pose(scale=[1, 2, 3])
    assert repr(renderer.evaluate(matrix)).startswith("Results([float32[3, 4]], fingerprint='")


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_a_frame_is_a_picture_of_its_views(renderer, dtype):
    frame = renderer.render(BLOB, br.Camera.orbit(BLOB, views=9, height=6, width=10), dtype=dtype)
    picture = np.asarray(Image.open(io.BytesIO(frame._repr_png_())))
    sixth = frame.color[5] if dtype == "uint8" else 255 * frame.color[5]
    assert picture.shape == (12, 40, 3)
    np.testing.assert_allclose(picture[6:, 10:20], sixth, atol=0.51)


def test_a_frame_without_colours_shows_what_it_has(renderer):
    camera = br.Camera.orbit(BLOB, height=6, width=10)
    for output in "alpha", "depth", "normal":
        png = renderer.render(BLOB, camera, outputs=[output])._repr_png_()
        assert np.asarray(Image.open(io.BytesIO(png))).max() > 200
    assert renderer.render(BLOB, camera, outputs=["face_id"])._repr_png_() is None
