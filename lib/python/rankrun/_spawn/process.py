"""Makes a rank a child of the caller in multiprocessing's eyes, on both sides.

multiprocessing has no public way to add a start method, so the private names that spawn needs are all in this file.
They are the same from Python 3.10 to 3.14. Where one is missing, only what it provides is lost.
"""

from __future__ import annotations

import atexit
import contextlib
import multiprocessing
import os
import subprocess
from collections.abc import Callable, Iterator
from multiprocessing import context, process, reduction, resource_tracker
from typing import Any


class RankProcess(process.BaseProcess):
    """A rank, as one of the caller's active_children() and as its own current_process()."""

    def __init__(self, daemon: bool) -> None:
        super().__init__(daemon=daemon)
        self._body: Callable[[], None] | None = None
        getattr(self, "_config", {}).pop("daemon", None)

    @property
    def daemon(self) -> bool:
        """Kept where multiprocessing does not look, since it would forbid the rank to start processes."""
        return self._is_daemon

    @daemon.setter
    def daemon(self, value: bool) -> None:
        self._is_daemon = value

    def attach(self, handle: object) -> None:
        """In the caller: start(), for a rank that the launcher starts. A daemon may do that too."""
        vars(self)["_Popen"] = lambda _: handle
        caller = multiprocessing.current_process()
        with contextlib.ExitStack() as afterwards:
            if caller.daemon:
                afterwards.callback(setattr, caller, "daemon", True)
                caller.daemon = False
            self.start()

    def bootstrap(self, body: Callable[[], None], parent_sentinel: int) -> int:
        """In the rank: runs `body` between multiprocessing's own start-up and shut-down, and returns the exit code."""
        if not (bootstrap := getattr(self, "_bootstrap", None)):
            body()
            return 0
        self._body = body
        return int(bootstrap(parent_sentinel))

    def run(self) -> None:
        if self._body:
            self._body()


# multiprocessing's class decides a child's default start method and its after-fork work, and names it.
class SpawnProcess(RankProcess, context.SpawnProcess):
    pass


class ForkProcess(RankProcess, context.ForkProcess):
    pass


class ForkServerProcess(RankProcess, context.ForkServerProcess):
    pass


PROCESS_CLASSES = {"spawn": SpawnProcess, "fork": ForkProcess, "forkserver": ForkServerProcess}


def run_exit_handlers() -> None:
    """From Python 3.13, it is one of these that runs a child's finalisers and waits for its own children."""
    getattr(atexit, "_run_exitfuncs", list)()


def use_resource_tracker(fd: int) -> None:
    """Otherwise the rank starts its own, which unlinks each SharedMemory that the rank opened when the rank exits."""
    tracker: Any = getattr(resource_tracker, "_resource_tracker", None)
    if hasattr(tracker, "_fd"):
        tracker._fd, tracker._pid = os.dup(fd), None


@contextlib.contextmanager
def inheriting() -> Iterator[None]:
    """While a child imports the main module and unpickles, it may start no process, and proxies take no reference."""
    state = vars(multiprocessing.current_process())
    state["_inheriting"] = True
    try:
        yield
    finally:
        del state["_inheriting"]


def registered_reducers() -> dict[type, Callable[[Any], Any]]:
    """How multiprocessing pickles connections, sockets and shared values."""
    return getattr(reduction.ForkingPickler, "_extra_reducers", {})


def interpreter_flags() -> list[str]:
    """Those of this interpreter that multiprocessing passes on, such as -O."""
    return getattr(subprocess, "_args_from_interpreter_flags", list)()


def _forget_ranks() -> None:
    """A fork of the caller would stop or join them as it exits."""
    children: set[object] = getattr(process, "_children", set())
    children -= {child for child in children if isinstance(child, RankProcess)}


os.register_at_fork(after_in_child=_forget_ranks)
