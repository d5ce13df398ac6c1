"""The client's exceptions and warnings, and their conversion from gRPC statuses."""

import grpc

from bitraster.v1 import error_pb2


class BitrasterError(Exception):
    """The base of the package's exceptions. The message names the cause.

    The renderer can still be used afterwards.
    """

    _code: grpc.StatusCode | None = None
    _reason = 0


class InvalidArgumentError(BitrasterError, ValueError):
    """An input is wrong, such as a shape, an index or a NaN. The message names it."""


class LimitError(BitrasterError):
    """A request exceeds a limit such as the device's memory, or the server is busy.

    The message names the limit.

    Attributes:
        busy: Whether other calls or fits hold what the request needs, so that it may succeed later.
    """

    busy = False


class OutOfRangeError(BitrasterError, ArithmeticError):
    """A result overflowed float32, or a fit diverged."""


class AuthenticationError(BitrasterError):
    """The server wants a bearer token, and did not get one that it knows."""


class VersionError(BitrasterError):
    """The server's numerics version is not the `numerics_version` that the client asked for."""


class UnavailableError(BitrasterError, ConnectionError):
    """No server answered, or it did not answer in time."""


class RankError(BitrasterError):
    """Another rank of a distributed fit has stopped, or is out of step with this one.

    The fit stays at its last step, which you can still fetch or checkpoint.
    """


class MeshFileError(BitrasterError, ValueError):
    """A mesh file cannot be read. The message names the cause."""


class FileWarning(UserWarning):
    """Part of a file is left out or changed in loading or saving it. The message names it."""


class SampleBudgetWarning(UserWarning):
    """Some rays got no samples, because they did not fit in the `max_samples` of `volume.march`."""


class BlankImageWarning(UserWarning):
    """A view shows nothing. The message says why, such as that every face is off the screen."""


_BY_STATUS: dict[grpc.StatusCode, type[BitrasterError]] = {
    grpc.StatusCode.INVALID_ARGUMENT: InvalidArgumentError,
    grpc.StatusCode.RESOURCE_EXHAUSTED: LimitError,
    grpc.StatusCode.OUT_OF_RANGE: OutOfRangeError,
    grpc.StatusCode.FAILED_PRECONDITION: VersionError,
    grpc.StatusCode.ABORTED: RankError,
    grpc.StatusCode.UNAUTHENTICATED: AuthenticationError,
    grpc.StatusCode.UNAVAILABLE: UnavailableError,
}


def from_rpc_error(error: grpc.RpcError, address: str, reason: int = 0) -> BitrasterError:
    """Returns the exception for a failed call to `address`. `reason` is its ErrorReason, or 0."""
    status, details = error.code(), error.details()
    if status == grpc.StatusCode.DEADLINE_EXCEEDED:
        return UnavailableError(f"{address} did not answer in time: raise the timeout ({details})")
    if status == grpc.StatusCode.UNAVAILABLE:
        return UnavailableError(
            f"no Bitraster server answers at {address}: start bitraster-server there, "
            f"check any TLS settings, or use bitraster.local() ({details})"
        )
    return from_code(status.value[0], details, reason)


def from_code(code: int, details: str, reason: int = 0) -> BitrasterError:
    """Returns the exception for a numeric gRPC status. `reason` is its ErrorReason, or 0."""
    status = next(status for status in grpc.StatusCode if status.value[0] == code)
    if status in _BY_STATUS:
        error = _BY_STATUS[status](details)
    else:
        if status is grpc.StatusCode.UNIMPLEMENTED and not details:
            details = "what answers at that address lacks this call: is it the server's --listen?"
        error = BitrasterError(f"{status.name}: {details}")
    error._code, error._reason = status, reason
    if isinstance(error, LimitError):
        error.busy = reason == error_pb2.ERROR_REASON_BUSY
    return error
