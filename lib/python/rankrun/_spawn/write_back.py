"""Brings the ranks' writes to shared tensors back to the caller, through a file that has room for every block.

A block that was staged on a GPU needs no file: the ranks wrote to a bundle of the caller's.
"""

from __future__ import annotations

import itertools
import sys
from collections.abc import Container, Iterable, Mapping
from typing import Any

from rankrun._memory import is_torch_tensor
from rankrun._packer import Unpacked
from rankrun._packer.file_io import memory_at, read_at, write_at
from rankrun._packer.layout import Layout
from rankrun._packer.spans import Span, is_array
from rankrun._tensor import Tensor


def shared_blocks(arguments: Unpacked[Tensor]) -> list[int]:
    return [index for index, block in enumerate(arguments.blocks) if block.policy == "shared"]


def save(arguments: Unpacked[Tensor], fd: int, staged: Container[str]) -> None:
    """In a rank: writes each block that it holds as shared to the file, or waits for its writes to a staged one."""
    offsets = _file_offsets(arguments.blocks)
    for index in shared_blocks(arguments):
        block = arguments.blocks[index]
        if block.name in staged:
            sys.modules["torch"].cuda.synchronize(block.device)
            continue
        host = None if block.device == "cpu" else block.torch().cpu()
        write_at(fd, offsets[index], memory_at(block._address if host is None else host.data_ptr(), block.nbytes))


def apply(layout: Layout, fd: int, blocks: set[int], staged: Mapping[str, Tensor]) -> None:
    """In the caller: overwrites the arguments that lie in those blocks with what the ranks wrote."""
    offsets = _file_offsets(layout.blocks)
    for span, source in layout.sources.items():
        if source.block not in blocks or not source.views:
            continue
        # The rest of a slice's span is not the job's: the caller or another job may have written to it since.
        is_whole = any(_covers(view, span) for view in source.views)
        offset_bytes = offsets[source.block] + source.offset_bytes
        if block := staged.get(layout.blocks[source.block].names[0]):
            saved: Any = block.torch()[source.offset_bytes : source.offset_bytes + span.nbytes]
        elif is_whole and span.device == "cpu":
            read_at(fd, offset_bytes, memory_at(span.address, span.nbytes))
            continue
        else:
            saved = bytearray(span.nbytes)
            read_at(fd, offset_bytes, memoryview(saved))
        if is_whole:
            _as_bytes(source.owner).copy_(_as_bytes(saved))
        else:
            for view in source.views:
                _copy_elements(saved, view, span)


def _as_bytes(memory: Any) -> Any:
    """A torch view of a bytearray, a storage, or a tensor of bytes."""
    torch = sys.modules["torch"]
    if isinstance(memory, bytearray):
        return torch.frombuffer(memory, dtype=torch.uint8)
    return memory if is_torch_tensor(memory) else torch.empty(0, dtype=torch.uint8, device=memory.device).set_(memory)


def _file_offsets(blocks: Iterable[Any]) -> list[int]:
    return list(itertools.accumulate((block.nbytes for block in blocks), initial=0))


def _covers(view: Any, span: Span) -> bool:
    """Whether an array, a tensor or a storage includes every byte of its span."""
    if is_array(view):
        return bool(view.flags.forc)
    return not is_torch_tensor(view) or (view.is_contiguous() and view.nbytes == span.nbytes)


def _copy_elements(saved: Any, view: Any, span: Span) -> None:
    """Overwrites the elements of an array or a tensor, and nothing around them. `saved` holds its whole span."""
    if is_array(view):
        numpy = sys.modules["numpy"]
        offset_bytes = view.__array_interface__["data"][0] - span.address
        numpy.copyto(numpy.asarray(view), numpy.ndarray(view.shape, view.dtype, saved, offset_bytes, view.strides))
        return
    size = view.element_size()
    # torch refuses to write to an expanded dimension.
    shape = [extent if stride else min(extent, 1) for extent, stride in zip(view.shape, view.stride(), strict=True)]
    geometry = ((*shape, size), (*(stride * size for stride in view.stride()), 1))
    offset_bytes, source = view.storage_offset() * size, _as_bytes(saved)
    target = _as_bytes(view.untyped_storage()).as_strided(*geometry, offset_bytes)
    target.copy_(source.as_strided(*geometry, source.storage_offset() + offset_bytes))
