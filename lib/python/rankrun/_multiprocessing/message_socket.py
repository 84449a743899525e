"""One end of a Unix socket for messages: each is a head, with the descriptors, then its contents and inline copies."""

from __future__ import annotations

import errno
import os
import socket
import struct
import time
import warnings
from collections.abc import Callable
from typing import NamedTuple

from rankrun._errors import LimitError
from rankrun._multiprocessing import descriptors
from rankrun._multiprocessing.incoming import Incoming
from rankrun._multiprocessing.outgoing import Outgoing

_HEAD = struct.Struct("=QQQ")  # the number of descriptors, and the sizes of the contents and of the copies
_FIRST_WRITE_BYTES = 16 << 10  # which an empty socket takes with no reader
_RETRY_S = 0.02  # nothing tells when the count of descriptors in flight has fallen
_QUIET_S = 5.0
_WAITING = 'an item waits to be sent, since this user has more descriptors in sockets than "ulimit -n" allows'


class _Unopened(NamedTuple):
    data: bytearray
    contents_bytes: int
    fds: list[int]


class MessageSocket:
    def __init__(self, fd: int) -> None:
        self.fd = fd
        self._unopened: _Unopened | None = None  # a message that has left the socket, and then met a limit

    def close(self) -> None:
        self._drop_unopened()
        fd, self.fd = self.fd, -1
        if fd >= 0:
            os.close(fd)

    __del__ = close

    def send(self, message: Outgoing, announce: Callable[[], None]) -> None:
        """`announce` has the reader begin. It is called once the descriptors are sent, and before any long wait."""
        try:
            message.move_to_buffer()
            with descriptors.as_socket(self.fd) as to:
                rest = _send_start(to, message)
                announce()
                for part in filter(len, rest):
                    to.sendall(part)
        except ConnectionResetError:  # a pipe knows no such error
            raise BrokenPipeError(errno.EPIPE, os.strerror(errno.EPIPE)) from None
        finally:
            message.close()

    def receive(self) -> Incoming:
        """After a LimitError, the next call has the same message."""
        data, contents_bytes, fds = self._unopened = self._unopened or self._read()
        try:
            message = Incoming(data, _HEAD.size, _HEAD.size + contents_bytes, fds)
        except BaseException as error:
            if not isinstance(error, LimitError):
                self._drop_unopened()
            raise
        self._drop_unopened()
        return message

    def discard(self) -> None:
        if not self._unopened:
            with descriptors.as_socket(self.fd) as source:
                left_bytes = _HEAD.size + sum(_peek_head(source)[1:])
                while left_bytes > 0:
                    left_bytes -= _read_into(source, bytearray(min(left_bytes, _FIRST_WRITE_BYTES)))
        self._drop_unopened()

    def _read(self) -> _Unopened:
        with descriptors.as_socket(self.fd) as source:
            fd_count, contents_bytes, inline_bytes = _peek_head(source)
            try:
                data = bytearray(_HEAD.size + contents_bytes + inline_bytes)
            except MemoryError:
                raise LimitError(f'cannot hold an item of {inline_bytes:,} bytes; is "ulimit -v" too low?') from None
            fds = descriptors.peek(source, fd_count) if fd_count else []
            try:
                _read_into(source, data)
            except BaseException:
                descriptors.close_all(fds)
                raise
        return _Unopened(data, contents_bytes, fds)

    def _drop_unopened(self) -> None:
        unopened, self._unopened = self._unopened, None
        if unopened:
            descriptors.close_all(unopened.fds)


def _send_start(to: socket.socket, message: Outgoing) -> list[memoryview]:
    """Returns the rest. The kernel caps the descriptors that all of a user's processes have in sockets."""
    warn_at_s = time.monotonic() + _QUIET_S
    while True:
        contents, fds = message.contents(), message.all_fds()
        start, inline = _HEAD.pack(len(fds), len(contents), len(message.inline)) + contents, memoryview(message.inline)
        data = memoryview(start + inline[:_FIRST_WRITE_BYTES])
        try:
            return [data[descriptors.send(to, data[:_FIRST_WRITE_BYTES], fds) :], inline[_FIRST_WRITE_BYTES:]]
        except OSError as error:
            if error.errno not in (errno.ETOOMANYREFS, errno.EMFILE):
                raise
        if not message.fds:
            message.move_inline()
            continue
        if time.monotonic() > warn_at_s:
            warnings.warn(_WAITING, stacklevel=1)
            warn_at_s = float("inf")
        time.sleep(_RETRY_S)


def _peek_head(source: socket.socket) -> tuple[int, ...]:
    if not (head := source.recv(_HEAD.size, socket.MSG_PEEK)):
        raise EOFError
    return _HEAD.unpack(head)


def _read_into(source: socket.socket, data: bytearray) -> int:
    rest = memoryview(data)
    while rest:
        if not (count := source.recv_into(rest)):
            raise OSError("got end of file during message")
        rest = rest[count:]
    return len(data)
