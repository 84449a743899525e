"""What a Python program needs to run the native launcher as its child."""

from __future__ import annotations

import contextlib
import fcntl
import io
import os
import signal
import weakref
from collections.abc import Iterable

from rankrun import _native

LAUNCHER = os.path.join(os.path.dirname(_native.__file__), "rankrun")

_write_ends: weakref.WeakSet[io.FileIO] = weakref.WeakSet()


def _close_write_ends() -> None:
    for end in _write_ends:
        end.close()


# Otherwise a forked child of this process, such as a data loader's worker, would keep the job alive after it.
os.register_at_fork(after_in_child=_close_write_ends)


class Lifeline:
    """A pipe whose write end only this process holds. The launcher must inherit `fd`, the read end."""

    def __init__(self, resources: contextlib.ExitStack) -> None:
        read_end, write_end = os.pipe()
        _write_ends.add(resources.enter_context(io.FileIO(write_end, "wb")))
        self.fd = own_fd(read_end, resources)

    def tie(self, launcher_pid: int) -> None:
        """When the write end closes, however this process ends, the kernel kills the launcher, which ends the job."""
        with contextlib.suppress(ProcessLookupError):  # it has refused the job, and this process ignores SIGCHLD
            fcntl.fcntl(self.fd, fcntl.F_SETOWN, launcher_pid)
        fcntl.fcntl(self.fd, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(self.fd, fcntl.F_SETFL, os.O_ASYNC)


def own_fd(fd: int, resources: contextlib.ExitStack) -> int:
    """Moves a descriptor above the standard streams, so that the launcher can inherit it, and closes it later."""
    try:
        moved = fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, 3)
    finally:
        os.close(fd)
    resources.callback(os.close, moved)
    return moved


def job_flags(nprocs: int, start_method: str, policies: Iterable[str]) -> list[str]:
    """For a quiet job on this node alone."""
    flags = ["--standalone", "--nnodes=1", "-q", f"--ranks={nprocs}", f"--start-method={start_method}"]
    return flags + [f"--policy={policy}" for policy in policies]


def environment() -> dict[str, str]:
    """Without the variables that stand for torchrun's flags, which are for an outer job."""
    return {name: value for name, value in os.environ.items() if not name.startswith("PET_")}
