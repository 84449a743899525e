"""The shared memory that a message's private blocks are copied into, and its reuse.

A lease is a new open file description of a buffer, with a lock on it. The lock lasts as long as that description does:
in the sender, in a socket, or under a mapping, which a forked child may have inherited. So a new lease can be taken
exactly when the kernel counts no user of the last.
"""

from __future__ import annotations

import contextlib
import fcntl
import itertools
import os
import threading
import time
import weakref
from collections.abc import Sequence
from typing import NamedTuple

from rankrun import _native
from rankrun._loans import Terms, loan_at
from rankrun._tensor import CPU

_ALIGNMENT_BYTES = 256
_MOST_BUFFERS = 8
_IDLE_S = 1.0  # a buffer that has not been filled for so long leaves the pool


class Piece(NamedTuple):
    address: int
    nbytes: int


def place(pieces: Sequence[Piece]) -> list[int]:
    """The offset of each piece, and then the end of the last."""
    sizes = (piece.nbytes + -piece.nbytes % _ALIGNMENT_BYTES for piece in pieces)
    return list(itertools.accumulate(sizes, initial=0))


def copy_to(address: int, pieces: Sequence[Piece], offsets: Sequence[int]) -> None:
    for piece, offset_bytes in zip(pieces, offsets, strict=False):
        _native.copy(address + offset_bytes, *piece)


class Lease:
    """A filled buffer that has yet to be sent."""

    def __init__(self, fd: int, terms: Terms, offsets: list[int]) -> None:
        self.fd, self.terms, self.offsets = fd, terms, offsets
        unsent.add(self)

    def close(self) -> None:
        fd, self.fd = self.fd, -1
        if fd >= 0:
            unsent.discard(self)
            os.close(fd)

    __del__ = close


class _Buffer:
    def __init__(self, pieces: Sequence[Piece], spare_bytes: int) -> None:
        """It starts with a copy of the pieces, at `first_offsets`."""
        sources = [*pieces, Piece(0, spare_bytes)]
        specs = [(f"{index:09}", "U8", (nbytes,), address, None) for index, (address, nbytes) in enumerate(sources)]
        self._bundle = _native.create(list(specs), "shared", CPU)
        addresses = [address for _, address, *_ in _native.describe(self._bundle)[:-1]]
        loan = loan_at(addresses[0])
        assert loan
        self.loan = loan
        self.first_offsets = [address - loan.address for address in addresses]
        self.filled_s = time.monotonic()

    def lease(self, offsets: list[int]) -> Lease:
        """Raises BlockingIOError while the last lease is in use."""
        fd = os.open(f"/proc/self/fd/{self.loan.fd}", os.O_RDONLY)
        lease = Lease(fd, self.loan.terms.private(), offsets)
        try:
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            lease.close()
            raise
        self.filled_s = time.monotonic()
        return lease


class _Pool:
    """Fresh pages cost more than the copy into them. A buffer that leaves the pool is freed with its last lease."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._buffers: list[_Buffer] = []  # while there are any, a thread drops the idle ones

    def fill(self, pieces: Sequence[Piece]) -> Lease:
        offsets = place(pieces)
        for buffer in self._buffers:
            if offsets[-1] <= buffer.loan.terms.nbytes <= 4 * offsets[-1]:
                with contextlib.suppress(BlockingIOError):
                    lease = buffer.lease(offsets)
                    copy_to(buffer.loan.address, pieces, offsets)
                    return lease
        buffer = _Buffer(pieces, spare_bytes=offsets[-1] // 2)  # which takes no memory until it is written
        lease = buffer.lease(buffer.first_offsets)
        with self._lock, contextlib.suppress(RuntimeError):  # no thread can start, as at exit: do without reuse
            if not self._buffers:
                threading.Thread(target=self._drop_idle_buffers, name="rankrun-buffers", daemon=True).start()
            self._buffers = [buffer, *sorted(self._buffers, key=lambda each: -each.filled_s)][:_MOST_BUFFERS]
        return lease

    def _drop_idle_buffers(self) -> None:
        while True:
            time.sleep(_IDLE_S / 2)
            with self._lock:
                self._buffers = [each for each in self._buffers if time.monotonic() - each.filled_s < _IDLE_S]
                if not self._buffers:
                    return

    def forget(self) -> None:
        self._lock, self._buffers = threading.Lock(), []


unsent: weakref.WeakSet[Lease] = weakref.WeakSet()
_pool = _Pool()


def fill(pieces: Sequence[Piece], may_reuse: bool) -> Lease:
    """Copies the pieces into a buffer. Reuse takes a thread, which a program that only has pipes may not expect."""
    if may_reuse:
        return _pool.fill(pieces)
    buffer = _Buffer(pieces, spare_bytes=0)
    return buffer.lease(buffer.first_offsets)


def _forget_in_child() -> None:
    _pool.forget()
    for lease in list(unsent):
        lease.close()


os.register_at_fork(after_in_child=_forget_in_child)
