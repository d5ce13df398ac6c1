"""3D Gaussians that are splatted and blended front to back (Kerbl et al. 2023).

gaussians.proto gives the formulas.
"""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from bitraster import array as xp
from bitraster._graph.bounds import bulk_sphere
from bitraster._graph.tracing import fields_of
from bitraster._graph.values import Data, Node, Value, shape_of
from bitraster._summaries import describe_fields
from bitraster.camera import Camera
from bitraster.errors import InvalidArgumentError
from bitraster.mesh import grey
from bitraster.tensors import Array, to_numpy

FIRST_HARMONIC = 0.28209479177387814
"""The harmonic of degree 0. A plain colour less 1/2, over this, is its coefficient."""

_MODEL_AXES = {
    "means": "N, 3",
    "rotations": "N, 4",
    "log_scales": "N, 3",
    "logit_opacities": "N",
    "base_harmonics": "N, 1, C",
    "higher_harmonics": "N, K-1, C",
}


@dataclass(frozen=True, eq=False)
class Gaussians:
    """A scene of N Gaussians. Every field is differentiable.

    To fit them, or to load or save them, use a `GaussianModel`.

    Attributes:
        means: `[B?, N, 3]` centres, in world units.
        rotations: `[B?, N, 4]` quaternions (w, x, y, z) of any length but zero.
        scales: `[B?, N, 3]` standard deviations along their own axes, which must not be negative.
        opacities: `[B?, N]` values from 0 to 1.
        features: `[B?, N, C]` colours or other values. Without these or `harmonics`, they are grey.
        harmonics: `[B?, N, K, C]` colours that depend on the direction of view, as K = 1, 4, 9, 16
            or 25 spherical harmonics. A colour is their sum plus 1/2, and at least 0.

    Example:
        >>> blob = br.Gaussians([[0, 0, 0]], [[1, 0, 0, 0]], [[1, 1, 1]], [0.5], [[1, 0, 0]])
        >>> frame = renderer.render(blob, br.Camera.look_at([0, 0, 5], height=9, width=9))
        >>> print(frame.color[0, 4, 4].round(3))
        [0.5 0.  0. ]
    """

    means: Data
    rotations: Data
    scales: Data
    opacities: Data
    features: Data | None = None
    harmonics: Data | None = None

    __repr__ = describe_fields

    def replace(self, **changes: Any) -> Gaussians:
        """Makes a copy with some fields changed.

        Args:
            **changes: New values, by field name.

        Returns:
            The new scene, which shares the other fields' arrays.
        """
        return dataclasses.replace(self, **changes)

    def bounding_sphere(self) -> tuple[Array, float]:
        """Finds a sphere around the bulk of the Gaussians, since a capture has strays far away.

        Returns:
            Its `[3]` centre and its radius, in world units.
        """
        centre, radius = bulk_sphere(self.means, "means")
        if not isinstance(self.scales, Value) and (scales := to_numpy(self.scales)).size:
            radius += 2 * float(np.median(np.nan_to_num(scales).max(-1)))
        return centre, radius


@dataclass(frozen=True, eq=False)
class GaussianModel:
    """Gaussians as a fit changes them and as files hold them, where any finite value is valid.

    It is rendered wherever `Gaussians` are. Every field is differentiable.

    Attributes:
        means: `[N, 3]` centres, in world units.
        rotations: `[N, 4]` quaternions (w, x, y, z) of any length but zero.
        log_scales: `[N, 3]` natural logarithms of the scales.
        logit_opacities: `[N]` logits of the opacities.
        base_harmonics: `[N, 1, C]` coefficients of degree 0.
        higher_harmonics: The `[N, K - 1, C]` coefficients after those, if there are any.
    """

    means: Data
    rotations: Data
    log_scales: Data
    logit_opacities: Data
    base_harmonics: Data
    higher_harmonics: Data | None = None

    __repr__ = describe_fields

    def replace(self, **changes: Any) -> GaussianModel:
        """Makes a copy with some fields changed.

        Args:
            **changes: New values, by field name.

        Returns:
            The new model, which shares the other fields' arrays.
        """
        return dataclasses.replace(self, **changes)

    def arrays(self) -> list[Data]:
        """Lists what a fit can change.

        Returns:
            The fields that are given, in order.
        """
        return [field for field in fields_of(self).values() if field is not None]

    def __getitem__(self, rows: slice | ArrayLike) -> GaussianModel:
        """Picks some of the Gaussians, as cropping a scene does.

        Args:
            rows: A slice, indices or N booleans, as in NumPy.

        Returns:
            A model of NumPy arrays.
        """
        picked = np.arange(shape_of(self.means)[0])[cast(Any, rows)].reshape(-1)
        return GaussianModel(*(to_numpy(field)[picked] for field in self.arrays()))

    def activated(self) -> Gaussians:
        """Turns the model into the scene that it stands for.

        Returns:
            Gaussians with lazy scales, opacities and harmonics, whose gradients reach the model.

        Raises:
            InvalidArgumentError: A field has the wrong number of axes or of rows.
        """
        count = shape_of(self.means, "means")[:1]
        for name, axes in _MODEL_AXES.items():
            if (field := getattr(self, name)) is None:
                continue
            if (shape := shape_of(field, name))[:1] != count or len(shape) != len(axes.split()):
                raise InvalidArgumentError(f"{name} has shape {list(shape)}; expected [{axes}]")
        harmonics = self.base_harmonics
        if self.higher_harmonics is not None:
            harmonics = xp.concat([harmonics, self.higher_harmonics], axis=-2)
        scales, opacities = xp.exp(self.log_scales), xp.sigmoid(self.logit_opacities)
        return Gaussians(self.means, self.rotations, scales, opacities, harmonics=harmonics)

    def bounding_sphere(self) -> tuple[Array, float]:
        """Finds a sphere around the bulk of the Gaussians, since a capture has strays far away.

        Returns:
            Its `[3]` centre and its radius, in world units.
        """
        return bulk_sphere(self.means, "means")


@dataclass(frozen=True, eq=False)
class GaussianImages:
    """The outputs of `render`, as lazy values. Only those that you use are computed.

    The last four describe each Gaussian in each view, and are 0 where it is not drawn.

    Attributes:
        color: `[B, H, W, C]` blend of the colours, over the background.
        alpha: `[B, H, W]` share of the background that is hidden.
        depth: `[B, H, W]` mean depth of the Gaussians' means, multiplied by `alpha`.
        radii: `[B, N, 2]` int32 number of pixels that each ellipse reaches along x and y.
        centres: `[B, N, 2]` column and row of each ellipse's centre.
        conics: `[B, N, 3]` xx, xy and yy of the inverse of each ellipse's covariance.
        mean_depths: `[B, N]` depth of each mean.
    """

    color: Value
    alpha: Value
    depth: Value
    radii: Value
    centres: Value
    conics: Value
    mean_depths: Value


def render(
    gaussians: Gaussians | GaussianModel,
    camera: Camera,
    *,
    background: Data | None = None,
    antialiased: bool = False,
    blur: float = 0.3,
    max_alpha: float = 0.999,
    min_radius: float = 0.0,
    max_degree: int | None = None,
    steps_per_degree: int = 0,
    screen_offsets: Data | None = None,
    absolute_probe: Data | None = None,
) -> GaussianImages:
    """Renders Gaussians. This is the lazy form of `Renderer.render`.

    Each is projected to an ellipse, and a pixel blends the ellipses by the depth of their means
    until it is all but opaque. Gradients hold that order fixed.

    Args:
        gaussians: The scene.
        camera: The B views. Among the Gaussians, give it a `near` plane: one whose mean is very
            close covers the whole image.

    Keyword Args:
        background: `[C]` or `[B?, H, W, C]` colours behind the Gaussians, zero by default. It is
            differentiable.
        antialiased: Whether to dim each Gaussian by as much as `blur` widens it, which keeps small
            ones right at any distance. It is off by default. Render as the scene was fitted.
        blur: The variance that is added to each ellipse, in square pixels. It is 0.3 by default.
        max_alpha: The cap on a Gaussian's alpha at a pixel. It is 0.999 by default, as in gsplat
            1.5. The original implementation has 0.99.
        min_radius: Leaves out the Gaussians that reach no more pixels than this, 0 by default.
        max_degree: The highest degree of the harmonics to use. By default, all are used.
        steps_per_degree: If it is not the default of 0, a fit starts with the harmonics of degree
            0, and adds a degree after each so many steps.
        screen_offsets: `[B?, N, 2]` pixels to add to the ellipses' centres. Give zeros, and their
            gradient shows where a fit needs more Gaussians.
        absolute_probe: Any `[B?, N, 2]` array. Its gradient is that of `screen_offsets`, but sums
            the absolute value of each pixel's term.

    Returns:
        Every output as a lazy value, such as `color` of shape `[B, H, W, C]`.

    Example:
        >>> blob = br.Gaussians([[0, 0, 0]], [[1, 0, 0, 0]], [[1, 0.1, 0.1]], [1])
        >>> radii = br.gaussians.render(blob, br.Camera.look_at([0, 0, 5], height=9, width=9)).radii
        >>> print(renderer.evaluate(radii)[radii])
        [[[9 3]]]
    """
    scene = gaussians.activated() if isinstance(gaussians, GaussianModel) else gaussians
    if scene.features is None and scene.harmonics is None:
        scene = scene.replace(features=grey(*shape_of(scene.opacities)[-1:]))
    node = Node(
        "render_gaussians",
        **fields_of(scene),
        camera=camera.settings(),
        background=background,
        antialiased=antialiased,
        blur=blur,
        max_alpha=max_alpha,
        min_radius=min_radius,
        max_degree=max_degree,
        steps_per_degree=steps_per_degree,
        screen_offsets=screen_offsets,
        absolute_probe=absolute_probe,
    )
    return node.outputs(GaussianImages)
