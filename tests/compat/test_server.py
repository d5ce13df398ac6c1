"""The released flags and metrics of the server."""

import json
import subprocess
from pathlib import Path

import pytest

from bitraster.server_process import LocalServer, find_server
from tests.compat.server_surface import exposition_after_some_calls, flags_in, metrics_in

# Command lines with which a server must start. Between them they hold every released flag.
COMMAND_LINES = [
    "--listen=127.0.0.1:0 --metrics_listen=127.0.0.1:0 --device=auto --allow_unauthenticated",
    "--listen=unix:socket --metrics_listen= --device=cpu,cpu --exit_with_stdin=true",
    "--lanes=2 --threads=1 --memory_limit_mb=64 --cache_mb=1 --max_upload_mb=1",
    "--lanes=0 --threads=0 --memory_limit_mb=0 --cache_mb=0 --max_upload_mb=0",
    "--max_calls=1 --max_fits=1 --drain_seconds=0 --audit_fraction=1 --profile_every=0",
    "--max_calls=4096 --max_fits=1024 --drain_seconds=600 --audit_fraction=0.01 --profile_every=1",
    "--memory_limit_mb=1000000 --cache_mb=100000 --max_upload_mb=1000000",
    "--listen=127.0.0.1:0 --tls_cert=cert --tls_key=key --tls_client_ca=cert --tokens=tokens",
]


@pytest.fixture(scope="session")
def recorded(release):
    return json.loads((release.recorded / "server.json").read_text())


@pytest.fixture(scope="module")
def help_text():
    return subprocess.run([find_server(), "--help"], capture_output=True, text=True).stdout


@pytest.fixture(scope="module")
def exposition():
    return exposition_after_some_calls()


def flag_breaks(released, current):
    for name, default in released.items():
        if name not in current:
            yield f"--{name} is gone"
        elif current[name] != default:
            yield f"--{name} changed its default from {default} to {current[name]}"


def metric_breaks(released, current):
    for name, old in released.items():
        if name not in current:
            yield f"{name} is gone"
            continue
        if current[name]["type"] != old["type"]:
            yield f"{name} is no longer a {old['type']}"
        for label, values in old["labels"].items():
            if label not in current[name]["labels"]:
                yield f"{name} lost the label {label}"
            elif lost := [v for v in values if v not in current[name]["labels"][label]]:
                yield f"{name} lost {label}={','.join(lost)}"


def test_flags_and_their_defaults(recorded, help_text):
    assert list(flag_breaks(recorded["flags"], flags_in(help_text))) == []


def test_released_values_are_accepted(recorded, keys, monkeypatch):
    tried = {word[2:].partition("=")[0] for line in COMMAND_LINES for word in line.split()}
    assert recorded["flags"].keys() <= tried
    monkeypatch.setenv("BITRASTER_SERVER", str(Path(find_server()).resolve()))
    monkeypatch.chdir(keys)
    for line in COMMAND_LINES:
        LocalServer("cpu", line.split()).stop()  # It raises unless the server starts.


def test_metrics_with_their_types_and_labels(recorded, exposition):
    assert list(metric_breaks(recorded["metrics"], metrics_in(exposition))) == []


def test_changes_are_noticed(help_text, exposition):
    changed = help_text.replace("--max_fits (", "--most_fits (").replace(" auto;", " cpu;")
    assert list(flag_breaks(flags_in(help_text), flags_in(changed))) == [
        "--device changed its default from auto to cpu",
        "--max_fits is gone",
    ]
    changed = exposition
    for old, new in [
        ("_open_fits", "_fits"),
        ("_open_calls gauge", "_open_calls counter"),
        ('direction="', 'way="'),
        ('"mismatch"', '"differs"'),
    ]:
        changed = changed.replace(old, new)
    assert {*metric_breaks(metrics_in(exposition), metrics_in(changed))} == {
        "bitraster_open_fits is gone",
        "bitraster_open_calls is no longer a gauge",
        "bitraster_moved_bytes_total lost the label direction",
        "bitraster_audits_total lost result=mismatch",
    }
