"""The two ways in which the benchmarks take a time."""

import statistics
import time

WARM_UP_STEPS = 3
MAX_STEPS = 1000


def repeat(step, seconds):
    """What `step` returns, over about that long and at least three times."""
    for _ in range(WARM_UP_STEPS):
        step()
    results, end = [], time.monotonic() + seconds
    while len(results) < 3 or (len(results) < MAX_STEPS and time.monotonic() < end):
        results.append(step())
    return results


def wall_milliseconds(step, seconds=1):
    def timed():
        start = time.perf_counter()
        step()
        return time.perf_counter() - start

    return 1e3 * statistics.median(repeat(timed, seconds))


def differentiate(renderer, step):
    """Runs what a scene's builder returned, and leaves the results on the device."""
    upstream, wrt, others = step
    outputs = [*upstream, *others]
    return renderer.gradients(upstream, wrt, outputs=outputs, fingerprint_only=[*wrt, *outputs])


def device_cost(results):
    """Milliseconds and megabytes."""
    return (
        1e3 * statistics.median(r.report.device_seconds for r in results),
        max(r.report.peak_memory_bytes for r in results) / 1e6,
    )
