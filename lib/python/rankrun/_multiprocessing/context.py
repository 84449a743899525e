"""A context for each start method."""

from __future__ import annotations

import multiprocessing
from multiprocessing.context import BaseContext
from typing import Any

from rankrun._errors import InvalidError
from rankrun._multiprocessing import process
from rankrun._workarounds import connection, pool, queues


class Context(BaseContext):
    _name: str
    Process: type[multiprocessing.process.BaseProcess]

    def get_context(self, method: str | None = None) -> Any:
        return self if method is None else context_for(method)

    def Pipe(self, duplex: bool = True) -> Any:
        return connection.pipe(duplex)

    def Queue(self, maxsize: int = 0) -> Any:
        return queues.Queue(maxsize, ctx=self)

    def JoinableQueue(self, maxsize: int = 0) -> Any:
        return queues.JoinableQueue(maxsize, ctx=self)

    def SimpleQueue(self) -> Any:
        return queues.SimpleQueue(ctx=self)

    def Pool(self, *args: Any, **kwargs: Any) -> pool.Pool:
        return pool.Pool(*args, **kwargs, context=self)  # type: ignore[misc]


class ForkContext(Context):
    _name = "fork"
    Process = process.ForkProcess


class SpawnContext(Context):
    _name = "spawn"
    Process = process.SpawnProcess


class ForkServerContext(Context):
    _name = "forkserver"
    Process = process.ForkServerProcess


_CONTEXTS = {each._name: each for each in (ForkContext(), SpawnContext(), ForkServerContext())}
queues.serve_executors(Context)


def context_for(method: str | None) -> Context:
    if method is None:  # asked so that set_start_method() can still follow
        method = multiprocessing.get_start_method(allow_none=True) or multiprocessing.get_all_start_methods()[0]
    if method not in _CONTEXTS:
        raise InvalidError(f'unknown start method {method!r}; use "fork", "spawn" or "forkserver"')
    return _CONTEXTS[method]


def replace_context(given: BaseContext | None) -> BaseContext:
    """Ours in place of the default or a standard one. Another library's stays."""
    if given is None:
        return context_for(None)
    return context_for(given.get_start_method(True)) if type(given).__module__ == BaseContext.__module__ else given
