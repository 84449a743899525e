"""Gives a rank its arguments' memory back, as views of the model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from rankrun._errors import UnsupportedError
from rankrun._spawn.files import memory_at, write_at
from rankrun._spawn.layout import Block, Place
from rankrun._spawn.spans import Span, typed_storage
from rankrun._tensor import Tensor


class Arrival:
    """Storages and arrays over the model's blocks."""

    def __init__(self, model: Mapping[str, Tensor], blocks: Sequence[Block], places: Mapping[Span, Place]) -> None:
        self._tensors = [model[block.names[0]] for block in blocks]
        self.shared_blocks = [index for index, tensor in enumerate(self._tensors) if tensor.policy == "shared"]
        self._blocks = blocks
        self._places = places
        self._storages: dict[Span, Any] = {}

    def array(self, span: Span, offset_bytes: int, shape: Any, dtype: Any, strides: Any, kind: type) -> Any:
        import numpy

        place = self._places[span]
        block = self._tensors[place.block].numpy()
        array: Any = numpy.ndarray(shape, dtype, block, place.offset_bytes + offset_bytes, strides)
        return array.view(kind)

    def storage(self, span: Span, dtype: Any) -> Any:
        import torch

        if span not in self._storages:
            place = self._places[span]
            tensor = self._tensors[place.block]
            storage = tensor.torch().untyped_storage()[place.offset_bytes : place.offset_bytes + place.nbytes]
            if tensor.device != place.device:
                if tensor.policy not in ("cow", "clone"):
                    raise UnsupportedError(
                        f'"{tensor.name}" is on {place.device} and other arguments are not, so it cannot be '
                        f"{tensor.policy}; make it cow, or put them all on that GPU"
                    )
                storage = storage.to(device=torch.device(place.device))
            self._storages[span] = storage
        return typed_storage(self._storages[span], dtype)

    def write_shared(self, fd: int) -> None:
        """Copies out each block that this rank holds as shared."""
        self._check_still_shared()
        for index in self.shared_blocks:
            tensor = self._tensors[index]
            host = None if tensor.device == "cpu" else tensor.torch().cpu()
            address = tensor._address if host is None else host.data_ptr()
            write_at(fd, self._blocks[index].offset_bytes, memory_at(address, tensor.nbytes))

    def _check_still_shared(self) -> None:
        """torch moves a storage to memory of its own as it sends it to another process. Later writes are not shared."""
        for span, storage in self._storages.items():
            place = self._places[span]
            tensor = self._tensors[place.block]
            if tensor.policy != "shared" or storage.data_ptr() == tensor._address + place.offset_bytes:
                continue
            original = tensor.torch()[place.offset_bytes : place.offset_bytes + place.nbytes]
            if not original.equal(original.new_empty(0).set_(storage)):
                raise UnsupportedError(
                    f'"{tensor.name}" is shared, but writes to it were lost after torch moved it for another process; '
                    'keep it out of queues and share_memory_(), and give a DataLoader multiprocessing_context="fork"'
                )
