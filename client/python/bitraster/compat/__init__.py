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
from bitraster._torch.direct import checks_for, run_forward
from bitraster._torch.passes import Program
from bitraster._torch.tracing import is_compiling
from bitraster.compat._install import install as install
from bitraster.renderer import Renderer, connect, embedded
from bitraster.v1.call_pb2 import CallOptions

_chosen: Renderer | None = None
_strict = os.environ.get("BITRASTER_STRICT", "") not in ("", "0")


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


def set_strict(strict: bool) -> None:
    """Chooses whether the compatibility modules check their arguments, in every thread.

    By default they behave as the originals do: NaN and Inf flow through, a face with a bad index is
    skipped, and no call waits for the GPU. Strict calls wait, raise an `InvalidArgumentError` that
    names the first such element, and warn of views that show nothing. Use that to find where a NaN
    comes from. `BITRASTER_STRICT=1` in the environment makes it the default.

    Args:
        strict: Whether to check.

    Example:
        >>> import bitraster.compat
        >>> bitraster.compat.set_strict(True)
        >>> bitraster.compat.is_strict()
        True
        >>> bitraster.compat.set_strict(False)
    """
    global _strict
    _strict = bool(strict)


def is_strict() -> bool:
    """Says whether the compatibility modules check their arguments.

    Returns:
        What `set_strict` chose, or else what `BITRASTER_STRICT` did.
    """
    return _strict


def _renderer() -> Renderer:
    return _chosen or _default()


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
    with bitraster.torch.deferred_checks(not _strict):
        tensors = bitraster.torch.run(_renderer(), values, is_stage=True).tensors
    return [tensors[value] for value in values]


_Build: TypeAlias = Callable[..., Sequence[Value]]

# Equal values of one of these types are interchangeable, and none can change.
_PLAIN_TYPES = frozenset({int, bool, str, type(None)})


def _are_plain(settings: tuple[object, ...]) -> bool:
    # Floats are too, except that -0.0 equals 0.0.
    return _PLAIN_TYPES.issuperset(map(type, settings)) or all(
        type(x) in _PLAIN_TYPES or (type(x) is float and x != 0) for x in settings
    )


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
        private: It has no effect.

    Returns:
        A tensor for each value that `build` returns.
    """
    if is_compiling():
        from bitraster.compat._compiled import trace_stage

        return trace_stage(build, settings, tensors, _strict)
    renderer = _renderer()
    if not bitraster.torch.is_in_process(renderer):
        return compute(*build(*settings, **tensors))
    compile_ = _compile if _are_plain(settings) else _compile.__wrapped__
    program, names, nodes = compile_(build, tuple(tensors), renderer._options, *settings)
    leaves = [tensors[name] for name in names]
    outputs, recording = run_forward(program, leaves, checks_for(True, _strict))
    if _strict:
        warn_of_omissions(recording.counts(), nodes)
    return outputs
