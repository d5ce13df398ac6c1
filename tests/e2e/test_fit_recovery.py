"""`bitraster fit` loses nothing to signals, failed writes or a bad history."""

import contextlib
import os
import pty
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from bitraster._cli import fit_command
from bitraster._cli.main import main
from bitraster.server_process import LocalServer
from tests.e2e.test_fit_command import write_dataset

STEPS = 400
RESULTS = ("checkpoint", "mesh.ply", "loss.png", "fit.gif")


@pytest.fixture(scope="module")
def command(renderer, tmp_path_factory):
    target = tmp_path_factory.mktemp("target")
    write_dataset(renderer, target, transparent=True)
    return ["fit", str(target), "--size=8", "--subdivisions=1", f"--steps={STEPS}"]


@pytest.fixture(scope="module")
def whole(command, tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    assert main([*command, "-o", str(folder)]) == 0
    return folder


@contextlib.contextmanager
def running(command, folder, prefix=(), terminal=False):
    """Gives the process once it has taken a step, and the other end of its stdout and stderr."""
    ours, theirs = pty.openpty() if terminal else os.pipe()
    process = subprocess.Popen(
        [*prefix, sys.executable, "-m", "bitraster", *command, "-o", folder],
        stdin=subprocess.DEVNULL,
        stdout=theirs,
        stderr=theirs,
        env=os.environ | {"TQDM_MININTERVAL": "0.01", "TQDM_NCOLS": "200", "TQDM_NROWS": "9"},
    )
    os.close(theirs)
    try:
        with os.fdopen(ours, "rb") as output:
            seen = b""
            while b"loss" not in seen:
                more = output.read1()
                assert more, seen
                seen += more
            yield process, output
    finally:
        process.kill()
        process.wait()


def private_server(process):
    (child,) = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
    return int(child)


def step_in(folder):
    return int.from_bytes((folder / "checkpoint").read_bytes()[24:32], "little")


def assert_same(folder, whole, names=RESULTS):
    for name in names:
        assert (folder / name).read_bytes() == (whole / name).read_bytes(), name


def resume(command, folder):
    assert main([*command, "-o", str(folder), "--resume"]) == 0


@pytest.fixture(scope="module")
def half(command, tmp_path_factory):
    folder = tmp_path_factory.mktemp("half")
    with running(command, folder) as (process, _):
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
    return folder


@pytest.mark.parametrize(
    ("number", "how"),
    [
        (signal.SIGTERM, "twice"),
        (signal.SIGTERM, "with its server"),
        (signal.SIGTERM, "remote server gone"),
        (signal.SIGHUP, "with its server"),
        (signal.SIGHUP, "terminal gone"),
        (signal.SIGHUP, "pipe gone"),
    ],
)
def test_a_signal_saves_the_fit(command, whole, tmp_path, number, how):
    server = LocalServer() if how == "remote server gone" else None
    flags = [f"--server={server.address}"] if server else []
    with running([*command, *flags], tmp_path, terminal=how == "terminal gone") as (process, out):
        if how in ("terminal gone", "pipe gone"):
            out.close()
        if how == "with its server":
            os.kill(private_server(process), number)
        if server:
            server.stop()
        process.send_signal(number)
        if how == "twice":
            time.sleep(0.002)
            process.send_signal(number)
        assert process.wait(60) == 128 + number
    assert 0 < step_in(tmp_path) < STEPS
    resume(command, tmp_path)
    assert_same(tmp_path, whole)


def test_nohup_keeps_the_fit_going(command, whole, tmp_path):
    with running(command, tmp_path, prefix=["nohup"]) as (process, output):
        output.close()
        process.send_signal(signal.SIGHUP)
        assert process.wait(120) == 0
    assert_same(tmp_path, whole)


@pytest.mark.parametrize("pause", [0.1, 1.5])
def test_a_second_signal_abandons_a_step_that_never_ends(command, whole, tmp_path, pause):
    server = LocalServer()
    try:
        with running([*command, f"--server={server.address}"], tmp_path) as (process, _):
            server.process.send_signal(signal.SIGSTOP)
            process.terminate()
            time.sleep(pause)
            assert process.poll() is None
            process.terminate()
            assert process.wait(15) == 143
    finally:
        server.process.send_signal(signal.SIGCONT)
        server.stop()
    resume(command, tmp_path)
    assert_same(tmp_path, whole)


@pytest.mark.parametrize("name", [*RESULTS, "history.npz"])
def test_one_failed_output_hinders_no_other(command, whole, tmp_path, capsys, monkeypatch, name):
    replace = Path.replace

    def refuse(partial, path):
        if path.name == name:
            raise PermissionError(13, "Permission denied")
        return replace(partial, path)

    shutil.copy(whole / "checkpoint", tmp_path)
    shutil.copy(whole / "history.npz", tmp_path)
    monkeypatch.setattr(Path, "replace", refuse)
    assert main([*command, "-o", str(tmp_path), "--resume"]) == 1
    said = capsys.readouterr()
    assert f"cannot write {tmp_path / name}: Permission denied" in said.err
    assert name not in said.out.replace(str(tmp_path), "")
    assert_same(tmp_path, whole, set(RESULTS) - {name})
    assert not list(tmp_path.glob(".*"))


def test_a_removed_folder_is_made_again(command, whole, tmp_path):
    with running(command, tmp_path / "out") as (process, output):
        shutil.rmtree(tmp_path / "out")
        output.read()
        assert process.wait(60) == 0
    assert_same(tmp_path / "out", whole)


def test_each_periodic_checkpoint_has_its_history(command, tmp_path, monkeypatch):
    save, seen = fit_command._Folder.save_progress, []

    def save_and_look(*arguments):
        save(*arguments)
        with np.load(tmp_path / "history.npz") as history:
            assert history["loss_steps"].tolist() == list(range(1, step_in(tmp_path) + 1))
        seen.append(step_in(tmp_path))

    monkeypatch.setattr(fit_command, "_CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(fit_command._Folder, "save_progress", save_and_look)
    assert main([*command, "--steps=4", "-o", str(tmp_path)]) == 0
    assert set(seen) == {1, 2, 3, 4}


def rewrite(path, **changes):
    with np.load(path) as file:
        arrays = dict(file)
    arrays |= {name: change(arrays[name]) for name, change in changes.items()}
    np.savez(path, **{name: array for name, array in arrays.items() if array is not None})


def flip_a_byte(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 0xFF
    path.write_bytes(data)


DAMAGE = {
    "empty": lambda path: path.write_bytes(b""),
    "text": lambda path: path.write_text("history"),
    "truncated": lambda path: os.truncate(path, path.stat().st_size // 2),
    "flipped": flip_a_byte,
    "other arrays": lambda path: np.savez(path, x=np.ones(3)),
    "too large": lambda path: np.savez_compressed(path, frames=np.zeros(1 << 24, np.uint8)),
    "pickled": lambda path: rewrite(path, losses=lambda x: x.astype(object)),
    "other terms": lambda path: rewrite(path, losses=lambda x: x[:, :1]),
    "not finite": lambda path: rewrite(path, losses=lambda x: x * np.nan),
    "other frames": lambda path: rewrite(path, frames=lambda x: x[:, :5]),
    "few steps": lambda path: rewrite(path, loss_steps=lambda x: x[1:]),
    "another fit's": lambda path: rewrite(path, problem=lambda _: "0" * 64),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_bad_history_is_named_and_ignored(command, whole, half, tmp_path, capsys, damage):
    shutil.copy((half if damage == "truncated" else whole) / "checkpoint", tmp_path)
    DAMAGE[damage](Path(shutil.copy(whole / "history.npz", tmp_path)))
    resume(command, tmp_path)
    assert f"ignoring {tmp_path / 'history.npz'}" in capsys.readouterr().err
    assert_same(tmp_path, whole, ["checkpoint", "mesh.ply"])


@pytest.mark.parametrize("history", ["ahead", "behind", "without a digest"])
def test_a_history_that_ends_at_another_step_is_used(
    command, whole, half, tmp_path, capsys, history
):
    shutil.copy((half if history == "ahead" else whole) / "checkpoint", tmp_path)
    shutil.copy((half if history == "behind" else whole) / "history.npz", tmp_path)
    if history == "without a digest":
        rewrite(tmp_path / "history.npz", problem=lambda _: None)
    resume(command, tmp_path)
    assert "ignoring" not in capsys.readouterr().err
    assert_same(tmp_path, whole, RESULTS[:2] if history == "behind" else RESULTS)
