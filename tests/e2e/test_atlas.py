"""Unwrapping meshes and padding textures."""

import hashlib
import os
import subprocess
import sys

import numpy as np
import pytest
import torch

import bitraster as br
from tests.e2e.helpers import noise, pixel_camera

BLOB = br.shapes.blob(2)


def corners(mesh):
    return mesh.uv.values[mesh.uv.indices]


def areas(triangles):
    padded = np.pad(np.float64(triangles), [(0, 0), (0, 0), (0, 3 - triangles.shape[-1])])
    a, b, c = padded.swapaxes(0, 1)
    return np.linalg.norm(np.cross(b - a, c - a), axis=1) / 2


def in_texture_space(mesh, size, **fields):
    points = np.pad(mesh.uv.values * size, [(0, 0), (0, 1)], constant_values=1)
    return br.Mesh(points, mesh.uv.indices, **fields)


def chart_numbers(mesh):
    """A number for each UV, shared by those that faces connect."""
    numbers, faces = np.arange(len(mesh.uv.values)), mesh.uv.indices
    while (numbers[faces] != numbers[faces[:, :1]]).any():
        np.minimum.at(numbers, faces, numbers[faces].min(1, keepdims=True))
    return numbers


@pytest.mark.parametrize("mesh", [BLOB, br.shapes.blob(5)], ids=["whole", "in pieces"])
def test_charts_keep_proportions_and_do_not_overlap(cpu, mesh):
    flat = br.atlas.unwrap(mesh, 256)
    assert flat.vertices is mesh.vertices
    assert flat.faces is mesh.faces
    assert flat.attributes is mesh.attributes
    assert 0 < flat.uv.values.min() < flat.uv.values.max() < 1
    used = areas(corners(flat))
    assert used.sum() > 0.35
    density = used / areas(mesh.vertices[mesh.faces])
    assert np.percentile(density, 99) < 3 * np.percentile(density, 1)
    covered = cpu.render(in_texture_space(flat, 512), pixel_camera(512, 512)).face_id >= 0
    assert covered.mean() == pytest.approx(used.sum(), rel=0.005)


@pytest.mark.parametrize(("size", "padding"), [(64, 1), (128, 4), (200, 9)])
def test_charts_lie_apart_by_the_padding(size, padding):
    flat = br.atlas.unwrap(BLOB, size, padding)
    weights = np.linspace(0, 1, 4, endpoint=False)[:, None, None, None]
    edges = weights * corners(flat) + (1 - weights) * np.roll(corners(flat), 1, 1)
    points = size * edges.reshape(-1, 2)
    charts = np.tile(chart_numbers(flat)[flat.uv.indices].ravel(), 4)
    assert len(set(charts)) > 3
    for chart in set(charts):
        offsets = np.abs(points[charts == chart, None] - points[charts != chart])
        assert np.linalg.norm(np.minimum(offsets, size - offsets), axis=-1).min() >= padding


@pytest.mark.parametrize(("scale", "offset"), [(1e-6, 0), (1e6, 0), (1, 5e6)])
def test_units_do_not_matter(scale, offset):
    flat = br.atlas.unwrap(BLOB.replace(vertices=np.float64(BLOB.vertices) * scale + offset), 128)
    assert areas(corners(flat)).min() > 0
    assert areas(corners(flat)).sum() > 0.3


def test_faces_without_area_get_one_point_of_a_neighbour():
    thin = BLOB.faces[:5, [0, 0, 1]]
    vertices = np.vstack([BLOB.vertices, [[9, 9, 9]] * 3])
    faces = np.vstack([thin, BLOB.faces, [len(BLOB.vertices) + np.arange(3)]])
    flat = br.atlas.unwrap(br.Mesh(vertices, faces), 128)
    assert 0 < flat.uv.values.min() < flat.uv.values.max() < 1
    assert (np.ptp(corners(flat)[[0, 1, 2, 3, 4, -1]], axis=1) == 0).all()
    for face, points in zip(thin, flat.uv.indices, strict=False):
        assert points[0] in flat.uv.indices[5:-1][np.isin(BLOB.faces, face)]


def test_old_textures_go():
    cube = br.shapes.cube()
    mesh = cube.replace(uv=cube.vertices[:, :2], textures=[np.ones((2, 2, 3))], face_materials=[0])
    flat = br.atlas.unwrap(mesh.replace(vertices=torch.tensor(cube.vertices)[None]), 32)
    assert (flat.textures, flat.face_materials) == ((), None)


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs Linux")
def test_another_process_on_one_core_gives_the_same_uvs():
    code = """
import hashlib, os
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
import bitraster as br
uv = br.atlas.unwrap(br.shapes.blob(3), 128).uv
print(hashlib.sha256(uv.values[uv.indices]).hexdigest())
"""
    printed = subprocess.check_output([sys.executable, "-c", code], text=True, timeout=120)
    ours = corners(br.atlas.unwrap(br.shapes.blob(3), 128))
    assert printed.strip() == hashlib.sha256(ours).hexdigest()


@pytest.mark.parametrize(
    ("mesh", "options", "message"),
    [
        (BLOB.transformed(np.eye(4)), {}, "lazy"),
        (BLOB.replace(faces=BLOB.faces + 1), {}, "not an index"),
        (BLOB.replace(faces=[]), {}, "no faces"),
        (BLOB.replace(vertices=BLOB.vertices * np.nan), {}, "nan"),
        (BLOB.replace(vertices=BLOB.vertices * [1, 0, 0]), {}, "no area"),
        (BLOB, {"size": 8}, "charts do not fit"),
        (BLOB, {"size": 0}, "size 0"),
        (BLOB, {"size": 64.5}, "integers"),
        (BLOB, {"padding": -1}, "padding -1"),
    ],
)
def test_what_cannot_be_unwrapped(mesh, options, message):
    with pytest.raises(br.InvalidArgumentError, match=message):
        br.atlas.unwrap(mesh, **options)


def test_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "xatlas", None)
    with pytest.raises(br.UnavailableError, match=r"bitraster\[unwrap\]"):
        br.atlas.unwrap(BLOB)


def test_a_failure_of_xatlas_is_reported(monkeypatch, tmp_path):
    (tmp_path / "xatlas.py").write_text("raise ImportError('built for another machine')")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(br.UnavailableError, match=r"xatlas failed.*another machine"):
        br.atlas.unwrap(BLOB)


def test_a_machine_with_one_processor_is_refused(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 1)
    with pytest.raises(br.UnavailableError, match="two processors"):
        br.atlas.unwrap(BLOB)


@pytest.mark.parametrize("filtering", ["bilinear", "trilinear"])
def test_padding_removes_seams(cpu, filtering):
    flat = br.atlas.unwrap(BLOB, 128)
    colors = br.Attribute(BLOB.vertices / 4 + 0.5, indices=BLOB.faces)
    baked = cpu.render(
        in_texture_space(flat, 128, attributes=colors), pixel_camera(128, 128), silhouette="none"
    )
    camera = br.Camera.orbit(BLOB, views=4, height=96, width=96)
    expected = cpu.render(BLOB.replace(attributes=colors), camera).color

    def error(texels):
        mesh = flat.replace(attributes=None, textures=[br.Texture(texels, filtering)])
        return np.percentile(np.abs(cpu.render(mesh, camera).color - expected), 99.5)

    assert error(baked.color) > 0.15
    assert error(br.atlas.pad(baked.color, baked.face_id >= 0)) < 0.02


def test_usage_marks_the_texels_to_keep(cpu):
    texels = noise(0, 64, 64, 3)
    mesh = br.atlas.unwrap(BLOB, 64).replace(attributes=None, textures=[texels])
    camera = br.Camera.orbit(BLOB, height=128, width=128)
    frame = cpu.render(mesh, camera, outputs=["color", "usage"])
    padded = br.atlas.pad(texels, frame.usage[0])
    assert (frame.usage[0] > 0).mean() > 0.9  # Through mip levels, though one view sees only half.
    assert (padded != texels).mean() > 0.5
    again = cpu.render(mesh.replace(textures=[padded]), camera)
    assert np.abs(again.color - frame.color).mean() < 1e-3


@pytest.mark.parametrize("shape", [(1, 1), (1, 70), (37, 101), (256, 3)])
@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32, np.float64])
def test_one_texel_fills_any_texture(shape, dtype):
    texels, seen = np.zeros((*shape, 2), dtype), np.zeros(shape, bool)
    texels[-1, -1], seen[-1, -1] = (200, 3), True
    padded = br.atlas.pad(texels, seen)
    assert padded.dtype == dtype
    np.testing.assert_array_equal(padded, np.broadcast_to([200, 3], texels.shape))
    assert texels.sum() == 203


def test_each_texel_takes_the_nearer_colour_and_unseen_ones_are_not_read():
    texels, seen = np.full((64, 64, 1), np.nan), np.zeros((64, 64), bool)
    texels[:, :3], texels[:, 50] = 0.1, 0.7
    seen[:, :3] = seen[:, 50] = True
    padded = br.atlas.pad(torch.tensor(texels), seen)
    np.testing.assert_array_equal(padded[seen], texels[seen])
    np.testing.assert_allclose(padded[:, :20], 0.1, atol=1e-6)
    np.testing.assert_allclose(padded[:, 34:], 0.7, atol=1e-6)


@pytest.mark.parametrize(
    ("texels", "seen", "message"),
    [
        (np.ones((4, 4, 3)), np.zeros((4, 4)), "no texel was seen"),
        (np.ones((4, 4, 3)), np.ones((4, 5)), "shape"),
        (np.ones((4, 4)), np.ones((4, 4)), "shape"),
        (br.ops.normalize(np.ones((4, 4, 3))), np.ones((4, 4)), "lazy"),
    ],
)
def test_what_cannot_be_padded(texels, seen, message):
    with pytest.raises(br.InvalidArgumentError, match=message):
        br.atlas.pad(texels, seen)
