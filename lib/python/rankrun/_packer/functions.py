"""Pickles functions and methods for the other ranks of the same program.

cloudpickle gives a local function a copy of the globals and the closure that it uses. Here it keeps the globals of its
module, and each closure cell is an object of its own, which functions share and which a rank can swap for its own.
"""

from __future__ import annotations

import contextlib
import importlib
import operator
import sys
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

EMPTY = object()  # the contents of a cell whose variable is not assigned

_ATTRIBUTES = ("__name__", "__qualname__", "__module__", "__doc__", "__defaults__", "__kwdefaults__", "__dict__")


def has_importable_name(value: Any) -> bool:
    """Whether pickle can find this class or function by its name."""
    try:
        return operator.attrgetter(value.__qualname__)(sys.modules[value.__module__]) is value
    except Exception:  # a lazy module may raise anything
        return False


def contents_of(cell: CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return EMPTY


def names_used(code: CodeType) -> list[str]:
    """The globals and attributes that the code, and the functions defined in it, refer to."""
    inner = (name for constant in code.co_consts if isinstance(constant, CodeType) for name in names_used(constant))
    return list(dict.fromkeys((*code.co_names, *inner)))


def reduce_function(function: FunctionType, build: FunctionType | None) -> Any:
    """None if its globals are not those of `build` or of a module, as for code that exec() ran."""
    home: str | FunctionType = function.__globals__.get("__name__", "")
    if build and function.__globals__ is build.__globals__:
        home = build  # in a child of multiprocessing, the script's globals belong to no module
    elif getattr(sys.modules.get(str(home)), "__dict__", None) is not function.__globals__:
        return None
    state = {name: getattr(function, name) for name in _ATTRIBUTES}
    with contextlib.suppress(NameError):  # from Python 3.14, this evaluates them
        state["__annotations__"] = function.__annotations__
    arguments = (function.__code__, home, function.__closure__, _submodules_used(function))
    return _make_function, arguments, state, None, None, _set_attributes


def reduce_cell(cell: CellType) -> Any:
    """The contents are set afterwards, since they may lead back to the cell."""
    contents = contents_of(cell)
    return _make_cell, (), {} if contents is EMPTY else {"cell_contents": contents}, None, None, _set_attributes


def reduce_method(method: MethodType) -> Any:
    """pickle would look the name up on the object, and so lose a method that was patched in, or patched over."""
    owner, name = method.__self__, getattr(method.__func__, "__name__", "")
    if getattr(type(owner), name, None) is method.__func__:
        return _bind_by_name, (name, owner)
    if isinstance(owner, type) and getattr(owner, name, None) == method:
        return getattr, (owner, name)
    return _bind, (method.__func__, owner)


def _submodules_used(function: FunctionType) -> list[str]:
    """A function that says package.module needs that module imported, which only `build` may have done."""
    used = names_used(function.__code__)
    variables: tuple[Any, ...] = (*map(contents_of, function.__closure__ or ()), *map(function.__globals__.get, used))
    found = [value.__name__ for value in variables if issubclass(type(value), ModuleType)]
    package_count = len(found)
    for package in found:
        found.extend(f"{package}.{name}" for name in used if sys.modules.get(f"{package}.{name}"))
    return found[package_count:]


def _make_function(code: CodeType, home: str | FunctionType, closure: Any, submodules: list[str]) -> FunctionType:
    for name in submodules:
        importlib.import_module(name)
    namespace = vars(importlib.import_module(home)) if isinstance(home, str) else home.__globals__
    return FunctionType(code, namespace, closure=closure)


def _make_cell() -> CellType:
    return CellType()


def _set_attributes(target: object, attributes: dict[str, object]) -> None:
    for name, value in attributes.items():
        setattr(target, name, value)


def _bind(function: Any, owner: object) -> MethodType:
    return MethodType(function, owner)


def _bind_by_name(name: str, owner: object) -> MethodType:
    return MethodType(getattr(type(owner), name), owner)
