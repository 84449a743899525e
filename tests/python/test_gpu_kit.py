"""The GPU kit's runner tells a pass from a skip, a failure and a hang."""

import sys
import time

import pytest

from support import ROOT

sys.path.insert(0, str(ROOT / "tests/gpu/kit"))
from cases import Case, report


@pytest.mark.parametrize(
    ("script", "outcome", "reason"),
    [
        ("echo SKIPPED a:b no peer; echo 1 passed, 0 failed", "passed", ""),
        ("echo SKIPPED a:b no driver; echo 0 passed; exit 77", "skipped", "no driver"),
        ("echo 'SKIPPED [1] t.py:3: torch has no GPU'; echo 1 skipped", "skipped", "torch has no GPU"),
        ("echo 1 passed; exit 1", "FAILED", "status 1"),
    ],
)
def test_a_case_is_counted_as_it_ended(script, outcome, reason, tmp_path):
    case = Case("suite", "name", ["sh", "-c", script])
    case.run(tmp_path, time.monotonic() + 600)
    assert (case.outcome, case.reason) == (outcome, reason)
    assert report([case]).split()[-3:] == [str(int(outcome == each)) for each in ("passed", "FAILED", "skipped")]


def test_a_case_that_hangs_or_finds_no_time_left_has_failed(tmp_path):
    hung, late = Case("suite", "hung", ["sleep", "600"], limit_s=0.1), Case("suite", "late", ["true"])
    hung.run(tmp_path, time.monotonic() + 600)
    late.run(tmp_path, 0)
    assert (hung.outcome, late.outcome) == ("FAILED", "FAILED")
    assert "stopped after" in hung.reason and "not run" in late.reason
