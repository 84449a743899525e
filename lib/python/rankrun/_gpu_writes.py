"""Finds the readonly GPU tensor that torch wrote to, so that the launcher can name it.

Such a write breaks the CUDA context, and CUDA does not say where it was. But torch counts the writes to each tensor.
"""

from __future__ import annotations

import atexit
import collections
import functools
import sys
from collections.abc import Iterable
from typing import Any, NamedTuple

from rankrun import _native
from rankrun._workarounds.write_counts import write_count


class _Watched(NamedTuple):
    counter: Any  # a tensor with no memory, which has the watched tensor's count of writes
    version: int
    address: int


_watched: collections.deque[_Watched] = collections.deque(maxlen=1 << 16)


def watch(values: Iterable[Any]) -> None:
    """Watches the GPU tensors among them, without keeping their memory alive."""
    torch: Any = sys.modules.get("torch")
    for each in values if torch else ():
        if type(each) in (torch.Tensor, torch.nn.Parameter) and _can_be_watched(each):
            counter = each.detach()
            counter.data = each.new_empty(0)
            _watched.append(_Watched(counter, write_count(counter), each.data_ptr()))
            _report_at_exit()


def _can_be_watched(tensor: Any) -> bool:
    is_plain = tensor.layout == sys.modules["torch"].strided and not (tensor.is_quantized or tensor.is_nested)
    return is_plain and _is_on_gpu(tensor) and not tensor.is_inference()


def _is_on_gpu(tensor: Any) -> bool:
    return bool(tensor.is_cuda)


@functools.cache
def _report_at_exit() -> None:
    atexit.register(_report)


def _report() -> None:
    for counter, version, address in _watched:
        # A change of shape counts as a write too, so the count alone proves nothing.
        if write_count(counter) != version and _is_broken(counter.device) and _native.report_write(address):
            return


def _is_broken(device: Any) -> bool:
    """It does not wait, since the GPU may itself be waiting for a rank that is gone."""
    try:
        sys.modules["torch"].cuda.current_stream(device).query()
    except RuntimeError as error:
        return "illegal memory access" in str(error)
    return False
