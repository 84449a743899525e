"""Lends the memory of shared and readonly tensors to another process, which attaches it with no copy."""

from __future__ import annotations

import os
from typing import NamedTuple

from rankrun import _native

TENSOR_NAME = "bytes"  # of a borrowed bundle's one tensor


class Terms(NamedTuple):
    """What a borrower needs besides the descriptor."""

    segment: bytes
    offset_bytes: int
    nbytes: int
    policy: str

    def private(self) -> Terms:
        """For memory that will not change. The borrower's writes are its own."""
        return Terms(self.segment, self.offset_bytes, self.nbytes, "cow")


class Loan(NamedTuple):
    """A group of a bundle's tensors. The descriptor is that bundle's, so a view must be kept until it has been sent."""

    fd: int
    address: int
    terms: Terms


_borrowed: dict[tuple[int, Terms], _native.WeakHandle] = {}  # by the segment's inode


def loan_at(address: int) -> Loan | None:
    """None unless that memory is shared, or readonly and can be passed on."""
    found = _native.lend(address)
    return Loan(found[0], found[1], Terms(*found[2])) if found else None


def is_shared(address: int) -> bool:
    return (loan := loan_at(address)) is not None and loan.terms.policy == "shared"


def borrow(fd: int, terms: Terms) -> _native.Handle:
    """The caller closes `fd`. Memory that is not private is attached once, however often it arrives."""
    if terms.policy == "cow":
        return _native.borrow(fd, terms)
    key = (os.fstat(fd).st_ino, terms)
    if (weak := _borrowed.get(key)) and (handle := _native.upgrade(weak)):
        return handle
    for other, weak in list(_borrowed.items()):
        if _native.upgrade(weak) is None:
            _borrowed.pop(other, None)
    handle = _native.borrow(fd, terms)
    _borrowed[key] = _native.downgrade(handle)
    return handle
