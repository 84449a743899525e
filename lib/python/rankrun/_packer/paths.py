"""Names the parts of an object by their paths, as in model.layers.0.weight, for policy patterns and for errors."""

from __future__ import annotations

import contextlib
import functools
import gc
import sys
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

from rankrun._workarounds.modules import module_attributes

_SCALARS = (str, bytes, int, float, type(None), type, ModuleType)
_PLAIN_SCALARS = {str, bytes, int, bool, float, type(None)}
_PLAIN_CONTAINERS = {list, tuple, dict}


def children(value: Any) -> list[tuple[object, Any]]:
    """What `value` holds directly, each with the next component of its path."""
    if isinstance(value, _SCALARS) or _is_plain_data(value):
        return []
    if isinstance(value, dict):
        items = [(key if isinstance(key, str | int) else i, item) for i, (key, item) in enumerate(value.items())]
        return [*items, *_attributes(value)]
    if isinstance(value, list | tuple | deque):
        return [*zip(getattr(value, "_fields", range(len(value))), value, strict=True), *_attributes(value)]
    if isinstance(value, functools.partial):
        return [("func", value.func), *enumerate(value.args), *value.keywords.items()]
    if isinstance(value, MethodType):
        return [("self", value.__self__)]
    if isinstance(value, FunctionType):
        return []
    if is_module(value):
        return list(module_attributes(value).items())
    return list(_attributes(value))


def _attributes(value: object) -> Iterator[tuple[str, Any]]:
    yield from dict(getattr(value, "__dict__", {})).items()
    for kind in type(value).__mro__:
        for name, member in vars(kind).items() if "__slots__" in vars(kind) else ():
            if type(member) is MemberDescriptorType:
                with contextlib.suppress(AttributeError):
                    yield name, member.__get__(value)


def _is_plain_data(value: object) -> bool:
    """Whether it is only lists, tuples and dicts of scalars, as a vocabulary is. No Python code runs for each item."""
    level = [value]
    for _ in range(4):
        kinds = set(map(type, level)) - _PLAIN_SCALARS
        if not kinds or not kinds <= _PLAIN_CONTAINERS:
            return not kinds
        level = gc.get_referents(*dict(zip(map(id, level), level, strict=True)).values())
    return False


def walk(root: object, stop_at: Callable[[Any], bool] = lambda _: False) -> Iterator[tuple[str, Any]]:
    """Each object inside `root`, but for trivial ones, with its path, breadth first.

    One that is reached twice is entered only once, and one for which `stop_at` is true is not entered.
    """
    seen = {id(root)}
    pending = deque((str(key), item) for key, item in children(root) if not is_trivial(item))
    while pending:
        path, value = pending.popleft()
        yield path, value
        if id(value) not in seen and not stop_at(value):
            seen.add(id(value))
            pending.extend((f"{path}.{key}", item) for key, item in children(value) if not is_trivial(item))


def is_trivial(value: object) -> bool:
    """Whether it holds nothing. Most of a module's attributes are empty tables of hooks."""
    return type(value) in _PLAIN_SCALARS or (type(value) in (OrderedDict, set) and not value)


def is_module(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.nn.Module)
