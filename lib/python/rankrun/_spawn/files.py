"""The anonymous files of a job, and the log in which ranks record how they exited."""

from __future__ import annotations

import contextlib
import fcntl
import os
import pickle
from collections.abc import Iterator
from typing import Any, NamedTuple

from rankrun._packer.file_io import write_at


class Descriptors(NamedTuple):
    """What the ranks inherit, at the same numbers."""

    call: int  # the pickled Call
    shared: int  # the final values of shared tensors; see write_back
    exit_log: int  # pickled ExitRecords
    lifeline: int  # the read end of a pipe whose write end only the caller holds
    tracker: int  # the pipe to the caller's resource tracker
    fd_sender: int  # the two ends of the socket in which the arguments' descriptors are queued
    fd_receiver: int


class ExitRecord(NamedTuple):
    """One rank's entry in the exit log. The entries are in the order in which the ranks ended."""

    rank: int
    value: bytes  # the pickled result or exception, or empty
    failure: str | None  # what happened, to follow "rank N "
    shared_blocks: list[int]
    traceback: str = ""  # if it raised


def read_all(fd: int) -> bytes:
    # Reopened, since every process shares the inherited descriptor's position.
    with open(f"/proc/self/fd/{fd}", "rb") as file:
        return file.read()


@contextlib.contextmanager
def locked(fd: int) -> Iterator[None]:
    """Locks the file against the other ranks. The kernel unlocks it if this rank dies."""
    fcntl.lockf(fd, fcntl.LOCK_EX)
    try:
        yield
    finally:
        fcntl.lockf(fd, fcntl.LOCK_UN)


def append_record(log: int, record: object) -> None:
    with locked(log):
        write_at(log, os.fstat(log).st_size, pickle.dumps(record))


def read_records(log: int) -> list[Any]:
    records = []
    # A rank that was killed may have left part of an entry.
    with open(f"/proc/self/fd/{log}", "rb") as file, contextlib.suppress(EOFError, pickle.UnpicklingError):
        while True:
            records.append(pickle.load(file))
    return records
