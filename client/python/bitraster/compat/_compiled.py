"""Stages under `torch.compile`. It is imported only while Dynamo is tracing."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

import bitraster.compat
import bitraster.torch
from bitraster._graph.values import Value
from bitraster._torch import compiled, traced
from bitraster.compat.nvdiffrast import _check_ranges
from bitraster.v1.call_pb2 import CallOptions

_Build = Callable[..., Sequence[Value]]


def trace_stage(
    build: _Build, settings: tuple[object, ...], tensors: dict[str, torch.Tensor], strict: bool
) -> Sequence[torch.Tensor]:
    # Dynamo guards what it reads here, so a later call of `use` takes effect.
    chosen = bitraster.compat._chosen
    if chosen is None or bitraster.torch.is_in_process(chosen):
        options = None if chosen is None else chosen._options
        if key := _key_of(build, traced.fixed(settings), tuple(tensors), strict, options):
            outputs: list[torch.Tensor] = torch.ops.bitraster.forward(key, list(tensors.values()))
            return outputs
    return traced.outside_graph(_compute, build, settings, tensors)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _key_of(
    build: _Build,
    settings: tuple[object, ...],
    names: tuple[str, ...],
    strict: bool,
    options: bytes | None,
) -> str:
    """It is empty if the stage runs on a server."""
    renderer = bitraster.compat._renderer()
    if not bitraster.torch.is_in_process(renderer):
        return ""

    def build_from(tensors: Sequence[Any]) -> Sequence[Value]:
        return build(*settings, **dict(zip(names, tensors, strict=True)))

    parsed = renderer.caller.options if options is None else CallOptions.FromString(options)
    return compiled.register(build_from, len(names), parsed, is_stage=True, waits=strict)


def _compute(
    build: _Build, settings: tuple[object, ...], tensors: dict[str, torch.Tensor]
) -> Sequence[torch.Tensor]:
    return bitraster.compat.compute(*build(*settings, **tensors))


@torch.library.custom_op("bitraster::checked_ranges", mutates_args=())
def checked_ranges(ranges: torch.Tensor, count: int) -> torch.Tensor:
    """Returns a copy of nvdiffrast's `ranges`, once it has checked them against `count` faces."""
    _check_ranges(ranges, count)
    return ranges.clone()


checked_ranges.register_fake(lambda ranges, count: torch.empty_like(ranges))
