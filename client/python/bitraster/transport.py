"""Calls to a server. Small ones are unary; the rest go through a stream, in chunks."""

from __future__ import annotations

import abc
import contextlib
import functools
import math
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar, cast

import grpc
import numpy as np
from google.protobuf.message_factory import GetMessageClass

from bitraster import errors
from bitraster.graph import Graph
from bitraster.tensors import Array, Packed, from_data_type
from bitraster.v1 import service_pb2

CHUNK_SIZE = 1 << 20
_MAX_UNARY_SIZE = 2 << 20
_MAX_KNOWN_DIGESTS = 4096
Result = TypeVar("Result")
SERVICE = service_pb2.DESCRIPTOR.services_by_name["RendererService"]


def chunks_of(data: bytes) -> Iterator[bytes]:
    return (data[first : first + CHUNK_SIZE] for first in range(0, len(data), CHUNK_SIZE))


@functools.cache
def message_types(method: str) -> tuple[Any, Any]:
    """Of its request, and of its response."""
    descriptor = SERVICE.methods_by_name[method]
    return GetMessageClass(descriptor.input_type), GetMessageClass(descriptor.output_type)


class Chunk(NamedTuple):
    """A reply that holds only that field."""

    chunk: memoryview


@functools.cache
def reply_parser(method: str) -> Callable[[bytes], Any]:
    """Protobuf would copy a chunk twice, so a reply that has one is read in place."""
    response = message_types(method)[1]
    field = response.DESCRIPTOR.fields_by_name.get("chunk")
    if field is None:
        return cast(Callable[[bytes], Any], response.FromString)
    tag = response(chunk=b"").SerializeToString()[:1]

    def parse(data: bytes) -> Any:
        if not data.startswith(tag):
            return response.FromString(data)
        # The length follows, seven bits to a byte, and the chunk is all the rest.
        last = next(i for i in range(1, len(data)) if data[i] < 0x80)
        return Chunk(memoryview(data)[last + 1 :])

    return parse


class Stream(abc.ABC):
    """Both directions of one streaming call."""

    @abc.abstractmethod
    def send(self, **fields: object) -> None: ...

    @abc.abstractmethod
    def send_chunks(self, data: bytes) -> None: ...

    @abc.abstractmethod
    def next_reply(self) -> Any:
        """None at the end."""

    @abc.abstractmethod
    def finish(self) -> None:
        """Waits for the server to end the call."""

    @abc.abstractmethod
    def close(self) -> None: ...

    def receive(self) -> Any:
        reply = self.next_reply()
        if reply is None:
            raise errors.UnavailableError("the server ended the stream early")
        return reply

    def send_needed(self, tensors: Mapping[str, Packed]) -> None:
        for name in self.receive().needed.names:
            self.send_chunks(tensors[name].data)

    def receive_into(self, buffer: memoryview) -> None:
        while buffer:
            chunk = self.receive().chunk
            buffer[: len(chunk)] = chunk
            buffer = buffer[len(chunk) :]

    def receive_array(self, result: Any) -> Array:
        array = np.empty(math.prod(result.shape), from_data_type(result.dtype))
        self.receive_into(array.view(np.uint8).data)
        return array.reshape(result.shape)


def _results_with_data(request: Any, response: Any) -> Iterator[tuple[tuple[str, str], Any]]:
    for group in ("outputs", "gradients"):
        withheld = {r.name for r in getattr(request, group, ()) if r.fingerprint_only}
        for result in getattr(response, group, ()):
            if result.name not in withheld:
                yield (group, result.name), result


class Transport(abc.ABC):
    """Thread-safe."""

    retry_pauses: tuple[float, ...] = (0, 0.05, 0.1, 0.2, 0.4, 0.8, 1.6)  # In seconds.

    def __init__(self, address: str) -> None:
        self.address = address
        self._known_digests: set[str] = set()  # A guess at what the server holds.

    @abc.abstractmethod
    def close(self) -> None: ...

    @abc.abstractmethod
    def open_stream(self, method: str, *, timed: bool = False) -> Stream:
        """Any timeout applies only if it is `timed`."""

    @abc.abstractmethod
    def unary(self, method: str, request: Any) -> Any: ...

    @contextlib.contextmanager
    def translating_errors(self) -> Iterator[None]:
        try:
            yield
        except grpc.RpcError as error:
            raise errors.from_rpc_error(error, self.address) from None

    def server_info(self) -> service_pb2.GetServerInfoResponse:
        with self.translating_errors():
            info: service_pb2.GetServerInfoResponse = self.unary(
                "GetServerInfo", service_pb2.GetServerInfoRequest()
            )
        return info

    def call(
        self, method: str, request: Any, graph: Graph
    ) -> tuple[Any, dict[tuple[str, str], Array]]:
        """Adds `graph` to `request`. Returns the response, and its arrays by group and name."""
        request.graph.operators.extend(graph.operators.values())
        unsent = {name for name, t in graph.tensors.items() if t.digest not in self._known_digests}
        size = sum(len(graph.tensors[name].data) for name in unsent)
        if not all(output.fingerprint_only for output in request.outputs):
            size += 64 * graph.largest_image()  # Only the server knows the results' shapes.

        def attempt() -> tuple[Any, dict[tuple[str, str], Array]]:
            request.graph.ClearField("tensors")
            reply = (
                self._try_unary(method, request, graph, unsent) if size <= _MAX_UNARY_SIZE else None
            )
            return reply or self._stream(method, request, graph)

        reply = self._retrying(attempt)
        if len(self._known_digests) > _MAX_KNOWN_DIGESTS:
            self._known_digests.clear()
        self._known_digests.update(t.digest for t in graph.tensors.values() if t.cached)
        return reply

    def check(
        self, request: service_pb2.CheckDeterminismRequest, graph: Graph
    ) -> service_pb2.CheckDeterminismResponse:
        inner = request.backward if request.HasField("backward") else request.render
        inner.graph.operators.extend(graph.operators.values())
        inner.graph.tensors.extend(t.describe(name, True) for name, t in graph.tensors.items())
        response: service_pb2.CheckDeterminismResponse = self._retrying(
            lambda: self.unary("CheckDeterminism", request)
        )
        return response

    def _retrying(self, attempt: Callable[[], Result]) -> Result:
        """Calls are pure, so one that broke off can simply be made again."""
        with self.translating_errors():
            for pause in self.retry_pauses:
                try:
                    return attempt()
                except (grpc.RpcError, errors.UnavailableError) as error:
                    if not errors.is_broken_connection(error):
                        raise
                time.sleep(pause)
            return attempt()

    def _try_unary(
        self, method: str, request: Any, graph: Graph, unsent: set[str]
    ) -> tuple[Any, dict[tuple[str, str], Array]] | None:
        request.graph.tensors.extend(
            t.describe(name, name in unsent) for name, t in graph.tensors.items()
        )
        try:
            response = self.unary(method, request)
        except (grpc.RpcError, errors.BitrasterError) as error:
            if "use the streaming call" not in str(error):
                raise
            request.graph.ClearField("tensors")
            return None
        return response, {
            key: np.frombuffer(bytearray(result.data), from_data_type(result.dtype)).reshape(
                result.shape
            )
            for key, result in _results_with_data(request, response)
        }

    def _stream(
        self, method: str, request: Any, graph: Graph
    ) -> tuple[Any, dict[tuple[str, str], Array]]:
        request.graph.tensors.extend(t.describe(name, False) for name, t in graph.tensors.items())
        with contextlib.closing(self.open_stream(f"{method}Stream", timed=True)) as stream:
            stream.send(request=request)
            stream.send_needed(graph.tensors)
            response = stream.receive().response
            arrays = {
                key: stream.receive_array(result)
                for key, result in _results_with_data(request, response)
            }
            stream.finish()
        return response, arrays
