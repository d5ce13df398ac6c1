"""Writes a mesh that changes over time in USD's text format, which needs no library."""

from __future__ import annotations

import json
import textwrap
from dataclasses import dataclass, field

import torch
from torch import Tensor

_SURFACE = """\
token outputs:surface.connect = <{path}/surface.outputs:surface>
def Shader "surface" {{
    uniform token info:id = "UsdPreviewSurface"
    token outputs:surface
{color}
}}
"""
_TEXTURE = """\
def Shader "uv" {{
    uniform token info:id = "UsdPrimvarReader_float2"
    string inputs:varname = "st"
    float2 outputs:result
}}
def Shader "texture" {{
    uniform token info:id = "UsdUVTexture"
    float2 inputs:st.connect = <{path}/uv.outputs:result>
    float3 outputs:rgb
{files}
}}
"""
_PER_CORNER = ("normal3f[] normals", "texCoord2f[] primvars:st")


def _array(tensor: Tensor) -> str:
    """Integers as one list, and floats as a list of rows."""
    if not tensor.is_floating_point():
        return str(tensor.flatten().tolist())
    return f"[{', '.join(map(_row, tensor.flatten(0, -2).tolist()))}]"


def _row(values: list[float]) -> str:
    return f"({', '.join(f'{value:.9g}' for value in values)})"


def _block(head: str, body: str) -> str:
    return f"{head} {{\n{textwrap.indent(body, '    ')}}}\n"


def _time_samples(attribute: str, samples: dict[int, str]) -> str:
    lines = "".join(f"{time}: {value},\n" for time, value in sorted(samples.items()))
    return _block(f"{attribute}.timeSamples =", lines)


@dataclass
class MaterialHistory:
    """A material's colour and texture file at each time."""

    colors: dict[int, str] = field(default_factory=dict)
    files: dict[int, str] = field(default_factory=dict)

    def add(self, time: int, color: Tensor | None, file: str | None) -> None:
        if color is not None:
            self.colors[time] = _row(color.tolist())
        if file is not None:
            self.files[time] = f"@{file}@"

    def text(self, path: str) -> str:
        color, texture = _time_samples("color3f inputs:diffuseColor", self.colors), ""
        if self.files:
            color = f"color3f inputs:diffuseColor.connect = <{path}/texture.outputs:rgb>"
            files = _time_samples("asset inputs:file", self.files)
            texture = _TEXTURE.format(path=path, files=textwrap.indent(files, "    "))
        surface = _SURFACE.format(path=path, color=textwrap.indent(color, "    "))
        return _block(f'def Material "{path.rpartition("/")[2]}"', surface + texture)


@dataclass
class MeshHistory:
    """A mesh's attributes at each time, and its materials, of which a viewer shows one."""

    name: str
    samples: dict[str, dict[int, str]] = field(default_factory=dict)
    materials: dict[str, MaterialHistory] = field(default_factory=dict)
    times: set[int] = field(default_factory=set)
    has_uv_per_vertex: bool = False
    vertex_count: int | None = None

    def add(
        self,
        time: int,
        vertices: Tensor | None,
        faces: Tensor | None,
        uvs: Tensor | None,
        uv_faces: Tensor | None,
        normals: Tensor | None,
    ) -> None:
        self.times.add(time)
        if vertices is not None:
            self.vertex_count = len(vertices)
        if uvs is not None:  # Undoes the flip that `import_mesh` made.
            self.has_uv_per_vertex = uv_faces is None and uvs.shape == (self.vertex_count, 2)
            uvs = torch.stack([uvs[..., 0], 1 - uvs[..., 1]], -1)
        counts = None if faces is None else torch.full((len(faces),), faces.shape[1])
        for attribute, tensor in {
            "point3f[] points": vertices,
            "int[] faceVertexCounts": counts,
            "int[] faceVertexIndices": faces,
            "texCoord2f[] primvars:st": uvs,
            "int[] primvars:st:indices": uv_faces,
            "normal3f[] normals": normals,
        }.items():
            if tensor is not None:
                self.samples.setdefault(attribute, {})[time] = _array(tensor)

    def text(self, up_axis: str) -> str:
        head, body = f'def Mesh "{self.name}"', 'uniform token subdivisionScheme = "none"\n'
        for attribute, samples in self.samples.items():
            if attribute in _PER_CORNER:
                is_per_vertex = self.has_uv_per_vertex and attribute.endswith(":st")
                layout = "vertex" if is_per_vertex else "faceVarying"
                body += f'{attribute} (interpolation = "{layout}")\n'
            body += _time_samples(attribute, samples)
        if self.materials:
            variants = ""
            for number, (name, material) in enumerate(self.materials.items()):
                path = f"/{self.name}/material_{number}"
                body += material.text(path)
                variants += _block(json.dumps(name), f"rel material:binding = <{path}>\n")
            body += _block('variantSet "shadingVariant" =', variants)
            shown = json.dumps([*self.materials][-1])
            head += (
                ' (\n    prepend apiSchemas = ["MaterialBindingAPI"]\n'
                '    prepend variantSets = "shadingVariant"\n'
                f"    variants = {{ string shadingVariant = {shown} }}\n)"
            )
        return (
            f'#usda 1.0\n(\n    defaultPrim = "{self.name}"\n    upAxis = "{up_axis}"\n'
            f"    startTimeCode = {min(self.times)}\n    endTimeCode = {max(self.times)}\n)\n\n"
            + _block(head, body)
        )
