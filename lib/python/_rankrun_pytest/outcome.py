"""Turns the ending of a test's job into the test's outcome."""

from __future__ import annotations

import contextlib
import pickle
import warnings
from typing import Any, NamedTuple

import pytest

from _rankrun_pytest.call import Answer, try_to_unpickle
from _rankrun_pytest.job import Ending

_DEBUGGER_QUIT = pytest.ExitCode.INTERRUPTED


class Failure(NamedTuple):
    error: BaseException  # the rank's own where that can travel, for xfail(raises=...)
    longrepr: Any  # the rank's, or None to show the error's text


def judge(test: pytest.Function, ending: Ending) -> Failure | None:
    """None if every rank passed. It raises pytest's exception for a skip."""
    hooks, config = test.config.hook, test.config
    reports = {a.rank: hooks.pytest_report_from_serializable(config=config, data=a.report) for a in ending.answers}
    _pass_on(test, ending.answers, reports)
    if ending.overrun:
        return _plain_failure(ending.overrun)
    if ending.status == 0:
        silent = sorted(set(range(ending.report["world_size"])) - reports.keys())
        return _plain_failure(f"rank {silent[0]} exited with status 0 before the test had ended") if silent else None
    if ending.status == _DEBUGGER_QUIT and config.getoption("usepdb", False):
        test.session.shouldstop = "Quitting debugger"

    first = _first_to_fail(ending, reports)
    if first is None:
        return _plain_failure(_describe_crash(ending))
    report = reports[first.rank]
    if hasattr(report, "wasxfail"):
        pytest.xfail(report.wasxfail.removeprefix("reason: "))
    if report.skipped:
        raise pytest.skip.Exception(report.longrepr[2].removeprefix("Skipped: "), _use_item_location=True)
    return _explained_failure(first, reports, ending)


def _first_to_fail(ending: Ending, reports: dict[int, Any]) -> Answer | None:
    """None if that rank has no report. A skip breaks its peers' calls, but must not hide a failed assertion."""
    blamed = (ending.report.get("first_failure") or {}).get("rank")
    first = next((answer for answer in ending.answers if answer.rank == blamed and not reports[blamed].passed), None)
    if first and reports[first.rank].skipped:
        return next((each for each in ending.answers if each.is_assertion and reports[each.rank].failed), first)
    return first


def _pass_on(test: pytest.Function, answers: list[Answer], reports: dict[int, Any]) -> None:
    """What the ranks logged, and each warning once."""
    for rank in sorted(reports):
        if reports[rank].caplog:
            test.add_report_section("call", f"log of rank {rank}", reports[rank].caplog)
    for text, category, file, line in dict.fromkeys(each for answer in answers for each in answer.warnings):
        warnings.showwarning(text, try_to_unpickle(category) or UserWarning, file, line)


def _without_own_frames(stacks: str) -> str:
    ours = ("/_pytest/", "/pluggy/", "/_rankrun_pytest/", "/rankrun/_forkserver.py", '"<frozen runpy>"', '"<string>"')
    return "".join(line for line in stacks.splitlines(keepends=True) if not any(part in line for part in ours))


def _plain_failure(message: str) -> Failure:
    return Failure(pytest.fail.Exception(_without_own_frames(message), pytrace=False), None)


def _describe_crash(ending: Ending) -> str:
    if not (failure := ending.report.get("first_failure")):
        return str(ending.report.get("error") or f"the job ended with status {ending.status}; see its stderr")
    return "\n".join(filter(None, (failure[key] for key in ("message", "exception", "stack"))))


def _explained_failure(first: Answer, reports: dict[int, Any], ending: Ending) -> Failure:
    longrepr = reports[first.rank].longrepr
    longrepr.reprcrash.message = f"rank {first.rank}: {longrepr.reprcrash.message}"
    others = [
        f"rank {rank} failed too: {report.longrepr.reprcrash.message.partition(chr(10))[0]}"
        for rank, report in sorted(reports.items())
        if report.failed and rank != first.rank
    ]
    summary = f"rank {first.rank} of {ending.report['world_size']} failed first, under {ending.method}"
    longrepr.addsection("rankrun", "\n".join([summary, *others]))
    return Failure(_exception_of(first, summary), longrepr)


def _exception_of(answer: Answer, summary: str) -> BaseException:
    if isinstance(error := try_to_unpickle(answer.error), BaseException):
        return error
    with contextlib.suppress(Exception):
        kind: type[BaseException] = pickle.loads(answer.error_class)
        if issubclass(kind, Exception):
            return kind.__new__(kind, summary)
    return pytest.fail.Exception(summary, pytrace=False)
