"""The engine's devices, one for each CUDA stream that PyTorch uses, and the arrays kept on them."""

from __future__ import annotations

import atexit
import ctypes
import functools
import warnings
import weakref
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from bitraster._graph.values import Data
from bitraster._transport import forking
from bitraster._transport.embedding import load_engine
from bitraster.errors import BitrasterError
from bitraster.tensors import Resident, convert, to_numpy

if TYPE_CHECKING:
    from bitraster import _engine


class Stream:
    """The CPU, or one CUDA stream of one GPU.

    Attributes:
        engine: The engine's device for it.
        device: PyTorch's device.
        ordinal: The GPU's number, or -1 for the CPU, as `Tensor.get_device` gives it.
        has_peers: Whether it is one of several GPUs.
    """

    def __init__(self, ordinal: int, handle: int) -> None:
        is_gpu = ordinal >= 0
        # All streams of a GPU share the start-up self-check of its default stream.
        sibling = _stream(ordinal, 0).engine if handle else None
        self.engine: _engine.Device = load_engine().Device.open(
            ordinal if is_gpu else None, handle, sibling, allocator_of("cuda") if is_gpu else None
        )
        self.device = torch.device("cuda", ordinal) if is_gpu else torch.device("cpu")
        self.ordinal = ordinal
        self.has_peers = is_gpu and torch.cuda.device_count() > 1
        self._kept: weakref.WeakKeyDictionary[Resident, dict[bool, _engine.CheckedTensor]]
        self._kept = weakref.WeakKeyDictionary()
        _streams.append(self)

    def argument_for(self, data: Data, name: str, indices: bool) -> Any:
        """What the engine takes for an input that is no tensor. A Resident is uploaded once."""
        if not isinstance(data, Resident):
            return np.asarray(convert(to_numpy(data, name), name, indices), order="C")
        if self.ordinal >= 0 and torch.cuda.is_current_stream_capturing():
            # An upload would not run until the graph does, so it must not be kept. A capture starts
            # with an idle GPU, so what a warm-up on any stream has uploaded is ready.
            for stream in _streams:
                if stream.ordinal == self.ordinal and indices in stream._kept.get(data, ()):
                    return stream._kept[data][indices]
            return self.argument_for(data.array, name, indices)
        kept = self._kept.setdefault(data, {})
        if indices not in kept:
            kept[indices] = self.engine.keep(name, self.argument_for(data.array, name, indices))
        return kept[indices]


_streams: list[Stream] = []
_stream = functools.cache(Stream)
forking.never_destroy_in_a_child(_stream)


def allocator_of(device_type: str) -> tuple[int, int, int, int, int]:
    """PyTorch's allocator for "cuda" or "cpu", from its stable C interface."""
    library = ctypes.CDLL(torch._C.__file__)
    empty, get_data, delete = (
        ctypes.cast(library[f"aoti_torch_{name}"], ctypes.c_void_p).value or 0
        for name in ("empty_strided", "get_data_ptr", "delete_tensor_object")
    )
    kind = library[f"aoti_torch_device_type_{device_type}"]()
    return empty, get_data, delete, library["aoti_torch_dtype_uint8"](), kind


def _public_handle(ordinal: int) -> int:
    return int(torch.cuda.current_stream(ordinal).cuda_stream)


# The public way builds a Stream, which takes as long as launching two kernels.
_current_handle = getattr(torch._C, "_cuda_getCurrentRawStream", _public_handle)


def current_stream(ordinal: int) -> Stream:
    """PyTorch's current stream on that GPU, or the CPU for -1."""
    return _stream(ordinal, 0 if ordinal < 0 else _current_handle(ordinal))


def raise_deferred_errors() -> None:
    """Waits for each GPU that has been used, and raises the first error of a deferred check."""
    if forking.is_inherited(forking.Library.ENGINE):
        return
    for ordinal in {stream.ordinal for stream in _streams} - {-1}:
        torch.cuda.synchronize(ordinal)
    for stream in _streams:
        stream.engine.raise_deferred_error()


@atexit.register
def _warn_of_unraised_errors() -> None:
    """It does not wait for the GPU, which may be stuck or busy with work that nobody wants."""
    for stream in () if forking.is_inherited(forking.Library.ENGINE) else _streams:
        try:
            stream.engine.raise_deferred_error()
        except BitrasterError as error:
            warnings.warn(f"a deferred check failed, and was never raised: {error}", stacklevel=1)
