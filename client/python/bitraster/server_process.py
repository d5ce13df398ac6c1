"""A server in a child process."""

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
    """$BITRASTER_SERVER, or the program in this package, or beside this Python, or on PATH."""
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
    """Listens on a Unix socket in a folder that only this user can enter, unless `flags` differ."""

    def __init__(self, device: str = "auto", flags: Sequence[str] = ()) -> None:
        program = find_server()
        short = len(tempfile.gettempdir()) < 60  # A socket's path has at most 107 bytes.
        folder = Path(tempfile.mkdtemp(prefix="bitraster-", dir=None if short else "/tmp"))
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
                start_new_session=True,  # Ctrl-C is for the client, which may want a last call.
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
