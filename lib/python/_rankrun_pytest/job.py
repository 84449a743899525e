"""Runs the job of one test under one start method."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import pickle
import select
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pytest

from _rankrun_pytest.call import Answer, Call, Descriptors
from _rankrun_pytest.marker import Settings, as_list
from rankrun import _native
from rankrun._launcher import LAUNCHER, Lifeline, environment, job_flags, own_fd
from rankrun._packer.file_io import write_at
from rankrun._scan import Import, scan_script
from rankrun._spawn import files

_RANK_PROGRAM = "_rankrun_pytest"
_EXIT_LIMIT_S = 60  # for a test with a timeout, whose bodies have all ended


class Ending(NamedTuple):
    method: str
    status: int
    report: dict[str, Any]  # the launcher's
    answers: list[Answer]
    overrun: str  # if it ran out of time: that, and the stacks


def run(test: pytest.Function, call: Call, settings: Settings, method: str) -> Ending:
    is_debugged = test.config.getoption("usepdb", False)
    with contextlib.ExitStack() as resources, contextlib.ExitStack() as until_started:
        streams = resources.enter_context(_at_terminal(test.config) if is_debugged else _captured(test.config))
        call_fd, answers, report = (own_fd(_native.anonymous_file(), resources) for _ in range(3))
        write_at(call_fd, 0, pickle.dumps(call))
        read_end, write_end = os.pipe()
        events = own_fd(read_end, resources)
        stdin = os.dup(0) if is_debugged else os.open(os.devnull, os.O_RDONLY)
        fds = Descriptors(call_fd, answers, own_fd(write_end, until_started), own_fd(stdin, until_started))

        flags = [*_flags(test, settings, method), f"--report=/proc/self/fd/{report}"]
        flags += ["--output=raw" if is_debugged else "--output=tagged"]
        command = [LAUNCHER, *flags, "--module", _RANK_PROGRAM, *map(str, fds)]
        lifeline = Lifeline(resources)
        variables = environment() | {"PYTHON_EXEC": sys.executable}
        launcher = subprocess.Popen(command, env=variables, pass_fds=[*fds, report, lifeline.fd], **streams)
        resources.callback(launcher.wait)
        resources.callback(launcher.terminate)
        lifeline.tie(launcher.pid)
        until_started.close()

        overrun = _wait(launcher, events, settings.nprocs, None if is_debugged else settings.timeout)
        status = launcher.wait()
        return Ending(method, status, json.loads(files.read_all(report) or "{}"), files.read_records(answers), overrun)


def _flags(test: pytest.Function, settings: Settings, method: str) -> list[str]:
    flags = [*job_flags(settings.nprocs, method, as_list(settings.policy)), "--grace=3s"]
    if settings.model is not None:
        flags.append(f"--model={test.funcargs.get(str(settings.model), settings.model)}")
    if settings.device is not None:
        flags.append(f"--device={settings.device}")
    if method == "forkserver":
        flags.append(f"--preload={','.join(['_rankrun_pytest.rank', *_slow_imports(test.path)])}")
    return flags


@functools.cache
def _slow_imports(path: Path) -> list[str]:
    packages = {step.module.partition(".")[0] for step in scan_script(str(path)) if isinstance(step, Import)}
    return [name for name in ("numpy", "torch") if name in packages and name in sys.modules]


@contextlib.contextmanager
def _captured(config: pytest.Config) -> Iterator[dict[str, Any]]:
    """The launcher's streams. pytest may be capturing only what goes through sys.stdout and sys.stderr."""
    if config.getoption("capture", "no") in ("no", "fd"):
        yield {}
        return
    with open(_native.anonymous_file(), "wb") as stdout, open(_native.anonymous_file(), "wb") as stderr:
        try:
            yield {"stdout": stdout, "stderr": stderr}
        finally:
            for stream, file in ((sys.stdout, stdout), (sys.stderr, stderr)):
                stream.write(files.read_all(file.fileno()).decode(errors="replace"))


@contextlib.contextmanager
def _at_terminal(config: pytest.Config) -> Iterator[dict[str, Any]]:
    capture: Any = config.pluginmanager.getplugin("capturemanager")
    with contextlib.ExitStack() as afterwards:
        if capture:
            capture.suspend_global_capture(in_=True)
            afterwards.callback(capture.resume_global_capture)
        yield {}


def _wait(launcher: subprocess.Popen[bytes], events: int, nprocs: int, timeout: float | None) -> str:
    """Returns "" once the job has ended. If its time runs out, stops it and returns where the ranks were."""
    waiting = select.poll()
    waiting.register(events)
    count, deadline = 0, None
    while waiting.poll(None if deadline is None else max(deadline - time.monotonic(), 0) * 1000):
        if not os.read(events, 1):
            return ""
        count += 1
        if timeout and count in (1, 2 * nprocs):
            deadline = time.monotonic() + (timeout if count == 1 else max(timeout, _EXIT_LIMIT_S))
    stacks = subprocess.run([LAUNCHER, "--stacks", str(launcher.pid)], capture_output=True, errors="replace")
    launcher.terminate()
    what = f"ran past its timeout of {timeout:g} s" if count < 2 * nprocs else "ended, but its ranks did not exit"
    return f"the test {what}\n{stacks.stdout or stacks.stderr}"
