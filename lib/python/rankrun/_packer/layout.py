"""Decides how the memory of an object's tensors and arrays lies in a bundle, and makes that bundle.

Spans that overlap are merged into one block, and each block is one tensor of bytes in the bundle. So whatever shares
memory in the object shares it in the same way once it is unpacked. A block's further names are ties to its first.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Container, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from rankrun import _native
from rankrun._bundle import Bundle
from rankrun._packer.file_io import memory_at, write_at
from rankrun._packer.spans import Span, span_of
from rankrun._tensor import CPU

_ALIGNMENT_BYTES = 64  # a block starts on a multiple of this, so each span in it keeps its alignment


@dataclass(slots=True)
class Source:
    """Where one span's bytes come from, and where they go."""

    index: int  # by which the pickle refers to it
    owner: Any  # the storage or array
    views: list[Any]  # the writable tensors, arrays and storages through which the object reaches it
    host_only: bool = False  # one of those cannot be on a GPU
    block: int = 0
    offset_bytes: int = 0  # in that block


@dataclass(slots=True)
class Block:
    device: str
    address: int
    nbytes: int
    names: list[str]
    host_only: bool = False

    @property
    def ordinal(self) -> int:
        """Of the GPU that it is on."""
        return int(self.device.removeprefix("cuda:"))

    def specs(self, address: int = 0, nbytes: int | None = None) -> list[_native.Spec]:
        """Its tensor in a bundle, and that one's ties."""
        first, *others = self.names
        shape = (self.nbytes if nbytes is None else nbytes,)
        return [(first, "U8", shape, address, None), *((name, "U8", shape, 0, first) for name in others)]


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
            last.host_only |= source.host_only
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
                block.host_only = True  # a reducer made it, as for a generator's state, and expects it back as it was

    def device(self) -> str:
        """The device to receive the bundle on: a GPU only if all the memory came from that one."""
        devices = {block.device for block in self.blocks}
        return devices.pop() if len(devices) == 1 else "cpu"

    def write_bundle(self, left_out: Container[str] = ()) -> BundleFiles:
        """Copies the memory, as it is now, into a bundle for other processes. The caller closes its descriptors.

        It is written and never mapped, so it takes none of this process's address space, which `ulimit -v` may limit.
        Blocks on the devices in `left_out` are there as empty tensors.
        """
        specs = [spec for block in self.blocks for spec in block.specs(0, 0 if block.device in left_out else None)]
        with contextlib.ExitStack() as on_failure:
            table_fd, nbytes, offsets = _native.make_table(specs)
            on_failure.callback(os.close, table_fd)
            data_fd = _native.anonymous_file()
            on_failure.callback(os.close, data_fd)
            os.ftruncate(data_fd, nbytes)
            for span, source in self.sources.items():
                if self.blocks[source.block].device in left_out:
                    continue
                host = None if span.device == "cpu" else source.owner.cpu()
                memory = memory_at(span.address if host is None else host.data_ptr(), span.nbytes)
                write_at(data_fd, offsets[self.blocks[source.block].names[0]] + source.offset_bytes, memory)
            on_failure.pop_all()
        return BundleFiles(table_fd, data_fd, offsets)

    def make_bundles(self) -> tuple[Bundle, Bundle]:
        """Copies the memory into two readonly host bundles: what may go to a GPU, and what must stay on the host."""
        downloads = self.gather([index for index, block in enumerate(self.blocks) if block.device != "cpu"], "cpu")
        movable: list[_native.Spec] = []
        host_only: list[_native.Spec] = []
        for index, block in enumerate(self.blocks):
            address = downloads[index].data_ptr() if index in downloads else block.address
            (host_only if block.host_only else movable).extend(block.specs(address))
        first, second = (Bundle._wrap(_native.create(specs, "readonly", CPU)) for specs in (movable, host_only))
        return first, second

    def gather(self, indices: Iterable[int], device: str | None = None) -> dict[int, Any]:
        """Copies each of those blocks, which are on GPUs, into a torch storage: on `device`, or else beside it."""
        copies = dict.fromkeys(indices)
        for span, source in self.sources.items():
            if source.block in copies:
                block = self.blocks[source.block]
                if (copy := copies[source.block]) is None:
                    copy = copies[source.block] = type(source.owner)(block.nbytes, device=device or block.device)
                copy[source.offset_bytes : source.offset_bytes + span.nbytes].copy_(source.owner)
        return copies
