"""Bad input gets an error that names its cause, and the server goes on serving."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bitraster as br
from bitraster import ops
from tests.e2e.helpers import noise, pinhole, rectangle

MESH = rectangle(-1, -1, 1, 1, depth=2, attributes=noise(1, 4, 3))
TEXTURED = MESH.replace(attributes=None, uv=noise(2, 4, 2), textures=[noise(3, 4, 4, 3)])
CAMERA = pinhole(8, 8, 4)


def poked(array, index, value):
    changed = np.array(array, np.float64)
    changed[index] = value
    return changed


def camera(**changes):
    return dataclasses.replace(CAMERA, **changes)


CASES = [
    (
        MESH.replace(vertices=poked(MESH.vertices, (2, 1), np.nan)),
        r'"vertices": element \[2, 1\] is NaN',
    ),
    (
        MESH.replace(attributes=poked(MESH.attributes, (3, 0), 1e300)),
        r'"attributes": element \[3, 0\] is NaN or inf',
    ),
    (
        MESH.replace(faces=[[0, 1, 2], [0, 2, 4]]),
        r"faces: .* element \[1, 2\] is 4, outside \[0, 4\)",
    ),
    (MESH.replace(faces=[[0, -1, 2]]), r"element \[0, 1\] is -1"),
    (MESH.replace(faces=[[0, 1, 2**32 + 2]]), r"faces: element \[0, 2\] is 4294967298"),
    (MESH.replace(faces=[[0, 1, 2.5]]), "not an int32 index"),
    (MESH.replace(faces=[[0, 1, 2, 3]]), r"faces: .* \[1, 4\]; expected int32 \[F, 3\]"),
    (MESH.replace(faces=[[0, 1, 2], [0, 1]]), "faces is not a rectangular array"),
    (MESH.replace(vertices="bunny.obj"), "vertices must hold real numbers"),
    (MESH.replace(vertices=np.ones((4, 2))), r"vertices: .* expected float32 \[B\?, V, 3\]"),
    (
        MESH.replace(attributes=np.ones((3, 3))),
        r"rows of attributes.values: .* is 3, outside \[0, 3\)",
    ),
    (MESH.replace(attributes=np.ones((2, 4, 3))), "attributes.values: .* with B = 1"),
    (MESH.replace(attributes=br.Attribute(np.ones((3, 3)), "face")), "attributes.values: .* F = 2"),
    (MESH.replace(textures=[np.ones((1, 1, 3))]), "attributes or textures, not both"),
    (
        MESH.replace(attributes=br.Attribute(np.ones((4, 3)), "edge")),
        "layout is 'edge'; choose from 'vertex'",
    ),
    (TEXTURED.replace(uv=None), "uv.values: is required"),
    (
        TEXTURED.replace(uv=br.Attribute(np.ones((2, 2)), indices=MESH.faces)),
        r"uv.indices: .* \[0, 2\] is 2",
    ),
    (TEXTURED.replace(uv=np.ones((4, 3))), r"uv: .* expected float32 \[B, H, W, 2\]"),
    (TEXTURED.replace(face_materials=[0, 1]), r"face_materials: .* element \[1\] is 1"),
    (TEXTURED.replace(face_materials=[0, 0, 0]), "face_materials: .* with F = 2"),
    (TEXTURED.replace(textures=[np.ones((0, 4, 3))]), r"textures\[0\].texels: must not be empty"),
    (TEXTURED.replace(textures=[np.ones((1, 1, 3))] * 2), "face_materials: is required"),
    (
        TEXTURED.replace(textures=[np.ones((1, 1, 3)), np.ones((1, 1, 2))]),
        r"textures\[1\].texels: .* C = 3",
    ),
    (camera(height=0), "height and width must be positive"),
    (camera(height=-3), "height cannot be -3"),
    (camera(near=-1), "camera.near"),
    (camera(near=2, far=1), "camera.far"),
    (camera(near=np.nan), "camera.near"),
    (camera(intrinsics=None), "camera.intrinsics: is required"),
    (camera(pose=np.ones((2, 4))), "camera.pose: must have 3 or 4 rows"),
    (camera(pose=np.ones((0, 3, 4))), "views: there must be at least one"),
    (camera(intrinsics=[0, 4, 4, 4]), "fx and fy must be positive"),
    (camera(intrinsics=np.ones((2, 4)), pose=np.ones((3, 3, 4))), "camera.pose: .* with B = 2"),
    (br.Camera.look_at([0, 3, 0], height=8, width=8), "up must not lie along"),
    (br.Camera.look_at([0, 0, 3], fov=180, height=8, width=8), "between 0 and 180"),
    (MESH.transformed(br.pose(rotation=[0, 0, 0, 0])), "zero quaternion"),
    ({"subpixel_bits": 12}, "subpixel_bits: must lie between 2 and 8"),
    ({"silhouette": "soft", "soft": br.SoftMask(sharpness=0)}, "soft.sharpness"),
    ({"silhouette": "soft", "soft": br.SoftMask(reach=-1)}, "soft.reach"),
    ({"background": [0, 1]}, "background: .* C = 3"),
    ({"peel": np.full((1, 8, 8), 2)}, r"raster.peel: .* is 2, outside \[-1, 2\)"),
    ({"lighting": br.Lighting()}, "lighting: has no light"),
    ({"lighting": br.Lighting(directions=[[0, 0, 1]])}, "lighting.colors: is required"),
    ({"lighting": br.Lighting(harmonics=np.ones((5, 3)))}, "1, 4 or 9"),
    ({"outputs": ["colour"]}, "no output 'colour'; choose from color"),
    ({"dtype": "int32"}, "cannot be sent as int32"),
]


@pytest.mark.parametrize(("bad", "message"), CASES, ids=[message for _, message in CASES])
def test_error_names_the_cause(renderer, bad, message):
    before = renderer.render(MESH, CAMERA).fingerprint
    with pytest.raises(br.InvalidArgumentError, match=message):
        renderer.render(
            bad if isinstance(bad, br.Mesh) else MESH,
            bad if isinstance(bad, br.Camera) else CAMERA,
            **bad if isinstance(bad, dict) else {},
        )
    assert renderer.render(MESH, CAMERA).fingerprint == before


def test_bad_upstream_gradients(renderer):
    with pytest.raises(br.InvalidArgumentError, match=r"\[8, 8, 3\]; expected \[1, 8, 8, 3\]"):
        renderer.backward(MESH, CAMERA, color=np.ones((8, 8, 3)))
    with pytest.raises(br.InvalidArgumentError, match="at least one image"):
        renderer.backward(MESH, CAMERA)
    with pytest.raises(br.InvalidArgumentError, match="not a copy"):
        renderer.backward(MESH, CAMERA, alpha=np.ones((1, 8, 8)), wrt=[MESH.vertices.copy()])
    with pytest.raises(TypeError, match="unknown option 'culling'"):
        renderer.render(MESH, CAMERA, culling="back")


@pytest.mark.filterwarnings("ignore::bitraster.BlankImageWarning")
@given(data=st.data())
def test_stages_survive_any_shape_of_one_input(renderer, data):
    shapes = {
        "vertices": (4, 3),
        "values": (4, 2),
        "texels": (3, 3, 2),
        "ambient": (2,),
        "background": (2,),
        "matrix": (3, 4),
        "face_id": (1, 8, 8),
    }
    shapes[data.draw(st.sampled_from(sorted(shapes)))] = data.draw(
        st.lists(st.sampled_from([0, 1, 2, 3, 4, 8]), max_size=4)
    )
    x = {name: noise(1, *shape) for name, shape in shapes.items()}
    before = renderer.info().numerics_version
    try:
        mesh = br.Mesh(x["vertices"], MESH.faces).transformed(x["matrix"])
        raster = dataclasses.replace(
            ops.rasterize(mesh, CAMERA), face_id=(x["face_id"] * 1.99).astype(int)
        )
        albedo = ops.texture(
            [x["texels"]], ops.interpolate(raster, x["values"]), ops.slopes(raster, x["values"])
        )
        lit = ops.shade(
            albedo,
            ops.interpolate(raster, ops.normals(mesh).vertex),
            br.Lighting(ambient=x["ambient"]),
        )
        image = ops.composite(raster, lit, x["background"])
        outputs = [
            *ops.antialias(raster, image),
            *ops.edge_gradient(raster, image),
            ops.soft_mask(raster),
        ]
        assert (
            renderer.gradients(dict.fromkeys(outputs), [x["vertices"]])[x["vertices"]].shape
            == x["vertices"].shape
        )
    except br.InvalidArgumentError:
        assert renderer.info().numerics_version == before
