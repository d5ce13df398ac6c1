"""Reads glTF's materials, with their images, samplers and texture transforms."""

from __future__ import annotations

import math
from typing import Literal
from urllib.parse import unquote

import numpy as np

from bitraster._io.readers.contents import ReadError, Reading
from bitraster._io.readers.gltf_document import Document, Json, extension, numbers
from bitraster._io.readers.images import Images, as_floats, warn_of_missing
from bitraster.assets import Map, Material
from bitraster.mesh import Texture
from bitraster.tensors import Array

SPECULAR_GLOSSINESS = "KHR_materials_pbrSpecularGlossiness"
IMAGE_EXTENSIONS = ("EXT_texture_webp", "EXT_texture_avif")

_ROLES = {
    "baseColorTexture": "base_color",
    "metallicRoughnessTexture": "metallic_roughness",
    "normalTexture": "normal",
    "occlusionTexture": "occlusion",
    "emissiveTexture": "emissive",
}
_BOUNDARIES: dict[int, Literal["wrap", "clamp", "mirror"]] = {
    10497: "wrap",
    33071: "clamp",
    33648: "mirror",
}
_ALPHA_MODES: dict[str, Literal["opaque", "mask", "blend"]] = {
    "OPAQUE": "opaque",
    "MASK": "mask",
    "BLEND": "blend",
}
_NEAREST = 9728
_LEAST_METAL = 0.3  # No dielectric reflects so much light.


def read_material(document: Document, index: int, images: Images, reading: Reading) -> Material:
    source = document.item("materials", index)
    core, extensions = source.get("pbrMetallicRoughness", {}), source.get("extensions", {})
    references = {
        _ROLES.get(key, key): value
        for settings in (core, source, *extensions.values())
        for key, value in settings.items()
        if _is_texture(key, value)
    }
    color = numbers(core, "baseColorFactor", 1, 1, 1, 1)
    metallic = numbers(core, "metallicFactor", 1).item()
    roughness = numbers(core, "roughnessFactor", 1).item()
    if SPECULAR_GLOSSINESS in extensions:  # It takes the place of the core's settings.
        color = numbers(extensions[SPECULAR_GLOSSINESS], "diffuseFactor", 1, 1, 1, 1)
        glossiness = numbers(extensions[SPECULAR_GLOSSINESS], "glossinessFactor", 1).item()
        metallic, roughness = 0.0, 1 - glossiness
        references.pop("base_color", None)
        if "diffuseTexture" in references:
            references["base_color"] = references.pop("diffuseTexture")

    maps = {}
    for role, reference in references.items():
        is_color = role in ("base_color", "emissive", "specularGlossinessTexture")
        is_color |= role.endswith("ColorTexture")
        if found := _read_map(document, reference, is_color, images, reading):
            maps[role] = found
    if SPECULAR_GLOSSINESS in extensions and not reading.draws_materials:
        specular = numbers(extensions[SPECULAR_GLOSSINESS], "specularFactor", 1, 1, 1).max()
        if image := maps.get("specularGlossinessTexture"):
            brightest = as_floats(np.asarray(image.texture.texels)[..., :3].max(keepdims=True))
            specular = reading.multiply(reading.from_linear(specular), brightest)
        else:
            specular = reading.from_linear(specular)
        if specular > reading.from_linear(_LEAST_METAL):
            cause = f"only the diffuse colour of {SPECULAR_GLOSSINESS} is shown, so metals are dark"
            reading.warn(cause, repr(source.get("name", index)))
    red, green, blue = _factor(color[:3], reading)
    return Material(
        name=str(source.get("name", "")),
        base_color=(red, green, blue, float(color[3])),
        metallic=metallic,
        roughness=roughness,
        emissive=_factor(numbers(source, "emissiveFactor", 0, 0, 0), reading),
        normal_scale=numbers(references.get("normal", {}), "scale", 1).item(),
        occlusion_strength=numbers(references.get("occlusion", {}), "strength", 1).item(),
        alpha_mode=_ALPHA_MODES[source.get("alphaMode", "OPAQUE")],
        alpha_cutoff=numbers(source, "alphaCutoff", 0.5).item(),
        double_sided=bool(source.get("doubleSided")),
        unlit="KHR_materials_unlit" in extensions,
        maps=maps,
        extras={
            name: {key: value for key, value in settings.items() if not _is_texture(key, value)}
            for name, settings in extensions.items()
            if name != "KHR_materials_unlit"
        },
    )


def _is_texture(key: str, value: object) -> bool:
    return key.endswith("Texture") and isinstance(value, dict) and "index" in value


def _factor(linear: Array, reading: Reading) -> tuple[float, float, float]:
    red, green, blue = np.where(linear == 1, 1, reading.from_linear(linear)).tolist()
    return red, green, blue


def _read_map(
    document: Document, reference: Json, is_color: bool, images: Images, reading: Reading
) -> Map | None:
    try:
        texture = document.item("textures", reference["index"])
        texels = _read_image(document, texture, is_color, images, reading)
    except ReadError as error:
        reading.warn("images that cannot be read are left out", error)
        return None
    if texels is None:
        return None
    sampler = document.item("samplers", texture["sampler"]) if "sampler" in texture else {}
    across, down = (_BOUNDARIES.get(sampler.get(key, 0), "wrap") for key in ("wrapS", "wrapT"))
    placement = extension(reference, "KHR_texture_transform")
    uv_set = int({"texCoord": 0, **reference, **placement}["texCoord"])
    if uv_set < 0:
        raise ReadError(f"a texCoord cannot be {uv_set}")
    return Map(
        texture=Texture(
            texels,
            filter="nearest" if sampler.get("magFilter") == _NEAREST else "trilinear",
            boundary=across,
            boundary_v=None if down == across else down,
        ),
        uv_set=uv_set,
        transform=_transform(placement),
    )


def _read_image(
    document: Document, texture: Json, is_color: bool, images: Images, reading: Reading
) -> Array | None:
    webp, avif = (extension(texture, name) for name in IMAGE_EXTENSIONS)
    holders = webp, texture, avif  # Older versions of Pillow lack AVIF.
    index = next((holder["source"] for holder in holders if "source" in holder), None)
    if index is None:
        raise ReadError(" or ".join(texture.get("extensions", ["a texture that has no source"])))
    image = document.item("images", index)
    uri = image.get("uri", "")
    source = document.locate(uri) if uri else bytes(document.view(image["bufferView"]))
    if source is None:
        warn_of_missing(unquote(uri), reading)
        return None
    name = f"image {index} {image.get('name', '')}" if isinstance(source, bytes) else unquote(uri)
    return images.read(source, name.strip(), is_color)


def _transform(placement: Json) -> Array | None:
    """The matrix of KHR_texture_transform, which scales, then rotates, then moves."""
    angle = numbers(placement, "rotation", 0).item()
    # In float32, so that the last bit of a machine's sine does not count.
    cos, sin = np.array([math.cos(angle), math.sin(angle)], np.float32).tolist()
    linear = np.array([[cos, sin], [-sin, cos]]) * numbers(placement, "scale", 1, 1)
    matrix = np.column_stack([linear, numbers(placement, "offset", 0, 0)]) + 0.0
    return None if (matrix == np.eye(2, 3)).all() else matrix
