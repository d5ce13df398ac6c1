"""From the arrays that users have to packed tensors, and back."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from bitraster._transport.forking import cached_property
from bitraster.errors import InvalidArgumentError
from bitraster.v1 import tensor_pb2

Array = NDArray[Any]

_DATA_TYPES = {
    "float32": tensor_pb2.DATA_TYPE_FLOAT32,
    "int32": tensor_pb2.DATA_TYPE_INT32,
    "float16": tensor_pb2.DATA_TYPE_FLOAT16,
    "uint8": tensor_pb2.DATA_TYPE_UINT8,
}
_NUMPY_TYPES: dict[int, np.dtype[Any]] = {
    value: np.dtype(name) for name, value in _DATA_TYPES.items()
}


def to_data_type(dtype: DTypeLike) -> tensor_pb2.DataType:
    name = np.dtype(dtype).name
    if name not in _DATA_TYPES:
        raise InvalidArgumentError(f"dtype {name} is none of {', '.join(_DATA_TYPES)}")
    return _DATA_TYPES[name]


def from_data_type(data_type: int) -> np.dtype[Any]:
    return _NUMPY_TYPES[data_type]


def to_numpy(data: object, name: str = "array") -> Array:
    """A NumPy array, from one, a list, a number, a Resident or a PyTorch tensor."""
    if isinstance(data, Resident):
        return data.array
    if hasattr(data, "detach"):
        tensor = data.detach().cpu()
        data = (tensor.float() if "bfloat" in str(tensor.dtype) else tensor).numpy()
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise InvalidArgumentError(f"{name} is not a rectangular array: {error}") from None
    if array.dtype.kind not in "biuf":
        raise InvalidArgumentError(
            f"{name} must hold real numbers, not {type(data).__name__} of {array.dtype}"
        )
    return array


def convert(array: Array, name: str, indices: bool) -> Array:
    if not indices and array.dtype in (np.float16, np.uint8):
        return array
    with np.errstate(all="ignore"):  # The server names an element that became infinite.
        converted = array.astype(np.int32 if indices else np.float32, copy=False)
    if indices and converted is not array and (changed := converted != array).any():
        where = np.argwhere(changed)[0].tolist()
        raise InvalidArgumentError(
            f"{name}: element {where} is {array[tuple(where)]}, which is not an int32 index"
        )
    return converted


@dataclass(frozen=True)
class Packed:
    """A snapshot of an array, as the server takes it."""

    dtype: str
    shape: tuple[int, ...]
    data: bytes
    cached: bool

    @staticmethod
    def of(data: object, name: str, indices: bool) -> Packed:
        """Indices stay on the server: they seldom change, and much is derived from them."""
        if isinstance(data, Resident):
            return data.packed(name, indices)
        array = convert(to_numpy(data, name), name, indices)
        return Packed(array.dtype.name, array.shape, array.tobytes(), cached=indices)

    @cached_property
    def digest(self) -> str:
        """Empty unless the tensor is cached."""
        if not self.cached:
            return ""
        digest = hashlib.sha256(f"{self.dtype}[{','.join(map(str, self.shape))}]".encode())
        digest.update(self.data)
        return f"sha256:{digest.hexdigest()}"

    def describe(self, name: str, with_data: bool) -> tensor_pb2.Tensor:
        message = tensor_pb2.Tensor()
        message.CopyFrom(self._header)
        message.name = name
        if with_data:
            message.data = self.data
        return message

    @cached_property
    def _header(self) -> tensor_pb2.Tensor:
        return tensor_pb2.Tensor(
            dtype=_DATA_TYPES[self.dtype], shape=self.shape, digest=self.digest
        )


class Resident:
    """A copy of an array that does not change, so that it is sent once and stays on the device.

    Use it wherever an array goes. If a server has dropped it, it is sent again.
    """

    def __init__(self, data: ArrayLike) -> None:
        self.array: Array = to_numpy(data).copy()
        self.array.flags.writeable = False
        self._packed: dict[bool, Packed] = {}

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    def packed(self, name: str, indices: bool) -> Packed:
        if indices not in self._packed:
            plain = Packed.of(self.array, name, indices)
            self._packed[indices] = Packed(plain.dtype, plain.shape, plain.data, cached=True)
        return self._packed[indices]
