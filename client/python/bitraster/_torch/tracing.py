"""Whether `torch.compile` is tracing the code that asks."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch

from bitraster._graph import tracing

compiler: Any = torch.compiler
"""`torch.compiler`, or before PyTorch 2.3 an object whose `is_compiling` says no.

Dynamo skips a function that has no tensors and names none of PyTorch's modules, but still traces
what it calls. So a function that hides its work from Dynamo must ask `compiler.is_compiling()`.
"""

if hasattr(compiler, "is_dynamo_compiling"):
    tracing.is_tracing = compiler.is_dynamo_compiling
else:
    compiler = SimpleNamespace(is_compiling=lambda: False)

is_compiling: Callable[[], bool] = compiler.is_compiling
