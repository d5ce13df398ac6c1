"""The Render, Backward and CheckDeterminism calls, on a graph of lazy values."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import DTypeLike

from bitraster._graph.conversions import substitutes
from bitraster._graph.graph import Graph, advice_about
from bitraster._graph.values import Data, Node, Value, unique, unlifted
from bitraster._transport.transport import Transport
from bitraster.errors import BlankImageWarning, InvalidArgumentError, SampleBudgetWarning
from bitraster.results import Counts, Entry, Gradients, Results, Stats
from bitraster.tensors import Array, to_data_type
from bitraster.v1 import call_pb2, service_pb2, tensor_pb2

_COVERAGE = ("covered_pixels", "rays_with_samples")  # Counts that are 0 in a blank view.


def counts_of(report: call_pb2.Report) -> Counts:
    """The report's statistics, each with the index of its operator."""
    return [(count.operator_index, count.name, count.per_view[:]) for count in report.counts]


def stats_of(counts: Counts, operators: Iterable[Node]) -> dict[Node, Stats]:
    """The statistics by node. `operators` lists the nodes in the request's order."""
    nodes = list(operators)
    stats: dict[Node, Stats] = {}
    for index, name, per_view in counts:
        stats.setdefault(nodes[index], {})[name] = per_view
    return stats


def warn_of_omissions(counts: Counts, operators: Iterable[Node]) -> None:
    """Warns of views that show nothing, and of rays that did not fit in the sample budget."""
    for _, name, per_view in counts:
        if name == "rays_not_served" or (name in _COVERAGE and 0 in per_view):
            break
    else:
        return
    for node, stats in stats_of(counts, operators).items():
        if unserved := sum(stats.get("rays_not_served", ())):
            message = f"the last {unserved} rays were not served: raise max_samples"
            warnings.warn(message, SampleBudgetWarning, stacklevel=4)
        covered = next((stats[name] for name in _COVERAGE if name in stats), [])
        blank = [view for view, count in enumerate(covered) if count == 0]
        if not blank or any(field.label == "raster.peel" for field, _ in node.tensors):
            continue
        causes = [f"{name} = {own[blank[0]]}" for name, own in stats.items() if own[blank[0]]]
        cause = ", ".join(causes) or "the scene is empty, or nothing covers a pixel's centre"
        message = f"{len(blank)} of {len(covered)} views show nothing; in view {blank[0]}, {cause}"
        warnings.warn(message, BlankImageWarning, stacklevel=4)


@dataclass(frozen=True)
class Caller:
    """Makes calls over one transport, with one set of call options."""

    transport: Transport
    options: call_pb2.CallOptions

    def render(
        self,
        graph: Graph,
        values: Sequence[Data],
        dtypes: Mapping[Value, DTypeLike] | None = None,
        fingerprint_only: Collection[Data] = (),
    ) -> Results:
        """Computes `values`, adding to `graph` any that it lacks."""
        values = unique(values)
        outputs = _requests(graph, values, fingerprint_only)
        for value, output in zip(values, outputs, strict=True):
            if dtypes and isinstance(value, Value) and value in dtypes:
                output.dtype = to_data_type(dtypes[value])
        request = service_pb2.RenderRequest(outputs=outputs, options=self.options)
        response, arrays = self.transport.call("Render", request, graph)
        warn_of_omissions(counts_of(response.report), graph.operators)
        return Results(_entries(graph, values, "outputs", response, arrays), response.report)

    def backward(
        self,
        graph: Graph,
        upstream: Mapping[Value, Data | None],
        wrt: Sequence[Data],
        *,
        outputs: Sequence[Data] = (),
        fingerprint_only: Collection[Data] = (),
        skip_missing: bool = False,
    ) -> Gradients:
        """Computes the gradients of `wrt`. `skip_missing` leaves out those that have none."""
        wrt, outputs = unique(map(unlifted, wrt)), unique(outputs)
        request = self._backward_request(
            graph, upstream, wrt, outputs, fingerprint_only, skip_missing
        )
        wrt = [x for x in wrt if x in graph]
        response, arrays = self.transport.call("Backward", request, graph)
        if not response.gradients:
            names = ", ".join(u.tensor for u in request.upstream)
            raise InvalidArgumentError(
                f"there is no gradient: {names} depends on none of the tensors differentiably"
            )
        warn_of_omissions(counts_of(response.report), graph.operators)
        values = Results(_entries(graph, outputs, "outputs", response, arrays), response.report)
        return Gradients(_entries(graph, wrt, "gradients", response, arrays), values)

    def check(
        self,
        outputs: Sequence[Value],
        upstream: Mapping[Value, Data | None],
        wrt: Sequence[Data],
        runs: int,
        against_cpu: bool,
    ) -> service_pb2.CheckDeterminismResponse:
        """Has the server repeat a call `runs` times, and compare the results."""
        graph = Graph(substitutes([*outputs, *upstream], wrt))
        request = service_pb2.CheckDeterminismRequest(runs=runs, against_cpu=against_cpu)
        if upstream or wrt:
            request.backward.CopyFrom(
                self._backward_request(
                    graph, upstream, unique(map(unlifted, wrt)), outputs, (), False
                )
            )
        else:
            request.render.outputs.extend(_requests(graph, outputs, ()))
            request.render.options.CopyFrom(self.options)
        return self.transport.check(request, graph)

    def _backward_request(
        self,
        graph: Graph,
        upstream: Mapping[Value, Data | None],
        wrt: Sequence[Data],
        outputs: Sequence[Data],
        fingerprint_only: Collection[Data],
        skip_missing: bool,
    ) -> service_pb2.BackwardRequest:
        request = service_pb2.BackwardRequest(
            outputs=_requests(graph, outputs, fingerprint_only),
            options=self.options,
            skip_missing_gradients=skip_missing,
        )
        for value, gradient in upstream.items():
            name = graph.name(value)
            request.upstream.add(
                tensor=name, gradient="" if gradient is None else graph.name(gradient, f"d_{name}")
            )
        if not skip_missing and (missing := [i for i, x in enumerate(wrt) if x not in graph]):
            advice = advice_about(wrt[missing[0]])
            raise InvalidArgumentError(f"wrt[{missing[0]}] is not an input: {advice}")
        request.gradients.extend(_requests(graph, [x for x in wrt if x in graph], fingerprint_only))
        return request


def _requests(
    graph: Graph, tensors: Sequence[Data], fingerprint_only: Collection[Data]
) -> list[tensor_pb2.OutputRequest]:
    withheld = {id(unlifted(x)) for x in fingerprint_only}
    return [
        tensor_pb2.OutputRequest(name=graph.name(x), fingerprint_only=id(unlifted(x)) in withheld)
        for x in tensors
    ]


def _entries(
    graph: Graph,
    keys: Sequence[Data],
    group: str,
    response: Any,
    arrays: Mapping[tuple[str, str], Array],
) -> list[Entry]:
    by_name = {graph.name(key): key for key in keys}
    return [
        Entry(by_name[r.name], arrays.get((group, r.name)), r.fingerprint)
        for r in getattr(response, group)
    ]
