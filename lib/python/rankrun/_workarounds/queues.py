"""The standard library's queues, on rankrun's connections. The private names are those of CPython 3.10 to 3.14."""

from __future__ import annotations

import pickle
import threading
from concurrent.futures import process as futures
from multiprocessing import queues
from queue import Full
from typing import TYPE_CHECKING, Any

from rankrun._errors import LimitError
from rankrun._multiprocessing.outgoing import Outgoing, pack_item
from rankrun._workarounds.connection import pipe

if TYPE_CHECKING:  # their protected members have no types
    _Queue = _JoinableQueue = _SimpleQueue = _CallQueue = Any
else:
    _Queue, _JoinableQueue, _SimpleQueue = queues.Queue, queues.JoinableQueue, queues.SimpleQueue
    _CallQueue = futures._SafeQueue

# A standard queue pickles each item and then sends the bytes, or receives bytes and then unpickles them. Between those
# two steps of one thread the real message waits here, and the bytes are a placeholder.
_this_thread = threading.local()
_PLACEHOLDER = pickle.dumps(None)


class _Entry:
    """An item in the feeder thread's backlog. One that cannot be pickled fails there, as in a standard queue."""

    def __init__(self, item: object, raised_at_once: tuple[type[Exception], ...]) -> None:
        self._message: Outgoing | bytes | Exception
        try:
            self._message = pack_item(item, may_reuse=True)
        except raised_at_once:
            raise
        except Exception as error:
            self.item, self._message = item, error

    def __reduce__(self) -> tuple[Any, ...]:
        if isinstance(self._message, Exception):
            raise self._message
        _this_thread.outgoing = self._message
        return int, ()  # the placeholder


def _replace_pipe(queue: Any) -> None:
    queue._reader.close()
    queue._writer.close()
    queue._reader, queue._writer = pipe(duplex=False)


class Queue(_Queue):  # type: ignore[misc, valid-type]
    _raised_by_put: tuple[type[Exception], ...] = (LimitError, MemoryError)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        _replace_pipe(self)
        self._reset()

    def _reset(self, after_fork: bool = False) -> None:
        super()._reset(after_fork)
        reader, writer = self._reader, self._writer  # the feeder thread must not keep the queue alive

        def receive() -> bytes:
            _this_thread.incoming = reader.recv_message()
            return _PLACEHOLDER

        self._send_bytes = lambda _: writer.send_message(vars(_this_thread).pop("outgoing"))
        self._recv_bytes = receive

    def put(self, obj: object, block: bool = True, timeout: float | None = None) -> None:
        if not self._closed:  # nothing is packed until there is room
            if not self._sem.acquire(block, timeout):
                raise Full
            self._sem.release()
        super().put(_Entry(obj, self._raised_by_put), block, timeout)

    def get(self, block: bool = True, timeout: float | None = None) -> Any:
        super().get(block, timeout)
        return vars(_this_thread).pop("incoming").item()


class JoinableQueue(Queue, _JoinableQueue):  # type: ignore[misc, valid-type]
    pass


class CallQueue(Queue, _CallQueue):  # type: ignore[misc, valid-type]
    """Carries the calls of a ProcessPoolExecutor. Any error in the feeder thread fails the call's future."""

    _raised_by_put = ()

    def _on_queue_feeder_error(self, error: Exception, entry: object) -> None:
        super()._on_queue_feeder_error(error, getattr(entry, "item", entry))


class SimpleQueue(_SimpleQueue):  # type: ignore[misc, valid-type]
    def __init__(self, *, ctx: Any) -> None:
        super().__init__(ctx=ctx)
        _replace_pipe(self)
        self._poll = self._reader.poll

    def put(self, obj: object) -> None:
        message = pack_item(obj)
        with self._wlock:
            self._writer.send_message(message)

    def get(self) -> Any:
        with self._rlock:
            message = self._reader.recv_message()
        return message.item()


def serve_executors(context_class: type) -> None:
    """A ProcessPoolExecutor asks its context for every queue but that of its calls."""

    def choose_class(cls: type, *_: object, ctx: object = None, **__: object) -> object:
        return object.__new__(CallQueue if isinstance(ctx, context_class) else cls)

    futures._SafeQueue.__new__ = staticmethod(choose_class)  # type: ignore[assignment, method-assign]
