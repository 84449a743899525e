"""Gives a rank that starts pdb the job's terminal, although another rank reads stdin."""

import os
import sys

TYPE_CHECKING = False  # importing typing would slow every start
if TYPE_CHECKING:
    from typing import Any

_TERMINAL_PATH = os.environ.get("RANKRUN_TERMINAL", "")


def install() -> None:
    if _TERMINAL_PATH:
        sys.meta_path.insert(0, _PdbWatcher())


class _PdbWatcher:
    """A finder that never finds a module. pdb is slow to import, so it is left alone until the program wants it."""

    def find_spec(self, name: str, *_: object, **__: object) -> None:
        if name == "pdb" and self in sys.meta_path:
            sys.meta_path = [finder for finder in sys.meta_path if finder is not self]  # the old list is in use
            _wrap_debuggers()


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
