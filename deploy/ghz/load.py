"""Loads a private server on loopback with ghz: Render, Backward and Optimize in turn.

Each scenario is one view of a resident mesh with an L2 loss on its colours. The calls return the
loss, and Backward also its gradient for the vertices; a fit takes ten steps.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import urllib.request
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.json_format import MessageToDict, ParseDict

import bitraster as br
from bitraster._transport.fit_session import describe
from bitraster.server_process import LocalServer
from bitraster.tensors import to_numpy
from bitraster.v1 import service_pb2

SCENARIOS = ("Render", "Backward", "Optimize")
PROTOS = Path(__file__).resolve().parents[2] / "proto"


def build_requests(renderer: br.Renderer, mesh: br.Mesh, side: int) -> dict[str, Any]:
    """As JSON. Every tensor is left in the server's cache, and goes by its digest."""
    view = br.Camera.orbit(mesh, height=side, width=side)
    pose, lens = (
        br.Resident(renderer.evaluate(x)[x])
        for x in (view.pose, view.intrinsics)
        if isinstance(x, br.Value)
    )
    camera = br.Camera(height=side, width=side, pose=pose, intrinsics=lens)
    vertices = br.Resident(to_numpy(mesh.vertices))
    colors = br.Resident(np.random.default_rng(0).random(vertices.shape))
    image = br.ops.render_mesh(br.Mesh(vertices, mesh.faces, colors), camera).color
    loss = br.losses.l2(image, br.Resident(np.full((1, side, side, 3), 0.5)))
    renderer.evaluate(loss.total)

    graph, problem = br.Problem({"loss": loss}, [br.Adam(vertices, 1e-4)]).compile()
    problem.graph.tensors.extend(describe(graph.tensors))
    render = {"graph": MessageToDict(problem.graph), "outputs": [{"name": "loss"}]}
    return {
        "Render": render,
        "Backward": render
        | {"upstream": [{"tensor": "loss"}], "gradients": [{"name": "vertices"}]},
        "Optimize": [{"start": {"problem": MessageToDict(problem)}}, {"run": {"steps": 10}}],
    }


def run_ghz(address: str, method: str, data: Any, arguments: argparse.Namespace) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        config = {
            "proto": str(PROTOS / "bitraster/v1/service.proto"),
            "import-paths": [str(PROTOS)],
            "call": f"bitraster.v1.RendererService/{method}",
            "host": address,
            "insecure": True,
            "data": data,
            "disable-template-data": True,
            "concurrency": arguments.concurrency,
            "connections": min(4, arguments.concurrency),
            "duration": f"{arguments.seconds}s",
            "duration-stop": "wait",
            "rps": arguments.rate,
            "format": "json",
        }
        (Path(folder) / "ghz.json").write_text(json.dumps(config))
        report: dict[str, Any] = json.loads(
            subprocess.check_output(["ghz", "--config", "ghz.json"], cwd=folder)
        )
    return report


def run_flood(
    address: str, method: str, data: Any, arguments: argparse.Namespace
) -> dict[str, Any]:
    request = ParseDict(data, getattr(service_pb2, f"{method}Request")())
    options = {
        "port": address.rpartition(":")[2],
        "method": method,
        "rate": arguments.rate,
        "seconds": arguments.seconds,
    }
    report: dict[str, Any] = json.loads(
        subprocess.check_output(
            ["bitraster-flood", *(f"-{name}={value}" for name, value in options.items())],
            input=request.SerializeToString(),
        )
    )
    report["statusCodeDistribution"] = Counter(call["status"] for call in report["details"])
    return report


def audits(server: LocalServer) -> dict[str, int]:
    text = (
        urllib.request.build_opener(urllib.request.ProxyHandler({}))
        .open(str(server.metrics_url))
        .read()
        .decode()
    )
    return {
        name: int(float(n)) for name, n in re.findall(r'audits_total{result="(\w+)"} (\S+)', text)
    }


def resident_size(server: LocalServer) -> int:
    pages = Path(f"/proc/{server.process.pid}/statm").read_text().split()[1]
    return int(pages) * os.sysconf("SC_PAGE_SIZE")


def main(arguments: argparse.Namespace) -> bool:
    """Whether no audit found a mismatch, and no call failed but for refusals at a --rate."""
    flags = ["--listen=127.0.0.1:0", "--metrics_listen=127.0.0.1:0", "--audit_fraction=0.01"]
    server = LocalServer(flags=[*flags, f"--max_fits={2 * arguments.concurrency}", *arguments.flag])
    with br.connect(server.address) as renderer:
        mesh = br.load_mesh(arguments.mesh) if arguments.mesh else br.shapes.blob()
        requests = build_requests(renderer, mesh, arguments.size)
        print(renderer.info().devices[0].name)
    clean = True
    for method in arguments.scenarios:
        run = run_flood if arguments.flood and method != "Optimize" else run_ghz
        report = run(server.address, method, requests[method], arguments)
        statuses = report["statusCodeDistribution"]
        for status, count in statuses.items():
            ms = [call["latency"] / 1e6 for call in report["details"] if call["status"] == status]
            p50, p99 = np.percentile(ms, [50, 99])
            rate = count / report["total"] * 1e9
            print(f"{method:9}{rate:8.0f} calls/s {status}, p50 {p50:.1f} ms, p99 {p99:.1f} ms")
        clean &= statuses.keys() <= ({"OK", "ResourceExhausted"} if arguments.rate else {"OK"})
        print(f"{'':9}the server has {resident_size(server) / 1e6:.0f} MB resident")
    found = audits(server)
    print(f"audits: {found}")
    return clean and found["mismatch"] == 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "mesh", type=Path, nargs="?", help="a mesh file; by default one is generated"
    )
    parser.add_argument("--scenarios", nargs="+", choices=SCENARIOS, default=SCENARIOS)
    parser.add_argument("--concurrency", type=int, default=64)
    parser.add_argument("--rate", type=int, default=0, help="calls a second, however they fare")
    parser.add_argument("--seconds", type=int, default=10, help="for each scenario")
    parser.add_argument("--size", type=int, default=256, help="of the image, in pixels")
    parser.add_argument("--flag", action="append", default=[], help="for the server")
    parser.add_argument(
        "--flood",
        action="store_true",
        help="offer unary calls at the --rate without ghz, which is slower",
    )
    parsed = parser.parse_args()
    if parsed.flood and parsed.rate <= 0:
        parser.error("--flood needs a --rate")
    sys.exit(not main(parsed))
