"""Keeps torch's own queues, workers and share_memory_() from changing what a bundle's tensors share.

torch shares a storage by moving it to new memory, which the other ranks know nothing of.
"""

from __future__ import annotations

import functools
import os
import sys
import warnings
import weakref
from collections.abc import Callable
from typing import Any

from rankrun import _native
from rankrun._address_map import region_at
from rankrun._dtypes import AS_BYTES
from rankrun._loans import TENSOR_NAME, Loan, Terms, borrow, is_shared, loan_at
from rankrun._workarounds.patches import wrap_method, wrap_storage_reducer

# For each process that is being started, by address. Its pickle then has each loan once.
_loans_for_child: weakref.WeakKeyDictionary[object, dict[int, _PickledLoan]] = weakref.WeakKeyDictionary()


@functools.cache
def guard_torch_sharing() -> None:
    """Call it once torch is imported, and before it gets a view."""
    storage_class = sys.modules["torch"].UntypedStorage
    wrap_method(storage_class, "share_memory_", _share_memory)
    wrap_method(storage_class, "is_shared", _is_shared)
    wrap_storage_reducer(_reduce_storage)


def _is_shared(torchs: Callable[..., bool], storage: Any) -> bool:
    return torchs(storage) or (storage.device.type == "cpu" and is_shared(storage.data_ptr()))


def _share_memory(torchs: Callable[..., Any], storage: Any, *args: Any, **kwargs: Any) -> Any:
    if storage.device.type == "cpu":
        if is_shared(storage.data_ptr()):
            return storage
        _warn_of_move(storage)
    return torchs(storage, *args, **kwargs)


def _reduce_storage(torchs: Callable[[Any], Any], storage: Any) -> Any:
    if storage.device.type == "cpu":
        if loan := loan_at(storage.data_ptr()):
            return _rebuild_storage, (_pickled(loan), storage.data_ptr() - loan.address, storage.nbytes())
        _warn_of_move(storage)
    return torchs(storage)


def _warn_of_move(storage: Any) -> None:
    """A clone is the rank's own memory already, like any tensor of torch's."""
    if (region := region_at(storage.data_ptr())) and region.from_job and region.policy != "clone":
        warnings.warn(
            f"torch is copying {region.policy} tensors into /dev/shm to share them with another process, so the ranks "
            "no longer hold one copy; readonly tensors reach a worker with no copy, and need no share_memory_()",
            stacklevel=1,  # so that it is shown once
        )


class _PickledLoan:
    """Is unpickled as the borrowed bundle."""

    def __init__(self, loan: Loan) -> None:
        self._fd = os.dup(loan.fd)  # groups may have one segment, and a child cannot be passed a descriptor twice
        self._terms = loan.terms if loan.terms.policy == "shared" else loan.terms.private()
        weakref.finalize(self, os.close, self._fd)

    def __reduce__(self) -> tuple[Any, ...]:
        from multiprocessing.reduction import DupFd

        return _borrow_passed, (DupFd(self._fd), self._terms)


def _pickled(loan: Loan) -> _PickledLoan:
    from multiprocessing.context import get_spawning_popen

    loans = _loans_for_child.setdefault(popen, {}) if (popen := get_spawning_popen()) else {}
    if loan.address not in loans:
        loans[loan.address] = _PickledLoan(loan)
    return loans[loan.address]


def _borrow_passed(passed: Any, terms: Terms) -> _native.Handle:
    fd = passed.detach()
    try:
        return borrow(fd, terms)
    finally:
        os.close(fd)


def _rebuild_storage(bundle: _native.Handle, offset_bytes: int, nbytes: int) -> Any:
    from torch.utils.dlpack import from_dlpack

    guard_torch_sharing()
    whole = from_dlpack(_native.export(bundle, TENSOR_NAME, AS_BYTES, False)).untyped_storage()
    return whole[offset_bytes : offset_bytes + nbytes]
