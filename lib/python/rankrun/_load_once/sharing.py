"""What the ranks of a node do in one call of load_once.

The builder, which is local rank 0, writes a series of notes in the store, under the call's number: the name of each
module that is worth importing meanwhile, and at last a receipt for the result, or a failure. The others wait only for
the next note, so whatever happens to the builder, they learn of it.
"""

from __future__ import annotations

import contextlib
import hashlib
import importlib
import itertools
import pickle
import sys
import threading
import time
import traceback
import warnings
import zlib
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn, cast

from rankrun import _errors, _native
from rankrun._errors import Error, InvalidError, PeerGoneError
from rankrun._job import Job
from rankrun._load_once import early_imports, generators, result, store
from rankrun._load_once.result import Receipt
from rankrun._load_once.store import Flag
from rankrun._packer import SameProgram
from rankrun._rules import Rule

# How long after its own call the builder still waits to hear the others' arguments. It must not wait for ever: in a
# block such as accelerate's main_process_first(), they come only once it is through.
_AGREEMENT_TIMEOUT_S = 2.0

# How long local rank 1 waits for the builder before it says so. A build may just be slow, so the others wait longer.
_QUIET_S = 30.0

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
    published: list[str]  # the keys of the result's parts that were in the store by then

    @classmethod
    def of(cls, error: BaseException, published: list[str]) -> _Failure:
        pickled = b""
        with contextlib.suppress(Exception):
            if str(pickle.loads(attempt := pickle.dumps(error))) == str(error):
                pickled = attempt
        report = "".join(traceback.format_exception(error)).rstrip()
        return cls(pickled, f"{type(error).__name__}: {error}", report, published)

    def raise_again(self, builder: int) -> NoReturn:
        """As the same class where that is possible, so that every rank takes the same `except` branch."""
        error: BaseException = Error(f"load_once failed in rank {builder}: {self.summary}")
        with contextlib.suppress(Exception):
            error = pickle.loads(self.pickled)
        raise error from Error(f"load_once failed in rank {builder}, which builds for this node:\n\n{self.report}")


class _Outcome(NamedTuple):
    arguments: str  # the builder's
    place: str  # of the builder's call
    content: Receipt | _Failure


def share(job: Job, build: Callable[[], object], arguments: Arguments, callers: list[str]) -> Any:
    """`callers` has the file and the line of the call, and then of each call that led to it."""
    if not _lock.acquire(blocking=False):
        raise InvalidError("load_once is under way already; call it from one thread, and not inside a build")
    try:
        call = _Call(job, build, arguments, callers)
        if job.local_rank == 0:
            call.lead()
        return call.follow()
    finally:
        _lock.release()


class _Call:
    def __init__(self, job: Job, build: Callable[[], object], arguments: Arguments, callers: list[str]) -> None:
        self._job = job
        self._builder = job.rank - job.local_rank
        self._arguments = arguments
        self._callers = callers
        self._published: list[str] = []
        self._program = SameProgram(build)
        self._states = generators.read_states()
        self._number = next(_call_numbers)
        self._note_count = 0
        self._quiet_s: float | None = _QUIET_S if job.local_rank == 1 else 20 * _QUIET_S
        self._started_s = time.monotonic()
        self._find_mismatch(0)

    def _find_mismatch(self, timeout_s: float) -> int:
        digest = zlib.crc32(str(self._arguments).encode())
        return _native.compare(self._number, digest, max(0, round(timeout_s * 1000)))

    def _check_agreement(self) -> None:
        if (other_rank := self._find_mismatch(self._started_s + _AGREEMENT_TIMEOUT_S - time.monotonic())) >= 0:
            raise self._disagreement(str(self._arguments), other_rank, "other arguments")

    def _disagreement(self, builders: str, other_rank: int, others: str) -> InvalidError:
        return InvalidError(
            f"in call {self._number} of load_once, rank {self._builder} has {builders}, but rank {other_rank} has "
            f"{others}; every rank must make the same calls, in the same order"
        )

    def _write_note(self, note: object) -> None:
        store.write_note(f"load_once/{self._number}/{self._note_count}", note)
        self._note_count += 1

    def _wait_for_note(self, key: str) -> object:
        if self._quiet_s is not None:
            with contextlib.suppress(_errors.TimeoutError):
                return store.read_note(self._job, key, round(self._quiet_s * 1000))
            self._quiet_s = None
            print(
                f"rankrun: rank {self._job.rank} is waiting in load_once, at {self._callers[0]}, for rank "
                f"{self._builder} to build. That rank must make the call too, and build must not call a collective",
                file=sys.stderr,
            )
        return store.read_note(self._job, key, store.NO_TIMEOUT)

    def _read_notes(self) -> _Outcome:
        """The builder reads them too, since the store frees an entry only once every rank has taken it."""
        keys = (f"load_once/{self._number}/{index}" for index in itertools.count())
        while isinstance(note := self._wait_for_note(next(keys)), str):
            with contextlib.suppress(Exception):  # if the result needs that module, unpacking will say so
                importlib.import_module(note)
        outcome = cast(_Outcome, note)
        for key in outcome.content.published if isinstance(outcome.content, _Failure) else ():
            with contextlib.suppress(Error):
                store.lookup(self._job, key, 0)
        return outcome

    def lead(self) -> None:
        def tell(content: Receipt | _Failure) -> None:
            self._write_note(_Outcome(str(self._arguments), self._callers[0], content))

        try:
            tell(self._recall_or_build() if self._arguments.reuse else self._build(Flag.NONE))
        except BaseException as error:
            tell(_Failure.of(error, self._published))
            self._read_notes()
            raise

    def _build(self, flags: Flag) -> Receipt:
        with early_imports.noticed_by(self._write_note):
            built = result.run_build(self._program, self._arguments.name, self._states)
        self._check_agreement()
        built.publish(self._arguments.rules, flags, self._published.append)
        return built.receipt

    def _recall_or_build(self) -> Receipt:
        """A later attempt may make other calls, so a result is known by its name, or else by its callers."""
        callers = [] if self._arguments.name else self._callers
        identity = hashlib.sha256(ascii((callers, str(self._arguments))).encode()).hexdigest()
        _reuse_counts[identity] += 1
        key = f"load_once/{identity} {_reuse_counts[identity]}"
        variables = self._program.variables()
        try:
            receipt, first_variables = store.read_note(self._job, key, 0)
        except _errors.TimeoutError:
            receipt = None
        if not receipt:
            receipt = self._build(Flag.REUSE)
            store.write_note(key, (receipt, variables), Flag.REUSE)
            return receipt
        self._check_agreement()
        changed = {name: value for name, value in first_variables.items() if variables.get(name, value) != value}
        if changed and not self._arguments.name:
            warnings.warn(
                f"load_once reuses the result that was built with {changed}; if this call is for another, or to say "
                "that it is not, give each result a name",
                stacklevel=5,  # the caller of load_once()
            )
        return cast(Receipt, receipt)

    def follow(self) -> Any:
        try:
            outcome = self._read_notes()
        except PeerGoneError:
            raise PeerGoneError(
                f"rank {self._builder}, which builds for this node, ended before it had finished call {self._number} "
                "of load_once; every rank must make that call"
            ) from None
        if outcome.arguments != str(self._arguments):
            raise self._disagreement(outcome.arguments, self._job.rank, str(self._arguments))
        if isinstance(outcome.content, _Failure):
            outcome.content.raise_again(self._builder)
        if outcome.place != self._callers[0] and not self._arguments.name:
            warnings.warn(
                f"this call of load_once gets what rank {self._builder} built at {outcome.place}; every rank must make "
                "the same calls, in the same order. If the two are one call, give both the same name",
                stacklevel=4,  # the caller of load_once()
            )
        return result.take(self._job, outcome.content, self._program, self._states)
