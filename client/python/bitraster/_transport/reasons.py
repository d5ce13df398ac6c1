"""Classifies failures for retrying, whether they come from gRPC, a fit's Done or the engine."""

from __future__ import annotations

import re

import grpc
from google.protobuf.message import DecodeError
from grpc import StatusCode

from bitraster.errors import BitrasterError, UnavailableError
from bitraster.v1 import error_pb2
from bitraster.v1.error_pb2 import (
    ERROR_REASON_BUSY,
    ERROR_REASON_DEVICE_FAULT,
    ERROR_REASON_DIGEST_NOT_CACHED,
    ERROR_REASON_RESPONSE_TOO_LARGE,
    ERROR_REASON_SHUTTING_DOWN,
    ERROR_REASON_UNSPECIFIED,
)

_Trailers = tuple[tuple[str, str | bytes], ...]


class CallError(grpc.RpcError):  # type: ignore[misc]
    """A gRPC status that gRPC itself did not raise in this process."""

    def __init__(self, code: StatusCode, details: str, trailers: _Trailers = ()) -> None:
        super().__init__(code, details, trailers)
        self._code, self._details, self._trailers = code, details, trailers

    def code(self) -> StatusCode:
        return self._code

    def details(self) -> str:
        return self._details

    def trailing_metadata(self) -> _Trailers:
        return self._trailers


def code_of(error: BaseException | None) -> StatusCode | None:
    if isinstance(error, grpc.RpcError):
        return error.code()
    if isinstance(error, UnavailableError):
        return StatusCode.UNAVAILABLE
    return error._code if isinstance(error, BitrasterError) else None


def reason_of(error: BaseException | None) -> int:
    """The error's ErrorReason, from its details or else from its text."""
    if isinstance(error, grpc.RpcError):
        given = _reason_in_trailers(error.trailing_metadata() or ())
        return given or _reason_in_text(error.code(), error.details() or "")
    if isinstance(error, BitrasterError):
        return error._reason or _reason_in_text(code_of(error), str(error))
    return ERROR_REASON_UNSPECIFIED


def is_busy(error: BaseException | None) -> bool:
    return reason_of(error) == ERROR_REASON_BUSY


def is_broken_connection(error: BaseException | None) -> bool:
    """Whether the same call may succeed on another server, or on this one once it is back."""
    return code_of(error) in (StatusCode.UNAVAILABLE, StatusCode.CANCELLED)


def is_server_death(error: BaseException | None) -> bool:
    """Whether a server that had the call lost its device, or vanished without a status."""
    return code_of(error) == StatusCode.UNAVAILABLE and (
        reason_of(error) in (ERROR_REASON_UNSPECIFIED, ERROR_REASON_DEVICE_FAULT)
    )


def _reason_in_trailers(trailers: _Trailers) -> int:
    detail = error_pb2.ErrorDetail()
    for key, value in trailers:
        if key == "grpc-status-details-bin" and isinstance(value, bytes):
            try:
                if any(x.Unpack(detail) for x in error_pb2.ErrorStatus.FromString(value).details):
                    break
            except DecodeError:
                return ERROR_REASON_UNSPECIFIED
    is_known = detail.reason in error_pb2.ErrorReason.values()
    return detail.reason if is_known else ERROR_REASON_UNSPECIFIED


# gRPC's texts for a call that a stopping server cut off or never took, or that found no connection.
_SHUTDOWN_TEXT = re.compile(
    "cancelling all calls|server shutdown|goaway|failed to connect|all backends failing", re.I
)


def _reason_in_text(code: StatusCode | None, text: str) -> int:
    """Infers a reason, since version 0.1.0 servers send none and gRPC's own failures have none."""
    if code == StatusCode.NOT_FOUND and "does not hold its digest" in text:
        return ERROR_REASON_DIGEST_NOT_CACHED
    if code == StatusCode.RESOURCE_EXHAUSTED:
        if text.endswith("for a unary call: use the streaming call"):
            return ERROR_REASON_RESPONSE_TOO_LARGE
        upload = re.match(r"the call would stream (\d+) bytes beside .* limit of (\d+)", text)
        if text.startswith("the server is busy") or (upload and int(upload[1]) <= int(upload[2])):
            return ERROR_REASON_BUSY
    if code == StatusCode.UNAVAILABLE and (
        text == "the server is shutting down" or _SHUTDOWN_TEXT.search(text)
    ):
        return ERROR_REASON_SHUTTING_DOWN
    return ERROR_REASON_UNSPECIFIED
