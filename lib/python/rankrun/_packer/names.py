"""Gives an object's tensors and arrays the names that policy patterns match."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from rankrun._memory import is_torch_tensor
from rankrun._packer import collector, paths
from rankrun._packer.spans import is_array
from rankrun._workarounds.modules import named_tensors


@collector.paused()
def tensor_names(value: object, prefix: str | None) -> list[tuple[str, Any]]:
    """Each tensor and array in `value` under all its names, for pack().

    Those are its name in each outermost module, its path from `value`, and then both again after `prefix`. A name
    that several have is the first one's.
    """
    if _has_memory(value):
        return [(prefix or "value", value)]
    found = [*_own_names(value), *(pair for pair in paths.walk(value) if _has_memory(pair[1]))]
    names: dict[str, Any] = {}
    for name, tensor in found + [(f"{prefix}.{name}", tensor) for name, tensor in found if prefix]:
        names.setdefault(name, tensor)
    return list(names.items())


def _has_memory(value: object) -> bool:
    return is_torch_tensor(value) or is_array(value)


def _own_names(value: object) -> Iterator[tuple[str, Any]]:
    parts = [value] if paths.is_module(value) else (part for _, part in paths.walk(value, stop_at=paths.is_module))
    for module in filter(paths.is_module, parts):
        yield from named_tensors(module)
