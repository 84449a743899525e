"""Brings the ranks' writes to shared tensors back to the caller, through a file that has room for every block."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Iterable
from typing import Any

from rankrun._memory import is_torch_tensor
from rankrun._packer import Unpacked
from rankrun._packer.file_io import memory_at, read_at, write_at
from rankrun._packer.layout import Layout
from rankrun._packer.spans import Span, is_array
from rankrun._tensor import Tensor


def shared_blocks(arguments: Unpacked[Tensor]) -> list[int]:
    return [index for index, block in enumerate(arguments.blocks) if block.policy == "shared"]


def save(arguments: Unpacked[Tensor], fd: int) -> None:
    """In a rank: writes each block that it holds as shared to the file."""
    offsets = _file_offsets(arguments.blocks)
    for index in shared_blocks(arguments):
        block = arguments.blocks[index]
        host = None if block.device == "cpu" else block.torch().cpu()
        write_at(fd, offsets[index], memory_at(block._address if host is None else host.data_ptr(), block.nbytes))


def apply(layout: Layout, fd: int, blocks: set[int]) -> None:
    """In the caller: overwrites the arguments that lie in those blocks with what the ranks saved."""
    offsets = _file_offsets(layout.blocks)
    for span, source in layout.sources.items():
        if source.block not in blocks or not source.views:
            continue
        offset_bytes = offsets[source.block] + source.offset_bytes
        # The rest of a slice's span is not the job's: the caller or another job may have written to it since.
        if not any(_covers(view, span) for view in source.views):
            saved = bytearray(span.nbytes)
            read_at(fd, offset_bytes, memoryview(saved))
            for view in source.views:
                _copy_elements(saved, view, span)
        elif span.device == "cpu":
            read_at(fd, offset_bytes, memory_at(span.address, span.nbytes))
        else:
            host = type(source.owner)(span.nbytes)
            read_at(fd, offset_bytes, memory_at(host.data_ptr(), span.nbytes))
            source.owner.copy_(host)


def _file_offsets(blocks: Iterable[Any]) -> list[int]:
    return list(itertools.accumulate((block.nbytes for block in blocks), initial=0))


def _covers(view: Any, span: Span) -> bool:
    """Whether an array, a tensor or a storage includes every byte of its span."""
    if is_array(view):
        return bool(view.flags.forc)
    return not is_torch_tensor(view) or (view.is_contiguous() and view.nbytes == span.nbytes)


def _copy_elements(saved: bytearray, view: Any, span: Span) -> None:
    """Overwrites the elements of an array or a tensor, and nothing around them. `saved` holds its whole span."""
    if is_array(view):
        numpy = sys.modules["numpy"]
        offset_bytes = view.__array_interface__["data"][0] - span.address
        numpy.copyto(numpy.asarray(view), numpy.ndarray(view.shape, view.dtype, saved, offset_bytes, view.strides))
        return
    torch = sys.modules["torch"]
    size = view.element_size()
    # torch refuses to write to an expanded dimension.
    shape = [extent if stride else min(extent, 1) for extent, stride in zip(view.shape, view.stride(), strict=True)]
    geometry = ((*shape, size), (*(stride * size for stride in view.stride()), 1), view.storage_offset() * size)
    target = torch.empty(0, dtype=torch.uint8, device=view.device).set_(view.untyped_storage())
    target.as_strided(*geometry).copy_(torch.frombuffer(saved, dtype=torch.uint8).as_strided(*geometry))
