"""What a packer and its unpackers have in common when they are ranks of one program."""

from __future__ import annotations

import functools
import os
import sys
from collections import deque
from collections.abc import Callable, Iterator
from types import CellType, FunctionType, MethodType
from typing import Any

from rankrun._errors import InvalidError
from rankrun._packer.functions import EMPTY, contents_of, has_importable_name, names_used


class SameProgram:
    """Says that each process has the same script, and its own `build`. Every rank makes one before `build` runs.

    So each has its own of the closure cells, local functions and local classes that `build` can reach. pickle cannot
    find those by name, but their paths from `build` are the same in every rank.
    """

    def __init__(self, build: Callable[[], object]) -> None:
        self.build = build
        self.sys_path = list(sys.path)
        self.function: FunctionType | None = None  # `build`, or the function that it wraps
        self._parts: dict[str, object] = {}
        self._paths: dict[int, str] = {}
        self._contents: dict[int, object] = {}  # of each cell, before `build` ran
        seen: set[int] = set()
        pending: deque[tuple[str, Any]] = deque([("build", build)])
        while pending:
            path, value = pending.popleft()
            if id(value) not in seen:
                seen.add(id(value))
                self._note(path, value)
                pending.extend((f"{path}.{name}", part) for name, part in self._parts_of(value))

    def path_of(self, value: object) -> str | None:
        """The path at which every rank has its own `value`. A variable that `build` assigned is no longer such."""
        if type(value) is CellType and contents_of(value) is not self._contents.get(id(value), EMPTY):
            return None
        return self._paths.get(id(value))

    def part_at(self, path: str) -> object:
        if path not in self._parts:
            raise InvalidError(f"the result uses {path}, which this rank lacks; give every rank the same build")
        return self._parts[path]

    def variables(self) -> dict[str, str]:
        """The numbers, strings and paths that `build` takes from outside itself, each as its repr()."""
        function = self.function
        used = [*self._parts_of(function), *enumerate(function.__defaults__ or ())] if function else []
        values = ((name, contents_of(value) if type(value) is CellType else value) for name, value in used)
        return {str(name): repr(value) for name, value in values if isinstance(value, int | float | str | os.PathLike)}

    def _note(self, path: str, value: Any) -> None:
        if type(value) is FunctionType and self.function is None:
            self.function = value
        elif type(value) is CellType:
            self._contents[id(value)] = contents_of(value)
        elif not issubclass(type(value), FunctionType | type) or has_importable_name(value):
            return
        self._parts[path], self._paths[id(value)] = value, path

    def _parts_of(self, value: Any) -> Iterator[tuple[object, Any]]:
        """What calling or reading `value` leads to. The globals of other modules than the script's are left out."""
        kind = type(value)
        script = self.function.__globals__ if self.function else {}
        if kind is CellType:
            yield "cell_contents", contents_of(value)
        elif kind is functools.partial:
            yield from (("func", value.func), *enumerate(value.args), *value.keywords.items())
        elif kind in (MethodType, classmethod, staticmethod):
            yield "__func__", value.__func__
        elif kind is FunctionType:
            yield from zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
            if value.__globals__ is script:
                yield from ((name, script[name]) for name in names_used(value.__code__) if name in script)
        elif issubclass(kind, type) and (id(value) in self._paths or value.__module__ == script.get("__name__")):
            yield from (*enumerate(value.__bases__), *vars(value).items())
