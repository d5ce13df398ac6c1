"""Meshes and their materials, and scenes made of several."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from bitraster import array as xp
from bitraster._graph import tracing
from bitraster._graph.bounds import bounding_sphere
from bitraster._graph.directions import turn_normals, turn_tangents
from bitraster._graph.values import Data, Node, Value, shape_of
from bitraster._summaries import describe_fields
from bitraster.errors import InvalidArgumentError
from bitraster.tensors import Array, to_numpy

if TYPE_CHECKING:
    from bitraster.assets import Asset
    from bitraster.materials import PbrMaterial

GREY = 0.8
"""The value of each colour channel in a scene that is given no colours."""


@dataclass(frozen=True, eq=False)
class Attribute:
    """Values to interpolate across faces, such as colours, texture coordinates or normals.

    Wherever an attribute is expected, a bare array stands for `Attribute(array)`, with one row for
    each vertex. An array with one row for each face needs `layout="face"`: it is never guessed.

    Attributes:
        values: `[B?, N, C]` in the vertex layout, `[B?, F, 3, C]` in the corner layout, or
            `[B?, F, C]` in the face layout, for any number of channels C. Differentiable.
        layout: Whether there is a row for each `"vertex"`, each `"corner"` of each face, or each
            `"face"`.
        indices: `[F, 3]` rows of `values` for each face's corners, as for UVs with seams. The
            mesh's faces by default. Only the vertex layout takes them.

    Example:
        >>> cube = br.shapes.cube()
        >>> shades = np.linspace(0, 1, len(cube.faces))[:, None]
        >>> mesh = br.Mesh(cube.vertices, cube.faces, br.Attribute(shades, "face"))
        >>> renderer.render(mesh, br.Camera.orbit(mesh, height=16, width=16)).color.shape
        (1, 16, 16, 1)
    """

    values: Data
    layout: Literal["vertex", "corner", "face"] = "vertex"
    indices: Data | None = None

    __repr__ = describe_fields

    @staticmethod
    def of(attribute: Attribute | Data) -> Attribute:
        """Wraps a bare array as a per-vertex attribute.

        Args:
            attribute: An `Attribute`, or `[B?, V, C]` values.

        Returns:
            `attribute` itself if it is an `Attribute`, and otherwise `Attribute(attribute)`.
        """
        return attribute if isinstance(attribute, Attribute) else Attribute(attribute)


@dataclass(frozen=True, eq=False)
class Texture:
    """A material's image, and how it is sampled.

    Wherever a texture is expected, a bare array stands for `Texture(array)`. Row 0 is at v = 0, so
    UVs whose v runs upward, as in OpenGL and OBJ files, need `1 - v`. `load_mesh` does that.

    Attributes:
        texels: `[B?, height, width, C]`, of any size. A cube map is `[B?, 6, n, n, C]`, with its
            sides in OpenGL's order: +x, -x, +y, -y, +z, -z. Differentiable.
        filter: `"trilinear"` is bilinear in the two nearest mip levels, and `"one_level"` in the
            sharper of them. `"anisotropic"` keeps slanted surfaces sharper, at more cost.
            `"bilinear"` and `"nearest"` use no mipmaps. With `"nearest"`, UVs
            have no gradient.
        boundary: What lies beyond the border: the texture again (`"wrap"`), its reflection
            (`"mirror"`), the border's texels (`"clamp"`), or `"zero"`. `"cube"` makes it a cube
            map, whose UVs are 3D directions.
        max_level: The last mip level to use, where 0 is the texture itself. By default the levels
            go down to one texel.
        boundary_v: What lies above and below, if that differs from `boundary`, which then holds
            only to the left and right.

    Example:
        >>> cube = br.shapes.cube()
        >>> checks = br.Texture(np.float32([[[0], [1]], [[1], [0]]]), filter="nearest")
        >>> mesh = br.Mesh(cube.vertices, cube.faces, uv=cube.vertices[:, :2], textures=[checks])
        >>> renderer.render(mesh, br.Camera.orbit(mesh, height=16, width=16)).color.shape
        (1, 16, 16, 1)
    """

    texels: Data
    filter: Literal["trilinear", "bilinear", "nearest", "one_level", "anisotropic"] = "trilinear"
    boundary: Literal["wrap", "clamp", "zero", "cube", "mirror"] = "wrap"
    max_level: int | None = None
    boundary_v: Literal["wrap", "clamp", "zero", "mirror"] | None = None

    __repr__ = describe_fields

    @staticmethod
    def of(texture: Texture | Data) -> Texture:
        """Wraps a bare array as a texture with the default settings.

        Args:
            texture: A `Texture`, or `[B?, height, width, C]` texels.

        Returns:
            `texture` itself if it is a `Texture`, and otherwise `Texture(texture)`.
        """
        return texture if isinstance(texture, Texture) else Texture(texture)


@dataclass(frozen=True, eq=False, kw_only=True)
class Lighting:
    """Ambient, directional and environment light in world space, with Blinn-Phong highlights.

    Every tensor is differentiable and optional, but there must be some light. C is the number of
    colour channels of the surface. Lights do not move with the camera, and cast no shadows.

    Attributes:
        ambient: `[B?, C]` light that reaches every surface equally.
        directions: `[B?, L, 3]` vectors of any length. They point towards each directional light,
            not along its rays. They need `colors`.
        colors: `[B?, L, C]` colours of the directional lights.
        specular: `[B?, C]` Blinn-Phong colour of the surface. It needs `shininess` and directional
            lights.
        shininess: `[B?]` Blinn-Phong exponent.
        harmonics: `[B?, K, C]` radiance of the environment in K = 1, 4 or 9 real spherical
            harmonics, in the order 1, y, z, x, xy, yz, 3z² - 1, xz, x² - y².
        two_sided: Whether to turn each normal to face the camera, which lights back faces too.

    Example:
        >>> mesh = br.shapes.cube()
        >>> sun = br.Lighting(ambient=[0.2] * 3, directions=[[1, 2, 3]], colors=[[0.8] * 3])
        >>> frame = renderer.render(mesh, br.Camera.orbit(mesh, height=16, width=16), lighting=sun)
    """

    ambient: Data | None = None
    directions: Data | None = None
    colors: Data | None = None
    specular: Data | None = None
    shininess: Data | None = None
    harmonics: Data | None = None
    two_sided: bool = False

    __repr__ = describe_fields


@dataclass(frozen=True, kw_only=True)
class SoftMask:
    """The settings of DIB-R's soft silhouette, which surrounds a mesh with a fading halo.

    Pass it as `soft=` together with `silhouette="soft"`, or to `ops.soft_mask`. Distances are not
    in pixels but in normalised device coordinates, where the image is 2 wide and 2 high.

    Attributes:
        sharpness: A face at distance D covers a pixel by `exp(-sharpness * D**2)`, so a lower value
            gives a wider halo. Kaolin calls it `sigmainv`.
        reach: How far beyond its bounding box a face counts. Raise it when you lower `sharpness`,
            or the halo is cut off. Kaolin calls it `boxlen`.
        max_faces: How many faces count at one pixel, by lowest index. 0 counts every face. Kaolin
            calls it `knum`.
    """

    sharpness: float = 7000.0
    reach: float = 0.02
    max_faces: int = 0


@dataclass(frozen=True, eq=False)
class Mesh:
    """A triangle mesh, coloured by `attributes`, `textures` or `materials`. With none, it is grey.

    A mesh keeps the very arrays that it is given, and gradients are looked up by them. Their shapes
    and indices are checked when the mesh is used, not here. In a shape, `B?` is an optional first
    axis with an entry for each view; without it, all views share the tensor.

    Attributes:
        vertices: `[B?, V, 3]` positions in world units, or `[B?, V, 4]` for a camera in clip space.
            Differentiable.
        faces: `[F, 3]` indices of vertices, from 0. Front faces appear counter-clockwise.
        attributes: Colours, or any other features: `[B?, V, C]` values, or an `Attribute` with
            another layout. Give these or `textures`, not both. With `materials`, they are linear
            RGB or RGBA, and multiply the base colour.
        uv: `[B?, V, 2]` texture coordinates, or an `Attribute` with another layout. Cube maps take
            3 channels. They are read only if there are textures or materials.
        textures: A list with a `Texture`, or an array of texels, for each material. All have the
            same number of channels.
        face_materials: `[F]` indices of `textures` or `materials`. Required with more than one.
        normals: `[B?, V, 3]` normals in world space, or an `Attribute` with another layout. By
            default they are computed from the vertices, and pass their gradient on to them.
        asset: What else the mesh's file holds, if it came from `load_mesh`. Rendering ignores it.
        materials: A list of `PbrMaterial`, in place of `textures`. The mesh is then lit by the
            options `lights` and `environment`.
        tangents: `[B?, V, 4]` tangents for normal maps, or an `Attribute`, as `pbr.tangents` gives
            them, which is also the default.
        more_uv: The sets of texture coordinates after `uv`, for maps whose `uv_set` is not 0.

    Raises:
        InvalidArgumentError: `textures`, `materials` or `more_uv` is not a list or a tuple. Write
            `textures=[image]`.

    Example:
        >>> vertices = np.float32([[-1, -1, 0], [1, -1, 0], [0, 1, 0]])
        >>> mesh = br.Mesh(vertices, faces=[[0, 1, 2]], attributes=np.eye(3))
        >>> camera = br.Camera.look_at([0, 0, 4], height=16, width=16)
        >>> renderer.render(mesh, camera).color.shape
        (1, 16, 16, 3)
    """

    vertices: Data
    faces: Data
    attributes: Attribute | Data | None = None
    uv: Attribute | Data | None = None
    textures: Sequence[Texture | Data] = ()
    face_materials: Data | None = None
    normals: Attribute | Data | None = None
    asset: Asset | None = dataclasses.field(default=None, repr=False)
    materials: Sequence[PbrMaterial] = ()
    tangents: Attribute | Data | None = None
    more_uv: Sequence[Attribute | Data] = ()

    __repr__ = describe_fields

    def __post_init__(self) -> None:
        if not isinstance(self.textures, list | tuple):
            raise InvalidArgumentError("textures must be a list, even of one: textures=[image]")
        if not isinstance(self.materials, list | tuple) or not isinstance(
            self.more_uv, list | tuple
        ):
            raise InvalidArgumentError("materials and more_uv must be lists, even of one")

    def replace(self, **changes: Any) -> Mesh:
        """Makes a mesh that differs from this one in some fields.

        Args:
            **changes: New values, by the name of their field.

        Returns:
            A new mesh, which shares its other tensors with this one. With new `faces`, it has no
            `asset` unless one is given, since the old one describes the old faces. With new
            `vertices`, its `asset` likewise has no skin and no morph targets.
        """
        if changes.get("faces", self.faces) is not self.faces:
            changes = {"asset": None, **changes}
        elif self.asset is not None and changes.get("vertices", self.vertices) is not self.vertices:
            rigid = dataclasses.replace(self.asset, skin=None, morph_targets=None)
            changes = {"asset": rigid, **changes}
        return dataclasses.replace(self, **changes)

    def bounding_sphere(self) -> tuple[Array, float]:
        """Finds a sphere that holds all finite vertices, as `Camera.orbit` needs to frame the mesh.

        Returns:
            The `[3]` centre of the vertices' bounding box, and the distance from there to the
            farthest vertex, in world units. A radius of 0 becomes 1.

        Raises:
            InvalidArgumentError: The vertices are not `[..., 3]`, or are a lazy `Value`, as after
                `transformed`. Frame the original mesh, or give the camera a target and a distance.
        """
        return bounding_sphere(self.vertices, "vertices")

    def transformed(self, matrix: Data) -> Mesh:
        """Moves the mesh by an affine matrix. Gradients reach both the matrix and the vertices.

        Args:
            matrix: `[B?, 3, 4]` or `[B?, 4, 4]`, such as the result of `pose` or a camera's pose.
                It multiplies column vectors, so the translation is its last column. A fourth row is
                ignored.

        Returns:
            A mesh whose vertices are a lazy `[B?, V, 3]` value. Any `normals` and `tangents` turn
            with it. A matrix that mirrors turns the fronts of its faces inward, so only
            `double_sided` materials then show their outside.

        Example:
            >>> cube = br.shapes.cube()
            >>> moved = cube.transformed(br.pose(translation=[0, 0, 5])).vertices
            >>> np.allclose(renderer.evaluate(moved)[moved], cube.vertices + [0, 0, 5])
            True
        """
        moved = self.replace(vertices=self._moved_vertices(matrix, instanced=False))
        return self._with_turned_directions(moved, matrix, copies=None)

    def instanced(self, matrices: Data) -> Mesh:
        """Makes one mesh of N moved copies. Gradients reach the matrices and this mesh's tensors.

        Args:
            matrices: `[B?, N, 3, 4]` or `[B?, N, 4, 4]`, one for each copy, as in `transformed`.

        Returns:
            A mesh with lazy `[B?, N * V, 3]` vertices. Face `f` of copy `n` is face `n * F + f`.

        Raises:
            InvalidArgumentError: `matrices` has fewer than three axes, N is 0, or the mesh's
                indices are lazy or out of range.

        Example:
            >>> cube = br.shapes.cube()
            >>> row = cube.instanced(br.pose(translation=[[-3, 0, 0], [0, 0, 0], [3, 0, 0]]))
            >>> row.vertices.shape[0] // len(cube.vertices)
            3
        """
        shape = shape_of(matrices, "matrices")
        if len(shape) < 3:
            raise InvalidArgumentError("matrices must be [B?, N, 3 or 4, 4]")
        copies = _join([self] * shape[-3], self._moved_vertices(matrices, instanced=True))
        return self._with_turned_directions(copies, matrices, copies=shape[-3])

    @staticmethod
    def join(meshes: Sequence[Mesh]) -> Mesh:
        """Joins meshes into one scene. Gradients reach each part's own tensors.

        Args:
            meshes: At least one mesh. Each of `attributes`, `normals`, `tangents` and the sets of
                UVs must be in all of them, in one layout, or in none. So must `materials`.
                Meshes with materials may differ in the rest: what one lacks is neutral or computed.

        Returns:
            A mesh with lazy vertices, whose faces are numbered in the order of `meshes`. A texture
            or a material that several parts share is listed once.

        Raises:
            InvalidArgumentError: There is no mesh, the meshes do not have the same fields, or a
                part's indices are lazy or out of range.

        Example:
            >>> cube = br.shapes.cube()
            >>> scene = br.Mesh.join([cube, cube.transformed(br.pose(translation=[3, 0, 0]))])
            >>> len(scene.faces)
            24
        """
        return _join(meshes, concatenate([mesh.vertices for mesh in meshes]))

    def _moved_vertices(self, matrix: Data, instanced: bool) -> Value:
        if not all(material.double_sided for material in self.materials) and _mirrors(matrix):
            warnings.warn(
                "the matrix mirrors the mesh, so its outside is culled as back faces: make its "
                "materials double_sided",
                stacklevel=3,
            )
        node = Node("transform", points=self.vertices, matrix=matrix, instanced=instanced)
        return node.output("output")

    def _with_turned_directions(self, moved: Mesh, matrix: Data, copies: int | None) -> Mesh:
        """`moved`, with this mesh's normals and tangents turned once, or for each of its copies."""
        for name, turn in (("normals", turn_normals), ("tangents", turn_tangents)):
            if getattr(self, name) is not None:
                own = _indexed(self, Attribute.of(getattr(self, name)), name)
                indices = own.indices
                if copies is not None and indices is not None:
                    counts = [_rows_shape(own.values, name)[-2]] * copies
                    indices = join_indices([indices] * copies, counts, f"{name} indices")
                values = turn(own.values, matrix, copies is not None)
                moved = moved.replace(**{name: Attribute(values, indices=indices)})
        return moved


def _mirrors(matrix: Data) -> bool:
    """Whether an array is known to hold a reflection. A lazy value is not."""
    if not isinstance(matrix, np.ndarray) or matrix.shape[-2:] not in ((3, 4), (4, 4)):
        return False
    return not tracing.is_tracing() and bool((np.linalg.det(matrix[..., :3, :3]) < 0).any())


def _indexed(mesh: Mesh, attribute: Attribute, name: str) -> Attribute:
    """The same attribute in the vertex layout, which has indices if it was in another."""
    if attribute.layout == "vertex":
        return attribute
    count, shape = shape_of(mesh.faces)[0], _rows_shape(attribute.values, name)
    if attribute.layout == "face":
        return Attribute(attribute.values, indices=np.arange(count)[:, None].repeat(3, 1))
    rows = xp.reshape(attribute.values, (*shape[:-3], 3 * count, shape[-1]))
    return Attribute(rows, indices=np.arange(3 * count).reshape(count, 3))


def pose(
    rotation: Data | None = None, translation: Data | None = None, scale: Data | None = None
) -> Value:
    """Builds matrices that scale, then rotate, then translate. All three are differentiable.

    The arguments have the same leading axes, except that a single row is shared by all.

    Args:
        rotation: `[..., 4]` quaternions of any length but zero. The order is (w, x, y, z), not
            SciPy's (x, y, z, w). No rotation by default.
        translation: `[..., 3]`, in world units. Zero by default.
        scale: `[..., 3]` factors, one for each axis even if they are equal. One by default.

    Returns:
        `[..., 3, 4]` matrices, for `Mesh.transformed`, `Mesh.instanced` or a camera's pose.

    Example:
        >>> br.pose(rotation=[1, 0, 0, 0], translation=np.zeros((5, 3))).shape
        (5, 3, 4)
    """
    return Node("pose", rotation=rotation, translation=translation, scale=scale).output("matrix")


def concatenate(parts: Sequence[Data], axis: int = -2) -> Value:
    """Joins float tensors along an axis, lazily. Gradients reach each part.

    Args:
        parts: At least one tensor. Their axes after `axis` must agree. So must those before it,
            except that a part without any is shared across them, as `[V, 3]` is by `[B, V, 3]`.
        axis: Counted from the end, so it must be negative. The default joins rows.

    Returns:
        The joined float32 tensor.

    Example:
        >>> br.concatenate([np.zeros((8, 4, 3)), np.ones((2, 3))]).shape
        (8, 6, 3)
    """
    runs: list[dict[str, Any]] = []
    for part in parts:
        if runs and runs[-1]["tensor"] is part:
            runs[-1]["copies"] += 1
        else:
            runs.append({"tensor": part, "copies": 1})
    return Node("concatenate", parts=runs, axis=axis).output("output")


def grey(count: int = 0) -> Data:
    """Makes the default colours of a scene that is given none.

    Args:
        count: The number of rows.

    Returns:
        `[count, 3]` colours, all `GREY`. The server repeats one row, so only that is sent.
    """
    if count == 0:
        return np.zeros((0, 3), np.float32)
    return Node("concatenate", parts=[{"tensor": [[GREY] * 3], "copies": count}]).output("output")


def _rows_shape(data: Data, name: str) -> tuple[int, ...]:
    shape = shape_of(data, name)
    if len(shape) < 2:
        raise InvalidArgumentError(f"{name} has shape {list(shape)}; expected rows, such as [V, 3]")
    return shape


def join_indices(indices: Sequence[Data], counts: Sequence[int], name: str) -> Array:
    """Joins the indices of several parts whose rows are concatenated.

    Args:
        indices: Each part's indices of its own rows.
        counts: How many rows each part has.
        name: What errors call the indices.

    Returns:
        All the indices, each raised by the number of rows in the parts before its own.

    Raises:
        InvalidArgumentError: A part's indices are lazy, or lie outside its own rows.
    """
    if any(isinstance(part, Value) for part in indices):
        raise InvalidArgumentError(f"lazy {name} cannot be joined: evaluate them first")
    arrays = [to_numpy(part, name) for part in indices]
    for i, (array, count) in enumerate(zip(arrays, counts, strict=True)):
        # The server could not tell: after the join, such an index may name another part's row.
        if array.size and not 0 <= array.min() <= array.max() < count:
            raise InvalidArgumentError(f"{name} of mesh {i} must lie in [0, {count})")
    offsets = np.cumsum([0, *counts[:-1]])
    return np.concatenate([array + offset for array, offset in zip(arrays, offsets, strict=True)])


def _filled(mesh: Mesh, *row: float) -> Attribute:
    """An attribute of the mesh that has one value throughout."""
    indices = np.zeros((shape_of(mesh.faces)[0], 3), np.int32)
    return Attribute(np.array([row], np.float32), indices=indices)


def _alike(meshes: Sequence[Mesh]) -> list[Mesh]:
    """Meshes with materials that look as these do, but have the same fields, in one layout."""
    if not all(mesh.materials and not mesh.textures for mesh in meshes):
        raise InvalidArgumentError("to be joined, all meshes must have materials, or none")
    if any(mesh.uv is None and m.maps() for mesh in meshes for m in mesh.materials):
        raise InvalidArgumentError("a mesh whose materials have maps needs uv")
    given = [tracing.fields_of(mesh) for mesh in meshes]
    present = {name for own in given for name, field in own.items() if field is not None}
    if any(m.tangents is None and "normal" in own.maps() for m in meshes for own in m.materials):
        present.discard("tangents")  # The renderer computes them all.
    colors = [Attribute.of(m.attributes).values for m in meshes if m.attributes is not None]
    channels = max((_rows_shape(values, "attributes")[-1] for values in colors), default=3)
    sets = max(len(mesh.more_uv) for mesh in meshes)

    def complete(mesh: Mesh) -> Mesh:
        computed = Node("normals", vertices=mesh.vertices, faces=mesh.faces)
        defaults = {
            "attributes": _filled(mesh, *[1] * channels),
            "uv": _filled(mesh, 0, 0),
            "normals": Attribute(computed.output("vertex_normals")),
            "tangents": _filled(mesh, 1, 0, 0, 1),
        }
        fields: dict[str, Any] = dict.fromkeys(defaults)
        for name, default in defaults.items():
            if name in present:
                own = getattr(mesh, name)
                fields[name] = _indexed(mesh, default if own is None else Attribute.of(own), name)
        if (rgb := fields["attributes"]) and (shape := shape_of(rgb.values))[-1] == 3 < channels:
            rgba = xp.pad(rgb.values, [(0, 0)] * (len(shape) - 1) + [(0, 1)], constant_values=1)
            fields["attributes"] = Attribute(rgba, indices=rgb.indices)
        more_uv = [_indexed(mesh, Attribute.of(uv), "more_uv") for uv in mesh.more_uv]
        return mesh.replace(**fields, more_uv=more_uv + [defaults["uv"]] * (sets - len(more_uv)))

    distinct = {id(mesh): mesh for mesh in meshes}
    completed = {key: complete(mesh) for key, mesh in distinct.items()}
    return [completed[id(mesh)] for mesh in meshes]


def _join_attribute(meshes: Sequence[Mesh], name: str, given: list[Any]) -> Attribute | None:
    if all(attribute is None for attribute in given):
        return None
    parts = [Attribute.of(attribute) for attribute in given if attribute is not None]
    if len(parts) < len(meshes) or len({part.layout for part in parts}) > 1:
        raise InvalidArgumentError(
            f"to be joined, all meshes must have {name} in one layout, or none"
        )
    layout = parts[0].layout
    values = concatenate([part.values for part in parts], -3 if layout == "corner" else -2)
    if layout != "vertex":
        return Attribute(values, layout)
    indices = [
        mesh.faces if part.indices is None else part.indices
        for mesh, part in zip(meshes, parts, strict=True)
    ]
    counts = [_rows_shape(part.values, name)[-2] for part in parts]
    return Attribute(values, layout, join_indices(indices, counts, f"{name} indices"))


def _join(meshes: Sequence[Mesh], vertices: Data) -> Mesh:
    if not meshes:
        raise InvalidArgumentError("there must be at least one mesh")
    counts = [_rows_shape(mesh.vertices, "vertices")[-2] for mesh in meshes]
    has_materials = any(mesh.materials for mesh in meshes)
    meshes = _alike(meshes) if has_materials else meshes
    fields: dict[str, Any] = {
        name: _join_attribute(meshes, name, [getattr(mesh, name) for mesh in meshes])
        for name in ("attributes", "uv", "normals", "tangents")
    }
    if has_materials:
        sets = zip(*(mesh.more_uv for mesh in meshes), strict=True)
        fields["more_uv"] = tuple(_join_attribute(meshes, "more_uv", list(uv)) for uv in sets)
    joined = Mesh(vertices, join_indices([m.faces for m in meshes], counts, "faces"), **fields)
    field = "materials" if has_materials else "textures"
    lists = [getattr(mesh, field) for mesh in meshes]
    distinct = {id(item): item for items in lists for item in items}
    if not distinct:
        return joined
    own = [
        np.zeros(shape_of(m.faces)[0], int) if m.face_materials is None else m.face_materials
        for m in meshes
    ]
    slots = join_indices(own, [len(items) for items in lists], "face_materials")
    numbers = {key: i for i, key in enumerate(distinct)}
    shared = np.array([numbers[id(item)] for items in lists for item in items])
    return joined.replace(**{field: list(distinct.values())}, face_materials=shared[slots])
