"""The module that offers gsplat's interface."""

import importlib.machinery
import subprocess
import sys
import textwrap

import numpy as np
import pytest
import torch

import bitraster as br
from bitraster.compat.gsplat import rasterization
from tests.conformance import gaussians, misses
from tests.e2e.helpers import noise
from tests.e2e.scenes import splats, views


@pytest.mark.parametrize("packed", [False, True])
def test_it_matches_the_results_of_gsplat(gsplat_file, torch_device, packed):
    data = dict(np.load(gsplat_file))
    found = gaussians.through_gsplats_interface(None, data, packed, torch_device)
    assert not misses(gaussians.compare(found, data))


def arguments(**changes):
    scene, camera = splats(50), views()
    fx, fy, cx, cy = camera.intrinsics
    arrays = {
        "means": scene.means,
        "quats": scene.rotations,
        "scales": scene.scales,
        "opacities": scene.opacities,
        "colors": scene.features,
        "viewmats": np.concatenate([camera.pose, [[[0, 0, 0, 1]]] * 2], 1),
        "Ks": [[[fx, 0, cx], [0, fy, cy], [0, 0, 1]]] * 2,
    }
    tensors = {key: torch.tensor(x, dtype=torch.float32) for key, x in arrays.items()}
    return tensors | {"width": 41, "height": 30} | changes


def test_each_mode_stacks_its_images_and_signs_of_scales_are_ignored(cpu):
    frame = cpu.render(splats(50), views())
    depth = frame.depth[..., None]
    expected = depth / np.maximum(frame.alpha[..., None], np.float32(1e-10))
    modes = {"RGB": [frame.color], "D": [depth], "ED": [expected], "RGB+D": [frame.color, depth]}
    for mode, parts in modes.items():
        image, alpha, _ = rasterization(
            **arguments(render_mode=mode, scales=-arguments()["scales"])
        )
        assert np.array_equal(image, np.concatenate(parts, -1))
        assert np.array_equal(alpha[..., 0], frame.alpha)


def test_scenes_may_be_batched_with_colours_for_each_camera():
    colors = torch.tensor(noise(1, 3, 2, 50, 5, 3))
    single = arguments(sh_degree=1, backgrounds=torch.ones(2, 3))
    batched = {k: x.expand(3, *x.shape) if torch.is_tensor(x) else x for k, x in single.items()}
    image, _, meta = rasterization(**batched | {"colors": colors})
    assert torch.equal(image[2], rasterization(**single | {"colors": colors[2]})[0])
    assert (meta["n_batches"], meta["n_cameras"]) == (3, 2)
    assert meta["batch_ids"].bincount().tolist() == [len(meta["radii"]) // 3] * 3


def test_a_loss_on_meta_reaches_the_means_and_adds_to_the_images_share():
    found = []
    for weight in (0, 2):
        given = arguments(packed=False)
        given["means"].requires_grad_()
        image, _, meta = rasterization(**given)
        meta["means2d"].retain_grad()
        (image.sum() + weight * meta["means2d"].sum()).backward()
        found.append((meta["means2d"].grad, given["means"].grad))
    torch.testing.assert_close(found[1][0], found[0][0] + 2)
    assert not torch.equal(found[0][1], found[1][1])
    with pytest.raises(KeyError, match="has no 'isect_ids'"):
        meta["isect_ids"]


@pytest.mark.parametrize(
    "change",
    [
        {"sparse_grad": True},
        {"distributed": True},
        {"covars": torch.ones(50, 3, 3)},
        {"with_ut": True},
        {"radial_coeffs": torch.zeros(2, 6)},
        {"rolling_shutter": 1},
        {"camera_model": "ftheta"},
    ],
    ids=lambda change: next(iter(change)),
)
def test_an_argument_that_is_not_supported_raises(change):
    with pytest.raises(NotImplementedError, match=next(iter(change))):
        rasterization(**arguments(**change))


@pytest.mark.parametrize(
    ("change", "message"),
    [({"render_mode": "RGBD"}, "no mode"), ({"viewmats": torch.eye(4)}, "viewmats has shape")],
)
def test_a_bad_argument_is_named(change, message):
    with pytest.raises(br.InvalidArgumentError, match=message):
        rasterization(**arguments(**change))


@pytest.mark.parametrize("is_installed", [False, True])
def test_install_supplies_gsplat_or_replaces_only_its_rasterization(tmp_path, is_installed):
    if is_installed:
        (tmp_path / "gsplat").mkdir()
        (tmp_path / "gsplat/__init__.py").write_text("from .rendering import rasterization\n")
        (tmp_path / "gsplat/rendering.py").write_text("def rasterization(): pass\n")
        (tmp_path / "gsplat/strategy.py").write_text("")
    elif importlib.machinery.PathFinder.find_spec("gsplat"):
        pytest.skip("needs a Python without gsplat")
    program = """
        from gsplat.rendering import rasterization
        import gsplat
        print(rasterization is gsplat.rasterization, rasterization.__module__)
        try:
            import gsplat.strategy
        except ImportError as error:
            print(error)
    """
    (tmp_path / "program.py").write_text(textwrap.dedent(program))
    command = [sys.executable, "-m", "bitraster.compat", str(tmp_path / "program.py")]
    printed = subprocess.check_output(command, text=True)
    assert printed.startswith("True bitraster.compat.gsplat\n")
    assert ("install gsplat itself" in printed) != is_installed
