"""The shapes of the operators whose patterns in the proto do not tell the whole story.

An operator that is not listed in `_RULES` needs no code here. A rule must accept whatever the
server accepts, so it ignores the inputs that the server does not read for the wanted output.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

from bitraster._graph.array_shapes import ARRAY_RULES
from bitraster._graph.fields import Field
from bitraster._graph.shape_patterns import Inference, Shape
from bitraster.errors import InvalidArgumentError


def infer_shape(
    output: Field, scalars: Sequence[tuple[Field, object]], inputs: Sequence[tuple[Field, Shape]]
) -> Shape:
    """The shape of an operator's `output`, from its settings and the shapes of its inputs."""
    # A training loop builds the same nodes in each step. Only plain settings are safe as keys.
    for field, setting in scalars:
        if type(setting) not in field.plain_types:
            return _infer.__wrapped__(output, scalars, inputs)
    if any(type(size) is not int for _, shape in inputs for size in shape):  # As in torch.compile.
        return _infer.__wrapped__(output, scalars, inputs)
    return _infer(output, tuple(scalars), tuple(inputs))


@functools.lru_cache(256)
def _infer(
    output: Field, scalars: Sequence[tuple[Field, object]], inputs: Sequence[tuple[Field, Shape]]
) -> Shape:
    return _RULES.get(output.kind, Inference.result)(Inference(output, scalars, inputs))


def _concatenate(op: Inference) -> Shape:
    axis = op.setting("axis", -2)
    if axis >= 0:
        raise InvalidArgumentError("concatenate: axis: counts from the end: -1 is the last axis")
    leading: Shape = ()
    trailing: Shape = ()
    length = 0
    for i in range(max(len(op.inputs), 1)):
        field, shape = op.match(f"parts[{i}].tensor")
        at = len(shape) + axis
        if at < 0:
            raise field.error(f"{list(shape)} has too few axes")
        before, after = shape[:at], shape[at + 1 :]
        leading, trailing = leading or before, after if i == 0 else trailing
        if after != trailing or before not in ((), leading):
            raise field.error(f"{list(shape)} does not fit the parts before it")
        length += shape[at] * op.setting(f"parts[{i}].copies", 1)
    return (*leading, length, *trailing)


def _row_wise(op: Inference) -> Shape:
    """The inputs have the same leading axes, except that a single row is shared by all."""
    leading: Shape = ()
    for label in list(op.inputs):
        field, shape = op.match(label)
        own = shape[: len(shape) - field.pattern.count(",")]
        if math.prod(own) == 1:
            leading = max(leading, own, key=len) if math.prod(leading) == 1 else leading
        elif math.prod(leading) == 1 or own == leading:
            leading = own
        else:
            raise field.error(f"has leading axes {list(own)}, but another has {list(leading)}")
    op.sizes["*"] = leading
    return op.result()


def _transform(op: Inference) -> Shape:
    op.match("points")
    rows = "B?,N,3,4|B?,N,4,4" if op.setting("instanced") else "B?,3,4|B?,4,4"
    op.match("matrix", rows)
    op.sizes["V"] *= op.sizes.get("N", 1)
    return op.result("B?,V,3")


def _with_background(op: Inference) -> Shape:
    """A background has any number of the image's last axes. If it has all, the first may be 1."""
    background = op.inputs.pop("background", None)
    image = op.result()
    if background is not None and op.output.label in ("color", "output"):
        field, shape = background
        if not shape or shape not in (image[-len(shape) :], (1, *image[1:])):
            raise field.error(f"has shape {list(shape)}; expected the last axes of {list(image)}")
    return image


def _match_views(op: Inference, *prefixes: str) -> None:
    """Lets only the inputs under `prefixes` set the number of views."""
    for label in op.labels(*prefixes):
        op.match(label)
    op.sizes.setdefault("B", 1)


def _match_attribute(op: Inference, name: str, channels: str) -> None:
    rows = {"corner": "F,3", "face": "F"}.get(op.setting(f"{name}.layout"), "_")
    op.match(f"{name}.values", f"B?,{rows},{channels}")


def _textured(op: Inference) -> Shape:
    """The boundary says which textures are cube maps. A usage has its texels' shape, less C."""
    usage = None
    for label in op.labels("textures["):
        texture = label.partition(".")[0]
        is_cube = op.setting(f"{texture}.boundary") == "cube"
        _, shape = op.match(label, "B?,6,_,_,C" if is_cube else "B?,_,_,C")
        if op.output.label == f"{texture}.usage" and label.endswith(".texels"):
            usage = shape[:-1]
    if usage is None:
        return op.result()
    op.result("")
    return usage


def _render_mesh(op: Inference) -> Shape:
    _match_views(op, "mesh.")
    is_color, is_usage = op.output.label == "color", op.output.path[-1] == "usage"
    if not is_color:
        op.ignore("attributes.", "lighting.", "background")
    if not (is_color or is_usage):
        op.ignore("uv.", "textures[", "face_materials")
    if op.output.label != "normal" and not op.labels("lighting."):
        op.ignore("normals.")
    if is_color and op.labels("attributes.") and not op.labels("textures["):
        _match_attribute(op, "attributes", "C")
    elif is_color and not op.labels("textures["):
        op.sizes["C"] = 3  # It is grey.
    for name, channels in (("uv", "_"), ("normals", "3")):
        if f"{name}.values" in op.inputs:
            _match_attribute(op, name, channels)
        else:
            op.ignore(f"{name}.")
    return _textured(op)


def _with_materials(op: Inference) -> Shape:
    _match_views(op, "mesh.")
    op.ignore("appearance.", "lights[", "environment.", "background")
    return op.result()


def _prefilter_environment(op: Inference) -> Shape:
    """As core/pbr/lighting/prefiltered_levels.h lays the levels out."""
    is_cube = op.setting("cube")
    height, width, _ = op.match("texels", "B?,6,X,X,3" if is_cube else "B?,_,_,3")[1][-3:]
    detail = min(max(width if is_cube else max(height // 2, width // 4), 16), 256)
    size = op.setting("size", 0) or 1 << (detail - 1).bit_length()
    sides = (min(max(2 * size >> level, 16), size) for level in range(size.bit_length()))
    op.sizes["T"] = sum(6 * side**2 for side in sides)
    return op.result()


def _cast_shadow(op: Inference) -> Shape:
    op.match("position")
    op.ignore("appearance.", "light.color", "light.visibility")
    return op.result()


def _shade_pbr(op: Inference) -> Shape:
    op.match("base_color")
    op.ignore("environment.", "position", "occlusion")
    return op.result()


def _tangents(op: Inference) -> Shape:
    _match_attribute(op, "uv", "2")
    return op.result()


def _interpolate(op: Inference) -> Shape:
    if "attribute.indices" in op.inputs or op.setting("attribute.layout", "vertex") != "vertex":
        op.ignore("faces")
    _match_views(op, "mesh.", "barycentrics")
    _match_attribute(op, "attribute", "C")
    return op.result()


def _interpolate_packed(op: Inference) -> Shape:
    *pixels, channels = op.result("B,H,W,C")
    return *pixels, 2 * channels if op.output.label == "slopes" else channels


def _silhouette_stage(op: Inference) -> Shape:
    """Each image has its own number of channels."""
    _match_views(op, "mesh.")
    if op.output.label == "alpha":
        return op.result()
    op.match(op.output.label.removesuffix("output") + "image", "B,H,W,C")
    return op.result("B,H,W,C")


def _shade(op: Inference) -> Shape:
    if "lighting.specular" not in op.inputs and not op.setting("lighting.two_sided"):
        op.ignore("to_eye")
    return op.result()


def _comparison_loss(op: Inference) -> Shape:
    _, values = op.match("comparison.values", "B,*")
    for label in list(op.inputs):
        field, shape = op.match(label)
        items = (values[1:], values[1:-1]) if label == "comparison.mask" else (values[1:],)
        if shape[0] not in (1, values[0]) or shape[1:] not in items:
            raise field.error(f"has shape {list(shape)}, but the values have {list(values)}")
    return op.result()


def _total_variation_loss(op: Inference) -> Shape:
    op.sizes["B"] = math.prod(op.match("image")[1][:-3])
    return op.result()


def _render_volume(op: Inference) -> Shape:
    if op.labels("camera."):
        _match_views(op, "camera.")
        op.sizes["*R"] = tuple(op.sizes.get(letter, 0) for letter in "BHW")
    return _with_background(op)


def _pack_occupancy(op: Inference) -> Shape:
    levels, cells, _, _ = op.match("grid")[1]
    return levels, cells**3 // 32


def _count_and_corners(op: Inference, side: str) -> Shape:
    """Without indices, each vertex is a primitive with one corner."""
    _, vertices = op.match(f"{side}.vertices")
    has_indices = f"{side}.indices" in op.inputs
    return op.match(f"{side}.indices")[1] if has_indices else (vertices[0], 1)


def _by_query(op: Inference) -> Shape:
    op.sizes |= {"N": _count_and_corners(op, "queries")[0], "K": op.setting("count", 0)}
    return op.result()


def _nearest(op: Inference) -> Shape:
    queries, targets = _count_and_corners(op, "queries"), _count_and_corners(op, "targets")
    op.sizes |= {"N": queries[0], "K": max(queries[1], targets[1])}
    return op.result("N,K" if op.output.label == "barycentrics" else None)


def _sample_surface(op: Inference) -> Shape:
    (elements,) = op.result("B")
    op.sizes["N"] = elements * op.setting("count", 0)
    return op.result(op.output.pattern.replace("_", "N"))


_RULES: dict[str, Callable[[Inference], Shape]] = {
    "concatenate": _concatenate,
    "over": _with_background,
    "look_at": _row_wise,
    "orbit": _row_wise,
    "field_of_view": _row_wise,
    "pose": _row_wise,
    "transform": _transform,
    "render_mesh": _render_mesh,
    "interpolate": _interpolate,
    "interpolate_packed": _interpolate_packed,
    "texture": _textured,
    "antialias": _silhouette_stage,
    "edge_gradient": _silhouette_stage,
    "shade": _shade,
    "render_pbr": _with_materials,
    "rasterize_materials": _with_materials,
    "shade_pbr": _shade_pbr,
    "prefilter_environment": _prefilter_environment,
    "cast_shadow": _cast_shadow,
    "tangents": _tangents,
    "difference_loss": _comparison_loss,
    "depth_loss": _comparison_loss,
    "iou_loss": _comparison_loss,
    "total_variation_loss": _total_variation_loss,
    "render_spheres": _with_background,
    "render_gaussians": _with_background,
    "render_tets": _with_background,
    "render_volume": _render_volume,
    "pack_occupancy": _pack_occupancy,
    "composite_samples": _with_background,
    "nearest": _nearest,
    "k_nearest": _by_query,
    "signed_distance": _by_query,
    "sample_surface": _sample_surface,
    **ARRAY_RULES,
}
