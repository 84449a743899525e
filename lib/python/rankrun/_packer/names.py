"""Gives an object's tensors and arrays the names that policy patterns match."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from rankrun._memory import is_torch_tensor
from rankrun._packer import collector, paths
from rankrun._packer.spans import is_array


@collector.paused()
def tensor_names(value: object, prefix: str | None) -> list[tuple[str, Any]]:
    """Each tensor and array in `value` under all its names, for pack().

    Those are its name in each outermost module, its path from `value`, and then both again after `prefix`.
    """
    if _has_memory(value):
        return [(prefix or "value", value)]
    found = [*_own_names(value), *(pair for pair in paths.walk(value) if _has_memory(pair[1]))]
    names = list({(name, id(tensor)): (name, tensor) for name, tensor in found}.values())
    return names + [(f"{prefix}.{name}", tensor) for name, tensor in names if prefix]


def names_in_module(module: Any) -> Iterator[tuple[str, Any]]:
    yield from module.named_parameters(remove_duplicate=False)
    yield from module.named_buffers(remove_duplicate=False)


def _has_memory(value: object) -> bool:
    return is_torch_tensor(value) or is_array(value)


def _own_names(value: object) -> Iterator[tuple[str, Any]]:
    parts = [value] if paths.is_module(value) else (part for _, part in paths.walk(value, stop_at=paths.is_module))
    for module in filter(paths.is_module, parts):
        yield from names_in_module(module)
