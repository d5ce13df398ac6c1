"""What each rank of test_distributed.py runs. It writes its findings to FOLDER/RANK.json."""

import dataclasses
import json
import os
import signal
import sys
from pathlib import Path

import numpy as np

import bitraster as br
from bitraster import distributed
from tests.e2e.piece_scenes import gaussian_fit, mesh_fit

STEPS = 200
DEATH_STEP = 70
RANK = distributed.rank()
DEVICE = "cuda:0" if str(RANK) in os.environ.get("GPU_RANKS", "").split(",") else "cpu"


def problems(renderer, wrap=lambda pixels: pixels):
    return {
        "mesh": mesh_fit(renderer, wrap=wrap),
        "gaussians": gaussian_fit(renderer, "clone_and_split", STEPS),
    }


def on_demand(loaded):
    def wrap(pixels):
        def load(row):
            loaded.append(row)
            return pixels[row]

        return distributed.OnDemand(load, pixels.shape, pixels.dtype)

    return wrap


def whole_fits(renderer, folder):
    """Rank 1 cuts its share again, and the last rank looks at the fit by itself."""
    found = {}
    for name, problem in problems(renderer, on_demand([])).items():
        with distributed.optimize(
            problem, steps=STEPS, device=DEVICE, max_piece_views=int(RANK == 1)
        ) as fit:
            for step in fit:
                report = fit.report
                if step.number == DEATH_STEP and distributed.world_size() - 1 == RANK:
                    fit.preview(*problem.previews)
                    (folder / name).write_bytes(fit.checkpoint())
        found[name] = [step.fingerprint, report.device, report.devices]

    loaded = []
    problem = mesh_fit(renderer, 12, None, wrap=on_demand(loaded))
    with distributed.optimize(problem, steps=3, device=DEVICE) as fit:
        found["all views"] = [list(fit)[-1].fingerprint, loaded.copy()]
    if RANK == 0:
        found["afterwards"] = fit.parameters().fingerprint
    return found


def one_rank_of_nccl(renderer, folder):
    """NCCL takes only one rank on a GPU, and a program that runs alone would have no group."""
    br._transport.launch.place_in_job = lambda: (0, 2)
    with distributed.optimize(problems(renderer)["mesh"], steps=STEPS, device="cuda:0") as fit:
        groups = sys.modules["torch.distributed"].distributed_c10d._world.pg_map.values()
        return [list(fit)[-1].fingerprint, fit.report.exchanged_bytes > 0, [x[0] for x in groups]]


def dying_fits(renderer, folder):
    """The last rank dies in the first fit that has no checkpoint."""
    found = {}
    for name, problem in problems(renderer).items():
        options = {"checkpoint": folder / name, "resume": True, "checkpoint_seconds": 0.2}
        with distributed.optimize(problem, steps=STEPS, device=DEVICE, **options) as fit:
            found[f"{name} from"] = first = fit.step
            for step in fit:
                if (first, step.number, RANK) == (0, DEATH_STEP, distributed.world_size() - 1):
                    os.kill(os.getpid(), signal.SIGKILL)
            found[name] = fit.parameters().fingerprint
    return found


def mistakes(renderer, folder):
    """What each rank is told when rank 1 does something else."""
    problem = mesh_fit(renderer)
    texels, target = problem.parameters[1].tensor, problem.batch.tensors[-1]

    def error_of(problem, act=lambda fit: None, **options):
        try:
            with distributed.optimize(
                problem, steps=3, device=DEVICE, timeout=60, **options
            ) as fit:
                act(fit)
                list(fit)
        except (br.BitrasterError, ZeroDivisionError) as error:
            return f"{type(error).__name__}: {error}"
        return None

    found = {
        "weights": error_of(dataclasses.replace(problem, weights={"smooth": 1 + RANK})),
        "targets": error_of(mesh_fit(renderer, wrap=lambda pixels: pixels // (1 + RANK))),
        "change": error_of(problem, lambda fit: fit.set_weight("smooth", 1 + RANK)),
        "resize": error_of(
            problem, lambda fit: RANK and fit.resize(br.Resize(texels, texels[::2]))
        ),
        "replace": error_of(problem, lambda fit: RANK and fit.replace(target, target[::-1])),
        "device": error_of(problem, memory_limit_mb=RANK),
        "exception": error_of(problem, lambda fit: 1 / (1 - RANK)),
        "pin": error_of(problem, numerics_version=1 + RANK),
        "checkpoint": error_of(problem, checkpoint=folder / "missing" / "checkpoint"),
    }

    def damaged(pixels):
        floats = np.float32(pixels)
        floats[11, 0, 0, 0] = np.nan
        return distributed.OnDemand(floats.__getitem__, floats.shape)

    found["row"] = error_of(mesh_fit(renderer, wrap=damaged))
    if RANK == 1:
        info = type(renderer.info())(numerics_version=2)
        br._transport.embedding.EmbeddedTransport.server_info = lambda self: info
    return found | {"numerics": error_of(problem)}


if __name__ == "__main__":
    place = Path(sys.argv[2])
    findings = globals()[sys.argv[1]](br.embedded("cpu"), place)
    (place / f"{RANK}.json").write_text(json.dumps(findings))
