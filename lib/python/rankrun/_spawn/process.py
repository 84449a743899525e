"""Makes multiprocessing treat a rank as a child of the caller, both in the caller and in the rank."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
from collections.abc import Callable
from multiprocessing import context, process

from rankrun._workarounds import cpython


class RankProcess(process.BaseProcess):
    """A rank, as one of the caller's active_children() and as its own current_process()."""

    def __init__(self, daemon: bool) -> None:
        super().__init__(daemon=daemon)
        self._body: Callable[[], None] | None = None
        cpython.clear_daemon_flag(self)

    @property
    def daemon(self) -> bool:
        """Stored apart from multiprocessing's own flag, which would forbid the rank to start processes."""
        return self._is_daemon

    @daemon.setter
    def daemon(self, value: bool) -> None:
        self._is_daemon = value

    def attach(self, handle: object) -> None:
        """In the caller: marks the process as started, with `handle` as its Popen. The caller may be a daemon."""
        cpython.set_popen(self, handle)
        caller = multiprocessing.current_process()
        with contextlib.ExitStack() as afterwards:
            if caller.daemon:
                afterwards.callback(setattr, caller, "daemon", True)
                caller.daemon = False
            self.start()

    def bootstrap(self, body: Callable[[], None], parent_sentinel: int) -> int:
        """In the rank: runs `body` between multiprocessing's own start-up and shut-down, and returns the exit code."""
        self._body = body
        return cpython.bootstrap(self, parent_sentinel)

    def run(self) -> None:
        if self._body:
            self._body()


# The second base class decides a rank's name, its default start method, and which after-fork hooks run.
class SpawnProcess(RankProcess, context.SpawnProcess):
    pass


class ForkProcess(RankProcess, context.ForkProcess):
    pass


class ForkServerProcess(RankProcess, context.ForkServerProcess):
    pass


PROCESS_CLASSES = {"spawn": SpawnProcess, "fork": ForkProcess, "forkserver": ForkServerProcess}


def _forget_ranks() -> None:
    """In a forked child of the caller, which would otherwise stop or join the ranks as it exits."""
    children = cpython.child_processes()
    children -= {child for child in children if isinstance(child, RankProcess)}


os.register_at_fork(after_in_child=_forget_ranks)
