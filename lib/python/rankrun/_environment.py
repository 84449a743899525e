"""Records the environment variables that preloaded modules use, since a forked rank may have other values for them."""

import contextlib
import os
import re
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from rankrun._workarounds.startup import RANK_CACHES

# What numerical libraries read as they load, partly from native code, where it cannot be seen.
READ_BY_LIBRARIES = re.compile(
    r"TORCH(?!ELASTIC)|TRITON|INDUCTOR|^(ATEN|DNNL|G?OMP|HF|KMP|MKL|NPY|NUMPY|ONEDNN|OPENBLAS|SYMPY|TRANSFORMERS)_"
)
_READ_AT_START = re.compile(r"^(PYTHON|LD_|MALLOC_|GLIBC_|LC_|LANG$|TZ$)")
_APPLIED_AFTER_FORK = re.compile(r"^(OMP_NUM_THREADS$|RANKRUN_)")


class VariableUse:
    """Which variables were read and written while modules were preloaded."""

    def __init__(self) -> None:
        self.at_start = dict(os.environ)
        self.writes: dict[str, str | None] = {}
        self._users: dict[str, str] = {}  # for each variable, the start of a sentence: "numpy read"

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Records the block's use of os.environ, and undoes its writes at the end."""
        use, plain = self, type(os.environ)

        class Watched(plain):  # type: ignore[misc, valid-type]
            def __getitem__(self, name: str) -> Any:
                if (user := _calling_module()) not in (None, *RANK_CACHES) and not _APPLIED_AFTER_FORK.search(name):
                    use._users.setdefault(name, f"{user} read")
                return super().__getitem__(name)

            def __setitem__(self, name: str, value: str) -> None:
                super().__setitem__(name, value)
                use._note_write(name, value)

            def __delitem__(self, name: str) -> None:
                super().__delitem__(name)
                use._note_write(name, None)

        os.environ.__class__ = Watched
        try:
            yield
        finally:
            os.environ.__class__ = plain
            set_variables({name: self.at_start.get(name) for name in self.writes})

    def _note_write(self, name: str, value: str | None) -> None:
        self.writes[name] = value
        self._users.setdefault(name, "a preloaded module set")

    def find_conflict(self) -> str | None:
        """In a new rank: says which of its own variables was needed before the fork, or returns None."""
        for name, _ in sorted(os.environ.items() - self.at_start.items()):
            if name in self._users:
                return f"{self._users[name]} {name} before this rank had its own value"
            if (READ_BY_LIBRARIES.search(name) or _READ_AT_START.search(name)) and not _APPLIED_AFTER_FORK.search(name):
                return f"it has its own value of {name}, which is read when a program starts"
        return None


def set_variables(values: Mapping[str, str | None]) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def _calling_module() -> str | None:
    """The module that is reading os.environ, or None if it is only copying or listing all the variables."""
    frame: Any = sys._getframe(2)
    while (module := frame.f_globals.get("__name__")) in ("os", "collections.abc"):
        if frame.f_code.co_name in ("__iter__", "copy"):
            return None
        frame = frame.f_back
    return str(module)
