"""Checks gradients against finite differences whose own error is measured.

An input moves along a random direction, and each element of the outputs is sampled at nine points.
A cubic fitted to them gives the element's derivative, with an error of fourth order in the step.
What the cubic leaves over measures everything else: float32 noise, curvature, kinks and jumps. That
says which elements to leave out, and how far the gradient may be from the derivatives of the rest.
"""

import warnings
from dataclasses import dataclass

import numpy as np

import bitraster as br
from tests.e2e.helpers import noise

TOLERANCE = 2e-3
"""The loosest error bound that is accepted, as a share of a typical directional derivative. For an
error that all elements share, such as a factor, it is half of this."""
MAX_LEFT_OUT = 0.05
"""The share of the changing elements that may be left out, for a kink or a jump within the step."""
SIGMAS = 7
"""Standard errors in an error bound. A kink beside the centre is the worst case, and gives 6.3."""
DIRECTIONS = 3
# How far the outermost points move an element of the input, at most. They are tried in this order.
STEPS = [2.0**-n for n in (8, 6, 10, 4, 12, 2, 7, 9, 11, 5, 13, 0)]

_POINTS = np.arange(-4, 5)
_POWERS = np.vander(_POINTS, 4, increasing=True)
_FIT = np.linalg.pinv(_POWERS)
_DERIVATIVE = _FIT[1]
# Scaled so that its result's norm estimates the derivative's standard error.
_RESIDUAL = (np.eye(9) - _POWERS @ _FIT) * np.linalg.norm(_DERIVATIVE) / np.sqrt(9 - 4)
_EPSILON = float(np.finfo(np.float32).eps)


class WrongGradientError(AssertionError):
    pass


class InconclusiveError(AssertionError):
    """No step gives finite differences that are precise enough to judge the gradient by."""


@dataclass
class Probe:
    """An upstream gradient, and what finite differences say of the gradient along `direction`."""

    direction: np.ndarray
    upstream: np.ndarray
    expected: float
    bound: float
    scale: float
    """The size of a typical directional derivative under this upstream gradient."""


def _rms(values):
    return float(np.sqrt(np.mean(np.square(values))))


def _grid(array, step):
    """The spacing of float32 numbers that are as large as `array` can become."""
    return np.spacing(np.abs(array) + np.float32(2 * step)).astype(np.float64)


def _smooth(errors, allowed, max_count):
    """Which elements to keep. Of those with more error than allowed, the worst `max_count` go."""
    worst = np.argsort(-errors * (errors > allowed), kind="stable")[:max_count]
    kept = np.ones(errors.shape, bool)
    kept[worst] = errors[worst] <= allowed[worst]
    return kept


def _probes_along(direction, samples, weights, max_left_out):
    """A probe with a random upstream gradient, and one whose upstream follows the derivatives.

    An error in a few elements shows in the first. One that all share adds up in the second, while
    noise cancels.
    """
    centre = samples[len(samples) // 2]
    changes = samples - centre
    derivatives, residuals = _DERIVATIVE @ changes, _RESIDUAL @ changes
    errors, changed = np.linalg.norm(residuals, axis=0), changes.any(axis=0)
    # Elements that change by rounding alone, or by a jump, say nothing of a typical derivative.
    clear = np.abs(derivatives[np.abs(derivatives) > 30 * errors])
    if not clear.size:
        raise InconclusiveError("no element changes smoothly")
    typical = _rms(np.minimum(clear, np.quantile(clear, 0.9)))
    allowed = TOLERANCE / 2 / SIGMAS * np.maximum(np.abs(derivatives), typical)
    kept = _smooth(errors, allowed, int(max_left_out * changed.sum()))
    rounding = _EPSILON / 4 * np.abs(centre) * np.linalg.norm(_DERIVATIVE) * changed

    def probe(upstream, is_aligned):
        upstream = np.float32(upstream * kept)
        # Elements may share their rounding errors, which the sum's own residual then shows.
        error = max(
            np.linalg.norm(upstream * np.maximum(errors, rounding)),
            np.linalg.norm(residuals @ upstream),
        )
        expected = derivatives @ upstream
        scale = abs(expected) if is_aligned else np.linalg.norm(upstream * derivatives)
        return Probe(direction, upstream, expected, SIGMAS * error, scale)

    following = np.abs(weights) * np.clip(derivatives / typical, -1, 1)
    return probe(weights, False), probe(following, True)


def _require_precision(bound, scale, tolerance):
    if bound > tolerance * scale:
        raise InconclusiveError(f"the error bound is {bound:.2g}, for a derivative of {scale:.2g}")


def _probes(evaluate, array, step, tolerance, max_left_out):
    """`array` lies on the step's grid, so that the points are exactly evenly spaced."""
    grid, centre, pairs = _grid(array, step), evaluate(array), []
    for seed in range(DIRECTIONS):
        signs, sizes = noise(seed, 2, *array.shape)
        direction = np.round(np.copysign(3 + sizes, signs) * step / 16 / grid) * grid
        samples = [evaluate(np.float32(array + t * direction)) if t else centre for t in _POINTS]
        weights = np.copysign(
            0.75 + noise(100 + seed, centre.size) / 4, noise(200 + seed, centre.size)
        )
        pairs.append(_probes_along(direction, np.stack(samples), weights, max_left_out))
        # Other directions cannot make up for this much, so they are not tried.
        _require_precision(pairs[-1][0].bound, pairs[-1][0].scale, 30 * tolerance)
    for probes, limit in zip(zip(*pairs, strict=True), (tolerance, tolerance / 2), strict=True):
        # One direction may by chance show little noise, or little signal.
        bound, scale = _rms([p.bound for p in probes]), _rms([p.scale for p in probes])
        for probe in probes:
            probe.bound, probe.scale = max(probe.bound, bound), scale
            _require_precision(probe.bound, scale, limit)
    return [probe for pair in pairs for probe in pair]


def _first_conclusive(evaluate, array, steps, **limits):
    """The gradient plays no part in the choice of a step."""
    failures = []
    for step in steps:
        grid = _grid(array, step)
        centre = np.asarray(np.round(array / grid) * grid, np.float32)
        try:
            return centre, _probes(evaluate, centre, step, **limits)
        except (InconclusiveError, br.InvalidArgumentError, br.LimitError) as error:
            failures.append(f"\n  step {step:.2g}: {error}")
    raise InconclusiveError("".join(failures))


def check_gradients(
    renderer, build, inputs, *, step=None, tolerance=TOLERANCE, max_left_out=MAX_LEFT_OUT
):
    """Compares the gradient of each of `inputs` with finite differences.

    Args:
        renderer: Evaluates and differentiates.
        build: Takes the inputs as keywords, and returns a list of values.
        inputs: Arrays by name.
        step: The step to try before those of STEPS, to save time.
        tolerance: The loosest error bound to accept. The measured one applies, if it is tighter.
        max_left_out: The share of the changing elements that may be left out as not smooth.

    Raises:
        WrongGradientError: If a gradient is outside the error bound.
        InconclusiveError: If no step meets `tolerance`, as when an input has no effect.
    """
    inputs = {name: np.asarray(array, np.float32) for name, array in inputs.items()}
    steps = STEPS if step is None else [step, *STEPS]
    for name in inputs:
        _check_input(
            renderer,
            lambda array, name=name: build(**inputs | {name: array}),
            name,
            inputs[name],
            steps,
            tolerance=tolerance,
            max_left_out=max_left_out,
        )


def _check_input(renderer, build, name, array, steps, **limits):
    def evaluate(array):
        values = build(np.asarray(array))
        with warnings.catch_warnings(action="ignore", category=br.BlankImageWarning):
            found = renderer.evaluate(*values)  # A long step may move the scene out of view.
        return np.concatenate([found[value].ravel() for value in values], dtype=np.float64)

    try:
        centre, probes = _first_conclusive(evaluate, array, steps, **limits)
    except InconclusiveError as error:
        raise InconclusiveError(f"{name}: no step is conclusive:{error}") from None
    values = build(centre)
    found = renderer.evaluate(*values)
    ends = np.cumsum([found[value].size for value in values])
    for probe in probes:
        parts = zip(values, np.split(probe.upstream, ends[:-1]), strict=True)
        upstream = {value: part.reshape(found[value].shape) for value, part in parts}
        terms = renderer.gradients(upstream, [centre])[centre] * probe.direction
        # The gradient is made of float32 sums too.
        bound = probe.bound + 16 * _EPSILON * np.abs(terms).sum()
        if abs(terms.sum() - probe.expected) > bound:
            raise WrongGradientError(
                f"{name}: along a direction, the gradient gives {terms.sum():.7g}, and finite "
                f"differences give {probe.expected:.7g} ± {bound:.2g}"
            )
