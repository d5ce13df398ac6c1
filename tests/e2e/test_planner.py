"""Steps skip work that no reader can notice, so asking for more results must change no other."""

import itertools

import numpy as np
import pytest

import bitraster as br
from bitraster._graph.values import Node
from tests.e2e.helpers import noise


def textured_stages(filter_name, silhouette):
    """The UVs are read only where there are faces, and the texture's image only by one step."""
    mesh = br.shapes.blob(1)
    camera = br.Camera.orbit(mesh, views=2, height=40, width=64)
    raster = br.ops.rasterize(mesh, camera)
    uv, texels = noise(1, len(mesh.vertices), 2), noise(2, 8, 8, 3)
    surface = Node(
        "interpolate",
        attribute={"values": uv},
        face_id=raster.face_id,
        mesh=raster.face_id.node.settings["mesh"],
    )
    between = [surface.output("image"), surface.output("slopes")]
    color = br.ops.texture([br.Texture(texels, filter_name)], *between, face_id=raster.face_id)
    image = silhouette(raster, color).image
    return image, [*between, color], [mesh.vertices, uv, texels], raster.face_id


@pytest.mark.parametrize("filter_name", ["trilinear", "bilinear"])
@pytest.mark.parametrize("silhouette", [br.ops.antialias, br.ops.edge_gradient])
def test_a_tensor_that_is_asked_for_is_whole_and_changes_no_other(
    renderer, filter_name, silhouette
):
    image, between, inputs, face_id = textured_stages(filter_name, silhouette)
    empty = renderer.evaluate(face_id)[face_id] < 0
    alone = {value: renderer.evaluate(value)[value] for value in (image, *between)}
    assert 0 < empty.mean() < 1
    assert not any(alone[value][empty].any() for value in between)
    upstream = {image: noise(3, *image.shape)}
    fingerprints = set()
    for count in range(len(between) + 1):
        for more in itertools.combinations(between, count):
            gradients = renderer.gradients(upstream, inputs, outputs=[image, *more])
            fingerprints.add(gradients.fingerprint)
            for value in (image, *more):
                np.testing.assert_array_equal(gradients.outputs[value], alone[value])
    assert len(fingerprints) == 1


def test_antialiasing_leaves_an_image_that_has_another_reader(renderer):
    raster = br.ops.rasterize(mesh := br.shapes.blob(1), br.Camera.orbit(mesh, height=32, width=32))
    color = br.ops.interpolate(raster, mesh.attributes)
    passed_on = br.ops.edge_gradient(raster, color).image  # It shares the memory of `color`.
    blended, later = br.ops.antialias(raster, passed_on).image, br.ops.normalize(color)
    together = renderer.evaluate(blended, later)
    np.testing.assert_array_equal(together[later], renderer.evaluate(later)[later])
    np.testing.assert_array_equal(together[blended], renderer.evaluate(blended)[blended])
    assert (together[blended] != renderer.evaluate(color)[color]).any()
