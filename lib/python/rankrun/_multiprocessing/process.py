"""Processes whose arguments travel as a queue's items do, and whose data loader batches stay out of /dev/shm."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Sequence
from multiprocessing import context, current_process, reduction
from typing import Any

from rankrun._multiprocessing import descriptors
from rankrun._multiprocessing.collate import stack_privately
from rankrun._multiprocessing.incoming import Incoming
from rankrun._multiprocessing.outgoing import Outgoing, pack_item
from rankrun._workarounds.data_loader import wrap_tensor_collation


class _PackedProcess:
    """Takes the place of a process while it is started afresh, and is unpickled as that process."""

    def __init__(self, process: Any) -> None:
        self._name = process._name
        self._process = process
        self._message: Outgoing | bytes = b""  # its descriptors must stay open until the child has them

    def __reduce__(self) -> tuple[Any, ...]:
        message = self._message = pack_item(self._process, least_lent_bytes=0)
        if isinstance(message, bytes):
            return _unpack_process, (message, None, (), ())
        message.move_to_buffer()
        fds = message.all_fds()
        distinct = list(dict.fromkeys(fds))  # a child cannot be passed one twice
        passed = [reduction.DupFd(fd) for fd in distinct]
        return _unpack_process, (message.contents(), bytes(message.inline), passed, list(map(distinct.index, fds)))


def _unpack_process(contents: bytes, inline: bytes | None, passed: Sequence[Any], order: Sequence[int]) -> Any:
    fds = [each.detach() for each in passed]
    if inline is None:
        process = pickle.loads(contents)
    else:
        process = Incoming(contents + inline, 0, len(contents), [fds[index] for index in order]).item()
    descriptors.close_all(fds)
    wrap_tensor_collation(_collate_tensors)
    return process


def _collate_tensors(torchs: Callable[..., Any], batch: list[Any], **options: Any) -> Any:
    is_ours = isinstance(current_process(), ForkProcess | SpawnProcess | ForkServerProcess)
    return stack_privately(torchs, batch, **options) if is_ours else torchs(batch, **options)


class ForkProcess(context.ForkProcess):
    @staticmethod
    def _Popen(process: Any) -> Any:
        wrap_tensor_collation(_collate_tensors)
        return context.ForkProcess._Popen(process)


class SpawnProcess(context.SpawnProcess):
    @staticmethod
    def _Popen(process: Any) -> Any:
        return context.SpawnProcess._Popen(_PackedProcess(process))  # type: ignore[arg-type]


class ForkServerProcess(context.ForkServerProcess):
    @staticmethod
    def _Popen(process: Any) -> Any:
        return context.ForkServerProcess._Popen(_PackedProcess(process))  # type: ignore[arg-type]
