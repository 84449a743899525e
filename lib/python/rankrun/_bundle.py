"""Bundles: sets of named tensors that travel as one."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from rankrun import _gpu_writes, _native
from rankrun._dtypes import TORCH_DLPACK_CODES
from rankrun._errors import InvalidError, UnsupportedError
from rankrun._memory import Memory, identity_of, memory_of, plain_torch_memory
from rankrun._modules import load_into
from rankrun._registry import register
from rankrun._tensor import CPU, Tensor
from rankrun._torch_sharing import guard_torch_sharing

if TYPE_CHECKING:
    import torch
    from numpy.typing import NDArray

ModuleT = TypeVar("ModuleT", bound="torch.nn.Module")


class Bundle(Mapping[str, Tensor]):
    """A mapping of names to tensors, in order of name."""

    _is_registered = False

    def __init__(
        self, tensors: Mapping[str, Any], policy: str = "cow", device: str | torch.device | None = None
    ) -> None:
        """Copies in torch tensors, NumPy arrays or buffers. Names for the same view of one memory stay tied.

        With no `device`, the bundle is on the first GPU that any of the tensors is on, or else on the CPU.
        """
        if not hasattr(tensors, "items"):
            kind = type(tensors).__name__
            raise InvalidError(f'a bundle is made from names and tensors, not a {kind}; pass {{"name": tensor}}')
        memories: dict[str, Memory] = {}
        specs: list[_native.Spec] = []
        first_names: dict[object, str] = {}
        # A lazy mapping makes its values on demand. If one were freed, the next could reuse its address and seem tied.
        items = list(tensors.items())
        for name, value in items:
            if not isinstance(name, str) or "\0" in name:
                raise InvalidError(f"{name!r} cannot name a tensor; use a string with no NUL")
            if plain := plain_torch_memory(value):
                identity: object = plain
                address, dtype, shape = plain
            else:
                memory = memories[name] = memory_of(value, f'tensor "{name}"')
                address, dtype, shape = memory.address, memory.dtype, memory.shape
                identity = identity_of(value, memory) if memory.nbytes else name
            first = first_names.setdefault(identity, name)
            specs.append((name, dtype, shape, address, None) if first is name else (name, dtype, shape, 0, first))
        self._handle = _native.create(specs, policy, _choose_device(device, memories))

    @classmethod
    def _wrap(cls, handle: _native.Handle) -> Bundle:
        bundle = cls.__new__(cls)
        bundle._handle = handle
        return bundle

    @cached_property
    def _tensors(self) -> dict[str, Tensor]:
        """Made on first use: a bundle that is only sent, or only viewed by torch, needs none."""
        return {fields[0]: Tensor(self._handle, *fields) for fields in _native.describe(self._handle)}

    def __getitem__(self, name: str) -> Tensor:
        return self._tensors[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def __len__(self) -> int:
        return len(self._tensors)

    def __repr__(self) -> str:
        return f"<rankrun.Bundle of {len(self)} tensors>"

    def __reduce__(self) -> NoReturn:
        raise UnsupportedError("a Bundle cannot be pickled or copied; use the views that torch() or numpy() gives")

    @property
    def sender(self) -> int | None:
        """The rank that sent the bundle, if it was received."""
        rank = _native.sender(self._handle)
        return None if rank < 0 else rank

    def numpy(self) -> dict[str, NDArray[Any]]:
        """A view of each tensor."""
        return {name: tensor.numpy() for name, tensor in self.items()}

    def torch(self) -> dict[str, torch.Tensor]:
        """A view of each tensor."""
        from torch.utils.dlpack import from_dlpack

        guard_torch_sharing()
        capsules = _native.export_all(self._handle, TORCH_DLPACK_CODES)
        views = {name: from_dlpack(capsule) if capsule else self[name].torch() for name, capsule in capsules}
        if views and next(iter(views.values())).is_cuda:
            _gpu_writes.watch(view for name, view in views.items() if self[name].policy == "readonly")
        return views

    def load_into(self, module: ModuleT, strict: bool = True, ignore: Iterable[str] = ()) -> ModuleT:
        """Makes the module's parameters and buffers views of this bundle, and returns the module.

        A name that only one of the two has is an error with `strict`, and otherwise a warning. Names that match a
        pattern in `ignore` are left alone on both sides. After an InvalidError the module is as it was.
        """
        register(self, from_job=False)  # the job's own bundles are registered already
        load_into(self, module, strict, [ignore] if isinstance(ignore, str) else list(ignore))
        return module

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a safetensors file. `path` holds either its old contents or the new ones, whatever happens."""
        _native.save(self._handle, os.fsencode(path))


def load(path: str | os.PathLike[str], policy: str = "cow", device: str | torch.device = "cpu") -> Bundle:
    """Reads a safetensors file, a shard index, a folder, or hf:org/name from the local hub cache."""
    return Bundle._wrap(_native.load(os.fsencode(path), policy, _parse_device(device)))


def _parse_device(device: object) -> int:
    if str(device) == "cpu":
        return CPU
    if match := re.fullmatch(r"cuda:(\d{1,4})", str(device)):
        return int(match[1])
    raise InvalidError(f'unknown device "{device}"; use "cpu", or "cuda:N" with the number of the GPU')


def _choose_device(device: object, memories: Mapping[str, Memory]) -> int:
    on_gpus = [name for name, memory in memories.items() if memory.device != CPU]
    if device is None:
        return memories[on_gpus[0]].device if on_gpus else CPU
    ordinal = _parse_device(device)
    if ordinal == CPU and on_gpus:
        raise InvalidError(f'tensor "{on_gpus[0]}" is on a GPU; move it to the CPU to put it in a CPU bundle')
    return ordinal
