"""What lies inside torch's modules and tensors, on every tested version."""

from __future__ import annotations

import itertools
import sys
import warnings
from collections.abc import Callable, Mapping
from typing import Any

from rankrun._errors import UnsupportedError
from rankrun._workarounds.versions import torch_passes

_MODULE_TABLES = ("_parameters", "_buffers", "_modules")
TENSOR_HOOKS = ("_backward_hooks", "_post_accumulate_grad_hooks")
_DDP_IGNORED = "_ddp_params_and_buffers_to_ignore"


def _has_module_tables(torch: Any) -> bool:
    norm = torch.nn.BatchNorm1d(1, device="meta")
    parameters, buffers, modules = (vars(norm)[table] for table in _MODULE_TABLES)
    norm.child = torch.nn.Identity()
    return "weight" in parameters and "running_mean" in buffers and "child" in modules


def module_attributes(module: Any) -> dict[str, Any]:
    """A module's attributes, with its parameters, buffers and children among them under their own names."""
    attributes = dict(vars(module))
    if torch_passes(_has_module_tables):
        for table in _MODULE_TABLES:
            attributes.update(attributes.pop(table))
        return attributes
    public = dict(itertools.chain(named_tensors(module, recurse=False), module.named_children()))
    return public | attributes


def named_tensors(module: Any, recurse: bool = True) -> list[tuple[str, Any]]:
    """The parameters and then the buffers, under all their names."""
    base = sys.modules["torch"].nn.Module  # a subclass's methods may take other arguments
    methods = (base.named_parameters, base.named_buffers)
    return [pair for named in methods for pair in named(module, recurse=recurse, remove_duplicate=False)]


def saved_tensors(module: Any) -> dict[str, Any]:
    """The parameters and buffers that a module's own part of a state dict has, in the order in which torch loads them.

    If torch renames the set of buffers that are left out, they are included, and nothing goes unguarded.
    """
    unsaved = getattr(module, "_non_persistent_buffers_set", ())
    return {name: tensor for name, tensor in named_tensors(module, recurse=False) if name not in unsaved}


def add_load_hook(module: Any, hook: Callable[..., None]) -> Any:
    """Registers a pre-hook of load_state_dict, and returns its handle."""
    base = sys.modules["torch"].nn.Module  # a ScriptModule refuses the method, but runs the hooks
    if hasattr(base, "register_load_state_dict_pre_hook"):
        return base.register_load_state_dict_pre_hook(module, hook)
    return base._register_load_state_dict_pre_hook(module, hook, with_module=True)  # torch 2.4


def is_assigning(metadata: Mapping[str, object]) -> bool:
    """Whether the pre-hook that got this metadata runs under assign=True, which replaces tensors and writes to none."""
    return bool(metadata.get("assign_to_params_buffers"))


def _can_swap_tensors(torch: Any) -> bool:
    with torch.inference_mode(False):
        target, view = torch.nn.Parameter(torch.empty(1, device="meta")), torch.empty(1, device="cpu")
        target.register_hook(id)
        target.register_post_accumulate_grad_hook(id)
        replace_meta_tensor(target, view)
    has_hooks = all(getattr(target, hooks) for hooks in TENSOR_HOOKS)
    return has_hooks and target.requires_grad and target.data_ptr() == view.data_ptr()


def check_meta_tensors_can_be_replaced() -> None:
    """Call it before replace_meta_tensor(). The public torch.utils.swap_tensors is no fallback: it drops hooks."""
    if not torch_passes(_can_swap_tensors):
        raise UnsupportedError(
            f"rankrun cannot give memory to meta tensors under torch {sys.modules['torch'].__version__}; "
            "build the module on the CPU, or upgrade rankrun"
        )


def replace_meta_tensor(target: Any, view: Any) -> None:
    """Gives a tensor on the meta device the memory of `view`, and keeps its identity, attributes and hooks."""
    torch = sys.modules["torch"]
    # torch.utils.swap_tensors refuses a tensor with weak references, as every RNN has to its weights.
    torch._C._swap_tensor_impl(target, torch.Tensor._make_subclass(type(target), view, target.requires_grad))
    for attribute in TENSOR_HOOKS:
        if hooks := getattr(target, attribute):
            setattr(target, attribute, hooks)  # the setter registers them with the new implementation


def _has_ddp_ignore_list(torch: Any) -> bool:
    module = torch.nn.Identity()
    torch.nn.parallel.DistributedDataParallel._set_params_and_buffers_to_ignore_for_model(module, ["name"])
    return list(getattr(module, _DDP_IGNORED)) == ["name"]


def ddp_ignored_names(module: Any) -> set[str]:
    """The parameters and buffers that DistributedDataParallel will neither broadcast nor average."""
    return set(getattr(module, _DDP_IGNORED, ()))


def set_ddp_ignored_names(module: Any, names: set[str]) -> None:
    setattr(module, _DDP_IGNORED, sorted(names))
    if names and not torch_passes(_has_ddp_ignore_list):
        warnings.warn(
            f"under torch {sys.modules['torch'].__version__}, DDP may still write to frozen tensors, which makes a cow "
            "rank copy them and kills a readonly one; upgrade rankrun",
            stacklevel=3,  # the caller of prepare_ddp()
        )
