"""Finds the server's program, and runs it in a child process."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Sequence
from pathlib import Path

from bitraster.errors import UnavailableError

_PROGRAM = "bitraster-server"
_STOP_SECONDS = 10


def find_server() -> str:
    """Finds `bitraster-server`, or the program that `$BITRASTER_SERVER` names.

    It looks in this package, beside the Python interpreter, and then on `PATH`.

    Returns:
        The program's path.

    Raises:
        UnavailableError: There is no such program.
    """
    own = [Path(__file__).parent / "native" / "bin", Path(sys.executable).parent]
    folders = os.pathsep.join([*map(str, own), os.environ.get("PATH", "")])
    wanted = os.environ.get("BITRASTER_SERVER", _PROGRAM)
    found = shutil.which(wanted, path=folders)
    if found is None:
        raise UnavailableError(
            f"cannot find {wanted}: install the platform wheel from `make package`, or put its "
            "bundle's bin folder on PATH, or run `make build`, or connect() to a server"
        )
    return found


class LocalServer:
    """A server in a child process, which never outlives this one.

    `bitraster.local` starts one and connects to it. Use this class if you need the server's
    address, its log or its metrics. By default it listens on a Unix socket, in a folder that only
    this user can enter.

    Args:
        device: "cpu", "cuda:N", or "auto" for a GPU if there is one.
        flags: More flags for `bitraster-server`, which override the defaults.

    Attributes:
        address: Where it listens, for `connect`.
        metrics_url: Where it serves metrics, or None unless `flags` has `--metrics_listen`.
        log_path: The file that holds its log until it is stopped.
        process: Its `subprocess.Popen`.
        stop: A function that stops it and removes its folder. A server that has not exited after 10
            seconds is killed.

    Raises:
        UnavailableError: The program cannot be found, or does not start.

    Example:
        >>> from bitraster.server_process import LocalServer
        >>> server = LocalServer("cpu")
        >>> with br.connect(server.address) as client:
        ...     print(client.info().devices[0].id)
        cpu
        >>> server.stop()
    """

    def __init__(self, device: str = "auto", flags: Sequence[str] = ()) -> None:
        program = find_server()
        # A Unix socket's path has at most 107 bytes.
        has_short_temp_dir = len(tempfile.gettempdir()) < 60
        folder = Path(
            tempfile.mkdtemp(prefix="bitraster-", dir=None if has_short_temp_dir else "/tmp")
        )
        defaults = [f"--device={device}", f"--listen=unix:{folder}/socket", "--metrics_listen="]
        # A forked child keeps standard input open, so the server also watches this process itself.
        # --undefok lets a server that lacks that flag start.
        lifetime = [
            "--exit_with_stdin",
            f"--exit_with_pid={os.getpid()}",
            "--undefok=exit_with_pid",
        ]
        self.log_path = folder / "log"
        with self.log_path.open("w") as log:
            self.process = subprocess.Popen(
                [program, *defaults, *lifetime, *flags],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                start_new_session=True,  # Ctrl-C must not kill it: the client may need a last call.
            )
        self.stop = weakref.finalize(self, _stop, self.process, folder, os.getpid())
        self.metrics_url: str | None = None
        for line in self.process.stdout or ():
            if line.startswith("metrics on "):
                self.metrics_url = line.removeprefix("metrics on ").strip()
            if line.startswith("listening on "):
                self.address = line.removeprefix("listening on ").strip()
                return
        status, message = self.process.wait(), self.log_path.read_text().strip()
        self.stop()
        raise UnavailableError(f"the server did not start: {message or f'exit status {status}'}")


def _stop(process: subprocess.Popen[str], folder: Path, owner: int) -> None:
    if os.getpid() != owner:  # A forked worker is exiting, and its parent still needs the server.
        return
    process.terminate()
    try:
        process.communicate(timeout=_STOP_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
    shutil.rmtree(folder, ignore_errors=True)
