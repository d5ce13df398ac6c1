"""What a launcher such as torchrun says of this process. PyTorch is imported only for a rank."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from bitraster.errors import UnavailableError

if TYPE_CHECKING:
    from bitraster._transport.ranks import Rank

DEFAULT_TIMEOUT = 600


def place_in_job() -> tuple[int, int]:
    """This process's rank, and the number of ranks."""
    group = sys.modules.get("torch.distributed")
    if group is not None and group.is_initialized():
        return group.get_rank(), group.get_world_size()
    return int(os.environ.get("RANK", "0")), int(os.environ.get("WORLD_SIZE", "1"))


def is_under_torchrun() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ


def is_restart_of_own_fit(checkpoint: Path) -> bool:
    """Whether torchrun has started this process again, and no earlier job left the checkpoint.

    The first attempt leaves a note among torchrun's logs, which are in run/attempt_N/local_rank.
    """
    error_file = Path(os.environ.get("TORCHELASTIC_ERROR_FILE", ""))
    is_restart = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0") != "0"
    if len(error_file.parents) < 3:
        return is_restart
    note = error_file.parents[2] / "bitraster-found-a-checkpoint"
    if not is_restart and checkpoint.exists():
        note.touch()
    return is_restart and not note.exists()


def start_rank(
    device: str, threads: int = 0, memory_limit_mb: int = 0, timeout: float = DEFAULT_TIMEOUT
) -> Rank | None:
    """This process's part in a new fit, or None if it runs alone."""
    if place_in_job()[1] == 1:
        return None
    try:
        from bitraster._transport.ranks import Rank
    except ImportError as error:
        raise UnavailableError(f"a fit on several ranks needs PyTorch ({error})") from None
    neighbours = int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
    if threads == 0 and neighbours > 1:
        threads = max(len(os.sched_getaffinity(0)) // neighbours, 1)
    return Rank(device, threads, memory_limit_mb << 20, timeout)
