"""A warm cache gives what a cold one gives, whatever type a setting has."""

import enum
import gc
import math
import operator
import random
import weakref
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest
import torch

import bitraster as br
import bitraster.compat.nvdiffrast as dr
import bitraster.torch
from bitraster import compat
from bitraster._graph import cache
from bitraster._graph.graph import Graph
from bitraster._graph.lru import LruCache
from bitraster._graph.signature import Signature
from bitraster._torch import passes
from bitraster._transport.replicas import KnownDigests
from tests.e2e.helpers import noise, pinhole

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:Converting a tensor")

CAMERA = pinhole(8, 8, 8, far=10.0)
BALLS = br.Spheres(np.float32([[0, 0, 3], [0.2, 0, 3.01]]), np.float32([1, 1]), noise(0, 2, 3))
TEXELS, UV = noise(1, 4, 4, 1), noise(2, 1, 2, 2, 2)


class Opaque:
    """A number whose repr, hash and equality say nothing of its value."""

    def __init__(self, value):
        self.value = value

    def __float__(self):
        return float(self.value)

    def __index__(self):
        return self.value

    def __repr__(self):
        return "wrap"

    def __hash__(self):
        return 0

    def __eq__(self, other):
        return isinstance(other, Opaque)


class Level(enum.IntEnum):
    ONE = 1


class Boundary(enum.StrEnum):
    CLAMP = "clamp"


def settings_of_every_type():
    numbers = [0, 1, 2, -1, 2**40, 0.0, -0.0, 1.0, 0.5, 0.500001, math.inf, math.nan, -math.nan]
    wrappers = [
        lambda x: x,
        np.array,
        np.float32,
        np.float64,
        torch.tensor,
        lambda x: torch.tensor([x]),
        lambda x: torch.tensor(float(x), requires_grad=True),
        Decimal,
        Opaque,
        repr,
    ]
    others = [True, False, np.True_, np.int64(1), Fraction(1, 2), Fraction(1), Level.ONE, 10**400]
    words = ["wrap", "clamp", np.str_("clamp"), Boundary.CLAMP, b"clamp", ["clamp"], ""]
    return [*(wrap(x) for wrap in wrappers for x in numbers), *others, *words, None, np.ones(2)]


def outcome(function, *arguments):
    try:
        return function(*arguments)
    except Exception as error:
        return type(error), str(error)


def clear_caches():
    cache._templates.clear()
    passes._programs.clear()
    compat._compile.cache_clear()


def assert_warm_is_cold(run):
    settings = settings_of_every_type()
    cold = []
    for setting in settings:
        clear_caches()
        cold.append(outcome(run, setting))
    assert {type(result) for result in cold} == {bytes, tuple}  # Some are accepted, some refused.
    for seed in range(3):
        clear_caches()
        for i in random.Random(seed).sample(range(len(settings)), len(settings)):
            assert outcome(run, settings[i]) == cold[i], repr(settings[i])


FIELDS = {
    "float": lambda x: br.spheres.render(BALLS, CAMERA, background_depth=x).color,
    "integer": lambda x: br.spheres.render(BALLS, CAMERA, nearest=x).sphere_id,
    "flag": lambda x: br.spheres.render(BALLS, CAMERA, average_gradients=x).color,
    "nested enum": lambda x: br.ops.texture([br.Texture(TEXELS, "bilinear", x)], UV),
}


@pytest.fixture(scope="module")
def embedded():
    with br.embedded("cpu") as started:
        yield started


@pytest.mark.parametrize("field", FIELDS)
def test_messages(field):
    def message(setting, make_graph=cache.graph_of):
        value = FIELDS[field](setting)
        graph = make_graph([value])
        graph.name(value)
        return b"".join(op.SerializeToString() for op in graph.operators.values())

    with np.printoptions(precision=2, legacy="1.25"):
        assert_warm_is_cold(message)
        for setting in settings_of_every_type():
            assert outcome(message, setting) == outcome(message, setting, lambda _: Graph())


@pytest.mark.filterwarnings("ignore::bitraster.BlankImageWarning")
@pytest.mark.parametrize("field", FIELDS)
def test_programs_in_this_process(embedded, field):
    assert_warm_is_cold(
        lambda x: bitraster.torch.evaluate(embedded, FIELDS[field](x))[0].numpy().tobytes()
    )


def sample(**options):
    texels, uv = torch.tensor(TEXELS)[None], torch.tensor(UV)
    return dr.texture(texels, uv, torch.ones(1, 2, 2, 4), **options).numpy().tobytes()


@pytest.mark.parametrize("option", ["max_mip_level", "boundary_mode"])
def test_compatibility_stages(option):
    assert_warm_is_cold(lambda setting: sample(**{option: setting}))


@pytest.mark.parametrize("wrap", [torch.tensor, np.array])
def test_a_stage_setting_that_changes_in_place(wrap):
    level = wrap(0)
    first = sample(max_mip_level=level)
    level += 2
    assert first != sample(max_mip_level=level) == sample(max_mip_level=2)


@pytest.mark.parametrize("where", ["renderer", "embedded"])
def test_a_sweep_over_a_tensor(request, where):
    renderer = request.getfixturevalue(where)

    def image(gamma):
        return bitraster.torch.render(renderer, BALLS, CAMERA, gamma=gamma).color.numpy().tobytes()

    gammas = torch.logspace(-2, -4, 100)
    expected = [image(gamma.item()) for gamma in gammas]
    assert len(set(expected)) == 100
    assert [image(gamma) for gamma in gammas] == expected
    reused = torch.zeros(())
    assert [image(reused.copy_(gamma)) for gamma in gammas] == expected


def test_equal_settings_share_a_template():
    clear_caches()
    for _ in range(3):
        cache.graph_of([FIELDS["float"](Opaque(0.25))])
        cache.graph_of([FIELDS["float"](torch.tensor(0.25))])
    assert len(cache._templates) == 1


def test_a_hot_template_and_program_survive_many_cold_ones(embedded):
    def look_up(number):
        value = br.ramp(number + 1, 1, 1)
        cache.graph_of([value])
        signature = Signature([value])
        program = passes.Program.of(signature, [value], embedded.caller.options, False)
        return cache._templates.get(signature.key), program

    clear_caches()
    hot, first_cold = look_up(0), look_up(1)
    for number in range(2, 600):
        look_up(number)
        if number % 100 == 0:
            assert all(map(operator.is_, look_up(0), hot))
    assert len(cache._templates) == len(passes._programs) == 256
    assert not any(map(operator.is_, look_up(1), first_cold))


def test_a_hot_digest_survives_many_cold_ones():
    digests = KnownDigests()
    digests.note_success(["hot"])
    for number in range(10_000):
        assert "hot" in digests
        digests.note_success([f"cold {number}"])
    assert "cold 9999" in digests
    assert "cold 0" not in digests
    digests.note_miss(["hot"])
    assert "hot" not in digests


def test_threads_share_a_cache():
    squares = LruCache(8)

    def work(seed):
        hits = 0
        for key in random.Random(seed).choices(range(16), k=20_000):
            found = squares.get(key)
            assert found in (None, key * key)
            hits += found is not None
            squares.put(key, key * key)
        return hits

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(4)))
    assert len(squares) == 8


def test_caches_keep_no_array_alive(embedded):
    vectors = noise(0, 2, 3)
    reference = weakref.ref(vectors)
    cache.graph_of([br.ops.normalize(vectors)])
    bitraster.torch.evaluate(embedded, br.ops.normalize(vectors))
    del vectors
    gc.collect()
    assert reference() is None
