"""Reads the default scene of a glTF or GLB file as one mesh.

This is written by hand because trimesh drops samplers, UV sets, skins and sparse accessors, and
pygltflib gives only the JSON. DracoPy decodes Draco.
"""

from __future__ import annotations

import numpy as np

from bitraster._io.readers import vectors
from bitraster._io.readers.coloring import plain_colors
from bitraster._io.readers.contents import Contents, ReadError, Reading
from bitraster._io.readers.gltf_deformation import Part, Skeleton, join_morph_targets, morph_weights
from bitraster._io.readers.gltf_document import DRACO, Document, extension
from bitraster._io.readers.gltf_materials import (
    IMAGE_EXTENSIONS,
    SPECULAR_GLOSSINESS,
    read_material,
)
from bitraster._io.readers.gltf_nodes import INSTANCING, Nodes
from bitraster._io.readers.gltf_primitives import Primitive, read_primitive
from bitraster._io.readers.images import Images
from bitraster.assets import Material
from bitraster.mesh import Attribute
from bitraster.tensors import Array

_SUPPORTED = {
    *(DRACO, INSTANCING, SPECULAR_GLOSSINESS, *IMAGE_EXTENSIONS),
    *("KHR_materials_unlit", "KHR_mesh_quantization", "KHR_texture_transform"),
    *("KHR_lights_punctual", "KHR_xmp_json_ld"),  # Lights and metadata are no part of a mesh.
}
# These leave the base colour as it is. They are kept in `Material.extras`.
_LAYERS = {
    f"KHR_materials_{name}"
    for name in (
        *("anisotropy", "clearcoat", "diffuse_transmission", "dispersion", "emissive_strength"),
        *("ior", "iridescence", "sheen", "specular", "transmission", "volume"),
    )
}
# Unless a file requires one of these, it holds the same data in a plain form too.
_ENCODINGS = {
    *("EXT_meshopt_compression", "KHR_meshopt_compression"),
    *("KHR_texture_basisu", "MSFT_texture_dds"),
}
# Nodes repeat meshes, so a small file could ask for any amount of memory.
_MOST_ROWS = 1 << 27
_MOST_PARTS = 1 << 20


def read_gltf(data: bytes, reading: Reading) -> Contents:
    document = Document(data, reading)
    _check_extensions(document, reading)
    nodes = Nodes(document)
    parts = _find_parts(document, nodes, reading)
    if not parts:
        return Contents(points=np.zeros((0, 3)))
    if document.json.get("animations"):
        reading.warn("its animations are left out, and it is in its rest pose")

    skeleton = Skeleton(document, nodes, parts)
    placed, faces, count = [], [], 0
    for part in parts:
        attributes, own_faces = _place(document, part, skeleton)
        placed.append(attributes)
        faces.append(count + own_faces)
        count += len(part)

    def join(name: str, *missing: float) -> Array | None:
        """An attribute of all parts, with `missing` for the rows and channels that one lacks."""
        if not any(name in attributes for attributes in placed):
            return None
        rows, start = np.tile(np.array(missing, float), (count, 1)), 0
        for part, attributes in zip(parts, placed, strict=True):
            if name in attributes:
                rows[start : start + len(part), : attributes[name].shape[1]] = attributes[name]
            start += len(part)
        return rows

    contents = Contents(
        points=np.concatenate([attributes["POSITION"] for attributes in placed]) + 0.0,
        faces=np.concatenate(faces).astype(np.int32),
        colors_multiply=True,
    )
    if (normals := join("NORMAL", 0, 0, 0)) is not None:
        contents.normals = Attribute(normals)
    if (tangents := join("TANGENT", 0, 0, 0, 1)) is not None:
        contents.tangents = Attribute(tangents.astype(np.float32))
    if (colors := join("COLOR_0", 1, 1, 1, 1)) is not None:
        colors = reading.finite(colors, "colours", 1)
        colors[:, :3] = reading.from_linear(colors[:, :3])
        contents.colors = Attribute(colors.astype(np.float32))
    sets = [int(name[9:]) for own in placed for name in own if name.startswith("TEXCOORD_")]
    for number in range(max(sets, default=-1) + 1):
        uv = join(f"TEXCOORD_{number}", 0, 1)
        uv = np.tile([0.0, 1.0], (count, 1)) if uv is None else reading.finite(uv, "UVs")
        contents.uv_sets += (Attribute(uv.astype(np.float32)),)
    if contents.uv_sets:
        # Turning v upward and back rounds it. Saved fits rely on those bits.
        u, v = np.asarray(contents.uv_sets[0].values).T
        contents.uv = Attribute(np.stack([u + 0, 1 - (1 - v)], 1))
    _add_materials(contents, document, parts, reading)
    if not reading.points_only:
        contents.skin = skeleton.join(parts)
        is_skinned = contents.skin is not None
        contents.morph_targets = join_morph_targets(document, parts, is_skinned, reading)
    return contents


def _check_extensions(document: Document, reading: Reading) -> None:
    required = document.json.get("extensionsRequired", [])
    if lacking := [name for name in required if name not in _SUPPORTED | _LAYERS]:
        raise ReadError(f"it requires extensions that cannot be read: {', '.join(lacking)}")
    for name in required:
        if name in _LAYERS and not reading.draws_materials:
            reading.warn("extensions that it requires are kept in mesh.asset, but not drawn", name)
    for name in document.json.get("extensionsUsed", []):
        if name not in _SUPPORTED | _LAYERS | _ENCODINGS:
            reading.warn("optional extensions are ignored", name)
        elif name == "KHR_lights_punctual" and reading.draws_materials:
            reading.warn("its own lights are left out")


def _find_parts(document: Document, nodes: Nodes, reading: Reading) -> list[Part]:
    parts, vertex_count, face_count = [], 0, 0
    primitives: dict[int, Primitive | None] = {}
    for index in nodes.shown(reading):
        node, instances = document.item("nodes", index), nodes.instances(index)
        if "skin" in node and extension(node, INSTANCING):
            raise ReadError(f"node {index} has both a skin and {INSTANCING}")
        matrices = vectors.product(nodes.world(index), instances)
        for source in document.item("meshes", node["mesh"])["primitives"]:
            if id(source) not in primitives:
                primitives[id(source)] = read_primitive(document, source, reading)
            primitive = primitives[id(source)]
            if not primitive or len(instances) == 0:
                continue
            parts.append(Part(primitive, index, instances, matrices))
            vertex_count += len(instances) * len(primitive)
            face_count += len(instances) * len(primitive.faces)
            if max(vertex_count, face_count) > _MOST_ROWS or len(parts) > _MOST_PARTS:
                raise ReadError(
                    f"its scene has over {_MOST_ROWS} vertices or faces, or {_MOST_PARTS} parts"
                )
    return parts


def _place(document: Document, part: Part, skeleton: Skeleton) -> tuple[dict[str, Array], Array]:
    """The attributes and faces of all of a part's copies, in the world."""
    primitive, copies = part.primitive, len(part.matrices)
    own = primitive.attributes
    if primitive.targets:
        own = primitive.morphed(document, morph_weights(document, part.node))
    matrix = skeleton.place(part, own["POSITION"])
    is_mirrored = vectors.determinant(matrix) < 0
    moved = {**own, "POSITION": vectors.move_points(matrix, own["POSITION"])}
    if "NORMAL" in own:
        moved["NORMAL"] = vectors.move_vectors(vectors.normal_matrix(matrix), own["NORMAL"])
    if "TANGENT" in own:
        directions = vectors.unit(vectors.move_vectors(matrix, own["TANGENT"]))
        signs = np.where(is_mirrored != (own["TANGENT"][:, 3] < 0), -1, 1)
        moved["TANGENT"] = np.concatenate([directions, signs[..., None]], -1)
    attributes = {
        name: np.broadcast_to(rows, (copies, *rows.shape[-2:])).reshape(-1, rows.shape[-1])
        for name, rows in moved.items()
    }
    is_reversed = is_mirrored.mean(1)[:, None, None] > 0.5
    faces = np.where(is_reversed, primitive.faces[:, ::-1], primitive.faces)
    return attributes, (faces + len(primitive) * np.arange(copies)[:, None, None]).reshape(-1, 3)


def _add_materials(
    contents: Contents, document: Document, parts: list[Part], reading: Reading
) -> None:
    """Materials are numbered as they are first used. A primitive without one gets its own."""
    is_mixed = len({"COLOR_0" in part.primitive.attributes for part in parts}) > 1
    if not is_mixed and all(part.primitive.material is None for part in parts):
        return
    images, of_parts = Images(reading), []
    materials: list[Material] = []
    numbers: dict[int | Primitive, int] = {}
    for part in parts:
        primitive = part.primitive
        key = primitive if primitive.material is None else primitive.material
        if key not in numbers:
            numbers[key] = len(materials)
            if primitive.material is not None:
                materials.append(read_material(document, primitive.material, images, reading))
            elif "COLOR_0" in primitive.attributes:
                materials.append(Material())
            else:
                materials.append(reading.plain_material())
        of_parts.append(numbers[key])
        material = materials[numbers[key]]
        if base := material.maps.get("base_color"):
            if reading.points_only:
                reading.warn("points do not take the colours of textures")
            elif f"TEXCOORD_{base.uv_set}" not in primitive.attributes:
                cause = f"faces without TEXCOORD_{base.uv_set} cannot show the texture of"
                reading.warn(cause, repr(material.name))

    contents.materials = tuple(materials)
    face_counts = [len(part.matrices) * len(part.primitive.faces) for part in parts]
    contents.face_materials = np.repeat(np.array(of_parts, np.int32), face_counts)
    colors = np.repeat(plain_colors(contents, reading)[of_parts], list(map(len, parts)), 0)
    if contents.colors is not None:
        colors = reading.multiply(colors, np.asarray(contents.colors.values)[:, :3])
    contents.attributes = Attribute(colors.astype(np.float32))
