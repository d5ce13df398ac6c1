"""Calls to a server. Small ones are unary; the rest go through a stream, in chunks."""

from __future__ import annotations

import contextlib
import functools
import math
import time
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, NoReturn, TypeVar, cast

import grpc
import numpy as np
from google.protobuf.message_factory import GetMessageClass

from bitraster import errors
from bitraster._graph.graph import Graph
from bitraster._transport import forking, reasons
from bitraster._transport.attempts import Attempts
from bitraster._transport.connection import Connection, Pipe
from bitraster._transport.replicas import Replica, Replicas
from bitraster._transport.targets import Targets
from bitraster.tensors import Array, Packed, from_data_type
from bitraster.v1 import error_pb2, service_pb2

CHUNK_SIZE = 1 << 20
_MAX_UNARY_SIZE = 2 << 20
Result = TypeVar("Result")
_Reply = tuple[Any, dict[tuple[str, str], Array]]
SERVICE = service_pb2.DESCRIPTOR.services_by_name["RendererService"]


def chunks_of(data: bytes) -> Iterator[bytes]:
    return (data[first : first + CHUNK_SIZE] for first in range(0, len(data), CHUNK_SIZE))


@functools.cache
def message_types(method: str) -> tuple[Any, Any]:
    """The classes of an RPC's request and response."""
    descriptor = SERVICE.methods_by_name[method]
    return GetMessageClass(descriptor.input_type), GetMessageClass(descriptor.output_type)


class Chunk(NamedTuple):
    """A reply that holds only a `chunk`, as a view of the received bytes."""

    chunk: memoryview


@functools.cache
def reply_parser(method: str) -> Callable[[bytes], Any]:
    """A parser for an RPC's replies. It reads a chunk in place, which Protobuf would copy twice."""
    response = message_types(method)[1]
    field = response.DESCRIPTOR.fields_by_name.get("chunk")
    if field is None:
        return cast(Callable[[bytes], Any], response.FromString)
    tag = response(chunk=b"").SerializeToString()[:1]

    def parse(data: bytes) -> Any:
        if not data.startswith(tag):
            return response.FromString(data)
        # The length follows as a varint, and the chunk is all the rest.
        last = next(i for i in range(1, len(data)) if data[i] < 0x80)
        return Chunk(memoryview(data)[last + 1 :])

    return parse


class Stream:
    """Both directions of one streaming call. It keeps its replica's connection open."""

    def __init__(self, replica: Replica, method: str, timeout: float | None) -> None:
        self._request_type, self._parse = message_types(method)[0], reply_parser(method)
        self._depth = forking.depth()
        self._own_pipe = replica.connection.open(method, timeout)
        self._replica, self._user = replica, object()
        replica.users.add(self._user)

    @property
    def is_inherited(self) -> bool:
        return self._depth != forking.depth()

    @property
    def _pipe(self) -> Pipe:
        if self.is_inherited:
            raise forking.inherited_error("the stream")
        return self._own_pipe

    def send(self, **fields: object) -> None:
        self._pipe.send([self._request_type(**fields).SerializeToString()])

    def send_chunks(self, data: bytes) -> None:
        request_type = self._request_type
        self._pipe.send(request_type(chunk=x).SerializeToString() for x in chunks_of(data))

    def next_reply(self) -> Any:
        """The next reply, or None if the call has ended."""
        reply = self._pipe.receive()
        return None if reply is None else self._parse(reply)

    def has_ended(self) -> bool:
        return self._pipe.has_ended()

    def finish(self) -> None:
        """Waits for the server to end the call."""
        self._pipe.end_sending()
        self.next_reply()

    def close(self) -> None:
        if not self.is_inherited:
            self._pipe.cancel()
            self._replica.users.discard(self._user)

    def receive(self) -> Any:
        """The next reply, which must exist."""
        reply = self.next_reply()
        if reply is None:
            raise errors.UnavailableError("the server ended the stream early")
        return reply

    def send_needed(self, tensors: Mapping[str, Packed]) -> None:
        """Reads which tensors the server lacks, and sends their data."""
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


def _list_tensors(request: Any, graph: Graph, with_data: Container[str]) -> None:
    """Describes the graph's tensors in `request`, in place of any from an earlier attempt."""
    request.graph.ClearField("tensors")
    add = request.graph.tensors.add
    for name, tensor in graph.tensors.items():
        tensor.describe_in(add(), name, name in with_data)


def _array_of(result: Any) -> Array:
    """The writable array of a result that holds its data."""
    elements = np.frombuffer(bytearray(result.data), from_data_type(result.dtype))
    return elements.reshape(result.shape[:])  # NumPy reads a list faster than a repeated field.


def _results_with_data(request: Any, response: Any) -> Iterator[tuple[tuple[str, str], Any]]:
    for group in ("outputs", "gradients"):
        withheld = {r.name for r in getattr(request, group, ()) if r.fingerprint_only}
        for result in getattr(response, group, ()):
            if result.name not in withheld:
                yield (group, result.name), result


class Transport:
    """Sends requests to the servers at one address, and retries those that break off.

    It is thread-safe. After a fork, the child makes connections of its own.
    """

    retry_pauses: tuple[float, ...] = (0, 0.05, 0.1, 0.2, 0.4, 0.8, 1.6)  # In seconds.

    def __init__(
        self,
        address: str,
        targets: Targets,
        connect: Callable[[str], Connection],
        *,
        timeout: float | None,
        may_return: bool,
    ) -> None:
        self.address = address
        self.may_return = may_return
        """Whether a server that has gone is worth waiting for. No one restarts a private one."""
        self._timeout = timeout
        self._replicas = forking.PerProcess(lambda: Replicas(targets, connect))
        self._is_closed = False

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a Renderer cannot be pickled: a process that is not forked must make its own, as a "
            "Dataset can in its first __getitem__"
        )

    def close(self) -> None:
        self._is_closed = True
        if replicas := self._replicas.peek():
            replicas.close()

    def attempts(self, *, timed: bool) -> Attempts:
        """Begins a request. Any timeout applies only if it is `timed`."""
        return Attempts(self._own_replicas, self._timeout if timed else None)

    def _own_replicas(self) -> Replicas:
        if self._is_closed:
            raise ValueError("the renderer is closed")
        return self._replicas.get()

    def open_stream(self, method: str, *, timed: bool = False) -> Stream:
        """Opens a streaming call on the next replica, without retrying."""
        with self.attempts(timed=timed).next_replica() as replica:
            return Stream(replica, method, self._timeout if timed else None)

    def unary(self, method: str, request: Any) -> Any:
        """Makes a unary call on the next replica, without retrying."""
        with self.attempts(timed=True).next_replica() as replica:
            return self._unary(replica, method, request)

    @contextlib.contextmanager
    def translating_errors(self) -> Iterator[None]:
        """Turns gRPC's errors within the block into this package's."""
        try:
            yield
        except grpc.RpcError as error:
            raise errors.from_rpc_error(error, self.address, reasons.reason_of(error)) from None

    def server_info(self) -> service_pb2.GetServerInfoResponse:
        """Calls GetServerInfo. It retries briefly, but does not wait for a server to start."""
        request = service_pb2.GetServerInfoRequest()
        info: service_pb2.GetServerInfoResponse = self._retrying(
            lambda replica: self._unary(replica, "GetServerInfo", request), self.retry_pauses[:2]
        )
        return info

    def call(self, method: str, request: Any, graph: Graph) -> _Reply:
        """Adds `graph` to `request`. Returns the response, and its arrays by group and name."""
        request.graph.operators.extend(graph.operators.values())
        result_size = 0
        if not all(output.fingerprint_only for output in request.outputs):
            result_size = 64 * graph.largest_image()  # A guess is faster than inferring shapes.

        def attempt(replica: Replica) -> _Reply:
            unsent = {name for name, t in graph.tensors.items() if t.digest not in replica.digests}
            size = result_size + sum(len(graph.tensors[name].data) for name in unsent)
            reply = None
            if size <= _MAX_UNARY_SIZE:
                reply = self._try_unary(replica, method, request, graph, unsent)
            # A stream asks for the tensors that its server lacks, so it cannot miss.
            reply = reply or self._stream(replica, method, request, graph)
            replica.digests.note_success(_digests_of(graph))
            return reply

        return self._retrying(attempt, self.retry_pauses)

    def check(
        self, request: service_pb2.CheckDeterminismRequest, graph: Graph
    ) -> service_pb2.CheckDeterminismResponse:
        inner = request.backward if request.HasField("backward") else request.render
        inner.graph.operators.extend(graph.operators.values())
        inner.graph.tensors.extend(t.describe(name, True) for name, t in graph.tensors.items())
        response: service_pb2.CheckDeterminismResponse = self._retrying(
            lambda replica: self._unary(replica, "CheckDeterminism", request), self.retry_pauses
        )
        return response

    def _retrying(self, attempt: Callable[[Replica], Result], pauses: Iterable[float]) -> Result:
        """Repeats `attempt` while it breaks off or a server is busy. Calls have no side effects."""
        attempts, pauses = self.attempts(timed=True), iter(pauses)
        with self.translating_errors():
            while True:
                try:
                    with attempts.next_replica() as replica:
                        return attempt(replica)
                except (grpc.RpcError, errors.BitrasterError) as error:
                    attempts.note_failure(error)
                    if reasons.is_busy(error) and attempts.has_untried_replica():
                        continue
                    pause = next(pauses, None)
                    if pause is None or not reasons.is_broken_connection(error):
                        raise
                time.sleep(pause)

    def _unary(self, replica: Replica, method: str, request: Any) -> Any:
        reply = replica.connection.unary(method, request.SerializeToString(), self._timeout)
        return reply_parser(method)(reply)

    def _try_unary(
        self, replica: Replica, method: str, request: Any, graph: Graph, unsent: set[str]
    ) -> _Reply | None:
        """Makes the call as a unary one, or returns None if it turns out to need a stream."""
        _list_tensors(request, graph, with_data=unsent)
        try:
            response = self._unary(replica, method, request)
        except (grpc.RpcError, errors.BitrasterError) as error:
            reason = reasons.reason_of(error)
            if reason == error_pb2.ERROR_REASON_DIGEST_NOT_CACHED:
                replica.digests.note_miss(_digests_of(graph))
            elif reason != error_pb2.ERROR_REASON_RESPONSE_TOO_LARGE:
                raise
            return None
        return response, {
            key: _array_of(result) for key, result in _results_with_data(request, response)
        }

    def _stream(self, replica: Replica, method: str, request: Any, graph: Graph) -> _Reply:
        _list_tensors(request, graph, with_data=())
        with contextlib.closing(Stream(replica, f"{method}Stream", self._timeout)) as stream:
            stream.send(request=request)
            stream.send_needed(graph.tensors)
            response = stream.receive().response
            arrays = {
                key: stream.receive_array(result)
                for key, result in _results_with_data(request, response)
            }
            stream.finish()
        return response, arrays


def _digests_of(graph: Graph) -> Iterator[str]:
    return (tensor.digest for tensor in graph.tensors.values() if tensor.cached)
