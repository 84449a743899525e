"""What the ranks of a node do in one call of load_once.

The builder, which is local rank 0, writes a series of notes in the store, under the call's number: the name of each
module that is worth importing meanwhile, and at last a receipt for the result, or a failure. The others wait only for
the next note, so whatever happens to the builder, they learn of it.
"""

from __future__ import annotations

import contextlib
import importlib
import itertools
import pickle
import threading
import time
import traceback
import zlib
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn, cast

from rankrun import _errors, _native
from rankrun._errors import Error, InvalidError, PeerGoneError
from rankrun._job import Job
from rankrun._load_once import early_imports, generators, result, store
from rankrun._load_once.policies import Rule
from rankrun._load_once.result import Receipt
from rankrun._load_once.store import Flag
from rankrun._packer import SameProgram

# How long after its own call the builder still waits to hear the others' arguments. It must not wait for ever: in a
# block such as accelerate's main_process_first(), they come only once it is through.
_PATIENCE_S = 2.0

_call_numbers = itertools.count(1)
_reuse_counts: Counter[str] = Counter()
_lock = threading.Lock()


class Arguments(NamedTuple):
    name: str | None
    rules: tuple[Rule, ...]
    reuse: bool

    def __str__(self) -> str:
        return f"name={self.name!r}, policy={[rule.text for rule in self.rules] or None}, reuse={self.reuse}"


class _Failure(NamedTuple):
    """An exception in the builder."""

    pickled: bytes  # empty if it cannot be
    summary: str
    report: str

    @classmethod
    def of(cls, error: BaseException) -> _Failure:
        pickled = b""
        with contextlib.suppress(Exception):
            if str(pickle.loads(attempt := pickle.dumps(error))) == str(error):
                pickled = attempt
        return cls(pickled, f"{type(error).__name__}: {error}", "".join(traceback.format_exception(error)).rstrip())

    def raise_again(self, builder: int) -> NoReturn:
        """As the same class where that is possible, so that every rank takes the same `except` branch."""
        error: BaseException = Error(f"load_once failed in rank {builder}: {self.summary}")
        with contextlib.suppress(Exception):
            error = pickle.loads(self.pickled)
        raise error from Error(f"load_once failed in rank {builder}, which builds for this node:\n\n{self.report}")


class _Outcome(NamedTuple):
    arguments: str  # the builder's
    content: Receipt | _Failure


def share(job: Job, build: Callable[[], object], arguments: Arguments, place: str) -> Any:
    """`place` is the file and the line of the call."""
    if not _lock.acquire(blocking=False):
        raise InvalidError("load_once is under way already; call it from one thread, and not inside a build")
    try:
        call = _Call(job, build, arguments)
        if job.local_rank == 0:
            call.lead(place)
        return call.follow()
    finally:
        _lock.release()


class _Call:
    def __init__(self, job: Job, build: Callable[[], object], arguments: Arguments) -> None:
        self._job = job
        self._arguments = arguments
        self._program = SameProgram(build)
        self._states = generators.read_states()
        self._number = next(_call_numbers)
        self._note_count = 0
        self._started_s = time.monotonic()
        self._find_dissenter(0)

    def _find_dissenter(self, timeout_s: float) -> int:
        digest = zlib.crc32(str(self._arguments).encode())
        return _native.compare(self._number, digest, max(0, round(timeout_s * 1000)))

    def _check_agreement(self) -> None:
        if (dissenter := self._find_dissenter(self._started_s + _PATIENCE_S - time.monotonic())) >= 0:
            raise self._disagreement(str(self._arguments), dissenter, "other arguments")

    def _disagreement(self, builders: str, other_rank: int, others: str) -> InvalidError:
        return InvalidError(
            f"in call {self._number} of load_once, rank {self._job.rank - self._job.local_rank} has {builders}, but "
            f"rank {other_rank} has {others}; every rank must make the same calls, in the same order"
        )

    def _write_note(self, note: object) -> None:
        store.write_note(f"load_once/{self._number}/{self._note_count}", note)
        self._note_count += 1

    def _read_notes(self) -> _Outcome:
        """The builder reads them too, since the store frees a note only once every rank has taken it."""
        keys = (f"load_once/{self._number}/{index}" for index in itertools.count())
        while isinstance(note := store.read_note(self._job, next(keys), store.NO_TIMEOUT), str):
            with contextlib.suppress(Exception):  # if the result needs that module, unpacking will say so
                importlib.import_module(note)
        return cast(_Outcome, note)

    def lead(self, place: str) -> None:
        try:
            receipt = self._recall_or_build(place) if self._arguments.reuse else self._build(Flag.NONE)
            self._write_note(_Outcome(str(self._arguments), receipt))
        except BaseException as error:
            self._write_note(_Outcome(str(self._arguments), _Failure.of(error)))
            self._read_notes()
            raise

    def _build(self, flags: Flag) -> Receipt:
        with early_imports.noticed_by(self._write_note):
            built = result.run_build(self._program, self._arguments.name, self._states)
        self._check_agreement()
        built.publish(self._arguments.rules, flags)
        return built.receipt

    def _recall_or_build(self, place: str) -> Receipt:
        """A later attempt may make other calls, so a result is known by its name, or else by the place of its call."""
        identity = f"{'' if self._arguments.name else place} {self._arguments}"
        _reuse_counts[identity] += 1
        key = f"load_once/{identity} {_reuse_counts[identity]}"
        receipt: Receipt | None = None
        with contextlib.suppress(_errors.TimeoutError):
            receipt = store.read_note(self._job, key, 0)
        if receipt:
            self._check_agreement()
            return receipt
        receipt = self._build(Flag.REUSE)
        store.write_note(key, receipt, Flag.REUSE)
        return receipt

    def follow(self) -> Any:
        builder = self._job.rank - self._job.local_rank
        try:
            builders_arguments, outcome = self._read_notes()
        except PeerGoneError:
            raise PeerGoneError(
                f"rank {builder}, which builds for this node, ended before it had finished call {self._number} of "
                "load_once; every rank must make that call"
            ) from None
        if builders_arguments != str(self._arguments):
            raise self._disagreement(builders_arguments, self._job.rank, str(self._arguments))
        if isinstance(outcome, _Failure):
            outcome.raise_again(builder)
        return result.take(self._job, outcome, self._program, self._states)
