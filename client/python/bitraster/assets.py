"""What a mesh file holds beyond what a plain `render` draws: materials, normals, skins and morphs.

`load_mesh` puts an `Asset` in `Mesh.asset`, and `save_mesh` writes its materials back. Rendering
never reads it.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, TypeAlias

import numpy as np

from bitraster._summaries import describe_fields
from bitraster.mesh import Attribute, Texture
from bitraster.tensors import Array

ColorSpace: TypeAlias = Literal["display", "linear"]
"""`"display"` values are sRGB-encoded, as in an image. `"linear"` ones are amounts of light."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Map:
    """One of a material's images, and where it lies on the surface.

    Attributes:
        texture: The image and its sampler. The texels are `[height, width, C]`: uint8 where the
            file's bytes serve as they are, and otherwise float32.
        uv_set: Which of `Asset.uv_sets` places it.
        transform: A `[2, 3]` matrix that takes `(u, v, 1)` of that set to the image, with v = 0 at
            the top on both sides. `None` changes nothing.
    """

    texture: Texture
    uv_set: int = 0
    transform: Array | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class Material:
    """A material in glTF's metallic-roughness terms. Each factor multiplies its map.

    Colours and colour maps are in the asset's `color_space`, and multiply as linear values. Alpha
    and the other maps are plain numbers.

    Attributes:
        name: The name in the file.
        base_color: Red, green, blue and alpha.
        metallic: From 0 for a dielectric to 1 for a metal.
        roughness: From 0 for a mirror to 1.
        emissive: The red, green and blue that the surface gives off.
        normal_scale: The factor of the normal map's x and y.
        occlusion_strength: From 0, which ignores the occlusion map, to 1.
        alpha_mode: Whether alpha is ignored, cuts the surface away below `alpha_cutoff`, or blends.
        alpha_cutoff: The least alpha that is seen with `"mask"`.
        double_sided: Whether back faces are seen too.
        unlit: Whether the base colour is shown as it is, whatever the light.
        maps: The images, by role. glTF's are `"base_color"`, `"metallic_roughness"`, `"normal"`,
            `"occlusion"` and `"emissive"`. Any other keeps its name in the file, such as
            `"clearcoatTexture"` or `"map_Ks"`.
        extras: The material's other settings, by their names in the file: glTF's extensions, or
            MTL's statements such as `"Ks"`.
    """

    name: str = ""
    base_color: tuple[float, float, float, float] = (1.0, 1.0, 1.0, 1.0)
    metallic: float = 0.0
    roughness: float = 1.0
    emissive: tuple[float, float, float] = (0.0, 0.0, 0.0)
    normal_scale: float = 1.0
    occlusion_strength: float = 1.0
    alpha_mode: Literal["opaque", "mask", "blend"] = "opaque"
    alpha_cutoff: float = 0.5
    double_sided: bool = False
    unlit: bool = False
    maps: dict[str, Map] = field(default_factory=dict)
    extras: dict[str, object] = field(default_factory=dict)


@dataclass(frozen=True, eq=False, kw_only=True)
class Skin:
    """J joints that move the whole mesh by linear blend skinning.

    A joint's world matrix is its parent's times its own of `local_transforms`. Vertex `i` is the
    sum over `k` of `weights[i, k] * world[j] @ inverse_bind_matrices[j] @ (*vertices[i], 1)`, where
    `j = joints[i, k]`. With the transforms given here, that is the loaded mesh, once any
    `MorphTargets` are applied to `vertices`.

    The joints of the file's skins come first, in the file's order. Their other ancestors follow,
    and a joint for each part that has no skin.

    Attributes:
        vertices: `[V, 3]` float32 positions in the bind pose, before any morph.
        joints: `[V, K]` int32 indices of the joints that move each vertex.
        weights: `[V, K]` float32 weights of those joints. Each row sums to 1.
        inverse_bind_matrices: `[J, 4, 4]` float64 matrices from `vertices` to each joint's space.
        parents: `[J]` int32 indices of each joint's parent, or -1. A parent may follow its child.
        local_transforms: `[J, 4, 4]` float64 matrices from each joint's space to its parent's.
        names: Each joint's name in the file.
    """

    vertices: Array
    joints: Array
    weights: Array
    inverse_bind_matrices: Array
    parents: Array
    local_transforms: Array
    names: tuple[str, ...]

    __repr__ = describe_fields


@dataclass(frozen=True, eq=False, kw_only=True)
class MorphTargets:
    """T blend shapes of the whole mesh. A target is zero outside the part that it belongs to.

    The morphed shape is `vertices` plus the sum of `weights[t] * offsets[t]`. If there is a `Skin`,
    that is its bind pose. Otherwise it is the loaded mesh.

    Attributes:
        vertices: `[V, 3]` float32 positions where all weights are zero.
        offsets: `[T, V, 3]` float32 displacements at a weight of 1.
        weights: `[T]` float32 default weights, which the loaded mesh shows.
        names: Each target's name in the file, or `""`.
    """

    vertices: Array
    offsets: Array
    weights: Array
    names: tuple[str, ...]

    __repr__ = describe_fields


@dataclass(frozen=True, eq=False, kw_only=True)
class Asset:
    """The rest of a mesh's file. Rows and indices follow the loaded mesh's vertices and faces.

    Attributes:
        color_space: The space of every colour here, and of the mesh's attributes and textures.
        origin: The `[3]` float64 point of the file's coordinates that is the mesh's origin.
        normals: The file's unit normals, in the mesh's space. To shade with them, use
            `mesh.replace(normals=mesh.asset.normals)`.
        tangents: The file's tangents, with the bitangent's sign as a fourth channel.
        uv_sets: Each set of texture coordinates, with v = 0 at the top and no `Map.transform`.
        colors: The file's own RGBA colours, not multiplied by any material.
        materials: The M materials. If the mesh has textures, texture `i` shows material `i`.
        face_materials: `[F]` int32 indices of `materials`, if there are any.
        skin: The joints and weights, if any part is skinned.
        morph_targets: The blend shapes, if any part has them.
    """

    color_space: ColorSpace = "display"
    origin: Array = field(default_factory=lambda: np.zeros(3))
    normals: Attribute | None = None
    tangents: Attribute | None = None
    uv_sets: tuple[Attribute, ...] = ()
    colors: Attribute | None = None
    materials: tuple[Material, ...] = ()
    face_materials: Array | None = None
    skin: Skin | None = None
    morph_targets: MorphTargets | None = None

    __repr__ = describe_fields
