"""Stand-ins for other renderers. They run in this process, or at $BITRASTER_ADDRESS."""

from __future__ import annotations

import functools
import os
from typing import TYPE_CHECKING

from bitraster.graph import Value
from bitraster.renderer import Renderer, connect, embedded

if TYPE_CHECKING:
    import torch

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
    from bitraster.torch import run

    tensors = run(_chosen or _default(), values, guards_outputs=False).tensors
    return [tensors[value] for value in values]
