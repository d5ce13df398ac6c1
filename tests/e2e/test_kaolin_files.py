"""The files that the Kaolin module reads and writes."""

import json

import numpy as np
import pytest
import torch
from PIL import Image
from torch.testing import assert_close

import bitraster as br
import bitraster.compat.kaolin as kal

POINTS = "v 0 0 0\nv 1 0 0 0.5 0.5 0.5\nv 1 1 0\nv 0 1 0\n"
OBJ = f"""mtllib a.mtl
{POINTS}vt 0 0.25
vt 1 1
vn 0 0 1
vn 0 1 0
f 1//1 2//1 3//1
usemtl wood
f 1/1/1 2/2/1 3/1/1 4/2/2
usemtl brass
f -1/-1/-1 -2/-2/-1 -3/-2/-1
"""
MTL = "newmtl wood\nmap_Kd a.png\nmap_d -imfchan g a.png\nnewmtl brass\nKd 1 0.5 0\n"


@pytest.fixture
def obj(tmp_path):
    (tmp_path / "a.obj").write_text(OBJ)
    (tmp_path / "a.mtl").write_text(MTL)
    Image.new("RGB", (2, 1), (10, 20, 30)).save(tmp_path / "a.png")
    return tmp_path / "a.obj"


def test_obj(obj):
    mesh = kal.io.obj.import_mesh(obj, with_materials=True, with_normals=True, triangulate=True)
    assert mesh.vertices.tolist() == [[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0]]
    assert mesh.faces.tolist() == [[0, 1, 2], [0, 1, 2], [0, 2, 3], [3, 2, 1]]
    assert mesh.uvs.tolist() == [[0, 0.75], [1, 0]]
    assert mesh.face_uvs_idx.tolist() == [[-1, -1, -1], [0, 1, 0], [0, 0, 1], [1, 0, 0]]
    assert_close(mesh.vertex_normals[:, 1], torch.tensor([0, 1 / 3, 1 / 4, 1]))
    assert mesh.material_assignments.tolist() == [-1, 1, 1, 0]
    brass, wood = mesh.materials
    assert (brass["material_name"], brass["Kd"].tolist()) == ("brass", [1, 0.5, 0])
    assert (wood["map_Kd"].tolist(), wood["map_d"].tolist()) == ([[[10, 20, 30]] * 2], [[[20]] * 2])


def test_obj_without_uvs_or_normals(obj):
    obj.write_text(POINTS + "f 1 2 3 4\n")
    plain = kal.io.obj.import_mesh(str(obj))
    assert (plain.faces.tolist(), plain.uvs, plain.materials) == ([[0, 1, 2, 3]], None, None)
    full = kal.io.obj.import_mesh(obj, with_materials=True, with_normals=True)
    assert (full.uvs.shape, full.face_uvs_idx.tolist()) == ((0, 2), [[-1] * 4])
    assert (full.face_uvs, full.vertex_normals) == (None, None)


def test_obj_with_faces_of_several_sizes(obj):
    utils = kal.io.utils
    with pytest.raises(utils.NonHomogeneousMeshError, match="triangulate=True"):
        kal.io.obj.import_mesh(obj)
    mesh = kal.io.obj.import_mesh(
        obj, heterogeneous_mesh_handler=utils.mesh_handler_naive_triangulate
    )
    assert mesh.faces.shape == (4, 3)
    with pytest.warns(UserWarning, match="skipping"):
        assert (
            kal.io.obj.import_mesh(
                obj, heterogeneous_mesh_handler=utils.heterogeneous_mesh_handler_skip
            )
            is None
        )


def test_errors_of_materials(obj):
    def read(handler=None):
        return kal.io.obj.import_mesh(obj, True, error_handler=handler, triangulate=True)

    obj.with_suffix(".png").unlink()
    with pytest.raises(kal.io.materials.MaterialLoadError, match="line 2"):
        read()
    with pytest.warns(UserWarning, match=r"a\.png"):
        assert read(kal.io.obj.skip_error_handler).materials[1] == {"material_name": "wood"}
    obj.with_suffix(".mtl").write_text("newmtl wood")
    with pytest.raises(kal.io.materials.MaterialNotFoundError, match="brass"):
        read()
    obj.with_suffix(".mtl").unlink()
    with pytest.raises(kal.io.materials.MaterialFileError, match=r"a\.mtl"):
        read()
    assert read(kal.io.obj.ignore_error_handler).material_assignments.tolist() == [-1] * 4


@pytest.mark.parametrize("line", ["v 1 2", "f 1 2 x", "f 0 1 2", "f -5 1 2"])
def test_a_malformed_obj(obj, line):
    obj.write_text(POINTS + line)
    with pytest.raises(br.MeshFileError, match="line 5"):
        kal.io.obj.import_mesh(obj)


@pytest.mark.parametrize("header", ["OFF\n# A comment\n3 1 0", "OFF 3 1 0", "OFF3 1 0", "3 1 0"])
def test_off(tmp_path, header):
    path = tmp_path / "a.off"
    path.write_text(f"{header}\n0 0 0\n1 0 0\n0 1 0\n3 0 2 1 255 0 9\n")
    mesh = kal.io.off.import_mesh(path, with_face_colors=True)
    assert mesh.vertices.tolist() == [[0, 0, 0], [1, 0, 0], [0, 1, 0]]
    assert (mesh.faces.tolist(), mesh.face_colors.tolist()) == ([[0, 2, 1]], [[255, 0, 9]])
    path.write_text(header)
    with pytest.raises(br.MeshFileError, match="ends before its 3 vertices"):
        kal.io.off.import_mesh(path)


def test_synthetic_view(tmp_path):
    Image.new("RGBA", (2, 1), (255, 0, 51, 7)).save(tmp_path / "3_rgb.png")
    np.save(tmp_path / "3_semantic.npy", np.int32([[0, 1]]))
    matrix = torch.arange(16.0).view(4, 4)
    camera = {
        "tf_mat": matrix.tolist(),
        "resolution": {"width": 2, "height": 1},
        "focal_length": 20,
        "horizontal_aperture": 10,
        "clipping_range": [1, 9],
    }
    metadata = {"camera_properties": camera, "asset_transforms": [["a", matrix.tolist()]]}
    (tmp_path / "3_metadata.json").write_text(json.dumps(metadata))
    expected = {
        "rgb": torch.tensor([[[1, 0, 0.2]] * 2]),
        "semantic": torch.tensor([[0, 1]], dtype=torch.int32),
        "normals": None,
        "metadata": {
            "cam_transform": matrix[:, :3],
            "asset_transforms": matrix,
            "cam_proj": torch.tensor([[2.0], [4], [-1]]),
            "clipping_range": [1, 9],
        },
    }
    found = kal.io.render.import_synthetic_view(tmp_path, 3, semantic=True, normals=True)
    assert_close(found, expected)


def test_timelapse(tmp_path, torch_device):
    timelapse, faces = kal.visualize.Timelapse(tmp_path), [torch.tensor([[0, 1, 2]])]
    uvs = [torch.tensor([[0, 0.25]] * 3)]
    timelapse.add_mesh_batch(0, "fit", faces_list=faces, uvs_list=uvs, face_uvs_idx_list=faces)
    for time in (1, 2):
        texture = torch.full((3, 2, 4), time / 2, device=torch_device, requires_grad=True)
        materials = [{"rgb": kal.render.materials.PBRMaterial(diffuse_texture=texture)}]
        vertices = [time * torch.eye(3, device=torch_device)]
        timelapse.add_mesh_batch(time, "fit", vertices, materials_list=materials)
    text = " ".join((tmp_path / "fit/mesh_0.usd").read_text().split())
    for part in [
        "startTimeCode = 0 endTimeCode = 2",
        "faceVertexIndices.timeSamples = { 0: [0, 1, 2], }",
        "primvars:st.timeSamples = { 0: [(0, 0.75),",
        "{ 1: [(1, 0, 0), (0, 1, 0), (0, 0, 1)], 2: [(2, 0, 0), (0, 2, 0), (0, 0, 2)], }",
        "2: @textures/mesh_0_rgb_2_diffuse.png@",
    ]:
        assert part in text
    with Image.open(tmp_path / "fit/textures/mesh_0_rgb_2_diffuse.png") as image:
        assert (image.size, image.getpixel((0, 0))) == ((4, 2), (255, 255, 255))
    with pytest.raises(ValueError, match=r"lengths \[1, 2\]"):
        timelapse.add_mesh_batch(3, "fit", vertices, faces * 2)
