"""The launcher's store, as load_once uses it: for bundles, and for small pickled notes."""

from __future__ import annotations

import enum
import pickle
from collections.abc import Iterable
from typing import Any

from rankrun import _native
from rankrun._bundle import Bundle
from rankrun._job import Job
from rankrun._packer.file_io import memory_at
from rankrun._tensor import CPU

NO_TIMEOUT = -1


class Flag(enum.IntFlag):
    """As rankrun_publish_flag."""

    NONE = 0
    REUSE = 1
    ON_HOST = 2
    NO_JOB_POLICIES = 4


def publish(key: str, bundle: Bundle, policies: Iterable[str], flags: Flag) -> None:
    _native.publish(key, bundle._handle, tuple(policies), flags)


def lookup(job: Job, key: str, timeout_ms: int) -> Bundle:
    """What the node's first rank has published."""
    return Bundle._wrap(_native.lookup(key, job.rank - job.local_rank, timeout_ms))


def write_note(key: str, note: object, flags: Flag = Flag.NONE) -> None:
    data = pickle.dumps(note, pickle.HIGHEST_PROTOCOL)
    address = _native.address_of(data)
    bundle = Bundle._wrap(_native.create([("note", "U8", (len(data),), address, None)], "readonly", CPU))
    publish(key, bundle, (), flags | Flag.ON_HOST | Flag.NO_JOB_POLICIES)


def read_note(job: Job, key: str, timeout_ms: int) -> Any:
    note = lookup(job, key, timeout_ms)["note"]
    return pickle.loads(memory_at(note._address, note.nbytes))
