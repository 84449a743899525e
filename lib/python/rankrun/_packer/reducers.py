"""Chooses how an object is pickled, where pickle's own way would refuse it or lose a part of it."""

from __future__ import annotations

import io
import pickle
import sys
import warnings
from collections import OrderedDict
from types import CellType, FunctionType, MethodType
from typing import Any

from rankrun._memory import is_torch_tensor
from rankrun._packer import functions, paths
from rankrun._packer.same_program import SameProgram
from rankrun._workarounds.pickling import lost_in_pickling, reduce_parametrized, reduce_tensor


def reduce(value: Any, by_value: bool, same_program: SameProgram | None) -> Any:
    """What a pickler's reducer_override() returns, or None to leave the choice to cloudpickle if that is in use."""
    kind = type(value)
    if kind is OrderedDict and not value and not vars(value):
        return OrderedDict, ()  # a module has a dozen of these, and their own reducer is slow
    if same_program and (lost := lost_in_pickling(value)):
        warnings.warn(f"{kind.__name__} reaches the ranks without {lost}; add that after load_once", stacklevel=1)
    if paths.is_module(value):
        return reduce_parametrized(value)
    if same_program is None:
        return None
    if is_torch_tensor(value):
        return reduce_tensor(value)
    if kind is MethodType:
        return functions.reduce_method(value)
    if not by_value:
        return None
    if issubclass(kind, FunctionType | type) and functions.has_importable_name(value):
        return NotImplemented  # cloudpickle would copy it if it is in __main__
    if kind is FunctionType:
        return functions.reduce_function(value, same_program.function)
    if kind is CellType:
        return functions.reduce_cell(value)
    if kind is io.TextIOWrapper and value not in (sys.stdout, sys.stderr):
        raise pickle.PicklingError("it is an open file")  # which cloudpickle would turn into a StringIO
    return None
