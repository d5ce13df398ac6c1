"""A fit continues when its checkpoint cannot be written, and a failed fit keeps its file."""

import errno
import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest

import bitraster as br
from tests.e2e.helpers import serving

X = np.ones(3, np.float32)
PROBLEM = br.Problem({"square": br.losses.l2(X, [0, 2, 4])}, [br.Adam(X, 0.01)])


@pytest.fixture
def file(tmp_path):
    (tmp_path / "folder").mkdir()
    return tmp_path / "folder/checkpoint"


def saved_step(renderer, file):
    with renderer.optimize(PROBLEM, resume=file.read_bytes()) as fit:
        return fit.step


def fill_disk(monkeypatch):
    def fail(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", fail)


def test_periodic_writes_warn_and_recover(renderer, file, monkeypatch, recwarn):
    expected = list(renderer.optimize(PROBLEM, steps=60))[-1].fingerprint
    with renderer.optimize(PROBLEM, steps=60, checkpoint=file, checkpoint_seconds=0) as fit:
        for step in fit:
            fit.parameters()  # Keeps the server from running ahead, so each step is checkpointed.
            if step.number == 10:
                fill_disk(monkeypatch)
            if step.number == 20:
                assert (saved_step(renderer, file), list(file.parent.iterdir())) == (9, [file])
                monkeypatch.undo()
            if step.number == 30:
                assert saved_step(renderer, file) == 29
                shutil.rmtree(file.parent)
            if step.number == 40:
                file.parent.mkdir()
    full, removed = (str(warning.message) for warning in recwarn)
    assert f"No space left on device: '{file}'" in full
    assert f"No such file or directory: '{file}'" in removed
    assert (step.fingerprint, saved_step(renderer, file)) == (expected, 60)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("finish", [list, br.Fit.checkpoint, lambda fit: None])
def test_other_writes_raise_and_lose_nothing(renderer, file, finish):
    fit = renderer.optimize(PROBLEM, steps=20, checkpoint=file)
    next(step for step in fit if step.number == 10)
    file.parent.rmdir()
    with pytest.raises(FileNotFoundError) as caught, fit:
        finish(fit)
    assert caught.value.filename == str(file)
    resumed = renderer.optimize(PROBLEM, resume=caught.value.checkpoint)
    assert resumed.step == fit.step
    assert resumed.parameters().fingerprint == fit.parameters().fingerprint


def test_a_failed_write_does_not_hide_divergence(renderer, file):
    problem = br.Problem(PROBLEM.losses, [br.Sgd(X, 100)])
    fit = renderer.optimize(problem, steps=1000, checkpoint=file)
    file.parent.rmdir()
    with pytest.warns(RuntimeWarning, match="not saved"), pytest.raises(br.OutOfRangeError), fit:
        list(fit)


@pytest.mark.parametrize("kind", [KeyboardInterrupt, ZeroDivisionError])
@pytest.mark.parametrize(("after_change", "saved"), [(False, 29), (True, 5)])
def test_an_interrupted_iteration_is_repeated(renderer, file, kind, after_change, saved):
    def run(fail=False, **options):
        with renderer.optimize(PROBLEM, steps=50, **options) as fit:
            for step in fit:
                if step.number == 5:
                    fit.checkpoint()
                if step.number == 30:
                    if after_change:
                        fit.set_weight("square", 3)
                    if fail:
                        raise kind
                    fit.set_learning_rate(X, 0.1)
        return step.fingerprint

    with pytest.raises(kind):
        run(fail=True, checkpoint=file)
    assert saved_step(renderer, file) == saved
    assert run(checkpoint=file, resume=True) == run()


def test_the_checkpoint_of_a_draining_server_is_saved(renderer, file):
    with serving() as (server, client):
        fit = client.optimize(PROBLEM, steps=10**9, checkpoint=file, patience=0)
        next(step for step in fit if step.number == 10)
        server.process.terminate()
        with pytest.raises(br.UnavailableError), fit:
            all(fit)
    assert saved_step(renderer, file) == fit.step >= 10


def test_the_file_stays_put_when_the_directory_changes(renderer, file, monkeypatch):
    monkeypatch.chdir(file.parent)
    with renderer.optimize(PROBLEM, steps=3, checkpoint=file.name) as fit:
        monkeypatch.chdir("..")
        list(fit)
    assert saved_step(renderer, file) == 3


def test_what_a_killed_writer_left_is_removed(renderer, file):
    script = f"""
import os, pathlib, bitraster._io.checkpoints
os.fsync = lambda _: os.kill(os.getpid(), 9)
bitraster._io.checkpoints.write_checkpoint(pathlib.Path({str(file)!r}), b"half")
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    assert len(list(file.parent.iterdir())) == 1
    bystander = file.with_name(".checkpoint.original")
    bystander.touch()
    list(renderer.optimize(PROBLEM, steps=1, checkpoint=file, resume=True))
    assert set(file.parent.iterdir()) == {file, bystander}
