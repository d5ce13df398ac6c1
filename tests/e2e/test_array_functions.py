"""Each array function: its accuracy, its kinks, its larger sizes, and its errors."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import bitraster as br
import bitraster.array as xp
import bitraster.torch
from tests.e2e.function_errors import BINARY_ULPS, UNARY_ULPS, largest_error
from tests.e2e.helpers import assert_pinned, noise
from tests.e2e.scenes import views


def value_of(renderer, value):
    return renderer.evaluate(value)[value]


def any_floats(seed, count=100_000):
    """Of every size, then ordinary ones, and then those nearest to multiples of a right angle."""
    bits = np.random.PCG64(seed).random_raw(count).astype(np.uint32).view(np.float32)
    angles = np.float32(np.arange(count) * (np.pi / 2))
    ordinary = [noise(seed, count) * np.float32(scale) for scale in (1, 10, 100)]
    return torch.from_numpy(np.concatenate([bits, *ordinary, angles, np.float32([0, 1, -1, 2])]))


@pytest.mark.parametrize("name", UNARY_ULPS | BINARY_ULPS)
def test_errors_are_within_the_stated_ulps(renderer, name):
    def evaluate(value):
        results = renderer.evaluate(value)
        assert_pinned(renderer, f"function {name}", results.fingerprint)
        return torch.from_numpy(results[value])

    operands = (
        [any_floats(1)] if name in UNARY_ULPS else [any_floats(1), any_floats(2).roll(100_000)]
    )
    assert 0 < largest_error(evaluate, name, *operands) <= (UNARY_ULPS | BINARY_ULPS)[name]


def test_special_cases_are_those_of_numpy(renderer):
    special = np.float32([-3, -2, -1, -0.5, -0.0, 0, 0.5, 1, 2, 3])
    a, b = (x.ravel() for x in np.meshgrid(special, special))
    for ours, theirs in [
        (xp.pow, np.power),
        (xp.atan2, np.arctan2),
        (xp.remainder, np.remainder),
        (xp.floor_divide, np.floor_divide),
        (xp.logical_xor, np.logical_xor),
        (xp.logical_and, np.logical_and),
        (xp.logical_or, np.logical_or),
        (xp.greater_equal, np.greater_equal),
    ]:
        with np.errstate(all="ignore"):
            expected = theirs(a, b).astype(np.float32)
        kept = np.isfinite(expected)
        np.testing.assert_allclose(value_of(renderer, ours(a[kept], b[kept])), expected[kept], 1e-6)
    halves = np.arange(-6, 7) / 2
    for name in ("round", "trunc", "ceil", "sign"):
        assert (value_of(renderer, getattr(xp, name)(halves)) == getattr(np, name)(halves)).all()


@pytest.mark.parametrize(
    ("function", "x", "gradient"),
    [
        (xp.abs, [0, -2], [0, -1]),
        (xp.relu, [0, 1], [0, 1]),
        (lambda x: xp.maximum(x, 1), [1, 2, 0], [0.5, 1, 0]),
        (lambda x: xp.minimum(x, x), [1], [1]),
        (lambda x: xp.clip(x, 0, 1), [-1, 0, 1, 2], [0, 1, 1, 0]),
        (lambda x: xp.clip(5, None, x), [4, 5], [1, 0]),
        (xp.max, [3, 1, 3], [0.5, 0, 0.5]),
        (xp.prod, [2, 0, 3], [0, 6, 0]),
        (xp.linalg.vector_norm, [0, 0], [0, 0]),
        (lambda x: xp.where(x > 0, xp.sqrt(x), 0), [0, 4], [0, 0.25]),
        (lambda x: xp.atan2(x, x), [0], [0]),
        (lambda x: x**2, [0, -3], [0, -6]),
        (lambda x: 0**x, [2], [0]),
        (lambda x: xp.logaddexp(x, 0), [0], [0.5]),
        (lambda x: x * xp.stop_gradient(x), [3], [3]),
        (lambda x: xp.max_pool2d(x.reshape(1, 2, 1), (1, 2)), [7, 7], [1, 0]),
    ],
)
def test_gradients_at_kinks_and_ties(renderer, function, x, gradient):
    x = xp.asarray(np.float32(x))
    assert renderer.gradients({function(x): None}, [x])[x].tolist() == gradient


def compare_with_torch(renderer, ours, theirs, *arrays, tolerance=1e-5):
    """Values and gradients. Returns the fingerprints."""
    tensors = [torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in arrays]
    value, exact = ours(*arrays), theirs(*tensors)
    assert value.shape == exact.shape
    upstream = np.asarray(noise(99, *value.shape))
    found = renderer.gradients({value: upstream}, arrays, outputs=[value])
    gradients = torch.autograd.grad(exact, tensors, torch.tensor(upstream).double())
    pairs = zip(
        [found.outputs[value], *(found[x] for x in arrays)], [exact, *gradients], strict=True
    )
    for result, expected in pairs:
        expected = expected.detach().numpy()
        assert np.abs(result - expected).max() <= tolerance * np.abs(expected).max()
    return f"{found.outputs.fingerprint} {found.fingerprint}"


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((130, 70), (70, 67)),
        ((64, 16), (16, 128)),
        ((17, 1100), (1100, 20)),
        ((3, 5, 211, 33), (33, 18)),
        ((2, 1, 40, 9), (3, 9, 50)),
        ((1300, 24), (24, 3)),
        ((1300,), (4, 1300, 2)),
        ((4200, 1, 64), (64, 64)),  # Too many partial sums to hold at once.
    ],
    ids=str,
)
def test_products_of_every_kind_of_size(renderer, left, right):
    bits = compare_with_torch(renderer, xp.matmul, torch.matmul, noise(1, *left), noise(2, *right))
    assert_pinned(renderer, f"matmul {left} {right}", bits)


@pytest.mark.parametrize("name", ["sum", "mean", "max"])
@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((70_001,), (0,)),
        ((9, 1500), (1,)),
        ((3001, 33), (0,)),
        ((50, 3, 70), (0, 2)),
        ((40, 70_000), (0,)),
    ],
    ids=str,
)
def test_long_reductions(renderer, name, shape, axes):
    theirs = torch.amax if name == "max" else getattr(torch, name)
    bits = compare_with_torch(
        renderer, lambda x: getattr(xp, name)(x, axes), lambda x: theirs(x, axes), noise(1, *shape)
    )
    assert_pinned(renderer, f"{name} {shape} {axes}", bits)


def test_a_row_does_not_depend_on_its_batch_nor_a_shared_gradient_on_its_order(renderer):
    x, weights, biases = noise(1, 5, 700, 40), noise(2, 40, 24), noise(3, 24)

    def run(items):
        rows = xp.tanh(xp.matmul(items, weights) + biases)
        loss = xp.mean(rows)
        return renderer.gradients({loss: None}, [weights, biases], outputs=[rows, loss]), rows, loss

    (whole, rows, loss), (turned, _, turned_loss) = run(x), run(x[::-1])
    assert turned.fingerprint == whole.fingerprint
    assert turned.outputs[turned_loss] == whole.outputs[loss]
    alone, row, _ = run(x[3, 600])
    assert (alone.outputs[row] == whole.outputs[rows][3, 600]).all()
    sums = [value_of(renderer, xp.sum(y, axis)) for y, axis in ((x, 1), (x[2].T.copy(), 1))]
    assert (sums[0][2] == sums[1]).all()


def channels_first(function):
    return lambda x, *rest: function(x.permute(0, 3, 1, 2), *rest).permute(0, 2, 3, 1)


@pytest.mark.parametrize(
    ("image", "weights", "options"),
    [
        ((2, 9, 11, 3), (3, 3, 3, 4), {"padding": 1}),
        ((1, 12, 13, 4), (2, 3, 2, 6), {"stride": (2, 3), "padding": (0, 4), "groups": 2}),
        ((3, 10, 9, 2), (3, 2, 1, 2), {"dilation": (3, 2), "stride": 2, "groups": 2}),
        ((1, 2, 1100, 1), (1, 5, 1, 1), {}),
    ],
)
def test_convolution(renderer, image, weights, options):
    compare_with_torch(
        renderer,
        lambda x, w: xp.conv2d(x, w, **options),
        channels_first(lambda x, w: functional.conv2d(x, w.permute(3, 2, 0, 1), **options)),
        noise(1, *image),
        noise(2, *weights),
    )


@pytest.mark.parametrize("name", ["avg_pool2d", "max_pool2d"])
@pytest.mark.parametrize("options", [{}, {"stride": 1, "padding": 1}, {"stride": (2, 1)}])
def test_pooling(renderer, name, options):
    compare_with_torch(
        renderer,
        lambda x: getattr(xp, name)(x, (3, 2), **options),
        channels_first(lambda x: getattr(functional, name)(x, (3, 2), **options)),
        noise(1, 2, 10, 7, 3),
    )


def test_indexing_and_moving_follow_numpy(renderer):
    x = noise(1, 4, 5, 6)
    rows, mask = np.array([[0, -1], [2, 2]]), x[..., 0] > 0
    keys = [rows, (1, rows), (..., [5, 0]), (slice(1, None), rows, [1, -2]), mask, (mask, 2), []]
    keys += [(None, ..., rows, 1), (slice(None), [True, False] * 2 + [True]), (rows, None), ()]
    pairs = [(xp.asarray(x)[key], x[key]) for key in keys]
    lifted = xp.asarray(x)
    pairs += [
        (xp.moveaxis(x, (0, 1), (-1, 0)), np.moveaxis(x, (0, 1), (-1, 0))),
        (xp.squeeze(xp.expand_dims(x, (0, -1)), 0), x[..., None]),
        (xp.flip(x, (0, 2)), np.flip(x, (0, 2))),
        (xp.broadcast_to(x[:, :1], (2, 4, 3, 6)), np.broadcast_to(x[:, :1], (2, 4, 3, 6))),
        (xp.unstack(x, axis=-1)[4], x[..., 4]),
        ([*lifted][2].T, x[2].T),
        (lifted.mT, x.swapaxes(1, 2)),
        (xp.concat([x, x[0]], axis=None), np.concatenate([x, x[0]], axis=None)),
        (xp.argmax(x, axis=1), x.argmax(1).astype(np.int32)),
        (xp.argmin(np.zeros(70)), np.int32(0)),
        (xp.take_along_axis(x, xp.argmin(x, -1, keepdims=True)), x.min(-1, keepdims=True)),
        (xp.asarray(rows)[::-1, 0], rows[::-1, 0].astype(np.int32)),
        (lifted[xp.astype(xp.asarray([1.9, -1.2]), xp.int32)], x[[1, -1]]),
        (xp.any(lifted > 0.9, axis=2), np.float32((x > 0.9).any(2))),
        (xp.all(lifted < 0.9, axis=0), np.float32((x < 0.9).all(0))),
        (xp.sum(x, axis=()), x),
        (xp.full((2, 3), 7) + xp.ones_like(x[0, 0, :3]), np.full((2, 3), 8, np.float32)),
    ]
    results = renderer.evaluate(*(value for value, _ in pairs))
    for i, (value, expected) in enumerate(pairs):
        assert (value.shape, value.dtype) == (expected.shape, expected.dtype), i
        np.testing.assert_array_equal(results[value], expected, str(i), strict=True)
    a, b = x[..., :3], x[0, :, 3:]
    np.testing.assert_allclose(value_of(renderer, xp.linalg.cross(a, b)), np.cross(a, b), atol=1e-6)
    np.testing.assert_allclose(
        value_of(renderer, xp.std(x, 1, correction=1)), x.std(1, ddof=1), 1e-5
    )


def test_noise_has_its_distribution_and_follows_seed_and_step(renderer):
    uniform, normal = (
        value_of(renderer, draw(200_000, seed=1)) for draw in (xp.uniform, xp.normal)
    )
    assert 0 <= uniform.min() < uniform.max() < 1
    for drawn, cumulative in ((uniform, lambda x: x), (normal, torch.special.ndtr)):
        shares = cumulative(torch.tensor(np.sort(drawn)).double()).numpy()
        assert np.abs(shares - np.linspace(0, 1, len(shares))).max() < 1.7 / np.sqrt(len(shares))
    other = value_of(renderer, xp.normal(200_000, seed=2))
    assert np.abs(np.corrcoef([normal, other, np.roll(normal, 1)]) - np.eye(3)).max() < 0.01

    x = xp.asarray(np.zeros(4))
    fresh, fixed = xp.normal(x, seed=1), xp.normal(4, seed=1, fixed=True)
    problem = br.Problem({"loss": xp.sum(x * fresh)}, [br.Sgd(x, 1)], previews=[fixed])
    with renderer.optimize(problem, steps=1) as fit:
        list(fit)
        results = fit.preview(x, fresh, fixed)
    assert (results[fixed] == normal[:4]).all()
    assert (results[x] == -normal[:4]).all()
    assert (results[fresh] != normal[:4]).all()


def test_a_lifted_array_keeps_its_identity(renderer):
    x = np.float32([[1, 2, 3]])
    lifted = xp.asarray(x)
    loss = xp.sum(x * lifted) + br.losses.l1(lifted, np.zeros((1, 3))).total * 3
    for asked in (x, lifted, xp.asarray(x)):
        found = renderer.gradients({loss: None}, [asked])
        assert found[x].tolist() == found[lifted].tolist() == [[3, 5, 7]]
    assert lifted == lifted != xp.asarray(x)
    assert {lifted: 1}[lifted] == 1
    x[0, 0] = 5
    assert value_of(renderer, lifted).tolist() == [[5, 2, 3]]


MATRIX = xp.asarray(np.ones((2, 3)))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: MATRIX + np.ones(4), r"add: cannot broadcast \[2, 3\] with \[4\]"),
        (lambda: MATRIX @ MATRIX, r"cannot multiply \[2, 3\] by \[2, 3\]"),
        (lambda: MATRIX.reshape(4, 3), r"cannot reshape \[2, 3\] to \[4, 3\]"),
        (lambda: MATRIX.sum(2), "sum: there is no axis 2"),
        (lambda: MATRIX[2], "index 2 is outside axis 0"),
        (lambda: MATRIX[0, 0, 0], "too many indices"),
        (lambda: MATRIX[MATRIX > 0], "use astype.* or where"),
        (lambda: MATRIX[MATRIX == 1], "array.equal"),
        (lambda: MATRIX[[True, False, True]], "a mask has 3 elements on an axis of size 2"),
        (lambda: MATRIX[None][0, :, [1]], "side by side"),
        (lambda: xp.max(np.ones((2, 0)), axis=1), "hold no elements"),
        (lambda: xp.concat([MATRIX, np.ones(3)]), "differ on an axis"),
        (lambda: xp.stack([MATRIX, np.ones(3)]), "one shape"),
        (lambda: xp.asarray([MATRIX, MATRIX]), "use array.stack"),
        (lambda: MATRIX * br.losses.l2(MATRIX, MATRIX), "use its `total`"),
        (lambda: xp.conv2d(np.ones((4, 4, 3)), np.ones((8, 3, 3, 1))), "spans 8 rows"),
        (lambda: xp.conv2d(np.ones((1, 3, 8, 8)), np.ones((3, 3, 3, 3))), r"\[..., H, W, C\]"),
        (lambda: xp.pad(MATRIX, [(1, 1)] * 3), "not a pair for each axis"),
        (lambda: xp.pad(MATRIX, -1), "cannot be -1"),
        (lambda: xp.where(MATRIX == 0, 9, MATRIX), "plain False.*array.equal"),
        (lambda: MATRIX * (MATRIX != 0), "plain True"),
        (lambda: xp.take(MATRIX, np.array([True, False]), axis=0), "flatnonzero"),
        (lambda: br.distance.k_nearest(MATRIX[None], MATRIX, 1), r"has shape \[1, 2, 3\]"),
        (lambda: br.distance.signed(MATRIX[None], br.shapes.cube()), r"has shape \[1, 2, 3\]"),
        (lambda: br.losses.landmarks(MATRIX, views(), np.ones((2, 2))), r"pixels \[2, 2, 2\]"),
    ],
)
def test_a_mistake_is_raised_on_its_own_line(mistake, message):
    with pytest.raises(br.InvalidArgumentError, match=message):
        mistake()


def test_a_lazy_value_is_no_number():
    for misuse in (bool, float, np.sin):
        with pytest.raises(TypeError):
            misuse(xp.sum(MATRIX) > 0)
    for misuse in (np.argmax, np.sum, lambda x: np.dot(x, x.T), lambda x: np.stack([x, x])):
        with pytest.raises(TypeError, match=r"use bitraster\.array"):
            misuse(MATRIX)
    assert np.shape(MATRIX) == (2, 3)
    assert br.ops.normalize(MATRIX)
    with pytest.raises(br.InvalidArgumentError, match="must hold real numbers"):
        br.tensors.to_numpy(MATRIX)


def test_logical_operators_take_masks_and_no_bits(renderer):
    x, whole = xp.asarray([-1.0, 0, 1, 2]), xp.asarray(np.array([6, 3, 5]))
    mask = (np.array([True, True, True, False]) & (x > -1)[None]) ^ (~(x < 1) | (x < 0))
    assert value_of(renderer, mask).tolist() == [[1, 1, 0, 1]]
    for bits in (lambda: whole & 1, lambda: ~whole, lambda: (whole * 7) ^ (whole * 5)):
        with pytest.raises(TypeError, match="do not work on bits"):
            bits()


def test_losses_that_were_added_as_tuples_are_refused(renderer):
    loss = br.losses.l1(MATRIX, MATRIX) + br.losses.l2(MATRIX, MATRIX)
    with pytest.raises(br.InvalidArgumentError, match="use their `total`"):
        renderer.optimize(br.Problem({"both": loss}, [br.Sgd(MATRIX, 1)]))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (
            lambda x: xp.sqrt(x + 1) * 2,
            r"operators\[1\] \(elementwise\): sqrt: element \[1, 700\] is NaN",
        ),
        (
            lambda x: xp.where(x > -1, xp.log(x + 1), 0),
            r"log: element \[1, 700\] is NaN: .* negative",
        ),
        (lambda x: (x + 2) / (x + 2) > 0, r"divide: element \[1, 700\] is NaN: it is 0 over 0"),
        (lambda x: (x + 1) ** 0.5, r"pow: element \[1, 700\]"),
        (lambda x: xp.acos(x), r"acos: element \[1, 700\]"),
        (lambda x: xp.sum(1 / (x + 2), axis=1), r"\(reduce\): output: element \[1\] is NaN"),
        (lambda x: xp.astype(x * 1e7, xp.int32), r"element \[1, 700\] is beyond 2\^24"),
        (lambda x: 1 / (x + 2), r"overflows float32 at element \[1, 700\]"),
    ],
)
def test_nan_is_an_error_that_names_the_operator_and_the_element(renderer, function, message):
    x = np.zeros((3, 1000))
    x[1, 700] = x[2, 5] = -2
    with pytest.raises(br.OutOfRangeError, match=message):
        renderer.evaluate(function(xp.asarray(x)))
    assert value_of(renderer, 1 / (1 + xp.exp(100))) == 0


def test_nan_stops_a_fit_at_its_last_good_step(renderer):
    x = np.float32([2.5])
    problem = br.Problem({"loss": xp.sum(x + 0 * xp.sqrt(x))}, [br.Sgd(x, 1)])
    with renderer.optimize(problem, steps=9) as fit:
        with pytest.raises(br.OutOfRangeError, match=r"step 4: .*sqrt: element \[0\] is NaN"):
            list(fit)
        assert fit.parameters()[x] == -0.5


def test_computed_indices_are_checked(renderer):
    with pytest.raises(br.InvalidArgumentError, match=r"element \[1\] is outside \[-2, 2\)"):
        renderer.evaluate(MATRIX[xp.astype(xp.asarray([0.0, 2.0]), xp.int32)])


@pytest.mark.parametrize("mode", ["eager", "one graph", "graph breaks"])
def test_pytorch_tensors_in_this_process_give_the_server_s_bits(renderer, torch_device, mode):
    def build(x, weights):
        rows = xp.asarray(x)[:, ::2].reshape(6, 4)
        hidden = xp.tanh((xp.matmul(rows, weights) if mode == "one graph" else rows @ weights) + 1)
        return xp.mean(hidden * hidden[xp.argmax(hidden, axis=0)].sum(axis=0))

    arrays = noise(1, 3, 4, 4), noise(2, 4, 5)
    expected = renderer.gradients({build(*arrays): None}, arrays)
    tensors = [torch.tensor(x, device=torch_device, requires_grad=True) for x in arrays]
    with br.embedded() as local:

        def loss(*tensors):
            return bitraster.torch.evaluate(local, build(*tensors))[0]

        compiled = torch.compile(loss, backend="aot_eager", fullgraph=mode == "one graph")
        (loss if mode == "eager" else compiled)(*tensors).backward()
    for tensor, array in zip(tensors, arrays, strict=True):
        assert (tensor.grad.cpu().numpy() == expected[array]).all()
