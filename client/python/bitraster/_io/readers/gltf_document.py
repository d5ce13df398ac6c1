"""The JSON, buffers and accessors of a glTF or GLB file."""

from __future__ import annotations

import base64
import json
import struct
from pathlib import Path
from typing import Any, TypeAlias
from urllib.parse import unquote, unquote_to_bytes, urlsplit

import numpy as np

from bitraster._io.readers.contents import ReadError, Reading
from bitraster._io.readers.images import find_file
from bitraster.tensors import Array

Json: TypeAlias = dict[str, Any]

DRACO = "KHR_draco_mesh_compression"
_COMPONENTS = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
_WIDTHS = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4, "MAT4": 16}


def extension(item: Json, name: str) -> Json:
    """An extension's settings, which are empty if `item` lacks it."""
    settings: Json = item.get("extensions", {}).get(name, {})
    return settings


def numbers(item: Json, key: str, *default: float) -> Array:
    """A property that must be as many finite numbers as `default`."""
    values = np.array(item.get(key, default), float).ravel()
    if len(values) != len(default) or not np.isfinite(values).all():
        raise ReadError(f"a {key} must be {len(default)} finite numbers, not {item[key]!r:.80}")
    return values


def _parse_number(text: str) -> float:
    """An index may be written as 1.0."""
    value = float(text)
    return int(value) if value.is_integer() and abs(value) < 2**53 else value


def _size(item: Json, key: str, default: int | None = None) -> int:
    value = item.get(key, default)
    if not isinstance(value, int) or value < 0:
        raise ReadError(f"a {key} cannot be {value!r:.40}")
    return value


class Document:
    """A file whose buffers are read when they are first needed."""

    def __init__(self, data: bytes, reading: Reading) -> None:
        self._folder, self._file_size = reading.file.parent, len(data)
        self._buffers: dict[int, memoryview] = {}
        self._chunk: memoryview | None = None
        if data.startswith(b"glTF"):
            data, self._chunk = _split_glb(data)
        self.json: Json = json.loads(data, parse_float=_parse_number)
        version = str(self.json.get("asset", {}).get("version", "2.0"))
        if version.partition(".")[0] != "2":
            raise ReadError(f"it is glTF {version}, and only glTF 2 can be read")

    def item(self, kind: str, index: Any) -> Json:
        items = self.json.get(kind, [])
        if not isinstance(index, int) or not 0 <= index < len(items):
            raise ReadError(f"it refers to {kind}[{index!r:.40}], but has {len(items)} {kind}")
        found: Json = items[index]
        return found

    def locate(self, uri: str) -> bytes | Path | None:
        """The bytes of a `data:` URI, or the local file that a URI names. Nothing is downloaded."""
        if uri[:5].lower() == "data:":
            header, _, payload = uri.partition(",")
            data = unquote_to_bytes(payload)
            return base64.b64decode(data + b"==") if header.endswith(";base64") else data
        parts = urlsplit(uri)
        if parts.netloc or (len(parts.scheme) > 1 and parts.scheme != "file"):
            # A letter before a colon is a drive.
            raise ReadError(f"{uri:.200} is not a local file, and nothing is downloaded")
        name = parts.path if parts.scheme == "file" else uri
        return find_file(self._folder, [unquote(name), name])

    def view(self, index: int) -> memoryview:
        view = self.item("bufferViews", index)
        start, length = _size(view, "byteOffset", 0), _size(view, "byteLength")
        buffer = self._buffer(view["buffer"])
        if start + length > len(buffer):
            raise ReadError(
                f"buffer {view['buffer']} is cut short: bufferView {index} ends past it"
            )
        return buffer[start : start + length]

    def _buffer(self, index: int) -> memoryview:
        uri = self.item("buffers", index).get("uri")
        if index not in self._buffers:
            source = self._chunk if uri is None else self.locate(uri)
            if source is None:
                raise ReadError(f"{uri or f'buffer {index}'} is missing")
            data = source.read_bytes() if isinstance(source, Path) else source
            self._buffers[index] = memoryview(data)
        return self._buffers[index]

    def accessor(
        self,
        index: int,
        widths: tuple[int, ...],
        count: int | None = None,
        decoded: Array | None = None,
    ) -> Array:
        """An accessor's `[count, width]` values. Normalised integers become float32.

        Args:
            index: Which accessor.
            widths: The widths that it may have.
            count: The number of rows that it must have, if that is known.
            decoded: Its rows, if they come from a compressed block.
        """
        accessor = self.item("accessors", index)
        width, rows = _WIDTHS.get(accessor["type"], 0), _size(accessor, "count")
        if width not in widths or accessor["componentType"] not in _COMPONENTS:
            kind = f"{accessor['type']} of componentType {accessor['componentType']}"
            raise ReadError(f"accessor {index} cannot be a {kind} where it is used")
        rows = rows if decoded is None else len(decoded)
        if count is not None and rows != count:
            raise ReadError(f"accessor {index} has {rows} rows, where {count} are needed")
        dtype = np.dtype(_COMPONENTS[accessor["componentType"]])
        if decoded is not None:
            values = decoded.astype(dtype).reshape(rows, width)
        elif "bufferView" in accessor:
            values = self._rows(accessor, dtype, rows, width, index)
        elif count is None and rows > self._file_size + self._sparse_size(accessor):
            raise ReadError(f"accessor {index} promises {rows} rows, and holds no data for them")
        else:
            values = np.zeros((rows, width), dtype)

        if sparse := accessor.get("sparse"):
            changed, kind = _size(sparse, "count"), _COMPONENTS[sparse["indices"]["componentType"]]
            places = self._rows(sparse["indices"], np.dtype(kind), changed, 1, index)[:, 0]
            if ((places < 0) | (places >= rows)).any():
                raise ReadError(f"sparse accessor {index} names a row that is not among its {rows}")
            values[places] = self._rows(sparse["values"], dtype, changed, width, index)
        if accessor.get("normalized") and dtype.kind != "f":
            return np.asarray(np.maximum(values / np.iinfo(dtype).max, -1), np.float32)
        return values

    def _sparse_size(self, accessor: Json) -> int:
        sparse = accessor.get("sparse")
        return len(self.view(sparse["values"]["bufferView"])) if sparse else 0

    def _rows(self, place: Json, dtype: np.dtype[Any], count: int, width: int, index: int) -> Array:
        data, size = self.view(place["bufferView"]), width * dtype.itemsize
        stride = _size(self.item("bufferViews", place["bufferView"]), "byteStride", 0) or size
        start = _size(place, "byteOffset", 0)
        if count == 0:
            return np.zeros((0, width), dtype)
        if stride < size or start + stride * (count - 1) + size > len(data):
            raise ReadError(f"accessor {index} promises {count} rows, which its bufferView lacks")
        return np.ndarray((count, width), dtype, data, start, (stride, dtype.itemsize)).copy()

    def decompress(self, settings: Json) -> tuple[dict[str, Array], Array | None]:
        """The attributes by name, and any indices, of a primitive's Draco block."""
        try:
            import DracoPy
        except ImportError:
            raise ReadError(f'{DRACO} needs an extra: pip install "bitraster[draco]"') from None
        block = bytes(self.view(settings["bufferView"]))
        try:
            mesh = DracoPy.decode(block)
            found = {attribute["unique_id"]: attribute["data"] for attribute in mesh.attributes}
            attributes = {name: found[key] for name, key in settings["attributes"].items()}
        except Exception as error:  # DracoPy's have no common base.
            raise ReadError(f"its Draco data is damaged: {error}") from None
        return attributes, np.ravel(mesh.faces) if hasattr(mesh, "faces") else None


def _split_glb(data: bytes) -> tuple[bytes, memoryview | None]:
    """The JSON and the binary chunk."""
    if len(data) < 20:
        raise ReadError("it is cut short within its header")
    version, length = struct.unpack_from("<II", data, 4)
    if version != 2:
        raise ReadError(f"it is glTF {version}, and only glTF 2 can be read")
    chunks: dict[bytes, memoryview] = {}
    offset = 12
    while offset + 8 <= min(length, len(data)):
        size, kind = struct.unpack_from("<I4s", data, offset)
        offset += 8 + size
        chunks.setdefault(kind, memoryview(data)[offset - size : offset])
    if max(offset, length) > len(data):
        raise ReadError(f"it is cut short: it promises {max(offset, length)} bytes")
    if b"JSON" not in chunks:
        raise ReadError("it has no JSON chunk")
    return bytes(chunks[b"JSON"]).rstrip(b"\0"), chunks.get(b"BIN\0")
