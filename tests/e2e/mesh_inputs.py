"""The cameras, meshes and attributes that the operators' cases share."""

from tests.e2e.case_notation import Input, Size, below, clip_positions, lenses, poses


def camera(**settings):
    return {
        "height": Size("H"),
        "width": Size("W"),
        "intrinsics": Input("B,4|4", lenses),
        "pose": Input("B,R,4|R,4", poses),
    } | settings


def mesh(in_clip_space=False):
    faces = Input("F,3", below("V"))
    if not in_clip_space:
        return {"vertices": Input("B,V,3|V,3"), "faces": faces, "camera": camera()}
    view = {"height": Size("H"), "width": Size("W"), "projection": "clip_space", "y_down": True}
    return {"vertices": Input("B,V,4|V,4", clip_positions), "faces": faces, "camera": view}


def attribute(channels="C", layout="vertex"):
    rows = {"vertex": "V", "indexed": "N", "corner": "F,3", "face": "F"}[layout]
    values = Input(f"B,{rows},{channels}|{rows},{channels}")
    if layout == "indexed":
        return {"values": values, "indices": Input("F,3", below("N"))}
    return {"values": values, "layout": layout}
