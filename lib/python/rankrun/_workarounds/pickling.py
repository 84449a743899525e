"""How torch's storages and tensors are pickled, on every tested version."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable
from typing import Any

from rankrun._workarounds.versions import torch_passes


def _has_quiet_typed_storage(torch: Any) -> bool:
    storage = torch.UntypedStorage(1, device="cpu")
    return torch.TypedStorage(wrap_storage=storage, dtype=torch.uint8, _internal=True)._untyped_storage is storage


def typed_storage(storage: Any, dtype: Any) -> Any:
    """Wraps a storage as torch's unpickling functions expect it. The public way warns that the class is deprecated."""
    torch = sys.modules["torch"]
    if torch_passes(_has_quiet_typed_storage):
        return torch.TypedStorage(wrap_storage=storage, dtype=dtype, _internal=True)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return torch.TypedStorage(wrap_storage=storage, dtype=dtype) if hasattr(torch, "TypedStorage") else storage


def unwrap_storage(value: Any) -> tuple[Any, Any] | None:
    """The untyped storage and the dtype of either kind of torch storage, or None for any other object."""
    if not (torch := sys.modules.get("torch")):
        return None
    if isinstance(value, torch.UntypedStorage):
        return value, torch.uint8
    if not (hasattr(torch, "TypedStorage") and isinstance(value, torch.TypedStorage)):
        return None
    if torch_passes(_has_quiet_typed_storage):
        return value._untyped_storage, value.dtype
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return value.untyped(), value.dtype


def torch_reducers() -> dict[type, Callable[[Any], Any]]:
    """Pickle reducers for the objects that torch itself pickles wrongly."""
    if not (torch := sys.modules.get("torch")):
        return {}

    def reduce_lazy(tensor: Any) -> object:
        return type(tensor), (tensor.requires_grad, tensor.device, tensor.dtype)

    return {
        # torch cannot unpickle the untyped storage that it pickles for its newer dtypes, such as float8 and uint16.
        torch.UntypedStorage: lambda storage: typed_storage(storage, torch.uint8).__reduce__(),
        # torch leaves out a lazy tensor's device and dtype.
        torch.nn.UninitializedParameter: reduce_lazy,
        torch.nn.UninitializedBuffer: reduce_lazy,
    }
