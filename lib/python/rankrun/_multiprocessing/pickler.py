"""Pickles an item by multiprocessing's rules, with the memory of its tensors and arrays set aside."""

from __future__ import annotations

import bisect
import io
import pickle
import sys
from multiprocessing.reduction import ForkingPickler
from typing import Any

from rankrun._loans import is_shared, loan_at
from rankrun._packer.reducers import reduce
from rankrun._packer.references import Reference, References
from rankrun._packer.spans import Span, is_array, span_of_array, span_of_view
from rankrun._packer.unpacking import dereference
from rankrun._workarounds.pickling import new_storage, typed_storage, unwrap_storage
from rankrun._workarounds.shared_storages import descriptor_of

_MOST_PICKLED_BYTES = 4 << 10  # a private array that is no larger is left to pickle
_MOST_GAP_BYTES = 1 << 16  # beyond its own size, between the elements of a view that is sent with its strides


class ItemPickler(ForkingPickler):
    def __init__(self) -> None:
        self.stream = io.BytesIO()
        super().__init__(self.stream)
        self.references = References()
        self.shared_storages: dict[int, Any] = {}  # those that torch has in shared memory, by descriptor
        self.has_tensors = False
        self._array_bounds: list[int] = []  # where each private array starts and ends, in order

    def reducer_override(self, value: Any) -> Any:
        torch = sys.modules.get("torch")
        if torch and isinstance(value, torch.Tensor):
            self.has_tensors = True
            return self._reduce_tensor(value)
        if is_array(value):
            return self._reduce_array(value)
        if unwrapped := unwrap_storage(value):
            self.has_tensors = True
            return self._reduce_storage(*unwrapped)
        return reduce(value, by_value=False, same_program=None) or NotImplemented

    def _reduce_array(self, array: Any) -> Any:
        """As pickle has it, a private array arrives dense, and shares no memory with another."""
        if not (span := span_of_array(array)):
            return NotImplemented
        if loan := loan_at(span.address):
            if _is_scattered(array.nbytes, span):
                return NotImplemented
            return _reduced(self.references.to_array(array, is_locked=loan.terms.policy == "readonly"))
        if array.nbytes <= _MOST_PICKLED_BYTES:
            return NotImplemented
        index = bisect.bisect(self._array_bounds, span.address)
        is_alone = index % 2 == 0 and bisect.bisect(self._array_bounds, span.address + span.nbytes - 1) == index
        if not (is_alone and array.flags.forc):
            return _itself, (array.copy("A"),)
        self._array_bounds[index:index] = span.address, span.address + span.nbytes
        return _reduced(self.references.to_array(array))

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
        if storage.data_ptr() == 0:
            raise pickle.PicklingError("a tensor has no memory of its own; send its clone()")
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
