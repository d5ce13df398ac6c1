"""A case of every operator and of each of its tensors. case_notation.py says what they test."""

import itertools
from dataclasses import replace

import numpy as np

from tests.e2e.case_notation import (
    OWN_FACE_IDS,
    OWN_PACKED_RASTER,
    Case,
    CheckedElsewhere,
    Input,
    Size,
    alternating,
    below,
    checkered,
    clip_positions,
    coefficients,
    counting,
    filled,
    mip_levels,
    packed_pixels,
    signed,
    unit_vectors,
)
from tests.e2e.gaussian_cases import gaussian_cases
from tests.e2e.mesh_inputs import attribute, camera, mesh
from tests.e2e.pbr_cases import pbr_cases


def texture(cube=False, **settings):
    shape = "6,X,X,C" if cube else "Y,X,C"
    return {"texels": Input(f"{shape}|B,{shape}"), "boundary": "cube" if cube else None} | settings


def texture_with_levels(cube=False, sides=(4, 2, 1)):
    texels, *levels = (Input(f"{'6,' * cube}{n},{n},C") for n in sides)
    return {"texels": texels, "levels": levels, "boundary": "cube" if cube else None}


def lighting():
    return {
        "ambient": Input("C|B,C"),
        "directions": Input("L,3|B,L,3", signed),
        "colors": Input("L,C|B,L,C"),
        "specular": Input("C|B,C"),
        "shininess": Input("|B"),
        "harmonics": Input("K,C|B,K,C"),
        "two_sided": True,
    }


def grid(views=True):
    return {
        "vertices": Input("B,V,3|V,3" if views else "V,3"),
        "tets": Input("N,4", below("V")),
        "sdf": Input("B,V|V" if views else "V", signed),
    }


def rays(axes):
    return {
        "origins": Input(f"{axes},3"),
        "directions": Input(f"{axes},3", unit_vectors),
        "depth_scales": Input(axes),
    }


def marching(axes):
    return {"occupancy": Input("1,2", filled(-1)), "max_steps": 12, "jitter": Input(axes)}


def primitives(rows, corners):
    return {
        "vertices": Input(f"{rows},3"),
        "indices": Input(f"I,{corners}", below(rows)) if corners else None,
        "first": Input("2", counting),
    }


BACKGROUND = Input("C|H,W,C|B,H,W,C")
FACE_IDS = Input("B,H,W", below("F", -1))
IMAGE = Input("B,H,W,C")
MATERIALS = Input("F", alternating)
OPACITY = {"sharpness": Input("|B"), "alpha_threshold": 0}
LOSS = "total per_item"
PRIMITIVES = ("vertices", "points", "edges", "faces")  # By the number of indices in a row.
RENDERED = "color alpha depth"
GEOMETRY = "mesh.vertices mesh.camera.intrinsics mesh.camera.pose"
EDGE_GRADIENTS = CheckedElsewhere(
    GEOMETRY,
    "The image is a staircase in these, and the gradient is that of the exact areas.",
    "test_silhouettes.py::test_area_of_a_disc_grows_with_its_radius",
)


def array_cases():
    yield Case(
        "concatenate",
        "output",
        {"parts": [{"tensor": Input("N,C")}, {"tensor": Input("M,C"), "copies": 2}]},
    )
    yield Case("normalize", "output", {"vectors": Input("N,3")})
    yield Case(
        "over",
        "output",
        {"image": Input("H,W,C"), "alpha": Input("H,W"), "background": Input("C|W,C|H,W,C")},
    )
    yield Case("ramp", "", {"start": 1, "end": 2, "steps": 3}, "output")
    yield Case("gather", "output", {"values": Input("V,C"), "indices": Input("N", below("V"))})
    vector, number = Input("N,3|3"), Input("N|")
    yield Case("look_at", "pose", {"eye": vector, "target": vector, "up": vector})
    yield Case(
        "orbit",
        "pose",
        {"target": vector, "distance": number, "azimuth": number, "elevation": number},
    )
    yield Case("field_of_view", "intrinsics", {"degrees": number, "height": 3, "width": 4})
    yield Case("pose", "matrix", {"rotation": Input("N,4"), "translation": vector, "scale": vector})
    offset = Input("B,3|3|B,3,1|3,1|B,1,3")
    yield Case("extrinsics", "pose", {"rotation_vector": offset, "translation": offset})
    matrix = {"rotation_matrix": Input("B,3,3|3,3"), "translation": offset}
    yield Case("extrinsics", "pose", matrix, variant="matrix")
    yield Case("transform", "output", {"points": Input("B,V,3|V,3"), "matrix": Input("B,R,4|R,4")})


def mesh_cases():
    images = f"{RENDERED} barycentrics normal position"
    plain = {"mesh": mesh(), "attributes": attribute(layout="indexed")}
    yield Case(
        "render_mesh",
        images,
        plain | {"normals": attribute(3, "indexed"), "raster": {"peel": Input("B,H,W", filled(0))}},
        "face_id",
        variant="peeled",
        gradient_limits={"tolerance": 7e-3, "max_left_out": 0.25},
    )
    yield Case(
        "render_mesh",
        f"{RENDERED} normal",
        plain | {"normals": attribute(3), "lighting": lighting(), "background": BACKGROUND},
        variant="lit",
    )
    for method in ("antialias", "edge", "soft"):
        silhouette = {"silhouette": {"method": method}}
        elsewhere = EDGE_GRADIENTS if method == "edge" else None
        yield Case(
            "render_mesh",
            RENDERED,
            silhouette | {"mesh": mesh(True), "attributes": attribute(layout="face")},
            variant=f"{method}-clip_space",
            checked_elsewhere=elsewhere,
        )
        yield Case(
            "render_mesh",
            "color alpha normal",
            silhouette
            | {"mesh": mesh(), "attributes": attribute(layout="corner"), "flat_shading": True},
            variant=f"{method}-flat",
            checked_elsewhere=elsewhere,
        )
    textured = {
        "mesh": mesh(),
        "textures": [texture(), texture(filter="nearest")],
        "face_materials": MATERIALS,
    }
    yield Case(
        "render_mesh",
        "color alpha",
        textured
        | {
            "uv": attribute(2, "indexed"),
            "normals": attribute(3),
            "lighting": lighting(),
            "background": BACKGROUND,
        },
        "textures.0.usage",
        variant="textured",
        gradient_limits={"step": 2**-12, "tolerance": 3e-3, "max_left_out": 0.1},
    )
    yield Case(
        "render_mesh",
        RENDERED,
        {"mesh": mesh(), "textures": [texture(True)], "uv": attribute(3)},
        variant="cube_map",
        gradient_limits={"tolerance": 3e-3},
    )
    yield Case(
        "render_mesh",
        "color",
        {"mesh": mesh(), "textures": [texture_with_levels(sides=(16, 8))], "uv": attribute(2)},
        variant="own_levels",
        gradient_limits={"step": 2**-12, "tolerance": 3e-3, "max_left_out": 0.1},
    )
    rasterized = "barycentrics barycentric_slopes depth packed packed_slopes"
    yield Case(
        "rasterize",
        rasterized,
        {"mesh": mesh(), "raster": {"peel": Input("B,H,W", filled(0))}},
        "face_id",
        gradient_limits={"max_left_out": 0.15},
        checked_elsewhere=CheckedElsewhere(
            "packed",
            "Its third channel, z / w, changes but has no gradient, by definition.",
            "test_compat.py::test_a_raster_that_was_copied_or_changed_is_unpacked",
        ),
    )
    weights = {
        "face_id": FACE_IDS,
        "barycentrics": Input("B,H,W,3"),
        "barycentric_slopes": Input("B,H,W,3,2"),
    }
    for layout in ("indexed", "corner", "face"):
        values = {"attribute": attribute(layout=layout)}
        yield Case(
            "interpolate",
            "image slopes",
            values | weights | {"faces": Input("F,3", below("N"))},
            variant=f"{layout}-weights",
            no_gradient="barycentrics barycentric_slopes" if layout == "face" else "",
        )
        for in_clip_space in (False, True):
            yield Case(
                "interpolate",
                "image slopes",
                values | {"mesh": mesh(in_clip_space), "face_id": OWN_FACE_IDS},
                variant=f"{layout}-{'clip_space' if in_clip_space else 'camera'}",
                no_gradient=GEOMETRY if layout == "face" else "",
            )
    for cube, name in itertools.product(
        (False, True), ("trilinear", "one_level", "bilinear", "nearest")
    ):
        uv = f"B,H,W,{2 + cube}"
        yield Case(
            "texture",
            "image",
            {
                "textures": [texture(cube, filter=name)] * 2,
                "uv": Input(uv),
                "uv_slopes": Input(f"{uv},2"),
                "face_id": FACE_IDS,
                "face_materials": MATERIALS,
            },
            "textures.1.usage",
            variant=f"{name}-cube" if cube else name,
            no_gradient={"trilinear": "", "nearest": "uv uv_slopes"}.get(name, "uv_slopes"),
        )
    for cube in (False, True):
        uv = f"B,H,W,{2 + cube}"
        yield Case(
            "texture",
            "image",
            {
                "textures": [texture_with_levels(cube)],
                "uv": Input(uv),
                "uv_slopes": None if cube else Input(f"{uv},2"),
                "level_bias": Input("B,H,W", mip_levels if cube else signed),
            },
            "textures.0.usage",
            variant="own_levels-cube" if cube else "own_levels",
        )
    staged = {"mesh": mesh(), "face_id": OWN_FACE_IDS}
    for kind in ("antialias", "edge_gradient"):
        yield Case(
            kind,
            "images.0.output images.1.output alpha",
            staged | {"images": [{"image": IMAGE}] * 2},
            checked_elsewhere=EDGE_GRADIENTS if kind == "edge_gradient" else None,
        )
    yield Case("soft_mask", "mask", staged | {"soft": {"sharpness": 9, "reach": 1}})
    yield Case(
        "normals",
        "vertex_normals face_normals",
        {"vertices": Input("V,3"), "faces": Input("F,3", below("V"))},
    )
    shaded = {"albedo": IMAGE, "normal": Input("B,H,W,3"), "to_eye": Input("B,H,W,3")}
    yield Case("shade", "image", shaded | {"lighting": lighting()})
    yield Case(
        "shade",
        "image",
        shaded | {"lighting": lighting() | {"specular": None, "shininess": None}},
        variant="diffuse",
        no_gradient="to_eye",
    )
    yield Case(
        "composite", "output", {"image": IMAGE, "face_id": FACE_IDS, "background": BACKGROUND}
    )


def packed_cases():
    faces = Input("F,3", below("V"))
    geometry = {"positions": Input("B,V,4|V,4", clip_positions), "faces": faces}
    size = {"height": Size("H"), "width": Size("W")}
    ranges = {"first_faces": Input("B", alternating), "face_counts": Input("B", filled(4))}
    for variant, settings in {
        "": {},
        "peeled_ranges": ranges | {"peel": Input("B,H,W", filled(-0.1, np.float32))},
    }.items():
        yield Case(
            "rasterize_packed",
            "packed packed_slopes",
            geometry | size | settings,
            "tested_depth",
            variant=variant,
            no_gradient="peel" if settings else "",
            gradient_limits={"max_left_out": 0.15},
            checked_elsewhere=CheckedElsewhere(
                "packed",
                "Its third channel, z / w, changes but has no gradient, by definition.",
                "test_nvdiffrast.py::test_the_weights_have_the_gradient_of_a_float64_formula",
            ),
        )
    yield Case(
        "interpolate_packed",
        "image slopes",
        {
            "packed": Input("B,H,W,4", packed_pixels),
            "packed_slopes": Input("B,H,W,4", signed),
            "values": Input("B,V,C|V,C"),
            "faces": faces,
        },
    )
    yield Case(
        "antialias_packed", "output", geometry | {"packed": OWN_PACKED_RASTER, "image": IMAGE}
    )


def loss_cases():
    comparison = {"values": Input("N,H,C"), "target": Input("N,H,C"), "mask": Input("N,H,C")}
    for kind in ("difference_loss", "depth_loss", "iou_loss"):
        yield Case(kind, LOSS, {"comparison": comparison}, no_gradient="comparison.mask")
    yield Case(
        "difference_loss", LOSS, {"comparison": comparison | {"mask": None}}, variant="unmasked"
    )
    yield Case("total_variation_loss", LOSS, {"image": Input("B,H,W,C", checkered)})
    faces = {"faces": Input("F,3", below("V"))}
    yield Case("laplacian_loss", LOSS, faces | {"values": Input("2,V,C")})
    for kind in ("edge_length_loss", "normal_consistency_loss"):
        yield Case(kind, LOSS, faces | {"vertices": Input("2,V,3")})


def system_cases():
    features = Input("N,C|B,N,C")
    spheres = {
        "positions": Input("B,N,3|N,3"),
        "radii": Input("N|B,N"),
        "features": features,
        "opacities": Input("N|B,N"),
    }
    yield Case(
        "render_spheres",
        RENDERED,
        spheres | {"camera": camera(far=3), "background": BACKGROUND, "gamma": 0.5},
        "sphere_id hit_count pixel_count left_out",
        empty_lists={"positions": -9},
    )
    yield Case(
        "render_spheres",
        "",
        # A pixel takes spheres in groups, so it needs many before it can stop early.
        {"positions": Input("200,3"), "radii": Input("200"), "features": Input("200,1")}
        | {"camera": camera(far=3), "gamma": 0.05, "cutoff": 0.5},
        "hit_count left_out",
        variant="cutoff",
        empty_lists={"positions": -9},
    )
    yield Case(
        "render_tets",
        f"{RENDERED} normal",
        {
            "grid": grid(),
            "opacity": OPACITY,
            "features": features,
            "camera": camera(),
            "background": BACKGROUND,
        },
        "hit_count",
        gradient_limits={"tolerance": 5e-3, "max_left_out": 0.15},
        empty_lists={"grid.sdf": 1, "opacity.alpha_threshold": 0.5},
    )
    yield Case("filter_tets", "", {"grid": grid(), "opacity": OPACITY}, "kept")
    yield Case("tet_gradients", "gradients", {"grid": grid()})
    yield Case(
        "march_tets",
        "mesh_vertices mesh_attributes",
        {
            "grid": grid(False),
            "attributes": Input("V,C"),
            "max_vertices": Size("N", 4),
            "max_faces": Size("N", 2),
        },
        "mesh_faces counts",
        empty_lists={"grid.sdf": 1},
    )
    for kind in ("eikonal_loss", "tet_normal_loss"):
        yield Case(kind, LOSS, {"grid": grid()})

    voxels = {"density": Input("X,Y,Z"), "features": Input("X,Y,Z,C")}
    yield Case(
        "render_volume",
        RENDERED,
        voxels
        | {"camera": camera(), "marching": marching("B,H,W"), "background": Input("C|B,H,W,C")},
        variant="camera",
        no_gradient="marching.jitter",
        checked_elsewhere=CheckedElsewhere(
            "camera.intrinsics camera.pose",
            "The samples move with the point where a ray enters the cube, and the gradient holds "
            "their distances fixed. The two agree only for a camera inside the cube.",
            "test_volume.py::test_gradients_match_finite_differences",
        ),
    )
    for axes in ("N", "N,H,W", "N,M,H,W"):
        yield Case(
            "render_volume",
            RENDERED,
            voxels
            | {"rays": rays(axes), "marching": marching(axes), "background": Input(f"C|{axes},C")},
            variant=f"rays-{axes.count(',') + 1}d",
            no_gradient="marching.jitter",
        )
    yield Case("camera_rays", "origins directions depth_scales", {"camera": camera()})
    yield Case(
        "ray_bounds", "", {"rays": rays("N"), "cube": {"bound": 2, "near": 0.25}}, "near far"
    )
    cells = Input("1,G,G,G")
    yield Case("pack_occupancy", "", {"grid": cells, "threshold": 0.5}, "occupancy")
    yield Case("occupancy_points", "", {"cells": Size("G")}, "points")
    yield Case("update_occupancy", "", {"grid": cells, "densities": cells}, "output")
    yield Case(
        "march_rays",
        "positions directions",
        {"rays": rays("N"), "marching": marching("N"), "max_samples": Size("N", 12)},
        "needed served counts offsets starts distances steps ray_ids",
        no_gradient="rays.depth_scales marching.jitter",
    )
    yield Case(
        "sample_voxels", "values", {"voxels": Input("X,Y,Z,C|X,Y,Z"), "points": Input("N,H,W,3")}
    )
    samples = dict.fromkeys(("densities", "steps", "distances"), Input("M"))
    spans = {"counts": Input("2", filled(1)), "offsets": Input("2", counting)}
    yield Case(
        "composite_samples",
        f"{RENDERED} weights",
        samples | spans | {"features": Input("M,C"), "background": Input("C|2,C")},
    )

    for a, b in ((0, 0), (1, 1), (0, 2), (1, 3), (3, 1)):
        sides = primitives("V", a), primitives("N", b)
        variant = f"{PRIMITIVES[a]}-{PRIMITIVES[b]}"
        yield Case(
            "nearest",
            "distances closest barycentrics",
            {"queries": sides[0], "targets": sides[1]},
            "ids",
            variant=variant,
        )
        yield Case("distance_loss", LOSS, {"a": sides[0], "b": sides[1]}, variant=variant)
    yield Case(
        "sample_surface",
        "points",
        {"mesh": primitives("V", 3), "count": Size("M")},
        "first face_ids",
    )


def general_array_cases():
    matrix, image = Input("N,C", signed), Input("B,H,W,C", checkered)
    operands = [{"tensor": matrix}, {"tensor": Input("C|N,C", signed)}]
    yield Case("elementwise", "output", {"function": "multiply", "operands": operands})
    clip = {"function": "clip", "operands": [*operands, {"constant": 0.5}]}
    yield Case("elementwise", "output", clip, variant="clip")
    for name in ("sum", "mean", "product"):
        settings = {"values": Input("N,M,C"), "reduction": name, "axes": [-1]}
        yield Case("reduce", "output", settings, variant=name)
    extreme = {"values": matrix, "reduction": "min", "axes": [0], "keep_axes": True}
    yield Case("reduce", "output", extreme, "positions", variant="min")
    yield Case("matmul", "output", {"a": Input("B,N,C|N,C"), "b": Input("C,M")})
    yield Case("reshape", "output", {"values": Input("N,M,C"), "kept_axes": 1, "shape": [-1]})
    yield Case("transpose", "output", {"values": Input("N,M,C"), "axes": [2, 0, 1]})
    axes = [{"start": -2, "step": -2}, {"is_new": True}, {"index": 1}]
    yield Case("slice", "output", {"values": Input("N,M,C"), "axes": axes})
    yield Case("broadcast", "output", {"values": Input("N,1"), "shape": [2, -1, 3]})
    widths = [{"before": 2}, {"before": 1, "after": 4}]
    for mode in ("constant", "reflect"):
        yield Case(
            "pad", "output", {"values": matrix, "widths": widths, "mode": mode}, variant=mode
        )
    picks = {"values": Input("V,C"), "indices": Input("N", below("V", -2))}
    yield Case("take", "output", picks)
    yield Case("scatter_add", "output", picks | {"updates": Input("N,C|C")})
    window = {"row_stride": 2, "row_padding": 1, "column_padding": 1}
    yield Case(
        "convolve", "output", {"image": image, "weights": Input("2,3,C,R"), "window": window}
    )
    for name in ("mean", "max"):
        settings = {"image": image, "pooling": name, "rows": 2, "columns": 3, "window": window}
        yield Case("pool", "output", settings, variant=name)
    yield Case("noise", "", {"like": matrix, "seed": 3}, "output", variant="uniform")
    normal = {"distribution": "normal", "shape": [Size("N"), 2], "seed": 3}
    yield Case("noise", "", normal, "output", variant="normal")
    yield Case("to_floats", "", {"indices": Input("N", below(5, -2))}, "output")
    yield Case("to_indices", "", {"values": Input("N,C", checkered)}, "output")
    yield Case("ssim", "output", {"image": image, "target": Input("B,H,W,C"), "pad": True})


def neighbour_cases():
    points = {"vertices": Input("N,3"), "first": Input("1", filled(0))}
    single = {"indices": Input("M,1", below("N"))}
    faces = {"vertices": Input("V,3"), "first": Input("1", filled(0))}
    settings = {"queries": points | single, "count": 2}
    targets = faces | {"indices": Input("F,2", below("V"))}
    yield Case("k_nearest", "distances", settings | {"targets": targets}, "ids")
    mesh = faces | {"indices": Input("F,3", double_sided)}
    yield Case("signed_distance", "distances", {"queries": points | single, "mesh": mesh})


def double_sided(seed, shape, sizes):
    """Each face comes with its own back, which makes a closed mesh of any even number."""
    faces = below("V")(seed, shape, sizes)
    faces[1::2] = faces[:-1:2, ::-1]
    faces[-1] = faces[-1] if len(faces) % 2 == 0 else 0
    return faces


def lens_cases():
    """Each way of drawing through a distorting lens, and `project`."""
    lenses = {
        "radial": camera(distortion=Input("B,8|8", coefficients)),
        "fisheye": camera(distortion=Input("B,4|4", coefficients), projection="fisheye"),
    }
    for name, view in (lenses | {"pinhole": camera()}).items():
        settings = {"points": Input("B,V,3|V,3"), "camera": view}
        yield Case("project", "pixels depth", settings, variant=name)
    for method in ("antialias", "soft"):
        settings = {"mesh": mesh(), "attributes": attribute(), "silhouette": {"method": method}}
        case = through_lens(Case("render_mesh", RENDERED, settings, "face_id"), lenses["radial"])
        yield replace(case, variant=f"{method}-lens")
    yield Case(
        "rasterize",
        "barycentrics barycentric_slopes depth",
        {
            "mesh": mesh() | {"camera": lenses["fisheye"]},
            "raster": {"peel": Input("B,H,W", filled(0))},
        },
        "face_id",
        variant="lens",
        gradient_limits={"max_left_out": 0.15},
    )
    plain = {case.name: case for case in (*mesh_cases(), *system_cases())}
    names = (
        "render_spheres render_tets camera_rays render_volume-camera interpolate-corner-camera "
        "edge_gradient antialias soft_mask"
    )
    for name, view in zip(names.split(), itertools.cycle(lenses.values())):
        yield through_lens(plain[name], view)


def through_lens(case, view):
    settings, label = case.settings, "camera.distortion"
    if "mesh" in settings:
        settings, label = settings | {"mesh": settings["mesh"] | {"camera": view}}, f"mesh.{label}"
    else:
        settings = settings | {"camera": settings["camera"] | view}
    elsewhere = case.checked_elsewhere
    if elsewhere:
        test = (
            "edge_gradients_are_those_of_the_area"
            if "mesh" in settings
            else "the_lens_has_gradients"
        )
        elsewhere = CheckedElsewhere(
            f"{elsewhere.names} {label}", elsewhere.reason, f"test_lenses.py::test_{test}"
        )
    return replace(case, settings=settings, variant="lens", checked_elsewhere=elsewhere)


def boundary_cases():
    for u, v in (("mirror", None), ("clamp", "mirror"), ("wrap", "zero")):
        yield Case(
            "texture",
            "image",
            {
                "textures": [texture(filter="bilinear", boundary=u, boundary_v=v)],
                "uv": Input("B,H,W,2", lambda *arguments: 3 * signed(*arguments)),
            },
            variant=f"{u}-{v or u}",
        )


CASES = [
    *array_cases(),
    *mesh_cases(),
    *packed_cases(),
    *loss_cases(),
    *system_cases(),
    *lens_cases(),
    *boundary_cases(),
    *general_array_cases(),
    *neighbour_cases(),
    *pbr_cases(),
    *gaussian_cases(),
]
