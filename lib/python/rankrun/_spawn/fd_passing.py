"""Hands the descriptors of a call's pipes, queues and sockets to each rank.

If the ranks inherited them, the launcher would hold them too, and a pipe would give no end-of-file when its
users had closed it. So they are queued in a socket. Each rank takes them out, and all but the last put them back.
"""

from __future__ import annotations

import contextlib
import errno
import os
import socket
from collections.abc import Iterator, Sequence

from rankrun._errors import LimitError
from rankrun._spawn.files import Descriptors, locked

_FDS_PER_MESSAGE = 253  # the kernel's limit
_TOO_MANY = 'the pipes and queues in args cannot reach the ranks, for lack of descriptors; raise "ulimit -n"'


def put(fds: Descriptors, passed: Sequence[int], readers_left: int) -> None:
    with _as_socket(fds.fd_sender) as queue:
        for start in range(0, len(passed), _FDS_PER_MESSAGE):
            try:
                socket.send_fds(queue, [b"%d" % readers_left], passed[start : start + _FDS_PER_MESSAGE])
            except OSError as error:
                if error.errno != errno.ETOOMANYREFS:
                    raise
                raise LimitError(_TOO_MANY) from None


def take(fds: Descriptors, count: int) -> list[int]:
    passed: list[int] = []
    with locked(fds.call), _as_socket(fds.fd_receiver) as queue:
        readers_left = b"0"
        while len(passed) < count:
            readers_left, received, flags, _ = socket.recv_fds(queue, 16, _FDS_PER_MESSAGE)
            if flags & socket.MSG_CTRUNC:
                raise LimitError(_TOO_MANY)
            passed += received
        if int(readers_left) > 1:
            put(fds, passed, int(readers_left) - 1)
    return passed


@contextlib.contextmanager
def _as_socket(fd: int) -> Iterator[socket.socket]:
    with socket.socket(fileno=os.dup(fd)) as queue:
        queue.setblocking(False)  # a rank may have died before it put the descriptors back
        yield queue
