"""Prometheus, with the configuration in deploy/, against servers on loopback."""

import concurrent.futures
import contextlib
import json
import math
import re
import shutil
import signal
import subprocess
import urllib.parse
import urllib.request

import numpy as np
import pytest

import bitraster as br
from tests.e2e import raw
from tests.e2e.helpers import metric, noise, serving, wait_until
from tests.e2e.long_jobs import full_screen_faces
from tests.e2e.test_deployment import ROOT, dashboard_queries
from tests.e2e.test_device_memory import target_fit
from tests.e2e.test_host_limits import large_result, opening

MESH = br.shapes.blob(2)
RASTER = br.ops.rasterize(MESH, br.Camera.orbit(MESH, height=32, width=32))
# The faulty server's --flip_bit changes this image.
IMAGE = br.ops.antialias(RASTER, br.Resident(noise(1, 1, 32, 32, 3))).image

pytestmark = pytest.mark.skipif(not shutil.which("prometheus"), reason="needs prometheus")


def instance_of(server):
    return urllib.parse.urlsplit(server.metrics_url).netloc


class Prometheus:
    """The HTTP API of a running Prometheus."""

    def __init__(self, address):
        self.url = f"http://{address}/api/v1"

    def get(self, path, **parameters):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"{self.url}/{path}?{urllib.parse.urlencode(parameters)}") as reply:
            return json.load(reply)["data"]

    def values(self, query):
        """The query's results, without the NaN that an empty histogram or 0 / 0 gives."""
        found = [float(series["value"][1]) for series in self.get("query", query=query)["result"]]
        return [value for value in found if math.isfinite(value)]

    def labels(self, query):
        return [series["metric"] for series in self.get("query", query=query)["result"]]

    def firing(self):
        """Each alert's summary, by its name and its instance."""
        return {
            (x["labels"]["alertname"], x["labels"].get("instance")): x["annotations"]["summary"]
            for x in self.get("alerts")["alerts"]
            if x["state"] == "firing"
        }


@contextlib.contextmanager
def monitoring(folder, servers, more_jobs=()):
    """Runs our configuration on `servers`, with short intervals and alerts that fire at once."""
    yaml = pytest.importorskip("yaml", reason="needs PyYAML")
    source = ROOT / "deploy/prometheus"
    config = yaml.safe_load((source / "prometheus.yml").read_text())
    assert config.keys() == {"global", "rule_files", "scrape_configs"}  # None names another host.
    config["global"] |= {"scrape_interval": "1s", "evaluation_interval": "250ms"}
    (job,) = config["scrape_configs"]
    job["static_configs"] = [{"targets": [instance_of(server) for server in servers]}]
    config["scrape_configs"] += more_jobs
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    for name in config["rule_files"]:
        (folder / name).write_text(re.sub(r"\bfor: \w+", "for: 0s", (source / name).read_text()))

    log = folder / "log"
    with log.open("w") as file:
        flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data"]
        process = subprocess.Popen(
            ["prometheus", *flags, "--web.listen-address=127.0.0.1:0"], cwd=folder, stderr=file
        )
    try:
        wait_until(lambda: process.poll() is not None or "Server is ready" in log.read_text())
        assert "Server is ready" in log.read_text()
        yield Prometheus(re.search(r'"Listening on" .*address=(\S+)', log.read_text())[1])
    finally:
        process.kill()
        process.wait()


@contextlib.contextmanager
def frozen(server):
    """The server keeps its port, so that nothing else can take it, but does not answer."""
    server.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        server.process.send_signal(signal.SIGCONT)


def test_a_healthy_server_fills_every_panel_and_raises_no_alert(tmp_path):
    manual = (ROOT / "docs/operating.md").read_text()
    (autoscaling,) = re.findall(r"```text\n(rate\(.*?)```", manual, re.DOTALL)
    with (
        serving("--device=cpu", "--audit_fraction=1", "--profile_every=1") as (server, client),
        monitoring(tmp_path, [server]) as prometheus,
    ):
        assert wait_until(lambda: prometheus.values(autoscaling) == [0])

        # An open fit and an unread result keep the gauges above zero.
        with (
            client.optimize(target_fit(1), steps=1),
            raw.open_channel(server) as channel,
            raw.stream(channel, "RenderStream", opening(large_result(30))),
        ):
            empty = {autoscaling, *dashboard_queries()}

            def has_filled_all():
                client.evaluate(IMAGE)
                empty.difference_update([x for x in empty if any(prometheus.values(x))])
                return not empty

            assert wait_until(has_filled_all), empty

        for query, in_legend in dashboard_queries().items():
            assert all(in_legend <= labels.keys() for labels in prometheus.labels(query)), query
        (group,) = prometheus.get("rules")["groups"]
        assert {rule["health"] for rule in group["rules"]} == {"ok"}
        assert wait_until(lambda: prometheus.firing() == {})


@pytest.mark.usefixtures("faulty")
def test_each_alert_fires_for_its_cause(tmp_path):
    limits = ["--memory_limit_mb=64", "--host_memory_mb=64", "--threads=1"]
    with contextlib.ExitStack() as stack:
        server, client = stack.enter_context(serving("--flip_bit", "--audit_fraction=1", *limits))
        other, _ = stack.enter_context(serving())
        # In a cluster the job has another name. This one also stands in for another release.
        pods = {
            "job_name": "kubernetes-pods",
            "static_configs": [{"targets": [instance_of(other)]}],
            "metric_relabel_configs": [
                {"source_labels": ["numerics_version"], "regex": ".+"}
                | {"target_label": "numerics_version", "replacement": "another"}
            ],
        }
        seen = set()

        def expect(name, on, cause=lambda: None):
            key = (name, on and instance_of(on))

            def fires():
                cause()
                return prometheus.firing().get(key)

            assert wait_until(fires), f"{name} does not fire"
            seen.add(name)

        def is_quiet(name):
            return name not in {firing for firing, _ in prometheus.firing()}

        # The only mismatch comes before the first scrape, so its counter is never seen to rise.
        client.evaluate(IMAGE)
        assert wait_until(lambda: metric(server, 'bitraster_audits_total{result="mismatch"}') == 1)
        with frozen(other):
            prometheus = stack.enter_context(monitoring(tmp_path, [server], [pods]))
            expect("BitrasterAuditMismatch", server)
            assert is_quiet("BitrasterMixedNumericsVersions")
        expect("BitrasterMixedNumericsVersions", None)

        def refuse_a_call():
            with pytest.raises(br.LimitError):
                client.render(MESH, br.Camera.orbit(MESH, height=4096, width=4096))

        assert is_quiet("BitrasterCallsFail")
        expect("BitrasterCallsFail", server, refuse_a_call)

        def wait_behind_a_long_job():
            with (
                br.connect(server.address, timeout=2) as impatient,
                concurrent.futures.ThreadPoolExecutor() as pool,
            ):
                long_call = pool.submit(impatient.evaluate, full_screen_faces())
                while not long_call.done():
                    client.evaluate(br.ops.normalize(np.ones((1, 3))))

        expect("BitrasterQueueIsSlow", server, wait_behind_a_long_job)

        assert is_quiet("BitrasterHostMemoryIsNearlyFull")
        with (
            raw.open_channel(server) as channel,
            raw.stream(channel, "RenderStream", opening(large_result(60))),
        ):
            expect("BitrasterHostMemoryIsNearlyFull", server)

        with client.optimize(target_fit(59), steps=1) as fit:
            list(fit)
            expect("BitrasterMemoryIsNearlyFull", server)
        assert wait_until(lambda: is_quiet("BitrasterMemoryIsNearlyFull"))

        with frozen(server), frozen(other):
            expect("BitrasterDown", server)
            expect("BitrasterDown", other)
            assert wait_until(
                lambda: (
                    prometheus.firing().get(("BitrasterDown", instance_of(other)))
                    == f"{instance_of(other)} does not answer."
                )
            )

        (group,) = prometheus.get("rules")["groups"]
        assert seen == {rule["name"] for rule in group["rules"]}
