"""The standard pool. Nobody could receive a task or a result again, so one that meets a limit fails with that error."""

from __future__ import annotations

import pickle
from multiprocessing import pool
from typing import Any, NoReturn

from rankrun._errors import LimitError
from rankrun._multiprocessing.outgoing import pack_item
from rankrun._workarounds.queues import SimpleQueue


class _Tasks(SimpleQueue):
    """Each item is None, or a tuple that starts with a job's number and the task's."""

    def put(self, obj: Any) -> None:
        message = pack_item(obj)
        with self._wlock:
            self._writer.send_message(message, label=pickle.dumps(obj and obj[:2]))

    def get(self) -> Any:
        with self._rlock:
            try:
                message = self._reader.recv_message()
            except LimitError as error:
                return *pickle.loads(self._reader.discard_message()), *self._failure(error)
        return message.item()

    def _failure(self, error: LimitError) -> tuple[Any, ...]:
        return _throw, (error,), {}


class _Results(_Tasks):
    def _failure(self, error: LimitError) -> tuple[Any, ...]:
        return ((False, error),)


def _throw(error: Exception) -> NoReturn:
    raise error


class Pool(pool.Pool):
    _ctx: Any

    def _setup_queues(self) -> None:
        self._inqueue, self._outqueue = _Tasks(ctx=self._ctx), _Results(ctx=self._ctx)
        self._quick_put, self._quick_get = self._inqueue.put, self._outqueue.get
