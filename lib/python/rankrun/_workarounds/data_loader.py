"""Hooks into torch's DataLoader, on every tested version."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

_COLLATE_MODULE = "torch.utils.data._utils.collate"  # the home of default_collate_fn_map, which torch documents


@functools.cache
def replace_loader_contexts(replace: Callable[[Any], Any]) -> None:
    """A loader that has workers then uses `replace(context)`, where `context` is None or the one that it was given."""
    from torch.utils.data import DataLoader

    given = vars(DataLoader)["multiprocessing_context"]

    def context_of(loader: Any) -> Any:
        return replace(given.fget(loader)) if loader.num_workers > 0 else given.fget(loader)

    DataLoader.multiprocessing_context = given.getter(context_of)  # type: ignore[method-assign]


def wrap_tensor_collation(wrapper: Callable[..., Any]) -> None:
    """default_collate then calls `wrapper` for tensors, with torch's function before its arguments.

    It does nothing if torch's loader is not imported, or if that function has been replaced already.
    """
    module = sys.modules.get(_COLLATE_MODULE)
    functions = getattr(module, "default_collate_fn_map", {})
    for kind, function in list(functions.items()):
        if function is getattr(module, "collate_tensor_fn", None):
            functions[kind] = functools.partial(wrapper, function)
