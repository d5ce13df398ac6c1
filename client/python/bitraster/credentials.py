"""The token and the TLS settings with which a client connects to a server."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import grpc

from bitraster.errors import InvalidArgumentError

File = str | os.PathLike[str]


class Tls(NamedTuple):
    """The contents of the PEM files, in the order that `grpc.ssl_channel_credentials` takes."""

    ca: bytes | None
    key: bytes | None
    cert: bytes | None


def open_channel(target: str, tls: Tls | None, options: list[tuple[str, Any]]) -> grpc.Channel:
    """Opens a gRPC channel, which is unencrypted if `tls` is None."""
    if tls is None:
        return grpc.insecure_channel(target, options)
    return grpc.secure_channel(target, grpc.ssl_channel_credentials(*tls), options)


@dataclass(frozen=True, kw_only=True)
class Credentials:
    """A bearer token and TLS settings, for `connect`.

    The files are in PEM format, and giving any of them turns TLS on.

    Attributes:
        token: The token to send with each call. Without TLS, anyone on the network path can read
            it.
        tls: Whether to use TLS even though no file is given.
        ca: The file of the authorities to trust, in place of the usual public ones.
        cert: The file of the client's certificate, for mutual TLS. It needs `key`.
        key: The file of that certificate's private key.
    """

    token: str | None = field(default=None, repr=False)
    tls: bool = False
    ca: File | None = None
    cert: File | None = None
    key: File | None = None

    @staticmethod
    def from_environment() -> Credentials:
        """Reads the credentials that `connect` uses by default.

        Returns:
            The values of `$BITRASTER_TOKEN`, `$BITRASTER_TLS_CA`, `$BITRASTER_TLS_CERT` and
            `$BITRASTER_TLS_KEY`. `tls` is on if `$BITRASTER_TLS` is neither empty nor 0.
        """
        ca, cert, key = (
            os.environ.get(f"BITRASTER_TLS_{name}") or None for name in ("CA", "CERT", "KEY")
        )
        tls = os.environ.get("BITRASTER_TLS", "") not in ("", "0")
        return Credentials(
            token=os.environ.get("BITRASTER_TOKEN"), tls=tls, ca=ca, cert=cert, key=key
        )

    def metadata(self) -> list[tuple[str, str]]:
        """Makes the gRPC metadata that carries the token.

        Returns:
            A list with the authorization header, or an empty one if there is no token.

        Raises:
            InvalidArgumentError: The token is not printable ASCII.
        """
        token = (self.token or "").strip()
        if not (token.isascii() and token.isprintable()):
            raise InvalidArgumentError("the token must be printable ASCII")
        return [("authorization", f"Bearer {token}")] if token else []

    def open_channel(self, address: str, options: list[tuple[str, Any]]) -> grpc.Channel:
        """Opens a gRPC channel with these TLS settings. Send `metadata` with each call on it.

        Args:
            address: The gRPC target, such as "HOST:PORT".
            options: gRPC's channel arguments, as pairs of a name and a value.

        Returns:
            The channel, which the caller must close.
        """
        return open_channel(address, self.read_tls(), options)

    def read_tls(self) -> Tls | None:
        """Reads the TLS files.

        Returns:
            The bytes of `ca`, `key` and `cert`, or None if TLS is off.

        Raises:
            InvalidArgumentError: A file cannot be read, or only one of `cert` and `key` is given.
        """
        if not (self.tls or self.ca or self.cert or self.key):
            return None
        if (self.cert is None) != (self.key is None):
            raise InvalidArgumentError("mutual TLS needs both cert and key")
        try:
            files = [
                None if file is None else Path(file).read_bytes()
                for file in (self.ca, self.key, self.cert)
            ]
        except OSError as error:
            raise InvalidArgumentError(f"cannot read {error.filename}: {error.strerror}") from None
        return Tls(*files)
