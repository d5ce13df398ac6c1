"""The engine in this process. embedded/module.cc defines it.

Arrays pass through DLPack. Errors are raised as those of `bitraster.errors`.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias, final

_Capsule: TypeAlias = Any
_Count: TypeAlias = tuple[int, str, list[int]]

@final
class Engine:
    """The server's handlers on one device, without gRPC."""

    @staticmethod
    def open(device: str, /) -> Engine: ...

@final
class Pipe:
    """One call to a method of the service, with its messages as bytes."""

    def __init__(self, engine: Engine, method: str, /) -> None: ...
    def send(self, message: bytes, /) -> None: ...
    def end_sending(self) -> None: ...
    def cancel(self) -> None: ...
    def receive(self) -> bytes | None:
        """Waits for the next message. None once the call has ended without an error."""

@final
class Request:
    """A serialized RenderRequest without its tensors, parsed once for many calls."""

    @staticmethod
    def parse(request: bytes, inputs: Sequence[str], is_stage: bool, /) -> Request: ...

@final
class CheckedTensor:
    """A tensor that the engine owns and has checked, so that a pass need not check it again."""

@final
class Pass:
    """A forward pass, and what its backward pass needs."""

    def backward(self, upstream: list[_Capsule | None], /) -> list[_Capsule | None]:
        """Takes a gradient for each output, and returns one for each input."""
    def take_indices(self, output: int, /) -> CheckedTensor:
        """A stage's output of indices, for a caller who will never change it."""
    def summarize(self) -> bytes:
        """A serialized RenderResponse, with the report and the outputs' fingerprints."""

@final
class Device:
    """The CPU, or one CUDA stream of a GPU, on which passes use the caller's own memory."""

    @staticmethod
    def open(ordinal: int | None, stream: int, sibling: Device | None) -> Device: ...
    def keep(self, name: str, array: Any, /) -> CheckedTensor:
        """Checks and uploads an array from the host once, for any number of passes."""
    def forward(
        self, request: Request, arrays: list[Any], wants_gradient: Sequence[bool], /
    ) -> tuple[list[_Capsule], list[_Count], Pass]:
        """Returns the outputs, the counts, and the pass.

        A DLPack capsule lends its memory until the backward pass. Any other array is copied.
        """
