"""The servers behind one address: a connection to each, and round-robin among them."""

from __future__ import annotations

import math
import secrets
import threading
import time
from collections.abc import Callable, Collection, Iterable

from grpc import StatusCode

from bitraster._graph.lru import LruCache
from bitraster._transport.connection import Connection, State
from bitraster._transport.reasons import CallError
from bitraster._transport.targets import Targets

LOOKUP_SECONDS = 5.0
_URGENT_LOOKUP_SECONDS = 0.25  # While no replica is ready.
_CONNECT_SECONDS = 20.0  # As long as gRPC gives one try.
_FIRST_CONNECT_SECONDS = 0.5  # A new replica may be this slow without being passed over as down.
_POLL_SECONDS = 0.005
_MAX_KNOWN_DIGESTS = 4096


class KnownDigests:
    """The client's estimate of which cached tensors a replica holds. A wrong one costs a retry."""

    def __init__(self) -> None:
        self._digests = LruCache[bool](_MAX_KNOWN_DIGESTS)
        self._misses = 0
        self._calls_to_ignore = 0

    def __contains__(self, digest: str) -> bool:
        return bool(digest and self._digests.get(digest))

    def note_success(self, digests: Iterable[str]) -> None:
        """Records that a call with these tensors succeeded, so the replica has them."""
        if self._calls_to_ignore > 0:
            self._calls_to_ignore -= 1
            return
        for digest in digests:
            self._digests.put(digest, True)

    def note_miss(self, digests: Iterable[str]) -> None:
        """Records that the replica lacked at least one of these tensors."""
        for digest in digests:
            self._digests.discard(digest)
        # A round-robin proxy can send every miss to one server, and every retry with the data to
        # another. Sending the data with a varying number of later calls breaks that cycle.
        self._calls_to_ignore = self._misses % 4
        self._misses += 1


class Replica:
    """One server, with its connection."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.digests = KnownDigests()
        self.opened_at = time.monotonic()
        self.suspect_until = 0.0
        """After a timeout, it is used until this time only if no other replica is ready."""
        self.users: set[object] = set()
        """A token for each open call and stream. It has no lock, as finalizers remove tokens."""


class Replicas:
    """The replicas of one address. It is thread-safe, and has a thread only during a lookup."""

    def __init__(self, targets: Targets, connect: Callable[[str], Connection]) -> None:
        self._targets, self._connect = targets, connect
        self._lock = threading.Lock()  # Guards the fields below.
        self._open: dict[str, Replica] = {}  # By target, with unlisted ones that are still in use.
        self._listed: list[Replica] = []
        self._turn = secrets.randbelow(1 << 16)  # Spreads out clients that make only one call.
        self._looked_up_at = -math.inf
        self._is_looking_up = False
        self._lookup_problem = "the lookup has not answered"
        self._is_closed = False

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            closing, self._open, self._listed = self._open, {}, []
        for replica in closing.values():
            replica.connection.close()

    def take(self, user: object, avoid: Collection[Replica], timeout: float | None) -> Replica:
        """Adds `user` to the next ready replica, which is one to `avoid` only if no other is ready.

        If none is ready and none is connecting, it gives one that is down, whose call will say why.
        """
        self._look_up_if_older(LOOKUP_SECONDS)
        replica, state = self._next(user, avoid)
        if replica is not None and state is State.READY:
            return replica
        started = time.monotonic()
        self._look_up_if_older(_URGENT_LOOKUP_SECONDS)
        while True:
            if replica is not None:
                replica.users.discard(user)
            expects_answer = self._is_looking_up
            replica, state = self._next(user, avoid)
            waited = time.monotonic() - started
            may_change = state is State.CONNECTING or (state is State.DOWN and expects_answer)
            if not may_change or waited > _CONNECT_SECONDS:
                break
            if timeout is not None and waited > timeout:
                if replica is not None:
                    replica.users.discard(user)
                raise CallError(StatusCode.DEADLINE_EXCEEDED, "no connection was made")
            if replica is not None and state is State.CONNECTING:
                self._look_up_if_older(_URGENT_LOOKUP_SECONDS)
                replica.connection.wait(_POLL_SECONDS)
            else:
                time.sleep(_POLL_SECONDS / 5)
        if replica is None:
            raise CallError(StatusCode.UNAVAILABLE, self._lookup_problem)
        return replica

    def has_ready(self, besides: Collection[Replica]) -> bool:
        """Whether any other replica is ready. It waits briefly for newly opened connections."""
        while True:
            with self._lock:
                states = {x: x.connection.state() for x in self._listed if x not in besides}
            if State.READY in states.values():
                return True
            new_since = time.monotonic() - _FIRST_CONNECT_SECONDS
            if not any(
                s is State.CONNECTING and x.opened_at > new_since for x, s in states.items()
            ):
                return False
            time.sleep(_POLL_SECONDS)

    def _next(self, user: object, avoid: Collection[Replica]) -> tuple[Replica | None, State]:
        """Takes the next replica of the best rank: ready, ready but avoided, connecting, down."""
        with self._lock:
            if self._is_closed:
                raise ValueError("the renderer is closed")
            if not self._listed:
                self._follow_targets()
            best: tuple[int, int, State] | None = None
            count = len(self._listed)
            for turn in range(self._turn, self._turn + count):
                replica = self._listed[turn % count]
                state = replica.connection.state()
                if state is State.READY:
                    rank = 1 if replica in avoid or replica.suspect_until > time.monotonic() else 0
                else:
                    rank = 2 if state is State.CONNECTING else 3
                if best is None or rank < best[0]:
                    best = rank, turn, state
                if rank == 0:
                    break
            if best is None:
                return None, State.DOWN
            _, turn, state = best
            self._turn = turn + 1
            replica = self._listed[turn % count]
            replica.users.add(user)
            return replica, state

    def _follow_targets(self) -> None:
        """Lists the latest targets, and connects to new ones. The caller holds the lock."""
        targets = self._targets.latest
        for target in targets:
            if target not in self._open:
                self._open[target] = Replica(self._connect(target))
        self._listed = [self._open[target] for target in targets]

    def _look_up_if_older(self, seconds: float) -> None:
        if self._targets.name is None or time.monotonic() - self._looked_up_at < seconds:
            return
        with self._lock:
            if self._is_looking_up or self._is_closed:
                return
            self._is_looking_up, self._looked_up_at = True, time.monotonic()
        try:
            threading.Thread(target=self._look_up, name="bitraster-lookup", daemon=True).start()
        except RuntimeError:  # The interpreter is exiting, or is out of threads.
            self._look_up()

    def _look_up(self) -> None:
        try:
            try:
                self._targets.look_up()
            except (OSError, UnicodeError) as error:
                self._lookup_problem = f"cannot look up {self._targets.name}: {error}"
            with self._lock:
                if self._is_closed:
                    return
                self._follow_targets()
                unused = [t for t, x in self._open.items() if x not in self._listed and not x.users]
                closing = [self._open.pop(target) for target in unused]
        finally:
            self._is_looking_up = False
        for replica in closing:
            replica.connection.close()
