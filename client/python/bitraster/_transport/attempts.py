"""Chooses the replica for each attempt at a request, and stops a request that crashes servers.

A request during which one server dies is sent again. If a second one dies too, the request may be
the cause, so it fails instead of taking down every replica.
"""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import grpc

from bitraster import errors
from bitraster._transport import reasons
from bitraster._transport.connection import State
from bitraster._transport.replicas import Replica, Replicas
from bitraster.v1.error_pb2 import ERROR_REASON_DEVICE_FAULT

_PROBE_SECONDS = 5.0
_SUSPECT_SECONDS = 20.0  # By then gRPC has dropped a connection whose packets go unanswered.
_DYING_SECONDS = 0.5  # A server whose device has failed stops listening well within this.


class _ServerDeath(NamedTuple):
    """The death of a server while it was running the request."""

    replica: Replica | None
    """None after a device fault, when the dying server may still answer under any address."""
    time: float


class Attempts:
    """The attempts at one request: which replicas have failed, and whether a server has died."""

    def __init__(self, replicas: Callable[[], Replicas], timeout: float | None) -> None:
        """`replicas` returns the calling process's own replicas, which differ after a fork."""
        self._replicas, self._timeout = replicas, timeout
        self.reached_server = False
        """Whether the current attempt began on a connection that was alive."""
        self._replica: Replica | None = None
        self._failed: set[Replica] = set()
        self._death: _ServerDeath | None = None
        self._has_ignored_death = False

    @property
    def has_server_died(self) -> bool:
        return self._death is not None

    def reset(self) -> None:
        """Forgets all failures."""
        self._failed.clear()
        self._death = None
        self._has_ignored_death = False

    @contextlib.contextmanager
    def replaying(self) -> Iterator[None]:
        """Wraps work that has succeeded before. The first server death in it is not counted."""
        try:
            yield
        except (grpc.RpcError, errors.UnavailableError) as error:
            if reasons.is_server_death(error) and not self._has_ignored_death:
                self._has_ignored_death, self.reached_server = True, False
            raise

    @contextlib.contextmanager
    def next_replica(self) -> Iterator[Replica]:
        """Begins an attempt. The replica's connection stays open within the block."""
        self.reached_server, self._replica, user = False, None, object()
        replica = self._replica = self._replicas().take(user, self._failed, self._timeout)
        try:
            if self._death is None:
                self.reached_server = replica.connection.state() is State.READY
            else:
                if self._death.replica in (replica, None):
                    time.sleep(max(0, self._death.time + _DYING_SECONDS - time.monotonic()))
                _probe(replica)
                self.reached_server = True
            yield replica
        finally:
            replica.users.discard(user)

    def note_failure(self, error: BaseException) -> None:
        """Records a failed attempt. Raises UnavailableError at the second server death."""
        if self._replica is not None:
            self._failed.add(self._replica)
            is_late = reasons.code_of(error) == grpc.StatusCode.DEADLINE_EXCEEDED
            if is_late and self._timeout is not None:
                self._replica.suspect_until = time.monotonic() + _SUSPECT_SECONDS
        if not (self.reached_server and reasons.is_server_death(error)):
            return
        if self._death is None:
            is_fault = reasons.reason_of(error) == ERROR_REASON_DEVICE_FAULT
            self._death = _ServerDeath(None if is_fault else self._replica, time.monotonic())
            return
        self.reset()
        raise errors.UnavailableError(
            "two servers died while running this request, so it was not sent to more: it may be "
            f"the cause ({error.details() if isinstance(error, grpc.RpcError) else error})"
        ) from None

    def has_untried_replica(self) -> bool:
        return self._replicas().has_ready(besides=self._failed)


def _probe(replica: Replica) -> None:
    """Raises unless a server answers, so that one server's death is never counted twice.

    A connection can look ready after its server has gone, and a proxy's always does.
    """
    try:
        replica.connection.unary("GetServerInfo", b"", _PROBE_SECONDS)
    except grpc.RpcError as error:
        if error.code() == grpc.StatusCode.DEADLINE_EXCEEDED:
            raise reasons.CallError(grpc.StatusCode.UNAVAILABLE, error.details()) from None
        if reasons.is_broken_connection(error):
            raise
