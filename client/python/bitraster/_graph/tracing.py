"""What the modules that do not import PyTorch need in order to be traced by `torch.compile`."""

import dataclasses
from collections.abc import Callable
from typing import Any

is_tracing: Callable[[], bool] = lambda: False  # noqa: E731
"""Whether Dynamo is tracing the caller. _torch/tracing.py replaces it, so never import its name."""


def fields_of(record: Any) -> dict[str, Any]:
    """A dataclass's fields by name, as `vars` gives them. Dynamo cannot iterate over `vars`."""
    if is_tracing():
        return {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}
    return vars(record)  # type: ignore[no-any-return]
