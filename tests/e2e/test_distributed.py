"""Fits on several ranks, as real torchrun processes on loopback."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import bitraster as br
from tests.e2e.helpers import assert_pinned, wait_until
from tests.e2e.photo_scenes import ball, write_photos
from tests.e2e.piece_scenes import mesh_fit
from tests.e2e.rank_program import DEATH_STEP, STEPS, problems
from tests.e2e.test_helm_chart import schema_errors

ROOT = Path(__file__).parents[2]
PROGRAM = ["-m", "tests.e2e.rank_program"]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def start(command, **variables):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"} | variables
    return subprocess.Popen(command, cwd=ROOT, env=environment, text=True, **pipes)


def start_torchrun(ranks, *arguments, **variables):
    command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
    command += ["--master-addr=127.0.0.1", f"--master-port={free_port()}", *map(str, arguments)]
    return start(command, **variables)


def finish(process, succeeds=True):
    try:
        output = process.communicate(timeout=300)[0]
    finally:
        process.terminate()
    assert (process.returncode == 0) == succeeds, output
    return output


def findings(folder, ranks):
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(ranks)]


@pytest.fixture(scope="module")
def expected(cpu):
    """Each fit's last fingerprint on a plain server."""
    found = {}
    for name, problem in problems(cpu).items():
        with cpu.optimize(problem, steps=STEPS) as fit:
            first, *_, last = fit
            rows = len(fit.parameters()[problem.parameters[0].tensor])
        assert last.loss < 0.6 * first.loss
        assert name == "mesh" or rows > 100
        found[name] = last.fingerprint
        assert_pinned(cpu, f"a fit of {name} for ranks", last.fingerprint)
    return found


def check_whole_fits(cpu, folder, expected, devices):
    ranks = len(devices)
    gpus = ",".join(str(rank) for rank, device in enumerate(devices) if device != "cpu")
    finish(start_torchrun(ranks, *PROGRAM, "whole_fits", folder, GPU_RANKS=gpus))
    with cpu.optimize(mesh_fit(cpu, 12, None), steps=3) as fit:
        on_all_views = list(fit)[-1].fingerprint
    for rank, found in enumerate(findings(folder, ranks)):
        for name, fingerprint in expected.items():
            assert found[name] == [fingerprint, devices[rank], ranks]
        fingerprint, loaded = found["all views"]
        own = list(range(12 * rank // ranks, 12 * (rank + 1) // ranks))
        assert fingerprint == found.get("afterwards", fingerprint) == on_all_views
        assert loaded == own * (1 if ranks == 1 else 2)  # For the fingerprint, and for all steps.
    for name, problem in problems(cpu).items():
        with cpu.optimize(problem, steps=STEPS, resume=(folder / name).read_bytes()) as fit:
            assert fit.step == DEATH_STEP
            assert list(fit)[-1].fingerprint == expected[name]


@pytest.mark.parametrize("ranks", [1, 2, 3, 4])
def test_any_number_of_ranks_ends_on_one_fingerprint(cpu, tmp_path, expected, ranks):
    """The Gaussians have 3 views in a step, so a fourth rank has none."""
    check_whole_fits(cpu, tmp_path, expected, ["cpu"] * ranks)


@pytest.mark.cuda_torch
def test_a_gpu_rank_works_beside_cpu_ranks(cuda_torch, cpu, tmp_path, expected):
    check_whole_fits(cpu, tmp_path, expected, ["cpu", "cuda:0", "cpu"])


@pytest.mark.cuda_torch
def test_nccl_reduces_the_engines_own_memory(cuda_torch, tmp_path, expected):
    finish(start_torchrun(1, *PROGRAM, "one_rank_of_nccl", tmp_path))
    assert findings(tmp_path, 1) == [[expected["mesh"], True, ["gloo", "gloo", "nccl"]]]


def test_when_a_rank_dies_the_job_restarts_or_resumes_on_fewer(tmp_path, expected):
    """Of 3 ranks, one dies in the mesh's fit. Of the next 2, one dies in the Gaussians'."""
    finish(start_torchrun(3, *PROGRAM, "dying_fits", tmp_path), succeeds=False)
    finish(start_torchrun(2, "--max-restarts=1", *PROGRAM, "dying_fits", tmp_path))
    for found in findings(tmp_path, 2):
        assert {name: found[name] for name in expected} == expected
        assert found["mesh from"] == STEPS
        assert 0 < found["gaussians from"] <= DEATH_STEP


def test_the_others_say_that_a_rank_has_died(tmp_path):
    """Without torchrun, which would stop them itself."""
    place = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), "WORLD_SIZE": "3"}
    command = [sys.executable, *PROGRAM, "dying_fits", tmp_path]
    ranks = [start(command, RANK=rank, **place) for rank in "012"]
    outputs = [finish(rank, succeeds=False) for rank in ranks]
    for rank in (0, 1):
        assert re.search(
            f"RankError: another rank has stopped.* so rank {rank} stops", outputs[rank]
        )


def test_ranks_that_disagree_are_refused(tmp_path):
    finish(start_torchrun(2, *PROGRAM, "mistakes", tmp_path))
    first, second = findings(tmp_path, 2)
    for mistake, message in {
        "weights": "InvalidArgumentError: ranks 0 and 1 differ in the problem's losses",
        "targets": 'InvalidArgumentError: ranks 0 and 1 differ in the problem\'s tensor "target"',
        "numerics": "VersionError: rank 0 has numerics version 1, and rank 1 has 2",
        "change": "RankError: .*the ranks differ after step 0",
        "resize": "RankError: .*the ranks differ after step 0",
        "replace": "RankError: .*the ranks differ after step 0",
        "checkpoint": "InvalidArgumentError: checkpoint: there is no folder",
    }.items():
        assert re.match(message, first[mistake])
        assert first[mistake] == second[mistake]
    for mistake, message in {
        "exception": "ZeroDivisionError",
        "pin": "VersionError: the request pins numerics version 2",
        "row": 'InvalidArgumentError: row 11 of tensor "target" holds a NaN',
    }.items():
        assert re.match(message, second[mistake])
        assert first[mistake].startswith("RankError: another rank has stopped")
    assert first["device"] == second["device"].replace(
        "LimitError:", "RankError: rank 1 could not start:"
    )


def test_the_command_runs_under_torchrun_and_resumes_after_a_signal(tmp_path):
    br.save_mesh(tmp_path / "blob.ply", br.shapes.blob(2))
    fit = ["-m", "bitraster", "fit", tmp_path / "blob.ply", "--device=cpu", "--steps=300"]
    fit += ["--size=24", "--subdivisions=2", "--batch-size=5", "--output"]
    alone = finish(start([sys.executable, *fit, tmp_path / "alone"]))

    stopped = start_torchrun(3, *fit, tmp_path / "ranks")
    for line in stopped.stdout:
        if "loss" in line:
            stopped.send_signal(signal.SIGTERM)
            break
    assert "add --resume" in finish(stopped, succeeds=False)
    assert wait_until((tmp_path / "ranks" / "history.npz").exists)
    refused = start_torchrun(2, "--max-restarts=1", *fit, tmp_path / "ranks")
    assert finish(refused, succeeds=False).count("checkpoint exists") >= 2
    output = finish(start_torchrun(2, *fit, tmp_path / "ranks", "--resume"))
    last = r"step 300, fingerprint \w+"
    assert re.findall(last, output) == [re.search(last, alone)[0]]
    for name in ("mesh.ply", "fit.gif", "loss.png"):
        assert (tmp_path / "ranks" / name).read_bytes() == (tmp_path / "alone" / name).read_bytes()


def test_the_kubernetes_job_is_valid_and_its_command_fits_gaussians_on_two_nodes(tmp_path):
    yaml = pytest.importorskip("yaml", reason="needs PyYAML")
    text = (ROOT / "deploy/kubernetes/fit.yaml").read_text()
    manifests = {manifest["kind"]: manifest for manifest in yaml.safe_load_all(text)}
    assert not schema_errors(manifests)
    job, service = manifests["Job"], manifests["Service"]["metadata"]["name"]
    pod = job["spec"]["template"]["spec"]
    assert pod["subdomain"] == service
    command = " ".join(pod["containers"][0]["command"] + pod["containers"][0]["args"])
    for old, new in {
        f"{job['metadata']['name']}-0.{service}": "127.0.0.1",
        "29500": str(free_port()),
        "/data": str(tmp_path),
        "torchrun": f"{sys.executable} -m torch.distributed.run",
    }.items():
        assert old in command
        command = command.replace(old, new)
    write_photos(tmp_path / "photos", ball, views=9, lens={"w": 32, "h": 32, "fl_x": 50})
    options = ["--steps=30", "--max-gaussians=300", "--device=cpu"]
    nodes = [
        start([*command.replace("$(JOB_COMPLETION_INDEX)", str(i)).split(), *options])
        for i in range(job["spec"]["completions"])
    ]
    outputs = [finish(node) for node in nodes]
    alone = [sys.executable, "-m", "bitraster", "fit", tmp_path / "photos", "--gaussians"]
    finish(start([*alone, "--batch-size=4", "--output", tmp_path / "alone", *options]))
    assert "fingerprint" in outputs[0]
    assert "fingerprint" not in outputs[1]
    assert (tmp_path / "fit/scene.ply").read_bytes() == (tmp_path / "alone/scene.ply").read_bytes()


def test_rows_on_demand_are_checked(renderer):
    with pytest.raises(br.InvalidArgumentError, match="not \\[2\\] and int64"):
        br.distributed.OnDemand(int, [2], np.int64)
    rows = br.distributed.OnDemand(lambda i: np.zeros(3 + i), (2, 3))
    with pytest.raises(br.InvalidArgumentError, match=r"row 1 of .* \[4\]; expected float32 \[3\]"):
        renderer.evaluate(br.array.sum(rows))
