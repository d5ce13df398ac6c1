"""Resolves the address that a user gives into a gRPC target for each replica."""

from __future__ import annotations

import ipaddress
import re
import socket

_NAME = re.compile(r"(?:dns:(?:/|///)?)?(?P<host>[\w.-]+)(?::(?P<port>\d+|https?))?")
_LIST_SCHEMES = ("ipv4", "ipv6", "unix", "unix-abstract")
_SCHEMES = (*_LIST_SCHEMES, "dns", "vsock", "xds")
_DEFAULT_PORT = "443"  # As in gRPC.


class Targets:
    """The gRPC targets of one address: those of a list, those of a host name, or itself."""

    def __init__(self, address: str) -> None:
        self.latest = [address]
        """The targets, sorted. For a host name, they come from the last successful lookup."""
        self.name: str | None = None
        """The host name and any port, if there is one to look up. TLS verifies this name."""
        scheme, _, rest = address.partition(":")
        parts = _NAME.fullmatch(address)
        if scheme in _LIST_SCHEMES and "," in rest:
            items = rest.lstrip("/") if scheme.startswith("ip") else rest
            self.latest = sorted({f"{scheme}:{item}" for item in items.split(",") if item})
        elif parts and parts["host"] not in _SCHEMES and not _is_ip_address(parts["host"]):
            self._host = parts["host"]
            port = parts["port"] or _DEFAULT_PORT
            self._port = {"http": "80", "https": "443"}.get(port, port)
            self.name = address[parts.start("host") :]
            self.latest = []

    def look_up(self) -> None:
        """Updates `latest`, or leaves it and raises OSError or UnicodeError."""
        answers = socket.getaddrinfo(self._host, None, type=socket.SOCK_STREAM)
        hosts = {str(answer[4][0]) for answer in answers}
        if self._host.lower() == "localhost":  # /etc/hosts often lists only one of them.
            hosts |= {"127.0.0.1", "::1"}
        if not hosts:
            raise OSError("it has no address")
        self.latest = sorted(
            f"ipv6:[{host}]:{self._port}" if ":" in host else f"ipv4:{host}:{self._port}"
            for host in hosts
        )


def _is_ip_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True
