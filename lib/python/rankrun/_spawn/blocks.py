"""Carries the memory of tensors and arrays in the model bundle.

A span is the memory of one torch storage or NumPy array. Spans that overlap make one block, which is one tensor of
bytes in the bundle; so whatever shared memory in the caller shares it in the same way in each rank.
"""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from rankrun._errors import UnsupportedError
from rankrun._memory import is_torch_tensor
from rankrun._spawn.files import memory_at, read_at, write_at
from rankrun._tensor import Tensor

_ALIGNMENT_BYTES = 64  # a block keeps its address modulo this, and so the alignment of every span in it


class Span(NamedTuple):
    device: str
    address: int
    nbytes: int


class Place(NamedTuple):
    """Where the ranks find a span."""

    block: int
    offset_bytes: int
    nbytes: int
    device: str


@dataclass
class Block:
    device: str
    address: int
    nbytes: int = 0
    offset_bytes: int = 0  # in the data of the model file
    names: list[str] = field(default_factory=list)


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


def _fills(view: Any, span: Span) -> bool:
    """Whether an array, a tensor or a storage takes in every byte of its span."""
    if is_array(view):
        return bool(view.flags.forc)
    return not is_torch_tensor(view) or (view.is_contiguous() and view.nbytes == span.nbytes)


def _copy_elements(source: bytearray, view: Any, span: Span) -> None:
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


class Layout:
    """The caller's side: which block holds each span.

    `owners` has the storage or array of each span, and `views` the writable arguments through which it was reached.
    """

    def __init__(
        self, owners: Mapping[Span, Any], views: Mapping[Span, list[Any]], paths: Iterable[tuple[str, Any]]
    ) -> None:
        self.owners = owners
        self._views = views
        self.blocks: list[Block] = []
        self.places: dict[Span, Place] = {}
        self._merge_spans()
        self._name_blocks(paths)

    def _merge_spans(self) -> None:
        for span in sorted(self.owners):
            last = self.blocks[-1] if self.blocks else None
            if not last or last.device != span.device or span.address >= last.address + last.nbytes:
                offset_bytes = last.offset_bytes + last.nbytes if last else 0
                last = Block(span.device, span.address - span.address % _ALIGNMENT_BYTES, 0, offset_bytes)
                self.blocks.append(last)
            last.nbytes = max(last.nbytes, span.address + span.nbytes - last.address)
            self.places[span] = Place(len(self.blocks) - 1, span.address - last.address, span.nbytes, span.device)

    def _name_blocks(self, paths: Iterable[tuple[str, Any]]) -> None:
        taken = {"__metadata__"}
        for path, value in paths:
            span = span_of(value)
            if span and span in self.places and path not in taken and path.isprintable():
                taken.add(path)
                self.blocks[self.places[span].block].names.append(path)
        for index, block in enumerate(self.blocks):
            block.names = block.names or [f"args.unnamed.{index}"]

    def name_of(self, span: Span) -> str:
        return self.blocks[self.places[span].block].names[0]

    def device(self) -> str:
        """Where the bundle goes: a GPU only if all of it is on that one."""
        devices = {block.device for block in self.blocks}
        return devices.pop() if len(devices) == 1 else "cpu"

    def write_model(self, fd: int) -> None:
        """Writes the blocks as a safetensors file, whose metadata ties each further name to the first."""
        ties = {name: block.names[0] for block in self.blocks for name in block.names[1:]}
        entries: dict[str, object] = {"__metadata__": ties}
        end_bytes = 0
        for block in self.blocks:
            end_bytes = block.offset_bytes + block.nbytes
            offsets = [block.offset_bytes, end_bytes]
            entries[block.names[0]] = {"dtype": "U8", "shape": [block.nbytes], "data_offsets": offsets}
        text = json.dumps(entries).encode()
        header = len(text).to_bytes(8, "little") + text
        os.ftruncate(fd, len(header) + end_bytes)
        write_at(fd, 0, header)
        for span, owner in self.owners.items():
            host = None if span.device == "cpu" else owner.cpu()
            address = span.address if host is None else host.data_ptr()
            write_at(fd, len(header) + self._offset_of(span), memory_at(address, span.nbytes))

    def read_back(self, fd: int, blocks: set[int]) -> None:
        """Overwrites the caller's arguments in those blocks with what the ranks left in `fd`."""
        for span, views in self._views.items():
            if self.places[span].block not in blocks:
                continue
            # The rest of a slice's span is not the job's: the caller or another job may have written to it since.
            if not any(_fills(view, span) for view in views):
                source = bytearray(span.nbytes)
                read_at(fd, self._offset_of(span), memoryview(source))
                for view in views:
                    _copy_elements(source, view, span)
            elif span.device == "cpu":
                read_at(fd, self._offset_of(span), memory_at(span.address, span.nbytes))
            else:
                owner = self.owners[span]
                host = type(owner)(span.nbytes)
                read_at(fd, self._offset_of(span), memory_at(host.data_ptr(), span.nbytes))
                owner.copy_(host)

    def _offset_of(self, span: Span) -> int:
        place = self.places[span]
        return self.blocks[place.block].offset_bytes + place.offset_bytes


class Arrival:
    """A rank's side: storages and arrays over the model's blocks."""

    def __init__(self, model: Mapping[str, Tensor], blocks: Sequence[Block], places: Mapping[Span, Place]) -> None:
        self._tensors = [model[block.names[0]] for block in blocks]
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
        # What torch's own unpickling functions expect, as they get from torch.load.
        typed: Any = torch.storage.TypedStorage
        return typed(wrap_storage=self._storages[span], dtype=dtype, _internal=True)

    def write_shared(self, fd: int) -> list[int]:
        """Copies out each block that this rank holds as shared, and returns their indices."""
        shared = [index for index, tensor in enumerate(self._tensors) if tensor.policy == "shared"]
        for index in shared:
            tensor = self._tensors[index]
            host = None if tensor.device == "cpu" else tensor.torch().cpu()
            address = tensor._address if host is None else host.data_ptr()
            write_at(fd, self._blocks[index].offset_bytes, memory_at(address, tensor.nbytes))
        return shared
