"""Watches and signals a job's ranks through its launcher. launcher/supervision/controller.h describes the messages."""

from __future__ import annotations

import contextlib
import math
import os
import signal
import socket
import struct
import time
import weakref
from collections.abc import Sequence
from multiprocessing import connection

VARIABLE = "RANKRUN_CONTROLLER"

_SIGNAL, _RELEASE, _STOP = range(3)
_LONGEST_WAIT_S = 2_000_000  # which fits an int32 as milliseconds


class Controller:
    """The caller's ends of the sockets. Pids and statuses are only peeked at, so any thread may wait for them."""

    def __init__(self, commands: int, exits: Sequence[int]) -> None:
        self._socket = socket.socket(fileno=commands)
        self._pids: list[int | None] | None = None
        self.ranks = [RankHandle(self, rank, fd) for rank, fd in enumerate(exits)]
        self.has_signalled = False

    def wait_for_refusal(self) -> str | None:
        """The launcher's reasons for refusing the job, or None once it has accepted it."""
        text = bytearray()
        while _wait_for_any([self._socket.fileno()], None) and (byte := self._socket.recv(1)):
            if byte == b"\0":
                return None
            text += byte
        return text.decode(errors="replace") or "the launcher exited before it could start the job"

    def pids(self) -> list[int | None]:
        """Waits until the launcher has tried to start every rank. A rank that did not start has None."""
        if self._pids is None:
            pids = _peek(self._socket.fileno(), len(self.ranks)) or [0] * len(self.ranks)
            self._pids = [pid or None for pid in pids]
        return self._pids

    def has_failed(self) -> bool:
        return any(rank.returncode for rank in self.ranks)

    def wait(self, timeout: float | None, or_failure: bool) -> bool:
        """Whether every rank has exited within the time, or with `or_failure`, whether one has failed."""
        deadline_s = time.monotonic() + (math.inf if timeout is None else timeout)
        while running := [rank.sentinel for rank in self.ranks if rank.poll() is None]:
            if or_failure and self.has_failed():
                break
            if not _wait_for_any(running, deadline_s - time.monotonic()):
                return False
        return True

    def signal(self, rank: int, number: int) -> None:
        self.pids()
        self.has_signalled = True
        self._command(_SIGNAL, rank, number)

    def release(self, grace_s: float | None) -> None:
        """Lets the launcher stop the other ranks after a failure, which it puts off until this call."""
        self._command(_RELEASE, 0, _to_ms(grace_s))

    def stop(self, grace_s: float | None) -> None:
        self._command(_STOP, 0, _to_ms(grace_s))

    def close(self) -> None:
        """Call it after the launcher has exited. The RankHandles stay usable."""
        self.pids()
        self._socket.close()

    def _command(self, kind: int, rank: int, value: int) -> None:
        with contextlib.suppress(OSError):  # the job is over, and the socket may be closed
            self._socket.sendall(struct.pack("3i", kind, rank, value), socket.MSG_NOSIGNAL)


class RankHandle:
    """One rank, with the interface of the Popen object that a multiprocessing.Process wraps."""

    def __init__(self, controller: Controller, rank: int, fd: int) -> None:
        self._controller = controller
        self._rank = rank
        self.sentinel = fd
        self.returncode: int | None = None
        self.close = weakref.finalize(self, os.close, fd)
        self.close.atexit = False  # the job is joined at exit

    @property
    def pid(self) -> int | None:
        return self._controller.pids()[self._rank]

    def wait(self, timeout: float | None = None) -> int | None:
        if self.returncode is None and _wait_for_any([self.sentinel], timeout):
            if status := _peek(self.sentinel, 1):
                self.returncode = os.waitstatus_to_exitcode(status[0])
            else:  # the launcher exited without reporting this rank, and no rank outlives it
                self.returncode = -signal.SIGKILL if self.pid else 1
        return self.returncode

    def poll(self) -> int | None:
        return self.wait(0)

    def interrupt(self) -> None:
        self._controller.signal(self._rank, signal.SIGINT)

    def terminate(self) -> None:
        self._controller.signal(self._rank, signal.SIGTERM)

    def kill(self) -> None:
        self._controller.signal(self._rank, signal.SIGKILL)


def _wait_for_any(fds: Sequence[int], timeout: float | None) -> bool:
    return bool(connection.wait(fds, None if timeout is None or timeout > _LONGEST_WAIT_S else timeout))


def _peek(fd: int, count: int) -> tuple[int, ...]:
    """Waits for a message of `count` numbers, and leaves it queued. Returns () if the launcher has exited."""
    layout = struct.Struct(f"{count}i")
    _wait_for_any([fd], None)
    source = socket.socket(fileno=fd)
    try:
        data = source.recv(layout.size, socket.MSG_PEEK)
    except ConnectionResetError:
        return ()
    finally:
        source.detach()
    return layout.unpack(data) if len(data) == layout.size else ()


def _to_ms(grace_s: float | None) -> int:
    return -1 if grace_s is None else math.ceil(min(max(grace_s, 0), _LONGEST_WAIT_S) * 1000)
