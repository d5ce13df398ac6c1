"""The Helm chart: its manifests against Kubernetes's schemas, and its arguments on a server."""

import contextlib
import json
import re
import shutil
import subprocess

import grpc
import numpy as np
import pytest

import bitraster as br
from bitraster.server_process import LocalServer
from tests.e2e.helpers import metric
from tests.e2e.test_deployment import ROOT, tool

CHART = ROOT / "deploy/helm/bitraster"
KUBERNETES_VERSIONS = ["1.25", "1.37"]
MIB = 1 << 20
TOKEN = "a-token-0123456789abcdef"
AWKWARD_TEXT = "a: \"b\" #c, {{ d }} <e> \\ é\n- 'f'"

ZONE = {"key": "topology.kubernetes.io/zone", "operator": "In", "values": ["a"]}
# The values that go into the pod's spec as they are.
POD_FIELDS = {
    "affinity": {
        "nodeAffinity": {
            "requiredDuringSchedulingIgnoredDuringExecution": {
                "nodeSelectorTerms": [{"matchExpressions": [ZONE]}]
            }
        }
    },
    "imagePullSecrets": [{"name": "registry"}],
    "nodeSelector": {"nvidia.com/gpu.present": "true"},
    "priorityClassName": "high",
    "runtimeClassName": "nvidia",
    "terminationGracePeriodSeconds": 130,
    "tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}],
}
CONTAINER_FIELDS = {
    "env": [
        {"name": "CUDA_MODULE_LOADING", "value": "EAGER"},
        {"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}},
    ],
    "image": "registry.example.com:5000/bitraster:0.1.0",
    "imagePullPolicy": "Always",
}
OPEN_ACCESS = {"tokenSecret": "", "allowUnauthenticated": True}
MUTUAL_TLS = {"tokenSecret": "", "tlsSecret": "tls", "mutualTls": True}
COMBINATIONS = {
    "defaults": {},
    "cpu": {"gpus": 0, "access": OPEN_ACCESS},
    "autoscaled": {"gpus": 2, "access": MUTUAL_TLS, "autoscaling": {"enabled": True}},
    "placed": POD_FIELDS | CONTAINER_FIELDS,
    "single": {"replicas": 1, "strategy": {"type": "Recreate"}, "resources": None},
}


def render(values, release="bitraster", chart=CHART):
    """The manifests, by kind."""
    yaml = pytest.importorskip("yaml", reason="needs PyYAML")
    text = tool(
        "helm",
        "template",
        release,
        chart,
        "--values=-",
        input=json.dumps(values),
        stderr=subprocess.PIPE,
    )
    return {manifest["kind"]: manifest for manifest in yaml.safe_load_all(text)}


def pod_of(manifests):
    return manifests["Deployment"]["spec"]["template"]


def container_of(manifests):
    (container,) = pod_of(manifests)["spec"]["containers"]
    return container


def flags_of(values):
    """Each flag's last value, which is the one that the server takes."""
    return dict(flag.partition("=")[::2] for flag in container_of(render(values))["args"])


def limited_to(memory, **values):
    return {"resources": {"requests": None, "limits": {"memory": memory}}, **values}


def schema_errors(manifests):
    schemas = pytest.importorskip("kubernetes_validate", reason="needs kubernetes-validate")
    errors = []
    for version in KUBERNETES_VERSIONS:
        for kind, manifest in manifests.items():
            try:
                assert schemas.validate(manifest, version, strict=True) == version
            except schemas.ValidationError as error:
                errors.append(f"{kind} in {version}, at {error.json_path}: {error.message}")
    return errors


@pytest.mark.parametrize("name", COMBINATIONS)
def test_manifests_fit_the_schemas_of_kubernetes(name):
    values = COMBINATIONS[name]
    tool("helm", "lint", "--strict", CHART, "--values=-", input=json.dumps(values))
    manifests = render(values)
    autoscaler = {"HorizontalPodAutoscaler"} if "autoscaling" in values else set()
    assert manifests.keys() == {"Deployment", "PodDisruptionBudget", "Service", *autoscaler}
    assert schema_errors(manifests) == []

    labels = pod_of(manifests)["metadata"]["labels"]
    assert manifests["Service"]["spec"]["selector"] == labels
    assert manifests["Service"]["spec"]["clusterIP"] == "None"
    for kind in ("Deployment", "PodDisruptionBudget"):
        assert manifests[kind]["spec"]["selector"] == {"matchLabels": labels}


@pytest.mark.parametrize(
    ("file", "field"),
    [
        ("autoscaler.yaml", "averageValue"),
        ("deployment.yaml", "maxSurge"),
        ("deployment.yaml", "readOnlyRootFilesystem"),
        ("disruption-budget.yaml", "maxUnavailable"),
        ("service.yaml", "selector"),
    ],
)
def test_a_misspelt_field_does_not_fit(file, field, tmp_path):
    chart = shutil.copytree(CHART, tmp_path / "chart")
    template = chart / "templates" / file
    template.write_text(template.read_text().replace(f"{field}:", f"{field}s:"))
    errors = schema_errors(render(COMBINATIONS["autoscaled"], chart=chart))
    assert [f"'{field}s'" in error for error in errors] == [True] * len(KUBERNETES_VERSIONS)


def test_values_reach_the_pod():
    manifests = render(COMBINATIONS["placed"])
    assert {name: pod_of(manifests)["spec"][name] for name in POD_FIELDS} == POD_FIELDS
    assert {name: container_of(manifests)[name] for name in CONTAINER_FIELDS} == CONTAINER_FIELDS


def test_an_upgrade_that_reuses_older_values_gets_the_defaults():
    newer = [*POD_FIELDS, "env", "imagePullPolicy", "podAnnotations", "podLabels", "strategy"]
    assert render(dict.fromkeys(set(newer) - {"tolerations"})) == render({})


@pytest.mark.parametrize(
    ("gpus", "devices", "limit"), [(0, "cpu", None), (1, "cuda:0", 1), (2, "cuda:0,cuda:1", 2)]
)
def test_the_server_is_given_each_of_the_pods_gpus(gpus, devices, limit):
    container = container_of(render({"gpus": gpus}))
    assert f"--device={devices}" in container["args"]
    assert container["resources"]["limits"].get("nvidia.com/gpu") == limit


def test_a_rollout_needs_no_spare_gpu():
    def strategy(**values):
        return render(values)["Deployment"]["spec"].get("strategy")

    assert strategy()["rollingUpdate"] == {"maxSurge": 0, "maxUnavailable": 1}
    assert strategy(gpus=0) is None
    # Kubernetes refuses a Recreate that also has a rollingUpdate.
    assert strategy(strategy={"type": "Recreate"}) == {"type": "Recreate"}


def test_text_stays_text():
    given = {"awkward": AWKWARD_TEXT, "number": 10_000_000, "flag": False, "empty": ""}
    text = {"awkward": AWKWARD_TEXT, "number": "10000000", "flag": "false", "empty": ""}
    values = {
        "access": {"tokenSecret": "123", "tlsSecret": "null"},
        "autoscaling": {"enabled": True, "metric": "queue:mean{a}"},
        "env": [{"name": name, "value": value} for name, value in given.items()],
        "extraFlags": [AWKWARD_TEXT],
        "imagePullSecrets": ["no", {"name": 7}],
        "nodeSelector": given,
        "podAnnotations": given | {"prometheus.io/scrape": False},
        "podLabels": given | {"app.kubernetes.io/name": "other"},
        "priorityClassName": "1000",
        "runtimeClassName": "true",
    }
    manifests = render(values, release="on")
    assert schema_errors(manifests) == []
    pod, container = pod_of(manifests), container_of(manifests)
    assert {entry["name"]: entry["value"] for entry in container["env"]} == text
    assert container["args"][-1] == AWKWARD_TEXT
    assert pod["spec"]["nodeSelector"] == text
    assert pod["spec"]["imagePullSecrets"] == [{"name": "no"}, {"name": "7"}]
    assert [volume["secret"]["secretName"] for volume in pod["spec"]["volumes"]] == ["null", "123"]
    assert pod["metadata"] == {
        "annotations": text | {"prometheus.io/scrape": "false", "prometheus.io/port": "9464"},
        "labels": text | manifests["Service"]["spec"]["selector"],
    }


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"access": {"tokenSecret": ""}}, "set access.tokenSecret"),
        ({"image": {"tag": "1"}}, "image is one string"),
        ({"env": {"NAME": "value"}}, "env is a list"),
    ],
)
def test_mistaken_values_are_refused(values, message):
    with pytest.raises(subprocess.CalledProcessError) as caught:
        render(values)
    assert message in caught.value.stderr


@pytest.mark.parametrize(
    ("memory", "mebibytes"),
    [
        ("16Gi", 16384),
        ("1.5Gi", 1536),
        ("1Ti", 1 << 20),
        ("3000Mi", 3000),
        ("8G", 7629),
        ("8e9", 7629),
        ("8000000000000m", 7629),
        (8_000_000_000, 7629),
    ],
)
def test_calls_get_a_quarter_of_the_limit_however_it_is_written(memory, mebibytes):
    assert flags_of(limited_to(memory))["--host_memory_mb"] == str(mebibytes // 4)


@pytest.mark.parametrize(
    ("gpus", "limit"),
    [(0, 256), (0, 1024), (0, 2048), (0, 3000), (0, 65536), (1, 512), (4, 2048), (8, 8192)],
)
def test_all_that_the_server_takes_fits_the_limit(gpus, limit):
    flags = flags_of(limited_to(f"{limit}Mi", gpus=gpus))
    calls = int(flags["--host_memory_mb"])
    assert ("--memory_limit_mb" in flags) == (gpus == 0)
    # "Host memory" in docs/limits.md.
    rows = [
        200 * gpus or 30,
        calls,
        max(calls / 2, min(512, limit / 4)),
        min(calls / 4, 1024),
        int(flags.get("--memory_limit_mb", 0)),
        gpus * min(512, limit / 16),
    ]
    assert 0.8 * limit < sum(rows) <= limit


def test_memory_flags_give_way():
    assert flags_of({"extraFlags": ["--host_memory_mb=99"]})["--host_memory_mb"] == "99"
    assert "--host_memory_mb" not in flags_of(limited_to(None))
    assert "--memory_limit_mb" not in flags_of({"gpus": 0, "extraFlags": ["--device=cuda:0"]})


@pytest.fixture(scope="module")
def secrets(tmp_path_factory):
    """A folder for each secret, with a file for each of its keys."""
    folder = tmp_path_factory.mktemp("secrets")
    for name in ("bitraster-tokens", "tls"):
        (folder / name).mkdir()
    (folder / "bitraster-tokens/tokens").write_text(TOKEN)
    request = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
        " -addext subjectAltName=IP:127.0.0.1 -subj /CN={0} -keyout {0}.key -out {0}.crt"
    )
    for command in (request.format("ca"), request.format("tls") + " -CA ca.crt -CAkey ca.key"):
        tool(*command.split(), cwd=folder / "tls", stderr=subprocess.PIPE)
    return folder


@contextlib.contextmanager
def running(manifests, secrets):
    """A server with the container's arguments and secrets, but on the CPU and on loopback."""
    container = container_of(manifests)
    volumes = {
        x["name"]: x["secret"]["secretName"] for x in pod_of(manifests)["spec"]["volumes"] or ()
    }
    flags = [re.sub(r"cuda:\d+", "cpu", flag) for flag in container["args"]]
    for mount in container["volumeMounts"] or ():
        folder = secrets / volumes[mount["name"]]
        flags = [flag.replace(f"={mount['mountPath']}/", f"={folder}/") for flag in flags]
    server = LocalServer(flags=["--listen=127.0.0.1:0", "--metrics_listen=127.0.0.1:0", *flags])
    try:
        yield server
    finally:
        server.stop()


@pytest.mark.parametrize("name", ["defaults", "cpu", "autoscaled"])
def test_the_server_starts_with_the_charts_arguments(name, secrets):
    tls = {"ca": "ca.crt", "cert": "tls.crt", "key": "tls.key"}
    credentials = {
        "defaults": br.Credentials(token=TOKEN),
        "cpu": br.Credentials(),
        "autoscaled": br.Credentials(**{key: secrets / "tls" / file for key, file in tls.items()}),
    }[name]
    manifests = render(COMBINATIONS[name] | {"auditFraction": 0.00001})
    cube = br.shapes.cube()
    with (
        running(manifests, secrets) as server,
        br.connect(server.address, credentials=credentials) as client,
    ):
        assert client.render(cube, br.Camera.orbit(cube, height=8, width=8)).alpha.max() == 1
        assert metric(server, "bitraster_host_memory_limit_bytes") == 4096 * MIB

        # The kubelet's gRPC probe has neither a token nor TLS.
        kind = "tcpSocket" if name == "autoscaled" else "grpc"
        for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
            assert container_of(manifests)[probe][kind] == {"port": 50051}
        if kind == "grpc":
            with grpc.insecure_channel(server.address, [("grpc.enable_http_proxy", 0)]) as channel:
                health = channel.unary_unary("/grpc.health.v1.Health/Check")(b"")
            assert health == b"\x08\x01"  # SERVING


def test_a_small_pod_refuses_what_it_cannot_hold(secrets):
    manifests = render(limited_to("256Mi", **COMBINATIONS["cpu"]))
    cube = br.shapes.cube()
    with running(manifests, secrets) as server, br.connect(server.address) as client:
        with pytest.raises(br.LimitError, match="the job needs"):
            client.render(cube, br.Camera.orbit(cube, height=2048, width=2048), outputs=["alpha"])
        with pytest.raises(br.LimitError, match=f"limit is {48 * MIB}"):
            client.evaluate(br.ops.normalize(np.ones((1, 8 * MIB, 3), np.float32)))
        with pytest.raises(br.LimitError, match=f"host's memory, over the limit of {64 * MIB}"):
            client.evaluate(br.ops.normalize(np.ones((8 * MIB, 3), np.float32)))
        assert client.render(cube, br.Camera.orbit(cube, height=256, width=256)).alpha.max() == 1
