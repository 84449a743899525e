"""Names the parts of an object by their paths, as in model.layers.0.weight, for policy patterns and for errors."""

from __future__ import annotations

import functools
import sys
from collections import deque
from collections.abc import Iterator
from types import FunctionType, MethodType, ModuleType
from typing import Any

from rankrun._workarounds.modules import module_attributes

_SCALARS = (str, bytes, int, float, type(None), type, ModuleType)


def children(value: Any) -> list[tuple[object, Any]]:
    """What `value` holds directly, each with the next component of its path."""
    if isinstance(value, _SCALARS):
        return []
    if isinstance(value, dict):
        return [(key if isinstance(key, str | int) else i, item) for i, (key, item) in enumerate(value.items())]
    if isinstance(value, list | tuple | deque):
        return list(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
    if isinstance(value, functools.partial):
        return [("func", value.func), *enumerate(value.args), *value.keywords.items()]
    if isinstance(value, MethodType):
        return [("self", value.__self__)]
    if isinstance(value, FunctionType):
        return []
    return list((module_attributes(value) if is_module(value) else dict(getattr(value, "__dict__", {}))).items())


def walk(root: object) -> Iterator[tuple[str, Any]]:
    """Each object inside `root` with its path, breadth first. One that is reached twice is entered only once."""
    seen = {id(root)}
    pending = deque((str(key), item) for key, item in children(root))
    while pending:
        path, value = pending.popleft()
        yield path, value
        if id(value) not in seen:
            seen.add(id(value))
            pending.extend((f"{path}.{key}", item) for key, item in children(value) if not isinstance(item, _SCALARS))


def is_module(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.nn.Module)
