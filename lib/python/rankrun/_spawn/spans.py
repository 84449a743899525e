"""A span is the memory of one torch storage or NumPy array. This finds it, and writes to one view's part of it."""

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
    if storage.nbytes() == 0 or storage.device.type not in ("cpu", "cuda"):
        return None
    return Span(str(storage.device), storage.data_ptr(), storage.nbytes())


def span_of(value: Any) -> Span | None:
    if is_array(value):
        return span_of_array(value)
    try:
        return span_of_storage(value.untyped_storage()) if is_torch_tensor(value) else None
    except (RuntimeError, ValueError):  # a sparse or lazy tensor, or a wrapper: its memory is in other tensors
        return None


def typed_storage(storage: Any, dtype: Any) -> Any:
    """The form of a storage that torch's own pickles hold, and its unpickling functions expect."""
    return sys.modules["torch"].storage.TypedStorage(wrap_storage=storage, dtype=dtype, _internal=True)


def fills(view: Any, span: Span) -> bool:
    """Whether an array, a tensor or a storage takes in every byte of its span."""
    if is_array(view):
        return bool(view.flags.forc)
    return not is_torch_tensor(view) or (view.is_contiguous() and view.nbytes == span.nbytes)


def copy_elements(source: bytearray, view: Any, span: Span) -> None:
    """Overwrites the elements of an array or a tensor, and nothing around them. `source` stands for its whole span."""
    if is_array(view):
        numpy = sys.modules["numpy"]
        offset_bytes = view.__array_interface__["data"][0] - span.address
        numpy.copyto(numpy.asarray(view), numpy.ndarray(view.shape, view.dtype, source, offset_bytes, view.strides))
        return
    torch = sys.modules["torch"]
    size = view.element_size()
    # torch refuses to write to an expanded dimension.
    shape = [extent if stride else min(extent, 1) for extent, stride in zip(view.shape, view.stride(), strict=True)]
    geometry = ((*shape, size), (*(stride * size for stride in view.stride()), 1), view.storage_offset() * size)
    target = torch.empty(0, dtype=torch.uint8, device=view.device).set_(view.untyped_storage())
    target.as_strided(*geometry).copy_(torch.frombuffer(source, dtype=torch.uint8).as_strided(*geometry))
