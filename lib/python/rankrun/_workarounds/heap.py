"""Returns the memory of freed tensors to the system, which glibc's allocator would keep. Seen in glibc 2.36."""

from __future__ import annotations

import gc
import weakref

from rankrun import _native

_THREAD_HEAP_BYTES = 64 << 20  # the size and the alignment of a heap of any thread but the main one


def give_back(owners: dict[int, object]) -> None:
    """Empties `owners`, which has storages and arrays by address, and frees those that nothing else refers to.

    malloc_trim() leaves the free top of a thread's heap alone, and loaders allocate on threads. So the highest block of
    each heap is freed last: until then, the rest are not at the top.
    """
    highest = set({address // _THREAD_HEAP_BYTES: address for address in sorted(owners)}.values())
    for addresses in (owners.keys() - highest, highest):
        dropped = [weakref.ref(owners.pop(address)) for address in addresses]
        if any(owner() is not None for owner in dropped):
            gc.collect()
        _native.trim_heap()
