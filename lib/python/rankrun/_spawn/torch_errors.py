"""Gives an error a second base class from torch.multiprocessing, so that handlers written for torch's spawn catch it.

Nothing here imports torch: a caller that names one of its classes has done so.
"""

from __future__ import annotations

import functools
import signal
import sys
from collections.abc import Mapping
from typing import Any

from rankrun._workarounds.distributed import exited_exception_fields, raised_exception_fields


def as_raised(error: BaseException, rank: int, pid: int | None, traceback: str) -> BaseException:
    return _combine(error, "ProcessRaisedException", raised_exception_fields(rank, pid, traceback))


def as_exited(error: BaseException, rank: int, pid: int | None, exit_code: int) -> BaseException:
    name = signal_name(-exit_code) if exit_code < 0 else None
    return _combine(error, "ProcessExitedException", exited_exception_fields(rank, pid, exit_code, name))


def signal_name(number: int) -> str:
    return signal.Signals(number).name if number in set(signal.Signals) else f"<Unknown signal {number}>"


def _combine(error: BaseException, torch_name: str, fields: Mapping[str, object]) -> BaseException:
    """A copy of `error` that is also of torch's class, or `error` itself if there can be none."""
    torch_class = getattr(sys.modules.get("torch.multiprocessing"), torch_name, None)
    own_class: Any = getattr(type(error), "_rankrun_own_class", type(error))  # a nested job's error is combined already
    if torch_class is None or not isinstance(error, Exception) or own_class.__module__.startswith("torch.multi"):
        return error
    try:
        combined = _copy_as(_combined_class(own_class, torch_class), error)
    except Exception:  # torch's classes have slots, so Python refuses one that has fields of its own, such as OSError
        return error
    is_nested = own_class is not type(error)
    vars(combined).update({name: value for name, value in fields.items() if is_nested or not hasattr(error, name)})
    return combined


@functools.lru_cache
def _combined_class(own_class: type[Exception], torch_class: type[Exception]) -> type[Exception]:
    def reduce(self: Exception, protocol: int) -> tuple[object, ...]:
        return _combine, (_copy_as(own_class, self), torch_class.__name__, {}), vars(self)

    members = {
        "_rankrun_own_class": own_class,
        "__module__": own_class.__module__,
        "__qualname__": own_class.__qualname__,
        "__new__": lambda _, *args, **options: own_class(*args, **options),  # for raise type(error)(message)
        "__reduce_ex__": reduce,
        # These hide torch's slots, so that all the fields are in vars().
        **dict.fromkeys(slot for base in torch_class.__mro__ for slot in vars(base).get("__slots__", ())),
    }
    bases = (torch_class,) if own_class is Exception else (own_class, torch_class)
    return type(own_class.__name__, bases, members)


def _copy_as(kind: type[Exception], error: Exception) -> Exception:
    copy = Exception.__new__(kind)
    copy.args = error.args
    vars(copy).update(vars(error))
    return copy
