"""Wraps the public methods of torch that would copy or overwrite a bundle's memory, on every tested version.

A wrapper passes on the arguments that it does not know, so it does no harm on other versions.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from _rankrun_startup.import_hook import before_import


def wrap_method(owner: type, name: str, wrapper: Callable[..., Any]) -> None:
    """Each call then goes to `wrapper`, with the original function before its arguments."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    setattr(owner, name, wrapped)


def wrap_storage_reducer(wrapper: Callable[[Any, Any], Any]) -> None:
    """The same for the function by which multiprocessing pickles a storage."""
    from multiprocessing.reduction import ForkingPickler

    import torch
    from torch.multiprocessing.reductions import reduce_storage

    ForkingPickler.register(torch.UntypedStorage, lambda storage: wrapper(reduce_storage, storage))


def on_module_class(action: Callable[[Any], object]) -> None:
    """Calls `action` with torch.nn.Module: at once if torch is imported, and otherwise as it is being imported."""

    def act() -> None:
        if module_class := getattr(sys.modules.get("torch.nn.modules.module"), "Module", None):
            action(module_class)

    before_import("torch.nn.parallel", act)  # which torch.nn imports after its modules


def drop_cpu_index_in_to(module_class: Any) -> None:
    """accelerate and Trainer move the model to "cpu:0" when there are several CPU ranks.

    torch takes that for another device than "cpu" and copies each tensor, although the copy's device is "cpu" too.
    """

    def to_without_cpu_index(to: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        options = {name: _without_cpu_index(value) for name, value in kwargs.items()}
        return to(*map(_without_cpu_index, args), **options)

    wrap_method(module_class, "to", to_without_cpu_index)


def _without_cpu_index(argument: object) -> object:
    is_device = isinstance(argument, str | sys.modules["torch"].device)
    kind, _, index = str(argument).partition(":") if is_device else ("", "", "")
    return "cpu" if kind == "cpu" and index.isdecimal() else argument


def surround_load_state_dict(module_class: Any, context: Callable[[Any], AbstractContextManager[None]]) -> None:
    """Runs each call inside `context(module)`."""

    def load_in_context(load_state_dict: Callable[..., Any], /, self: Any, *args: Any, **kwargs: Any) -> Any:
        with context(self):
            return load_state_dict(self, *args, **kwargs)

    wrap_method(module_class, "load_state_dict", load_in_context)


@functools.cache
def follow_ddp_construction(action: Callable[[Any, Any, Any], object]) -> None:
    """Calls `action` with the module, the process group and the device of each new DistributedDataParallel."""

    def construct_and_act(construct: Callable[..., None], /, self: Any, *args: Any, **kwargs: Any) -> None:
        construct(self, *args, **kwargs)
        action(self.module, self.process_group, self.device)

    wrap_method(sys.modules["torch"].nn.parallel.DistributedDataParallel, "__init__", construct_and_act)
