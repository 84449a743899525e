"""Notices the slow imports that `build` makes, so that the other ranks can make them meanwhile.

transformers imports a model's code only when it loads the model, which takes seconds. Every rank needs that code, and
would otherwise begin on it once the builder had finished.
"""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from collections.abc import Callable, Iterator
from types import FrameType

from rankrun._workarounds.startup import BUILT_ON_TORCH

# Only libraries: a module of the script's may load the model as it is imported.
_PACKAGES = {"torch", *BUILT_ON_TORCH}
_MOST_NOTICES = 32  # the launcher holds each until the last rank has come


@contextlib.contextmanager
def noticed_by(notice: Callable[[str], None]) -> Iterator[None]:
    """Calls `notice` with a module's name as this thread begins to import it, unless another import is the cause."""
    watcher = _Watcher(notice)
    sys.meta_path.insert(0, watcher)
    try:
        yield
    finally:
        sys.meta_path = [finder for finder in sys.meta_path if finder is not watcher]


class _Watcher:
    """A finder that never finds a module, and so does not change the import."""

    def __init__(self, notice: Callable[[str], None]) -> None:
        self._notice = notice
        self._caller = (os.getpid(), threading.get_ident())  # `build` may fork workers, which are not ranks
        self._depth = _import_depth()
        self._count = 0

    def find_spec(self, name: str, *_: object, **__: object) -> None:
        package, *rest = name.split(".")  # a package itself is often looked for only to see if it is installed
        is_wanted = rest and package in _PACKAGES and (os.getpid(), threading.get_ident()) == self._caller
        if is_wanted and self._count < _MOST_NOTICES and _import_depth() == self._depth:
            self._count += 1
            self._notice(name)


def _import_depth() -> int:
    frame: FrameType | None = sys._getframe()
    depth = 0
    while frame:
        depth += frame.f_code.co_name == "<module>"
        frame = frame.f_back
    return depth
