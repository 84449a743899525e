"""Sends descriptors with the first byte of a message, and reads them while the message is still in the socket."""

from __future__ import annotations

import array
import contextlib
import os
import socket
from collections.abc import Iterator, Sequence

from rankrun._errors import LimitError

_MOST_FDS = 253  # in one call of sendmsg


@contextlib.contextmanager
def as_socket(fd: int) -> Iterator[socket.socket]:
    # The flag only keeps Python from applying socket.setdefaulttimeout(). The descriptor stays blocking.
    wrapper = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK, 0, fd)
    try:
        yield wrapper
    finally:
        wrapper.detach()


def close_all(fds: Sequence[int]) -> None:
    for fd in fds:
        os.close(fd)


def send(to: socket.socket, data: bytes | memoryview, fds: Sequence[int]) -> int:
    """Returns how much of `data` was sent. Descriptors beyond the most are queued in a socket, which is sent as one."""
    if len(fds) <= _MOST_FDS:
        return socket.send_fds(to, [data], fds) if fds else to.send(data)
    carrier, loader = socket.socketpair()
    with carrier, loader:
        send(loader, b"\0", fds[_MOST_FDS - 1 :])
        return socket.send_fds(to, [data], [*fds[: _MOST_FDS - 1], carrier.fileno()])


def peek(source: socket.socket, count: int) -> list[int]:
    """Copies of the descriptors that send() gave the next byte. A read would lose any that do not fit."""
    fds = array.array("i")
    room = socket.CMSG_LEN(min(count, _MOST_FDS) * fds.itemsize)
    _, ancillary, _, _ = source.recvmsg(1, room, socket.MSG_PEEK | socket.MSG_CMSG_CLOEXEC)
    for _, _, data in ancillary:
        fds.frombytes(data)
    with contextlib.ExitStack() as on_failure:
        on_failure.callback(close_all, fds)
        if len(fds) < min(count, _MOST_FDS):
            raise LimitError('there are no descriptors left to receive an item, which stays queued; raise "ulimit -n"')
        if count > _MOST_FDS:
            with socket.socket(fileno=fds.pop()) as carrier:
                fds.extend(peek(carrier, count - len(fds)))
        on_failure.pop_all()
    return list(fds)
