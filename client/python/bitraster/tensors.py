"""Conversions between users' arrays and the tensors that requests carry."""

from __future__ import annotations

import hashlib
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from bitraster._transport.forking import cached_property
from bitraster.errors import InvalidArgumentError
from bitraster.v1 import tensor_pb2

Array = NDArray[Any]
"""A NumPy array of any type."""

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
    """Finds the API's name for a NumPy type.

    Args:
        dtype: float32, int32, float16 or uint8.

    Returns:
        Its `DataType`.

    Raises:
        InvalidArgumentError: The API has no such type.
    """
    name = np.dtype(dtype).name
    if name not in _DATA_TYPES:
        raise InvalidArgumentError(f"dtype {name} is none of {', '.join(_DATA_TYPES)}")
    return _DATA_TYPES[name]


def from_data_type(data_type: int) -> np.dtype[Any]:
    """Finds the NumPy type for one of the API's.

    Args:
        data_type: A `DataType` other than the unspecified one.

    Returns:
        The NumPy type.
    """
    return _NUMPY_TYPES[data_type]


def to_numpy(data: object, name: str = "array") -> Array:
    """Converts data to a NumPy array on the host, without a copy where it can.

    Args:
        data: An array, a list, a number, a `Resident` or a PyTorch tensor. A lazy `Value` has no
            elements, so evaluate it first.
        name: What errors call it.

    Returns:
        An array of the same shape and type, except that bfloat16 becomes float32.

    Raises:
        InvalidArgumentError: The data is ragged, or does not hold real numbers.
    """
    if isinstance(data, Resident):
        return data.array
    # Under `torch.compile`, an array claims to have a tensor's methods.
    if not isinstance(data, np.ndarray) and hasattr(data, "detach"):
        tensor = data.detach().cpu()
        data = (tensor.float() if "bfloat" in str(tensor.dtype) else tensor).numpy()
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise InvalidArgumentError(f"{name} is not a rectangular array: {error}") from None
    except RuntimeError as error:  # PyTorch's own advice is to detach, which loses the gradient.
        raise RuntimeError(f"{name} is a list of tensors: join them with torch.stack") from error
    if array.dtype.kind not in "biuf":
        raise InvalidArgumentError(
            f"{name} must hold real numbers, not {type(data).__name__} of {array.dtype}"
            + advise_on_fields(data)
        )
    return array


def advise_on_fields(data: object) -> str:
    """Ends an error about a result that holds lazy values, such as a loss. Otherwise empty."""
    names = getattr(data, "_fields", getattr(data, "__dataclass_fields__", ()))
    lazy = [name for name in names if hasattr(getattr(data, name, None), "node")]
    return f": pass one of its fields, such as `.{lazy[0]}`" if lazy else ""


def convert(array: Array, name: str, indices: bool) -> Array:
    """Casts an array to a type that the server reads.

    Args:
        array: Real numbers, of any shape.
        name: What errors call it.
        indices: Whether an operator reads it as indices.

    Returns:
        int32 for indices. Otherwise float32, except that float16 and uint8 stay as they are.

    Raises:
        InvalidArgumentError: An index is not a whole number that fits in int32.
    """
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
    """A snapshot of an array, in the form that a request carries.

    Attributes:
        dtype: The NumPy name of the elements' type.
        shape: The size of each axis.
        data: The elements, in row-major order.
        cached: Whether the server should keep it for later calls, under its `digest`.
    """

    dtype: str
    shape: tuple[int, ...]
    data: bytes
    cached: bool

    @staticmethod
    def of(data: object, name: str, indices: bool) -> Packed:
        """Takes a snapshot of an array.

        The server caches a `Resident`, and all indices: they seldom change, and it derives
        structures such as adjacency from them.

        Args:
            data: Anything that `to_numpy` takes.
            name: What errors call it.
            indices: Whether an operator reads it as indices.

        Returns:
            The snapshot, which later changes to `data` do not affect.

        Raises:
            InvalidArgumentError: `to_numpy` or `convert` refuses the data.
        """
        if isinstance(data, Resident):
            return data.packed(name, indices)
        if isinstance(data, OnDemand) and not indices:
            return LazyPacked(data, name)
        array = convert(to_numpy(data, name), name, indices)
        return Packed(array.dtype.name, array.shape, array.tobytes(), cached=indices)

    @cached_property
    def digest(self) -> str:
        """The tensor's key in the server's cache, or an empty string if it is not cached."""
        if not self.cached:
            return ""
        digest = hashlib.sha256(f"{self.dtype}[{','.join(map(str, self.shape))}]".encode())
        digest.update(self.data)
        return f"sha256:{digest.hexdigest()}"

    def describe(self, name: str, with_data: bool) -> tensor_pb2.Tensor:
        """Builds the tensor's message.

        Args:
            name: What the request's operators call it.
            with_data: False if the server has the elements cached, or will get them in a stream.

        Returns:
            A new `Tensor` message.
        """
        message = tensor_pb2.Tensor()
        self.describe_in(message, name, with_data)
        return message

    def describe_in(self, message: tensor_pb2.Tensor, name: str, with_data: bool) -> None:
        """Fills a message that is already part of a request, which spares a copy of the data.

        Args:
            message: An empty `Tensor` message.
            name: As in `describe`.
            with_data: As in `describe`.
        """
        message.CopyFrom(self._header)
        message.name = name
        if with_data:
            message.data = self.data

    @cached_property
    def _header(self) -> tensor_pb2.Tensor:
        return tensor_pb2.Tensor(
            dtype=_DATA_TYPES[self.dtype], shape=self.shape, digest=self.digest
        )


class OnDemand:
    """An array of targets whose rows are loaded only when they are needed.

    Use it wherever an array of floats or bytes goes, except as a parameter. In a fit of
    `bitraster.distributed`, each rank loads only the rows of its own views, and keeps none that the
    next step does not need. Anywhere else, all rows are loaded and sent.

    Args:
        load: Takes a row's index, and returns that row. It must give the same row every time, and
            on every rank.
        shape: That of the whole array, such as `[N, H, W, 3]`.
        dtype: That of the rows: float32, float16 or uint8.

    Attributes:
        shape: The size of each axis.
        dtype: The NumPy type of its elements.

    Raises:
        InvalidArgumentError: The shape is empty, or the dtype is another.

    Example:
        >>> targets = br.distributed.OnDemand(lambda i: np.full(2, i, np.float32), (3, 2))
        >>> total = br.array.sum(targets)
        >>> print(renderer.evaluate(total)[total])
        6.0
    """

    def __init__(
        self, load: Callable[[int], ArrayLike], shape: Sequence[int], dtype: DTypeLike = "float32"
    ) -> None:
        self._load = load
        self.shape: tuple[int, ...] = tuple(map(int, shape))
        self.dtype: np.dtype[Any] = np.dtype(dtype)
        if min(self.shape, default=0) < 1 or self.dtype.name not in _DATA_TYPES.keys() - {"int32"}:
            raise InvalidArgumentError(
                f"OnDemand needs a shape with elements, and float32, float16 or uint8, not "
                f"{list(self.shape)} and {self.dtype}"
            )

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.stack([self._row(i, "OnDemand") for i in range(self.shape[0])], dtype=dtype)

    def _row(self, index: int, name: str) -> Array:
        name = f"row {index} of {name}"
        row = convert(to_numpy(self._load(index), name), name, indices=False)
        if (row.shape, row.dtype) != (self.shape[1:], self.dtype):
            raise InvalidArgumentError(
                f"{name} is {row.dtype} {list(row.shape)}; expected {self.dtype} "
                f"{list(self.shape[1:])}"
            )
        if row.dtype != np.uint8 and not np.isfinite(row).all():
            raise InvalidArgumentError(f"{name} holds a NaN or an infinity")
        return row


class LazyPacked(Packed):
    """An `OnDemand` in a request. Its rows are loaded if `data` is read.

    Args:
        source: The array.
        name: What errors call it.
    """

    def __init__(self, source: OnDemand, name: str) -> None:
        vars(self).update(dtype=source.dtype.name, shape=source.shape, cached=False)
        self._source, self._name = source, f'tensor "{name}"'

    @property
    def data(self) -> bytes:
        """All the elements."""
        return b"".join(self._source._row(i, self._name).tobytes() for i in range(self.shape[0]))

    def load_into(self, rows: Sequence[int], memory: Array) -> None:
        """Loads some rows.

        Args:
            rows: Their indices.
            memory: The bytes to fill with them.
        """
        for index, place in zip(rows, memory.view(self.dtype).reshape(len(rows), -1), strict=True):
            place[:] = self._source._row(index, self._name).ravel()


class Resident:
    """A constant array that is sent to the server once, and then stays on its device.

    Use it wherever an array goes, for large inputs that many calls share, such as textures or
    target images. If a server has dropped it, it is sent again. It is a copy, so later changes to
    the original have no effect and PyTorch's autograd does not reach through it. Make it once,
    outside your loop, since each new one is copied and hashed.

    Args:
        data: An array, a list, a number or a PyTorch tensor, of any shape.

    Attributes:
        array: The read-only copy.

    Raises:
        InvalidArgumentError: The data is ragged, or does not hold real numbers.

    Example:
        >>> cube = br.shapes.cube()
        >>> mesh = cube.replace(vertices=br.Resident(cube.vertices))
        >>> for azimuth in (0, 90):
        ...     camera = br.Camera.orbit(mesh, azimuth=azimuth, height=16, width=16)
        ...     frame = renderer.render(mesh, camera)
    """

    def __init__(self, data: ArrayLike) -> None:
        # `torch.compile` reads this one, since it makes each array that it reads writable.
        self._elements: Array = to_numpy(data).copy()
        self.array: Array = self._elements.view()
        self.array.flags.writeable = False
        self._packed: dict[bool, Packed] = {}
        _residents[self._elements.ctypes.data] = self

    def __getstate__(self) -> dict[str, Any]:
        return {"array": self.array}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Resident.__init__(self, state["array"])

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each axis."""
        return self._elements.shape

    def packed(self, name: str, indices: bool) -> Packed:
        """Gives the snapshot that requests carry. It is made once for each value of `indices`.

        Args:
            name: What errors call the array.
            indices: Whether an operator reads it as indices.

        Returns:
            A snapshot that the server caches.
        """
        if indices not in self._packed:
            plain = Packed.of(self.array, name, indices)
            self._packed[indices] = Packed(plain.dtype, plain.shape, plain.data, cached=True)
        return self._packed[indices]


_residents: weakref.WeakValueDictionary[int, Resident] = weakref.WeakValueDictionary()
"""Each Resident by the address of its elements, which is all that a compiled graph passes on."""
