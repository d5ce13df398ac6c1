"""The JSON and the buffer of a glTF file that is being built."""

from __future__ import annotations

import json
from typing import Any

from bitraster._io.writers.colors import encode_png
from bitraster.tensors import Array

_FLOAT, _UNSIGNED_INT = 5126, 5125
_ARRAY_BUFFER, _ELEMENT_ARRAY_BUFFER = 34962, 34963


class Document:
    """A glTF file's JSON and its one buffer."""

    def __init__(self) -> None:
        self.json: dict[str, Any] = {"asset": {"version": "2.0", "generator": "Bitraster"}}
        self.buffer = bytearray()
        self._images: dict[tuple[tuple[int, ...], bytes], int] = {}
        self._numbers: dict[str, int] = {}

    def add(self, kind: str, item: object) -> int:
        items = self.json.setdefault(kind, [])
        items.append(item)
        return len(items) - 1

    def add_once(self, kind: str, item: object) -> int:
        key = kind + json.dumps(item)
        if key not in self._numbers:
            self._numbers[key] = self.add(kind, item)
        return self._numbers[key]

    def add_view(self, data: bytes, **more: int) -> int:
        view = {"buffer": 0, "byteOffset": len(self.buffer), "byteLength": len(data), **more}
        self.buffer += data + bytes(-len(data) % 4)
        return self.add("bufferViews", view)

    def add_vectors(self, values: Array, with_bounds: bool = False) -> int:
        values = values.astype("<f4")
        accessor = {
            "bufferView": self.add_view(values.tobytes(), target=_ARRAY_BUFFER),
            "componentType": _FLOAT,
            "count": len(values),
            "type": f"VEC{values.shape[1]}",
        }
        if with_bounds:
            accessor |= {"min": values.min(0).tolist(), "max": values.max(0).tolist()}
        return self.add("accessors", accessor)

    def add_indices(self, faces: Array) -> int:
        view = self.add_view(faces.astype("<u4").tobytes(), target=_ELEMENT_ARRAY_BUFFER)
        accessor = {"componentType": _UNSIGNED_INT, "count": faces.size, "type": "SCALAR"}
        return self.add("accessors", {"bufferView": view, **accessor})

    def add_image(self, pixels: Array) -> int:
        key = pixels.shape, pixels.tobytes()
        if key not in self._images:
            view = self.add_view(encode_png(pixels))
            self._images[key] = self.add("images", {"bufferView": view, "mimeType": "image/png"})
        return self._images[key]
