"""How torch's storages, tensors and modules are pickled, on every tested version."""

from __future__ import annotations

import pickle
import sys
import warnings
from collections.abc import Callable
from typing import Any

from rankrun._memory import is_lazy
from rankrun._workarounds.modules import TENSOR_HOOKS
from rankrun._workarounds.versions import torch_passes


def _has_quiet_typed_storage(torch: Any) -> bool:
    storage = torch.UntypedStorage(1, device="cpu")
    return torch.TypedStorage(wrap_storage=storage, dtype=torch.uint8, _internal=True)._untyped_storage is storage


def new_storage(nbytes: int, device: str) -> Any:
    import torch

    return torch.UntypedStorage(nbytes, device=device)  # type: ignore[no-untyped-call]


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


def reduce_parametrized(module: Any) -> Any:
    """torch gives a parametrized module a class of its own, which refuses pickling. None for any other module."""
    get_state = vars(type(module)).get("__getstate__")
    if getattr(get_state, "__module__", None) != "torch.nn.utils.parametrize":
        return None
    original: Any = type(module).__base__
    return _make_parametrized, (original, list(module.parametrizations)), original.__getstate__(module)


def _make_parametrized(original: Any, names: list[str]) -> Any:
    """An instance with no state. torch makes its class for a stand-in, so that no real parametrization runs."""
    import torch
    from torch.nn.utils.parametrize import register_parametrization

    stand_in = original.__new__(original)
    torch.nn.Module.__init__(stand_in)
    for name in names:
        torch.nn.Module.register_buffer(stand_in, name, torch.empty(0, device="cpu"))
        register_parametrization(stand_in, name, torch.nn.Identity(), unsafe=True)
    vars(stand_in).clear()
    return stand_in


def lost_in_pickling(value: Any) -> str | None:
    """What torch leaves out of the pickle of a module or an optimizer, and a program would miss."""
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.nn.Module) and vars(value).get("_compiled_call_impl"):
        return "the effect of compile()"
    if torch and isinstance(value, torch.optim.Optimizer):
        return "its hooks" if any(hooks for name, hooks in vars(value).items() if name.endswith("_hooks")) else None
    return None


def reduce_tensor(tensor: Any) -> Any:
    """Keeps what torch leaves out, or returns None if that is nothing.

    That is a tensor's hooks and gradient, a sparse one's requires_grad, and a parameter's class.
    """
    torch = sys.modules["torch"]
    parameter = torch.nn.Parameter
    if is_lazy(tensor):
        return None
    extras = {name: hooks for name in TENSOR_HOOKS if (hooks := getattr(tensor, name, None))}
    if tensor.requires_grad and tensor.layout != torch.strided:
        extras = {"requires_grad": True} | extras
    if tensor.is_leaf and tensor.grad is not None:
        extras["grad"] = tensor.grad
    if type(tensor) is not parameter and type(tensor).__reduce_ex__ is parameter.__reduce_ex__:
        arguments = (type(tensor), tensor.data.as_subclass(torch.Tensor), tensor.requires_grad)
        return _make_parameter, arguments, (vars(tensor), extras), None, None, _restore_tensor
    if not extras:
        return None
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "backward hook .* will not be serialized")
        reduced = tensor.__reduce_ex__(pickle.HIGHEST_PROTOCOL)
    if len(reduced) != 2:
        raise pickle.PicklingError("its class pickles it in a way that loses its hooks and gradient")
    return *reduced, ({}, extras), None, None, _restore_tensor


def _make_parameter(kind: type, data: Any, requires_grad: bool) -> Any:
    return sys.modules["torch"].nn.Parameter.__new__(kind, data, requires_grad)


def _restore_tensor(tensor: Any, state: tuple[dict[str, Any], dict[str, Any]]) -> None:
    attributes, extras = state
    vars(tensor).update(attributes)
    for name, value in extras.items():
        # Every backward pass adds to a gradient in place, so each rank needs its own. The setters register the hooks.
        setattr(tensor, name, value.to(tensor.device, copy=True) if name == "grad" else value)


def next_hook_id() -> int:
    """torch keys every hook by a number from one counter."""
    hooks = sys.modules.get("torch.utils.hooks")
    return getattr(hooks.RemovableHandle, "next_id", 0) if hooks else 0


def skip_hook_ids(next_id: int) -> None:
    """Keeps a new hook from taking the key, and so the place, of one that another process registered."""
    if next_id > next_hook_id() and (hooks := sys.modules.get("torch.utils.hooks")):
        hooks.RemovableHandle.next_id = next_id
