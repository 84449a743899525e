"""Pickles an item by multiprocessing's rules, with the memory of its tensors and arrays set aside."""

from __future__ import annotations

import io
import pickle
import sys
from multiprocessing.reduction import ForkingPickler
from typing import Any

from rankrun._loans import is_shared
from rankrun._packer.reducers import reduce
from rankrun._packer.references import Reference, References
from rankrun._packer.spans import Span, is_array, span_of_array, span_of_view
from rankrun._packer.unpacking import dereference
from rankrun._workarounds.pickling import new_storage, typed_storage, unwrap_storage
from rankrun._workarounds.shared_storages import descriptor_of

_MOST_GAP_BYTES = 1 << 16  # beyond its own size, between the elements of a view that is sent with its strides


class ItemPickler(ForkingPickler):
    def __init__(self) -> None:
        self.stream = io.BytesIO()
        super().__init__(self.stream)
        self.references = References()
        self.shared_storages: dict[int, Any] = {}  # those that torch has in shared memory, by descriptor
        self.has_tensors = False

    def reducer_override(self, value: Any) -> Any:
        torch = sys.modules.get("torch")
        if torch and isinstance(value, torch.Tensor):
            self.has_tensors = True
            return self._reduce_tensor(value)
        if is_array(value):
            if _is_scattered(value.nbytes, span_of_array(value)):
                return _itself, (value.copy(),)
            return _reduced(self.references.to_array(value))
        if unwrapped := unwrap_storage(value):
            self.has_tensors = True
            return self._reduce_storage(*unwrapped)
        return reduce(value, by_value=False, same_program=None) or NotImplemented

    def _reduce_tensor(self, tensor: Any) -> Any:
        """Never by torch's reducer for multiprocessing, which would move the tensor."""
        if _is_plain(tensor) and not _is_shared_by_torch(tensor.untyped_storage()):
            if not tensor.is_contiguous() and _is_scattered(tensor.nbytes, span_of_view(tensor)):
                return _itself, (tensor.detach().contiguous().requires_grad_(tensor.requires_grad),)
            if reference := self.references.to_view(tensor):
                return dereference, reference
        return tensor.__reduce_ex__(pickle.DEFAULT_PROTOCOL)

    def _reduce_storage(self, storage: Any, dtype: Any) -> Any:
        if storage.nbytes() == 0 or storage.device.type == "meta":
            return _blank_storage, (storage.nbytes(), str(storage.device), dtype)
        if not _is_shared_by_torch(storage):
            return _reduced(self.references.to_storage(storage, dtype, storage))
        if (fd := descriptor_of(storage)) is None:
            return typed_storage, (_ByTorch(storage), dtype)
        self.shared_storages.setdefault(fd, storage)
        return typed_storage, (_External(list(self.shared_storages).index(fd)), dtype)


class _External:
    def __init__(self, index: int) -> None:
        self._index = index

    def __reduce__(self) -> tuple[Any, ...]:
        return dereference, ("external", self._index)


class _ByTorch:
    def __init__(self, value: object) -> None:
        self._value = value

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle.loads, (bytes(ForkingPickler.dumps(self._value)),)


def _reduced(reference: Reference | None) -> Any:
    return (dereference, reference) if reference else NotImplemented


def _itself(value: object) -> object:
    return value


def _blank_storage(nbytes: int, device: str, dtype: Any) -> Any:
    return typed_storage(new_storage(nbytes, device), dtype)


def _is_plain(tensor: Any) -> bool:
    """Whether its dtype, its geometry and requires_grad are all that there is to it."""
    torch = sys.modules["torch"]
    if type(tensor) is not torch.Tensor or tensor.layout != torch.strided or vars(tensor):
        return False
    return not (tensor.is_nested or tensor.is_quantized or tensor.is_conj() or tensor.is_neg())


def _is_shared_by_torch(storage: Any) -> bool:
    if not storage.is_shared() or storage.device.type != "cpu" or is_shared(storage.data_ptr()):
        return False
    return descriptor_of(storage) != -1  # torch calls a file that it has mapped shared too


def _is_scattered(nbytes: int, span: Span | None) -> bool:
    """Whether a private view is better sent without the gaps between its elements, as a column of a large matrix is."""
    return span is not None and span.nbytes > 2 * nbytes + _MOST_GAP_BYTES and not is_shared(span.address)
