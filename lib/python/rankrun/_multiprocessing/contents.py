"""What a message says of its item: the pickle, and where the receiver finds each block of memory."""

from __future__ import annotations

from typing import Any, NamedTuple

from rankrun._loans import Terms

# A private block that is smaller is copied by the receiver too, so that keeping it takes no mapping.
LEAST_MAPPED_BYTES = 1 << 20

COPIED = -1  # as a route's loan: the sender's copies, in the message itself or in a buffer
BY_TORCH = -2  # a GPU's storage, which torch passes


class Contents(NamedTuple):
    pickled: bytes  # for unpack()
    routes: dict[str, tuple[int, int, int]]  # by a block's name: the number of its loan, its offset there, and its size
    loans: list[Terms]
    storage_sizes: list[int]  # of the storages that torch has in shared memory
    by_torch: dict[str, Any]  # by a block's name: a pickled tensor of its bytes
    buffer: Terms | None  # the descriptors are those of the loans, the storages, and then this
    has_tensors: bool  # as well as, or in place of, arrays
