"""Rebuilds a packed object, with its tensors and arrays as views of a bundle."""

from __future__ import annotations

import io
import pickle
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from rankrun._errors import UnsupportedError
from rankrun._packer.same_program import SameProgram
from rankrun._tensor import Tensor
from rankrun._workarounds.pickling import typed_storage


class StorageView(NamedTuple):
    """A torch storage of the unpacked object, and the part of a block that it was made from."""

    storage: Any
    block: Tensor
    offset_bytes: int
    nbytes: int


class Unpacked(NamedTuple):
    value: Any
    blocks: list[Tensor]  # the bundle's tensor for each block of the layout, in the same order
    storages: list[StorageView]


def unpack(
    pickled: bytes,
    bundle: Mapping[str, Tensor],
    external: Sequence[Any] = (),
    *,
    same_program: SameProgram | None = None,
) -> Unpacked:
    """`external` has a replacement for each object in Packed.external."""
    names, places, body = pickle.loads(pickled)
    unpickler = _Unpickler(body, [bundle[name] for name in names], places, external, same_program)
    return Unpacked(unpickler.load(), unpickler.blocks, list(unpickler.storages.values()))


class _Unpickler(pickle.Unpickler):
    def __init__(
        self,
        body: bytes,
        blocks: list[Tensor],
        places: list[tuple[int, int, int, str]],
        external: Sequence[Any],
        same_program: SameProgram | None,
    ) -> None:
        super().__init__(io.BytesIO(body))
        self.blocks = blocks
        self.storages: dict[int, StorageView] = {}
        self._places = places  # for each span: its block, its offset there, its size, and the device that it was on
        self._external = external
        self._same_program = same_program
        self._arrays: dict[int, Any] = {}

    def persistent_load(self, reference: tuple[Any, ...]) -> Any:
        kind, number, *details = reference
        if kind == "external":
            return self._external[number]
        if kind == "array":
            return self._arrays.setdefault(number, self._view_as_array(*details))
        if number not in self.storages:
            self.storages[number] = self._view_as_storage(number)
        return typed_storage(self.storages[number].storage, *details)

    def _view_as_array(self, place: int, offset_bytes: int, shape: Any, dtype: Any, strides: Any, kind: type) -> Any:
        import numpy

        block, start_bytes, _, _ = self._places[place]
        array: Any = numpy.ndarray(shape, dtype, self.blocks[block].numpy(), start_bytes + offset_bytes, strides)
        return array.view(kind)

    def _view_as_storage(self, place: int) -> StorageView:
        index, offset_bytes, nbytes, device = self._places[place]
        block = self.blocks[index]
        storage = block.torch().untyped_storage()[offset_bytes : offset_bytes + nbytes]
        if self._same_program:
            storage = _on_own_gpu(storage, block) if block.device == "cpu" != device else storage
        elif block.device != device:
            storage = _on_original_device(storage, block, device)
        return StorageView(storage, block, offset_bytes, nbytes)


def _on_own_gpu(storage: Any, block: Tensor) -> Any:
    import torch

    if block.policy == "shared":
        raise UnsupportedError(
            f'"{block.name}" was built on a GPU and this rank has it on the CPU, so it cannot be shared; '
            "run with --device cuda"
        )
    return storage.to(device=torch.device("cuda", torch.cuda.current_device()))


def _on_original_device(storage: Any, block: Tensor, device: str) -> Any:
    import torch

    if block.policy not in ("cow", "clone"):
        raise UnsupportedError(
            f'"{block.name}" is on {device} and other arguments are not, so it cannot be '
            f"{block.policy}; make it cow, or put them all on that GPU"
        )
    return storage.to(device=torch.device(device))
