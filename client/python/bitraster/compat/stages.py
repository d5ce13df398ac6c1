"""The operators behind nvdiffrast's functions, as `compute_stage` takes them.

Errors name a tensor by its keyword, so the keywords are those of nvdiffrast's arguments.
"""

from __future__ import annotations

from bitraster._graph.values import Data, Node, Value


def rasterize(
    height: int, width: int, peels: bool, strict: bool, pos: Data, tri: Data, **others: Data
) -> list[Value]:
    """nvdiffrast's `rast` and `rast_db`, and if it `peels`, what the next layer must lie behind."""
    node = Node(
        "rasterize_packed",
        positions=pos,
        faces=tri,
        height=height,
        width=width,
        skip_bad_faces=not strict,
        # A later layer may well be blank, so it should give no warning.
        skip_counts=not strict or "peel" in others,
        **others,
    )
    return [node.output(name) for name in ("packed", "packed_slopes", "tested_depth")[: 2 + peels]]


def interpolate(
    strict: bool, attr: Data, rast: Data, tri: Data, rast_db: Data | None = None
) -> list[Value]:
    node = Node(
        "interpolate_packed",
        values=attr,
        packed=rast,
        faces=tri,
        packed_slopes=rast_db,
        skip_bad_faces=not strict,
    )
    return [node.output(name) for name in ("image", "slopes")[: 1 + (rast_db is not None)]]


def texture(
    filter_mode: str,
    boundary: str,
    max_level: int | None,
    tex: Data,
    uv: Data,
    uv_da: Data | None = None,
    mip_level_bias: Data | None = None,
    **mip: Data,
) -> list[Value]:
    """`mip` has the caller's own levels, in order."""
    texture_map = {
        "texels": tex,
        "filter": filter_mode,
        "boundary": boundary,
        "max_level": max_level,
        "levels": list(mip.values()),
    }
    node = Node(
        "texture", textures=[texture_map], uv=uv, uv_slopes=uv_da, level_bias=mip_level_bias
    )
    return [node.output("image")]


def antialias(strict: bool, color: Data, rast: Data, pos: Data, tri: Data) -> list[Value]:
    node = Node(
        "antialias_packed",
        image=color,
        packed=rast,
        positions=pos,
        faces=tri,
        skip_bad_faces=not strict,
    )
    return [node.output("output")]
