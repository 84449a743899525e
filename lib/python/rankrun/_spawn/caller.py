"""rankrun.spawn, as its caller sees it."""

from __future__ import annotations

import atexit
import os
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar, overload

from rankrun._errors import InvalidError

if TYPE_CHECKING:
    from rankrun._spawn.launch import Launch

Result = TypeVar("Result")


class SpawnContext(Generic[Result]):
    """A job that `spawn(..., join=False)` started."""

    def __init__(self, launch: Launch, daemon: bool) -> None:
        self._launch: Launch | None = launch
        self._daemon = daemon
        self._caller_pid = os.getpid()
        self._results: list[Result] | None = None
        self._failure: BaseException | None = None
        atexit.register(self._at_exit)

    def join(self, timeout: float | None = None) -> bool:
        """Waits for the job, and returns whether it has ended. If it failed, this raises its first failure."""
        if self._launch:
            if not self._launch.wait(timeout):
                return False
            try:
                self._results = self._launch.collect()
            except BaseException as failure:
                self._failure = failure
            finally:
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

    def terminate(self) -> None:
        """Stops the job, and waits until it is gone. An interrupt during that wait kills the ranks at once."""
        if self._launch:
            try:
                self._launch.stop()
            finally:
                self._close()

    def _close(self) -> None:
        launch, self._launch = self._launch, None
        atexit.unregister(self._at_exit)
        if launch:
            launch.close()

    def _at_exit(self) -> None:
        if os.getpid() != self._caller_pid:
            return
        if self._daemon:
            self.terminate()
        else:
            self.join()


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
    context: SpawnContext[Result] = SpawnContext(Launch(fn, tuple(args), nprocs, start_method, policies), daemon)
    if not join:
        return context
    try:
        context.join()
    finally:
        context.terminate()
    return context.results
