"""What the Renderer needs to know of each kind of scene."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from bitraster import gaussians, ops, spheres, tets, volume
from bitraster._graph.tracing import fields_of
from bitraster._graph.values import Data, Value, float_leaves, unique
from bitraster.camera import Camera
from bitraster.errors import InvalidArgumentError
from bitraster.mesh import Attribute, Mesh, Texture

Scene: TypeAlias = (
    Mesh
    | gaussians.Gaussians
    | gaussians.GaussianModel
    | spheres.Spheres
    | tets.Tets
    | volume.Volume
)


@dataclass(frozen=True)
class _Kind:
    """A scene class's renderer, its default outputs, and its fields that have gradients."""

    render: Callable[..., Any]
    default_outputs: tuple[str, ...]
    differentiable: tuple[str, ...]


_IMAGES = ("color", "alpha", "depth")
_KINDS: Mapping[type, _Kind] = {
    Mesh: _Kind(
        ops.render_mesh,
        (*_IMAGES, "face_id"),
        ("vertices", "attributes", "uv", "normals", "textures", "tangents"),
    ),
    **{
        kind: _Kind(gaussians.render, _IMAGES, tuple(kind.__dataclass_fields__))
        for kind in (gaussians.Gaussians, gaussians.GaussianModel)
    },
    spheres.Spheres: _Kind(
        spheres.render, _IMAGES, ("positions", "radii", "features", "opacities")
    ),
    tets.Tets: _Kind(
        tets.render, (*_IMAGES, "normal"), ("vertices", "sdf", "features", "sharpness")
    ),
    volume.Volume: _Kind(volume.render, _IMAGES, ("density", "features")),
}


def _kind_of(scene: Scene) -> _Kind:
    for base, kind in _KINDS.items():
        if isinstance(scene, base):
            return kind
    raise TypeError(
        f"expected a Mesh, Gaussians, Spheres, Tets or a Volume, not {type(scene).__name__}"
    )


class Drawing:
    """The lazy outputs of rendering one scene with one camera.

    Attributes:
        color: The colour image, whether or not it is asked for.
        alpha: The coverage image, likewise.
        images: The images that are asked for, by name.
        usage: Each texture's usage, if that is asked for.
        values: All that is asked for.
    """

    def __init__(
        self,
        scene: Scene,
        camera: Camera,
        outputs: Sequence[str] | None,
        options: Mapping[str, Any],
    ) -> None:
        if not isinstance(camera, Camera):
            raise TypeError(f"expected a Camera, not {type(camera).__name__}")
        kind = _kind_of(scene)
        images = fields_of(kind.render(scene, camera, **options))
        self.color: Value = images["color"]
        self.alpha: Value = images["alpha"]
        names = kind.default_outputs if outputs is None else outputs
        names = [names] if isinstance(names, str) else names
        if unknown := [name for name in names if name not in images]:
            raise InvalidArgumentError(
                f"there is no output {unknown[0]!r}; choose from {', '.join(images)}"
            )
        self.images: dict[str, Value] = {name: images[name] for name in names if name != "usage"}
        self.usage: Sequence[Value] = images["usage"] if "usage" in names else ()
        self.values = [*self.images.values(), *self.usage]


def tensors_by_field(scene: Scene) -> dict[str, Any]:
    """The differentiable tensors that the scene has; for textures, a list of them."""
    fields = {name: getattr(scene, name) for name in _kind_of(scene).differentiable}
    return {
        name: [Texture.of(texture).texels for texture in data]
        if name == "textures"
        else Attribute.of(data).values
        for name, data in fields.items()
        if data is not None
    }


def tensors_of(scene: Scene) -> list[Data]:
    """The scene's differentiable tensors, and the arrays that the lazy ones are computed from."""
    fields = tensors_by_field(scene)
    textures = fields.pop("textures", [])
    own = [*fields.values(), *textures]
    if isinstance(scene, Mesh):
        own += [Attribute.of(uv).values for uv in scene.more_uv]
        own += [tensor for material in scene.materials for tensor in material.tensors()]
    return unique([*own, *(leaf for data in own for leaf in float_leaves(data))])
