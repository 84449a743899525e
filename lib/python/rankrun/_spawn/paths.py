"""Names the parts of a function's arguments, as in args.0.fc.weight, for policy patterns and for errors."""

from __future__ import annotations

import functools
import sys
from collections import deque
from collections.abc import Iterator, Sequence
from types import FunctionType, MethodType, ModuleType
from typing import Any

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
    attributes = dict(getattr(value, "__dict__", {}))
    if _is_module(value):
        for table in ("_parameters", "_buffers", "_modules"):
            attributes.update(attributes.pop(table))
    return list(attributes.items())


def walk(args: Sequence[Any]) -> Iterator[tuple[str, Any]]:
    """Each object with its paths. Those in the first torch module also have their names in its state_dict."""
    seen: set[int] = set()
    pending = deque((f"args.{index}", value) for index, value in enumerate(args))
    while pending:
        path, value = pending.popleft()
        yield path, value
        if id(value) not in seen:
            seen.add(id(value))
            pending.extend((f"{path}.{key}", item) for key, item in children(value) if not isinstance(item, _SCALARS))

    if (module := next((value for value in args if _is_module(value)), None)) is not None:
        yield from module.named_parameters(remove_duplicate=False)
        yield from module.named_buffers(remove_duplicate=False)


def _is_module(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.nn.Module)
