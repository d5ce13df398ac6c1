"""The description of a fit: what it minimises, over which arrays, and with which optimisers."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

import numpy as np

from bitraster._graph.conversions import substitutes
from bitraster._graph.graph import Graph
from bitraster._graph.values import Data, Node, Value, shape_of, unlifted
from bitraster._keywords import inherits_attributes
from bitraster.array._nodes import is_integer
from bitraster.densification import Densification
from bitraster.errors import InvalidArgumentError
from bitraster.losses import Loss
from bitraster.tensors import to_numpy
from bitraster.v1 import fit_pb2


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """A factor on a learning rate, which rises to 1, falls to `final_factor`, and stays there.

    With the defaults, it is always 1.

    Attributes:
        warmup_steps: For how many steps it rises, in a straight line.
        decay_steps: For how many steps it then falls. With 0, it stays at 1.
        decay: The curve along which it falls.
        final_factor: Where it ends. For an exponential decay, it must be positive.
    """

    warmup_steps: int = 0
    decay_steps: int = 0
    decay: Literal["exponential", "cosine", "linear"] = "exponential"
    final_factor: float = 0.1


def ramp(
    start: float,
    end: float,
    steps: int,
    curve: Literal["exponential", "cosine", "linear"] = "exponential",
) -> Value:
    """Makes a number that changes over a fit's first steps, such as the sharpness of `Tets`.

    Args:
        start: Its value in the first step, and outside a fit.
        end: Its value after `steps` steps, and from then on. On an exponential curve, it must have
            the sign of `start`.
        steps: How many steps the change takes, at least 1.
        curve: The curve along which it moves.

    Returns:
        A lazy value of shape `[]`.
    """
    return Node("ramp", start=start, end=end, steps=steps, curve=curve).output("output")


@dataclass(frozen=True, eq=False)
class Parameter:
    """An array to fit, and the settings that `Adam`, `Sgd` and `LargeSteps` share.

    Attributes:
        tensor: The starting values, which are not changed. It must be the very array that the
            losses are built from, not a copy or a lazy value.
        learning_rate: The size of a step. For `Adam`, it is about the largest change of an
            element in one step. With `LargeSteps`, changes that are not smooth are smaller.
        schedule: A factor on the learning rate, which is constant by default.
        min: A lower bound to which each element is clamped after each step. By default there is
            none.
        max: An upper bound, likewise.
        unit_quaternions: Whether to scale each row of a `[..., 4]` array to unit length after each
            step.
    """

    tensor: Data
    learning_rate: float
    _: KW_ONLY
    schedule: Schedule = Schedule()
    min: float | None = None
    max: float | None = None
    unit_quaternions: bool = False

    def optimizer(self, graph: Graph) -> dict[str, Any]:
        """Describes the optimiser for `Problem.compile`.

        Args:
            graph: The graph that names any tensors that the optimiser reads.

        Returns:
            The optimiser's field of the API's `ParameterGroup` message.
        """
        raise InvalidArgumentError("a parameter must be an Adam, an Sgd or a LargeSteps")


@inherits_attributes(Parameter)
@dataclass(frozen=True, eq=False, kw_only=True)
class Sgd(Parameter):
    """An array to fit by gradient descent with momentum.

    Each step computes `m = momentum * m + gradient`, and subtracts `learning_rate * m`.

    Attributes:
        momentum: The share of `m` that a step keeps, in [0, 1).
    """

    momentum: float = 0.0

    def optimizer(self, graph: Graph) -> dict[str, Any]:
        return {"sgd": {"momentum": self.momentum}}


@inherits_attributes(Parameter)
@dataclass(frozen=True, eq=False, kw_only=True)
class Adam(Parameter):
    """An array to fit with Adam (Kingma and Ba 2015).

    Attributes:
        beta1: The decay of the first moment, in [0, 1).
        beta2: The decay of the second moment, in [0, 1).
        epsilon: A term added to the root of the second moment. Losses are means, so lower it if
            your images are so large that gradients are as small as this.

    Example:
        >>> x = np.zeros((1, 2))
        >>> parameter = br.Adam(x, learning_rate=0.1, min=0)
        >>> problem = br.Problem({"error": br.losses.l2(x, [[5, -5]])}, [parameter])
        >>> with renderer.optimize(problem, steps=1) as fit:
        ...     steps = list(fit)
        ...     print(fit.parameters()[x].round(3))
        [[0.1 0. ]]
    """

    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8

    def optimizer(self, graph: Graph) -> dict[str, Any]:
        return {"adam": {"beta1": self.beta1, "beta2": self.beta2, "epsilon": self.epsilon}}


@inherits_attributes(Adam)
@dataclass(frozen=True, eq=False, kw_only=True)
class LargeSteps(Adam):
    """A mesh's vertices to fit with smooth steps (Nicolet et al. 2021), which need no regulariser.

    It runs Adam on `(I + smoothing * L) @ x`, where L is the mesh's combinatorial Laplacian and x
    is the `[..., V, C]` array.

    Attributes:
        faces: The mesh's `[F, 3]` indices of vertices.
        smoothing: How far a step spreads over the mesh, from 0 to 10000. Larger values take longer
            to solve for.
    """

    faces: Data
    smoothing: float = 19.0

    def optimizer(self, graph: Graph) -> dict[str, Any]:
        faces = graph.name(unlifted(self.faces), "faces", indices=True)
        return {
            "large_steps": {"faces": faces, "smoothing": self.smoothing, **super().optimizer(graph)}
        }


@dataclass(frozen=True, eq=False)
class MiniBatch:
    """Lets each step of a fit see only some of the views.

    Each pass over the rows is in a new order. Rows that do not fill a last step are left out of
    that pass.

    Attributes:
        tensors: Every input array that has a row for each view, such as the poses and the target
            images. Pass the very objects. For `Camera.orbit`, list the angles and not the lazy
            pose. An array that no loss reads may be listed too, for `Fit.preview`.
        size: How many rows each step sees.
        seed: Chooses the order.
        keep_bytes: Whether those of the arrays that are uint8, and no parameters, stay bytes on the
            device. They then take a quarter of the memory, but cannot be replaced or resized.
    """

    tensors: Sequence[Data]
    size: int
    seed: int = 0
    keep_bytes: bool = field(default=False, kw_only=True)


@dataclass(frozen=True, eq=False)
class Update:
    """An array that a fit keeps up to date by itself, such as an occupancy grid.

    Attributes:
        tensor: A float input array that is neither a parameter nor in the mini-batch.
        source: A lazy value of the same shape, which takes the array's place.
        every: That happens after the first step, and then once in this many steps.
    """

    tensor: Data
    source: Value
    every: int = 1


@dataclass(frozen=True, eq=False)
class Resize:
    """A change to one input of a running fit, for `Fit.resize`. Give `values`, `sources` or both.

    Attributes:
        tensor: The array that the problem was built with, even if it has been resized before. It
            may be a parameter, or hold indices.
        values: Its new values, with as many axes. By default they come from `sources`.
        sources: `[N]` or `[N, K]` indices of its present rows, with K at most 64. Each of the N new
            rows is the mean of those that it lists. -1 lists none, and a row with none is 0. A
            parameter's moments go the same way. Without sources, they start again from 0 if its
            shape changes.
        axis: The axis of those rows.
    """

    tensor: Data
    values: Data | None = None
    _: KW_ONLY
    sources: Data | None = None
    axis: int = 0

    def __post_init__(self) -> None:
        if self.sources is None:
            return
        is_from_nonzero = isinstance(self.sources, tuple) and len(self.sources) == 1
        rows = to_numpy(self.sources, "sources")
        if rows.dtype == bool or (is_from_nonzero and rows.ndim > 1):
            raise InvalidArgumentError("sources are indices: for a mask, use np.flatnonzero(mask)")


@dataclass(frozen=True, eq=False)
class Problem:
    """What a fit minimises, and over which arrays. `Renderer.optimize` runs it.

    Attributes:
        losses: The terms by name. Each is a loss, such as one from `bitraster.losses`, or any lazy
            value of one element.
        parameters: An `Adam`, an `Sgd` or a `LargeSteps` for each array to fit. There must be at
            least one.
        weights: The weights of the terms by name. Any that is left out is 1.
        batch: A `MiniBatch`. By default every step sees every view.
        updates: Arrays that the fit replaces with computed values as it goes.
        previews: Other lazy values, for `Fit.preview` and `Fit.step_with`. Ordinary steps do not
            compute them.
        densification: An `Mcmc` or a `CloneAndSplit`, to add and remove Gaussians as the fit runs.

    Example:
        >>> camera = br.Camera.orbit(distance=4, views=4, height=16, width=16)
        >>> target = renderer.render(br.shapes.sphere(1, radius=1.0), camera).alpha
        >>> mesh = br.shapes.sphere(1, radius=0.7)
        >>> problem = br.Problem(
        ...     losses={"mask": br.losses.l2(br.ops.render_mesh(mesh, camera).alpha, target)},
        ...     parameters=[br.Adam(mesh.vertices, learning_rate=0.02)],
        ... )
        >>> with renderer.optimize(problem, steps=40) as fit:
        ...     first, *_, last = fit
        >>> print(f"{first.loss:.2f} {last.loss:.2f}")
        0.15 0.00
    """

    losses: Mapping[str, Loss | Value]
    parameters: Sequence[Parameter]
    _: KW_ONLY
    weights: Mapping[str, float] = field(default_factory=dict)
    batch: MiniBatch | None = None
    updates: Sequence[Update] = ()
    previews: Sequence[Value] = ()
    densification: Densification | None = None

    def compile(self) -> tuple[Graph, fit_pb2.Problem]:
        """Converts the problem for the server. `Renderer.optimize` does this for you.

        Returns:
            The graph, which holds a snapshot of the arrays, and the API's `Problem` message without
            them.
        """
        if not hasattr(self.losses, "keys"):
            raise InvalidArgumentError('losses must be a dictionary, such as {"color": loss}')
        if unknown := self.weights.keys() - self.losses.keys():
            raise InvalidArgumentError(f"weights: there is no loss named {min(unknown)!r}")
        for name, loss in self.losses.items():
            if type(loss) is tuple:
                raise InvalidArgumentError(
                    f"losses[{name!r}] is a tuple: to add or scale losses, use their `total`"
                )
        totals = {name: x.total if isinstance(x, Loss) else x for name, x in self.losses.items()}
        fitted = [p.tensor for p in self.parameters]
        for name, total in totals.items():
            if isinstance(total, float | np.generic):
                advice = f"losses[{name!r}] is a constant: compute it with bitraster.array"
                warnings.warn(advice, stacklevel=4)
        batched = () if self.batch is None else self.batch.tensors
        graph = Graph(substitutes(totals.values(), fitted, batched))
        terms = [
            {"tensor": graph.name(total, name), "weight": self.weights.get(name, 1)}
            for name, total in totals.items()
        ]
        for value in self.previews:
            graph.name(value)
        updates = [
            {
                "source": graph.name(u.source),
                "tensor": graph.input_name(u.tensor, f"updates[{i}]"),
                "every": u.every,
            }
            for i, u in enumerate(self.updates)
        ]
        groups = [
            {
                "tensors": [graph.input_name(p.tensor, f"parameters[{i}]")],
                "learning_rate": p.learning_rate,
                "schedule": vars(p.schedule) | {"decay": f"DECAY_{p.schedule.decay.upper()}"},
                "min": p.min,
                "max": p.max,
                "unit_quaternions": p.unit_quaternions,
                **p.optimizer(graph),
            }
            for i, p in enumerate(self.parameters)
        ]
        batch = None
        if self.batch is not None:
            batch = vars(self.batch) | {"tensors": _batched_names(graph, self.batch.tensors)}
        densification = None
        if self.densification is not None:
            size = None if self.batch is None else self.batch.size
            densification = self.densification.settings(graph, size)
        try:
            message = fit_pb2.Problem(
                losses=terms,
                parameters=groups,
                batch=batch,
                updates=updates,
                densification=densification,
            )
        except (TypeError, ValueError) as error:
            raise InvalidArgumentError(f"a setting of the problem is wrong: {error}") from None
        message.graph.operators.extend(graph.operators.values())
        return graph, message


def _batched_names(graph: Graph, tensors: Sequence[Data]) -> list[str]:
    """Adds to the graph any that it does not read, unless one looks like a copy of one it does."""
    listed = [unlifted(x) for x in tensors]
    others = [x for x in graph.inputs() if not any(x is own for own in listed)]
    unread = [x for x in listed if not (isinstance(x, Value) or x in graph or graph.has_input(x))]
    for array in unread if len(unread) < len(listed) else ():
        same_shape = (x for x in others if shape_of(x) == shape_of(array))
        if not any(np.array_equal(to_numpy(x), to_numpy(array)) for x in same_shape):
            graph.name(array, "batched", indices=is_integer(array))
    return [graph.input_name(x, f"batch.tensors[{i}]") for i, x in enumerate(listed)]
