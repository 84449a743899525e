"""Hands the descriptors of a call's pipes, queues and sockets to each rank.

If the ranks inherited them, the launcher would hold them too, and a pipe would not end when its users had closed it.
So they wait in a socket. Each rank takes them out, and puts them back unless it is the last.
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


def put(fds: Descriptors, passed: Sequence[int], takers: int) -> None:
    with _borrowed(fds.relay_in) as relay:
        for start in range(0, len(passed), _FDS_PER_MESSAGE):
            try:
                socket.send_fds(relay, [b"%d" % takers], passed[start : start + _FDS_PER_MESSAGE])
            except OSError as error:
                if error.errno != errno.ETOOMANYREFS:
                    raise
                raise LimitError(_TOO_MANY) from None


def take(fds: Descriptors, count: int) -> list[int]:
    passed: list[int] = []
    with locked(fds.call), _borrowed(fds.relay_out) as relay:
        takers = b"0"
        while len(passed) < count:
            takers, received, flags, _ = socket.recv_fds(relay, 16, _FDS_PER_MESSAGE)
            if flags & socket.MSG_CTRUNC:
                raise LimitError(_TOO_MANY)
            passed += received
        if int(takers) > 1:
            put(fds, passed, int(takers) - 1)
    return passed


@contextlib.contextmanager
def _borrowed(fd: int) -> Iterator[socket.socket]:
    with socket.socket(fileno=os.dup(fd)) as relay:
        relay.setblocking(False)  # a rank may have died with the descriptors in hand
        yield relay
