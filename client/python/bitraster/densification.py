"""The strategies by which a fit adds, moves and removes Gaussians on the server."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from bitraster._graph.graph import Graph
from bitraster._graph.values import Data, shape_of, unlifted
from bitraster._keywords import inherits_attributes
from bitraster.errors import InvalidArgumentError
from bitraster.gaussians import GaussianImages, GaussianModel
from bitraster.tensors import Packed, to_numpy

_GEOMETRY = ("means", "rotations", "log_scales", "logit_opacities")


@dataclass(frozen=True, eq=False)
class Densification:
    """The settings that `Mcmc` and `CloneAndSplit` share.

    Attributes:
        model: The Gaussians. Its means, rotations, scales and opacities must be parameters.
        stop: It acts only before this step.
        start: It acts only after this step.
        every: It acts after each step whose number is a multiple of this.
        max_count: `Mcmc` adds Gaussians up to this many. `CloneAndSplit` adds none at a time when
            it would pass it.
        min_opacity: Below this, a Gaussian counts as transparent.
        others: Any further float arrays that have a row for each Gaussian. They follow the rows
            even if no loss reads them, and `Fit.preview` gives them back.
        seed: Chooses the random numbers.
    """

    model: GaussianModel
    _: KW_ONLY
    stop: int
    start: int = 500
    every: int = 100
    max_count: int = 1_000_000
    min_opacity: float = 0.005
    others: Sequence[Data] = ()
    seed: int = 0

    def settings(self, graph: Graph, batch_size: int | None) -> dict[str, Any]:
        """Describes it for `Problem.compile`.

        Args:
            graph: The graph that names its tensors.
            batch_size: That of the problem's `MiniBatch`, if it has one.

        Returns:
            The fields of the API's `Densification` message.
        """
        model = self.model
        if not isinstance(model, GaussianModel):
            raise InvalidArgumentError("densification needs a GaussianModel")
        others = (model.base_harmonics, model.higher_harmonics, *self.others)
        numbers = ("start", "stop", "every", "max_count", "min_opacity", "seed")
        return {
            **{name: graph.input_name(getattr(model, name), f"model.{name}") for name in _GEOMETRY},
            **{name: getattr(self, name) for name in numbers},
            "others": [graph.name(unlifted(x), "rows") for x in others if x is not None],
        }


@inherits_attributes(Densification)
@dataclass(frozen=True, eq=False, kw_only=True)
class Mcmc(Densification):
    """Moves transparent Gaussians onto opaque ones, and adds more there (Kheradmand et al. 2024).

    It does well from random points, and ends with `max_count` Gaussians. It needs a small loss on
    the mean opacity, so that those which do not help fade away.

    Attributes:
        growth: The share of their number that is added each time, from 0 to 1.
        noise: How far transparent Gaussians wander in each step, as a factor on their covariance
            and on the means' learning rate, for a scene of size 1.
        extent: The scene's size in world units, by whose square `noise` is divided. By default it
            is the radius of the model's `bounding_sphere`.
    """

    growth: float = 0.05
    noise: float = 5e5
    extent: float | None = None

    def settings(self, graph: Graph, batch_size: int | None) -> dict[str, Any]:
        shared = super().settings(graph, batch_size)
        extent = self.extent or float(f"{self.model.bounding_sphere()[1]:.3g}")
        return shared | {"mcmc": {"growth": self.growth, "noise": self.noise / (extent * extent)}}


@inherits_attributes(Densification)
@dataclass(frozen=True, eq=False, kw_only=True)
class CloneAndSplit(Densification):
    """Adds Gaussians where the loss pulls hardest on their centres (Kerbl et al. 2023).

    Small ones are cloned, large ones are split in two, and transparent ones are removed.

    Attributes:
        images: The result of the `gaussians.render` that the loss reads. That must have been given
            `[B, N, 2]` zeros as `screen_offsets` or as `absolute_probe`, for B views. With a
            `MiniBatch`, give `[1, N, 2]`.
        split_scale: A Gaussian is large if any of its scales exceeds this, in world units. A
            hundredth of the scene's size is usual.
        threshold: The mean length of a centre's gradient above which it acts, for one view in an
            image that spans 2 by 2. With `absolute_probe`, 0.0006 is usual.
        max_scale: After the step `reset_every`, Gaussians with a scale above this are removed too.
            0 means no limit.
        reset_every: Once in so many steps, it makes all Gaussians nearly transparent, so that only
            those which help recover. 0 means never.
    """

    images: GaussianImages
    split_scale: float
    threshold: float = 2e-4
    max_scale: float = 0.0
    reset_every: int = 3000

    def settings(self, graph: Graph, batch_size: int | None) -> dict[str, Any]:
        render: dict[str, Any] = self.images.radii.node.settings
        probe = render["screen_offsets" if render["absolute_probe"] is None else "absolute_probe"]
        if probe is None:
            raise InvalidArgumentError(
                "CloneAndSplit needs images that were rendered with screen_offsets or "
                "absolute_probe: give [B, N, 2] zeros"
            )
        shape = shape_of(probe)
        if len(shape) != 3 or (batch_size is not None and shape[0] not in (1, batch_size)):
            raise InvalidArgumentError(
                f"the zeros for CloneAndSplit have shape {list(shape)}; expected "
                f"[{'1' if batch_size else 'B'}, N, 2]"
            )
        if batch_size and batch_size != shape[0]:  # Lazy values know nothing of the mini-batch.
            name, rows = graph.input_name(probe, "the probe"), to_numpy(probe).repeat(batch_size, 0)
            graph.tensors[name] = Packed.of(rows, name, indices=False)
        numbers = ("threshold", "split_scale", "max_scale", "reset_every")
        strategy = {
            "radii": graph.name(self.images.radii),
            "probe": graph.input_name(probe, "the probe"),
            **{name: render["camera"][name] for name in ("height", "width")},
            **{name: getattr(self, name) for name in numbers},
        }
        return super().settings(graph, batch_size) | {"clone_and_split": strategy}
