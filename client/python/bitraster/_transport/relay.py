"""Lets a forked process make calls through a relay: a fresh interpreter that it starts.

Each call has a pair of sockets, one of which goes to the relay over its standard input. Messages
on them are pickled. Closing a call's socket cancels it, and closing the input ends the relay.
"""

from __future__ import annotations

import contextlib
import itertools
import multiprocessing.util
import os
import socket
import subprocess
import sys
import threading
import weakref
from collections.abc import Callable, Iterable
from multiprocessing.connection import Connection as Link
from typing import Any

import grpc

from bitraster._transport import forking
from bitraster._transport.connection import Connection, Pipe, State
from bitraster._transport.reasons import CallError
from bitraster.errors import UnavailableError


def connect(library: forking.Library, make: Callable[[], Connection]) -> Connection:
    """Calls `make` here if `library` can be used here, and otherwise in the relay."""
    if forking.is_inherited(library):
        return _RelayedConnection(make)
    forking.note_use(library)
    return make()


class _Relay:
    """The relay process. It is started when a call needs it, and again if it has died."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._running: tuple[subprocess.Popen[bytes], socket.socket] | None = None
        # Unlike atexit, this also runs as a multiprocessing worker ends.
        multiprocessing.util.Finalize(None, self._stop, exitpriority=-100)

    def open_link(self) -> Link:
        ours, theirs = socket.socketpair()
        with ours, theirs, self._lock:
            ours.setblocking(True)  # Whatever socket.setdefaulttimeout says.
            theirs.setblocking(True)
            if self._running is None or self._running[0].poll() is not None:
                self._stop()
                self._running = self._start()
            socket.send_fds(self._running[1], [b"."], [theirs.fileno()])
            link = Link(ours.detach())
        _own_sockets.add(link)
        return link

    @staticmethod
    def _start() -> tuple[subprocess.Popen[bytes], socket.socket]:
        program = f"import sys; sys.path[:] = sys.argv[1:]; import {__name__} as r; r.serve()"
        ours, theirs = socket.socketpair()
        _own_sockets.add(ours)
        with theirs:
            theirs.setblocking(True)
            ours.setblocking(True)
            process = subprocess.Popen(
                [sys.executable, "-c", program, *map(str, sys.path)],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                start_new_session=True,  # Ctrl-C is for the client, which may want a last call.
            )
        return process, ours

    def _stop(self) -> None:
        if self._running is not None:
            process, control = self._running
            self._running = None
            control.close()
            process.kill()
            process.wait()


_relay = forking.PerProcess(_Relay)
_own_sockets: weakref.WeakSet[Link | socket.socket] = weakref.WeakSet()
_keys = itertools.count()
_dropped_keys: list[int] = []


def _close_inherited_sockets() -> None:
    """Closes a child's copies, which would hide from the relay that its client closed a socket."""
    for inherited in list(_own_sockets):
        inherited.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_close_inherited_sockets)


class _RelayedPipe(Pipe):
    def __init__(self, *header: object) -> None:
        try:
            self._link = _relay.get().open_link()
        except OSError as error:
            raise _relay_error(f"cannot be reached ({error})") from None
        self._send(header)

    def _send(self, message: object) -> None:
        with contextlib.suppress(OSError):
            self._link.send(message)

    def send(self, messages: Iterable[bytes]) -> None:
        for message in messages:
            self._send(message)

    def end_sending(self) -> None:
        self._send(None)

    def receive(self) -> Any:
        try:
            reply = self._link.recv()
        except (EOFError, OSError):
            raise _relay_error("has ended") from None
        if isinstance(reply, Exception):
            raise reply
        return reply

    def has_ended(self) -> bool:
        return self._link.poll()

    def cancel(self) -> None:
        self._link.close()


def _relay_error(what: str) -> UnavailableError:
    return UnavailableError(
        f"the process that relays this forked process's calls {what}: to need none, start "
        'workers without forking, as with a DataLoader\'s multiprocessing_context="spawn"'
    )


class _RelayedConnection(Connection):
    def __init__(self, make: Callable[[], Connection]) -> None:
        self._key, self._make = next(_keys), make
        # A finalizer may run in the midst of a call, so it leaves the closing to the next one.
        self._drop = weakref.finalize(self, _dropped_keys.append, self._key)

    def _begin(self, method: str, *arguments: object) -> _RelayedPipe:
        dropped = []
        with contextlib.suppress(IndexError):
            while True:
                dropped.append(_dropped_keys.pop())
        return _RelayedPipe(dropped, self._key, self._make, method, arguments)

    def _ask(self, method: str, *arguments: object) -> Any:
        pipe = self._begin(method, *arguments)
        try:
            return pipe.receive()
        finally:
            pipe.cancel()

    def state(self) -> State:
        return State(self._ask("state"))

    def wait(self, timeout: float) -> None:
        self._ask("wait", timeout)

    def open(self, method: str, timeout: float | None) -> Pipe:
        return self._begin("open", method, timeout)

    def close(self) -> None:
        self._drop()
        with contextlib.suppress(UnavailableError):
            self._ask("close")


class _Server:
    """Runs in the relay, and holds the real connections."""

    def __init__(self) -> None:
        self._lock = threading.Lock()  # Guards the connections.
        self._connections: dict[int, Connection] = {}

    def answer(self, link: Link) -> None:
        """Reads a request from `link`, calls that method of a Connection, and sends the result."""
        with link, contextlib.suppress(EOFError, OSError):
            dropped, key, make, method, arguments = link.recv()
            result: object = None
            try:
                self._close(dropped)
                if method != "close":
                    result = getattr(self._find(key, make), method)(*arguments)
            except Exception as error:
                result = _picklable(error)
            if isinstance(result, Pipe):
                _forward_messages(link, result)
            else:
                link.send(result)

    def _find(self, key: int, make: Callable[[], Connection]) -> Connection:
        with self._lock:
            if key not in self._connections:
                self._connections[key] = make()
            return self._connections[key]

    def _close(self, keys: Iterable[int]) -> None:
        with self._lock:
            closing = [self._connections.pop(key) for key in keys if key in self._connections]
        for connection in closing:
            connection.close()


def _forward_messages(link: Link, pipe: Pipe) -> None:
    """Passes messages both ways until the client closes its socket."""

    def pass_replies() -> None:
        reply: object = b""
        with contextlib.suppress(OSError):
            while isinstance(reply, bytes):
                try:
                    reply = pipe.receive()
                except Exception as error:
                    reply = _picklable(error)
                link.send(reply)

    replies = threading.Thread(target=pass_replies)
    replies.start()
    try:
        for message in iter(link.recv, None):
            pipe.send([message])
        pipe.end_sending()
        link.recv()
    finally:
        pipe.cancel()
        replies.join()


def _picklable(error: Exception) -> Exception:
    """The error in a form that can be pickled, which gRPC's own errors cannot."""
    if not isinstance(error, grpc.RpcError):
        return error
    trailers = tuple((key, value) for key, value in error.trailing_metadata() or ())
    return CallError(error.code(), error.details(), trailers)


def serve() -> None:
    """The relay's main function."""
    control, server = socket.socket(fileno=0), _Server()
    with contextlib.suppress(OSError):
        while descriptors := socket.recv_fds(control, 1, 1)[1]:
            threading.Thread(target=server.answer, args=[Link(descriptors[0])]).start()
    os._exit(0)  # The client has gone, so do not wait for the calls in progress.
