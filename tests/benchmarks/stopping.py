"""Measures how soon a device is free after a long job's deadline."""

import time

import bitraster as br
from tests.benchmarks.arguments import parser
from tests.e2e.helpers import metric, serving
from tests.e2e.long_jobs import LONG_JOBS

DEADLINE = 2.0

parser().parse_args()
with serving(timeout=DEADLINE) as (server, client):
    device = client.info().devices[0]
    print(device.name)
    for name, build in LONG_JOBS.items():
        value = build(1 if device.id == "cpu" else 20)
        try:
            client.evaluate(value, fingerprint_only=[value])
        except br.UnavailableError:
            passed = time.monotonic()
            while metric(server, "bitraster_open_calls") > 0:
                time.sleep(0.005)
            print(f"{name:24}stopped {time.monotonic() - passed:.2f} s after it", flush=True)
        else:
            print(f"{name:24}ended before the deadline", flush=True)
