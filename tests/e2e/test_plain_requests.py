"""What a request may leave out, and the index buffers that it may carry as they are."""

import hashlib

import grpc
import numpy as np
import pytest

import bitraster as br
from bitraster._graph.values import Node
from bitraster.v1 import service_pb2, tensor_pb2
from tests.e2e import raw, scenes
from tests.e2e.helpers import serving


@pytest.fixture(scope="module")
def channel():
    with serving() as (server, _), raw.open_channel(server) as opened:
        yield opened


def triangle(faces):
    """A request for the picture of one triangle, with no pose and no colours."""
    tensors = {
        "vertices": np.float32([[-1, -1, 2], [0, 1, 2], [1, -1, 2]]),
        "lens": np.float32([8, 8, 4, 4]),
        "faces": faces,
    }
    camera = {"height": 8, "width": 8, "intrinsics": "lens"}
    mesh = {"vertices": "vertices", "faces": "faces", "camera": camera}
    return service_pb2.RenderRequest(
        graph={
            "tensors": [
                {
                    "name": name,
                    "dtype": f"DATA_TYPE_{array.dtype.name.upper()}",
                    "shape": array.shape,
                    "data": array.tobytes(),
                }
                for name, array in tensors.items()
            ],
            "operators": [{"render_mesh": {"mesh": mesh, "color": "color", "face_id": "ids"}}],
        },
        outputs=[{"name": "color"}],
    )


@pytest.mark.parametrize("dtype", [np.uint16, np.uint32])
def test_unsigned_indices_give_the_same_picture(channel, dtype):
    expected = raw.compute(channel, triangle(np.int32([[0, 1, 2]]))).outputs[0]
    assert np.frombuffer(expected.data, np.float32).max() == np.float32(0.8)
    request = triangle(dtype([[0, 1, 2]]))
    faces = request.graph.tensors[2]
    header = f"{np.dtype(dtype)}[1,3]".encode()
    faces.digest = "sha256:" + hashlib.sha256(header + faces.data).hexdigest()
    assert raw.compute(channel, request).outputs[0] == expected
    faces.data = b""
    assert raw.compute(channel, request).outputs[0] == expected


@pytest.mark.parametrize(
    ("faces", "message"),
    [
        (np.uint16([[0, 1, 65535]]), "65535"),
        (np.uint32([[0, 1, 3]]), "faces"),
        (np.uint32([[0, 1, 2**32 - 1]]), "4294967295, which is not below 2^31"),
    ],
)
def test_an_unsigned_index_out_of_range_is_named(channel, faces, message):
    error = raw.failure(raw.compute, channel, triangle(faces))
    assert error.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert message in error.details()


@pytest.mark.parametrize("name", ["color", "ids"])
def test_no_result_is_unsigned(channel, name):
    request = triangle(np.uint16([[0, 1, 2]]))
    request.outputs.add(name=name, dtype=tensor_pb2.DATA_TYPE_UINT16)
    assert "cannot be sent as uint16" in raw.failure(raw.compute, channel, request).details()


@pytest.mark.parametrize("silhouette", ["antialias", "edge"])
def test_the_servers_grey_is_the_clients(renderer, silhouette):
    blob, camera = br.shapes.blob(1), scenes.views()
    mesh = {"vertices": blob.vertices, "faces": blob.faces, "camera": camera.settings()}
    bare = Node("render_mesh", mesh=mesh, silhouette={"method": silhouette}).output("color")
    grey = br.ops.render_mesh(blob.replace(attributes=None), camera, silhouette=silhouette).color
    found = [
        renderer.gradients({image: np.ones(image.shape)}, [blob.vertices], outputs=[image])
        for image in (bare, grey)
    ]
    assert np.array_equal(found[0].outputs[bare], found[1].outputs[grey])
    np.testing.assert_allclose(found[0][blob.vertices], found[1][blob.vertices], atol=1e-4)


@pytest.mark.parametrize(
    "scene", [br.shapes.blob(1), scenes.cloud(40), scenes.ball(4), scenes.fog(5)]
)
def test_a_camera_without_a_pose_is_at_the_origin(renderer, scene):
    if isinstance(scene, br.Tets):
        scene = scene.replace(sdf=-scene.sdf)
    camera = br.Camera(height=9, width=9, intrinsics=[4, 4, 4.5, 4.5], far=3)
    found, expected = (renderer.render(scene, x) for x in (camera, camera.replace(pose=np.eye(4))))
    assert expected.alpha.any()
    assert found.fingerprint == expected.fingerprint
