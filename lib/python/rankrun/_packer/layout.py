"""Decides how the memory of an object's tensors and arrays lies in a bundle, and makes that bundle.

Spans that overlap are merged into one block, and each block is one tensor of bytes in the bundle. So whatever shares
memory in the object shares it in the same way once it is unpacked. A block's further names are ties to its first.
"""

from __future__ import annotations

import ctypes
import mmap
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from rankrun import _native
from rankrun._bundle import Bundle
from rankrun._packer.spans import Span, span_of
from rankrun._tensor import CPU

_ALIGNMENT_BYTES = 16  # the most that any element needs; a block starts on a multiple, so its spans stay aligned


@dataclass(slots=True)
class Source:
    """Where one span's bytes come from, and where they go."""

    index: int  # by which the pickle refers to it
    owner: Any  # the storage or array
    views: list[Any]  # the writable tensors, arrays and storages through which the object reaches it
    block: int = 0
    offset_bytes: int = 0  # in that block


@dataclass(slots=True)
class Block:
    device: str
    address: int
    nbytes: int
    names: list[str]


class Layout:
    def __init__(self, sources: dict[Span, Source], names: Iterable[tuple[str, Any]], unnamed_prefix: str) -> None:
        self.sources = sources
        self.blocks: list[Block] = []
        self._merge_spans()
        self._name_blocks(names, unnamed_prefix)

    def _merge_spans(self) -> None:
        for span in sorted(self.sources):
            last = self.blocks[-1] if self.blocks else None
            if not last or last.device != span.device or span.address >= last.address + last.nbytes:
                last = Block(span.device, span.address - span.address % _ALIGNMENT_BYTES, 0, [])
                self.blocks.append(last)
            last.nbytes = max(last.nbytes, span.address + span.nbytes - last.address)
            source = self.sources[span]
            source.block, source.offset_bytes = len(self.blocks) - 1, span.address - last.address

    def _name_blocks(self, names: Iterable[tuple[str, Any]], unnamed_prefix: str) -> None:
        taken = {"__metadata__"}  # which a safetensors file cannot hold
        for name, value in names:
            span = span_of(value)
            if span and span in self.sources and name not in taken and name.isprintable():
                taken.add(name)
                self.blocks[self.sources[span].block].names.append(name)
        for index, block in enumerate(self.blocks):
            if not block.names:
                name = f"{unnamed_prefix}.{index}"
                while name in taken:
                    name += "_"
                block.names.append(name)

    def device(self) -> str:
        """The device to receive the bundle on: a GPU only if all the memory came from that one."""
        devices = {block.device for block in self.blocks}
        return devices.pop() if len(devices) == 1 else "cpu"

    def make_bundle(self) -> Bundle:
        """Copies the memory, as it is now, into a bundle on the host that can be handed on without another copy.

        The bundle is readonly, or shared if some of the memory is on a GPU and so has to be written in afterwards.
        """
        specs: list[tuple[str, str, tuple[int, ...], int, str | None]] = []
        for block in self.blocks:
            first, *others = block.names
            specs.append((first, "U8", (block.nbytes,), block.address if block.device == "cpu" else 0, None))
            specs += [(name, "U8", (block.nbytes,), 0, first) for name in others]
        on_gpus = [source for span, source in self.sources.items() if span.device != "cpu"]
        bundle = Bundle._wrap(_native.create(specs, "shared" if on_gpus else "readonly", CPU))
        for source in on_gpus:
            block_storage = bundle[self.blocks[source.block].names[0]].torch().untyped_storage()
            target = block_storage[source.offset_bytes : source.offset_bytes + source.owner.nbytes()]
            target.copy_(source.owner)
            _unmap_shared_pages(target.data_ptr(), target.nbytes())
        return bundle


def _unmap_shared_pages(address: int, nbytes: int) -> None:
    """Takes the pages out of this process's resident memory. Their contents stay in the bundle."""
    start = address - address % mmap.PAGESIZE
    ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(address + nbytes - start), mmap.MADV_DONTNEED)
