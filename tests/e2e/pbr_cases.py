"""The cases of pbr.proto's operators, and of the anisotropic filter, for operator_cases.py."""

import numpy as np

from tests.e2e.case_notation import (
    Case,
    Input,
    alternating,
    below,
    coefficients,
    filled,
    fractions,
    signed,
)
from tests.e2e.mesh_inputs import attribute, camera, mesh

SMALLEST_PREFILTERED = 5 * 6 * 16 * 16
COLORS, NUMBERS = Input("B,H,W,3"), Input("B,H,W")
# Maps, cube maps and shadow maps are bilinear, so these images have kinks wherever they are
# sampled.
KINKED = {"step": 2**-10, "tolerance": 1e-2, "max_left_out": 0.3}


def near(*centre):
    return lambda *arguments: np.float32(centre) + signed(*arguments) / 8


def point(*centre):
    return Input(f"{len(centre)}|B,{len(centre)}", near(*centre))


def image(channels, **settings):
    return {"texels": Input(f"Y,X,{channels}|B,Y,X,{channels}"), **settings}


def material(**settings):
    number = Input("|B")
    return {
        "base_color": Input("4|B,4"),
        "metallic": number,
        "roughness": Input("|B", lambda *arguments: fractions(*arguments) / 2 + np.float32(0.4)),
        "emissive": Input("3|B,3"),
        "double_sided": True,
    } | settings


def mapped_material(**settings):
    """Each map has another number of channels, sampler or placement."""
    return material(
        normal_scale=Input("|B"),
        occlusion_strength=Input("|B"),
        base_color_map=image(4),
        metallic_roughness_map=image(3, filter="bilinear", boundary="mirror"),
        normal_map=image(3, transform=[0.6, 0.2, 0.1, -0.3, 0.7, 0.2]),
        occlusion_map=image(1, uv_set=1),
        emissive_map=image(2, filter="anisotropic", boundary="clamp", boundary_v="wrap"),
        srgb_maps=True,
        **settings,
    )


def whole_appearance(first):
    return {
        "materials": [first, material(unlit=True, emissive=None, metallic=None, roughness=None)],
        "face_materials": Input("F", alternating),
        "uv_sets": [attribute(2, "indexed"), attribute(2, "corner")],
        "colors": attribute(4, "indexed"),
        "normals": attribute(3, "indexed"),
        "tangents": attribute(4, "indexed"),
    }


def shadow(**settings):
    return {"size": 12, "blur": 1, "bias": 0.05} | settings


def sun(**settings):
    return {"color": Input("3|B,3"), "to_light": point(0.5, 0.4, -1)} | settings


def bulb(**settings):
    place = {"position": point(0.2, 1.2, -0.8), "range": 3}
    return {"kind": "point", "color": Input("3|B,3"), **place} | settings


def spot(**settings):
    aim = {"position": point(0.9, 0.3, -1), "target": point(0.5, 0.5, 0.5)}
    return bulb(kind="spot", inner_angle=5, outer_angle=40, **aim) | settings


def rotations(seed, shape, sizes):
    return np.eye(3, dtype=np.float32) + signed(seed, shape, sizes) / 4


def environment(**settings):
    panorama = {"texels": Input("3,4,3|B,3,4,3"), "size": 16}
    return panorama | {"rotation": Input("3,3|B,3,3", rotations)} | settings


def prefiltered():
    """Smooth within each level, as real ones are."""

    def levels(seed, shape, sizes):
        index = np.arange(shape[-2], dtype=np.float32)[:, None]
        return (
            (index % 16 + index // 16 % 16) / 64
            + index // 1536 / 8
            + fractions(seed, shape, sizes) / 256
        )

    return {"prefiltered": Input(f"{SMALLEST_PREFILTERED},3", levels)}


def labels(settings, prefix):
    """Those of the float inputs, for `no_gradient`."""
    found = Case("", "", {prefix: settings}).call().arrays
    return " ".join(".".join(map(str, path)) for path, x in found.items() if x.dtype == np.float32)


def large_mesh(**settings):
    """Its faces cover much of the image, at several depths, so that they shade each other."""
    corners = np.float32(
        [[0, 0, 1], [1, 0, 0.8], [0.5, 1, 1], [0, 1, 0.1], [1, 1, 0.6], [0.5, 0, 0]]
    )

    def vertices(seed, shape, sizes):
        return np.resize(corners, shape) + signed(seed, shape, sizes) / 8

    return mesh() | {"vertices": Input("B,V,3|V,3", vertices), "camera": camera(**settings)}


def renderer_cases():
    plain, lens = {"materials": [material()]}, large_mesh(distortion=Input("B,4|4", coefficients))
    peeled = {
        "mesh": lens,
        "raster": {"peel": Input("B,H,W", filled(0))},
        "appearance": {"materials": [{"double_sided": True}]},
    }
    cut_out = {
        "alpha_mode": "mask",
        "alpha_cutoff": 0.4,
        "base_color_map": image(4),
        "normal_map": image(3),
    }
    bounded = shadow(bounds=point(0.5, 0.5, 0.5, 0.8))
    for variant, (outputs, settings) in {
        "peeled-lens": ("depth barycentrics normal position", peeled),
        "lights": (
            "color alpha",
            {
                "appearance": plain,
                "lights": [sun(visibility=NUMBERS), bulb(), spot()],
                "background": Input("3|H,W,3|B,H,W,3"),
            },
        ),
        "blended": (
            "color alpha",
            {
                "appearance": whole_appearance(mapped_material(alpha_mode="blend")),
                "environment": prefiltered(),
                "max_layers": 2,
            },
        ),
        "masked-lens": (
            "color",
            {
                "mesh": lens,
                "appearance": {"materials": [cut_out], "uv_sets": [attribute(2)]},
                "environment": environment(),
            },
        ),
        "shadows": (
            "color",
            {
                "appearance": plain | {"flat_shading": True},
                "lights": [sun(shadow=shadow()), spot(shadow=bounded)],
            },
        ),
    }.items():
        settings = {"mesh": large_mesh()} | settings
        yield Case("render_pbr", outputs, settings, "face_id", variant, gradient_limits=KINKED)

    maps = mapped_material(alpha_mode="blend")
    for variant, outputs, fields in (
        ("color", "base_color opacity emissive", "base_color emissive base_color_map emissive_map"),
        (
            "numbers",
            "metallic roughness occlusion",
            "metallic roughness occlusion_strength metallic_roughness_map occlusion_map",
        ),
        ("normal", "normal", "normal_scale normal_map"),
    ):
        first = {name: maps[name] for name in f"alpha_mode double_sided srgb_maps {fields}".split()}
        appearance = whole_appearance(first)
        appearance["materials"][1] = {"double_sided": True, "unlit": variant == "color"}
        appearance["uv_sets"] = appearance["uv_sets"][: 1 + (variant == "numbers")]
        for name, owner in {"colors": "color", "normals": "normal", "tangents": "normal"}.items():
            appearance[name] = appearance[name] if variant == owner else None
        settings = {"mesh": large_mesh(), "appearance": appearance}
        yield Case(
            "rasterize_materials", outputs, settings, "face_id", variant, gradient_limits=KINKED
        )
    outputs = "barycentrics barycentric_slopes depth position to_eye"
    yield Case(
        "rasterize_materials", outputs, peeled, variant="peeled-lens", gradient_limits=KINKED
    )


def lighting_cases():
    towards = Input("B,H,W,3", lambda *arguments: signed(*arguments) / 2 + np.float32([0, 0, -1]))
    surface = {
        "base_color": COLORS,
        "metallic": NUMBERS,
        "roughness": NUMBERS,
        "normal": towards,
        "to_eye": towards,
        "emissive": COLORS,
    }
    lights = [sun(visibility=NUMBERS), bulb(), spot()]
    yield Case(
        "shade_pbr", "image", surface | {"position": COLORS, "lights": lights}, variant="lights"
    )
    yield Case(
        "shade_pbr",
        "image",
        surface | {"emissive": None, "environment": environment()},
        variant="environment",
        gradient_limits={"tolerance": 4e-3, "max_left_out": 0.15},
    )
    yield Case(
        "shade_pbr",
        "image",
        surface
        | {
            "occlusion": NUMBERS,
            "environment": prefiltered() | {"multiple_scattering": True},
            "lights": [sun()],
        },
        variant="prefiltered",
        gradient_limits={"tolerance": 4e-3, "max_left_out": 0.15},
    )
    for variant, settings in {
        "panorama": {"texels": Input("Y,X,3|2,Y,X,3"), "size": 32},
        "cube": {"texels": Input("6,3,3,3"), "cube": True},
    }.items():
        yield Case("prefilter_environment", "prefiltered", settings, variant=variant)

    occluder = {"vertices": Input("B,V,3|V,3"), "faces": Input("F,3", below("V"))}
    behind = Input("B,H,W,3", lambda *arguments: fractions(*arguments) + np.float32([0, 0, 0.3]))
    yield Case(
        "cast_shadow",
        "visibility",
        occluder | {"position": behind, "light": sun(color=None, shadow=shadow())},
        variant="directional",
        gradient_limits=KINKED,
    )
    masks = whole_appearance(mapped_material(alpha_mode="mask", alpha_cutoff=0.02))
    light = spot(visibility=NUMBERS, shadow=shadow(bounds=point(0.5, 0.5, 0.5, 0.8)))
    yield Case(
        "cast_shadow",
        "visibility",
        occluder | {"position": behind, "appearance": masks, "light": light},
        variant="spot-masked",
        no_gradient=f"light.color light.visibility {labels(masks, 'appearance')}",
        gradient_limits=KINKED,
    )


def pbr_cases():
    yield from renderer_cases()
    yield from lighting_cases()
    for layout in ("vertex", "indexed"):
        faces = {"vertices": Input("B,V,3|V,3"), "faces": Input("F,3", below("V"))}
        yield Case("tangents", "tangents", faces | {"uv": attribute(2, layout)}, variant=layout)
    slanted = Input("B,H,W,2,2", lambda *arguments: signed(*arguments) * np.float32([0.5, 0.1]))
    textures = [
        {"texels": Input("16,12,C"), "filter": name} for name in ("anisotropic", "trilinear")
    ]
    yield Case(
        "texture",
        "image",
        {
            "textures": textures,
            "uv": Input("B,H,W,2"),
            "uv_slopes": slanted,
            "level_bias": Input("B,H,W"),
            "face_id": Input("B,H,W", below("F", -1)),
            "face_materials": Input("F", alternating),
        },
        "textures.0.usage",
        variant="anisotropic",
        gradient_limits={"max_left_out": 0.15},
    )
