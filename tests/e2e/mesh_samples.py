"""Writes small mesh files for tests, and measures what is loaded from them."""

import base64
import io
import json
import struct

import numpy as np
import pytest
from PIL import Image

import bitraster as br

RED, GREEN, BLUE, WHITE = [1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 1]
SQUARE = np.float32([[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0]])
strict = pytest.mark.filterwarnings("error")


def write(path, contents):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
    return path


def picture(rows, kind="PNG"):
    """An image file with a block of 8 by 8 pixels for each colour."""
    pixels = np.rint(255 * np.array(rows)).astype(np.uint8).repeat(8, 0).repeat(8, 1)
    stream = io.BytesIO()
    Image.fromarray(pixels).save(stream, kind, lossless=True)
    return stream.getvalue()


def warned(pattern, path, load=br.load_mesh):
    """Loads a file that must give exactly one warning, which is attributed to the caller."""
    with pytest.warns(br.FileWarning, match=pattern) as caught:
        loaded = load(path)
    assert [warning.filename for warning in caught] == [__file__]
    return loaded


def crosses(mesh):
    a, b, c = mesh.vertices.astype(float)[mesh.faces].swapaxes(0, 1)
    return np.cross(b - a, c - a) / 2


def area(mesh):
    return np.linalg.norm(crosses(mesh), axis=1).sum()


def assert_shows(renderer, mesh, expected):
    """Checks the unlit colour at each (x, y), looking down the z axis."""
    poses = [[[1, 0, 0, -x], [0, -1, 0, y], [0, 0, -1, 5]] for x, y in expected]
    camera = br.Camera(
        height=1, width=1, intrinsics=[1e3, 1e3, 0.5, 0.5], pose=poses, projection="orthographic"
    )
    colors = renderer.render(mesh, camera, silhouette="none").color[:, 0, 0]
    np.testing.assert_allclose(colors, list(expected.values()), atol=2e-3)


class Gltf:
    """A glTF file under construction. Nodes without a parent make up its scene."""

    TYPES = ("i1", "u1", "i2", "u2", None, "u4", "f4")

    def __init__(self, folder):
        self.folder, self.json, self.binary = folder, {"asset": {"version": "2.0"}}, bytearray()

    def add(self, kind, **item):
        items = self.json.setdefault(kind, [])
        items.append(item)
        return len(items) - 1

    def view(self, data, **more):
        start = len(self.binary)
        self.binary += data + bytes(-len(data) % 4)
        return self.add("bufferViews", buffer=0, byteOffset=start, byteLength=len(data), **more)

    def accessor(self, rows, dtype="f4", **more):
        rows = np.array(rows, dtype).reshape(len(rows), -1)
        width = rows.shape[1]
        return self.add(
            "accessors",
            bufferView=self.view(rows.tobytes()),
            componentType=5120 + self.TYPES.index(dtype),
            count=len(rows),
            type={1: "SCALAR", 16: "MAT4"}.get(width, f"VEC{width}"),
            **more,
        )

    def texture(self, image, **sampler):
        source = {"uri": image} if isinstance(image, str) else {"bufferView": self.view(image)}
        image, sampler = self.add("images", **source), self.add("samplers", **sampler)
        return {"index": self.add("textures", source=image, sampler=sampler)}

    def material(self, texture=None, factor=(1, 1, 1, 1), **more):
        core = {"baseColorFactor": factor} | ({"baseColorTexture": texture} if texture else {})
        return self.add("materials", pbrMetallicRoughness=core, **more)

    def square(self, x=0, material=None, uv_scale=1, **attributes):
        """A primitive of the unit square at `x`. Attributes are rows, or accessors' indices."""
        uv = (SQUARE[:, :2] * [1, -1] + [0, 1]) * uv_scale
        attributes = {"POSITION": np.add(SQUARE, [x, 0, 0]), "TEXCOORD_0": uv} | attributes
        return {
            "attributes": {
                name: rows if isinstance(rows, int) else self.accessor(rows)
                for name, rows in attributes.items()
            },
            "indices": self.accessor([0, 1, 2, 0, 2, 3], "u1"),
        } | ({} if material is None else {"material": material})

    def node(self, *primitives, **more):
        return self.add("nodes", mesh=self.add("meshes", primitives=primitives), **more)

    def save(self, name="a.glb", uri=None):
        nodes = self.json["nodes"]
        children = [child for node in nodes for child in node.get("children", [])]
        scenes = [{"nodes": [k for k in range(len(nodes)) if k not in children]}]
        buffer = {"byteLength": len(self.binary)}
        if name.endswith(".gltf"):
            buffer["uri"] = uri or "data:;base64," + base64.b64encode(self.binary).decode()
        data = json.dumps({"scenes": scenes, "buffers": [buffer]} | self.json).encode()
        if name.endswith(".glb"):
            chunks = {b"JSON": data + b" " * (-len(data) % 4), b"BIN\0": self.binary}
            data = b"".join(struct.pack("<I", len(c)) + kind + c for kind, c in chunks.items())
            data = b"glTF" + struct.pack("<II", 2, 12 + len(data)) + data
        return write(self.folder / name, data)
