"""Works out, from the exit log and the launcher's report, which failure of a job to raise in its caller."""

from __future__ import annotations

import json
import pickle
import signal
from collections.abc import Sequence

from rankrun._errors import RankError
from rankrun._spawn.controller import RankHandle
from rankrun._spawn.files import ExitRecord
from rankrun._spawn.torch_errors import as_exited, as_raised, signal_name


def first_failure(
    records: list[ExitRecord], ranks: Sequence[RankHandle], returncode: int, report: bytes
) -> BaseException:
    """A rank's own exception where it can be unpickled, and otherwise a RankError."""
    status = returncode if returncode >= 0 else 128 - returncode
    blamed = _blamed_rank(report)
    # The launcher blames no rank if the failure came before the fork, or the job was stopped from outside.
    first = next((record for record in records if record.failure and blamed in (None, record.rank)), None)
    if first is None:
        return _exit_error(ranks, blamed, status)

    handle = ranks[first.rank]
    rank_error = RankError(f"rank {first.rank} {first.failure}", first.rank, status)
    if not first.traceback:
        return as_exited(rank_error, first.rank, handle.pid, handle.wait() or 0)
    cause = as_raised(rank_error, first.rank, handle.pid, first.traceback)
    try:
        error = as_raised(pickle.loads(first.value), first.rank, handle.pid, first.traceback)
    except Exception:
        return cause
    error.__cause__ = cause
    return error


def _exit_error(ranks: Sequence[RankHandle], blamed: int | None, status: int) -> BaseException:
    exit_codes = [rank.wait() or 0 for rank in ranks]
    if blamed is not None:
        error = RankError(f"rank {blamed} {_describe_exit(exit_codes[blamed])}", blamed, status)
        return as_exited(error, blamed, ranks[blamed].pid, exit_codes[blamed])
    # The job was stopped from outside, or could not start. torch would name the first rank that did not succeed.
    exit_code = 128 - status if status - 128 in set(signal.Signals) else status
    first = next((rank for rank, code in enumerate(exit_codes) if code), 0)
    error = RankError(f"the job {_describe_exit(exit_code)}", None, status)
    return as_exited(error, first, ranks[first].pid, exit_codes[first] or exit_code)


def _blamed_rank(report: bytes) -> int | None:
    try:
        rank: int = json.loads(report)["first_failure"]["rank"]
    except (ValueError, KeyError, TypeError):
        return None
    return rank


def _describe_exit(exit_code: int) -> str:
    return f"was ended by {signal_name(-exit_code)}" if exit_code < 0 else f"exited with status {exit_code}"
