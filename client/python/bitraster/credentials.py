"""How a client proves who it is, and checks whom it is talking to."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import grpc

from bitraster.errors import InvalidArgumentError

File = str | os.PathLike[str]


class Tls(NamedTuple):
    """The contents of the files."""

    ca: bytes | None
    key: bytes | None
    cert: bytes | None


def open_channel(target: str, tls: Tls | None, options: list[tuple[str, Any]]) -> grpc.Channel:
    if tls is None:
        return grpc.insecure_channel(target, options)
    return grpc.secure_channel(target, grpc.ssl_channel_credentials(*tls), options)


@dataclass(frozen=True, kw_only=True)
class Credentials:
    """Files are PEM. Giving any of them turns TLS on."""

    token: str | None = field(default=None, repr=False)
    """Without TLS, anyone on the way can read it."""
    tls: bool = False
    """Trusts the usual authorities, unless `ca` is given."""
    ca: File | None = None
    cert: File | None = None
    """For mutual TLS, with `key`."""
    key: File | None = None

    @staticmethod
    def from_environment() -> Credentials:
        """From $BITRASTER_TOKEN, $BITRASTER_TLS, and $BITRASTER_TLS_CA, _CERT and _KEY."""
        ca, cert, key = (
            os.environ.get(f"BITRASTER_TLS_{name}") or None for name in ("CA", "CERT", "KEY")
        )
        tls = os.environ.get("BITRASTER_TLS", "") not in ("", "0")
        return Credentials(
            token=os.environ.get("BITRASTER_TOKEN"), tls=tls, ca=ca, cert=cert, key=key
        )

    def metadata(self) -> list[tuple[str, str]]:
        token = (self.token or "").strip()
        if not (token.isascii() and token.isprintable()):
            raise InvalidArgumentError("the token must be printable ASCII")
        return [("authorization", f"Bearer {token}")] if token else []

    def open_channel(self, address: str, options: list[tuple[str, Any]]) -> grpc.Channel:
        return open_channel(address, self.read_tls(), options)

    def read_tls(self) -> Tls | None:
        """Reads the files. Returns None if TLS is off."""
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
