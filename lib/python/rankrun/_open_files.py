"""Prepares open files for the fork into ranks, so that no output is repeated and no read position is shared."""

import contextlib
import fcntl
import gc
import io
import os
import stat
import sys
from itertools import compress
from typing import Any


def flush_files() -> None:
    """Flushes every open file object. Otherwise each rank would write what is still buffered."""
    objects = gc.get_objects()  # half a million with torch, so they are filtered without a Python loop
    files: list[Any] = list(compress(objects, map(_file_classes().__contains__, map(type, objects))))
    for file in [sys.stdout, sys.stderr, *files]:
        with contextlib.suppress(Exception):  # one that is closed, detached or half built
            if file.writable():
                file.flush()


def _file_classes(base: type = io.IOBase.__mro__[1]) -> set[type]:
    """All classes of files. The built-in ones derive not from io.IOBase but from its C base, so it starts there."""
    return {base}.union(*map(_file_classes, type.__subclasses__(base)))


def unshare_read_positions() -> None:
    """Reopens each file that is open for reading. After a fork, all ranks would share its position."""
    for fd in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):  # the listing's own descriptor, or a file that may no longer be opened
            flags = fcntl.fcntl(fd, fcntl.F_GETFL)
            if fd > 2 and flags & os.O_ACCMODE == os.O_RDONLY and stat.S_ISREG(os.fstat(fd).st_mode):
                with open(os.open(f"/proc/self/fd/{fd}", flags), "rb", buffering=0) as own:
                    own.seek(os.lseek(fd, 0, os.SEEK_CUR))
                    os.dup2(own.fileno(), fd, inheritable=os.get_inheritable(fd))
