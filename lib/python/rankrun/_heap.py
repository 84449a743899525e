"""Readies the interpreter's objects for a fork, so that ranks share their pages, and lose or repeat no output."""

import atexit
import contextlib
import gc
import io
import sys
from collections.abc import Iterable, Iterator
from itertools import compress
from types import FunctionType
from typing import Any


def flush_files() -> None:
    """Every rank would write what is still buffered."""
    _flush([sys.stdout, sys.stderr, *_open_files(gc.get_objects())])


@contextlib.contextmanager
def frozen_afterwards() -> Iterator[None]:
    """Keeps the collector off all that exists after the block: a rank copies each page where it scans or frees."""
    files: list[Any] = []
    atexit.register(_thaw_if_needed, files)  # it runs after the handlers that the block registers, which may write
    gc.disable()  # a collection would find little, and leave holes in the pages for the ranks to fill
    yield
    kept = _of_kinds(gc.get_objects(), {FunctionType, *_file_kinds()})
    files += _open_files(kept)
    _flush(files)
    # As a frozen cycle, the list saves each rank from freeing the functions and their code as it exits.
    kept.append(kept)
    gc.freeze()
    gc.enable()


def _thaw_if_needed(frozen_files: list[Any]) -> None:
    """Whatever a frozen object holds is never finalised. If that could matter, the rank exits the slow, usual way."""
    _flush(frozen_files)
    objects = gc.get_objects()  # which leaves out the frozen ones
    finalisers = [getattr(kind, "__del__", None) for kind in set(map(type, objects))]
    finalisers += [type(file).close for file in frozen_files]  # such as gzip's, which writes a trailer
    has_frozen_globals = id(getattr(sys.modules.get("__main__"), "__dict__", None)) not in map(id, objects)
    if has_frozen_globals or _open_files(objects) or FunctionType in map(type, finalisers):
        gc.unfreeze()


def _of_kinds(objects: list[Any], kinds: set[type]) -> list[Any]:
    """There are half a million with torch, so no Python code runs for each."""
    return list(compress(objects, map(kinds.__contains__, map(type, objects))))


def _file_kinds(base: type = io.IOBase.__mro__[1]) -> set[type]:
    """Built-in files are only registered with IOBase, but they derive from its own base."""
    return {base}.union(*map(_file_kinds, type.__subclasses__(base)))


def _open_files(objects: list[Any]) -> list[Any]:
    files = []
    for file in _of_kinds(objects, _file_kinds()):
        with contextlib.suppress(Exception):  # one that is detached or half built
            if not file.closed and file.writable():
                files.append(file)
    return files


def _flush(files: Iterable[Any]) -> None:
    for file in files:
        with contextlib.suppress(AttributeError, OSError, ValueError):
            file.flush()
