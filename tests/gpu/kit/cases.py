"""Runs a case under a time limit, with a log of its own, and reads how it ended."""

import contextlib
import os
import re
import signal
import subprocess
import time
from dataclasses import dataclass, field

PASSED, FAILED, SKIPPED = "passed", "FAILED", "skipped"
EXIT_SKIPPED = 77


@dataclass
class Case:
    suite: str
    name: str
    command: list
    env: dict = field(default_factory=dict)
    limit_s: float = 150
    outcome: str = ""
    reason: str = ""
    seconds: float = 0
    output: str = ""

    def run(self, logs, deadline):
        start = time.monotonic()
        if start >= deadline:
            self.outcome, self.reason = FAILED, "not run, since the time was up; give more --minutes"
            return
        log = logs / (re.sub(r"[^\w.-]+", "_", f"{self.suite}.{self.name}")[:200] + ".log")
        try:
            status = self._execute(log, min(self.limit_s, deadline - start))
            self.outcome, self.reason = read_outcome(status, log.read_text(errors="replace"))
        except (OSError, subprocess.TimeoutExpired) as error:
            is_late = isinstance(error, subprocess.TimeoutExpired)
            self.outcome, self.reason = FAILED, f"stopped after {error.timeout:.0f} s" if is_late else str(error)
        self.seconds, self.output = time.monotonic() - start, log.read_text(errors="replace")
        if self.outcome == FAILED:
            print(f"FAILED {self.suite}: {self.name}", flush=True)

    def _execute(self, log, limit_s):
        with log.open("w") as file:
            streams = {"stdin": subprocess.DEVNULL, "stdout": file, "stderr": subprocess.STDOUT}
            process = subprocess.Popen(self.command, env=os.environ | self.env, start_new_session=True, **streams)
        try:
            return process.wait(limit_s)
        finally:
            if process.returncode is None:  # so the group is still the one that was started here
                for number, grace_s in ((signal.SIGTERM, 3), (signal.SIGKILL, 10)):
                    os.killpg(process.pid, number)
                    with contextlib.suppress(subprocess.TimeoutExpired):
                        process.wait(grace_s)
                        break


def read_outcome(status, output):
    """The C tests print "SKIPPED suite:test reason", and pytest "SKIPPED [1] file:line: reason"."""
    skip = re.search(r"^SKIPPED (?:\[\d+\] )?\S+ (.*)", output, re.MULTILINE)
    if status not in (0, EXIT_SKIPPED):
        return FAILED, f"status {status}"
    if status == EXIT_SKIPPED or (skip and not re.search(r"\b[1-9]\d* passed", output)):
        return SKIPPED, skip[1] if skip else output.strip().rpartition("\n")[2]
    return PASSED, ""


def row(case):
    return f"{case.outcome:8}{case.seconds:5.0f} s  {case.suite}: {case.name}  {case.reason}".rstrip()


def totals(cases):
    rows = [f"{'':48}{PASSED:>8}{'failed':>8}{SKIPPED:>8}"]
    for suite in [*sorted({case.suite for case in cases}), "all"]:
        outcomes = [case.outcome for case in cases if suite in (case.suite, "all")]
        rows.append(f"{suite:48}" + "".join(f"{outcomes.count(each):8}" for each in (PASSED, FAILED, SKIPPED)))
    return "\n".join(rows)


def report(cases):
    """What matters most comes last, for a reader who sees only the end."""
    ended = sorted((case for case in cases if case.outcome), key=lambda case: case.suite)
    failed = [case for case in ended if case.outcome == FAILED]
    parts = ["\n".join(map(row, ended))]
    parts += [f"{row(case)}\n{case.output[-3000:]}" for case in failed if case.output]
    parts += ["\n".join(map(row, failed))] if failed else []
    parts += dict.fromkeys(case.output.strip() for case in ended if case.suite in ("doctor", "benchmark"))
    return "\n\n".join([*parts, totals(ended)])
