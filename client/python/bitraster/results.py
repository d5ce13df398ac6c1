"""The arrays, gradients and images that a `Renderer` returns."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, Generic, TypeVar

from bitraster._graph.values import Data, unlifted
from bitraster._keywords import inherits_attributes
from bitraster._summaries import describe, picture_of, summary
from bitraster._transport.forking import cached_property
from bitraster.errors import InvalidArgumentError
from bitraster.tensors import Array
from bitraster.v1.call_pb2 import Report

ArrayT = TypeVar("ArrayT")
Stats = dict[str, list[int]]
"""One operator's counters by name, each with a value for each view."""
Counts = Sequence[tuple[int, str, list[int]]]
"""The counters of all operators, as (operator index, name, value for each view)."""


def _splitmix64(x: int) -> int:
    mask = (1 << 64) - 1
    x = (x + 0x9E3779B97F4A7C15) & mask
    x = ((x ^ (x >> 30)) * 0xBF58476D1CE4E5B9) & mask
    x = ((x ^ (x >> 27)) * 0x94D049BB133111EB) & mask
    return x ^ (x >> 31)


def combine_fingerprints(fingerprints: Iterable[str]) -> str:
    """Returns the fingerprint of several tensors together, exactly as the server computes it."""
    combined = 0
    for fingerprint in fingerprints:
        combined = _splitmix64(_splitmix64(combined) ^ int(fingerprint, 16))
    return f"{combined:016x}"


@dataclass(frozen=True, eq=False)
class Entry:
    """One result: the tensor that was asked for, its data if fetched, and its fingerprint."""

    key: Data
    array: Array | None
    fingerprint: str


class Results:
    """The arrays that a call computed, which you look up as `results[value]`.

    A key is the very object that was asked for. An equal copy is another key.

    Attributes:
        report: How the call went. It has the `numerics_version`, the `device`, `device_seconds`,
            `peak_memory_bytes`, the operators' `counts`, and with profiling the times of the
            `kernels`.
    """

    _WHY_MISSING = "it was not asked for"

    def __init__(self, entries: Iterable[Entry], report: Report) -> None:
        self._entries = {id(unlifted(entry.key)): entry for entry in entries}
        self.report = report

    def __repr__(self) -> str:
        arrays = [entry.array for entry in self._entries.values()]
        return f"{type(self).__name__}({summary(arrays)}, fingerprint={self.fingerprint!r})"

    @property
    def fingerprint(self) -> str:
        """A hash of all the arrays in order, as 16 hex digits. It is the same on every device."""
        return combine_fingerprints(entry.fingerprint for entry in self._entries.values())

    def fingerprint_of(self, key: Data) -> str:
        """Gives the fingerprint of one array, even if its data was not fetched.

        Args:
            key: The tensor that was asked for.

        Returns:
            16 hex digits that change with the array's type, its shape or any of its bits.
        """
        return self._entry(key).fingerprint

    def __contains__(self, key: Data) -> bool:
        """Says whether there is a result for a tensor.

        Args:
            key: Any tensor.

        Returns:
            True if there is its array or its fingerprint.
        """
        return id(unlifted(key)) in self._entries

    def __getitem__(self, key: Data) -> Array:
        """Looks up an array.

        Args:
            key: The tensor that was asked for.

        Returns:
            The NumPy array.

        Raises:
            InvalidArgumentError: There is no result for `key`, or only its fingerprint was fetched.
        """
        array = self._entry(key).array
        if array is None:
            raise InvalidArgumentError("only its fingerprint was asked for")
        return array

    def entries(self, keys: Iterable[Data]) -> list[Entry]:
        """Lists the results for several tensors.

        Args:
            keys: The tensors. Those that have no result are skipped.

        Returns:
            A record for each, with its `key`, its `array` or None, and its `fingerprint`.
        """
        return [self._entry(key) for key in keys if key in self]

    def _entry(self, key: Data) -> Entry:
        if key not in self:
            raise InvalidArgumentError(
                f"there is no result for this {type(key).__name__}: {self._WHY_MISSING}"
            )
        return self._entries[id(unlifted(key))]


@inherits_attributes(Results)
class Gradients(Results):
    """Gradients, which you look up by the tensor that each belongs to, as in `gradients[pose]`.

    Each is a float32 array in its tensor's shape.

    Attributes:
        outputs: The `Results` for any values that were asked for in the same call.
    """

    _WHY_MISSING = "it was not in `wrt`, or no output with an upstream gradient depends on it"

    def __init__(self, entries: Iterable[Entry], outputs: Results) -> None:
        super().__init__(entries, outputs.report)
        self.outputs = outputs


@inherits_attributes(Gradients)
class SceneGradients(Gradients):
    """Gradients that you can also look up by the scene's fields, as in `gradients.vertices`.

    Each has its tensor's shape. A field that the scene lacks raises an `AttributeError`, and one
    that got no gradient raises an `InvalidArgumentError`.

    Attributes:
        vertices: The gradient of the vertices of a `Mesh` or of `Tets`.
        attributes: The gradient of the values of a mesh's attributes.
        uv: The gradient of a mesh's texture coordinates.
        normals: The gradient of a mesh's own normals, if it was given any.
        positions: The gradient of the centres of `Spheres`.
        radii: The gradient of the radii of `Spheres`.
        tangents: The gradient of a mesh's own tangents.
        means: The gradient of the means of `Gaussians` or of a `GaussianModel`.
        rotations: The gradient of their rotations.
        scales: The gradient of the scales of `Gaussians`.
        harmonics: The gradient of the harmonics of `Gaussians`.
        log_scales: The gradient of that field of a `GaussianModel`.
        logit_opacities: The same for its opacities.
        base_harmonics: The same for its harmonics of degree 0.
        higher_harmonics: The same for its other harmonics.
        opacities: The gradient of the opacities of `Gaussians` or `Spheres`.
        features: The gradient of the features of `Gaussians`, `Spheres`, `Tets` or a `Volume`.
        sdf: The gradient of the signed distances of `Tets`.
        sharpness: The gradient of the sharpness of `Tets`.
        density: The gradient of the density of a `Volume`.
    """

    def __init__(
        self, entries: Iterable[Entry], outputs: Results, fields: Mapping[str, Any]
    ) -> None:
        super().__init__(entries, outputs)
        self._fields = fields

    def __repr__(self) -> str:
        found = {
            name: [self[x] for x in data if x in self] if name == "textures" else self[data]
            for name, data in self._fields.items()
            if (name == "textures" and data) or data in self
        }
        return describe("SceneGradients", found | {"fingerprint": self.fingerprint})

    @property
    def textures(self) -> list[Array]:
        """The gradient of the texels of each of a mesh's textures, in order."""
        return [self[texels] for texels in self._fields.get("textures", ())]

    def __getattr__(self, name: str) -> Array:
        fields = vars(self).get("_fields", {})
        if name not in fields:
            raise AttributeError(f"the scene has no {name}; it has {', '.join(fields)}")
        return self[fields[name]]


class Frame(Generic[ArrayT]):
    """The images of one scene, as attributes that are named after the outputs.

    They are NumPy arrays, or tensors from `bitraster.torch.render`. A frame holds only the outputs
    that were asked for, and any other raises an `AttributeError`. Row 0 is the top. Where nothing
    is seen, `color` is the background, ids are -1 and the rest are 0. A notebook shows a
    frame as a picture of its first eight views.

    Attributes:
        color: `[B, H, W, C]` colours or other features, over the background.
        alpha: `[B, H, W]` coverage, from 0 to 1.
        depth: `[B, H, W]` camera z, in world units. Except for a mesh, it is multiplied by `alpha`.
        normal: `[B, H, W, 3]` world-space normals of a mesh, or of tetrahedra times `alpha`.
        position: `[B, H, W, 3]` world-space positions on a mesh.
        face_id: `[B, H, W]` int32 index of the nearest face of a mesh.
        barycentrics: `[B, H, W, 3]` weights of that face's corners.
        sphere_id: `[B, H, W, nearest]` int32 indices of the nearest spheres, in order.
        hit_count: `[B, H, W]` int32 number of spheres or tetrahedra that each pixel blended.
        pixel_count: `[B, N]` int32 number of pixels that blended each sphere.
        left_out: `[B, H, W]` upper bound on the share of the spheres' weight that `cutoff` left
            out.
        radii: `[B, N, 2]` int32 number of pixels that each Gaussian reaches, or 0 if not drawn.
        centres: `[B, N, 2]` column and row of each Gaussian's centre.
        conics: `[B, N, 3]` xx, xy and yy of the inverse covariance of each Gaussian's ellipse.
        mean_depths: `[B, N]` depth of each Gaussian's mean.
        usage: With the output "usage", an array for each texture of a mesh, shaped as its texels
            without C. It holds each texel's total weight in the images, in pixels.
        images: The images above, other than `usage`, by name.

    Example:
        >>> mesh = br.shapes.cube()
        >>> camera = br.Camera.orbit(mesh, height=8, width=8)
        >>> frame = renderer.render(mesh, camera, outputs=["face_id", "normal"], cull="back")
        >>> list(frame.images), frame.normal.shape, frame.stats["faces_culled"]
        (['face_id', 'normal'], (1, 8, 8, 3), [6])
    """

    def __init__(
        self,
        images: Mapping[str, ArrayT],
        usage: Sequence[ArrayT],
        read_stats: Callable[[], Stats],
        read_results: Callable[[], Results],
    ) -> None:
        self.images = images
        self.usage = usage
        self._read_stats = read_stats
        self._read_results = read_results

    @cached_property
    def stats(self) -> Stats:
        """Counters by name, each with a value for each view.

        They give the coverage, such as "covered_pixels", and why things were not drawn, such as
        "faces_off_screen".
        """
        return self._read_stats()

    @cached_property
    def _results(self) -> Results:
        return self._read_results()

    @property
    def fingerprint(self) -> str:
        """A hash of all the outputs in order, as 16 hex digits. It is the same on every device."""
        return self._results.fingerprint

    @property
    def report(self) -> Report:
        """The call's numerics version, device, time and memory, as in `Results.report`."""
        return self._results.report

    def __repr__(self) -> str:
        return describe("Frame", {**self.images, **({"usage": self.usage} if self.usage else {})})

    def _repr_png_(self) -> bytes | None:
        return picture_of(self.images)

    def __getstate__(self) -> dict[str, Any]:
        results = SimpleNamespace(fingerprint=self.fingerprint, report=self.report)
        return {
            "images": self.images,
            "usage": self.usage,
            "stats": self.stats,
            "_results": results,
        }

    def __getattr__(self, name: str) -> ArrayT:
        images: Mapping[str, ArrayT] = vars(self).get("images", {})
        if name not in images:
            raise AttributeError(
                f"this frame holds {', '.join(images)}; ask for {name!r} with outputs="
            )
        return images[name]
