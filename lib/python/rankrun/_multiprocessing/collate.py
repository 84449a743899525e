"""Collates a worker's tensors in its own memory, where torch would use /dev/shm."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rankrun import _native
from rankrun._bundle import Bundle
from rankrun._tensor import CPU

_HUGE_PAGE_BYTES = 2 << 20


def stack_privately(torchs: Callable[..., Any], batch: list[Any], **options: Any) -> Any:
    import torch

    first = batch[0]
    if first.is_nested or first.layout != torch.strided or not first.is_cpu or not torch.utils.data.get_worker_info():
        return torchs(batch, **options)
    # As in torch's worker, the first tensor decides the class and the dtype.
    shape, nbytes = (len(batch), *first.shape), len(batch) * first.nbytes
    if nbytes < _HUGE_PAGE_BYTES:
        return torch.stack(batch, out=first.new_empty(shape))
    return torch.stack(batch, out=first.new_empty(0).set_(_storage_on_huge_pages(nbytes)).view(shape))


def _storage_on_huge_pages(nbytes: int) -> Any:
    """Faulting small pages in costs more than the copy into them."""
    return Bundle._wrap(_native.create([("batch", "U8", (nbytes,), 0, None)], "clone", CPU))["batch"]._storage()
