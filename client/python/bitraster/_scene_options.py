"""The keyword options of `Renderer.render` and its relatives, for each kind of scene.

The types here are for type checkers and for validation. Each option is described by the function
that renders its kind of scene.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TypedDict

from bitraster import gaussians, ops, spheres, tets, volume
from bitraster._graph.values import Data
from bitraster._keywords import descriptions_in, reject_unknown
from bitraster.mesh import Mesh


class CommonOptions(TypedDict, total=False):
    """What every kind of scene takes, and all that `tets.render` does."""

    background: Data | None


class _SphereOnlyOptions(TypedDict, total=False):
    gamma: float
    background_depth: float
    cutoff: float
    average_gradients: bool
    nearest: int


class _GaussianOnlyOptions(TypedDict, total=False):
    antialiased: bool
    blur: float
    max_alpha: float
    min_radius: float
    max_degree: int | None
    steps_per_degree: int
    screen_offsets: Data | None
    absolute_probe: Data | None


class _VolumeOnlyOptions(volume._RenderStepping, total=False):
    min_transmittance: float


class SphereOptions(CommonOptions, _SphereOnlyOptions):
    """What `spheres.render` takes."""


class GaussianOptions(CommonOptions, _GaussianOnlyOptions):
    """What `gaussians.render` takes."""


class VolumeOptions(CommonOptions, _VolumeOnlyOptions):
    """What `volume.render` takes."""


class SceneOptions(ops.RenderOptions, _GaussianOnlyOptions, _SphereOnlyOptions, _VolumeOnlyOptions):
    """What any kind of scene takes."""


_KINDS: Mapping[type, tuple[frozenset[str], object]] = {
    Mesh: (ops.RenderOptions.__optional_keys__, ops.render_mesh),
    spheres.Spheres: (SphereOptions.__optional_keys__, spheres.render),
    gaussians.GaussianModel: (GaussianOptions.__optional_keys__, gaussians.render),
    gaussians.Gaussians: (GaussianOptions.__optional_keys__, gaussians.render),
    tets.Tets: (CommonOptions.__optional_keys__, tets.render),
    volume.Volume: (VolumeOptions.__optional_keys__, volume.render),
}
"""For each kind of scene, the names of its options and the function that describes them."""


def check_options(scene: object, options: Mapping[str, object], others: Iterable[str] = ()) -> None:
    """Raises a TypeError if one of `options` does not apply to this kind of scene.

    `others` are the caller's own keywords, which a misspelt one may have been meant for.
    """
    if not options:
        return
    for kind, (names, _) in _KINDS.items():
        if isinstance(scene, kind):
            reject_unknown(options, names.union(others), f" for {kind.__name__}")


def _descriptions() -> dict[str, str]:
    """Returns each option's description, after the kind of scene that takes it."""
    found = {
        name: f"({kind.__name__}) {text}"
        for kind, (_, render) in _KINDS.items()
        for name, text in descriptions_in(render).items()
    }
    common = {name: f"(Any scene) {text}" for name, text in descriptions_in(tets.render).items()}
    return common | {name: text for name, text in found.items() if name not in common}


SCENE_OPTION_DESCRIPTIONS = _descriptions()
