"""The engine in this process. embedded/module.cc defines it.

Tensors pass as addresses, and arrays through DLPack. Errors are raised as those of
`bitraster.errors`.
"""

import enum
from collections.abc import Sequence
from typing import Any, TypeAlias, final

from torch import Tensor

_Count: TypeAlias = tuple[int, str, list[int]]

@final
class Engine:
    """The server's handlers on one device, without gRPC."""

    @staticmethod
    def open(device: str, threads: int, memory_limit: int, /) -> Engine: ...

@final
class Ranks:
    """This process's place in a distributed fit, and the tensors that it loads on demand."""

    def __init__(self, index: int, count: int, lazy_tensors: Sequence[str], /) -> None: ...

@final
class RankRequest:
    """To fill `elements` with `rows` of `tensor`, or without one to reduce them with the ranks."""

    tensor: str
    rows: list[int]
    is_max: bool

    def elements(self) -> Any:
        """The engine's memory, for DLPack."""

    def answer(self, error: str, /) -> None:
        """Lets the engine go on, or with an error's text stop the step."""

@final
class Pipe:
    """One call to a method of the service, with its messages as bytes."""

    def __init__(self, engine: Engine, method: str, ranks: Ranks | None, /) -> None: ...
    def send(self, message: bytes, /) -> None: ...
    def end_sending(self) -> None: ...
    def cancel(self) -> None: ...
    def receive(self) -> bytes | RankRequest | None:
        """Waits for the next message. None once the call has ended without an error."""

@final
class Request:
    """A serialized RenderRequest without its tensors, parsed once for many calls."""

    @staticmethod
    def parse(request: bytes, inputs: Sequence[str], is_stage: bool, /) -> Request: ...

@final
class CheckedTensor:
    """A tensor that the engine owns and has checked, so that a pass need not check it again."""

class Checks(enum.Enum):
    """What a call does about NaN, Inf and bad indices. embedded/direct.h describes each."""

    IMMEDIATE = 0
    DEFERRED = 1
    INDICES_ONLY = 2

@final
class Layout:
    """The types of a request's tensors, for inputs of certain shapes."""

    def outputs(self) -> list[tuple[tuple[int, ...], bool]]:
        """Each output's shape, and whether it holds indices."""

class Pass:
    """A forward pass, and what its backward pass needs."""

    def counts(self) -> list[_Count]:
        """Empty unless the pass waited for them."""
    def summarize(self) -> bytes:
        """A serialized RenderResponse, with the report and the outputs' fingerprints."""

@final
class TensorPass(Pass):
    """A pass on PyTorch's tensors. embedded/tensor_pass.h describes it."""

    def forward(
        self, tensors: tuple[Tensor, ...], wants_gradient: tuple[bool, ...], /
    ) -> tuple[Tensor, ...]: ...
    def backward(
        self, saved: tuple[Tensor, ...], upstream: tuple[Tensor | None, ...], /
    ) -> list[Tensor | None]: ...

@final
class TensorProgram:
    """A request on one device, for inputs that are all PyTorch's tensors."""

    def __init__(
        self, engine: Device, request: Request, hold_indices: Sequence[bool], device: object, /
    ) -> None: ...
    def prepare(self, leaves: list[Any], checks: Checks, /) -> tuple[Any, ...] | None:
        """A TensorPass and then its tensors, or None if the engine cannot read them in place."""

@final
class Device:
    """The CPU, or one CUDA stream of a GPU, on which passes use the caller's own memory.

    An argument is the address of a contiguous tensor on this device, a CheckedTensor, or an array
    on the host, which is copied.
    """

    @staticmethod
    def open(
        ordinal: int | None,
        stream: int,
        sibling: Device | None,
        allocator: tuple[int, int, int, int, int] | None,
    ) -> Device:
        """`allocator` has the fields of TorchFunctions, in embedded/torch_allocator.h."""
    def keep(self, name: str, array: Any, /) -> CheckedTensor:
        """Checks and uploads an array from the host once, for any number of passes."""
    def lay_out(
        self, request: Request, shapes: Sequence[Sequence[int]], hold_indices: Sequence[bool], /
    ) -> Layout: ...
    def forward(
        self,
        layout: Layout,
        arguments: list[Any],
        wants_gradient: Sequence[bool],
        outputs: list[int],
        checks: Checks,
        /,
    ) -> Pass:
        """Writes each output to its address."""
    def backward(
        self,
        layout: Layout,
        recording: Pass | None,
        arguments: list[Any],
        upstream: list[int],
        gradients: list[int | None],
        checks: Checks,
        /,
    ) -> list[bool]:
        """Writes the gradients that have an address, and returns whether each exists.

        Without a recording, it runs the forward pass again. An upstream address of 0 is none.
        """
    def raise_deferred_error(self) -> None:
        """Raises the first error that a deferred check has found by now, and forgets it."""
