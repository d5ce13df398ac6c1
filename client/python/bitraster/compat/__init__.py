"""Compatibility modules, which offer the interfaces of other renderers.

They run on the engine in this process, or on the server at `$BITRASTER_ADDRESS` if that is set.
`use` chooses another renderer.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch

import bitraster.torch
from bitraster._graph.calls import warn_of_omissions
from bitraster._graph.signature import Signature
from bitraster._graph.values import Node, Value
from bitraster._torch.direct import ForwardPass, Program
from bitraster.renderer import Renderer, connect, embedded
from bitraster.v1.call_pb2 import CallOptions

_chosen: Renderer | None = None


def use(renderer: Renderer | None) -> None:
    """Chooses the renderer that the compatibility modules call, for every thread of this process.

    With a remote renderer, each stage sends its tensors to the server and waits for the results.
    That gives the same bits as the engine in this process, but takes much longer.

    Args:
        renderer: An open renderer. It stays yours to close, so call `use(None)` before you do. None
            restores the default: the server at `$BITRASTER_ADDRESS` if that is set, and otherwise
            the engine in this process, on each tensor's own device.

    Example:
        >>> import bitraster.compat
        >>> bitraster.compat.use(renderer)
        >>> bitraster.compat.use(None)
    """
    global _chosen
    _chosen = renderer


@functools.cache
def _default() -> Renderer:
    # In this process the tensors' own device does the work, whichever is named here.
    return connect() if os.environ.get("BITRASTER_ADDRESS") else embedded("cpu")


def compute(*values: Value) -> list[torch.Tensor]:
    """Computes the values of one stage as tensors, which the caller may change in place.

    Args:
        *values: The lazy values to compute, on the renderer that `use` chose.

    Returns:
        A tensor for each value, in order.
    """
    tensors = bitraster.torch.run(_chosen or _default(), values, is_stage=True).tensors
    return [tensors[value] for value in values]


_Build: TypeAlias = Callable[..., Sequence[Value]]

# Equal values of one of these types are interchangeable, and none can change.
_PLAIN_TYPES = frozenset({int, bool, str, type(None)})


@functools.lru_cache(256, typed=True)
def _compile(
    build: _Build, names: tuple[str, ...], options: bytes, *settings: Any
) -> tuple[Program, list[str], list[Node]]:
    """The stage's program, the keyword of each of its inputs, and its nodes.

    Each tensor's keyword takes its place in the graph, so the cache keeps no tensor alive.
    """
    values = build(*settings, **{name: name for name in names})
    signature = Signature(values)
    program = Program.of(signature, values, CallOptions.FromString(options), is_stage=True)
    return program, [str(name) for name, _ in signature.leaves], signature.nodes


def compute_stage(
    build: _Build,
    settings: tuple[object, ...],
    tensors: dict[str, torch.Tensor],
    private: int | None = None,
) -> Sequence[torch.Tensor]:
    """Does `compute(*build(*settings, **tensors))`, but in this process builds the graph once.

    Args:
        build: A function from stages.py.
        settings: Its positional arguments, which are not tensors.
        tensors: Its keyword arguments.
        private: The position of an index output that users never see, and so cannot change. Later
            stages skip its range check.

    Returns:
        A tensor for each value that `build` returns.
    """
    renderer = _chosen or _default()
    if not bitraster.torch.is_in_process(renderer):
        return compute(*build(*settings, **tensors))
    compile_ = _compile if _PLAIN_TYPES.issuperset(map(type, settings)) else _compile.__wrapped__
    program, names, nodes = compile_(
        build, tuple(tensors), renderer.caller.options.SerializeToString(), *settings
    )
    forward = ForwardPass(program, [tensors[name] for name in names])
    warn_of_omissions(forward.counts, nodes)
    if private is not None:
        forward.mark_indices_checked(private)
    return forward.outputs
