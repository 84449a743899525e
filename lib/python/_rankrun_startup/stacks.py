"""Has faulthandler give the launcher this process's stack, when it asks and at a fatal signal.

Its handlers need no GIL, no thread and no ptrace. launcher/inspect/python_stack.h describes the other end.
"""

import faulthandler
import os

from _rankrun_startup.launcher import is_child_of_python_rank, open_log

TYPE_CHECKING = False  # importing typing would slow every start
if TYPE_CHECKING:
    from collections.abc import Callable

_CRASH_LOG_PATH = os.environ.get("RANKRUN_CRASH_LOG", "")
_CRASH_SLOT_BYTES = 1 << 18
_SIGURG = 23  # importing signal would slow every start
_PIPE_MODE = 0o1600


def install() -> None:
    try:
        _answer_requests()
        if not faulthandler.is_enabled() and not is_child_of_python_rank():
            _record_crashes()
    except OSError:
        pass  # the launcher then says what the kernel knows


def _answer_requests() -> None:
    pipe = _Descriptor(_open_pipe())
    # Only the thread that gets the signal: to walk the frames of another while that runs can crash the interpreter.
    faulthandler.register(_SIGURG, pipe.fd, all_threads=False)
    os.register_at_fork(after_in_child=lambda: pipe.replace(_open_pipe))


def _open_pipe() -> int:
    """One descriptor for both ends, so that a write neither raises SIGPIPE nor waits, whatever the launcher does."""
    ends = os.pipe()
    try:
        os.fchmod(ends[0], _PIPE_MODE)
        return os.open(f"/proc/self/fd/{ends[0]}", os.O_RDWR | os.O_NONBLOCK)
    finally:
        for end in ends:
            os.close(end)


def _record_crashes() -> None:
    slot = _Descriptor(_open_crash_slot())
    faulthandler.enable(slot.fd)

    def move_if_forked_rank() -> None:
        if os.getsid(0) == os.getpid():
            slot.replace(_open_crash_slot)

    os.register_at_fork(after_in_child=move_if_forked_rank)


def _open_crash_slot() -> int:
    fd = open_log(_CRASH_LOG_PATH, "rankrun-crashes")
    os.lseek(fd, os.getsid(0) * _CRASH_SLOT_BYTES, os.SEEK_SET)
    return fd


class _Descriptor:
    """A descriptor whose number faulthandler holds."""

    def __init__(self, fd: int) -> None:
        self.fd = fd
        self._identity = os.fstat(fd)

    def replace(self, open_new: "Callable[[], int]") -> None:
        """Puts a new file under the number, unless the program has closed it, and may have a file of its own there."""
        try:
            if os.path.samestat(os.fstat(self.fd), self._identity):
                new = open_new()
                os.dup2(new, self.fd, inheritable=False)
                os.close(new)
                self._identity = os.fstat(self.fd)
        except OSError:
            pass
