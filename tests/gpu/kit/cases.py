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
            self.output = log.read_text(errors="replace")
            self.outcome, self.reason = read_outcome(status, self.output)
        except (OSError, subprocess.TimeoutExpired) as error:
            is_late = isinstance(error, subprocess.TimeoutExpired)
            self.outcome, self.reason = FAILED, f"stopped after {error.timeout:.0f} s" if is_late else str(error)
        self.seconds = time.monotonic() - start
        if self.outcome == FAILED:
            self.reason += f"; see {log}"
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


def table(cases):
    """A row for each case, and then the totals of each suite."""
    rows = [f"{c.outcome:8}{c.seconds:5.0f} s  {c.suite}: {c.name}  {c.reason}".rstrip() for c in cases]
    rows += ["", f"{'':44}{PASSED:>8}{'failed':>8}{SKIPPED:>8}"]
    for suite in [*dict.fromkeys(case.suite for case in cases), "all"]:
        outcomes = [case.outcome for case in cases if suite in (case.suite, "all")]
        rows.append(f"{suite:44}" + "".join(f"{outcomes.count(each):8}" for each in (PASSED, FAILED, SKIPPED)))
    return "\n".join(rows)
