"""One fit on several processes or machines, with the bits that it has on one.

Start a program with `torchrun`, build the same `Problem` in every process, and call `optimize`.
Each process is a *rank*. It renders a share of each step's views, and holds all the parameters. The
manual's page on large jobs has an example, and says what the ranks exchange.
"""

from __future__ import annotations

import os
from pathlib import Path

from bitraster._graph.calls import Caller
from bitraster._transport.embedding import EmbeddedTransport
from bitraster._transport.launch import DEFAULT_TIMEOUT, place_in_job, start_rank
from bitraster.errors import InvalidArgumentError, RankError
from bitraster.fit import Fit
from bitraster.problem import Problem
from bitraster.tensors import OnDemand
from bitraster.v1 import call_pb2

__all__ = ["OnDemand", "RankError", "optimize", "rank", "world_size"]


def rank() -> int:
    """Says which of the job's processes this is.

    Returns:
        A number from 0. It is 0 in a program that runs alone.
    """
    return place_in_job()[0]


def world_size() -> int:
    """Says how many processes the job has.

    Returns:
        Their number. It is 1 in a program that runs alone.
    """
    return place_in_job()[1]


def optimize(
    problem: Problem,
    *,
    steps: int = 0,
    checkpoint: str | os.PathLike[str] | None = None,
    resume: bool | bytes = False,
    checkpoint_seconds: float = 10,
    device: str = "auto",
    threads: int = 0,
    memory_limit_mb: int = 0,
    max_piece_views: int = 0,
    numerics_version: int = 0,
    timeout: float = DEFAULT_TIMEOUT,
) -> Fit:
    """Starts a fit on every rank, as `Renderer.optimize` does on one server.

    Every rank must call it with the same problem, take the same steps, and make the same changes,
    such as `set_learning_rate` or `resize`. Any one rank may call `preview`, `parameters` or
    `checkpoint` by itself. In a program that runs alone, it is an ordinary fit in this process.

    Args:
        problem: What to minimise. Its targets may be `OnDemand`, so that no rank holds them all.
        steps: The step at which iteration ends. Steps before a resumed checkpoint count too.
        checkpoint: A file that rank 0 writes each checkpoint to. It resumes on any number of ranks,
            and on a server.
        resume: True continues from that file if it exists, which lets torchrun restart the job. It
            may also be the bytes of a checkpoint. Rank 0 sends its own to the others.
        checkpoint_seconds: The time between checkpoints.
        device: "cpu", "cuda:N", or "auto" for the GPU of this process's `LOCAL_RANK` if PyTorch
            sees any. Ranks may differ.
        threads: How many a rank on the CPU uses. 0 shares the cores among this machine's ranks.
        memory_limit_mb: The device's memory to use, in MiB. A share that does not fit is cut into
            pieces. 0 takes nine tenths of a GPU's, or half the host's.
        max_piece_views: As in `Renderer.with_options`.
        numerics_version: If it is not 0, every rank must have this numerics version.
        timeout: How many seconds a rank waits for the others, at the start or within a step.

    Returns:
        This rank's fit. Use it in a `with` block: if the block fails, the other ranks stop at once.

    Raises:
        InvalidArgumentError: The ranks' problems differ, or as in `Renderer.optimize`.
        VersionError: The ranks' numerics versions differ.
        RankError: Another rank has stopped. Taking a step may raise this too.
        UnavailableError: PyTorch or the engine is not installed.

    Example:
        >>> x = np.zeros((1, 2))
        >>> problem = br.Problem({"error": br.losses.l2(x, [[2, 4]])}, [br.Sgd(x, 0.5)])
        >>> with br.distributed.optimize(problem, steps=3, device="cpu") as fit:
        ...     print([step.loss for step in fit])
        [10.0, 2.5, 0.625]
    """
    if min(threads, memory_limit_mb, max_piece_views) < 0 or not timeout > 0:
        raise InvalidArgumentError(
            "threads, memory_limit_mb and max_piece_views must not be negative, and timeout must "
            "be positive"
        )
    options = call_pb2.CallOptions(
        numerics_version=numerics_version, max_piece_views=max_piece_views
    )
    own = start_rank(device, threads, memory_limit_mb, timeout)
    transport = own.transport if own else EmbeddedTransport(device, threads, memory_limit_mb << 20)
    return Fit(
        Caller(transport, options),
        problem,
        steps=steps,
        checkpoint=None if checkpoint is None else Path(checkpoint),
        resume=resume,
        checkpoint_seconds=checkpoint_seconds,
        patience=lambda: 0,
        rank=own,
    )
