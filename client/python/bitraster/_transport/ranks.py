"""One rank of a distributed fit: the engine in this process, and its group in torch.distributed."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import re
from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import TYPE_CHECKING

import numpy as np
import torch
import torch.distributed as dist
from torch.distributed.rendezvous import rendezvous
from torch.utils.dlpack import from_dlpack

from bitraster import errors
from bitraster._transport.embedding import EmbeddedTransport, EnginePipe, load_engine
from bitraster.tensors import LazyPacked, Packed
from bitraster.v1 import fit_pb2

if TYPE_CHECKING:
    from bitraster import _engine

_NUMERICS, _REFUSAL = "numerics version", "refusal"


def start_process_group(timeout: float) -> None:
    """Joins the processes that torchrun started, unless the program has done so itself."""
    if dist.is_initialized():
        return
    wait = timedelta(seconds=timeout)
    store, rank, size = next(rendezvous("env://", timeout=wait))
    # torchrun may keep its store across restarts, with the addresses of the dead ranks in it.
    attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
    store = dist.PrefixStore(f"bitraster/{attempt}", store)  # type: ignore[attr-defined]
    dist.init_process_group("gloo", store=store, rank=rank, world_size=size, timeout=wait)


def choose_device(device: str) -> str:
    """The engine's device. PyTorch must be able to reach its memory."""
    count = torch.cuda.device_count()
    if device == "auto":
        return f"cuda:{int(os.environ.get('LOCAL_RANK', '0')) % count}" if count else "cpu"
    if device.startswith("cuda") and not count:
        raise errors.UnavailableError(f"a rank on {device} needs a PyTorch that sees a GPU")
    return "cuda:0" if device == "cuda" else device


class Group:
    """The ranks of one fit. Leaving it closes its connections, so the others do not wait."""

    def __init__(self, device: str, timeout: float) -> None:
        self._device, self._timeout = torch.device(device), timedelta(seconds=timeout)
        self.index, self.count = dist.get_rank(), dist.get_world_size()
        self._gloo: dist.ProcessGroup | None = None
        self._nccl: dist.ProcessGroup | None = None

    def join(self, facts: Mapping[str, str], find_checkpoint: Callable[[], bytes]) -> bytes:
        """Checks that all ranks have the same `facts`, and returns rank 0's checkpoint.

        Every rank raises the same error for a disagreement, or for a checkpoint that is not found.
        """
        checkpoint, failure = b"", ""
        try:
            checkpoint = find_checkpoint() if self.index == 0 else b""
        except (errors.BitrasterError, OSError) as error:
            failure = str(error)
        is_gpu = self._device.type == "cuda"
        gpu = str(torch.cuda.get_device_properties(self._device).uuid) if is_gpu else None
        own = json.dumps({"facts": facts, "failure": failure, "gpu": gpu}).encode()
        try:
            self._gloo = dist.new_group(backend="gloo", timeout=self._timeout)
            ranks = [json.loads(self._broadcast(own, source)) for source in range(self.count)]
            _check_agreement([rank["facts"] for rank in ranks])
            if ranks[0]["failure"]:
                raise errors.InvalidArgumentError(ranks[0]["failure"])
            gpus = {rank["gpu"] for rank in ranks} - {None}
            if len(gpus) == self.count and dist.is_nccl_available():
                self._nccl = dist.new_group(backend="nccl", timeout=self._timeout)
            return self._broadcast(checkpoint, 0)
        except BaseException as error:
            self.leave()
            if isinstance(error, RuntimeError):
                raise errors.RankError(self._lost(error)) from None
            raise

    @property
    def has_left(self) -> bool:
        return self._gloo is None

    def leave(self) -> None:
        groups, self._gloo, self._nccl = (self._nccl, self._gloo), None, None
        for group in filter(None, groups):
            with contextlib.suppress(Exception):  # The program may have destroyed all groups.
                dist.destroy_process_group(group)

    def all_reduce(self, elements: torch.Tensor, is_max: bool) -> str:
        """Reduces the engine's memory in place. Returns an error's text, or an empty string."""
        if self.has_left:
            return "this rank has left the fit, so it can take no more steps"
        operation = dist.ReduceOp.MAX if is_max else dist.ReduceOp.SUM
        try:
            if self._nccl is not None:
                dist.all_reduce(elements, operation, self._nccl)
            else:
                on_host = elements.cpu()
                dist.all_reduce(on_host, operation, self._gloo)
                elements.copy_(on_host)
            if elements.is_cuda:
                torch.cuda.current_stream(elements.device).synchronize()
        except RuntimeError as error:
            message = self._lost(error)
        else:
            return ""
        self.leave()  # Ranks that wait for this one, and not for the dead one, then stop too.
        return message

    def _lost(self, error: Exception) -> str:
        cause = (
            re.sub(r"^\[.*?\] ", "", str(error)).splitlines()[0].split(". ")[0]
        )  # No source path.
        return (
            f"another rank has stopped or does not answer, so rank {self.index} stops too ({cause})"
        )

    def _broadcast(self, data: bytes, source: int) -> bytes:
        size = torch.tensor(len(data))
        dist.broadcast(size, source, self._gloo)
        sent = np.frombuffer(data, np.uint8).copy()
        buffer = sent if source == self.index else np.empty(int(size), np.uint8)
        if buffer.size:
            dist.broadcast(torch.from_numpy(buffer), source, self._gloo)
        return buffer.tobytes()


def _check_agreement(ranks: list[dict[str, str]]) -> None:
    for index, own in enumerate(ranks):
        if _REFUSAL in own:
            raise errors.RankError(f"rank {index} could not start: {own[_REFUSAL]}")
    for index, own in enumerate(ranks):
        for name in {**ranks[0], **own}:
            first, other = ranks[0].get(name), own.get(name)
            if first == other:
                continue
            if name == _NUMERICS:
                raise errors.VersionError(
                    f"rank 0 has numerics version {first}, and rank {index} has {other}"
                )
            raise errors.InvalidArgumentError(
                f"ranks 0 and {index} differ in the problem's {name}: every rank must build the "
                "same problem, so seed any random numbers"
            )


def _facts_of(problem: fit_pb2.Problem, tensors: Mapping[str, Packed]) -> dict[str, str]:
    def digest(data: bytes) -> str:
        return hashlib.sha256(data).hexdigest()

    facts = {}
    for field, _ in problem.ListFields():
        part = fit_pb2.Problem(**{field.name: getattr(problem, field.name)})
        facts[field.name.replace("graph", "operators")] = digest(part.SerializeToString())
    for name, tensor in tensors.items():
        contents = "" if isinstance(tensor, LazyPacked) else digest(tensor.data)
        facts[f'tensor "{name}"'] = f"{tensor.dtype} {tensor.shape} {contents}"
    return facts


class _RankPipe(EnginePipe):
    """A fit's stream. While it waits for a reply, it does what the engine asks of the ranks."""

    def __init__(self, engine: _engine.Engine, group: Group, lazy: dict[str, LazyPacked]) -> None:
        super().__init__(engine, "Optimize", load_engine().Ranks(group.index, group.count, [*lazy]))
        self._group, self._lazy = group, lazy

    def receive(self) -> bytes | None:
        while not isinstance(request := self._pipe.receive(), bytes | None):
            if request.tensor:
                memory = from_dlpack(request.elements()).numpy()
                self._lazy[request.tensor].load_into(request.rows, memory)
                request.answer("")
            else:
                elements = from_dlpack(request.elements())
                request.answer(self._group.all_reduce(elements, request.is_max))
        return request

    def cancel(self) -> None:
        super().cancel()
        self._group.leave()


class Rank:
    """This process's part in one fit.

    Attributes:
        transport: For that fit's calls alone.
    """

    def __init__(self, device: str, threads: int, memory_limit: int, timeout: float) -> None:
        start_process_group(timeout)
        self._lazy: dict[str, LazyPacked] = {}
        try:
            device = choose_device(device)
            self.transport = EmbeddedTransport(device, threads, memory_limit, self._open_fit)
            self._numerics_version = self.transport.server_info().numerics_version
        except errors.BitrasterError as error:
            with contextlib.suppress(errors.RankError):  # The others are waiting to meet this one.
                Group("cpu", timeout).join({_REFUSAL: str(error)}, bytes)
            raise
        self.group = Group(device, timeout)

    def _open_fit(self, engine: _engine.Engine) -> EnginePipe:
        """A fit that is used after it was closed is restored by this rank alone."""
        if self.group.has_left:
            return EnginePipe(engine, "Optimize")
        return _RankPipe(engine, self.group, self._lazy)

    def join(
        self,
        problem: fit_pb2.Problem,
        tensors: Mapping[str, Packed],
        find_checkpoint: Callable[[], bytes],
    ) -> bytes:
        """As `Group.join`."""
        self._lazy = {k: x for k, x in tensors.items() if isinstance(x, LazyPacked)}
        facts = {_NUMERICS: str(self._numerics_version), **_facts_of(problem, tensors)}
        return self.group.join(facts, find_checkpoint)
