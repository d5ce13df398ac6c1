"""The files in deploy/, against a live server and their own tools; and the Go client's bits."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import bitraster as br
from tests.e2e.helpers import scrape, serving

ROOT = Path(__file__).parents[2]


def tool(*command, **options):
    if not shutil.which(command[0]):
        pytest.skip(f"needs {command[0]}")
    return subprocess.run(
        command, **{"cwd": ROOT, "check": True, "text": True, "stdout": subprocess.PIPE} | options
    ).stdout


def dashboard_queries():
    """Each query, with Grafana's variable filled in, and the labels that its legend shows."""
    panels = json.loads((ROOT / "deploy/grafana/dashboard.json").read_text())["panels"]
    return {
        target["expr"].replace("$__rate_interval", "1m"): set(
            re.findall(r"{{(\w+)}}", target["legendFormat"])
        )
        for panel in panels
        for target in panel["targets"]
    }


def test_rules_dashboard_and_manual_name_only_live_metrics(tmp_path):
    mesh = br.shapes.cube()
    with serving() as (server, client):
        client.render(mesh, br.Camera.orbit(mesh, height=8, width=8))
        live = scrape(server)
    samples = set(re.findall(r"^bitraster_\w+", live, re.MULTILINE))
    for file in ("deploy/prometheus/rules.yml", "deploy/grafana/dashboard.json"):
        named = set(re.findall(r"bitraster_\w+", (ROOT / file).read_text()))
        assert len(named) > 5
        assert named <= samples
    documented = re.findall(
        r"^\| `(bitraster_\w+)`", (ROOT / "docs/operating.md").read_text(), re.MULTILINE
    )
    assert set(documented) == set(re.findall(r"# TYPE (bitraster_\w+)", live))

    tool(
        "promtool",
        "check",
        "metrics",
        input="".join(line for line in live.splitlines(True) if "exposer_" not in line),
    )
    tool("promtool", "check", "config", "deploy/prometheus/prometheus.yml")
    rules = [{"record": f"query_{i}", "expr": query} for i, query in enumerate(dashboard_queries())]
    (tmp_path / "rules").write_text(json.dumps({"groups": [{"name": "dashboard", "rules": rules}]}))
    tool("promtool", "check", "rules", tmp_path / "rules")


@pytest.mark.parametrize("profile", ["gpu", "cpu"])
def test_compose_file(profile):
    services = json.loads(tool("docker-compose", "--profile", profile, "config", "--format=json"))[
        "services"
    ]
    assert services.keys() == {f"server-{profile}", "prometheus", "grafana"}
    assert {port["host_ip"] for service in services.values() for port in service["ports"]} == {
        "127.0.0.1"
    }


def test_go_example_gives_pythons_fingerprints():
    cube = br.shapes.cube()
    cube = cube.replace(attributes=(cube.vertices + 1) / 2)
    camera = br.Camera.look_at([3, 2, 5], height=64, width=64)
    rotation = np.array([1, 0.125, -0.125, 0.0625])
    with serving() as (server, client):
        words = tool(
            "go", "run", "./examples/pose", "-server", server.address, cwd=ROOT / "client/go"
        ).split()
        photo = client.render(cube, camera, outputs=["color"])
        loss = br.losses.l2(
            br.ops.render_mesh(cube.transformed(br.pose(rotation)), camera).color, photo.color
        )
        *_, last = client.optimize(
            br.Problem({"loss": loss}, [br.Adam(rotation, 0.01, unit_quaternions=True)]), steps=200
        )
    assert (words[1], words[3]) == (photo.fingerprint, last.fingerprint)
    assert float(words[5]) < 0.5
