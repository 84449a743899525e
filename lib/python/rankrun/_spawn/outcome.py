"""Works out, from the journal and the launcher's report, which failure of a job to raise in its caller."""

from __future__ import annotations

import json
import pickle
import signal

from rankrun._errors import RankError
from rankrun._spawn.files import Ending


def first_failure(endings: list[Ending], returncode: int, report: bytes) -> BaseException:
    """A rank's own exception where it can be unpickled, and otherwise a RankError."""
    status = returncode if returncode >= 0 else 128 - returncode
    failures = [ending for ending in endings if ending.failure]
    blamed = _blamed_rank(report)
    # Among ranks that raised, the journal knows best which was first: a peer's error may make it exit sooner.
    if not failures or (blamed is not None and all(ending.rank != blamed for ending in failures)):
        subject = "the job" if blamed is None else f"rank {blamed}"
        return RankError(f"{subject} {_describe_status(status)}", blamed, status)

    first = failures[0]
    account = RankError(f"rank {first.rank} {first.failure}", first.rank, status)
    try:
        error: BaseException = pickle.loads(first.value)
    except Exception:
        return account
    error.__cause__ = account
    return error


def _blamed_rank(report: bytes) -> int | None:
    try:
        rank: int = json.loads(report)["first_failure"]["rank"]
    except (ValueError, KeyError, TypeError):
        return None
    return rank


def _describe_status(status: int) -> str:
    if status - 128 in set(signal.Signals):
        return f"was ended by {signal.Signals(status - 128).name}"
    return f"exited with status {status}"
