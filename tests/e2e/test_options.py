"""The keyword options of `render` and its relatives. tests/typed_calls.py checks their types."""

import pydoc

import numpy as np
import pytest

import bitraster as br
import bitraster.torch
from bitraster import _scene_options
from tests.public_api import arguments_of

CAMERA = br.Camera.orbit(distance=5, height=4, width=4, far=10)
VERTICES, TETS = br.tets.grid(1)
VOLUME = br.Volume(np.ones((2, 2, 2)))
KINDS = {
    "Mesh": (br.shapes.cube(), br.ops.render_mesh, br.ops.RenderOptions),
    "Spheres": (br.Spheres([[0, 0, 0]], [1]), br.spheres.render, _scene_options.SphereOptions),
    "Gaussians": (
        br.Gaussians([[0, 0, 0]], [[1, 0, 0, 0]], [[1, 1, 1]], [1]),
        br.gaussians.render,
        _scene_options.GaussianOptions,
    ),
    "Tets": (br.Tets(VERTICES, TETS, VERTICES[:, 0]), br.tets.render, _scene_options.CommonOptions),
    "Volume": (VOLUME, br.volume.render, _scene_options.VolumeOptions),
}
ALPHA = np.ones((1, 4, 4))
OWN_KEYWORDS = {"outputs", "dtype", "wrt", *br.ops.IMAGE_NAMES}
CALLS = {
    "render": lambda r, scene, **options: r.render(scene, CAMERA, **options),
    "render_batch": lambda r, scene, **options: r.render_batch([(scene, CAMERA)], **options),
    "backward": lambda r, scene, **options: r.backward(scene, CAMERA, alpha=ALPHA, **options),
    "backward_batch": lambda r, scene, **options: r.backward_batch(
        [(scene, CAMERA, {"alpha": ALPHA})], **options
    ),
    "torch": lambda r, scene, **options: bitraster.torch.render(r, scene, CAMERA, **options),
}


def options_taken_by(render):
    return arguments_of(render) - {
        *(
            "mesh",
            "gaussians",
            "spheres",
            "field",
            "volume",
            "camera",
            "view",
            "options",
            "stepping",
        )
    }


@pytest.mark.parametrize("kind", KINDS)
def test_the_typed_options_are_those_of_the_scenes_renderer(kind):
    _, render, options = KINDS[kind]
    assert options.__optional_keys__ == options_taken_by(render)


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("kind", KINDS)
def test_an_unknown_option_is_named_with_the_choices(renderer, kind, call):
    scene, render, _ = KINDS[kind]
    choices = options_taken_by(render)
    of_another_kind = "gamma" if kind == "Mesh" else "cull"
    for name in ("backdrop", of_another_kind):
        with pytest.raises(TypeError) as raised:
            CALLS[call](renderer, scene, **{name: None})
        start, _, listed = str(raised.value).partition("hoose from ")
        assert start.startswith(f"unknown option {name!r} for {kind}; ")
        assert set(listed.split(", ")) - OWN_KEYWORDS == set(choices)
    assert CALLS[call](renderer, scene, background=[1, 1, 1])


def test_a_typo_is_named_with_what_was_meant(renderer):
    mesh = KINDS["Mesh"][0]
    for call, typo, meant in (
        (renderer.backward, "colour", "color"),
        (renderer.backward, "alpah", "alpha"),
        (renderer.render, "output", "outputs"),
        (renderer.render, "lightning", "lighting"),
    ):
        with pytest.raises(TypeError, match=f"'{typo}' for Mesh; did you mean '{meant}'"):
            call(mesh, CAMERA, **{typo: None})
    with pytest.raises(br.InvalidArgumentError, match="silhouette is 'edges'; choose from 'anti"):
        renderer.render(mesh, CAMERA, silhouette="edges")


def test_the_volume_stages_name_an_unknown_option():
    with pytest.raises(TypeError, match=r"'steps'; .*hoose from background, .*max_steps"):
        br.volume.render(VOLUME, CAMERA, steps=8)
    with pytest.raises(TypeError, match=r"'steps'; .*hoose from bound, .*max_steps"):
        br.volume.march(br.volume.rays(CAMERA), max_samples=8, steps=8)


def test_the_occupancy_option_replaces_the_volumes_own(renderer):
    grid = np.zeros((1, 4, 4, 4))
    grid[:, :2] = 1
    half = br.volume.occupancy(grid, 0.5)
    as_option = renderer.render(VOLUME, CAMERA, occupancy=half).fingerprint
    assert as_option == renderer.render(VOLUME.replace(occupancy=half), CAMERA).fingerprint
    assert as_option != renderer.render(VOLUME, CAMERA).fingerprint


def test_help_lists_every_option(renderer):
    text = pydoc.plain(pydoc.render_doc(renderer.render))
    for kind, (_, render, _) in KINDS.items():
        for name in options_taken_by(render):
            assert f" {name}: ({'Any scene' if name == 'background' else kind}) " in text
