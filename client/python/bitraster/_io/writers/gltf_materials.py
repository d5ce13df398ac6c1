"""Writes glTF's materials, with their extensions, textures and samplers."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np

from bitraster._io.writers.gltf_document import Document
from bitraster._io.writers.materials import Part, Picture
from bitraster._io.writers.omissions import Omissions

_WRAP_MODES = {"wrap": 10497, "mirror": 33648, "clamp": 33071, "zero": 33071}
_FILTERS = {  # For magnification and minification.
    "nearest": (9728, 9728),
    "bilinear": (9729, 9729),
    "one_level": (9729, 9985),
    "trilinear": (9729, 9987),
    "anisotropic": (9729, 9987),  # glTF leaves it to the viewer.
}
# The extensions whose settings refer to nothing else in the old file, and the roles of their maps.
_EXTENSIONS = {
    "KHR_materials_anisotropy": ["anisotropyTexture"],
    "KHR_materials_clearcoat": [
        "clearcoatTexture",
        "clearcoatRoughnessTexture",
        "clearcoatNormalTexture",
    ],
    "KHR_materials_diffuse_transmission": [
        "diffuseTransmissionTexture",
        "diffuseTransmissionColorTexture",
    ],
    "KHR_materials_dispersion": [],
    "KHR_materials_emissive_strength": [],
    "KHR_materials_ior": [],
    "KHR_materials_iridescence": ["iridescenceTexture", "iridescenceThicknessTexture"],
    "KHR_materials_sheen": ["sheenColorTexture", "sheenRoughnessTexture"],
    "KHR_materials_specular": ["specularTexture", "specularColorTexture"],
    "KHR_materials_transmission": ["transmissionTexture"],
    "KHR_materials_volume": ["thicknessTexture"],
}


def write_material(
    document: Document,
    part: Part,
    slots: dict[str, int],
    attributes: Collection[str],
    omissions: Omissions,
) -> dict[str, Any]:
    """A part's material, given the UV set of each map and the names of the vertices' attributes."""
    material, unused = part.material, dict(part.pictures)

    def texture(key: str, role: str, **more: float) -> dict[str, Any]:
        if role not in unused:
            return {}
        index = _add_texture(document, unused.pop(role), omissions)
        return {key: {"index": index, "texCoord": slots[role], **more}}

    written: dict[str, Any] = {
        "pbrMetallicRoughness": {
            "baseColorFactor": np.clip(material.base_color, 0, 1).tolist(),
            "metallicFactor": float(np.clip(material.metallic, 0, 1)),
            "roughnessFactor": float(np.clip(material.roughness, 0, 1)),
            **texture("baseColorTexture", "base_color"),
            **texture("metallicRoughnessTexture", "metallic_roughness"),
        },
        "emissiveFactor": np.clip(material.emissive, 0, 1).tolist(),
        "alphaMode": material.alpha_mode.upper(),
        "doubleSided": bool(material.double_sided),
        **texture("normalTexture", "normal", scale=float(material.normal_scale)),
        **texture("occlusionTexture", "occlusion", strength=float(material.occlusion_strength)),
        **texture("emissiveTexture", "emissive"),
    }
    if material.name:
        written["name"] = material.name
    if material.alpha_mode == "mask":
        written["alphaCutoff"] = float(material.alpha_cutoff)
    extensions: dict[str, Any] = {"KHR_materials_unlit": {}} if material.unlit else {}
    has_tangent_space = "TANGENT" in attributes or "normalTexture" in written
    for name, settings in material.extras.items():
        needs_tangents = name == "KHR_materials_anisotropy" or (
            name == "KHR_materials_clearcoat" and "clearcoatNormalTexture" in unused
        )
        if (
            name in _EXTENSIONS
            and isinstance(settings, dict)
            and (has_tangent_space or not needs_tangents)
        ):
            extensions[name] = dict(settings)
            for role in _EXTENSIONS[name]:
                extensions[name] |= texture(role, role)
        else:
            omissions.leave_out("material settings", name)
    for name in extensions:
        document.add_once("extensionsUsed", name)
    for role in unused:
        omissions.leave_out("maps", role)
    return written | ({"extensions": extensions} if extensions else {})


def _add_texture(document: Document, picture: Picture, omissions: Omissions) -> int:
    across, down = picture.boundaries()
    if "zero" in (across, down):
        omissions.change('the texture boundary "zero" becomes "clamp"')
    filtering, last_level = picture.sampler.filter, picture.sampler.max_level
    if last_level is not None and filtering not in ("bilinear", "nearest"):
        if last_level == 0:
            filtering = "bilinear"
        elif max(picture.pixels.shape[:2]) >> last_level > 1:
            omissions.leave_out("a texture's max_level")
    magnify, minify = _FILTERS[filtering]
    sampler = {
        "magFilter": magnify,
        "minFilter": minify,
        "wrapS": _WRAP_MODES[across],
        "wrapT": _WRAP_MODES[down],
    }
    source = document.add_image(picture.pixels)
    return document.add_once(
        "textures", {"source": source, "sampler": document.add_once("samplers", sampler)}
    )
