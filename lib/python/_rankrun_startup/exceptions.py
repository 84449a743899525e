"""Tells the launcher which exception ended a rank, and when, even if the rank's stderr is redirected.

launcher/report/exception.c reads the records.
"""

import atexit
import os
import sys
import time

from _rankrun_startup.launcher import is_child_of_python_rank, open_log

TYPE_CHECKING = False  # importing typing would slow every start
if TYPE_CHECKING:
    from types import TracebackType

_LOG_PATH = os.environ.get("RANKRUN_EXCEPTION_LOG", "")
_RECORD_BYTES = 4096
_TEXT_CHARACTERS = 4000

_has_recorded = False


def install() -> None:
    original = sys.__excepthook__

    def excepthook(kind: type[BaseException], error: BaseException, traceback: "TracebackType | None") -> None:
        _record_if_uncaught()
        original(kind, error, traceback)

    # Libraries compare the two to see whether the program has a hook of its own, and such hooks call either.
    if sys.excepthook is original:
        sys.excepthook = excepthook
    sys.__excepthook__ = excepthook
    atexit.register(_record_if_uncaught)  # for a hook that calls neither


def record(error: BaseException) -> None:
    """Reports that this process is about to exit because of `error`. Only the first call counts, and none raises."""
    global _has_recorded
    if _has_recorded:
        return
    _has_recorded = True
    try:
        if is_child_of_python_rank():
            return
        text = f"{os.getsid(0)} {os.getpid()} {time.monotonic_ns()} {_describe(error)}"
        data = text.replace("\0", " ").encode(errors="backslashreplace")[: _RECORD_BYTES - 1]
        fd = open_log(_LOG_PATH, "rankrun-exceptions", os.O_APPEND)
        try:
            os.write(fd, data.ljust(_RECORD_BYTES, b"\0"))
        finally:
            os.close(fd)
    except Exception:
        pass  # the launcher then falls back on the rank's stderr


def _record_if_uncaught() -> None:
    """Debuggers, test runners and GUIs set sys.last_value too, but then the traceback's top frame has a caller."""
    error, traceback = getattr(sys, "last_value", None), getattr(sys, "last_traceback", None)
    if isinstance(error, BaseException) and not (traceback and traceback.tb_frame.f_back):
        record(error)


def _describe(error: BaseException) -> str:
    """The exception as a traceback's last line has it, and then those that led to it."""
    chain = [error]
    while (cause := chain[-1].__cause__ or chain[-1].__context__) and len(chain) < 8:
        chain.append(cause)
    return "\n".join(_summarize(each)[: _TEXT_CHARACTERS // len(chain)] for each in chain)


def _summarize(error: BaseException) -> str:
    kind = type(error)
    name = (
        kind.__qualname__ if kind.__module__ in ("builtins", "__main__") else f"{kind.__module__}.{kind.__qualname__}"
    )
    message = str(error).strip()
    return f"{name}: {message}" if message else name
