"""Turns a message back into its item: first the memory, which may run out, and then the pickle."""

from __future__ import annotations

import pickle
from collections.abc import Sequence
from typing import Any

from rankrun import _native
from rankrun._bundle import Bundle
from rankrun._errors import LimitError
from rankrun._loans import TENSOR_NAME, Terms, borrow
from rankrun._multiprocessing.contents import BY_TORCH, COPIED, LEAST_MAPPED_BYTES, Contents
from rankrun._packer import unpack
from rankrun._packer.unpacking import Memory
from rankrun._tensor import Tensor
from rankrun._workarounds.pickling import new_storage
from rankrun._workarounds.shared_storages import storage_from_descriptor


class Incoming:
    """A message whose memory this process has attached or copied. It holds none of the descriptors."""

    def __init__(self, data: bytes | bytearray, start: int, inline_start: int, fds: Sequence[int]) -> None:
        """`data` has the contents from `start` on, and then the sender's copies, unless those are in a buffer."""
        self._contents = said = Contents(*pickle.loads(memoryview(data)[start:inline_start]))
        loans = [_attach(fd, terms) for fd, terms in zip(fds, said.loans, strict=False)]
        buffer = _attach(fds[-1], said.buffer) if said.buffer else None
        copies = buffer._address if buffer else _native.address_of(data) + inline_start
        self._blocks: dict[str, Memory] = {}
        try:
            storages = zip(fds[len(loans) :], said.storage_sizes, strict=False)
            self._storages = [storage_from_descriptor(fd, nbytes) for fd, nbytes in storages]
            for name, (loan, offset_bytes, nbytes) in said.routes.items():
                if loan == BY_TORCH:
                    self._blocks[name] = _Own(pickle.loads(said.by_torch[name]).untyped_storage())
                elif loan != COPIED:
                    self._blocks[name] = _Part(loans[loan], offset_bytes, nbytes)
                elif buffer and nbytes >= LEAST_MAPPED_BYTES:
                    self._blocks[name] = _Part(buffer, offset_bytes, nbytes)
                else:
                    self._blocks[name] = _copy_of(copies + offset_bytes, nbytes, said.has_tensors)
        except (MemoryError, OSError, RuntimeError) as error:  # torch raises the last
            raise LimitError(f'cannot hold the tensors of an item; see "ulimit -v" and "ulimit -n": {error}') from error

    def item(self) -> Any:
        return unpack(self._contents.pickled, self._blocks, self._storages).value


def _attach(fd: int, terms: Terms) -> Tensor:
    return Bundle._wrap(borrow(fd, terms))[TENSOR_NAME]


class _Part:
    """A block that stays in the memory in which it arrived."""

    def __init__(self, whole: Tensor, offset_bytes: int, nbytes: int) -> None:
        self.name, self.device, self.policy = whole.name, whole.device, whole.policy
        self._whole = whole
        self._range = slice(offset_bytes, offset_bytes + nbytes)
        self._own_storage: Any = None

    def numpy(self) -> Any:
        return self._whole.numpy()[self._range]

    def _storage(self) -> Any:
        if self._own_storage is None:
            self._own_storage = self._whole._storage()[self._range]
        return self._own_storage


class _Own:
    """A block in a torch storage or a bytearray of its own."""

    name, policy = "", "clone"

    def __init__(self, memory: Any) -> None:
        self._memory = memory

    @property
    def device(self) -> str:
        return str(self._memory.device)

    def numpy(self) -> Any:
        if isinstance(self._memory, bytearray):
            return self._memory
        import torch

        return torch.empty(0, dtype=torch.uint8, device="cpu").set_(self._memory).numpy()

    def _storage(self) -> Any:
        return self._memory


def _copy_of(address: int, nbytes: int, is_for_torch: bool) -> _Own:
    memory: Any = new_storage(nbytes, "cpu") if is_for_torch else bytearray(nbytes)
    _native.copy(memory.data_ptr() if is_for_torch else _native.address_of(memory), address, nbytes)
    return _Own(memory)
