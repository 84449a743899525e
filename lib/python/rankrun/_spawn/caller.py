"""The public side of rankrun.spawn: the function, and the SpawnContext that it returns."""

from __future__ import annotations

import atexit
import functools
import os
import threading
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar, overload

from rankrun._errors import InvalidError, RankError

if TYPE_CHECKING:
    from multiprocessing.process import BaseProcess

    from rankrun._spawn.launch import Launch

Result = TypeVar("Result")


class SpawnContext(Generic[Result]):
    """A job that `spawn(..., join=False)` started. It has the members of torch's ProcessContext.

    `processes` holds a multiprocessing Process for each rank. `sentinels` maps the sentinel of each one that join() has
    not seen exit to its rank.
    """

    def __init__(self, launch: Launch, daemon: bool) -> None:
        self.processes: list[BaseProcess] = [*launch.processes]
        self.sentinels = {process.sentinel: rank for rank, process in enumerate(self.processes)}
        self._launch = launch
        self._is_open = True
        self._is_terminated = False
        self._closing = threading.RLock()  # another thread, or a signal handler, may end a job that is being joined
        self._daemon = daemon
        self._caller_pid = os.getpid()
        self._results: list[Result] | None = None
        self._failure: BaseException | None = None
        atexit.register(self._at_exit)

    def pids(self) -> list[int]:
        """Each rank's pid. It waits until they have all started, and raises the job's failure if they never do."""
        pids = self._launch.controller.pids()
        if None in pids:
            self.join()
        return [pid for pid in pids if pid is not None]

    @functools.cached_property
    def error_files(self) -> list[str]:
        """For each rank, where its pickled traceback appears if it raises. The files go when the caller exits."""
        return self._launch.make_error_files()

    def join(self, timeout: float | None = None, grace_period: float | None = None) -> bool:
        """Waits for the job, and returns whether it has ended.

        If a rank has failed, this stops the others and raises the first failure, however long that takes. They get
        `grace_period` seconds to end by themselves, then SIGTERM, and after as long again SIGKILL. With None, they get
        SIGTERM at once, and SIGKILL after 30 seconds.
        """
        if self._is_open and not self._launch.wait(timeout, grace_period):
            self._drop_sentinels()
            return False
        self._close()
        if self._failure:
            raise self._failure
        return True

    @property
    def results(self) -> list[Result]:
        """What each rank returned."""
        if self._results is None:
            raise InvalidError("there are no results until join() has returned True")
        return self._results

    def terminate(self, grace_period: float | None = None) -> None:
        """Stops the job with SIGTERM, and waits until it is gone.

        Ranks are killed after `grace_period` seconds, or 30 with None, and at once if this call is interrupted.
        """
        if self._is_open:
            self._is_terminated = True
            try:
                self._launch.stop(grace_period)
            finally:
                self._close()

    def _drop_sentinels(self) -> None:
        for handle in self._launch.controller.ranks:
            if handle.returncode == 0:
                self.sentinels.pop(handle.sentinel, None)

    def _close(self) -> None:
        """Takes the outcome of a job that was not terminated, and frees the job. Only the first call does anything."""
        with self._closing:
            was_open, self._is_open = self._is_open, False
            if not was_open:
                return
            try:
                if not self._is_terminated:
                    self._results = self._launch.collect()
            except BaseException as failure:
                self._failure = failure
            finally:
                self.sentinels.clear()
                atexit.unregister(self._at_exit)
                self._launch.close()

    def _at_exit(self) -> None:
        if os.getpid() != self._caller_pid:
            return
        if self._daemon:
            self.terminate()
            return
        try:
            self.join()
        except RankError:
            if not self._launch.controller.has_signalled:  # a caller that ended the ranks itself needs no report
                raise


@overload
def spawn(
    fn: Callable[..., Result],
    args: Iterable[Any] = ...,
    nprocs: int = ...,
    join: Literal[True] = ...,
    daemon: bool = ...,
    start_method: str = ...,
    policy: str | Iterable[str] | None = ...,
) -> list[Result]: ...


@overload
def spawn(
    fn: Callable[..., Result],
    args: Iterable[Any] = ...,
    nprocs: int = ...,
    *,
    join: Literal[False],
    daemon: bool = ...,
    start_method: str = ...,
    policy: str | Iterable[str] | None = ...,
) -> SpawnContext[Result]: ...


def spawn(
    fn: Callable[..., Result],
    args: Iterable[Any] = (),
    nprocs: int = 1,
    join: bool = True,
    daemon: bool = False,
    start_method: str = "spawn",
    policy: str | Iterable[str] | None = None,
) -> list[Result] | SpawnContext[Result]:
    """Runs `fn(rank, *args)` in `nprocs` ranks, and returns each one's result; with `join=False`, a SpawnContext.

    The tensors in `args` reach the ranks under `policy`, which is one `--policy` value or several, and otherwise
    cow. After the join, the caller's shared tensors hold the ranks' writes. A rank's exception is raised here, from a
    RankError that has its traceback. A `daemon` job is stopped when the caller exits; any other is waited for.
    """
    if not callable(fn):
        raise InvalidError(f"fn has type {type(fn).__name__}, which cannot be called; pass the function itself")
    if not hasattr(nprocs, "__index__"):
        raise InvalidError(f"nprocs cannot be {nprocs!r}; give a whole number")
    if start_method not in ("spawn", "fork", "forkserver"):
        raise InvalidError(f"unknown start_method {start_method!r}; use spawn, fork or forkserver")
    # Imported late, to keep multiprocessing and subprocess out of every rank's start-up.
    from rankrun._spawn.launch import Launch

    policies = [policy] if isinstance(policy, str) else list(policy or ())
    launch = Launch(fn, tuple(args), nprocs, bool(daemon), start_method, policies)
    context: SpawnContext[Result] = SpawnContext(launch, daemon)
    if not join:
        return context
    try:
        context.join()
    finally:
        context.terminate()
        for process in context.processes:
            process.join()
            process.close()
    return context.results
