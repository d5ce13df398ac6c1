"""Measures what a Python client pays for the wire, on one host."""

import numpy as np

import bitraster as br
from bitraster import Resident
from bitraster._graph.cache import graph_of
from bitraster.v1 import service_pb2
from tests.benchmarks.arguments import parser
from tests.benchmarks.timing import wall_milliseconds

SIDE = 512
VIEWS = 8  # With four channels, 32 MiB.


def measure(renderer):
    blob = br.shapes.blob(3)
    colors = np.random.default_rng(1).random((len(blob.vertices), 4))
    mesh = br.Mesh(*map(Resident, (blob.vertices, blob.faces, colors)))
    orbit = br.Camera.orbit(blob, views=VIEWS, height=SIDE, width=SIDE)
    size = renderer.render(mesh, orbit, outputs=["color"]).color.nbytes
    large = wall_milliseconds(lambda: renderer.render(mesh, orbit, outputs=["color"]), 2)

    camera = br.Camera(
        height=32,
        width=32,
        intrinsics=Resident([40, 40, 16, 16]),
        pose=Resident(np.column_stack([np.eye(3), [0, 0, 3]])),
    )
    color = br.ops.render_mesh(mesh, camera).color
    transport, nothing = renderer.caller.transport, service_pb2.GetServerInfoRequest()
    empty = wall_milliseconds(lambda: transport.unary("GetServerInfo", nothing))
    built = wall_milliseconds(lambda: renderer.evaluate(color))
    graph = graph_of([color])
    request = service_pb2.RenderRequest(outputs=[{"name": graph.name(color)}])
    request.graph.operators.extend(graph.operators.values())
    request.graph.tensors.extend(t.describe(name, False) for name, t in graph.tensors.items())
    small = wall_milliseconds(lambda: transport.unary("Render", request))
    return (
        f"{size >> 20} MiB at {size / large / 1e6:.2f} GB/s; "
        f"an empty call {empty:.2f} ms, a small one {small:.2f} ms, "
        f"or {built:.2f} ms with building its request and its array"
    )


parser().parse_args()
for name, flags in {"Unix socket": [], "TCP": ["--listen=127.0.0.1:0"]}.items():
    with br.local(flags=flags) as started:
        print(f"{name:12}{measure(started)}", flush=True)
