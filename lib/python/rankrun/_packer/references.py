"""Sets an object's memory aside while it is pickled, and makes the references that stand for it in the pickle."""

from __future__ import annotations

from typing import Any

from rankrun._packer.layout import Source
from rankrun._packer.spans import Span, span_of_array, span_of_storage, span_of_view

Reference = tuple[Any, ...]  # its kind, and what unpacking needs for that kind


class References:
    """Each method returns None for what has no memory that a bundle could hold."""

    def __init__(self) -> None:
        self.sources: dict[Span, Source] = {}
        self._arrays: dict[int, tuple[Any, int]] = {}  # it holds them, so that no id is reused

    def _source(self, span: Span, owner: Any) -> Source:
        return self.sources.setdefault(span, Source(len(self.sources), owner, []))

    def to_array(self, array: Any, is_locked: bool = False) -> Reference | None:
        """With `is_locked`, the copy is not writable."""
        if not (span := span_of_array(array)):
            return None
        source = self._source(span, array)
        source.host_only = True
        if array.flags.writeable:
            source.views.append(array)
        _, number = self._arrays.setdefault(id(array), (array, len(self._arrays)))
        offset_bytes = array.__array_interface__["data"][0] - span.address
        geometry = (offset_bytes, array.shape, array.dtype, array.strides)
        return ("array", number, source.index, geometry, type(array), is_locked)

    def to_storage(self, storage: Any, dtype: Any, view: Any) -> Reference | None:
        """`view` is the tensor through which the object reaches the storage, or the storage itself."""
        if not (span := span_of_storage(storage)):
            return None
        source = self._source(span, storage)
        source.owner = storage  # in place of an array that covers the same bytes
        source.views.append(view)
        source.host_only |= str(dtype).startswith("torch.q")  # quantized modules run only on the CPU
        return ("storage", source.index, dtype)

    def to_view(self, tensor: Any) -> Reference | None:
        """For a plain tensor, of whose storage only the part that it views is set aside."""
        if not (span := span_of_view(tensor)):
            return None
        storage = tensor.untyped_storage()
        if span.nbytes != storage.nbytes():
            start_bytes = span.address - storage.data_ptr()
            if start_bytes + span.nbytes > storage.nbytes():  # the storage has been shrunk
                return None
            storage = storage[start_bytes : start_bytes + span.nbytes]
        geometry = (tuple(tensor.shape), tensor.stride())
        return ("view", self._source(span, storage).index, tensor.dtype, geometry, tensor.requires_grad)
