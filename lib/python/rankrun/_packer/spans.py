"""Finds the span of a torch storage or NumPy array: the range of memory from its lowest byte to its highest."""

from __future__ import annotations

import sys
from typing import Any, NamedTuple

from rankrun._memory import is_torch_tensor


class Span(NamedTuple):
    device: str
    address: int
    nbytes: int


def is_array(value: object) -> bool:
    """Whether it is a NumPy array with no state beyond its elements; a memmap is one, and a masked array is not."""
    numpy = sys.modules.get("numpy")
    if numpy is None or not issubclass(type(value), numpy.ndarray):
        return False
    methods = ("__reduce__", "__reduce_ex__", "__setstate__")
    return all(getattr(type(value), method) is getattr(numpy.ndarray, method) for method in methods)


def span_of_array(array: Any) -> Span | None:
    if array.nbytes == 0 or array.dtype.hasobject:
        return None
    reaches = [(extent - 1) * stride for extent, stride in zip(array.shape, array.strides, strict=True)]
    lowest = array.__array_interface__["data"][0] + sum(reach for reach in reaches if reach < 0)
    return Span("cpu", lowest, sum(map(abs, reaches)) + array.itemsize)


def span_of_storage(storage: Any) -> Span | None:
    if storage.nbytes() == 0 or storage.device.type not in ("cpu", "cuda") or storage.data_ptr() == 0:
        return None
    return Span(str(storage.device), storage.data_ptr(), storage.nbytes())


def span_of(value: Any) -> Span | None:
    if is_array(value):
        return span_of_array(value)
    try:
        return span_of_storage(value.untyped_storage()) if is_torch_tensor(value) else None
    except (RuntimeError, ValueError):  # a sparse or lazy tensor, or a wrapper: its memory is in other tensors
        return None


def span_of_view(tensor: Any) -> Span | None:
    """Of a strided tensor's own elements, which may be a small part of its storage. They must be aligned."""
    address, nbytes, element_bytes = tensor.data_ptr(), tensor.nbytes, tensor.element_size()
    if nbytes == 0 or address == 0 or address % element_bytes or not (tensor.is_cpu or tensor.is_cuda):
        return None
    if not tensor.is_contiguous():
        reaches = ((extent - 1) * stride for extent, stride in zip(tensor.shape, tensor.stride(), strict=True))
        nbytes = (sum(reaches) + 1) * element_bytes
    return Span("cpu" if tensor.is_cpu else str(tensor.device), address, nbytes)
