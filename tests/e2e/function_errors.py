"""The error of each elementwise function, in units of a float's last place, against float64."""

import numpy as np
import torch

import bitraster.array as xp

# The bounds that docs/arrays.md states.
UNARY_ULPS = {
    "sqrt": 0.5,
    "exp": 1.5,
    "expm1": 4,
    "log": 2,
    "log1p": 4,
    "log2": 4,
    "log10": 4,
    "sin": 2,
    "cos": 2,
    "tan": 4,
    "asin": 4,
    "acos": 4,
    "atan": 3,
    "tanh": 4,
    "sigmoid": 4,
}
BINARY_ULPS = {"divide": 0.5, "remainder": 0.5, "pow": 1, "atan2": 4}


def exact_remainder(a, b):
    rest = torch.fmod(a, b)
    return torch.where((rest != 0) & ((rest < 0) != (b < 0)), rest + b, rest)


def largest_error(evaluate, name, *operands):
    """Over the float32 tensors' elements whose exact result is a finite float."""
    reference = exact_remainder if name == "remainder" else getattr(torch, name)
    exact = reference(*(x.double() for x in operands))
    is_kept = exact.float().isfinite()
    for x in operands:
        is_kept &= x.isfinite()
    if not is_kept.any():
        return 0.0
    exact = exact[is_kept]
    ours = evaluate(getattr(xp, name)(*(x[is_kept] for x in operands)))
    exponent = torch.frexp(exact.abs().clamp(min=np.finfo(np.float32).tiny)).exponent
    return float(((ours.double() - exact).abs() / torch.exp2(exponent.double() - 24)).max())
