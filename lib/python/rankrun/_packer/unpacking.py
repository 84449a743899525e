"""Rebuilds a packed object, with its tensors and arrays as views of a bundle."""

from __future__ import annotations

import functools
import io
import pickle
import weakref
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from rankrun import _gpu_writes
from rankrun._errors import UnsupportedError
from rankrun._packer import collector, imports
from rankrun._packer.same_program import SameProgram
from rankrun._workarounds.huggingface import restore_class_states
from rankrun._workarounds.pickling import skip_hook_ids, typed_storage


class Memory(Protocol):
    """A block as the receiver has it. A bundle's tensor is one."""

    @property
    def name(self) -> str: ...
    @property
    def device(self) -> str: ...
    @property
    def policy(self) -> str: ...
    def numpy(self) -> Any: ...
    def _storage(self) -> Any: ...


Block = TypeVar("Block", bound=Memory)


class StorageView(NamedTuple):
    """A torch storage of the unpacked object, and the block that it was made from."""

    storage: Any
    block: Memory


@dataclass
class Unpacked(Generic[Block]):
    value: Any
    blocks: list[Block]  # for each block of the layout, in the same order
    storages: list[StorageView]
    objects: Iterable[Any]  # the parts of the value, those that only a closure holds too


def dereference(*reference: object) -> Any:
    """A pickler's reducer_override() may reduce to a call of this, in place of a persistent id.

    That is quicker for plain data, since pickle asks for the persistent id of every number and string too.
    """
    raise pickle.UnpicklingError("this pickle refers to memory outside it, so only unpack() can read it")


@collector.paused()
def unpack(
    pickled: bytes,
    bundle: Mapping[str, Block],
    external: Sequence[Any] = (),
    *,
    same_program: SameProgram | None = None,
) -> Unpacked[Block]:
    """`external` has a replacement for each object in Packed.external."""
    names, places, found_at, body = pickle.loads(pickled)
    if found_at:
        imports.restore(found_at)
    blocks = [bundle[name] for name in names]
    unpickler = _Unpickler(body, blocks, places, external, same_program)
    value = unpickler.load()
    next_hook_id, class_states = unpickler.load()
    skip_hook_ids(next_hook_id)
    restore_class_states(class_states)
    objects = unpickler.memo.copy().values()
    if any(block.policy == "readonly" and block.device != "cpu" for block in blocks):
        _gpu_writes.watch(objects)
    return Unpacked(value, blocks, list(unpickler.storages.values()), objects)


class _Unpickler(pickle.Unpickler):
    def __init__(
        self,
        body: bytes,
        blocks: Sequence[Memory],
        places: list[tuple[int, int, int, str]],
        external: Sequence[Any],
        same_program: SameProgram | None,
    ) -> None:
        super().__init__(io.BytesIO(body))
        self._blocks = blocks
        self.storages: dict[int, StorageView] = {}
        self._places = places  # for each span: its block, its offset there, its size, and the device that it was on
        self._external = external
        self._same_program = same_program
        self._arrays: dict[int, Any] = {}

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        if found is dereference:  # the unpickler keeps what this returns, so a strong reference would be a cycle
            return functools.partial(_Unpickler._load, weakref.proxy(self))
        return found

    def persistent_load(self, reference: tuple[Any, ...]) -> Any:
        return self._load(*reference)

    def _load(self, kind: str, key: Any, *details: Any) -> Any:
        if kind == "view":
            return self._view_as_tensor(key, *details)
        if kind == "external":
            return self._external[key]
        if kind == "own" and self._same_program:
            return self._same_program.part_at(key)
        if kind == "empty":
            return typed_storage(self._empty_storage(key), *details)
        if kind == "array":
            return self._arrays.setdefault(key, self._view_as_array(*details))
        if key not in self.storages:
            self.storages[key] = self._view_as_storage(key)
        return typed_storage(self.storages[key].storage, *details)

    def _view_as_array(self, place: int, geometry: tuple[Any, ...], kind: type, is_locked: bool) -> Any:
        import numpy

        offset_bytes, shape, dtype, strides = geometry
        block, start_bytes, _, _ = self._places[place]
        array: Any = numpy.ndarray(shape, dtype, self._blocks[block].numpy(), start_bytes + offset_bytes, strides)
        array.flags.writeable &= not is_locked
        return array.view(kind)

    def _view_as_tensor(self, place: int, dtype: Any, geometry: tuple[Any, Any], requires_grad: bool) -> Any:
        import torch

        block, offset_bytes, _, _ = self._places[place]
        storage = self._blocks[block]._storage()
        tensor = torch.empty(0, dtype=dtype, device=storage.device)
        tensor.set_(storage, offset_bytes // dtype.itemsize, *geometry)
        return tensor.requires_grad_() if requires_grad else tensor

    def _empty_storage(self, device_type: str) -> Any:
        """It has no block, so it goes where the other tensors went."""
        import torch

        on_gpus = (block.device for block in self._blocks if block.device != "cpu")
        return torch.empty(0, device=next(on_gpus, device_type)).untyped_storage()

    def _view_as_storage(self, place: int) -> StorageView:
        index, offset_bytes, nbytes, device = self._places[place]
        block = self._blocks[index]
        storage = block._storage()[offset_bytes : offset_bytes + nbytes]
        if self._same_program:
            storage = _on_own_gpu(storage, block) if block.device == "cpu" != device else storage
        elif block.device != device:
            storage = _on_original_device(storage, block, device)
        return StorageView(storage, block)


def _on_own_gpu(storage: Any, block: Memory) -> Any:
    import torch

    if block.policy == "shared":
        raise UnsupportedError(
            f'"{block.name}" was built on a GPU and this rank has it on the CPU, so it cannot be shared; '
            "run with --device cuda"
        )
    return storage.to(device=torch.device("cuda", torch.cuda.current_device()))


def _on_original_device(storage: Any, block: Memory, device: str) -> Any:
    import torch

    if block.policy not in ("cow", "clone"):
        raise UnsupportedError(
            f'"{block.name}" is on {device} and other arguments are not, so it cannot be '
            f"{block.policy}; make it cow, or put them all on that GPU"
        )
    return storage.to(device=torch.device(device))
