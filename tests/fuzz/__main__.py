"""Replays each fuzzer's corpus, with the seeds. With --seconds it adds to the corpus."""

import argparse
import io
import subprocess
import tarfile
import tempfile
from pathlib import Path

from tests.fuzz.seeds import request_seeds

TARGETS = ("requests", "checkpoints")


def run(program, *arguments):
    # gRPC's threads free memory late, so leaks are looked for at the end, not after each input.
    limits = ["-timeout=60", "-detect_leaks=0", "-max_len=16384", f"-artifact_prefix={program}-"]
    result = subprocess.run(
        [program, *limits, *arguments], stderr=subprocess.PIPE, text=True, errors="replace"
    )
    if result.returncode != 0:
        raise SystemExit(result.stderr[-6000:])
    print(f"{program.name}: {result.stderr.splitlines()[-1]}", flush=True)


def pack(folder, archive):
    with tarfile.open(archive, "w:xz") as tar:
        for path in sorted(folder.iterdir(), key=Path.read_bytes):  # Neighbours compress better.
            entry = tarfile.TarInfo(path.name[:8])
            entry.size = path.stat().st_size
            tar.addfile(entry, io.BytesIO(path.read_bytes()))


def fuzz(program, archive, seeds, seconds, folder):
    corpus, kept = folder / "corpus", folder / "kept"
    corpus.mkdir()
    kept.mkdir()
    if archive.exists():
        with tarfile.open(archive) as tar:
            tar.extractall(corpus, filter="data")
    for i, seed in enumerate(seeds):
        (corpus / f"seed-{i}").write_bytes(seed)
    run(program, corpus, f"-max_total_time={seconds}" if seconds else "-runs=0")
    if seconds:
        run(program, "-set_cover_merge=1", "-use_counters=0", kept, corpus)
        pack(kept, archive)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("build", type=Path)
parser.add_argument("--targets", nargs="+", choices=TARGETS, default=TARGETS)
parser.add_argument("--seconds", type=int, default=0, help="for each target")
arguments = parser.parse_args()
for target in arguments.targets:
    with tempfile.TemporaryDirectory() as temporary:
        fuzz(
            arguments.build / f"fuzz-{target}",
            Path(__file__).with_name(f"{target}.tar.xz"),
            request_seeds() if target == "requests" else [],
            arguments.seconds,
            Path(temporary),
        )
