"""Gives a rank that starts pdb the job's terminal, although another rank reads stdin."""

import os

from _rankrun_startup.import_hook import before_import

TYPE_CHECKING = False  # importing typing would slow every start
if TYPE_CHECKING:
    from typing import Any

_TERMINAL_PATH = os.environ.get("RANKRUN_TERMINAL", "")


def install() -> None:
    if _TERMINAL_PATH:
        before_import("pdb", _wrap_debuggers)  # which is slow to import


def _wrap_debuggers() -> None:
    import bdb
    import contextlib
    import functools

    create = bdb.Bdb.__init__

    @functools.wraps(create)
    def create_at_terminal(*args: "Any", **kwargs: "Any") -> None:
        with contextlib.suppress(OSError):  # the debugger then quits, and the launcher names --stdin
            _read_from_terminal()
        create(*args, **kwargs)

    bdb.Bdb.__init__ = create_at_terminal  # type: ignore[method-assign]


def _read_from_terminal() -> None:
    if not os.path.samestat(os.fstat(0), os.stat(os.devnull)):
        return
    fd = os.open(_TERMINAL_PATH, os.O_RDWR | os.O_NOCTTY)
    if os.isatty(fd):
        os.dup2(fd, 0)
    os.close(fd)
