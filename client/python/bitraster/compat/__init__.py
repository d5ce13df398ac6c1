"""Stand-ins for other renderers. They run in this process, or at $BITRASTER_ADDRESS."""

from __future__ import annotations

import functools
import os

import torch

import bitraster.torch
from bitraster.graph import Value
from bitraster.renderer import Renderer, connect, embedded

_chosen: Renderer | None = None


def use(renderer: Renderer | None) -> None:
    """Makes the stand-ins call `renderer`; with None, their default."""
    global _chosen
    _chosen = renderer


@functools.cache
def _default() -> Renderer:
    # In this process the tensors' own device does the work, whichever is named here.
    return connect() if os.environ.get("BITRASTER_ADDRESS") else embedded("cpu")


def compute(*values: Value, private: Value | None = None) -> list[torch.Tensor]:
    """For single stages. `private` is one of `values`: indices that no caller will get to see."""
    call = bitraster.torch.run(_chosen or _default(), values, is_stage=True)
    if private is not None:
        call.vouch_for(private)
    return [call.tensors[value] for value in values]
