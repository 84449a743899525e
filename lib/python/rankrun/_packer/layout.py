"""Decides how the memory of an object's tensors and arrays lies in a bundle, and makes that bundle.

Spans that overlap are merged into one block, and each block is one tensor of bytes in the bundle. So whatever shares
memory in the object shares it in the same way once it is unpacked. A block's further names are ties to its first.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from rankrun import _native
from rankrun._packer.file_io import memory_at, write_at
from rankrun._packer.spans import Span, span_of

_ALIGNMENT_BYTES = 64  # a block starts on a multiple of this, so each span in it keeps its alignment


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


class BundleFiles(NamedTuple):
    """A bundle as it passes between processes: its table of tensors and its memory, each in a memfd."""

    table_fd: int
    data_fd: int
    offsets: dict[str, int]  # of each tensor in the memory, as the table has them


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

    def write_bundle(self) -> BundleFiles:
        """Copies the memory, as it is now, into a bundle for other processes. The caller closes its descriptors.

        It is written and never mapped, so it takes none of this process's address space, which `ulimit -v` may limit.
        """
        specs: list[_native.Spec] = [
            (name, "U8", (block.nbytes,), 0, block.names[0] if index else None)
            for block in self.blocks
            for index, name in enumerate(block.names)
        ]
        with contextlib.ExitStack() as on_failure:
            table_fd, nbytes, offsets = _native.make_table(specs)
            on_failure.callback(os.close, table_fd)
            data_fd = _native.anonymous_file()
            on_failure.callback(os.close, data_fd)
            os.ftruncate(data_fd, nbytes)
            for span, source in self.sources.items():
                host = None if span.device == "cpu" else source.owner.cpu()
                memory = memory_at(span.address if host is None else host.data_ptr(), span.nbytes)
                write_at(data_fd, offsets[self.blocks[source.block].names[0]] + source.offset_bytes, memory)
            on_failure.pop_all()
        return BundleFiles(table_fd, data_fd, offsets)
