"""Runs one command: reads its output, times it, or measures the memory of its processes."""

import contextlib
import fcntl
import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from .commands import ENVIRONMENT, Command
from .measure import TrialError, require

TIMEOUT_S = 150
GRACE_S = 5


@dataclass(frozen=True)
class Run:
    """Times are on the monotonic clock, which all processes share."""

    lines: list[list[str]]
    start_s: float
    duration_s: float


def exit_on_signals() -> None:
    """A command has a session of its own, so it ends only if the driver unwinds. That removes written models too."""
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(signal_number) != signal.SIG_IGN:
            signal.signal(signal_number, lambda number, _: sys.exit(128 + number))


def run(command: Command) -> Run:
    with _started(command, {}) as (_, output, start_s):
        lines = [line.split() for line in output]
    return Run(lines, start_s, time.monotonic() - start_s)


@contextlib.contextmanager
def held(command: Command, ranks: int) -> Iterator[tuple[list[list[str]], set[int]]]:
    """Gives each rank's line and the pids of the whole job, while its ranks wait in programs/hold.h."""
    with tempfile.NamedTemporaryFile() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with _started(command, {"BENCH_HOLD": lock.name}) as (pid, output, _):
            lines = [output.readline().split() for _ in range(ranks)]
            require(all(lines), "a rank printed nothing")
            yield lines, _family(pid)
            fcntl.flock(lock, fcntl.LOCK_UN)
            output.read()


def memory_bytes(pids: Iterable[int], field: str) -> int:
    """The sum of a field of smaps_rollup or status, such as Pss, Rss or VmPTE."""
    total_kib = 0
    for pid in pids:
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # such as a loader that has just ended
            text = Path(f"/proc/{pid}/smaps_rollup").read_text() + Path(f"/proc/{pid}/status").read_text()
            total_kib += sum(map(int, re.findall(rf"^{field}:\s*(\d+) kB", text, re.MULTILINE)))
    return total_kib * 1024


def _family(root: int) -> set[int]:
    parents = {}
    for path in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            parents[int(path.parent.name)] = int(path.read_bytes().rpartition(b")")[2].split()[1])
    family = {root}
    while children := {pid for pid, parent in parents.items() if parent in family} - family:
        family |= children
    return family


@contextlib.contextmanager
def _started(command: Command, variables: dict[str, str]) -> Iterator[tuple[int, IO[str], float]]:
    """Gives the command's pid, output and starting time. On leaving, it has exited with status 0."""
    words = [str(word) for word in command]
    with tempfile.TemporaryFile("w+", errors="replace") as errors:
        start_s = time.monotonic()
        try:
            # Its input stays open: hydra can fail if it passes on an end of file after the ranks have gone.
            process = subprocess.Popen(
                words,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
                env=ENVIRONMENT | variables,
                start_new_session=True,
            )
        except OSError as error:
            raise TrialError(f"cannot start {words[0]}: {error.strerror}; install or build it") from None
        assert process.stdout
        try:
            with process, _watched(process):
                yield process.pid, process.stdout, start_s
                require(process.wait() == 0, f"exit status {process.returncode}")
        except TrialError as error:
            errors.seek(0)
            raise TrialError(f"{shlex.join(words)}: {error}\n{errors.read()[-2000:]}") from None


@contextlib.contextmanager
def _watched(process: subprocess.Popen[str]) -> Iterator[None]:
    """Stops the process if it hangs or is abandoned. A wait with a timeout would poll, and blur short times."""
    overdue = threading.Event()

    def give_up() -> None:
        overdue.set()
        _stop(process)

    watchdog = threading.Timer(TIMEOUT_S, give_up)
    watchdog.daemon = True
    try:
        watchdog.start()
        yield
    finally:
        watchdog.cancel()
        _stop(process)
        require(not overdue.is_set(), f"it was stopped after {TIMEOUT_S} s")


def _stop(process: subprocess.Popen[str]) -> None:
    """Signals the group that the process leads. While it is not reaped, that id cannot be another's."""
    for signal_number in (signal.SIGTERM, signal.SIGKILL):
        with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
            if process.poll() is None:
                os.killpg(process.pid, signal_number)
                process.wait(GRACE_S)
