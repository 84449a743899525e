"""A connection over a Unix socket, whose messages may carry descriptors.

Each is framed as the standard library does, and one without tensors or arrays is an ordinary pickle.
"""

from __future__ import annotations

import errno
import pickle
import socket
import struct
import time
import warnings
from multiprocessing import connection, reduction
from typing import TYPE_CHECKING, Any, NamedTuple

from rankrun._errors import LimitError
from rankrun._multiprocessing import descriptors
from rankrun._multiprocessing.incoming import Incoming
from rankrun._multiprocessing.outgoing import Outgoing

_FRAME = struct.Struct("!iQ")  # the standard library's long form: -1, and the size of what follows
_HEAD = struct.Struct("!4sIQ")  # the mark, the number of descriptors, and the size of the contents. The copies follow
_MARK = b"\0rr1"  # no pickle starts so
_RETRY_S = 0.02  # nothing tells when the count of descriptors in flight has fallen
_QUIET_S = 5.0
_WAITING = 'an item waits to be sent, since this user has more descriptors in sockets than "ulimit -n" allows'

_Base = connection.Connection[Any, Any] if TYPE_CHECKING else connection.Connection


class Plain(NamedTuple):
    pickled: bytes

    def item(self) -> Any:
        return pickle.loads(self.pickled)


class Connection(_Base):  # type: ignore[misc, valid-type]
    _unopened: tuple[bytes, list[int]] | None = None  # a message that has left the socket, but met a limit

    def send(self, obj: object) -> None:
        self._check_closed()
        self._check_writable()
        self.send_message(Outgoing(obj))

    def recv(self) -> Any:
        return self.recv_message().item()

    def poll(self, timeout: float | None = 0.0) -> bool:
        return self._unopened is not None or super().poll(timeout)

    def close(self) -> None:
        self._drop_unopened()
        super().close()

    def send_message(self, message: Outgoing) -> None:
        try:
            if message.plain is not None:
                self.send_bytes(message.plain)
            else:
                message.move_to_buffer()
                self._send_when_allowed(message)
        except ConnectionResetError as error:  # which a pipe never gives
            raise error if self.readable else BrokenPipeError(errno.EPIPE, "Broken pipe") from None
        finally:
            message.close()

    def _send_when_allowed(self, message: Outgoing) -> None:
        """The kernel caps the descriptors that all of a user's processes have in sockets."""
        warn_at_s = time.monotonic() + _QUIET_S
        while True:
            try:
                return self._write(message)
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

    def _write(self, message: Outgoing) -> None:
        contents, fds = message.contents(), message.all_fds()
        body = _HEAD.pack(_MARK, len(fds), len(contents)) + contents
        data = _FRAME.pack(-1, len(body) + len(message.inline)) + body
        with descriptors.as_socket(self.fileno()) as to:
            sent_bytes = descriptors.send(to, data, fds)
            if sent_bytes < len(data):
                to.sendall(data[sent_bytes:])
            if message.inline:
                to.sendall(message.inline)

    def recv_message(self) -> Incoming | Plain:
        """After a LimitError, the next call has the same message."""
        self._check_closed()
        self._check_readable()
        data, fds = self._unopened = self._unopened or self._read()
        try:
            message = _open(data, fds)
        except LimitError:
            raise
        except BaseException:
            self._drop_unopened()
            raise
        self._drop_unopened()
        return message

    def _read(self) -> tuple[bytes, list[int]]:
        with descriptors.as_socket(self.fileno()) as source:
            start = source.recv(_FRAME.size + _HEAD.size, socket.MSG_PEEK)
            is_marked = start.startswith(b"\xff" * 4) and start.startswith(_MARK, _FRAME.size)
            fd_count = _HEAD.unpack_from(start, _FRAME.size)[1] if is_marked else 0
            fds = descriptors.peek(source, fd_count) if fd_count else []
        try:
            return self.recv_bytes(), fds
        except BaseException:
            descriptors.close_all(fds)
            raise

    def _drop_unopened(self) -> None:
        unopened, self._unopened = self._unopened, None
        if unopened:
            descriptors.close_all(unopened[1])


def _open(data: bytes, fds: list[int]) -> Incoming | Plain:
    if not data.startswith(_MARK):
        return Plain(data)
    end = _HEAD.size + _HEAD.unpack_from(data)[2]
    return Incoming(memoryview(data)[_HEAD.size : end], data, end, fds)


def pipe(duplex: bool = True) -> tuple[Connection, Connection]:
    ends = socket.socketpair()
    for end in ends:
        end.setblocking(True)
    return Connection(ends[0].detach(), writable=duplex), Connection(ends[1].detach(), readable=duplex)


def _reduce(end: Connection) -> tuple[Any, ...]:
    return _rebuild, (reduction.DupFd(end.fileno()), end.readable, end.writable)


def _rebuild(passed: Any, readable: bool, writable: bool) -> Connection:
    return Connection(passed.detach(), readable, writable)


reduction.register(Connection, _reduce)
