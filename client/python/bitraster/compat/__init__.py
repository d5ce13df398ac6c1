"""Stand-ins for other renderers. They run in this process, or at $BITRASTER_ADDRESS."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch

import bitraster.torch
from bitraster._graph.calls import warn_of_omissions
from bitraster._graph.graph import Node, Value
from bitraster._graph.outline import Outline
from bitraster._torch.direct import Pass, Program
from bitraster.renderer import Renderer, connect, embedded
from bitraster.v1.call_pb2 import CallOptions

_chosen: Renderer | None = None


def use(renderer: Renderer | None) -> None:
    """Makes the stand-ins call `renderer`; with None, their default."""
    global _chosen
    _chosen = renderer


@functools.cache
def _default() -> Renderer:
    # In this process the tensors' own device does the work, whichever is named here.
    return connect() if os.environ.get("BITRASTER_ADDRESS") else embedded("cpu")


def compute(*values: Value) -> list[torch.Tensor]:
    """For single stages, whose outputs a caller may change in place."""
    tensors = bitraster.torch.run(_chosen or _default(), values, is_stage=True).tensors
    return [tensors[value] for value in values]


_Build: TypeAlias = Callable[..., Sequence[Value]]

# Equal values of one of these types are interchangeable, and none can change.
_PLAIN_TYPES = frozenset({int, bool, str, type(None)})


@functools.lru_cache(256, typed=True)
def _compile(
    build: _Build, names: tuple[str, ...], options: bytes, *settings: Any
) -> tuple[Program, list[str], list[Node]]:
    values = build(*settings, **{name: name for name in names})
    outline = Outline(values)
    program = Program.of(outline, values, CallOptions.FromString(options), is_stage=True)
    return program, [str(name) for name, _ in outline.leaves], program.nodes_in(outline)


def compute_stage(
    build: _Build,
    settings: tuple[object, ...],
    tensors: dict[str, torch.Tensor],
    private: int | None = None,
) -> Sequence[torch.Tensor]:
    """`compute(*build(*settings, **tensors))`, but in this process it builds only once.

    `private` is the number of an output of indices that no caller will get to see.
    """
    renderer = _chosen or _default()
    if not bitraster.torch.is_in_process(renderer):
        return compute(*build(*settings, **tensors))
    compile_ = _compile if _PLAIN_TYPES.issuperset(map(type, settings)) else _compile.__wrapped__
    program, names, nodes = compile_(
        build, tuple(tensors), renderer.caller.options.SerializeToString(), *settings
    )
    done = Pass(program, [tensors[name] for name in names])
    warn_of_omissions(done.counts, nodes)
    if private is not None:
        done.vouch_for(private)
    return done.outputs
