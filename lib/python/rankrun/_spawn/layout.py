"""Puts the memory of the caller's tensors and arrays in the model, and takes the ranks' shared writes back.

Spans that overlap make one block, which is one tensor of bytes in the model; so whatever shared memory in the caller
shares it in the same way in each rank.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from rankrun._spawn.files import memory_at, read_at, write_at
from rankrun._spawn.spans import Span, copy_elements, fills, span_of

_ALIGNMENT_BYTES = 64  # a block keeps its address modulo this, and so the alignment of every span in it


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


class Layout:
    """Which block holds each span.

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
            if not any(fills(view, span) for view in views):
                source = bytearray(span.nbytes)
                read_at(fd, self._offset_of(span), memoryview(source))
                for view in views:
                    copy_elements(source, view, span)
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
