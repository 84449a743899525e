"""Private names of CPython 3.10 to 3.14. A missing one that is looked up with a default loses only what it gives."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

# The attribute of `random` through which SystemRandom, and so NumPy, gets entropy from the system.
RANDOM_ENTROPY_SOURCE = "_urandom"


def refresh_thread_id() -> None:
    """Older Pythons leave the parent's native id in a forked child's thread. multiprocessing corrects it this way."""
    if (threading := sys.modules.get("threading")) and hasattr(threading.Thread, "_set_native_id"):
        threading.current_thread()._set_native_id()


def module_runner() -> Callable[[str], object]:
    """What `python -m` calls. Unlike runpy.run_module, it runs the module in the real __main__."""
    import runpy

    return getattr(runpy, "_run_module_as_main", lambda name: runpy.run_module(name, None, "__main__", True))


def interpreter_flags() -> list[str]:
    """This interpreter's flags that multiprocessing passes on to a child, such as -O."""
    import subprocess

    return getattr(subprocess, "_args_from_interpreter_flags", list)()


def run_exit_handlers() -> None:
    """From Python 3.13, it is an atexit handler that runs a child's finalisers and waits for its own children."""
    import atexit

    getattr(atexit, "_run_exitfuncs", list)()


# multiprocessing has no public way to add a start method, which is what rankrun.spawn amounts to.


def multiprocessing_reducers() -> dict[type, Callable[[Any], Any]]:
    """How multiprocessing pickles connections, sockets and shared values.

    The reducers that torch adds are left out, since they move the sender's tensors into shared memory.
    """
    from multiprocessing.reduction import ForkingPickler

    reducers = getattr(ForkingPickler, "_extra_reducers", {})
    return {kind: reducer for kind, reducer in reducers.items() if not reducer.__module__.startswith("torch")}


def is_fork_only_lock(value: Any) -> bool:
    """Whether it is a lock from multiprocessing's fork context, which has no name for another process to open."""
    locks = sys.modules.get("multiprocessing.synchronize")
    return locks is not None and isinstance(value, locks.SemLock) and value._semlock.name is None


def clear_daemon_flag(process: object) -> None:
    """Removes the flag for which multiprocessing forbids a process to start children."""
    getattr(process, "_config", {}).pop("daemon", None)


def set_popen(process: object, popen: object) -> None:
    """Makes process.start() adopt `popen`, which stands for a process that is running already."""
    vars(process)["_Popen"] = lambda _: popen


def bootstrap(process: Any, parent_sentinel: int) -> int:
    """In a child: calls process.run() between multiprocessing's own start-up and shut-down. Returns the exit code."""
    if hasattr(process, "_bootstrap"):
        return int(process._bootstrap(parent_sentinel))
    process.run()
    return 0


def child_processes() -> set[object]:
    """The set behind multiprocessing.active_children()."""
    return getattr(sys.modules.get("multiprocessing.process"), "_children", set())


def use_resource_tracker(fd: int) -> None:
    """Shares the parent's tracker. A child's own would unlink each SharedMemory that the child opened, at its exit."""
    from multiprocessing import resource_tracker

    tracker: Any = getattr(resource_tracker, "_resource_tracker", None)
    if hasattr(tracker, "_fd"):
        tracker._fd, tracker._pid = os.dup(fd), None


@contextlib.contextmanager
def inheriting() -> Iterator[None]:
    """While a child imports the main module and unpickles, it may start no process, and proxies take no reference."""
    import multiprocessing

    state = vars(multiprocessing.current_process())
    state["_inheriting"] = True
    try:
        yield
    finally:
        del state["_inheriting"]


def is_inheriting() -> bool:
    """Whether this is a child of multiprocessing's that is still importing the main module."""
    process = sys.modules.get("multiprocessing.process")
    return bool(process and getattr(process.current_process(), "_inheriting", False))
