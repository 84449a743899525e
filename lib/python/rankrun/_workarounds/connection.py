"""A standard connection, with a Unix socket beside it for the messages that have tensors.

Only a socket carries descriptors, but it holds a tenth as many small items as a pipe does. So other items go through
the standard connection as they always did, and a ticket there stands for each message in the socket.
"""

from __future__ import annotations

import io
import os
import pickle
import socket
from multiprocessing import connection, reduction
from typing import TYPE_CHECKING, Any, NamedTuple

from rankrun._errors import LimitError
from rankrun._multiprocessing.incoming import Incoming
from rankrun._multiprocessing.message_socket import MessageSocket
from rankrun._multiprocessing.outgoing import Outgoing, pack_item

_TICKET = b"\0a message of rankrun's\0"  # its label follows

_Base = connection.Connection[Any, Any] if TYPE_CHECKING else connection.Connection


class Plain(NamedTuple):
    pickled: bytes

    def item(self) -> Any:
        return pickle.loads(self.pickled)


class Connection(_Base):  # type: ignore[misc, valid-type]
    def __init__(self, handle: int, socket_fd: int, readable: bool, writable: bool) -> None:
        super().__init__(handle, readable, writable)
        self._messages = MessageSocket(socket_fd)
        self._ticket: bytes | None = None  # one whose message met a limit

    def send(self, obj: object) -> None:
        self.send_message(pack_item(obj))

    def recv(self) -> Any:
        return self.recv_message().item()

    def poll(self, timeout: float | None = 0.0) -> bool:
        return self._ticket is not None or super().poll(timeout)

    def close(self) -> None:
        self._ticket = None
        self._messages.close()
        super().close()

    def __reduce__(self) -> tuple[Any, ...]:
        fds = reduction.DupFd(self.fileno()), reduction.DupFd(self._messages.fd)
        return _rebuild, (*fds, self.readable, self.writable)

    def send_message(self, message: Outgoing | bytes, label: bytes = b"") -> None:
        self._check_closed()
        self._check_writable()
        if isinstance(message, bytes):
            self.send_bytes(message)
        else:
            self._messages.send(message, announce=lambda: self.send_bytes(_TICKET + label))

    def recv_message(self) -> Incoming | Plain:
        """After a LimitError, the next call has the same message."""
        self._check_closed()
        self._check_readable()
        data = self._ticket or super()._recv_bytes().getvalue()
        return self._redeem(data) if data.startswith(_TICKET) else Plain(data)

    def discard_message(self) -> bytes:
        """Drops the message that met a limit, and returns its label."""
        assert self._ticket
        label, self._ticket = self._ticket.removeprefix(_TICKET), None
        self._messages.discard()
        return label

    def _redeem(self, ticket: bytes) -> Incoming:
        self._ticket = None
        try:
            return self._messages.receive()
        except LimitError:
            self._ticket = ticket
            raise

    def _recv_bytes(self, maxsize: int | None = None) -> io.BytesIO | None:
        """A program that reads an item as bytes gets an ordinary pickle."""
        received: io.BytesIO | None = super()._recv_bytes(maxsize)
        if received and received.getbuffer()[: len(_TICKET)] == _TICKET:
            ticket, received = received.getvalue(), io.BytesIO()
            pickle.dump(self._redeem(ticket).item(), received)
        return received


def _rebuild(handle: Any, socket_fd: Any, readable: bool, writable: bool) -> Connection:
    return Connection(handle.detach(), socket_fd.detach(), readable, writable)


def _socket_pair() -> tuple[int, int]:
    first, second = socket.socketpair()
    for end in (first, second):
        end.setblocking(True)
    return first.detach(), second.detach()


def pipe(duplex: bool = True) -> tuple[Connection, Connection]:
    handles, sockets = _socket_pair() if duplex else os.pipe(), _socket_pair()
    return Connection(handles[0], sockets[0], True, duplex), Connection(handles[1], sockets[1], duplex, True)
