"""Runs a function just before the program first imports a module."""

import sys

TYPE_CHECKING = False  # importing typing would slow every start
if TYPE_CHECKING:
    from collections.abc import Callable


def before_import(name: str, action: "Callable[[], object]") -> None:
    """Calls `action` once: just before the module `name` is loaded, or now if it has been."""
    if name in sys.modules:
        action()
    else:
        sys.meta_path.insert(0, _Watcher(name, action))


class _Watcher:
    """A finder that never finds a module, and so does not change the import."""

    def __init__(self, name: str, action: "Callable[[], object]") -> None:
        self._name = name
        self._action = action

    def find_spec(self, name: str, *_: object, **__: object) -> None:
        if name == self._name and self in sys.meta_path:
            sys.meta_path = [finder for finder in sys.meta_path if finder is not self]  # the old list is in use
            self._action()
