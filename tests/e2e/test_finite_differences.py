"""check_gradients notices a gradient that is slightly wrong, and says when it cannot tell."""

from types import SimpleNamespace

import numpy as np
import pytest

import bitraster as br
from bitraster import ops
from tests.e2e.finite_differences import InconclusiveError, WrongGradientError, check_gradients
from tests.e2e.helpers import noise, pinhole

BALL = br.shapes.blob(1)
VERTICES = BALL.vertices + np.float32([0, 0, 3])
CAMERA = pinhole(40, 48, 60)


def scaling(renderer, factor):
    """A renderer whose gradients are all multiplied by `factor`."""

    def gradients(upstream, wrt):
        found = renderer.gradients(upstream, wrt)
        return IdentityMap(wrt, [factor * found[array] for array in wrt])

    return SimpleNamespace(evaluate=renderer.evaluate, gradients=gradients)


class IdentityMap:
    def __init__(self, keys, values):
        self.values = dict(zip(map(id, keys), values, strict=True))

    def __getitem__(self, key):
        return self.values[id(key)]


def colors(vertices):
    return [ops.render_mesh(BALL.replace(vertices=vertices), CAMERA).color]


@pytest.mark.parametrize("factor", [0.998, 1.002])
def test_it_catches_a_gradient_that_is_scaled_slightly(renderer, factor):
    check_gradients(scaling(renderer, 1), colors, {"vertices": VERTICES}, step=2**-10)
    with pytest.raises(WrongGradientError, match="vertices"):
        check_gradients(scaling(renderer, factor), colors, {"vertices": VERTICES}, step=2**-10)


def dimly_lit(use):
    """The vertices place the faces, and `use` of them gives the normals for a dim light."""

    def build(vertices):
        mesh = BALL.replace(vertices=vertices)
        normals = ops.normals(mesh.replace(vertices=use(vertices))).vertex
        lighting = br.Lighting(ambient=[1, 1, 1], directions=[[1, 1, -2]], colors=[[0.01] * 3])
        return [ops.render_mesh(mesh.replace(normals=normals), CAMERA, lighting=lighting).color]

    return build, {"vertices": VERTICES}


def shared_rows(use):
    """Of 600 vectors, `use` of the first also shows faintly in a second output."""

    def build(vectors):
        first = ops.gather(use(vectors), [0])
        return [ops.normalize(vectors), ops.over(np.zeros((1, 3)), [0.95], first)]

    return build, {"vectors": 1 + noise(1, 600, 3) / 2}


@pytest.mark.parametrize("scene", [dimly_lit, shared_rows])
def test_it_catches_a_small_term_that_is_left_out(renderer, scene):
    """A copy of an array has a gradient of its own, so using one detaches that term."""
    check_gradients(renderer, *scene(lambda array: array))
    with pytest.raises(WrongGradientError):
        check_gradients(renderer, *scene(np.copy))


def test_it_does_not_pass_what_it_cannot_measure(renderer):
    def nearest(uv):
        return [ops.texture([br.Texture(noise(1, 8, 8, 1), "nearest")], uv)]

    with pytest.raises(InconclusiveError, match="no element changes smoothly"):
        check_gradients(renderer, nearest, {"uv": noise(2, 1, 4, 4, 2)})

    def drowned(background):
        """The image is so bright that rounding hides most of the background's effect."""
        return [ops.over(np.full((9, 1), 1e4), np.full(9, 0.5), background)]

    with pytest.raises(InconclusiveError, match="the error bound is"):
        check_gradients(renderer, drowned, {"background": noise(3, 9, 1)})
