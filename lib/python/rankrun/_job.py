"""The job as one rank sees it: its place, the model, messages and collectives."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from rankrun import _native
from rankrun._bundle import Bundle
from rankrun._errors import InvalidError, NoModelError
from rankrun._forking import fork_ranks
from rankrun._keep import kept
from rankrun._memory import Memory, memory_of
from rankrun._registry import register
from rankrun._tensor import CPU

_OPS = {"sum": 1, "avg": 2, "min": 3, "max": 4}
_ANY_RANK = -1
_LONGEST_TIMEOUT_MS = 2**31 - 1

_job: Job | None = None
_model: Bundle | None = None


@dataclass(frozen=True)
class Job:
    """What `init()` returns. Timeouts are in seconds: None waits while the peer lives, and 0 polls."""

    rank: int
    world_size: int
    local_rank: int
    local_size: int
    restart_count: int

    def model(self) -> Bundle:
        """Waits for the job's model. It is the same bundle each time, and the job keeps it until `release_model`."""
        global _model
        if _model is None:
            _model = Bundle._wrap(_native.model())
            register(_model, is_model=True)
        return _model

    def release_model(self) -> None:
        """Drops the job's own reference to the model, which is then freed with the last of its tensors and views.

        Until then, `model()` takes it back. Afterwards that raises NoModelError.
        """
        global _model
        if _model is None:
            with contextlib.suppress(NoModelError):
                _native.model()  # the launcher holds the model for each rank that has not yet taken it
        _model = None

    def send(
        self, tensors: Mapping[str, Any], to: int, policy: str | None = None, timeout: float | None = None
    ) -> None:
        """Sends a Bundle, or a mapping of names to tensors, to a rank on this node.

        The receiver holds it under `policy`, or with None under its own rules.
        """
        if isinstance(tensors, Bundle):
            bundle = tensors
        elif policy == "shared":
            raise InvalidError('only a Bundle can be shared; make one with rankrun.Bundle(tensors, policy="shared")')
        else:
            bundle = Bundle(tensors, policy="readonly")  # a readonly bundle is sent without a second copy
        _native.send(bundle._handle, to, policy, _to_ms(timeout))

    def recv(self, source: int | None = None, timeout: float | None = None) -> Bundle:
        """The next bundle from the rank `source`, or with None from any rank."""
        return Bundle._wrap(_native.recv(_ANY_RANK if source is None else source, _to_ms(timeout)))

    def keep(self, step: int, common: object = None, own: object = None) -> None:
        """Copies the state into the launcher's memory, where it outlives a crash. All ranks keep the same steps.

        `common` is local rank 0's, and `own` each rank's. They are tensors, arrays, numbers, strings, bytes and None,
        in dicts, lists and tuples.
        """
        kept.keep(step, common, own)

    def restore(self) -> kept.Kept | None:
        """The newest step that every rank kept, from memory or else from `keep_dir`. Its tensors are on the CPU."""
        return kept.restore()

    def heartbeat(self) -> None:
        """Tells the launcher that this rank is making progress, for `stall_timeout` and `--status`."""
        _native.heartbeat()

    def barrier(self) -> None:
        """Waits until every rank has called it."""
        _native.barrier()

    def broadcast(self, array: Any, root: int = 0) -> None:
        """Overwrites `array` with the one that the rank `root` passes."""
        memory = _host_memory(array, "broadcast", is_written=self.rank != root)
        _native.broadcast(memory.address, memory.nbytes, root)

    def allreduce(self, array: Any, op: str = "sum") -> None:
        """Overwrites `array` with the "sum", "avg", "min" or "max" over all ranks. Each gets the same bits."""
        if op not in _OPS:
            raise InvalidError(f'unknown op "{op}"; use sum, avg, min or max')
        memory = _host_memory(array, "allreduce", is_written=True)
        _native.allreduce(memory.address, math.prod(memory.shape), memory.dtype, _OPS[op])


def init() -> Job:
    """Joins the job; with no launcher that is a job of one rank with no model. It is the same object each time.

    Under the fork start method, this is where the program forks into its ranks.
    """
    global _job
    if _job is None:
        if _native.fork_is_pending():
            fork_ranks()
        _job = Job(*_native.init())
    return _job


def is_rank() -> bool:
    """Whether this process has joined a job that has a launcher."""
    return _job is not None and _native.has_launcher()


def _to_ms(timeout: float | None) -> int:
    if timeout is None or timeout * 1000 > _LONGEST_TIMEOUT_MS:
        return -1
    if not timeout >= 0:
        raise InvalidError(f"a timeout cannot be {timeout}; give seconds, or None to wait while the peer lives")
    return math.ceil(timeout * 1000)


def _host_memory(array: Any, call: str, is_written: bool) -> Memory:
    memory = memory_of(array, f"the argument of {call}")
    if memory.device != CPU:
        raise InvalidError(f"{call} takes host memory; use torch.distributed for tensors on a GPU")
    if is_written and not memory.is_writable:
        raise InvalidError(f"{call} works in place, so its array must be writable and contiguous")
    return memory
