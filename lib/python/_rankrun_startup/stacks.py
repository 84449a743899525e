"""Has faulthandler give the launcher this process's stack, when it asks and at a fatal signal.

Its handlers need no GIL, no thread and no ptrace. launcher/inspect/python_stack.h describes the other end.
"""

import faulthandler
import os
import sys

from _rankrun_startup import _signal_handler
from _rankrun_startup.import_hook import before_import
from _rankrun_startup.launcher import is_child_of_python_rank, open_log

TYPE_CHECKING = False  # importing typing would slow every start
if TYPE_CHECKING:
    from collections.abc import Callable

_CRASH_LOG_PATH = os.environ.get("RANKRUN_CRASH_LOG", "")
_CRASH_SLOT_BYTES = 1 << 18


def install() -> None:
    # A rank's slot is that of its session, which is all that the launcher knows of a program under a wrapper.
    try:
        pipe = _Descriptor(_open_pipe())
        slot = _Descriptor(_open_crash_slot(os.getpid() if is_child_of_python_rank() else os.getsid(0)))
    except OSError:
        return  # the launcher then says what the kernel knows
    if slot.fd != pipe.fd + 1:  # by which the launcher knows the pipe
        os.close(slot.fd)
        return
    faulthandler.register(_signal_handler.SIGNAL, pipe.fd, all_threads=False)
    _signal_handler.take_over(pipe.fd)
    if not faulthandler.is_enabled():
        faulthandler.enable(slot.fd)

    def separate_from_parent() -> None:
        pipe.replace(_open_pipe)
        slot.replace(lambda: _open_crash_slot(os.getpid()))

    os.register_at_fork(after_in_child=separate_from_parent)
    before_import("torch.distributed.remote_device", _prepare_old_torch)  # which follows its rendezvous module


def _prepare_old_torch() -> None:
    if getattr(sys.modules["torch"], "__version__", "").startswith("2.4."):
        __import__("rankrun._workarounds.distributed", fromlist=["_"]).retry_interrupted_connects()


def _open_pipe() -> int:
    """One descriptor for both ends, so that a write neither raises SIGPIPE nor waits, whatever the launcher does."""
    ends = os.pipe()
    try:
        return os.open(f"/proc/self/fd/{ends[0]}", os.O_RDWR | os.O_NONBLOCK)
    finally:
        for end in ends:
            os.close(end)


def _open_crash_slot(number: int) -> int:
    fd = open_log(_CRASH_LOG_PATH, "rankrun-crashes")
    os.lseek(fd, number * _CRASH_SLOT_BYTES, os.SEEK_SET)
    return fd


class _Descriptor:
    """A descriptor whose number faulthandler holds. It is high, so a program that closes it is unlikely to reuse it."""

    def __init__(self, fd: int) -> None:
        self.fd = _signal_handler.move_high(fd)
        self._identity = os.fstat(self.fd)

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
