"""Each released value of the Helm chart keeps its default, and still has an effect."""

import json
import shutil

from tests.compat.releases import ROOT, run

CHART = "deploy/helm/bitraster"
# Between them, these settings turn on every part of the chart.
SETTINGS = ["gpus=1", 'autoscaling.enabled=true,access.tlsSecret="tls"']


def defaults_of(chart, folder):
    """Each value by its dotted path, as Helm reads it."""
    (folder / "templates").mkdir(parents=True)
    for name in ("Chart.yaml", "values.yaml"):
        shutil.copy(chart / name, folder)
    (folder / "templates/values.yaml").write_text("{{ toJson .Values }}")
    return dict(leaves(json.loads(run("helm", "template", folder).split("\n", 2)[2])))


def leaves(values, prefix=""):
    for name, value in values.items():
        if isinstance(value, dict) and value:
            yield from leaves(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def another(value):
    if isinstance(value, bool):
        return not value
    if isinstance(value, int | float):
        return value + 1
    return {str: "other", list: ["other"], dict: {"other": "other"}}[type(value)]


def has_effect(chart, path, default):
    def manifests(settings, value):
        values = f"{settings},{path}={json.dumps(value)}"
        return run("helm", "template", chart, "--set-json", values)

    return any(manifests(s, default) != manifests(s, another(default)) for s in SETTINGS)


def chart_breaks(released_chart, chart, folder):
    released, current = (
        defaults_of(released_chart, folder / "old"),
        defaults_of(chart, folder / "new"),
    )
    for path, default in released.items():
        if path not in current:
            yield f"{path} is gone"
        elif current[path] != default and path != "image":  # Its tag is the version.
            yield f"{path} changed its default from {default} to {current[path]}"
        elif not has_effect(chart, path, default):
            yield f"{path} has no effect"


def test_values(release, tmp_path):
    assert list(chart_breaks(release.tree / CHART, ROOT / CHART, tmp_path)) == []


def test_changes_are_noticed(release, tmp_path):
    chart = shutil.copytree(release.tree / CHART, tmp_path / "chart")
    for name, old, new in [
        ("values.yaml", "maxReplicas: 8", "maxReplicas: 9"),
        ("values.yaml", "extraFlags:", "flags:"),
        ("templates/deployment.yaml", ".Values.auditFraction", "0"),
    ]:
        (chart / name).write_text((chart / name).read_text().replace(old, new))
    assert {*chart_breaks(release.tree / CHART, chart, tmp_path)} == {
        "autoscaling.maxReplicas changed its default from 8 to 9",
        "extraFlags is gone",
        "auditFraction has no effect",
    }
