"""A small multilayer perceptron and positional encoding, for neural textures and fields."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from bitraster import array as xp
from bitraster._graph.values import Data, Value
from bitraster._summaries import describe_fields
from bitraster.errors import InvalidArgumentError
from bitraster.results import Results

_MAX_FREQUENCIES = 24  # A float has no more bits.


def positional_encoding(x: Data, frequencies: int) -> Value:
    """Adds sines and cosines of coordinates, so that a network can learn fine detail.

    Args:
        x: `[..., D]` coordinates, best within [-1, 1].
        frequencies: How many octaves, L, from 0 to 24.

    Returns:
        `[..., D * (1 + 2 * L)]` values: `x`, then `sin(2**k * pi * x)` for each k from 0, and then
        the cosines.
    """
    x = xp.asarray(x)
    if x.ndim == 0 or not 0 <= frequencies <= _MAX_FREQUENCIES:
        raise InvalidArgumentError(
            f"x needs an axis, and frequencies must be 0 to {_MAX_FREQUENCIES}"
        )
    angles = x[..., None, :] * np.ldexp(np.pi, np.arange(frequencies))[:, None]
    angles = angles.reshape(*x.shape[:-1], frequencies * x.shape[-1])
    return xp.concat([x, xp.sin(angles), xp.cos(angles)], axis=-1)


@dataclass(frozen=True, eq=False)
class MLP:
    """Layers of `x @ weights + biases`, with an activation after each but the last.

    Attributes:
        weights: An `[inputs, outputs]` array for each layer.
        biases: An `[outputs]` array for each layer.
        activation: A function of a lazy value.

    Example:
        >>> network = br.neural.MLP.random([2, 16, 3], seed=1)
        >>> network(np.zeros((5, 2))).shape
        (5, 3)
        >>> parameters = [br.Adam(array, 0.01) for array in network.arrays]
    """

    weights: Sequence[Data]
    biases: Sequence[Data]
    activation: Callable[[Value], Value] = dataclasses.field(
        default_factory=lambda: xp.relu, repr=False
    )

    __repr__ = describe_fields

    @staticmethod
    def random(
        sizes: Sequence[int], *, seed: int = 0, activation: Callable[[Value], Value] = xp.relu
    ) -> MLP:
        """Makes a network to start a fit from, with the same bits on every machine.

        Args:
            sizes: The number of inputs, of each hidden layer's units, and of outputs.
            seed: Chooses the weights, which are uniform with He's variance. Biases are zero.
            activation: What follows each layer but the last.

        Returns:
            The network, whose arrays are NumPy's.
        """
        if len(sizes) < 2 or min(sizes) < 1:
            raise InvalidArgumentError(f"sizes {list(sizes)} must be at least two positive numbers")
        bits = np.random.PCG64(seed)  # NumPy keeps the raw stream the same, and not what it draws.
        weights = []
        for shape in itertools.pairwise(sizes):
            uniform = (bits.random_raw(shape) >> np.uint64(40)) * 2.0**-23 - 1
            weights.append((uniform * math.sqrt(6 / shape[0])).astype(np.float32))
        return MLP(weights, [np.zeros(size, np.float32) for size in sizes[1:]], activation)

    @property
    def arrays(self) -> list[Data]:
        """The weights and then the biases, for a problem's parameters."""
        return [*self.weights, *self.biases]

    def fitted(self, parameters: Results) -> MLP:
        """Takes the values that a fit has reached.

        Args:
            parameters: The result of `Fit.parameters`. An array that it lacks stays as it is.

        Returns:
            A new network.
        """
        weights, biases = (
            [parameters[x] if x in parameters else x for x in arrays]  # noqa: SIM401
            for arrays in (self.weights, self.biases)
        )
        return MLP(weights, biases, self.activation)

    def __call__(self, x: Data) -> Value:
        """Runs the network on each row.

        Args:
            x: `[..., inputs]` values.

        Returns:
            The lazy `[..., outputs]` values.
        """
        result = xp.asarray(x)
        for i, (weights, biases) in enumerate(zip(self.weights, self.biases, strict=True)):
            result = (self.activation(result) if i > 0 else result) @ weights + biases
        return result
