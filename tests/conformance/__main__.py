"""python -m tests.conformance FOLDER: one line for each file, and failure on any miss."""

import sys
from collections import Counter
from pathlib import Path

import bitraster as br
from tests.conformance import measure, misses

paths = sorted(Path(sys.argv[1]).glob("*.npz"))
if not paths:
    sys.exit(f"{sys.argv[1]} holds no .npz file")
counts = Counter(passed=0, failed=0)
with br.local() as renderer:
    for path in paths:
        errors = measure(renderer, path)
        verdict = "failed" if misses(errors) else "passed"
        details = ", ".join(
            f"{key} {error:.1e}" + (f" > {limit:.1e}" if key in misses(errors) else "")
            for key, (error, limit) in errors.items()
        )
        counts[verdict] += 1
        print(f"{verdict:7} {path.name}: {details}")
print(", ".join(f"{count} {verdict}" for verdict, count in counts.items()))
sys.exit(counts["failed"] > 0)
