"""One tensor of a bundle, and the views of it that frameworks take."""

from __future__ import annotations

import sys
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NoReturn

from rankrun import _gpu_writes, _native
from rankrun._dtypes import AS_BYTES, DTYPES
from rankrun._errors import UnsupportedError
from rankrun._torch_sharing import guard_torch_sharing

if TYPE_CHECKING:
    import torch
    from numpy.typing import NDArray

CPU = -1
_DLPACK_CPU, _DLPACK_CUDA = 1, 2


@dataclass(frozen=True, eq=False, slots=True)
class Tensor:
    """A tensor in a bundle. It keeps the bundle's memory alive, and so does each view of it."""

    _bundle: _native.Handle = field(repr=False)
    name: str
    _address: int = field(repr=False)
    nbytes: int
    dtype: str  # as safetensors spells it: "F32"
    shape: tuple[int, ...]
    policy: str
    _ordinal: int = field(repr=False)

    @property
    def device(self) -> str:
        """Either "cpu" or "cuda:N"."""
        return "cpu" if self._ordinal == CPU else f"cuda:{self._ordinal}"

    def numpy(self) -> NDArray[Any]:
        """A view, which is not writable if the policy is readonly."""
        import numpy

        return numpy.asarray(self)

    def torch(self) -> torch.Tensor:
        """A view. torch has no read-only tensors, so a write to a readonly one is fatal."""
        import torch

        dtype = getattr(torch, DTYPES[self.dtype].torch or "", None)
        if dtype is None:
            raise UnsupportedError(f'tensor "{self.name}" is {self.dtype}, a dtype that torch does not have')
        shape = self.shape
        if self.dtype == "F4":
            if shape[-1] % 2:
                raise UnsupportedError(f'torch packs F4 in pairs, but the last dimension of "{self.name}" is odd')
            shape = (*shape[:-1], shape[-1] // 2)
        if self.nbytes == 0:
            return torch.empty(shape, dtype=dtype, device=self.device)
        guard_torch_sharing()
        # Taken as bytes, since torch has dtypes some releases before its DLPack importer knows them.
        capsule = _native.export(self._bundle, self.name, AS_BYTES, False)
        view: torch.Tensor = torch.from_dlpack(capsule).view(dtype).view(shape).detach()  # type: ignore[attr-defined]
        if self.policy == "readonly" and self._ordinal != CPU:
            _gpu_writes.watch([view])
        return view

    def _storage(self) -> Any:
        return self.torch().untyped_storage()

    def __reduce__(self) -> NoReturn:
        raise UnsupportedError(f'tensor "{self.name}" cannot be pickled or copied; use its torch() or numpy() view')

    @property
    def __array_interface__(self) -> dict[str, Any]:
        code = DTYPES[self.dtype].numpy
        if self._ordinal != CPU:
            raise UnsupportedError(f'tensor "{self.name}" is on {self.device}, where NumPy cannot reach; use torch()')
        if code is None:
            raise UnsupportedError(f'tensor "{self.name}" is {self.dtype}, a dtype that NumPy does not have')
        # NumPy takes a null address to mean that there is no data, and an empty tensor's is never read.
        data = (self._address or 256, self.policy == "readonly")
        return {"version": 3, "typestr": f"={code}", "shape": self.shape, "data": data}

    def __dlpack_device__(self) -> tuple[int, int]:
        return (_DLPACK_CPU, 0) if self._ordinal == CPU else (_DLPACK_CUDA, self._ordinal)

    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        """A DLPack capsule. A bundle's copies are complete when it is handed over, so no stream has to wait."""
        if dl_device is not None and tuple(dl_device) != self.__dlpack_device__():
            raise BufferError(f'tensor "{self.name}" is exported only on {self.device}; move its view from there')
        if "torch" in sys.modules:
            guard_torch_sharing()
        bundle = self._bundle
        if copy:
            bundle = _native.create([(self.name, self.dtype, self.shape, self._address, None)], "clone", self._ordinal)
        versioned = max_version is not None and max_version[0] >= 1
        return _native.export(bundle, self.name, DTYPES[self.dtype].dlpack_code, versioned, bool(copy))
