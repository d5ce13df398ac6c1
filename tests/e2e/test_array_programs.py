"""Random programs of array functions: their values, their gradients, and their bits."""

import hashlib

import numpy as np
import pytest
import torch

import bitraster as br
import bitraster.array as xp
from tests.e2e.helpers import assert_pinned, noise
from tests.e2e.random_programs import Program

PROGRAMS_PER_TEST = 50


def assert_close(ours, exact, what):
    assert ours.shape == exact.shape, what
    scale = max(1, np.abs(exact).max(initial=0))
    np.testing.assert_allclose(ours, exact, rtol=0, atol=2e-5 * scale, err_msg=what)


def check(renderer, seed):
    """Returns the fingerprints."""
    program = Program(seed, length=16)
    everything = renderer.evaluate(*(term.lazy for term in program.terms))
    for i, term in enumerate(program.terms):
        assert term.lazy.shape == term.shape
        assert_close(everything[term.lazy], term.numpy, f"program {seed}, term {i}")

    ends = [program.terms[-1], program.terms[-4]]
    upstream = {term.lazy: np.asarray(noise(i, *term.shape)) for i, term in enumerate(ends)}
    loss = sum((term.torch * torch.tensor(upstream[term.lazy])).sum() for term in ends)
    exact = torch.autograd.grad(loss, [x.torch for x in program.inputs], allow_unused=True)
    used = [
        (x.lazy, d.numpy()) for x, d in zip(program.inputs, exact, strict=True) if d is not None
    ]
    wrt = [x for x, _ in used]
    fused = renderer.gradients(upstream, wrt, outputs=[*upstream])
    for x, gradient in used:
        assert_close(fused[x], gradient, f"program {seed}, gradient")

    # Asking for what lies between the functions keeps them from being fused.
    apart = renderer.with_options(schedule_seed=seed).gradients(
        upstream, wrt, outputs=[*upstream, *(term.lazy for term in program.terms)]
    )
    assert apart.fingerprint == fused.fingerprint, f"program {seed}"
    for end in upstream:
        assert fused.outputs.fingerprint_of(end) == everything.fingerprint_of(end)
    return everything.fingerprint + fused.fingerprint


@pytest.mark.parametrize("first", range(0, 400, PROGRAMS_PER_TEST))
def test_random_programs_match_float64_and_keep_their_bits(renderer, first):
    fingerprints = "".join(check(renderer, first + i) for i in range(PROGRAMS_PER_TEST))
    digest = hashlib.sha256(fingerprints.encode()).hexdigest()[:16]
    assert_pinned(renderer, f"array programs from {first}", digest)


def kernel_names(results):
    return [kernel.name for kernel in results.report.kernels if "elementwise" in kernel.name]


def test_a_chain_is_one_kernel_each_way_and_stores_nothing_between():
    x = noise(0, 300_001)
    y = xp.asarray(x)
    for _ in range(3):
        y = xp.sin(y * 1.5) + x
    with br.local() as fresh:  # The peak counts whatever a server has cached.
        found = fresh.with_options(profile=True).gradients({y: x}, [x], fingerprint_only=[x])
    assert kernel_names(found) == ["elementwise", "elementwise_backward"]
    assert found.report.peak_memory_bytes < 3.5 * x.nbytes


def test_long_chains_with_shared_values_are_the_same_fused_or_not(renderer):
    """They are cut into several kernels, and each value has readers inside and outside its own."""
    arrays = [noise(i, 7, 37) for i in range(12)] + [noise(20, 37), noise(21, 7, 1)]
    values = [xp.asarray(arrays[0])]
    for i in range(60):
        mixed = values[-1] * arrays[i % len(arrays)] + values[-1 - i % 4 % len(values)]
        values += [xp.tanh(mixed)] if i % 7 else [mixed - xp.mean(mixed, axis=0)]
    upstream = {values[-1]: noise(30, 7, 37)}
    fused = renderer.gradients(upstream, arrays)
    assert renderer.gradients(upstream, arrays, outputs=values).fingerprint == fused.fingerprint
    asked_between = renderer.gradients(upstream, [*arrays, values[31]])
    alone = renderer.gradients(upstream, arrays[3:4])
    assert asked_between.fingerprint_of(arrays[3]) == fused.fingerprint_of(arrays[3])
    assert alone.fingerprint_of(arrays[3]) == fused.fingerprint_of(arrays[3])
    assert not renderer.check(upstream=upstream, wrt=arrays, runs=3).HasField("difference")
