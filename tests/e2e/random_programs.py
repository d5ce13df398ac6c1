"""Seeded random programs of array functions, each also run in float64 by NumPy and by PyTorch."""

import random
from dataclasses import dataclass

import numpy as np
import torch

import bitraster.array as xp
from tests.e2e.helpers import noise

SIZES = (1, 1, 2, 2, 3, 3, 4, 5, 0)
MAX_COUNT = 2000


@dataclass
class Term:
    """One array, as each library has it."""

    lazy: object
    numpy: np.ndarray
    torch: torch.Tensor

    @property
    def shape(self):
        return self.numpy.shape


def _sigmoid(m, x):
    return 1 / (1 + np.exp(-x)) if m is np else m.sigmoid(x)


# Each takes the library, and keeps its operands inside the domain and its results moderate.
UNARY = [
    lambda m, x: -x,
    lambda m, x: abs(x),
    lambda m, x: 0.3 * x + 0.1,
    lambda m, x: 2 - x,
    lambda m, x: 1.5 / (1 + x * x),
    lambda m, x: m.sqrt(x * x + 0.5),
    lambda m, x: m.exp(m.tanh(x)),
    lambda m, x: m.expm1(m.sin(x)),
    lambda m, x: m.log(2 + m.cos(x)),
    lambda m, x: m.log1p(m.square(x)),
    lambda m, x: m.log2(1.5 + x * x) - m.log10(1.5 + x * x),
    lambda m, x: m.tan(m.tanh(x)),
    lambda m, x: m.arcsin(m.sin(x) * 0.7) if m is np else m.asin(m.sin(x) * 0.7),
    lambda m, x: m.arccos(m.sin(x) * 0.7) if m is np else m.acos(m.sin(x) * 0.7),
    lambda m, x: m.arctan(x) if m is np else m.atan(x),
    lambda m, x: m.tanh(x) ** 3,
    lambda m, x: 1.7 ** m.tanh(x),
    lambda m, x: m.clip(x, -0.43, 0.61),
    lambda m, x: x - m.floor(x + 0.123),
    lambda m, x: (x + 0.0123) % 0.77,
    lambda m, x: x * (x > 0.217),
    _sigmoid,
]
BINARY = [
    lambda m, a, b: a + b,
    lambda m, a, b: a - b,
    lambda m, a, b: a * m.sin(b),
    lambda m, a, b: a / (2 + m.cos(b)),
    lambda m, a, b: (1.5 + m.sin(a)) ** m.cos(b),
    lambda m, a, b: (m.arctan2 if m is np else m.atan2)(a, 1.5 + m.sin(b)),
    lambda m, a, b: m.maximum(a, b + 0.0173),
    lambda m, a, b: m.minimum(a, b + 0.0173),
    lambda m, a, b: m.where(a < b + 0.0173, a, 2 * b),
    lambda m, a, b: m.logaddexp(a, b),
]


class Program:
    """Grows from random inputs by random functions. `terms` has every array on the way."""

    def __init__(self, seed, length):
        self.random, self.seed = random.Random(seed), seed
        self.inputs, self.terms = [], []
        self.new_input(self.new_shape())
        functions = [self.unary] * 5 + [self.binary] * 6 + [self.reduce, self.matmul] * 2
        functions += [self.reshape, self.permute, self.slice, self.join, self.pad, self.take]
        functions += [self.scatter, self.take_along]
        while len(self.terms) < length:
            term = self.random.choice(functions)(self.random.choice(self.terms[-3:]))
            if term is not None and term.numpy.size <= MAX_COUNT and term.numpy.ndim <= 5:
                self.terms.append(term)

    def new_shape(self, most=3):
        return tuple(self.random.choices(SIZES, k=self.random.randint(0, most)))

    def new_input(self, shape):
        array = np.asarray(noise(1000 * self.seed + len(self.inputs), *shape))
        exact = array.astype(np.float64)
        term = Term(xp.asarray(array), exact, torch.tensor(exact, requires_grad=True))
        self.inputs.append(term)
        self.terms.append(term)
        return term

    def indices(self, shape, size):
        count = int(np.prod(shape))
        return np.reshape(self.random.choices(range(-size, size), k=count), shape).astype(np.int64)

    def axis(self, x):
        return self.random.randrange(-len(x.shape), len(x.shape))

    @staticmethod
    def each(function, *terms, in_torch=None):
        return Term(
            function(xp, *(term.lazy for term in terms)),
            np.asarray(function(np, *(term.numpy for term in terms))),
            (in_torch or function)(torch, *(term.torch for term in terms)),
        )

    def unary(self, x):
        return self.each(self.random.choice(UNARY), x)

    def binary(self, x):
        other = self.random.choice(self.terms)
        try:
            np.broadcast_shapes(x.shape, other.shape)
        except ValueError:
            ending = x.shape[self.random.randint(0, len(x.shape)) :]
            other = self.new_input([self.random.choice([size, size, 1]) for size in ending])
        return self.each(self.random.choice(BINARY), *self.random.sample([x, other], 2))

    def reduce(self, x):
        if not x.shape:
            return None
        rank, keep = len(x.shape), self.random.random() < 0.5
        axes = tuple(self.random.sample(range(rank), self.random.randint(1, rank)))
        is_empty = any(x.shape[axis] == 0 for axis in axes)
        name = self.random.choice(["sum", "prod"] + ["mean", "max", "min", "var"] * (not is_empty))
        if name == "prod":
            x, axes = self.each(lambda m, x: m.tanh(x), x), axes[0]
        options = {"correction": 0} if name == "var" else {}
        torch_name = {"max": "amax", "min": "amin"}.get(name, name)
        if name in ("max", "min"):  # Rounding could make or break a tie.
            x = self.each(lambda m, a, b: a + b, x, self.new_input(x.shape))
        if x.numpy.size == 0 and name == "var":
            return None
        return self.each(
            lambda m, x: getattr(m, name)(x, axis=axes, keepdims=keep),
            x,
            in_torch=lambda m, x: getattr(m, torch_name)(x, dim=axes, keepdim=keep, **options),
        )

    def matmul(self, x):
        if not x.shape:
            return None
        is_left = self.random.random() < 0.5
        inner = x.shape[-1] if is_left else x.shape[-min(2, len(x.shape))]
        batch = [self.random.choice([size, 1]) for size in x.shape[:-2]] or self.new_shape(1)
        outer = self.random.choice(SIZES)
        matrix = (inner, outer) if is_left else (outer, inner)
        other = self.new_input(self.random.choice([(inner,), matrix, (*batch, *matrix)]))
        return self.each(lambda m, a, b: a @ b if is_left else b @ a, x, other)

    def reshape(self, x):
        sizes = self.random.sample(x.shape, len(x.shape))
        cut = self.random.randint(0, len(sizes))
        shape = (int(np.prod(sizes[:cut])), *sizes[cut:])
        return self.each(lambda m, x: m.reshape(x, shape), x)

    def permute(self, x):
        axes = self.random.sample(range(len(x.shape)), len(x.shape))
        return self.each(
            lambda m, x: (np.transpose if m is np else m.permute_dims)(x, axes),
            x,
            in_torch=lambda m, x: x.permute(axes),
        )

    def moved(self, x, function):
        """For a function that only moves elements. PyTorch picks those that NumPy says."""
        places = torch.tensor(function(np, np.arange(x.numpy.size).reshape(x.shape)).copy())
        return self.each(function, x, in_torch=lambda m, x: x.reshape(-1)[places])

    def slice(self, x):
        def bound():
            return self.random.choice([None, None, *range(-6, 6)])

        key = []
        for size in x.shape:
            key += [None] * (self.random.random() < 0.15)
            whole = slice(bound(), bound(), self.random.choice([None, 1, 2, -1, -2, 3]))
            picks = size > 0 and self.random.random() < 0.25
            key.append(self.random.randrange(-size, size) if picks else whole)
        cut = self.random.randint(0, len(key))
        key = (*key[:cut], ...) if self.random.random() < 0.5 else (..., *key[cut:])
        return self.moved(x, lambda m, x: x[key])

    def join(self, x):
        other = self.new_input(x.shape)
        if not x.shape or self.random.random() < 0.5:
            axis = self.random.randint(0, len(x.shape))
            return self.each(lambda m, a, b: m.stack([a, b, a], axis), x, other)
        axis = self.axis(x)
        return self.each(
            lambda m, a, b: (np.concatenate if m is np else m.concat)([a, b], axis), x, other
        )

    def pad(self, x):
        if not x.shape:
            return None
        widths = [(self.random.randint(0, 4), self.random.randint(0, 2)) for _ in x.shape]
        if x.numpy.size > 0 and self.random.random() < 0.7:
            mode = self.random.choice(["edge", "reflect", "wrap"])
            return self.moved(x, lambda m, x: m.pad(x, widths, mode))
        flat = [width for pair in reversed(widths) for width in pair]
        return self.each(
            lambda m, x: m.pad(x, widths, constant_values=0.25),
            x,
            in_torch=lambda m, x: m.nn.functional.pad(x, flat, value=0.25),
        )

    def take(self, x):
        if not x.shape or x.shape[axis := self.axis(x)] == 0:
            return None
        indices = self.indices(self.new_shape(2), x.shape[axis])
        return self.moved(x, lambda m, x: m.take(x, indices, axis=axis))

    def take_along(self, x):
        if not x.shape or x.shape[axis := self.axis(x)] == 0:
            return None
        shape = [self.random.choice([size, 1]) for size in x.shape]
        shape[axis] = self.random.choice(SIZES)
        indices = self.indices(shape, x.shape[axis])
        return self.moved(x, lambda m, x: m.take_along_axis(x, indices, axis=axis))

    def scatter(self, x):
        if not x.shape or x.shape[axis := self.axis(x)] == 0:
            return None
        indices = self.indices([self.random.choice(SIZES)], x.shape[axis])
        picked = np.take(x.numpy, indices, axis).shape
        updates = self.new_input([self.random.choice([size, size, 1]) for size in picked])

        def add_at(m, x, updates):
            if m is xp:
                return xp.scatter_add(x, indices, updates, axis)
            result = x.copy()
            np.add.at(result, (slice(None),) * (axis % x.ndim) + (indices,), updates)
            return result

        places = torch.tensor(indices % x.shape[axis])
        return self.each(
            add_at, x, updates, in_torch=lambda m, x, y: x.index_add(axis, places, y.expand(picked))
        )
