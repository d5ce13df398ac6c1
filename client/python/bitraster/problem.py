"""What a fit minimises, over which tensors, and how."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

from bitraster._graph.graph import Data, Graph, Node, Value
from bitraster.errors import InvalidArgumentError
from bitraster.losses import Loss
from bitraster.v1 import fit_pb2


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """A factor on a learning rate. It rises to 1, falls to `final_factor`, and stays there."""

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
    """A number that goes from `start` to `end` over a fit's first `steps`, such as a sharpness."""
    return Node("ramp", start=start, end=end, steps=steps, curve=curve).output("output", shape=())


@dataclass(frozen=True, eq=False)
class Parameter:
    """An array to fit. It holds the starting values, and is not changed."""

    tensor: Data
    learning_rate: float
    _: KW_ONLY
    schedule: Schedule = Schedule()
    min: float | None = None
    max: float | None = None
    unit_quaternions: bool = False
    """Scales each row of four to unit length after each step."""

    def optimizer(self, graph: Graph) -> dict[str, Any]:
        raise InvalidArgumentError("a parameter must be an Adam, an Sgd or a LargeSteps")


@dataclass(frozen=True, eq=False, kw_only=True)
class Sgd(Parameter):
    momentum: float = 0.0

    def optimizer(self, graph: Graph) -> dict[str, Any]:
        return {"sgd": {"momentum": self.momentum}}


@dataclass(frozen=True, eq=False, kw_only=True)
class Adam(Parameter):
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8

    def optimizer(self, graph: Graph) -> dict[str, Any]:
        return {"adam": {"beta1": self.beta1, "beta2": self.beta2, "epsilon": self.epsilon}}


@dataclass(frozen=True, eq=False, kw_only=True)
class LargeSteps(Adam):
    """Smooth steps for a mesh's vertices (Nicolet et al. 2021), which need no regulariser."""

    faces: Data
    smoothing: float = 19.0

    def optimizer(self, graph: Graph) -> dict[str, Any]:
        faces = graph.name(self.faces, "faces", indices=True)
        return {
            "large_steps": {"faces": faces, "smoothing": self.smoothing, **super().optimizer(graph)}
        }


@dataclass(frozen=True, eq=False)
class MiniBatch:
    """Each step sees `size` rows of these arrays, such as the poses and the targets."""

    tensors: Sequence[Data]
    size: int
    seed: int = 0


@dataclass(frozen=True, eq=False)
class Update:
    """An array that the fit keeps up to date, such as an occupancy grid."""

    tensor: Data
    source: Value
    """It takes the array's place after the first step, and then after one in `every`."""
    every: int = 1


@dataclass(frozen=True, eq=False)
class Problem:
    losses: Mapping[str, Loss | Value]
    """The terms, by name."""
    parameters: Sequence[Parameter]
    _: KW_ONLY
    weights: Mapping[str, float] = field(default_factory=dict)
    """Of the terms. 1 by default."""
    batch: MiniBatch | None = None
    updates: Sequence[Update] = ()
    previews: Sequence[Value] = ()
    """Other values to look at during the fit, or to give gradients for. Steps skip them."""

    def compile(self) -> tuple[Graph, fit_pb2.Problem]:
        """The message lacks only the tensors."""
        if strays := self.weights.keys() - self.losses.keys():
            raise InvalidArgumentError(f"weights: there is no loss named {min(strays)!r}")
        graph = Graph()
        terms = [
            {
                "tensor": graph.name(loss.total if isinstance(loss, Loss) else loss, name),
                "weight": self.weights.get(name, 1),
            }
            for name, loss in self.losses.items()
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
            names = [
                graph.input_name(x, f"batch.tensors[{i}]") for i, x in enumerate(self.batch.tensors)
            ]
            batch = vars(self.batch) | {"tensors": names}
        try:
            message = fit_pb2.Problem(losses=terms, parameters=groups, batch=batch, updates=updates)
        except (TypeError, ValueError) as error:
            raise InvalidArgumentError(f"a setting of the problem is wrong: {error}") from None
        message.graph.operators.extend(graph.operators.values())
        return graph, message
