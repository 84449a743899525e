"""Readies the interpreter's objects for a fork, so that ranks share their pages, and lose or repeat no output."""

import atexit
import contextlib
import gc
import io
import sys
from collections.abc import Iterable
from types import FunctionType
from typing import Any


def flush_files() -> None:
    """Every rank would write what is still buffered."""
    _flush([sys.stdout, sys.stderr, *_open_files(gc.get_objects())])


def freeze() -> None:
    """Keeps the collector off all that exists, since a rank copies each page whose objects it scans or frees."""
    objects = gc.get_objects()
    files = _open_files(objects)
    _flush(files)
    # As a frozen cycle, this list saves each rank from freeing the functions and their code as it exits.
    functions: list[object] = [each for each in objects if type(each) is FunctionType]
    functions.append(functions)
    gc.freeze()
    atexit.register(_thaw_if_needed, files)


def _thaw_if_needed(frozen_files: list[Any]) -> None:
    """Whatever a frozen object holds is never finalised. If that could matter, the rank exits the slow, usual way."""
    _flush(frozen_files)
    objects = gc.get_objects()  # which leaves out the frozen ones
    if _open_files(objects) or any(type(getattr(kind, "__del__", None)) is FunctionType for kind in _kinds(objects)):
        gc.unfreeze()


def _kinds(objects: list[Any]) -> set[type]:
    return set(map(type, objects))


def _open_files(objects: list[Any]) -> list[Any]:
    kinds = {kind for kind in _kinds(objects) if hasattr(kind, "__del__") and issubclass(kind, io.IOBase)}
    files = []
    for file in [each for each in objects if type(each) in kinds]:
        with contextlib.suppress(Exception):  # one that is detached or half built
            if not file.closed and file.writable():
                files.append(file)
    return files


def _flush(files: Iterable[Any]) -> None:
    for file in files:
        with contextlib.suppress(AttributeError, OSError, ValueError):
            file.flush()
