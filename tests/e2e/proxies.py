"""Loopback proxies that make a real server misbehave."""

import concurrent.futures
import contextlib
import itertools
import socket
import threading

import grpc

from bitraster._transport.transport import message_types
from bitraster.v1 import error_pb2


class Wire:
    """Forwards TCP connections. Cutting it is, to a client, the death of a server."""

    def __init__(self, backend, host="127.0.0.1", port=0):
        name, _, backend_port = backend.rpartition(":")
        self._backend = name, int(backend_port)
        self._listener = socket.create_server((host, port))
        self.port = self._listener.getsockname()[1]
        self.address = f"{host}:{self.port}"
        self._sockets = []
        self.is_cut = False
        threading.Thread(target=self._accept, daemon=True).start()

    @property
    def connections(self):
        return len(self._sockets) // 2

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near = self._listener.accept()[0]
                far = socket.create_connection(self._backend)
                self._sockets += [near, far]
                for ends in ((near, far), (far, near)):
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._copy, args=ends, daemon=True).start()

    def _copy(self, source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
        self._sockets.remove(source)

    def drop_connections(self):
        for open_socket in list(self._sockets):
            with contextlib.suppress(OSError):
                open_socket.shutdown(socket.SHUT_RDWR)

    def cut(self):
        self.is_cut = True
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.drop_connections()


class EndCall(Exception):
    """Raised by a proxy's hook. The text says nothing, so a client must go by the reason."""

    def __init__(self, code, reason=None, text="nein"):
        self.code, self.text, self.trailers = grpc.StatusCode[code], text, ()
        if reason is not None:
            status = error_pb2.ErrorStatus(code=self.code.value[0], message=text)
            status.details.add().Pack(error_pb2.ErrorDetail(reason=f"ERROR_REASON_{reason}"))
            self.trailers = (("grpc-status-details-bin", status.SerializeToString()),)


class Proxy(grpc.GenericRpcHandler):
    """Deals calls out to its backends in turn, as an L7 proxy does.

    `on_request(proxy, method, request)` sees each request but GetServerInfo. It may change it,
    raise EndCall or cut `proxy.wire`. `on_reply(reply)` may change each reply.
    """

    def __init__(self, *backends):
        self._channels = [grpc.insecure_channel(address) for address in backends]
        self._turns = itertools.cycle(self._channels)
        self.on_request = self.on_reply = lambda *arguments: None
        self.calls = []
        self._server = grpc.server(concurrent.futures.ThreadPoolExecutor(8), [self])
        port = self._server.add_insecure_port("127.0.0.1:0")
        self._server.start()
        self.wire = Wire(f"127.0.0.1:{port}")
        self.address = self.wire.address

    def close(self):
        self.wire.cut()
        self._server.stop(0).wait()
        for channel in self._channels:
            channel.close()

    def service(self, details):
        return grpc.stream_stream_rpc_method_handler(
            lambda requests, context: self._forward(details.method, requests, context)
        )

    def _forward(self, path, requests, context):
        method = path.rpartition("/")[2]
        request_type, reply_type = message_types(method)
        if method != "GetServerInfo":
            self.calls.append(method)
        endings = []

        def inspected():
            with contextlib.suppress(grpc.RpcError):
                for request in map(request_type.FromString, requests):
                    try:
                        if method != "GetServerInfo":
                            self.on_request(self, method, request)
                    except EndCall as ending:
                        endings.append(ending)
                    if endings or self.wire.is_cut:
                        started.wait()
                        call.cancel()
                        return
                    yield request.SerializeToString()

        started = threading.Event()
        call = next(self._turns).stream_stream(path)(inspected())
        started.set()
        context.add_callback(call.cancel)
        try:
            for reply in map(reply_type.FromString, call):
                self.on_reply(reply)
                yield reply.SerializeToString()
        except grpc.RpcError as error:
            if endings:
                context.set_trailing_metadata(endings[0].trailers)
                context.abort(endings[0].code, endings[0].text)
            context.set_trailing_metadata(tuple(error.trailing_metadata() or ()))
            context.abort(error.code(), error.details())
